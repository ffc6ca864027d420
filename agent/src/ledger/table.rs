//! The table that holds, for each unit of a drive's addresses, which write it got last. It is
//! needed for every step that does not simply write in order.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ssdrig_model::task::Load;

/// A table whose finest unit would take too much memory uses this one, and so does the simulator.
pub(super) const COARSE_UNIT_BYTES: u64 = 4096;

/// 2^64 divided by the golden ratio, which is the multiplier of Fibonacci hashing.
pub(super) const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// The addresses that a table covers, and the size of the unit that each of its entries describes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct TableLayout {
    range: Range<u64>,
    unit_bytes: u64,
}

/// What the table knows about one unit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Entry {
    /// The index of the layer that last changed the unit.
    pub layer: usize,
    /// Whether the layer's own worker has made that change durable.
    pub is_durable: bool,
    /// Either the [tag](Table::tag) of the write, or a sum of the three doubts below.
    pub content: u32,
}

impl Entry {
    /// Another stream of the same step also changed the unit, and either may have done so last.
    pub const SHARED: u32 = 1;
    /// The write covered only a part of the unit, and earlier writes fill the rest.
    pub const PARTIAL: u32 = 2;
    /// Some of the unit has been trimmed, or has never been written.
    pub const UNKNOWN: u32 = 4;
    const FIRST_TAG: u32 = 8;

    /// Returns the sum of the entry's doubts, which is 0 if the entry has a tag.
    #[inline]
    pub fn doubts(self) -> u32 {
        if self.content < Self::FIRST_TAG { self.content } else { 0 }
    }
}

/// An [`Entry`] for each unit, packed into 4 bytes.
///
/// The workers of a step share the table. The kernel provides its memory only as it is used.
#[derive(Debug)]
pub(super) struct Table {
    layout: TableLayout,
    latest: Box<[AtomicU32]>,
    /// For each unit, the last durable entry that `latest` has held. This is what a power cut may
    /// bring back. It is empty unless there are power cuts.
    fallbacks: Box<[AtomicU32]>,
    /// An entry's lowest bits hold its content. Above them are a bit for `is_durable`, and then the
    /// layer. A packed entry is never 0, so 0 stands for a unit that has none.
    content_bits: u32,
}

impl TableLayout {
    /// Returns the layout in which every change of `loads` covers whole units, or `None` if there
    /// are no loads.
    pub fn exact(loads: &[&Load]) -> Option<Self> {
        let start = loads.iter().map(|load| load.range.start).min()?;
        let end = loads.iter().map(|load| load.range.end).max()?;
        let mut unit_bytes = 0;
        for load in loads {
            for bytes in [load.range.start - start, load.span_bytes(), load.change_grain_bytes()] {
                unit_bytes = num_integer::gcd(unit_bytes, bytes);
            }
        }
        Some(Self { range: start..end, unit_bytes })
    }

    /// Whether every unit is made of whole blocks of [`COARSE_UNIT_BYTES`].
    pub fn is_coarse(&self) -> bool {
        (self.range.start | self.unit_bytes).is_multiple_of(COARSE_UNIT_BYTES)
    }

    /// Returns the layout that covers the same addresses in units of [`COARSE_UNIT_BYTES`].
    pub fn coarsened(&self) -> Self {
        let start = self.range.start - self.range.start % COARSE_UNIT_BYTES;
        Self { range: start..self.range.end, unit_bytes: COARSE_UNIT_BYTES }
    }

    /// Returns the memory that one entry for each unit takes.
    pub fn memory_bytes(&self) -> u64 {
        self.unit_count() * size_of::<AtomicU32>() as u64
    }

    fn unit_count(&self) -> u64 {
        (self.range.end - self.range.start).div_ceil(self.unit_bytes)
    }
}

impl Table {
    /// Makes an empty table, for layers whose indices are below `max_layers`.
    pub fn new(layout: TableLayout, max_layers: usize, has_fallbacks: bool) -> Self {
        let units = layout.unit_count() as usize;
        let layer_bits = max_layers.next_power_of_two().trailing_zeros().max(1);
        Self {
            layout,
            latest: bytemuck::zeroed_slice_box(units),
            fallbacks: bytemuck::zeroed_slice_box(if has_fallbacks { units } else { 0 }),
            content_bits: u32::BITS - 1 - layer_bits,
        }
    }

