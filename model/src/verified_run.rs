//! What a run that `ssdrig verify` makes must know about the earlier run whose data it checks, and
//! how it finds that run's drives again. A *bay* is a drive's position in a run, and its *ledger*
//! says what the drive should hold.

use crate::drive::Drive;
use crate::event::{Halt, Outcome};
use crate::ids::{RunId, RunKey};
use crate::ledger::LedgerRecord;
use crate::plan::PlanSource;
use crate::text::counted;

/// All that is needed to check the data that an earlier run left on its drives.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VerifiedRun {
    pub id: RunId,
    pub key: RunKey,
    pub seed: u64,
    pub source: PlanSource,
    /// How many drives the earlier run had.
    pub bay_count: u32,
    /// What each bay of the later run checks. A striped volume counts as one bay.
    pub bays: Vec<VerifiedBay>,
}

/// One drive or striped volume of a [`VerifiedRun`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VerifiedBay {
    /// The bay's number in the earlier run.
    pub bay: u32,
    /// The drive, or the members of the volume that were last written, as the earlier run described
    /// them.
    pub drives: Vec<Drive>,
    pub ledger: LedgerRecord,
}

impl VerifiedRun {
    pub fn drives(&self) -> impl Iterator<Item = &Drive> {
        self.bays.iter().flat_map(|bay| &bay.drives)
    }

    /// Returns the plan of the later run. `stripe_bytes` is that of the earlier run's volume, and
    /// `sets` are the user's changes to the plan.
    pub fn plan_source(&self, stripe_bytes: Option<u64>, sets: Vec<String>) -> PlanSource {
        let mut text = format!(
            "name = \"verify\"\ndescription = \"Checks the data that run {} left.\"\n",
            self.id
        );
        if let Some(bytes) = stripe_bytes {
            let count = self.drives().count();
            text += &format!("\n[target]\ncount = {count}\nstripe = \"{bytes}B\"\n");
        }
        text += "\n[[step]]\ndo = \"verify\"\n";
        // Some drives read old data slowly.
        text += "\n[[report]]\nkind = \"cliff\"\ntitle = \"Read rate across the capacity\"\n";
        text += "steps = [\"verify\"]\n";
        PlanSource { sets, ..PlanSource::new("verify", &text) }
    }

    /// Finds each of the earlier run's drives among `candidates`, of which the first are preferred.
    pub fn find_drives(&self, candidates: &[&Drive]) -> Result<Vec<Drive>, Halt> {
        let mut found = Vec::new();
        for then in self.drives() {
            let mut same = candidates.iter().find(|now| now.identity == then.identity);
            // A loop device gets a new identity each time that it is attached. Whether it is the
            // same drive then shows in its data.
            if same.is_none() && then.has_passing_identity() {
                same = candidates.iter().find(|now| now.address() == then.address());
            }
            let Some(now) = same else {
                let reason = format!(
                    "the drive that run {} had as {} is not enrolled; enroll it where it is now, \
                     with --read-only or --overwrite. To check only some drives, or one that has a \
                     new identity, name them with --drive",
                    self.id,
                    then.address()
                );
                return Err(Halt::new(Outcome::Refused, reason));
            };
            found.push((*now).clone());
        }
        Ok(found)
    }

    /// Limits the check to the drives that the user has `named`, and returns them in the order of
    /// their bays. Drives that have new identities must stand for all the earlier ones, in order.
    pub fn keep_only(&mut self, named: Vec<Drive>) -> Result<Vec<Drive>, Halt> {
        for (index, drive) in named.iter().enumerate() {
            if named[..index].contains(drive) {
                let reason = format!("--drive {} is given twice", drive.address());
                return Err(Halt::new(Outcome::BadPlan, reason));
            }
        }

        let is_named = |then: &Drive| named.iter().any(|now| now.identity == then.identity);
        let mut named_bays = self.bays.clone();
        named_bays.retain(|bay| bay.drives.iter().all(is_named));
        if named_bays.iter().map(|bay| bay.drives.len()).sum::<usize>() == named.len() {
            self.bays = named_bays;
            return self.find_drives(&Vec::from_iter(&named));
        }

        let count = self.drives().count();
        if count == named.len() {
            return Ok(named);
        }
        let reason = format!(
            "run {} left data on {}, and these are not among them, or are not a whole volume; name \
             a drive for each, in the run's order",
            self.id,
            counted(count, "drive")
        );
        Err(Halt::new(Outcome::BadPlan, reason))
    }
}
