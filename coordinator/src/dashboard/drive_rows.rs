//! The rows of hosts and drives that the Hosts page, a host's page and a search all show.

use std::collections::HashMap;

use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::health::HealthStatus;
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;
use ssdrig_model::units::rough_size;
use ssdrig_report::display;
use ssdrig_report::html::{Text, prose};

use super::badges::{self, DRAINED, DRIVE_FAILED, OFFLINE, ONLINE, WRONG_CLOCK, drive_health};
use super::widgets::{drive_link, drive_tags, host_link, run_link};
use crate::fleet::Fleet;
use crate::live_stats::LiveStats;

pub(super) const COLUMN_TITLES: [&str; 7] =
    ["drive", "state", "health, as of its last run", "model", "size", "labels", ""];

/// What the rows need besides their hosts.
pub(super) struct DriveRows<'a> {
    live_stats: &'a LiveStats,
    /// The run in which each drive has failed and the reason, by the drive's address, for the runs
    /// that have not ended. The drive's own state may not show the failure, because the drive
    /// counts as busy until its agent has finished the run on all the drives that run together with
    /// it.
    failures: HashMap<String, (RunId, String)>,
}

impl<'a> DriveRows<'a> {
    pub fn new(fleet: &Fleet, live_stats: &'a LiveStats) -> Self {
        let mut failures = HashMap::new();
        for run in fleet.open_runs().filter(|run| run.failure().is_some()) {
            for bay in 0..run.header.bays {
                if let Some(drive) = run.drive_in(bay)
                    && let Some(reason) = run.drive_failure(bay)
                {
                    failures.insert(drive.address(), (run.header.id, reason.to_owned()));
                }
            }
        }
        Self { live_stats, failures }
    }

    /// Returns how badly `host` needs a look, as a key that sorts the most serious problems last.
    pub fn severity(&self, host: &HostStatus) -> [bool; 5] {
        let any_drive = |has_problem: &dyn Fn(&Drive) -> bool| host.drives.iter().any(has_problem);
        [
            !self.failures.is_empty() && any_drive(&|it| self.failures.contains_key(&it.address())),
            any_drive(&is_unusable),
            !host.online,
            host.clock_skew_s.is_some(),
            any_drive(&|drive| is_unhealthy(drive, self.live_stats)),
        ]
    }

    /// Renders a drive's row, with `controls` in its last cell.
    pub fn drive_row(&self, host: &HostStatus, drive: &Drive, controls: Markup) -> Markup {
        let address = drive.address();
        let failure = self.failures.get(&address);
        html! {
            tr id={ "drive-" (address) } {
                td { (drive_link(&address, &drive.name)) (drive_tags(drive)) }
                td.long[drive.outage.is_some() || failure.is_some()] {
                    @if let Some((run, reason)) = failure {
                        div { (DRIVE_FAILED) " in run " (run_link(run)) ": " (prose(reason)) }
                    }
                    (render_drive_state(host, drive))
                }
                td {
                    (drive_health(self.live_stats.health_of(drive).as_ref()))
                    @if let Some(run) = self.live_stats.last_failed_run(drive) {
                        div { (DRIVE_FAILED) " in run " (run_link(run)) }
                    }
                }
                td { (Text(&drive.model)) }
                td { (rough_size(drive.capacity_bytes)) }
                td.wraps { (Text(display::label_list(drive))) }
                td { .controls { (controls) } }
            }
        }
    }
}

/// Whether a drive is out of service because something is wrong. A drive that holds data for a
/// later check is doing what it was asked to.
pub(super) fn is_unusable(drive: &Drive) -> bool {
    drive.is_out_of_service() && !is_holding(drive)
}

pub(super) fn is_holding(drive: &Drive) -> bool {
    drive.outage.as_ref().is_some_and(|outage| outage.holding_run().is_some())
}

/// Whether a drive's last health check found it doubtful or failing.
pub(super) fn is_unhealthy(drive: &Drive, live_stats: &LiveStats) -> bool {
    let Some(health) = live_stats.health_of(drive) else { return false };
    matches!(health.status(), HealthStatus::Doubtful | HealthStatus::Failing)
}

/// Renders the row that heads a host's drives.
pub(super) fn render_host_row(host: &HostStatus) -> Markup {
    html! {
        tr.host id={ "host-" (host.name) } {
            th colspan=(COLUMN_TITLES.len()) {
                (host_link(&host.name)) " " (render_host_badges(host))
                @if let Some(skew_s) = host.clock_skew_s { " " (display::clock_skew(skew_s)) }
                span.faint {
                    " ssdrig " (Text(&host.version))
                    @if host.drives.is_empty() { ", with no drives" }
                }
            }
        }
    }
}

pub(super) fn render_host_badges(host: &HostStatus) -> Markup {
    html! {
        @if host.online { (ONLINE) } @else { (OFFLINE) }
        @if host.drained { " " (DRAINED) }
        @if host.clock_skew_s.is_some() { " " (WRONG_CLOCK) }
    }
}

/// Renders a drive's state, followed by any run that is using the drive, any person who has
/// reserved it, and any reason why it is not available.
pub(super) fn render_drive_state(host: &HostStatus, drive: &Drive) -> Markup {
    html! {
        (badges::drive_state(host, drive))
        @if let Some(run) = host.leases.get(&drive.name) { " run " (run_link(run)) }
        @if let Some(person) = host.reservations.get(&drive.name) {
            @if host.state_of(drive) != "reserved" { " and reserved" }
            " for " (Text(person))
        }
        @if let Some(outage) = &drive.outage { " (" (prose(&outage.reason)) ")" }
    }
}
