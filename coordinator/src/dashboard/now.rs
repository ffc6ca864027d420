//! The first page: what needs a person, what is running, and what waits.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use maud::{Markup, html};
use ssdrig_model::event::Outcome;
use ssdrig_model::health::Standing;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::{self, Summary};
use ssdrig_model::session::HostStatus;
use ssdrig_report::html::{Text, badge, prose};
use ssdrig_report::words;

use super::frame::{self, Page, drive_link, nothing, runs_table};
use super::run::{Bay, bays, cards};
use super::{Answer, Lab, campaigns, make};
use crate::fleet::Fleet;
use crate::vitals::Vitals;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The day's failures are looked for among this many of the newest runs.
const RECENT_RUNS: usize = 2000;

const MAX_CARDS: usize = 12;
const MAX_LISTED: usize = 8;
const MAX_QUEUE: usize = 500;

/// The first `limit` runs that wait for anything, stuck ones first and then in their turn.
struct Queue {
    runs: Vec<(Summary, bool)>,
    waiting: usize,
    stuck: usize,
}

impl Queue {
    fn of(fleet: &Fleet, limit: usize) -> Self {
        let mut all = Vec::from_iter(fleet.open_runs().filter_map(|run| {
            Some((run, fleet.waiting(run.header.id)?, fleet.needs_help(run.header.id)))
        }));
        all.sort_by_key(|(run, _, is_stuck)| Reverse((*is_stuck, run.header.terms.priority)));
        let (waiting, stuck) = (all.len(), all.iter().filter(|it| it.2).count());
        let runs = all.into_iter().take(limit).map(|(run, reason, is_stuck)| {
            (Summary { waiting: Some(reason), ..run.summary() }, is_stuck)
        });
        Self { runs: runs.collect(), waiting, stuck }
    }

    fn table(&self) -> Markup {
        match self.runs.is_empty() {
            true => nothing("Nothing is waiting."),
            false => runs_table(self.runs.iter().map(|(run, is_stuck)| {
                (run, if *is_stuck { "stuck" } else { frame::standing(run) })
            })),
        }
    }
}

pub(super) async fn queue(State(services): Lab) -> Answer {
    let queue = services.owner.ask(|core| Queue::of(&core.fleet, MAX_QUEUE)).await?;
    let body = move || {
        html! {
            h1 { "Queue" }
            p.lead { "Stuck runs wait for a person. The rest start in this order, as their drives come free." }
            (queue.table())
            (more(queue.waiting, MAX_QUEUE, None))
        }
    };
    make(move || Ok(Page::live("Queue", "Queue", body()))).await
}

