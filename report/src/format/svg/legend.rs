//! The legend of a line chart, and the dots that tell its curves apart without their colours.

use maud::{Markup, html};

use super::canvas::{Canvas, px};
use super::text::{Anchor, Font};
use crate::chart::{Colour, CurveStyle, LinePlot};

const NAME: Font = Font::new(13.0, Colour::Ink);
const DETAIL: Font = Font::new(11.0, Colour::Faint);

/// The room for an entry's piece of line, with the gap after it.
const SAMPLE_WIDTH_PX: f64 = 30.0;
const ENTRY_GAP_PX: f64 = 22.0;

pub(super) const REFERENCE_DASHES: &str = "2 5";

/// Draws an entry for each curve, side by side for as long as they fit.
pub(super) fn draw(canvas: &mut Canvas, plot: &LinePlot) {
    let max_text_px = canvas.right() - canvas.left() - SAMPLE_WIDTH_PX;
    let mut x = canvas.left();
    let mut row_height_px: f64 = 0.0;
    for (index, curve) in plot.curves.iter().enumerate() {
        let name_font = if plot.pen_of(index).is_highlighted { NAME.bold() } else { NAME };
        let mut lines = Vec::new();
        for (text, font) in [(&curve.name, name_font), (&curve.detail, DETAIL)] {
            lines.extend(font.wrap(text, max_text_px).into_iter().map(|line| (line, font)));
        }
        let text_px = lines.iter().map(|(line, font)| font.width_px(line)).fold(0.0, f64::max);
        if x > canvas.left() && x + SAMPLE_WIDTH_PX + text_px > canvas.right() {
            x = canvas.left();
            canvas.y += row_height_px + 3.0;
            row_height_px = 0.0;
        }

        canvas.add(sample(plot, index, x, canvas.y + 8.5));
        let mut height_px = 0.0;
        for (line, font) in lines {
            let baseline = canvas.y + height_px + font.size_px;
            canvas.text(&line, font, Anchor::Start, x + SAMPLE_WIDTH_PX, baseline);
            height_px += font.size_px + 3.0;
        }
        row_height_px = row_height_px.max(height_px);
        x += SAMPLE_WIDTH_PX + text_px + ENTRY_GAP_PX;
    }
    canvas.y += row_height_px + 8.0;
}

/// Draws a short piece of the curve at `index`.
fn sample(plot: &LinePlot, index: usize, x: f64, y: f64) -> Markup {
    let style = plot.curves[index].style;
    let dashes = if style == CurveStyle::Reference { Some(REFERENCE_DASHES) } else { None };
    html! {
        g stroke=(plot.pen_of(index).colour.hex()) fill="none" {
            path d={ "M" (px(x)) " " (px(y)) "h23" } stroke-width="2.5" stroke-dasharray=[dashes] {}
            @if style == CurveStyle::LineWithDots { (dot(index, x + 11.5, y)) }
        }
    }
}

/// Draws the dot of the curve at `index`. Each curve has its own shape, and the shapes are hollow,
/// so that one dot does not hide another at the same place.
pub(super) fn dot(index: usize, x: f64, y: f64) -> Markup {
    const SHAPES: [&str; 8] = [
        "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
        "m-4.2-4.2h8.4v8.4h-8.4z",
        "m0-5.6l5 8.8h-10z",
        "m0-5.6l5.6 5.6-5.6 5.6-5.6-5.6z",
        "m0 5.6l5-8.8h-10z",
        "m-4-4l8 8m0-8l-8 8",
        "m-5.5 0h11m-5.5-5.5v11",
        "m5.6 0l-8.8 5v-10z",
    ];
    html! {
        path d={ "M" (px(x)) " " (px(y)) (SHAPES[index % SHAPES.len()]) } stroke-width="1.6" {}
    }
}
