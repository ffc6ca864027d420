//! Measuring and wrapping a chart's text. The reader's font is not known, so widths are estimated
//! from Helvetica's, with a little to spare.

use ssdrig_model::text::printable;

use crate::chart::Colour;

/// The size, the weight and the colour of some text.
#[derive(Debug, Clone, Copy)]
pub(super) struct Font {
    pub size_px: f64,
    pub colour: Colour,
    pub is_bold: bool,
}

/// Which part of a line of text is put at its position.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Anchor {
    Start,
    Middle,
    End,
}

impl Font {
    pub const fn new(size_px: f64, colour: Colour) -> Self {
        Self { size_px, colour, is_bold: false }
    }

    pub const fn bold(self) -> Self {
        Self { is_bold: true, ..self }
    }

    pub fn line_height_px(self) -> f64 {
        (self.size_px * 1.35).round()
    }

    pub fn width_px(self, text: &str) -> f64 {
        let weight = if self.is_bold { 1.1 } else { 1.02 };
        printable(text).chars().map(width_in_ems).sum::<f64>() * self.size_px * weight
    }

    /// Breaks `text` into lines that fit in `width_px`. A word is broken only if it is longer than
    /// a line.
    pub fn wrap(self, text: &str, width_px: f64) -> Vec<String> {
        let mut lines = Vec::new();
        let mut line = String::new();
        for word in printable(text).split(' ').filter(|word| !word.is_empty()) {
            if !line.is_empty() && self.width_px(&format!("{line} {word}")) > width_px {
                lines.push(std::mem::take(&mut line));
            }
            if !line.is_empty() {
                line.push(' ');
            }
            let mut used_px = self.width_px(&line);
            for character in word.chars() {
                let character_px = self.width_px(character.encode_utf8(&mut [0; 4]));
                if used_px + character_px > width_px && !line.is_empty() {
                    lines.push(std::mem::take(&mut line));
                    used_px = 0.0;
                }
                line.push(character);
                used_px += character_px;
            }
        }
        if !line.is_empty() {
            lines.push(line);
        }
        lines
    }
}

fn width_in_ems(character: char) -> f64 {
    match character {
        'i' | 'j' | 'l' | '\'' | '|' => 0.23,
        ' ' | 'f' | 't' | 'I' | '.' | ',' | ':' | ';' | '/' | '\\' | '[' | ']' | '!' => 0.28,
        'r' | '-' | '(' | ')' | '·' | '“' | '”' | '`' => 0.34,
        'c' | 'k' | 's' | 'v' | 'x' | 'y' | 'z' => 0.5,
        'm' | 'M' | '%' => 0.87,
        'W' | '@' => 1.0,
        'w' | 'A'..='Z' => 0.72,
        '\0'..='\u{ff}' => 0.57,
        '\u{100}'..='\u{10ff}' => 0.68,
        // Most other scripts that people name things in are square, and emoji are wider still.
        '\u{1100}'..='\u{ffff}' => 1.0,
        _ => 1.25,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;

    use super::*;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn wrapped_text_fits_and_loses_nothing(text in "[a-zW盤 ]{0,200}", width in 20.0..400.0) {
            let font = Font::new(13.0, Colour::Ink);
            let lines = font.wrap(&text, width);
            prop_assert!(lines.iter().all(|line| font.width_px(line) <= width + 1e-6));
            prop_assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
        }
    }
}