pub(super) async fn page(State(services): Lab) -> Answer {
    let look = |fleet: &Fleet| {
        let running =
            Vec::from_iter(fleet.open_runs().filter(|run| run.state() == run::State::Running));
        let shown: Vec<Bay> = running
            .iter()
            .rev()
            .flat_map(|run| bays(run).filter(|bay| bay.is_leased))
            .take(MAX_CARDS)
            .collect();
        (fleet.hosts(), Queue::of(fleet, MAX_LISTED), running.len(), shown)
    };
    let (hosts, queue, running, shown) = services.owner.ask(move |core| look(&core.fleet)).await?;
    make(move || {
        let (recent, since) = (services.store.summaries(RunId(u64::MAX), RECENT_RUNS)?, SystemTime::now() - DAY);
        let is_cut = recent.len() == RECENT_RUNS && recent[RECENT_RUNS - 1].submitted > since;
        let ended = recent.iter().filter(|run| run.ended > Some(since) && run.state != run::State::Cancelled);
        let (passed, mut others): (Vec<_>, Vec<_>) = ended.partition(|run| run.outcome == Some(Outcome::Passed));
        others.sort_by_key(|run| frame::standing(run) != "failed");
        let failed = others.iter().filter(|run| frame::standing(run) == "failed").count();
        let (troubles, busy) = (troubles(&hosts, &services.vitals), hosts.iter().map(|it| it.leases.len()).sum::<usize>());
        let (shortage, campaigns) = (services.store.room()?.shortage(), campaigns::table(&services.store)?);
        let body = html! {
            @if let Some(shortage) = shortage { p.doubt { b { "Nothing new can start: " } (prose(&shortage)) } }
            .tiles {
                (tile(running, "running", "/runs?state=running", "active"))
                (tile(queue.waiting - queue.stuck, "waiting their turn", "/queue", ""))
                (tile(queue.stuck, "stuck", "/queue", "unsure"))
                (tile(failed, "failed in 24 h", "/runs?state=failed", "bad"))
                (tile(others.len() - failed, "inconclusive in 24 h", "/runs?state=inconclusive", "unsure"))
                (tile(passed.len(), "passed in 24 h", "/runs?state=passed", "good"))
            }
            p.lead {
                (hosts.iter().filter(|it| it.online).count()) " of " (hosts.len()) " hosts are online, and "
                (busy) " of " (hosts.iter().map(|it| it.drives.len()).sum::<usize>()) " drives are busy."
                @if is_cut { " Verdicts are counted among the newest " (RECENT_RUNS) " runs." }
            }
            @if hosts.is_empty() { (nothing("No machine has joined yet. Start `ssdrig agent` here, or run `ssdrig token join` for another.")) }
            @if !troubles.is_empty() {
                h2 { "Needs a look" }
                ul.troubles { @for trouble in troubles.iter().take(MAX_LISTED) { li { (trouble) } } }
                (more(troubles.len(), MAX_LISTED, Some("/hosts")))
            }
            @if !others.is_empty() {
                h2 { "Did not pass, in the last 24 hours" }
                (runs_table(others.iter().take(MAX_LISTED).map(|run| (*run, frame::standing(run)))))
                (more(others.len(), MAX_LISTED, Some("/runs")))
            }
            h2 { "Running" }
            @if shown.is_empty() { (nothing("Nothing is running.")) } @else { (cards(&shown, &services.vitals)) }
            @if shown.len() == MAX_CARDS { (more(busy, MAX_CARDS, Some("/runs?state=running"))) }
            h2 { "Waiting" }
            (queue.table())
            (more(queue.waiting, MAX_LISTED, Some("/queue")))
            @if let Some(campaigns) = campaigns { h2 { "Campaigns" } (campaigns) }
        };
        Ok(Page::live("Now", "Now", body))
    })
    .await
}

/// Its `tone` shows only if it has anything to count.
fn tile(count: usize, what: &str, link: &str, tone: &str) -> Markup {
    let number = if count < 100 { count.to_string() } else { words::count(count as f64) };
    html! { a.tile href=(link) { b.(if count > 0 { tone } else { "faint" }) { (number) } (what) } }
}

fn more(all: usize, shown: usize, link: Option<&str>) -> Markup {
    html! { @if all > shown { p.faint { a href=[link] { "and " (all - shown) " more" } } } }
}

fn troubles(hosts: &[HostStatus], vitals: &Vitals) -> Vec<Markup> {
    let offline = hosts.iter().filter(|host| !host.online);
    let mut all = Vec::from_iter(offline.map(|host| html! { a href=(frame::with_query("/hosts", [("find", &host.name)])) { (Text(&host.name)) } " " (badge("offline")) }));
    for drive in hosts.iter().filter(|host| host.online).flat_map(|host| &host.drives) {
        let (link, health) =
            (|| drive_link(&drive.address(), &drive.address()), vitals.health_of(drive));
        if let Some(outage) = drive.outage.as_ref().filter(|_| drive.is_out()) {
            all.push(
                html! { (link()) " " (badge(outage.kind.name())) " " (prose(&outage.reason)) },
            );
        } else if health
            .as_ref()
            .is_some_and(|it| matches!(it.standing(), Standing::Doubtful | Standing::Failing))
        {
            all.push(html! { (link()) (frame::simulated(drive.is_simulated())) " " (frame::health(health.as_ref())) });
        }
    }
    all
}
