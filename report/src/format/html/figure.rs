//! A chart on a page: its two drawings, of which the style sheet shows the one that fits the
//! screen, and the figures that `charts.js` reads out.

use maud::{Markup, html};
use serde_json::{Value, json};
use ssdrig_model::text::printable;

use super::Text;
use crate::chart::{Axis, Chart, CurveStyle, LinePlot, Plot};
use crate::format::svg::{self, FULL_WIDTH_PX, NARROW_WIDTH_PX};

/// Renders a chart as a `<figure>`, with the buttons that save it.
pub fn chart_figure(chart: &Chart) -> Markup {
    let readout = match &chart.plot {
        Plot::Lines(plot) => Some(readout(plot).to_string()),
        Plot::Bars(_) => None,
    };
    let tab_index = readout.as_ref().map(|_| 0);
    html! {
        figure.chart aria-label=(Text(&chart.title)) data-file=(svg::file_stem(chart))
            tabindex=[tab_index] data-readout=[readout] {
            .full { (svg::draw(chart, FULL_WIDTH_PX)) }
            .narrow { (svg::draw(chart, NARROW_WIDTH_PX)) }
            .save {
                button type="button" data-save="png" { "Save PNG" }
                button type="button" data-save="svg" { "Save SVG" }
            }
        }
    }
}

/// Returns the plot's figures in the shape of `Readout` in `charts.js`.
fn readout(plot: &LinePlot) -> Value {
    let mut curves = Vec::new();
    for (index, curve) in plot.curves.iter().enumerate() {
        if curve.style != CurveStyle::Reference {
            let numbers = curve.points.iter().flat_map(|point| [point.x, point.y]);
            let names = curve.point_names.iter();
            let names = names.map(|([x, y], name)| {
                (format!("{} {}", shortened(*x), shortened(*y)), name.as_str())
            });
            curves.push(json!({
                "name": printable(&curve.name),
                "colour": plot.pen_of(index).colour.hex(),
                "points": Value::from_iter(numbers.map(shortened)),
                "pointNames": Value::from_iter(names),
            }));
        }
    }
    json!({"x": axis(&plot.x_axis), "y": axis(&plot.y_axis), "curves": curves})
}

fn axis(axis: &Axis) -> Value {
    let names =
        axis.ticks.iter().map(|tick| (shortened(tick.value).to_string(), printable(&tick.label)));
    json!({
        "label": printable(&axis.label),
        "low": axis.low,
        "high": axis.high,
        "isLogarithmic": axis.is_logarithmic,
        "unitSize": axis.unit_size,
        "names": if axis.is_categorical { Value::from_iter(names) } else { Value::Null },
    })
}

/// Rounds `number` to five digits, or to a whole number if that is longer. A readout shows no more,
/// and it keeps the page small.
fn shortened(number: f64) -> Value {
    let rounded: f64 = if number < 1e4 {
        format!("{number:.4e}").parse().unwrap_or(number)
    } else {
        number.round()
    };
    if rounded.fract() == 0.0 { json!(rounded as i64) } else { json!(rounded) }
}

/// Renders `rates`, which are oldest first, as a small line on a scale from zero to the highest.
/// `slots` is the number of rates that would fill the width. The newest rate is at the right edge.
pub fn sparkline(rates: &[f64], slots: usize) -> Markup {
    const SIDE: f64 = 100.0;

    let highest_rate = rates.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let mut line = Vec::new();
    for (index, rate) in rates.iter().enumerate() {
        let slots_from_newest = (rates.len() - 1 - index) as f64;
        let x = (1.0 - slots_from_newest / (slots - 1) as f64).max(0.0);
        line.push(Some([x * SIDE, (1.0 - rate / highest_rate) * SIDE]));
    }
    html! {
        svg.sparkline viewBox={ "0 0 " (SIDE) " " (SIDE) } preserveAspectRatio="none" {
            path d=(svg::path_data(&line)) {}
        }
    }
}
