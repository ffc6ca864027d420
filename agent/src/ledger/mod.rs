//! The ledger records the write that each address of a drive must hold. Data that is read back is
//! checked against it.
//!
//! The ledger needs no checksums, because each sector's [data](crate::pattern) says which write it
//! came from. Each step that changes the drive adds a [`Layer`]. A step that writes in order needs
//! only its counts. The changes (writes and TRIMs) of all other steps go into one [`Table`].
//!
//! | file | what it does |
//! |---|---|
//! | `layer.rs`, `table.rs` | hold what is known |
//! | `entering.rs` | enters a change in the table |
//! | `tracker.rs` | connects a worker to the ledger |
//! | `check.rs` | decides whether the data that was read is right |
//! | `layout.rs` | decides which steps need the table, and how much memory that takes |
//! | `record.rs` | keeps the ledger's durable form, and restores a ledger from it |

mod check;
mod entering;
mod layer;
mod layout;
mod record;
mod table;
mod tracker;

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use ssdrig_model::ledger::{DataMark, Fate, LayerRecord, LedgerHead, WorkerRecord};
use ssdrig_model::task::{Load, Task, TaskAction};

use self::layer::{Changes, Layer, Lookup, most_trimmed_bytes};
use self::layout::Checked;
use self::record::Publisher;
pub(crate) use self::record::{Interruption, Rebuilder};
use self::table::Table;
pub(crate) use self::tracker::IoTracker;
use crate::operation::first_serial;
use crate::pattern::FoundData;

const NOT_POISONED: &str = "no worker panics while it holds a lock of the ledger";

/// What each address of one drive, or of one striped volume, must hold.
///
/// # Calling contract
///
/// Before each step, call [`begin_step`](Self::begin_step). Then get a [`tracker`](Self::tracker)
/// for each worker, which records that worker's changes and checks its reads. When the workers have
/// ended, call [`end_step`](Self::end_step). After that, call [`cut_power`](Self::cut_power) if the
/// step cut the drive's power, and [`forget`](Self::forget) if another program may have written to
/// the drive.
///
/// # Invariants
///
/// 1. The layers are in the order in which their steps ran, and no two have the same number.
/// 2. Only the running step's layers change, apart from their fates.
/// 3. No two workers of one layer change the same address, and no worker has two overlapping
///    changes in flight. So a layer's changes to an address have one order, which its seed decides.
/// 4. Every change is in the ledger before it is sent.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    setup: LedgerSetup,
    head: LedgerHead,
    /// The layers, oldest first.
    layers: Vec<Layer>,
    /// The indices of the layers that an address is looked up in, apart from those in the table.
    computed_layers: Vec<usize>,
    /// The indices of the layers whose steps were ended by a crash, and so may have made changes
    /// that are not on record.
    broken_layers: Vec<usize>,
    /// How many layers there were when a `verify` step last read the drive.
    verified_layers: usize,
    table: Option<Table>,
    running: Option<RunningStep>,
    /// How much wrong data was found that some other run of ssdrig wrote.
    unknown_run_bytes: AtomicU64,
    /// How much of what the running step has read went unchecked, because a step that crashed may
    /// have trimmed it.
    maybe_trimmed_bytes: AtomicU64,
    /// What keeps the durable form up to date, if the ledger has one.
    publisher: Option<Publisher>,
}

/// What a ledger must know about its drive, its plan and its machine.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LedgerSetup {
    pub sector_bytes: u64,
    /// Whether the drive is simulated. The simulator remembers only one write for each 4 KiB.
    pub is_simulated: bool,
    /// Whether a trimmed sector may read as anything at all, as it may on ATA and SCSI drives.
    pub trim_may_leave_garbage: bool,
    /// Whether the plan ever cuts the drive's power. A cut can bring back data that was overwritten.
    pub cuts_power: bool,
    /// How much memory the ledgers of a run may take.
    pub spare_memory_bytes: u64,
}

impl Default for LedgerSetup {
    fn default() -> Self {
        Self {
            sector_bytes: 512,
            is_simulated: false,
            trim_may_leave_garbage: false,
            cuts_power: false,
            spare_memory_bytes: u64::MAX,
        }
    }
}

