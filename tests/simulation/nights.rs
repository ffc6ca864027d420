//! The simulated lab's campaign, the background tasks that run its nights, and the checks on them.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ssdrig_coordinator::campaign::{CampaignDefinition, CampaignFile, NightResults, PendingNight};
use ssdrig_coordinator::owner::{CampaignCommand, Command, Reply};
use ssdrig_coordinator::store::Store;
use ssdrig_model::fixtures::source;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_proto::v1::Night;

use crate::coordinator::{PendingReply, SimulatedCoordinator};
use crate::world::{OPERATOR, PLAN_STEPS};

const CAMPAIGN_NAME: &str = "nightly";

/// Stands in for the coordinator's background tasks that start nights, end them, and post their
/// summaries to the webhook.
///
/// Each task asks the owner for a list, and then acts on it. Here, one call acts on the list that
/// the previous call asked for, so that anything can happen between the two.
#[derive(Default)]
pub struct NightTasks {
    due_nights: Option<PendingReply<Vec<PendingNight>>>,
    finished_nights: Option<PendingReply<Vec<Night>>>,
    nights_to_post: Option<PendingReply<Vec<Night>>>,
    /// How many run keys have been given out. Counted keys replace random ones, so that a seed
    /// always gives the same keys.
    run_keys_used: u64,
}

impl NightTasks {
    /// Forgets what the tasks have asked for, as a crash of their coordinator would.
    pub fn forget_requests(&mut self) {
        self.due_nights = None;
        self.finished_nights = None;
        self.nights_to_post = None;
    }

    /// Starts the nights that were due at the previous call, and asks which are due now.
    pub fn start_nights(&mut self, coordinator: &mut SimulatedCoordinator, now: SystemTime) {
        for mut due in take_list(&mut self.due_nights) {
            let mut runs = due.prepare_runs(&coordinator.store);
            if let Ok(runs) = &mut runs {
                for run in runs {
                    self.run_keys_used += 1;
                    run.header.key = RunKey(u128::from(self.run_keys_used).to_be_bytes());
                }
            }
            send(coordinator, now, |reply| CampaignCommand::StartNight {
                pending: due.into(),
                runs,
                reply,
            });
        }
        self.due_nights = Some(send(coordinator, now, CampaignCommand::ListDueNights));
    }

    /// Ends the nights that had finished at the previous call, and asks which have finished now.
    pub fn end_nights(&mut self, coordinator: &mut SimulatedCoordinator, now: SystemTime) {
        for night in take_list(&mut self.finished_nights) {
            let results = NightResults::read(&coordinator.store, &night).unwrap();
            send(coordinator, now, |reply| CampaignCommand::EndNight {
                campaign: night.campaign,
                number: night.number,
                results,
                reply,
            });
        }
        self.finished_nights = Some(send(coordinator, now, CampaignCommand::ListFinishedNights));
    }

    /// Records an attempt to post each summary that was waiting at the previous call, and asks
    /// which are waiting now.
    pub fn post_summaries(
        &mut self,
        coordinator: &mut SimulatedCoordinator,
        webhook_accepts: bool,
        now: SystemTime,
    ) {
        for night in take_list(&mut self.nights_to_post) {
            send(coordinator, now, |reply| CampaignCommand::RecordPost {
                campaign: night.campaign,
                number: night.number,
                was_delivered: Some(webhook_accepts),
                reply,
            });
        }
        self.nights_to_post = Some(send(coordinator, now, CampaignCommand::ListNightsToPost));
    }
}

/// Adds the campaign, or replaces it. It comes due every four seconds, and runs on drive `b` of
/// each host. `overlap` is the value of the campaign key of that name.
pub fn apply_campaign(coordinator: &mut SimulatedCoordinator, overlap: &str, now: SystemTime) {
    let text = format!(
        "name = '{CAMPAIGN_NAME}'\nschedule = '*/4 * * * * *'\ntime_zone = 'UTC'\n\
         finish_by = '10s'\noverlap = '{overlap}'\nselect.drive = 'b'\n[[plan]]\nname = 'plan.toml'"
    );
    let file = CampaignFile::parse(&text, now).unwrap();
    let plans = vec![(&source(PLAN_STEPS)).into()];
    let definition = Box::new(CampaignDefinition { file, text, plans });

    send(coordinator, now, |reply| CampaignCommand::Apply {
        who: OPERATOR.into(),
        definition,
        reply,
    });
}

/// Pauses the campaign, or resumes it.
pub fn set_paused(coordinator: &mut SimulatedCoordinator, paused: bool, now: SystemTime) {
    send(coordinator, now, |reply| CampaignCommand::Pause {
        who: OPERATOR.into(),
        name: CAMPAIGN_NAME.into(),
        paused,
        reply,
    });
}

fn send<T>(
    coordinator: &mut SimulatedCoordinator,
    now: SystemTime,
    make_command: impl FnOnce(Reply<T>) -> CampaignCommand,
) -> PendingReply<T> {
    coordinator.send(now, |reply| Command::Campaign(make_command(reply)))
}

/// Takes the list that the owner has replied with. The list is empty if none was asked for, or if
/// the coordinator crashed before it replied.
fn take_list<T>(pending: &mut Option<PendingReply<Vec<T>>>) -> Vec<T> {
    let Some(mut pending) = pending.take() else { return Vec::new() };
    match pending.try_recv() {
        Ok(reply) => reply.unwrap(),
        Err(_) => Vec::new(),
    }
}

/// Returns all of the campaign's nights, newest first.
fn stored_nights(store: &Store) -> Vec<Night> {
    store.nights(CAMPAIGN_NAME, u64::MAX, usize::MAX).unwrap()
}

/// Returns whether every night has its verdict, and has had its summary accepted by the webhook.
pub fn are_all_ended_and_posted(store: &Store) -> bool {
    stored_nights(store).iter().all(|night| night.outcome.is_some() && night.webhook_delivered)
}

/// Checks that the nights are numbered from 1 without a gap, that no scheduled time has two nights,
/// and that each of the campaign's runs belongs to exactly one. Returns the number of nights.
pub fn check_stored_nights(store: &Store) -> Result<usize, String> {
    let nights = stored_nights(store);

    let numbers = nights.iter().rev().map(|night| night.number);
    if !numbers.eq(1..=nights.len() as u64) {
        return Err("a night's number was skipped".to_owned());
    }

    let due_times: BTreeSet<_> = nights.iter().map(|night| night.due_unix_ns).collect();
    if due_times.len() < nights.len() {
        return Err("one scheduled time has two nights".to_owned());
    }

    // The world submits its own runs with no submitter, so any run that has one is the campaign's.
    let summaries = store.summaries(RunId(u64::MAX), usize::MAX).unwrap();
    let campaign_runs = summaries.iter().filter(|run| run.submitter.is_some()).map(|run| run.id.0);
    let runs_of_nights = nights.iter().flat_map(|night| night.runs.clone());
    if !campaign_runs.eq(runs_of_nights) {
        return Err("the campaign's runs are not those of its nights".to_owned());
    }

    Ok(nights.len())
}
