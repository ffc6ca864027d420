//! The table of one night's gated figures, each against its limit. A *night* is one scheduled
//! execution of a campaign, and a *gate* is a pass-or-fail limit on a step's figure.

use std::cmp::Reverse;

use maud::{Markup, html};
use ssdrig_model::gate_result::GateResult;
use ssdrig_model::night::Night;
use ssdrig_model::run::Run;
use ssdrig_report::chart::left_out_sentence;
use ssdrig_report::display;
use ssdrig_report::html::{Text, prose};
use ssdrig_report::run::limit_phrase;
use ssdrig_report::status::Badge;

use super::badges::colour_class;
use super::widgets::{drive_address_link, run_link, table};
use crate::error::Error;
use crate::service::Viewer;

const MAX_FIGURES: usize = 200;

/// The runs are read for every refresh, so a night's runs may have at most this many rows. A row is
/// one drive's result in one step.
const MAX_ROWS_TO_READ: usize = 20_000;

const COLUMN_TITLES: [&str; 8] =
    ["drive", "run", "step", "measured", "limit", "", "verdict", "why"];

pub(super) fn render(viewer: &Viewer, night: &Night) -> Result<Markup, Error> {
    let mut runs = Vec::new();
    let mut unread = Vec::new();
    let mut row_count = 0;
    for &id in &night.runs {
        row_count += viewer.count_rows(id)?;
        match if row_count <= MAX_ROWS_TO_READ { viewer.find_run(id)? } else { None } {
            Some(run) => runs.push(run),
            None => unread.push(id),
        }
    }

    let mut figures = Vec::new();
    for run in &runs {
        figures.extend(run.gate_results.iter().map(|gate| (run, gate)));
    }
    figures.sort_by_key(|(_, gate)| Reverse(gate.outcome));
    let explanation = "The worst come first, and each run's report has them all.";
    let left_out = left_out_sentence(MAX_FIGURES, figures.len(), "figures", explanation);
    let rows =
        html! { @for (run, gate) in figures.iter().take(MAX_FIGURES) { (render_row(run, gate)) } };

    Ok(html! {
        #gated-figures {
            @if !figures.is_empty() || !unread.is_empty() {
                h2 { "The gated figures of night " (night.number) }
            }
            @if !figures.is_empty() { (table(&COLUMN_TITLES, rows)) }
            @if let Some(sentence) = left_out { p.faint { (sentence) } }
            @if !unread.is_empty() {
                p.faint {
                    "These runs have been pruned, or are too large to show here:"
                    @for id in &unread { " " (run_link(id)) }
                }
            }
        }
    })
}

fn render_row(run: &Run, gate: &GateResult) -> Markup {
    let verdict = Badge::verdict(gate.outcome);
    let notes = Vec::from_iter(gate.doubts.codes()).join(", ");
    html! {
        tr {
            td { @if let Some(drive) = run.drive_in(gate.bay) { (drive_address_link(drive)) } }
            td { (run_link(run.header.id)) }
            td.wraps { (Text(&gate.title)) }
            td {
                b { (gate.value.map_or("n/a".to_owned(), |it| display::metric_value(gate.metric, it.0))) }
                " " (display::unit(gate.metric))
            }
            td { (limit_phrase(gate)) }
            td.(colour_class(verdict.tone)) { (render_meter(gate)) }
            td { (verdict) }
            td.long.faint {
                (prose(&gate.reason))
                @if !notes.is_empty() { div.unsure.tag { (Text(notes)) } }
            }
        }
    }
}

/// Renders the figure as a bar, with a line at each limit.
fn render_meter(gate: &GateResult) -> Markup {
    let limits = Vec::from_iter([gate.minimum, gate.maximum].into_iter().flatten().map(|it| it.0));
    let (Some(value), Some(highest_limit)) = (gate.value, limits.last()) else { return html! {} };
    let scale = value.0.max(*highest_limit).max(f64::MIN_POSITIVE) * 1.05;
    let place = |figure: f64| format!("{:.1}%", figure.max(0.0) / scale * 100.0);
    html! {
        svg.meter aria-hidden="true" {
            rect y="3" height="10" width=(place(value.0)) {}
            @for limit in limits.iter().map(|it| place(*it)) { line x1=(limit) x2=(limit) y2="16" {} }
        }
    }
}
