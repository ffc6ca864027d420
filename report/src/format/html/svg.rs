//! The drawing of a chart as SVG.
//!
//! Positions are percentages of the plot, and text keeps its own size. So one drawing suits every
//! width of screen. Labels that would overlap on a phone get the class `wide`, which the style
//! sheet shows only on a wide screen.

use std::fmt::Write;

use maud::{Markup, html};

use super::Text;
use crate::chart::{Axis, Band, Bar, BarPlot, Chart, Curve, CurveStyle, DataPoint, LinePlot, Plot};
use crate::display;

/// The side of the square in which a curve's path is drawn, in whole units. The square is then
/// stretched over the plot, because a path cannot use percentages.
const PATH_UNITS: f64 = 2000.0;

const PHONE_PLOT_WIDTH_PX: f64 = 240.0;
const DESKTOP_PLOT_WIDTH_PX: f64 = 600.0;
const CHARACTER_WIDTH_PX: f64 = 6.8;

/// The height of a bar, with the gap below it.
const BAR_PITCH_PX: usize = 20;
const BAR_GAP_PX: usize = 3;

/// The height of the label above each group of bars.
const GROUP_LABEL_HEIGHT_PX: usize = 24;

/// The share of the width that the longest bar takes. The rest is room for the bar's figure.
const LONGEST_BAR_SHARE: f64 = 0.72;

/// Renders a chart as a `<figure>`, with its title, its legend and its caption.
pub fn chart_figure(chart: &Chart) -> Markup {
    html! {
        figure {
            header {
                h3 { (Text(&chart.title)) }
                @if let Some(label) = chart.simulated_label { span.simulated { (label) } }
                button.save type="button" { "Save image" }
            }
            @match &chart.plot {
                Plot::Lines(plot) => { (line_legend(plot)) (line_plot(plot, &chart.title)) }
                Plot::Bars(plot) => { (bar_legend(plot)) (bar_plot(plot, &chart.title)) }
            }
            @if !chart.caption.is_empty() {
                figcaption { (Text(chart.caption.join(" "))) }
            }
        }
    }
}

/// Renders `rates`, which are oldest first, as a small line on a scale from zero to the highest.
/// `slots` is the number of rates that would fill the width. The newest rate is at the right edge.
pub fn sparkline(rates: &[f64], slots: usize) -> Markup {
    let highest_rate = rates.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let x_axis = Axis::linear("", 1.0 - slots as f64, 0.0);
    let y_axis = Axis::linear("", 0.0, highest_rate);

    let mut points = Vec::new();
    for (index, rate) in rates.iter().enumerate() {
        let slots_from_newest = (index + 1) as f64 - rates.len() as f64;
        points.push(DataPoint::joined(slots_from_newest, *rate));
    }
    html! { span.sparkline.s0 { (curve_path(&points, &x_axis, &y_axis)) } }
}

fn line_legend(plot: &LinePlot) -> Markup {
    html! {
        ul.legend {
            @for (index, curve) in plot.curves.iter().enumerate() {
                (legend_entry(&curve.name, &curve_class(index, curve)))
            }
        }
    }
}

fn bar_legend(plot: &BarPlot) -> Markup {
    html! {
        ul.legend {
            @for (index, name) in plot.series_names.iter().enumerate() {
                (legend_entry(name, &bar_class(index)))
            }
        }
    }
}

fn legend_entry(name: &str, class: &str) -> Markup {
    html! {
        li {
            svg.(class) width="22" height="10" { path d="M0 5H22" {} }
            (Text(name))
        }
    }
}

/// Returns the CSS class of the curve at `index`. The classes `s0` to `s7` choose the colour.
fn curve_class(index: usize, curve: &Curve) -> String {
    match curve.style {
        CurveStyle::Reference => "guide".to_owned(),
        CurveStyle::Line | CurveStyle::LineWithDots => format!("s{index}"),
    }
}

