//! A plot of curves against two axes.

use ssdrig_model::drive::Drive;
use ssdrig_model::estimate::Estimate;

use super::{Axis, Chart, Colour, Pen, Plot, thinning};
use crate::display;

/// The vertical axis is logarithmic if the highest figure is more than this many times the lowest.
/// On a linear axis, the low lines could not be told apart.
const MAX_LINEAR_RATIO: f64 = 100.0;

/// A curve is level if its lowest point is at least this share of its highest.
const LEVEL_SHARE: f64 = 0.98;

/// A plot of curves against two axes.
#[derive(Debug)]
pub struct LinePlot {
    pub(crate) x_axis: Axis,
    pub(crate) y_axis: Axis,
    pub(crate) curves: Vec<Curve>,
    pub bands: Vec<Band>,
    pub(crate) markers: Vec<Marker>,
}

/// One line of a [`LinePlot`].
#[derive(Debug)]
pub struct Curve {
    /// The curve's name in the legend.
    pub(crate) name: String,
    /// The fainter words after the name, such as a drive's capacity and firmware.
    pub(crate) detail: String,
    /// The curve's colour. Without one, it gets the colour of its place in the plot.
    pub(crate) pen: Option<Pen>,
    pub(crate) style: CurveStyle,
    pub(crate) points: Vec<DataPoint>,
    /// What a readout calls the points at these places, such as "QD 4".
    pub(crate) point_names: Vec<([f64; 2], String)>,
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

/// A point that is picked out with a label, because it is too brief to be seen on its curve.
#[derive(Debug, Clone)]
pub(crate) struct Marker {
    pub label: String,
    pub x: f64,
    pub y: f64,
}

impl LinePlot {
    /// Makes a plot whose vertical axis includes zero. Empty curves are dropped, and the others
    /// keep no more points than can be seen.
    pub fn new(x_axis: Axis, y_label: &str, mut curves: Vec<Curve>) -> Self {
        curves.retain(|curve| !curve.points.is_empty());
        for curve in &mut curves {
            curve.points = thinning::thin(&curve.points, &x_axis, thinning::FINEST_SLICES);
        }

        let mut low: f64 = 0.0;
        let mut high: f64 = 0.0;
        for point in curves.iter().flat_map(|curve| &curve.points) {
            low = low.min(point.y + point.margin);
            high = high.max(point.y + point.margin);
        }
        let y_axis = Axis::rounded(y_label, low, high);
        Self { x_axis, y_axis, curves, bands: Vec::new(), markers: Vec::new() }
    }

    /// Replaces the vertical axis with a logarithmic one.
    pub(crate) fn use_logarithmic_y_axis(&mut self) {
        self.y_axis = Axis::logarithmic(&self.y_axis.label, self.min_y(), self.max_y());
    }

    /// Replaces the vertical axis with a logarithmic one, if a linear one would hide the low lines.
    pub fn fit_y_axis_to_range(&mut self) {
        if self.min_y() > 0.0 && self.max_y() > self.min_y() * MAX_LINEAR_RATIO {
            self.use_logarithmic_y_axis();
        }
    }

    /// Returns the pen that draws the curve at `index`.
    pub(crate) fn pen_of(&self, index: usize) -> Pen {
        let curve = &self.curves[index];
        match curve.pen {
            _ if curve.style == CurveStyle::Reference => Colour::Faint.into(),
            Some(pen) => pen,
            None => Colour::Series(index).into(),
        }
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

/// Gives all the line plots among `charts` one vertical axis, so that equal heights are equal
/// figures.
pub(crate) fn share_axes(charts: &mut [Chart]) {
    let mut plots = Vec::new();
    for chart in charts {
        if let Plot::Lines(plot) = &mut chart.plot {
            plots.push(plot);
        }
    }
    let [first, _, ..] = &plots[..] else { return };

    let label = first.y_axis.label.clone();
    let axis = if plots.iter().any(|plot| plot.y_axis.is_logarithmic) {
        let low = plots.iter().map(|plot| plot.min_y()).fold(f64::MAX, f64::min);
        let high = plots.iter().map(|plot| plot.max_y()).fold(0.0, f64::max);
        Axis::logarithmic(&label, low, high)
    } else {
        let low = plots.iter().map(|plot| plot.y_axis.low).fold(0.0, f64::min);
        let high = plots.iter().map(|plot| plot.y_axis.high).fold(0.0, f64::max);
        Axis::rounded(&label, low, high)
    };
    for plot in plots {
        plot.y_axis = axis.clone();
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
        Self {
            name: name.into(),
            detail: String::new(),
            pen: None,
            style,
            points,
            point_names: Vec::new(),
        }
    }

    /// Makes a curve whose points have confidence intervals.
    pub(crate) fn of_estimates(
        name: &str,
        style: CurveStyle,
        values: impl Iterator<Item = (f64, Option<Estimate>)>,
    ) -> Self {
        let values: Vec<_> = values.collect();
        let means = values.iter().map(|(x, estimate)| (*x, estimate.map(|estimate| estimate.mean)));
        let mut curve = Self::with_gaps(name, style, means);
        for (point, estimate) in curve.points.iter_mut().zip(values.iter().filter_map(|it| it.1)) {
            point.margin = estimate.margin().unwrap_or(0.0);
        }
        curve
    }

    /// Returns the curve with the name, the description and the colour of `drive`.
    pub(crate) fn standing_for(self, drive: &Drive) -> Self {
        Self {
            name: display::drive_name(Some(drive)),
            detail: display::drive_detail(drive),
            ..self.drawn_with(Pen::of(Some(drive)))
        }
    }

    /// Adds a point that no line joins to the others, and that a readout calls `name`.
    pub(crate) fn add_lone_point(&mut self, x: f64, y: f64, name: String) {
        self.points.push(DataPoint { x, y, is_joined: false, margin: 0.0 });
        self.point_names.push(([x, y], name));
    }

    pub fn drawn_with(self, pen: Pen) -> Self {
        Self { pen: Some(pen), ..self }
    }

    pub fn point_count(&self) -> usize {
        self.points.len()
    }

    pub(super) fn is_level(&self) -> bool {
        let highest = self.points.iter().map(|point| point.y).fold(0.0, f64::max);
        self.points.iter().all(|point| point.y >= highest * LEVEL_SHARE)
    }

    /// Returns how far the curve reaches along the horizontal axis.
    pub(crate) fn max_x(&self) -> f64 {
        self.points.iter().map(|point| point.x).fold(0.0, f64::max)
    }
}

#[cfg(test)]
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
