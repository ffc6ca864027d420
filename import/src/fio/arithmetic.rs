//! Evaluates the arithmetic that fio allows in parentheses, such as `(2 * 4k + 512)`.

use ssdrig_model::text::Complaint;

/// This bounds the recursion.
const MAX_EXPRESSION_BYTES: usize = 256;

/// Every whole number up to this one is exact in an `f64`.
const MAX_RESULT: f64 = (1u64 << 53) as f64;

/// Evaluates `text`, and rounds the result down. `unit_value` gives the number that a unit such as
/// `k` stands for.
pub(super) fn evaluate(
    text: &str,
    unit_value: &dyn Fn(&str) -> Option<u64>,
) -> Result<u64, Complaint> {
    let mut parser = Parser { rest: text, unit_value, has_fraction: false };
    if text.len() <= MAX_EXPRESSION_BYTES
        && let Some(value) = parser.sum()
        && parser.rest.trim().is_empty()
        && (0.0..=MAX_RESULT).contains(&value)
    {
        return Ok(value as u64);
    }
    Err(Complaint::new(format!("`{text}` does not work out to a number from 0 to 2^53"))
        .help("arithmetic can have numbers, units, parentheses and + - * / % ^"))
}

/// Each method reads one rule of the grammar, and returns `None` if the text does not fit it.
struct Parser<'a> {
    rest: &'a str,
    unit_value: &'a dyn Fn(&str) -> Option<u64>,
    /// Whether a number with a fraction has been read. Until then, division rounds down.
    has_fraction: bool,
}

impl<'a> Parser<'a> {
    fn sum(&mut self) -> Option<f64> {
        let mut value = self.product()?;
        while let Some(operator) = self.take_one_of("+-") {
            let term = self.product()?;
            value += if operator == '+' { term } else { -term };
        }
        Some(value)
    }

    fn product(&mut self) -> Option<f64> {
        let mut value = self.power()?;
        while let Some(operator) = self.take_one_of("*/%") {
            let factor = self.power()?;
            value = match operator {
                '*' => value * factor,
                _ if factor == 0.0 => return None,
                '%' => value % factor,
                _ if self.has_fraction => value / factor,
                _ => (value / factor).trunc(),
            };
        }
        Some(value)
    }

    fn power(&mut self) -> Option<f64> {
        let base = self.operand()?;
        match self.take_one_of("^") {
            Some(_) => Some(base.powf(self.power()?)),
            None => Some(base),
        }
    }

    /// Reads a number or an expression in parentheses, and any unit after it.
    fn operand(&mut self) -> Option<f64> {
        let value = match self.take_one_of("(-") {
            Some('-') => return Some(-self.operand()?),
            Some(_) => {
                let value = self.sum()?;
                self.take_one_of(")")?;
                value
            }
            None => self.number()?,
        };
        match self.take_while(char::is_alphabetic) {
            "" => Some(value),
            unit => Some(value * (self.unit_value)(unit)? as f64),
        }
    }

    fn number(&mut self) -> Option<f64> {
        if let Some(digits) = self.rest.strip_prefix("0x") {
            self.rest = digits;
            let digits = self.take_while(|character| character.is_ascii_hexdigit());
            return Some(u64::from_str_radix(digits, 16).ok()? as f64);
        }
        let digits = self.take_while(|character| character.is_ascii_digit() || character == '.');
        self.has_fraction |= digits.contains('.');
        digits.parse().ok()
    }

    fn take_one_of(&mut self, symbols: &str) -> Option<char> {
        self.rest = self.rest.trim_start();
        let symbol = self.rest.chars().next().filter(|next| symbols.contains(*next))?;
        self.rest = &self.rest[1..];
        Some(symbol)
    }

    fn take_while(&mut self, accepts: fn(char) -> bool) -> &'a str {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(accepts);
        &text[..text.len() - self.rest.len()]
    }
}
