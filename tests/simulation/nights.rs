//! A campaign, and the chores that see to its nights. Each takes two moves, so that anything can come between.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ssdrig_coordinator::campaign::{Application, CampaignFile, Proposal, Tally};
use ssdrig_coordinator::owner::{CampaignCommand, Command, Reply};
use ssdrig_coordinator::store::Store;
use ssdrig_model::fixtures::source;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_proto::v1::Night;

use crate::coordinator::{Answer, Coordinator};
use crate::world::STEPS;

const NAME: &str = "nightly";

/// What the chores have asked the owner, and not yet acted on.
#[derive(Default)]
pub struct Chores {
    proposals: Option<Answer<Vec<Proposal>>>,
    finished: Option<Answer<Vec<Night>>>,
    unannounced: Option<Answer<Vec<Night>>>,
    keys_made: u64,
}

fn ask<T>(
    coordinator: &mut Coordinator,
    now: SystemTime,
    command: impl FnOnce(Reply<T>) -> CampaignCommand,
) -> Answer<T> {
    coordinator.ask(now, |reply| Command::Campaign(command(reply)))
}

/// Nothing, if the coordinator died before it answered.
fn answered<T>(answer: &mut Option<Answer<Vec<T>>>) -> Vec<T> {
    answer
        .take()
        .and_then(|mut answer| answer.try_recv().ok())
        .map(Result::unwrap)
        .unwrap_or_default()
}

pub fn apply(coordinator: &mut Coordinator, overlap: &str, now: SystemTime) {
    let text = format!(
        "name = '{NAME}'\nschedule = '*/4 * * * * *'\ntime_zone = 'UTC'\nfinish_by = '10s'\n\
         overlap = '{overlap}'\nselect.drive = 'b'\n[[plan]]\nname = 'plan.toml'"
    );
    let (file, plans) = (CampaignFile::parse(&text, now).unwrap(), vec![(&source(STEPS)).into()]);
    let application = Box::new(Application { file, text, plans });
    ask(coordinator, now, |reply| CampaignCommand::Apply {
        who: "dana".into(),
        application,
        reply,
    });
}

pub fn pause(coordinator: &mut Coordinator, paused: bool, now: SystemTime) {
    ask(coordinator, now, |reply| CampaignCommand::Pause {
        who: "dana".into(),
        name: NAME.into(),
        paused,
        reply,
    });
}

impl Chores {
    /// They die with their coordinator.
    pub fn forget(&mut self) {
        *self = Self { keys_made: self.keys_made, ..Self::default() };
    }

    pub fn begin(&mut self, coordinator: &mut Coordinator, now: SystemTime) {
        for proposal in answered(&mut self.proposals) {
            let mut runs = proposal.prepare_runs(&coordinator.store);
            for run in runs.iter_mut().flatten() {
                self.keys_made += 1;
                run.header.key = RunKey(u128::from(self.keys_made).to_be_bytes());
            }
            ask(coordinator, now, |reply| CampaignCommand::BeginNight {
                proposal: proposal.into(),
                runs,
                reply,
            });
        }
        self.proposals = Some(ask(coordinator, now, CampaignCommand::ProposeDue));
    }

    pub fn end(&mut self, coordinator: &mut Coordinator, now: SystemTime) {
        for night in answered(&mut self.finished) {
            let tally = Tally::of(&coordinator.store, &night).unwrap();
            let Night { campaign, number, .. } = night;
            ask(coordinator, now, |reply| CampaignCommand::EndNight {
                campaign,
                number,
                tally,
                reply,
            });
        }
        self.finished = Some(ask(coordinator, now, CampaignCommand::ListFinished));
    }

    pub fn announce(&mut self, coordinator: &mut Coordinator, succeeds: bool, now: SystemTime) {
        for Night { campaign, number, .. } in answered(&mut self.unannounced) {
            let was_delivered = Some(succeeds);
            ask(coordinator, now, |reply| CampaignCommand::Announced {
                campaign,
                number,
                was_delivered,
                reply,
            });
        }
        self.unannounced = Some(ask(coordinator, now, CampaignCommand::ListUnannounced));
    }
}

fn nights(store: &Store) -> Vec<Night> {
    store.nights(NAME, u64::MAX, usize::MAX).unwrap()
}

pub fn are_settled(store: &Store) -> bool {
    nights(store).iter().all(|night| night.outcome.is_some() && night.webhook_delivered)
}

/// No time has two nights, and each of the campaign's runs is in just one. Returns how many nights there are.
pub fn check(store: &Store) -> Result<usize, String> {
    let nights = nights(store);
    if !nights.iter().rev().map(|night| night.number).eq(1..=nights.len() as u64) {
        return Err("a night's number was skipped".to_owned());
    }
    if BTreeSet::from_iter(nights.iter().map(|night| night.due_unix_ns)).len() < nights.len() {
        return Err("one time has two nights".to_owned());
    }
    let summaries = store.summaries(RunId(u64::MAX), usize::MAX).unwrap();
    let submitted = summaries.iter().filter(|run| run.submitter.is_some()).map(|run| run.id.0);
    if !submitted.eq(nights.iter().flat_map(|night| night.runs.clone())) {
        return Err("the campaign's runs are not those of its nights".to_owned());
    }
    Ok(nights.len())
}
