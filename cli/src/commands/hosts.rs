//! `drain`, `abandon` and `reserve`: an operator's say over the lab's machines.

use serde_json::json;
use ssdrig_proto::v1;

use crate::args::{Abandon, Drain, Reserve};
use crate::client::connection;
use crate::exit::{Exit, Failure};
use crate::output::Output;

pub async fn drain(Drain { host, undo, lab }: Drain, output: Output) -> Result<Exit, Failure> {
    let runs = names(
        connection(&lab)
            .await?
            .lab()
            .drain_host(v1::DrainHostRequest { host: host.clone(), undo })
            .await?
            .into_inner()
            .runs,
    );
    let text = match () {
        _ if undo => format!("{host} takes work again.\n"),
        _ if runs.is_empty() => format!("{host} is drained, and idle.\n"),
        _ => format!(
            "Nothing new will start on {host}. Still working there: run {}.\n",
            runs.join(", ")
        ),
    };
    output.answer(text, json!({"host": host, "drained": !undo, "runs": runs}))
}

pub async fn abandon(Abandon { host, lab }: Abandon, output: Output) -> Result<Exit, Failure> {
    let runs = names(
        connection(&lab)
            .await?
            .lab()
            .abandon_host(v1::AbandonHostRequest { host: host.clone() })
            .await?
            .into_inner()
            .runs,
    );
    let ended = if runs.is_empty() {
        String::new()
    } else {
        format!(" Its part of run {} has ended.", runs.join(", "))
    };
    let text = format!(
        "{host} is forgotten.{ended} To keep it from coming back: ssdrig token revoke agent:{host}\n"
    );
    output.answer(text, json!({"host": host, "runs": runs}))
}

pub async fn reserve(
    Reserve { drive: (host, drive), undo, lab }: Reserve,
    output: Output,
) -> Result<Exit, Failure> {
    connection(&lab)
        .await?
        .lab()
        .reserve_drive(v1::ReserveDriveRequest { host: host.clone(), drive: drive.clone(), undo })
        .await?;
    let whose = if undo { "is anyone's again" } else { "starts only your runs from now on" };
    output.answer(
        format!("{host}/{drive} {whose}.\n"),
        json!({"host": host, "drive": drive, "reserved": !undo}),
    )
}

fn names(runs: Vec<u64>) -> Vec<String> {
    runs.iter().map(ToString::to_string).collect()
}
