//! A run's page. Once the run has ended, the page has its report. Until then it is the
//! [live page](super::live_run).

use axum::Extension;
use axum::extract::{Path, Query};
use axum::response::IntoResponse;
use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::{LATEST, Run, RunFilter};
use ssdrig_report::Format;
use ssdrig_report::html::{Text, article};
use ssdrig_report::lineup::{DriveSelector, assign_looks};

use super::handler::{HttpResult, SignedIn, Visitor};
use super::layout::{HtmlPage, Tab};
use super::looks_form::{read_wishes, render_looks_form};
use super::report_threads::ReportThread;
use super::widgets::former_drive_link;
use super::{controls, live_run};
use crate::error::Error;
use crate::service::{Timelines, Viewer, run_blocking};

/// A report links to the pages of at most this many of its drives.
const MAX_LINKED_DRIVES: usize = 8;

pub(super) async fn page(
    Extension(visitor): SignedIn,
    Path(id): Path<String>,
    Query(query): Query<Vec<(String, String)>>,
) -> HttpResult {
    let id = find_run_id(&visitor, &id).await?;
    let fleet = run_blocking({
        let visitor = visitor.clone();
        move || visitor.fleet()
    });
    let fleet = fleet.await?;
    if fleet.is_open(id) {
        return live_run::page(visitor, fleet, id, query).await;
    }

    let thread = ReportThread::reserve(&visitor, &[id], Format::Html).await?;
    let response = thread.spawn(move || {
        let content = render_report(&visitor, id, &query)?;
        Ok(HtmlPage::unchanging(Tab::Runs, format!("Run {id}"), content).into_response())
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

/// Renders the report of a run that has ended, below its controls and its downloads.
fn render_report(
    visitor: &Visitor,
    id: RunId,
    query: &[(String, String)],
) -> Result<Markup, Error> {
    let mut run = load_run(visitor, id, Timelines::Keep)?;
    assign_looks([&mut run], &[DriveSelector::of_run(id)], &read_wishes(query))?;
    let summary = run.summary();
    let pinned = visitor.baselines()?.into_iter().filter(|baseline| baseline.run == id.0);
    let baselines: Vec<String> = pinned.map(|baseline| baseline.name).collect();

    Ok(html! {
        .toolbar {
            .controls {
                (controls::of_ended_run(visitor, &summary, &baselines))
                (controls::tags(visitor, &summary))
                (render_looks_form([&run], query, html! {}))
            }
            p.formats {
                "Save as"
                @for (_, name, extension) in Format::ALL {
                    " "
                    a href={ "/runs/" (id) "/" (name) } download={ "run-" (id) "." (extension) } {
                        (name)
                    }
                }
            }
        }
        @if !baselines.is_empty() {
            p.doubt { "This run is the baseline " b { (Text(baselines.join(", "))) } "." }
        }
        article { (article(&Results::from_run(&run))) }
        @if !run.is_imported() { (render_drive_links(&run)) }
    })
}

/// Links to the drives that the run had, even if their slots now have others.
fn render_drive_links(run: &Run) -> Markup {
    html! {
        p.pages {
            @for address in run.drives().take(MAX_LINKED_DRIVES).map(Drive::address) {
                (former_drive_link(&address, run.header.id, &format!("The history of {address}")))
            }
        }
    }
}
