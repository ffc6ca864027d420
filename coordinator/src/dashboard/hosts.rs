//! The lab's machines and their bays.

use std::cmp::Reverse;
use std::collections::HashMap;

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use ssdrig_model::drive::Drive;
use ssdrig_model::health::Standing;
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_size;
use ssdrig_report::html::{Text, badge, prose};
use ssdrig_report::words;

use super::frame::{self, Page, drive_link, nothing, run_link, table, with_query};
use super::{Answer, SignedIn, make};
use crate::fleet::Fleet;
use crate::vitals::Vitals;

const HOSTS_PER_PAGE: usize = 25;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    find: String,
    skip: usize,
}

/// The drives that have failed in runs that are still open, by address, each with its run and the reason.
/// A drive's own state may not tell: it stays busy for as long as its part goes on.
pub(super) struct Failures(HashMap<String, (RunId, String)>);

impl Failures {
    pub fn of(fleet: &Fleet) -> Self {
        let mut failures = HashMap::new();
        for run in fleet.open_runs().filter(|run| run.failure().is_some()) {
            for bay in 0..run.header.bays {
                if let (Some(drive), Some(reason)) = (run.drive_in(bay), run.drive_failure(bay)) {
                    failures.insert(drive.address(), (run.header.id, reason.to_owned()));
                }
            }
        }
        Self(failures)
    }

    fn has(&self, drive: &Drive) -> bool {
        self.0.contains_key(&drive.address())
    }

    /// A line on the failure of `drive`, or nothing if it has not failed.
    pub fn line(&self, drive: &Drive) -> Markup {
        html! {
            @if let Some((run, reason)) = self.0.get(&drive.address()) {
                div { (badge("failed")) " in run " (run_link(run)) ": " (prose(reason)) }
            }
        }
    }
}

/// Whether a drive's last health check gave cause for worry.
pub(super) fn is_unhealthy(drive: &Drive, vitals: &Vitals) -> bool {
    let standing = vitals.health_of(drive).map(|health| health.standing());
    matches!(standing, Some(Standing::Doubtful | Standing::Failing))
}

pub(super) async fn page(Extension(viewer): SignedIn, Query(search): Query<Search>) -> Answer {
    make(move || {
        let fleet = viewer.fleet()?;
        let (hosts, failures) = (viewer.hosts(&fleet)?, Failures::of(&fleet));
        Ok(Page::live("Hosts", "Hosts", body(hosts, &failures, &search, viewer.vitals()?)))
    })
    .await
}

fn body(
    mut hosts: Vec<HostStatus>,
    failures: &Failures,
    search: &Search,
    vitals: &Vitals,
) -> Markup {
    let why_none = if hosts.is_empty() { frame::NO_HOSTS } else { "Nothing matches." };
    let wanted = Vec::from_iter(search.find.split_whitespace().map(str::to_lowercase));
    hosts.retain_mut(|host| wanted.is_empty() || narrow(host, &wanted));
    // The first page links here for the troubles that it has no room for, so those hosts come first.
    hosts.sort_by_cached_key(|host| {
        Reverse((
            host.drives.iter().any(|drive| failures.has(drive)),
            host.drives.iter().any(Drive::is_out),
            !host.online,
            host.clock_skew_s.is_some(),
            host.drives.iter().any(|drive| is_unhealthy(drive, vitals)),
        ))
    });
    let link = |skip| with_query("/hosts", Search { skip, ..search.clone() });
    let next = search.skip.saturating_add(HOSTS_PER_PAGE);
    let shown = Vec::from_iter(hosts.iter().take(next).skip(search.skip));
    let rows = html! { @for host in &shown { (rows(host, failures, vitals)) } };
    html! {
        h1 { "Hosts" }
        form {
            input type="search" name="find" value=(search.find) aria-label="Find"
                placeholder="host, model, serial, label or state";
            button { "Find" }
        }
        @if hosts.is_empty() {
            (nothing(why_none))
        } @else {
            (table(&["drive", "state", "health, as of its last run", "model", "size", "labels"], rows))
            p.pages {
                span.faint {
                    @if shown.len() < hosts.len() { (shown.len()) " of " }
                    (counted(hosts.len(), "host"))
                }
                @if search.skip > 0 { a href=(link(search.skip.saturating_sub(HOSTS_PER_PAGE))) { "Previous" } }
                @if next < hosts.len() { a href=(link(next)) { "Next" } }
            }
        }
    }
}

/// Leaves the drives that have all of the `wanted` words, and says whether there is anything to show.
fn narrow(host: &mut HostStatus, wanted: &[String]) -> bool {
    let has_all = |text: &str| wanted.iter().all(|word| text.to_lowercase().contains(word));
    let text = |it: &Drive| {
        let [serial, firmware] =
            [&it.serial, &it.firmware].map(|it| it.as_deref().unwrap_or_default());
        words::joined([
            &it.address(),
            &it.model,
            serial,
            firmware,
            &words::labels(it),
            host.state_of(it),
        ])
    };
    host.drives = host.drives.iter().filter(|it| has_all(&text(it))).cloned().collect();
    !host.drives.is_empty() || has_all(&host.name)
}

fn rows(host: &HostStatus, failures: &Failures, vitals: &Vitals) -> Markup {
    html! {
        tr.host { th colspan="6" {
            (Text(&host.name)) " " (badge(if host.online { "online" } else { "offline" }))
            @if host.drained { " " (badge("drained")) }
            @if let Some(skew_s) = host.clock_skew_s { " " (badge("doubtful")) " " (words::clock_skew(skew_s)) }
            span.faint { " ssdrig " (Text(&host.version)) @if host.drives.is_empty() { ", with no drives" } }
        } }
        @for drive in &host.drives {
            tr {
                td { (drive_link(&drive.address(), &drive.name)) (frame::simulated(drive.is_simulated())) }
                td.long[drive.outage.is_some() || failures.has(drive)] { (failures.line(drive)) (state(host, drive)) }
                td { (frame::health(vitals.health_of(drive).as_ref())) }
                td { (Text(&drive.model)) }
                td { (rough_size(drive.capacity_bytes)) }
                td { (Text(words::labels(drive))) }
            }
        }
    }
}

pub(super) fn state(host: &HostStatus, drive: &Drive) -> Markup {
    html! {
        (badge(host.state_of(drive)))
        @if let Some(run) = host.leases.get(&drive.name) { " run " (run_link(run)) }
        @if let Some(owner) = host.reservations.get(&drive.name) { " for " (Text(owner)) }
        @if let Some(outage) = &drive.outage { " " (prose(&outage.reason)) }
    }
}
