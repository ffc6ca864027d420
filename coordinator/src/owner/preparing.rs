//! The slow work that a command's sender does first, on its own thread: compiling plans and reading runs.

use std::time::SystemTime;

use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::plan::{Plan, PlanSource, Target};
use ssdrig_model::run::{Header, MAX_ROWS, Terms};
use ssdrig_proto::v1::Night;

use crate::Error;
use crate::campaign::{Proposal, Tally};
use crate::fleet::{Selection, Submission};
use crate::service::random;
use crate::store::Store;

impl Submission {
    /// Compiles the plan for its drives, and reads its baselines. The owner gives it its number and its time.
    pub fn prepare(
        store: &Store,
        source: PlanSource,
        target: Target,
        selection: Selection,
        terms: Terms,
    ) -> Result<Self, Error> {
        let (key, bays) = (RunKey(random()?), selection.bays);
        let plan = Plan { target, ..ssdrig_plan_compiler::compile_for(&source, bays)? };
        if bays as usize * plan.steps.len() > MAX_ROWS {
            return Err(Error::Invalid(format!(
                "a run has at most {MAX_ROWS} rows; use fewer drives"
            )));
        }
        let header = Header::new(RunId(0), key, SystemTime::UNIX_EPOCH, source, &plan, bays);
        let references = store.references(&header.outline)?;
        Ok(Self { header: Header { terms, references, ..header }, selection })
    }
}

impl Proposal {
    /// The night's runs, or why it can have none.
    pub fn prepare_runs(&self, store: &Store) -> Result<Vec<Submission>, String> {
        let drives = self.drives.clone()?;
        let prepare = |plan: &ssdrig_proto::v1::PlanSource| {
            let source = PlanSource::try_from(plan.clone())?;
            let target = self.target(ssdrig_plan_compiler::compile(&source)?.target);
            let selection = Selection::of(drives.clone(), &target).map_err(Error::Invalid)?;
            Submission::prepare(store, source, target, selection, self.terms())
        };
        self.plans.iter().map(prepare).collect::<Result<_, _>>().map_err(|error| error.to_string())
    }
}

impl Tally {
    pub fn of(store: &Store, night: &Night) -> Result<Self, Error> {
        let mut tally = Self::default();
        for id in night.runs.iter().copied().map(RunId) {
            match store.run(id)? {
                Some(run) => tally.add(&run),
                None => tally.add_missing(id),
            }
        }
        Ok(tally)
    }
}
