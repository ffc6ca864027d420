//! Random steps on a drive whose every answer is known in closed form. The figures that come out of
//! the engine, the workers' sums and the results must be those of the formulas here.
//!
//! The drive answers every command after one fixed latency, however many are outstanding. It may
//! stall once, and then answers all that fell due meanwhile at the moment when the stall ends.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use proptest::prelude::*;
use ssdrig_model::event::{Entry, Event, Halt};
use ssdrig_model::fixtures::{drive, seeded};
use ssdrig_model::plan::Metric;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;
use ssdrig_model::task::fit;
use ssdrig_plan_compiler::fixtures::{header, plan};

use super::Emit;
use super::bay::Bay;
use super::crew::{Crew, Seat};
use crate::engine::{
    self, Completion, Device, Io, Job, JobResult, Observer, Op, Seeding, WorkerSample, Workload,
};
use crate::ledger::Ledger;
use crate::pattern::Found;
use crate::stop::Stop;

const BLOCK_BYTES: u64 = 8192;

/// A histogram's bucket is within 0.4% of its latencies, and unsent I/Os are counted in groups of 0.1%.
const PERCENTILE_TOLERANCE: f64 = 0.005;

/// Times that are due are rounded to a nanosecond.
const TOLERANCE: f64 = 1e-5;

/// One stream of a step. Its times are counted in ticks: flat out a tick is the drive's latency, and
/// under a rate it is the time between two I/Os.
#[derive(Debug, Clone)]
struct Stream {
    workers: u64,
    depth: u64,
    is_random: bool,
    /// Whether some of its I/Os are reads, and whether they have several sizes.
    reads_too: bool,
    mixes_sizes: bool,
    flush_every: Option<u64>,
    rate: Option<Rate>,
    warmup_ticks: u64,
    /// Either may end it.
    limit_ticks: Option<u64>,
    limit_ios: Option<u64>,
    /// The stall's first tick counts from the start of the warm-up.
    stall_ticks: Range<u64>,
}

#[derive(Debug, Clone, Copy)]
struct Rate {
    iops: u64,
    is_given_in_bytes: bool,
}

/// What a stream should measure.
#[derive(Debug, Default)]
struct Expected {
    ios: u64,
    unsent: u64,
    flushes: u64,
    elapsed_ns: u64,
    /// The latencies of its reads and writes, whether they were sent or not.
    latencies_ns: Vec<u64>,
}

impl Stream {
    fn tick_ns(&self) -> u64 {
        self.rate.map_or(1_000_000, |rate| 1_000_000_000 / rate.iops)
    }

    /// Under a rate, a write and its flush are both done within half a tick.
    fn latency_ns(&self) -> u64 {
        if self.rate.is_some() { self.tick_ns() / 8 } else { self.tick_ns() }
    }

    /// Under a rate it lies between ticks, so the first command that it holds up is a read or a write.
    fn stall_ns(&self) -> Range<u64> {
        let early_ns = if self.rate.is_some() { self.tick_ns() / 2 } else { 0 };
        let at = |tick: u64| tick * self.tick_ns() - early_ns;
        at(self.stall_ticks.start)..at(self.stall_ticks.end)
    }

    fn keys(&self) -> String {
        let time = |ticks: u64| format!("'{}ms'", ticks * self.tick_ns() / 1_000_000);
        let order = if self.is_random { "random" } else { "sequential" };
        let direction = if self.reads_too { "mixed" } else { "write" };
        let sizes = if self.mixes_sizes { "{ 4KiB = 3, 64KiB = 1 }" } else { "'8KiB'" };
        let mut keys = vec![
            format!("do = '{order}-{direction}', block_size = {sizes}"),
            format!("workers = {}, queue_depth = {}", self.workers, self.depth),
        ];
        keys.extend(self.flush_every.map(|writes| format!("flush_every = {writes}")));
        keys.extend(self.limit_ticks.map(|ticks| format!("duration = {}", time(ticks))));
        keys.extend(self.limit_ios.map(|ios| format!("bytes = '{}B'", ios * BLOCK_BYTES)));
        if self.warmup_ticks > 0 {
            keys.push(format!("warmup = {}", time(self.warmup_ticks)));
        }
        match self.rate {
            Some(Rate { iops, is_given_in_bytes: true }) => {
                keys.push(format!("rate = '{}B/s'", iops * BLOCK_BYTES));
            }
            Some(Rate { iops, .. }) => keys.push(format!("rate = '{iops} IOPS'")),
            None => {}
        }
        keys.join(", ")
    }

