//! Tests of the engine and the ledger together, against a drive that does everything that a correct
//! drive is allowed to. It completes I/Os in any order, and at a power cut it may keep or lose any
//! write that was not flushed.

use std::io;
use std::ops::Range;
use std::time::Duration;

use proptest::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::drive::Drive;
use ssdrig_model::fixtures::{self, seeded};
use ssdrig_model::task::{Task, TaskAction, fit};
use ssdrig_model::verification::{Flaw, Verification};
use ssdrig_plan_compiler::fixtures::plan;

use super::mock::Observed;
use crate::engine::{self, Completion, Device, Io, Job, Op, WorkerSeed, Workload};
use crate::ledger::{Durability, Ledger, PowerCuts};
use crate::pattern::FoundData;

/// The drive's capacity, in 512-byte sectors.
const SECTORS: usize = 128;

const FILL: &str = "do = 'fill'";
const FLUSH: &str = "do = 'flush'";
const VERIFY: &str = "do = 'verify'";
const POWER_CUT: &str = "do = 'hook', hook = 'cut'";

/// A drive with a volatile write cache, which completes its outstanding I/Os in a random order.
struct ReorderingDrive {
    /// For each sector, all that it has held since its last flushed write, oldest first. A read
    /// returns the last of these, and a power cut leaves any one.
    histories: Vec<Vec<SectorVersion>>,
    pending: Vec<SubmittedIo>,
    now_ns: u64,
    rng: Xoshiro256PlusPlus,
}

#[derive(Clone, Copy)]
struct SectorVersion {
    written_ns: u64,
    data: FoundData,
}

struct SubmittedIo {
    slot: usize,
    io: Io,
    sent_ns: u64,
}

/// Returns the numbers of the sectors that `io` covers.
fn sector_numbers(io: Io) -> Range<usize> {
    io.offset as usize / 512..io.range().end as usize / 512
}

fn current_data(history: &[SectorVersion]) -> FoundData {
    history.last().unwrap().data
}

impl ReorderingDrive {
    fn new(seed: u64) -> Self {
        Self {
            histories: vec![
                vec![SectorVersion { written_ns: 0, data: FoundData::Garbage }];
                SECTORS
            ],
            pending: Vec::new(),
            now_ns: 0,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        }
    }

    fn store(&mut self, io: Io, data: FoundData) {
        for history in &mut self.histories[sector_numbers(io)] {
            history.push(SectorVersion { written_ns: self.now_ns, data });
        }
    }

    /// Makes the writes that had completed by `sent_ns` durable.
    fn flush(&mut self, sent_ns: u64) {
        for history in &mut self.histories {
            if let Some(durable) = history.iter().rposition(|version| version.written_ns <= sent_ns)
            {
                history.drain(..durable);
            }
        }
    }

    fn cut_power(&mut self) {
        for history in &mut self.histories {
            let survivor = history[self.rng.next_u64() as usize % history.len()];
            *history = vec![survivor];
        }
    }

    /// Replaces the contents of a sector, as a faulty drive might.
    fn tamper(&mut self, sector: usize, data: FoundData) {
        self.histories[sector] = vec![SectorVersion { written_ns: 0, data }];
    }
}

impl Device for ReorderingDrive {
    fn submit(&mut self, _: usize, slot: usize, io: Io) {
        assert!(self.pending.iter().all(|other| !other.io.conflicts_with(io)));
        self.pending.push(SubmittedIo { slot, io, sent_ns: self.now_ns });
    }

