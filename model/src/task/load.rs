//! The reads and writes of one step, with their addresses resolved for one drive.

use std::ops::Range;
use std::time::Duration;

use num_integer::gcd;

use crate::drive::Drive;
use crate::event::{Halt, Outcome};
use crate::ledger::Resumption;
use crate::measurement::Measurement;
use crate::note::Note;
use crate::plan::{
    Access, BlockSizes, HotZone, IoKind, IoOptions, RandomDistribution, Region, Transfer,
    VariedSizes, WriteData,
};
use crate::units::{KIB, Share, rough_size};

/// Drives map addresses in units of this size, so a span that starts in the middle of a unit would
/// measure read-modify-write by accident.
pub(super) const MAPPING_UNIT_BYTES: u64 = 4 * KIB;

/// A `precondition` ends with uniform random writes of this share of its span. They use up the flash
/// that is still erased if its `spare` is a little too low, so that garbage collection has begun.
const SETTLING_SHARE: Share = Share::percent(2);

/// The reads and writes of one step on one drive. This is a [`Transfer`] whose percentages and
/// multiples have become addresses and bytes.
#[derive(Debug, Clone, PartialEq)]
pub struct Load {
    pub access: Access,
    /// The share of the I/Os that are reads. For a replay, this is not a real share: it is 100%
    /// unless the trace changes the drive.
    pub reads: Share,
    /// The byte addresses of the step's span. For sequential and random access, the span ends with
    /// a whole block.
    pub range: Range<u64>,
    /// The block size. With a mix of sizes, or in a replay, this is the largest.
    pub block_bytes: u32,
    /// The queue depth of each worker.
    pub queue_depth: u32,
    pub duration: Option<Duration>,
    /// The plan's limit on the bytes that the step reads and writes. See
    /// [`byte_limit`](Self::byte_limit).
    pub bytes: Option<u64>,
    pub data: WriteData,
    /// The step gets a warning if it writes less than this many times the drive's capacity.
    pub min_drive_writes: Option<f64>,
    /// What the earlier rounds of a sequential step have transferred, if it carries on from them.
    pub earlier_bytes: u64,
    /// How much of the step its earlier attempts did, if this one goes on from there.
    pub resumption: Option<Resumption>,
    /// Whether each worker of a random step keeps to a [slice](Self::own_slice) of the span. That
    /// is needed to verify workers whose I/Os could otherwise overlap.
    pub has_own_slices: bool,
    pub options: IoOptions,
}

/// An amount of I/O, in both of the units that a rate limit can have.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct IoAmount {
    pub ios: u64,
    pub bytes: u64,
}

impl Load {
    /// Returns the I/Os in `measurement` that count towards the load's `rate` and `bytes`. That
    /// leaves out the flushes, the TRIMs of `trim_first` and the reads of `read_back`.
    pub fn own_ios(&self, measurement: &Measurement) -> IoAmount {
        let tallies = &measurement.tallies;
        let all = measurement.transfers_and_trims();
        let mut own = IoAmount { ios: all.ios, bytes: all.bytes };

        // Each write has one TRIM of its own size before it.
        if self.options.order.trims_first {
            own.ios -= tallies.write.ios.min(tallies.trim.ios);
            own.bytes -= tallies.write.bytes.min(tallies.trim.bytes);
        }
        if self.options.order.read_back.is_some()
            && let Some(verification) = &measurement.verification
            && tallies.read.bytes > 0
        {
            // Only the size of the read-backs is recorded, so their number is estimated from that.
            let bytes = verification.checked_bytes().min(tallies.read.bytes);
            let share = bytes as f64 / tallies.read.bytes as f64;
            own.ios -= (tallies.read.ios as f64 * share) as u64;
            own.bytes -= bytes;
        }
        own
    }

