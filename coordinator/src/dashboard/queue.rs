//! The Queue page, which lists the runs that are waiting and says what each one waits for. The Now
//! page shows the start of the same list.

use std::cmp::Reverse;

use axum::Extension;
use maud::{Markup, html};
use ssdrig_model::run::RunSummary;
use ssdrig_report::status::Badge;

use super::badges::{STUCK, run_status};
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::runs_table::runs_table_with_badges;
use super::widgets::{empty_notice, more_link};
use crate::fleet::Fleet;

const MAX_RUNS_ON_PAGE: usize = 500;

pub(super) async fn page(Extension(viewer): SignedIn) -> HttpResult {
    render_page(move || {
        let waiting = WaitingRuns::new(&*viewer.fleet()?, MAX_RUNS_ON_PAGE);
        let content = html! {
            h1 { "Queue" }
            p.lead {
                "Stuck runs wait for a person. The rest start in this order, as their drives come "
                "free."
            }
            (waiting.render())
            (more_link(waiting.left_out(), "waiting run", "/runs"))
        };
        Ok(HtmlPage::refreshed(Tab::Queue, "Queue", content))
    })
    .await
}

/// The runs that are waiting, whether for their turn or for a person. A run that waits for a person
/// is called stuck.
pub(super) struct WaitingRuns {
    /// The first of the runs. Stuck runs come first, and the others are in the order in which they
    /// will start.
    pub listed: Vec<WaitingRun>,
    /// How many runs are waiting, including those that are stuck or not listed.
    pub total_count: usize,
    pub stuck_count: usize,
}

/// One row of the list of waiting runs.
pub(super) struct WaitingRun {
    pub summary: RunSummary,
    /// Whether the run waits for something other than another run, such as an offline host.
    pub is_stuck: bool,
}

impl WaitingRuns {
    /// Counts the waiting runs of `fleet`, and lists the first `limit` of them.
    pub fn new(fleet: &Fleet, limit: usize) -> Self {
        let mut waiting = Vec::new();
        for run in fleet.open_runs() {
            if let Some(waiting_for) = fleet.wait_reason(run.header.id) {
                waiting.push((run, waiting_for, fleet.is_stuck(run.header.id)));
            }
        }
        // The sort is stable, so runs of equal priority stay in the order of their submission.
        waiting.sort_by_key(|(run, _, is_stuck)| {
            Reverse((*is_stuck, run.header.queue_options.priority))
        });
        let total_count = waiting.len();
        let stuck_count = waiting.iter().filter(|(_, _, is_stuck)| *is_stuck).count();

        let mut listed = Vec::new();
        for (run, waiting_for, is_stuck) in waiting.into_iter().take(limit) {
            let summary = RunSummary { waiting: Some(waiting_for), ..run.summary() };
            listed.push(WaitingRun { summary, is_stuck });
        }
        Self { listed, total_count, stuck_count }
    }

    /// Returns how many waiting runs are not listed.
    pub fn left_out(&self) -> usize {
        self.total_count - self.listed.len()
    }

    pub fn render(&self) -> Markup {
        if self.listed.is_empty() {
            return empty_notice("Nothing is waiting.");
        }
        runs_table_with_badges(self.listed.iter().map(|run| (&run.summary, run.badge())))
    }
}

impl WaitingRun {
    /// Returns the badge for the run's state. A run that has failed shows as failed, even if it is
    /// also stuck.
    fn badge(&self) -> Badge {
        if self.is_stuck && self.summary.failure.is_none() {
            STUCK
        } else {
            run_status(&self.summary).badge()
        }
    }
}
