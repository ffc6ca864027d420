//! A run as JSON. Programs depend on these names: add to them, and never change one.

use std::time::Duration;

use serde_json::{Map, Value, json};
use ssdrig_model::drive::{Drive, EraseMethod, Medium, Setup};
use ssdrig_model::event::Outcome;
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{Latencies, Limit, Measurement, Sample, Tally};
use ssdrig_model::plan::{Point, Report};
use ssdrig_model::results::{Doubt, Doubts, Rates, Results, Row, StreamTotal, Total};
use ssdrig_model::verification::{Flaw, Verification};

use super::{gates, replay};
use crate::exhibit::Exhibit;
use crate::footnotes::Footnotes;
use crate::words::{self, timestamp};
use crate::{SCHEMA, health};

pub fn run(results: &Results, with_samples: bool) -> Value {
    let (run, header) = (results.run, &results.run.header);
    json!({
        "schema": SCHEMA,
        "run": header.id.to_string(),
        "plan": header.outline.name,
        "seed": header.seed,
        "state": run.state().name(),
        "verdict": run.outcome().map(Outcome::verdict),
        "reasons": run.reasons(),
        "submitted": timestamp(header.submitted).to_string(),
        "ended": run.ended().map(|at| timestamp(at).to_string()),
        "submitter": header.terms.submitter,
        "version": header.version,
        "trace_id": header.trace_id(),
        "sets": header.source.sets,
        "shorten": header.source.shorten,
        "drives": run.drives().map(drive).collect::<Value>(),
        "results": results.rows.iter().map(|it| row(it, with_samples)).collect::<Value>(),
        "health": run.histories().map(|(drive, checkups)| health::history_json(drive, &checkups)).collect::<Value>(),
        "gates": gates::json(run),
        "totals": results.totals.iter().map(total).collect::<Value>(),
        "stream_totals": results.stream_totals().map(|it| stream_total(&it)).collect::<Value>(),
        "reports": header.outline.reports.iter().map(|it| report(it, results)).collect::<Value>(),
    })
}

pub fn drive(drive: &Drive) -> Value {
    json!({
        "host": drive.host,
        "drive": drive.name,
        "simulated": drive.is_simulated(),
        "file_backed": drive.medium == Medium::File,
        "bus": drive.bus,
        "machine": drive.machine,
        "model": drive.model,
        "serial": drive.serial,
        "firmware": drive.firmware,
        "labels": drive.labels,
        "link": drive.link,
        "capacity_bytes": drive.capacity_bytes,
        "sector_bytes": drive.sector_bytes,
        "can_trim": drive.can_trim,
        "can_erase": !drive.erasing.methods.is_empty(),
        "erase_methods": drive.erasing.methods.iter().filter(|_| !drive.is_simulated()).map(|it| it.name()).collect::<Value>(),
        "erase_obstacle": drive.erasing.obstacle,
        "write_cache": drive.cache.name(),
        "setup": drive.setup.as_ref().map(setup),
    })
}

fn setup(Setup { scheduler, nomerges, max_sectors_kb, pcie }: &Setup) -> Value {
    json!({
        "scheduler": scheduler,
        "nomerges": nomerges,
        "max_sectors_kb": max_sectors_kb,
        "pcie": pcie.map(|link| json!({
            "gt_per_s": link.current.gt_per_s(),
            "lanes": link.current.lanes,
            "max_gt_per_s": link.most.gt_per_s(),
            "max_lanes": link.most.lanes,
        })),
    })
}

pub(crate) fn doubts(doubts: &Doubts) -> Value {
    doubts.iter().map(doubt).collect()
}

fn doubt(Doubt { code, text, step, source }: &Doubt) -> Value {
    json!({"code": code, "text": text, "step": step, "source": source.name()})
}

pub fn point(point: &Point) -> Value {
    let coordinates =
        point.0.iter().map(|it| (it.key.clone(), it.number.map_or(json!(it.text), Value::from)));
    Value::Object(coordinates.collect::<Map<_, _>>())
}

