//! The lab's test machines, and what operators do to them: drain, reserve and abandon.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::drive::{Drive, Outage};
use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::Complaint;

use super::open_run::leased_parts;
use super::runs::ending_entry;
use super::{Fleet, FleetWrite};

/// The error about an unknown host lists the known hosts only if that hint is shorter than this.
const MAX_HELP_BYTES: usize = 200;

/// What the lab stores about a host, and so knows even while the host is offline.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    /// The agent's id, which distinguishes the host's own agent from another agent that asks for
    /// the same name.
    pub agent_id: String,
    /// The version of ssdrig that the agent runs.
    pub version: String,
    pub drives: Vec<Drive>,
    /// Whether an operator has stopped new runs from starting on the host.
    pub drained: bool,
    /// Who drained the host, and when. The first release did not record this.
    pub drained_by: Option<(String, SystemTime)>,
    /// When the host's connection ended. This is `None` while the host is online, and also if the
    /// coordinator stopped first.
    pub offline_since: Option<SystemTime>,
    /// The user who holds each reservation, by the name of the reserved drive.
    pub reservations: BTreeMap<String, String>,
    /// The hold that a verifiable run has on each drive, by the drive's identity. A drive stays
    /// here when it leaves the host.
    pub holds: BTreeMap<String, Outage>,
}

/// Why an operator's request about a host was not carried out.
#[derive(Debug, PartialEq, Eq)]
pub enum HostError {
    /// The lab has no such host, or the host has no such drive.
    NotFound(Complaint),
    /// The state of the host or the drive does not allow the request.
    Refused(Complaint),
}

impl Fleet {
    /// Returns whether the host's agent is connected.
    pub fn is_online(&self, host: &str) -> bool {
        self.sessions.contains_key(host)
    }

    /// Returns the status of every host, in the order of their names. The fleet knows nothing of
    /// hosts' clocks, so `clock_skew_s` is always `None`.
    pub fn host_statuses(&self) -> Vec<HostStatus> {
        self.statuses_of(self.hosts.values().map(Arc::as_ref))
    }

    pub fn host_status(&self, name: &str) -> Result<HostStatus, HostError> {
        Ok(self.statuses_of([self.find_host(name)?]).remove(0))
    }

