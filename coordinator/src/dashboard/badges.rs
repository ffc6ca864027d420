//! The coloured badges that show the state of a run, a host or a drive.

use maud::{Markup, html};
use ssdrig_model::drive::{Drive, OutageKind};
use ssdrig_model::event::Outcome;
use ssdrig_model::health::{Health, HealthStatus};
use ssdrig_model::run::{RunState, RunSummary};
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_proto::WireEnum;
use ssdrig_report::status::{Badge, RunStatus, Tone};

use crate::store::layout::HistoryEntry;

pub(super) const ONLINE: Badge = Badge { text: "online", tone: Tone::Neutral };
pub(super) const OFFLINE: Badge = Badge { text: "offline", tone: Tone::Bad };
pub(super) const DRAINED: Badge = Badge { text: "drained", tone: Tone::Neutral };
pub(super) const WRONG_CLOCK: Badge = Badge { text: "wrong clock", tone: Tone::Unsure };
pub(super) const DRIVE_FAILED: Badge = Badge { text: "failed", tone: Tone::Bad };
pub(super) const STUCK: Badge = Badge { text: "stuck", tone: Tone::Unsure };
pub(super) const PAUSED: Badge = Badge { text: "paused", tone: Tone::Neutral };
pub(super) const CANCELLING: Badge = Badge { text: "cancelling", tone: Tone::Neutral };
pub(super) const GONE: Badge = Badge { text: "not in the lab", tone: Tone::Neutral };
const UNKNOWN_VERDICT: Badge = Badge { text: "unknown", tone: Tone::Neutral };

/// Returns a run's status, which shows a failure even before the run has ended.
pub(super) fn run_status(run: &RunSummary) -> RunStatus {
    RunStatus::new(run.state, run.outcome.or(run.failure))
}

/// Returns how one drive did in a run, in the words that a list of runs uses.
pub(super) fn history_badge(record: &HistoryEntry) -> Badge {
    match Outcome::from_number(record.outcome) {
        Ok(Outcome::Cancelled) => RunStatus::Cancelled.badge(),
        Ok(outcome) => RunStatus::new(RunState::Finished, Some(outcome)).badge(),
        Err(_) => UNKNOWN_VERDICT,
    }
}

/// Returns the badge for the state of one of `host`'s drives, such as `busy` or `quarantined`.
pub(super) fn drive_state(host: &HostStatus, drive: &Drive) -> Badge {
    let tone = if !host.online {
        Tone::Bad
    } else if host.leases.contains_key(&drive.name) {
        Tone::Active
    } else if let Some(outage) = &drive.outage {
        drive_outage(outage.kind).tone
    } else {
        Tone::Neutral
    };
    Badge { text: host.state_of(drive), tone }
}

/// Returns the badge that says why a drive is not available.
pub(super) fn drive_outage(kind: OutageKind) -> Badge {
    let tone = match kind {
        // A local run is using the drive, so nothing is wrong with it.
        OutageKind::Held | OutageKind::Holding(_) => Tone::Active,
        OutageKind::Missing | OutageKind::Quarantined => Tone::Bad,
        OutageKind::Unready => Tone::Unsure,
    };
    Badge { text: kind.name(), tone }
}

/// Renders a drive's health as a badge, followed by its wear, temperature and media errors.
pub(super) fn drive_health(health: Option<&Health>) -> Markup {
    let unknown = html! { span.faint { "unknown" } };
    let Some(health) = health else { return unknown };
    let status = health.status();
    let tone = match status {
        HealthStatus::Unknown => return unknown,
        HealthStatus::Good => Tone::Good,
        HealthStatus::Doubtful => Tone::Unsure,
        HealthStatus::Failing => Tone::Bad,
    };
    let badge = Badge { text: status.name(), tone };

    let mut details = Vec::new();
    if let Some(percent) = health.wear_percent() {
        details.push(format!("{percent:.0}% worn"));
    }
    if let Some(celsius) = health.temperature_c {
        details.push(format!("{celsius} °C"));
    }
    if let Some(count) = health.media_errors
        && count > 0
    {
        details.push(counted(count as usize, "media error"));
    }
    html! { (badge) " " span.faint { (details.join(", ")) } }
}

/// Returns the CSS class that gives text the colour of `tone`. Neutral text needs no class.
pub(super) fn colour_class(tone: Tone) -> &'static str {
    match tone {
        Tone::Good => "good",
        Tone::Bad => "bad",
        Tone::Unsure => "unsure",
        Tone::Active => "active",
        Tone::Neutral => "",
    }
}
