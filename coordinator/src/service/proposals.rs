//! Asking before anything is erased. A *proposal* is a run, or a night of a campaign, whose drives
//! have been chosen but which is not queued yet. A person sees its drives, and then confirms it.
//!
//! A confirmed proposal runs on exactly the drives that it listed, or not at all. A drive is known
//! by its identity, so another disk in the same slot does not count.

use std::collections::HashSet;
use std::sync::Mutex;

use ssdrig_model::drive::{Drive, StripeSet};
use ssdrig_model::event::Halt;
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::{Plan, PlanSource};
use ssdrig_model::task::{self, Task};
use ssdrig_model::text::counted;
use ssdrig_report::display;

use super::access::{Caller, Operator, Submitter};
use super::submissions::RunRequest;
use crate::campaign::PendingNight;
use crate::error::Error;
use crate::fleet::{Fleet, Selection, Submission};
use crate::owner::{CampaignCommand, Submitted};

/// Something that will start on `drives` if it is confirmed.
#[derive(Debug)]
pub(crate) struct Proposal {
    pub drives: Vec<Drive>,
    /// The plans that will run on the drives.
    sources: Vec<PlanSource>,
    /// What else a person should know before confirming.
    pub remarks: Vec<String>,
    work: Work,
    /// What came of confirming. A second click gets the same answer, and queues nothing.
    started: Mutex<Option<Started>>,
}

#[derive(Debug)]
enum Work {
    Run(Box<Submission>),
    /// Checks again the data that this run checked.
    CheckAgain(RunId),
    Night {
        campaign: String,
    },
}

/// What a confirmed proposal has started.
#[derive(Debug, Clone)]
pub(crate) enum Started {
    Run(RunId),
    Night { campaign: String },
}

/// What one plan of a proposal is expected to do.
#[derive(Debug)]
pub(crate) struct Forecast {
    pub plan: Plan,
    /// The plan fitted to each kind of drive among the proposal's.
    pub fittings: Vec<Fitting>,
}

/// A plan's steps as some drives that are alike would run them, or why they cannot.
#[derive(Debug)]
pub(crate) struct Fitting {
    /// The first of those drives, or their striped volume.
    pub drive: Drive,
    pub drive_count: usize,
    pub tasks: Result<Vec<Task>, Halt>,
}

impl Proposal {
    fn new(work: Work, drives: Vec<Drive>, sources: Vec<PlanSource>) -> Self {
        Self { drives, sources, remarks: Vec::new(), work, started: Mutex::default() }
    }

    /// Whether the work is a check of the data that an earlier run left on the drives.
    pub fn only_checks(&self) -> bool {
        matches!(self.work, Work::CheckAgain(_))
    }

    fn of_run(submission: Submission) -> Self {
        let Selection { matched, read_only_left_out, bays, pinned, .. } =
            submission.selection.clone();
        let sources = vec![submission.header.source.clone()];
        let mut remarks = display::annotation_lines(&submission.header.annotations);
        match submission.header.queue_options.priority {
            0 => {}
            priority => remarks.push(format!("Priority: {priority}")),
        }
        let work = Work::Run(Box::new(submission));
        let mut proposal = Self { remarks, ..Self::new(work, pinned, sources) };
        if matched > bays {
            proposal.remarks.push(format!(
                "{matched} drives match, and the run takes only the {bays} listed here, even if \
                 another comes free first."
            ));
        }
        if read_only_left_out > 0 {
            let drives = counted(read_only_left_out as usize, "matching read-only drive");
            proposal
                .remarks
                .push(format!("The plan does more than read, so it leaves out {drives}."));
        }
        proposal
    }
}

impl Submitter {
    /// Chooses the drives for `request`, and queues nothing.
    pub fn propose_run(&self, request: &RunRequest) -> Result<Proposal, Error> {
        let target = self.check_request(request)?;
        let selection = self.lab.fleet()?.select_now(&target)?;
        Ok(Proposal::of_run(self.prepare_submission(request, target, selection)?))
    }

