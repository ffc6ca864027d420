//! The campaigns, and each one's grid of drives against nights.

use axum::Extension;
use axum::extract::Path;
use maud::{Markup, html};
use ssdrig_model::night::Night;
use ssdrig_proto::convert_all;
use ssdrig_proto::v1::CampaignStatus;
use ssdrig_report::campaign::{self, notes, passed, verdict};
use ssdrig_report::html::{Text, badge, prose};
use ssdrig_report::words::{local_date, local_time};

use super::frame::{self, Page, drive_link, nothing, run_link};
use super::{Answer, SignedIn, make};
use crate::Error;
use crate::service::Viewer;

const MAX_NIGHTS: usize = 14;
const MAX_DRIVES: usize = 200;

/// `None` if there is no campaign.
pub(super) fn table(viewer: &Viewer) -> Result<Option<Markup>, Error> {
    let all = viewer.campaigns()?;
    let rows = html! {
        @for status in &all {
            @let last = status.last.clone().map(Night::try_from).transpose()?;
            tr {
                td {
                    a href={ "/campaigns/" (status.name) } { (Text(&status.name)) }
                    (frame::simulated(last.as_ref().is_some_and(|it| it.simulated)))
                }
                td { @if let Some(night) = &last { (badge(verdict(night))) " " (passed(night)) } @else { "none yet" } }
                td { @if let Some(night) = &last { (frame::ago(night.due)) } }
                td { (next(status)) }
                td.long { @if let Some(night) = &last { (worst_reason(night)) } }
            }
        }
    };
    Ok((!all.is_empty())
        .then(|| frame::table(&["campaign", "last night", "began", "next", "why"], rows)))
}

fn worst_reason(night: &Night) -> Markup {
    let link = format!("/campaigns/{}#night-{}", night.campaign, night.number);
    html! {
        @if let Some(reason) = night.reasons.first() { (prose(reason)) }
        (frame::more_reasons(night.reasons_after(1), &link))
    }
}

fn next(status: &CampaignStatus) -> Markup {
    let time = status
        .next
        .first()
        .and_then(|it| it.parse::<jiff::Timestamp>().ok())
        .and_then(|it| it.try_into().ok());
    let when = time.map(local_time).or(status.problem.clone()).unwrap_or("never".to_owned());
    html! { @if status.paused { (badge("paused")) } @else { (Text(when)) } }
}

pub(super) async fn list(Extension(viewer): SignedIn) -> Answer {
    make(move || {
        let table = table(&viewer)?.unwrap_or_else(|| {
            nothing("There is no campaign yet. `ssdrig campaign apply FILE` adds one.")
        });
        Ok(Page::live("Campaigns", "Campaigns", html! { h1 { "Campaigns" } (table) }))
    })
    .await
}

pub(super) async fn page(Extension(viewer): SignedIn, Path(name): Path<String>) -> Answer {
    make(move || Ok(Page::live("Campaigns", &name, body(&viewer, &name)?))).await
}

fn body(viewer: &Viewer, name: &str) -> Result<Markup, Error> {
    let nights: Vec<Night> = convert_all(viewer.nights(name, u64::MAX, MAX_NIGHTS)?)?;
    let status = viewer.campaign(name)?;
    Ok(html! {
        h1 { "Campaign " (Text(name)) (frame::simulated(nights.iter().any(|it| it.simulated))) }
        @match &status {
            Some(it) => p.lead { code { (Text(&it.schedule)) } " in " (Text(&it.time_zone)) ". Next: " (next(it)) },
            None => p.lead { "It was removed." },
        }
        @if nights.is_empty() {
            (nothing("It has had no night yet."))
        } @else {
            (grid(&nights))
            h2 { "Nights" }
            (reasons(&nights))
            @if let Some(left_out) = campaign::nights_left_out(&nights) { p.faint { (prose(&left_out)) } }
        }
    })
}

fn grid(nights: &[Night]) -> Markup {
    let rows = campaign::grid(nights);
    let left_out =
        campaign::left_out_of_grid(nights, "Drives", rows.len().saturating_sub(MAX_DRIVES));
    html! {
        .scrolls { table.nights {
            thead { tr {
                th { "night" }
                @for night in nights { th { (night.number) br; span.faint { (local_date(night.due)) } } }
            } }
            tbody {
                tr.host { th { "verdict" } @for night in nights { td { (mark(night, verdict(night))) } } }
                @for (drive, outcomes) in rows.iter().take(MAX_DRIVES) {
                    tr {
                        td { (drive_link(drive, drive)) }
                        @for (night, outcome) in nights.iter().zip(outcomes) {
                            td { @if let Some(it) = outcome { (mark(night, it.verdict())) } }
                        }
                    }
                }
            }
        } }
        p.faint {
            "✓ pass, ✕ fail, ? inconclusive. The newest night and the worst drives come first."
            @if let Some(left_out) = left_out { " " (prose(&left_out)) }
        }
    }
}

fn mark(night: &Night, verdict: &str) -> Markup {
    let (tone, sign) = match verdict {
        "pass" => ("good", "✓"),
        "fail" => ("bad", "✕"),
        "inconclusive" => ("unsure", "?"),
        _ if night.has_failed => ("bad", "…"),
        _ => ("active", "…"),
    };
    html! { a.mark.(tone) href={ "#night-" (night.number) } title=(verdict) aria-label=(verdict) { (sign) } }
}

fn reasons(nights: &[Night]) -> Markup {
    let rows = html! {
        @for night in nights {
            tr id={ "night-" (night.number) } {
                td { (night.number) }
                td { (badge(verdict(night))) " " (passed(night)) }
                td { (local_time(night.due)) }
                td { @for run in &night.runs { (run_link(run)) " " } }
                td.long {
                    @for reason in &night.reasons { div { (prose(reason)) } }
                    @if let Some(notes) = notes(night) { div { (prose(&notes)) } }
                }
            }
        }
    };
    frame::table(&["night", "verdict", "due", "runs", "why"], rows)
}
