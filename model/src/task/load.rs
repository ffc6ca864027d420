//! Reads and writes over a range of one drive's addresses.

use std::ops::Range;
use std::time::Duration;

use crate::drive::Drive;
use crate::event::{Halt, Outcome};
use crate::note::Note;
use crate::plan::{Access, Data, IoOptions, Region, Spread, Transfer};
use crate::units::{KIB, Share, rough_size};

/// Drives map addresses in units of this size, so a span that starts inside one would measure
/// read-modify-write by accident.
pub(super) const MAPPING_UNIT_BYTES: u64 = 4 * KIB;

#[derive(Debug, Clone, PartialEq)]
pub struct Load {
    pub access: Access,
    pub reads: Share,
    /// It ends with a whole block, except under [`Access::Sweep`].
    pub range: Range<u64>,
    pub block_bytes: u32,
    pub queue_depth: u32,
    pub duration: Option<Duration>,
    pub bytes: Option<u64>,
    pub data: Data,
    pub min_drive_writes: Option<f64>,
    pub options: IoOptions,
}

impl Load {
    /// Its block size and alignment are whole sectors of `drive`.
    pub(super) fn fit(transfer: &Transfer, drive: &Drive) -> Result<(Self, Vec<Note>), Halt> {
        let mistake = |reason: String| Err(Halt::new(Outcome::BadPlan, reason));
        let (block, options) = (u64::from(transfer.block_bytes), &transfer.options);
        let alignment = options.align_bytes.map_or(
            MAPPING_UNIT_BYTES
                .min(1 << stride_bytes(options, transfer.block_bytes).trailing_zeros()),
            u64::from,
        );
        let (mut range, notes) = locate(&transfer.region, drive, alignment)?;
        let span_bytes = range.end - range.start;
        if matches!(transfer.access, Access::Sequential | Access::Random) {
            let Some(beyond_the_first) = span_bytes.checked_sub(block) else {
                return mistake(format!("its span of {} holds no block", rough_size(span_bytes)));
            };
            range.end -= beyond_the_first % stride_bytes(options, transfer.block_bytes);
        }
        let load = Self {
            access: transfer.access,
            reads: transfer.reads,
            block_bytes: transfer.block_bytes,
            queue_depth: transfer.queue_depth,
            duration: transfer.duration,
            bytes: transfer.bytes.map(|amount| amount.of(range.end - range.start).max(1)),
            range,
            data: transfer.data,
            min_drive_writes: transfer.min_drive_writes,
            options: options.clone(),
        };
        let workers = u64::from(options.workers);
        match load.zones().iter().any(|(_, blocks)| blocks.end - blocks.start < workers) {
            false => Ok((load, notes)),
            true if matches!(options.spread, Spread::Zones(_)) => {
                mistake("one of its zones holds fewer blocks than it has workers".into())
            }
            true => mistake("its span holds fewer blocks than it has workers".into()),
        }
    }

    pub(super) fn zeros(range: Range<u64>) -> Self {
        Self {
            access: Access::Sweep,
            reads: Share::NONE,
            range,
            block_bytes: 128 * KIB as u32,
            queue_depth: 32,
            duration: None,
            bytes: None,
            data: Data::Zeros,
            min_drive_writes: None,
            options: IoOptions::default(),
        }
    }

    pub fn writes(&self) -> bool {
        self.reads != Share::ALL
    }

    pub fn trims(&self) -> bool {
        self.options.replay.as_ref().is_some_and(|it| it.facts.trims > 0)
    }

    /// Whether it writes all of its range, once.
    pub fn is_fill(&self) -> bool {
        self.access == Access::Sweep && self.writes()
    }

    /// Whether it does nothing but write one block after another.
    pub fn writes_in_order(&self) -> bool {
        matches!(self.access, Access::Sequential | Access::Sweep) && self.reads == Share::NONE
    }

    pub fn mean_block_bytes(&self) -> f64 {
        let (bytes, weights) =
            self.options.mix.iter().fold((0.0, 0.0), |(bytes, weights), (size, weight)| {
                (bytes + f64::from(*size) * f64::from(*weight), weights + f64::from(*weight))
            });
        if self.options.mix.is_empty() { self.block_bytes.into() } else { bytes / weights }
    }

    pub fn span_bytes(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// From the start of one block to the start of the next.
    pub fn stride_bytes(&self) -> u64 {
        stride_bytes(&self.options, self.block_bytes)
    }

    /// How many places an I/O can start at.
    pub fn blocks(&self) -> u64 {
        self.span_bytes().saturating_sub(self.block_bytes.into()).div_ceil(self.stride_bytes()) + 1
    }

    /// The blocks of each zone that gets any I/Os, after the share of them that it and those before it get.
    pub fn zones(&self) -> Vec<(Share, Range<u64>)> {
        let hot = if let Spread::Zones(zones) = &self.options.spread { &zones[..] } else { &[] };
        let mut zones = Vec::new();
        let mut ios = Share::NONE;
        let mut span = Share::NONE;
        let ends = hot.iter().map(|zone| (zone.ios, zone.span)).chain([(Share::ALL, Share::ALL)]);
        for (more_ios, more_span) in ends {
            let (ios_before, start) = (ios, span.of(self.blocks()));
            ios = ios.plus(more_ios).unwrap_or(Share::ALL);
            span = span.plus(more_span).unwrap_or(Share::ALL);
            zones.extend((ios > ios_before).then(|| (ios, start..span.of(self.blocks()))));
        }
        zones
    }

    /// The part of `range` that one worker goes through, when they go in order.
    pub fn share_of(&self, range: &Range<u64>, worker: u32) -> Range<u64> {
        let block = u64::from(self.block_bytes);
        let blocks = (range.end - range.start).div_ceil(block);
        let start = |worker: u32| {
            range.end.min(
                range.start + blocks * u64::from(worker) / u64::from(self.options.workers) * block,
            )
        };
        start(worker)..start(worker + 1)
    }

    /// How many bytes end the load, unless its duration does so first.
    pub fn byte_limit(&self) -> Option<u64> {
        if self.access == Access::Sweep { Some(self.span_bytes()) } else { self.bytes }
    }
}

fn stride_bytes(options: &IoOptions, block_bytes: u32) -> u64 {
    options
        .align_bytes
        .or(options.mix.first().map(|(smallest, _)| *smallest))
        .unwrap_or(block_bytes)
        .into()
}

/// The addresses of `region`. They are rounded inwards, so nothing outside it is ever touched.
pub(super) fn locate(
    region: &Region,
    drive: &Drive,
    alignment: u64,
) -> Result<(Range<u64>, Vec<Note>), Halt> {
    let (capacity, sector) = (drive.capacity_bytes, u64::from(drive.sector_bytes));
    let offset = region.offset.of(capacity);
    let room = capacity.saturating_sub(offset);
    let asked = region.span.map_or(room, |span| span.of(capacity));
    let end = offset + asked.min(room);
    let range = offset.min(capacity).next_multiple_of(alignment.max(sector))..end - end % sector;
    if room == 0 {
        let capacity = rough_size(capacity);
        return Err(Halt::new(
            Outcome::BadPlan,
            format!("its offset is past the drive's {capacity}"),
        ));
    }
    if range.is_empty() {
        return Err(Halt::new(Outcome::BadPlan, "its span holds no whole sector"));
    }
    Ok((range, (asked > room).then(|| Note::span_cut(asked, room)).into_iter().collect()))
}
