//! Enters a change (a write or a TRIM) in the ledger's table.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use ssdrig_model::ledger::Fate;

use super::Ledger;
use super::check::ExpectedData;
use super::layer::Changes;
use super::table::{Entry, Table};
use crate::operation::{Io, Op};

/// What a power cut can do to a change that is being entered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Risk {
    /// No power cut is planned.
    Ignored,
    /// A cut may lose the change, so the table keeps what that would bring back.
    MayBeLost,
    /// The change is known to have become durable.
    Durable,
}

impl Ledger {
    /// Returns the risk to a change that is about to be sent.
    #[inline]
    pub(super) fn risk_to_new_change(&self) -> Risk {
        if self.setup.cuts_power { Risk::MayBeLost } else { Risk::Ignored }
    }

    /// Enters the change `io` of the layer at `index`. A write must have its serial number.
    #[inline]
    pub(super) fn enter_change(&self, index: usize, io: Io, risk: Risk) {
        let table = self.table.as_ref().expect("a layer that needs the table has one");
        let layer = &self.layers[index];
        let content = match io.op {
            Op::Write { serial, .. } => table.tag(serial),
            _ => Entry::UNKNOWN,
        };
        let entry = Entry { layer: index, is_durable: risk == Risk::Durable, content };

        let range = io.range();
        for unit in table.units_of(&range) {
            let unit_range = table.range_of(unit);
            let is_whole = range.start <= unit_range.start && unit_range.end <= range.end;
            if is_whole && !layer.shares_addresses && risk != Risk::MayBeLost {
                table.set(unit, entry);
                continue;
            }

            let entry = if is_whole { entry } else { self.partial_entry(entry, unit_range) };
            let old = table.update(unit, |old| self.combine(old, entry, is_whole));
            if risk == Risk::MayBeLost
                && let Some(old) = old
            {
                self.keep_as_fallback(table, unit, old);
            }
        }
    }

    /// Returns the entry for a change that covers only a part of the unit at `unit_range`.
    #[cold]
    fn partial_entry(&self, entry: Entry, unit_range: Range<u64>) -> Entry {
        let mut known_until = unit_range.end;
        let earlier = self.last_change(unit_range.start, Changes::Sent, &mut known_until);
        let is_rest_known = known_until == unit_range.end
            && earlier.is_some_and(|earlier| {
                earlier.data != ExpectedData::Anything && !earlier.is_at_risk
            });

        let unknown = if is_rest_known { entry.doubts() } else { Entry::UNKNOWN };
        // The rest of the unit comes from writes that may not be durable, even if this one is.
        Entry { is_durable: false, content: Entry::PARTIAL | unknown, ..entry }
    }

    /// Returns a unit's entry after the `new` change. Two workers may change a unit in either order,
    /// so in that case the result must allow for both orders.
    #[inline]
    fn combine(&self, old: Option<Entry>, new: Entry, is_whole: bool) -> Entry {
        let Some(old) = old else { return new };
        if old.layer < self.layers[new.layer].first_of_step {
            return new;
        }

        let doubts = old.doubts() | new.doubts();
        if old.layer != new.layer || old.doubts() & Entry::SHARED != 0 {
            Entry { is_durable: false, content: doubts | Entry::SHARED, ..new }
        } else if is_whole {
            new
        } else {
            Entry { content: doubts, ..new }
        }
    }

    /// Keeps the `old` entry of a unit if a power cut could not have brought back anything older.
    #[inline]
    fn keep_as_fallback(&self, table: &Table, unit: usize, old: Entry) {
        let is_safe = old.is_durable
            || match self.layers[old.layer].record.fate {
                Fate::Flushed => true,
                Fate::AtRisk => false,
                Fate::Pending => self.running.as_ref().is_some_and(|running| {
                    old.layer < running.first_layer && running.has_flushed.load(Relaxed)
                }),
            };
        // Whether or not a TRIM was durable, the unit may now hold anything after a cut.
        if is_safe || old.doubts() & Entry::UNKNOWN != 0 {
            table.set_fallback(unit, old);
        }
    }

    /// Records that the write `io`, of the layer at `index`, has become durable.
    #[inline]
    pub(super) fn make_durable(&self, index: usize, io: Io) {
        let (Some(table), Op::Write { serial, .. }) = (&self.table, io.op) else { return };
        let entry = Entry { layer: index, is_durable: false, content: table.tag(serial) };
        let durable = Entry { is_durable: true, ..entry };
        let range = io.range();
        for unit in table.units_of(&range) {
            if table.replace(unit, entry, durable) {
                continue;
            }

            // The unit has been changed again since, and a cut may now bring back this write.
            let fallback = table.fallback(unit);
            if fallback.is_some_and(|fallback| fallback.doubts() & Entry::UNKNOWN != 0) {
                continue;
            }
            let unit_range = table.range_of(unit);
            if range.start <= unit_range.start && unit_range.end <= range.end {
                table.set_fallback(unit, durable);
            } else if fallback.is_some() {
                table.set_fallback(unit, Entry { content: Entry::PARTIAL, ..durable });
            }
        }
    }
}
