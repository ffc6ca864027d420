//! The Hosts page, which lists the lab's machines with the state and health of their drives.

use std::cmp::Reverse;
use std::collections::HashMap;

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use ssdrig_model::drive::Drive;
use ssdrig_model::health::HealthStatus;
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_size;
use ssdrig_report::display;
use ssdrig_report::html::{Text, prose};

use super::badges::{self, DRAINED, DRIVE_FAILED, OFFLINE, ONLINE, WRONG_CLOCK, drive_health};
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::widgets::{
    NO_HOSTS_NOTICE, drive_link, empty_notice, run_link, simulated_tag, table, url_with_query,
};
use crate::fleet::Fleet;
use crate::live_stats::LiveStats;

const HOSTS_PER_PAGE: usize = 25;

const COLUMN_TITLES: [&str; 6] =
    ["drive", "state", "health, as of its last run", "model", "size", "labels"];

/// The query string of the Hosts page.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HostsQuery {
    /// The words to search for. A drive is shown only if its [`searchable_text`] has all of them.
    find: String,
    /// How many of the matching hosts are on earlier pages.
    skip: usize,
}

/// A drive's failure in a run that has not ended. The drive's own state may not show the failure,
/// because the drive counts as busy until its agent has finished the run on all the drives that run
/// together with it.
struct DriveFailure {
    run: RunId,
    reason: String,
}

/// The failures in all the runs that have not ended, by the address of the drive.
type DriveFailures = HashMap<String, DriveFailure>;

pub(super) async fn page(
    Extension(viewer): SignedIn,
    Query(query): Query<HostsQuery>,
) -> HttpResult {
    render_page(move || {
        let fleet = viewer.fleet()?;
        let hosts = viewer.hosts(&fleet)?;
        let failures = find_drive_failures(&fleet);
        let content = render_content(hosts, &failures, &query, viewer.live_stats()?);
        Ok(HtmlPage::refreshed(Tab::Hosts, "Hosts", content))
    })
    .await
}

fn find_drive_failures(fleet: &Fleet) -> DriveFailures {
    let mut failures = HashMap::new();
    for run in fleet.open_runs().filter(|run| run.failure().is_some()) {
        for bay in 0..run.header.bays {
            if let Some(drive) = run.drive_in(bay)
                && let Some(reason) = run.drive_failure(bay)
            {
                let failure = DriveFailure { run: run.header.id, reason: reason.to_owned() };
                failures.insert(drive.address(), failure);
            }
        }
    }
    failures
}

/// Whether a drive's last health check found it doubtful or failing.
pub(super) fn is_unhealthy(drive: &Drive, live_stats: &LiveStats) -> bool {
    let Some(health) = live_stats.health_of(drive) else { return false };
    matches!(health.status(), HealthStatus::Doubtful | HealthStatus::Failing)
}

fn render_content(
    mut hosts: Vec<HostStatus>,
    failures: &DriveFailures,
    query: &HostsQuery,
    live_stats: &LiveStats,
) -> Markup {
    let notice_if_empty = if hosts.is_empty() { NO_HOSTS_NOTICE } else { "Nothing matches." };
    apply_search(&mut hosts, &query.find);
    sort_problems_first(&mut hosts, failures, live_stats);

    let shown: Vec<&HostStatus> = hosts.iter().skip(query.skip).take(HOSTS_PER_PAGE).collect();
    let rows = html! {
        @for host in &shown {
            (render_host_row(host))
            @for drive in &host.drives {
                (render_drive_row(host, drive, failures.get(&drive.address()), live_stats))
            }
        }
    };
    html! {
        h1 { "Hosts" }
        form {
            input type="search" name="find" value=(query.find) aria-label="Find"
                placeholder="host, model, serial, label or state";
            button { "Find" }
        }
        @if hosts.is_empty() {
            (empty_notice(notice_if_empty))
        } @else {
            (table(&COLUMN_TITLES, rows))
            (render_page_links(query, shown.len(), hosts.len()))
        }
    }
}

/// Keeps only the drives that match all the words of `search`. A host stays if it has such a drive,
/// or if its own name matches.
fn apply_search(hosts: &mut Vec<HostStatus>, search: &str) {
    let search_words: Vec<String> = search.split_whitespace().map(str::to_lowercase).collect();
    if search_words.is_empty() {
        return;
    }
    let is_match = |text: &str| {
        let text = text.to_lowercase();
        search_words.iter().all(|word| text.contains(word))
    };

    for host in hosts.iter_mut() {
        let matching = host.drives.iter().filter(|drive| is_match(&searchable_text(host, drive)));
        host.drives = matching.cloned().collect();
    }
    hosts.retain(|host| !host.drives.is_empty() || is_match(&host.name));
}

