//! Charts as data: their titles, axes, curves, bars and captions. `format::svg` draws them.
//!
//! Any chart may be published without its report. So each one says what was run, on which drives
//! and when, and spells out every doubt about its figures.

mod axis;
mod bars;
mod lines;
mod pen;
mod provenance;
mod thinning;

use std::collections::HashSet;

use ssdrig_model::drive::Drive;
use ssdrig_model::results::Row;

pub use self::axis::Axis;
pub(crate) use self::bars::{Bar, BarPlot};
pub use self::lines::{Band, Curve, CurveStyle, LinePlot};
pub(crate) use self::lines::{DataPoint, Marker, share_axes};
pub use self::pen::Pen;
pub(crate) use self::pen::{Colour, dark_theme_css};
pub use self::provenance::simulated_label;
pub(crate) use self::provenance::{SIMULATED_LABEL, sign_all};
pub(crate) use self::thinning::thin;
use crate::display;

/// One chart has at most this many curves, because more cannot be told apart.
pub const MAX_CURVES: usize = 8;

/// One chart, with everything that is shown around it.
#[derive(Debug)]
pub struct Chart {
    pub title: String,
    /// The phrases below the title, such as the workload's settings and which way is better.
    pub subtitle: Vec<String>,
    /// The lines that describe the drives, unless each bar or curve describes its own.
    pub drives: Vec<String>,
    /// The label beside the title, if any of the results are simulated.
    pub simulated_label: Option<&'static str>,
    pub plot: Plot,
    /// The sentences below the plot, which say how to read it and what it leaves out.
    pub caption: Vec<String>,
    /// A sentence for each note on the figures. A bar that has one of them is marked.
    pub doubts: Vec<String>,
    /// A sentence for each reason to doubt the chart as a whole.
    pub warnings: Vec<String>,
    /// The last line, which names the runs and gives their dates.
    pub source: String,
    pub topic: Topic,
}

/// The part of a page that a chart belongs to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The chart sums up all the others.
    Overall,
    Tests,
    /// The chart shows how a figure changes with the load, or as a test goes on.
    Curves,
    /// The chart is one of the details of the drive with this name.
    Drive(String),
}

/// The drawing in a [`Chart`].
#[derive(Debug)]
pub enum Plot {
    Lines(LinePlot),
    Bars(BarPlot),
}

impl Chart {
    /// Makes a chart that has only a title and a plot.
    pub fn new(title: impl Into<String>, plot: Plot) -> Self {
        Self {
            title: title.into(),
            subtitle: Vec::new(),
            drives: Vec::new(),
            simulated_label: None,
            plot,
            caption: Vec::new(),
            doubts: Vec::new(),
            warnings: Vec::new(),
            source: String::new(),
            topic: Topic::Curves,
        }
    }

    /// Makes a chart of what `rows` measured. A row is one drive's result in one step. The rows
    /// give the chart its drives and its doubts.
    pub(crate) fn from_rows(title: String, rows: &[&Row], plot: Plot) -> Self {
        let drives = provenance::distinct_drives(rows);
        let mut chart = Self::new(title, plot).about(&drives);
        chart.doubts = provenance::doubt_sentences(rows, drives.len());
        chart
    }

    /// Returns the chart with a description of the `drives` that it shows.
    pub fn about(mut self, drives: &[&Drive]) -> Self {
        self.simulated_label = simulated_label(drives.iter().copied());
        let mut details = match &mut self.plot {
            Plot::Lines(plot) => Vec::from_iter(plot.curves.iter_mut().map(|it| &mut it.detail)),
            Plot::Bars(plot) => Vec::from_iter(plot.bars.iter_mut().map(|it| &mut it.detail)),
        };
        let of_drives: HashSet<String> =
            drives.iter().map(|it| display::drive_detail(it)).collect();
        details.retain(|detail| of_drives.contains(*detail));

        // Drives that are all alike are described once, and not beside every bar.
        let lines = provenance::describe_drives(drives);
        if lines.len() == 1 || details.is_empty() {
            for detail in details {
                detail.clear();
            }
            self.drives = lines;
        }
        self
    }

    /// Puts `sentence` at the start of the caption.
    pub(crate) fn prepend_caption(&mut self, sentence: impl Into<String>) {
        self.caption.insert(0, sentence.into());
    }

    /// Returns the chart with `sentence`, if there is one, at the start of its caption.
    pub fn with_caption(mut self, sentence: Option<String>) -> Self {
        if let Some(sentence) = sentence {
            self.prepend_caption(sentence);
        }
        self
    }

    /// Returns the chart with these `phrases` added below its title.
    pub fn with_subtitle(mut self, phrases: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.subtitle.extend(phrases.into_iter().map(Into::into));
        self.subtitle.retain(|phrase| !phrase.is_empty());
        self
    }

    /// Whether the chart has only level lines, and so says no more than a bar for each would.
    pub(crate) fn is_flat(&self) -> bool {
        matches!(&self.plot, Plot::Lines(plot) if plot.curves.iter().all(Curve::is_level))
    }
}

/// Puts `sentence`, if there is one, at the start of every chart's caption. Each chart needs its
/// own copy, because any of them may be published alone.
pub(crate) fn caption_all(charts: &mut [Chart], sentence: Option<String>) {
    let Some(sentence) = sentence else { return };
    for chart in charts {
        chart.prepend_caption(&sentence);
    }
}

/// Adds "(1 of 3)" and so on to the titles of the `parts` into which one chart was split.
pub(crate) fn number_parts(parts: &mut [Chart]) {
    let count = parts.len();
    if count > 1 {
        for (number, chart) in (1..).zip(parts) {
            chart.title += &format!(" ({number} of {count})");
        }
    }
}

/// Limits the charts of one kind. It is asked before each is made, because a plan may have
/// thousands of tests.
#[derive(Debug)]
pub(crate) struct Quota {
    max: usize,
    wanted: usize,
}

impl Quota {
    pub fn new(max: usize) -> Self {
        Self { max, wanted: 0 }
    }

    /// Counts one more chart, and returns whether there is room for it.
    pub fn has_room(&mut self) -> bool {
        self.wanted += 1;
        self.wanted <= self.max
    }

    /// Returns the `charts` that were made, with captions that say how many more there would be.
    pub fn finish(self, mut charts: Vec<Chart>) -> Vec<Chart> {
        let explanation = "The report's tables and its JSON have their figures.";
        let sentence = left_out_sentence(self.max, self.wanted, "charts of this kind", explanation);
        caption_all(&mut charts, sentence);
        charts
    }
}

/// Keeps the first `max` of `charts`. Their captions say how many more there are.
pub(crate) fn limit_charts(mut charts: Vec<Chart>, max: usize) -> Vec<Chart> {
    let mut quota = Quota::new(max);
    charts.retain(|_| quota.has_room());
    quota.finish(charts)
}

/// Returns the sentence for a chart or a table that shows only `shown` of its `total` items, or
/// `None` if it shows them all.
///
/// `plural_noun` says what the items are. `explanation` is a further sentence, which says why they
/// are left out or where to find them.
pub fn left_out_sentence(
    shown: usize,
    total: usize,
    plural_noun: &str,
    explanation: &str,
) -> Option<String> {
    if shown >= total {
        return None;
    }
    let missing = total - shown;
    let verb = if missing == 1 { "is" } else { "are" };
    Some(format!("{missing} of the {total} {plural_noun} {verb} left out. {explanation}"))
}
