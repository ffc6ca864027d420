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
            self.refuse_if_read_only_is_damaged()?;
            return self.refuse_if_read_only(&new.path);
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

    /// Refuses while a read-only enrolment cannot be read, because it may be of any drive.
    pub(super) fn refuse_if_read_only_is_damaged(&self) -> Result<(), Halt> {
        for name in self.read_only_names()? {
            if self.get(&name).is_err() {
                return Err(refused(format!(
                    "the read-only enrolment {name} is damaged or missing, and may be of this \
                     drive; enroll that drive again with --read-only, or run `ssdrig unenroll \
                     {name}`"
                )));
            }
        }
        Ok(())
    }
}
