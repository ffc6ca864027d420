//! Which of the lab's drives match a plan's target, both at submission and while a run is queued.
//! The target is the plan's `[target]` table. Its selector picks drives by patterns such as
//! `host=rig1`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ssdrig_model::drive::Drive;
use ssdrig_model::plan::{DriveCount, MAX_BAYS, Target};
use ssdrig_model::selector::{PROPERTIES, Selector};
use ssdrig_model::text::Complaint;

use super::open_run::leased_parts;
use super::{Fleet, Host};

/// The most drives that an error message lists.
const MAX_DRIVES_LISTED: usize = 12;

/// The drives that a target selected when its run was submitted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    /// How many drives matched the selector and permit the plan, whether or not their hosts were
    /// online.
    pub matched: u32,
    /// How many more drives matched, but are read-only and so cannot run the plan.
    pub read_only_left_out: u32,
    /// How many drives the run will use.
    pub bays: u32,
    /// The drives that the run must use, in the order of their bays (their positions in the run).
    /// If this is empty, the run takes the first matching drives that are free.
    pub pinned: Vec<Drive>,
    /// The bays at which the second host's drives begin, the third host's, and so on. This is empty
    /// unless drives on several hosts run together.
    pub split: Vec<u32>,
}

/// Why the lab cannot satisfy a target.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SelectionError {
    /// The lab does not have the drives that the target asks for.
    #[error("{0}")]
    Unsatisfiable(String),
    /// The lab has the drives, but some are read-only, and the plan would change them.
    #[error("{0}")]
    ReadOnly(String),
}

/// Says that a plan cannot run on the read-only `drive`, and what the user can do about that.
pub(super) fn explain_read_only(drive: &Drive) -> String {
    format!(
        "the plan does more than read, and {} is enrolled read-only. To run only the plan's reads, \
         add --set plan.reads_only=true. To let ssdrig destroy the drive's data, run \
         `ssdrig unenroll {1}` on its machine, and then `ssdrig enroll PATH --name {1} --overwrite`",
        drive.address(),
        drive.name
    )
}

impl Selection {
    /// Selects exactly these drives. The run's report then names each of them, even one on which
    /// the run never starts. The drives of one host must be next to each other in `pinned`.
    pub fn pinned_to(pinned: Vec<Drive>, target: &Target) -> Result<Self, SelectionError> {
        if let Some(drive) = pinned.iter().find(|drive| !target.is_permitted_on(drive)) {
            return Err(SelectionError::ReadOnly(explain_read_only(drive)));
        }
        let selector = &target.select;
        let bays = pinned.len() as u32;
        if bays > MAX_BAYS {
            return Err(SelectionError::Unsatisfiable(format!(
                "{selector} matches {bays} drives, but a run can use at most {MAX_BAYS}"
            )));
        }

        let mut split = Vec::new();
        if target.together {
            for bay in 1..pinned.len() {
                if pinned[bay].host != pinned[bay - 1].host {
                    split.push(bay as u32);
                }
            }
        }
        if target.stripe_bytes.is_some() && !split.is_empty() {
            return Err(SelectionError::Unsatisfiable(format!(
                "a striped volume must be on one host, but no host has {bays} drives that match \
                 {selector}"
            )));
        }
        Ok(Self { matched: bays, read_only_left_out: 0, bays, pinned, split })
    }
}