    fn reap(&mut self, _: u64, completions: &mut Vec<Completion>) -> io::Result<()> {
        self.now_ns += 1;
        if self.pending.is_empty() {
            return Ok(());
        }

        let chosen = self.rng.next_u64() as usize % self.pending.len();
        let SubmittedIo { slot, io, sent_ns } = self.pending.swap_remove(chosen);
        match io.op {
            Op::Write { incompressible_bytes: 0, .. } => self.store(io, FoundData::Zeros),
            Op::Write { serial, .. } => self.store(io, FoundData::Written(serial)),
            Op::Trim => self.store(io, FoundData::Garbage),
            Op::Flush => self.flush(sent_ns),
            Op::Read | Op::Erase => {}
        }
        completions.push(Completion { lane: 0, slot, result: Ok(io.bytes) });
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn recognise_read(
        &mut self,
        _: usize,
        _: usize,
        io: Io,
        report: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        let histories = &self.histories[sector_numbers(io)];
        let mut start = io.offset;
        for alike in histories.chunk_by(|one, next| current_data(one) == current_data(next)) {
            let end = start + alike.len() as u64 * 512;
            report(start..end, current_data(&alike[0]));
            start = end;
        }
    }
}

/// A plan that is being run on a [`ReorderingDrive`], a few steps at a time.
struct PlanOnDrive {
    drive: ReorderingDrive,
    ledger: Ledger,
    tasks: Vec<Task>,
}

impl PlanOnDrive {
    /// Takes the keys of each step. Any hook among the steps is a power cut.
    fn new(steps: &[&str], seed: u64) -> Self {
        let tables: Vec<_> = steps.iter().map(|keys| format!("{{ {keys} }}")).collect();
        let plan = plan(&format!("step = [{}]", tables.join(", ")));
        let drive = Drive { capacity_bytes: SECTORS as u64 * 512, ..fixtures::drive("a") };
        let tasks = fit(&plan, &drive, 0, 1).unwrap();

        let has_hook = tasks.iter().any(|task| matches!(task.action, TaskAction::Hook(_)));
        let power_cuts = if has_hook { PowerCuts::Planned } else { PowerCuts::Never };
        Self { drive: ReorderingDrive::new(seed), ledger: Ledger::new(power_cuts), tasks }
    }

