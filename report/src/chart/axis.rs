//! The axis of a chart: its range, and its ticks at round values.

use crate::display;

/// The number of intervals between ticks that an axis aims for.
const TARGET_INTERVALS: f64 = 6.0;

/// The allowance for floating-point error, when a value is rounded to a whole number of ticks or
/// of decimals.
const ROUNDING_SLACK: f64 = 1e-9;

/// The lowest value that a logarithmic axis can show.
const MIN_LOGARITHMIC_VALUE: f64 = 1e-3;

/// The room before the first category and after the last, as a share of the gap between two.
const CATEGORY_PADDING: f64 = 0.25;

/// A horizontal or vertical axis.
#[derive(Debug, Clone)]
pub struct Axis {
    /// What the axis measures, with its unit.
    pub(crate) label: String,
    pub(crate) low: f64,
    pub(crate) high: f64,
    pub(crate) is_logarithmic: bool,
    /// Whether the axis has only its ticks, with nothing between them.
    pub(crate) is_categorical: bool,
    /// The value of the unit that `label` names. It is 60 for an axis of seconds shown in minutes.
    pub(crate) unit_size: f64,
    pub(crate) ticks: Vec<Tick>,
}

/// A labelled value on an [`Axis`].
#[derive(Debug, Clone)]
pub(crate) struct Tick {
    pub value: f64,
    pub label: String,
}

impl Axis {
    /// Makes an axis that goes from exactly `low` to exactly `high`.
    pub(crate) fn linear(label: &str, low: f64, high: f64) -> Self {
        let high = if high > low { high } else { low + 1.0 };
        Self::with_tick_interval(label, low, high, round_interval(high - low))
    }

    /// Makes an axis that covers `low` to `high`, and is widened to start and end on a tick.
    pub(crate) fn rounded(label: &str, low: f64, high: f64) -> Self {
        let high = if high > low { high } else { low + 1.0 };
        let interval = round_interval(high - low);
        let rounded_low = (low / interval).floor() * interval;
        let rounded_high = (high / interval).ceil() * interval;
        Self::with_tick_interval(label, rounded_low, rounded_high, interval)
    }

    /// Makes an axis whose ticks are all whole numbers.
    pub(crate) fn whole_numbers(label: &str, low: f64, high: f64) -> Self {
        // A range of at least this length keeps the ticks at least 1 apart.
        let interval = round_interval((high - low).max(TARGET_INTERVALS));
        Self::with_tick_interval(label, low, high.max(low + 1.0), interval)
    }

    /// Makes an axis of time from 0 to `end_s`. Its values are seconds, but its ticks are labelled
    /// in seconds, minutes or hours, whichever suits its length.
    pub fn time(end_s: f64) -> Self {
        const MINUTE_S: f64 = 60.0;
        const HOUR_S: f64 = 3600.0;

        let (unit_s, unit_name) = if end_s < 4.0 * MINUTE_S {
            (1.0, "s")
        } else if end_s < 4.0 * HOUR_S {
            (MINUTE_S, "min")
        } else {
            (HOUR_S, "h")
        };

        // The ticks are chosen in the unit that is shown, so that they are round in that unit.
        let mut axis = Self::linear(&format!("time ({unit_name})"), 0.0, end_s / unit_s);
        axis.high *= unit_s;
        axis.unit_size = unit_s;
        for tick in &mut axis.ticks {
            tick.value *= unit_s;
        }
        axis
    }

    /// Makes an axis with a tick for each of `names`, at the values 0, 1, 2 and so on.
    pub fn categorical(label: &str, names: impl IntoIterator<Item = String>) -> Self {
        Self::of_places(label, (0..).map(f64::from).zip(names))
    }

    /// Makes an axis that has only these `places`, which are in ascending order, with their names.
    pub(crate) fn of_places(label: &str, places: impl Iterator<Item = (f64, String)>) -> Self {
        let ticks: Vec<Tick> = places.map(|(value, label)| Tick { value, label }).collect();
        let [first, last] = [ticks.first(), ticks.last()].map(|it| it.map_or(0.0, |it| it.value));
        let mean_gap = if last > first { (last - first) / (ticks.len() - 1) as f64 } else { 1.0 };
        let range = [first - mean_gap * CATEGORY_PADDING, last + mean_gap * CATEGORY_PADDING];
        Self { is_categorical: true, ..Self::with_ticks(label, range, ticks) }
    }