/// The step that has begun, and not ended.
#[derive(Debug)]
struct RunningStep {
    /// The index of its first layer. All the later layers are its too.
    first_layer: usize,
    /// For each of its layers, the counts that each worker has last published.
    counts: Vec<Mutex<Vec<WorkerRecord>>>,
    write_cache: Option<bool>,
    /// Whether the step does nothing but flush the drive.
    is_flush: bool,
    is_verify_pass: bool,
    /// Whether a worker has completed a flush, which covers the writes of all earlier steps.
    has_flushed: AtomicBool,
}

/// The moment from which a step's writes must survive a power cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Durability {
    /// The write is a sync write, or the drive's write cache is off, so it is durable as soon as it
    /// completes.
    OnCompletion,
    /// The write cache is on, or may be, so a write is durable only once a flush has covered it.
    AfterFlush,
}

/// How a step ended, for [`Ledger::end_step`].
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct StepEnd {
    pub is_done: bool,
    /// How long the step was measured. This matters only for a step that can be resumed.
    pub elapsed: Duration,
}

impl Ledger {
    /// Makes the empty ledger of a plan that has `step_count` steps. `nonce` is that of the data.
    pub fn new(setup: LedgerSetup, nonce: u64, step_count: usize) -> Self {
        // The writes of a step that is not tracked have serials that begin with the step's number.
        let head =
            LedgerHead { nonce, first_layer_number: step_count as u32, ..LedgerHead::default() };
        Self { setup, head, ..Self::default() }
    }

    /// Records that these `steps` are about to run at the same time, on a volume of `stripe_members`
    /// drives, which is 1 for a plain drive. `tasks` has all of the plan's steps, as fitted to the
    /// drive. `write_cache` says whether the drive's cache is on, if that is known.
    pub fn begin_step(
        &mut self,
        steps: &[u32],
        tasks: &[Task],
        stripe_members: u32,
        write_cache: Option<bool>,
    ) {
        assert!(self.running.is_none(), "a step ends before the next begins");
        self.maybe_trimmed_bytes.store(0, Relaxed);
        let first_task = &tasks[steps[0] as usize];
        let mut changing: Vec<_> =
            steps.iter().map(|step| (*step, &tasks[*step as usize])).collect();
        changing.retain(|(_, task)| {
            task.changes_data() && !matches!(task.action, TaskAction::Erase { .. })
        });
        // A stream that cannot be checked may have written last, so its layer goes on top.
        changing.sort_by_key(|(_, task)| !task.needs_ledger);

        // With another number of members, each address lies somewhere else on the drives.
        let is_restriped = stripe_members != self.head.stripe_members;
        let has_nothing_to_keep = !changing.is_empty() && !self.has_data_to_check();
        if first_task.is_purge || is_restriped || has_nothing_to_keep {
            self.forget();
        }
        if is_restriped {
            self.change_head(|head| head.stripe_members = stripe_members);
        }

        let first_layer = self.layers.len();
        let mut counts = Vec::new();
        for (step, task) in changing {
            let workers = vec![WorkerRecord::default(); task.workers()];
            counts.push(Mutex::new(workers.clone()));
            let load = task.load();
            let record = LayerRecord {
                step,
                range: task.changed_range(),
                is_tracked: task.needs_ledger && load.is_some(),
                earlier_bytes: load.map_or(0, |load| load.earlier_bytes),
                resumption: load.and_then(|load| load.resumption.clone()),
                workers,
                ..LayerRecord::default()
            };
            self.add_layer(record, task, first_layer, Checked::InThisRun);
        }
        self.mark_changed_from(first_layer);
        self.allocate_table(tasks, steps[0], Checked::InThisRun);

        self.running = Some(RunningStep {
            first_layer,
            counts,
            write_cache,
            is_flush: first_task.action == TaskAction::Flush,
            is_verify_pass: first_task.load().is_some_and(Load::is_verify_pass),
            has_flushed: AtomicBool::new(false),
        });
    }

