//! The Now page, which is the dashboard's first. It shows what needs a person, what has failed
//! lately, what is running, and what is waiting.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use axum::Extension;
use maud::{Markup, html};
use ssdrig_model::run::{RunState, RunSummary};
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_report::display;
use ssdrig_report::status::{RunStatus, Tone};

use super::badges::{colour_class, run_status};
use super::campaigns::campaigns_table;
use super::cards::{BayCard, placed_bays, render_cards};
use super::drive_rows::is_holding;
use super::handler::{HttpResult, SignedIn, Visitor, render_page};
use super::layout::{HtmlPage, Tab};
use super::problems::{ProblemList, render_store_warnings};
use super::queue::WaitingRuns;
use super::runs_table::runs_table;
use super::widgets::{NO_HOSTS_NOTICE, empty_notice, more_link};
use super::words::Words;
use crate::error::Error;
use crate::fleet::Fleet;
use crate::service::Viewer;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The page counts the verdicts of at most this many of the runs that ended in the last day.
const MAX_RECENT_RUNS: usize = 2000;

const MAX_CARDS: usize = 12;
const MAX_RUNS_PER_TABLE: usize = 8;

const FAILED_RUNS_URL: &str = "/runs?state=failed";
const INCONCLUSIVE_RUNS_URL: &str = "/runs?state=inconclusive";

pub(super) async fn page(Extension(viewer): SignedIn) -> HttpResult {
    render_page(move || {
        let fleet = viewer.fleet()?;
        let overview = FleetOverview::new(&fleet, viewer.hosts(&fleet)?);
        let recent = RecentRuns::read(&viewer, &fleet)?;
        let content = render_content(&viewer, &overview, &recent)?;
        Ok(HtmlPage::refreshed(Tab::Now, "Now", content))
    })
    .await
}

/// What the page shows of the fleet (the lab's hosts and unfinished runs), copied out of one
/// snapshot.
struct FleetOverview {
    hosts: Vec<HostStatus>,
    waiting: WaitingRuns,
    counts: OpenRunCounts,
    /// The newest of the runs that have failed and are still running, for example because one drive
    /// has failed while the others carry on.
    failing_runs: Vec<RunSummary>,
    /// A card for each of the first few busy bays, starting with the newest run's. A bay is one
    /// drive or striped volume of a run.
    cards: Vec<BayCard>,
    /// How many bays are busy, including any that have no card.
    busy_bay_count: usize,
}

/// How many runs have not ended. A run of several drives can be running, waiting and failed all at
/// once, so it counts only under the first of these fields that applies.
#[derive(Default)]
struct OpenRunCounts {
    failing: usize,
    stuck: usize,
    running: usize,
    waiting: usize,
}

impl OpenRunCounts {
    fn new(fleet: &Fleet) -> Self {
        let mut counts = Self::default();
        for run in fleet.open_runs() {
            if run.failure().is_some() {
                counts.failing += 1;
            } else if fleet.is_stuck(run.header.id) {
                counts.stuck += 1;
            } else if run.state() == RunState::Running {
                counts.running += 1;
            } else {
                counts.waiting += 1;
            }
        }
        counts
    }
}

impl FleetOverview {
    fn new(fleet: &Fleet, hosts: Vec<HostStatus>) -> Self {
        let running: Vec<_> =
            fleet.open_runs().filter(|run| run.state() == RunState::Running).collect();
        let mut busy_bays = Vec::new();
        let mut failing = Vec::new();
        for &run in running.iter().rev() {
            let leased = placed_bays(run).filter(|bay| run.part_of(*bay).is_leased());
            busy_bays.extend(leased.enumerate().map(|(turn, bay)| (turn, run, bay)));
            if run.failure().is_some() {
                failing.push(run);
            }
        }

        let failing_runs =
            failing.iter().take(MAX_RUNS_PER_TABLE).map(|run| fleet.summary_of(run)).collect();
        // The runs take turns at the cards, so that a wide run cannot hide the others.
        let busy_bay_count = busy_bays.len();
        busy_bays.sort_by_key(|(turn, ..)| *turn);
        busy_bays.truncate(MAX_CARDS);
        busy_bays.sort_by_key(|(_, run, _)| Reverse(run.header.id));
        let cards = busy_bays.iter().filter_map(|&(_, run, bay)| BayCard::new(run, bay)).collect();
        Self {
            hosts,
            waiting: WaitingRuns::new(fleet, MAX_RUNS_PER_TABLE),
            counts: OpenRunCounts::new(fleet),
            failing_runs,
            cards,
            busy_bay_count,
        }
    }
}

/// The runs that ended in the last 24 hours, by their verdict. Each list has the latest first.
#[derive(Default)]
struct RecentRuns {
    passed_count: usize,
    failed: Vec<RunSummary>,
    /// The runs that were inconclusive, including those that were refused.
    inconclusive: Vec<RunSummary>,
    /// How many runs ended in that time beyond the [`MAX_RECENT_RUNS`] that were looked at.
    uncounted: usize,
}

impl RecentRuns {
    /// Reads the runs from the store, without those that the page counts as part of `fleet`.
    fn read(viewer: &Viewer, fleet: &Fleet) -> Result<Self, Error> {
        let ended = viewer.runs_ended_since(SystemTime::now() - DAY, MAX_RECENT_RUNS)?;
        let mut recent = Self { uncounted: ended.left_out, ..Self::default() };
        for run in ended.latest {
            // A run may have ended since the fleet's snapshot, and must not be counted twice.
            if fleet.is_open(run.id) {
                continue;
            }
            match run_status(&run) {
                RunStatus::Passed => recent.passed_count += 1,
                RunStatus::Failed => recent.failed.push(run),
                RunStatus::Inconclusive | RunStatus::Refused => recent.inconclusive.push(run),
                RunStatus::Cancelled
                | RunStatus::Queued
                | RunStatus::Running
                | RunStatus::FailedAndRunning => {}
            }
        }
        Ok(recent)
    }
}

