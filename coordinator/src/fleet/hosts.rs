//! The lab's machines, and what operators do to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::Complaint;

use super::{Fleet, OpenRun, Write, ending, host_of, leased};

/// What is remembered of a host while it is away.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    pub agent_id: String,
    pub version: String,
    pub drives: Vec<Drive>,
    pub drained: bool,
    /// Whom each reserved drive is for, by its name.
    pub reservations: BTreeMap<String, String>,
}

/// Why an operator's request about a host is not done.
#[derive(Debug, PartialEq, Eq)]
pub enum HostError {
    NotFound(Complaint),
    Refused(Complaint),
}

impl Fleet {
    pub fn is_online(&self, host: &str) -> bool {
        self.sessions.contains_key(host)
    }

    pub fn hosts(&self) -> Vec<HostStatus> {
        let status = |Host { name, version, drives, drained, reservations, .. }| {
            let online = self.sessions.contains_key(&name);
            HostStatus {
                name,
                version,
                online,
                drained,
                reservations,
                drives,
                leases: BTreeMap::new(),
                clock_skew_s: None,
            }
        };
        let mut hosts: BTreeMap<_, _> =
            self.hosts.iter().map(|(name, it)| (name, status(Host::clone(it)))).collect();
        for run in self.open_runs() {
            for drive in leased(run).flat_map(|(_, part)| &part.drives) {
                hosts
                    .get_mut(&drive.host)
                    .into_iter()
                    .for_each(|host| _ = host.leases.insert(drive.name.clone(), run.header.id));
            }
        }
        hosts.into_values().collect()
    }

    /// Returns the runs that are still working there.
    pub fn drain(&mut self, name: &str, drained: bool) -> Result<Vec<RunId>, HostError> {
        self.update(Host { drained, ..self.host(name)?.clone() });
        Ok(self.runs_on(name))
    }

    /// With an `owner`, only that one's runs may start on the drive.
    pub fn reserve(
        &mut self,
        name: &str,
        drive: &str,
        owner: Option<&str>,
    ) -> Result<(), HostError> {
        let mut host = self.host(name)?.clone();
        match (owner, host.reservations.remove(drive)) {
            (Some(owner), Some(other)) if owner != other => {
                let taken = Complaint::new(format!("{name}/{drive} is reserved by {other}"));
                return Err(HostError::Refused(taken.help("give it back first, with --undo")));
            }
            (_, None) if host.drives.iter().all(|it| it.name != drive) => {
                let known = host.drives.iter().map(|it| it.name.as_str());
                return Err(HostError::NotFound(Complaint::unknown("drive", drive, known)));
            }
            _ => host.reservations.extend(owner.map(|owner| (drive.to_owned(), owner.to_owned()))),
        }
        self.update(host);
        Ok(())
    }

    /// Takes an operator's word that a host is dead. Returns the runs that held its drives.
    pub fn abandon(
        &mut self,
        name: &str,
        who: &str,
        now: SystemTime,
    ) -> Result<Vec<RunId>, HostError> {
        if self.sessions.contains_key(&self.host(name)?.name) {
            let alive = Complaint::new(format!("{name} is online"));
            return Err(HostError::Refused(alive.help("cancel its runs, or drain it")));
        }
        let runs = self.runs_on(name);
        let halt = Halt::new(Outcome::RigFailed, format!("{who} gave up on {name}"));
        for id in Vec::from_iter(self.runs.keys().copied()) {
            let parts = (0..).zip(&self.runs[&id].run.parts).filter(|(_, part)| {
                part.ending.is_none() && !part.drives.is_empty() && host_of(part) == name
            });
            self.record(
                id,
                parts.map(|(index, _)| ending(index, halt.clone(), now)).collect(),
                now,
            );
        }
        self.hosts.remove(name);
        self.matches.update(name, &[]);
        self.effects.writes.push(Write::HostGone(name.to_owned()));
        self.needs_scheduling = true;
        Ok(runs)
    }

    fn host(&self, name: &str) -> Result<&Host, HostError> {
        let unknown =
            || match Complaint::unknown("host", name, self.hosts.keys().map(String::as_str)) {
                complaint if complaint.help.as_ref().is_some_and(|it| it.len() < 200) => complaint,
                complaint => complaint.help("`ssdrig agents` lists them"),
            };
        self.hosts.get(name).map(Arc::as_ref).ok_or_else(unknown).map_err(HostError::NotFound)
    }

    pub(super) fn leases_on<'a>(
        &'a self,
        host: &str,
    ) -> impl Iterator<Item = (&'a OpenRun, u32)> + use<'a> {
        self.leases.on(host).map(|(id, index)| (&*self.runs[&id], index))
    }

    fn runs_on(&self, host: &str) -> Vec<RunId> {
        let mut runs: Vec<_> = self.leases_on(host).map(|(open, _)| open.run.header.id).collect();
        runs.dedup();
        runs
    }

    pub(super) fn update(&mut self, mut host: Host) {
        // An agent speaks for its own host alone.
        host.drives.iter_mut().for_each(|drive| drive.host.clone_from(&host.name));
        if self.hosts.get(&host.name).map(Arc::as_ref) != Some(&host) {
            self.matches.update(&host.name, &host.drives);
            self.leases.note_new_drives(&host.name);
            self.effects.writes.push(Write::Host(host.clone()));
            self.hosts.insert(host.name.clone(), Arc::new(host));
        }
        self.needs_scheduling = true;
    }
}
