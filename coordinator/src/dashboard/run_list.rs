//! The Runs page, which lists all the lab's runs, newest first, and can filter them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::SystemTime;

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

use super::badges::{STUCK, run_status};
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::runs_table::{render_run_row, runs_table, submitter_label};
use super::widgets::{empty_notice, url_with_query};
use super::words::{Words, shown_text};
use crate::error::Error;
use crate::service::Viewer;

const RUNS_PER_PAGE: usize = 50;

/// A page counts at most this many older runs, because it is rendered again every two seconds. In a
/// lab with more runs, a page that has a filter is not rendered again, since it may read them all.
const MAX_RUNS_COUNTED: usize = 10_000;

const STATE_OPTIONS: [&str; 6] =
    ["queued", "running", "passed", "failed", "inconclusive", "cancelled"];
/// The form does not offer these states, but a URL can ask for them.
const OTHER_STATES: [&str; 2] = ["refused", "failed (still running)"];
const DRIVES_OPTIONS: [&str; 3] = ["real", "simulated", "imported"];

/// The query string of the Runs page. A field that is empty matches every run.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct RunQuery {
    /// The words to search for, in a run's row or in its note and its drives' addresses.
    find: String,
    /// A drive's name, or its `HOST/DRIVE`.
    drive: String,
    host: String,
    /// A substring of a drive's model.
    model: String,
    /// The first and the last day of submission, as in `2026-12-25`, in the coordinator's time
    /// zone.
    from: String,
    to: String,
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
    render_page(move || match query.conditions() {
        Ok(conditions) => Ok((StatusCode::OK, render_matches(&viewer, &query, &conditions)?)),
        Err(complaint) => {
            let notice = empty_notice(&format!("The filter has a mistake: {complaint}."));
            let content = html! { h1 { "Runs" } (render_form(&query)) (notice) };
            Ok((StatusCode::BAD_REQUEST, HtmlPage::unchanging(Tab::Runs, "Runs", content)))
        }
    })
    .await
}

/// Returns the newest `limit` runs that have all of these `words`.
pub(super) fn find_runs_with_words(
    viewer: &Viewer,
    words: &str,
    limit: usize,
) -> Result<Vec<RunSummary>, Error> {
    let query = RunQuery { find: words.to_owned(), ..RunQuery::default() };
    let runs = query.find_runs(viewer, &query.conditions()?, limit)?;
    // A row has only the first few drives of its run, so an address gets a second look.
    let by_drive = RunQuery { drive: words.to_owned(), ..RunQuery::default() };
    match by_drive.conditions() {
        Ok(conditions) if runs.is_empty() && words.contains('/') => {
            by_drive.find_runs(viewer, &conditions, limit)
        }
        _ => Ok(runs),
    }
}

/// The parts of a [`RunQuery`] that have to be parsed.
struct Conditions {
    /// The conditions that the page shares with `ssdrig runs`.
    filter: RunFilter,
    submitted: Range<SystemTime>,
    words: Words,
}

