//! Measures how much a real drive wrote to its flash in one step, from the counter in its OCP log.
//!
//! The difference between two readings is not enough. A drive may move its counter in coarse steps
//! or only every few minutes, and counts the writes of all its namespaces. So the counter is also
//! read early in the step, until it has been seen to move a few times, and the drive's count of the
//! host's writes is compared with the step's own. If either leaves an error of over
//! [`MAX_ERROR_SHARE`], the step gets the reason in place of a figure.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use ssdrig_model::measurement::Measurement;
use ssdrig_model::task::Load;
use ssdrig_model::units::rough_size;

use super::drive::RealDrive;
use crate::hardware::WriteCounters;
use crate::runner::barrier::BarrierTicket;
use crate::runner::bay::BayRunner;

const MAX_ERROR_SHARE: f64 = 0.02;

/// The counter is read until it has moved this often. Each reading may delay the step's I/O.
const MOVES_TO_SEE: u32 = 3;

/// The readings are at least this far apart, and grow further apart while the counter stands still.
const MIN_INTERVAL: Duration = Duration::from_millis(10);

/// In a shorter step, what is still in the drive's write buffer at the end would matter.
const MIN_STEP_DURATION: Duration = Duration::from_secs(2);

/// A reading that has waited this long for the other bays is taken again, because the drive may
/// have been collecting garbage meanwhile.
const MAX_READING_AGE: Duration = Duration::from_millis(500);

/// The threads that follow the counters during one step, one for each working drive of a bay.
///
/// Call [`start`](Self::start) before the step's workers start, and [`finish`](Self::finish) once
/// they have all completed the step. Dropping it instead sends the drives no more commands.
pub(super) struct FlashWatch<'scope> {
    step_ends: Vec<Sender<()>>,
    threads: Vec<ScopedJoinHandle<'scope, Result<Option<CountedWrites>, String>>>,
}

