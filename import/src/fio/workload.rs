//! Translates the options that say what kind of I/O a job sends: its direction and block sizes.

use std::collections::BTreeMap;

use ssdrig_model::text::Complaint;
use ssdrig_model::units::KIB;

use super::option_reader::{Directions, OptionReader};
use super::step_keys::{StepKeys, toml_string};
use super::values::{self, KbBase};

const DEFAULT_BLOCK_BYTES: u64 = 4096;
const DEFAULT_READ_PERCENT: u64 = 50;
const MAX_RANDOM_EVERY: u64 = 1_000_000_000;

/// Direct I/O needs every block size to be a multiple of this.
const SECTOR_BYTES: u64 = 512;

/// The meaning of each value of `rw`, after any `rand` at its start.
const RW_VALUES: [(&str, Directions); 6] = [
    ("read", Directions::Reads),
    ("write", Directions::Writes),
    ("trim", Directions::Trims),
    ("trimwrite", Directions::Writes),
    ("rw", Directions::Mixed),
    ("readwrite", Directions::Mixed),
];

/// The order in which a job visits addresses.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum AccessOrder {
    /// Each I/O starts this many bytes after the end of the one before it.
    Sequential { gap_bytes: i64 },
    /// One I/O in `every` goes to a random address, and the others follow it.
    Random { every: u64 },
}

impl AccessOrder {
    pub fn is_random(self) -> bool {
        matches!(self, Self::Random { .. })
    }
}

/// The sizes of one kind of a job's I/O, in bytes.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum BlockSizes {
    One(u64),
    /// Each multiple of the first size up to the second is equally likely.
    Range(u64, u64),
    /// Each size has a weight, which is its share of the I/Os.
    Mix(BTreeMap<u64, u64>),
}

/// The basic facts about a job's I/O. The meaning of the job's other options depends on them.
pub(super) struct JobWorkload {
    pub order: AccessOrder,
    /// A mixed job that turns out to only read, or only write, has that one direction here.
    pub directions: Directions,
    /// The share of a mixed job's I/Os that are reads.
    pub read_percent: u64,
    /// The job's block size, or `None` if it has several.
    pub single_block_bytes: Option<u64>,
    pub mean_block_bytes: u64,
    /// The sizes of a mixed job's reads and writes, or twice those of any other job.
    pub sizes: [BlockSizes; 2],
}

/// Takes the options that describe the job's I/O, and adds their translations to `keys`.
pub(super) fn translate(options: &mut OptionReader, keys: &mut StepKeys) -> JobWorkload {
    let kb_base = options.kb_base();
    let (order, mut directions, trims_first) = options
        .take("rw", |text| parse_rw(text, kb_base))
        .unwrap_or((AccessOrder::Sequential { gap_bytes: 0 }, Directions::Reads, false));

    let order_word = if order.is_random() { "random" } else { "sequential" };
    let direction_word = match directions {
        Directions::Reads => "read",
        Directions::Writes => "write",
        Directions::Trims => "trim",
        Directions::Mixed => "mixed",
    };
    keys.push_string("do", &format!("{order_word}-{direction_word}"));
    if trims_first {
        keys.push("trim_first", true);
        refuse_own_trim_size(options);
    }

    let read_percent = take_read_percent(options);
    if directions == Directions::Mixed {
        keys.push_string("reads", &format!("{read_percent}%"));
        match read_percent {
            0 => directions = Directions::Writes,
            100 => directions = Directions::Reads,
            _ => {}
        }
    }

    let [first, second] = take_block_sizes(options, directions);
    if first == second {
        keys.push("block_size", first.to_toml());
    } else {
        keys.push("read_block_size", first.to_toml());
        keys.push("write_block_size", second.to_toml());
    }
    let single_block_bytes = match first {
        BlockSizes::One(bytes) if first == second => Some(bytes),
        _ => None,
    };
    let read_share = read_percent as f64 / 100.0;
    let mean_bytes = first.mean_bytes() * read_share + second.mean_bytes() * (1.0 - read_share);
    let mean_block_bytes = (mean_bytes.round() as u64).max(1);
    JobWorkload {
        order,
        directions,
        read_percent,
        single_block_bytes,
        mean_block_bytes,
        sizes: [first, second],
    }
}