fn render_matches(
    viewer: &Viewer,
    query: &RunQuery,
    conditions: &Conditions,
) -> Result<HtmlPage, Error> {
    // One run more than a page is asked for, so that the page links to older runs only if some of
    // them match.
    let before = RunId(query.before.unwrap_or(u64::MAX));
    let mut runs = query.find_runs(viewer, conditions, RUNS_PER_PAGE + 1)?;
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
    fn conditions(&self) -> Result<Conditions, Complaint> {
        let mut on = unless_blank(&self.on).map(Selector::parse).transpose()?.unwrap_or_default();
        let model = unless_blank(&self.model).map(|model| format!("*{model}*")).unwrap_or_default();
        for (key, pattern) in [("drive", &self.drive), ("host", &self.host), ("model", &model)] {
            if let Some(pattern) = unless_blank(pattern) {
                on.add(key, pattern)?;
            }
        }
        check_option("state", &self.state, &[&STATE_OPTIONS[..], &OTHER_STATES].concat())?;
        check_option("kind of drive", &self.drives, &DRIVES_OPTIONS)?;

        let filter = RunFilter {
            tags: self.tags.iter().map(|tag| parse_tag(tag)).collect::<Result<_, _>>()?,
            plan: unless_blank(&self.plan).map(|plan| format!("*{plan}*")),
            on,
            verdict: unless_blank(&self.verdict).map(RunFilter::parse_verdict).transpose()?,
            max_age: unless_blank(&self.since).map(parse_age).transpose()?,
        };
        let start = start_of_day(unless_blank(&self.from).unwrap_or("1970-01-01"), 0)?;
        let end = start_of_day(unless_blank(&self.to).unwrap_or("9000-01-01"), 1)?;
        if end <= start {
            return Err(Complaint::new("the first day is after the last"));
        }
        Ok(Conditions { filter, submitted: start..end, words: Words::new(&self.find) })
    }

    fn find_runs(
        &self,
        viewer: &Viewer,
        conditions: &Conditions,
        limit: usize,
    ) -> Result<Vec<RunSummary>, Error> {
        let Conditions { filter, submitted, words } = conditions;
        let other_words = if words.is_empty() { HashMap::new() } else { words_by_run(viewer)? };
        let is_wanted = |run: &RunSummary| {
            submitted.contains(&run.submitted)
                && self.matches(run)
                && (words.is_empty() || has_words(run, other_words.get(&run.id), words))
        };
        viewer.runs(filter, is_wanted, RunId(self.before.unwrap_or(u64::MAX)), limit)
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

/// Returns what other pages say about runs, and their summaries lack: why they wait, and the
/// baselines that they are.
fn words_by_run(viewer: &Viewer) -> Result<HashMap<RunId, String>, Error> {
    let fleet = viewer.fleet()?;
    let mut words = HashMap::<RunId, String>::new();
    for id in fleet.open_runs().map(|run| run.header.id) {
        let state = if fleet.is_stuck(id) { STUCK.text } else { "" };
        words.insert(id, format!("{state} {}", fleet.wait_reason(id).unwrap_or_default()));
    }
    for baseline in viewer.baselines()? {
        *words.entry(RunId(baseline.run)).or_default() += &format!(" baseline {}", baseline.name);
    }
    Ok(words)
}

fn has_words(run: &RunSummary, other_words: Option<&String>, words: &Words) -> bool {
    let note = run.annotations.note.as_deref().unwrap_or_default();
    let unshown = format!("{} {note} {}", run.drives.join(" "), other_words.map_or("", |it| it));
    words.are_all_in(&[&shown_text(&render_run_row(run)), &unshown.to_lowercase()])
}

fn check_option(noun: &str, chosen: &str, options: &[&str]) -> Result<(), Complaint> {
    if chosen.is_empty() || options.contains(&chosen) {
        return Ok(());
    }
    Err(Complaint::unknown(noun, chosen, options.iter().copied()))
}

/// Returns the start of the day that is `days_later` after the one that `text` names.
fn start_of_day(text: &str, days_later: i64) -> Result<SystemTime, Complaint> {
    let start = || {
        let day = text
            .parse::<jiff::civil::Date>()
            .ok()?
            .checked_add(jiff::Span::new().days(days_later))
            .ok()?;
        day.to_zoned_datetime(jiff::tz::TimeZone::system()).ok()?.timestamp().try_into().ok()
    };
    start().ok_or_else(|| {
        Complaint::new(format!("`{text}` is not a date")).help("write it like 2026-12-25")
    })
}

fn unless_blank(text: &str) -> Option<&str> {
    if text.trim().is_empty() { None } else { Some(text.trim()) }
}

fn contains_ignoring_case(text: &str, search: &str) -> bool {
    search.is_empty() || text.to_lowercase().contains(&search.trim().to_lowercase())
}

fn render_form(query: &RunQuery) -> Markup {
    html! {
        form.filters {
            (render_input("find", "Any word", "", &query.find))
            (render_input("plan", "Plan", "torture", &query.plan))
            (render_input("drive", "Drive", "rig1/bay1", &query.drive))
            (render_input("host", "Host", "rig1", &query.host))
            (render_input("model", "Model", "980 PRO", &query.model))
            @for tag in &query.tags { (render_input("tag", "Tag", "", tag)) }
            (render_input("tag", "Tag", "fw=1.2", ""))
            (render_input("by", "Submitter or campaign", "", &query.by))
            label { "From" input type="date" name="from" value=(query.from); }
            label { "To" input type="date" name="to" value=(query.to); }
            (render_select("state", "State", &STATE_OPTIONS, &query.state))
            (render_select("drives", "Kind of drive", &DRIVES_OPTIONS, &query.drives))
            // A link may have these, which are written as they are for `ssdrig runs`.
            @for (name, value) in [("on", &query.on), ("since", &query.since), ("verdict", &query.verdict)] {
                @if !value.is_empty() { (render_input(name, &format!("--{name}"), "", value)) }
            }
            div {
                button.primary { "Filter" } @if *query != RunQuery::default() { " " a href="/runs" { "Clear" } }
            }
        }
    }
}

fn render_input(name: &str, label: &str, example: &str, value: &str) -> Markup {
    html! { label { (label) input type="search" name=(name) value=(value) placeholder=(example); } }
}

/// Renders a drop-down list for the query key `name`. Its first option matches every run.
fn render_select(name: &str, label: &str, options: &[&str], chosen: &str) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                option value="" { "any" }
                @for option in options { option selected[*option == chosen] { (option) } }
            }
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
