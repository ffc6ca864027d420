//! The page of a run that has not ended: what it waits for, a card for each bay (one drive or
//! striped volume of the run), its steps, and its course so far.

use std::sync::Arc;

use axum::response::IntoResponse;
use indexmap::IndexMap;
use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;
use ssdrig_report::display;
use ssdrig_report::html::{Text, chart_figure, prose};
use ssdrig_report::lineup::{DriveSelector, Wishes, assign_looks};
use ssdrig_report::run::course_charts;

use super::badges::{CANCELLING, STUCK, run_status};
use super::cards::{BayCard, placed_bays, render_cards};
use super::handler::{HttpResult, Visitor, render_page};
use super::layout::{HtmlPage, Tab};
use super::queue::WaitingRun;
use super::widgets::{more_link, time_ago};
use super::{controls, live_steps, time_left};
use crate::error::Error;
use crate::fleet::Fleet;
use crate::live_stats::RECENT_SECONDS;

const MAX_CARDS: usize = 96;
const MAX_CARDS_ON_TOP: usize = 8;
const MAX_REASONS: usize = 8;

/// The page has the course of this many bays, unless its query string picks one with `bay`.
const MAX_CHARTS: usize = 3;

/// The steps and the course need all of the run's results, every two seconds. So a run of more rows
/// than this shows neither. A row is one drive's result in one step.
const MAX_ROWS_TO_FOLLOW: usize = 10_000;

pub(super) async fn page(
    visitor: Visitor,
    fleet: Arc<Fleet>,
    id: RunId,
    query: Vec<(String, String)>,
) -> HttpResult {
    let chosen_bay = query.iter().find(|(key, _)| key == "bay").and_then(|(_, it)| it.parse().ok());
    render_page(move || {
        let run = fleet.run(id).expect("the caller has found the run in this snapshot");
        let content = render_content(&visitor, &fleet, run, chosen_bay)?;
        Ok(HtmlPage::refreshed(Tab::Runs, format!("Run {id}"), content).into_response())
    })
    .await
}

fn render_content(
    visitor: &Visitor,
    fleet: &Fleet,
    run: &Run,
    chosen_bay: Option<u32>,
) -> Result<Markup, Error> {
    let id = run.header.id;
    let waiting = WaitingRun::new(fleet, run);
    let summary = &waiting.summary;
    let report_url = format!("/runs/{id}/html");
    let reasons = run.reasons();

    let mut bays: Vec<u32> = placed_bays(run).collect();
    // Failed drives come first, so that the limit on cards never hides a failure.
    bays.sort_by_key(|&bay| run.drive_failure(bay).is_none());
    let bays_without_card = bays.len().saturating_sub(MAX_CARDS);
    bays.truncate(MAX_CARDS);
    let cards: Vec<BayCard> = bays.iter().filter_map(|&bay| BayCard::new(run, bay)).collect();

    Ok(html! {
        header.title {
            h1 {
                "Run " (id) ": " (Text(&summary.plan)) " " (run_status(summary).badge())
                @if waiting.is_stuck { " " (STUCK) }
                @if fleet.is_cancelled(id) { " " (CANCELLING) }
            }
            .controls { (controls::tags(visitor, summary)) (controls::of_open_run(visitor, summary)) }
        }
        p.lead {
            "Submitted " (time_ago(summary.submitted))
            @if let Some(submitter) = &summary.submitter { " by " (Text(submitter)) }
            @if summary.priority != 0 { ", with priority " (summary.priority) }
            ". " a href=(report_url) { "The report so far" }
        }
        #news {
            @for line in display::annotation_lines(&summary.annotations) { p { (Text(line)) } }
            (time_left::render(run, &bays, visitor.live_stats()?))
            @for reason in reasons.iter().take(MAX_REASONS) { p.doubt.bad { b { "Why: " } (prose(reason)) } }
            (more_link(reasons.len().saturating_sub(MAX_REASONS), "reason", &report_url))
            (render_retries(run))
            (waiting.render_notice(visitor))
        }

        // Many cards would push the steps far down the page.
        @let steps_and_course = render_steps_and_course(visitor, run, &bays, chosen_bay)?;
        @if cards.len() > MAX_CARDS_ON_TOP { (steps_and_course) h2 { "Drives" } }
        (render_cards(&cards, visitor.live_stats()?))
        (more_link(bays_without_card, "drive", &report_url))
        @if !cards.is_empty() {
            p.faint {
                "Each card shows a drive's last " (RECENT_SECONDS) " seconds, on a scale from 0 to "
                "its top rate."
            }
        }
        @if cards.len() <= MAX_CARDS_ON_TOP { (steps_and_course) }
    })
}

/// Says which drives are on a later attempt, where that began, and why.
fn render_retries(run: &Run) -> Markup {
    let mut drives_by_retry = IndexMap::<_, Vec<&Drive>>::new();
    for part in &run.parts {
        if let Some(retry) = part.retries.last() {
            let reason = retry.earlier_ending.as_ref().and_then(|ending| ending.reason.as_ref());
            let key = (part.attempt(), retry.first_step, retry.resumes, reason);
            drives_by_retry.entry(key).or_default().extend(&part.drives);
        }
    }
    let others: usize = drives_by_retry.values().skip(MAX_REASONS).map(Vec::len).sum();
    html! {
        @for ((attempt, step, resumes, reason), drives) in drives_by_retry.iter().take(MAX_REASONS) {
            p.doubt {
                b {
                    "Attempt " (attempt)
                    @if let Some(drive) = drives.first() { " on " (Text(drive.address())) }
                    @if drives.len() > 1 { " and " (counted(drives.len() - 1, "other drive")) }
                    ": "
                }
                @if *resumes { "it goes on from " } @else { "it starts again from " }
                code { (Text(run.header.outline.steps[*step as usize].label())) } "."
                @if let Some(reason) = reason {
                    " The attempt before it ended because " (prose(reason)) "."
                }
            }
        }
        @if others > 0 { p.faint { "There is a later attempt on " (counted(others, "more drive")) "." } }
    }
}

fn render_steps_and_course(
    visitor: &Visitor,
    open_run: &Run,
    bays: &[u32],
    chosen_bay: Option<u32>,
) -> Result<Markup, Error> {
    let id = open_run.header.id;
    let row_count = open_run.header.bays as usize * open_run.header.outline.steps.len();
    if row_count > MAX_ROWS_TO_FOLLOW {
        let notice = "This run is too large to follow step by step. The report so far has its \
                      steps and charts.";
        return Ok(html! { p.faint { (notice) } });
    }

    let charted =
        chosen_bay.map_or(bays.iter().copied().take(MAX_CHARTS).collect(), |bay| vec![bay]);
    let mut run = visitor.load_run_with_timelines_of(id, &charted)?;
    assign_looks([&mut run], &[DriveSelector::of_run(id)], &Wishes::default())?;
    let results = Results::from_run(&run);
    let charts = course_charts(&results);
    Ok(html! {
        #course {
            @if !charts.is_empty() || bays.len() > MAX_CHARTS { h2 { "So far" } }
            @if bays.len() > MAX_CHARTS {
                p.pages {
                    @for bay in bays {
                        @if let Some(drive) = run.drive_in(*bay) {
                            a href={ "/runs/" (id) "?bay=" (bay) } { (Text(drive.address())) }
                        }
                    }
                }
            }
            @for chart in &charts { (chart_figure(chart)) }
        }
        #steps { h2 { "Steps" } (live_steps::render(&results)) }
    })
}
