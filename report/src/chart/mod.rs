//! Charts as data: their axes, curves, bars and captions. The HTML format draws them.

mod axis;
mod figures;
mod thinning;

use ssdrig_model::doubt::Doubts;
use ssdrig_model::drive::Drive;
use ssdrig_model::results::Row;

pub use self::axis::Axis;
pub(crate) use self::figures::{ChartedFigure, chart_figures};
use crate::display;

/// One chart has at most this many curves or series of bars, because the style sheet has only this
/// many colours.
pub const MAX_SERIES: usize = 8;

/// The label of a chart whose results are all simulated.
pub(crate) const SIMULATED_LABEL: &str = "Simulated";

/// One chart, with everything that is shown around it.
#[derive(Debug)]
pub struct Chart {
    pub title: String,
    /// The label beside the title, if any of the results are simulated.
    pub simulated_label: Option<&'static str>,
    /// The sentences below the plot. They name the notes (the warnings) on the chart's figures,
    /// because a chart may be saved and published without its report.
    pub caption: Vec<String>,
    pub plot: Plot,
}

/// The drawing in a [`Chart`].
#[derive(Debug)]
pub enum Plot {
    Lines(LinePlot),
    Bars(BarPlot),
}

/// A plot of curves against two axes.
#[derive(Debug)]
pub struct LinePlot {
    pub(crate) x_axis: Axis,
    pub(crate) y_axis: Axis,
    pub(crate) curves: Vec<Curve>,
    pub bands: Vec<Band>,
}

/// One line of a [`LinePlot`].
#[derive(Debug)]
pub struct Curve {
    /// The curve's name in the legend.
    pub(crate) name: String,
    pub(crate) style: CurveStyle,
    pub(crate) points: Vec<DataPoint>,
}

/// How a [`Curve`] is drawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CurveStyle {
    Line,
    /// The line has a dot on each of its points.
    LineWithDots,
    /// The line is grey and dotted. It shows a limit or an ideal, and not a measurement.
    Reference,
}

/// One point of a [`Curve`], in the units of its plot's axes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct DataPoint {
    pub x: f64,
    pub y: f64,
    /// Whether a line joins this point to the previous one.
    pub is_joined: bool,
    /// Half the width of the confidence interval of `y`, or 0 if there is no interval.
    pub margin: f64,
}

/// A named, shaded stretch of the horizontal axis, such as the time that one step took.
#[derive(Debug, Clone)]
pub struct Band {
    pub name: String,
    pub from: f64,
    pub to: f64,
}

/// A plot of horizontal bars, in labelled groups.
#[derive(Debug)]
pub struct BarPlot {
    /// The entries of the legend. All the bars of one series have the same colour.
    pub(crate) series_names: Vec<String>,
    pub(crate) groups: Vec<BarGroup>,
}

/// The bars of one step.
#[derive(Debug)]
pub(crate) struct BarGroup {
    pub label: String,
    pub bars: Vec<Bar>,
}

/// One figure in a [`BarPlot`].
#[derive(Debug)]
pub(crate) struct Bar {
    /// The index of the bar's series in [`BarPlot::series_names`].
    pub series_index: usize,
    /// The bar's length, or 0 if its step gave no figure.
    pub value: f64,
    /// Half the width of the confidence interval of `value`, or 0 if there is no interval.
    pub margin: f64,
    /// The figure as it is printed at the end of the bar.
    pub label: String,
}

