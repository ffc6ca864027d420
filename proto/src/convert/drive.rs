//! Drives and hosts.

use ssdrig_model::drive::{
    Cache, Drive, EraseMethod, Erasing, Medium, Outage, OutageKind, PcieLink, PcieMode, Setup,
};
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;

use super::{Malformed, Numbered, convert_all, twins};
use crate::v1;

twins!(Medium, Medium: Device, File, Simulated);
twins!(EraseMethod, EraseMethod: Format, Sanitize, SecureErase);
twins!(Cache, Cache: Unknown, Absent, Switchable);
twins!(OutageKind, OutageKind: Held, Missing, Quarantined, Unready);

impl From<&Drive> for v1::Drive {
    fn from(drive: &Drive) -> Self {
        Self {
            host: drive.host.clone(),
            name: drive.name.clone(),
            identity: drive.identity.clone(),
            medium: drive.medium.number(),
            model: drive.model.clone(),
            serial: drive.serial.clone(),
            firmware: drive.firmware.clone(),
            labels: drive.labels.clone(),
            link: drive.link.clone(),
            capacity_bytes: drive.capacity_bytes,
            sector_bytes: drive.sector_bytes,
            can_trim: drive.can_trim,
            erase_methods: drive.erasing.methods.iter().map(|it| it.number()).collect(),
            erase_obstacle: drive.erasing.obstacle.clone(),
            bus: drive.bus.clone(),
            machine: drive.machine.clone(),
            cache: drive.cache.number(),
            setup: drive.setup.clone().map(Into::into),
            outage: drive
                .outage
                .clone()
                .map(|it| v1::Outage { kind: it.kind.number(), reason: it.reason }),
        }
    }
}

impl TryFrom<v1::Drive> for Drive {
    type Error = Malformed;

    fn try_from(drive: v1::Drive) -> Result<Self, Malformed> {
        if !drive.sector_bytes.is_power_of_two() {
            return Err(Malformed("sector size"));
        }
        let outage = |v1::Outage { kind, reason }| {
            OutageKind::from_number(kind).map(|kind| Outage { kind, reason })
        };
        Ok(Self {
            host: drive.host,
            name: drive.name,
            identity: drive.identity,
            medium: Medium::from_number(drive.medium)?,
            model: drive.model,
            serial: drive.serial,
            firmware: drive.firmware,
            labels: drive.labels,
            link: drive.link,
            capacity_bytes: drive.capacity_bytes,
            sector_bytes: drive.sector_bytes,
            can_trim: drive.can_trim,
            erasing: Erasing {
                methods: drive
                    .erase_methods
                    .into_iter()
                    .map(EraseMethod::from_number)
                    .collect::<Result<_, _>>()?,
                obstacle: drive.erase_obstacle,
            },
            bus: drive.bus,
            machine: drive.machine,
            cache: Cache::from_number(drive.cache)?,
            outage: drive.outage.map(outage).transpose()?,
            setup: drive.setup.map(Into::into),
        })
    }
}

impl From<Setup> for v1::Setup {
    fn from(Setup { scheduler, nomerges, max_sectors_kb, pcie }: Setup) -> Self {
        let mode = |PcieMode { mt_per_s, lanes }| v1::PcieMode { mt_per_s, lanes };
        Self {
            scheduler,
            nomerges,
            max_sectors_kb,
            pcie: pcie.map(|link| mode(link.current)),
            best_pcie: pcie.map(|link| mode(link.most)),
        }
    }
}

impl From<v1::Setup> for Setup {
    fn from(v1::Setup { scheduler, nomerges, max_sectors_kb, pcie, best_pcie }: v1::Setup) -> Self {
        let mode = |v1::PcieMode { mt_per_s, lanes }| PcieMode { mt_per_s, lanes };
        let link = |(current, most)| PcieLink { current: mode(current), most: mode(most) };
        Self { scheduler, nomerges, max_sectors_kb, pcie: pcie.zip(best_pcie).map(link) }
    }
}

impl From<&HostStatus> for v1::ListHostsResponse {
    fn from(host: &HostStatus) -> Self {
        Self {
            name: host.name.clone(),
            version: host.version.clone(),
            online: host.online,
            drained: host.drained,
            clock_skew_s: host.clock_skew_s,
            reservations: host.reservations.clone(),
            drives: host.drives.iter().map(Into::into).collect(),
            leases: host.leases.iter().map(|(drive, run)| (drive.clone(), run.0)).collect(),
        }
    }
}

impl TryFrom<v1::ListHostsResponse> for HostStatus {
    type Error = Malformed;

    fn try_from(host: v1::ListHostsResponse) -> Result<Self, Malformed> {
        Ok(Self {
            name: host.name,
            version: host.version,
            drained: host.drained,
            reservations: host.reservations,
            clock_skew_s: host.clock_skew_s,
            online: host.online,
            drives: convert_all(host.drives)?,
            leases: host.leases.into_iter().map(|(drive, run)| (drive, RunId(run))).collect(),
        })
    }
}