    fn add_layer(
        &mut self,
        record: LayerRecord,
        task: &Task,
        first_of_step: usize,
        checked: Checked,
    ) {
        let index = self.layers.len();
        let number = self.head.first_layer_number + index as u32;
        let mut layer = Layer { record, number, first_of_step, ..Layer::default() };
        if let Some(load) = task.load() {
            layer.cuts_power = load.options.power_cut.is_some();
            if layer.record.is_tracked {
                layer.lookup = self.setup.choose_lookup(task, load, checked);
                layer.fixed_data = FoundData::always_written_as(&load.data);
                layer.most_trimmed_bytes = most_trimmed_bytes(load);
                layer.shares_addresses = task.shares_addresses;
            }
        }
        if matches!(layer.lookup, Lookup::Unknown | Lookup::InOrder { .. }) {
            self.computed_layers.push(index);
        }
        self.layers.push(layer);
    }

    /// Returns a tracker for one `worker` of `step`, which must have just begun. Returns `None` if
    /// the ledger has no interest in what the worker does.
    pub fn tracker(&self, step: u32, task: &Task, worker: usize) -> Option<IoTracker<'_>> {
        let load = task.load()?;
        let layer = self.running_layers().find(|index| self.layers[*index].record.step == step);
        let is_recorded = task.needs_ledger || (task.can_resume && self.publisher.is_some());
        if !(load.options.verifies || is_recorded && layer.is_some()) {
            return None;
        }

