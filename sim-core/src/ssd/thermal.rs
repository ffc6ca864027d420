//! An SSD's temperature, and the throttling with which it keeps from getting hotter.
//!
//! The SSD is one mass. Its power heats it, and it loses heat in proportion to how far it is above
//! the ambient temperature.

use crate::command::Counters;
use crate::spec::{PowerSpec, ThermalSpec};
use crate::timing::{Rate, Resource};

/// The firmware looks at its temperature this often.
const CHECK_INTERVAL_NS: u64 = 100_000_000;

/// Throttling ends once the SSD is this much cooler than the temperature at which it began.
const HYSTERESIS_CELSIUS: f64 = 2.0;

/// How long an SSD's parts have worked by some time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Activity {
    pub now_ns: u64,
    pub busy_ns: u64,
    pub die_busy_ns: u64,
}

/// An SSD's temperature, as it was when the firmware last looked.
#[derive(Debug, Clone, Copy)]
pub(super) struct Thermal {
    spec: ThermalSpec,
    power: PowerSpec,
    checked: Activity,
    celsius: f64,
    is_throttled: bool,
    throttled_ns: u64,
    limiter: Resource,
    throttled_rate: Rate,
}

impl Thermal {
    /// Starts at the temperature of an SSD that has been idle for a long time.
    pub fn new(spec: ThermalSpec, power: PowerSpec) -> Self {
        Self {
            spec,
            power,
            checked: Activity::default(),
            celsius: spec.ambient_celsius + power.idle_watts * spec.celsius_per_watt,
            is_throttled: false,
            throttled_ns: 0,
            limiter: Resource::default(),
            throttled_rate: Rate::from_mb_per_s(spec.throttled_mb_per_s),
        }
    }

    /// Returns the time at which a command that arrives now may move its `bytes` of data.
    pub fn admit(&mut self, activity: Activity, bytes: u64) -> u64 {
        self.catch_up(activity);
        if !self.is_throttled {
            return activity.now_ns;
        }
        // The command waits for those before it, and makes the next one wait for its own data.
        let duration_ns = self.throttled_rate.time_ns(bytes);
        self.limiter.book(activity.now_ns, duration_ns) - duration_ns
    }

    /// Adds the temperature and the throttled time to a drive's `counters`. This works on a copy,
    /// so that reading the counters does not change when the SSD throttles.
    pub fn add_counters(mut self, activity: Activity, counters: &mut Counters) {
        self.catch_up(activity);
        let millicelsius = (self.celsius * 1e3).round() as i64;
        counters.millicelsius = counters.millicelsius.max(Some(millicelsius));
        counters.throttled_ns += self.throttled_ns;
    }

    /// Brings the temperature up to date, as if the power had been even since the last check.
    fn catch_up(&mut self, activity: Activity) {
        let elapsed_ns = activity.now_ns.saturating_sub(self.checked.now_ns);
        if elapsed_ns < CHECK_INTERVAL_NS {
            return;
        }
        let busy_share = (activity.busy_ns - self.checked.busy_ns) as f64 / elapsed_ns as f64;
        let busy_dies =
            (activity.die_busy_ns - self.checked.die_busy_ns) as f64 / elapsed_ns as f64;
        let PowerSpec { idle_watts, busy_watts, die_watts } = self.power;
        let watts = idle_watts + busy_watts * busy_share + die_watts * busy_dies;

        let settled_celsius = self.spec.ambient_celsius + watts * self.spec.celsius_per_watt;
        let remaining_share = (-(elapsed_ns as f64) / 1e9 / self.spec.time_constant_s).exp();
        self.celsius = settled_celsius + (self.celsius - settled_celsius) * remaining_share;
        self.checked = activity;

        let margin_celsius = if self.is_throttled { HYSTERESIS_CELSIUS } else { 0.0 };
        let was_throttled = self.is_throttled;
        self.is_throttled = self.celsius >= self.spec.throttle_celsius - margin_celsius;
        // An SSD that has cooled down in a long idle time was not throttled for all of that time.
        if was_throttled && self.is_throttled {
            self.throttled_ns += elapsed_ns;
        }
    }
}
