//! Keeps the ledger's durable form up to date, and restores a ledger from it.
//!
//! The durable form is a [`LedgerRecord`], which the run's events build up. It has each worker's
//! counts, but no addresses. To restore the table, the caller generates each worker's changes
//! (writes and TRIMs) again from the run's seed, and passes them to a [`Rebuilder`].

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ssdrig_model::ledger::{Fate, LayerRecord, LedgerHead, LedgerRecord, LedgerUpdate, Occasion};
use ssdrig_model::task::{Load, Task, TaskAction};

use super::entering::Risk;
use super::layer::{Changes, Layer, Lookup};
use super::layout::Checked;
use super::tracker::add_to_digest;
use super::{Ledger, LedgerSetup, NOT_POISONED};
use crate::operation::{Io, Op};

/// A running step's counts are saved each time that it has run for this fraction longer. A crash
/// then loses at most this fraction of the step's progress, and a long step makes few events.
const CHECKPOINT_DIVISOR: u32 = 10;

const MIN_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(600);

/// Remembers what the durable form lacks.
#[derive(Debug)]
pub(super) struct Publisher {
    bay: u32,
    /// How many layers, from the first, the durable form has as they are.
    unchanged_layers: usize,
    has_new_head: bool,
    /// Whether the durable form has data to check that the ledger has forgotten.
    has_forgotten_data: bool,
    /// The time into the running step at which its counts are next saved.
    next_checkpoint: Mutex<Duration>,
}

/// What may have happened to a drive between the attempt that made a record and now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interruption {
    /// The drive has kept its power, so it must hold every write that completed.
    PowerKept,
    PowerMayHaveBeenCut,
}

/// Enters the changes of one worker of a restored layer in the table.
#[derive(Debug)]
pub(crate) struct Rebuilder<'a> {
    ledger: &'a Ledger,
    layer_index: usize,
    pub worker: usize,
    entered: u64,
    digest: u64,
}

impl Ledger {
    /// Gives the ledger a durable form, as that of the run's `bay`.
    pub fn start_publishing(&mut self, bay: u32) {
        self.publisher = Some(Publisher {
            bay,
            unchanged_layers: 0,
            has_new_head: true,
            has_forgotten_data: false,
            next_checkpoint: Mutex::default(),
        });
    }

    pub fn is_published(&self) -> bool {
        self.publisher.is_some()
    }

    pub fn change_head(&mut self, change: impl FnOnce(&mut LedgerHead)) {
        change(&mut self.head);
        if let Some(publisher) = &mut self.publisher {
            publisher.has_new_head = true;
        }
    }

    pub(super) fn mark_changed_from(&mut self, layer_index: usize) {
        if let Some(publisher) = &mut self.publisher {
            publisher.unchanged_layers = publisher.unchanged_layers.min(layer_index);
            publisher.next_checkpoint = Mutex::new(MIN_CHECKPOINT_INTERVAL);
        }
    }

    pub(super) fn mark_data_forgotten(&mut self) {
        if let Some(publisher) = &mut self.publisher {
            publisher.has_forgotten_data = true;
        }
    }

    /// Returns what must be durable before the drive is changed or loses its power, if anything
    /// must. Without it, a later check could blame the drive for what the run itself did.
    pub fn take_update_before_change(&mut self) -> Option<LedgerUpdate> {
        let publisher = self.publisher.as_ref()?;
        let has_news = publisher.unchanged_layers < self.layers.len() && self.has_data_to_check();
        if !has_news && !publisher.has_forgotten_data {
            return None;
        }
        self.take_update(Occasion::BeforeChange)
    }

    /// Returns all that the durable form lacks, or `None` if the ledger has no durable form.
    pub fn take_update(&mut self, occasion: Occasion) -> Option<LedgerUpdate> {
        let update = self.update_from(self.publisher.as_ref()?.unchanged_layers, occasion);
        let publisher = self.publisher.as_mut()?;
        publisher.unchanged_layers = self.layers.len();
        publisher.has_new_head = false;
        publisher.has_forgotten_data = false;
        update
    }

