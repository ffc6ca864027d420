//! Checks the data that a read found against the ledger.
//!
//! An address must hold the last write that it got. If a power cut may have lost that write, the
//! address may instead hold its last *safe* write, which is the last that no cut was allowed to
//! lose, or any write after that one.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use ssdrig_model::verification::{Flaw, Verification};

use super::Ledger;
use super::layer::{Changes, Lookup};
use super::table::Entry;
use crate::operation::{SERIAL_STEP_SHIFT, split_serial};
use crate::pattern::FoundData;

/// What an address should hold after one change.
#[derive(Debug, Clone, Copy)]
pub(super) struct Expected {
    /// The index of the change's layer.
    pub layer: usize,
    pub data: ExpectedData,
    /// Whether a power cut may have lost the change.
    pub is_at_risk: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ExpectedData {
    /// The write that has this serial number.
    Serial(u64),
    /// The write that has this tag in the table.
    Tag(u32),
    /// Any write to the address by the layer that has this index, or by a later one.
    AnyWriteSince(usize),
    Anything,
}

/// What the ledger makes of one piece of a read, in which every address has the same history.
enum Finding {
    Unchecked,
    Intact,
    /// The data is a write to this address, but the ledger cannot tell whether it is the last.
    Plausible,
    /// A power cut has lost the last write, as it was allowed to.
    Unflushed,
    /// The data is wrong. The address should hold a write of the layer that has this index.
    Wrong(usize),
}

impl Ledger {
    /// Checks what a read `found` in `range`, and adds the outcome to `verification`. `own_layer`
    /// is the layer of the reader's own stream, if that stream changes the drive.
    pub(super) fn check_read(
        &self,
        range: Range<u64>,
        found: FoundData,
        own_layer: Option<usize>,
        verification: &mut Verification,
    ) {
        // The range may cross the blocks of several layers, so it is checked a piece at a time.
        let mut start = range.start;
        while start < range.end {
            let mut end = range.end;
            match self.check_piece(start, &mut end, found, own_layer) {
                Finding::Unchecked => {}
                Finding::Intact => verification.intact_bytes += end - start,
                Finding::Plausible => {
                    verification.intact_bytes += end - start;
                    verification.unordered_bytes += end - start;
                }
                Finding::Unflushed => verification.unflushed_bytes += end - start,
                Finding::Wrong(layer) => {
                    let found = found.advanced_by(start - range.start);
                    self.record_flaw(start..end, found, layer, verification);
                }
            }
            debug_assert!(end > start, "a piece is never empty");
            start = end;
        }
    }

    /// Checks the piece that starts at `offset`, and lowers `end` to where that piece ends.
    #[inline]
    fn check_piece(
        &self,
        offset: u64,
        end: &mut u64,
        found: FoundData,
        own_layer: Option<usize>,
    ) -> Finding {
        let Some(last) = self.last_change(offset, Changes::Sent, end) else {
            return Finding::Unchecked;
        };
        if last.data == ExpectedData::Anything {
            return Finding::Unchecked;
        }
        if self.is_expected(last, offset, found) {
            let is_exact = !matches!(last.data, ExpectedData::AnyWriteSince(_));
            return if is_exact { Finding::Intact } else { Finding::Plausible };
        }
        self.explain_mismatch(last, offset, end, found, own_layer)
    }

    /// Decides whether there is a lawful reason why `offset` does not hold its `last` change.
    #[cold]
    fn explain_mismatch(
        &self,
        last: Expected,
        offset: u64,
        end: &mut u64,
        found: FoundData,
        own_layer: Option<usize>,
    ) -> Finding {
        // Another stream may have been writing here during the read, which can then return anything.
        let is_own_alone =
            Some(last.layer) == own_layer && matches!(last.data, ExpectedData::Tag(_));
        let is_running = self.running_layers().contains(&last.layer);
        if is_running && self.layers[last.layer].shares_addresses && !is_own_alone {
            return Finding::Unchecked;
        }
        if let Some(finding) = self.find_unrecorded_change(last.layer, offset, end, found) {
            return finding;
        }
        // A lost write never explains data that belongs at another address, or half of a sector.
        if !last.is_at_risk || matches!(found, FoundData::Misplaced(_) | FoundData::Torn) {
            return Finding::Wrong(last.layer);
        }

        let Some(safe) = self.last_change(offset, Changes::Safe, end) else {
            return Finding::Unflushed;
        };
        let is_allowed = self.is_expected(safe, offset, found)
            || self.is_later_than(safe, offset, found)
            || self.find_unrecorded_change(safe.layer, offset, end, found).is_some();
        if is_allowed { Finding::Unflushed } else { Finding::Wrong(safe.layer) }
    }

