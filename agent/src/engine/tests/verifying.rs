//! Tests of the engine and the ledger together, against a drive that does everything that a correct
//! drive is allowed to. It completes I/Os in any order, and at a power cut it may keep or lose any
//! write that was not flushed.

use std::io;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::drive::Drive;
use ssdrig_model::fixtures::{self, seeded};
use ssdrig_model::ledger::{LedgerRecord, Occasion};
use ssdrig_model::task::{Task, TaskAction, fit};
use ssdrig_model::verification::{Flaw, Verification};
use ssdrig_plan_compiler::fixtures::plan;

use super::mock::Observed;
use crate::engine::{
    self, Completion, Device, Io, Job, Op, WorkerSeed, Workload, regenerate_changes,
};
use crate::ledger::{Interruption, Ledger, LedgerSetup, StepEnd};
use crate::pattern::FoundData;
use crate::stop::Stop;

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
    lane: usize,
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
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        assert!(
            self.pending.iter().all(|other| other.lane != lane || !other.io.conflicts_with(io))
        );
        self.pending.push(SubmittedIo { lane, slot, io, sent_ns: self.now_ns });
    }

    fn reap(&mut self, _: u64, completions: &mut Vec<Completion>) -> io::Result<()> {
        self.now_ns += 1;
        if self.pending.is_empty() {
            return Ok(());
        }

        let chosen = self.rng.next_u64() as usize % self.pending.len();
        let SubmittedIo { lane, slot, io, sent_ns } = self.pending.swap_remove(chosen);
        match io.op {
            Op::Write { incompressible_bytes: 0, .. } => self.store(io, FoundData::Zeros),
            Op::Write { serial, .. } => self.store(io, FoundData::Written(serial)),
            Op::Trim => self.store(io, FoundData::Garbage),
            Op::Flush => self.flush(sent_ns),
            Op::Read | Op::Erase => {}
        }
        completions.push(Completion { lane, slot, result: Ok(io.bytes) });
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
    /// The ledger's durable form.
    record: LedgerRecord,
}

fn seed_of(step: u32, worker: usize) -> WorkerSeed {
    WorkerSeed { seed: 1, bay: 0, step, worker: worker as u32, trial: 0 }
}

impl PlanOnDrive {
    /// Takes the keys of each step. Any hook among the steps is a power cut.
    fn new(steps: &[&str], seed: u64) -> Self {
        let tables: Vec<_> = steps.iter().map(|keys| format!("{{ {keys} }}")).collect();
        let plan = plan(&format!("step = [{}]", tables.join(", ")));
        let drive = Drive { capacity_bytes: SECTORS as u64 * 512, ..fixtures::drive("a") };
        let tasks = fit(&plan, &drive, 0, 1).unwrap();

        let cuts_power = tasks.iter().any(|task| matches!(task.action, TaskAction::Hook(_)));
        let setup =
            LedgerSetup { cuts_power, trim_may_leave_garbage: true, ..LedgerSetup::default() };
        let mut ledger = Ledger::new(setup, 0, tasks.len());
        ledger.start_publishing(0);
        Self { drive: ReorderingDrive::new(seed), ledger, tasks, record: LedgerRecord::default() }
    }

    /// Runs the tasks with these indices, and returns the sum of what their reads found. Each stream
    /// of a step is a task of its own.
    fn run_steps(&mut self, indices: Range<usize>) -> Verification {
        let steps: Vec<u32> = indices.map(|index| index as u32).collect();
        let tasks = self.tasks.clone();
        let mut verification = Verification::default();
        for streams in steps.chunk_by(|_, next| tasks[*next as usize].runs_with_previous) {
            self.ledger.begin_step(streams, &tasks, 1, None);
            self.save(Occasion::BeforeChange);

            let mut jobs = Vec::new();
            for &step in streams {
                let task = &tasks[step as usize];
                for worker in 0..task.workers() {
                    let workload = Workload::new(&task.action, seed_of(step, worker), &self.ledger);
                    let tracker = self.ledger.tracker(step, task, worker);
                    jobs.push(Some(Job::new(
                        jobs.len(),
                        workload,
                        None,
                        tracker,
                        Duration::from_secs(1),
                    )));
                }
            }
            let mut observed = Observed::default();
            engine::run(&mut self.drive, jobs, &mut observed);
            for result in observed.results {
                verification.merge(result.measurement.verification.unwrap_or_default());
            }

            self.ledger.end_step(StepEnd { is_done: true, ..StepEnd::default() });
            if matches!(tasks[streams[0] as usize].action, TaskAction::Hook(_)) {
                self.ledger.cut_power();
                self.drive.cut_power();
            }
        }
        verification
    }

