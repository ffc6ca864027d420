//! Looking for damage in the files of a home that are not the store's: its spools and its enrolments.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use ssdrig_model::damage::Damage;

use crate::daemon::{LOCK_FILE, SPOOL_FOLDER, recover_spool};
use crate::guard::Enrolments;
use crate::local::spool_folder;
use crate::spool::Reader;
use crate::{files, spool};

/// With a folder to keep damaged spools in, it also repairs them. An enrolment is only ever made by a person.
pub fn inspect_home(home: &Path, keep_in: Option<&Path>) -> io::Result<Vec<Damage>> {
    let mut found = inspect_spools(&spool_folder(home), keep_in)?;
    for agent in agents_folders(home)? {
        // An agent that is running sees to its own.
        let lock = files::try_lock(&agent.join(LOCK_FILE))?;
        if keep_in.is_some() && lock.is_some() {
            for path in spool::list(&agent.join(SPOOL_FOLDER))? {
                // One that cannot be recovered is set aside below.
                let _ = recover_spool(&path);
            }
        }
        found.extend(inspect_spools(&agent.join(SPOOL_FOLDER), keep_in)?);
    }
    let problems = Enrolments::in_home(home).list().into_iter().filter_map(Result::err);
    found.extend(problems.map(|problem| Damage::new(None, problem.reason)));
    Ok(found)
}

fn agents_folders(home: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(home.join("agents")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

fn inspect_spools(folder: &Path, keep_in: Option<&Path>) -> io::Result<Vec<Damage>> {
    let mut found = spool::missing(folder)?;
    for path in spool::list(folder)?.into_iter().chain(files::list(folder, spool::DAMAGED)?) {
        let (run, has_header, is_sound) = match Reader::open(&path) {
            Ok((mut reader, header)) => (Some(header.id), true, reader.is_sound()),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                (spool::run_of(&path), false, false)
            }
            // It has just been handed over.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            // It may be a newer release's, so not even a repair touches it.
            Err(error) => {
                found.push(Damage::new(
                    None,
                    format!("the spool {} cannot be read: {error}", path.display()),
                ));
                continue;
            }
        };
        let was_salvaged = path.extension().is_some_and(|it| it == spool::DAMAGED);
        if is_sound && !was_salvaged {
            continue;
        }
        found.push(Damage::new(run, format!("the spool {} is damaged", path.display())));
        if let Some(keep_in) = keep_in.filter(|_| was_salvaged || !has_header) {
            spool::set_aside(&path, keep_in)?;
        }
    }
    if keep_in.is_some() {
        spool::forget_missing(folder)?;
    }
    Ok(found)
}
