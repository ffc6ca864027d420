//! Remembers which drives hold the data of a verifiable run, so that the hold follows a drive to
//! another host.
//!
//! A drive's own agent keeps its hold, and reports it as an outage. The agent of a host to which the
//! drive is moved knows nothing of that. So the fleet keeps each hold under the drive's identity,
//! even once the drive has left its host.

use std::collections::BTreeMap;

use ssdrig_model::drive::{Drive, OutageKind};
use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunKey;
use ssdrig_model::run::Run;

use super::{Fleet, Host};

/// The holds of all the hosts. Each key is a drive's identity, and the name of a host that has held
/// that drive.
#[derive(Debug, Default)]
pub(super) struct HoldIndex(BTreeMap<(String, String), RunKey>);

impl HoldIndex {
    pub fn add(&mut self, host: &Host) {
        for (identity, key) in &host.holds {
            self.0.insert((identity.clone(), host.name.clone()), *key);
        }
    }

    pub fn remove(&mut self, host: &Host) {
        for identity in host.holds.keys() {
            self.0.remove(&(identity.clone(), host.name.clone()));
        }
    }

    /// Returns each host that holds the drive with this `identity`, and the key of the run.
    fn of<'a>(&'a self, identity: &'a str) -> impl Iterator<Item = (&'a str, RunKey)> {
        // The scheduler asks this of every drive, so a lab that has no holds must not allocate.
        let start = if self.0.is_empty() { String::new() } else { identity.to_owned() };
        let from_start = self.0.range((start, String::new())..);
        let own = from_start.take_while(move |((held, _), _)| held == identity);
        own.map(|((_, host), key)| (host.as_str(), *key))
    }
}

impl Host {
    /// Brings the host's holds into line with the drives that its agent has just reported.
    pub(super) fn with_reported_holds(mut self) -> Self {
        for drive in &self.drives {
            match drive.outage.as_ref().map(|outage| outage.kind) {
                Some(OutageKind::Holding(key)) => {
                    self.holds.insert(drive.identity.clone(), key);
                }
                None | Some(OutageKind::Quarantined) => {
                    self.holds.remove(&drive.identity);
                }
                // These outages hide whether the drive is held.
                Some(OutageKind::Missing | OutageKind::Held | OutageKind::Unready) => {}
            }
        }
        self
    }
}

impl Fleet {
    /// Returns the name of another host on which a verifiable run has left data on `drive`, if that
    /// must keep `run` off the drive.
    pub(super) fn other_host_that_holds<'a>(
        &'a self,
        drive: &'a Drive,
        run: &Run,
    ) -> Option<&'a str> {
        let keeps_off =
            |(host, key): &(&str, RunKey)| *host != drive.host && *key != run.header.holding_run();
        self.holds.of(&drive.identity).find(keeps_off).map(|(host, _)| host)
    }

    /// Ends every hold that the fleet remembers on a host's drive. Returns the name of a host that
    /// had one.
    pub fn end_holds_on(&mut self, host: &str, drive_name: &str) -> Option<String> {
        let drives = &self.hosts.get(host)?.drives;
        let identity = drives.iter().find(|drive| drive.name == drive_name)?.identity.clone();
        self.end_holds(&identity, None)
    }

    /// Ends the holds on each drive that `run` has verified, if it is a run that does so.
    pub(super) fn end_verified_holds(&mut self, run: &Run) {
        let Some(verified) = &run.header.verified_run else { return };
        // A plan that the user has changed may have checked only some of the data. The drive's own
        // agent can tell, and otherwise the user can release the drive.
        if !run.header.source.sets.is_empty() {
            return;
        }
        for (bay, drive) in (0..).zip(verified.drives()) {
            if run.outcome_of(bay) == Some(Outcome::Passed) {
                self.end_holds(&drive.identity, Some(verified.key));
            }
        }
    }

    /// Ends the holds on the drive that has this `identity`: all of them, or only those of one `run`.
    fn end_holds(&mut self, identity: &str, run: Option<RunKey>) -> Option<String> {
        let holds = self.holds.of(identity).filter(|(_, key)| run.is_none_or(|run| run == *key));
        let mut names: Vec<String> = holds.map(|(host, _)| host.to_owned()).collect();
        for name in &names {
            let mut host = Host::clone(&self.hosts[name]);
            host.holds.remove(identity);
            self.update_host(host);
        }
        names.pop()
    }
}

/// Says that `drive` is kept from a run by the hold that it got on `holding_host`.
pub(super) fn explain_moved_hold(drive: &Drive, holding_host: &str) -> String {
    let address = drive.address();
    format!(
        "{address} holds the data that a verifiable run wrote on {holding_host}; check it with \
         `ssdrig verify`, or give it up with `ssdrig release {address}`"
    )
}