/// Parses `rw`. The last value returned says whether each block is trimmed before it is written.
fn parse_rw(text: &str, kb_base: KbBase) -> Result<(AccessOrder, Directions, bool), Complaint> {
    let (word, modifier) = text.split_once(':').unwrap_or((text, ""));
    let kind = word.strip_prefix("rand").unwrap_or(word);
    let Ok(directions) = values::parse_choice(kind, &RW_VALUES) else {
        let known = "read write trim trimwrite rw randread randwrite randtrim randtrimwrite randrw";
        return Err(Complaint::unknown("value", word, known.split(' ')));
    };

    let is_random = kind != word;
    let order = match modifier {
        "" if is_random => AccessOrder::Random { every: 1 },
        _ if is_random => {
            AccessOrder::Random { every: values::parse_count_up_to(modifier, MAX_RANDOM_EVERY)? }
        }
        "" => AccessOrder::Sequential { gap_bytes: 0 },
        _ => {
            let size = values::parse_size(modifier.trim_start_matches('-'), kb_base)?;
            let size = i64::try_from(size).map_err(|_| values::no_equivalent(text))?;
            let gap_bytes = if modifier.starts_with('-') { -size } else { size };
            AccessOrder::Sequential { gap_bytes }
        }
    };
    Ok((order, directions, kind == "trimwrite"))
}

/// Refuses a `trimwrite` job whose TRIMs have another size than its writes, as in `bs=4k,4k,64k`.
fn refuse_own_trim_size(options: &mut OptionReader) {
    for name in ["bs", "bsrange", "bssplit"] {
        let Some(setting) = options.peek_all(name).last() else { continue };
        if matches!(values::split(&setting.value, ",")[..], [_, write, trim] if write != trim) {
            options.refuse_job(&format!(
                "`{name}` gives the TRIMs their own size, and a step trims just the block that it \
                 then writes"
            ));
        }
    }
}

/// Takes `rwmixread` and `rwmixwrite`. If a job sets both, the later one applies.
fn take_read_percent(options: &mut OptionReader) -> u64 {
    let uses_rwmixwrite = options.is_set_after("rwmixwrite", "rwmixread");
    let rwmixread = options.take("rwmixread", values::parse_percent);
    match options.take("rwmixwrite", values::parse_percent) {
        Some(write_percent) if uses_rwmixwrite => 100 - write_percent,
        _ => rwmixread.unwrap_or(DEFAULT_READ_PERCENT),
    }
}

/// Takes the sizes of a mixed job's reads and writes, or twice the sizes of any other job.
/// `bssplit` overrides `bsrange`, and `bsrange` overrides `bs`.
fn take_block_sizes(options: &mut OptionReader, directions: Directions) -> [BlockSizes; 2] {
    let kb_base = options.kb_base();
    let bs = options
        .take_pair("bs", directions, |text| parse_block_bytes(text, kb_base).map(BlockSizes::One));
    let bsrange = options.take_pair("bsrange", directions, |text| parse_bsrange(text, kb_base));
    let bssplit = options.take_pair("bssplit", directions, |text| parse_bssplit(text, kb_base));
    [0, 1].map(|half| {
        let given = [&bssplit[half], &bsrange[half], &bs[half]].into_iter().flatten().next();
        let sizes = given.cloned().unwrap_or(BlockSizes::One(DEFAULT_BLOCK_BYTES));
        if let Some(bytes) = sizes.find_partial_sector() {
            options.refuse_job(&format!(
                "`bs` is {bytes} bytes, but direct I/O needs one or more whole sectors of \
                 {SECTOR_BYTES} bytes; in fio, 4k is 4096 and 4KiB is 4000"
            ));
        }
        sizes
    })
}

fn parse_block_bytes(text: &str, kb_base: KbBase) -> Result<u64, Complaint> {
    match values::parse_size(text, kb_base)? {
        0 => Err(Complaint::new("a block size cannot be 0")),
        bytes => Ok(bytes),
    }
}

/// Parses `bsrange`, which is `SIZE-SIZE` in either order.
fn parse_bsrange(text: &str, kb_base: KbBase) -> Result<BlockSizes, Complaint> {
    let ends = values::split(text, "-:");
    let first = parse_block_bytes(ends[0], kb_base)?;
    let last = parse_block_bytes(ends[ends.len() - 1], kb_base)?;
    if first == last {
        return Ok(BlockSizes::One(first));
    }
    let min_bytes = first.min(last);
    let max_bytes = first.max(last);
    if !max_bytes.is_multiple_of(min_bytes) {
        return Err(Complaint::new("a plan's largest size must be a multiple of its smallest"));
    }
    Ok(BlockSizes::Range(min_bytes, max_bytes))
}

