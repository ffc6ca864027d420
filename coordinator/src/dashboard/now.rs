//! The first page: what needs a person, what is running, and what waits.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use axum::Extension;
use maud::{Markup, html};
use ssdrig_model::run::{self, Summary};
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_report::html::{Text, badge, prose};
use ssdrig_report::words;

use super::frame::{self, Page, drive_link, more, nothing, runs_table};
use super::run::{Bay, cards, placed_bays};
use super::{Answer, SignedIn, campaigns, hosts, make};
use crate::Error;
use crate::fleet::Fleet;
use crate::service::{StoreHealth, Viewer};
use crate::vitals::Vitals;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// The most of the day's runs that are counted.
const RECENT_RUNS: usize = 2000;

const MAX_CARDS: usize = 12;
const MAX_LISTED: usize = 8;
const MAX_QUEUE: usize = 500;

/// "Needs a look" lists this many of each kind of trouble, so that no kind crowds out another.
const MAX_OF_A_KIND: usize = 4;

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
                (
                    run,
                    if *is_stuck && run.failure.is_none() { "stuck" } else { frame::standing(run) },
                )
            })),
        }
    }
}

/// What the fleet says for the first page.
struct Glance {
    hosts: Vec<HostStatus>,
    queue: Queue,
    running: usize,
    /// The newest of the open runs in which something has failed, and how many there are in all.
    failing: Vec<Summary>,
    failing_count: usize,
    /// The first of the bays that are at work, and how many there are in all.
    bays: Vec<Bay>,
    bay_count: usize,
}

impl Glance {
    fn of(fleet: &Fleet, hosts: Vec<HostStatus>) -> Self {
        let running =
            Vec::from_iter(fleet.open_runs().filter(|run| run.state() == run::State::Running));
        let mut at_work = Vec::new();
        let mut failing = Vec::new();
        for &run in running.iter().rev() {
            for bay in placed_bays(run) {
                if run.part_of(bay).is_leased() {
                    at_work.push((run, bay));
                }
            }
            if run.failure().is_some() {
                failing.push(run);
            }
        }
        let summary =
            |run: &&run::Run| Summary { waiting: fleet.waiting(run.header.id), ..run.summary() };
        Self {
            hosts,
            queue: Queue::of(fleet, MAX_LISTED),
            running: running.len(),
            failing: failing.iter().take(MAX_LISTED).map(summary).collect(),
            failing_count: failing.len(),
            bays: at_work
                .iter()
                .take(MAX_CARDS)
                .filter_map(|(run, bay)| Bay::of(run, *bay))
                .collect(),
            bay_count: at_work.len(),
        }
    }
}

pub(super) async fn queue(Extension(viewer): SignedIn) -> Answer {
    make(move || {
    let queue = Queue::of(&*viewer.fleet()?, MAX_QUEUE);
    let body = html! {
        h1 { "Queue" }
        p.lead { "Stuck runs wait for a person. The rest start in this order, as their drives come free." }
        (queue.table())
        (more(queue.waiting - queue.runs.len(), "waiting run", "/runs"))
    };
    Ok(Page::live("Queue", "Queue", body))
}).await
}

pub(super) async fn page(Extension(viewer): SignedIn) -> Answer {
    make(move || {
        let fleet = viewer.fleet()?;
        let glance = Glance::of(&fleet, viewer.hosts(&fleet)?);
        drop(fleet);
        Ok(Page::live("Now", "Now", body(&glance, &viewer)?))
    })
    .await
}

fn body(glance: &Glance, viewer: &Viewer) -> Result<Markup, Error> {
    let Glance { hosts, queue, running, failing, failing_count, bays, bay_count } = glance;
    let vitals = viewer.vitals()?;
    let (mut ended, uncounted) = viewer.ended_since(SystemTime::now() - DAY, RECENT_RUNS)?;
    // A run may have ended since the fleet was asked, and must not be counted twice.
    ended.retain(|run| failing.iter().all(|open| open.id != run.id));
    let that = |standings: &[&str]| {
        Vec::from_iter(ended.iter().filter(|run| standings.contains(&frame::standing(run))))
    };
    let [passed, failed, unsure] =
        [&["passed"][..], &["failed"], &["inconclusive", "refused"]].map(that);
    let failed_count = failing_count + failed.len();
    let listed =
        Vec::from_iter(failing.iter().chain(failed).chain(unsure.iter().copied()).take(MAX_LISTED));
    let failed_listed = failed_count.min(MAX_LISTED);
    let unsure_listed = listed.len() - failed_listed;
    let troubles = troubles(glance, vitals);
    let busy: usize = hosts.iter().map(|host| host.leases.len()).sum();
    Ok(html! {
        (store_warnings(&viewer.store_health()?))
        .tiles {
            (tile(*running, "running", "/runs?state=running", "active"))
            (tile(queue.waiting - queue.stuck, "waiting their turn", "/queue", ""))
            (tile(queue.stuck, "stuck", "/queue", "unsure"))
            (tile(failed_count, "failed in 24\u{a0}h", "/runs?state=failed", "bad"))
            (tile(unsure.len(), "inconclusive in 24\u{a0}h", "/runs?state=inconclusive", "unsure"))
            (tile(passed.len(), "passed in 24\u{a0}h", "/runs?state=passed", "good"))
        }
        p.lead {
            (hosts.iter().filter(|it| it.online).count()) " of " (hosts.len()) " hosts are online, and "
            (busy) " of " (hosts.iter().map(|it| it.drives.len()).sum::<usize>()) " drives are busy."
            @if uncounted > 0 {
                " Only the last " (RECENT_RUNS) " runs to end are counted. "
                a href="/runs" { "The history has the day's other " (uncounted) } "."
            }
        }
        @if hosts.is_empty() { (nothing(frame::NO_HOSTS)) }
        @if !troubles.is_empty() {
            h2 { "Needs a look" }
            ul.troubles { @for trouble in &troubles { li { (trouble) } } }
        }
        @if !listed.is_empty() {
            h2 { "Did not pass, in the last 24 hours" }
            (runs_table(listed.iter().map(|run| (*run, frame::standing(run)))))
            (more(failed_count - failed_listed, "failed run", "/runs?state=failed"))
            (more(unsure.len() - unsure_listed, "inconclusive run", "/runs?state=inconclusive"))
        }
        h2 { "Running" }
        @if bays.is_empty() { (nothing("Nothing is running.")) } @else { (cards(bays, vitals)) }
        (more(bay_count - bays.len(), "busy drive", "/hosts?find=busy"))
        h2 { "Waiting" }
        (queue.table())
        (more(queue.waiting - queue.runs.len(), "waiting run", "/queue"))
        @if let Some(campaigns) = campaigns::table(viewer)? { h2 { "Campaigns" } (campaigns) }
    })
}

