//! The drawing of curves, with their axes, bands and markers.

use maud::html;

use super::canvas::{Canvas, px};
use super::legend::{self, REFERENCE_DASHES};
use super::overlap::{self, Polyline};
use super::text::{Anchor, Font};
use crate::chart::{Axis, Colour, CurveStyle, DataPoint, LinePlot, thin};

const TICK: Font = Font::new(11.5, Colour::Faint);
const AXIS_LABEL: Font = Font::new(12.0, Colour::Ink);
const MARKER: Font = Font::new(12.0, Colour::Ink).bold();

const MARKER_ROW_PX: f64 = 17.0;

/// The opacity of the curves that are not highlighted, if any curve is.
const FADED_OPACITY: f64 = 0.5;

/// What the caption needs to know about a plot that has been drawn.
pub(super) struct Drawn {
    pub has_coinciding_lines: bool,
}

/// The rectangle between a plot's axes.
struct Area<'a> {
    plot: &'a LinePlot,
    left: f64,
    top: f64,
    width_px: f64,
    height_px: f64,
}

impl Area<'_> {
    fn x(&self, value: f64) -> f64 {
        self.left + self.plot.x_axis.position(value) * self.width_px
    }

    fn y(&self, value: f64) -> f64 {
        self.bottom() - self.plot.y_axis.position(value) * self.height_px
    }

    fn right(&self) -> f64 {
        self.left + self.width_px
    }

    fn bottom(&self) -> f64 {
        self.top + self.height_px
    }

    fn polyline(&self, points: &[DataPoint]) -> Polyline {
        let mut line = Vec::new();
        for point in points {
            if !point.is_joined {
                line.push(None);
            }
            line.push(Some([self.x(point.x), self.y(point.y)]));
        }
        line
    }
}

pub(super) fn draw(canvas: &mut Canvas, plot: &LinePlot) -> Drawn {
    let y_axis = plot.y_axis.with_units_on_ticks();
    canvas.paragraph(&y_axis.title(), AXIS_LABEL);

    let widest_tick_px = widest_label_px(&y_axis, TICK);
    let left = canvas.left() + widest_tick_px.max(28.0) + 8.0;
    let mut area = Area {
        plot,
        left,
        top: 0.0,
        width_px: canvas.right() - 10.0 - left,
        height_px: if canvas.is_narrow() { 200.0 } else { 290.0 },
    };
    let marker_places = place_markers(&area);
    let marker_rows = marker_places.iter().map(|place| place.row + 1).max().unwrap_or(0);
    let markers_top = canvas.y;
    area.top = markers_top + marker_rows as f64 * MARKER_ROW_PX + 10.0;

    draw_bands(canvas, &area);
    draw_axes(canvas, &area, &y_axis);
    let drawn = draw_curves(canvas, &area);
    draw_markers(canvas, &area, &marker_places, markers_top);
    // A page's script finds the plot by this rectangle, to show the figures under the pointer.
    canvas.add(html! {
        rect class="plot" x=(px(left)) y=(px(area.top)) width=(px(area.width_px))
            height=(area.height_px) fill="none" {}
    });
    drawn
}

/// Shades every second band, and writes each band's name below the plot if there is room.
fn draw_bands(canvas: &mut Canvas, area: &Area) {
    let mut has_names = false;
    for (index, band) in area.plot.bands.iter().enumerate() {
        let left = area.x(band.from);
        let width_px = area.x(band.to) - left;
        // A run may have thousands of steps, of which most are too brief to be seen.
        if index % 2 == 0 && width_px >= 1.0 {
            canvas.add(html! {
                rect x=(px(left)) y=(px(area.top)) width=(px(width_px)) height=(area.height_px)
                    fill=(Colour::Tint.hex()) {}
            });
        }
        if TICK.width_px(&band.name) + 4.0 <= width_px {
            let y = area.bottom() + 30.0;
            canvas.text(&band.name, TICK, Anchor::Middle, left + width_px / 2.0, y + 13.0);
            canvas.rule(Colour::Faint, [left + 1.5, y], [left + width_px - 1.5, y]);
            has_names = true;
        }
    }
    canvas.y = area.bottom() + if has_names { 48.0 } else { 24.0 };
}

fn draw_axes(canvas: &mut Canvas, area: &Area, y_axis: &Axis) {
    let x_axis = &area.plot.x_axis;
    for tick in &y_axis.ticks {
        let y = area.y(tick.value);
        canvas.rule(Colour::Rule, [area.left, y], [area.right(), y]);
        canvas.text(&tick.label, TICK, Anchor::End, area.left - 7.0, y + 4.0);
    }

    let bottom = area.bottom();
    canvas.rule(Colour::Faint, [area.left, bottom], [area.right(), bottom]);
    let mut free_from = 0.0;
    for tick in x_axis.ticks.iter().step_by(tick_stride(x_axis, TICK, area.width_px)) {
        let x = area.x(tick.value);
        canvas.rule(Colour::Faint, [x, bottom], [x, bottom + 4.0]);
        // A label at either end is moved inwards, so that the edge of the image does not cut it.
        let half_px = TICK.width_px(&tick.label) / 2.0;
        let centre = x.min(canvas.right() + canvas.margin_px - 2.0 - half_px).max(half_px + 2.0);
        // The ticks of a sweep may be unevenly spaced.
        if centre - half_px >= free_from {
            canvas.text(&tick.label, TICK, Anchor::Middle, centre, bottom + 18.0);
            free_from = centre + half_px + 3.0;
        }
    }
    let centre = area.left + area.width_px / 2.0;
    canvas.text(&x_axis.title(), AXIS_LABEL, Anchor::Middle, centre, canvas.y + 12.0);
    canvas.y += 18.0;
}

