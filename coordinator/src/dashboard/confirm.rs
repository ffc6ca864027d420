//! The page that asks before anything that may erase a drive, and the route that takes the answer.
//! A new run, a rerun and a campaign's night all come through here.

use std::collections::HashMap;
use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::session::HostStatus;
use ssdrig_model::task::{PlanCost, TypicalSpeed};
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_size;
use ssdrig_report::html::{Text, prose};
use ssdrig_report::{display, preview};

use super::controls;
use super::drive_rows::render_drive_state;
use super::forms::{Action, local_path};
use super::handler::{HttpResult, render_page};
use super::layout::{HtmlPage, Tab};
use super::widgets::{drive_address_link, drive_tags, table};
use crate::error::Error;
use crate::service::{Fitting, Forecast, Proposal, Started, run_blocking};

/// The page lists at most this many of a plan's steps. It always lists every drive.
const MAX_LISTED_STEPS: usize = 200;

pub(super) async fn rerun(action: Action) -> HttpResult {
    render_page(move || {
        let id = action.fields.run()?;
        ask(&action, &format!("Run {id} again?"), action.submitter.propose_rerun(id)?)
    })
    .await
}

pub(super) async fn run_campaign(action: Action) -> HttpResult {
    render_page(move || {
        let name = action.fields.get("campaign");
        let proposal = action.operator()?.propose_night(name)?;
        ask(&action, &format!("Run the campaign {name} now?"), proposal)
    })
    .await
}

/// Starts the proposal that the form names. The form has nothing else, so it cannot ask for anything
/// but what its page showed.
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

/// Returns the page that shows `proposal`, and asks the `question`.
pub(super) fn ask(action: &Action, question: &str, proposal: Proposal) -> Result<HtmlPage, Error> {
    let visitor = &action.visitor;
    let forecasts = action.submitter.forecast(&proposal)?;
    let hosts = visitor.hosts(&*visitor.fleet()?)?;
    let proposal = Arc::new(proposal);
    let id = action.session.remember(Arc::clone(&proposal))?;

    let drives = counted(proposal.drives.len(), "drive");
    let erases = forecasts.iter().any(may_erase);
    let buttons = html! {
        @if erases {
            button.danger { "Erase " (drives) " and run" }
        } @else {
            button.primary { "Run on " (drives) }
        }
        a href=(local_path(action.fields.get("back"))) data-goes-back { "No, go back" }
    };
    let content = html! {
        h1 { (Text(question)) }
        @if erases {
            p.doubt.bad { b { "The data on " (drives) " will be erased." } " This cannot be undone." }
        } @else {
            p.doubt { "This only reads. Nothing on " (drives) " will change." }
        }
        @for remark in &proposal.remarks { p { (prose(remark)) } }
        (render_drives(&proposal.drives, &hosts))
        @for forecast in &forecasts { (render_forecast(forecast)) }
        .confirmation { (controls::form(visitor, "confirm", &[("proposal", &id)], buttons)) }
    };
    Ok(HtmlPage::unchanging(Tab::Queue, question, content))
}

/// If a plan could not be fitted to a drive, only the plan itself can show that it is harmless.
fn may_erase(forecast: &Forecast) -> bool {
    let outline = forecast.plan.outline();
    let destroys_data = |fitting: &Fitting| {
        let speed = TypicalSpeed::for_drive(&fitting.drive);
        fitting.tasks.as_ref().is_ok_and(|it| PlanCost::estimate(&outline, it, speed).destroys_data)
    };
    !forecast.plan.target.only_reads || forecast.fittings.iter().any(destroys_data)
}

fn render_drives(drives: &[Drive], hosts: &[HostStatus]) -> Markup {
    let hosts: HashMap<&str, &HostStatus> = hosts.iter().map(|it| (it.name.as_str(), it)).collect();
    let rows = html! {
        @for drive in drives {
            @let host = hosts.get(drive.host.as_str());
            @let now = host.and_then(|host| host.drives.iter().find(|it| it.is_same_drive(drive)));
            tr {
                td { b { (drive_address_link(drive)) } (drive_tags(drive)) }
                td { (Text(&drive.model)) }
                td { (Text(drive.serial.as_deref().unwrap_or_default())) }
                td { (rough_size(drive.capacity_bytes)) }
                td { (Text(display::label_list(drive))) }
                td.long { @if let (Some(host), Some(now)) = (host, now) { (render_drive_state(host, now)) } }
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
                    Err(halt) => span.bad { "The agent is likely to refuse this, because " (prose(&halt.reason)) },
                }
            }
        }
        details open[steps.len() <= 12] {
            summary { (counted(steps.len(), "step")) }
            (table(&["step", "what it does"], rows))
            @if steps.len() > MAX_LISTED_STEPS {
                p.faint { "and " (steps.len() - MAX_LISTED_STEPS) " more, which " code { "ssdrig check" } " lists" }
            }
        }
    }
}
