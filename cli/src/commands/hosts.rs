//! `drain`, `abandon` and `reserve` control which of the lab's hosts and drives get runs.

use serde_json::json;
use ssdrig_proto::v1;

use crate::args::{AbandonArgs, DrainArgs, DriveAddress, ReserveArgs};
use crate::client::connect;
use crate::exit::{Exit, Failure};
use crate::output::Output;

pub async fn drain(args: DrainArgs, output: Output) -> Result<Exit, Failure> {
    let DrainArgs { host, undo, lab } = args;
    let request = v1::DrainHostRequest { host: host.clone(), undo };
    let response = connect(&lab).await?.lab().drain_host(request).await?.into_inner();

    let runs: Vec<String> = response.runs.iter().map(u64::to_string).collect();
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
