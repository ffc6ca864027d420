//! The drawing of horizontal bars. A wide chart has each bar's name to its left, and a narrow one
//! has the name above the bar.

use maud::html;

use super::canvas::{Canvas, px};
use super::text::{Anchor, Font};
use crate::chart::{Bar, BarPlot, Colour};

const NAME: Font = Font::new(13.5, Colour::Ink);
const DETAIL: Font = Font::new(11.0, Colour::Faint);
const FIGURE: Font = Font::new(13.5, Colour::Ink).bold();
const ASIDE: Font = Font::new(11.5, Colour::Faint);
const TICK: Font = Font::new(11.5, Colour::Faint);

/// Every wide chart gives its names this much room, so that the bars of two charts with one scale
/// can be compared by their lengths.
const NAMES_WIDTH_PX: f64 = 250.0;

/// The room to the right of the scale, for the figure of the longest bar.
const FIGURES_WIDTH_PX: f64 = 150.0;
const NARROW_FIGURES_WIDTH_PX: f64 = 90.0;

/// A chart of more bars than this has thinner ones.
const MAX_THICK_BARS: usize = 12;

/// The opacity of the bars that are not highlighted, if any bar is.
const FADED_OPACITY: f64 = 0.38;

/// Where the bars of one chart go.
struct Layout<'a> {
    plot: &'a BarPlot,
    left: f64,
    width_px: f64,
    thickness_px: f64,
    has_highlight: bool,
}

impl Layout<'_> {
    fn x(&self, value: f64) -> f64 {
        self.left + self.plot.axis.position(value) * self.width_px
    }
}

pub(super) fn draw(canvas: &mut Canvas, plot: &BarPlot) {
    let (left, figures_width_px) = if canvas.is_narrow() {
        (canvas.left(), NARROW_FIGURES_WIDTH_PX)
    } else {
        (canvas.left() + NAMES_WIDTH_PX + 10.0, FIGURES_WIDTH_PX)
    };
    let is_thin = canvas.is_narrow() || plot.bars.len() > MAX_THICK_BARS;
    let layout = Layout {
        plot,
        left,
        width_px: canvas.right() - figures_width_px - left,
        thickness_px: if is_thin { 16.0 } else { 26.0 },
        has_highlight: plot.bars.iter().any(|bar| bar.pen.is_highlighted),
    };

    let top = canvas.y;
    for bar in &plot.bars {
        let middle = if canvas.is_narrow() {
            draw_name_above(canvas, bar, &layout)
        } else {
            draw_name_beside(canvas, bar, &layout)
        };
        draw_bar(canvas, bar, &layout, middle);
    }
    if !canvas.is_narrow() {
        canvas.rule(Colour::Faint, [left, top], [left, canvas.y]);
    }
    draw_scale(canvas, &layout);
}

fn name_font(bar: &Bar) -> Font {
    if bar.pen.is_highlighted { NAME.bold() } else { NAME }
}

/// Draws a bar's name, moves down past its row, and returns the middle of the bar.
fn draw_name_above(canvas: &mut Canvas, bar: &Bar, layout: &Layout) -> f64 {
    canvas.paragraph(&bar.name, name_font(bar));
    canvas.paragraph(&bar.detail, DETAIL);
    let middle = canvas.y + layout.thickness_px / 2.0 + 1.0;
    canvas.y += layout.thickness_px + 9.0;
    middle
}

/// Does what [`draw_name_above`] does, for a wide chart.
fn draw_name_beside(canvas: &mut Canvas, bar: &Bar, layout: &Layout) -> f64 {
    let mut lines = Vec::new();
    for (text, font) in [(&bar.name, name_font(bar)), (&bar.detail, DETAIL)] {
        lines.extend(font.wrap(text, NAMES_WIDTH_PX).into_iter().map(|line| (line, font)));
    }
    let line_height = |font: Font| font.size_px + 2.5;
    let text_height_px: f64 = lines.iter().map(|(_, font)| line_height(*font)).sum();
    let row_height_px = text_height_px.max(layout.thickness_px) + layout.thickness_px * 0.35;

    let middle = canvas.y + row_height_px / 2.0;
    let mut line_top = middle - text_height_px / 2.0;
    for (line, font) in lines {
        canvas.text(&line, font, Anchor::End, layout.left - 10.0, line_top + font.size_px - 1.0);
        line_top += line_height(font);
    }
    canvas.y += row_height_px;
    middle
}

/// Draws one bar, with its confidence interval and its figure.
fn draw_bar(canvas: &mut Canvas, bar: &Bar, layout: &Layout, middle: f64) {
    if let Some(value) = bar.value {
        let is_faded = layout.has_highlight && !bar.pen.is_highlighted;
        let opacity = if is_faded { Some(FADED_OPACITY) } else { None };
        canvas.add(html! {
            rect class="bar" x=(px(layout.left)) y=(px(middle - layout.thickness_px / 2.0))
                width=(px((layout.x(value) - layout.left).max(1.0))) height=(layout.thickness_px)
                fill=(bar.pen.colour.hex()) fill-opacity=[opacity] {}
        });
        if bar.margin > 0.0 {
            let [low, high] = [layout.x(value - bar.margin), layout.x(bar.end())];
            canvas.rule(Colour::Ink, [low, middle], [high, middle]);
            for x in [low, high] {
                canvas.rule(Colour::Ink, [x, middle - 4.0], [x, middle + 4.0]);
            }
        }
    }

    let figure = if bar.has_doubts { format!("{}*", bar.figure) } else { bar.figure.clone() };
    let x = layout.x(bar.end()) + 7.0;
    canvas.text(&figure, FIGURE, Anchor::Start, x, middle + 4.7);
    let aside_x = x + FIGURE.width_px(&figure) + 5.0;
    if !bar.aside.is_empty() && aside_x + ASIDE.width_px(&bar.aside) < canvas.right() {
        canvas.text(&bar.aside, ASIDE, Anchor::Start, aside_x, middle + 4.7);
    }
}

/// Draws the axis below the bars, with its unit at its end.
fn draw_scale(canvas: &mut Canvas, layout: &Layout) {
    let axis = &layout.plot.axis;
    let y = canvas.y + 2.0;
    canvas.rule(Colour::Rule, [layout.left, y], [layout.left + layout.width_px, y]);

    let stride = super::lines::tick_stride(axis, TICK, layout.width_px);
    for (index, tick) in axis.ticks.iter().enumerate() {
        let x = layout.x(tick.value);
        canvas.rule(Colour::Rule, [x, y], [x, y + 4.0]);
        if index % stride == 0 {
            canvas.text(&tick.label, TICK, Anchor::Middle, x, y + 17.0);
        }
    }
    let centre = layout.left + layout.width_px / 2.0;
    canvas.text(&axis.label, Font::new(12.0, Colour::Ink), Anchor::Middle, centre, y + 33.0);
    canvas.y = y + 38.0;
}
