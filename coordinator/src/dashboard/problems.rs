//! The sections of the Now page (the dashboard's first page) that ask for a person's attention: the
//! warnings about the store (the coordinator's database), and the list that is headed "Needs a
//! look".

use maud::{Markup, html};
use ssdrig_model::run::RunSummary;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_report::display;
use ssdrig_report::html::{Text, prose};

use super::badges::{OFFLINE, STUCK, drive_health, drive_outage, run_status};
use super::drive_rows::{is_unhealthy, is_unusable};
use super::queue::WaitingRuns;
use super::runs_table::worst_reason;
use super::widgets::{drive_address_link, host_link, run_link, simulated_tag};
use crate::live_stats::LiveStats;
use crate::service::StoreHealth;

/// The list shows at most this many problems of each kind, so that no kind crowds out another.
const MAX_LINES_PER_KIND: usize = 4;

const DAMAGE_ADVICE: &str = "`ssdrig store check` lists all of it. `ssdrig store repair` saves the \
                             undamaged data, and clears this line.";

/// Renders one paragraph for each problem with the coordinator's store.
pub(super) fn render_store_warnings(health: &StoreHealth) -> Markup {
    html! {
        @if let Some(shortage) = &health.shortage {
            p.doubt { b { "Nothing new can start: " } (prose(shortage)) }
        }
        @if let [first, others @ ..] = health.damage.as_slice() {
            p.doubt {
                b { "Damage was found: " }
                (Text(first.to_string()))
                @if !others.is_empty() { ", and " (counted(others.len(), "more finding")) }
                ". " (prose(DAMAGE_ADVICE))
            }
        }
        @if let Some(cause) = &health.maintenance.backup_failure {
            p.doubt { b { "The last backup failed: " } (prose(cause)) }
        }
        @if let Some(warning) = &health.maintenance.retention_warning {
            p.doubt { b { "Retention: " } (prose(warning)) }
        }
    }
}

/// The lines of the list "Needs a look". They appear in the order in which they are added, so the
/// caller adds the most serious kinds of problem first.
#[derive(Default)]
pub(super) struct ProblemList {
    lines: Vec<Markup>,
}

impl ProblemList {
    /// Adds the runs that have failed and are still running. The lab has `total_count` such runs,
    /// and `runs` are the first few.
    pub fn add_failing_runs(&mut self, runs: &[RunSummary], total_count: usize) {
        let mut lines = Vec::new();
        for run in runs {
            let badge = run_status(run).badge();
            lines.push(html! { "run " (run_link(run.id)) " " (badge) " " (worst_reason(run)) });
        }
        self.add_kind(total_count, lines, "failed run", "/runs?state=failed");
    }

    /// Adds the drives that cannot be used, and then the other drives that are in poor health.
    pub fn add_drives(&mut self, hosts: &[HostStatus], live_stats: &LiveStats) {
        let mut unusable = Vec::new();
        let mut unhealthy = Vec::new();
        for drive in hosts.iter().flat_map(|host| &host.drives) {
            if is_unusable(drive)
                && let Some(outage) = &drive.outage
            {
                unusable.push(html! {
                    (drive_address_link(drive)) " "
                    (drive_outage(outage.kind)) " "
                    (prose(&outage.reason))
                });
            } else if is_unhealthy(drive, live_stats) {
                unhealthy.push(html! {
                    (drive_address_link(drive))
                    (simulated_tag(drive.is_simulated())) " "
                    (drive_health(live_stats.health_of(drive).as_ref()))
                });
            }
        }
        self.add_kind(unusable.len(), unusable, "unusable drive", "/hosts");
        self.add_kind(unhealthy.len(), unhealthy, "unhealthy drive", "/hosts");
    }

    /// Adds the hosts that are offline, and then the hosts whose clocks are wrong.
    pub fn add_hosts(&mut self, hosts: &[HostStatus]) {
        let mut offline = Vec::new();
        let mut wrong_clocks = Vec::new();
        for host in hosts {
            if !host.online {
                offline.push(html! { (host_link(&host.name)) " " (OFFLINE) });
            }
            if let Some(skew_s) = host.clock_skew_s {
                wrong_clocks
                    .push(html! { (host_link(&host.name)) ": " (display::clock_skew(skew_s)) });
            }
        }
        self.add_kind(offline.len(), offline, "offline host", "/hosts");
        self.add_kind(wrong_clocks.len(), wrong_clocks, "wrong clock", "/hosts");
    }

    pub fn add_stuck_runs(&mut self, waiting: &WaitingRuns) {
        let mut lines = Vec::new();
        for run in waiting.listed.iter().filter(|run| run.is_stuck) {
            let waiting_for = run.summary.waiting.as_deref().unwrap_or_default();
            lines.push(html! {
                "run " (run_link(run.summary.id)) " " (STUCK) " " (prose(waiting_for))
            });
        }
        self.add_kind(waiting.stuck_count, lines, "stuck run", "/queue");
    }

    /// Adds the first few `lines` of one kind of problem, of which the lab has `total_count`. If
    /// that leaves some out, a last line counts them and links to `url`. `noun` names the kind of
    /// problem in the singular, such as "stuck run".
    fn add_kind(&mut self, total_count: usize, lines: Vec<Markup>, noun: &str, url: &str) {
        self.lines.extend(lines.into_iter().take(MAX_LINES_PER_KIND));
        if total_count > MAX_LINES_PER_KIND {
            let left_out = counted(total_count - MAX_LINES_PER_KIND, &format!("more {noun}"));
            self.lines.push(html! { a.faint href=(url) { "and " (left_out) } });
        }
    }

    /// Renders the list under its heading, or nothing if there are no problems.
    pub fn render(&self) -> Markup {
        html! {
            @if !self.lines.is_empty() {
                h2 { "Needs a look" }
                ul.troubles { @for line in &self.lines { li { (line) } } }
            }
        }
    }
}