impl Chart {
    /// Makes a chart of what `rows` measured. A row is one drive's result in one step. The rows
    /// decide whether the chart is labelled as simulated or imported, and which notes its caption
    /// names.
    pub(crate) fn from_rows(mut title: String, rows: &[&Row], plot: Plot) -> Self {
        let drives = rows.iter().filter_map(|row| row.drive);
        if drives.clone().any(Drive::is_imported) {
            let is_all_imported = drives.clone().all(Drive::is_imported);
            title += if is_all_imported { " (imported)" } else { " (partly imported)" };
        }
        let notes = display::notes_sentence(&Doubts::from_rows(rows.iter().copied()));
        Self { title, simulated_label: simulated_label(drives), caption: Vec::new(), plot }
            .with_caption(notes)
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
}

/// Puts `sentence`, if there is one, at the start of every chart's caption. Each chart needs its
/// own copy, because any of them may be published alone.
pub(crate) fn caption_all(charts: &mut [Chart], sentence: Option<String>) {
    let Some(sentence) = sentence else { return };
    for chart in charts {
        chart.prepend_caption(&sentence);
    }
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

/// Returns the label that a chart of these drives must have, if any of them is simulated.
pub fn simulated_label<'a>(drives: impl IntoIterator<Item = &'a Drive>) -> Option<&'static str> {
    let mut has_simulated = false;
    let mut has_real = false;
    for drive in drives {
        if drive.is_simulated() {
            has_simulated = true;
        } else {
            has_real = true;
        }
    }

    if !has_simulated {
        None
    } else if has_real {
        Some("Partly simulated")
    } else {
        Some(SIMULATED_LABEL)
    }
}

impl LinePlot {
    /// Makes a plot whose vertical axis includes zero. Empty curves are dropped, and the others
    /// keep no more points than can be seen.
    pub fn new(x_axis: Axis, y_label: &str, mut curves: Vec<Curve>) -> Self {
        curves.retain(|curve| !curve.points.is_empty());
        for curve in &mut curves {
            curve.points = thinning::thin(&curve.points, &x_axis);
        }

        let mut low: f64 = 0.0;
        let mut high: f64 = 0.0;
        for point in curves.iter().flat_map(|curve| &curve.points) {
            low = low.min(point.y + point.margin);
            high = high.max(point.y + point.margin);
        }
        Self { x_axis, y_axis: Axis::rounded(y_label, low, high), curves, bands: Vec::new() }
    }

    /// Replaces the vertical axis with a logarithmic one.
    pub(crate) fn use_logarithmic_y_axis(&mut self) {
        self.y_axis = Axis::logarithmic(&self.y_axis.label, self.min_y(), self.max_y());
    }

    fn points(&self) -> impl Iterator<Item = &DataPoint> {
        self.curves.iter().flat_map(|curve| &curve.points)
    }

    fn min_y(&self) -> f64 {
        self.points().map(|point| point.y).fold(f64::MAX, f64::min)
    }

    fn max_y(&self) -> f64 {
        self.points().map(|point| point.y).fold(0.0, f64::max)
    }
}

impl Curve {
    /// Makes a curve from `(x, y)` pairs. The line is broken wherever `y` is missing or not finite.
    pub fn with_gaps(
        name: impl Into<String>,
        style: CurveStyle,
        values: impl IntoIterator<Item = (f64, Option<f64>)>,
    ) -> Self {
        let mut points = Vec::new();
        let mut follows_a_point = false;
        for (x, y) in values {
            if let Some(y) = y
                && y.is_finite()
            {
                points.push(DataPoint { x, y, is_joined: follows_a_point, margin: 0.0 });
                follows_a_point = true;
            } else {
                follows_a_point = false;
            }
        }
        Self { name: name.into(), style, points }
    }
}

impl DataPoint {
    /// Makes a point that is joined to the previous one, and has no confidence interval.
    pub fn joined(x: f64, y: f64) -> Self {
        Self { x, y, is_joined: true, margin: 0.0 }
    }
}

impl Band {
    /// Whether the band is wide enough for its name, if the whole of `axis` is `axis_characters`
    /// wide.
    pub(crate) fn name_fits(&self, axis: &Axis, axis_characters: f64) -> bool {
        let width_share = axis.position(self.to) - axis.position(self.from);
        width_share * axis_characters >= self.name.chars().count() as f64
    }
}
