//! The arithmetic of virtual time, which is counted in whole nanoseconds.

/// Converts microseconds to the nearest whole number of nanoseconds.
pub(crate) fn ns_from_us(us: f64) -> u64 {
    (us * 1e3).round() as u64
}

/// A transfer rate, stored as nanoseconds per byte in fixed point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rate(u64);

impl Rate {
    const FRACTION_BITS: u32 = 24;

    /// Converts a rate in MB/s. An infinite rate makes every transfer take no time.
    pub fn from_mb_per_s(mb_per_s: f64) -> Self {
        Self((1e3 / mb_per_s * f64::from(1 << Self::FRACTION_BITS)).round() as u64)
    }

    /// Returns the time to transfer `bytes` at this rate.
    #[inline]
    pub fn time_ns(self, bytes: u64) -> u64 {
        ((u128::from(bytes) * u128::from(self.0)) >> Self::FRACTION_BITS) as u64
    }
}

/// Whether a fragment of a command pays the fixed time that a link or a controller takes for each
/// command. Only the first fragment to reach that link or controller pays it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Overhead {
    Waived,
    Charged,
}

impl Overhead {
    /// Returns what the fragment pays at a stage that takes `command_ns` for each command.
    #[inline(always)]
    pub fn time_ns(self, command_ns: u64) -> u64 {
        command_ns * u64::from(self == Self::Charged)
    }
}

/// Hardware that does one operation at a time, first come first served: a die, a channel, a wire
/// or a controller.
///
/// A resource needs no events and no queue. The time at which it is next free is enough to tell
/// when a new operation will end.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Resource {
    /// The time at which the last booked operation ends.
    pub free_ns: u64,
}

impl Resource {
    /// Books (reserves the time for) an operation that can start at `earliest_ns`, behind all the
    /// operations that were booked before it. Returns the time at which the operation ends.
    #[inline]
    pub fn book(&mut self, earliest_ns: u64, duration_ns: u64) -> u64 {
        self.free_ns = self.free_ns.max(earliest_ns) + duration_ns;
        self.free_ns
    }
}

/// A [`Resource`] on which urgent operations go ahead of the others.
///
/// An urgent operation puts off the end of the other work by as long as it takes. The end times
/// that were returned for that work stay as they were, so the delay falls on the work that is
/// booked next.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Preemptible {
    all: Resource,
    urgent: Resource,
}

impl Preemptible {
    /// Returns the time at which all the booked work ends.
    pub fn free_ns(&self) -> u64 {
        self.all.free_ns
    }

    /// Books an ordinary operation, as [`Resource::book`] does.
    #[inline]
    pub fn book(&mut self, earliest_ns: u64, duration_ns: u64) -> u64 {
        self.all.book(earliest_ns, duration_ns)
    }

    /// Books an operation that waits only for other urgent ones, and returns the time at which it
    /// ends. If it has to interrupt ordinary work, that takes `interruption_ns` more.
    #[inline]
    pub fn preempt(&mut self, earliest_ns: u64, duration_ns: u64, interruption_ns: u64) -> u64 {
        let is_interrupted_already = self.urgent.free_ns >= earliest_ns;
        let ordinary_work_ns = self.all.free_ns.saturating_sub(earliest_ns);
        // Work that is nearly done is waited for instead.
        let delay_ns =
            if is_interrupted_already { 0 } else { interruption_ns.min(ordinary_work_ns) };

        let done_ns = self.urgent.book(earliest_ns, delay_ns + duration_ns);
        self.all.free_ns = done_ns.max(self.all.free_ns + delay_ns + duration_ns);
        done_ns
    }
}