/// What a bay's drives counted in one step, or why that cannot be used.
pub(super) struct FlashWrites(Result<CountedWrites, String>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct CountedWrites {
    flash_bytes: u64,
    host_bytes: u64,
    /// By how much `host_bytes` may be off, given its unit.
    host_unit_bytes: u64,
    /// The largest move of the flash counter between two readings. The counter may be behind by
    /// this much at either end of the step.
    largest_move_bytes: u64,
}

impl<'scope> FlashWatch<'scope> {
    /// Starts the threads, which wait at the barrier of `ticket` with the step's workers. Returns
    /// `None` unless the step writes, and every working drive may have the counter.
    pub fn start(
        scope: &'scope Scope<'scope, '_>,
        bay: &'scope BayRunner<RealDrive>,
        ticket: &BarrierTicket,
    ) -> Option<Self> {
        let loads: Vec<&Load> =
            bay.progress.current().filter_map(|(_, task)| task.load()).collect();
        if bay.progress.is_in_trial() || !loads.iter().any(|load| load.writes()) {
            return None;
        }
        let has_streams = loads.len() > 1;
        let warmup = loads[0].options.unmeasured_time();
        let readers = bay.drives.working().iter().map(|drive| drive.control.write_counter_reader());
        let readers: Vec<_> = readers.collect::<Option<_>>()?;

        let mut watch = Self { step_ends: Vec::new(), threads: Vec::new() };
        for read in readers {
            let ticket = ticket.clone();
            let (sender, step_end) = mpsc::channel();
            watch.step_ends.push(sender);
            watch.threads.push(scope.spawn(move || {
                let Some(first) = read()? else { return Ok(None) };
                if has_streams {
                    return Err(
                        "the drive's counter cannot tell one stream from another".to_owned()
                    );
                }
                let read_at = Instant::now();
                ticket.wait();
                let is_stale = read_at.elapsed() > MAX_READING_AGE;
                let start_after = warmup.or(if is_stale { Some(Duration::ZERO) } else { None });
                let read = || read()?.ok_or_else(|| "the drive's counter is gone".to_owned());
                follow_counters(read, first, start_after, &step_end).map(Some)
            }));
        }
        Some(watch)
    }

    /// Takes the last readings. Returns `None` if a drive does not count its writes to flash.
    pub fn finish(self) -> Option<FlashWrites> {
        for step_end in &self.step_ends {
            // A thread that has given up has no receiver any more.
            let _ = step_end.send(());
        }
        let mut total = CountedWrites::default();
        for thread in self.threads {
            let counted = match thread.join().expect("reading a counter does not panic") {
                Ok(counted) => counted?,
                Err(why) => return Some(FlashWrites(Err(why))),
            };
            total.flash_bytes += counted.flash_bytes;
            total.host_bytes += counted.host_bytes;
            total.host_unit_bytes += counted.host_unit_bytes;
            total.largest_move_bytes += counted.largest_move_bytes;
        }
        Some(FlashWrites(Ok(total)))
    }
}

impl FlashWrites {
    /// Gives a stream that wrote its bytes written to flash, or the reason why they are unknown.
    pub fn add_to(&self, measurement: &mut Measurement) {
        if measurement.tallies.write.bytes == 0 {
            return;
        }
        match self.0.clone().and_then(|counted| counted.flash_bytes_of(measurement)) {
            Ok(bytes) => measurement.flash_bytes = Some(bytes),
            Err(why) => measurement.flash_bytes_unknown_because = Some(why),
        }
    }
}

/// Reads one drive's counters until the step ends. The measured part of the step starts
/// `start_after` from now, or else started at the `first` reading.
fn follow_counters(
    mut read: impl FnMut() -> Result<WriteCounters, String>,
    first: WriteCounters,
    mut start_after: Option<Duration>,
    step_end: &Receiver<()>,
) -> Result<CountedWrites, String> {
    let began = Instant::now();
    let mut start = first;
    let mut latest = first;
    let mut move_count = 0;
    let mut largest_move_bytes = 0;
    loop {
        let elapsed = began.elapsed();
        let is_probing = move_count < MOVES_TO_SEE;
        let until_probe = if is_probing { MIN_INTERVAL.max(elapsed / 4) } else { Duration::MAX };
        let until_start = start_after.map_or(Duration::MAX, |due| due.saturating_sub(elapsed));
        let has_ended = match step_end.recv_timeout(until_probe.min(until_start)) {
            Ok(()) => true,
            Err(RecvTimeoutError::Timeout) => false,
            Err(RecvTimeoutError::Disconnected) => return Err("the step was cut short".to_owned()),
        };

        let now = read()?;
        if now.flash_bytes < latest.flash_bytes || now.host_bytes < latest.host_bytes {
            return Err("the drive's counters went backwards".to_owned());
        }
        if is_probing && now.flash_bytes > latest.flash_bytes {
            move_count += 1;
            largest_move_bytes = largest_move_bytes.max(now.flash_bytes - latest.flash_bytes);
        }
        latest = now;

        if has_ended {
            return Ok(CountedWrites {
                flash_bytes: now.flash_bytes - start.flash_bytes,
                host_bytes: now.host_bytes - start.host_bytes,
                host_unit_bytes: WriteCounters::HOST_UNIT_BYTES,
                largest_move_bytes,
            });
        }
        if start_after.is_some() && until_start <= until_probe {
            start = now;
            start_after = None;
        }
    }
}

impl CountedWrites {
    /// Returns the bytes written to flash, if they can be trusted to belong to the `step`.
    fn flash_bytes_of(self, step: &Measurement) -> Result<u64, String> {
        let is_small_part = |part: u64, whole: u64| part as f64 <= whole as f64 * MAX_ERROR_SHARE;
        let step_bytes = step.tallies.write.bytes;

        if step.elapsed < MIN_STEP_DURATION || !is_small_part(self.host_unit_bytes, step_bytes) {
            return Err("it is too short for the drive's counters".to_owned());
        }
        if self.flash_bytes == 0 {
            return Err("the drive's count of writes to flash did not move in it".to_owned());
        }
        if !is_small_part(self.largest_move_bytes, self.flash_bytes) {
            return Err(format!(
                "the drive's count of writes to flash moved by up to {} at a time, which is too \
                 coarse for the {} that it moved in the step",
                rough_size(self.largest_move_bytes),
                rough_size(self.flash_bytes)
            ));
        }
        if !is_small_part(self.host_bytes.abs_diff(step_bytes), step_bytes) {
            let cause = if self.host_bytes > step_bytes {
                "something else may have written to it, or to another of its namespaces"
            } else {
                "its counters are behind"
            };
            return Err(format!(
                "the drive counted {} from the host and the step wrote {}, so {cause}",
                rough_size(self.host_bytes),
                rough_size(step_bytes)
            ));
        }
        Ok(self.flash_bytes)
    }
}

#[cfg(test)]
mod tests {
    use ssdrig_model::fixtures::wrote;

    use super::*;

    const MB: u64 = 1_000_000;

    /// Follows a drive that starts at 7 GB, and whose counters have grown by these MB of flash and
    /// host writes at each later reading. The step ends before the last.
    fn follow(readings: &[(u64, u64)], start_after: Option<Duration>) -> Result<u64, String> {
        let at = |(flash_mb, host_mb): (u64, u64)| WriteCounters {
            flash_bytes: (7000 + flash_mb) * MB,
            host_bytes: (7000 + host_mb) * MB,
        };
        let (sender, step_end) = mpsc::channel();
        let mut rest = readings.iter();
        let read = || {
            let reading = *rest.next().expect("the drive is not read more often");
            if rest.len() == 1 {
                sender.send(()).unwrap();
            }
            Ok(at(reading))
        };
        let counted = follow_counters(read, at((0, 0)), start_after, &step_end)?;
        counted.flash_bytes_of(&Measurement { elapsed: Duration::from_secs(10), ..wrote(1000) })
    }

    #[test]
    fn a_fine_counter_is_read_until_it_has_moved_three_times_and_then_at_the_end() {
        let readings = [(3, 1), (3, 1), (9, 3), (60, 20), (3000, 1000)];
        assert_eq!(follow(&readings, None), Ok(3000 * MB));
    }

    #[test]
    fn the_writes_of_a_warm_up_are_left_out() {
        let readings = [(1, 1), (2, 2), (3, 3), (500, 500), (3500, 1500)];
        assert_eq!(follow(&readings, Some(Duration::from_secs(1))), Ok(3000 * MB));
    }

    #[test]
    fn counters_that_cannot_give_the_steps_figure_give_a_reason() {
        for (readings, reason) in [
            (&[(3, 1), (6, 2), (67, 22), (3000, 1000)][..], "too coarse"),
            // The counter is updated only once in the step.
            (&[(0, 1), (0, 2), (2500, 1000)], "too coarse"),
            (&[(0, 1), (0, 1000)], "did not move"),
            (&[(3, 1), (6, 2), (9, 3), (3000, 1021)], "another of its namespaces"),
            (&[(3, 1), (6, 2), (9, 3), (3000, 979)], "behind"),
            (&[(3, 1), (2, 1000)], "backwards"),
        ] {
            let why = follow(readings, None).unwrap_err();
            assert!(why.contains(reason), "{readings:?}: {why}");
        }
    }

    #[test]
    fn a_step_of_a_second_or_of_few_bytes_has_no_figure() {
        for (seconds, mb) in [(1, 1000), (10, 25)] {
            let bytes = mb * MB;
            let counted = CountedWrites {
                flash_bytes: bytes,
                host_bytes: bytes,
                host_unit_bytes: 512_000,
                largest_move_bytes: 1,
            };
            let step = Measurement { elapsed: Duration::from_secs(seconds), ..wrote(mb) };
            assert!(counted.flash_bytes_of(&step).unwrap_err().contains("too short"));
        }
    }
}