    fn statuses_of<'a>(&self, hosts: impl IntoIterator<Item = &'a Host>) -> Vec<HostStatus> {
        let mut statuses = BTreeMap::new();
        for host in hosts {
            let name = &host.name;
            let status = HostStatus {
                name: name.clone(),
                version: host.version.clone(),
                online: self.is_online(name),
                drained: host.drained,
                reservations: host.reservations.clone(),
                drives: host.drives.clone(),
                leases: BTreeMap::new(),
                clock_skew_s: None,
            };
            statuses.insert(name, status);
        }

        // This may be called on a snapshot of the fleet, which has no lease index. So the leases
        // are read from the runs.
        for run in self.open_runs() {
            for drive in leased_parts(run).flat_map(|(_, part)| &part.drives) {
                if let Some(status) = statuses.get_mut(&drive.host) {
                    status.leases.insert(drive.name.clone(), run.header.id);
                }
            }
        }
        let mut statuses: Vec<HostStatus> = statuses.into_values().collect();
        self.show_moved_holds(&mut statuses);
        statuses
    }

    /// Stops new runs from starting on a host, in the name of someone at some time. `None` lets
    /// them start again. Returns the runs that still have leases there.
    pub fn set_drained(
        &mut self,
        name: &str,
        drained_by: Option<(String, SystemTime)>,
    ) -> Result<Vec<RunId>, HostError> {
        let host = self.find_host(name)?.clone();
        // Draining a drained host changes nothing, and so keeps the first person's name.
        if host.drained != drained_by.is_some() {
            self.update_host(Host { drained: drained_by.is_some(), drained_by, ..host });
        }
        Ok(self.runs_leased_on(name))
    }

    /// Reserves a drive, so that only the runs of `owner` may start on it. `None` ends the drive's
    /// reservation.
    pub fn reserve(
        &mut self,
        host_name: &str,
        drive_name: &str,
        owner: Option<&str>,
    ) -> Result<(), HostError> {
        let mut host = self.find_host(host_name)?.clone();
        let previous_owner = host.reservations.remove(drive_name);

        // A reservation can outlive its drive, and it must still be possible to end it.
        let has_drive = host.drives.iter().any(|drive| drive.name == drive_name);
        if !has_drive && previous_owner.is_none() {
            let known = host.drives.iter().map(|drive| drive.name.as_str());
            return Err(HostError::NotFound(Complaint::unknown("drive", drive_name, known)));
        }

        if let Some(owner) = owner {
            if let Some(previous_owner) = previous_owner
                && previous_owner != owner
            {
                let address = format!("{host_name}/{drive_name}");
                let complaint =
                    Complaint::new(format!("{address} is reserved by {previous_owner}"))
                        .help(format!("end that first, with `ssdrig reserve {address} --undo`"));
                return Err(HostError::Refused(complaint));
            }
            host.reservations.insert(drive_name.to_owned(), owner.to_owned());
        }
        self.update_host(host);
        Ok(())
    }

    /// Removes an offline host that the operator `who` has given up on, and ends every part (one
    /// agent's share of a run) that is running there or is queued for its drives. Returns the runs
    /// that had leases on the host.
    pub fn abandon(
        &mut self,
        name: &str,
        who: &str,
        now: SystemTime,
    ) -> Result<Vec<RunId>, HostError> {
        self.find_host(name)?;
        if self.is_online(name) {
            let complaint = Complaint::new(format!("{name} is online, so it cannot be abandoned"));
            return Err(HostError::Refused(complaint.help("cancel its runs, or drain it")));
        }

        let leased_runs = self.runs_leased_on(name);
        let halt = Halt::new(Outcome::RigFailed, format!("{who} gave up on {name}"));
        let open_ids: Vec<_> = self.runs.keys().copied().collect();
        for id in open_ids {
            let mut endings = Vec::new();
            for (index, part) in (0..).zip(&self.runs[&id].run.parts) {
                let is_on_host = part.drives.first().is_some_and(|drive| drive.host == name);
                if is_on_host && part.ending.is_none() {
                    endings.push(ending_entry(index, halt.clone(), now));
                }
            }
            self.record(id, endings, now);
        }

        if let Some(host) = self.hosts.remove(name) {
            self.holds.remove(&host);
        }
        self.matches.update_host(name, &[]);
        self.effects.writes.push(FleetWrite::HostRemoved(name.to_owned()));
        self.needs_scheduling = true;
        Ok(leased_runs)
    }

    pub(crate) fn find_host(&self, name: &str) -> Result<&Host, HostError> {
        if let Some(host) = self.hosts.get(name) {
            return Ok(host);
        }

        let mut complaint = Complaint::unknown("host", name, self.hosts.keys().map(String::as_str));
        if complaint.help.as_ref().is_none_or(|help| help.len() >= MAX_HELP_BYTES) {
            complaint = complaint.help("`ssdrig agents` lists the lab's hosts");
        }
        Err(HostError::NotFound(complaint))
    }

    fn runs_leased_on(&self, host: &str) -> Vec<RunId> {
        let mut ids: Vec<_> = self.leases_on(host).map(|(open, _)| open.run.header.id).collect();
        ids.dedup();
        ids
    }

    /// Adds a host's record or replaces it, and has it stored if it has changed.
    pub(super) fn update_host(&mut self, mut host: Host) {
        // An agent may offer drives only on its own host, whatever its message says.
        for drive in &mut host.drives {
            drive.host.clone_from(&host.name);
        }

        if self.hosts.get(&host.name).map(Arc::as_ref) != Some(&host) {
            if let Some(old) = self.hosts.get(&host.name) {
                self.holds.remove(old);
            }
            self.holds.add(&host);
            self.matches.update_host(&host.name, &host.drives);
            self.leases.mark_changed(&host.name);
            self.effects.writes.push(FleetWrite::Host(host.clone()));
            self.hosts.insert(host.name.clone(), Arc::new(host));
        }
        // Even if the record is the same, the host may have just come online.
        self.needs_scheduling = true;
    }
}
