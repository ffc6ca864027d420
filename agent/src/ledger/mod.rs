//! The ledger records the write that each address of a drive must hold. Data that is read back is
//! checked against it.
//!
//! The ledger needs no checksums, because each sector's [data](crate::pattern) says which write it
//! came from. Each step that changes the drive adds a [`Layer`]. An address must hold the latest
//! write of the newest layer that wrote to it. After a power cut, it may instead hold its last
//! durable write, or any later write.

mod layer;
mod tracker;

use std::ops::Range;

use ssdrig_model::task::{Load, Task, TaskAction};
use ssdrig_model::verification::Verification;

use self::layer::{Comparison, Layer};
pub(crate) use self::tracker::IoTracker;
use crate::pattern::FoundData;

/// What each address of one drive, or of one striped volume, must hold.
///
/// # Calling contract
///
/// Before each step, call [`begin_step`](Self::begin_step). Then get a [`tracker`](Self::tracker)
/// for each worker, which records that worker's writes and checks its reads. Call
/// [`cut_power`](Self::cut_power) for a hook (an external program that the plan runs) that cuts the
/// drive's power, and [`forget`](Self::forget) for one that writes to the drive. Once a step has
/// failed, the ledger must not be used again.
///
/// # Invariants
///
/// These are asserted where the ledger changes. Those that apply to each I/O are debug assertions.
///
/// 1. The layers are in the order of their steps, and a step has at most one. Each write's data is
///    marked with a serial number that includes its step, so no two layers share a serial number.
/// 2. Only the newest layer is written to, and only by the step that added it.
/// 3. A layer divides its range into blocks of equal size, and each write starts at one of them.
/// 4. In a sequential layer, the workers' shares cover the range with no gap or overlap, and each
///    worker writes the blocks of its share in order.
/// 5. Only a block that has been written can have unflushed writes, and a layer whose writes are
///    durable on completion has none.
/// 6. A flush covers only writes that have completed.
#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// The layers, oldest first.
    layers: Vec<Layer>,
    /// How many drives the layers' addresses are striped over.
    stripe_members: usize,
    power_cuts: PowerCuts,
}

/// Whether a plan ever cuts the drive's power.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum PowerCuts {
    #[default]
    Never,
    /// A cut can bring back data that was overwritten, so a layer must be kept even after a fill
    /// has covered it.
    Planned,
}

/// The moment from which a step's writes must survive a power cut.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Durability {
    /// The write is a sync write, or the drive's write cache is off, so it is durable as soon as it
    /// completes.
    OnCompletion,
    /// The write cache is on, or may be, so a write is durable only once a flush has covered it.
    AfterFlush,
}

impl Ledger {
    pub fn new(power_cuts: PowerCuts) -> Self {
        Self { power_cuts, ..Self::default() }
    }

    /// Returns the most memory that the ledger will need at any one time during `tasks`. A *task*
    /// is a step as fitted to one drive.
    pub fn peak_bytes(&self, tasks: &[Task]) -> u64 {
        let mut loads_with_layers: Vec<&Load> = Vec::new();
        let mut peak_bytes = 0;
        for task in tasks.iter().filter(|task| task.action.runs()) {
            loads_with_layers.retain(|load| self.keeps_layer(&load.range, task));
            if let Some(load) = task.load()
                && task.needs_ledger
                && load.writes()
            {
                loads_with_layers.push(load);
            }

            let bytes: u64 = loads_with_layers.iter().map(|load| Layer::memory_bytes(load)).sum();
            peak_bytes = peak_bytes.max(bytes);
        }
        peak_bytes
    }

    /// Returns whether an earlier layer over `range` is still needed once `task` has begun.
    fn keeps_layer(&self, range: &Range<u64>, task: &Task) -> bool {
        // No layer is needed if nothing will verify the present data, or if the task is a purge,
        // which resets the drive.
        if !task.needs_ledger || task.is_purge {
            return false;
        }
        let is_overwritten = task.load().is_some_and(|load| {
            load.is_fill() && load.range.start <= range.start && range.end <= load.range.end
        });
        !is_overwritten || self.power_cuts == PowerCuts::Planned
    }

    /// Records that `task` is about to run as `step`, on a volume of `stripe_members` drives, which
    /// is 1 for a plain drive.
    pub fn begin_step(
        &mut self,
        step: u32,
        task: &Task,
        stripe_members: usize,
        durability: Durability,
    ) {
        self.apply_last_steps_flush();

        // With another number of members, each address lies somewhere else on the drives.
        if stripe_members != self.stripe_members {
            self.stripe_members = stripe_members;
            self.layers.clear();
        }
        let mut layers = std::mem::take(&mut self.layers);
        layers.retain(|layer| self.keeps_layer(&layer.range, task));
        self.layers = layers;

        if !task.needs_ledger {
            return;
        }
        match &task.action {
            TaskAction::Transfer(load) if load.writes() => {
                self.add_layer(Layer::for_writes(step, load, durability));
            }
            TaskAction::Trim(range) => self.add_layer(Layer::for_trim(step, range.clone())),
            TaskAction::Flush => {
                for layer in &mut self.layers {
                    layer.flush();
                }
            }
            TaskAction::Transfer(_)
            | TaskAction::Erase { .. }
            | TaskAction::SelfTest(_)
            | TaskAction::Hook(_)
            | TaskAction::Idle(_) => {}
            TaskAction::Rounds | TaskAction::Skip | TaskAction::NotForThisBay => {}
        }
    }

