//! The first page: what needs a person, what is running, and what waits.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use axum::extract::State;
use axum::response::IntoResponse;
use maud::{Markup, html};
use ssdrig_model::health::Standing;
use ssdrig_model::run::{self, Summary};
use ssdrig_model::session::HostStatus;
use ssdrig_report::html::{Text, badge, prose};
use ssdrig_report::words;
use tonic::Status;

use super::frame::{self, Page, drive_link, nothing, runs_table};
use super::run::{Bay, bays, cards};
use super::{Answer, Lab, campaigns, look, make};
use crate::fleet::Fleet;
use crate::rpc::Services;
use crate::vitals::Vitals;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The most of the day's runs that are counted.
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
            Some((run, fleet.waiting(run.header.id)?, fleet.is_stuck(run.header.id)))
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

/// What the fleet says for the first page.
struct Glance {
    hosts: Vec<HostStatus>,
    queue: Queue,
    running: usize,
    bays: Vec<Bay>,
}

impl Glance {
    fn of(fleet: &Fleet) -> Self {
        let running =
            Vec::from_iter(fleet.open_runs().filter(|run| run.state() == run::State::Running));
        let bays = running
            .iter()
            .rev()
            .flat_map(|run| bays(run))
            .filter(|bay| bay.is_leased)
            .take(MAX_CARDS)
            .collect();
        Self {
            hosts: fleet.hosts(),
            queue: Queue::of(fleet, MAX_LISTED),
            running: running.len(),
            bays,
        }
    }
}

pub(super) async fn queue(State(services): Lab) -> Answer {
    let queue = look(&services, |fleet| Queue::of(fleet, MAX_QUEUE)).await?;
    let body = html! {
        h1 { "Queue" }
        p.lead { "Stuck runs wait for a person. The rest start in this order, as their drives come free." }
        (queue.table())
        (more(queue.waiting, MAX_QUEUE, None))
    };
    Ok(Page::live("Queue", "Queue", body).into_response())
}

pub(super) async fn page(State(services): Lab) -> Answer {
    let glance = look(&services, Glance::of).await?;
    make(move || Ok(Page::live("Now", "Now", body(&glance, &services)?))).await
}

fn body(glance: &Glance, Services { store, vitals, .. }: &Services) -> Result<Markup, Status> {
    let Glance { hosts, queue, running, bays } = glance;
    let ended = store.ended_since(SystemTime::now() - DAY, RECENT_RUNS)?;
    let that = |standings: &[&str]| {
        Vec::from_iter(ended.iter().filter(|run| standings.contains(&frame::standing(run))))
    };
    let [passed, failed, unsure] =
        [&["passed"][..], &["failed"], &["inconclusive", "refused"]].map(that);
    let troubles = troubles(glance, vitals);
    let busy = hosts.iter().map(|host| host.leases.len()).sum();
    Ok(html! {
        @if let Some(shortage) = store.room()?.shortage() {
            p.doubt { b { "Nothing new can start: " } (prose(&shortage)) }
        }
        .tiles {
            (tile(*running, "running", "/runs?state=running", "active"))
            (tile(queue.waiting - queue.stuck, "waiting their turn", "/queue", ""))
            (tile(queue.stuck, "stuck", "/queue", "unsure"))
            (tile(failed.len(), "failed in 24\u{a0}h", "/runs?state=failed", "bad"))
            (tile(unsure.len(), "inconclusive in 24\u{a0}h", "/runs?state=inconclusive", "unsure"))
            (tile(passed.len(), "passed in 24\u{a0}h", "/runs?state=passed", "good"))
        }
        p.lead {
            (hosts.iter().filter(|it| it.online).count()) " of " (hosts.len()) " hosts are online, and "
            (busy) " of " (hosts.iter().map(|it| it.drives.len()).sum::<usize>()) " drives are busy."
            @if ended.len() == RECENT_RUNS { " Only the last " (RECENT_RUNS) " runs to end are counted." }
        }
        @if hosts.is_empty() { (nothing(frame::NO_HOSTS)) }
        @if !troubles.is_empty() {
            h2 { "Needs a look" }
            ul.troubles { @for trouble in troubles.iter().take(MAX_LISTED) { li { (trouble) } } }
            (more(troubles.len(), MAX_LISTED, Some("/hosts")))
        }
        @if failed.len() + unsure.len() > 0 {
            h2 { "Did not pass, in the last 24 hours" }
            (runs_table(failed.iter().chain(&unsure).take(MAX_LISTED).map(|run| (*run, frame::standing(run)))))
            (more(failed.len() + unsure.len(), MAX_LISTED, Some("/runs")))
        }
        h2 { "Running" }
        @if bays.is_empty() { (nothing("Nothing is running.")) } @else { (cards(bays, vitals)) }
        @if bays.len() == MAX_CARDS { (more(busy, MAX_CARDS, Some("/runs?state=running"))) }
        h2 { "Waiting" }
        (queue.table())
        (more(queue.waiting, MAX_LISTED, Some("/queue")))
        @if let Some(campaigns) = campaigns::table(store)? { h2 { "Campaigns" } (campaigns) }
    })
}

/// Its `tone` shows only if it has anything to count.
fn tile(count: usize, what: &str, link: &str, tone: &str) -> Markup {
    let number = if count < 100 { count.to_string() } else { words::count(count as f64) };
    html! { a.tile href=(link) { b.(if count > 0 { tone } else { "faint" }) { (number) } (what) } }
}

fn more(all: usize, shown: usize, link: Option<&str>) -> Markup {
    html! { @if all > shown { p.faint { a href=[link] { "and " (all - shown) " more" } } } }
}

fn troubles(Glance { hosts, queue, .. }: &Glance, vitals: &Vitals) -> Vec<Markup> {
    let mut all = Vec::new();
    for HostStatus { name, .. } in hosts.iter().filter(|host| !host.online) {
        let link = frame::with_query("/hosts", [("find", name)]);
        all.push(html! { a href=(link) { (Text(name)) } " " (badge("offline")) });
    }
    for (run, _) in queue.runs.iter().filter(|(_, is_stuck)| *is_stuck).take(MAX_LISTED / 2) {
        let why = run.waiting.as_deref().unwrap_or_default();
        all.push(html! { "run " (frame::run_link(run.id)) " " (badge("stuck")) " " (prose(why)) });
    }
    for drive in hosts.iter().filter(|host| host.online).flat_map(|host| &host.drives) {
        let link = || drive_link(&drive.address(), &drive.address());
        let health = vitals.health_of(drive);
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