    /// Returns the hash by which an entry names the write that has this `serial` number. It has 24
    /// bits or more in a plan of up to 100 steps, and at least 16 in any plan.
    #[inline]
    pub fn tag(&self, serial: u64) -> u32 {
        let product = serial.wrapping_mul(GOLDEN_RATIO);
        let hash = (product ^ (product >> 32)).wrapping_mul(GOLDEN_RATIO);
        ((hash >> (u64::BITS - self.content_bits)) as u32).max(Entry::FIRST_TAG)
    }

    /// Returns the unit that holds `offset`, if the table covers it. Lowers `end` to the first
    /// address after `offset` for which the answer differs.
    #[inline]
    pub fn unit_at(&self, offset: u64, end: &mut u64) -> Option<usize> {
        let TableLayout { range, unit_bytes } = &self.layout;
        if offset < range.start {
            *end = range.start.min(*end);
        }
        if !range.contains(&offset) {
            return None;
        }
        let unit = ((offset - range.start) / unit_bytes) as usize;
        *end = self.range_of(unit).end.min(*end);
        Some(unit)
    }

    /// Returns the units that `range` touches. The table must cover the range.
    #[inline]
    pub fn units_of(&self, range: &Range<u64>) -> Range<usize> {
        let TableLayout { range: covered, unit_bytes } = &self.layout;
        let first = (range.start - covered.start) / unit_bytes;
        first as usize..(range.end - covered.start).div_ceil(*unit_bytes) as usize
    }

    #[inline]
    pub fn range_of(&self, unit: usize) -> Range<u64> {
        let TableLayout { range, unit_bytes } = &self.layout;
        let start = range.start + unit as u64 * unit_bytes;
        start..range.end.min(start + unit_bytes)
    }

    #[inline]
    pub fn latest(&self, unit: usize) -> Option<Entry> {
        self.unpack(self.latest[unit].load(Relaxed))
    }

    pub fn fallback(&self, unit: usize) -> Option<Entry> {
        self.unpack(self.fallbacks.get(unit)?.load(Relaxed))
    }

    /// Sets the entry of a unit that no other worker changes.
    #[inline]
    pub fn set(&self, unit: usize, entry: Entry) {
        self.latest[unit].store(self.pack(entry), Relaxed);
    }

    /// Replaces a unit's entry with what `change` makes of it, even if another worker does so at
    /// the same time. Returns the old entry.
    #[inline]
    pub fn update(&self, unit: usize, change: impl Fn(Option<Entry>) -> Entry) -> Option<Entry> {
        let change = |packed| Some(self.pack(change(self.unpack(packed))));
        let (Ok(old) | Err(old)) = self.latest[unit].fetch_update(Relaxed, Relaxed, change);
        self.unpack(old)
    }

    /// Replaces the `old` entry of a unit. Returns `false` if the unit no longer has that entry.
    #[inline]
    pub fn replace(&self, unit: usize, old: Entry, new: Entry) -> bool {
        self.latest[unit].compare_exchange(self.pack(old), self.pack(new), Relaxed, Relaxed).is_ok()
    }

    pub fn set_fallback(&self, unit: usize, entry: Entry) {
        self.fallbacks[unit].store(self.pack(entry), Relaxed);
    }

    #[inline]
    fn pack(&self, entry: Entry) -> u32 {
        let layer_and_flag = (entry.layer as u32) << 1 | u32::from(entry.is_durable);
        layer_and_flag << self.content_bits | entry.content
    }

    #[inline]
    fn unpack(&self, packed: u32) -> Option<Entry> {
        if packed == 0 {
            return None;
        }
        let layer_and_flag = packed >> self.content_bits;
        Some(Entry {
            layer: (layer_and_flag >> 1) as usize,
            is_durable: layer_and_flag & 1 == 1,
            content: packed & ((1 << self.content_bits) - 1),
        })
    }
}