impl Fleet {
    /// Returns the drives that `target` selects, or why the lab cannot satisfy it.
    pub fn select(&self, target: &Target) -> Result<Selection, SelectionError> {
        let matching =
            self.matching_drives(&target.select).map_err(SelectionError::Unsatisfiable)?;
        let (drives, read_only): (Vec<&Drive>, Vec<&Drive>) =
            matching.into_iter().partition(|drive| target.is_permitted_on(drive));
        let read_only_left_out = read_only.len() as u32;
        let matched = drives.len() as u32;
        let bays = match target.count {
            DriveCount::Exactly(count) => count,
            DriveCount::All => matched,
        };
        if let Some(drive) = read_only.first()
            && bays.max(1) > matched
        {
            return Err(SelectionError::ReadOnly(explain_read_only(drive)));
        }
        if bays > matched {
            return Err(SelectionError::Unsatisfiable(format!(
                "the plan wants {bays} drives, but {} matches only {matched}",
                target.select
            )));
        }

        // The choice of drives is usually left to the scheduler. But in two cases the drives are
        // pinned (chosen now). If the plan takes all the matching drives, there is nothing to
        // choose. If drives that run together do not fit on one host, the scheduler cannot choose
        // them, because it searches one host at a time.
        let mut drives_by_host = drives.chunk_by(|drive, next| drive.host == next.host);
        let spans_hosts =
            target.together && drives_by_host.all(|on_host| on_host.len() < bays as usize);
        let unpinned =
            Selection { matched, read_only_left_out, bays, pinned: Vec::new(), split: Vec::new() };
        if target.count != DriveCount::All && !spans_hosts {
            return Ok(unpinned);
        }
        self.pin_best(drives, target, unpinned)
    }

    /// Does what [`select`](Self::select) does, but always chooses the drives now. So a person can
    /// see them before the run is queued.
    pub fn select_now(&self, target: &Target) -> Result<Selection, SelectionError> {
        let selection = self.select(target)?;
        if !selection.pinned.is_empty() {
            return Ok(selection);
        }
        let mut drives =
            self.matching_drives(&target.select).map_err(SelectionError::Unsatisfiable)?;
        drives.retain(|drive| target.is_permitted_on(drive));

        // Drives that run together stay on one host: the first to have enough that are available.
        if target.together {
            self.sort_most_available_first(&mut drives);
            let mut counts = HashMap::<&str, u32>::new();
            let completes_a_group = drives.iter().find(|drive| {
                let count = counts.entry(&drive.host).or_default();
                *count += 1;
                *count == selection.bays
            });
            let host = &completes_a_group.expect("a group that spans hosts is pinned").host;
            drives.retain(|drive| drive.host == *host);
        }
        self.pin_best(drives, target, selection)
    }

    /// Returns `unpinned` with as many of `drives` pinned as it needs.
    fn pin_best(
        &self,
        mut drives: Vec<&Drive>,
        target: &Target,
        unpinned: Selection,
    ) -> Result<Selection, SelectionError> {
        let Selection { matched, read_only_left_out, bays, .. } = unpinned;
        if bays < matched {
            self.sort_most_available_first(&mut drives);
            drives.truncate(bays as usize);
        }
        drives.sort_by_key(|drive| {
            let position =
                self.hosts[&drive.host].drives.iter().position(|other| other.is_same_drive(drive));
            (&drive.host, position)
        });
        let pinned = drives.into_iter().cloned().collect();
        Ok(Selection { matched, read_only_left_out, ..Selection::pinned_to(pinned, target)? })
    }

    /// Returns the drive as its host describes it now, unless it has been removed or replaced.
    pub fn find_drive(&self, drive: &Drive) -> Option<&Drive> {
        self.hosts.get(&drive.host)?.drives.iter().find(|current| current.is_same_drive(drive))
    }

    /// Returns the drives that match `selector`, host by host. It is an error if there are none.
    pub fn matching_drives(&self, selector: &Selector) -> Result<Vec<&Drive>, String> {
        if selector.is_empty() {
            return Err(
                "the plan selects no drives; say which with --on, such as --on host=rig1".into()
            );
        }

        let matcher = selector.matcher();
        let mut drives = Vec::new();
        for (name, host) in &self.hosts {
            for position in matcher.matching_indices(name, &host.drives) {
                drives.push(&host.drives[position]);
            }
        }
        if drives.is_empty() { Err(self.explain_no_match(selector)) } else { Ok(drives) }
    }

