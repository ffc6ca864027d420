//! The durable form of a drive's *ledger*, which says what data each address must hold.
//!
//! A step's I/Os all follow from the run's seed. So the record lists no addresses. It only says how
//! far each worker of each step got, and an agent generates the addresses again when it needs them.
//! That keeps the record to a few dozen bytes for each worker and step, whatever the drive's size.
//! It travels in the run's events, and so reaches the store, its backups and any other machine.
//!
//! A *change* is a write or a TRIM. A *bay* is a drive's position in a run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

/// What a run has done to one drive or striped volume, since it last erased it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LedgerRecord {
    pub head: LedgerHead,
    /// A layer for each step that changed the drive, oldest first.
    pub layers: Vec<LayerRecord>,
    /// When the attempt last used the drive, by the test machine's clock. This is set once the
    /// attempt has ended, and every step that it began is known to be in the record.
    pub ended: Option<SystemTime>,
    /// Whether an update is missing, so that the layers cannot be trusted.
    pub has_gap: bool,
    /// When the attempt that began this record was started, by the clock that orders the runs.
    pub started: Option<SystemTime>,
}

/// The part of a [`LedgerRecord`] that belongs to no step.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LedgerHead {
    /// The random number that sets this run's data apart from all other data.
    pub nonce: u64,
    /// When the latest attempt began, by the test machine's clock, in milliseconds since the Unix epoch.
    pub began_unix_ms: u64,
    /// The marks of the data that earlier runs on the same machine left on the drive.
    pub earlier_data: Vec<DataMark>,
    /// The number in the serials of the first layer's writes. Each later layer has the next one.
    pub first_layer_number: u32,
    /// How many drives the addresses are striped over, which is 1 for a plain drive.
    pub stripe_members: u32,
    /// A text that stays the same only for as long as the drive cannot have lost power.
    pub attachment: String,
    /// A text that changes whenever anything writes to the drive, as it was when the attempt ended.
    /// An attempt that crashed has none.
    pub write_mark: Option<String>,
    /// How far into its span each coming step with `carry_on` begins, by the step's number.
    pub carried_bytes: BTreeMap<u32, u64>,
}

/// What is needed to recognise the data of one run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DataMark {
    pub nonce: u64,
    /// The run's writes all have lower serial numbers than this.
    pub serial_limit: u64,
}

/// How far one step, or one stream of a step, got in changing the drive.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LayerRecord {
    pub step: u32,
    /// The addresses that the step may have changed.
    pub range: Range<u64>,
    /// Whether the step's writes can be checked. If not, its range may hold anything.
    pub is_tracked: bool,
    /// Where in its span a sequential step with `carry_on` began.
    pub earlier_bytes: u64,
    /// How far earlier attempts had got, if this one went on from there.
    pub resumption: Option<Resumption>,
    /// How long the step has run in this attempt.
    pub elapsed: Duration,
    /// Whether the workers' counts are final. If not, the step may have gone on a little further.
    pub has_ended: bool,
    pub fate: Fate,
    pub workers: Vec<WorkerRecord>,
}

/// What has become of the writes that a layer's own workers did not make durable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Fate {
    /// The drive must hold them now, but could lose them in a power cut.
    #[default]
    Pending,
    /// A later flush made them durable.
    Flushed,
    /// The power was cut first, so the drive may have lost them.
    AtRisk,
}

/// How far one worker of a layer got. Its changes are counted in the order in which it sent them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct WorkerRecord {
    /// How much of its share of the step the worker has finished. The unit is bytes if the step has
    /// several block sizes, and otherwise I/Os.
    pub done: u64,
    pub sent: u64,
    /// This many changes, from the first, have all completed.
    pub completed: u64,
    /// This many changes, from the first, are all durable.
    pub durable: u64,
    /// A hash of the changes that were sent, which proves that they were generated again correctly.
    pub digest: u64,
    pub warmup_end: Option<WarmupEnd>,
}

/// Where a worker was in its sequence of I/Os when its warm-up ended. Some sequences start again
/// there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WarmupEnd {
    /// How many I/Os the worker had generated.
    pub drawn_ios: u64,
    /// Whether the last of those had yet to be sent.
    pub is_last_unsent: bool,
}

/// How much of a step its earlier attempts have done.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Resumption {
    /// How many times the step has been resumed, including this time.
    pub count: u32,
    pub elapsed: Duration,
    /// For each worker, the sum of its [`done`](WorkerRecord::done) in those attempts.
    pub done: Vec<u64>,
}

/// A change to the record of one bay.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LedgerUpdate {
    pub bay: u32,
    pub occasion: Occasion,
    /// The new head, if it has changed.
    pub head: Option<LedgerHead>,
    /// How many of the record's layers stay as they are. `None` keeps them all.
    pub kept_layers: Option<u32>,
    /// The layers that replace the others.
    pub layers: Vec<LayerRecord>,
}

/// Why a [`LedgerUpdate`] is made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The update says what has happened. Losing it would only lose some progress.
    Progress,
    /// The update says what is about to happen, and must be durable before that does.
    BeforeChange,
    /// The update says that this step has read wrong data. The step goes on, so a crash would
    /// otherwise leave no sign of that.
    WrongData(u32),
    /// The update is the attempt's last. The attempt last used the drive at this time.
    End(SystemTime),
}

impl LedgerUpdate {
    /// Returns an update that only tells of its `occasion`.
    pub fn without_changes(bay: u32, occasion: Occasion) -> Self {
        Self { bay, occasion, head: None, kept_layers: None, layers: Vec::new() }
    }
}

impl LedgerRecord {
    /// Applies an update from an attempt that was `started` at this time.
    pub fn apply(&mut self, update: LedgerUpdate, started: Option<SystemTime>) {
        if matches!(update.occasion, Occasion::WrongData(_)) {
            return;
        }
        if let Some(head) = update.head {
            if head.nonce != self.head.nonce {
                self.started = started;
            }
            self.head = head;
        }
        match update.kept_layers.map(|count| count as usize) {
            None => {}
            Some(0) => {
                self.layers.clear();
                self.has_gap = false;
            }
            Some(count) => {
                self.has_gap |= count > self.layers.len();
                self.layers.truncate(count);
            }
        }
        self.layers.extend(update.layers);
        self.ended = if let Occasion::End(at) = update.occasion { Some(at) } else { None };
    }

    /// Whether the record is known to have everything that the run did to the drive.
    pub fn is_whole(&self) -> bool {
        self.ended.is_some() && !self.has_gap
    }

    /// Whether the record has any writes that can be checked.
    pub fn has_data_to_check(&self) -> bool {
        self.layers.iter().any(|layer| layer.is_tracked)
    }

    /// Returns how much of `step` is done, if it is what the run was last doing. `streams` has the
    /// numbers of the steps that run at the same time as it, and its own.
    pub fn resumption_of(&self, step: u32, streams: &Range<u32>) -> Option<Resumption> {
        let latest = self.layers.iter().rev().take_while(|layer| streams.contains(&layer.step));
        let layer = latest.take(streams.len()).find(|layer| layer.step == step)?;

        let mut resumption = layer.resumption.clone().unwrap_or_default();
        resumption.count += 1;
        resumption.elapsed += layer.elapsed;
        resumption.done.resize(layer.workers.len(), 0);
        for (done, worker) in resumption.done.iter_mut().zip(&layer.workers) {
            *done += worker.done;
        }
        Some(resumption)
    }
}
