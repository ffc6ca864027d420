//! Converts the descriptions of drives and hosts.

use ssdrig_model::drive::{
    Drive, EraseMethod, EraseSupport, HostSetup, Medium, Outage, OutageKind, PcieLink, PcieMode,
    WriteCacheSupport,
};
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;

use super::run::parse_run_key;
use super::{Malformed, WireEnum, convert_all, impl_wire_enum};
use crate::v1;

impl_wire_enum!(Medium as v1::Medium: Device, File, Simulated, Imported);
impl_wire_enum!(EraseMethod as v1::EraseMethod: Format, Sanitize, SecureErase);
impl_wire_enum!(WriteCacheSupport as v1::Cache: Unknown, Absent, Switchable);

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
            read_only: drive.is_read_only,
            can_trim: drive.can_trim,
            can_self_test: drive.can_self_test,
            erase_methods: drive
                .erase_support
                .methods
                .iter()
                .map(|method| method.number())
                .collect(),
            erase_obstacle: drive.erase_support.obstacle.clone(),
            bus: drive.bus.clone(),
            machine: drive.machine.clone(),
            cache: drive.cache.number(),
            setup: drive.setup.clone().map(Into::into),
            outage: drive.outage.clone().map(Into::into),
        }
    }
}

impl TryFrom<v1::Drive> for Drive {
    type Error = Malformed;

    fn try_from(drive: v1::Drive) -> Result<Self, Malformed> {
        if !drive.sector_bytes.is_power_of_two() {
            return Err(Malformed("sector size"));
        }
        let medium = Medium::from_number(drive.medium)?;
        let erase_methods = drive
            .erase_methods
            .into_iter()
            .map(EraseMethod::from_number)
            .collect::<Result<_, _>>()?;

        Ok(Self {
            host: drive.host,
            name: drive.name,
            identity: drive.identity,
            medium,
            model: drive.model,
            serial: drive.serial,
            firmware: drive.firmware,
            labels: drive.labels,
            link: drive.link,
            capacity_bytes: drive.capacity_bytes,
            sector_bytes: drive.sector_bytes,
            is_read_only: drive.read_only,
            can_trim: drive.can_trim,
            can_self_test: drive.can_self_test,
            erase_support: EraseSupport { methods: erase_methods, obstacle: drive.erase_obstacle },
            bus: drive.bus,
            machine: drive.machine,
            cache: WriteCacheSupport::from_number(drive.cache)?,
            outage: drive.outage.map(Outage::try_from).transpose()?,
            setup: drive.setup.map(Into::into),
            look: None,
        })
    }
}

impl From<Outage> for v1::Outage {
    fn from(outage: Outage) -> Self {
        let mut holds_run_key = None;
        let kind = match outage.kind {
            OutageKind::Held => v1::OutageKind::Held,
            OutageKind::Missing => v1::OutageKind::Missing,
            OutageKind::Quarantined => v1::OutageKind::Quarantined,
            OutageKind::Unready => v1::OutageKind::Unready,
            // The first release refuses a kind that it does not know, and treats this one rightly.
            OutageKind::Holding(key) => {
                holds_run_key = Some(key.0.to_vec());
                v1::OutageKind::Quarantined
            }
        };
        Self { kind: kind.into(), reason: outage.reason, holds_run_key }
    }
}

impl TryFrom<v1::Outage> for Outage {
    type Error = Malformed;

    fn try_from(outage: v1::Outage) -> Result<Self, Malformed> {
        let kind = match (outage.kind(), outage.holds_run_key) {
            (v1::OutageKind::Quarantined, Some(key)) => OutageKind::Holding(parse_run_key(key)?),
            (v1::OutageKind::Quarantined, None) => OutageKind::Quarantined,
            (v1::OutageKind::Held, _) => OutageKind::Held,
            (v1::OutageKind::Missing, _) => OutageKind::Missing,
            (v1::OutageKind::Unready, _) => OutageKind::Unready,
            (v1::OutageKind::Unspecified, _) => return Err(Malformed("OutageKind")),
        };
        Ok(Self { kind, reason: outage.reason })
    }
}

impl From<HostSetup> for v1::Setup {
    fn from(setup: HostSetup) -> Self {
        Self {
            scheduler: setup.scheduler,
            nomerges: setup.nomerges,
            max_sectors_kb: setup.max_sectors_kb,
            pcie: setup.pcie.map(|link| link.current.into()),
            best_pcie: setup.pcie.map(|link| link.max.into()),
        }
    }
}

impl From<v1::Setup> for HostSetup {
    fn from(setup: v1::Setup) -> Self {
        let pcie = match (setup.pcie, setup.best_pcie) {
            (Some(current), Some(best)) => {
                Some(PcieLink { current: current.into(), max: best.into() })
            }
            _ => None,
        };
        Self {
            scheduler: setup.scheduler,
            nomerges: setup.nomerges,
            max_sectors_kb: setup.max_sectors_kb,
            pcie,
        }
    }
}

impl From<PcieMode> for v1::PcieMode {
    fn from(mode: PcieMode) -> Self {
        Self { mt_per_s: mode.mt_per_s, lanes: mode.lanes }
    }
}

impl From<v1::PcieMode> for PcieMode {
    fn from(mode: v1::PcieMode) -> Self {
        Self { mt_per_s: mode.mt_per_s, lanes: mode.lanes }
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