    /// Makes a logarithmic axis that covers `low` to `high`, and is widened to powers of ten.
    pub(crate) fn logarithmic(label: &str, low: f64, high: f64) -> Self {
        let first_exponent = low.max(MIN_LOGARITHMIC_VALUE).log10().floor() as i32;
        let last_exponent = (high.log10().ceil() as i32).max(first_exponent + 1);

        let mut ticks = Vec::new();
        for exponent in first_exponent..=last_exponent {
            let value = 10f64.powi(exponent);
            ticks.push(Tick { value, label: tick_label(value, value) });
        }
        let range = [first_exponent, last_exponent].map(|exponent| 10f64.powi(exponent));
        Self { is_logarithmic: true, ..Self::with_ticks(label, range, ticks) }
    }

    /// Makes a linear axis with a tick at each multiple of `interval` from `low` to `high`.
    fn with_tick_interval(label: &str, low: f64, high: f64, interval: f64) -> Self {
        let first_multiple = (low / interval - ROUNDING_SLACK).ceil() as i64;
        let last_multiple = (high / interval + ROUNDING_SLACK).floor() as i64;

        let mut ticks = Vec::new();
        for multiple in first_multiple..=last_multiple {
            let value = multiple as f64 * interval;
            ticks.push(Tick { value, label: tick_label(value, interval) });
        }
        Self::with_ticks(label, [low, high], ticks)
    }

    fn with_ticks(label: &str, [low, high]: [f64; 2], ticks: Vec<Tick>) -> Self {
        let label = display::sentence_case(label);
        Self {
            label,
            low,
            high,
            is_logarithmic: false,
            is_categorical: false,
            unit_size: 1.0,
            ticks,
        }
    }

    /// Returns the axis as a line chart draws it. Latencies span such a range that each of their
    /// ticks is given its own unit.
    pub(crate) fn with_units_on_ticks(&self) -> Self {
        let mut axis = self.clone();
        if let Some(label) = self.label.strip_suffix(display::LATENCY_UNIT_SUFFIX) {
            label.clone_into(&mut axis.label);
            for tick in &mut axis.ticks {
                tick.label = match tick.value {
                    0.0 => "0".to_owned(),
                    ..999.0 => format!("{} µs", tick.label),
                    ..999_000.0 => format!("{} ms", tick.value / 1e3),
                    _ => format!("{} s", tick.value / 1e6),
                };
            }
        }
        axis
    }

    /// Returns what is written along the axis.
    pub(crate) fn title(&self) -> String {
        if self.is_logarithmic {
            format!("{}, on a log scale", self.label)
        } else {
            self.label.clone()
        }
    }

    /// Returns how far along the axis `value` lies, from 0 to 1. A value outside the axis is put at
    /// its nearer end.
    pub(crate) fn position(&self, value: f64) -> f64 {
        let low = self.scaled(self.low);
        let high = self.scaled(self.high);
        ((self.scaled(value) - low) / (high - low)).clamp(0.0, 1.0)
    }

    fn scaled(&self, value: f64) -> f64 {
        if self.is_logarithmic { value.max(self.low).ln() } else { value }
    }
}

/// Returns the interval between ticks for an axis of this `range`: 1, 2 or 5 times a power of ten.
fn round_interval(range: f64) -> f64 {
    let power_of_ten = 10f64.powf((range / TARGET_INTERVALS).log10().floor());
    for multiplier in [1.0, 2.0, 5.0] {
        let interval = multiplier * power_of_ten;
        if range / interval <= TARGET_INTERVALS + 1.0 {
            return interval;
        }
    }
    10.0 * power_of_ten
}

/// Formats a tick's `value`, with just enough decimals for ticks that are `interval` apart.
fn tick_label(value: f64, interval: f64) -> String {
    if value >= 1e6 {
        return format!("{} M", value / 1e6);
    }
    if value >= 1000.0 && interval >= 1.0 {
        return display::count(value);
    }
    let decimals = (-interval.log10() - ROUNDING_SLACK).ceil().max(0.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the label of `axis`, and then the labels of its ticks.
    fn labels(axis: Axis) -> String {
        let ticks: Vec<String> = axis.ticks.iter().map(|tick| tick.label.clone()).collect();
        format!("{}: {}", axis.title(), ticks.join(" "))
    }

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(labels(Axis::rounded("a", 0.0, 0.43)), "A: 0.0 0.1 0.2 0.3 0.4 0.5");
        assert_eq!(
            labels(Axis::rounded("a", 0.0, 2600.0)),
            "A: 0 500 1,000 1,500 2,000 2,500 3,000"
        );
        assert_eq!(labels(Axis::time(86_400.0)), "Time (h): 0 5 10 15 20");
        assert_eq!(labels(Axis::logarithmic("a", 25.0, 700.0)), "A, on a log scale: 10 100 1,000");
        assert_eq!(labels(Axis::whole_numbers("a", 1.0, 3.0)), "A: 1 2 3");
    }
}