    /// Resolves the addresses of `transfer` for `drive`, and returns any notes (warnings) about how
    /// they were resolved. The caller has checked that the block sizes and the alignment are whole
    /// sectors of the drive.
    pub(super) fn fit(transfer: &Transfer, drive: &Drive) -> Result<(Self, Vec<Note>), Halt> {
        let options = &transfer.options;
        let stride_bytes = stride_bytes(options, transfer.block_bytes);
        let alignment_bytes = match options.align_bytes {
            Some(align_bytes) => align_bytes.into(),
            // By default, the span's start is aligned to the largest power of two that divides the
            // stride, up to the mapping unit.
            None => MAPPING_UNIT_BYTES.min(1 << stride_bytes.trailing_zeros()),
        };
        let (mut range, notes) = locate(&transfer.region, drive, alignment_bytes)?;

        // The span is cut back to the end of the last block that fits in it.
        if matches!(transfer.access, Access::Sequential | Access::Random) {
            let span_bytes = range.end - range.start;
            let block_bytes = u64::from(transfer.block_bytes);
            if span_bytes < block_bytes {
                let reason = format!(
                    "its span of {} is smaller than one block; use a larger span or a smaller \
                     block_size",
                    rough_size(span_bytes)
                );
                return Err(Halt::new(Outcome::BadPlan, reason));
            }
            range.end -= (span_bytes - block_bytes) % stride_bytes;
        }

        let mut load = Self {
            access: transfer.access,
            reads: transfer.reads,
            block_bytes: transfer.block_bytes,
            queue_depth: transfer.queue_depth,
            duration: transfer.duration,
            bytes: transfer.bytes.map(|amount| amount.to_bytes(range.end - range.start).max(1)),
            range,
            data: transfer.data.clone(),
            min_drive_writes: transfer.min_drive_writes,
            earlier_bytes: 0,
            resumption: None,
            has_own_slices: false,
            options: options.clone(),
        };
        if let Some(writes) = load.precondition_writes() {
            load.bytes = Some(writes * u64::from(load.block_bytes));
        }
        load.check_that_each_worker_has_a_block()?;
        for (_, load_of_kind) in load.by_kind() {
            load_of_kind.check_that_each_worker_has_a_block()?;
        }
        Ok((load, notes))
    }

    /// If this is a random load whose kinds of I/O have their own sizes, returns a load with the
    /// sizes of each kind. Each kind takes its addresses from that load, so that its I/Os are
    /// aligned to its own smallest size.
    pub fn by_kind(&self) -> Vec<(IoKind, Self)> {
        let mut loads = Vec::new();
        if let Some(VariedSizes::ByKind(kinds)) = &self.options.varied_sizes
            && self.access == Access::Random
        {
            for (kind, sizes) in kinds {
                let mut load = Self { block_bytes: sizes.largest(), ..self.clone() };
                load.options.varied_sizes = Some(VariedSizes::Shared(sizes.clone()));
                let after_first_block = load.span_bytes() - u64::from(load.block_bytes);
                load.range.end -= after_first_block % load.stride_bytes();
                loads.push((*kind, load));
            }
        }
        loads
    }

    /// Workers never use the same blocks, so each of the load's [zones](Self::zones) needs at least
    /// one block for each of them.
    pub(super) fn check_that_each_worker_has_a_block(&self) -> Result<(), Halt> {
        let workers = u64::from(self.options.workers);
        if self.zones().iter().all(|(_, blocks)| blocks.end - blocks.start >= workers) {
            return Ok(());
        }
        let reason = match self.options.distribution {
            RandomDistribution::Zones(_) => {
                "one of its zones holds fewer blocks than it has workers"
            }
            _ => "its span holds fewer blocks than it has workers",
        };
        Err(Halt::new(Outcome::BadPlan, reason))
    }

    /// The load that overwrites `range` with zeros, for a purge step whose drive cannot be erased.
    pub fn zeros(range: Range<u64>) -> Self {
        Self {
            access: Access::SinglePass,
            reads: Share::NONE,
            range,
            block_bytes: 128 * KIB as u32,
            queue_depth: 32,
            duration: None,
            bytes: None,
            data: WriteData::Zeros,
            min_drive_writes: None,
            earlier_bytes: 0,
            resumption: None,
            has_own_slices: false,
            options: IoOptions::default(),
        }
    }

    /// The share of the I/Os that are of this `kind`.
    pub fn share_of(&self, kind: IoKind) -> Share {
        self.options.share_of(kind, self.reads)
    }

    /// Whether the load has any writes. A replay that has only reads and TRIMs counts as writing.
    pub fn writes(&self) -> bool {
        self.share_of(IoKind::Write) != Share::NONE
    }

    /// Whether the load sends any TRIMs.
    pub fn trims(&self) -> bool {
        self.options.trims != Share::NONE
            || self.options.order.trims_first
            || self.options.replay.as_ref().is_some_and(|replay| replay.facts.trims > 0)
    }

