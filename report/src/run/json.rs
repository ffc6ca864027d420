//! A run as JSON. Programs depend on these keys, so keys may be added but never changed.

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::Duration;

use serde::ser::{Error as _, SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::Outcome;
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{Latencies, Measurement, Percentiles, Sample, StepLimit, Tally};
use ssdrig_model::percentile::Percentile;
use ssdrig_model::results::{DirectionTotal, GroupTotal, Results, Row, StreamTotal};
use ssdrig_model::run::Run;
use ssdrig_model::verification::{Flaw, Flaws, Verification};

use super::{SampleStream, gates, imported, replay};
use crate::json::{self, SCHEMA_VERSION};
use crate::{display, health, report_table};

/// What each row (one drive's result in one step) has in the JSON only on request.
#[derive(Default)]
pub(super) struct Extras<'a> {
    /// The samples of the whole run. Each row gets its own, under the key `samples`.
    pub samples: Option<SampleStream<'a>>,
    pub has_histograms: bool,
}

/// Writes the JSON of a run.
///
/// The lists that grow with the run are made one item at a time, so that the whole document is
/// never in memory.
pub(super) fn write(results: &Results, extras: Extras, out: &mut dyn Write) -> io::Result<()> {
    let run = results.run;
    // Serde serialises through shared references, but reading a sample advances the stream, so the
    // stream goes in a `RefCell`.
    let samples = extras.samples.map(RefCell::new);
    let rows = LazyList(|| {
        results.rows.iter().map(|row| RowWithExtras {
            fields: row_json(row),
            histogram: if extras.has_histograms { Some(buckets(row)) } else { None },
            samples: samples.as_ref().map(|stream| RowSamples { row, stream }),
        })
    });
    let health = LazyList(|| {
        run.health_histories().map(|(drive, readings)| health::history_json(drive, &readings))
    });
    let totals = LazyList(|| results.totals.iter().map(total_json));
    let stream_totals = LazyList(|| results.stream_totals().map(|total| stream_total_json(&total)));
    let reports = LazyList(|| {
        let of_plan = run.header.outline.reports.iter();
        let of_plan = of_plan.map(|report| report_table::to_json(report, results));
        of_plan.chain(report_table::automatic_json(results))
    });

    let mut serializer = serde_json::Serializer::pretty(&mut *out);
    let mut object = serializer.serialize_map(None)?;
    for (key, value) in header_json(run).as_object().expect("the header is an object") {
        object.serialize_entry(key, value)?;
    }
    object.serialize_entry("results", &rows)?;
    object.serialize_entry("health", &health)?;
    object.serialize_entry("gates", &gates::to_json(run))?;
    object.serialize_entry("totals", &totals)?;
    object.serialize_entry("stream_totals", &stream_totals)?;
    object.serialize_entry("reports", &reports)?;
    SerializeMap::end(object)?;
    writeln!(out)
}

/// A JSON array whose items are made as they are written. The wrapped function returns an iterator
/// over the items.
struct LazyList<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for LazyList<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

/// An item of the `results` list.
#[derive(Serialize)]
struct RowWithExtras<'a, 'b> {
    #[serde(flatten)]
    fields: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    histogram: Option<Vec<Bucket>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    samples: Option<RowSamples<'a, 'b>>,
}

/// One bucket of a latency histogram.
#[derive(Serialize)]
pub(super) struct Bucket {
    pub direction: &'static str,
    /// The latency in the middle of the bucket.
    pub latency_us: f64,
    pub count: u64,
}

/// Returns the buckets that hold any of a row's I/Os, by direction and then by latency.
pub(super) fn buckets(row: &Row) -> Vec<Bucket> {
    let Some(measurement) = row.measurement else { return Vec::new() };
    let pairs = measurement.tallies.zip(&measurement.histograms);
    let mut directions = Vec::from(pairs.named().map(|(direction, pair)| (direction, *pair)));
    // Each I/O is in only one bucket, so `mixed` is left out if its directions are there too.
    if let Some(mixed) = measurement.mixed_by_fio()
        && measurement.tallies.transfers().ios == 0
    {
        directions.push(("mixed", (&mixed.tally, &mixed.histogram)));
    }

    let mut buckets = Vec::new();
    for (direction, (tally, histogram)) in directions {
        for (latency_ns, count) in histogram.buckets() {
            // Percentiles are capped at the maximum too, so these buckets give the same ones.
            let latency_us = microseconds(latency_ns.min(tally.latency_max_ns));
            buckets.push(Bucket { direction, latency_us, count });
        }
    }
    buckets
}

/// A JSON array of one row's samples, which are taken from the stream as they are written.
struct RowSamples<'a, 'b> {
    row: &'a Row<'a>,
    stream: &'a RefCell<SampleStream<'b>>,
}