fn render_content(
    viewer: &Visitor,
    overview: &FleetOverview,
    recent: &RecentRuns,
) -> Result<Markup, Error> {
    let live_stats = viewer.live_stats()?;
    let mut problems = ProblemList::default();
    problems.add_failing_runs(&overview.failing_runs, overview.counts.failing);
    problems.add_drives(&overview.hosts, live_stats);
    problems.add_hosts(&overview.hosts);
    problems.add_stuck_runs(&overview.waiting);

    let bays_without_card = overview.busy_bay_count - overview.cards.len();
    Ok(html! {
        #store { (render_store_warnings(&viewer.store_health()?)) }
        (render_tiles(overview, recent))
        (render_totals(&overview.hosts, recent))
        @if overview.hosts.is_empty() { (empty_notice(NO_HOSTS_NOTICE)) }
        #problems { (problems.render()) }
        #did-not-pass { (render_runs_that_did_not_pass(recent)) }

        h2 { "Running" }
        @if overview.cards.is_empty() {
            (empty_notice("Nothing is running."))
        } @else {
            (render_cards(&overview.cards, live_stats))
        }
        (more_link(bays_without_card, "busy drive", "/hosts?find=busy"))

        h2 { "Waiting" }
        #waiting { (overview.waiting.render(viewer)) }
        (more_link(overview.waiting.left_out(), "waiting run", "/queue"))

        @if let Some(campaigns) = campaigns_table(viewer, &Words::new(""))? {
            h2 { "Campaigns" }
            (campaigns)
        }
    })
}

/// Renders the row of large numbers at the top of the page.
fn render_tiles(overview: &FleetOverview, recent: &RecentRuns) -> Markup {
    let OpenRunCounts { stuck, running, waiting, .. } = overview.counts;
    let failed = overview.counts.failing + recent.failed.len();
    let inconclusive = recent.inconclusive.len();
    html! {
        .tiles {
            (tile(running, "running", "/runs?state=running", Tone::Active))
            (tile(waiting, "waiting their turn", "/queue", Tone::Neutral))
            (tile(stuck, "stuck", "/queue", Tone::Unsure))
            (tile(failed, "failed in 24\u{a0}h", FAILED_RUNS_URL, Tone::Bad))
            (tile(inconclusive, "inconclusive in 24\u{a0}h", INCONCLUSIVE_RUNS_URL, Tone::Unsure))
            (tile(recent.passed_count, "passed in 24\u{a0}h", "/runs?state=passed", Tone::Good))
        }
    }
}

/// Renders one large number with its label, as a link. A zero is faint, whatever its `tone`.
fn tile(count: usize, label: &str, url: &str, tone: Tone) -> Markup {
    // `display::count` adds thousands separators, but it would also add decimal places to a count
    // below 100.
    let number = if count < 100 { count.to_string() } else { display::count(count as f64) };
    let class = if count > 0 { colour_class(tone) } else { "faint" };
    html! { a.tile href=(url) { b.(class) { (number) } (label) } }
}

/// Renders the sentence that says how many hosts are online and how many drives are busy.
fn render_totals(hosts: &[HostStatus], recent: &RecentRuns) -> Markup {
    let online_hosts = hosts.iter().filter(|host| host.online).count();
    let busy_drives: usize = hosts.iter().map(|host| host.leases.len()).sum();
    let all_drives: usize = hosts.iter().map(|host| host.drives.len()).sum();
    let holding = hosts.iter().flat_map(|host| &host.drives).filter(|it| is_holding(it)).count();
    html! {
        p.lead {
            "Hosts online: " (online_hosts) " of " (hosts.len()) ". "
            "Drives busy: " (busy_drives) " of " (all_drives) "."
            @if holding > 0 {
                " " a href="/hosts?find=holding" {
                    "Data waits for a later check on " (counted(holding, "drive"))
                } "."
            }
            @if recent.uncounted > 0 {
                " Only the last " (MAX_RECENT_RUNS) " runs to end are counted. "
                a href="/runs" {
                    "The Runs page has the other " (recent.uncounted) " from the last 24 hours"
                }
                "."
            }
        }
    }
}

/// Renders a table of the failed runs followed by the inconclusive ones, if there are any. A failed
/// run that has not ended is under "Needs a look" instead.
fn render_runs_that_did_not_pass(recent: &RecentRuns) -> Markup {
    let listed =
        Vec::from_iter(recent.failed.iter().chain(&recent.inconclusive).take(MAX_RUNS_PER_TABLE));
    if listed.is_empty() {
        return html! {};
    }

    let failed_listed = recent.failed.len().min(MAX_RUNS_PER_TABLE);
    let inconclusive_left_out = recent.inconclusive.len() - (listed.len() - failed_listed);
    html! {
        h2 { "Did not pass, in the last 24 hours" }
        (runs_table(listed))
        (more_link(recent.failed.len() - failed_listed, "failed run", FAILED_RUNS_URL))
        (more_link(inconclusive_left_out, "inconclusive run", INCONCLUSIVE_RUNS_URL))
    }
}