    /// Whether the load sends nothing but TRIMs.
    pub fn only_trims(&self) -> bool {
        self.options.trims == Share::ALL
    }

    /// Whether the load writes all of its range exactly once.
    pub fn is_fill(&self) -> bool {
        self.access == Access::SinglePass && self.writes()
    }

    /// If this is the load of a `precondition` step, returns how many writes the whole step has.
    /// That is as many as the drive's flash holds, and then a few more to settle it.
    pub fn precondition_writes(&self) -> Option<u64> {
        let RandomDistribution::Precondition { spare } = self.options.distribution else {
            return None;
        };
        Some(
            self.block_count()
                + spare.of(self.block_count())
                + SETTLING_SHARE.of(self.block_count()),
        )
    }

    /// Whether the load is that of a `verify` step, which reads through its range once.
    pub fn is_verify_pass(&self) -> bool {
        self.access == Access::SinglePass && !self.writes()
    }

    /// Whether the load does nothing but write one block after another.
    pub fn writes_in_order(&self) -> bool {
        matches!(self.access, Access::Sequential | Access::SinglePass)
            && self.share_of(IoKind::Write) == Share::ALL
    }

    /// Whether each worker's count of writes is enough to say which addresses it has written.
    pub fn writes_one_block_after_another(&self) -> bool {
        let order = &self.options.order;
        self.writes_in_order()
            && self.options.varied_sizes.is_none()
            && !order.is_irregular_sequence()
            && !order.trims_first
    }

    /// The largest size that divides the size of each I/O, and its distance from the span's start.
    pub fn change_grain_bytes(&self) -> u64 {
        let mut grain_bytes = gcd(self.stride_bytes(), self.block_bytes.into());
        for (_, sizes) in self.options.varied_sizes.iter().flat_map(VariedSizes::by_key) {
            for (bytes, _) in sizes.weighted() {
                grain_bytes = gcd(grain_bytes, bytes.into());
            }
        }
        grain_bytes
    }

    /// Returns the load of one `worker` alone, if it keeps to [its own slice](Self::has_own_slices).
    pub fn own_slice(&self, worker: u32) -> Option<Self> {
        if !self.has_own_slices {
            return None;
        }
        let block_bytes = u64::from(self.block_bytes);
        let pitch_bytes = block_bytes.next_multiple_of(self.stride_bytes());
        let pitches = self.span_bytes() / pitch_bytes;
        let start_of = |worker: u32| {
            self.range.start
                + pitches * u64::from(worker) / u64::from(self.options.workers) * pitch_bytes
        };

        let mut slice = Self { has_own_slices: false, ..self.clone() };
        slice.options.workers = 1;
        slice.range.start = start_of(worker);
        if worker + 1 < self.options.workers {
            slice.range.end = start_of(worker + 1);
        }
        slice.range.end -= slice.span_bytes().saturating_sub(block_bytes) % self.stride_bytes();
        Some(slice)
    }

    /// The block size, or the mean if the sizes vary.
    pub fn mean_block_bytes(&self) -> f64 {
        match &self.options.varied_sizes {
            None => self.block_bytes.into(),
            Some(VariedSizes::Shared(sizes)) => sizes.mean_bytes(),
            Some(VariedSizes::ByKind(_)) => {
                IoKind::ALL.into_iter().map(|kind| self.bytes_per_io(kind)).sum()
            }
        }
    }

    /// The share of the load's bytes that are written.
    pub(super) fn written_fraction(&self) -> f64 {
        self.bytes_per_io(IoKind::Write) / self.mean_block_bytes()
    }

    /// The bytes of one `kind` of I/O, averaged over the I/Os of every kind.
    fn bytes_per_io(&self, kind: IoKind) -> f64 {
        let mean_bytes = match &self.options.varied_sizes {
            None => self.block_bytes.into(),
            Some(varied) => varied.of(kind).map_or(0.0, BlockSizes::mean_bytes),
        };
        self.share_of(kind).fraction() * mean_bytes
    }

    pub fn span_bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// The distance between two neighbouring addresses at which an I/O can start.
    pub fn stride_bytes(&self) -> u64 {
        stride_bytes(&self.options, self.block_bytes)
    }

    /// The number of addresses in the span at which an I/O can start.
    pub fn block_count(&self) -> u64 {
        self.span_bytes().saturating_sub(self.block_bytes.into()).div_ceil(self.stride_bytes()) + 1
    }

