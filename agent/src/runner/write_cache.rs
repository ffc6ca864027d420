//! Changes a drive's write cache for a step, and restores the original setting afterwards.
//!
//! The original setting is saved in a file on the host (the *record*) for as long as the cache is
//! changed. So if this run is killed, the next run on the drive restores the setting.

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::task::Task;

use super::control::DriveControl;

/// What one run knows about one drive's write cache.
///
/// Create it with [`try_settings`](Self::try_settings) before the first write, call
/// [`set`](Self::set) before each step that moves data, and call [`restore`](Self::restore) when
/// the run ends, however it ends.
#[derive(Debug)]
pub(super) struct WriteCacheState {
    /// Whether the cache was on before any run changed it, or `None` if the drive does not say.
    original: Option<bool>,
    /// Whether `original` is saved in the record, which means that the cache may have been changed.
    is_recorded: bool,
}

impl WriteCacheState {
    /// Finds the cache's original setting, and tries the other setting if any of `tasks` (the
    /// drive's steps) asks for it. A drive that will not change is thus refused before the first
    /// write.
    pub fn try_settings(drive: &impl DriveControl, tasks: &[Task]) -> Result<Self, Halt> {
        let name = drive.name();
        // A drive that is not enrolled for writing is left as it is, even if an earlier run changed
        // its cache.
        let Ok(control) = drive.write_control() else {
            return Ok(Self { original: None, is_recorded: false });
        };
        let recorded = control
            .original_write_cache()
            .map_err(|why| Halt::new(Outcome::Refused, format!("drive {name}: {why}")))?;
        // A record means that an earlier run left the cache changed, so the drive's present
        // setting is not its original one.
        let original = recorded.or_else(|| control.write_cache());
        let mut state = Self { original, is_recorded: recorded.is_some() };

        let mut wanted = tasks.iter().filter_map(|task| task.write_cache);
        let trial = match wanted.find(|on| Some(*on) != original) {
            Some(on) => state.set(drive, Some(on)),
            None => Ok(None),
        };
        state.restore(drive);

        if let Err(why) = trial {
            let reason = format!("the write cache of drive {name} cannot be set: {why}");
            return Err(Halt::new(Outcome::Refused, reason));
        }
        Ok(state)
    }

    /// Turns the cache on or off as `wanted`, or with `None` gives it its original setting.
    /// Returns whether the cache is now on, if the drive says.
    pub fn set(
        &mut self,
        drive: &impl DriveControl,
        wanted: Option<bool>,
    ) -> Result<Option<bool>, String> {
        let control = || drive.write_control().map_err(|halt| halt.reason);
        let on = match (wanted, self.original) {
            (Some(wanted), _) => wanted,
            (None, Some(original)) if self.is_recorded => original,
            // No run has changed the cache, so there is nothing to undo.
            (None, Some(_)) => return Ok(control()?.write_cache()),
            (None, None) => return Ok(None),
        };

        // The record comes first, so that a crash cannot leave the cache changed with no record.
        if !self.is_recorded && Some(on) != self.original {
            control()?.record_original_write_cache(self.original)?;
            self.is_recorded = true;
        }
        control()?.set_write_cache(on)?;
        Ok(Some(on))
    }

    /// Gives the cache its original setting, and deletes the record. If that fails, the record
    /// stays for the drive's next run.
    pub fn restore(&mut self, drive: &impl DriveControl) {
        if !self.is_recorded {
            return;
        }
        if let Err(why) = self.try_restore(drive) {
            tracing::warn!(
                drive = drive.name(),
                why,
                "the write cache could not be restored; the next run on the drive will restore it"
            );
        }
    }

    fn try_restore(&mut self, drive: &impl DriveControl) -> Result<(), String> {
        // The cache is left alone, because a command could interrupt an erase that was left
        // running.
        if drive.has_unfinished_erase() {
            return Err("the drive may still be erasing".to_owned());
        }
        self.set(drive, None)?;
        drive.write_control().map_err(|halt| halt.reason)?.record_original_write_cache(None)?;
        self.is_recorded = false;
        Ok(())
    }
}
