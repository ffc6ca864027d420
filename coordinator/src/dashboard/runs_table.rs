//! The table of runs that several pages show. Its runs can be ticked, and compared.

use maud::{Markup, html};
use ssdrig_model::annotations::Annotations;
use ssdrig_model::run::RunSummary;
use ssdrig_model::text::counted;
use ssdrig_report::html::{Text, prose};
use ssdrig_report::{display, lists};

use super::badges::run_status;
use super::controls;
use super::widgets::{
    former_drive_link, more_reasons_link, run_link, simulated_tag, table, time_ago, url_with_query,
};

const COLUMN_TITLES: [&str; 8] = ["", "run", "state", "plan", "on", "by", "submitted", "why"];

pub(super) fn runs_table<'a>(runs: impl IntoIterator<Item = &'a RunSummary>) -> Markup {
    html! {
        (table(&COLUMN_TITLES, html! { @for run in runs { (render_run_row(run)) } }))
        (controls::compare_form())
    }
}

pub(super) fn render_run_row(run: &RunSummary) -> Markup {
    html! {
        tr id={ "run-" (run.id) } {
            td { @if !run.drives.is_empty() { (controls::tick_box(run.id, None)) } }
            td { (run_link(run.id)) }
            td { (run_status(run).badge()) }
            td.wraps { (render_plan(run)) }
            td {
                (render_drives(run)) (simulated_tag(run.simulated))
                @if run.imported { " " span.origin { "imported" } }
            }
            td { (Text(submitter_label(run))) }
            td { (time_ago(run.submitted)) }
            td.long {
                @if run.reason.is_some() { div { (worst_reason(run)) } }
                @if let Some(waiting_for) = &run.waiting { div { (prose(waiting_for)) } }
            }
        }
    }
}

/// Renders the name of a run's plan, with the run's priority, tags and note.
pub(super) fn render_plan(run: &RunSummary) -> Markup {
    html! {
        (Text(&run.plan))
        @if run.priority != 0 { span.faint { " priority " (run.priority) } }
        (render_annotations(&run.annotations))
    }
}

/// Renders each tag as a link to the runs that have it, and then the start of the note.
fn render_annotations(annotations: &Annotations) -> Markup {
    html! {
        @for (key, value) in &annotations.tags {
            @let tag = format!("{key}={value}");
            " " a.tag href=(url_with_query("/runs", [("tag", &tag)])) { (Text(&tag)) }
        }
        @if let Some(note) = &annotations.note {
            div.faint { (Text(display::start_of_note(note))) }
        }
    }
}

/// Renders the address of a run's only drive. Any other run gets a count of its drives, with their
/// addresses in a tooltip.
fn render_drives(run: &RunSummary) -> Markup {
    if run.bays == 1
        && let [only_drive] = run.drives.as_slice()
    {
        return if run.imported {
            html! { (Text(only_drive)) }
        } else {
            former_drive_link(only_drive, run.id, only_drive)
        };
    }

    let mut tooltip = run.drives.join(", ");
    let left_out = lists::count_drives_left_out(run);
    if left_out > 0 {
        tooltip = format!("{tooltip}, and {left_out} more on the run's page");
    }
    html! { span title=(Text(tooltip)) { (counted(run.bays as usize, "drive")) } }
}

/// Returns what the `by` column shows for `run`.
pub(super) fn submitter_label(run: &RunSummary) -> &str {
    run.submitter.as_deref().unwrap_or("a local run")
}

/// Renders the most serious reason why `run` does not pass, with a link to its other reasons.
pub(super) fn worst_reason(run: &RunSummary) -> Markup {
    html! {
        (prose(run.reason.as_deref().unwrap_or_default()))
        (more_reasons_link(run.more_reasons as usize, &format!("/runs/{}", run.id)))
    }
}
