//! The arithmetic of virtual time, which is whole nanoseconds.

pub(crate) fn ns_from_us(us: f64) -> u64 {
    (us * 1e3).round() as u64
}

/// A transfer rate, as nanoseconds per byte in fixed point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate(u64);

impl Rate {
    const FRACTION_BITS: u32 = 24;

    pub fn from_mb_per_s(mb_per_s: f64) -> Self {
        Self((1e3 / mb_per_s * f64::from(1 << Self::FRACTION_BITS)).round() as u64)
    }

    #[inline]
    pub fn time_ns(self, bytes: u64) -> u64 {
        ((u128::from(bytes) * u128::from(self.0)) >> Self::FRACTION_BITS) as u64
    }
}

/// Something that does one job at a time, in the order of booking. It needs no event, only the
/// time at which it is next free.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Server {
    pub free_ns: u64,
}

impl Server {
    /// Books a job that can begin `at_ns`, and returns when it ends.
    #[inline]
    pub fn book(&mut self, at_ns: u64, cost_ns: u64) -> u64 {
        self.free_ns = self.free_ns.max(at_ns) + cost_ns;
        self.free_ns
    }
}
