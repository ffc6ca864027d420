//! The drives of one bay. A *bay* is what a run tests as one target: a single drive, or a striped
//! volume. This file says how a check, an erase, a write cache setting and a failure apply to the
//! members of a volume.

use std::convert::Infallible;
use std::time::Duration;

use ssdrig_model::drive::EraseMethod;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::note::Note;
use ssdrig_model::task::Task;
use ssdrig_model::verification::{MAX_LISTED, Verification};

use super::control::DriveControl;
use super::erase::{EraseOutcome, erase_drive};
use super::health::HealthMonitor;
use super::write_cache::WriteCacheState;
use crate::device::StripeMap;
use crate::engine::{JobEnd, JobResult};

/// The drives of one bay. `M` is a handle on one drive. A single drive counts as member 0.
#[derive(Debug)]
pub(super) enum BayDrives<M> {
    Single(M),
    Striped(StripedVolume<M>),
}

/// Drives that are tested as one RAID-0 volume.
#[derive(Debug)]
pub(super) struct StripedVolume<M> {
    members: Vec<M>,
    stripe_bytes: u64,
    /// How many members, from the first, make up the volume in the current step. A plan can vary
    /// this number from step to step, by listing several values of `bays` in a step's matrix.
    working_count: usize,
}

/// One drive while the run is using it. Dropping it restores the drive's write cache.
pub(super) struct OpenDrive<D: DriveControl> {
    /// The drive's number in the run. Each member of a volume has its own.
    pub drive_number: u32,
    pub control: D,
    write_cache: WriteCacheState,
}

/// Why a step ended early outside the engine, and on which member.
pub(super) struct MemberError {
    pub end: JobEnd,
    pub member: usize,
}

impl MemberError {
    /// Returns the error for a stop that no member caused. A stop quarantines no drive, so the
    /// member that it names does not matter.
    pub fn stopped(halt: Halt) -> Self {
        Self { end: JobEnd::Stopped(halt), member: 0 }
    }
}

impl<M> StripedVolume<M> {
    pub fn new(members: Vec<M>, stripe_bytes: u64) -> Self {
        Self { working_count: members.len(), members, stripe_bytes }
    }
}

impl<M> BayDrives<M> {
    /// Returns every drive of the bay. There is at least one.
    pub fn all(&self) -> &[M] {
        match self {
            Self::Single(drive) => std::slice::from_ref(drive),
            Self::Striped(volume) => &volume.members,
        }
    }

    pub fn all_mut(&mut self) -> &mut [M] {
        match self {
            Self::Single(drive) => std::slice::from_mut(drive),
            Self::Striped(volume) => &mut volume.members,
        }
    }

    /// Returns the drives that work in the current step.
    pub fn working(&self) -> &[M] {
        match self {
            Self::Single(drive) => std::slice::from_ref(drive),
            Self::Striped(volume) => &volume.members[..volume.working_count],
        }
    }

    /// Returns the same drives as [`working`](Self::working), mutably.
    pub fn working_mut(&mut self) -> &mut [M] {
        match self {
            Self::Single(drive) => std::slice::from_mut(drive),
            Self::Striped(volume) => &mut volume.members[..volume.working_count],
        }
    }

    /// Makes a volume stripe over its first `count` members. A single drive is not affected.
    pub fn set_working_count(&mut self, count: usize) {
        if let Self::Striped(volume) = self {
            volume.working_count = count;
        }
    }

    /// Replaces each handle with what `convert` makes of it.
    pub fn map<N>(self, mut convert: impl FnMut(M) -> N) -> BayDrives<N> {
        let Ok(converted) = self.try_map(|member| Ok::<N, Infallible>(convert(member)));
        converted
    }

    /// Replaces each handle, in order, with what `convert` makes of it. Stops at the first error.
    pub fn try_map<N, E>(
        self,
        mut convert: impl FnMut(M) -> Result<N, E>,
    ) -> Result<BayDrives<N>, E> {
        match self {
            Self::Single(drive) => Ok(BayDrives::Single(convert(drive)?)),
            Self::Striped(StripedVolume { members, stripe_bytes, working_count }) => {
                let members = members.into_iter().map(convert).collect::<Result<_, _>>()?;
                Ok(BayDrives::Striped(StripedVolume { members, stripe_bytes, working_count }))
            }
        }
    }
}

impl<D: DriveControl> BayDrives<D> {
    /// Numbers the drives from `first_number`, and checks that each accepts the write cache
    /// settings that `tasks` ask for.
    pub fn open(self, first_number: u32, tasks: &[Task]) -> Result<BayDrives<OpenDrive<D>>, Halt> {
        let mut next_number = first_number;
        self.try_map(|control| {
            let drive_number = next_number;
            next_number += 1;
            let write_cache = WriteCacheState::try_settings(&control, tasks)?;
            Ok(OpenDrive { drive_number, control, write_cache })
        })
    }
}

impl<D: DriveControl> BayDrives<OpenDrive<D>> {
    /// Returns the time since the run started on this bay. The members of a volume share one clock.
    pub fn now(&self) -> Duration {
        self.all()[0].control.now()
    }

