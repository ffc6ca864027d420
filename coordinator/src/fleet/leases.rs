//! The parts that hold drives, by their hosts, so that work on one host does not go through all the runs.

use std::collections::{BTreeSet, HashMap};

use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;

#[derive(Debug, Default)]
pub(super) struct Leases(HashMap<String, BTreeSet<(RunId, u32)>>);

impl Leases {
    /// Takes note of whether each of these `parts` is leased now. A part never changes its host.
    pub fn update(&mut self, run: &Run, parts: impl Iterator<Item = u32>) {
        for index in parts {
            let part = &run.parts[index as usize];
            let Some(drive) = part.drives.first() else { continue };
            let on_host = self.0.entry(drive.host.clone()).or_default();
            if part.is_leased() {
                on_host.insert((run.header.id, index));
            } else {
                on_host.remove(&(run.header.id, index));
            }
        }
    }

    /// In the order of their runs.
    pub fn on<'a>(&'a self, host: &str) -> impl Iterator<Item = (RunId, u32)> + use<'a> {
        self.0.get(host).into_iter().flatten().copied()
    }
}
