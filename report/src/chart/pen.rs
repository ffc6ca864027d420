//! The colours of charts.
//!
//! A chart is drawn in the colours of the light theme, as plain attributes that any editor reads. A
//! page in the dark theme overrides each of them with [`dark_theme_css`].

use ssdrig_model::drive::Drive;

/// A colour in the light theme, and what it becomes in the dark theme.
type Shades = (&'static str, &'static str);

/// The first drives get Okabe and Ito's colours, which readers of any colour vision can tell apart.
const DRIVES: [Shades; 8] = [
    ("#0072b2", "#4aa8e8"),
    ("#d55e00", "#f07f2e"),
    ("#009e73", "#1fbf91"),
    ("#cc79a7", "#dd92bc"),
    ("#e69f00", "#e8c547"),
    ("#56b4e9", "#a6dcf7"),
    ("#6a3d9a", "#a583d6"),
    ("#8c564b", "#c08b7f"),
];

/// A curve that is no drive has one of these colours, so that it is not taken for a drive.
const SERIES: [Shades; 8] = [
    ("#332288", "#9d92f0"),
    ("#44aa99", "#5cc7b5"),
    ("#cc6677", "#e88b9a"),
    ("#999933", "#c2c24e"),
    ("#aa4499", "#d578c6"),
    ("#117733", "#49b36b"),
    ("#6699cc", "#8fb8e0"),
    ("#661100", "#d9a38f"),
];

const PAPER: Shades = ("#ffffff", "#14181d");
const TINT: Shades = ("#f1f3f6", "#1e242b");
const RULE: Shades = ("#d9dee3", "#343c46");
const INK: Shades = ("#1b2127", "#e4e8ec");
const FAINT: Shades = ("#59636e", "#9ba6b2");
const WARNING: Shades = ("#7d5700", "#f0c14b");

/// What a colour is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Colour {
    /// The colour of the drive at this position in its report.
    Drive(usize),
    /// The colour of the curve at this position in its chart, if that curve is no drive.
    Series(usize),
    Paper,
    Tint,
    Rule,
    Ink,
    Faint,
    Warning,
}

/// How one bar or curve is drawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pen {
    pub(crate) colour: Colour,
    pub(crate) is_highlighted: bool,
}

impl Pen {
    /// Returns the pen that `drive` has throughout its report.
    pub fn of(drive: Option<&Drive>) -> Self {
        match drive.and_then(|drive| drive.look.as_ref()) {
            Some(look) => {
                Self { colour: Colour::Drive(look.position), is_highlighted: look.is_highlighted }
            }
            None => Colour::Drive(0).into(),
        }
    }
}

impl From<Colour> for Pen {
    fn from(colour: Colour) -> Self {
        Self { colour, is_highlighted: false }
    }
}

impl Colour {
    /// Returns the colour in the light theme, such as `#0072b2`.
    pub fn hex(self) -> String {
        let (light, _) = match self {
            Self::Drive(position) if position >= DRIVES.len() => return further_colour(position),
            Self::Drive(position) => DRIVES[position],
            Self::Series(position) => SERIES[position % SERIES.len()],
            Self::Paper => PAPER,
            Self::Tint => TINT,
            Self::Rule => RULE,
            Self::Ink => INK,
            Self::Faint => FAINT,
            Self::Warning => WARNING,
        };
        light.to_owned()
    }
}

/// Makes up a colour for a drive that [`DRIVES`] has none for. Each hue is a golden angle from the
/// one before, so neighbours differ. The colours are of middle lightness, to suit both themes.
fn further_colour(position: usize) -> String {
    const GOLDEN_ANGLE_DEGREES: f64 = 137.508;

    let hue_degrees = position as f64 * GOLDEN_ANGLE_DEGREES;
    let middle = [125.0, 150.0, 105.0][position % 3];
    let [red, green, blue] = [0.0, 120.0, 240.0].map(|offset: f64| {
        (middle + 70.0 * (hue_degrees - offset).to_radians().cos()).round() as u8
    });
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Returns the rules that give a page's charts their colours for the dark theme.
pub(crate) fn dark_theme_css() -> String {
    let mut css = String::from("@media screen and (prefers-color-scheme: dark) {\n");
    let all = DRIVES.iter().chain(&SERIES).chain([&PAPER, &TINT, &RULE, &INK, &FAINT, &WARNING]);
    for (light, dark) in all {
        css += &format!(
            "  [fill='{light}'] {{ fill: {dark}; }} [stroke='{light}'] {{ stroke: {dark}; }}\n"
        );
    }
    css + "}\n"
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_hundred_drives_have_a_hundred_colours() {
        let colours: HashSet<String> = (0..100).map(|at| Colour::Drive(at).hex()).collect();
        assert_eq!(colours.len(), 100);
    }
}
