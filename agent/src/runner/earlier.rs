//! Prepares the check of the data that an earlier run, or an earlier attempt, left on a bay. A *bay*
//! is one drive or striped volume of a run, and its *ledger* says what each address must hold.
//!
//! Nothing here reads or writes a drive's data. [`real`](super::real) does the check.

use ssdrig_model::drive::{Drive, StripeSet};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunKey;
use ssdrig_model::ledger::LedgerRecord;
use ssdrig_model::note::Note;
use ssdrig_model::session::AttemptStart;
use ssdrig_model::task::{Task, fit, fit_stripe_set};
use ssdrig_model::verified_run::{VerifiedBay, VerifiedRun};

use super::PreparedBay;
use super::progress::BayProgress;
use crate::engine::{WorkerSeed, regenerate_changes};
use crate::guard::{self, Claim};
use crate::inventory::TakenDrive;
use crate::ledger::{Interruption, Ledger};
use crate::stop::Stop;

/// What has come before a part (one agent's share of a run) on its drives.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Precedent<'a> {
    /// Nothing that matters. The part is the first attempt at an ordinary run.
    None,
    /// The part is a later attempt at the run of this header.
    Attempt(&'a Header, &'a AttemptStart),
    /// The part checks the data of this run.
    Run(&'a VerifiedRun),
}

/// Why a bay needs to know what was left on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    /// The run's one step checks the data.
    Verify,
    /// The data is checked, and then the run goes on with it.
    Resume,
    /// The data is checked, and then the run starts again and overwrites it.
    Retry,
}

/// What an earlier run or attempt left on one bay.
#[derive(Debug)]
pub(super) struct EarlierData {
    pub purpose: Purpose,
    /// The earlier ledger, whose table is empty until [`rebuild_table`](Self::rebuild_table).
    pub ledger: Ledger,
    /// The earlier steps, as they were fitted to the bay.
    pub tasks: Vec<Task>,
    seed: u64,
    bay_number: u32,
    /// Whether some program other than ssdrig is known to have written to a drive since.
    pub was_written_from_outside: bool,
    /// Whether the drives have the identities that they had then. A user may name others.
    pub is_on_same_drives: bool,
}

impl<'a> Precedent<'a> {
    /// Returns the precedent of an attempt that has this `start`, at the run of `header`.
    pub fn of(header: &'a Header, start: &'a AttemptStart) -> Self {
        match &header.verified_run {
            Some(verified) => Self::Run(verified),
            None => Self::Attempt(header, start),
        }
    }

    /// Returns the key of the run whose hold does not keep this part off a drive.
    pub(super) fn holder(self) -> Option<RunKey> {
        match self {
            Self::None => None,
            Self::Attempt(header, _) => Some(header.key),
            Self::Run(verified) => Some(verified.key),
        }
    }

    /// Tells `bay` what was left on its drives, which `members` describes. Refuses a bay that needs
    /// that data, if another run has since written there.
    pub(super) fn apply_to(
        self,
        bay: &mut PreparedBay<TakenDrive>,
        members: &[Drive],
    ) -> Result<(), Halt> {
        match self {
            Self::None => Ok(()),
            Self::Attempt(header, start) => {
                prepare_later_attempt(bay, header, start)?;
                inherit_doubts(&mut bay.progress, start);
                Ok(())
            }
            Self::Run(verified) => prepare_verify(bay, verified, members),
        }
    }
}

fn prepare_later_attempt(
    bay: &mut PreparedBay<TakenDrive>,
    header: &Header,
    start: &AttemptStart,
) -> Result<(), Halt> {
    let bay_number = bay.progress.bay_number;
    let mut groups = header.outline.stream_groups();
    let resumed_streams = groups.find(|streams| start.resumes && streams.start == start.first_step);
    let Some(record) = start.ledgers.get(&bay_number) else {
        // A drive that is only read has no ledger.
        if let Some(streams) = resumed_streams {
            bay.progress.resume_at(streams, &LedgerRecord::default());
        }
        return Ok(());
    };
    if !start.resumes && !record.has_data_to_check() {
        return Ok(());
    }

    let purpose = if start.resumes { Purpose::Resume } else { Purpose::Retry };
    let tasks = bay.progress.tasks.clone();
    match EarlierData::restore(bay, purpose, record, tasks, header.seed, bay_number) {
        Ok(earlier) => bay.earlier = Some(earlier),
        Err(cause) if start.resumes => return Err(cannot_resume(&bay.progress.drive, &cause)),
        Err(cause) => {
            bay.progress.add_note_from(start.first_step, Note::earlier_attempt_unchecked(&cause));
        }
    }

    if let Some(streams) = resumed_streams {
        bay.progress.resume_at(streams, record);
    }
    Ok(())
}

/// Keeps a bay from passing if the steps of its earlier attempts already do.
fn inherit_doubts(progress: &mut BayProgress, start: &AttemptStart) {
    if start.bays_with_missed_cuts.contains(&progress.bay_number) {
        progress.give_up_power_cuts(start.first_step, "an earlier attempt missed a cut");
    }
    if start.bays_with_paused_steps.contains(&progress.bay_number) {
        progress.make_inconclusive(&progress.pause_reason());
    }
}

/// Returns the refusal to go on with a run on `drive`. `cause` is worded to follow "because".
pub(super) fn cannot_resume(drive: &Drive, cause: &str) -> Halt {
    let reason = format!(
        "the run cannot go on with {}, because {cause}; start the plan again",
        drive.address()
    );
    Halt::new(Outcome::Refused, reason)
}