    /// Returns each zone that gets any I/Os, as a pair. The pair's first value is the share of the
    /// I/Os that go to this zone or an earlier one. Its second value is the zone's block numbers.
    ///
    /// A zone is an address range that gets a set share of the I/Os, and has nothing to do with
    /// ZNS. A load without hot zones has one zone, which is its whole span.
    pub fn zones(&self) -> Vec<(Share, Range<u64>)> {
        let hot_zones = match &self.options.distribution {
            RandomDistribution::Zones(zones) => zones.as_slice(),
            _ => &[],
        };
        // The sums below stop at 100%, so this last zone gets whatever the hot zones have left.
        let rest = HotZone { ios: Share::ALL, span: Share::ALL };

        let mut zones = Vec::new();
        let mut ios_before = Share::NONE;
        let mut span_before = Share::NONE;
        for zone in hot_zones.iter().chain([&rest]) {
            let ios_after = ios_before.plus(zone.ios).unwrap_or(Share::ALL);
            let span_after = span_before.plus(zone.span).unwrap_or(Share::ALL);
            if ios_after > ios_before {
                let blocks = span_before.of(self.block_count())..span_after.of(self.block_count());
                zones.push((ios_after, blocks));
            }
            ios_before = ios_after;
            span_before = span_after;
        }
        zones
    }

    /// The slice of `range` that one worker covers when the workers read or write in order. Each
    /// worker gets an equal number of whole blocks, as nearly as possible.
    pub fn slice_for_worker(&self, range: &Range<u64>, worker: u32) -> Range<u64> {
        let block_bytes = u64::from(self.block_bytes);
        let block_count = (range.end - range.start).div_ceil(block_bytes);
        let start_of = |worker: u32| {
            let first_block = block_count * u64::from(worker) / u64::from(self.options.workers);
            (range.start + first_block * block_bytes).min(range.end)
        };
        start_of(worker)..start_of(worker + 1)
    }

    /// The number of bytes after which the load ends, unless its duration ends it first.
    pub fn byte_limit(&self) -> Option<u64> {
        if self.access == Access::SinglePass { Some(self.span_bytes()) } else { self.bytes }
    }
}

/// I/Os start at multiples of the plan's alignment, or else of the smallest block size.
fn stride_bytes(options: &IoOptions, block_bytes: u32) -> u64 {
    let smallest_block_bytes =
        options.varied_sizes.as_ref().map_or(block_bytes, VariedSizes::smallest);
    options.align_bytes.or(options.order.stride_bytes).unwrap_or(smallest_block_bytes).into()
}

/// Resolves `region` to byte addresses on `drive`, with a note if the span had to be cut to fit.
/// Both ends are rounded inwards, so nothing outside the region is ever touched.
pub(super) fn locate(
    region: &Region,
    drive: &Drive,
    alignment_bytes: u64,
) -> Result<(Range<u64>, Vec<Note>), Halt> {
    let capacity_bytes = drive.capacity_bytes;
    let sector_bytes = u64::from(drive.sector_bytes);

    let offset_bytes = region.offset.to_bytes(capacity_bytes);
    let offset_align_bytes = region.offset_align_bytes.unwrap_or(1);
    let offset_bytes =
        offset_bytes.checked_next_multiple_of(offset_align_bytes).unwrap_or(u64::MAX);
    if offset_bytes >= capacity_bytes {
        let reason = format!(
            "its offset is past the end of the drive, which holds {}",
            rough_size(capacity_bytes)
        );
        return Err(Halt::new(Outcome::BadPlan, reason));
    }

    let available_bytes = capacity_bytes - offset_bytes;
    let asked_bytes = region.span.map_or(available_bytes, |span| span.to_bytes(capacity_bytes));
    let unrounded_end = offset_bytes + asked_bytes.min(available_bytes);
    let start = offset_bytes.next_multiple_of(alignment_bytes.max(sector_bytes));
    let end = unrounded_end - unrounded_end % sector_bytes;
    if start >= end {
        return Err(Halt::new(Outcome::BadPlan, "its span holds no whole sector"));
    }

    let mut notes = Vec::new();
    if asked_bytes > available_bytes {
        notes.push(Note::span_cut(asked_bytes, available_bytes));
    }
    Ok((start..end, notes))
}
