//! Translates the options that say how a job picks its addresses within its range.

use ssdrig_model::text::Complaint;

use super::option_reader::OptionReader;
use super::step_keys::StepKeys;
use super::values::{self, KbBase};
use super::workload::{AccessOrder, JobWorkload, format_block_size};

const DEFAULT_ZIPF_THETA: f64 = 1.1;
const DEFAULT_PARETO_H: f64 = 0.2;

/// What the choice of addresses means for the job's limits.
#[derive(Debug, Clone, Copy)]
pub(super) struct Coverage {
    /// The share of the range that one pass transfers. It is below 1 if the job leaves gaps.
    pub share_per_pass: f64,
    /// The total size of the zones of `zoned_abs`, beyond which the job sends no I/O.
    pub zoned_bytes: Option<u64>,
    /// Whether a pass ends once it has visited every block, however much I/O is left to do.
    pub visits_each_block_once: bool,
}

/// A value of `random_distribution` other than the uniform one.
struct Distribution {
    key: &'static str,
    toml_value: String,
    zoned_bytes: Option<u64>,
}

/// Takes the options, and adds their translations to `keys`. Those for random addresses have no
/// effect on a sequential job.
pub(super) fn translate(
    options: &mut OptionReader,
    workload: &JobWorkload,
    keys: &mut StepKeys,
) -> Coverage {
    let kb_base = options.kb_base();
    let distribution =
        options.take("random_distribution", |text| parse_distribution(text, kb_base)).flatten();
    let alignments = options.take_size_pair("blockalign", workload.directions);
    let random_percents =
        options.take_pair("percentage_random", workload.directions, values::parse_percent);
    let uses_lfsr = options.take("random_generator", |name| Ok(name == "lfsr")).unwrap_or(false);
    let norandommap = options.take_flag("norandommap");

    match workload.order {
        AccessOrder::Sequential { gap_bytes } => {
            let share_per_pass = translate_gap(options, workload, gap_bytes, keys);
            return Coverage { share_per_pass, zoned_bytes: None, visits_each_block_once: true };
        }
        AccessOrder::Random { every: 1 } => {}
        AccessOrder::Random { every } => keys.push("random_every", every),
    }

    // A step aligns its addresses to its block size by default, so that alignment needs no `align`
    // key.
    if alignments[0] != alignments[1] {
        options.refuse_job("`blockalign` differs for reads and writes, and a step has one `align`");
    }
    let align_bytes = alignments[0].filter(|bytes| Some(*bytes) != workload.single_block_bytes);
    if let Some(align_bytes) = align_bytes {
        keys.push("align", align_bytes);
    }
    if let Some(distribution) = &distribution {
        keys.push(distribution.key, &distribution.toml_value);
    }

    let [for_reads, for_writes] = random_percents.map(|percent| percent.unwrap_or(100));
    if for_reads != for_writes {
        keys.push("random", format!("{{ reads = \"{for_reads}%\", writes = \"{for_writes}%\" }}"));
    } else if for_reads < 100 {
        keys.push_string("random", &format!("{for_reads}%"));
    }

    // fio visits each block once in a pass if it keeps a map of the blocks that it has used, or if
    // its generator is an LFSR. A step does the same with `permutation`. That key needs a single
    // block size, and uniform addresses that are aligned to that size.
    let is_all_random = !keys.has("random") && !keys.has("random_every");
    let is_uniform = align_bytes.is_none() && distribution.is_none() && is_all_random;
    let visits_each_block_once = is_uniform && (!norandommap || uses_lfsr);
    if visits_each_block_once && workload.single_block_bytes.is_some() {
        keys.push("permutation", true);
    } else if visits_each_block_once {
        options.warn(
            "fio avoids the addresses that it has used. With several block sizes the plan draws \
             each address independently, so one pass touches about 63% of the range.",
        );
    }
    let zoned_bytes = distribution.and_then(|distribution| distribution.zoned_bytes);
    Coverage { share_per_pass: 1.0, zoned_bytes, visits_each_block_once }
}

