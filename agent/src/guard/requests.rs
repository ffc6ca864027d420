//! What people can ask of an enrolled drive outside a run: its health, a change to its labels, and
//! the end of its quarantine.
//!
//! These requests can also come from another machine of the lab. This module has all the rules that
//! then apply. None of the requests changes what the enrolment permits.

use ssdrig_model::event::Halt;
use ssdrig_model::health::Health;
use ssdrig_model::labels::{LabelChange, Labels};

use super::records::Quarantine;
use super::{Enrolments, refused, rig_failed, usage_error};
use crate::config::AgentConfig;

/// Where a request comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A command on this machine, whose user could as well edit the enrolment.
    Local,
    /// The coordinator, on behalf of someone who cannot see this machine.
    Remote,
}

/// A quarantine, or the hold of a verifiable run, that has just been ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Released {
    /// Why runs were kept off the drive, worded to fit inside a longer message.
    pub reason: String,
    pub was_holding: bool,
}

impl From<Quarantine> for Released {
    fn from(quarantine: Quarantine) -> Self {
        Self { was_holding: quarantine.holder().is_some(), reason: quarantine.reason }
    }
}

impl Enrolments {
    /// Reads the health of the drive of this `name`, even if a run holds the drive.
    pub fn health(&self, name: &str, origin: Origin) -> Result<Health, Halt> {
        let enrolment = self.get(name).map_err(usage_error)?;
        let records = self.records(name);

        // The health is not read during an erase, because the command could interrupt the erase.
        let _erase_delay = records.delay_erases().map_err(rig_failed)?;
        if records.is_being_erased() {
            return Ok(Health::unknown("it is being erased"));
        }
        // Someone at the machine may need the health to find out what became of the erase.
        if origin == Origin::Remote && records.has_unfinished_erase() {
            return Ok(Health::unknown("it may still be erasing"));
        }
        Ok(enrolment.health())
    }

    /// Changes a drive's labels, and returns the old labels and the new. A run that has the drive
    /// goes on with the old ones.
    pub fn label(
        &self,
        name: &str,
        change: &LabelChange,
        origin: Origin,
    ) -> Result<(Labels, Labels), Halt> {
        let records = self.records(name);
        let _edit_lock = records.lock_for_edit().map_err(rig_failed)?;
        let mut enrolment = self.get(name).map_err(usage_error)?;
        let old = enrolment.labels.clone();
        let new = change
            .apply_to(&old)
            .map_err(|complaint| usage_error(format!("drive {name}: {complaint}")))?;

        if new != old {
            if origin == Origin::Remote {
                self.check_labels_may_change_remotely(name, &old, &new)?;
            }
            enrolment.labels = new.clone();
            enrolment.save(&records).map_err(rig_failed)?;
        }
        Ok((old, new))
    }

    /// Refuses to set, change or remove a label that a hook or a meter takes as an argument. Such a
    /// label may name a power outlet, so a wrong value could cut the power of another drive.
    fn check_labels_may_change_remotely(
        &self,
        name: &str,
        old: &Labels,
        new: &Labels,
    ) -> Result<(), Halt> {
        let config = AgentConfig::in_home(self.home()).map_err(|problem| {
            refused(format!(
                "no label of drive {name} can be changed from another machine until its own \
                 machine's settings can be read: {problem}"
            ))
        })?;
        for key in old.keys().chain(new.keys()) {
            if old.get(key) != new.get(key)
                && let Some(user) = config.find_user_of_label(key)
            {
                return Err(refused(format!(
                    "the label `{key}` of drive {name} is an argument of {user}, so it can be \
                     changed only on the drive's own machine; run `ssdrig label {name}` there"
                )));
            }
        }
        Ok(())
    }

    /// Ends a drive's quarantine (the record that keeps runs off the drive), or the hold of a
    /// verifiable run. Returns `None` if there was neither.
    pub fn release(&self, name: &str, origin: Origin) -> Result<Option<Released>, Halt> {
        let records = self.records(name);
        let _edit_lock = records.lock_for_edit().map_err(rig_failed)?;
        self.get(name).map_err(usage_error)?;
        let Some(quarantine) = records.quarantine() else { return Ok(None) };
        let Quarantine { reason, erasing, .. } = quarantine.clone();

        // The quarantine of an erase must stay on record until the erase ends, in case of a crash.
        if erasing && records.holder_pid().is_some() {
            return Err(refused(format!("drive {name} is being erased")));
        }
        if erasing && origin == Origin::Remote {
            return Err(refused(format!(
                "drive {name} may have an unfinished erase, so it can be released only on its own \
                 machine; check it, and run `ssdrig release {name}` there. It is quarantined: \
                 {reason}"
            )));
        }
        records.set_quarantine(None).map_err(rig_failed)?;
        Ok(Some(quarantine.into()))
    }
}
