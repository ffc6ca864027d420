//! The runs, newest first, with filters.

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Summary;
use ssdrig_model::text::counted;

use super::frame::{self, Page, nothing, runs_table, with_query};
use super::{Answer, SignedIn, make};
use crate::Error;
use crate::service::Viewer;

const RUNS_PER_PAGE: usize = 50;

/// A page looks through this many runs for those that match, and then offers to go on.
const MAX_SEARCHED: usize = 20_000;

/// A page counts this many of the runs after it, because it is made again every two seconds.
const MAX_COUNTED: usize = 10_000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    plan: String,
    by: String,
    state: String,
    drives: String,
    before: Option<u64>,
}

impl Filter {
    fn passes(&self, run: &Summary) -> bool {
        let has = |text: &str, part: &str| {
            part.is_empty() || text.to_lowercase().contains(&part.trim().to_lowercase())
        };
        let is = |word: &str, wanted: &str| wanted.is_empty() || word == wanted;
        (self.state.is_empty() || is_in_state(run, &self.state))
            && is(if run.simulated { "simulated" } else { "real" }, &self.drives)
            && has(&run.plan, &self.plan)
            && has(run.submitter.as_deref().unwrap_or("a local run"), &self.by)
    }

    /// A page of runs, and the number below which to go on if there may be more.
    fn search(&self, viewer: &Viewer) -> Result<(Vec<Summary>, Option<u64>), Error> {
        let mut found = Vec::new();
        let mut before = RunId(self.before.unwrap_or(u64::MAX));
        for _ in 0..MAX_SEARCHED / RUNS_PER_PAGE {
            let runs = viewer.runs(before, RUNS_PER_PAGE)?;
            if runs.is_empty() {
                return Ok((found, None));
            }
            for run in runs {
                if found.len() == RUNS_PER_PAGE {
                    return Ok((found, Some(before.0)));
                }
                before = run.id;
                found.extend(Some(run).filter(|run| self.passes(run)));
            }
        }
        Ok((found, Some(before.0)))
    }
}

/// A run that has failed may also be running or cancelled, and either filter finds it.
fn is_in_state(run: &Summary, wanted: &str) -> bool {
    match wanted {
        "failed" => run.failure.is_some(),
        "queued" | "running" | "cancelled" => run.state.name() == wanted,
        "inconclusive" => matches!(frame::standing(run), "inconclusive" | "refused"),
        _ => frame::standing(run) == wanted,
    }
}

/// Says how many runs a page has not looked at: those with numbers below `before`.
fn older_runs(viewer: &Viewer, before: u64) -> Result<String, Error> {
    let count = viewer.count_runs(RunId(before), MAX_COUNTED + 1)?;
    if count > MAX_COUNTED {
        return Ok(format!("over {MAX_COUNTED} older runs to look through"));
    }
    Ok(format!("{} to look through", counted(count, "older run")))
}

pub(super) async fn page(Extension(viewer): SignedIn, Query(filter): Query<Filter>) -> Answer {
    make(move || {
        let (runs, before) = filter.search(&viewer)?;
        let body = html! {
            h1 { "Runs" }
            form {
                input type="search" name="plan" value=(filter.plan) placeholder="plan" aria-label="Plan";
                input type="search" name="by" value=(filter.by) placeholder="submitter or campaign" aria-label="Submitter";
                (choice("state", "any state", &["queued", "running", "passed", "failed", "inconclusive", "cancelled"], &filter.state))
                (choice("drives", "any drives", &["real", "simulated"], &filter.drives))
                button { "Filter" }
            }
            @match (runs.is_empty(), before) {
                (true, None) => { (nothing("There is no such run. `ssdrig submit` queues one.")) }
                (true, Some(before)) => { (nothing(&format!("None matches, as far back as run {before}."))) }
                _ => { (runs_table(runs.iter().map(|run| (run, frame::standing(run))))) }
            }
            p.pages {
                @if filter.before.is_some() {
                    a href=(with_query("/runs", Filter { before: None, ..filter.clone() })) { "Newest" }
                }
                @if let Some(oldest) = before {
                    a href=(with_query("/runs", Filter { before, ..filter.clone() })) { "Older" }
                    span.faint { (older_runs(&viewer, oldest)?) }
                }
            }
        };
        Ok(Page { is_live: filter.before.is_none(), ..Page::live("Runs", "Runs", body) })
    })
    .await
}

fn choice(name: &str, any: &str, options: &[&str], chosen: &str) -> Markup {
    html! {
        select name=(name) aria-label=(name) {
            option value="" { (any) }
            @for option in options { option selected[*option == chosen] { (option) } }
        }
    }
}