    /// Returns the last of the `changes` to `offset`, if it has had any. Lowers `end` to the first
    /// address after `offset` for which the answer may differ.
    #[inline]
    pub(super) fn last_change(
        &self,
        offset: u64,
        changes: Changes,
        end: &mut u64,
    ) -> Option<Expected> {
        let in_table = self.last_change_in_table(offset, changes, end);
        for &index in self.computed_layers.iter().rev() {
            if in_table.is_some_and(|change| change.layer > index) {
                break;
            }
            let layer = &self.layers[index];
            if !layer.contains(offset, end) {
                continue;
            }
            if !matches!(layer.lookup, Lookup::InOrder { .. }) {
                let data = ExpectedData::Anything;
                return Some(Expected { layer: index, data, is_at_risk: false });
            }
            if let Some((serial, is_at_risk)) = layer.last_write_in_order(offset, changes, end) {
                let data = ExpectedData::Serial(serial);
                return Some(Expected { layer: index, data, is_at_risk });
            }
        }
        in_table
    }

    #[inline]
    fn last_change_in_table(
        &self,
        offset: u64,
        changes: Changes,
        end: &mut u64,
    ) -> Option<Expected> {
        let table = self.table.as_ref()?;
        let unit = table.unit_at(offset, end)?;
        let latest = self.expected_from(table.latest(unit)?);
        if changes == Changes::Sent || !latest.is_at_risk || latest.data == ExpectedData::Anything {
            return Some(latest);
        }
        Some(self.expected_from(table.fallback(unit)?))
    }

    #[inline]
    fn expected_from(&self, entry: Entry) -> Expected {
        let layer = &self.layers[entry.layer];
        let data = match entry.doubts() {
            0 => ExpectedData::Tag(entry.content),
            doubts if doubts & Entry::UNKNOWN != 0 => ExpectedData::Anything,
            doubts if doubts & Entry::PARTIAL != 0 => ExpectedData::AnyWriteSince(0),
            _ => ExpectedData::AnyWriteSince(layer.first_of_step),
        };
        Expected { layer: entry.layer, data, is_at_risk: layer.is_at_risk() && !entry.is_durable }
    }

    #[inline]
    fn is_expected(&self, expected: Expected, offset: u64, found: FoundData) -> bool {
        match (expected.data, found) {
            (ExpectedData::Anything, _) => true,
            (ExpectedData::AnyWriteSince(layer), _) => self.is_write_since(layer, offset, found),
            (ExpectedData::Serial(expected), FoundData::Written(serial)) => serial == expected,
            (ExpectedData::Tag(tag), FoundData::Written(serial)) => {
                serial >> SERIAL_STEP_SHIFT == u64::from(self.layers[expected.layer].number)
                    && self.table.as_ref().is_some_and(|table| table.tag(serial) == tag)
            }
            _ => self.layers[expected.layer].fixed_data == Some(found),
        }
    }

    /// Returns the layer, the worker and the number of the write that has this `serial`, if it is
    /// one of the ledger's.
    fn find_write(&self, serial: u64) -> Option<(usize, usize, u64)> {
        let (layer_number, worker, number) = split_serial(serial);
        let index = layer_number.checked_sub(self.head.first_layer_number)? as usize;
        if worker < self.layers.get(index)?.record.workers.len() {
            Some((index, worker, number))
        } else {
            None
        }
    }

    /// Returns whether `found` is a write to `offset` by the layer at `first_index` or a later one.
    fn is_write_since(&self, first_index: usize, offset: u64, found: FoundData) -> bool {
        if let FoundData::Written(serial) = found {
            return self.find_write(serial).is_some_and(|(index, ..)| index >= first_index);
        }
        let mut layers = self.layers.iter().skip(first_index);
        layers.any(|layer| layer.fixed_data == Some(found) && layer.record.range.contains(&offset))
    }

