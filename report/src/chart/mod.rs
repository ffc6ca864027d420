//! Charts, before they are drawn.

mod axis;
mod figures;
mod thinning;

use std::collections::BTreeSet;

pub use axis::Axis;
pub(crate) use figures::{Figure, of_figures};
use ssdrig_model::drive::Drive;
use ssdrig_model::results::{Doubts, Row};

use crate::words;

/// As many as there are colours.
pub const MAX_SERIES: usize = 8;

#[derive(Debug)]
pub struct Chart {
    pub title: String,
    /// The label of one that has simulated results.
    pub simulated: Option<&'static str>,
    /// Sentences. A chart may be published alone, so they include its doubts.
    pub caption: Vec<String>,
    pub plot: Plot,
}

#[derive(Debug)]
pub enum Plot {
    Lines(Lines),
    Bars(Bars),
}

#[derive(Debug)]
pub struct Lines {
    pub x: Axis,
    pub y: Axis,
    pub curves: Vec<Curve>,
    pub bands: Vec<Band>,
}

#[derive(Debug)]
pub struct Curve {
    pub name: String,
    pub look: Look,
    pub dots: Vec<Dot>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Look {
    Line,
    /// With each of its dots shown.
    Marked,
    /// Not measured, but there to compare with.
    Guide,
    Bar,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Dot {
    pub x: f64,
    pub y: f64,
    /// Whether a line leads to it from the one before.
    pub is_joined: bool,
    /// Half of its confidence interval, or 0.
    pub margin: f64,
}

/// A named stretch of the horizontal axis.
#[derive(Debug, Clone)]
pub struct Band {
    pub name: String,
    pub from: f64,
    pub to: f64,
}

#[derive(Debug)]
pub struct Bars {
    /// Of the series.
    pub names: Vec<String>,
    pub groups: Vec<(String, Vec<Bar>)>,
}

#[derive(Debug)]
pub struct Bar {
    pub series: usize,
    /// 0 if it has no figure, or no confidence interval.
    pub value: f64,
    pub margin: f64,
    pub text: String,
}

impl Chart {
    /// A chart of what `rows` measured, with their labels and their doubts.
    pub(crate) fn of<'a, 'b: 'a>(
        title: String,
        rows: impl IntoIterator<Item = &'a Row<'b>>,
        plot: Plot,
    ) -> Self {
        let rows = Vec::from_iter(rows);
        let notes = words::notes(&Doubts::of(rows.iter().copied()));
        // Its label says that.
        let title = title.strip_suffix(" (simulated)").map(str::to_owned).unwrap_or(title);
        Self {
            title,
            simulated: label(rows.iter().filter_map(|row| row.drive)),
            caption: notes.into_iter().collect(),
            plot,
        }
    }

    pub fn saying(mut self, sentence: Option<impl Into<String>>) -> Self {
        self.caption.splice(..0, sentence.map(Into::into));
        self
    }
}

/// The sentence for a chart or a table that has only `shown` of `all` the `things`, if that is fewer.
/// It ends with the sentence that says where `the_rest` are.
pub fn left_out(shown: usize, all: usize, things: &str, the_rest: &str) -> Option<String> {
    if shown >= all {
        return None;
    }
    let verb = if all - shown == 1 { "is" } else { "are" };
    Some(format!("{} of the {all} {things} {verb} left out. {the_rest}", all - shown))
}

/// Has each of `charts` say the same `sentence`, because any of them may be published alone.
pub(crate) fn all_saying(charts: Vec<Chart>, sentence: Option<String>) -> Vec<Chart> {
    charts.into_iter().map(|chart| chart.saying(sentence.clone())).collect()
}

/// What a chart of these drives must say, if any is simulated.
pub fn label<'a>(drives: impl IntoIterator<Item = &'a Drive>) -> Option<&'static str> {
    let kinds = BTreeSet::from_iter(drives.into_iter().map(Drive::is_simulated));
    kinds.contains(&true).then_some(if kinds.len() == 1 { "Simulated" } else { "Partly simulated" })
}

impl Lines {
    /// With a vertical axis that starts at zero, and with no more dots than can be seen.
    pub fn new(x: Axis, y_label: &str, mut curves: Vec<Curve>) -> Self {
        curves.retain(|curve| !curve.dots.is_empty());
        curves.iter_mut().for_each(|curve| curve.dots = thinning::thin(&curve.dots, &x));
        let values = curves.iter().flat_map(|curve| &curve.dots).map(|dot| dot.y + dot.margin);
        let y =
            Axis::rounded(y_label, values.clone().fold(0.0, f64::min), values.fold(0.0, f64::max));
        Self { x, y, curves, bands: Vec::new() }
    }

    /// With a logarithmic vertical axis instead.
    pub(crate) fn logarithmic(self) -> Self {
        let (low, high) = self.range();
        Self { y: Axis::logarithmic(&self.y.label, low, high), ..self }
    }

    pub(crate) fn range(&self) -> (f64, f64) {
        let values = self.curves.iter().flat_map(|curve| &curve.dots).map(|dot| dot.y);
        (values.clone().fold(f64::MAX, f64::min), values.fold(0.0, f64::max))
    }
}

impl Curve {
    pub fn new(
        name: impl Into<String>,
        look: Look,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        Self::with_gaps(name, look, points.into_iter().map(|(x, y)| (x, Some(y))))
    }

    /// The line is broken where a value is missing.
    pub fn with_gaps(
        name: impl Into<String>,
        look: Look,
        points: impl IntoIterator<Item = (f64, Option<f64>)>,
    ) -> Self {
        let mut has_last = false;
        let dots = points.into_iter().filter_map(|(x, y)| {
            let y = y.filter(|it| it.is_finite());
            let is_joined = std::mem::replace(&mut has_last, y.is_some());
            Some(Dot { x, y: y?, is_joined, margin: 0.0 })
        });
        Self { name: name.into(), look, dots: dots.collect() }
    }
}

impl Dot {
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y, is_joined: true, margin: 0.0 }
    }
}

impl Band {
    /// Whether its name fits in it, where the whole of `axis` has room for this many `letters`.
    pub fn fits(&self, axis: &Axis, letters: f64) -> bool {
        (axis.share(self.to) - axis.share(self.from)) * letters >= self.name.chars().count() as f64
    }
}