/// Translates the gap of a job such as `rw=read:4k`, and returns the share of the range that one
/// pass transfers.
fn translate_gap(
    options: &mut OptionReader,
    workload: &JobWorkload,
    gap_bytes: i64,
    keys: &mut StepKeys,
) -> f64 {
    if gap_bytes == 0 {
        return 1.0;
    }
    let block_bytes = workload.single_block_bytes.unwrap_or_default();
    let stride_bytes = i128::from(block_bytes) + i128::from(gap_bytes);
    if block_bytes == 0 || stride_bytes.unsigned_abs() < block_bytes.into() {
        options.refuse_job(
            "the skip in `rw` can be imported only if the job has one block size, and its I/Os do \
             not overlap",
        );
        return 1.0;
    }

    let distance_bytes = stride_bytes.unsigned_abs() as u64;
    if distance_bytes != block_bytes {
        keys.push_string("stride", &format_block_size(distance_bytes));
    }
    if stride_bytes < 0 {
        keys.push("backwards", true);
    }
    block_bytes as f64 / distance_bytes as f64
}

/// Parses `random_distribution`, and returns `None` for the uniform distribution.
fn parse_distribution(text: &str, kb_base: KbBase) -> Result<Option<Distribution>, Complaint> {
    let (name, parameters) = text.split_once(':').unwrap_or((text, ""));
    // A second parameter only moves the hot blocks, which are scattered over the range anyway.
    let first_parameter_or = |default| match parameters.split(':').next() {
        None | Some("") => Ok(default),
        Some(number) => values::parse_decimal(number),
    };

    let mut zoned_bytes = None;
    let (key, toml_value) = match name {
        "random" => return Ok(None),
        "zipf" => ("zipf", first_parameter_or(DEFAULT_ZIPF_THETA)?.to_string()),
        "pareto" => ("pareto", first_parameter_or(DEFAULT_PARETO_H)?.to_string()),
        "normal" => ("normal", format!("\"{:.2}%\"", normal_deviation(first_parameter_or(0.0)?))),
        "zoned" | "zoned_abs" if parameters.contains(',') => {
            return Err(Complaint::new("a step has the same zones for its reads and its writes"));
        }
        "zoned" => {
            let zones = parse_zones(parameters, values::parse_percent)?;
            ("hot_zones", format_zones(&zones, 100))
        }
        "zoned_abs" => {
            let mut zones = parse_zones(parameters, |size| values::parse_size(size, kb_base))?;
            let total_bytes = zones.iter().fold(0u64, |sum, (_, bytes)| sum.saturating_add(*bytes));
            zoned_bytes = Some(total_bytes);
            // The last zone is the rest of the span, which spares it the rounding of the others.
            if zones.len() > 1 {
                zones.pop();
            }
            ("hot_zones", format_zones(&zones, total_bytes))
        }
        _ => return Err(values::no_equivalent(text)),
    };
    Ok(Some(Distribution { key, toml_value, zoned_bytes }))
}

/// Returns the standard deviation that fio's `normal:PARAMETER` really has, as a percentage of the
/// range. fio takes the mean of twelve uniform numbers, and adds a uniform one that is `parameter`
/// percent of the range wide, up to a half.
fn normal_deviation(parameter: f64) -> f64 {
    f64::hypot(100.0 / 12.0, parameter.min(50.0) / 12f64.sqrt())
}

/// Parses a list of zones such as `60/10:40/90`, and returns each zone's percentage of the I/Os
/// with its size.
fn parse_zones(
    zone_list: &str,
    parse_size: impl Fn(&str) -> Result<u64, Complaint>,
) -> Result<Vec<(u64, u64)>, Complaint> {
    // The last of several zones may have no size, which means the rest of the span. The plan leaves
    // that zone out, because a step sends the rest of its I/Os to the rest of its span anyway.
    let has_several_zones = zone_list.matches('/').count() > 1;
    let earlier_zone_lacks_size = zone_list.contains("/:");
    let may_omit_last_zone = has_several_zones && !earlier_zone_lacks_size;

    let mut zones = Vec::new();
    for zone in zone_list.trim_end_matches(':').split(':') {
        if may_omit_last_zone && zone.ends_with('/') {
            continue;
        }
        let Some((ios, size)) = zone.split_once('/') else {
            return Err(Complaint::new(format!("the zone `{zone}` is not ACCESS/SIZE")));
        };
        zones.push((values::parse_percent(ios)?, parse_size(size)?));
    }
    Ok(zones)
}

/// Returns the TOML value of `hot_zones`, for zones whose sizes are parts of `whole`.
fn format_zones(zones: &[(u64, u64)], whole: u64) -> String {
    let mut tables = Vec::new();
    for (ios_percent, size) in zones {
        let millionths = u128::from(*size) * 1_000_000 / u128::from(whole.max(1));
        let span_percent = millionths as f64 / 10_000.0;
        tables.push(format!("{{ ios = \"{ios_percent}%\", span = \"{span_percent}%\" }}"));
    }
    format!("[{}]", tables.join(", "))
}
