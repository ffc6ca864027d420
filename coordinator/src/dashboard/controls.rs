//! The buttons and the small forms by which a visitor acts. Each is left out for a visitor who may
//! not use it. That is only a courtesy: the service layer checks the role again.

use maud::{Markup, html};
use sha2::{Digest, Sha256};
use ssdrig_model::drive::{Drive, Outage, OutageKind};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::RunSummary;
use ssdrig_model::session::HostStatus;
use ssdrig_report::html::Text;

use super::forms::FORM_KEY_FIELD;
use super::handler::Visitor;
use crate::fleet::MAX_PRIORITY;

const UNDO: (&str, &str) = ("undo", "yes");

/// Renders a form that posts `hidden` and its `controls` to `/actions/ACTION`, and then comes back
/// to this page. It is empty unless the visitor has a session.
pub(super) fn form(
    visitor: &Visitor,
    action: &str,
    hidden: &[(&str, &str)],
    controls: Markup,
) -> Markup {
    html! {
        @if let Some(session) = &visitor.session {
            form method="post" action={ "/actions/" (action) } {
                input type="hidden" name=(FORM_KEY_FIELD) value=(session.form_key);
                input type="hidden" name="back" value=(visitor.path);
                @for (name, value) in hidden { input type="hidden" name=(name) value=(value); }
                (controls)
            }
        }
    }
}

fn button(visitor: &Visitor, action: &str, hidden: &[(&str, &str)], label: &str) -> Markup {
    form(visitor, action, hidden, html! { button { (Text(label)) } })
}

/// Renders a button that opens a panel with `content` below it.
fn panel(label: &str, content: Markup) -> Markup {
    html! { details.panel { summary { (label) "…" } div { (content) } } }
}

/// Renders the controls of a run that has not ended.
pub(super) fn of_open_run(visitor: &Visitor, run: &RunSummary) -> Markup {
    if !visitor.may_change(run) {
        return html! {};
    }
    let id = run.id.to_string();
    let hidden = [("run", id.as_str())];
    let priority = html! {
        label {
            "A run with a higher priority starts first."
            input type="number" name="priority" value=(run.priority) required
                min=(-MAX_PRIORITY) max=(MAX_PRIORITY);
        }
        button.primary { "Set the priority" }
    };
    let cancel = html! {
        p { "The run stops at once, and keeps what it has measured." }
        button.danger { "Cancel run " (id) }
    };
    html! {
        (panel("Priority", form(visitor, "priority", &hidden, priority)))
        (panel("Cancel", form(visitor, "cancel", &hidden, cancel)))
    }
}

/// Renders the controls of a run that has ended. `baselines` are the names that it is pinned under.
pub(super) fn of_ended_run(visitor: &Visitor, run: &RunSummary, baselines: &[String]) -> Markup {
    let id = run.id.to_string();
    let hidden = [("run", id.as_str())];
    let pin = html! {
        label {
            "Gates that name this baseline will compare with this run, in place of any other."
            input name="baseline" placeholder="name" required;
        }
        button.primary { "Pin" }
    };
    let pins = html! {
        (form(visitor, "pin", &hidden, pin))
        @for name in baselines {
            (button(visitor, "pin", &[("baseline", name), UNDO], &format!("Unpin {name}")))
        }
    };
    html! {
        @if !run.imported {
            @if visitor.may_submit() { (button(visitor, "rerun", &hidden, "Rerun…")) }
            @if visitor.may_operate() { (panel("Baseline", pins)) }
        }
    }
}

