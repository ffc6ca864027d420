//! The ledger and the engine against a drive that does all that a sound one may: it answers in any
//! order, and at a power cut keeps any of the writes that were not flushed.

use std::io;
use std::time::Duration;

use proptest::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::drive::Drive;
use ssdrig_model::fixtures::{self, seeded};
use ssdrig_model::measurement::Measurement;
use ssdrig_model::task::fit;
use ssdrig_plan_compiler::fixtures::plan;

use super::*;
use crate::engine::{self, Completion, Device, Io, Job, Op, Seeding, Workload};

const SECTORS: usize = 128;

struct Disk {
    /// What each sector has held since it was last flushed, oldest first, with when that was written.
    sectors: Vec<Vec<(u64, Found)>>,
    /// Each with its slot, and when it was sent.
    pending: Vec<(usize, Io, u64)>,
    now_ns: u64,
    rng: Xoshiro256PlusPlus,
}

struct Rig {
    disk: Disk,
    ledger: Ledger,
    tasks: Vec<Task>,
}

impl Device for Disk {
    fn submit(&mut self, _: usize, slot: usize, io: Io) {
        assert!(self.pending.iter().all(|(_, other, _)| !other.clashes_with(io)));
        self.pending.push((slot, io, self.now_ns));
    }

    fn reap(&mut self, _: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        self.now_ns += 1;
        if self.pending.is_empty() {
            return Ok(());
        }
        let (slot, io, sent_ns) =
            self.pending.swap_remove(self.rng.next_u64() as usize % self.pending.len());
        let sectors = &mut self.sectors[io.offset as usize / 512..io.range().end as usize / 512];
        let mut put =
            |found| sectors.iter_mut().for_each(|history| history.push((self.now_ns, found)));
        match io.op {
            Op::Write { live_bytes: 0, .. } => put(Found::Zeros),
            Op::Write { serial, .. } => put(Found::Written(serial)),
            Op::Trim => put(Found::Garbage),
            Op::Flush => self.sectors.iter_mut().for_each(|history| {
                history
                    .drain(..history.iter().rposition(|(at_ns, _)| *at_ns <= sent_ns).unwrap_or(0));
            }),
            Op::Read | Op::Erase => {}
        }
        done.push(Completion { lane: 0, slot, result: Ok(io.bytes) });
        Ok(())
    }

    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn inspect(&mut self, _: usize, _: usize, io: Io, tell: &mut dyn FnMut(Range<u64>, Found)) {
        let mut start = io.offset;
        for same in self.sectors[start as usize / 512..io.range().end as usize / 512]
            .chunk_by(|a, b| a.last().unwrap().1 == b.last().unwrap().1)
        {
            let end = start + same.len() as u64 * 512;
            tell(std::mem::replace(&mut start, end)..end, same[0].last().unwrap().1);
        }
    }
}

impl Rig {
    fn new(steps: &[impl AsRef<str>], seed: u64) -> Self {
        let steps: Vec<_> = steps.iter().map(|keys| format!("{{ {} }}", keys.as_ref())).collect();
        let drive = Drive { capacity_bytes: SECTORS as u64 * 512, ..fixtures::drive("a") };
        let tasks = fit(&plan(&format!("step = [{}]", steps.join(", "))), &drive, 0, 1).unwrap();
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let disk = Disk {
            sectors: vec![vec![(0, Found::Garbage)]; SECTORS],
            pending: vec![],
            now_ns: 0,
            rng,
        };
        Self {
            disk,
            ledger: Ledger::new(tasks.iter().any(|it| matches!(it.work, Work::Hook(_)))),
            tasks,
        }
    }

    /// Does some steps, of which a hook is a power cut. Returns all that they found.
    fn run(&mut self, steps: Range<usize>) -> Verification {
        let mut all = Verification::default();
        for (step, task) in (0..).zip(&self.tasks).take(steps.end).skip(steps.start) {
            self.ledger.begin(step, task, 1, false);
            if let Work::Hook(_) = task.work {
                self.ledger.cut_power();
                for history in &mut self.disk.sectors {
                    *history = vec![history[self.disk.rng.next_u64() as usize % history.len()]];
                }
            }
            for worker in 0..task.load().map_or(1, |load| load.options.workers) {
                let workload = Workload::new(
                    &task.work,
                    Seeding { seed: 1, bay: 0, step, worker },
                    &self.ledger,
                );
                let job =
                    Job::new(0, workload, None, self.ledger.tracker(task), Duration::from_secs(1));
                let mut measurement = Measurement::default();
                engine::drive(&mut self.disk, vec![Some(job)], &mut measurement);
                all.merge(measurement.verification.unwrap_or_default());
            }
        }
        all
    }

    fn plant(&mut self, sector: usize, found: Found) {
        self.disk.sectors[sector] = vec![(0, found)];
    }
}

const CUT: &str = "do = 'hook', hook = 'cut'";

