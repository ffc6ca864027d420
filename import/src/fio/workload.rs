//! Translates the options that say what I/O a job sends: its direction, block sizes, queue depth,
//! addresses and data.

use ssdrig_model::text::Complaint;
use ssdrig_model::units::KIB;

use super::option_reader::{Directions, OptionReader};
use super::step_keys::{StepKeys, toml_string};
use super::values::{self, WeightedSize};

const DEFAULT_BLOCK_BYTES: u64 = 4096;
const DEFAULT_READ_PERCENT: u64 = 50;
const MAX_IODEPTH: u64 = 1024;

/// Direct I/O needs every block size to be a multiple of this.
const SECTOR_BYTES: u64 = 512;

/// The highest `buffer_compress_percentage` that has an equivalent in a plan, other than 100 (all
/// zeros).
const MAX_COMPRESS_PERCENT: u64 = 96;

/// Each value of `rw` that has an equivalent in a plan.
const RW_VALUES: [(&str, (AccessOrder, Directions)); 7] = [
    ("read", (AccessOrder::Sequential, Directions::Reads)),
    ("write", (AccessOrder::Sequential, Directions::Writes)),
    ("rw", (AccessOrder::Sequential, Directions::Mixed)),
    ("readwrite", (AccessOrder::Sequential, Directions::Mixed)),
    ("randread", (AccessOrder::Random, Directions::Reads)),
    ("randwrite", (AccessOrder::Random, Directions::Writes)),
    ("randrw", (AccessOrder::Random, Directions::Mixed)),
];

/// Each value of `ioengine` that has an equivalent in a plan.
const IO_ENGINES: [(&str, IoEngineKind); 12] = [
    ("psync", IoEngineKind::Synchronous),
    ("sync", IoEngineKind::Synchronous),
    ("pvsync", IoEngineKind::Synchronous),
    ("pvsync2", IoEngineKind::Synchronous),
    ("vsync", IoEngineKind::Synchronous),
    ("sg", IoEngineKind::Synchronous),
    ("libaio", IoEngineKind::Asynchronous),
    ("io_uring", IoEngineKind::Asynchronous),
    ("io_uring_cmd", IoEngineKind::Asynchronous),
    ("posixaio", IoEngineKind::Asynchronous),
    ("windowsaio", IoEngineKind::Asynchronous),
    ("solarisaio", IoEngineKind::Asynchronous),
];

/// The order in which a job visits addresses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum AccessOrder {
    Sequential,
    Random,
}

/// Whether one of fio's engines can have several I/Os outstanding.
#[derive(Debug, Clone, Copy, PartialEq)]
enum IoEngineKind {
    /// The engine waits for each I/O, whatever `iodepth` says.
    Synchronous,
    Asynchronous,
}

/// The basic facts about a job's I/O. The meaning of the job's other options depends on them.
pub(super) struct JobWorkload {
    pub order: AccessOrder,
    pub directions: Directions,
    /// The job's block size, or `None` if `bssplit` gives it several.
    pub single_block_bytes: Option<u64>,
}

/// Takes the options that describe the job's I/O, and adds their translations to `keys`.
pub(super) fn translate(
    options: &mut OptionReader,
    keys: &mut StepKeys,
    warnings: &mut Vec<String>,
) -> JobWorkload {
    let (order, directions) = options
        .take("rw", |text| values::parse_choice(text, &RW_VALUES))
        .unwrap_or((AccessOrder::Sequential, Directions::Reads));
    keys.push_string("do", step_kind(order, directions));

    translate_read_write_mix(options, directions, keys);
    let single_block_bytes = translate_block_sizes(options, directions, keys);
    translate_queue_depth(options, keys, warnings);

    let workload = JobWorkload { order, directions, single_block_bytes };
    translate_random_addresses(options, &workload, keys);
    translate_writes(options, directions, keys);
    workload
}

/// Returns the value of the step's `do` key.
fn step_kind(order: AccessOrder, directions: Directions) -> &'static str {
    match (order, directions) {
        (AccessOrder::Sequential, Directions::Reads) => "sequential-read",
        (AccessOrder::Sequential, Directions::Writes) => "sequential-write",
        (AccessOrder::Sequential, Directions::Mixed) => "sequential-mixed",
        (AccessOrder::Random, Directions::Reads) => "random-read",
        (AccessOrder::Random, Directions::Writes) => "random-write",
        (AccessOrder::Random, Directions::Mixed) => "random-mixed",
    }
}

