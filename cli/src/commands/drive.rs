//! `label` and `release` change a drive that is enrolled on this machine, or on any host of the
//! lab. `health` uses this module for a drive on another host.

use serde_json::{Value, json};
use ssdrig_agent::guard::{Enrolments, Origin, Released};
use ssdrig_model::annotations::{collect_pairs, join_pairs};
use ssdrig_model::health::Health;
use ssdrig_model::labels::LabelChange;
use ssdrig_model::text::{check_name, printable};
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1;

use crate::args::{DriveAddress, DriveNameArgs, LabArgs, LabelArgs};
use crate::client::{no_coordinator, try_connect};
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::Output;

/// How a command reaches the drive that it names.
enum Route {
    /// The drive is enrolled in this machine's home, under this name.
    Local(Enrolments, String),
    Lab(Connection, DriveAddress),
}

impl Route {
    /// Finds the way to a drive that is named as `DRIVE` or as `HOST/DRIVE`.
    async fn find(name: &str, lab: &LabArgs) -> Result<Self, Failure> {
        let home = inputs::home()?;
        let local = |name: &str| Self::Local(Enrolments::in_home(&home), name.to_owned());
        let Some((host, drive)) = name.split_once('/') else {
            // A test machine often has the address in its environment, and means its own drive.
            let means_own_drive = std::env::var_os("SSDRIG_COORDINATOR").is_some()
                && !Enrolments::in_home(&home).list().is_empty();
            if lab.coordinator.is_some() && !means_own_drive {
                return Err(Failure::usage(format!(
                    "`{name}` alone is a drive of this machine; for the lab's, write HOST/{name}"
                )));
            }
            return Ok(local(name));
        };
        if check_name(host).is_err() || check_name(drive).is_err() {
            return Err(Failure::usage(format!(
                "`{name}` is neither a drive's name nor HOST/DRIVE; `ssdrig drives` lists them"
            )));
        }

        match try_connect(&inputs::coordinator(&home, lab)?).await? {
            Some(connection) => {
                let address = DriveAddress { host: host.to_owned(), drive: drive.to_owned() };
                Ok(Self::Lab(connection, address))
            }
            // With no lab, `ssdrig drives` still puts this machine's name before each drive's.
            None if host == inputs::host_name() => Ok(local(drive)),
            None => Err(no_coordinator()),
        }
    }

    /// Returns the JSON that says which drive a command has changed.
    fn to_json(&self) -> Value {
        match self {
            Self::Local(_, name) => json!({"drive": name}),
            Self::Lab(_, DriveAddress { host, drive }) => json!({"host": host, "drive": drive}),
        }
    }
}

/// Reads the health of the drive that is named as `DRIVE` or as `HOST/DRIVE`.
pub async fn read_health(name: &str, lab: &LabArgs) -> Result<Health, Failure> {
    match Route::find(name, lab).await? {
        Route::Local(enrolments, name) => Ok(enrolments.health(&name, Origin::Local)?),
        Route::Lab(connection, DriveAddress { host, drive }) => {
            let request = v1::ReadDriveHealthRequest { host, drive };
            let response = connection.lab().read_drive_health(request).await?;
            Ok(response.into_inner().health.unwrap_or_default().into())
        }
    }
}

pub async fn label(args: LabelArgs, output: Output) -> Result<Exit, Failure> {
    let DriveNameArgs { name, lab } = args.drive;
    let change = LabelChange {
        set: collect_pairs(&args.labels, "label")?,
        remove: args.remove.iter().map(|key| key.to_lowercase()).collect(),
    };
    let route = Route::find(&name, &lab).await?;
    let mut json = route.to_json();
    let labels = match route {
        Route::Local(enrolments, name) => {
            let (_, labels) = enrolments.label(&name, &change, Origin::Local)?;
            labels
        }
        Route::Lab(connection, DriveAddress { host, drive }) => {
            let LabelChange { set, remove } = change;
            let request = v1::LabelDriveRequest { host, drive, set, remove };
            let response = connection.lab().label_drive(request).await?;
            response.into_inner().labels
        }
    };

    let text = if labels.is_empty() {
        format!("{name} has no labels.\n")
    } else {
        format!("{name} is labelled {}.\n", printable(&join_pairs(&labels)))
    };
    json["labels"] = json!(labels);
    output.print(text, json)
}

pub async fn release(args: DriveNameArgs, output: Output) -> Result<Exit, Failure> {
    let DriveNameArgs { name, lab } = args;
    let route = Route::find(&name, &lab).await?;
    let mut json = route.to_json();
    let released = match route {
        Route::Local(enrolments, name) => enrolments.release(&name, Origin::Local)?,
        Route::Lab(connection, DriveAddress { host, drive }) => {
            let request = v1::ReleaseDriveRequest { host, drive };
            let response = connection.lab().release_drive(request).await?;
            let v1::ReleaseDriveResponse { was_quarantined, was_holding } = response.into_inner();
            was_quarantined.map(|reason| Released { reason, was_holding })
        }
    };

    let text = match &released {
        Some(released) => format!("Released {name}. {}\n", describe_release(released)),
        None => format!("{name} is not quarantined, and has no hold.\n"),
    };
    json["was_holding"] = json!(released.as_ref().is_some_and(|released| released.was_holding));
    json["was_quarantined"] = json!(released.map(|released| released.reason));
    output.print(text, json)
}

/// Says, in a sentence, what had kept runs off a drive.
fn describe_release(released: &Released) -> String {
    let reason = printable(&released.reason);
    if released.was_holding {
        format!("Any run may now overwrite it. Until one does, {reason}.")
    } else {
        format!("It was quarantined: {reason}. Any run may now use it.")
    }
}
