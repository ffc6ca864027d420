//! Leases, which give a run exclusive use of drives, and the rule for when two runs would disturb
//! each other's measurements.

use super::Drive;

/// What a run has exclusive use of while it tests a drive. A stricter level compares as greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Isolation {
    /// No other run may use the drive.
    Drive,
    /// No other run may use any drive that shares the drive's link to the host, such as a PCIe root
    /// port or a SATA controller.
    Link,
    /// No other run may use any drive of the drive's host.
    Host,
}

impl Isolation {
    /// Whether this level forbids two runs to use drives `a` and `b` at the same time.
    pub fn keeps_apart(self, a: &Drive, b: &Drive) -> bool {
        if a.host != b.host {
            return false;
        }
        match self {
            Self::Drive => a.name == b.name,
            Self::Link => a.name == b.name || a.link == b.link,
            Self::Host => true,
        }
    }
}

/// A run's exclusive use of some drives.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub drives: Vec<Drive>,
    pub isolation: Isolation,
}

impl Lease {
    /// Whether this lease keeps another run from using `drive`, if that run asks for `isolation`.
    /// The stricter of the two levels decides.
    pub fn excludes(&self, drive: &Drive, isolation: Isolation) -> bool {
        let stricter = self.isolation.max(isolation);
        self.drives.iter().any(|leased| stricter.keeps_apart(leased, drive))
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
        let same_link = on("rig1", "b", "hba");
        let same_host = on("rig1", "c", "usb");

        assert!(lease(Isolation::Drive).excludes(&on("rig1", "a", "hba"), Isolation::Drive));
        assert!(!lease(Isolation::Drive).excludes(&same_link, Isolation::Drive));
        assert!(lease(Isolation::Drive).excludes(&same_link, Isolation::Link));
        assert!(lease(Isolation::Link).excludes(&same_link, Isolation::Drive));
        assert!(!lease(Isolation::Link).excludes(&same_host, Isolation::Link));
        assert!(lease(Isolation::Host).excludes(&same_host, Isolation::Drive));
        assert!(!lease(Isolation::Host).excludes(&on("rig2", "a", "hba"), Isolation::Host));
    }
}