    /// Returns the counts of the running step, which has run for `elapsed`, if it is time to save
    /// them.
    pub fn checkpoint(&self, elapsed: Duration) -> Option<LedgerUpdate> {
        let publisher = self.publisher.as_ref()?;
        let running = self.running.as_ref()?;
        let mut next_checkpoint = publisher.next_checkpoint.lock().expect(NOT_POISONED);
        if running.counts.is_empty() || elapsed < *next_checkpoint {
            return None;
        }
        let interval = elapsed / CHECKPOINT_DIVISOR;
        *next_checkpoint =
            elapsed + interval.clamp(MIN_CHECKPOINT_INTERVAL, MAX_CHECKPOINT_INTERVAL);
        self.running_counts(elapsed)
    }

    /// Returns the counts of the running step, which has run for `elapsed`.
    pub fn running_counts(&self, elapsed: Duration) -> Option<LedgerUpdate> {
        let publisher = self.publisher.as_ref()?;
        let running = self.running.as_ref()?;
        let has_flushed = running.has_flushed.load(Relaxed);
        let first_changed =
            if has_flushed { self.first_pending_layer() } else { running.first_layer };
        let kept = first_changed.min(publisher.unchanged_layers);
        let mut update = self.update_from(kept, Occasion::Progress)?;
        let (earlier, own) = update.layers.split_at_mut(running.first_layer - kept);
        for (record, counts) in own.iter_mut().zip(&running.counts) {
            record.workers.clone_from(&counts.lock().expect(NOT_POISONED));
            record.elapsed = elapsed;
        }
        for record in earlier.iter_mut().filter(|record| record.fate == Fate::Pending) {
            record.fate = if has_flushed { Fate::Flushed } else { Fate::Pending };
        }
        Some(update)
    }

    fn update_from(&self, kept_layers: usize, occasion: Occasion) -> Option<LedgerUpdate> {
        let publisher = self.publisher.as_ref()?;
        Some(LedgerUpdate {
            bay: publisher.bay,
            occasion,
            head: if publisher.has_new_head { Some(self.head.clone()) } else { None },
            kept_layers: Some(kept_layers as u32),
            layers: self.layers[kept_layers..].iter().map(|layer| layer.record.clone()).collect(),
        })
    }

    /// Restores a ledger from the `record` of a plan whose steps are `tasks`. Its table is empty
    /// until the caller has fed each of its [`rebuilders`](Self::rebuilders). Fails if the record is
    /// not of those tasks.
    pub fn restore(
        setup: LedgerSetup,
        record: &LedgerRecord,
        tasks: &[Task],
        interruption: Interruption,
    ) -> Option<Self> {
        let mut ledger = Self { setup, head: record.head.clone(), ..Self::default() };
        let mut first_of_step = 0;
        let mut was_cut = interruption == Interruption::PowerMayHaveBeenCut;
        for (index, layer) in record.layers.iter().enumerate() {
            let task = task_of(layer, tasks)?;
            if layer.is_tracked && !layer.has_ended {
                ledger.broken_layers.push(index);
            }
            if index == 0
                || !are_streams_of_one_step(&record.layers[first_of_step..index], layer, tasks)
            {
                first_of_step = index;
            }
            ledger.add_layer(layer.clone(), &task, first_of_step, Checked::Afterwards);
            // A crash in a step that cuts the power may have come after the cut.
            was_cut |= !layer.has_ended && ledger.layers[index].cuts_power;
        }

        if was_cut {
            ledger.cut_power();
        } else {
            ledger.flush();
        }
        ledger.retire_covered_layers(true);
        Some(ledger)
    }

    /// Allocates the table of a restored ledger, whose plan's steps are `tasks`.
    pub fn allocate_restored_table(&mut self, tasks: &[Task]) {
        if let Some(step) = self.last_step() {
            self.allocate_table(tasks, step, Checked::Afterwards);
        }
    }

