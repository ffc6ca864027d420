//! The page that asks before anything that may erase a drive, and the route that takes the answer.
//! A new run, a rerun and a campaign's night all come through here.

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use ssdrig_model::plan::StepKind;
use ssdrig_model::session::HostStatus;
use ssdrig_model::task::{PlanCost, TypicalSpeed};
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_size;
use ssdrig_report::html::{Text, prose};
use ssdrig_report::{display, preview};

use super::controls;
use super::drive_rows::{is_holding, render_drive_state};
use super::forms::{Action, local_path};
use super::handler::{HttpResult, render_page};
use super::layout::HtmlPage;
use super::widgets::{drive_address_link, drive_tags, table};
use crate::error::Error;
use crate::service::{Fitting, Forecast, Proposal, Started, run_blocking};

pub(super) const GO_BACK: &str = "No, go back";

/// The page lists at most this many of a plan's steps. It always lists every drive.
const MAX_LISTED_STEPS: usize = 200;

pub(super) async fn rerun(action: Action) -> HttpResult {
    render_page(move || {
        let id = action.fields.run()?;
        let proposal = action.submitter.propose_rerun(id)?;
        ask(&action, &format!("Run {id} again?"), proposal, link_back(&action))
    })
    .await
}

pub(super) async fn run_campaign(action: Action) -> HttpResult {
    render_page(move || {
        let name = action.fields.get("campaign");
        let proposal = action.operator()?.propose_night(name)?;
        ask(&action, &format!("Run the campaign {name} now?"), proposal, link_back(&action))
    })
    .await
}

/// Starts the proposal that the form names. The form has nothing else, so it cannot ask for
/// anything but what its page showed.
pub(super) async fn confirm(action: Action) -> HttpResult {
    let started = run_blocking(move || {
        let proposal = action.session.recall(action.fields.get("proposal"))?;
        action.session.caller.confirm(&proposal)
    });
    let path = match started.await? {
        Started::Run(id) => format!("/runs/{id}"),
        Started::Night { campaign } => format!("/campaigns/{campaign}"),
    };
    Ok(Redirect::to(&path).into_response())
}

fn link_back(action: &Action) -> Markup {
    html! { a href=(local_path(action.fields.get("back"))) { (GO_BACK) } }
}

/// Returns the page that shows `proposal`, and asks the `question`. `way_back` is the answer "no".
pub(super) fn ask(
    action: &Action,
    question: &str,
    proposal: Proposal,
    way_back: Markup,
) -> Result<HtmlPage, Error> {
    let visitor = &action.visitor;
    let forecasts = action.submitter.forecast(&proposal)?;
    let hosts = visitor.hosts(&*visitor.fleet()?)?;
    let proposal = Arc::new(proposal);
    let id = action.session.remember(Arc::clone(&proposal))?;

    let drives = counted(proposal.drives.len(), "drive");
    let erases = forecasts.iter().any(may_erase);
    let only_reads = !erases && forecasts.iter().all(|forecast| forecast.plan.target.only_reads);
    let button = html! {
        @if erases {
            button.danger { "Erase " (drives) " and run" }
        } @else {
            button class=(if only_reads { "primary" } else { "danger" }) { "Run on " (drives) }
        }
    };
    let content = html! {
        h1 { (Text(question)) }
        @if erases {
            p.doubt.bad { b { "The data on " (drives) " will be erased." } " This cannot be undone." }
        } @else if only_reads {
            p.doubt { "This only reads, and changes no data." }
        } @else {
            p.doubt.unsure {
                "No step writes or erases, but the plan does more than read. Do not run it on data "
                "that you need."
            }
        }
        @for remark in &proposal.remarks { p { (prose(remark)) } }
        (render_drives(&proposal, &hosts))
        @for forecast in &forecasts { (render_forecast(forecast)) }
        .confirmation { (controls::form(visitor, "confirm", &[("proposal", &id)], button)) (way_back) }
    };
    Ok(HtmlPage::outside_tabs(question, content))
}

/// If a plan could not be fitted to a drive, only the plan itself can show that it is harmless.
fn may_erase(forecast: &Forecast) -> bool {
    let outline = forecast.plan.outline();
    // Nothing is known about what a hook does.
    outline.steps.iter().any(|step| step.is(StepKind::Hook))
        || forecast.fittings.iter().any(|fitting| match &fitting.tasks {
            Ok(tasks) => {
                PlanCost::estimate(&outline, tasks, TypicalSpeed::for_drive(&fitting.drive))
                    .destroys_data
            }
            Err(_) => !forecast.plan.target.only_reads,
        })
}

fn render_drives(proposal: &Proposal, hosts: &[HostStatus]) -> Markup {
    let hosts: HashMap<&str, &HostStatus> = hosts.iter().map(|it| (it.name.as_str(), it)).collect();
    let rows = html! {
        @for drive in &proposal.drives {
            @let host = hosts.get(drive.host.as_str());
            @let now = host.and_then(|host| host.drives.iter().find(|it| it.is_same_drive(drive)));
            tr {
                td { b { (drive_address_link(drive)) } (drive_tags(drive)) }
                td { (Text(&drive.model)) }
                td { (Text(drive.serial.as_deref().unwrap_or_default())) }
                td { (rough_size(drive.capacity_bytes)) }
                td { (Text(display::label_list(drive))) }
                td.long {
                    @if let (Some(host), Some(now)) = (host, now) {
                        (render_drive_state(host, now))
                        @if is_holding(now) && !proposal.only_checks() {
                            div.bad { "A run is refused on this drive until it is checked or released." }
                        }
                    }
                }
            }
        }
    };
    table(&["drive", "model", "serial", "size", "labels", "state"], rows)
}

fn render_forecast(forecast: &Forecast) -> Markup {
    let outline = forecast.plan.outline();
    let steps = Vec::from_iter(preview::first_pass(&outline));
    let rows = html! {
        @for step in steps.iter().take(MAX_LISTED_STEPS) {
            tr { td { (Text(step.title())) } td.long { (Text(&step.summary)) } }
        }
    };
    html! {
        h2 { "The plan " (Text(&outline.name)) }
        @if let Some(description) = &outline.description { p.lead { (Text(description)) } }
        @for Fitting { drive, drive_count, tasks } in &forecast.fittings {
            p {
                b {
                    (Text(drive.address()))
                    @if *drive_count > 1 { " and " (drive_count - 1) " more like it" }
                    ": "
                }
                @match tasks {
                    Ok(tasks) => (prose(&preview::sentences(&outline, drive, tasks).join(" "))),
                    Err(halt) => span.bad {
                        "The agent is likely to refuse this, because " (prose(&halt.reason))
                    },
                }
            }
        }
        details open[steps.len() <= 12] {
            summary { (counted(steps.len(), "step")) }
            (table(&["step", "what it does"], rows))
            @if steps.len() > MAX_LISTED_STEPS {
                p.faint {
                    "and " (steps.len() - MAX_LISTED_STEPS) " more, which " code { "ssdrig check" } " lists"
                }
            }
        }
    }
}