pub(super) fn row(row: &Row, with_samples: bool) -> Value {
    let measured = row.measurement;
    let seconds = |time: fn(&Measurement) -> Option<Duration>| {
        measured.and_then(time).map(|it| it.as_secs_f64())
    };
    let mut value = json!({
        "host": row.drive.map(|drive| &drive.host),
        "drive": row.drive.map(|drive| &drive.name),
        "simulated": row.drive.map(Drive::is_simulated),
        "step": row.step.name,
        "do": row.step.kind,
        "point": point(&row.step.point),
        "repeat": row.step.place.repeat.unwrap_or(1),
        "round": row.step.place.round,
        "stream": row.step.place.stream,
        "attempt": row.cell.attempt,
        "superseded": !row.stands,
        "status": row.status.name(),
        "validity": row.validity().name(),
        "notes": row.notes.iter().map(|it| json!({"code": it.code, "text": it.text})).collect::<Value>(),
        "engine": measured.and_then(|it| it.engine.as_ref()),
        "ended_by": measured.and_then(|it| it.ended_by).map(|limit| match limit {
            Limit::Duration => "duration",
            Limit::Bytes => "bytes",
        }),
        "seconds": seconds(|it| Some(it.elapsed)),
        "busy_seconds": seconds(|it| it.busy),
        "gap_seconds": seconds(|it| it.gap),
        "mean_queue_depth": measured.and_then(Measurement::mean_queue_depth),
        "read": measured.and_then(|it| direction(&it.tallies.read, it.elapsed, Some(&it.histograms.read))),
        "write": measured.and_then(|it| direction(&it.tallies.write, it.elapsed, Some(&it.histograms.write))),
        "trim": measured.and_then(|it| direction(&it.tallies.trim, it.elapsed, Some(&it.histograms.trim))),
        "flush": measured.and_then(|it| direction(&it.tallies.flush, it.elapsed, Some(&it.histograms.flush))),
        "warmup": measured.and_then(|it| it.warmup).map(|it| json!({
            "seconds": it.length.as_secs_f64(),
            "read_bytes": it.read_bytes,
            "write_bytes": it.write_bytes,
        })),
        "lag_us": measured.and_then(lag),
        "replay": measured.and_then(replay::json),
        "rounds": measured.and_then(|it| it.rounds).map(|it| json!({"count": it.count, "steady": it.steady})),
        "write_cache": measured.and_then(|it| it.write_cache).map(words::on_or_off),
        "erased_by": measured.and_then(|it| it.erased_by).map(EraseMethod::name),
        "verify": measured.and_then(|it| it.verification.as_ref()).map(verification),
        "score": measured.and_then(|it| it.score.as_ref()).map(|it| json!({"value": it.value(), "unit": it.unit})),
        "write_amplification": measured.and_then(Measurement::write_amplification),
        "watts": measured.and_then(Measurement::watts),
    });
    value["inherited_notes"] = row.inherited_doubts().map(doubt).collect();
    value["unsent_ios"] =
        json!(measured.filter(|it| it.lag.is_some()).map(|it| it.tallies.transfers().unsent));
    value["paused_seconds"] = json!(seconds(|it| it.paused));
    if with_samples {
        value["samples"] = row.samples.iter().map(sample).collect();
    }
    value
}

fn direction(tally: &Tally, elapsed: Duration, histogram: Option<&Histogram>) -> Option<Value> {
    Some(json!({
        "ios": tally.ios,
        "bytes": tally.bytes,
        "iops": tally.iops(elapsed),
        "mb_per_s": tally.mb_per_s(elapsed),
        "latency_us": latency(tally, histogram)?,
    }))
}

