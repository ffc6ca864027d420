//! The slow work that another thread does before it sends a command to the owner, which is the one
//! thread that changes the lab's queue. The work is compiling plans, and reading baselines and runs
//! from the store.

use std::io;
use std::time::SystemTime;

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

fn random_run_key() -> io::Result<RunKey> {
    let mut key = RunKey([0; 16]);
    getrandom::fill(&mut key.0).map_err(io::Error::other)?;
    Ok(key)
}

impl PendingNight {
    /// Prepares a run for each plan of this night (one scheduled execution of a campaign), or says
    /// why the night can have no runs.
    pub fn prepare_runs(&self, store: &Store) -> Result<Vec<Submission>, String> {
        let drives = self.drives.clone()?;
        let mut runs = Vec::new();
        for plan in &self.plans {
            runs.push(self.prepare_run(store, plan, &drives).map_err(|error| error.to_string())?);
        }
        Ok(runs)
    }

    fn prepare_run(
        &self,
        store: &Store,
        plan: &v1::PlanSource,
        drives: &[Drive],
    ) -> Result<Submission, Error> {
        let source = PlanSource::try_from(plan.clone())?;
        let target = self.override_target(ssdrig_plan_compiler::compile(&source)?.target);
        let selection = Selection::pinned_to(drives.to_vec(), &target).map_err(Error::Invalid)?;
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