/// Returns everything about a drive that a search looks at.
fn searchable_text(host: &HostStatus, drive: &Drive) -> String {
    display::join_non_empty([
        &drive.address(),
        &drive.model,
        drive.serial.as_deref().unwrap_or_default(),
        drive.firmware.as_deref().unwrap_or_default(),
        &display::label_list(drive),
        host.state_of(drive),
    ])
}

/// Moves the hosts that have problems to the front, with the most serious problems first. The
/// dashboard's first page has room for only a few problems, and links to the Hosts page for the
/// rest.
fn sort_problems_first(hosts: &mut [HostStatus], failures: &DriveFailures, live_stats: &LiveStats) {
    hosts.sort_by_cached_key(|host| {
        let drives = &host.drives;
        let has_failed_drive = drives.iter().any(|drive| failures.contains_key(&drive.address()));
        let has_unusable_drive = drives.iter().any(Drive::is_out_of_service);
        let is_offline = !host.online;
        let has_wrong_clock = host.clock_skew_s.is_some();
        let has_unhealthy_drive = drives.iter().any(|drive| is_unhealthy(drive, live_stats));
        Reverse((
            has_failed_drive,
            has_unusable_drive,
            is_offline,
            has_wrong_clock,
            has_unhealthy_drive,
        ))
    });
}

/// Renders the count of hosts, and the links to the previous and the next page.
fn render_page_links(query: &HostsQuery, shown_count: usize, matching_count: usize) -> Markup {
    let url = |skip| url_with_query("/hosts", HostsQuery { find: query.find.clone(), skip });
    let previous_skip = query.skip.saturating_sub(HOSTS_PER_PAGE);
    let next_skip = query.skip.saturating_add(HOSTS_PER_PAGE);
    html! {
        p.pages {
            span.faint {
                @if shown_count < matching_count { (shown_count) " of " }
                (counted(matching_count, "host"))
            }
            @if query.skip > 0 { a href=(url(previous_skip)) { "Previous" } }
            @if next_skip < matching_count { a href=(url(next_skip)) { "Next" } }
        }
    }
}

/// Renders the row that heads a host's drives.
fn render_host_row(host: &HostStatus) -> Markup {
    html! {
        tr.host {
            th colspan=(COLUMN_TITLES.len()) {
                (Text(&host.name)) " "
                @if host.online { (ONLINE) } @else { (OFFLINE) }
                @if host.drained { " " (DRAINED) }
                @if let Some(skew_s) = host.clock_skew_s {
                    " " (WRONG_CLOCK) " " (display::clock_skew(skew_s))
                }
                span.faint {
                    " ssdrig " (Text(&host.version))
                    @if host.drives.is_empty() { ", with no drives" }
                }
            }
        }
    }
}

fn render_drive_row(
    host: &HostStatus,
    drive: &Drive,
    failure: Option<&DriveFailure>,
    live_stats: &LiveStats,
) -> Markup {
    let has_reason = drive.outage.is_some() || failure.is_some();
    html! {
        tr {
            td { (drive_link(&drive.address(), &drive.name)) (simulated_tag(drive.is_simulated())) }
            td.long[has_reason] {
                @if let Some(DriveFailure { run, reason }) = failure {
                    div { (DRIVE_FAILED) " in run " (run_link(run)) ": " (prose(reason)) }
                }
                (render_drive_state(host, drive))
            }
            td { (drive_health(live_stats.health_of(drive).as_ref())) }
            td { (Text(&drive.model)) }
            td { (rough_size(drive.capacity_bytes)) }
            td { (Text(display::label_list(drive))) }
        }
    }
}

/// Renders a drive's state, followed by any run that is using the drive, any person who has
/// reserved it, and any reason why it is not available.
pub(super) fn render_drive_state(host: &HostStatus, drive: &Drive) -> Markup {
    html! {
        (badges::drive_state(host, drive))
        @if let Some(run) = host.leases.get(&drive.name) { " run " (run_link(run)) }
        @if let Some(person) = host.reservations.get(&drive.name) { " for " (Text(person)) }
        @if let Some(outage) = &drive.outage { " (" (prose(&outage.reason)) ")" }
    }
}
