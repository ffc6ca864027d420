//! The engine against a scripted drive, whose every answer is known in advance.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use proptest::prelude::*;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::fixtures::{self, seeded};
use ssdrig_model::measurement::Sample;
use ssdrig_model::measurement::{ByDirection, Limit};
use ssdrig_model::task::fit;
use ssdrig_plan_compiler::fixtures::plan;

use super::*;
use crate::ledger::Ledger;

const MS: u64 = 1_000_000;

enum Answer {
    After(u64),
    Short,
    Error(i32),
    Never,
    /// The drive answers at once, but the host is paused for this long before it hears that.
    AfterPause(u64),
}

struct Script<F> {
    /// The answer to the I/O of each number in each lane.
    answer: F,
    now_ns: u64,
    sent: Vec<Io>,
    pending: BTreeSet<(u64, usize, usize, Result<u32, i32>)>,
    most_pending: usize,
    paused_ns: u64,
    coming_pause_ns: u64,
}

impl<F: FnMut(usize, usize) -> Answer> Device for Script<F> {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let (delay_ns, moved) = match (self.answer)(lane, self.sent.len()) {
            Answer::After(delay_ns) => (delay_ns, Ok(io.bytes)),
            Answer::Short => (MS, Ok(io.bytes / 2)),
            Answer::Error(errno) => (MS, Err(errno)),
            Answer::Never => (u64::MAX / 2, Err(libc::EIO)),
            Answer::AfterPause(pause_ns) => {
                self.coming_pause_ns = pause_ns;
                (pause_ns + MS, Ok(io.bytes))
            }
        };
        self.sent.push(io);
        self.pending.insert((self.now_ns + delay_ns, lane, slot, moved));
        self.most_pending = self.most_pending.max(self.pending.len());
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        if self.coming_pause_ns > 0 {
            // A signal ends the wait, so the worker wakes with no completions.
            self.now_ns += self.coming_pause_ns;
            self.paused_ns += std::mem::take(&mut self.coming_pause_ns);
            return Ok(());
        }
        self.now_ns = self.pending.first().map_or(deadline_ns, |next| next.0.min(deadline_ns));
        while self.pending.first().is_some_and(|next| next.0 == self.now_ns) {
            let (_, lane, slot, moved) = self.pending.pop_first().unwrap();
            let result = moved.map_err(io::Error::from_raw_os_error);
            done.push(Completion { lane, slot, result });
        }
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn host_paused(&self) -> Duration {
        Duration::from_nanos(self.paused_ns)
    }

    fn inspect(&mut self, _: usize, _: usize, _: Io, _: &mut dyn FnMut(Range<u64>, Found)) {}
}

#[derive(Default)]
struct Heard {
    samples: Vec<Sample>,
    reports: Vec<JobResult>,
    sent: Vec<Io>,
    most_pending: usize,
    halt: Option<Halt>,
}

impl Observer for Heard {
    fn sampled(&mut self, _: usize, sample: WorkerSample) {
        self.samples.push(sample.with_percentiles());
    }

    fn finished(&mut self, _: usize, report: JobResult) {
        self.reports.push(report);
    }

    fn halt(&mut self, _: usize) -> Option<Halt> {
        self.halt.clone()
    }
}

const SEEDING: Seeding = Seeding { seed: 7, bay: 0, step: 0, worker: 0 };

fn job<'a>(
    lane: usize,
    keys: &str,
    capacity_bytes: u64,
    seeding: Seeding,
    window: Option<&'a Window>,
) -> Job<'a> {
    let drive = Drive { capacity_bytes, ..fixtures::drive("a") };
    let tasks = fit(&plan(&format!("step = [{{ {keys} }}]")), &drive, 0, 1).unwrap();
    Job::new(
        lane,
        Workload::new(&tasks[0].work, seeding, &Ledger::default()),
        window,
        None,
        Duration::from_secs(120),
    )
}

fn play(jobs: Vec<Job>, halt: Option<Halt>, answer: impl FnMut(usize, usize) -> Answer) -> Heard {
    let mut script = Script {
        answer,
        now_ns: 5,
        sent: vec![],
        pending: [].into(),
        most_pending: 0,
        paused_ns: 0,
        coming_pause_ns: 0,
    };
    let mut heard = Heard { halt, ..Heard::default() };
    drive(&mut script, jobs.into_iter().map(Some).collect(), &mut heard);
    Heard { sent: script.sent, most_pending: script.most_pending, ..heard }
}

