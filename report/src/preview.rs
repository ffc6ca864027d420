//! A checked plan's steps, and what they would cost each drive.

use std::time::Duration;

use indexmap::IndexSet;
use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::plan::{Outline, StepOutline};
use ssdrig_model::task::{Cost, Guess, Pace, Task};
use ssdrig_model::text::printable;
use ssdrig_model::units::{duration, rough_count, rough_duration, rough_size};

use crate::format::terminal::wrap;
use crate::lists::Listing;
use crate::run::json;
use crate::words;

/// It lists the first round and the first repeat, since the rest are the same.
pub fn plan(outline: &Outline, fitted: &[(Drive, Vec<Task>)]) -> Listing {
    let is_first = |step: &&StepOutline| step.place.round.max(step.place.repeat) <= Some(1);
    let steps = outline.steps.iter().filter(is_first).map(|step| {
        let in_rounds = step.place.round.is_some();
        let value = json!({
            "step": step.name,
            "do": step.kind,
            "point": json::point(&step.point),
            "stream": step.place.stream,
            "in_rounds": in_rounds,
        });
        let title = format!("{}{}", if in_rounds { "┌ " } else { "" }, step.title());
        (vec![title, step.summary.clone()], value)
    });
    let Listing { text, mut json } = Listing::new("steps", &["step", "what it does"], steps, "");
    let repeats = outline.steps.last().and_then(|step| step.place.repeat);
    let repeated =
        repeats.map(|times| format!(" All of it runs {times} times.")).unwrap_or_default();
    let mut text = format!("The plan {} is valid.{repeated}\n\n{text}", printable(&outline.name));
    let mut drives = Vec::new();
    for (drive, tasks) in fitted {
        let pace = Pace::of(drive);
        let codes = IndexSet::<_>::from_iter(
            tasks.iter().flat_map(|it| &it.notes).map(|it| it.code.as_str()),
        );
        let (cost, codes) = (Cost::of(outline, tasks, pace), Vec::from_iter(codes));
        text += &format!(
            "\n{}\n{}",
            printable(&words::drive(Some(drive))),
            explain(drive, cost, pace, &codes)
        );
        drives.push(cost_json(drive, cost, pace, &codes));
    }
    (json["plan"], json["repeats"], json["drives"]) =
        (json!(outline.name), json!(repeats.unwrap_or(1)), json!(drives));
    Listing { text, json }
}

fn cost_json(drive: &Drive, cost: Cost, pace: Pace, codes: &[&str]) -> Value {
    let guess = |it: Guess| {
        json!({
            "bytes": it.bytes as u64,
            "drive_writes": it.bytes / drive.capacity_bytes as f64,
            "seconds": it.seconds,
        })
    };
    let mut value = json::drive(drive);
    (value["destroys"], value["sized_bytes"]) = (json!(cost.destroys), json!(cost.sized_bytes));
    (value["timed_seconds"], value["notes"]) = (json!(cost.timed.as_secs_f64()), json!(codes));
    value["estimate"] = json!({
        "assumed_mb_per_s": pace.mb_per_s,
        "assumed_iops": pace.iops,
        "least": guess(cost.least),
        "most": guess(cost.most),
    });
    value
}

fn explain(drive: &Drive, cost: Cost, pace: Pace, codes: &[&str]) -> String {
    let range = |show: &dyn Fn(Guess) -> String| match [cost.least, cost.most].map(show) {
        [least, most] if least == most => least,
        [least, most] => format!("{least} to {most}"),
    };
    let bytes = range(&|it| rough_size(it.bytes as u64));
    let writes = range(&|it| rough_count(it.bytes / drive.capacity_bytes as f64));
    let time = range(&|it| {
        rough_duration(Duration::try_from_secs_f64(it.seconds).unwrap_or(Duration::MAX))
    });
    let writing = if cost.most.bytes > 0.0 {
        format!("write about {bytes} ({writes} drive writes), and ")
    } else {
        String::new()
    };
    let clock = if drive.is_simulated() { " of simulated time" } else { "" };
    let lines = [
        Some(match cost.destroys {
            true => format!("Data on its {} will be erased.", rough_size(drive.capacity_bytes)),
            false => "Nothing on it will change.".to_owned(),
        }),
        (cost.sized_bytes > 0)
            .then(|| format!("Steps of a fixed size will write {}.", rough_size(cost.sized_bytes))),
        (!cost.timed.is_zero())
            .then(|| format!("Timed steps will take up to {}.", duration(cost.timed))),
        Some(format!(
            "If it does {:.0} MB/s and {} random IOPS (a quarter of that at depth 1), it will {writing}take about {time}{clock}.",
            pace.mb_per_s,
            words::count(pace.iops)
        )),
        (!codes.is_empty())
            .then(|| format!("Its results will carry these notes: {}.", codes.join(", "))),
    ];
    lines.into_iter().flatten().map(|line| wrap("  ", &line, usize::MAX) + "\n").collect()
}
