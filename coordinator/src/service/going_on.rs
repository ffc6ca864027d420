//! A submitter's operations that build on a run which has ended: checking the data that it left, and
//! resuming it.

use std::time::SystemTime;

use ssdrig_model::drive::{Drive, OutageKind};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::header::QueueOptions;
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::verified_run::VerifiedRun;
use ssdrig_proto::v1::VerifyRunRequest;

use super::access::Submitter;
use crate::error::Error;
use crate::fleet::{Fleet, Selection, Submission};
use crate::owner::{Command, Submitted};

impl Submitter {
    /// Queues a run that checks the data which an earlier run left, and returns its number. If the
    /// request is only for a check, returns the earlier run's number.
    pub fn verify(&self, request: VerifyRunRequest) -> Result<RunId, Error> {
        let store = &self.lab.store;
        let id = RunId(request.run);
        let run = store.run(id)?.ok_or_else(|| store.missing_run_error(id))?;
        let mut verified = run.to_verified_run().map_err(to_error)?;

        if request.check_only {
            let is_named = |drive: &&Drive| {
                request.drives.is_empty() || request.drives.contains(&drive.address())
            };
            for bay in &verified.bays {
                self.refuse_if_overwritten(
                    id,
                    bay.drives.iter().filter(is_named),
                    bay.ledger.started,
                )?;
            }
            return Ok(id);
        }

        let drives = find_drives(&*self.lab.fleet()?, &mut verified, &request.drives)?;
        let mut now = drives.iter();
        for bay in &verified.bays {
            let in_both_identities = bay.drives.iter().chain(now.by_ref().take(bay.drives.len()));
            self.refuse_if_overwritten(id, in_both_identities, bay.ledger.started)?;
        }

        let source = verified.plan_source(run.header.target.stripe_bytes, request.sets);
        let target = self.lab.check_plan(&source)?;
        let selection = Selection::pinned_to(drives, &target)?;
        let queue_options =
            QueueOptions { submitter: Some(self.name.clone()), ..QueueOptions::default() };
        let mut submission = Submission::prepare(store, source, target, selection, queue_options)?;
        submission.header.target.select = run.header.target.select;
        submission.header.annotations.tags = run.header.annotations.tags;
        submission.header.verified_run = Some(Box::new(verified));
        match self.lab.enqueue(submission)? {
            Submitted::Queued(new_id) | Submitted::Repeated(new_id) => Ok(new_id),
        }
    }

    /// Queues the interrupted parts of the run `id` again, unless the request is only for a check.
    /// Only an operator may resume a run that someone else submitted.
    pub fn resume(&self, id: RunId, check_only: bool) -> Result<(), Error> {
        self.check_may_change(id, "resume")?;
        let store = &self.lab.store;
        let last_page = store.last_event_page(id)?;
        let run = store.run(id)?.ok_or_else(|| store.missing_run_error(id))?;
        let parts = run.resumable_parts().map_err(to_error)?;

        for bay in parts.iter().flat_map(|part| run.header.bays_of(*part)) {
            if let Some(ledger) = run.ledgers.get(&run.bay_with_rows(bay)) {
                self.refuse_if_overwritten(id, run.drive_in(bay).into_iter(), ledger.started)?;
            }
        }
        if check_only {
            return Ok(());
        }

        refuse_if_drives_are_gone(&*self.lab.fleet()?, &run, &parts)?;
        store.check_free_space()?;
        store.while_nothing_is_pruned(|| {
            let open = Box::new(store.read_for_fleet(id)?);
            let who = self.name.clone();
            self.lab.owner()?.request(|reply| Command::Resume {
                who,
                open,
                parts,
                last_page,
                reply,
            })
        })?
    }

    /// Fails if any run but `id` has written to one of `drives`, after run `id` `began` its data.
    fn refuse_if_overwritten<'a>(
        &self,
        id: RunId,
        drives: impl Iterator<Item = &'a Drive>,
        began: Option<SystemTime>,
    ) -> Result<(), Error> {
        let Some(began) = began else { return Ok(()) };
        for drive in drives {
            if let Some(later) = self.lab.store.find_later_writer(drive, id, began)? {
                return Err(Error::Refused(format!(
                    "run {later} has written to {} since run {id} did, so the drive no longer holds \
                     that run's data. That says nothing against the drive",
                    drive.address()
                )));
            }
        }
        Ok(())
    }
}

/// Returns where the drives of `verified` are now. Those are the drives at `addresses`, if there are
/// any.
fn find_drives(
    fleet: &Fleet,
    verified: &mut VerifiedRun,
    addresses: &[String],
) -> Result<Vec<Drive>, Error> {
    let mut candidates: Vec<&Drive> = fleet.all_drives().collect();
    if addresses.is_empty() {
        // A host still lists a drive that has been pulled out of it, until it is unenrolled.
        candidates.sort_by_key(|drive| {
            let is_missing =
                drive.outage.as_ref().is_some_and(|outage| outage.kind == OutageKind::Missing);
            (is_missing, !fleet.is_online(&drive.host))
        });
        return verified.find_drives(&candidates).map_err(to_error);
    }

    let mut named: Vec<Drive> = Vec::new();
    for address in addresses {
        let Some(drive) = candidates.iter().find(|drive| drive.address() == *address) else {
            return Err(Error::NotFound(format!(
                "the lab has no drive `{address}`; `ssdrig drives` lists them, as HOST/DRIVE"
            )));
        };
        named.push((*drive).clone());
    }
    verified.keep_only(named).map_err(to_error)
}

fn refuse_if_drives_are_gone(fleet: &Fleet, run: &Run, parts: &[u32]) -> Result<(), Error> {
    for drive in parts.iter().flat_map(|part| &run.parts[*part as usize].drives) {
        if fleet.find_drive(drive).is_none() {
            return Err(Error::Refused(format!(
                "run {} can go on only where it ran, and the lab no longer has its drive as {}",
                run.header.id,
                drive.address()
            )));
        }
    }
    Ok(())
}

fn to_error(halt: Halt) -> Error {
    match halt.outcome {
        Outcome::BadPlan => Error::Invalid(halt.reason),
        Outcome::Refused => Error::Refused(halt.reason),
        _ => Error::FailedPrecondition(halt.reason),
    }
}
