//! A run's rows or its samples as CSV. A column is named for its place in the JSON.

use serde_json::{Value, json};
use ssdrig_model::results::{Results, Row};

use super::json;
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

pub(super) fn results(results: &Results, sheet: &mut Sheet) {
    let others = [
        "seconds",
        "busy_seconds",
        "mean_queue_depth",
        "write_amplification",
        "watts",
        "score/value",
    ];
    let figures = Vec::from_iter(
        directions(&["mean", "p50", "p99", "p99_9", "max"]).chain(others.map(str::to_owned)),
    );
    head(sheet, &figures);
    for row in &results.rows {
        // A spreadsheet would plot a figure without a look at its validity.
        let whole = row.trusted().map_or(Value::Null, |_| json::row(row, false));
        sheet.line(naming(results, row).into_iter().chain(pick(&whole, &figures)));
    }
}

pub(super) fn samples(results: &Results, sheet: &mut Sheet) {
    let figures = Vec::from_iter(
        ["end_seconds", "seconds"]
            .map(str::to_owned)
            .into_iter()
            .chain(directions(&["mean", "max"])),
    );
    head(sheet, &figures);
    for row in &results.rows {
        let naming = naming(results, row);
        for sample in row.samples {
            let mut whole = json::sample(sample);
            // A second in which nothing completed was measured too.
            for name in ["read", "write"] {
                if whole[name].is_null() {
                    whole[name] = json!({"ios": 0, "bytes": 0, "iops": 0, "mb_per_s": 0});
                }
            }
            sheet.line(naming.iter().cloned().chain(pick(&whole, &figures)));
        }
    }
}

fn head(sheet: &mut Sheet, figures: &[String]) {
    sheet.line(
        NAMING
            .into_iter()
            .chain(["notes"])
            .chain(figures.iter().map(String::as_str))
            .map(|it| it.replace('/', "_")),
    );
}

fn naming(results: &Results, row: &Row) -> Vec<Value> {
    let (mut whole, header) = (json::row(row, false), &results.run.header);
    (whole["run"], whole["plan"], whole["point"]) =
        (json!(header.id.0), json!(header.outline.name), json!(row.step.point.to_string()));
    let notes = Vec::from_iter(row.notes.iter().map(|it| it.code.as_str())).join(" ");
    NAMING.iter().map(|key| whole[key].take()).chain([json!(notes)]).collect()
}

fn directions(latencies: &[&str]) -> impl Iterator<Item = String> {
    ["read", "write"].into_iter().flat_map(move |name| {
        let rates = ["ios", "bytes", "iops", "mb_per_s"].map(|key| format!("{name}/{key}"));
        rates.into_iter().chain(latencies.iter().map(move |key| format!("{name}/latency_us/{key}")))
    })
}

fn pick(whole: &Value, paths: &[String]) -> impl Iterator<Item = Value> {
    paths.iter().map(move |path| path.split('/').fold(whole, |value, key| &value[key]).clone())
}