fn run(keys: &str, mut answer: impl FnMut(usize) -> Answer) -> Heard {
    play(vec![job(0, keys, 1 << 30, SEEDING, None)], None, |_, number| answer(number))
}

fn addresses(keys: &str, capacity_bytes: u64, seeding: Seeding) -> Vec<u64> {
    let heard =
        play(vec![job(0, keys, capacity_bytes, seeding, None)], None, |_, number| steady(number));
    heard.sent.iter().map(|io| io.offset).collect()
}

fn steady(_: usize) -> Answer {
    Answer::After(MS)
}

fn failure(heard: &Heard) -> String {
    let End::Failed(note) = &heard.reports[0].end else { panic!("{:?}", heard.reports[0].end) };
    format!("{}: {}", note.code, note.text)
}

#[test]
fn a_timed_step_keeps_its_queue_full_and_gives_a_sample_per_second() {
    let heard = run("do = 'random-write', queue_depth = 8, duration = '3s'", steady);
    let measurement = &heard.reports[0].measurement;
    assert_eq!(heard.samples.iter().map(|it| it.tallies.write.ios).collect::<Vec<_>>(), [8000; 3]);
    assert_eq!(heard.samples.iter().map(|it| it.progress).collect::<Vec<_>>(), [333, 666, 1000]);
    assert_eq!(measurement.elapsed, Duration::from_secs(3));
    assert_eq!(measurement.mean_queue_depth(), Some(8.0));
    assert_eq!(measurement.tallies.write.mean_latency_ns(), Some(1e6));
    assert_eq!(measurement.ended_by, Some(Limit::Duration));
}

#[test]
fn a_sized_step_wraps_round_its_span_and_rounds_up_to_whole_blocks() {
    let keys = "do = 'sequential-read', offset = '1MiB', span = '256KiB', bytes = '600kB', duration = '1h'";
    let heard = run(keys, steady);
    let offsets: Vec<_> = heard.sent.iter().map(|io| io.offset >> 10).collect();
    assert_eq!(offsets, [1024, 1152, 1024, 1152, 1024]);
    assert_eq!(heard.reports[0].measurement.ended_by, Some(Limit::Bytes));
}

#[test]
fn fill_and_trim_cover_an_odd_drive_exactly_once() {
    for (keys, capacity) in [("do = 'fill'", 10_000_384), ("do = 'trim'", 3_840_755_982_336)] {
        let job = job(0, keys, capacity, SEEDING, None);
        let heard = play(vec![job], None, |_, number| steady(number));
        let end = heard.sent.iter().fold(0, |next, io| {
            assert_eq!(io.offset, next);
            next + u64::from(io.bytes)
        });
        assert_eq!(end, capacity);
    }
}

#[test]
fn random_addresses_are_uniform_and_a_mix_has_its_share_of_reads() {
    let sent =
        run("do = 'random-mixed', reads = '65%', span = '64KiB', bytes = '4000x'", steady).sent;
    let reads = sent.iter().filter(|io| io.op == Op::Read).count();
    assert!(reads.abs_diff(41_600) < 500, "{reads}");
    for block in 0..16 {
        let hits = sent.iter().filter(|io| io.offset == block * 4096).count();
        assert!(hits.abs_diff(4000) < 250, "{hits}");
    }
}

