//! The surface that a chart is drawn on, from the top down.

use maud::{Markup, html};

use super::text::{Anchor, Font};
use super::{FULL_WIDTH_PX, Text};
use crate::chart::Colour;

/// The elements drawn so far, and the place where the next part of the chart begins.
pub(super) struct Canvas {
    width_px: f64,
    pub margin_px: f64,
    /// The top of the space that is still free.
    pub y: f64,
    elements: String,
}

/// Rounds a position to a tenth of a pixel, which keeps the file small.
pub(super) fn px(position: f64) -> f64 {
    (position * 10.0).round() / 10.0
}

impl Canvas {
    pub fn new(width_px: f64) -> Self {
        let margin_px = if width_px < FULL_WIDTH_PX { 12.0 } else { 24.0 };
        Self { width_px, margin_px, y: margin_px * 0.7, elements: String::new() }
    }

    pub fn is_narrow(&self) -> bool {
        self.width_px < FULL_WIDTH_PX
    }

    pub fn left(&self) -> f64 {
        self.margin_px
    }

    pub fn right(&self) -> f64 {
        self.width_px - self.margin_px
    }

    pub fn add(&mut self, element: Markup) {
        self.elements += &element.into_string();
    }

    /// Draws one line of text, with its baseline at `y`.
    pub fn text(&mut self, text: &str, font: Font, anchor: Anchor, x: f64, y: f64) {
        let anchor = match anchor {
            Anchor::Start => None,
            Anchor::Middle => Some("middle"),
            Anchor::End => Some("end"),
        };
        let weight = if font.is_bold { Some("bold") } else { None };
        self.add(html! {
            text x=(px(x)) y=(px(y)) font-size=(font.size_px) font-weight=[weight]
                fill=(font.colour.hex()) text-anchor=[anchor] { (Text(text)) }
        });
    }

    /// Draws a thin straight line between two points.
    pub fn rule(&mut self, colour: Colour, [x1, y1]: [f64; 2], [x2, y2]: [f64; 2]) {
        self.add(html! {
            line x1=(px(x1)) y1=(px(y1)) x2=(px(x2)) y2=(px(y2)) stroke=(colour.hex()) {}
        });
    }

    /// Draws `text` across the whole width, on as many lines as it needs, and moves down past it.
    pub fn paragraph(&mut self, text: &str, font: Font) {
        self.paragraph_of_width(text, font, self.right() - self.left());
    }

    pub fn paragraph_of_width(&mut self, text: &str, font: Font, width_px: f64) {
        // A picture has no type for code, so the backticks round a name would only be noise.
        let text = crate::document::without_backticks(text);
        for line in font.wrap(&text, width_px) {
            self.text(&line, font, Anchor::Start, self.left(), self.y + font.size_px);
            self.y += font.line_height_px();
        }
    }

    pub fn finish(self) -> String {
        self.elements
    }
}
