//! The simulation's own checks. They compare what the agents really did with what the coordinator
//! has recorded, and do not rely on the fleet's indexes or on its check of its own invariants.

use std::collections::{HashMap, HashSet};

use ssdrig_coordinator::fleet::Fleet;
use ssdrig_model::drive::Lease;
use ssdrig_model::ids::{PartId, RunId};

use super::{Coverage, World};
use crate::agent::SimulatedAgent;
use crate::nights;

impl World {
    /// Checks that no drive is in use by two parts, and that every part that has written since the
    /// last check holds its lease.
    pub(super) fn check_agents(&mut self) -> Result<(), String> {
        for host in &mut self.hosts {
            check_no_drive_is_shared(&host.agent)?;

            for part in host.agent.recent_writers.drain(..) {
                let is_abandoned = self.abandoned_parts.contains(&part);
                if !is_abandoned && !holds_lease(&self.coordinator.fleet, part) {
                    return Err(format!("{part} wrote without a lease"));
                }
            }
        }
        Ok(())
    }

    /// Checks that no two of the committed leases conflict.
    pub(super) fn check_leases(&self) -> Result<(), String> {
        let mut leases = Vec::<Lease>::new();
        for run in self.coordinator.fleet.open_runs() {
            for part in run.parts.iter().filter(|part| part.is_leased()) {
                let lease =
                    Lease { drives: part.drives.clone(), isolation: run.header.target.isolate };
                if leases.iter().any(|other| other.conflicts_with(&lease)) {
                    return Err("two leases conflict".to_owned());
                }
                leases.push(lease);
            }
        }
        Ok(())
    }

    /// Checks the store at the end of the simulation, and returns how much happened in it.
    pub(super) fn check_store(mut self) -> Result<Coverage, String> {
        let store = &self.coordinator.store;
        let mut sample_numbers = HashMap::<PartId, Vec<u64>>::new();

        for summary in store.summaries(RunId(u64::MAX), usize::MAX).unwrap() {
            let run = store.run(summary.id).unwrap().unwrap();
            if run.summary() != summary {
                return Err(format!("the summary of run {} is out of date", summary.id));
            }

            let (samples, _) = store.samples(summary.id).unwrap();
            for (row_id, sample) in samples.map(Result::unwrap) {
                let index = run.header.part_of(row_id.bay);
                let part = PartId { run: run.header.key, index, attempt: row_id.attempt };
                // A simulated agent puts each sample's number in its end time.
                sample_numbers.entry(part).or_default().push(sample.end.as_secs());
                self.coverage.samples += 1;
            }

            self.coverage.runs += 1;
            for part in &run.parts {
                self.coverage.retries += part.retries.len();
            }
        }

        self.check_samples_were_stored_once(sample_numbers)?;
        self.coverage.nights = nights::check_stored_nights(store)?;
        Ok(self.coverage)
    }

    /// Checks that each part's stored samples count up from 1 to the number that the part made. An
    /// abandoned part may lack its last samples.
    fn check_samples_were_stored_once(
        &self,
        mut sample_numbers: HashMap<PartId, Vec<u64>>,
    ) -> Result<(), String> {
        for host in &self.hosts {
            for (part, &made) in &host.agent.samples_made {
                let stored = sample_numbers.remove(part).unwrap_or_default();
                let expected_count =
                    if self.abandoned_parts.contains(part) { stored.len() as u64 } else { made };
                if !stored.iter().copied().eq(1..=expected_count) {
                    return Err(format!("the {made} samples of {part} were stored as {stored:?}"));
                }
            }
        }
        Ok(())
    }
}

fn check_no_drive_is_shared(agent: &SimulatedAgent) -> Result<(), String> {
    let mut drives_in_use = HashSet::new();
    for spool in agent.spools.values().filter(|spool| spool.is_running()) {
        for drive in &spool.assignment.drives {
            if !drives_in_use.insert(&drive.name) {
                return Err(format!("two parts are working on one drive of {}", agent.name));
            }
        }
    }
    Ok(())
}

/// Returns whether this attempt of `part` is the current one, and is leased.
fn holds_lease(fleet: &Fleet, part: PartId) -> bool {
    fleet.open_runs().any(|run| {
        run.header.key == part.run
            && run.part_id(part.index) == part
            && run.parts[part.index as usize].is_leased()
    })
}