    fn add_layer(&mut self, layer: Layer) {
        if let Some(newest) = self.layers.last() {
            assert!(newest.step < layer.step, "layers are added in the order of their steps");
        }
        self.layers.push(layer);
    }

    /// Returns a tracker for one worker of `task`, which must be the task that has just begun.
    /// Returns `None` if neither the task's writes nor its reads are verified.
    pub fn tracker(&self, task: &Task) -> Option<IoTracker<'_>> {
        let load = task.load()?;
        if !task.needs_ledger {
            return None;
        }

        if load.writes() {
            let layer = self.layers.last().expect("a step that writes has added a layer");
            assert!(layer.was_made_for(load), "a step writes only to its own layer");
            Some(IoTracker::new(self, Some(layer), load))
        } else if load.options.verifies {
            Some(IoTracker::new(self, None, load))
        } else {
            None
        }
    }

    /// Records a power cut, in which the drive may lose any write that has not been flushed.
    pub fn cut_power(&mut self) {
        self.apply_last_steps_flush();
        for layer in &mut self.layers {
            layer.cut_power();
        }
    }

    /// Forgets all that the drive should hold, because another program has written to it.
    pub fn forget(&mut self) {
        self.layers.clear();
    }

    /// Marks the earlier layers as flushed if the newest layer's step sent a flush. That step could
    /// not mark them itself, because its workers have only shared access to the ledger.
    fn apply_last_steps_flush(&mut self) {
        if let Some((newest, earlier)) = self.layers.split_last_mut()
            && newest.has_flushed()
        {
            for layer in earlier {
                layer.flush();
            }
        }
    }

    /// Returns the ranges within `span` that may have been written, and so are worth verifying.
    /// They are in order, and no two of them touch.
    pub fn written_extents(&self, span: &Range<u64>) -> Vec<Range<u64>> {
        let mut extents = Vec::new();
        for extent in self.layers.iter().flat_map(Layer::written_extents) {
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

    /// Checks what a read `found` in `range`, and adds the outcome to `verification`.
    fn check_read(&self, range: Range<u64>, found: FoundData, verification: &mut Verification) {
        // The range may cross the blocks of several layers, so it is checked a piece at a time.
        let mut start = range.start;
        while start < range.end {
            let PieceCheck { end, comparison, may_have_lost_writes } =
                self.check_piece(start..range.end, found);
            let is_wrong = comparison == Comparison::Wrong;

            // A lost write never explains data that belongs at another address.
            if let FoundData::Misplaced(written_at) = found
                && (is_wrong || may_have_lost_writes)
            {
                let misplaced = FoundData::Misplaced(written_at + start - range.start);
                misplaced.record_as_wrong(start..end, verification);
            } else if is_wrong {
                found.record_as_wrong(start..end, verification);
            } else if may_have_lost_writes || comparison == Comparison::AllowedEarlierWrite {
                verification.unflushed_bytes += end - start;
            } else if comparison == Comparison::LatestWrite {
                verification.intact_bytes += end - start;
            }
            start = end;
        }
    }

    /// Compares `found` with the layers at the start of `range`, newest first, until one of them
    /// decides.
    #[inline]
    fn check_piece(&self, range: Range<u64>, found: FoundData) -> PieceCheck {
        let mut check = PieceCheck {
            end: range.end,
            comparison: Comparison::NotWritten,
            may_have_lost_writes: false,
        };
        for layer in self.layers.iter().rev() {
            check.end = check.end.min(layer.next_boundary(range.start));
            check.comparison = layer.compare(range.start, found);
            match check.comparison {
                Comparison::NotWritten => {}
                Comparison::AllWritesMayBeLost => check.may_have_lost_writes = true,
                _ => break,
            }
        }
        debug_assert!(check.end > range.start, "a piece is never empty");
        check
    }
}

/// What the layers say about one piece of a read, in which every address has the same history.
struct PieceCheck {
    /// The address at which the piece ends.
    end: u64,
    /// The answer of the layer that decided, or else that of the oldest layer.
    comparison: Comparison,
    /// Whether a layer was passed over, because a power cut may have lost all its writes here.
    may_have_lost_writes: bool,
}