/// Returns the refusal to check the data of `verified` on `drive`. `cause` follows "because".
pub(super) fn cannot_verify(verified: &VerifiedRun, drive: &Drive, cause: &str) -> Halt {
    let id = verified.id;
    let address = drive.address();
    let reason = format!(
        "the data of run {id} cannot be checked on {address}, because {cause}. That says nothing \
         against the drive"
    );
    Halt::new(Outcome::Refused, reason)
}

fn prepare_verify(
    bay: &mut PreparedBay<TakenDrive>,
    verified: &VerifiedRun,
    members: &[Drive],
) -> Result<(), Halt> {
    let drive = bay.progress.drive.clone();
    let refuse = |cause: &str| cannot_verify(verified, &drive, cause);
    let Some(then) = verified.bays.get(bay.progress.bay_number as usize) else {
        return Err(refuse("that run had fewer drives"));
    };
    let is_one_check = matches!(&bay.progress.tasks[..],
        [task] if !task.changes_data() && task.load().is_some_and(|load| load.options.verifies));
    if !is_one_check {
        return Err(Halt::new(
            Outcome::BadPlan,
            "`ssdrig verify` has one step, which must only verify",
        ));
    }
    let has_same_shape = |(now, then): (&Drive, &Drive)| {
        !now.is_simulated()
            && (now.capacity_bytes, now.sector_bytes) == (then.capacity_bytes, then.sector_bytes)
    };
    if !members.iter().zip(&then.drives).all(has_same_shape) {
        return Err(refuse(
            "its size or its sector size is not that of the drive which was written",
        ));
    }

    let tasks = fit_earlier_plan(verified, then)?;
    let mut earlier =
        EarlierData::restore(bay, Purpose::Verify, &then.ledger, tasks, verified.seed, then.bay)
            .map_err(|cause| refuse(&cause))?;
    earlier.is_on_same_drives =
        members.iter().zip(&then.drives).all(|(now, then)| now.identity == then.identity);
    if earlier.was_written_from_outside {
        bay.progress.add_note_from(0, Note::written_from_outside());
    }
    bay.earlier = Some(earlier);
    Ok(())
}

/// Returns the steps of the `verified` run, as they were fitted to one `bay`.
fn fit_earlier_plan(verified: &VerifiedRun, bay: &VerifiedBay) -> Result<Vec<Task>, Halt> {
    let plan = ssdrig_plan_compiler::compile_for(&verified.source, verified.bay_count);
    let plan = plan.map_err(|error| {
        let problem = &error.problems[0].complaint;
        let reason = format!("the plan of run {} cannot be read here: {problem}", verified.id);
        Halt::new(Outcome::BadPlan, reason)
    })?;
    match plan.target.stripe_bytes {
        Some(stripe_bytes) => {
            fit_stripe_set(&plan, StripeSet { members: &bay.drives, stripe_bytes })
        }
        None => fit(&plan, &bay.drives[0], bay.bay, verified.bay_count),
    }
}

impl EarlierData {
    /// Restores the ledger of `record`. The error is worded to follow "because".
    fn restore(
        bay: &PreparedBay<TakenDrive>,
        purpose: Purpose,
        record: &LedgerRecord,
        tasks: Vec<Task>,
        seed: u64,
        bay_number: u32,
    ) -> Result<Self, String> {
        if !record.is_whole() {
            return Err("the record of its last writes never arrived".to_owned());
        }
        let claims: Vec<&Claim> = bay.drives.all().iter().filter_map(TakenDrive::claim).collect();
        for writers in claims.iter().flat_map(|claim| claim.writers()) {
            if let Some(run) = writers.first_after(&record.head)? {
                return Err(format!("{run} has written to the drive since"));
            }
        }

        let attachment = guard::attachment(&claims);
        let interruption = if !attachment.is_empty() && attachment == record.head.attachment {
            Interruption::PowerKept
        } else {
            Interruption::PowerMayHaveBeenCut
        };
        let ledger = Ledger::restore(bay.ledger.setup(), record, &tasks, interruption)
            .ok_or("the record of its writes does not match its plan")?;
        Ok(Self {
            purpose,
            ledger,
            tasks,
            seed,
            bay_number,
            was_written_from_outside: guard::was_written_since(&claims, record),
            is_on_same_drives: true,
        })
    }

    /// Returns the memory that the ledger's table will take.
    pub fn table_bytes(&self) -> u64 {
        self.ledger.restored_table_bytes(&self.tasks)
    }

    /// Fills the ledger's table, by generating the addresses of the earlier writes again.
    pub fn rebuild_table(&mut self, stop: &Stop) -> Result<(), Halt> {
        self.ledger.allocate_restored_table(&self.tasks);
        for (task, mut rebuilder) in self.ledger.rebuilders(&self.tasks) {
            let seed = WorkerSeed {
                seed: self.seed,
                bay: self.bay_number,
                step: rebuilder.layer().step,
                worker: rebuilder.worker as u32,
                trial: 0,
            };
            regenerate_changes(&task, seed, &mut rebuilder, stop)?;
            if !rebuilder.is_faithful() {
                let reason = "the earlier writes cannot be checked, because this version of ssdrig \
                              does not generate the same addresses as the one that made them";
                return Err(Halt::new(Outcome::Unproven, reason));
            }
        }
        Ok(())
    }
}
