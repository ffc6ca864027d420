//! The drawing of a chart as SVG. A page and a file get the same drawing.
//!
//! The SVG is plain, so that editors open it as well as browsers: it has only shapes and text, with
//! positions in pixels and styles in attributes. SVG cannot wrap text, so that is done here.

mod bars;
mod canvas;
mod legend;
mod lines;
mod overlap;
mod text;

use maud::{Markup, PreEscaped, html};

use self::canvas::Canvas;
use self::text::{Anchor, Font};
use super::html::Text;
use crate::chart::{Chart, Colour, Plot};

pub(crate) use self::lines::path_data;

/// The width of a file, and of the drawing that a wide screen shows.
pub(crate) const FULL_WIDTH_PX: f64 = 920.0;

/// The width of the drawing that a phone shows.
pub(crate) const NARROW_WIDTH_PX: f64 = 380.0;

const FONT_FAMILY: &str = "Helvetica, Arial, 'Liberation Sans', sans-serif";

const SUBTITLE: Font = Font::new(13.0, Colour::Faint);
const DRIVES: Font = Font::new(13.0, Colour::Ink);
const CAPTION: Font = Font::new(11.5, Colour::Faint);
const DOUBT: Font = Font::new(11.5, Colour::Warning);
const ORIGIN: Font = Font::new(12.0, Colour::Warning).bold();

/// Returns `chart` as the text of an SVG file.
pub fn file(chart: &Chart) -> String {
    let drawing = draw(chart, FULL_WIDTH_PX).into_string();
    format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{drawing}\n")
}

/// Returns the part of a file's name that says which chart it holds, such as `4-kib-random-read`.
pub fn file_stem(chart: &Chart) -> String {
    const MAX_BYTES: usize = 80;

    let title = chart.title.to_lowercase().replace('µ', "u");
    let mut stem = String::new();
    for word in title.split(|character: char| !character.is_alphanumeric()) {
        if !word.is_empty() && stem.len() + word.len() < MAX_BYTES {
            stem += &format!("-{word}");
        }
    }
    stem.strip_prefix('-').unwrap_or("chart").to_owned()
}

/// Draws `chart` as an `<svg>` element of this width, and of whatever height it needs.
pub(crate) fn draw(chart: &Chart, width_px: f64) -> Markup {
    let mut canvas = Canvas::new(width_px);
    draw_heading(&mut canvas, chart);

    let mut caption = chart.caption.clone();
    let mut doubt_mark = "Note: ";
    match &chart.plot {
        Plot::Lines(plot) => {
            let is_named_above = |name: &str| chart.drives.iter().any(|it| it.starts_with(name));
            if !matches!(&plot.curves[..], [only] if is_named_above(&only.name)) {
                legend::draw(&mut canvas, plot);
            }
            if lines::draw(&mut canvas, plot).has_coinciding_lines {
                caption.push("Where lines coincide, their colours alternate.".to_owned());
            }
        }
        Plot::Bars(plot) => {
            bars::draw(&mut canvas, plot);
            if plot.bars.iter().any(|bar| bar.has_doubts) {
                doubt_mark = "* ";
            }
        }
    }

    canvas.y += 6.0;
    canvas.paragraph(&caption.join(" "), CAPTION);
    for doubt in &chart.doubts {
        canvas.paragraph(&format!("{doubt_mark}{doubt}"), DOUBT);
    }
    for warning in &chart.warnings {
        canvas.paragraph(&format!("Note: {warning}"), DOUBT);
    }
    canvas.y += 2.0;
    canvas.paragraph(&chart.source, CAPTION);

    let height_px = (canvas.y + canvas.margin_px * 0.7).round();
    // The lines of text above were broken to fit, so this has them whole for a screen reader.
    let description =
        [&chart.subtitle[..], &chart.drives, &caption, &chart.doubts, &chart.warnings].concat();
    html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width_px) height=(height_px)
            viewBox={ "0 0 " (width_px) " " (height_px) } font-family=(FONT_FAMILY)
            role="img" aria-label=(Text(&chart.title)) {
            desc { (Text(description.join("\u{2003}"))) }
            rect width=(width_px) height=(height_px) fill=(Colour::Paper.hex()) {}
            (PreEscaped(canvas.finish()))
        }
    }
}

fn draw_heading(canvas: &mut Canvas, chart: &Chart) {
    let title_font = Font::new(if canvas.is_narrow() { 16.0 } else { 19.0 }, Colour::Ink).bold();
    let mut title_width_px = canvas.right() - canvas.left();
    if let Some(label) = chart.simulated_label {
        let box_width_px = ORIGIN.width_px(label) + 16.0;
        let box_left = canvas.right() - box_width_px;
        canvas.add(html! {
            rect x=(box_left.round()) y=(canvas.y + 2.0) width=(box_width_px.round()) height="21"
                rx="4" fill="none" stroke=(Colour::Warning.hex()) {}
        });
        let centre = box_left + box_width_px / 2.0;
        canvas.text(label, ORIGIN, Anchor::Middle, centre, canvas.y + 17.0);
        title_width_px -= box_width_px + 10.0;
    }

    canvas.paragraph_of_width(&chart.title, title_font, title_width_px);
    canvas.y += 2.0;
    canvas.paragraph(&chart.subtitle.join(" · "), SUBTITLE);
    for line in &chart.drives {
        canvas.paragraph(line, DRIVES);
    }
    canvas.y += 10.0;
}
