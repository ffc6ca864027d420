//! Looks for damage in the spools and enrolments of a home (ssdrig's state folder), for
//! `ssdrig store check` and `ssdrig store repair`. The coordinator's code checks the store (the
//! database of results).
//!
//! A *spool* is a file that holds a run's events until the store has them. An *enrolment* is a file
//! that permits ssdrig to overwrite one drive.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ssdrig_model::damage::Damage;

use crate::daemon::{LOCK_FILE, SPOOL_FOLDER, recover_spool};
use crate::guard::Enrolments;
use crate::local::spool_folder;
use crate::spool::SpoolReader;
use crate::{files, spool};

/// Returns the damage in the spools and enrolments of `home`.
///
/// With a `repair_folder`, this function also recovers the spools that it can, and moves damaged
/// files into that folder. It never repairs an enrolment, because only a person may enroll a drive.
pub fn inspect_home(home: &Path, repair_folder: Option<&Path>) -> io::Result<Vec<Damage>> {
    let mut found = inspect_spools(&spool_folder(home), repair_folder)?;

    for agent_folder in agent_folders(home)? {
        let spools = agent_folder.join(SPOOL_FOLDER);
        // Getting this lock shows that the agent is not running. A running agent recovers its own
        // spools.
        let lock = files::try_lock(&agent_folder.join(LOCK_FILE))?;
        if repair_folder.is_some() && lock.is_some() {
            for path in spool::list(&spools)? {
                // An error is ignored, because `inspect_spools` below reports a damaged spool, and
                // sets aside one that is beyond recovery.
                let _ = recover_spool(&path);
            }
        }
        found.extend(inspect_spools(&spools, repair_folder)?);
    }

    for enrolment in Enrolments::in_home(home).list() {
        if let Err(problem) = enrolment {
            found.push(Damage::new(None, problem.reason));
        }
    }
    Ok(found)
}

/// Returns the folder of each agent that has run in `home`.
fn agent_folders(home: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(home.join("agents")) {
        Ok(entries) => entries,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) => return Err(error),
    };
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// Returns the damage in one folder of spools, which includes spools that have gone missing.
fn inspect_spools(folder: &Path, repair_folder: Option<&Path>) -> io::Result<Vec<Damage>> {
    let mut found = spool::find_missing(folder)?;

    let mut paths = spool::list(folder)?;
    paths.extend(files::list(folder, spool::DAMAGED_EXTENSION)?);
    for path in paths {
        if let Some(damage) = inspect_spool(&path, repair_folder)? {
            found.push(damage);
        }
    }

    if repair_folder.is_some() {
        spool::forget_missing(folder)?;
    }
    Ok(found)
}

/// Returns the damage in the spool at `path`, or `None` if the spool is intact.
fn inspect_spool(path: &Path, repair_folder: Option<&Path>) -> io::Result<Option<Damage>> {
    // Recovering a damaged spool leaves a copy of the damaged file under this extension.
    let is_damaged_copy =
        path.extension().is_some_and(|extension| extension == spool::DAMAGED_EXTENSION);

    let (run, is_beyond_recovery) = match SpoolReader::open(path) {
        Ok((mut reader, header)) => {
            if reader.is_intact() && !is_damaged_copy {
                return Ok(None);
            }
            (Some(header.id), is_damaged_copy)
        }
        // The spool's header is damaged.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            (spool::run_in_receipt(path), true)
        }
        // The spool has been delivered and deleted since the folder was listed.
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        // The spool may be from a newer release, so not even a repair touches it.
        Err(error) => {
            let problem = format!("the spool {} cannot be read: {error}", path.display());
            return Ok(Some(Damage::new(None, problem)));
        }
    };

    if is_beyond_recovery && let Some(repair_folder) = repair_folder {
        spool::set_aside(path, repair_folder)?;
    }
    Ok(Some(Damage::new(run, format!("the spool {} is damaged", path.display()))))
}
