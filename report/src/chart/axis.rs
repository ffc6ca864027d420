//! An axis: its range, and ticks at round values.

use crate::words;

/// About this many steps between ticks.
const STEPS: f64 = 6.0;

#[derive(Debug, Clone)]
pub struct Axis {
    /// With its unit.
    pub label: String,
    low: f64,
    high: f64,
    is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    pub fn between(label: &str, low: f64, high: f64) -> Self {
        let high = if high > low { high } else { low + 1.0 };
        Self::with_step(label, low, high, step(high - low))
    }

    /// Widened to round values.
    pub fn rounded(label: &str, low: f64, high: f64) -> Self {
        let high = if high > low { high } else { low + 1.0 };
        let step = step(high - low);
        Self::with_step(label, (low / step).floor() * step, (high / step).ceil() * step, step)
    }

    /// Of whole numbers.
    pub fn counting(label: &str, low: f64, high: f64) -> Self {
        Self::with_step(label, low, high.max(low + 1.0), step((high - low).max(STEPS)))
    }

    /// Of seconds from 0, shown in the unit that suits them.
    pub fn of_time(seconds: f64) -> Self {
        let (unit, name) = match seconds {
            ..240.0 => (1.0, "s"),
            ..14_400.0 => (60.0, "min"),
            _ => (3600.0, "h"),
        };
        let shown = Self::between(&format!("time ({name})"), 0.0, seconds / unit);
        Self {
            high: shown.high * unit,
            ticks: shown.ticks.into_iter().map(|(at, label)| (at * unit, label)).collect(),
            ..shown
        }
    }

    /// With a place for each name, at 0, 1 and so on.
    pub fn of_names(label: &str, names: impl IntoIterator<Item = String>) -> Self {
        let ticks = Vec::from_iter((0..).map(f64::from).zip(names));
        Self {
            label: label.to_owned(),
            low: -0.25,
            high: ticks.len() as f64 - 0.75,
            is_logarithmic: false,
            ticks,
        }
    }

    /// Widened to powers of ten.
    pub fn logarithmic(label: &str, low: f64, high: f64) -> Self {
        let first = low.max(1e-3).log10().floor() as i32;
        let last = (high.log10().ceil() as i32).max(first + 1);
        let ticks = (first..=last)
            .map(|power| (10f64.powi(power), tick(10f64.powi(power), 10f64.powi(power))))
            .collect();
        Self {
            label: format!("{label}, on a log scale"),
            low: 10f64.powi(first),
            high: 10f64.powi(last),
            is_logarithmic: true,
            ticks,
        }
    }

    fn with_step(label: &str, low: f64, high: f64, step: f64) -> Self {
        let numbers = (low / step - 1e-9).ceil() as i64..=(high / step + 1e-9).floor() as i64;
        let ticks = numbers
            .map(|number| (number as f64 * step, tick(number as f64 * step, step)))
            .collect();
        Self { label: label.to_owned(), low, high, is_logarithmic: false, ticks }
    }

    /// How far along it `value` is, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let scale = |it: f64| if self.is_logarithmic { it.max(self.low).ln() } else { it };
        ((scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))).clamp(0.0, 1.0)
    }
}

/// 1, 2 or 5 times a power of ten.
fn step(range: f64) -> f64 {
    let power = 10f64.powf((range / STEPS).log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|it| it * power)
        .find(|step| range / step <= STEPS + 1.0)
        .unwrap_or(10.0 * power)
}

fn tick(value: f64, step: f64) -> String {
    match value {
        1e6.. => format!("{} M", value / 1e6),
        1000.0.. if step >= 1.0 => words::count(value),
        _ => format!("{value:.*}", (-step.log10() - 1e-9).ceil().max(0.0) as usize),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(axis: Axis) -> String {
        format!(
            "{}: {}",
            axis.label,
            Vec::from_iter(axis.ticks.into_iter().map(|it| it.1)).join(" ")
        )
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(ticks(Axis::rounded("a", 0.0, 0.43)), "a: 0.0 0.1 0.2 0.3 0.4 0.5");
        assert_eq!(
            ticks(Axis::rounded("a", 0.0, 2600.0)),
            "a: 0 500 1,000 1,500 2,000 2,500 3,000"
        );
        assert_eq!(ticks(Axis::of_time(86_400.0)), "time (h): 0 5 10 15 20");
        assert_eq!(ticks(Axis::logarithmic("a", 25.0, 700.0)), "a, on a log scale: 10 100 1,000");
        assert_eq!(ticks(Axis::counting("a", 1.0, 3.0)), "a: 1 2 3");
    }
}