impl Serialize for RowSamples<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut stream = self.stream.borrow_mut();
        let mut array = serializer.serialize_seq(None)?;
        while let Some(sample) = stream.next_in_row(self.row).map_err(S::Error::custom)? {
            array.serialize_element(&sample_json(&sample))?;
        }
        array.end()
    }
}

/// Returns the keys that come before the run's results.
fn header_json(run: &Run) -> Value {
    let header = &run.header;
    json!({
        "schema": SCHEMA_VERSION,
        "run": header.id.to_string(),
        "plan": header.outline.name,
        "imported": run.is_imported(),
        "seed": if run.is_imported() { None } else { Some(header.seed) },
        "state": run.state().name(),
        "verdict": run.outcome().map(Outcome::verdict),
        "reasons": run.reasons(),
        "damage": run.damage.iter().map(|damage| damage.description.as_str()).collect::<Value>(),
        "submitted": display::timestamp(header.submitted).to_string(),
        "ended": run.ended().map(|time| display::timestamp(time).to_string()),
        "submitter": header.queue_options.submitter,
        "tags": header.annotations.tags,
        "note": header.annotations.note,
        "version": header.version,
        "trace_id": header.trace_id(),
        "sets": header.source.sets,
        "shorten": header.source.shorten,
        "verified_run": header.verified_run.as_ref().map(|verified| verified.id.to_string()),
        "resume_command": super::resume_command(run),
        "drives": run.drives().map(json::drive).collect::<Value>(),
    })
}

/// Returns one row of the results. Every key is always there, and is null if it was not measured.
pub(super) fn row_json(row: &Row) -> Value {
    let notes = row.notes.iter().map(|note| json!({"code": note.code, "text": note.text}));
    let step_fields = json!({
        "step": row.step.name,
        "do": row.step.kind_name,
        "point": json::point(&row.step.point),
        "repeat": row.step.position.repeat.unwrap_or(1),
        "round": row.step.position.round,
        "stream": row.step.position.stream,
        "attempt": row.id.attempt,
        "superseded": !row.is_current,
        "status": row.status.name(),
        "validity": row.validity().name(),
        "notes": notes.collect::<Value>(),
    });

    let mut value = json::with_drive_identity(row.drive, step_fields);
    for (key, read) in MEASUREMENT_FIELDS {
        value[key] = row.measurement.map_or(Value::Null, read);
    }
    value["inherited_notes"] = row.inherited_doubts().map(json::doubt).collect();
    value["unsent_ios"] = json!(row.measurement.and_then(unsent_ios));
    let latencies = row.measurement.map(Measurement::headline_latencies);
    value["latency_us"] = json!(latencies.and_then(|all| latency_json(&all.tally, &all.histogram)));
    value["paused_seconds"] = seconds(row.measurement.and_then(|measurement| measurement.paused));

    value["mixed"] = Value::Null;
    value["fio"] = Value::Null;
    if let Some(measurement @ Measurement { fio: Some(job), elapsed, .. }) = row.measurement {
        if let Some(Latencies { tally, histogram }) = measurement.mixed_by_fio() {
            value["mixed"] = direction_json(tally, histogram, *elapsed);
        }
        imported::complete_row_json(&mut value, job, measurement);
    }
    value
}

/// A function that gives the value of one of a row's keys.
type FieldReader = fn(&Measurement) -> Value;

/// The keys of a row that come from its measurement, in the order in which they are written.
const MEASUREMENT_FIELDS: [(&str, FieldReader); 25] = [
    ("engine", |measured| json!(measured.engine)),
    ("ended_by", |measured| json!(measured.ended_by.map(limit_name))),
    ("seconds", |measured| json!(measured.elapsed.as_secs_f64())),
    ("busy_seconds", |measured| seconds(measured.busy)),
    ("gap_seconds", |measured| seconds(measured.gap)),
    ("mean_queue_depth", |measured| json!(measured.mean_queue_depth())),
    ("read", |measured| {
        direction_json(&measured.tallies.read, &measured.histograms.read, measured.elapsed)
    }),
    ("write", |measured| {
        direction_json(&measured.tallies.write, &measured.histograms.write, measured.elapsed)
    }),
    ("trim", |measured| {
        direction_json(&measured.tallies.trim, &measured.histograms.trim, measured.elapsed)
    }),
    ("flush", |measured| {
        direction_json(&measured.tallies.flush, &measured.histograms.flush, measured.elapsed)
    }),
    ("rate_search", rate_search_json),
    ("cpus", |measured| json!(measured.cpus)),
    ("warmup", warmup_json),
    ("lag_us", lag_json),
    ("replay", |measured| replay::to_json(measured).unwrap_or_default()),
    ("rounds", rounds_json),
    ("write_cache", |measured| json!(measured.write_cache.map(display::on_or_off))),
    ("erased_by", |measured| json!(measured.erased_by.map(EraseMethod::name))),
    ("verify", |measured| measured.verification.as_ref().map_or(Value::Null, verification_json)),
    ("score", score_json),
    ("write_amplification", |measured| json!(measured.write_amplification())),
    ("write_amplification_unknown_because", |measured| json!(measured.flash_bytes_unknown_because)),
    ("self_test", self_test_json),
    ("watts", |measured| json!(measured.watts())),
    ("power_cut", power_cut_json),
];

