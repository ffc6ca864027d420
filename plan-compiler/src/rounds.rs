//! Reads the `track` key of a `rounds` step, which lists the figures that must become steady before
//! the rounds stop.

use std::collections::HashSet;

use ssdrig_model::metric::{Direction, Metric, MetricKind};
use ssdrig_model::plan::{Coordinate, IoKind, Step, StepAction};
use ssdrig_model::steady::WINDOW_ROUNDS;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::Share;

use crate::document::Node;
use crate::matrix;
use crate::problem::Problems;
use crate::report::take_metric;

const MAX_TRACKED_FIGURES: usize = 16;
const EXAMPLE: &str =
    "track = [{ step = \"NAME\", metric = \"iops\", at = { block_size = \"4KiB\" } }]";

/// Returns each tracked figure as the index of its step in `one_round`, with its metric.
/// `overridden_keys` are the keys that a `--set` has changed.
pub(crate) fn read_track(
    track: &Node,
    max_rounds: u32,
    one_round: &[Step],
    overridden_keys: &HashSet<String>,
    problems: &mut Problems,
) -> Vec<(u32, Metric)> {
    let items = track.items();
    if max_rounds < WINDOW_ROUNDS as u32 || items.is_empty() || items.len() > MAX_TRACKED_FIGURES {
        let complaint = Complaint::new(format!(
            "tracking takes 1 to {MAX_TRACKED_FIGURES} figures, and at least {WINDOW_ROUNDS} rounds"
        ))
        .help("for a fixed number of rounds, leave `track` out");
        problems.add(track.origin, complaint);
    }
    let items = items.iter().take(MAX_TRACKED_FIGURES);
    items.filter_map(|item| read_figure(item, one_round, overridden_keys, problems)).collect()
}

fn read_figure(
    node: &Node,
    one_round: &[Step],
    overridden_keys: &HashSet<String>,
    problems: &mut Problems,
) -> Option<(u32, Metric)> {
    let mut table = node.clone().into_table(EXAMPLE, problems);
    let name = table.read("step", problems, Node::line);
    let metric = take_metric(&mut table, MetricKind::Iops, problems);
    let at = matrix::take_at(&mut table, problems);
    table.reject_remaining_keys(&["step", "metric", "direction", "at"], problems);
    let at = at?;

    let mut matches = Vec::new();
    for (index, step) in (0..).zip(one_round) {
        let step_name = step.position.stream.as_ref().unwrap_or(&step.name);
        let has_the_name = name.as_ref().is_none_or(|name| step_name.eq_ignore_ascii_case(name));
        let is_at_the_point = at.iter().all(|wanted| is_at(step, wanted, overridden_keys));
        if has_the_name && is_at_the_point && step.kind.access().is_some() {
            matches.push(index);
        }
    }
    if matches.len() != 1 {
        let complaint = Complaint::new(format!(
            "this tracked figure matches {} of the round's steps, and must match exactly one",
            matches.len()
        ))
        .help(format!("write {EXAMPLE}"));
        problems.add(node.origin, complaint);
    }
    let index = *matches.first()?;
    problems.check(node.origin, check_direction(&one_round[index as usize], metric));
    Some((index, metric))
}

/// Refuses to track a direction in which `step` does no I/O, because that could never be steady.
fn check_direction(step: &Step, metric: Metric) -> Result<(), Complaint> {
    let Some(direction) = metric.direction else { return Ok(()) };
    let StepAction::Transfer(transfer) = &step.action else { return Ok(()) };
    let kind = match direction {
        Direction::Read => IoKind::Read,
        Direction::Write => IoKind::Write,
        Direction::Trim => IoKind::Trim,
    };
    // Only its trace says what a replay does.
    let is_replay = transfer.options.replay.is_some();
    if is_replay || transfer.options.share_of(kind, transfer.reads) != Share::NONE {
        return Ok(());
    }
    Err(Complaint::new(format!("step `{}` has no {}s to track", step.name, direction.name()))
        .help("change the `direction`, or leave it out"))
}

fn is_at(step: &Step, wanted: &Coordinate, overridden_keys: &HashSet<String>) -> bool {
    // A `--set` of a swept key replaces the sweep with one value, so the key is no longer in the
    // step's matrix point. The tracked figure's `at` still names a value of the old sweep. The step
    // must still be tracked, so any value of that key counts as a match.
    let sweep_was_ended = !step.point.has(&wanted.key) && overridden_keys.contains(&wanted.key);
    step.point.0.contains(wanted) || sweep_was_ended
}