/// Parses `bssplit`, which is `SIZE/PERCENT:SIZE/PERCENT:...`. The entries that have no percentage
/// share equally whatever is left of 100%.
fn parse_bssplit(text: &str, kb_base: KbBase) -> Result<BlockSizes, Complaint> {
    let mut entries = Vec::new();
    let mut total_percent = 0;
    let mut blank_count = 0;
    for entry in text.trim_end_matches(':').split(':') {
        let (size_text, percent_text) = entry.split_once('/').unwrap_or((entry, ""));
        let bytes = parse_block_bytes(size_text, kb_base)?;
        if percent_text.is_empty() {
            blank_count += 1;
            entries.push((bytes, None));
        } else {
            let percent = values::parse_percent(percent_text)?;
            total_percent += percent;
            entries.push((bytes, Some(percent)));
        }
    }

    let blank_percent = 100u64.saturating_sub(total_percent).checked_div(blank_count).unwrap_or(0);
    entries.sort_by_key(|(_, percent)| percent.unwrap_or(blank_percent));

    // fio deals the I/Os out from the smallest share up. If the percentages do not add up to 100,
    // the largest share gets whatever is left.
    let mut weight_by_size = BTreeMap::new();
    let mut left_percent = 100;
    for (index, (bytes, percent)) in entries.iter().enumerate() {
        let is_last = index + 1 == entries.len();
        let wanted_percent = if is_last { 100 } else { percent.unwrap_or(blank_percent) };
        let weight = wanted_percent.min(left_percent);
        left_percent -= weight;
        if weight > 0 {
            *weight_by_size.entry(*bytes).or_default() += weight;
        }
    }
    match weight_by_size.first_key_value() {
        Some((bytes, _)) if weight_by_size.len() == 1 => Ok(BlockSizes::One(*bytes)),
        _ => Ok(BlockSizes::Mix(weight_by_size)),
    }
}

impl BlockSizes {
    pub fn smallest_bytes(&self) -> u64 {
        match self {
            Self::One(bytes) | Self::Range(bytes, _) => *bytes,
            Self::Mix(weight_by_size) => *weight_by_size.keys().next().expect("a mix has sizes"),
        }
    }

    fn find_partial_sector(&self) -> Option<u64> {
        let sizes = match self {
            Self::One(bytes) => vec![*bytes],
            Self::Range(min_bytes, max_bytes) => vec![*min_bytes, *max_bytes],
            Self::Mix(weight_by_size) => weight_by_size.keys().copied().collect(),
        };
        sizes.into_iter().find(|bytes| !bytes.is_multiple_of(SECTOR_BYTES))
    }

    fn mean_bytes(&self) -> f64 {
        match self {
            Self::One(bytes) => *bytes as f64,
            Self::Range(min_bytes, max_bytes) => (*min_bytes as f64 + *max_bytes as f64) / 2.0,
            Self::Mix(weights) => {
                let weighted = weights.iter().map(|(bytes, weight)| *bytes as f64 * *weight as f64);
                weighted.sum::<f64>() / weights.values().sum::<u64>() as f64
            }
        }
    }

    fn to_toml(&self) -> String {
        match self {
            Self::One(bytes) => toml_string(&format_block_size(*bytes)),
            Self::Range(min_bytes, max_bytes) => {
                let [min, max] = [*min_bytes, *max_bytes].map(format_block_size);
                toml_string(&format!("{min}..{max}"))
            }
            Self::Mix(weight_by_size) => {
                let mut entries = Vec::new();
                for (bytes, weight) in weight_by_size {
                    entries.push(format!("{} = {weight}", Self::One(*bytes).to_toml()));
                }
                format!("{{ {} }}", entries.join(", "))
            }
        }
    }
}

/// Formats a block size or an alignment. It avoids decimal units such as `kB`, because in a plan's
/// block size every unit is a power of 1024.
pub(super) fn format_block_size(bytes: u64) -> String {
    if bytes.is_multiple_of(KIB) { format!("{}KiB", bytes / KIB) } else { format!("{bytes}B") }
}
