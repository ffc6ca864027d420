//! The Campaigns page, which lists the campaigns, and each campaign's own page, which has a grid of
//! its drives' verdicts on each night (one scheduled execution of a campaign).

use std::time::SystemTime;

use axum::Extension;
use axum::extract::Path;
use maud::{Markup, html};
use ssdrig_model::event::Outcome;
use ssdrig_model::night::Night;
use ssdrig_proto::convert_all;
use ssdrig_proto::v1::CampaignStatus;
use ssdrig_report::campaign;
use ssdrig_report::display::{local_date, local_time};
use ssdrig_report::html::{Text, prose};
use ssdrig_report::status::Badge;

use super::badges::{PAUSED, colour_class};
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::widgets::{
    drive_link, empty_notice, more_reasons_link, run_link, simulated_tag, table, time_ago,
};
use crate::error::Error;
use crate::service::Viewer;

const MAX_NIGHTS: usize = 14;
const MAX_DRIVES_IN_GRID: usize = 200;

pub(super) async fn list_page(Extension(viewer): SignedIn) -> HttpResult {
    render_page(move || {
        let content = html! {
            h1 { "Campaigns" }
            @if let Some(campaigns) = campaigns_table(&viewer)? {
                (campaigns)
            } @else {
                (empty_notice("There is no campaign yet. `ssdrig campaign apply FILE` adds one."))
            }
        };
        Ok(HtmlPage::refreshed(Tab::Campaigns, "Campaigns", content))
    })
    .await
}

/// Renders a table of the campaigns with their last nights. Returns `None` if the lab has no
/// campaign.
pub(super) fn campaigns_table(viewer: &Viewer) -> Result<Option<Markup>, Error> {
    let campaigns = viewer.campaigns()?;
    if campaigns.is_empty() {
        return Ok(None);
    }
    let rows = html! { @for status in &campaigns { (render_campaign_row(status)?) } };
    Ok(Some(table(&["campaign", "latest night", "began", "next", "why"], rows)))
}

fn render_campaign_row(status: &CampaignStatus) -> Result<Markup, Error> {
    let last_night = status.last.clone().map(Night::try_from).transpose()?;
    let is_simulated = last_night.as_ref().is_some_and(|night| night.simulated);
    Ok(html! {
        tr {
            td {
                a href={ "/campaigns/" (status.name) } { (Text(&status.name)) }
                (simulated_tag(is_simulated))
            }
            td {
                @if let Some(night) = &last_night { (render_verdict(night)) } @else { "none yet" }
            }
            td { @if let Some(night) = &last_night { (time_ago(night.due)) } }
            td { (render_next_night(status)) }
            td.long { @if let Some(night) = &last_night { (render_worst_reason(night)) } }
        }
    })
}

/// Renders a night's verdict, and how many of its drives passed.
fn render_verdict(night: &Night) -> Markup {
    html! { (campaign::verdict_badge(night)) " " (campaign::passed_phrase(night)) }
}

/// Renders the most serious reason why `night` did not pass, with a link to its other reasons.
fn render_worst_reason(night: &Night) -> Markup {
    let url = format!("/campaigns/{}#night-{}", night.campaign, night.number);
    html! {
        @if let Some(reason) = night.reasons.first() { (prose(reason)) }
        (more_reasons_link(night.reasons_after(1), &url))
    }
}

/// Renders the time of a campaign's next night, or else the reason why it will have none.
fn render_next_night(status: &CampaignStatus) -> Markup {
    html! {
        @if status.paused {
            (PAUSED)
        } @else if let Some(due) = next_due_time(status) {
            (Text(local_time(due)))
        } @else if let Some(problem) = &status.problem {
            (Text(problem))
        } @else {
            "never"
        }
    }
}

/// Reads the first of a campaign's due times, which the gRPC API gives as timestamps in text.
fn next_due_time(status: &CampaignStatus) -> Option<SystemTime> {
    let timestamp: jiff::Timestamp = status.next.first()?.parse().ok()?;
    timestamp.try_into().ok()
}

pub(super) async fn campaign_page(
    Extension(viewer): SignedIn,
    Path(name): Path<String>,
) -> HttpResult {
    render_page(move || {
        let content = render_campaign(&viewer, &name)?;
        Ok(HtmlPage::refreshed(Tab::Campaigns, name, content))
    })
    .await
}

