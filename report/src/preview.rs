//! What `ssdrig check` prints: a valid plan's steps, and what they would cost each drive.

use std::time::Duration;

use indexmap::IndexSet;
use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::plan::{Outline, StepOutline};
use ssdrig_model::task::{CostEstimate, PlanCost, Task, TypicalSpeed};
use ssdrig_model::text::printable;
use ssdrig_model::units::{format_duration, rough_count, rough_duration, rough_size};

use crate::format::terminal;
use crate::lists::Listing;
use crate::table::Column;
use crate::{display, json};

/// Returns the preview of a plan. `fitted` pairs each drive with its tasks, which are the plan's
/// steps with their sizes worked out for that drive.
pub fn plan(outline: &Outline, fitted: &[(Drive, Vec<Task>)]) -> Listing {
    let columns = [Column::text("step"), Column::text("what it does")];
    let steps = Listing::new("steps", &columns, first_pass(outline).map(step_item), "");
    let repeats = outline.steps.last().and_then(|step| step.position.repeat);

    let mut text = format!("The plan {} is valid.", printable(&outline.name));
    if let Some(repeats) = repeats {
        text += &format!(" The whole plan runs {repeats} times.");
    }
    text += &format!("\n\n{}", steps.text);

    let mut drives_json = Vec::new();
    for (drive, tasks) in fitted {
        let forecast = DriveForecast::new(outline, drive, tasks);
        text += &format!("\n{}\n", printable(&display::drive_label(Some(drive))));
        for sentence in forecast.sentences() {
            text += &terminal::wrap("  ", &sentence, terminal::UNKNOWN_WIDTH);
            text += "\n";
        }
        drives_json.push(forecast.json());
    }

    let plan_fields =
        json!({"plan": outline.name, "repeats": repeats.unwrap_or(1), "drives": drives_json});
    Listing { text, json: json::merge(steps.json, plan_fields) }
}

/// Returns the steps that a preview lists. Those are the first round and the first repeat, because
/// the others are the same.
pub fn first_pass(outline: &Outline) -> impl Iterator<Item = &StepOutline> {
    outline.steps.iter().filter(|step| {
        step.position.round.unwrap_or(1) == 1 && step.position.repeat.unwrap_or(1) == 1
    })
}

/// Says what `tasks` will do to `drive`, and how long they will take.
pub fn sentences(outline: &Outline, drive: &Drive, tasks: &[Task]) -> Vec<String> {
    DriveForecast::new(outline, drive, tasks).sentences()
}

fn step_item(step: &StepOutline) -> (Vec<String>, Value) {
    let is_in_rounds = step.position.round.is_some();
    // A `rounds` step is listed after the steps that it repeats, so each of those steps gets a `┌`
    // that points down to the `rounds` step.
    let title = if is_in_rounds { format!("┌ {}", step.title()) } else { step.title() };
    let value = json!({
        "step": step.name,
        "do": step.kind_name,
        "point": json::point(&step.point),
        "stream": step.position.stream,
        "in_rounds": is_in_rounds,
    });
    (vec![title, step.summary.clone()], value)
}

/// What a plan is expected to do to one drive.
struct DriveForecast<'a> {
    drive: &'a Drive,
    /// The speed that the estimates assume.
    speed: TypicalSpeed,
    cost: PlanCost,
    /// The codes of the notes (the warnings on figures) that the results are already known to get.
    note_codes: Vec<&'a str>,
}

impl<'a> DriveForecast<'a> {
    fn new(outline: &Outline, drive: &'a Drive, tasks: &'a [Task]) -> Self {
        let speed = TypicalSpeed::for_drive(drive);
        let notes = tasks.iter().flat_map(|task| &task.notes);
        let distinct_codes: IndexSet<&str> = notes.map(|note| note.code.as_str()).collect();
        Self {
            drive,
            speed,
            cost: PlanCost::estimate(outline, tasks, speed),
            note_codes: distinct_codes.into_iter().collect(),
        }
    }

    fn drive_writes(&self, estimate: CostEstimate) -> f64 {
        estimate.write_bytes / self.drive.capacity_bytes as f64
    }

    fn json(&self) -> Value {
        let estimate_json = |estimate: CostEstimate| {
            json!({
                "bytes": estimate.write_bytes as u64,
                "drive_writes": self.drive_writes(estimate),
                "seconds": estimate.seconds,
            })
        };
        let cost_fields = json!({
            "destroys": self.cost.destroys_data,
            "sized_bytes": self.cost.fixed_write_bytes,
            "timed_seconds": self.cost.fixed_duration.as_secs_f64(),
            "notes": self.note_codes,
            "estimate": {
                "assumed_mb_per_s": self.speed.mb_per_s,
                "assumed_iops": self.speed.iops,
                "least": estimate_json(self.cost.min),
                "most": estimate_json(self.cost.max),
            },
        });
        json::merge(json::drive(self.drive), cost_fields)
    }

    fn sentences(&self) -> Vec<String> {
        let cost = self.cost;
        let mut sentences = Vec::new();
        if cost.destroys_data {
            let capacity = rough_size(self.drive.capacity_bytes);
            sentences.push(format!("The data on this {capacity} drive will be erased."));
        } else {
            sentences.push("Nothing on this drive will change.".to_owned());
        }
        if cost.fixed_write_bytes > 0 {
            let bytes = rough_size(cost.fixed_write_bytes);
            sentences.push(format!("Steps of a fixed size will write {bytes}."));
        }
        if !cost.fixed_duration.is_zero() {
            sentences.push(format!(
                "Timed steps will take up to {}.",
                format_duration(cost.fixed_duration)
            ));
        }
        sentences.push(self.estimate_sentence());
        if !self.note_codes.is_empty() {
            let codes = self.note_codes.join(", ");
            sentences.push(format!("The results will have these notes: {codes}."));
        }
        sentences
    }

    /// Says how much the plan would write and how long it would take, at the assumed speed.
    fn estimate_sentence(&self) -> String {
        let mut sentence = String::from("The run will ");
        if self.cost.max.write_bytes > 0.0 {
            let bytes = self.format_range(|estimate| rough_size(estimate.write_bytes as u64));
            let drive_writes =
                self.format_range(|estimate| rough_count(self.drive_writes(estimate)));
            sentence += &format!("write about {bytes} ({drive_writes} drive writes) and ");
        }

        let time = self.format_range(|estimate| {
            rough_duration(Duration::try_from_secs_f64(estimate.seconds).unwrap_or(Duration::MAX))
        });
        sentence += &format!("take about {time}");
        if self.drive.is_simulated() {
            sentence += " of simulated time";
        }

        format!(
            "{sentence}, if the drive does {:.0} MB/s and {} random IOPS (a quarter of that at \
             depth 1).",
            self.speed.mb_per_s,
            display::count(self.speed.iops)
        )
    }

    /// Formats the low and the high estimate as a range, or as one value if they round alike.
    fn format_range(&self, format: impl Fn(CostEstimate) -> String) -> String {
        let low = format(self.cost.min);
        let high = format(self.cost.max);
        if low == high { low } else { format!("{low} to {high}") }
    }
}
