//! A store in memory, which keeps just what a `Fleet` writes.

use std::collections::{BTreeMap, HashMap};

use ssdrig_coordinator::fleet::{Fleet, Host, OpenRun, Order, Write};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::run::Run;
use ssdrig_model::session::ToAgent;

#[derive(Default)]
pub struct Disk {
    hosts: BTreeMap<String, Host>,
    pub runs: BTreeMap<RunId, Run>,
    /// Whether each run that is open was cancelled.
    pub open: BTreeMap<RunId, bool>,
    pub progress: HashMap<PartId, (u64, bool)>,
}

impl Disk {
    pub fn commit(&mut self, writes: Vec<Write>) {
        for write in writes {
            match write {
                Write::Host(host) => _ = self.hosts.insert(host.name.clone(), host),
                Write::HostGone(name) => _ = self.hosts.remove(&name),
                Write::Opened(header) => {
                    _ = (
                        self.open.insert(header.id, false),
                        self.runs.insert(header.id, Run::new(*header)),
                    )
                }
                Write::Entries(id, entries) => entries
                    .into_iter()
                    .for_each(|entry| self.runs.get_mut(&id).unwrap().apply(entry)),
                Write::Stored { part, count, complete } => {
                    _ = self.progress.insert(part, (count, complete))
                }
                Write::Cancelled(id) => _ = self.open.insert(id, true),
                Write::Summary(summary) => {
                    _ = summary.outcome.and_then(|_| self.open.remove(&summary.id))
                }
            }
        }
    }

    pub fn fleet(&self) -> Fleet {
        let open = |(id, cancelled): (&RunId, &bool)| {
            let run = self.runs[id].clone();
            let stored = (0..run.header.parts())
                .map(|index| self.progress.get(&run.part_id(index)).map_or(0, |it| it.0))
                .collect();
            OpenRun { run, cancelled: *cancelled, stored }
        };
        Fleet::restore(self.hosts.values().cloned().collect(), self.open.iter().map(open).collect())
    }

    /// What the agent is sent, or `None` to hang up on it.
    pub fn message(&self, order: Order) -> Option<ToAgent> {
        match order {
            Order::Send(message) => Some(message),
            Order::Settle { part, count } if self.progress.get(&part).is_some_and(|it| it.1) => {
                Some(ToAgent::Acknowledge { part, count })
            }
            Order::Settle { part, .. } => Some(ToAgent::Disown(part)),
            Order::Fence => None,
        }
    }

    pub fn is_leased(&self, id: PartId) -> bool {
        self.runs.values().any(|run| {
            run.header.key == id.run
                && run.part_id(id.index) == id
                && run.parts[id.index as usize].is_leased()
        })
    }
}