fn bar_class(series_index: usize) -> String {
    format!("s{series_index} bar")
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

fn x_percent(axis: &Axis, value: f64) -> String {
    percent(axis.position(value))
}

/// Returns the position of `value` on a vertical axis. SVG measures it from the top.
fn y_percent(axis: &Axis, value: f64) -> String {
    percent(1.0 - axis.position(value))
}

fn line_plot(plot: &LinePlot, title: &str) -> Markup {
    let LinePlot { x_axis, y_axis, curves, bands } = plot;
    html! {
        .lines {
            svg role="img" aria-label=(Text(title)) {
                @for (index, band) in bands.iter().enumerate() {
                    (shaded_band(band, index, x_axis))
                }
                (y_ticks(y_axis))
                (x_ticks(x_axis))
                text.axis x="-58" y="-26" { (Text(&y_axis.label)) }
                text.axis x="50%" y="100%" dy="38" text-anchor="middle" { (Text(&x_axis.label)) }
                @for (index, curve) in curves.iter().enumerate() {
                    g.(curve_class(index, curve)) {
                        (curve_path(&curve.points, x_axis, y_axis))
                        @if curve.style == CurveStyle::LineWithDots {
                            @for point in &curve.points { (point_marker(point, x_axis, y_axis)) }
                        }
                    }
                }
            }
        }
    }
}

/// Draws a grid line and a label for each tick of the vertical axis.
fn y_ticks(axis: &Axis) -> Markup {
    html! {
        @for tick in &axis.ticks {
            @let y = y_percent(axis, tick.value);
            line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
            text x="-8" y=(y) dy="4" text-anchor="end" { (tick.label) }
        }
    }
}

/// Draws the labels of the horizontal axis, and skips as many as it must so that none overlap.
fn x_ticks(axis: &Axis) -> Markup {
    let desktop_stride = tick_stride(axis, DESKTOP_PLOT_WIDTH_PX);
    // A phone shows only some of the labels that a desktop shows.
    let phone_stride = tick_stride(axis, PHONE_PLOT_WIDTH_PX).div_ceil(desktop_stride);
    html! {
        @for (index, tick) in axis.ticks.iter().step_by(desktop_stride).enumerate() {
            @let is_desktop_only = index % phone_stride != 0;
            @let x = x_percent(axis, tick.value);
            text.wide[is_desktop_only] x=(x) y="100%" dy="18" text-anchor="middle" {
                (Text(&tick.label))
            }
        }
    }
}

/// Returns the smallest N for which the labels of every Nth tick fit in `plot_width_px`.
fn tick_stride(axis: &Axis, plot_width_px: f64) -> usize {
    // Each label needs a character's gap beside it.
    let label_lengths = axis.ticks.iter().map(|tick| tick.label.chars().count() + 1);
    let longest_label = label_lengths.max().unwrap_or(1);
    let needed_px = axis.ticks.len() as f64 * longest_label as f64 * CHARACTER_WIDTH_PX;
    (needed_px / plot_width_px).ceil().max(1.0) as usize
}

/// Draws a dot on a data point, with a whisker for its confidence interval if it has one.
fn point_marker(point: &DataPoint, x_axis: &Axis, y_axis: &Axis) -> Markup {
    let x = x_percent(x_axis, point.x);
    html! {
        @if point.margin > 0.0 {
            @let low = y_percent(y_axis, point.y - point.margin);
            @let high = y_percent(y_axis, point.y + point.margin);
            line.whisker x1=(x) x2=(x) y1=(low) y2=(high) {}
        }
        circle cx=(x) cy=(y_percent(y_axis, point.y)) r="3.5" {
            title { (display::count(point.y)) }
        }
    }
}

/// Shades a band, and writes its name above it if there is room. Neighbouring bands get different
/// shades.
fn shaded_band(band: &Band, index: usize, x_axis: &Axis) -> Markup {
    let left = x_axis.position(band.from);
    let width = x_axis.position(band.to) - left;
    let fits_desktop = band.name_fits(x_axis, DESKTOP_PLOT_WIDTH_PX / CHARACTER_WIDTH_PX);
    let fits_phone = band.name_fits(x_axis, PHONE_PLOT_WIDTH_PX / CHARACTER_WIDTH_PX);
    html! {
        rect.band.other[index % 2 == 1] x=(percent(left)) width=(percent(width)) height="100%" {
            title { (Text(&band.name)) }
        }
        @if fits_desktop {
            text.wide[!fits_phone] x=(percent(left + width / 2.0)) y="-6" text-anchor="middle" {
                (Text(&band.name))
            }
        }
    }
}

/// Draws the line through `points`, in a nested SVG that stretches to fill the plot.
fn curve_path(points: &[DataPoint], x_axis: &Axis, y_axis: &Axis) -> Markup {
    let mut path = String::new();
    for point in points {
        let x = x_axis.position(point.x) * PATH_UNITS;
        let y = (1.0 - y_axis.position(point.y)) * PATH_UNITS;
        let written = if point.is_joined && !path.is_empty() {
            write!(path, "L{x:.0} {y:.0}")
        } else {
            // `h0` is a line of no length, which shows a point that has no neighbour.
            write!(path, "M{x:.0} {y:.0}h0")
        };
        written.expect("writing to a string cannot fail");
    }
    html! {
        svg viewBox={ "0 0 " (PATH_UNITS) " " (PATH_UNITS) } preserveAspectRatio="none" {
            path d=(path) {}
        }
    }
}

/// Draws the groups of horizontal bars, one below another.
fn bar_plot(plot: &BarPlot, title: &str) -> Markup {
    let all_bars = plot.groups.iter().flat_map(|group| &group.bars);
    let max_value = all_bars.map(|bar| bar.value + bar.margin).fold(f64::MIN_POSITIVE, f64::max);

    let mut elements = Vec::new();
    let mut top_px = 0;
    for group in &plot.groups {
        top_px += GROUP_LABEL_HEIGHT_PX;
        elements.push(html! { text.axis y=(top_px - 6) { (Text(&group.label)) } });
        for bar in &group.bars {
            elements.push(labelled_bar(bar, top_px, max_value));
            top_px += BAR_PITCH_PX;
        }
    }
    html! {
        svg.bars role="img" aria-label=(Text(title)) height=(top_px) {
            @for element in elements { (element) }
        }
    }
}

/// Draws one bar, with its confidence interval and its figure. `max_value` sets the scale.
fn labelled_bar(bar: &Bar, top_px: usize, max_value: f64) -> Markup {
    let length = |value: f64| percent(value.max(0.0) / max_value * LONGEST_BAR_SHARE);
    let class = bar_class(bar.series_index);
    let interval_start = length(bar.value - bar.margin);
    let interval_end = length(bar.value + bar.margin);
    let height_px = BAR_PITCH_PX - BAR_GAP_PX;
    let middle_px = top_px + height_px.div_ceil(2);
    html! {
        rect.(class) y=(top_px) width=(length(bar.value)) height=(height_px) {}
        @if bar.margin > 0.0 {
            line.margin x1=(interval_start) x2=(interval_end) y1=(middle_px) y2=(middle_px) {}
        }
        text.value x=(interval_end) dx="6" y=(middle_px + 4) { (Text(&bar.label)) }
    }
}
