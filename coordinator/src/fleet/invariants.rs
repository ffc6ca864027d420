//! The full check of the invariants that [`Fleet`] lists, for unit tests and for the tests that
//! simulate a whole lab. A part is one agent's share of a run. An open run is one that has not
//! ended.

use ssdrig_model::drive::Drive;
use ssdrig_model::run::Run;

use super::Fleet;
use super::obstacle::must_not_overlap;
use super::open_run::{host_name, leased_parts, queued_parts};

impl Fleet {
    /// Checks all of the fleet's invariants, and describes the first one that is broken.
    ///
    /// This reads every host and run, so a coordinator does not call it. It cannot be used on a
    /// [snapshot](Self::snapshot), which has no indexes.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.check_runs()?;
        self.check_run_indexes()?;
        // The lease index must be checked before the isolation and the hosts. Those checks look up
        // the runs that the index names, and would panic if one were missing.
        self.check_lease_index()?;
        self.check_isolation()?;
        self.check_hosts()
    }

    fn check_runs(&self) -> Result<(), String> {
        for (id, open) in &self.runs {
            let run = &open.run;
            if run.ended().is_some() {
                return Err(format!("run {id} has ended, but is still open"));
            }
            if open.stored_events.len() != run.parts.len() {
                return Err(format!("run {id} does not have one count of events for each part"));
            }

            for (index, part) in leased_parts(run) {
                if part.drives.len() != run.header.bays_of(index).len() {
                    return Err(format!("part {index} of run {id} is leased without its drives"));
                }
                if part.drives.iter().any(|drive| drive.host != host_name(part)) {
                    return Err(format!("part {index} of run {id} has drives on several hosts"));
                }
            }
        }
        Ok(())
    }

    fn check_run_indexes(&self) -> Result<(), String> {
        for (id, open) in &self.runs {
            if self.id_for_key(open.run.header.key) != Some(*id) {
                return Err(format!("run {id} cannot be found by its key"));
            }
            if queued_parts(&open.run).next().is_some() && !self.maybe_queued.contains(id) {
                return Err(format!("run {id} has a queued part that the scheduler will not see"));
            }
        }
        if self.ids_by_key.len() != self.runs.len() {
            return Err("the index of keys has a run that is not open".to_owned());
        }

        for (id, deadline) in &self.deadlines {
            if self.run(*id).is_none_or(|run| run.header.queue_options.deadline != Some(*deadline))
            {
                return Err(format!("run {id} is not open with the deadline that the index has"));
            }
        }
        Ok(())
    }

    fn check_lease_index(&self) -> Result<(), String> {
        let mut leased_count = 0;
        for run in self.open_runs() {
            for (index, _) in leased_parts(run) {
                if !self.leases.contains(run, index) {
                    let id = run.header.id;
                    return Err(format!("the lease index lacks part {index} of run {id}"));
                }
                leased_count += 1;
            }
        }

        let indexed_count = self.leases.part_count();
        if indexed_count != leased_count {
            return Err(format!(
                "the lease index has {indexed_count} parts, but {leased_count} are leased"
            ));
        }
        Ok(())
    }

    fn check_isolation(&self) -> Result<(), String> {
        for run in self.open_runs() {
            for (index, part) in leased_parts(run) {
                for (other, other_index) in self.leases_on(host_name(part)) {
                    let id = run.header.id;
                    let other_id = other.run.header.id;
                    let is_same_part = id == other_id && index == other_index;
                    if !is_same_part && conflicts(run, &part.drives, &other.run, other_index) {
                        return Err(format!(
                            "the lease of part {index} of run {id} conflicts with that of \
                             part {other_index} of run {other_id}"
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    fn check_hosts(&self) -> Result<(), String> {
        for name in self.sessions.keys() {
            if !self.hosts.contains_key(name) || !self.last_hellos.contains_key(name) {
                return Err(format!("{name} is online, but its record or its hello is missing"));
            }
        }

        for name in self.leases.known_full_hosts() {
            // An abandoned host may still be marked as full. That is harmless, because the
            // scheduler never asks about such a host.
            if self.hosts.contains_key(name) && !self.are_all_drives_leased(name) {
                return Err(format!("{name} is marked as full, but has a drive with no lease"));
            }
        }

        if !self.matches.agrees_with(&self.hosts) {
            return Err("the index of matching drives is out of date".to_owned());
        }
        Ok(())
    }
}

/// Returns whether a lease of `drives` to `run` would conflict with the part of `other_run` at
/// `other_index`. They conflict if they share a drive, or anything else that either run's `isolate`
/// setting claims, such as a host.
pub(super) fn conflicts(run: &Run, drives: &[Drive], other_run: &Run, other_index: u32) -> bool {
    let other_drives = &other_run.parts[other_index as usize].drives;
    drives.iter().any(|drive| {
        other_drives.iter().any(|other| must_not_overlap(run, drive, other_run, other))
    })
}
