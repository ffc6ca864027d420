//! A run's rows or its samples as CSV. A column is named for its place in the JSON.

use std::io;

use serde_json::{Value, json};
use ssdrig_model::results::{Results, Row, StreamTotal};

use super::{Samples, json};
use crate::format::Sheet;

const NAMING: [&str; 14] = [
    "run",
    "plan",
    "host",
    "drive",
    "simulated",
    "step",
    "point",
    "repeat",
    "round",
    "stream",
    "attempt",
    "superseded",
    "status",
    "validity",
];

pub(super) fn results(results: &Results, sheet: &mut Sheet) -> io::Result<()> {
    let latencies = ["mean", "p50", "p99", "p99_9", "max"];
    let others = [
        "seconds",
        "busy_seconds",
        "mean_queue_depth",
        "write_amplification",
        "watts",
        "score/value",
    ];
    // Programs know the columns by their places, so new ones go at the end.
    let mut figures = Vec::from_iter(transfers(&latencies).chain(others.map(str::to_owned)));
    figures.extend(flushes(&latencies));
    figures.extend(["unsent_ios", "streams_total_mb_per_s"].map(str::to_owned));
    head(sheet, &figures, &[])?;
    for streams in Row::by_step(&results.rows) {
        let total_mb_per_s = StreamTotal::of(streams).and_then(|total| total.mb_per_s());
        for row in streams {
            // A spreadsheet would plot a figure without a look at its validity.
            let mut whole = row.trusted().map_or(Value::Null, |_| json::row(row));
            whole["streams_total_mb_per_s"] = json!(total_mb_per_s);
            let cells = naming(results, row).into_iter().chain(pick(&whole, &figures));
            sheet.line(cells.chain([inherited_notes(row)]))?;
        }
    }
    Ok(())
}

pub(super) fn samples(
    results: &Results,
    mut samples: Samples,
    sheet: &mut Sheet,
) -> io::Result<()> {
    let latencies = ["mean", "max"];
    let times = ["end_seconds", "seconds"].map(str::to_owned);
    let figures =
        Vec::from_iter(times.into_iter().chain(transfers(&latencies)).chain(flushes(&latencies)));
    let mut percentiles = Vec::new();
    for name in ["read", "write", "flush"] {
        percentiles.extend(direction(name, &[], &["p50", "p99", "p99_9"]));
    }
    head(sheet, &figures, &percentiles)?;
    for row in &results.rows {
        let (naming, inherited) = (naming(results, row), inherited_notes(row));
        while let Some(sample) = samples.next_of(row)? {
            let mut whole = json::sample(&sample);
            // A second in which nothing completed was measured too.
            for name in ["read", "write", "flush"] {
                if whole[name].is_null() {
                    whole[name] = json!({"ios": 0, "bytes": 0, "iops": 0, "mb_per_s": 0});
                }
            }
            let cells = naming.iter().cloned().chain(pick(&whole, &figures));
            sheet.line(cells.chain([inherited.clone()]).chain(pick(&whole, &percentiles)))?;
        }
    }
    Ok(())
}

fn head(sheet: &mut Sheet, figures: &[String], last_figures: &[String]) -> io::Result<()> {
    sheet.line(
        NAMING
            .into_iter()
            .chain(["notes"])
            .chain(figures.iter().map(String::as_str))
            .chain(["inherited_notes"])
            .chain(last_figures.iter().map(String::as_str))
            .map(|it| it.replace('/', "_")),
    )
}

fn inherited_notes(row: &Row) -> Value {
    json!(Vec::from_iter(row.inherited_doubts().map(|it| it.code.as_str())).join(" "))
}

fn naming(results: &Results, row: &Row) -> Vec<Value> {
    let (mut whole, header) = (json::row(row), &results.run.header);
    (whole["run"], whole["plan"], whole["point"]) =
        (json!(header.id.0), json!(header.outline.name), json!(row.step.point.to_string()));
    let notes = Vec::from_iter(row.notes.iter().map(|it| it.code.as_str())).join(" ");
    NAMING.iter().map(|key| whole[key].take()).chain([json!(notes)]).collect()
}

fn transfers(latencies: &[&str]) -> impl Iterator<Item = String> {
    let rates = &["ios", "bytes", "iops", "mb_per_s"];
    direction("read", rates, latencies).chain(direction("write", rates, latencies))
}

fn flushes(latencies: &[&str]) -> impl Iterator<Item = String> {
    direction("flush", &["ios", "iops"], latencies)
}

fn direction(name: &str, rates: &[&str], latencies: &[&str]) -> impl Iterator<Item = String> {
    let rates = rates.iter().map(move |key| format!("{name}/{key}"));
    rates.chain(latencies.iter().map(move |key| format!("{name}/latency_us/{key}")))
}

fn pick(whole: &Value, paths: &[String]) -> impl Iterator<Item = Value> {
    paths.iter().map(move |path| path.split('/').fold(whole, |value, key| &value[key]).clone())
}
