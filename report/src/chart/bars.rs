//! A plot of horizontal bars.

use super::{Axis, Pen};

/// Horizontal bars, one below another, each with its name beside it.
#[derive(Debug)]
pub struct BarPlot {
    pub(crate) axis: Axis,
    pub(crate) bars: Vec<Bar>,
}

/// One figure in a [`BarPlot`].
#[derive(Debug, Clone)]
pub(crate) struct Bar {
    pub name: String,
    /// The smaller line below the name, such as a drive's capacity and firmware.
    pub detail: String,
    pub pen: Pen,
    /// The bar's length, or `None` if there is no figure.
    pub value: Option<f64>,
    /// Half the width of the confidence interval of `value`, or 0 if there is no interval.
    pub margin: f64,
    /// The figure as it is printed at the end of the bar.
    pub figure: String,
    /// What is printed after the figure in fainter type, such as the same rate in another unit.
    pub aside: String,
    /// Whether one of the chart's doubts is about this figure.
    pub has_doubts: bool,
}

impl Bar {
    /// Returns how far the bar and its whisker reach.
    pub fn end(&self) -> f64 {
        self.value.unwrap_or(0.0) + self.margin
    }
}

impl BarPlot {
    pub(crate) fn new(unit: &str, bars: Vec<Bar>) -> Self {
        let end = bars.iter().map(Bar::end).fold(0.0, f64::max);
        Self { axis: Axis::rounded(unit, 0.0, end), bars }
    }
}
