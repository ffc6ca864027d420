//! The cards that show the progress of a run that has not ended. Each bay (one drive or striped
//! volume of the run) has a card, with a live chart of its throughput. The cards appear on the Now
//! page, which is the dashboard's first, and on the run's own page.

use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Ending, Outcome};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_report::display;
use ssdrig_report::html::{Text, prose, sparkline};
use ssdrig_report::status::Badge;

use super::widgets::{drive_address_link, simulated_tag};
use crate::live_stats::{DriveActivity, LiveStats, RECENT_SECONDS};

/// What a card shows about one bay, copied out of a snapshot of the lab's state.
pub(super) struct BayCard {
    run: RunId,
    plan_name: String,
    /// The bay's drive. For a striped volume, this is its first member.
    drive: Drive,
    is_volume: bool,
    attempt: u32,
    /// Whether the coordinator has leased the drive to this run, so that an agent should be working
    /// on it.
    is_leased: bool,
    /// Why the drive has failed, if it has. The drives that run together with it may still be
    /// working.
    drive_failure: Option<String>,
    /// How the agent's work on this drive ended, if it has. That work is called a part. Drives that
    /// run together on one host are in one part, and so share one ending.
    part_ending: Option<Ending>,
    /// The bay's final result. Unlike `part_ending`, it takes the plan's gates (pass-or-fail
    /// limits) into account. So it can be a failure although the agent's work ended well.
    outcome: Option<Outcome>,
}

/// Returns the numbers of the bays of `run` that have been given their drives. A striped volume
/// counts as one bay.
pub(super) fn placed_bays(run: &Run) -> impl Iterator<Item = u32> {
    let count = if run.header.is_striped() { 1 } else { run.header.bays };
    (0..count).filter(|&bay| run.drive_in(bay).is_some())
}

pub(super) fn render_cards(cards: &[BayCard], live_stats: &LiveStats) -> Markup {
    html! { .cards { @for card in cards { (card.render(live_stats)) } } }
}

impl BayCard {
    /// Makes the card for one `bay` of `run`. Returns `None` if the bay has no drive yet.
    pub fn new(run: &Run, bay: u32) -> Option<Self> {
        let part = run.part_of(bay);
        Some(Self {
            run: run.header.id,
            plan_name: run.header.outline.name.clone(),
            drive: run.drive_in(bay)?.clone(),
            is_volume: run.header.is_striped(),
            attempt: part.attempt(),
            is_leased: part.is_leased(),
            drive_failure: run.drive_failure(bay).map(str::to_owned),
            part_ending: part.ending.clone(),
            outcome: run.outcome_of(bay),
        })
    }

    fn render(&self, live_stats: &LiveStats) -> Markup {
        html! {
            .card id={ "card-" (self.run) "-" (self.drive.address()) } {
                b {
                    @if self.is_volume { "a striped volume that includes " }
                    (drive_address_link(&self.drive))
                }
                header {
                    span.faint {
                        a href={ "/runs/" (self.run) } { "run " (self.run) }
                        " " (Text(&self.plan_name))
                    }
                    @if self.attempt > 1 { span.unsure { "attempt " (self.attempt) } }
                    (simulated_tag(self.drive.is_simulated()))
                }
                (self.render_state(live_stats))
            }
        }
    }

    /// Renders the most important thing that is known about the bay.
    fn render_state(&self, live_stats: &LiveStats) -> Markup {
        if let Some(failure) = &self.drive_failure {
            return render_verdict(Outcome::DriveFailed, failure);
        }
        // The live statistics are kept by drive and not by run, so the activity may be another
        // run's.
        if self.is_leased
            && let Some(activity) = live_stats.activity_of(&self.drive, self.is_volume)
            && activity.run == self.run
        {
            return render_activity(activity);
        }
        if self.outcome == Some(Outcome::GateFailed) {
            return render_verdict(Outcome::GateFailed, "a gate failed");
        }
        if let Some(outcome) = self.outcome
            && let Some(ending) = &self.part_ending
        {
            return render_verdict(outcome, ending.reason.as_deref().unwrap_or_default());
        }

        let sentence = if self.is_leased {
            "No figures have come from this drive in the last few seconds."
        } else {
            "The run has not started on this drive."
        };
        html! { p.faint { (sentence) } }
    }
}

fn render_verdict(outcome: Outcome, reason: &str) -> Markup {
    html! { p { (Badge::verdict(outcome)) " " (prose(reason)) } }
}

/// Renders a drive's current throughput, a chart of its recent seconds, and its step's progress.
fn render_activity(activity: DriveActivity) -> Markup {
    let current_rate = activity.mb_per_s().map_or("–".to_owned(), display::figure);
    let top_rate = activity.recent_mb_per_s.iter().copied().fold(0.0, f64::max);
    html! {
        .rate {
            span { b { (current_rate) } " MB/s" }
            @if top_rate > 0.0 { span.faint { "top " (display::figure(top_rate)) } }
        }
        (sparkline(&Vec::from(activity.recent_mb_per_s), RECENT_SECONDS))
        progress max="1000" value=(activity.progress_permille) {}
        .faint { (Text(&activity.label)) }
    }
}