fn widest_label_px(axis: &Axis, font: Font) -> f64 {
    axis.ticks.iter().map(|tick| font.width_px(&tick.label)).fold(0.0, f64::max)
}

/// Returns the smallest N for which the labels of every Nth tick fit in `width_px`.
pub(super) fn tick_stride(axis: &Axis, font: Font, width_px: f64) -> usize {
    let needed_px = axis.ticks.len() as f64 * (widest_label_px(axis, font) + 8.0);
    (needed_px / width_px).ceil().max(1.0) as usize
}

fn draw_curves(canvas: &mut Canvas, area: &Area) -> Drawn {
    let plot = area.plot;
    let has_highlight = (0..plot.curves.len()).any(|index| plot.pen_of(index).is_highlighted);
    // A highlighted curve is drawn last, on top of the others.
    let mut order: Vec<usize> = (0..plot.curves.len()).collect();
    order.sort_by_key(|index| plot.pen_of(*index).is_highlighted);

    let mut lines = Vec::new();
    for &index in &order {
        let points = &plot.curves[index].points;
        lines.push(if canvas.is_narrow() {
            area.polyline(&thin(points, &plot.x_axis, area.width_px / 2.0))
        } else {
            area.polyline(points)
        });
    }
    let dashings = overlap::dashings(&lines, area.left, area.width_px);

    let mut has_coinciding_lines = false;
    for ((&index, line), dashing) in order.iter().zip(&lines).zip(dashings) {
        let curve = &plot.curves[index];
        let pen = plot.pen_of(index);
        let (dashes, solid_parts) = match dashing {
            _ if curve.style == CurveStyle::Reference => {
                (Some(REFERENCE_DASHES.to_owned()), Vec::new())
            }
            Some(dashing) => {
                has_coinciding_lines = true;
                (Some(dashing.pattern), dashing.solid_parts)
            }
            None => (None, Vec::new()),
        };
        let opacity = if has_highlight && !pen.is_highlighted { Some(FADED_OPACITY) } else { None };
        // A jagged line that is thick becomes a blot.
        let plain_width = if line.len() > 200 { 1.4 } else { 2.2 };
        let width = if pen.is_highlighted { plain_width * 1.5 } else { plain_width };
        // Round ends show a point that has no neighbour, but would close the gaps between dashes.
        let ends = if dashes.is_none() { Some("round") } else { None };
        canvas.add(html! {
            g stroke=(pen.colour.hex()) fill="none" stroke-linejoin="round" opacity=[opacity] {
                path class="curve" stroke-width=(px(width)) stroke-linecap=[ends]
                    stroke-dasharray=[dashes.as_ref()] d=(path_data(line)) {}
                @if !solid_parts.is_empty() {
                    path stroke-width=(px(width)) d=(path_data(&solid_parts)) {}
                }
                @if curve.style == CurveStyle::LineWithDots {
                    @for point in &curve.points {
                        @if point.margin > 0.0 { path d=(whisker(area, point)) {} }
                        (legend::dot(index, area.x(point.x), area.y(point.y)))
                    }
                }
            }
        });
    }
    Drawn { has_coinciding_lines }
}

/// Returns the path of a point's confidence interval.
fn whisker(area: &Area, point: &DataPoint) -> String {
    let x = px(area.x(point.x));
    let [low, high] = [point.y - point.margin, point.y + point.margin].map(|y| px(area.y(y)));
    format!("M{x} {low}m-3 0h6m-3 0V{high}m-3 0h6")
}

/// Returns the `d` attribute of a path through `line`.
pub(crate) fn path_data(line: &[Option<[f64; 2]>]) -> String {
    let mut data = String::new();
    let mut is_pen_down = false;
    for point in line {
        if let Some([x, y]) = point.map(|point| point.map(px)) {
            // `h0` is a line of no length, which shows a point that has no neighbour.
            data += &if is_pen_down { format!("L{x} {y}") } else { format!("M{x} {y}h0") };
        }
        is_pen_down = point.is_some();
    }
    data
}

/// Where the label of a marker goes, above the plot.
struct MarkerPlace {
    /// The row of labels, counted from the plot upwards.
    row: usize,
    left: f64,
}

/// Finds a place for each marker's label. A label ends at its marker's line if there is room, and
/// goes above any earlier label that it would touch, so that no line crosses a label.
fn place_markers(area: &Area) -> Vec<MarkerPlace> {
    let markers = &area.plot.markers;
    let mut places: Vec<MarkerPlace> = Vec::new();
    for marker in markers {
        let x = area.x(marker.x);
        let width_px = MARKER.width_px(&marker.label) + 5.0;
        let left = if x - width_px >= area.left { x - width_px } else { x + 5.0 };

        let mut row = 0;
        for (earlier, place) in markers.iter().zip(&places) {
            if place.left + MARKER.width_px(&earlier.label) + 10.0 > left {
                row = row.max(place.row + 1);
            }
        }
        places.push(MarkerPlace { row, left });
    }
    places
}

fn draw_markers(canvas: &mut Canvas, area: &Area, places: &[MarkerPlace], top: f64) {
    for (marker, place) in area.plot.markers.iter().zip(places) {
        let [x, y] = [area.x(marker.x), area.y(marker.y)];
        let baseline = area.top - 8.0 - place.row as f64 * MARKER_ROW_PX;
        canvas.rule(Colour::Faint, [x, (baseline - 11.0).max(top)], [x, y]);
        canvas.text(&marker.label, MARKER, Anchor::Start, place.left, baseline);
        canvas.add(html! {
            circle class="marker" cx=(px(x)) cy=(px(y)) r="4.5" fill=(Colour::Ink.hex())
                stroke=(Colour::Paper.hex()) stroke-width="1.5" {}
        });
    }
}
