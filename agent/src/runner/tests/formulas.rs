//! Works out in closed form what one stream must measure on a drive with a fixed latency.
//!
//! Times are counted in *ticks*. Without a rate limit, a tick is the drive's latency. Under a rate
//! limit, it is the time between two I/Os.

use std::ops::Range;

pub(super) const BLOCK_BYTES: u64 = 8192;

/// One stream of a step, and the stall that the drive has during it.
#[derive(Debug, Clone)]
pub(super) struct StreamCase {
    pub workers: u64,
    pub depth: u64,
    pub is_random: bool,
    /// Whether some of the stream's I/Os are reads. The rest are writes.
    pub has_reads: bool,
    /// Whether the stream's I/Os have several sizes, in place of [`BLOCK_BYTES`].
    pub mixes_sizes: bool,
    pub flush_every: Option<u64>,
    pub rate: Option<RateLimit>,
    pub warmup_ticks: u64,
    /// The stream ends at this limit or at `limit_ios`, whichever comes first.
    pub limit_ticks: Option<u64>,
    pub limit_ios: Option<u64>,
    /// The ticks in which the drive stalls, counted from the start of the warm-up.
    pub stall_ticks: Range<u64>,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct RateLimit {
    pub iops: u64,
    /// Whether the plan gives the rate in bytes per second, and not in IOPS.
    pub is_given_in_bytes: bool,
}

/// What a stream must measure.
#[derive(Debug, Default)]
pub(super) struct ExpectedFigures {
    pub ios: u64,
    /// How many I/Os fell due, but were never sent because the step ended first.
    pub unsent: u64,
    pub flushes: u64,
    pub elapsed_ns: u64,
    /// The latencies of the reads and writes in ascending order, whether they were sent or not.
    pub latencies_ns: Vec<u64>,
}

impl StreamCase {
    pub fn tick_ns(&self) -> u64 {
        match self.rate {
            Some(rate) => 1_000_000_000 / rate.iops,
            None => 1_000_000,
        }
    }

    /// Returns the drive's latency. Under a rate limit, it is so short that a write and its flush
    /// are both done within half a tick.
    pub fn latency_ns(&self) -> u64 {
        if self.rate.is_some() { self.tick_ns() / 8 } else { self.tick_ns() }
    }

    /// Returns the time in which the drive stalls. Under a rate limit, the stall begins and ends
    /// between ticks, so that the first command that it holds up is a read or a write.
    pub fn stall_ns(&self) -> Range<u64> {
        let early_ns = if self.rate.is_some() { self.tick_ns() / 2 } else { 0 };
        let time_ns = |tick: u64| tick * self.tick_ns() - early_ns;
        time_ns(self.stall_ticks.start)..time_ns(self.stall_ticks.end)
    }

    /// Returns the stream's keys in a plan, as the inside of an inline table.
    pub fn plan_keys(&self) -> String {
        let duration = |ticks: u64| format!("'{}ms'", ticks * self.tick_ns() / 1_000_000);
        let order = if self.is_random { "random" } else { "sequential" };
        let direction = if self.has_reads { "mixed" } else { "write" };
        let sizes = if self.mixes_sizes { "{ 4KiB = 3, 64KiB = 1 }" } else { "'8KiB'" };

        let mut keys = vec![
            format!("do = '{order}-{direction}', block_size = {sizes}"),
            format!("workers = {}, queue_depth = {}", self.workers, self.depth),
        ];
        if let Some(writes) = self.flush_every {
            keys.push(format!("flush_every = {writes}"));
        }
        if let Some(ticks) = self.limit_ticks {
            keys.push(format!("duration = {}", duration(ticks)));
        }
        if let Some(ios) = self.limit_ios {
            keys.push(format!("bytes = '{}B'", ios * BLOCK_BYTES));
        }
        if self.warmup_ticks > 0 {
            keys.push(format!("warmup = {}", duration(self.warmup_ticks)));
        }
        match self.rate {
            Some(RateLimit { iops, is_given_in_bytes: true }) => {
                keys.push(format!("rate = '{}B/s'", iops * BLOCK_BYTES));
            }
            Some(RateLimit { iops, .. }) => keys.push(format!("rate = '{iops} IOPS'")),
            None => {}
        }
        keys.join(", ")
    }

