//! Evaluates the arithmetic that fio allows in parentheses, such as `(2 * 4k + 512)`.

use ssdrig_model::text::Complaint;

/// This bounds the recursion.
const MAX_EXPRESSION_BYTES: usize = 256;

/// Every whole number up to this one is exact in an `f64`.
const MAX_RESULT: f64 = (1u64 << 53) as f64;

/// How tightly each operator binds in fio. A unit is an operator that follows its operand, and
/// binds less tightly than `*` and `/`. So `(1m/4k)` is `((1m/4)k)`.
const PRECEDENCES: [(&str, u8); 4] = [("+-", 1), ("*/", 3), ("^", 4), ("%", 5)];
const UNIT_PRECEDENCE: u8 = 2;

/// Evaluates `text`, and rounds the result down. `unit_value` gives the number that a unit such as
/// `k` stands for.
pub(super) fn evaluate(
    text: &str,
    unit_value: &dyn Fn(&str) -> Option<u64>,
) -> Result<u64, Complaint> {
    let mut parser = Parser { rest: text, unit_value };
    if text.len() <= MAX_EXPRESSION_BYTES
        && let Some(value) = parser.expression(0).map(Number::value)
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
}

/// fio works each expression out twice, and uses the exact result once a fraction is involved.
#[derive(Clone, Copy)]
struct Number {
    /// The result if every division rounds down.
    rounded: f64,
    exact: f64,
    /// Whether the number comes from one that was written with a fraction.
    has_fraction: bool,
}

impl Number {
    fn whole(value: f64) -> Self {
        Self { rounded: value, exact: value, has_fraction: false }
    }

    fn value(self) -> f64 {
        if self.has_fraction { self.exact } else { self.rounded }
    }

    /// A division by zero gives a value that is not finite, which [`evaluate`] refuses.
    fn apply(self, operator: char, right: Self) -> Self {
        let calculate = |left: f64, right: f64| match operator {
            '+' => left + right,
            '-' => left - right,
            '*' => left * right,
            '/' => left / right,
            '%' => left % right,
            _ => left.powf(right),
        };
        Self {
            rounded: calculate(self.rounded, right.rounded).trunc(),
            exact: calculate(self.exact, right.exact),
            has_fraction: self.has_fraction || right.has_fraction,
        }
    }
}

impl<'a> Parser<'a> {
    /// Reads an operand, and then every operator that has at least `min_precedence`.
    fn expression(&mut self, min_precedence: u8) -> Option<Number> {
        let mut left = self.operand()?;
        loop {
            if let Some((operator, precedence)) = self.take_operator(min_precedence) {
                // Only `^` groups from the right.
                let right = self.expression(precedence + u8::from(operator != '^'))?;
                left = left.apply(operator, right);
            } else if min_precedence <= UNIT_PRECEDENCE
                && self.rest.starts_with(char::is_alphabetic)
            {
                let unit = self.take_while(char::is_alphabetic);
                left = left.apply('*', Number::whole((self.unit_value)(unit)? as f64));
            } else {
                return Some(left);
            }
        }
    }

    fn take_operator(&mut self, min_precedence: u8) -> Option<(char, u8)> {
        self.rest = self.rest.trim_start();
        for (symbols, precedence) in PRECEDENCES {
            if precedence >= min_precedence
                && let Some(operator) = self.take_one_of(symbols)
            {
                return Some((operator, precedence));
            }
        }
        None
    }

    /// Reads a number or an expression in parentheses, with any minus sign before it.
    fn operand(&mut self) -> Option<Number> {
        match self.take_one_of("(-") {
            Some('-') => Some(Number::whole(0.0).apply('-', self.operand()?)),
            Some(_) => {
                let number = self.expression(0)?;
                self.take_one_of(")")?;
                Some(number)
            }
            None => self.number(),
        }
    }

    fn number(&mut self) -> Option<Number> {
        if let Some(digits) = self.rest.strip_prefix("0x") {
            self.rest = digits;
            let digits = self.take_while(|character| character.is_ascii_hexdigit());
            return Some(Number::whole(u64::from_str_radix(digits, 16).ok()? as f64));
        }
        let digits = self.take_while(|character| character.is_ascii_digit() || character == '.');
        Some(Number { has_fraction: digits.contains('.'), ..Number::whole(digits.parse().ok()?) })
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