/// Translates `rwmixread` and `rwmixwrite`. If a job sets both, the later one applies.
fn translate_read_write_mix(
    options: &mut OptionReader,
    directions: Directions,
    keys: &mut StepKeys,
) {
    let uses_rwmixwrite = options.is_set_after("rwmixwrite", "rwmixread");
    let rwmixread = options.take("rwmixread", values::parse_percent);
    let rwmixwrite = options.take("rwmixwrite", values::parse_percent);
    if directions != Directions::Mixed {
        return;
    }

    let read_percent = match rwmixwrite {
        Some(write_percent) if uses_rwmixwrite => 100 - write_percent,
        _ => rwmixread.unwrap_or(DEFAULT_READ_PERCENT),
    };
    keys.push_string("reads", &format!("{read_percent}%"));
}

/// Translates `bssplit`, `bsrange` and `bs`. `bssplit` overrides `bsrange`, and `bsrange` overrides
/// `bs`. Returns the block size in bytes, if the job has only one.
fn translate_block_sizes(
    options: &mut OptionReader,
    directions: Directions,
    keys: &mut StepKeys,
) -> Option<u64> {
    let kb_base = options.kb_base();
    let bs = options.take_size_for_directions("bs", directions);
    let bsrange = options
        .take_for_directions("bsrange", directions, |text| values::parse_bsrange(text, kb_base));
    let bssplit = options
        .take_for_directions("bssplit", directions, |text| values::parse_bssplit(text, kb_base));
    let sizes = bssplit.unwrap_or_else(|| {
        let bytes = bsrange.or(bs).unwrap_or(DEFAULT_BLOCK_BYTES);
        vec![WeightedSize { bytes, weight: 1 }]
    });

    let is_whole_sectors = |bytes: u64| bytes > 0 && bytes.is_multiple_of(SECTOR_BYTES);
    if let Some(size) = sizes.iter().find(|size| !is_whole_sectors(size.bytes)) {
        options.refuse_job(&format!(
            "`bs` is {} bytes, but direct I/O needs one or more whole sectors of {SECTOR_BYTES} \
             bytes; in fio, 4k is 4096 and 4KiB is 4000",
            size.bytes
        ));
    }

    if let [size] = sizes[..] {
        keys.push("block_size", block_size_toml(size.bytes));
        return Some(size.bytes);
    }
    let entries: Vec<String> = sizes
        .iter()
        .map(|size| format!("{} = {}", block_size_toml(size.bytes), size.weight))
        .collect();
    keys.push("block_size", format!("{{ {} }}", entries.join(", ")));
    None
}

/// Writes a block size as a TOML string. It avoids decimal units such as `kB`, because in a plan's
/// block size every unit is a power of 1024.
fn block_size_toml(bytes: u64) -> String {
    if bytes.is_multiple_of(KIB) {
        toml_string(&format!("{}KiB", bytes / KIB))
    } else {
        toml_string(&format!("{bytes}B"))
    }
}

/// Translates `iodepth` and `ioengine` into the queue depth that fio would really reach.
fn translate_queue_depth(
    options: &mut OptionReader,
    keys: &mut StepKeys,
    warnings: &mut Vec<String>,
) {
    let engine = options
        .take("ioengine", |text| values::parse_choice(text, &IO_ENGINES))
        .unwrap_or(IoEngineKind::Synchronous);
    let mut depth =
        options.take("iodepth", |text| values::parse_count_up_to(text, MAX_IODEPTH)).unwrap_or(1);

    if engine == IoEngineKind::Synchronous && depth > 1 {
        warnings.push(format!(
            "The job's ioengine is synchronous, so fio runs iodepth={depth} at a depth of 1. The \
             plan does the same."
        ));
        depth = 1;
    }
    keys.push("queue_depth", depth);
}

