//! Translates the options that limit a job: the range of its addresses, its time, the amount of I/O
//! that it does, and its rate.

use std::time::Duration;

use ssdrig_model::text::Complaint;
use ssdrig_model::units;

use super::option_reader::{Directions, OptionReader};
use super::step_keys::StepKeys;
use super::values::{self, SizeOrPercent};
use super::workload::JobWorkload;

/// Takes the options that limit the job, and adds their translations to `keys`.
///
/// fio's limits apply to each copy of a job, but in a plan, all the `workers` (threads) of a
/// workload share its limits. The byte limit and the rate are therefore multiplied by the number of
/// workers.
pub(super) fn translate(
    options: &mut OptionReader,
    workload: &JobWorkload,
    workers: u64,
    keys: &mut StepKeys,
) {
    let span = translate_span(options, keys);

    if let Some(ramp_time) = take_nonzero_time(options, "ramp_time") {
        keys.push_string("warmup", &units::format_duration(ramp_time));
    }
    let runtime = take_nonzero_time(options, "runtime");
    if let Some(runtime) = runtime {
        keys.push_string("duration", &units::format_duration(runtime));
    }

    let loops = options.take_nonzero_count("loops").unwrap_or(1);
    let io_per_loop = take_io_per_loop(options, workload, span);
    let time_based = options.take_flag("time_based");
    let ends_only_by_time = time_based && runtime.is_some();
    if !ends_only_by_time {
        let total_io = io_per_loop.times(loops.saturating_mul(workers));
        keys.push_string("bytes", &format_byte_limit(total_io));
    }

    translate_rate(options, workload.directions, workers, keys);
}

/// Warns if fio could end the job during its ramp time. Call this before [`translate`], which takes
/// the options that this function looks at.
pub(super) fn warn_about_ramp_time(options: &OptionReader, warnings: &mut Vec<String>) {
    let is_on = |name| options.peek(name).is_some_and(|value| value != "0");
    if is_on("ramp_time") && !is_on("time_based") {
        warnings.push(
            "Without time_based, fio stops early if it reaches the job's size during ramp_time. \
             The plan always warms up for the whole ramp_time."
                .to_owned(),
        );
    }
}

/// Translates `size`, `filesize` and `fill_device`. Returns the step's span (the size of its range
/// of addresses), or `None` if the step reaches to the end of the drive.
fn translate_span(options: &mut OptionReader, keys: &mut StepKeys) -> Option<SizeOrPercent> {
    let size = options.take_size_or_percent("size");
    let filesize = options.take_size_or_percent("filesize");
    let span = size.or(filesize);

    // `fill_device` is checked, but adds no key to the step. It only says to go on to the end of
    // the device, as a step with no span does anyway.
    options.take("fill_device", |text| match span {
        None => values::parse_count(text),
        Some(_) => Err(Complaint::new("a job with a size cannot also fill its device")),
    });

    if let Some(span) = span {
        keys.push_string("span", &span.to_string());
    }
    span
}

/// Takes a time for which 0 means the same as not setting the option.
fn take_nonzero_time(options: &mut OptionReader, name: &str) -> Option<Duration> {
    options.take(name, values::parse_time).filter(|time| !time.is_zero())
}

/// Takes `io_size` and `number_ios`, and returns how much I/O one copy of the job does in one loop.
/// A percentage in the result is a percentage of the span.
fn take_io_per_loop(
    options: &mut OptionReader,
    workload: &JobWorkload,
    span: Option<SizeOrPercent>,
) -> SizeOrPercent {
    const WHOLE_SPAN: SizeOrPercent = SizeOrPercent::Percent(100);

    let io_size = options.take_size_or_percent("io_size");
    let Some(number_ios) = options.take_nonzero_count("number_ios") else {
        return io_size.unwrap_or(WHOLE_SPAN);
    };

    // The job ends at `number_ios` or at its size, whichever comes first. Both limits must be known
    // in bytes to tell which comes first.
    let has_percent_size = matches!(io_size.or(span), Some(SizeOrPercent::Percent(_)));
    let block_bytes = match workload.single_block_bytes {
        Some(block_bytes) if !has_percent_size => block_bytes,
        _ => {
            options.refuse_job(
                "`number_ios` can be imported only if the job has one block size, and its size is \
                 not a percentage",
            );
            return WHOLE_SPAN;
        }
    };

    let number_ios_bytes = number_ios.saturating_mul(block_bytes);
    if let Some(SizeOrPercent::Bytes(io_size_bytes)) = io_size {
        return SizeOrPercent::Bytes(io_size_bytes.min(number_ios_bytes));
    }
    if let Some(SizeOrPercent::Bytes(span_bytes)) = span
        && span_bytes < number_ios_bytes
    {
        return WHOLE_SPAN;
    }
    SizeOrPercent::Bytes(number_ios_bytes)
}

/// Formats the value of the `bytes` key, in which a share of the span is a multiple such as `1.5x`.
fn format_byte_limit(total_io: SizeOrPercent) -> String {
    match total_io {
        SizeOrPercent::Bytes(bytes) => units::format_size(bytes),
        SizeOrPercent::Percent(percent) => format!("{}x", percent as f64 / 100.0),
    }
}

/// Translates `rate` and `rate_iops`.
fn translate_rate(
    options: &mut OptionReader,
    directions: Directions,
    workers: u64,
    keys: &mut StepKeys,
) {
    let mut take_total_rate = |name| {
        let rate_per_copy = options.take_size_for_directions(name, directions);
        rate_per_copy.filter(|rate| *rate > 0).map(|rate| rate.saturating_mul(workers))
    };
    let bytes_per_s = take_total_rate("rate");
    let iops = take_total_rate("rate_iops");

    match (bytes_per_s, iops) {
        (None, None) => {}
        _ if directions == Directions::Mixed => options.refuse_job(
            "`rate` and `rate_iops` cannot be imported for a mixed job, because fio limits reads \
             and writes separately, and a step has one rate for both",
        ),
        (Some(bytes_per_s), None) => {
            keys.push_string("rate", &format!("{}/s", units::format_size(bytes_per_s)));
        }
        (None, Some(iops)) => keys.push_string("rate", &format!("{iops} IOPS")),
        (Some(_), Some(_)) => options.refuse_job("`rate` and `rate_iops` cannot both be given"),
    }
}