    /// Runs the steps with these indices, and returns the sum of what their reads found.
    fn run_steps(&mut self, indices: Range<usize>) -> Verification {
        let mut verification = Verification::default();
        for index in indices {
            let task = &self.tasks[index];
            let step = index as u32;
            self.ledger.begin_step(step, task, 1, Durability::AfterFlush);
            if matches!(task.action, TaskAction::Hook(_)) {
                self.ledger.cut_power();
                self.drive.cut_power();
            }

            for worker in 0..task.workers() as u32 {
                let seed = WorkerSeed { seed: 1, bay: 0, step, worker, trial: 0 };
                let workload = Workload::new(&task.action, seed, &self.ledger);
                let tracker = self.ledger.tracker(task);
                let job = Job::new(0, workload, None, tracker, Duration::from_secs(1));

                let mut observed = Observed::default();
                engine::run(&mut self.drive, vec![Some(job)], &mut observed);
                let measurement = observed.results.remove(0).measurement;
                verification.merge(measurement.verification.unwrap_or_default());
            }
        }
        verification
    }
}

#[test]
fn corrupt_stale_and_misplaced_sectors_are_told_apart() {
    let mut test = PlanOnDrive::new(&[FILL, "do = 'random-write', bytes = '20x'", VERIFY], 1);
    test.run_steps(0..2);

    let history = &test.drive.histories[10];
    let previous_write = history[history.len() - 2].data;
    test.drive.tamper(3, FoundData::Garbage);
    test.drive.tamper(10, previous_write);
    test.drive.tamper(11, FoundData::Zeros);
    test.drive.tamper(50, FoundData::Misplaced(512));

    let found = test.run_steps(2..3);
    assert_eq!(found.corrupt.listed, [Flaw { range: 1536..2048, belongs_at: None }]);
    assert_eq!(found.stale.listed, [Flaw { range: 5120..6144, belongs_at: None }]);
    assert_eq!(found.misplaced.listed, [Flaw { range: 25600..26112, belongs_at: Some(512) }]);
    assert_eq!(found.intact_bytes, 124 * 512);
}

#[test]
fn after_a_power_cut_only_the_writes_since_the_last_flush_may_be_missing() {
    // Of these ten writes, the first eight are flushed.
    let ten_writes = "do = 'sequential-write', block_size = '4k', bytes = '40KiB', flush_every = 4";
    let mut test = PlanOnDrive::new(&[FILL, ten_writes, POWER_CUT, VERIFY], 1);
    test.run_steps(0..1);
    let data_of_fill = test.drive.histories[0][1].data;
    test.run_steps(1..3);

    // The drive loses the last three writes, and also one sector of the fill.
    for sector in 56..80 {
        test.drive.tamper(sector, data_of_fill);
    }
    test.drive.tamper(100, FoundData::Zeros);

    let found = test.run_steps(3..4);
    let stale_ranges: Vec<_> = found.stale.listed.into_iter().map(|flaw| flaw.range).collect();
    assert_eq!(stale_ranges, [28672..32768, 51200..51712]);
    assert_eq!(found.unflushed_bytes, 8192);
}

#[test]
fn a_power_cut_does_not_excuse_misplaced_data() {
    let mut test = PlanOnDrive::new(&[FILL, POWER_CUT, VERIFY], 1);
    test.run_steps(0..2);
    test.drive.tamper(5, FoundData::Misplaced(0));

    assert_eq!(test.run_steps(2..3).misplaced.bytes, 512);
}

#[test]
fn only_random_writes_cost_memory_and_only_until_a_fill_or_a_purge_replaces_them() {
    let peak_bytes = |steps: &[&str]| {
        let test = PlanOnDrive::new(&[steps, &[VERIFY]].concat(), 1);
        test.ledger.peak_bytes(&test.tasks)
    };
    let sequential = "do = 'sequential-write', bytes = '9x', block_size = 512";
    let random = "do = 'random-write', bytes = '1x'";
    // The drive has 16 blocks of 4 KiB, and each needs 4 bytes.
    let random_layer_bytes = 16 * 4;

    assert_eq!(peak_bytes(&[FILL, sequential]), 0);
    assert_eq!(peak_bytes(&[random, FILL, random]), random_layer_bytes);
    assert_eq!(peak_bytes(&[random, FILL, random, POWER_CUT]), 2 * random_layer_bytes);
    assert_eq!(peak_bytes(&[random, "do = 'purge'", FILL]), 0);
}

const WRITING_STEPS: &[&str] = &[
    "do = 'fill'",
    "do = 'fill', data = 'zeros'",
    "do = 'sequential-write', bytes = '0.6x'",
    "do = 'sequential-write', bytes = '2.3x'",
    "do = 'sequential-mixed', bytes = '3x', verify = true",
    "do = 'random-write', bytes = '1x', align = '8k'",
    "do = 'random-write', bytes = '1.5x', permutation = true",
    "do = 'random-mixed', bytes = '3x', verify = true",
];

const OTHER_STEPS: &[&str] =
    &[POWER_CUT, FLUSH, VERIFY, "do = 'trim', offset = '8KiB', span = '8KiB'"];

prop_compose! {
    fn any_writing_step()(
        kind in prop::sample::select(WRITING_STEPS),
        block_sectors in 1u32..=12,
        offset_pages in 0u32..8,
        depth in 1u32..=32,
        workers in 1u32..=3,
        flush_every in 0u32..5,
    ) -> String {
        let block_bytes = block_sectors * 512;
        let offset_kib = offset_pages * 4;
        format!(
            "{kind}, block_size = {block_bytes}, offset = '{offset_kib}KiB', span = '33KiB', \
             queue_depth = {depth}, workers = {workers}, flush_every = {flush_every}"
        )
    }
}

fn any_step() -> impl Strategy<Value = String> {
    prop_oneof![any_writing_step(), prop::sample::select(OTHER_STEPS).prop_map(str::to_owned)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn a_correct_drive_has_no_flaws_and_any_corrupted_sector_is_then_found(
        random_steps in prop::collection::vec(any_step(), 1..8),
        seed: u64,
        // The sectors before these may have been trimmed, and then cannot be checked.
        sector in 32..SECTORS,
    ) {
        let mut steps = vec![FILL, FLUSH];
        steps.extend(random_steps.iter().map(String::as_str));
        steps.extend([VERIFY, VERIFY]);
        let last_step = steps.len() - 1;
        let mut test = PlanOnDrive::new(&steps, seed);

        let found = test.run_steps(0..last_step);
        prop_assert_eq!(found.flawed_bytes(), 0, "{:?}", found);
        if !steps.contains(&POWER_CUT) {
            prop_assert_eq!(found.unflushed_bytes, 0);
        }

        test.drive.tamper(sector, FoundData::Garbage);
        let found = test.run_steps(last_step..steps.len());
        let start = sector as u64 * 512;
        let flaw = Flaw { range: start..start + 512, belongs_at: None };
        prop_assert_eq!(found.corrupt.listed, [flaw]);
    }
}