        let is_cache_off =
            self.running.as_ref().is_some_and(|running| running.write_cache == Some(false));
        let durability = if load.options.syncs_writes || is_cache_off {
            Durability::OnCompletion
        } else {
            Durability::AfterFlush
        };
        Some(IoTracker::new(self, layer, worker, load, durability))
    }

    /// Returns the indices of the running step's layers.
    #[inline]
    fn running_layers(&self) -> Range<usize> {
        self.running.as_ref().map_or(0, |running| running.first_layer)
            ..self.running.as_ref().map_or(0, |_| self.layers.len())
    }

    fn set_running_counts(&self, layer_index: usize, worker: usize, counts: WorkerRecord) {
        let running = self.running.as_ref().expect("a tracker belongs to a running step");
        running.counts[layer_index - running.first_layer].lock().expect(NOT_POISONED)[worker] =
            counts;
    }

    fn record_flush_in_step(&self) {
        if let Some(running) = &self.running {
            running.has_flushed.store(true, Relaxed);
        }
    }

    /// Records that the running step's workers have ended. This does nothing if no step is running.
    pub fn end_step(&mut self, end: StepEnd) {
        let Some(running) = self.running.take() else { return };
        self.mark_changed_from(running.first_layer);
        for (layer, counts) in self.layers[running.first_layer..].iter_mut().zip(running.counts) {
            layer.record.workers = counts.into_inner().expect(NOT_POISONED);
            layer.record.elapsed = end.elapsed;
            layer.record.has_ended = true;
        }

        if running.has_flushed.into_inner() || (running.is_flush && end.is_done) {
            self.settle_layers(running.first_layer, Layer::flush);
        }
        if running.is_verify_pass {
            self.verified_layers = self.layers.len();
        }
        self.retire_covered_layers(self.setup.cuts_power);
    }

    /// Records that the running step has ended with a cut of the drive's power.
    pub fn end_step_with_power_cut(&mut self) {
        self.end_step(StepEnd::default());
        self.cut_power();
    }

    /// Records that the drive has completed a flush outside any step.
    pub fn flush(&mut self) {
        self.settle_layers(self.layers.len(), Layer::flush);
    }

    /// Records a power cut, in which the drive may lose any write that has not been flushed.
    pub fn cut_power(&mut self) {
        self.settle_layers(self.layers.len(), Layer::cut_power);
    }

    /// Returns whether a power cut could lose any write that can be checked.
    pub fn needs_flush(&self) -> bool {
        let mut tracked = self.layers.iter().filter(|layer| layer.record.is_tracked);
        tracked.any(|layer| layer.record.fate == Fate::Pending)
    }

    /// Decides the fate of those of the first `count` layers that have none yet.
    fn settle_layers(&mut self, count: usize, settle: fn(&mut Layer)) {
        let first_pending = self.first_pending_layer();
        if first_pending < count {
            self.mark_changed_from(first_pending);
            for layer in &mut self.layers[first_pending..count] {
                settle(layer);
            }
        }
    }

    /// A flush or a cut settles all the layers before it, so the pending layers are the newest.
    fn first_pending_layer(&self) -> usize {
        self.layers.partition_point(|layer| layer.record.fate != Fate::Pending)
    }

    /// Stops looking in the layers that a newer one has replaced, and frees the table if it has
    /// nothing else. Where there are `power_cuts`, only durable writes replace older ones.
    fn retire_covered_layers(&mut self, power_cuts: bool) {
        let replaces_all = |layer: &Layer| {
            layer.has_written_all(Changes::Safe)
                && !(power_cuts && layer.record.fate == Fate::Pending)
        };
        let newest_first = self.computed_layers.iter().rev();
        let Some(&fill) =
            newest_first.into_iter().find(|index| replaces_all(&self.layers[**index]))
        else {
            return;
        };

        let filled = self.layers[fill].record.range.clone();
        for layer in &mut self.layers[..fill] {
            let range = &layer.record.range;
            layer.is_covered |= filled.start <= range.start && range.end <= filled.end;
        }
        self.computed_layers.retain(|index| !self.layers[*index].is_covered);
        if !self.needs_table() {
            self.table = None;
        }
    }

    fn needs_table(&self) -> bool {
        self.layers.iter().any(|layer| matches!(layer.lookup, Lookup::Table) && !layer.is_covered)
    }

    /// Forgets all that the drive should hold, because it is about to be erased, or another program
    /// may write to it.
    pub fn forget(&mut self) {
        if self.has_data_to_check() {
            // A later write must never have the serial number of a forgotten one.
            let layer_count = self.layers.len() as u32;
            self.change_head(|head| head.first_layer_number += layer_count);
            self.mark_data_forgotten();
        }
        self.mark_changed_from(0);
        self.layers.clear();
        self.computed_layers.clear();
        self.broken_layers.clear();
        self.verified_layers = 0;
        self.table = None;
    }

    /// Returns whether any step's writes can be checked.
    pub fn has_data_to_check(&self) -> bool {
        self.layers.iter().any(|layer| layer.record.is_tracked)
    }

    pub fn setup(&self) -> LedgerSetup {
        self.setup
    }

    /// Returns the number of the last step that changed the drive.
    pub fn last_step(&self) -> Option<u32> {
        self.layers.last().map(|layer| layer.record.step)
    }

    /// Returns the mark of all the data that is written by the end of `step_count` more steps.
    pub fn data_mark(&self, step_count: usize) -> DataMark {
        let numbers =
            u64::from(self.head.first_layer_number) + (self.layers.len() + step_count) as u64;
        DataMark {
            nonce: self.head.nonce,
            serial_limit: (numbers + 1).saturating_mul(first_serial(1)),
        }
    }

    pub fn head(&self) -> &LedgerHead {
        &self.head
    }

    /// Returns how much of the wrong data so far was written by some other run of ssdrig, which is
    /// not known to have come before this one.
    pub fn unknown_run_bytes(&self) -> u64 {
        self.unknown_run_bytes.load(Relaxed)
    }

    /// Returns how much of what the last step read looked trimmed, if that is more than the TRIMs of
    /// the steps that crashed can explain. The step must have read each address only once.
    pub fn unexplained_trimmed_bytes(&self) -> Option<u64> {
        let explained: u64 =
            self.broken_layers.iter().map(|index| self.layers[*index].most_trimmed_bytes).sum();
        Some(self.maybe_trimmed_bytes.load(Relaxed)).filter(|bytes| *bytes > explained)
    }

    /// Returns the ranges within `span` that may have been written, and so are worth verifying.
    /// They are in order, and no two of them touch.
    pub fn written_extents(&self, span: &Range<u64>) -> Vec<Range<u64>> {
        let mut extents = Vec::new();
        let layers = self.layers.iter().filter(|layer| !layer.is_covered);
        for extent in layers.flat_map(Layer::written_extents) {
            let clipped = extent.start.max(span.start)..extent.end.min(span.end);
            if !clipped.is_empty() {
                extents.push(clipped);
            }
        }
        extents.sort_by_key(|extent| extent.start);

        let mut merged: Vec<Range<u64>> = Vec::new();
        for extent in extents {
            match merged.last_mut() {
                Some(last) if extent.start <= last.end => last.end = last.end.max(extent.end),
                _ => merged.push(extent),
            }
        }
        merged
    }
}
