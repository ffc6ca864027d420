//! The Campaigns page, which lists the campaigns with their latest nights. A *night* is one
//! scheduled execution of a campaign.

use std::time::SystemTime;

use axum::Extension;
use maud::{Markup, html};
use ssdrig_model::night::Night;
use ssdrig_proto::v1::CampaignStatus;
use ssdrig_report::campaign;
use ssdrig_report::display::local_time;
use ssdrig_report::html::{Text, prose};

use super::badges::PAUSED;
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::widgets::{empty_notice, more_reasons_link, simulated_tag, table, time_ago};
use super::words::{Words, shown_text};
use crate::error::Error;
use crate::service::Viewer;

pub(super) async fn page(Extension(viewer): SignedIn) -> HttpResult {
    render_page(move || {
        let content = html! {
            h1 { "Campaigns" }
            @if let Some(campaigns) = campaigns_table(&viewer, &Words::new(""))? {
                (campaigns)
            } @else {
                (empty_notice("There is no campaign yet. `ssdrig campaign apply FILE` adds one."))
            }
        };
        Ok(HtmlPage::refreshed(Tab::Campaigns, "Campaigns", content))
    })
    .await
}

/// Renders a table of the campaigns whose rows have all of these `words`. Returns `None` if there
/// are none.
pub(super) fn campaigns_table(viewer: &Viewer, words: &Words) -> Result<Option<Markup>, Error> {
    let campaigns = viewer.campaigns()?;
    let mut rows: Vec<Markup> =
        campaigns.iter().map(render_campaign_row).collect::<Result<_, _>>()?;
    rows.retain(|row| words.are_all_in(&[&shown_text(row)]));
    if rows.is_empty() {
        return Ok(None);
    }
    let rows = html! { @for row in rows { (row) } };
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
pub(super) fn render_verdict(night: &Night) -> Markup {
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
pub(super) fn render_next_night(status: &CampaignStatus) -> Markup {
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
