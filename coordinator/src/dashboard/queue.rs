//! The Queue page, which lists the runs that are waiting. It says which drives each one wants, what
//! is in its way, and how to clear that. The Now page shows the start of the same list.

use std::cmp::Reverse;

use axum::Extension;
use maud::{Markup, html};
use ssdrig_model::run::{Run, RunSummary};
use ssdrig_report::html::{Text, prose};

use super::badges::{STUCK, run_status};
use super::controls;
use super::handler::{HttpResult, SignedIn, Visitor, render_page};
use super::layout::{HtmlPage, Tab};
use super::runs_table::{render_plan, submitter_label, worst_reason};
use super::widgets::{drive_link, empty_notice, host_link, more_link, run_link, table, time_ago};
use crate::fleet::{Blocker, Fleet};

const MAX_RUNS_ON_PAGE: usize = 500;

/// A row names at most this many of the drives that its run waits for.
const MAX_NAMED_DRIVES: usize = 3;

const COLUMN_TITLES: [&str; 7] = ["run", "state", "plan", "wants", "submitted", "why it waits", ""];

pub(super) async fn page(Extension(visitor): SignedIn) -> HttpResult {
    render_page(move || {
        let waiting = WaitingRuns::new(&*visitor.fleet()?, MAX_RUNS_ON_PAGE);
        let content = html! {
            h1 { "Queue" }
            p.lead {
                "Stuck runs wait for a person. The rest start in this order, as their drives come "
                "free."
            }
            (waiting.render(&visitor))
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
    total_count: usize,
    pub stuck_count: usize,
}

/// One row of the list of waiting runs.
pub(super) struct WaitingRun {
    pub summary: RunSummary,
    /// Whether the run waits for something other than another run, such as an offline host.
    pub is_stuck: bool,
    wanted_drives: Markup,
    blocker: Option<Blocker>,
}

impl WaitingRuns {
    /// Counts the waiting runs of `fleet`, and lists the first `limit` of them.
    pub fn new(fleet: &Fleet, limit: usize) -> Self {
        let mut waiting = Vec::new();
        for run in fleet.open_runs() {
            if fleet.blocker(run.header.id).is_some() {
                waiting.push((run, fleet.is_stuck(run.header.id)));
            }
        }
        // The sort is stable, so runs of equal priority stay in the order of their submission.
        waiting
            .sort_by_key(|(run, is_stuck)| Reverse((*is_stuck, run.header.queue_options.priority)));
        let total_count = waiting.len();
        let stuck_count = waiting.iter().filter(|(_, is_stuck)| *is_stuck).count();
        let listed =
            waiting.iter().take(limit).map(|(run, _)| WaitingRun::new(fleet, run)).collect();
        Self { listed, total_count, stuck_count }
    }

    /// Returns how many waiting runs are not listed.
    pub fn left_out(&self) -> usize {
        self.total_count - self.listed.len()
    }

    pub fn render(&self, visitor: &Visitor) -> Markup {
        if self.listed.is_empty() {
            return empty_notice("Nothing is waiting.");
        }
        table(&COLUMN_TITLES, html! { @for run in &self.listed { (run.render_row(visitor)) } })
    }
}

impl WaitingRun {
    pub fn new(fleet: &Fleet, run: &Run) -> Self {
        Self {
            summary: fleet.summary_of(run),
            is_stuck: fleet.is_stuck(run.header.id),
            wanted_drives: render_wanted_drives(fleet, run),
            blocker: fleet.blocker(run.header.id),
        }
    }

    fn render_row(&self, visitor: &Visitor) -> Markup {
        let run = &self.summary;
        // A run that has failed shows as failed, even if it is also stuck.
        let is_only_stuck = self.is_stuck && run.failure.is_none();
        html! {
            tr id={ "waiting-" (run.id) } {
                td { (run_link(run.id)) }
                td { @if is_only_stuck { (STUCK) } @else { (run_status(run).badge()) } }
                td.wraps { (render_plan(run)) }
                td.wraps { (self.wanted_drives) }
                td { (time_ago(run.submitted)) div.faint { "by " (Text(submitter_label(run))) } }
                td.long {
                    @if run.reason.is_some() { div { (worst_reason(run)) } }
                    div { (prose(run.waiting.as_deref().unwrap_or_default())) }
                    (self.render_remedy(visitor))
                }
                td { .controls { (controls::of_open_run(visitor, run)) } }
            }
        }
    }

    /// Renders what the run's own page says about its wait, if it is waiting.
    pub fn render_notice(&self, visitor: &Visitor) -> Markup {
        html! {
            @if let Some(waiting_for) = &self.summary.waiting {
                .doubt {
                    div { b { "Waiting: " } (prose(waiting_for)) }
                    div { "It wants " (self.wanted_drives) "." }
                    (self.render_remedy(visitor))
                }
            }
        }
    }

    /// Says how to clear what is in the run's way, with a button for a visitor who can do so.
    fn render_remedy(&self, visitor: &Visitor) -> Markup {
        let Some(blocker) = &self.blocker else { return html! {} };
        let remedy = match blocker {
            Blocker::RunningRun(id) => {
                html! { "Wait for run " (run_link(id)) " to end, or cancel it." }
            }
            Blocker::EarlierRun(id) => {
                html! { "To go first, this needs a higher priority than run " (run_link(id)) "." }
            }
            Blocker::LocalRun => html! { "Wait for that run, or stop it on its own machine." },
            Blocker::Reservation { host, drive } => html! {
                @if visitor.may_operate() {
                    (controls::give_back(visitor, host, drive))
                } @else {
                    (prose(&format!("An operator can run `ssdrig reserve {host}/{drive} --undo`.")))
                }
            },
            Blocker::Drain { host } => html! {
                @if visitor.may_operate() {
                    (controls::drain(visitor, host, true))
                } @else {
                    (prose(&format!("An operator can run `ssdrig drain {host} --undo`.")))
                }
                " See " (host_link(host)) " for who drained it."
            },
            Blocker::OfflineHost { host } => html! {
                "Start the agent on " (host_link(host))
                (prose(&format!(", or give up on it with `ssdrig abandon {host}`.")))
            },
            Blocker::FullDisk => html! { (prose("Free some space, or run `ssdrig prune`.")) },
            Blocker::TooFewDrives => html! { "Enroll or label more drives, or cancel the run." },
        };
        html! { .remedy { (remedy) } }
    }
}

/// Names the drives that `run` has been given and cannot use yet, and says how many more it needs.
fn render_wanted_drives(fleet: &Fleet, run: &Run) -> Markup {
    let mut given = Vec::new();
    let mut still_needed = 0;
    for (index, part) in (0..).zip(&run.parts) {
        let is_cut_off = part.is_leased() && !fleet.is_online(&part.drives[0].host);
        if part.is_queued() && part.drives.is_empty() {
            still_needed += run.header.bays_of(index).len();
        } else if part.is_queued() || is_cut_off {
            given.extend(&part.drives);
        }
    }
    html! {
        @for (index, drive) in given.iter().enumerate().take(MAX_NAMED_DRIVES) {
            @if index > 0 { ", " }
            (drive_link(&drive.address(), &drive.address()))
        }
        @if given.len() > MAX_NAMED_DRIVES { " and " (given.len() - MAX_NAMED_DRIVES) " more" }
        @if still_needed > 0 {
            @if !given.is_empty() { ", and " }
            @if still_needed == 1 { "a drive" } @else { (still_needed) " drives" } " with "
            code { (Text(run.header.target.select.to_string())) }
        }
    }
}
