//! What the lab knows of a drive, and when two users of drives would disturb each other.

use std::collections::BTreeMap;
use std::fmt;

use crate::text::name_of;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Drive {
    pub host: String,
    pub name: String,
    /// Tells it from another drive that has its name later.
    pub identity: String,
    pub medium: Medium,
    /// How it is attached: `nvme`, `sata`, `sas`, `usb`, `loop` and so on.
    pub bus: Option<String>,
    /// What it is in: its host's kernel and processor, or the model that `--sim` named.
    pub machine: Option<String>,
    pub model: String,
    pub serial: Option<String>,
    pub firmware: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// Drives of one host with the same link share its bandwidth.
    pub link: String,
    pub capacity_bytes: u64,
    pub sector_bytes: u32,
    pub can_trim: bool,
    pub erasing: Erasing,
    pub cache: Cache,
    /// Why it cannot be used just now.
    pub outage: Option<Outage>,
    /// How the host was set up for the drive when a run took it. Only a block device in a run has this.
    pub setup: Option<Setup>,
}

/// The settings of the kernel and the link that decide which commands a drive gets, and how fast.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Setup {
    /// These three are the attributes of the same names under `queue/` in sysfs.
    pub scheduler: Option<String>,
    pub nomerges: Option<u64>,
    pub max_sectors_kb: Option<u64>,
    /// The link of an NVMe drive, or of the adapter that another kind of drive is attached to.
    pub pcie: Option<PcieLink>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PcieLink {
    pub current: PcieMode,
    /// The best that the device can do. Its slot may offer less.
    pub most: PcieMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PcieMode {
    /// Millions of transfers a second on each lane.
    pub mt_per_s: u32,
    pub lanes: u32,
}

impl PcieLink {
    pub fn is_degraded(&self) -> bool {
        self.current.mt_per_s < self.most.mt_per_s || self.current.lanes < self.most.lanes
    }
}

impl PcieMode {
    pub fn gt_per_s(self) -> f64 {
        f64::from(self.mt_per_s) / 1000.0
    }
}

impl fmt::Display for PcieMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gt_per_s(), self.lanes)
    }
}

/// How a drive can be erased.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Erasing {
    /// The usual one comes first.
    pub methods: Vec<EraseMethod>,
    /// What keeps it from a method that it has, as a clause.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EraseMethod {
    /// NVMe Format NVM, with a user data erase.
    Format,
    /// NVMe Sanitize, with a block erase.
    Sanitize,
    /// ATA SECURITY ERASE UNIT.
    SecureErase,
}