#[test]
fn each_bay_and_step_has_its_own_addresses_and_a_seed_repeats_them() {
    let addresses = |(bay, step)| {
        addresses(
            "do = 'random-write', bytes = '400KiB'",
            122_000_000_000_000,
            Seeding { bay, step, ..SEEDING },
        )
    };
    let all: HashSet<_> =
        [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().flat_map(addresses).collect();
    assert_eq!(all.len(), 400);
    assert_eq!(addresses((1, 1)), addresses((1, 1)));
}

#[test]
fn an_error_or_a_short_transfer_fails_the_step_and_keeps_what_was_measured() {
    let keys = "do = 'sequential-write', block_size = '4k', duration = '1h'";
    let error =
        run(
            keys,
            |number| if number < 2500 { steady(number) } else { Answer::Error(libc::ENODATA) },
        );
    assert!(failure(&error).starts_with("io-error: A write of 4096 bytes at byte 10240000 failed"));
    assert_eq!((error.reports[0].measurement.tallies.write.ios, error.samples.len()), (2500, 3));

    let short = run(keys, |_| Answer::Short);
    assert!(failure(&short).contains("moved only 2048 bytes"));
    assert_eq!((short.sent.len(), short.reports[0].measurement.tallies.write.bytes), (1, 0));
}

fn halt(heard: &Heard) -> &Halt {
    let End::Stopped(halt) = &heard.reports[0].end else { panic!("{:?}", heard.reports[0].end) };
    halt
}

#[test]
fn an_io_that_the_kernel_turns_away_is_sent_again_and_counted_once() {
    let heard = run("do = 'sequential-write', bytes = '384KiB'", |number| match number {
        1 | 2 => Answer::Error(libc::EAGAIN),
        _ => steady(number),
    });
    let written = heard.reports[0].measurement.tallies.write;
    assert_eq!(heard.reports[0].end, End::Done);
    assert_eq!(heard.sent[1..4], [heard.sent[1]; 3]);
    assert_eq!((written.ios, written.latency_max_ns), (3, 3 * MS));
}

#[test]
fn an_error_that_the_host_raised_stops_the_step_and_does_not_fail_the_drive() {
    for (errno, outcome, words) in [
        (libc::EAGAIN, Outcome::RigFailed, "kept turning an I/O away"),
        (libc::EPERM, Outcome::RigFailed, "read-only"),
        (libc::EROFS, Outcome::RigFailed, "read-only"),
        (libc::ENOSPC, Outcome::RigFailed, "is full"),
        (libc::EDQUOT, Outcome::RigFailed, "is full"),
        (libc::ENOMEM, Outcome::RigFailed, "out of memory"),
        (libc::EINVAL, Outcome::RigFailed, "size or alignment"),
        (libc::EOPNOTSUPP, Outcome::Refused, "does not take this command"),
    ] {
        let heard = run("do = 'fill', queue_depth = 1", |_| Answer::Error(errno));
        assert_eq!(halt(&heard).outcome, outcome, "{errno}");
        assert!(halt(&heard).reason.contains(words), "{}", halt(&heard).reason);
    }
}

#[test]
fn the_errors_that_a_drive_gives_are_its_own() {
    for errno in [libc::EIO, libc::ENODATA, libc::ETIMEDOUT, libc::EILSEQ, libc::EREMOTEIO] {
        assert!(failure(&run("do = 'fill'", |_| Answer::Error(errno))).starts_with("io-error"));
    }
}

#[test]
fn a_pause_of_the_host_is_measured_and_is_neither_a_hang_nor_a_stall() {
    let heard = run("do = 'random-read', bytes = '400KiB'", |number| match number {
        50 => Answer::AfterPause(600_000 * MS),
        _ => steady(number),
    });
    let JobResult { end, measurement, .. } = &heard.reports[0];
    assert_eq!(*end, End::Done);
    assert_eq!(measurement.paused, Some(Duration::from_secs(600)));
    assert_eq!(measurement.longest_silence, Some(Duration::from_millis(1)));
}

#[test]
fn a_drive_that_hangs_after_a_pause_is_still_given_up() {
    let heard = run("do = 'random-read', duration = '1h'", |number| match number {
        0 => Answer::AfterPause(600_000 * MS),
        _ => Answer::Never,
    });
    assert!(failure(&heard).starts_with("drive-hung"));
}

#[test]
fn a_second_without_a_completion_has_a_sample_but_no_latency() {
    let keys = "do = 'random-read', duration = '4s'";
    let heard = run(keys, |number| Answer::After(if number == 500 { 2000 * MS } else { MS }));
    assert_eq!(heard.samples[1].tallies.read.mean_latency_ns(), None);
    assert_eq!(heard.reports[0].measurement.longest_silence, Some(Duration::from_secs(2)));
}

#[test]
fn one_io_that_is_never_answered_fails_the_drive_though_the_others_are() {
    let keys = "do = 'sequential-read', queue_depth = 4, duration = '1h'";
    let heard = run(keys, |number| if number == 10 { Answer::Never } else { steady(number) });
    assert!(
        failure(&heard)
            .starts_with("drive-hung: A read of 131072 bytes at byte 1310720 had no answer")
    );
    assert_eq!(heard.reports[0].measurement.elapsed.as_secs(), 125);
}

#[test]
fn a_warm_up_comes_before_the_duration_and_uses_none_of_the_bytes() {
    let answer = |number| Answer::After(if number < 6000 { 10 * MS } else { MS });
    let heard = run("do = 'random-write', warmup = '60s', duration = '45s'", answer);
    let JobResult { measurement, began_ns, ended_ns, .. } = &heard.reports[0];
    assert_eq!(
        ((ended_ns - began_ns) / MS, measurement.elapsed.as_millis(), heard.samples.len()),
        (105_000, 45_000, 45)
    );
    assert_eq!(
        (measurement.tallies.write.ios, measurement.tallies.write.latency_max_ns),
        (45_000, MS)
    );
    assert_eq!(
        (measurement.warmup.unwrap().write_bytes, measurement.mean_queue_depth()),
        (6000 * 4096, Some(1.0))
    );

    let sized =
        run("do = 'random-write', queue_depth = 8, warmup = '1s', bytes = '400KiB'", steady);
    assert_eq!((sized.reports[0].measurement.tallies.write.ios, sized.sent.len()), (100, 8100));
}

#[test]
fn under_a_rate_limit_a_stall_shows_in_every_io_that_it_held_up() {
    let keys = "do = 'random-read', rate = '100 IOPS', duration = '10s'";
    let calm = run(keys, steady).reports.remove(0).measurement;
    assert_eq!(
        (calm.tallies.read.ios, calm.tallies.read.latency_max_ns, calm.elapsed.as_millis()),
        (1000, MS, 10_000)
    );
    assert_eq!(
        (calm.busy, calm.longest_silence),
        (Some(Duration::from_secs(1)), Some(Duration::from_millis(1)))
    );

    let short = run("do = 'random-read', rate = '10 IOPS', bytes = '16KiB'", steady)
        .reports
        .remove(0)
        .measurement;
    assert_eq!(short.tallies.read.iops(short.elapsed), Some(10.0));

    let stalled = run(keys, |number| Answer::After(if number == 100 { 1000 * MS } else { MS }))
        .reports
        .remove(0)
        .measurement;
    let slow: u64 = stalled
        .histograms
        .read
        .buckets()
        .filter(|(ns, _)| *ns > 500 * MS)
        .map(|(_, count)| count)
        .sum();
    assert_eq!((stalled.tallies.read.ios, slow, stalled.lag.unwrap().max_ns), (1000, 56, 990 * MS));
    assert_eq!(stalled.mean_queue_depth(), Some(1.0));
}

#[test]
fn a_flush_follows_every_nth_write_and_has_its_own_figures() {
    let heard = run("do = 'sequential-write', flush_every = 3, bytes = '768KiB'", steady);
    let kinds: String =
        heard.sent.iter().map(|io| if io.op == Op::Flush { 'f' } else { 'w' }).collect();
    let tallies = heard.reports[0].measurement.tallies;
    assert_eq!((&*kinds, tallies.write.ios, tallies.flush.ios), ("wwwfwwwf", 6, 2));
}

#[test]
fn hot_zones_get_their_shares_and_the_rest_of_the_span_gets_the_rest() {
    let zones = "hot_zones = [{ ios = '50%', span = '5%' }, { ios = '30%', span = '15%' }]";
    let sent =
        addresses(&format!("do = 'random-read', bytes = '400MiB', {zones}"), 100 << 20, SEEDING);
    for (mebibytes, percent) in [(0..5, 50), (5..20, 30), (20..100, 20)] {
        let hits = sent.iter().filter(|offset| mebibytes.contains(&(*offset >> 20))).count();
        assert!(hits.abs_diff(percent * 1024) < 500, "{hits}");
    }
}

#[test]
fn an_alignment_may_be_finer_or_coarser_than_the_block() {
    for (keys, step, count) in
        [("block_size = '8k', align = 512", 512, 113), ("block_size = 512, align = '4k'", 4096, 16)]
    {
        let sent = addresses(
            &format!("do = 'random-read', span = '64KiB', bytes = '32MiB', {keys}"),
            1 << 30,
            SEEDING,
        );
        assert_eq!(BTreeSet::from_iter(sent), (0..count).map(|index| index * step).collect());
    }
}

#[test]
fn a_stop_ends_the_step_even_if_the_drive_never_answers() {
    let halt = Halt::new(Outcome::Cancelled, "enough");
    for (keys, hangs, seconds) in
        [("do = 'fill', queue_depth = 1", false, 0), ("do = 'flush'", true, 5)]
    {
        let job = job(0, keys, 1 << 30, SEEDING, None);
        let heard =
            play(
                vec![job],
                Some(halt.clone()),
                |_, it| if hangs { Answer::Never } else { steady(it) },
            );
        assert_eq!(heard.reports[0].end, End::Stopped(halt.clone()));
        assert_eq!(heard.reports[0].measurement.elapsed.as_secs(), seconds);
    }
}

#[test]
fn an_idle_step_lasts_its_duration_and_sends_nothing() {
    let heard = run("do = 'idle', duration = '2.55s'", steady);
    let measurement = &heard.reports[0].measurement;
    assert_eq!((measurement.elapsed.as_millis(), measurement.busy), (2550, Some(Duration::ZERO)));
    assert_eq!((heard.sent.len(), heard.samples.len()), (0, 3));
}

#[test]
fn the_overlap_of_two_bays_ends_with_the_faster() {
    let window = Window::new(2);
    let keys = "do = 'random-read', bytes = '400KiB'";
    let jobs = [0, 1].map(|lane| job(lane, keys, 1 << 30, SEEDING, Some(&window)));
    let heard = play(jobs.into(), None, |lane, _| Answer::After([MS, 4 * MS][lane]));
    let overlaps: Vec<_> = heard.reports.iter().map(|it| it.measurement.overlap.unwrap()).collect();
    assert!(overlaps.iter().all(|overlap| overlap.length == Duration::from_millis(100)));
    assert_eq!([overlaps[0].read_bytes, overlaps[1].read_bytes], [100 * 4096, 25 * 4096]);
}

#[test]
fn a_bay_that_starts_late_halves_the_overlap_and_the_other_says_by_how_much() {
    let window = Window::new(2);
    let jobs = [(0, ""), (1, ", warmup = '5s'")].map(|(lane, late)| {
        job(
            lane,
            &format!("do = 'random-read', duration = '10s'{late}"),
            1 << 30,
            SEEDING,
            Some(&window),
        )
    });
    let heard = play(jobs.into(), None, |_, _| Answer::After(MS));
    let seconds = |it: &JobResult| {
        (it.measurement.overlap.unwrap().length.as_secs(), it.measurement.lead.unwrap().as_secs())
    };
    assert_eq!(Vec::from_iter(heard.reports.iter().map(seconds)), [(5, 5), (5, 0)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn each_pass_of_a_permutation_visits_each_block_once_in_a_new_order(blocks in 40usize..700, workers in 1u32..4, seed: u64) {
        let keys = format!("do = 'random-write', permutation = true, bytes = '2x', workers = {workers}");
        let each: Vec<_> = (0..workers).map(|worker| addresses(&keys, blocks as u64 * 4096, Seeding { seed, worker, ..SEEDING })).collect();
        let passes = [0, 1].map(|pass| each.iter().flat_map(|sent| sent.chunks(sent.len() / 2).nth(pass).unwrap().to_vec()).collect::<Vec<_>>());
        prop_assert_ne!(&passes[0], &passes[1]);
        for mut pass in passes {
            prop_assert!(pass.windows(2).filter(|pair| pair[0] < pair[1]).count() < blocks * 4 / 5);
            pass.sort_unstable();
            prop_assert_eq!(pass, Vec::from_iter((0..blocks as u64).map(|block| block * 4096)));
        }
    }

    #[test]
    fn every_io_is_inside_its_span_and_is_counted_once(
        kind in prop::sample::select(&["sequential-mixed", "random-mixed"][..]),
        depth in 1usize..40,
        sectors in 1u64..64,
        delays_ms in prop::collection::vec(1u64..900, 1..20),
    ) {
        let keys = format!(
            "do = '{kind}', queue_depth = {depth}, block_size = {}, offset = '1MB', span = '1MB', \
             bytes = '2x', duration = '20s'",
            sectors * 512
        );
        let heard = run(&keys, |number| Answer::After(delays_ms[number % delays_ms.len()] * MS));
        let measurement = &heard.reports[0].measurement;
        let inside = |io: &Io| io.offset >= 1_000_000 && io.offset + u64::from(io.bytes) <= 2_000_000;
        prop_assert!(heard.sent.iter().all(inside));
        prop_assert_eq!(heard.most_pending, depth);
        prop_assert_eq!(measurement.tallies.transfers().ios, heard.sent.len() as u64);

        let mut sampled = ByDirection::default();
        heard.samples.iter().for_each(|sample| sampled.add(&sample.tallies));
        prop_assert_eq!(sampled, measurement.tallies);
        prop_assert_eq!(heard.samples.iter().map(|it| it.length).sum::<Duration>(), measurement.elapsed);
        let reads: u64 = measurement.histograms.read.buckets().map(|(_, count)| count).sum();
        prop_assert_eq!(reads, measurement.tallies.read.ios);
    }
}
