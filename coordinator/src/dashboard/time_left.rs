//! Estimates how long a run has to go.
//!
//! A step that is under way is taken to go on at its pace so far. The steps after it are costed as
//! `ssdrig check` costs them, so one of a fixed size is assumed to run at a typical speed.

use std::time::{Duration, SystemTime};

use maud::{Markup, html};
use ssdrig_model::plan::{Plan, StepKind};
use ssdrig_model::run::Run;
use ssdrig_model::task::{self, PlanCost, TaskAction, TypicalSpeed};
use ssdrig_model::text::counted;
use ssdrig_report::display;

use crate::live_stats::{DriveActivity, LiveStats};

/// A step's own pace is trusted once it has done this many thousandths of its work.
const MIN_PROGRESS_PERMILLE: u32 = 10;

/// At most this many bays are costed, because that is done again for every refresh.
const MAX_COSTED_BAYS: usize = 8;

/// The least and the most seconds that are left. They differ if rounds may end early.
type Seconds = [f64; 2];

/// Renders how long the slowest of `bays` has to go, or nothing if none of them is at work.
pub(super) fn render(run: &Run, bays: &[u32], live_stats: &LiveStats) -> Markup {
    let Some([least, most]) = estimate(run, bays, live_stats) else { return html! {} };
    let waiting_parts = (0..).zip(&run.parts).filter(|(_, part)| part.is_queued());
    let waiting: usize = waiting_parts.map(|(index, _)| run.header.bays_of(index).len()).sum();
    // Only its agent knows how long a trace is, or how long a hook or an erase will take.
    let first_step = run.parts.iter().map(|part| part.last_started_step).min().unwrap_or(0);
    let mut later_steps = run.header.outline.steps.iter().skip(first_step as usize + 1);
    let is_floor = later_steps.any(|step| step.is(StepKind::Replay) || step.is(StepKind::Hook));

    let [low, high] = [least, most].map(in_words);
    let end =
        Duration::try_from_secs_f64(most).ok().and_then(|left| SystemTime::now().checked_add(left));
    html! {
        p.time-left {
            b {
                @if is_floor { "At least " } @else { "About " }
                @if low != high { (low) " to " }
                (high) " left"
            }
            span.faint {
                @if let Some(end) = end && !is_floor && waiting == 0 {
                    ", to end by about " (display::local_time(end))
                }
                @if waiting > 0 { ", not counting " (counted(waiting, "drive")) " yet to start" }
                ". This is an estimate."
            }
        }
    }
}

fn estimate(run: &Run, bays: &[u32], live_stats: &LiveStats) -> Option<Seconds> {
    let mut at_work = Vec::new();
    for &bay in bays.iter().filter(|bay| run.part_of(**bay).is_leased()) {
        let activity = live_stats.activity_of(run.drive_in(bay)?, run.header.is_striped());
        at_work.extend(activity.filter(|it| it.run == run.header.id).map(|it| (bay, it)));
    }
    // The bays that are furthest behind decide when the run ends.
    at_work.sort_by_key(|(_, activity)| (activity.step, activity.progress_permille));
    at_work.truncate(MAX_COSTED_BAYS);
    if at_work.is_empty() {
        return None;
    }

    let plan = ssdrig_plan_compiler::compile_for(&run.header.source, run.header.bays).ok()?;
    if plan.steps.len() != run.header.outline.steps.len() {
        return None;
    }
    let each =
        at_work.iter().filter_map(|(bay, activity)| estimate_bay(run, &plan, *bay, activity));
    each.reduce(|[a, b], [c, d]| [a.max(c), b.max(d)])
}

fn estimate_bay(run: &Run, plan: &Plan, bay: u32, activity: &DriveActivity) -> Option<Seconds> {
    let outline = &run.header.outline;
    let row_id = ssdrig_model::event::RowId { bay, step: activity.step, attempt: 1 };
    let drive = run.drive_of_row(row_id)?;
    let mut tasks = task::fit(plan, drive, bay, run.header.bays).ok()?;

    let mut current_s = 0.0;
    let mut first_to_cost = activity.step;
    if activity.progress_permille >= MIN_PROGRESS_PERMILLE {
        let done = f64::from(activity.progress_permille.min(1000)) / 1000.0;
        current_s = activity.step_elapsed.as_secs_f64() * (1.0 - done) / done;
        first_to_cost = outline.stream_groups().find(|group| group.contains(&activity.step))?.end;
    }
    for task in &mut tasks[..first_to_cost as usize] {
        task.action = TaskAction::Skip;
    }
    let PlanCost { min, max, .. } =
        PlanCost::estimate(outline, &tasks, TypicalSpeed::for_drive(drive));

    // A simulated drive's clock runs at a speed of its own.
    let clock_speed = if drive.is_simulated() { activity.clock_speed()? } else { 1.0 };
    Some([min, max].map(|cost| (current_s + cost.seconds) / clock_speed))
}

/// Writes a time no more exactly than an estimate deserves.
fn in_words(seconds: f64) -> String {
    let minutes = (seconds / 60.0).round();
    match seconds {
        ..55.0 => format!("{} s", (seconds / 5.0).ceil().max(1.0) * 5.0),
        ..7200.0 => format!("{minutes} min"),
        ..172_800.0 => format!("{:.1} h", minutes / 60.0),
        _ => format!("{:.0} days", minutes / 1440.0),
    }
}