/// What can be done about a drive's volatile write cache.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Cache {
    #[default]
    Unknown,
    Absent,
    Switchable,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outage {
    pub kind: OutageKind,
    /// As a clause.
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OutageKind {
    /// A process other than its agent is running a plan on it.
    Held,
    Missing,
    Quarantined,
    /// Its agent has nowhere to keep results.
    Unready,
}

impl EraseMethod {
    pub const NAMES: [(&str, Self); 3] = [
        ("format", Self::Format),
        ("sanitize", Self::Sanitize),
        ("secure-erase", Self::SecureErase),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }
}

impl Cache {
    pub const NAMES: [(&str, Self); 3] =
        [("unknown", Self::Unknown), ("absent", Self::Absent), ("switchable", Self::Switchable)];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    pub fn can_be(self, on: bool) -> bool {
        self == Self::Switchable || (self == Self::Absent && !on)
    }
}

impl OutageKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Missing => "missing",
            Self::Quarantined => "quarantined",
            Self::Unready => "unready",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Medium {
    Device,
    /// A file, or a loop device over one.
    File,
    Simulated,
}

impl Drive {
    /// The drive's name across the lab: `host/name`.
    pub fn address(&self) -> String {
        format!("{}/{}", self.host, self.name)
    }

    pub fn is_simulated(&self) -> bool {
        self.medium == Medium::Simulated
    }

    /// What its history is kept under. A real drive has the same in another bay, and simulated ones of
    /// a model share an identity.
    pub fn history_key(&self) -> String {
        if self.is_simulated() { self.address() } else { self.identity.clone() }
    }

    /// Whether its agent would refuse it, even once nobody else has it.
    pub fn is_out(&self) -> bool {
        self.outage.as_ref().is_some_and(|it| it.kind != OutageKind::Held)
    }

    /// The RAID-0 volume that `members` make. There is at least one, and they are on one host.
    pub fn volume(members: &[Self], stripe_bytes: u64) -> Self {
        let (first, count) = (&members[0], members.len());
        let joined =
            |text: fn(&Self) -> &str| members.iter().map(text).collect::<Vec<_>>().join("+");
        let stripes = members.iter().map(|it| it.capacity_bytes / stripe_bytes).min().unwrap_or(0);
        let alike = members.iter().all(|it| it.model == first.model);
        let all_have =
            |method: &EraseMethod| members.iter().all(|it| it.erasing.methods.contains(method));
        Self {
            name: joined(|it| &it.name),
            identity: joined(|it| &it.identity),
            medium: members.iter().find(|it| it.medium != Medium::Device).unwrap_or(first).medium,
            model: format!("RAID-0 of {count} {}", if alike { &first.model } else { "drives" }),
            serial: None,
            firmware: None,
            setup: None,
            capacity_bytes: (stripes * stripe_bytes).saturating_mul(count as u64),
            sector_bytes: members.iter().fold(0, |most, it| it.sector_bytes.max(most)),
            can_trim: members.iter().all(|it| it.can_trim),
            erasing: Erasing {
                methods: first.erasing.methods.iter().copied().filter(all_have).collect(),
                obstacle: members.iter().find_map(|it| it.erasing.obstacle.clone()),
            },
            cache: if members.iter().all(|it| it.cache == first.cache) {
                first.cache
            } else {
                Cache::Unknown
            },
            ..first.clone()
        }
    }

    pub fn is(&self, other: &Self) -> bool {
        (&self.host, &self.name, &self.identity) == (&other.host, &other.name, &other.identity)
    }
}

/// What nobody else may use while a run has a drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isolation {
    Drive,
    Link,
    Host,
}

impl Isolation {
    pub fn keeps_apart(self, a: &Drive, b: &Drive) -> bool {
        a.host == b.host
            && (a.name == b.name || self == Self::Host || (self == Self::Link && a.link == b.link))
    }
}

/// The right to use some drives undisturbed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub drives: Vec<Drive>,
    pub isolation: Isolation,
}

impl Lease {
    /// Whether this lease and a use of `drive` under `isolation` rule each other out. The stricter
    /// of the two decides.
    pub fn excludes(&self, drive: &Drive, isolation: Isolation) -> bool {
        self.drives.iter().any(|held| self.isolation.max(isolation).keeps_apart(held, drive))
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        other.drives.iter().any(|drive| self.excludes(drive, other.isolation))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::drive;

    #[test]
    fn the_stricter_isolation_of_two_users_decides() {
        let on = |host: &str, name, link: &str| Drive {
            host: host.into(),
            link: link.into(),
            ..drive(name)
        };
        let lease = |isolation| Lease { drives: vec![on("rig1", "a", "hba")], isolation };
        let (same_link, same_host) = (on("rig1", "b", "hba"), on("rig1", "c", "usb"));

        assert!(lease(Isolation::Drive).excludes(&on("rig1", "a", "hba"), Isolation::Drive));
        assert!(!lease(Isolation::Drive).excludes(&same_link, Isolation::Drive));
        assert!(lease(Isolation::Drive).excludes(&same_link, Isolation::Link));
        assert!(lease(Isolation::Link).excludes(&same_link, Isolation::Drive));
        assert!(!lease(Isolation::Link).excludes(&same_host, Isolation::Link));
        assert!(lease(Isolation::Host).excludes(&same_host, Isolation::Drive));
        assert!(!lease(Isolation::Host).excludes(&on("rig2", "a", "hba"), Isolation::Host));
    }
}