#[test]
fn corrupt_stale_and_misplaced_sectors_are_told_apart() {
    let mut rig =
        Rig::new(&["do = 'fill'", "do = 'random-write', bytes = '20x'", "do = 'verify'"], 1);
    rig.run(0..2);
    let earlier =
        |sector: usize, back: usize| rig.disk.sectors[sector].iter().rev().nth(back).unwrap().1;
    for (sector, found) in
        [(3, Found::Garbage), (10, earlier(10, 1)), (11, Found::Zeros), (50, Found::Misplaced(512))]
    {
        rig.plant(sector, found);
    }
    let found = rig.run(2..3);
    assert_eq!(found.corrupt.listed, [Flaw { range: 1536..2048, belongs_at: None }]);
    assert_eq!(found.stale.listed, [Flaw { range: 5120..6144, belongs_at: None }]);
    assert_eq!(found.misplaced.listed, [Flaw { range: 25600..26112, belongs_at: Some(512) }]);
    assert_eq!(found.intact_bytes, 124 * 512);
}

#[test]
fn after_a_power_cut_only_the_writes_since_the_last_flush_may_be_missing() {
    let write = "do = 'sequential-write', block_size = '4k', bytes = '40KiB', flush_every = 4";
    let mut rig = Rig::new(&["do = 'fill'", write, CUT, "do = 'verify'"], 1);
    rig.run(0..1);
    let filled = rig.disk.sectors[0][1].1;
    rig.run(1..3);
    (56..80).for_each(|sector| rig.plant(sector, filled));
    rig.plant(100, Found::Zeros);
    let found = rig.run(3..4);
    assert_eq!(
        Vec::from_iter(found.stale.listed.into_iter().map(|it| it.range)),
        [28672..32768, 51200..51712]
    );
    assert_eq!(found.unflushed_bytes, 8192);
}

#[test]
fn a_power_cut_does_not_excuse_misplaced_data() {
    let mut rig = Rig::new(&["do = 'fill'", CUT, "do = 'verify'"], 1);
    rig.run(0..2);
    rig.plant(5, Found::Misplaced(0));
    assert_eq!(rig.run(2..3).misplaced.bytes, 512);
}

#[test]
fn only_random_overwrites_cost_memory_and_only_until_they_are_buried() {
    let peak = |steps: &[&str]| {
        let rig = Rig::new(&[steps, &["do = 'verify'"]].concat(), 1);
        rig.ledger.peak_bytes(&rig.tasks)
    };
    let (fill, random) = ("do = 'fill'", "do = 'random-write', bytes = '1x'");
    assert_eq!(peak(&[fill, "do = 'sequential-write', bytes = '9x', block_size = 512"]), 0);
    assert_eq!(
        [peak(&[random, fill, random]), peak(&[random, fill, random, CUT])],
        [16 * 4, 2 * 16 * 4]
    );
    assert_eq!(peak(&[random, "do = 'purge'", fill]), 0);
}

fn any_step() -> impl Strategy<Value = String> {
    let kinds = prop::sample::select(
        &[
            "do = 'fill'",
            "do = 'fill', data = 'zeros'",
            "do = 'sequential-write', bytes = '0.6x'",
            "do = 'sequential-write', bytes = '2.3x'",
            "do = 'sequential-mixed', bytes = '3x', verify = true",
            "do = 'random-write', bytes = '1x', align = '8k'",
            "do = 'random-write', bytes = '1.5x', permutation = true",
            "do = 'random-mixed', bytes = '3x', verify = true",
        ][..],
    );
    let write = (kinds, 1u32..=12, 0u32..8, 1u32..=32, 1u32..=3, 0u32..5).prop_map(|(kind, sectors, offset, depth, workers, flush)| {
        let (block, offset) = (sectors * 512, offset * 4);
        format!("{kind}, block_size = {block}, offset = '{offset}KiB', span = '33KiB', queue_depth = {depth}, workers = {workers}, flush_every = {flush}")
    });
    let other = prop::sample::select(
        &[CUT, "do = 'flush'", "do = 'verify'", "do = 'trim', offset = '8KiB', span = '8KiB'"][..],
    );
    prop_oneof![write, other.prop_map(str::to_owned)]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn a_sound_drive_raises_no_alarm_and_then_any_spoilt_sector_does(
        steps in prop::collection::vec(any_step(), 1..8),
        seed: u64,
        sector in 32..SECTORS,
    ) {
        let first = ["do = 'fill'", "do = 'flush'"].map(str::to_owned);
        let steps = [&first[..], &steps, &["do = 'verify'", "do = 'verify'"].map(str::to_owned)].concat();
        let mut rig = Rig::new(&steps, seed);
        let found = rig.run(0..steps.len() - 1);
        prop_assert_eq!(found.flawed_bytes(), 0, "{:?}", found);
        prop_assert!(found.unflushed_bytes == 0 || steps.iter().any(|it| it == CUT));

        rig.plant(sector, Found::Garbage);
        let found = rig.run(steps.len() - 1..steps.len());
        let start = sector as u64 * 512;
        prop_assert_eq!(found.corrupt.listed, [Flaw { range: start..start + 512, belongs_at: None }]);
    }
}
