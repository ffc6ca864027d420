//! Which drives a target could have, at its submission and while it is queued.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use ssdrig_model::drive::Drive;
use ssdrig_model::plan::{Count, MAX_BAYS, Target};
use ssdrig_model::selector::{Matcher, PROPERTIES, Selector};
use ssdrig_model::text::Complaint;

use super::{Fleet, Host, leased};

/// The most drives that a message lists.
const MAX_LISTED: usize = 12;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    /// How many drives matched, online or not, and how many of them will run.
    pub matched: u32,
    pub bays: u32,
    /// Which, in the order of their bays; or none, to take the first that are free.
    pub pinned: Vec<Drive>,
    /// As in a run's header.
    pub split: Vec<u32>,
}

impl Selection {
    /// Just these drives, each of which has its rows even if it never runs. Those of a host are side by side.
    pub fn of(pinned: Vec<Drive>, target: &Target) -> Result<Self, String> {
        let bays = pinned.len() as u32;
        let split: Vec<_> = (1..bays)
            .filter(|bay| {
                target.together && pinned[*bay as usize].host != pinned[*bay as usize - 1].host
            })
            .collect();
        let select = &target.select;
        if bays > MAX_BAYS {
            Err(format!("{select} matches {bays} drives, and a run takes at most {MAX_BAYS}"))
        } else if target.stripe_bytes.is_some() && !split.is_empty() {
            Err(format!(
                "a stripe is on one host, and no host has {bays} drives that match {select}"
            ))
        } else {
            Ok(Self { matched: bays, bays, pinned, split })
        }
    }
}

impl Fleet {
    fn drives(&self) -> impl Iterator<Item = &Drive> {
        self.hosts.values().flat_map(|host| &host.drives)
    }

    /// The drive as it is now, unless it was withdrawn or replaced.
    pub fn find(&self, drive: &Drive) -> Option<&Drive> {
        self.hosts.get(&drive.host)?.drives.iter().find(|it| it.is(drive))
    }

    /// At least one drive, or why there is none.
    pub fn matching<'a>(&'a self, select: &Selector) -> Result<Vec<&'a Drive>, String> {
        if select.is_empty() {
            return Err(
                "the plan selects no drives; say which with --on, such as --on host=rig1".into()
            );
        }
        let matcher = select.matcher();
        let of_host = |(name, host): (&String, &'a Arc<Host>)| {
            matcher.among(name, &host.drives).into_iter().map(move |place| &host.drives[place])
        };
        let matched: Vec<_> = self.hosts.iter().flat_map(of_host).collect();
        if !matched.is_empty() {
            return Ok(matched);
        }
        let labels = self.drives().flat_map(|drive| drive.labels.keys().map(String::as_str));
        let keys: Vec<_> = PROPERTIES.into_iter().chain(labels).collect();
        let misspelt = select.terms().find(|(key, _)| !keys.contains(key));
        let hint = misspelt
            .map(|(key, _)| format!(" ({})", Complaint::unknown("key", key, keys)))
            .unwrap_or_default();
        let known: Vec<_> = self.drives().take(MAX_LISTED).map(Drive::address).collect();
        let more = match self.drives().count() - known.len() {
            0 => String::new(),
            count => format!(", and {count} more that `ssdrig drives` lists"),
        };
        Err(match known.is_empty() {
            true => format!("no drive matches {select}{hint}: no agent has offered any yet"),
            false => {
                format!("no drive matches {select}{hint}; the lab has {}{more}", known.join(", "))
            }
        })
    }

    fn put_readiest_first(&self, drives: &mut [&Drive]) {
        let held = self.open_runs().flat_map(leased).flat_map(|(_, part)| &part.drives);
        let busy: HashSet<_> = held.map(|it| (&it.host, &it.name)).collect();
        drives.sort_by_key(|it| {
            let host = &self.hosts[&it.host];
            let is_withheld = !self.is_online(&host.name)
                || host.drained
                || host.reservations.contains_key(&it.name);
            (it.is_out(), is_withheld, it.outage.is_some() || busy.contains(&(&it.host, &it.name)))
        });
    }

    /// What `target` would take, or why it can never be met.
    pub fn select(&self, target: &Target) -> Result<Selection, String> {
        let mut drives = self.matching(&target.select)?;
        let matched = drives.len() as u32;
        let bays = if let Count::Exactly(count) = target.count { count } else { matched };
        if bays > matched {
            return Err(format!(
                "the plan wants {bays} drives, and {} matches {matched}",
                target.select
            ));
        }
        let spans_hosts = target.together
            && drives.chunk_by(|a, b| a.host == b.host).all(|host| host.len() < bays as usize);
        if target.count != Count::All && !spans_hosts {
            return Ok(Selection { matched, bays, pinned: Vec::new(), split: Vec::new() });
        }
        if bays < matched {
            self.put_readiest_first(&mut drives);
            drives.truncate(bays as usize);
        }
        drives.sort_by_key(|it| {
            (&it.host, self.hosts[&it.host].drives.iter().position(|other| other.is(it)))
        });
        Ok(Selection { matched, ..Selection::of(drives.into_iter().cloned().collect(), target)? })
    }
}

/// For each selector in the queue, each host's drives that match it, by their places in its list.
#[derive(Debug, Default)]
pub(super) struct Matches(HashMap<Selector, BTreeMap<String, Vec<usize>>>);

impl Matches {
    pub fn of(&self, selector: &Selector) -> &BTreeMap<String, Vec<usize>> {
        &self.0[selector]
    }

    pub fn keep_for<'a>(
        &mut self,
        selectors: impl Iterator<Item = &'a Selector>,
        hosts: &BTreeMap<String, Arc<Host>>,
    ) {
        let wanted: HashSet<_> = selectors.collect();
        self.0.retain(|selector, _| wanted.contains(selector));
        for selector in Vec::from_iter(wanted.into_iter().filter(|it| !self.0.contains_key(*it))) {
            let matcher = selector.matcher();
            let found =
                hosts.values().filter_map(|host| found_on(&matcher, &host.name, &host.drives));
            self.0.insert(selector.clone(), found.collect());
        }
    }

    pub fn update(&mut self, host: &str, drives: &[Drive]) {
        for (selector, hosts) in &mut self.0 {
            hosts.remove(host);
            hosts.extend(found_on(&selector.matcher(), host, drives));
        }
    }
}

fn found_on(matcher: &Matcher, host: &str, drives: &[Drive]) -> Option<(String, Vec<usize>)> {
    let places = matcher.among(host, drives);
    (!places.is_empty()).then(|| (host.to_owned(), places))
}