fn render_campaign(viewer: &Viewer, name: &str) -> Result<Markup, Error> {
    let nights: Vec<Night> = convert_all(viewer.nights(name, u64::MAX, MAX_NIGHTS)?)?;
    let status = viewer.campaign(name)?;
    let is_simulated = nights.iter().any(|night| night.simulated);
    Ok(html! {
        h1 { "Campaign " (Text(name)) (simulated_tag(is_simulated)) }
        p.lead {
            @if let Some(status) = &status {
                code { (Text(&status.schedule)) } " in " (Text(&status.time_zone))
                ". Next: " (render_next_night(status))
            } @else {
                "This campaign was removed."
            }
        }

        @if nights.is_empty() {
            (empty_notice("This campaign has had no night yet."))
        } @else {
            (render_grid(&nights))
            h2 { "Nights" }
            (render_nights_table(&nights))
            @if let Some(left_out) = campaign::nights_left_out(&nights) {
                p.faint { (prose(&left_out)) }
            }
        }
    })
}

/// Renders a grid with a column for each of `nights` and a row for each drive, and its legend.
fn render_grid(nights: &[Night]) -> Markup {
    let drive_rows = campaign::outcome_grid(nights);
    let drives_left_out = drive_rows.len().saturating_sub(MAX_DRIVES_IN_GRID);
    html! {
        .scrolls {
            table.nights {
                thead { (render_grid_heading(nights)) }
                tbody {
                    tr.host {
                        th { "verdict" }
                        @for night in nights { td { (render_night_mark(night)) } }
                    }
                    @for (address, outcomes) in drive_rows.iter().take(MAX_DRIVES_IN_GRID) {
                        tr {
                            td { (drive_link(address, address)) }
                            @for (night, outcome) in nights.iter().zip(outcomes) {
                                td {
                                    @if let Some(outcome) = outcome {
                                        (render_outcome_mark(night, *outcome))
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
        p.faint {
            "✓ pass, ✕ fail, ? inconclusive. The newest night and the worst drives come first."
            @if let Some(sentence) = campaign::left_out_of_grid(nights, "Drives", drives_left_out) {
                " " (prose(&sentence))
            }
        }
    }
}

fn render_grid_heading(nights: &[Night]) -> Markup {
    html! {
        tr {
            th { "night" }
            @for night in nights {
                th { (night.number) br; span.faint { (local_date(night.due)) } }
            }
        }
    }
}

/// Renders the grid's cell for the verdict of a whole night, which may not have ended.
fn render_night_mark(night: &Night) -> Markup {
    match night.outcome {
        Some(outcome) => render_outcome_mark(night, outcome),
        None => render_mark(night, campaign::verdict_badge(night), "…"),
    }
}

/// Renders the grid's cell for an `outcome` on `night`.
fn render_outcome_mark(night: &Night, outcome: Outcome) -> Markup {
    let symbol = match outcome {
        Outcome::Passed => "✓",
        Outcome::GateFailed | Outcome::DriveFailed => "✕",
        _ => "?",
    };
    render_mark(night, Badge::verdict(outcome), symbol)
}

/// Renders `symbol` in the colour of `verdict`, as a link to the night's row in the table below.
fn render_mark(night: &Night, verdict: Badge, symbol: &str) -> Markup {
    html! {
        a.mark.(colour_class(verdict.tone))
            href={ "#night-" (night.number) }
            title=(verdict.text)
            aria-label=(verdict.text)
        { (symbol) }
    }
}

/// Renders a row for each night, with its runs and all the reasons why it did not pass.
fn render_nights_table(nights: &[Night]) -> Markup {
    let rows = html! {
        @for night in nights {
            tr id={ "night-" (night.number) } {
                td { (night.number) }
                td { (render_verdict(night)) }
                td { (local_time(night.due)) }
                td { @for run in &night.runs { (run_link(run)) " " } }
                td.long {
                    @for reason in &night.reasons { div { (prose(reason)) } }
                    @if let Some(notes) = campaign::notes_sentence(night) { div { (prose(&notes)) } }
                }
            }
        }
    };
    table(&["night", "verdict", "due", "runs", "why"], rows)
}