/// Translates the options that say how a random job picks its addresses. They have no effect on a
/// sequential job.
fn translate_random_addresses(
    options: &mut OptionReader,
    workload: &JobWorkload,
    keys: &mut StepKeys,
) {
    let hot_zones = options.take("random_distribution", parse_random_distribution).flatten();
    let mut align_bytes = options.take_size_for_directions("blockalign", workload.directions);
    let uses_lfsr = options.take("random_generator", |name| Ok(name == "lfsr")).unwrap_or(false);
    let norandommap = options.take_flag("norandommap");
    if workload.order != AccessOrder::Random {
        return;
    }

    // A step aligns its addresses to its block size by default, so that alignment needs no `align`
    // key.
    if align_bytes == workload.single_block_bytes {
        align_bytes = None;
    }
    if let Some(align_bytes) = align_bytes {
        keys.push("align", align_bytes);
    }
    if let Some(hot_zones) = &hot_zones {
        keys.push("hot_zones", hot_zones);
    }

    // fio visits each block once in a pass if it keeps a map of the blocks that it has used, or if
    // its generator is an LFSR. A step does the same with `permutation`. That key needs a single
    // block size, addresses that are aligned to that size, and no hot zones.
    let fio_visits_each_block_once = !norandommap || uses_lfsr;
    let can_permute =
        workload.single_block_bytes.is_some() && align_bytes.is_none() && hot_zones.is_none();
    if fio_visits_each_block_once && can_permute {
        keys.push("permutation", true);
    }
}

/// Parses `random_distribution`. Returns the TOML value of `hot_zones`, or `None` for the uniform
/// distribution.
fn parse_random_distribution(text: &str) -> Result<Option<String>, Complaint> {
    if text == "random" {
        return Ok(None);
    }
    // A comma would give reads and writes different zones.
    if let Some(zone_list) = text.strip_prefix("zoned:")
        && !text.contains(',')
    {
        return parse_zones(zone_list).map(Some);
    }
    Err(values::no_equivalent(text).help("use `random`, or `zoned` with one list of zones"))
}

/// Parses a list of zones such as `60/10:40/90`, and returns the TOML value of `hot_zones`. The
/// zone `60/10` sends 60% of the I/Os to 10% of the span (the job's range of addresses).
fn parse_zones(zone_list: &str) -> Result<String, Complaint> {
    // The last of several zones may have no size, which means the rest of the span. The plan leaves
    // that zone out, because a step sends the rest of its I/Os to the rest of its span anyway.
    let has_several_zones = zone_list.matches('/').count() > 1;
    let earlier_zone_lacks_size = zone_list.contains("/:");
    let may_omit_last_zone = has_several_zones && !earlier_zone_lacks_size;

    let mut tables = Vec::new();
    for zone in zone_list.trim_end_matches(':').split(':') {
        if may_omit_last_zone && zone.ends_with('/') {
            continue;
        }
        let Some((ios, span)) = zone.split_once('/') else {
            return Err(Complaint::new(format!("the zone `{zone}` is not ACCESS/SIZE")));
        };
        let ios_percent = values::parse_percent(ios)?;
        let span_percent = values::parse_percent(span)?;
        tables.push(format!("{{ ios = \"{ios_percent}%\", span = \"{span_percent}%\" }}"));
    }
    Ok(format!("[{}]", tables.join(", ")))
}

/// Translates the options that say what data a job writes, and how often it flushes. They have no
/// effect on a job that only reads.
fn translate_writes(options: &mut OptionReader, directions: Directions, keys: &mut StepKeys) {
    let compress_percent = options.take("buffer_compress_percentage", parse_compress_percent);
    let zero_buffers = options.take_flag("zero_buffers");
    let refill_buffers = options.take_flag("refill_buffers");
    let fsync = options.take_nonzero_count("fsync");
    let fdatasync = options.take_nonzero_count("fdatasync");
    if !directions.has_writes() {
        return;
    }

    if zero_buffers || compress_percent == Some(100) {
        keys.push_string("data", "zeros");
    } else if let Some(compress_percent) = compress_percent {
        // fio gives the share that compression removes, and a plan gives the share that is left.
        keys.push_string("data", &format!("{}%", 100 - compress_percent));
    }
    if refill_buffers {
        keys.push_string("pattern", "full");
    }
    if let Some(writes_per_flush) = [fsync, fdatasync].into_iter().flatten().min() {
        keys.push("flush_every", writes_per_flush);
    }
}

fn parse_compress_percent(text: &str) -> Result<u64, Complaint> {
    let percent = values::parse_percent(text)?;
    if percent > MAX_COMPRESS_PERCENT && percent < 100 {
        return Err(Complaint::new(format!(
            "a plan's data can compress by at most {MAX_COMPRESS_PERCENT}%, or be all zeros (100)"
        )));
    }
    Ok(percent)
}
