//! The Runs page, which lists all the lab's runs, newest first, and can filter them.

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::{RunState, RunSummary};
use ssdrig_model::text::counted;
use ssdrig_report::status::RunStatus;

use super::badges::run_status;
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::runs_table::{runs_table, submitter_label};
use super::widgets::{empty_notice, url_with_query};
use crate::error::Error;
use crate::service::Viewer;

const RUNS_PER_PAGE: usize = 50;

/// One page searches at most this many runs for matches, and then offers a link that continues the
/// search.
const MAX_RUNS_SEARCHED: usize = 20_000;

/// A page counts at most this many older runs, because it is rendered again every two seconds.
const MAX_RUNS_COUNTED: usize = 10_000;

const STATE_OPTIONS: [&str; 6] =
    ["queued", "running", "passed", "failed", "inconclusive", "cancelled"];
const DRIVES_OPTIONS: [&str; 2] = ["real", "simulated"];

/// The query string of the Runs page. A field that is empty matches every run.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RunFilter {
    /// A substring of the plan's name.
    plan: String,
    /// A substring of the submitter's name.
    by: String,
    /// One of the [`STATE_OPTIONS`].
    state: String,
    /// One of the [`DRIVES_OPTIONS`].
    drives: String,
    /// The page lists only runs with lower numbers than this. The first page has no such limit.
    before: Option<u64>,
}

/// One page of the runs that match a filter.
struct SearchResult {
    matches: Vec<RunSummary>,
    /// The `before` of the next page, if the search stopped before it reached the oldest run.
    next_before: Option<u64>,
}

pub(super) async fn page(
    Extension(viewer): SignedIn,
    Query(filter): Query<RunFilter>,
) -> HttpResult {
    render_page(move || {
        let result = filter.search(&viewer)?;
        let content = html! {
            h1 { "Runs" }
            (render_form(&filter))
            (render_matches(&result))
            (render_page_links(&viewer, &filter, result.next_before)?)
        };

        let is_first_page = filter.before.is_none();
        if is_first_page {
            Ok(HtmlPage::refreshed(Tab::Runs, "Runs", content))
        } else {
            Ok(HtmlPage::unchanging(Tab::Runs, "Runs", content))
        }
    })
    .await
}

impl RunFilter {
    /// Reads runs from the newest down, until it has a page of matches or has read
    /// [`MAX_RUNS_SEARCHED`] runs.
    fn search(&self, viewer: &Viewer) -> Result<SearchResult, Error> {
        let mut matches = Vec::new();
        let mut before = RunId(self.before.unwrap_or(u64::MAX));
        for _ in 0..MAX_RUNS_SEARCHED / RUNS_PER_PAGE {
            let runs = viewer.runs(before, RUNS_PER_PAGE)?;
            if runs.is_empty() {
                return Ok(SearchResult { matches, next_before: None });
            }
            for run in runs {
                // The check for a full page waits until another run has been read. That way, the
                // page links to older runs only if there are any.
                if matches.len() == RUNS_PER_PAGE {
                    return Ok(SearchResult { matches, next_before: Some(before.0) });
                }
                before = run.id;
                if self.matches(&run) {
                    matches.push(run);
                }
            }
        }
        Ok(SearchResult { matches, next_before: Some(before.0) })
    }

    fn matches(&self, run: &RunSummary) -> bool {
        self.matches_state(run)
            && self.matches_drives(run)
            && contains_ignoring_case(&run.plan, &self.plan)
            && contains_ignoring_case(submitter_label(run), &self.by)
    }

    /// Whether `run` is in the chosen state. A run can match two states: one that has failed may
    /// also be running or cancelled.
    fn matches_state(&self, run: &RunSummary) -> bool {
        let status = run_status(run);
        match self.state.as_str() {
            "" => true,
            "queued" => run.state == RunState::Queued,
            "running" => run.state == RunState::Running,
            "cancelled" => run.state == RunState::Cancelled,
            "passed" => status == RunStatus::Passed,
            "failed" => run.failure.is_some(),
            "inconclusive" => matches!(status, RunStatus::Inconclusive | RunStatus::Refused),
            // The form does not offer these two, but a URL can ask for them.
            "refused" => status == RunStatus::Refused,
            "failed (still running)" => status == RunStatus::FailedAndRunning,
            _ => false,
        }
    }

    fn matches_drives(&self, run: &RunSummary) -> bool {
        match self.drives.as_str() {
            "" => true,
            "real" => !run.simulated,
            "simulated" => run.simulated,
            _ => false,
        }
    }

    /// Returns the URL of the page that has this filter, and starts at `before`.
    fn page_url(&self, before: Option<u64>) -> String {
        url_with_query("/runs", Self { before, ..self.clone() })
    }
}

fn contains_ignoring_case(text: &str, search: &str) -> bool {
    search.is_empty() || text.to_lowercase().contains(&search.trim().to_lowercase())
}

fn render_form(filter: &RunFilter) -> Markup {
    html! {
        form {
            input type="search" name="plan" value=(filter.plan)
                placeholder="plan" aria-label="Plan";
            input type="search" name="by" value=(filter.by)
                placeholder="submitter or campaign" aria-label="Submitter";
            (render_select("state", "any state", &STATE_OPTIONS, &filter.state))
            (render_select("drives", "any drives", &DRIVES_OPTIONS, &filter.drives))
            button { "Filter" }
        }
    }
}

/// Renders a drop-down list for the query key `name`. Its first option, which is labelled
/// `any_label`, matches every run.
fn render_select(name: &str, any_label: &str, options: &[&str], chosen: &str) -> Markup {
    html! {
        select name=(name) aria-label=(name) {
            option value="" { (any_label) }
            @for option in options { option selected[*option == chosen] { (option) } }
        }
    }
}

fn render_matches(result: &SearchResult) -> Markup {
    if !result.matches.is_empty() {
        return runs_table(&result.matches);
    }
    match result.next_before {
        Some(oldest) => empty_notice(&format!("No run matches, as far back as run {oldest}.")),
        None => empty_notice("There is no such run. `ssdrig submit` queues one."),
    }
}

/// Renders the links to the newest runs and to the next page of older runs, where those apply.
fn render_page_links(
    viewer: &Viewer,
    filter: &RunFilter,
    next_before: Option<u64>,
) -> Result<Markup, Error> {
    Ok(html! {
        p.pages {
            @if filter.before.is_some() {
                a href=(filter.page_url(None)) { "Newest" }
            }
            @if let Some(before) = next_before {
                a href=(filter.page_url(Some(before))) { "Older" }
                span.faint { (describe_older_runs(viewer, before)?) }
            }
        }
    })
}

/// Says how many runs the page has not searched. Those are the runs with numbers below `before`.
fn describe_older_runs(viewer: &Viewer, before: u64) -> Result<String, Error> {
    let count = viewer.count_runs(RunId(before), MAX_RUNS_COUNTED + 1)?;
    if count > MAX_RUNS_COUNTED {
        return Ok(format!("over {MAX_RUNS_COUNTED} older runs to look through"));
    }
    Ok(format!("{} to look through", counted(count, "older run")))
}
