//! The table of a live run's steps, with how far its drives have got in each, and what they
//! measured.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use maud::{Markup, html};
use ssdrig_model::event::StepStatus;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::text::counted;
use ssdrig_report::display;
use ssdrig_report::html::Text;
use ssdrig_report::lineup::usual_metric;
use ssdrig_report::status::{Badge, Tone};

use super::widgets::table;

/// A longer plan shows this many steps, from shortly before the one that is running.
const MAX_STEPS: usize = 40;
const STEPS_BEFORE_CURRENT: usize = 10;

/// The statuses in the order in which a line counts them.
const STATUSES: [(StepStatus, &str, Tone); 7] = [
    (StepStatus::Failed, "failed", Tone::Bad),
    (StepStatus::Interrupted, "interrupted", Tone::Unsure),
    (StepStatus::Running, "running", Tone::Active),
    (StepStatus::Done, "done", Tone::Neutral),
    (StepStatus::Cancelled, "cancelled", Tone::Neutral),
    (StepStatus::Skipped, "skipped", Tone::Neutral),
    (StepStatus::Pending, "to come", Tone::Neutral),
];

/// Renders a line for each step. The line covers all of the step's drives, rounds and repeats.
pub(super) fn render(results: &Results) -> Markup {
    let mut rows_by_step: IndexMap<String, Vec<&Row>> = IndexMap::new();
    let mut current: Vec<&Row> = results.rows.iter().filter(|row| row.is_current).collect();
    current.sort_by_key(|row| row.id.step);
    for row in current {
        rows_by_step.entry(row.step.title()).or_default().push(row);
    }

    let has = |rows: &Vec<&Row>, status| rows.iter().any(|row| row.status == status);
    let running = rows_by_step.values().position(|rows| has(rows, StepStatus::Running));
    let first = running.unwrap_or(0).saturating_sub(STEPS_BEFORE_CURRENT);
    let first = first.min(rows_by_step.len().saturating_sub(MAX_STEPS));
    let later = rows_by_step.len().saturating_sub(first + MAX_STEPS);

    let lines = html! {
        @for (title, rows) in rows_by_step.iter().skip(first).take(MAX_STEPS) {
            tr.current[has(rows, StepStatus::Running)] {
                td.wraps { (Text(title)) }
                td { (render_statuses(rows)) }
                td { (render_figures(rows)) }
                td.long.faint { (Text(&rows[0].step.summary)) }
            }
        }
    };
    html! {
        @if first > 0 { p.faint { (counted(first, "earlier step")) " left out." } }
        (table(&["step", "state", "measured", "what it does"], lines))
        @if later > 0 { p.faint { (counted(later, "later step")) " left out." } }
    }
}

fn render_statuses(rows: &[&Row]) -> Markup {
    html! {
        @for (status, text, tone) in STATUSES {
            @let count = rows.iter().filter(|row| row.status == status).count();
            @if count > 0 {
                @if rows.len() > 1 { (count) " " }
                @if tone == Tone::Neutral { span.faint { (text) } } @else { (Badge { text, tone }) }
                " "
            }
        }
    }
}

/// Renders the lowest and the highest of the figures so far, and the codes of the notes on them.
fn render_figures(rows: &[&Row]) -> Markup {
    let metric = usual_metric(rows[0].step, None);
    let values = rows.iter().filter_map(|row| metric.value_from(row.usable_measurement()?));
    let mut ends = Vec::new();
    for end in [values.clone().reduce(f64::min), values.reduce(f64::max)].into_iter().flatten() {
        ends.push(display::metric_value(metric, end));
    }
    ends.dedup();

    let done = rows.iter().copied().filter(|row| row.status == StepStatus::Done);
    let doubts = ssdrig_model::doubt::Doubts::from_rows(done);
    let codes = Vec::from_iter(BTreeSet::from_iter(doubts.codes()));
    html! {
        @if !ends.is_empty() { (ends.join(" to ")) " " (display::unit(metric)) }
        @if !codes.is_empty() { div.unsure.tag { (Text(codes.join(", "))) } }
    }
}
