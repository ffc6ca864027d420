//! The slow work that another thread does before it sends a command to the owner, which is the one
//! thread that changes the lab's queue. The work is compiling plans, and reading baselines and runs
//! from the store.

use std::io;
use std::time::SystemTime;

use ssdrig_import::trace::TraceOp;
use ssdrig_model::drive::Drive;
use ssdrig_model::header::{Header, QueueOptions};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{Plan, PlanSource, Target};
use ssdrig_model::run::MAX_ROWS;
use ssdrig_proto::v1::{self, Night};

use crate::Error;
use crate::campaign::{NightResults, PendingNight};
use crate::fleet::{Selection, Submission};
use crate::store::Store;

impl Submission {
    /// Compiles a plan for the selected drives, and reads the baselines that its gates
    /// (pass-or-fail limits) compare with. The run's id and submission time are placeholders, which
    /// the owner replaces.
    pub fn prepare(
        store: &Store,
        source: PlanSource,
        target: Target,
        selection: Selection,
        queue_options: QueueOptions,
    ) -> Result<Self, Error> {
        let key = random_run_key()?;
        let bays = selection.bays;
        let plan = Plan { target, ..ssdrig_plan_compiler::compile_for(&source, bays)? };
        let steps = plan.steps.len();
        if bays as usize * steps > MAX_ROWS {
            return Err(Error::Invalid(format!(
                "{steps} steps on {bays} drives make more than the {MAX_ROWS} rows that a run can \
                 have; use fewer drives"
            )));
        }

        let header = Header::new(RunId(0), key, SystemTime::UNIX_EPOCH, source, &plan, bays);
        let baseline_figures = store.baseline_figures(&header.outline)?;
        Ok(Self { header: Header { queue_options, baseline_figures, ..header }, selection })
    }
}

impl Store {
    /// Returns the `[target]` of `plan`, which also says whether the plan only reads.
    pub(crate) fn target_of(&self, plan: &Plan) -> Target {
        // A trace that cannot be read counts as writing. The search ends at the first request that
        // is not a read, so most traces take no time.
        let only_has_reads = |trace| {
            let Ok(mut requests) = self.library().open(trace) else { return false };
            requests.all(|request| request.is_ok_and(|request| request.op == TraceOp::Read))
        };
        let only_reads = plan.steps.iter().all(|step| step.changes().is_empty())
            && plan.traces().into_iter().all(only_has_reads);
        Target { only_reads, ..plan.target.clone() }
    }
}

fn random_run_key() -> io::Result<RunKey> {
    let mut key = RunKey([0; 16]);
    getrandom::fill(&mut key.0).map_err(io::Error::other)?;
    Ok(key)
}

impl PendingNight {
    /// Prepares a run for each plan of this night (one scheduled execution of a campaign), or says
    /// why the night can have no runs.
    pub fn prepare_runs(&mut self, store: &Store) -> Result<Vec<Submission>, String> {
        let mut plans = Vec::new();
        for plan in &self.plans {
            plans.push(self.compile_plan(store, plan).map_err(|error| error.to_string())?);
        }
        // A drive must pass every plan, so one plan that writes keeps read-only drives out of all.
        if plans.iter().any(|(_, target)| !target.only_reads) {
            self.remove_read_only_drives();
        }

        let drives = self.drives.clone()?;
        let mut runs = Vec::new();
        for (source, target) in plans {
            let run = self.prepare_run(store, source, target, &drives);
            runs.push(run.map_err(|error| error.to_string())?);
        }
        Ok(runs)
    }

    fn compile_plan(
        &self,
        store: &Store,
        plan: &v1::PlanSource,
    ) -> Result<(PlanSource, Target), Error> {
        let source = PlanSource::try_from(plan.clone())?;
        let target = store.target_of(&ssdrig_plan_compiler::compile(&source)?);
        Ok((source, self.override_target(target)))
    }

    fn prepare_run(
        &self,
        store: &Store,
        source: PlanSource,
        target: Target,
        drives: &[Drive],
    ) -> Result<Submission, Error> {
        let selection = Selection::pinned_to(drives.to_vec(), &target)?;
        Submission::prepare(store, source, target, selection, self.queue_options())
    }
}

impl NightResults {
    /// Reads a night's runs from the store, and adds up their results.
    pub fn read(store: &Store, night: &Night) -> Result<Self, Error> {
        let mut results = Self::default();
        for id in night.runs.iter().copied().map(RunId) {
            match store.run(id)? {
                Some(run) => results.add_run(&run),
                None => results.add_pruned_run(id),
            }
        }
        Ok(results)
    }
}