fn seconds(duration: Option<Duration>) -> Value {
    json!(duration.map(|duration| duration.as_secs_f64()))
}

fn microseconds(ns: u64) -> f64 {
    ns as f64 / 1e3
}

fn limit_name(limit: StepLimit) -> &'static str {
    match limit {
        StepLimit::Duration => "duration",
        StepLimit::Bytes => "bytes",
    }
}

/// Returns how many I/Os were due but never sent. Only a step that measures lag (how late each I/O
/// is sent) has a schedule for its I/Os, so any other step gives `None`.
fn unsent_ios(measurement: &Measurement) -> Option<u64> {
    if measurement.lag.is_some() { Some(measurement.transfers_and_trims().unsent) } else { None }
}

fn rate_search_json(measurement: &Measurement) -> Value {
    let Some(search) = &measurement.rate_search else { return Value::Null };
    let mut trials = Vec::new();
    for trial in &search.trials {
        trials.push(json!({
            "iops": trial.iops,
            "latency_us": trial.latency_ns as f64 / 1e3,
            "met_target": trial.met_target,
        }));
    }
    json!({ "iops": search.iops, "trials": trials })
}

fn warmup_json(measurement: &Measurement) -> Value {
    let Some(warmup) = measurement.warmup else { return Value::Null };
    json!({
        "seconds": warmup.length.as_secs_f64(),
        "read_bytes": warmup.read_bytes,
        "write_bytes": warmup.write_bytes,
    })
}

fn lag_json(measurement: &Measurement) -> Value {
    let Some(lag) = measurement.lag else { return Value::Null };
    let Some(mean_lag) = measurement.mean_lag() else { return Value::Null };
    json!({"mean": mean_lag.as_nanos() as f64 / 1e3, "max": microseconds(lag.max_ns)})
}

fn rounds_json(measurement: &Measurement) -> Value {
    let Some(rounds) = measurement.rounds else { return Value::Null };
    json!({"count": rounds.count, "steady": rounds.steady})
}

fn self_test_json(measurement: &Measurement) -> Value {
    let Some(result) = &measurement.self_test else { return Value::Null };
    json!({
        "length": result.length.name(),
        "result": result.outcome.name(),
        "cause": result.cause,
        "failing_segment": result.failing_segment,
        "failing_lba": result.failing_address.map(|address| address.lba),
        "failing_offset": result.failing_address.map(|address| address.offset_bytes),
    })
}

fn score_json(measurement: &Measurement) -> Value {
    let Some(score) = &measurement.score else { return Value::Null };
    json!({"value": score.value(), "unit": score.unit})
}

fn power_cut_json(measurement: &Measurement) -> Value {
    let Some(cut) = measurement.power_cut else { return Value::Null };
    // A drive that was never seen to go has not come back from anywhere.
    if !cut.happened && cut.came_back {
        return json!({"happened": false, "came_back": null, "back_after_seconds": null});
    }
    json!({
        "happened": cut.happened,
        "came_back": cut.came_back,
        "back_after_seconds": seconds(cut.back_after),
    })
}

fn verification_json(verification: &Verification) -> Value {
    let counts = json!({
        "checked_bytes": verification.checked_bytes(),
        "intact_bytes": verification.intact_bytes,
        "unflushed_bytes": verification.unflushed_bytes,
    });
    let mut value = json::merge(counts, flaws_json(&verification.flaws()));
    value["unordered_bytes"] = json!(verification.unordered_bytes);
    value["power_loss"] =
        json!(verification.power_loss.as_ref().map(|damage| flaws_json(&damage.flaws())));
    value
}

/// Returns the size and the first places of each of these `kinds` of wrong data.
fn flaws_json(kinds: &[(&str, &Flaws)]) -> Value {
    let mut value = json!({});
    for (kind, flaws) in kinds {
        value[format!("{kind}_bytes")] = json!(flaws.bytes);
        value[kind] = flaws.listed.iter().map(flaw_json).collect();
    }
    value
}

fn flaw_json(flaw: &Flaw) -> Value {
    json!({
        "offset": flaw.range.start,
        "bytes": flaw.range.end - flaw.range.start,
        "belongs_at": flaw.belongs_at,
    })
}

