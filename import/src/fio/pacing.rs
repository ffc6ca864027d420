//! Translates the options that hold a job back from sending I/O as fast as it can, and those that
//! fail a job which is too slow.

use ssdrig_model::units;

use super::copies::JobCopies;
use super::limits::Timing;
use super::option_reader::{Directions, OptionReader};
use super::step_keys::StepKeys;
use super::values::{self, MICROSECOND};
use super::workload::{BlockSizes, JobWorkload};

/// Takes the options that pace the job, and adds their translations to `keys`. A search for a
/// latency target changes the job's `timing`.
pub(super) fn translate(
    options: &mut OptionReader,
    workload: &JobWorkload,
    copies: &JobCopies,
    timing: &mut Timing,
    keys: &mut StepKeys,
) {
    let processes = [("linear", false), ("poisson", true)];
    let process = options.take("rate_process", |text| values::parse_choice(text, &processes));
    let is_poisson = process == Some(true);
    translate_rate(options, workload, copies.per_stream, is_poisson, keys);
    if is_poisson && (keys.has("rate") || keys.has("read_rate")) {
        keys.push_string("arrivals", "poisson");
    }
    translate_latency_target(options, timing, keys);

    let think_every =
        copies.per_worker(options.take_nonzero_count("thinktime_blocks").unwrap_or(1));
    if let Some(think_time) = options.take_nonzero_time("thinktime", MICROSECOND) {
        keys.push_string("think_time", &units::format_latency(think_time));
        if think_every > 1 {
            keys.push("think_every", think_every);
        }
    }
    // A queue that is refilled as soon as one slot is free needs no key.
    if let Some(low) = options.take_nonzero_count("iodepth_low")
        && low < copies.depth - 1
    {
        keys.push("refill_at", copies.per_worker(low));
    }
    if options.take_flag("serialize_overlap")
        && copies.depth > 1
        && workload.directions != Directions::Reads
    {
        keys.push("serialize_overlaps", true);
    }
}

/// Translates `rate` and `rate_iops`, which apply to each of the `copies` in a stream.
fn translate_rate(
    options: &mut OptionReader,
    workload: &JobWorkload,
    copies: u64,
    is_poisson: bool,
    keys: &mut StepKeys,
) {
    let bytes_per_s = options.take_size_pair("rate", workload.directions);
    let iops = options.take_size_pair("rate_iops", workload.directions);
    if bytes_per_s != [None, None] && iops != [None, None] {
        return options.refuse_job("`rate` and `rate_iops` cannot both be given");
    }
    let rates = [0, 1].map(|half| {
        // fio converts between the two units by the smallest block size. It counts a Poisson rate
        // in I/Os and any other in bytes, which matters if the sizes vary.
        let sizes = &workload.sizes[half];
        let smallest_bytes = sizes.smallest_bytes();
        let rate_bytes =
            bytes_per_s[half].or(iops[half].map(|iops| iops.saturating_mul(smallest_bytes)))?;
        let counts_ios =
            if matches!(sizes, BlockSizes::One(_)) { iops[half].is_some() } else { is_poisson };
        if counts_ios != iops[half].is_some() {
            options.warn(
                "The job has several block sizes, and fio converts its rate by the smallest of \
                 them. The plan does the same.",
            );
        }
        if counts_ios {
            Some(format!("{} IOPS", (rate_bytes / smallest_bytes).saturating_mul(copies)))
        } else {
            Some(format!("{}/s", units::format_size(rate_bytes.saturating_mul(copies))))
        }
    });

    match rates {
        [None, None] => {}
        [Some(rate), _] if workload.directions != Directions::Mixed => {
            keys.push_string("rate", &rate);
        }
        // When the direction that fio draws is not yet due, fio sends the other one. So each
        // direction runs at its own rate, whatever the mix says.
        [Some(read_rate), Some(write_rate)] => {
            *keys = keys.without(&["reads"]);
            keys.push_string("read_rate", &read_rate);
            keys.push_string("write_rate", &write_rate);
            if workload.read_percent != 50 {
                options.warn(
                    "In fio, a mixed job's rate applies to reads and to writes separately, and \
                     overrides rwmixread. The plan does the same.",
                );
            }
        }
        _ => options.refuse_job(
            "`rate` or `rate_iops` limits only one direction of this mixed job, and a step limits \
             both or neither",
        ),
    }
}

fn translate_latency_target(options: &mut OptionReader, timing: &mut Timing, keys: &mut StepKeys) {
    let window = options.take_nonzero_time("latency_window", MICROSECOND);
    let percentile = options.take("latency_percentile", values::parse_decimal).unwrap_or(100.0);
    let keeps_running = options.take_flag("latency_run");
    let Some(target) = options.take_nonzero_time("latency_target", MICROSECOND) else { return };

    // Once fio has found its depth, it measures for one window and ends, unless it has
    // `latency_run`.
    let duration =
        if keeps_running { timing.runtime.or(window) } else { window.or(timing.runtime) };
    if duration.is_none() {
        return options.refuse_job("`latency_target` needs a `latency_window`, as it does in fio");
    }
    timing.runtime = duration;
    timing.is_time_based = true;
    keys.push_string("latency_target", &units::format_latency(target));
    keys.push("latency_percentile", percentile);
    options.warn(
        "For latency_target, fio searches for the highest queue depth. The plan searches for the \
         highest rate, with iodepth as its greatest depth.",
    );
}

/// Translates the limits that make fio fail a job, and returns the keys of a gate for each.
pub(super) fn take_gates(
    options: &mut OptionReader,
    workload: &JobWorkload,
    copies: u64,
) -> Vec<StepKeys> {
    let directions = workload.directions;
    let max_latency_us = options.take_pair("max_latency", directions, |text| {
        Ok(values::parse_time(text, MICROSECOND)?.as_micros() as u64)
    });
    let min_bytes_per_s = options.take_size_pair("rate_min", directions);
    let min_iops = options.take_size_pair("rate_iops_min", directions);
    if min_bytes_per_s != [None, None] || min_iops != [None, None] {
        options.warn(
            "fio checks a minimum rate in every rate_cycle. The plan's gate checks the mean of the \
             whole step.",
        );
    }

    let mut gates = Vec::new();
    for (limits, metric, bound, multiplier, divisor) in [
        (max_latency_us, "max_latency_us", "at_most", 1, 1.0),
        (min_bytes_per_s, "mb_per_s", "at_least", copies, 1e6),
        (min_iops, "iops", "at_least", copies, 1.0),
    ] {
        let gate_count = if directions == Directions::Mixed { 2 } else { 1 };
        for (limit, direction) in limits.into_iter().zip(["read", "write"]).take(gate_count) {
            let Some(limit @ 1..) = limit else { continue };
            let mut keys = StepKeys::default();
            keys.push_string("metric", metric);
            if directions == Directions::Mixed {
                keys.push_string("direction", direction);
            }
            keys.push(bound, limit.saturating_mul(multiplier) as f64 / divisor);
            gates.push(keys);
        }
    }
    gates
}