fn store_warnings(StoreHealth { shortage, damage, upkeep }: &StoreHealth) -> Markup {
    html! {
        @if let Some(shortage) = shortage { p.doubt { b { "Nothing new can start: " } (prose(shortage)) } }
        @if let Some(first) = damage.first() {
            p.doubt {
                b { "Damage was found: " } (Text(first.to_string()))
                @if damage.len() > 1 { ", and " (counted(damage.len() - 1, "more finding")) }
                (prose(". `ssdrig store check` names all of it, and `ssdrig store repair` saves what is sound and clears this line."))
            }
        }
        @if let Some(why) = &upkeep.backup_failure { p.doubt { b { "The last backup failed: " } (prose(why)) } }
        @if let Some(question) = &upkeep.retention_question { p.doubt { b { "Retention: " } (prose(question)) } }
    }
}

/// Its `tone` shows only if it has anything to count.
fn tile(count: usize, what: &str, link: &str, tone: &str) -> Markup {
    let number = if count < 100 { count.to_string() } else { words::count(count as f64) };
    html! { a.tile href=(link) { b.(if count > 0 { tone } else { "faint" }) { (number) } (what) } }
}

/// The lines of "Needs a look", with the worst kind of trouble first.
fn troubles(glance: &Glance, vitals: &Vitals) -> Vec<Markup> {
    let failing = Vec::from_iter(glance.failing.iter().map(|run| {
        html! { "run " (frame::run_link(run.id)) " " (badge(frame::standing(run))) " " (frame::worst_reason(run)) }
    }));
    let [mut out, mut unhealthy, mut offline, mut skewed, mut stuck] = [const { Vec::new() }; 5];
    for host in &glance.hosts {
        let link = || frame::with_query("/hosts", [("find", &host.name)]);
        if !host.online {
            offline.push(html! { a href=(link()) { (Text(&host.name)) } " " (badge("offline")) });
        }
        if let Some(skew_s) = host.clock_skew_s {
            skewed.push(
                html! { a href=(link()) { (Text(&host.name)) } ": " (words::clock_skew(skew_s)) },
            );
        }
        for drive in &host.drives {
            let link = || drive_link(&drive.address(), &drive.address());
            if drive.is_out()
                && let Some(outage) = &drive.outage
            {
                out.push(
                    html! { (link()) " " (badge(outage.kind.name())) " " (prose(&outage.reason)) },
                );
            } else if hosts::is_unhealthy(drive, vitals) {
                let health = frame::health(vitals.health_of(drive).as_ref());
                unhealthy
                    .push(html! { (link()) (frame::simulated(drive.is_simulated())) " " (health) });
            }
        }
    }
    for (run, is_stuck) in &glance.queue.runs {
        if *is_stuck {
            let why = run.waiting.as_deref().unwrap_or_default();
            stuck.push(
                html! { "run " (frame::run_link(run.id)) " " (badge("stuck")) " " (prose(why)) },
            );
        }
    }
    let kinds = [
        (glance.failing_count, failing, "more failed run", "/runs?state=failed"),
        (out.len(), out, "more unusable drive", "/hosts"),
        (unhealthy.len(), unhealthy, "more unhealthy drive", "/hosts"),
        (offline.len(), offline, "more offline host", "/hosts"),
        (skewed.len(), skewed, "more wrong clock", "/hosts"),
        (glance.queue.stuck, stuck, "more stuck run", "/queue"),
    ];
    let mut all = Vec::new();
    for (count, lines, noun, link) in kinds {
        all.extend(lines.into_iter().take(MAX_OF_A_KIND));
        if count > MAX_OF_A_KIND {
            all.push(
                html! { a.faint href=(link) { "and " (counted(count - MAX_OF_A_KIND, noun)) } },
            );
        }
    }
    all
}