    /// Returns how the current step's addresses map to the members, or `None` for a single drive.
    pub fn stripe_map(&self) -> Option<StripeMap> {
        let Self::Striped(volume) = self else { return None };
        let names = self.working().iter().map(|member| member.control.name().to_owned());
        Some(StripeMap { stripe_bytes: volume.stripe_bytes, member_names: names.collect() })
    }

    /// Readies each working drive for `task`. Returns whether the write cache is on, if every one
    /// of those drives says the same.
    pub fn prepare_for(&mut self, task: &Task) -> Result<Option<bool>, MemberError> {
        let mut settings = Vec::new();
        for (member, drive) in self.working_mut().iter_mut().enumerate() {
            settings.push(drive.prepare_for(task).map_err(|end| MemberError { end, member })?);
        }

        let all_agree = settings.iter().all(|setting| *setting == settings[0]);
        Ok(if all_agree { settings[0] } else { None })
    }

    /// Erases the working drives one after another, and stops at the first that refuses or fails.
    ///
    /// `on_progress` is called while an erase runs, with the share of the whole that is done. It
    /// returns why the run must stop, if it must.
    pub fn erase(
        &self,
        method: EraseMethod,
        timeout: Option<Duration>,
        health: &HealthMonitor,
        mut on_progress: impl FnMut(f64) -> Option<Halt>,
    ) -> Result<EraseOutcome, MemberError> {
        let _polling_paused = health.pause_polling();
        let working = self.working();

        let mut outcome = EraseOutcome::Erased;
        for (member, drive) in working.iter().enumerate() {
            let on_member_progress =
                |share_done: f64| on_progress((member as f64 + share_done) / working.len() as f64);
            match erase_drive(&drive.control, method, timeout, on_member_progress) {
                Ok(EraseOutcome::Erased) => {}
                Ok(EraseOutcome::LeftToEngine) => outcome = EraseOutcome::LeftToEngine,
                Ok(refused @ EraseOutcome::Refused(_)) => return Ok(refused),
                Err(end) => return Err(MemberError { end, member }),
            }
        }
        Ok(outcome)
    }

    /// Returns the warning for a step in which any working drive was hot or throttled.
    pub fn heat_note(&self, health: &HealthMonitor) -> Option<Note> {
        let mut last_note = None;
        // The loop visits every member, because `take_heat_note` also clears the member's record of
        // heat for the next step.
        for drive in self.working() {
            if let Some(note) = health.take_heat_note(drive.drive_number, &drive.control) {
                last_note = Some(note);
            }
        }
        last_note
    }

    /// Returns the members to quarantine if `result` is a failure. Those are the members that
    /// failed an I/O or hold bad data. If nothing points to any member, every working member is
    /// blamed.
    pub fn members_to_blame(&self, result: &JobResult) -> Vec<usize> {
        let mut suspects = result.failed_members.clone();
        if let Some(verification) = &result.measurement.verification
            && let Some(map) = self.stripe_map()
        {
            suspects.extend(members_with_bad_data(&map, verification));
        }

        let working = 0..self.working().len();
        working.filter(|member| suspects.is_empty() || suspects.contains(member)).collect()
    }
}

/// Returns the members that hold any address at which `verification` found the wrong data.
fn members_with_bad_data(map: &StripeMap, verification: &Verification) -> Vec<usize> {
    let mut members = Vec::new();
    for (_, flaws) in verification.flaws() {
        for flaw in &flaws.listed {
            members.extend(map.members_under(flaw.range.clone()));
        }
        // At most `MAX_LISTED` flaws (ranges of wrong data) are listed. A full list may have
        // left some out, and those could be on any member.
        if flaws.listed.len() == MAX_LISTED {
            members.extend(map.members_under(0..u64::MAX));
        }
    }
    members
}

impl<D: DriveControl> OpenDrive<D> {
    /// Proves the drive's identity again, and sets its write cache for `task`. Returns whether the
    /// cache is on, if the task moves data and the drive says.
    fn prepare_for(&mut self, task: &Task) -> Result<Option<bool>, JobEnd> {
        let rig_failed = |reason: String| JobEnd::Stopped(Halt::new(Outcome::RigFailed, reason));

        self.control
            .confirm_identity()
            .map_err(|why| JobEnd::DriveFailed(Note::drive_lost(&why)))?;
        if task.changes_data() {
            self.control.confirm_writable().map_err(rig_failed)?;
        }

        // Only a step that reads or writes sets the cache. Turning the cache off flushes it, which
        // no other step may do as a side effect.
        if task.load().is_none() {
            return Ok(None);
        }
        self.write_cache.set(&self.control, task.write_cache).map_err(|why| {
            let name = self.control.name();
            rig_failed(format!("the write cache of drive {name} could not be set: {why}"))
        })
    }
}

impl<D: DriveControl> Drop for OpenDrive<D> {
    fn drop(&mut self) {
        self.write_cache.restore(&self.control);
    }
}
