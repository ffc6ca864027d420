//! What the report of a run says only if the run was imported from fio's output.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use serde_json::{Map, Value, json};
use ssdrig_model::histogram::Histogram;
use ssdrig_model::measurement::{FioFigures, FioJob, FioLatency, Measurement};
use ssdrig_model::plan::StepOutline;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;

use crate::display;
use crate::document::Section;
use crate::step;
use crate::table::{Column, Table};

fn fio_job<'a>(row: &Row<'a>) -> Option<&'a FioJob> {
    row.measurement?.fio.as_deref()
}

/// Returns the paragraph that says where the figures of `run` came from.
pub(super) fn introduction(run: &Run) -> String {
    let mut files = IndexSet::new();
    let mut versions = BTreeSet::new();
    for result in run.step_results.values().flatten() {
        if let Some(Measurement { fio: Some(job), .. }) = &result.measurement {
            files.insert(job.file.as_str());
            versions.insert(job.version.as_deref().unwrap_or("fio"));
        }
    }
    let source = match files.first() {
        Some(file) if files.len() == 1 => (*file).to_owned(),
        _ => counted(files.len(), "file"),
    };
    format!(
        "Imported from {source}. These figures were measured by {}, and not by ssdrig. Whatever \
         fio did not record is left out.",
        Vec::from_iter(versions).join(" and ")
    )
}

/// Says which of fio's latencies the imported ones among `rows` have, if any.
pub(crate) fn latency_remark<'a>(rows: impl IntoIterator<Item = &'a Row<'a>>) -> Option<String> {
    let mut means = BTreeSet::new();
    let mut percentiles = BTreeSet::new();
    for job in rows.into_iter().filter_map(fio_job) {
        // A flush has only one kind of latency.
        let of_blocks = [job.figures.read, job.figures.write, job.headline_figures()];
        for figures in of_blocks.into_iter().flatten() {
            means.extend(figures.mean_and_max_of.map(FioLatency::name));
            percentiles.extend(figures.percentiles_of.map(FioLatency::name));
        }
    }
    if means.is_empty() {
        return None;
    }

    let list = |names: &BTreeSet<&str>| Vec::from_iter(names.iter().copied()).join("` or `");
    let mut remark = format!("The imported mean and maximum are fio's `{}`", list(&means));
    if !percentiles.is_empty() {
        remark += &format!(", and the percentiles are its `{}`", list(&percentiles));
    }
    remark += ". ssdrig's own latency is like `lat`.";
    if means.union(&percentiles).any(|name| *name == FioLatency::Clat.name()) {
        remark += " `clat` is shorter, by the time that it took to submit the I/O.";
    }
    Some(remark)
}

/// Returns a row's label for a table. A job's name need not say anything, so its load follows.
pub(super) fn label(step: &StepOutline) -> String {
    step::describe(step) + &step::describe_round_and_repeat(&step.position)
}

/// Sorts the `steps` of one drive so that each sweep rises, whatever order its files came in.
pub(super) fn sort_sweeps(steps: &mut [&[Row]]) {
    let names: IndexSet<_> =
        steps.iter().map(|rows| (&rows[0].step.name, &rows[0].step.kind_name)).collect();
    steps.sort_by_cached_key(|rows| {
        let step = rows[0].step;
        let numbers: Vec<_> = step.point.0.iter().filter_map(|setting| setting.number).collect();
        (names.get_index_of(&(&step.name, &step.kind_name)), numbers)
    });
}

/// Returns the appendix's table, which says where each row came from and how fio ran it.
pub(super) fn jobs_section(results: &Results) -> Section {
    let titles = ["drive", "job", "file", "version", "reported", "options"];
    let mut table = Table::new(titles.map(Column::text));
    for row in results.rows.iter().filter(|row| !row.step.position.runs_with_previous) {
        let Some(job) = fio_job(row) else { continue };
        let options: Vec<String> =
            job.options.iter().map(|(name, value)| format!("{name}={value}")).collect();
        table.add_row([
            display::drive_label(row.drive),
            row.step.name.clone(),
            job.file.clone(),
            job.version.clone().unwrap_or_default(),
            job.reported.map(display::local_time).unwrap_or_default(),
            options.join(" "),
        ]);
    }
    Section::new("fio's jobs", table)
}

/// Puts fio's own figures into the JSON of a row, and adds the key `fio`. The `row` must already
/// have each direction that the job has.
pub(super) fn complete_row_json(row: &mut Value, job: &FioJob, measurement: &Measurement) {
    let mut directions = Vec::new();
    for (name, (figures, histogram)) in job.figures.zip(&measurement.histograms).named() {
        directions.extend(figures.map(|figures| (name, figures, *histogram)));
    }
    if let Some((latencies, figures)) = &job.mixed {
        directions.push(("mixed", *figures, &latencies.histogram));
    }

    let mut latencies = Map::new();
    for (name, figures, histogram) in directions {
        row[name]["iops"] = json!(figures.iops());
        row[name]["mb_per_s"] = json!(figures.mb_per_s());
        if !figures.has_count {
            row[name]["ios"] = Value::Null;
        }
        latencies.insert(name.to_owned(), latency_json(figures, histogram));
    }

    let options: Map<_, _> =
        job.options.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    row["fio"] = json!({
        "file": job.file,
        "version": job.version,
        "reported": job.reported.map(|time| display::timestamp(time).to_string()),
        "options": options,
        "latencies": latencies,
    });
}

/// Says which of fio's latencies one direction has, and gives every percentile that fio stated.
fn latency_json(figures: FioFigures, histogram: &Histogram) -> Value {
    let mut percentiles = Map::new();
    for stated in histogram.stated_percentiles().unwrap_or_default() {
        percentiles.insert(stated.percent().to_string(), json!(stated.latency_ns as f64 / 1e3));
    }
    json!({
        "mean_and_max_of": figures.mean_and_max_of.map(FioLatency::name),
        "percentiles_of": figures.percentiles_of.map(FioLatency::name),
        "percentiles_us": percentiles,
    })
}