    fn save(&mut self, occasion: Occasion) {
        if let Some(update) = self.ledger.take_update(occasion) {
            self.record.apply(update, None);
        }
    }

    /// Replaces the ledger with one that is restored from its durable form, as it is now.
    fn restore_ledger(&mut self, interruption: Interruption) {
        let mut ledger =
            Ledger::restore(self.ledger.setup(), &self.record, &self.tasks, interruption).unwrap();
        ledger.allocate_restored_table(&self.tasks);
        for (task, mut rebuilder) in ledger.rebuilders(&self.tasks) {
            let seed = seed_of(rebuilder.layer().step, rebuilder.worker);
            regenerate_changes(&task, seed, &mut rebuilder, &Stop::default()).unwrap();
            assert!(rebuilder.is_faithful());
        }
        self.ledger = ledger;
    }

    /// Runs the plan's last step, which must be a `verify`.
    fn verify(&mut self) -> Verification {
        self.run_steps(self.tasks.len() - 1..self.tasks.len())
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
        test.ledger.setup().peak_bytes(&test.tasks)
    };
    let sequential = "do = 'sequential-write', bytes = '9x', block_size = 512";
    let random = "do = 'random-write', bytes = '1x'";
    // The drive has 16 blocks of 4 KiB, and each needs 4 bytes.
    let random_layer_bytes = 16 * 4;