    fn expected(&self) -> Expected {
        let mut expected = Expected::default();
        for worker in 0..self.workers {
            let share = |ios: u64| (ios - worker).div_ceil(self.workers);
            let quota = self.limit_ios.map_or(u64::MAX, share);
            match self.rate {
                None => self.add_flat_out_worker(quota, &mut expected),
                Some(_) => {
                    let due = self.limit_ticks.map_or(u64::MAX, share);
                    self.add_paced_worker(worker, quota.min(due), &mut expected);
                }
            }
        }
        expected.latencies_ns.sort_unstable();
        expected
    }

    /// Flat out, a worker's commands go in batches of its depth, one batch in each tick.
    fn add_flat_out_worker(&self, mut quota: u64, expected: &mut Expected) {
        let stall = &self.stall_ticks;
        let end_of_batch =
            |batch: u64| if batch < stall.start { batch } else { batch + stall.end - stall.start };
        let deadline = self.limit_ticks.map_or(u64::MAX, |ticks| self.warmup_ticks + ticks);
        for command in 1u64.. {
            let batch = command.div_ceil(self.depth);
            let (sent, done) = (end_of_batch(batch - 1), end_of_batch(batch));
            let is_flush = self.flush_every.is_some_and(|writes| command % (writes + 1) == 0);
            if sent >= deadline || (quota == 0 && !is_flush) {
                break;
            }
            if done <= self.warmup_ticks {
                continue;
            }
            let elapsed_ns = (done - self.warmup_ticks) * self.tick_ns();
            expected.elapsed_ns = expected.elapsed_ns.max(elapsed_ns);
            if is_flush {
                expected.flushes += 1;
            } else {
                quota -= 1;
                expected.ios += 1;
                expected.latencies_ns.push((done - sent) * self.tick_ns());
            }
        }
    }

    /// Under a rate, the workers take the ticks in turn. What a stall holds up then goes in batches
    /// of the depth, until the worker has caught up or the step is over.
    fn add_paced_worker(&self, worker: u64, ios: u64, expected: &mut Expected) {
        let (stall, latency_ns) = (self.stall_ns(), self.latency_ns());
        let start_ns = self.warmup_ticks * self.tick_ns();
        let ticks = self.limit_ticks.into_iter().chain(self.limit_ios).min().unwrap();
        let end_ns = start_ns + ticks * self.tick_ns();
        let outlasts_step = !stall.is_empty() && stall.end > end_ns;
        expected.elapsed_ns = if outlasts_step { stall.end } else { end_ns } - start_ns;
        let mut held_up = 0;
        for index in 0..ios {
            let due_ns = start_ns + (index * self.workers + worker) * self.tick_ns();
            let writes = self.warmup_ticks / self.workers + index + 1;
            let flushes =
                u64::from(self.flush_every.is_some_and(|every| writes.is_multiple_of(every)));
            if stall.is_empty() || due_ns < stall.start {
                expected.ios += 1;
                expected.flushes += flushes;
                expected.latencies_ns.push(latency_ns);
                continue;
            }
            if outlasts_step {
                expected.ios += u64::from(held_up < self.depth);
                expected.unsent += u64::from(held_up >= self.depth);
                expected.flushes += flushes * u64::from(held_up + 1 < self.depth);
                expected.latencies_ns.push(stall.end - due_ns);
            } else {
                let done_ns = stall.end + held_up / self.depth * latency_ns;
                expected.ios += 1;
                expected.flushes += flushes;
                expected.latencies_ns.push(done_ns.saturating_sub(due_ns).max(latency_ns));
            }
            held_up += 1 + flushes;
        }
    }
}

