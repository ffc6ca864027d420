//! Chooses the CPUs that a drive's workers run on.
//!
//! On a machine with several NUMA nodes, a worker on the wrong node reaches its drive, and its
//! buffers, over the link between the nodes. That adds latency, and varies from run to run. So
//! workers stay on the drive's own node, unless `agent.toml` names other CPUs.

use ssdrig_model::event::{Halt, Outcome};

use super::drive::RealDrive;
use crate::config::AgentConfig;
use crate::hardware::cpu_list::CpuList;
use crate::runner::control::DriveControl;
use crate::runner::host_failure;

/// Returns the CPUs for workers that send I/O to all of `drives`, or `None` if they may use any.
pub(super) fn worker_cpus<'a>(
    drives: impl Iterator<Item = &'a RealDrive>,
    config: &AgentConfig,
) -> Result<Option<CpuList>, Halt> {
    let allowed = allowed_cpus()?;
    let mut cpus = CpuList::default();
    for drive in drives {
        let near = drive.block().and_then(|block| block.local_cpus());
        cpus.add(&choose(config.cpus_for(drive.name()), near.as_ref(), &allowed));
    }
    Ok(if cpus == allowed { None } else { Some(cpus) })
}

/// Refuses a drive whose CPUs in `agent.toml` include any that ssdrig may not use.
pub(in crate::runner) fn check_configured_cpus(
    drive_name: &str,
    config: &AgentConfig,
) -> Result<(), Halt> {
    let Some(configured) = config.cpus_for(drive_name) else { return Ok(()) };
    let allowed = allowed_cpus()?;
    if configured.intersection(&allowed) == *configured {
        return Ok(());
    }
    let reason = format!(
        "agent.toml gives drive {drive_name} the CPUs {configured}, but ssdrig may use only \
         {allowed} on this machine; change `cpus` there"
    );
    Err(Halt::new(Outcome::BadPlan, reason))
}

fn allowed_cpus() -> Result<CpuList, Halt> {
    CpuList::allowed().map_err(|error| host_failure("list its CPUs", error))
}

fn choose(configured: Option<&CpuList>, near: Option<&CpuList>, allowed: &CpuList) -> CpuList {
    let wanted = configured.or(near).unwrap_or(allowed).intersection(allowed);
    // Whoever confined ssdrig to another node has already chosen its CPUs.
    if wanted.is_empty() { allowed.clone() } else { wanted }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_configuration_wins_over_the_node_and_neither_widens_what_is_allowed() {
        let chosen = |configured: Option<&str>, near: Option<&str>, allowed| {
            let parse = |text| CpuList::parse(text).unwrap();
            let configured = configured.map(parse);
            choose(configured.as_ref(), near.map(parse).as_ref(), &parse(allowed)).to_string()
        };
        assert_eq!(chosen(None, None, "0-15"), "0-15");
        assert_eq!(chosen(None, Some("8-15"), "0-15"), "8-15");
        assert_eq!(chosen(Some("2,3"), Some("8-15"), "0-15"), "2-3");
        assert_eq!(chosen(None, Some("8-15"), "4-9"), "8-9");
        assert_eq!(chosen(None, Some("8-15"), "0-3"), "0-3");
    }
}
