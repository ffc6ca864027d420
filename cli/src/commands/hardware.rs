//! `scan` and `health` describe drives, and write nothing to them.

use serde_json::{Value, json};
use ssdrig_agent::guard::{Enrolments, ScannedDrive};
use ssdrig_model::units::rough_size;
use ssdrig_report::Column;
use ssdrig_report::lists::Listing;

use super::drive::read_health;
use crate::args::HealthArgs;
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::Output;

pub fn scan(output: Output) -> Result<Exit, Failure> {
    let scanned_drives = Enrolments::in_home(&inputs::home()?).scan(&inputs::host_name());
    let columns = [
        Column::text("device"),
        Column::text("enrolled as"),
        Column::text("bus"),
        Column::text("model"),
        Column::text("serial"),
        Column::text("firmware"),
        Column::figures("size"),
        Column::figures("sector"),
        Column::text("TRIM"),
        Column::text("erase"),
        Column::text("shared link"),
        Column::text("state"),
    ];
    let items = scanned_drives.iter().map(|scanned| (table_row(scanned), to_json(scanned)));
    let mut listing = Listing::new("drives", &columns, items, "This machine has no drives.");
    for scanned in &scanned_drives {
        let remarks = remarks(scanned);
        if !remarks.is_empty() {
            listing.add_remark(&format!("{}: {}.", scanned.path.display(), remarks.join("; ")));
        }
    }
    output.print_listing(listing)
}

fn table_row(scanned: &ScannedDrive) -> Vec<String> {
    let drive = &scanned.drive;
    let erase_methods: Vec<_> =
        drive.erase_support.methods.iter().map(|method| method.name()).collect();
    vec![
        scanned.path.display().to_string(),
        enrolled_name(scanned).unwrap_or_default().to_owned(),
        drive.bus.clone().unwrap_or_default(),
        drive.model.clone(),
        drive.serial.clone().unwrap_or_default(),
        drive.firmware.clone().unwrap_or_default(),
        rough_size(drive.capacity_bytes),
        drive.sector_bytes.to_string(),
        if drive.can_trim { "yes" } else { "no" }.to_owned(),
        if erase_methods.is_empty() { "no".to_owned() } else { erase_methods.join(",") },
        drive.link.clone(),
        state_name(scanned).to_owned(),
    ]
}

fn to_json(scanned: &ScannedDrive) -> Value {
    let mut value = ssdrig_report::json::drive(&scanned.drive);
    value["drive"] = json!(enrolled_name(scanned));
    value["path"] = json!(scanned.path.to_string_lossy());
    value["state"] = json!(state_name(scanned));
    value["users"] = json!(scanned.users);
    value["doubt"] = json!(scanned.identity_problem);
    value["write_obstacle"] = json!(scanned.write_obstacle);
    value
}

fn enrolled_name(scanned: &ScannedDrive) -> Option<&str> {
    if scanned.is_enrolled { Some(&scanned.drive.name) } else { None }
}

/// Returns the drive's state. The JSON has the same word, so scripts depend on it.
fn state_name(scanned: &ScannedDrive) -> &'static str {
    if let Some(outage) = &scanned.drive.outage {
        outage.kind.name()
    } else if !scanned.users.is_empty() {
        "in use"
    } else if scanned.identity_problem.is_some() {
        "ambiguous"
    } else if scanned.write_obstacle.is_some() {
        "unwritable"
    } else {
        "free"
    }
}

/// Returns each reason that the drive cannot be enrolled, erased or written. The reasons are worded
/// to be joined into one sentence.
fn remarks(scanned: &ScannedDrive) -> Vec<String> {
    let mut remarks = scanned.users.clone();
    if let Some(identity_problem) = &scanned.identity_problem {
        remarks.push(identity_problem.clone());
    }
    if scanned.drive.is_read_only {
        remarks.push("it is enrolled read-only".to_owned());
    }
    let erase_support = &scanned.drive.erase_support;
    if erase_support.methods.is_empty()
        && let Some(obstacle) = &erase_support.obstacle
    {
        remarks.push(format!("it cannot be erased, because {obstacle}"));
    }
    if let Some(obstacle) = scanned.write_obstacle {
        remarks.push(obstacle.to_owned());
    }
    remarks
}

pub async fn health(args: HealthArgs, output: Output) -> Result<Exit, Failure> {
    let health = if let Some(path) = args.from {
        let report = inputs::read_smartctl_report(&path)?;
        ssdrig_agent::health_from_smartctl(&report)
            .map_err(|cause| Failure::usage(format!("{}: {cause}", path.display())))?
    } else {
        // clap requires a name if there is no `--from`.
        let name = args.name.unwrap_or_default();
        let is_path = ["/", "./", "../"].iter().any(|start| name.starts_with(start));
        if is_path {
            Enrolments::in_home(&inputs::home()?).health_at(name.as_ref())?
        } else {
            read_health(&name, &args.lab).await?
        }
    };
    output.print_listing(ssdrig_report::health::listing(&health))
}