prop_compose! {
    fn flat_out()(
        workers in 1u64..=8,
        depth in 1u64..=8,
        is_random: bool,
        reads_too in prop::bool::weighted(0.3),
        mixes_sizes in prop::bool::weighted(0.3),
        flush_every in prop::option::of(1u64..6),
        warmup_ticks in prop_oneof![Just(0), 1u64..1200],
        limits in prop_oneof![
            (1u64..2500).prop_map(|ticks| (Some(ticks), None)),
            (64u64..9000).prop_map(|ios| (None, Some(ios))),
            (1u64..500, 64u64..9000).prop_map(|(ticks, ios)| (Some(ticks), Some(ios))),
        ],
        stall_start in 1u64..1500,
        stall_length in prop_oneof![Just(0), 1u64..3000],
    ) -> Stream {
        Stream {
            workers,
            depth,
            is_random,
            reads_too,
            // A limit in bytes is a known number of I/Os only if they have one size.
            mixes_sizes: mixes_sizes && is_random && limits.1.is_none(),
            flush_every: flush_every.filter(|_| !reads_too),
            rate: None,
            warmup_ticks,
            limit_ticks: limits.0,
            limit_ios: limits.1,
            stall_ticks: stall_start..stall_start + stall_length,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stall {
    Never,
    InTheMiddle,
    PastTheEnd,
}

prop_compose! {
    fn paced()(
        like in flat_out(),
        iops in prop::sample::select(&[20u64, 100, 250, 1000][..]),
        is_given_in_bytes: bool,
        ticks in 60u64..1500,
        stall in prop::sample::select(&[Stall::Never, Stall::InTheMiddle, Stall::PastTheEnd][..]),
        (stall_start, stall_length) in (0.0..1.0, 0.0..1.0),
    ) -> Stream {
        let workers = like.workers;
        let is_timed = like.limit_ticks.is_some() || stall == Stall::PastTheEnd;
        let part = |share: f64, ticks: u64| 1 + (share * ticks as f64) as u64;
        let (start, length) = match stall {
            Stall::Never => (1, 0),
            Stall::InTheMiddle => (part(stall_start, ticks / 4), part(stall_length, ticks / 4)),
            Stall::PastTheEnd => (part(stall_start, ticks - 1), ticks + part(stall_length, ticks)),
        };
        let warmup_ticks = like.warmup_ticks / workers * workers;
        let distant_ios = like.limit_ios.map(|ios| ticks + ios);
        Stream {
            rate: Some(Rate { iops, is_given_in_bytes: is_given_in_bytes && !like.mixes_sizes }),
            warmup_ticks,
            limit_ticks: Some(ticks).filter(|_| is_timed),
            limit_ios: if is_timed { distant_ios } else { Some(ticks) },
            stall_ticks: warmup_ticks + start..warmup_ticks + start + length,
            ..like
        }
    }
}

/// The drive as one worker sees it.
#[derive(Debug, Clone, Default)]
struct Lane {
    latency_ns: u64,
    stall_ns: Range<u64>,
    /// When each read or write completed, and its size.
    transfers: Vec<(u64, u64)>,
}

#[derive(Default)]
struct KnownDrive {
    lanes: Vec<Lane>,
    pending: BTreeSet<(u64, usize, usize, u32)>,
    now_ns: u64,
}

impl Device for KnownDrive {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let Lane { latency_ns, stall_ns, transfers } = &mut self.lanes[lane];
        let mut done_ns = self.now_ns + *latency_ns;
        if stall_ns.contains(&done_ns) {
            done_ns = stall_ns.end;
        }
        if io.op != Op::Flush {
            transfers.push((done_ns, io.bytes.into()));
        }
        self.pending.insert((done_ns, lane, slot, io.bytes));
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        self.now_ns = self.pending.first().map_or(deadline_ns, |next| next.0.min(deadline_ns));
        while self.pending.first().is_some_and(|next| next.0 == self.now_ns) {
            let (_, lane, slot, bytes) = self.pending.pop_first().unwrap();
            done.push(Completion { lane, slot, result: Ok(bytes) });
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn inspect(&mut self, _: usize, _: usize, _: Io, _: &mut dyn FnMut(Range<u64>, Found)) {}
}

struct Listener<'a> {
    bay: Bay,
    crew: Crew,
    seats: Vec<Seat>,
    emit: Emit<'a>,
}

impl Observer for Listener<'_> {
    fn sampled(&mut self, lane: usize, sample: WorkerSample) {
        let seat = self.seats[lane];
        self.crew.sampled(seat, sample, |whole| self.bay.sampled(seat.step, whole, self.emit));
    }

    fn finished(&mut self, lane: usize, result: JobResult) {
        let seat = self.seats[lane];
        let pass_on = |whole| self.bay.sampled(seat.step, whole, self.emit);
        if let Some(result) = self.crew.finished(seat, result, pass_on) {
            self.bay.finished(seat.step, result, Vec::new(), self.emit);
        }
    }

    fn halt(&mut self, _: usize) -> Option<Halt> {
        None
    }
}

/// Runs one step whose streams have these keys, each with its view of the drive. Returns the run,
/// and the transfers that the drive did for each stream.
fn run(streams: &[(String, Lane)]) -> (Run, Vec<Vec<(u64, u64)>>) {
    let tables = Vec::from_iter(streams.iter().map(|(keys, _)| format!("{{ {keys} }}")));
    let text = match &tables[..] {
        [only] => format!("step = [{only}]"),
        _ => format!("step = [{{ name = 'all', stream = [{}] }}]", tables.join(", ")),
    };
    let (plan, drive) = (plan(&text), drive("a"));
    let events = Mutex::new(vec![Event::Placed(vec![drive.clone()])]);
    let emit = |event| events.lock().unwrap().push(event);
    let tasks = fit(&plan, &drive, 0, 1).unwrap();
    let mut bay = Bay::new(0, drive, &plan, tasks);
    bay.begin(0..streams.len() as u32, &Stop::default(), &emit);

    let (mut device, mut jobs, mut seats) = (KnownDrive::default(), Vec::new(), Vec::new());
    for (step, task) in bay.current() {
        for worker in 0..task.workers() {
            let seeding = Seeding { seed: 1, bay: 0, step, worker: worker as u32 };
            let workload = Workload::new(&task.work, seeding, &Ledger::default());
            jobs.push(Some(Job::new(seats.len(), workload, None, None, Duration::from_secs(999))));
            seats.push(Seat { step, worker });
            device.lanes.push(streams[step as usize].1.clone());
        }
    }
    let crew = Crew::new(bay.current());
    engine::drive(
        &mut device,
        jobs,
        &mut Listener { bay, crew, seats: seats.clone(), emit: &emit },
    );

    let mut transfers = vec![Vec::new(); streams.len()];
    for (seat, lane) in seats.iter().zip(device.lanes) {
        transfers[seat.step as usize].extend(lane.transfers);
    }
    let entries = events.into_inner().unwrap().into_iter().map(|event| Entry { part: 0, event });
    (Run::replay(header(&text, 1), entries), transfers)
}

#[track_caller]
fn assert_near(what: &str, measured: Option<f64>, expected: f64, tolerance: f64) {
    let is_near = measured.is_some_and(|it| (it / expected - 1.0).abs() <= tolerance);
    assert!(is_near, "{what} is {measured:?}, and should be {expected}");
}

/// The latency that `per_mille` of `sorted` do not exceed.
fn percentile(sorted: &[u64], per_mille: usize) -> f64 {
    sorted[(sorted.len() * per_mille).div_ceil(1000) - 1] as f64
}

fn check_row(row: &Row, expected: &Expected, bytes: u64) {
    let measurement = row.trusted().unwrap();
    let latencies = measurement.transfer_latencies();
    let (tally, all_ns) = (latencies.tally, &expected.latencies_ns);
    assert_eq!((tally.ios, tally.unsent, tally.bytes), (expected.ios, expected.unsent, bytes));
    assert_eq!(measurement.tallies.flush.ios, expected.flushes);

    let seconds = expected.elapsed_ns as f64 / 1e9;
    let mean_us = all_ns.iter().sum::<u64>() as f64 / all_ns.len() as f64 / 1e3;
    for (metric, figure) in [
        (Metric::Iops, expected.ios as f64 / seconds),
        (Metric::MbPerS, bytes as f64 / seconds / 1e6),
        (Metric::MeanLatency, mean_us),
    ] {
        assert_near(metric.name(), metric.of(measurement), figure, TOLERANCE);
    }
    assert_near(
        "the maximum",
        Some(tally.latency_max_ns as f64),
        percentile(all_ns, 1000),
        TOLERANCE,
    );
    for per_mille in [500, 990, 999] {
        let measured = latencies.quantile_ns(per_mille as f64 / 1000.0).map(|ns| ns as f64);
        assert_near("a percentile", measured, percentile(all_ns, per_mille), PERCENTILE_TOLERANCE);
    }

    let sampled = || row.timeline.unwrap().rollups.iter();
    assert_eq!(sampled().map(|it| it.transfers().bytes).sum::<u64>(), bytes);
    assert_eq!(sampled().map(|it| it.length).sum::<Duration>(), measurement.elapsed);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn rates_totals_and_percentiles_are_those_of_the_formulas(
        streams in prop::collection::vec(prop_oneof![flat_out(), paced()], 1..4),
    ) {
        let lane = |it: &Stream| Lane { latency_ns: it.latency_ns(), stall_ns: it.stall_ns(), transfers: Vec::new() };
        let (run, transfers) = run(&Vec::from_iter(streams.iter().map(|it| (it.keys(), lane(it)))));
        let results = Results::of(&run);

        let (mut all_bytes, mut starts_ns, mut longest_ns) = (0, BTreeSet::new(), 0);
        for ((stream, row), transfers) in streams.iter().zip(&results.rows).zip(transfers) {
            let (expected, start_ns) = (stream.expected(), stream.warmup_ticks * stream.tick_ns());
            // Sizes are drawn at random, so only the drive knows their sum.
            let bytes = if stream.mixes_sizes {
                transfers.iter().filter(|(done_ns, _)| *done_ns > start_ns).map(|it| it.1).sum()
            } else {
                expected.ios * BLOCK_BYTES
            };
            check_row(row, &expected, bytes);
            all_bytes += bytes;
            starts_ns.insert(start_ns);
            longest_ns = longest_ns.max(expected.elapsed_ns);
        }
        let total = results.stream_totals().next();
        prop_assert_eq!(total.is_some(), streams.len() > 1 && starts_ns.len() == 1);
        if let Some(total) = total {
            let mb_per_s = all_bytes as f64 * 1e3 / longest_ns as f64;
            assert_near("the streams' total", total.mb_per_s(), mb_per_s, TOLERANCE);
        }
    }

    #[test]
    fn workers_under_a_rate_send_one_io_in_each_interval(
        workers in 1u64..=64,
        span_blocks in 64u64..200,
        passes in 1u64..4,
        further_ios in prop_oneof![Just(0), 1u64..64],
        order in prop::sample::select(&["random", "sequential"][..]),
    ) {
        let ios = span_blocks * passes + further_ios;
        let keys = format!(
            "do = '{order}-write', workers = {workers}, block_size = '8KiB', span = '{}B', \
             bytes = '{}B', rate = '1000 IOPS'",
            span_blocks * BLOCK_BYTES,
            ios * BLOCK_BYTES
        );
        let (_, transfers) = run(&[(keys, Lane { latency_ns: 10, ..Lane::default() })]);
        let mut sent_ns = Vec::from_iter(transfers[0].iter().map(|(done_ns, _)| done_ns - 10));
        sent_ns.sort_unstable();
        prop_assert_eq!(sent_ns, Vec::from_iter((0..ios).map(|io| io * 1_000_000)));
    }

    #[test]
    fn a_step_that_ends_by_bytes_keeps_its_rate_with_any_workers_and_sizes(
        workers in 1u32..=64,
        kibibytes in 256u64..40_000,
        sizes in prop::sample::select(&["'4KiB'", "'1MiB'", "{ 4KiB = 3, 64KiB = 1 }", "{ 512 = 9, 1MiB = 1 }"][..]),
        warmup in prop::sample::select(&["", ", warmup = '0.3s'"][..]),
        mb_per_s in 1u32..200,
    ) {
        let keys = format!(
            "do = 'random-write', workers = {workers}, block_size = {sizes}, bytes = '{kibibytes}KiB', \
             rate = '{mb_per_s}MB/s'{warmup}"
        );
        let (run, _) = run(&[(keys, Lane { latency_ns: 10, ..Lane::default() })]);
        let results = Results::of(&run);
        let measurement = results.rows[0].trusted().unwrap();
        assert_near("MB/s", Metric::MbPerS.of(measurement), mb_per_s.into(), TOLERANCE);
        let surplus_bytes = measurement.tallies.write.bytes.checked_sub(kibibytes << 10);
        prop_assert!(surplus_bytes.is_some_and(|bytes| bytes < 1 << 20), "{surplus_bytes:?}");
    }
}
