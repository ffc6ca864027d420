//! Reads numbers as a spreadsheet saves them in any country: `1,234.5`, `1.234,5` or `1 234,5`.

use ssdrig_model::text::{Complaint, printable};

/// Which mark separates a number's whole part from its fraction, throughout one file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
    /// No number of the file shows it, and the file's delimiter is used with both.
    Unknown,
}

impl DecimalMark {
    /// Works the mark out from the first of a file's `numbers` that can be read in only one way.
    pub fn of_file<'a>(numbers: impl IntoIterator<Item = &'a str>, delimiter: u8) -> Self {
        for number in numbers {
            match (read(number, '.', ','), read(number, ',', '.')) {
                (Some(_), None) => return Self::Point,
                (None, Some(_)) => return Self::Comma,
                _ => {}
            }
        }
        if delimiter == b',' { Self::Point } else { Self::Unknown }
    }

    /// Reads a number above zero. It may end in `k` for thousands or `M` for millions.
    pub fn parse(self, text: &str) -> Result<f64, Complaint> {
        let with_point = read(text, '.', ',');
        let with_comma = read(text, ',', '.');
        let text = printable(text);
        let number = match self {
            Self::Comma => with_comma,
            Self::Unknown if with_point != with_comma => {
                return Err(Complaint::new(format!("`{text}` could mean two numbers")).help(
                    "save the file without thousands separators, and with other than three \
                           decimals",
                ));
            }
            Self::Point | Self::Unknown => with_point,
        };
        match number {
            Some(number) if number > 0.0 => Ok(number),
            Some(_) => Err(Complaint::new(format!("`{text}` is not above zero"))
                .help("leave the cell blank if it was not measured")),
            None if with_point.or(with_comma).is_some() => Err(Complaint::new(format!(
                "`{text}` does not have the decimal mark of the file's other numbers"
            ))),
            None => {
                Err(Complaint::new(format!("`{text}` is not a number"))
                    .help("write it without a unit"))
            }
        }
    }
}

/// Reads `text` with these two marks. A thousands mark must be followed by exactly three digits.
fn read(text: &str, decimal_mark: char, thousands_mark: char) -> Option<f64> {
    let text = text.replace([' ', '\u{a0}', '\u{202f}', '\'', '’', '_'], "");
    let (digits, multiplier) = match (text.strip_suffix(['k', 'K']), text.strip_suffix('M')) {
        (Some(digits), _) => (digits, 1e3),
        (_, Some(digits)) => (digits, 1e6),
        _ => (text.as_str(), 1.0),
    };

    let (whole, fraction) = digits.split_once(decimal_mark).unwrap_or((digits, ""));
    if let Some((first_group, other_groups)) = whole.split_once(thousands_mark) {
        let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
        let is_grouped = (1..=3).contains(&first_group.len())
            && !first_group.starts_with('0')
            && other_groups.split(thousands_mark).all(|group| group.len() == 3 && is_digits(group));
        if !is_grouped {
            return None;
        }
    }
    let whole = whole.replace(thousands_mark, "");
    let plain = if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") };
    let number = plain.parse::<f64>().ok()? * multiplier;
    if number.is_finite() { Some(number) } else { None }
}
