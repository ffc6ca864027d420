//! The parts that hold drives, by their hosts, so that work on one host does not go through all the runs.

use std::collections::{BTreeSet, HashMap, HashSet};

use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;

use super::Fleet;

#[derive(Debug, Default)]
pub(super) struct Leases {
    parts: HashMap<String, BTreeSet<(RunId, u32)>>,
    /// The hosts whose drives are all leased. In a busy lab, a pass over the queue skips nearly all of them.
    full_hosts: HashSet<String>,
    /// The hosts whose leases or drives have changed since they were last [counted](Fleet::find_full_hosts).
    changed_hosts: HashSet<String>,
}

impl Leases {
    /// Takes note of whether each of these `parts` is leased now. A part never changes its host.
    pub fn update(&mut self, run: &Run, parts: impl Iterator<Item = u32>) {
        for index in parts {
            let part = &run.parts[index as usize];
            let Some(drive) = part.drives.first() else { continue };
            self.changed_hosts.insert(drive.host.clone());
            let on_host = self.parts.entry(drive.host.clone()).or_default();
            if part.is_leased() {
                on_host.insert((run.header.id, index));
            } else {
                on_host.remove(&(run.header.id, index));
            }
        }
    }

    /// In the order of their runs.
    pub fn on<'a>(&'a self, host: &str) -> impl Iterator<Item = (RunId, u32)> + use<'a> {
        self.parts.get(host).into_iter().flatten().copied()
    }

    pub fn note_new_drives(&mut self, host: &str) {
        self.changed_hosts.insert(host.to_owned());
    }

    pub fn is_full(&self, host: &str) -> bool {
        debug_assert!(self.changed_hosts.is_empty(), "the full hosts are found before each pass");
        self.full_hosts.contains(host)
    }
}

impl Fleet {
    pub(super) fn find_full_hosts(&mut self) {
        for name in std::mem::take(&mut self.leases.changed_hosts) {
            let drives = self
                .leases_on(&name)
                .flat_map(|(open, index)| &open.run.parts[index as usize].drives);
            let leased: HashSet<_> = drives.map(|drive| &drive.name).collect();
            let host = self.hosts.get(&name);
            if host.is_some_and(|host| host.drives.iter().all(|drive| leased.contains(&drive.name)))
            {
                self.leases.full_hosts.insert(name);
            } else {
                self.leases.full_hosts.remove(&name);
            }
        }
    }
}
