//! An index of the leased parts by host, so that work on one host need not search all the runs. A
//! part is one agent's share of a run. It is leased while it has the exclusive use of its drives.

use std::collections::{BTreeSet, HashMap, HashSet};

use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;

use super::{Fleet, OpenRun};

/// Which parts have leases on each host. All of it is derived from the open (unfinished) runs and
/// the hosts.
#[derive(Debug, Default)]
pub(super) struct LeaseIndex {
    /// The leased parts on each host, each as its run and its index in that run.
    parts_by_host: HashMap<String, BTreeSet<(RunId, u32)>>,
    /// The hosts whose drives are all leased. In a busy lab, that is nearly all of them, and the
    /// scheduler saves time by skipping them.
    full_hosts: HashSet<String>,
    /// The hosts whose leases or drives have changed since [`Fleet::update_full_hosts`] last ran.
    changed_hosts: HashSet<String>,
}

impl LeaseIndex {
    /// Records whether each of these `parts` of `run` is leased now.
    pub fn update(&mut self, run: &Run, parts: impl Iterator<Item = u32>) {
        for index in parts {
            let part = &run.parts[index as usize];
            let Some(drive) = part.drives.first() else { continue };
            self.changed_hosts.insert(drive.host.clone());

            // A part never moves to another host, so no other host can have an entry for it.
            let on_host = self.parts_by_host.entry(drive.host.clone()).or_default();
            if part.is_leased() {
                on_host.insert((run.header.id, index));
            } else {
                on_host.remove(&(run.header.id, index));
            }
        }
    }

    /// Returns whether the index has a lease for this part of `run`.
    pub fn contains(&self, run: &Run, index: u32) -> bool {
        let Some(drive) = run.parts[index as usize].drives.first() else { return false };
        let on_host = self.parts_by_host.get(&drive.host);
        on_host.is_some_and(|parts| parts.contains(&(run.header.id, index)))
    }

    /// Returns how many leased parts the index has, on all hosts.
    pub fn part_count(&self) -> usize {
        self.parts_by_host.values().map(BTreeSet::len).sum()
    }

    /// Records that a host's list of drives may have changed.
    pub fn mark_changed(&mut self, host: &str) {
        self.changed_hosts.insert(host.to_owned());
    }

    /// Returns whether all of a host's drives are leased. Call [`Fleet::update_full_hosts`] first.
    pub fn is_full(&self, host: &str) -> bool {
        assert!(self.changed_hosts.is_empty(), "the set of full hosts is out of date");
        self.full_hosts.contains(host)
    }

    /// Returns the hosts that were found to be full, and have not changed since.
    pub fn known_full_hosts(&self) -> impl Iterator<Item = &String> {
        self.full_hosts.difference(&self.changed_hosts)
    }
}

impl Fleet {
    /// Returns the leased parts on a host, each as its run and its index, oldest run first.
    pub(super) fn leases_on<'a>(
        &'a self,
        host: &str,
    ) -> impl Iterator<Item = (&'a OpenRun, u32)> + use<'a> {
        static NO_PARTS: BTreeSet<(RunId, u32)> = BTreeSet::new();
        let parts = self.leases.parts_by_host.get(host).unwrap_or(&NO_PARTS);
        parts.iter().map(|(id, index)| (&*self.runs[id], *index))
    }

    /// Brings the set of full hosts up to date. It looks only at the hosts that have changed.
    pub(super) fn update_full_hosts(&mut self) {
        for name in std::mem::take(&mut self.leases.changed_hosts) {
            if self.are_all_drives_leased(&name) {
                self.leases.full_hosts.insert(name);
            } else {
                self.leases.full_hosts.remove(&name);
            }
        }
    }

    /// Returns whether the host is known, and each of its drives has a lease.
    pub(super) fn are_all_drives_leased(&self, name: &str) -> bool {
        let Some(host) = self.hosts.get(name) else { return false };

        let mut leased_names = HashSet::new();
        for (open, index) in self.leases_on(name) {
            let drives = &open.run.parts[index as usize].drives;
            leased_names.extend(drives.iter().map(|drive| &drive.name));
        }
        host.drives.iter().all(|drive| leased_names.contains(&drive.name))
    }
}