/// Returns the counts, rates and latencies of one direction of I/O, or null if it had no I/O.
fn direction_json(tally: &Tally, histogram: &Histogram, elapsed: Duration) -> Value {
    rates_json(tally, latency_json(tally, histogram), elapsed)
}

/// Returns the same as [`direction_json`], given the value of its `latency_us`.
fn rates_json(tally: &Tally, latency: Option<Value>, elapsed: Duration) -> Value {
    let Some(latency) = latency else { return Value::Null };
    let mut value = json!({
        "ios": tally.ios,
        "bytes": tally.bytes,
        "iops": tally.iops(elapsed),
        "mb_per_s": tally.mb_per_s(elapsed),
    });
    // The latency is moved in, because `json!` would copy it for every sample.
    value["latency_us"] = latency;
    value
}

/// Returns the latencies in microseconds, or `None` if no I/O was timed.
fn latency_json(tally: &Tally, histogram: &Histogram) -> Option<Value> {
    if tally.timed_ios() == 0 {
        return None;
    }
    let mut value = json!({"mean": tally.mean_latency_ns().map(|ns| ns / 1e3)});
    let latencies_ns = Percentile::all_latencies_ns(tally, histogram);
    for (percentile, latency_ns) in Percentile::ALL.into_iter().zip(latencies_ns) {
        value[percentile.key()] = json!(latency_ns.map(microseconds));
    }
    value["max"] = json!(tally.max_latency_ns().map(microseconds));
    Some(value)
}

/// Returns the same as [`latency_json`] for a sample, which keeps only three percentiles.
fn sample_latency_json(tally: &Tally, percentiles: Option<Percentiles>) -> Option<Value> {
    if tally.timed_ios() == 0 {
        return None;
    }
    Some(json!({
        "mean": tally.mean_latency_ns().map(|ns| ns / 1e3),
        "p50": percentiles.map(|percentiles| microseconds(percentiles.p50_ns)),
        "p99": percentiles.map(|percentiles| microseconds(percentiles.p99_ns)),
        "p99_9": percentiles.map(|percentiles| microseconds(percentiles.p99_9_ns)),
        "max": microseconds(tally.latency_max_ns),
    }))
}

pub(super) fn sample_json(sample: &Sample) -> Value {
    let mut value =
        json!({"end_seconds": sample.end.as_secs_f64(), "seconds": sample.length.as_secs_f64()});
    for (direction, (tally, percentiles)) in sample.tallies.zip(&sample.percentiles).named() {
        value[direction] =
            rates_json(tally, sample_latency_json(tally, **percentiles), sample.length);
    }
    value
}

/// Returns the total of the drives that ran one step together.
fn total_json(total: &GroupTotal) -> Value {
    let Latencies { tally, histogram } = &total.flush;
    let flush_latency = latency_json(tally, histogram);
    json!({
        "step": total.step.name,
        "point": json::point(&total.step.point),
        "repeat": total.step.position.repeat.unwrap_or(1),
        "round": total.step.position.round,
        "stream": total.step.position.stream,
        "simulated": total.is_simulated(),
        "validity": total.validity.name(),
        "overlap": total.overlap,
        "skew_seconds": seconds(total.skew),
        "drives": total.drives.iter().map(|drive| drive.address()).collect::<Value>(),
        "read": total.read.as_ref().map(total_rates_json),
        "write": total.write.as_ref().map(total_rates_json),
        "trim": total.trim.as_ref().map(total_rates_json),
        "flush": flush_latency.map(|latency| json!({"latency_us": latency})),
        "notes": json::doubts(&total.doubts),
    })
}

fn total_rates_json(rates: &DirectionTotal) -> Value {
    json!({
        "mb_per_s": rates.mb_per_s,
        "sum_mb_per_s": rates.sum_mb_per_s,
        "latency_us": latency_json(&rates.tally, &rates.histogram),
    })
}

/// Returns the total of the streams of one step on one drive.
fn stream_total_json(total: &StreamTotal) -> Value {
    let first_row = &total.rows[0];
    let step = first_row.step;
    let direction = |Latencies { tally, histogram }: &Latencies| {
        direction_json(tally, histogram, total.elapsed)
    };
    let fields = json!({
        "step": step.name,
        "point": json::point(&step.point),
        "repeat": step.position.repeat.unwrap_or(1),
        "round": step.position.round,
        "attempt": first_row.id.attempt,
        "streams": total.rows.iter().map(|row| row.step.position.stream.clone()).collect::<Value>(),
        "seconds": total.elapsed.as_secs_f64(),
        "mb_per_s": total.mb_per_s(),
        "read": direction(&total.read),
        "write": direction(&total.write),
        "trim": direction(&total.trim),
        "flush": direction(&total.flush),
        "notes": json::doubts(&total.doubts()),
    });
    json::with_drive_identity(first_row.drive, fields)
}