    assert_eq!(peak_bytes(&[FILL, sequential]), 0);
    assert_eq!(peak_bytes(&[random, FILL, random]), random_layer_bytes);
    assert_eq!(peak_bytes(&[random, random, random]), random_layer_bytes);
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

/// Steps that have several block sizes, TRIMs among their writes, or several streams.
const MIXED_STEPS: &[&str] = &[
    "do = 'random-write', bytes = '2x', block_size = { 512B = 1, 4KiB = 2, 6KiB = 1 }, workers = 2",
    "do = 'random-mixed', bytes = '3x', block_size = { 1KiB = 1, 8KiB = 1 }, verify = true, flush_every = 3",
    "do = 'sequential-write', bytes = '1.7x', block_size = { 1KiB = 1, 3KiB = 1 }, queue_depth = 8",
    "do = 'random-mixed', bytes = '2x', reads = '30%', trims = '30%', span = '16KiB', block_size = '2KiB', \
     verify = true, queue_depth = 8",
    "name = 's', stream = [{ do = 'random-write', bytes = '2x', span = '32KiB', flush_every = 2 }, \
     { do = 'sequential-write', bytes = '1x', block_size = '1KiB', offset = '32KiB' }]",
    "name = 's', stream = [{ do = 'random-write', bytes = '2x', block_size = '1KiB' }, \
     { do = 'sequential-write', bytes = '1.2x', block_size = '4KiB' }, \
     { do = 'random-read', bytes = '1x', verify = true }]",
];

fn any_step() -> impl Strategy<Value = String> {
    let one_of = |steps| prop::sample::select(steps).prop_map(str::to_owned);
    prop_oneof![any_writing_step(), one_of(MIXED_STEPS), one_of(OTHER_STEPS)]
}

/// Returns a plan that fills and flushes the drive, does the `steps`, and ends with a `verify`.
fn plan_around(steps: &[String], seed: u64) -> PlanOnDrive {
    let named: Vec<String> =
        (0..).zip(steps).map(|(index, step)| step.replace("'s'", &format!("'s{index}'"))).collect();
    let mut all = vec![FILL, FLUSH];
    all.extend(named.iter().map(String::as_str));
    all.push(VERIFY);
    PlanOnDrive::new(&all, seed)
}

/// Corrupts one `sector`, and checks that a `verify` finds just that.
fn assert_corruption_is_found(test: &mut PlanOnDrive, sector: usize) {
    test.drive.tamper(sector, FoundData::Garbage);
    let start = sector as u64 * 512;
    assert_eq!(
        test.verify().corrupt.listed,
        [Flaw { range: start..start + 512, belongs_at: None }]
    );
}

/// The sectors before these may have been trimmed, and then cannot be checked.
const UNTRIMMED_SECTORS: Range<usize> = 32..SECTORS;

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, ..seeded() })]

    #[test]
    fn a_correct_drive_has_no_flaws_and_any_corrupted_sector_is_then_found(
        steps in prop::collection::vec(any_step(), 1..8),
        seed: u64,
        sector in UNTRIMMED_SECTORS,
    ) {
        let mut test = plan_around(&steps, seed);

        let found = test.run_steps(0..test.tasks.len());
        prop_assert_eq!(found.flawed_bytes(), 0, "{:?}", found);
        if !steps.iter().any(|step| step == POWER_CUT) {
            prop_assert_eq!(found.unflushed_bytes, 0);
        }
        assert_corruption_is_found(&mut test, sector);
    }

    #[test]
    fn a_table_whose_units_are_larger_than_the_writes_raises_no_false_alarm(
        steps in prop::collection::vec(any_step(), 1..8),
        seed: u64,
    ) {
        let mut test = plan_around(&steps, seed);
        let setup = LedgerSetup { is_simulated: true, ..test.ledger.setup() };
        test.ledger = Ledger::new(setup, 0, test.tasks.len());
        test.ledger.start_publishing(0);

        let found = test.run_steps(0..test.tasks.len());
        prop_assert_eq!(found.flawed_bytes(), 0, "{:?}", found);
        test.save(Occasion::End(SystemTime::UNIX_EPOCH));
        test.restore_ledger(Interruption::PowerKept);
        let found = test.verify();
        prop_assert_eq!(found.flawed_bytes(), 0, "afterwards: {:?}", found);
    }

    #[test]
    fn a_restored_ledger_finds_what_the_original_finds(
        steps in prop::collection::vec(any_step(), 1..6),
        seed: u64,
        sector in UNTRIMMED_SECTORS,
    ) {
        let mut test = plan_around(&steps, seed);
        test.run_steps(0..test.tasks.len() - 1);
        // The drive loses a sector's unflushed writes, although its power is not cut.
        let oldest = test.drive.histories[sector][0].data;
        test.drive.tamper(sector, oldest);
        let in_run = test.verify();

        test.save(Occasion::End(SystemTime::UNIX_EPOCH));
        test.restore_ledger(Interruption::PowerKept);
        let afterwards = test.verify();
        prop_assert_eq!(afterwards.stale, in_run.stale);
        prop_assert_eq!(afterwards.corrupt, in_run.corrupt);
        prop_assert_eq!(afterwards.intact_bytes, in_run.intact_bytes);
    }

    #[test]
    fn a_crash_and_a_power_cut_in_the_last_step_are_never_blamed_on_the_drive(
        steps in prop::collection::vec(any_step(), 1..6),
        seed: u64,
        sector in UNTRIMMED_SECTORS,
    ) {
        let mut test = plan_around(&steps, seed);
        // The record has only what was saved before the last step began.
        test.run_steps(0..test.tasks.len() - 1);
        test.drive.cut_power();
        test.restore_ledger(Interruption::PowerMayHaveBeenCut);

        let found = test.verify();
        prop_assert_eq!(found.flawed_bytes(), 0, "{:?}", found);
        // Where the step that crashed has TRIMs, garbage proves nothing.
        if !steps.last().unwrap().contains("trims") {
            assert_corruption_is_found(&mut test, sector);
        }
    }
}