    /// Returns the memory that the table of a restored ledger will take.
    pub fn restored_table_bytes(&self, tasks: &[Task]) -> u64 {
        let Some(step) = self.last_step() else { return 0 };
        if !self.needs_table() {
            return 0;
        }
        let cuts_power = self.setup.cuts_power || self.layers.iter().any(Layer::is_at_risk);
        LedgerSetup { cuts_power, ..self.setup }.bytes_to_check_afterwards(tasks, step)
    }

    /// Returns a rebuilder for each worker whose changes the table of a restored ledger needs, in
    /// the order in which they must be fed. Each comes with its step's task, as that ran.
    pub fn rebuilders<'a>(
        &'a self,
        tasks: &'a [Task],
    ) -> impl Iterator<Item = (Task, Rebuilder<'a>)> {
        let is_needed = |layer: &Layer| matches!(layer.lookup, Lookup::Table) && !layer.is_covered;
        let layers = self.layers.iter().enumerate().filter(move |(_, layer)| is_needed(layer));
        layers.flat_map(move |(layer_index, layer)| {
            let task =
                task_of(&layer.record, tasks).expect("the ledger was restored from these tasks");
            (0..layer.record.workers.len()).map(move |worker| {
                (
                    task.clone(),
                    Rebuilder { ledger: self, layer_index, worker, entered: 0, digest: 0 },
                )
            })
        })
    }

    /// Records that a check has found every write on the drive, and that a flush has followed. No
    /// power cut so far has then lost anything.
    pub fn confirm_all_writes(&mut self) {
        self.mark_changed_from(0);
        for layer in &mut self.layers {
            layer.record.fate = Fate::Flushed;
        }
    }
}

/// Returns the task that made the layer of `record`, as it was when it ran.
fn task_of(record: &LayerRecord, tasks: &[Task]) -> Option<Task> {
    let mut task = tasks.get(record.step as usize)?.clone();
    if !record.is_tracked {
        return Some(task);
    }
    // The only purge that is tracked is an overwrite, which may have replaced a refused erase.
    if task.is_purge {
        task.action = TaskAction::Transfer(Load::zeros(record.range.clone()));
    }

    if let Some(resumption) = &record.resumption {
        task.resume_after(resumption.clone());
    }
    let TaskAction::Transfer(load) = &mut task.action else { return None };
    load.earlier_bytes = record.earlier_bytes;
    let is_same_load =
        load.range == record.range && load.options.workers as usize == record.workers.len();
    if is_same_load && task.needs_ledger { Some(task) } else { None }
}

/// Returns whether the layer `next` ran at the same time as the `earlier` ones, which did so too.
fn are_streams_of_one_step(earlier: &[LayerRecord], next: &LayerRecord, tasks: &[Task]) -> bool {
    let first_stream_of = |layer: &LayerRecord| {
        tasks[..=layer.step as usize].iter().rposition(|task| !task.runs_with_previous)
    };
    // A step that is resumed has a new layer for each of its streams.
    earlier
        .iter()
        .all(|layer| layer.step != next.step && first_stream_of(layer) == first_stream_of(next))
}

impl Rebuilder<'_> {
    pub fn layer(&self) -> &LayerRecord {
        &self.ledger.layers[self.layer_index].record
    }

    /// Returns whether all of the worker's changes have been entered.
    pub fn is_complete(&self) -> bool {
        self.entered == self.layer().workers[self.worker].sent
    }

    /// Returns whether the changes that were entered are those that the worker sent.
    pub fn is_faithful(&self) -> bool {
        self.is_complete() && self.digest == self.layer().workers[self.worker].digest
    }

    /// Enters the worker's next change.
    #[inline]
    pub fn enter(&mut self, mut io: Io) {
        let layer = &self.ledger.layers[self.layer_index];
        self.entered += 1;
        self.digest = add_to_digest(self.digest, io);
        if let Op::Write { serial, .. } = &mut io.op {
            *serial = layer.serial(self.worker, self.entered);
        }
        let is_safe = self.entered <= layer.count(self.worker, Changes::Safe);
        let risk = if is_safe { Risk::Durable } else { Risk::MayBeLost };
        self.ledger.enter_change(self.layer_index, io, risk);
    }
}
