//! `drain`, `abandon` and `reserve` control which of the lab's hosts and drives get runs.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use ssdrig_model::drive::{Drive, OutageKind};
use ssdrig_model::session::HostStatus;
use ssdrig_proto::v1;

use super::lists::fetch_hosts;
use crate::args::{AbandonArgs, DrainArgs, DriveAddress, LabArgs, ReserveArgs};
use crate::client::connect;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::stderr;

const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

pub async fn drain(args: DrainArgs, output: Output) -> Result<Exit, Failure> {
    let DrainArgs { host, undo, wait, lab } = args;
    let request = v1::DrainHostRequest { host: host.clone(), undo };
    let response = connect(&lab).await?.lab().drain_host(request).await?.into_inner();

    let mut runs: Vec<String> = response.runs.iter().map(u64::to_string).collect();
    if wait {
        wait_until_idle(&host, &lab).await?;
        runs.clear();
    }
    let text = if undo {
        format!("New runs can start on {host} again.\n")
    } else if runs.is_empty() {
        format!("{host} is drained, and idle.\n")
    } else {
        let runs = runs.join(", ");
        format!("No new run will start on {host}. It is still working on run {runs}.\n")
    };
    output.print(text, json!({"host": host, "drained": !undo, "runs": runs}))
}

/// Returns when no run is working on the drained `host`, even if the coordinator restarts meanwhile.
async fn wait_until_idle(host: &str, lab: &LabArgs) -> Result<(), Failure> {
    let mut shown_reason = String::new();
    loop {
        let hosts = match fetch_hosts(lab).await {
            Err(failure) if failure.is_transient => None,
            result => result?,
        };
        let reason = match hosts {
            None => "the coordinator is unreachable".to_owned(),
            Some(hosts) => {
                let Some(status) = hosts.iter().find(|status| status.name == host) else {
                    return Err(Failure::rig(format!("{host} has been removed from the lab")));
                };
                if !status.drained {
                    return Err(Failure::rig(format!(
                        "someone has let new runs start on {host} again; `ssdrig audit` says who"
                    )));
                }
                let Some(reason) = why_not_idle(status) else {
                    if !status.online {
                        stderr::warn(format_args!(
                            "{host} is offline, so the lab cannot see whether it has a local run"
                        ));
                    }
                    return Ok(());
                };
                reason
            }
        };
        if reason != shown_reason {
            stderr::line(format_args!("waiting: {reason}"));
            shown_reason = reason;
        }
        tokio::time::sleep(IDLE_POLL_INTERVAL).await;
    }
}

/// Says what `host` is still working on, or returns `None` if it is idle.
fn why_not_idle(host: &HostStatus) -> Option<String> {
    let name = &host.name;
    if !host.leases.is_empty() {
        let ids: BTreeSet<_> = host.leases.values().collect();
        let runs = ids.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        if host.online {
            return Some(format!("{name} is working on run {runs}"));
        }
        return Some(format!(
            "{name} is offline, and may be working on run {runs}; to give up on it, run \
             `ssdrig abandon {name}`"
        ));
    }
    // What an offline host last said about its local runs will never be brought up to date.
    let is_held = |drive: &&Drive| {
        drive.outage.as_ref().is_some_and(|outage| outage.kind == OutageKind::Held)
    };
    match host.drives.iter().find(is_held) {
        Some(drive) if host.online => Some(format!("{} is in a local run", drive.address())),
        _ => None,
    }
}

pub async fn abandon(args: AbandonArgs, output: Output) -> Result<Exit, Failure> {
    let AbandonArgs { host, lab } = args;
    let request = v1::AbandonHostRequest { host: host.clone() };
    let response = connect(&lab).await?.lab().abandon_host(request).await?.into_inner();

    let runs: Vec<String> = response.runs.iter().map(u64::to_string).collect();
    let mut text = format!("{host} is removed from the lab.");
    if !runs.is_empty() {
        text += &format!(" Its work on run {} has ended.", runs.join(", "));
    }
    text += &format!(" To keep it from coming back: ssdrig token revoke agent:{host}\n");
    output.print(text, json!({"host": host, "runs": runs}))
}

pub async fn reserve(args: ReserveArgs, output: Output) -> Result<Exit, Failure> {
    let ReserveArgs { drive: DriveAddress { host, drive }, undo, lab } = args;
    let request = v1::ReserveDriveRequest { host: host.clone(), drive: drive.clone(), undo };
    connect(&lab).await?.lab().reserve_drive(request).await?;

    let text = if undo {
        format!("{host}/{drive} is no longer reserved.\n")
    } else {
        format!("{host}/{drive} is reserved. From now on, only your runs can start on it.\n")
    };
    output.print(text, json!({"host": host, "drive": drive, "reserved": !undo}))
}
