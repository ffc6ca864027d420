//! Several drives that are tested as one RAID-0 volume.

use super::{Drive, EraseSupport, Medium, WriteCacheSupport};
use crate::units::format_size;

/// The members of a RAID-0 volume, and its stripe size, which `mdadm` calls the chunk size.
///
/// Steps know nothing of volumes. A step treats the volume as the single [`Drive`] that
/// [`to_drive`](Self::to_drive) returns.
#[derive(Debug, Clone, Copy)]
pub struct StripeSet<'a> {
    /// The drives, in the order of their positions in the run. There is at least one, and all are
    /// on one host.
    pub members: &'a [Drive],
    /// How many consecutive bytes of the volume go to one member.
    pub stripe_bytes: u64,
}

/// Why some drives cannot form a volume.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StripeSetError {
    #[error("real and simulated drives have no common clock, and cannot be striped")]
    RealAndSimulated,
    #[error(
        "a stripe size of {} does not suit drive {drive}; use a multiple of its \
         {sector_bytes}-byte sector that is no larger than the drive",
        format_size(*stripe_bytes)
    )]
    UnsuitableStripe { drive: String, sector_bytes: u32, stripe_bytes: u64 },
}

impl StripeSet<'_> {
    /// Checks that the members can form a volume with this stripe size.
    pub fn check(self) -> Result<(), StripeSetError> {
        let Self { members, stripe_bytes } = self;
        if members.iter().any(|member| member.is_simulated() != members[0].is_simulated()) {
            return Err(StripeSetError::RealAndSimulated);
        }

        for member in members {
            let is_whole_sectors = stripe_bytes.is_multiple_of(member.sector_bytes.into());
            if member.capacity_bytes < stripe_bytes || !is_whole_sectors {
                return Err(StripeSetError::UnsuitableStripe {
                    drive: member.name.clone(),
                    sector_bytes: member.sector_bytes,
                    stripe_bytes,
                });
            }
        }
        Ok(())
    }

    /// Describes the volume as one drive, which can do only what all of the members can.
    pub fn to_drive(self) -> Drive {
        let members = self.members;
        let first = &members[0];
        // If even one member is a file, the volume's figures include a file system, so the whole
        // volume counts as a file.
        let not_a_device = members.iter().find(|member| member.medium != Medium::Device);
        let caches_match = members.iter().all(|member| member.cache == first.cache);

        Drive {
            name: self.join(|member| &member.name),
            identity: self.join(|member| &member.identity),
            medium: not_a_device.unwrap_or(first).medium,
            model: self.model(),
            serial: None,
            firmware: None,
            setup: None,
            look: None,
            capacity_bytes: self.capacity_bytes(),
            sector_bytes: members.iter().map(|member| member.sector_bytes).max().unwrap_or(0),
            is_read_only: members.iter().any(|member| member.is_read_only),
            can_trim: members.iter().all(|member| member.can_trim),
            can_self_test: members.iter().filter_map(|member| member.can_self_test).min(),
            erase_support: self.erase_support(),
            cache: if caches_match { first.cache } else { WriteCacheSupport::Unknown },
            ..first.clone()
        }
    }

    /// Returns a volume made of the first member, a volume made of the first two members, and so
    /// on. A plan whose matrix sweeps `bays` (the number of drives in use) runs on each of these in
    /// turn.
    pub fn volumes_by_member_count(self) -> Vec<Drive> {
        let counts = 1..=self.members.len();
        counts.map(|count| Self { members: &self.members[..count], ..self }.to_drive()).collect()
    }

    /// Each member contributes as many whole stripes as the smallest member holds.
    fn capacity_bytes(self) -> u64 {
        let smallest_bytes = self.members.iter().map(|member| member.capacity_bytes).min();
        let stripes_per_member = smallest_bytes.unwrap_or(0) / self.stripe_bytes;
        (stripes_per_member * self.stripe_bytes).saturating_mul(self.members.len() as u64)
    }

    fn model(self) -> String {
        let first_model = &self.members[0].model;
        let models_match = self.members.iter().all(|member| member.model == *first_model);
        let model = if models_match { first_model } else { "drives" };
        format!("RAID-0 of {} {model}", self.members.len())
    }

    fn erase_support(self) -> EraseSupport {
        let members = self.members;
        let mut methods = members[0].erase_support.methods.clone();
        methods.retain(|method| {
            members.iter().all(|member| member.erase_support.methods.contains(method))
        });
        let obstacle = members.iter().find_map(|member| member.erase_support.obstacle.clone());
        EraseSupport { methods, obstacle }
    }

    /// Joins one field of every member with `+`.
    fn join(self, field: fn(&Drive) -> &str) -> String {
        self.members.iter().map(field).collect::<Vec<_>>().join("+")
    }
}