fn latency(tally: &Tally, histogram: Option<&Histogram>) -> Option<Value> {
    if tally.timed_ios() == 0 {
        return None;
    }
    let mut latency = json!({"mean": tally.mean_latency_ns().map(|ns| ns / 1e3)});
    if let Some(histogram) = histogram {
        for (name, share) in [("p50", 0.5), ("p99", 0.99), ("p99_9", 0.999)] {
            latency[name] = json!(tally.quantile_ns(histogram, share).map(|ns| ns as f64 / 1e3));
        }
    }
    latency["max"] = json!(tally.latency_max_ns as f64 / 1e3);
    Some(latency)
}

fn lag(measurement: &Measurement) -> Option<Value> {
    Some(
        json!({"mean": measurement.mean_lag()?.as_nanos() as f64 / 1e3, "max": measurement.lag?.max_ns as f64 / 1e3}),
    )
}

fn verification(verification: &Verification) -> Value {
    let mut value = json!({
        "checked_bytes": verification.checked_bytes(),
        "intact_bytes": verification.intact_bytes,
        "unflushed_bytes": verification.unflushed_bytes,
    });
    for (kind, flaws) in verification.flaws() {
        let flaw = |Flaw { range, belongs_at }: &Flaw| {
            json!({
                "offset": range.start,
                "bytes": range.end - range.start,
                "belongs_at": belongs_at,
            })
        };
        value[format!("{kind}_bytes")] = json!(flaws.bytes);
        value[kind] = flaws.listed.iter().map(flaw).collect();
    }
    value
}

pub(super) fn sample(sample: &Sample) -> Value {
    let mut value =
        json!({"end_seconds": sample.end.as_secs_f64(), "seconds": sample.length.as_secs_f64()});
    for (name, tally) in sample.tallies.named() {
        value[name] = json!(direction(tally, sample.length, None));
    }
    value
}

fn total(total: &Total) -> Value {
    let rates = |it: &Rates| {
        json!({
            "mb_per_s": it.mb_per_s,
            "sum_mb_per_s": it.sum_mb_per_s,
            "latency_us": latency(&it.tally, Some(&it.histogram)),
        })
    };
    json!({
        "step": total.step.name,
        "point": point(&total.step.point),
        "repeat": total.step.place.repeat.unwrap_or(1),
        "round": total.step.place.round,
        "stream": total.step.place.stream,
        "simulated": total.is_simulated(),
        "validity": total.validity.name(),
        "overlap": total.overlap,
        "skew_seconds": total.skew.map(|it| it.as_secs_f64()),
        "drives": total.drives.iter().map(|drive| drive.address()).collect::<Value>(),
        "read": total.read.as_ref().map(rates),
        "write": total.write.as_ref().map(rates),
        "flush": latency(&total.flush.tally, Some(&total.flush.histogram)).map(|it| json!({"latency_us": it})),
        "notes": doubts(&total.doubts),
    })
}

fn stream_total(total: &StreamTotal) -> Value {
    let first = &total.rows[0];
    let figures = |it: &Latencies| direction(&it.tally, total.elapsed, Some(&it.histogram));
    json!({
        "host": first.drive.map(|drive| &drive.host),
        "drive": first.drive.map(|drive| &drive.name),
        "simulated": first.drive.map(Drive::is_simulated),
        "step": first.step.name,
        "point": point(&first.step.point),
        "repeat": first.step.place.repeat.unwrap_or(1),
        "round": first.step.place.round,
        "attempt": first.cell.attempt,
        "streams": total.rows.iter().map(|row| row.step.place.stream.clone()).collect::<Value>(),
        "seconds": total.elapsed.as_secs_f64(),
        "mb_per_s": total.mb_per_s(),
        "read": figures(&total.read),
        "write": figures(&total.write),
        "flush": figures(&total.flush),
        "notes": doubts(&total.doubts()),
    })
}

fn report(report: &Report, results: &Results) -> Value {
    let Exhibit { title, lines, .. } = Exhibit::of(report, results, &mut Footnotes::default());
    json!({
        "kind": report.kind.name(),
        "title": title,
        "metric": report.metric.name(),
        "steps": report.steps,
        "lines": lines,
    })
}
