//! Chooses how to purge a drive: with one of its erase commands, or else with a weaker fallback
//! that the plan allows.
//!
//! A fallback is a TRIM (discard) of the whole drive, or an overwrite with zeros. A purge's *chain*
//! is the steps from it to the next purge.

use std::time::Duration;

use super::{Load, Task, TaskAction};
use crate::drive::{Drive, EraseMethod};
use crate::event::{Halt, Outcome};
use crate::note::Note;
use crate::plan::PurgeFallback;

/// One way to purge a drive.
#[derive(Debug, Clone, PartialEq)]
pub struct Purge {
    action: TaskAction,
    /// The note (a warning) that every step of the chain gets, if this purge is weaker than an
    /// erase.
    caveat: Option<Note>,
}

impl Purge {
    fn from_fallback(fallback: PurgeFallback, drive: &Drive) -> Self {
        let whole_drive = 0..drive.capacity_bytes;
        match fallback {
            PurgeFallback::Discard => Self {
                action: TaskAction::Trim(whole_drive),
                caveat: Some(Note::purged_by_discard()),
            },
            PurgeFallback::Overwrite => Self {
                action: TaskAction::Transfer(Load::zeros(whole_drive)),
                caveat: Some(Note::purged_by_overwrite()),
            },
        }
    }

    /// The refusal for a plan that allows no purge which the drive can do. `method` is the erase
    /// method that the plan asked for. `obstacle` says what prevents the erase, and is worded to
    /// follow "because".
    pub fn refusal(method: Option<EraseMethod>, obstacle: Option<&str>) -> Halt {
        let mut reason = "the drive cannot be erased".to_owned();
        if let Some(method) = method {
            reason += &format!(" by {}", method.name());
        }
        if let Some(obstacle) = obstacle {
            reason += &format!(", because {obstacle}");
        }
        reason += "; to allow a weaker purge, add fallback = [\"discard\", \"overwrite\"]";
        Halt::new(Outcome::Refused, reason)
    }
}

/// Makes the task for a `purge` step. The task does the best purge that the plan allows and the
/// drive supports, and keeps the others in case the drive refuses that one. Of the plan's
/// `fallbacks`, only the first that the drive supports is used.
pub(super) fn fit_purge(
    wanted_method: Option<EraseMethod>,
    timeout: Option<Duration>,
    fallbacks: &[PurgeFallback],
    drive: &Drive,
) -> Result<Task, Halt> {
    let mut purges = Vec::new();
    for &method in &drive.erase_support.methods {
        if wanted_method.is_none_or(|wanted| wanted == method) {
            purges.push(Purge { action: TaskAction::Erase { method, timeout }, caveat: None });
        }
    }
    let is_supported =
        |fallback: &&PurgeFallback| **fallback == PurgeFallback::Overwrite || drive.can_trim;
    if let Some(fallback) = fallbacks.iter().find(is_supported) {
        purges.push(Purge::from_fallback(*fallback, drive));
    }

    let obstacle = drive.erase_support.obstacle.as_deref();
    if purges.is_empty() {
        return Err(Purge::refusal(wanted_method, obstacle));
    }

    let Purge { action, caveat } = purges.remove(0);
    let mut notes = Vec::new();
    if let Some(caveat) = caveat {
        // The caveat must come first, because a purge's first note is the one that its chain gets.
        notes.push(caveat);
        if let Some(obstacle) = obstacle {
            notes.push(Note::erase_refused(obstacle));
        }
    }
    Ok(Task { is_purge: true, notes, fallback_purges: purges, ..Task::new(action) })
}

/// Replaces an erase that the drive has refused with the next purge that the plan allows.
///
/// The first of `tasks` is that erase, and the rest are the steps after it. `refusal` says what the
/// drive did, and is worded to follow "because".
pub fn replace_refused_erase(tasks: &mut [Task], refusal: &str) -> Result<(), Halt> {
    let (purge, later_tasks) = tasks.split_first_mut().expect("the erase is among the tasks");
    if purge.fallback_purges.is_empty() {
        return Err(Purge::refusal(None, Some(refusal)));
    }

    let Purge { action, caveat } = purge.fallback_purges.remove(0);
    purge.action = action;
    purge.notes.push(Note::erase_refused(refusal));

    if let Some(caveat) = caveat {
        purge.notes.insert(0, caveat.clone());
        for task in later_tasks.iter_mut().take_while(|task| !task.is_purge) {
            if task.action.runs() {
                task.notes.insert(0, caveat.clone());
            }
        }
    }
    Ok(())
}
