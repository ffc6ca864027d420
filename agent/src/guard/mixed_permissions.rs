//! Keeps the same data from being enrolled both read-only and for writing, under any two paths.

use std::path::Path;

use ssdrig_model::event::Halt;

use super::{Enrolment, Enrolments, refused};

impl Enrolments {
    /// Refuses to let `path` be written, if a read-only enrolment covers any of its data.
    pub(super) fn refuse_if_read_only(&self, path: &Path) -> Result<(), Halt> {
        // Most homes have no such enrolment, and need no search.
        if !self.list_readable().iter().any(|enrolment| enrolment.is_read_only) {
            return Ok(());
        }
        let sharing = self.sharing_data_with(path);
        let Some(Enrolment { name, .. }) = sharing.iter().find(|other| other.is_read_only) else {
            return Ok(());
        };
        Err(refused(format!(
            "{} is enrolled read-only, as {name}; to let ssdrig write to it, first run \
             `ssdrig unenroll {name}`",
            path.display()
        )))
    }

    /// Refuses an enrolment that would leave the same data both read-only and writable. The one
    /// exception is a writable enrolment that a read-only one of the same name replaces.
    pub(super) fn refuse_mixed_permissions(&self, new: &Enrolment) -> Result<(), Halt> {
        if !new.is_read_only {
            return self.check_may_be_writable(&new.name, &new.path);
        }
        let sharing = self.sharing_data_with(&new.path);
        let is_in_the_way = |other: &&Enrolment| !other.is_read_only && other.name != new.name;
        let Some(Enrolment { name, .. }) = sharing.iter().find(is_in_the_way) else {
            return Ok(());
        };
        Err(refused(format!(
            "{} is enrolled for writing, as {name}; to make it read-only, first run \
             `ssdrig unenroll {name}`",
            new.path.display()
        )))
    }

    /// Checks that no read-only enrolment is in the way of enrolling `path` for writing, as `name`.
    /// The path need not exist yet.
    pub fn check_may_be_writable(&self, name: &str, path: &Path) -> Result<(), Halt> {
        self.refuse_if_read_only(path)?;
        for read_only in self.read_only_names()? {
            // The drive that had the name may only have moved, and would lose its protection.
            if read_only == name {
                return Err(refused(format!(
                    "{name} is enrolled read-only; to give its name to a drive that ssdrig may \
                     write to, first run `ssdrig unenroll {name}`"
                )));
            }
            if self.get(&read_only).is_err() {
                return Err(refused(format!(
                    "the read-only enrolment {read_only} is damaged or missing, and may be of this \
                     drive; enroll that drive again with --read-only, or run `ssdrig unenroll \
                     {read_only}`"
                )));
            }
        }
        Ok(())
    }
}