/// Renders the control for a run's tags and note.
pub(super) fn tags(visitor: &Visitor, run: &RunSummary) -> Markup {
    if !visitor.may_change(run) {
        return html! {};
    }
    let id = run.id.to_string();
    let add = html! {
        input name="tag" placeholder="key=value" aria-label="A new tag" required;
        button.primary { "Add the tag" }
    };
    let note = html! {
        textarea name="note" rows="3" placeholder="A note" aria-label="The note" {
            (run.annotations.note.as_deref().unwrap_or_default())
        }
        button { "Save the note" }
    };
    let content = html! {
        (form(visitor, "tag", &[("run", &id)], add))
        @for key in run.annotations.tags.keys() {
            (button(visitor, "tag", &[("run", &id), ("remove", key)], &format!("Remove {key}")))
        }
        (form(visitor, "tag", &[("run", &id), ("sets_note", "yes")], note))
    };
    panel("Tags and note", content)
}

/// Renders the button that drains a host, or that stops draining it.
pub(super) fn drain(visitor: &Visitor, host: &str, is_drained: bool) -> Markup {
    html! {
        @if visitor.may_operate() && is_drained {
            (button(visitor, "drain", &[("host", host), UNDO], "Stop draining"))
        } @else if visitor.may_operate() {
            (button(visitor, "drain", &[("host", host)], "Drain"))
        }
    }
}

/// Renders the button that ends a drive's reservation.
pub(super) fn give_back(visitor: &Visitor, host: &str, drive: &str) -> Markup {
    html! {
        @if visitor.may_operate() {
            (button(visitor, "reserve", &[("host", host), ("drive", drive), UNDO], "Give back"))
        }
    }
}

/// Renders the controls that reserve a drive, and that release it from a quarantine or a hold.
pub(super) fn of_drive(visitor: &Visitor, host: &HostStatus, drive: &Drive) -> Markup {
    if !visitor.may_operate() {
        return html! {};
    }
    let hidden = [("host", host.name.as_str()), ("drive", drive.name.as_str())];
    let consequence = match drive.outage.as_ref().map(|outage| outage.kind) {
        Some(OutageKind::Quarantined) => {
            Some("Runs can then use the drive again, and overwrite any evidence of its failure.")
        }
        Some(OutageKind::Holding(_)) => {
            Some("The next run can then overwrite the data that is waiting to be checked.")
        }
        _ => None,
    };
    html! {
        @if host.reservations.contains_key(&drive.name) {
            (give_back(visitor, &host.name, &drive.name))
        } @else {
            (button(visitor, "reserve", &hidden, "Reserve"))
        }
        @if let Some(consequence) = consequence {
            @let release = html! {
                p { (consequence) }
                button.danger { "Release " (Text(drive.address())) }
            };
            @let seen = outage_digest(drive);
            @let hidden = [hidden[0], hidden[1], ("seen", &seen)];
            (panel("Release", form(visitor, "release", &hidden, release)))
        }
    }
}

/// Returns what tells one quarantine or hold from another. It is empty if the drive has none.
pub(super) fn outage_digest(drive: &Drive) -> String {
    let Some(Outage { kind, reason }) = &drive.outage else { return String::new() };
    hex::encode(Sha256::digest(format!("{} {} {reason}", drive.identity, kind.name())))
}

pub(super) fn of_campaign(visitor: &Visitor, name: &str, is_paused: bool) -> Markup {
    let campaign = ("campaign", name);
    html! {
        @if visitor.may_operate() {
            (button(visitor, "run-campaign", &[campaign], "Run now…"))
            @if is_paused {
                (button(visitor, "pause", &[campaign, UNDO], "Resume"))
            } @else {
                (button(visitor, "pause", &[campaign], "Pause"))
            }
        }
    }
}

/// Renders the box that puts a run, or one drive of it, into the form with the id `compare`.
pub(super) fn tick_box(id: RunId, drive: Option<&str>) -> Markup {
    let value = drive.map_or(id.to_string(), |drive| format!("{id}:{drive}"));
    html! {
        input type="checkbox" form="compare" name="run" value=(value) aria-label={ "Compare run " (id) };
    }
}

/// Renders the form that compares the runs whose [boxes](tick_box) are ticked.
pub(super) fn compare_form() -> Markup {
    html! { form #compare action="/compare" { button { "Compare the ticked runs" } } }
}
