//! Remembers which drives hold the data of a verifiable run, so that the hold follows a drive to
//! another host.
//!
//! A drive's own agent keeps its hold, and reports it as an outage. The agent of a host to which the
//! drive is moved knows nothing of that. So the fleet keeps each hold under the drive's identity,
//! even once the drive has left its host.

use std::collections::{BTreeMap, HashMap};

use ssdrig_model::drive::{Drive, Outage, OutageKind};
use ssdrig_model::event::Outcome;
use ssdrig_model::ids::RunKey;
use ssdrig_model::run::Run;
use ssdrig_model::session::HostStatus;

use super::{Fleet, Host};

/// The holds of all the hosts. Each key is a drive's identity, and the name of a host that has held
/// that drive.
#[derive(Debug, Default)]
pub(super) struct HoldIndex(BTreeMap<(String, String), Outage>);

impl HoldIndex {
    pub fn add(&mut self, host: &Host) {
        for (identity, hold) in &host.holds {
            self.0.insert((identity.clone(), host.name.clone()), hold.clone());
        }
    }

    pub fn remove(&mut self, host: &Host) {
        for identity in host.holds.keys() {
            self.0.remove(&(identity.clone(), host.name.clone()));
        }
    }

    /// Returns each host that holds the drive with this `identity`, with its hold.
    fn of<'a>(&'a self, identity: &'a str) -> impl Iterator<Item = (&'a str, &'a Outage)> {
        // The scheduler asks this of every drive, so a lab that has no holds must not allocate.
        let start = if self.0.is_empty() { String::new() } else { identity.to_owned() };
        let from_start = self.0.range((start, String::new())..);
        let own = from_start.take_while(move |((held, _), _)| held == identity);
        own.map(|((_, host), hold)| (host.as_str(), hold))
    }
}

impl Host {
    /// Brings the host's holds into line with the drives that its agent has just reported.
    pub(super) fn with_reported_holds(mut self) -> Self {
        for drive in &self.drives {
            match &drive.outage {
                Some(hold @ Outage { kind: OutageKind::Holding(_), .. }) => {
                    self.holds.insert(drive.identity.clone(), hold.clone());
                }
                None | Some(Outage { kind: OutageKind::Quarantined, .. }) => {
                    self.holds.remove(&drive.identity);
                }
                // The other outages hide whether the drive is held.
                Some(_) => {}
            }
        }
        self
    }
}

impl Fleet {
    /// Returns the hold that `drive` got on another host, if that must keep `run` off the drive.
    pub(super) fn moved_hold<'a>(&'a self, drive: &'a Drive, run: &Run) -> Option<&'a Outage> {
        let keeps_off = |(host, hold): &(&str, &Outage)| {
            *host != drive.host && hold.holding_run() != Some(run.header.holding_run())
        };
        self.holds.of(&drive.identity).find(keeps_off).map(|(_, hold)| hold)
    }

    /// Gives each drive in `statuses` the hold that it got on another host. This may be called on a
    /// snapshot of the fleet, which has no index of holds.
    pub(super) fn show_moved_holds(&self, statuses: &mut [HostStatus]) {
        let holds: HashMap<_, _> = self.hosts.values().flat_map(|host| &host.holds).collect();
        for drive in statuses.iter_mut().flat_map(|status| &mut status.drives) {
            if drive.outage.is_none() {
                drive.outage = holds.get(&drive.identity).map(|hold| (*hold).clone());
            }
        }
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
        let holds =
            self.holds.of(identity).filter(|(_, hold)| run.is_none() || run == hold.holding_run());
        let mut names: Vec<String> = holds.map(|(host, _)| host.to_owned()).collect();
        for name in &names {
            let mut host = Host::clone(&self.hosts[name]);
            host.holds.remove(identity);
            self.update_host(host);
        }
        names.pop()
    }
}

/// Says that `drive` is kept from a run by the `hold` that it got on another host.
pub(super) fn explain_moved_hold(drive: &Drive, hold: &Outage) -> String {
    let address = drive.address();
    format!(
        "drive {address} is refused: {}. To give that data up, run `ssdrig release {address}`",
        hold.reason
    )
}
