//! A run as JSON. Programs depend on these names: add to them, and never change one.

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::Duration;

use serde::ser::{Error as _, SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};
use ssdrig_model::drive::{Drive, EraseMethod, Medium, Setup};
use ssdrig_model::event::Outcome;
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{Latencies, Limit, Measurement, Percentiles, Sample, Tally};
use ssdrig_model::plan::{Point, Report};
use ssdrig_model::results::{Doubt, Doubts, Rates, Results, Row, StreamTotal, Total};
use ssdrig_model::verification::{Flaw, Verification};

use super::{Samples, gates, replay};
use crate::exhibit::Exhibit;
use crate::footnotes::Footnotes;
use crate::words::{self, timestamp};
use crate::{SCHEMA, health};

/// The lists that grow with the run are made an item at a time.
pub(super) fn write(
    results: &Results,
    samples: Option<Samples>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let (run, header) = (results.run, &results.run.header);
    let samples = samples.map(RefCell::new);
    let start = json!({
        "schema": SCHEMA,
        "run": header.id.to_string(),
        "plan": header.outline.name,
        "seed": header.seed,
        "state": run.state().name(),
        "verdict": run.outcome().map(Outcome::verdict),
        "reasons": run.reasons(),
        "damage": run.damage.iter().map(|damage| damage.what.as_str()).collect::<Value>(),
        "submitted": timestamp(header.submitted).to_string(),
        "ended": run.ended().map(|at| timestamp(at).to_string()),
        "submitter": header.terms.submitter,
        "version": header.version,
        "trace_id": header.trace_id(),
        "sets": header.source.sets,
        "shorten": header.source.shorten,
        "drives": run.drives().map(drive).collect::<Value>(),
    });
    let rows = || {
        results.rows.iter().map(|it| RowJson {
            figures: row(it),
            samples: samples.as_ref().map(|samples| SamplesJson(it, samples)),
        })
    };
    let histories =
        || run.histories().map(|(drive, checkups)| health::history_json(drive, &checkups));
    let mut serializer = serde_json::Serializer::pretty(&mut *out);
    let mut keys = serializer.serialize_map(None)?;
    for (key, value) in start.as_object().expect("it was made as one") {
        keys.serialize_entry(key, value)?;
    }
    keys.serialize_entry("results", &List(rows))?;
    keys.serialize_entry("health", &List(histories))?;
    keys.serialize_entry("gates", &gates::json(run))?;
    keys.serialize_entry("totals", &List(|| results.totals.iter().map(total)))?;
    keys.serialize_entry(
        "stream_totals",
        &List(|| results.stream_totals().map(|it| stream_total(&it))),
    )?;
    keys.serialize_entry(
        "reports",
        &List(|| header.outline.reports.iter().map(|it| report(it, results))),
    )?;
    SerializeMap::end(keys)?;
    writeln!(out)
}

/// A list whose items are made as they are written.
struct List<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for List<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

#[derive(Serialize)]
struct RowJson<'a, 'b> {
    #[serde(flatten)]
    figures: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    samples: Option<SamplesJson<'a, 'b>>,
}

struct SamplesJson<'a, 'b>(&'a Row<'a>, &'a RefCell<Samples<'b>>);

impl Serialize for SamplesJson<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        while let Some(next) = self.1.borrow_mut().next_of(self.0).map_err(S::Error::custom)? {
            list.serialize_element(&sample(&next))?;
        }
        list.end()
    }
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

pub(super) fn row(row: &Row) -> Value {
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
        "read": measured.and_then(|it| direction(&it.tallies.read, it.elapsed, &it.histograms.read)),
        "write": measured.and_then(|it| direction(&it.tallies.write, it.elapsed, &it.histograms.write)),
        "trim": measured.and_then(|it| direction(&it.tallies.trim, it.elapsed, &it.histograms.trim)),
        "flush": measured.and_then(|it| direction(&it.tallies.flush, it.elapsed, &it.histograms.flush)),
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
    value
}

fn direction(tally: &Tally, elapsed: Duration, histogram: &Histogram) -> Option<Value> {
    rates(tally, elapsed, Percentiles::of(tally, histogram))
}

fn rates(tally: &Tally, elapsed: Duration, percentiles: Option<Percentiles>) -> Option<Value> {
    let latency = latency(tally, percentiles)?;
    let mut rates = json!({
        "ios": tally.ios,
        "bytes": tally.bytes,
        "iops": tally.iops(elapsed),
        "mb_per_s": tally.mb_per_s(elapsed),
    });
    rates["latency_us"] = latency;
    Some(rates)
}

fn latency(tally: &Tally, percentiles: Option<Percentiles>) -> Option<Value> {
    if tally.timed_ios() == 0 {
        return None;
    }
    let us = |ns: u64| ns as f64 / 1e3;
    Some(json!({
        "mean": tally.mean_latency_ns().map(|ns| ns / 1e3),
        "p50": percentiles.map(|it| us(it.p50_ns)),
        "p99": percentiles.map(|it| us(it.p99_ns)),
        "p99_9": percentiles.map(|it| us(it.p99_9_ns)),
        "max": us(tally.latency_max_ns),
    }))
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
    for (name, (tally, percentiles)) in sample.tallies.zip(&sample.percentiles).named() {
        value[name] = json!(rates(tally, sample.length, **percentiles));
    }
    value
}

fn total(total: &Total) -> Value {
    let rates = |it: &Rates| {
        json!({
            "mb_per_s": it.mb_per_s,
            "sum_mb_per_s": it.sum_mb_per_s,
            "latency_us": latency(&it.tally, Percentiles::of(&it.tally, &it.histogram)),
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
        "flush": latency(&total.flush.tally, Percentiles::of(&total.flush.tally, &total.flush.histogram)).map(|it| json!({"latency_us": it})),
        "notes": doubts(&total.doubts),
    })
}

fn stream_total(total: &StreamTotal) -> Value {
    let first = &total.rows[0];
    let figures = |it: &Latencies| direction(&it.tally, total.elapsed, &it.histogram);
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
