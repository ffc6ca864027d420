//! The ledger: what each address of a drive must hold, so that what is read back can be judged.
//!
//! Each step that changes the drive adds a [`Layer`], and an address holds what the newest layer to
//! have written it put there. After a power cut it may instead hold anything back to its last
//! flushed write.

mod layer;
#[cfg(test)]
mod tests;
mod tracker;

use std::ops::Range;

use ssdrig_model::task::{Load, Task, Work};
use ssdrig_model::verification::{Flaw, Verification};
pub(crate) use tracker::Tracker;

use self::layer::{Layer, Ruling};
use crate::pattern::Found;

#[derive(Debug, Default)]
pub(crate) struct Ledger {
    /// Oldest first.
    layers: Vec<Layer>,
    /// How many drives its addresses are striped over.
    members: usize,
    /// Whether the power may be cut, and bring back what was overwritten.
    keeps_overwritten: bool,
}

impl Ledger {
    pub fn new(power_may_be_cut: bool) -> Self {
        Self { keeps_overwritten: power_may_be_cut, ..Self::default() }
    }

    /// The most memory that it will need at once for `tasks`.
    pub fn peak_bytes(&self, tasks: &[Task]) -> u64 {
        let (mut held, mut peak) = (Vec::<&Load>::new(), 0);
        for task in tasks.iter().filter(|task| task.work.runs()) {
            held.retain(|load| self.outlasts(&load.range, task));
            held.extend(task.load().filter(|load| task.remembered && load.writes()));
            peak = held.iter().map(|load| Layer::bytes_for(load)).sum::<u64>().max(peak);
        }
        peak
    }

    /// Whether what is known of `range` still matters once `task` has begun.
    fn outlasts(&self, range: &Range<u64>, task: &Task) -> bool {
        let buries = |load: &Load| {
            load.is_fill() && load.range.start <= range.start && range.end <= load.range.end
        };
        task.remembered
            && !task.purges
            && (self.keeps_overwritten || !task.load().is_some_and(buries))
    }

    /// Takes note of a task that is about to run. If it fails, nothing more is asked of the ledger.
    /// Its writes are `durable` once they complete if the drive has no write cache on.
    pub fn begin(&mut self, step: u32, task: &Task, members: usize, durable: bool) {
        self.settle();
        let mut layers = std::mem::take(&mut self.layers);
        let is_same_volume = std::mem::replace(&mut self.members, members) == members;
        layers.retain(|layer| is_same_volume && self.outlasts(&layer.range, task));
        self.layers = layers;
        match &task.work {
            _ if !task.remembered => {}
            Work::Transfer(load) if load.writes() => {
                self.layers.push(Layer::written(step, load, durable))
            }
            Work::Trim(range) => self.layers.push(Layer::unknown(range.clone())),
            Work::Flush => self.layers.iter_mut().for_each(Layer::flush),
            Work::Transfer(_) | Work::Erase { .. } | Work::Hook(_) | Work::Idle(_) => {}
            Work::Rounds | Work::Skip | Work::SitOut => {}
        }
    }

    /// The tracker for one worker of the task that has just begun, if it needs one.
    pub fn tracker(&self, task: &Task) -> Option<Tracker<'_>> {
        let load = task
            .load()
            .filter(|load| task.remembered && (load.writes() || load.options.verifies))?;
        Some(Tracker::new(self, self.layers.last().filter(|_| load.writes()), load))
    }

    pub fn cut_power(&mut self) {
        self.settle();
        self.layers.iter_mut().for_each(Layer::cut_power);
    }

    /// Something else has written to the drive.
    pub fn forget(&mut self) {
        self.layers.clear();
    }

    /// A flush within a step also covers the steps before it.
    fn settle(&mut self) {
        if let Some((last, earlier)) = self.layers.split_last_mut()
            && last.has_flushed()
        {
            earlier.iter_mut().for_each(Layer::flush);
        }
    }

    /// The parts of `span` that may hold something to check, in order.
    pub fn extents(&self, span: &Range<u64>) -> Vec<Range<u64>> {
        let within = |it: Range<u64>| it.start.max(span.start)..it.end.min(span.end);
        let mut all: Vec<_> = self
            .layers
            .iter()
            .flat_map(Layer::extents)
            .map(within)
            .filter(|it| !it.is_empty())
            .collect();
        all.sort_by_key(|it| it.start);
        all.dedup_by(|next, before| {
            let joins = next.start <= before.end;
            before.end = if joins { before.end.max(next.end) } else { before.end };
            joins
        });
        all
    }

    /// Adds to `tally` what it means that `range` holds what was `found`.
    fn judge(&self, range: Range<u64>, found: Found, tally: &mut Verification) {
        let mut start = range.start;
        while start < range.end {
            let mut end = range.end;
            let mut ruling = Ruling::Silent;
            let mut excused = false;
            for layer in self.layers.iter().rev() {
                end = end.min(layer.next_boundary(start));
                ruling = layer.rule(start, found);
                excused |= ruling == Ruling::MayBeLost;
                if !matches!(ruling, Ruling::Silent | Ruling::MayBeLost) {
                    break;
                }
            }
            let flaw = |belongs_at| Flaw { range: start..end, belongs_at };
            match (ruling, found) {
                (Ruling::Wrong, Found::Garbage) => tally.corrupt.add(flaw(None)),
                // No lost write explains data from another address.
                (_, Found::Misplaced(home)) if excused || ruling == Ruling::Wrong => {
                    tally.misplaced.add(flaw(Some(home + start - range.start)))
                }
                (Ruling::Wrong, _) => tally.stale.add(flaw(None)),
                (Ruling::Latest, _) if !excused => tally.intact_bytes += end - start,
                _ if excused || ruling == Ruling::Earlier => tally.unflushed_bytes += end - start,
                _ => {}
            }
            start = end;
        }
    }
}