    /// Finds the drives on which [`rerun`](Self::rerun) would run, and queues nothing.
    pub fn propose_rerun(&self, id: RunId) -> Result<Proposal, Error> {
        let run = self.run_to_repeat(id)?;
        if run.header.verified_run.is_some() {
            let drives = run.drives().cloned().collect();
            return Ok(Proposal::new(Work::CheckAgain(id), drives, vec![run.header.source]));
        }
        Ok(Proposal::of_run(self.prepare_rerun(run, Fleet::select_now)?))
    }
}

impl Operator {
    /// Finds the drives on which a night of a campaign would run now, and begins nothing.
    pub fn propose_night(&self, campaign: &str) -> Result<Proposal, Error> {
        let (pending, runs) = self.prepare_night(campaign)?;
        let (drives, sources) = drives_and_plans(&runs);
        let work = Work::Night { campaign: campaign.to_owned() };
        let remarks = pending.remarks(&*self.lab.fleet()?);
        Ok(Proposal { remarks, ..Proposal::new(work, drives, sources) })
    }

    fn prepare_night(&self, campaign: &str) -> Result<(PendingNight, Vec<Submission>), Error> {
        let mut pending = self.request_night(campaign)?;
        let runs = pending.prepare_runs(&self.lab.store).map_err(Error::FailedPrecondition)?;
        Ok((pending, runs))
    }

    fn start_proposed_night(&self, campaign: &str, proposal: &Proposal) -> Result<(), Error> {
        let (pending, runs) = self.prepare_night(campaign)?;
        let (drives, sources) = drives_and_plans(&runs);
        let listed: HashSet<_> = proposal.drives.iter().map(identity).collect();
        if let Some(drive) = drives.iter().find(|drive| !listed.contains(&identity(drive))) {
            return Err(changed(format!("the campaign now selects {} too", drive.address())));
        }
        if drives.len() != listed.len() {
            return Err(changed("the campaign no longer selects all of those drives".to_owned()));
        }

        let was_applied_again = || changed("the campaign has been applied again".to_owned());
        if sources != proposal.sources {
            return Err(was_applied_again());
        }
        let pending = Box::new(pending);
        let runs = Ok(runs);
        let night =
            self.lab.ask_campaigns(|reply| CampaignCommand::StartNight { pending, runs, reply })?;
        night.map(drop).ok_or_else(was_applied_again)
    }
}

/// Every run of a night has the same drives.
fn drives_and_plans(runs: &[Submission]) -> (Vec<Drive>, Vec<PlanSource>) {
    let drives = runs.first().map(|run| run.selection.pinned.clone()).unwrap_or_default();
    (drives, runs.iter().map(|run| run.header.source.clone()).collect())
}

fn identity(drive: &Drive) -> (&str, &str, &str) {
    (&drive.host, &drive.name, &drive.identity)
}

fn changed(what: String) -> Error {
    Error::FailedPrecondition(format!(
        "{what}, so nothing was queued. Start again, to see the drives as they are now"
    ))
}

impl Caller {
    /// Starts what `proposal` proposed, if the caller may, and its drives are still those listed.
    pub fn confirm(self, proposal: &Proposal) -> Result<Started, Error> {
        let submitter = self.clone().submitter()?;
        // The lock is held throughout, so that two clicks cannot both start the work.
        let mut started =
            proposal.started.lock().expect("no thread panics while it holds this lock");
        if let Some(started) = &*started {
            return Ok(started.clone());
        }

        let fleet = self.lab.fleet()?;
        if let Some(gone) = proposal.drives.iter().find(|drive| fleet.find_drive(drive).is_none()) {
            return Err(changed(format!("{} has been removed or replaced", gone.address())));
        }
        let result = match &proposal.work {
            Work::Run(submission) => {
                let mut submission = Submission::clone(submission);
                let header = &mut submission.header;
                // Changing a label is how someone takes a drive out of a pool.
                let matching = fleet.matching_drives(&header.target.select).unwrap_or_default();
                let matching: HashSet<_> = matching.into_iter().map(identity).collect();
                let mut listed = proposal.drives.iter();
                if let Some(drive) = listed.find(|drive| !matching.contains(&identity(drive))) {
                    return Err(changed(format!("{} no longer matches", drive.address())));
                }
                header.baseline_figures = self.lab.store.baseline_figures(&header.outline)?;
                let (Submitted::Queued(id) | Submitted::Repeated(id)) =
                    self.lab.enqueue(submission)?;
                Started::Run(id)
            }
            Work::CheckAgain(id) => Started::Run(submitter.rerun(*id)?),
            Work::Night { campaign } => {
                self.operator()?.start_proposed_night(campaign, proposal)?;
                Started::Night { campaign: campaign.clone() }
            }
        };
        Ok(started.insert(result).clone())
    }

