//! The Runs page, which lists all the lab's runs, newest first, and can filter them.

use axum::Extension;
use axum::extract::Query;
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use ssdrig_model::annotations::parse_tag;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::{RunFilter, RunState, RunSummary};
use ssdrig_model::selector::Selector;
use ssdrig_model::text::{Complaint, counted};
use ssdrig_model::units::parse_age;
use ssdrig_report::status::RunStatus;

use super::badges::run_status;
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::runs_table::{runs_table, submitter_label};
use super::widgets::{empty_notice, url_with_query};
use crate::error::Error;
use crate::service::Viewer;

const RUNS_PER_PAGE: usize = 50;

/// A page counts at most this many older runs, because it is rendered again every two seconds. In a
/// lab with more runs, a page that has a filter is not rendered again, since it may read them all.
const MAX_RUNS_COUNTED: usize = 10_000;

const STATE_OPTIONS: [&str; 6] =
    ["queued", "running", "passed", "failed", "inconclusive", "cancelled"];
const DRIVES_OPTIONS: [&str; 3] = ["real", "simulated", "imported"];

/// The query string of the Runs page. A field that is empty matches every run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RunQuery {
    /// A substring of the plan's name.
    plan: String,
    /// A substring of the submitter's name.
    by: String,
    /// One of the [`STATE_OPTIONS`].
    state: String,
    /// One of the [`DRIVES_OPTIONS`].
    drives: String,
    /// The next three are written as they are for `ssdrig runs`.
    on: String,
    verdict: String,
    since: String,
    /// The value of each `tag` in the query string. serde cannot collect a repeated key.
    #[serde(skip)]
    tags: Vec<String>,
    /// The page lists only runs with lower numbers than this. The first page has no such limit.
    before: Option<u64>,
}

pub(super) async fn page(
    Extension(viewer): SignedIn,
    Query(mut query): Query<RunQuery>,
    Query(pairs): Query<Vec<(String, String)>>,
) -> HttpResult {
    for (key, value) in pairs {
        if key == "tag" && !value.trim().is_empty() {
            query.tags.push(value);
        }
    }
    render_page(move || match query.filter() {
        Ok(filter) => Ok((StatusCode::OK, render_matches(&viewer, &query, &filter)?)),
        Err(complaint) => {
            let notice = empty_notice(&format!("The filter has a mistake: {complaint}."));
            let content = html! { h1 { "Runs" } (render_form(&query)) (notice) };
            Ok((StatusCode::BAD_REQUEST, HtmlPage::unchanging(Tab::Runs, "Runs", content)))
        }
    })
    .await
}

fn render_matches(
    viewer: &Viewer,
    query: &RunQuery,
    filter: &RunFilter,
) -> Result<HtmlPage, Error> {
    // One run more than a page is asked for, so that the page links to older runs only if some of
    // them match.
    let before = RunId(query.before.unwrap_or(u64::MAX));
    let mut runs = viewer.runs(filter, |run| query.matches(run), before, RUNS_PER_PAGE + 1)?;
    let mut next_before = None;
    if runs.len() > RUNS_PER_PAGE {
        runs.truncate(RUNS_PER_PAGE);
        next_before = runs.last().map(|run| run.id.0);
    }

    let content = html! {
        h1 { "Runs" }
        (render_form(query))
        @if runs.is_empty() {
            (empty_notice("There is no such run. `ssdrig submit` queues one."))
        } @else {
            (runs_table(&runs))
        }
        (render_page_links(viewer, query, next_before)?)
    };

    let is_first_page = query.before.is_none();
    let is_cheap = *query == RunQuery::default()
        || viewer.count_runs(before, MAX_RUNS_COUNTED + 1)? <= MAX_RUNS_COUNTED;
    if is_first_page && is_cheap {
        Ok(HtmlPage::refreshed(Tab::Runs, "Runs", content))
    } else {
        Ok(HtmlPage::unchanging(Tab::Runs, "Runs", content))
    }
}

impl RunQuery {
    /// Reads the conditions that the page shares with `ssdrig runs`.
    fn filter(&self) -> Result<RunFilter, Complaint> {
        Ok(RunFilter {
            tags: self.tags.iter().map(|tag| parse_tag(tag)).collect::<Result<_, _>>()?,
            plan: unless_blank(&self.plan).map(|plan| format!("*{plan}*")),
            on: unless_blank(&self.on).map(Selector::parse).transpose()?.unwrap_or_default(),
            verdict: unless_blank(&self.verdict).map(RunFilter::parse_verdict).transpose()?,
            max_age: unless_blank(&self.since).map(parse_age).transpose()?,
        })
    }

    /// Whether `run` meets the conditions that only the page has.
    fn matches(&self, run: &RunSummary) -> bool {
        self.matches_state(run)
            && self.matches_drives(run)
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
            "real" => !run.simulated && !run.imported,
            "imported" => run.imported,
            "simulated" => run.simulated,
            _ => false,
        }
    }

    /// Returns the URL of the page that has this filter, and starts at `before`.
    fn page_url(&self, before: Option<u64>) -> String {
        let mut url = url_with_query("/runs", Self { before, ..self.clone() });
        for tag in &self.tags {
            url += &url_with_query("", [("tag", tag)]).replacen('?', "&", 1);
        }
        url
    }
}

fn unless_blank(text: &str) -> Option<&str> {
    if text.trim().is_empty() { None } else { Some(text.trim()) }
}

fn contains_ignoring_case(text: &str, search: &str) -> bool {
    search.is_empty() || text.to_lowercase().contains(&search.trim().to_lowercase())
}

fn render_form(query: &RunQuery) -> Markup {
    html! {
        form {
            (render_input("plan", "Plan", "plan", &query.plan))
            @for tag in &query.tags { (render_input("tag", "Tag", "tag, as fw=1.2", tag)) }
            (render_input("tag", "Tag", "tag, as fw=1.2", ""))
            (render_input("on", "Drive", "on, as host=rig1", &query.on))
            (render_input("by", "Submitter", "submitter or campaign", &query.by))
            (render_input("since", "Age", "since, as 7d", &query.since))
            (render_select("state", "any state", &STATE_OPTIONS, &query.state))
            (render_select("verdict", "any verdict", &RunFilter::VERDICTS, &query.verdict))
            (render_select("drives", "any drives", &DRIVES_OPTIONS, &query.drives))
            button { "Filter" }
        }
    }
}

fn render_input(name: &str, label: &str, placeholder: &str, value: &str) -> Markup {
    html! {
        input.short type="search" name=(name) value=(value)
            placeholder=(placeholder) aria-label=(label);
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

/// Renders the links to the newest runs and to the next page of older runs, where those apply.
fn render_page_links(
    viewer: &Viewer,
    query: &RunQuery,
    next_before: Option<u64>,
) -> Result<Markup, Error> {
    Ok(html! {
        p.pages {
            @if query.before.is_some() {
                a href=(query.page_url(None)) { "Newest" }
            }
            @if let Some(before) = next_before {
                a href=(query.page_url(Some(before))) { "Older" }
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