    /// Says that no drive matches `selector`, with any misspelt key and some of the lab's drives.
    fn explain_no_match(&self, selector: &Selector) -> String {
        let mut message = format!("no drive matches {selector}");

        let labels = self.all_drives().flat_map(|drive| drive.labels.keys().map(String::as_str));
        let known_keys: Vec<_> = PROPERTIES.into_iter().chain(labels).collect();
        if let Some((key, _)) = selector.terms().find(|(key, _)| !known_keys.contains(key)) {
            message += &format!(" ({})", Complaint::unknown("key", key, known_keys));
        }

        let listed: Vec<_> =
            self.all_drives().take(MAX_DRIVES_LISTED).map(Drive::address).collect();
        if listed.is_empty() {
            return message + ": no agent has offered any yet";
        }
        message += &format!("; the lab has {}", listed.join(", "));
        let unlisted = self.all_drives().count() - listed.len();
        if unlisted > 0 {
            message += &format!(", and {unlisted} more that `ssdrig drives` lists");
        }
        message
    }

    pub fn all_drives(&self) -> impl Iterator<Item = &Drive> {
        self.hosts.values().flat_map(|host| &host.drives)
    }

    /// Puts the free drives first, then the busy ones, then those that wait for a person, and last
    /// those that are out of service.
    fn sort_most_available_first(&self, drives: &mut [&Drive]) {
        let mut leased = HashSet::new();
        for (_, part) in self.open_runs().flat_map(leased_parts) {
            leased.extend(part.drives.iter().map(|drive| (&drive.host, &drive.name)));
        }

        drives.sort_by_key(|drive| {
            let host = &self.hosts[&drive.host];
            let needs_a_person = !self.is_online(&host.name)
                || host.drained
                || host.reservations.contains_key(&drive.name);
            let is_busy = drive.outage.is_some() || leased.contains(&(&drive.host, &drive.name));
            (drive.is_out_of_service(), needs_a_person, is_busy)
        });
    }
}

/// The drives that match one selector, as positions in each host's list of drives, by host name.
/// A host with no matching drive has no entry.
type MatchesByHost = BTreeMap<String, Vec<usize>>;

/// The matching drives of each selector in the queue, so that the scheduler need not match every
/// drive again on each pass.
#[derive(Debug, Default)]
pub(super) struct MatchIndex(HashMap<Selector, MatchesByHost>);

impl MatchIndex {
    /// Returns the matches of a selector, which must have been given to [`Self::set_selectors`].
    pub fn get(&self, selector: &Selector) -> &MatchesByHost {
        &self.0[selector]
    }

    /// Makes the index cover exactly these selectors. Only the new ones are matched.
    pub fn set_selectors<'a>(
        &mut self,
        selectors: impl Iterator<Item = &'a Selector>,
        hosts: &BTreeMap<String, Arc<Host>>,
    ) {
        let wanted: HashSet<_> = selectors.collect();
        self.0.retain(|selector, _| wanted.contains(selector));
        for selector in wanted {
            if !self.0.contains_key(selector) {
                self.0.insert(selector.clone(), match_hosts(selector, hosts));
            }
        }
    }

    /// Matches one host's `drives` again, after they have changed.
    pub fn update_host(&mut self, host: &str, drives: &[Drive]) {
        for (selector, matches) in &mut self.0 {
            let positions = selector.matcher().matching_indices(host, drives);
            if positions.is_empty() {
                matches.remove(host);
            } else {
                matches.insert(host.to_owned(), positions);
            }
        }
    }

    /// Returns whether matching all of `hosts` afresh would give the same index.
    pub fn agrees_with(&self, hosts: &BTreeMap<String, Arc<Host>>) -> bool {
        self.0.iter().all(|(selector, matches)| *matches == match_hosts(selector, hosts))
    }
}

fn match_hosts(selector: &Selector, hosts: &BTreeMap<String, Arc<Host>>) -> MatchesByHost {
    let matcher = selector.matcher();
    let mut matches = MatchesByHost::new();
    for host in hosts.values() {
        let positions = matcher.matching_indices(&host.name, &host.drives);
        if !positions.is_empty() {
            matches.insert(host.name.clone(), positions);
        }
    }
    matches
}