    pub fn expected_figures(&self) -> ExpectedFigures {
        let mut expected = ExpectedFigures::default();
        for worker in 0..self.workers {
            // The workers share a limit evenly, and the first few take any remainder.
            let share_of = |limit: Option<u64>| match limit {
                Some(ios) => (ios - worker).div_ceil(self.workers),
                None => u64::MAX,
            };
            let max_ios = share_of(self.limit_ios);
            if self.rate.is_some() {
                let due_ios = share_of(self.limit_ticks);
                self.add_rate_limited_worker(worker, max_ios.min(due_ios), &mut expected);
            } else {
                self.add_unlimited_worker(max_ios, &mut expected);
            }
        }
        expected.latencies_ns.sort_unstable();
        expected
    }

    /// Adds the figures of a worker that has no rate limit. Its commands go in batches of its
    /// queue depth, one batch in each tick.
    fn add_unlimited_worker(&self, mut ios_left: u64, expected: &mut ExpectedFigures) {
        let stall = &self.stall_ticks;
        let end_tick_of =
            |batch: u64| if batch < stall.start { batch } else { batch + stall.end - stall.start };
        let deadline_tick = self.limit_ticks.map_or(u64::MAX, |ticks| self.warmup_ticks + ticks);

        for command in 1u64.. {
            let batch = command.div_ceil(self.depth);
            let sent_tick = end_tick_of(batch - 1);
            let done_tick = end_tick_of(batch);
            let is_flush = self.flush_every.is_some_and(|writes| command % (writes + 1) == 0);
            if sent_tick >= deadline_tick || (ios_left == 0 && !is_flush) {
                break;
            }
            if done_tick <= self.warmup_ticks {
                continue;
            }

            let elapsed_ns = (done_tick - self.warmup_ticks) * self.tick_ns();
            expected.elapsed_ns = expected.elapsed_ns.max(elapsed_ns);
            if is_flush {
                expected.flushes += 1;
            } else {
                ios_left -= 1;
                expected.ios += 1;
                expected.latencies_ns.push((done_tick - sent_tick) * self.tick_ns());
            }
        }
    }

    /// Adds the figures of a worker that has `ios` to send under a rate limit.
    ///
    /// The workers take the ticks in rotation. The I/Os that a stall holds up then go in batches
    /// of the queue depth, until the worker has caught up or the step is over.
    fn add_rate_limited_worker(&self, worker: u64, ios: u64, expected: &mut ExpectedFigures) {
        let stall = self.stall_ns();
        let latency_ns = self.latency_ns();
        // Under a rate limit one I/O is due in each tick, so both limits count the same thing.
        let ticks = self.limit_ticks.unwrap_or(u64::MAX).min(self.limit_ios.unwrap_or(u64::MAX));
        let start_ns = self.warmup_ticks * self.tick_ns();
        let end_ns = start_ns + ticks * self.tick_ns();
        let stall_outlasts_step = !stall.is_empty() && stall.end > end_ns;
        expected.elapsed_ns = if stall_outlasts_step { stall.end } else { end_ns } - start_ns;

        let mut held_up_commands = 0;
        for index in 0..ios {
            let due_ns = start_ns + (index * self.workers + worker) * self.tick_ns();
            let write_count = self.warmup_ticks / self.workers + index + 1;
            let is_flushed =
                self.flush_every.is_some_and(|every| write_count.is_multiple_of(every));
            let flushes = u64::from(is_flushed);
            if stall.is_empty() || due_ns < stall.start {
                expected.ios += 1;
                expected.flushes += flushes;
                expected.latencies_ns.push(latency_ns);
                continue;
            }

            if stall_outlasts_step {
                // Only the commands that fit in the queue are ever sent.
                if held_up_commands < self.depth {
                    expected.ios += 1;
                } else {
                    expected.unsent += 1;
                }
                if held_up_commands + 1 < self.depth {
                    expected.flushes += flushes;
                }
                expected.latencies_ns.push(stall.end - due_ns);
            } else {
                let done_ns = stall.end + held_up_commands / self.depth * latency_ns;
                expected.ios += 1;
                expected.flushes += flushes;
                expected.latencies_ns.push(done_ns.saturating_sub(due_ns).max(latency_ns));
            }
            held_up_commands += 1 + flushes;
        }
    }
}