    /// Returns whether `found` may have been written to `offset` after the `safe` change.
    fn is_later_than(&self, safe: Expected, offset: u64, found: FoundData) -> bool {
        let layer = &self.layers[safe.layer];
        if let FoundData::Written(serial) = found
            && let Some((index, worker, number)) = self.find_write(serial)
            && index == safe.layer
        {
            // The table has the last write that its worker made durable, so any other is later.
            return match safe.data {
                ExpectedData::Serial(safe_serial) => serial > safe_serial,
                _ => number > layer.record.workers[worker].durable,
            };
        }
        // The streams of one step write in no known order.
        let first_later = if layer.shares_addresses { layer.first_of_step } else { safe.layer + 1 };
        self.is_write_since(first_later, offset, found)
    }

    /// Looks for a change that explains `found` among those that a crash kept out of the record,
    /// and that may have come after the layer at `index`.
    fn find_unrecorded_change(
        &self,
        index: usize,
        offset: u64,
        end: &mut u64,
        found: FoundData,
    ) -> Option<Finding> {
        let first_index = self.layers[index].first_of_step;
        let mut has_trims = false;
        for &broken in self.broken_layers.iter().filter(|broken| **broken >= first_index) {
            let layer = &self.layers[broken];
            if !layer.contains(offset, end) {
                continue;
            }
            let is_its_write = match found {
                FoundData::Written(serial) => {
                    self.find_write(serial).is_some_and(|(index, worker, number)| {
                        index == broken && number > layer.count(worker, Changes::Sent)
                    })
                }
                _ => layer.fixed_data == Some(found),
            };
            if is_its_write {
                return Some(Finding::Intact);
            }
            has_trims |= layer.most_trimmed_bytes > 0;
        }

        let may_be_trimmed = match found {
            FoundData::Zeros | FoundData::Repeated([0xff, ..]) => true,
            FoundData::Garbage => self.setup.trim_may_leave_garbage,
            _ => false,
        };
        if has_trims && may_be_trimmed {
            self.maybe_trimmed_bytes.fetch_add(*end - offset, Relaxed);
            return Some(Finding::Unchecked);
        }
        None
    }

    /// Records that `range` holds the wrong data, where it should hold a write of the layer at
    /// `index`.
    #[cold]
    pub(super) fn record_flaw(
        &self,
        range: Range<u64>,
        found: FoundData,
        index: usize,
        verification: &mut Verification,
    ) {
        if let FoundData::Written(serial) = found
            && self.is_from_unknown_run(serial)
        {
            self.unknown_run_bytes.fetch_add(range.end - range.start, Relaxed);
        }
        found.record_as_wrong(range.clone(), verification);

        if !self.layers[index..].iter().any(|layer| layer.cuts_power) {
            return;
        }
        let damage = verification.power_loss.get_or_insert_default();
        let was_being_written = self.layers[index].cuts_power && index >= self.verified_layers;
        let flaws = match found {
            FoundData::Torn => &mut damage.torn,
            _ if !was_being_written => &mut damage.old_data,
            FoundData::Written(_) | FoundData::Zeros => &mut damage.lost_flushed,
            _ => &mut damage.corrupt,
        };
        flaws.add(Flaw { range, belongs_at: found.belongs_at() });
    }

    /// Returns whether a write is neither this run's, nor that of a run known to have come before.
    fn is_from_unknown_run(&self, serial: u64) -> bool {
        let own_numbers = self.head.first_layer_number as usize + self.layers.len();
        let is_own = (serial >> SERIAL_STEP_SHIFT) < own_numbers as u64;

        // The members of a volume have slightly different nonces, which half a step's serials cover.
        let slack = 1 << (SERIAL_STEP_SHIFT - 1);
        let in_data = serial.wrapping_add(self.head.nonce).wrapping_add(slack);
        let mut earlier_data = self.head.earlier_data.iter();
        !is_own && !earlier_data.any(|mark| in_data.wrapping_sub(mark.nonce) < mark.serial_limit)
    }
}
