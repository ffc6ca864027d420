//! A run's page. Until the run ends, the page has a live card for each bay (one drive or striped
//! volume of the run). Once the run has ended, the page has its report.

use axum::Extension;
use axum::extract::Path;
use axum::response::IntoResponse;
use maud::{Markup, html};
use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::{LATEST, Run, RunFilter, RunSummary};
use ssdrig_report::html::{Text, article, prose};
use ssdrig_report::lineup::{DriveSelector, Wishes, assign_looks};
use ssdrig_report::{Format, display};

use super::badges::run_status;
use super::cards::{BayCard, placed_bays, render_cards};
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::report_threads::ReportThread;
use super::widgets::{more_link, time_ago};
use crate::error::Error;
use crate::fleet::Fleet;
use crate::live_stats::{LiveStats, RECENT_SECONDS};
use crate::service::{Timelines, Viewer, run_blocking};

const MAX_CARDS: usize = 96;
const MAX_REASONS: usize = 8;

pub(super) async fn page(Extension(viewer): SignedIn, Path(id): Path<String>) -> HttpResult {
    let id = find_run_id(&viewer, &id).await?;
    let title = format!("Run {id}");
    let progress = run_blocking({
        let viewer = viewer.clone();
        move || Ok(RunProgress::find(&*viewer.fleet()?, id))
    })
    .await?;

    if let Some(progress) = progress {
        return render_page(move || {
            let content = progress.render(viewer.live_stats()?);
            Ok(HtmlPage::refreshed(Tab::Runs, title, content))
        })
        .await;
    }

    let thread = ReportThread::reserve(&viewer, id, Format::Html).await?;
    let response = thread.spawn(move || {
        let content = render_report(&viewer, id)?;
        Ok(HtmlPage::unchanging(Tab::Runs, title, content).into_response())
    });
    Ok(response.await?)
}

/// Returns the run that a URL names, by its number or as `latest`.
pub(super) async fn find_run_id(viewer: &Viewer, name: &str) -> Result<RunId, Error> {
    let no_such_run = || Error::NotFound("There is no such run.".into());
    if !name.eq_ignore_ascii_case(LATEST) {
        return name.parse().map_err(|_| no_such_run());
    }
    let viewer = viewer.clone();
    let find_newest = move || viewer.runs(&RunFilter::default(), |_| true, RunId(u64::MAX), 1);
    run_blocking(find_newest).await?.first().map(|run| run.id).ok_or_else(no_such_run)
}

/// Reads a whole run into memory. If the run does not exist, the error is worded for a web page.
pub(super) fn load_run(viewer: &Viewer, id: RunId, timelines: Timelines) -> Result<Run, Error> {
    match viewer.load_run(id, timelines) {
        Err(Error::NotFound(_)) => {
            Err(Error::NotFound(format!("There is no run {id}. It may have been pruned.")))
        }
        result => result,
    }
}

/// What the page shows of a run that has not ended, copied out of a snapshot of the lab's state.
struct RunProgress {
    summary: RunSummary,
    /// The first few reasons why the run will not pass.
    reasons: Vec<String>,
    cards: Vec<BayCard>,
    bays_without_card: usize,
}

impl RunProgress {
    /// Returns the progress of the run `id`, or `None` if the run has ended or does not exist.
    fn find(fleet: &Fleet, id: RunId) -> Option<Self> {
        let run = fleet.run(id)?;
        let mut bays: Vec<u32> = placed_bays(run).collect();
        // Failed drives come first, so that the limit on cards never hides a failure.
        bays.sort_by_key(|&bay| run.drive_failure(bay).is_none());

        Some(Self {
            summary: RunSummary { waiting: fleet.wait_reason(id), ..run.summary() },
            reasons: run.reasons().into_iter().take(MAX_REASONS).map(str::to_owned).collect(),
            cards: bays.iter().take(MAX_CARDS).filter_map(|&bay| BayCard::new(run, bay)).collect(),
            bays_without_card: bays.len().saturating_sub(MAX_CARDS),
        })
    }

    fn render(&self, live_stats: &LiveStats) -> Markup {
        let run = &self.summary;
        let report_url = format!("/runs/{}/html", run.id);
        // `more_reasons` does not count the first reason, so 1 is added to get the total.
        let reasons_left_out = (run.more_reasons as usize + 1).saturating_sub(MAX_REASONS);
        html! {
            h1 { "Run " (run.id) ": " (Text(&run.plan)) " " (run_status(run).badge()) }
            p.lead {
                "Submitted " (time_ago(run.submitted))
                @if let Some(submitter) = &run.submitter { " by " (Text(submitter)) }
                ". "
                a href=(report_url) { "The report so far" }
            }
            @for line in display::annotation_lines(&run.annotations) { p { (Text(line)) } }

            @for reason in &self.reasons {
                p.doubt { b { "Why: " } (prose(reason)) }
            }
            (more_link(reasons_left_out, "reason", &report_url))
            @if let Some(waiting_for) = &run.waiting {
                p.doubt { b { "Waiting: " } (prose(waiting_for)) }
            }

            (render_cards(&self.cards, live_stats))
            (more_link(self.bays_without_card, "drive", &report_url))
            @if !self.cards.is_empty() {
                p.faint {
                    "Each chart shows a drive's last " (RECENT_SECONDS) " seconds, on a scale from "
                    "0 to its top rate."
                }
            }
        }
    }
}

/// Renders the report of a run that has ended, with a link to download it in each format.
fn render_report(viewer: &Viewer, id: RunId) -> Result<Markup, Error> {
    let mut run = load_run(viewer, id, Timelines::Keep)?;
    assign_looks([&mut run], &[DriveSelector::of_run(id)], &Wishes::default())?;
    let results = Results::from_run(&run);
    Ok(html! {
        p.formats {
            "Save as"
            @for (_, name, extension) in Format::ALL {
                " "
                a href={ "/runs/" (id) "/" (name) } download={ "run-" (id) "." (extension) } {
                    (name)
                }
            }
        }
        (article(&results))
    })
}