    /// Works out what each plan of `proposal` would do to its drives, as `ssdrig check` does.
    pub fn forecast(&self, proposal: &Proposal) -> Result<Vec<Forecast>, Error> {
        let drives = &proposal.drives;
        let mut forecasts = Vec::new();
        for source in &proposal.sources {
            let mut plan = ssdrig_plan_compiler::compile_for(source, drives.len() as u32)?;
            plan.target = self.lab.store.target_of(&plan);
            // A check reads what an earlier run wrote, of which a plan alone knows nothing.
            let mut fittings = if proposal.only_checks() { Vec::new() } else { fit(&plan, drives) };
            self.add_trace_facts(&plan, &mut fittings)?;
            forecasts.push(Forecast { plan, fittings });
        }
        Ok(forecasts)
    }

    /// Tells each replay what its trace holds, which decides what the replay writes.
    fn add_trace_facts(&self, plan: &Plan, fittings: &mut [Fitting]) -> Result<(), Error> {
        for trace in plan.traces() {
            let facts = self.lab.store.library().read_facts(trace)?;
            for Fitting { drive, tasks: result, .. } in &mut *fittings {
                let Ok(tasks) = result else { continue };
                let mut replays = plan.steps.iter().zip(tasks).filter(|(_, task)| {
                    let replay = task.load().and_then(|load| load.options.replay.as_ref());
                    replay.is_some_and(|replay| replay.trace.key() == trace.key())
                });
                let fitted = replays.try_for_each(|(step, task)| {
                    task.fit_trace(facts, drive, step.skip_if_unsupported)
                });
                if let Err(halt) = fitted {
                    *result = Err(halt);
                }
            }
        }
        Ok(())
    }
}

/// Fits `plan` once for each kind of drive, because a large lab has many that are alike.
fn fit(plan: &Plan, drives: &[Drive]) -> Vec<Fitting> {
    if let Some(stripe_bytes) = plan.target.stripe_bytes {
        let set = StripeSet { members: drives, stripe_bytes };
        let drive = if set.check().is_ok() { set.to_drive() } else { drives[0].clone() };
        return vec![Fitting { drive, drive_count: 1, tasks: task::fit_stripe_set(plan, set) }];
    }

    let is_alike = |a: &Drive, b: &Drive| {
        (&a.model, a.medium, &a.bus, a.capacity_bytes, a.sector_bytes)
            == (&b.model, b.medium, &b.bus, b.capacity_bytes, b.sector_bytes)
            && (a.can_trim, &a.erase_support, a.cache) == (b.can_trim, &b.erase_support, b.cache)
    };
    let mut fittings: Vec<Fitting> = Vec::new();
    for (bay, drive) in (0..).zip(drives) {
        if let Some(fitting) = fittings.iter_mut().find(|known| is_alike(&known.drive, drive)) {
            fitting.drive_count += 1;
        } else {
            let tasks = task::fit(plan, drive, bay, drives.len() as u32);
            fittings.push(Fitting { drive: drive.clone(), drive_count: 1, tasks });
        }
    }
    fittings
}
