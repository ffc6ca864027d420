//! `scan` and `health`: looking at this machine's drives.

use serde_json::json;
use ssdrig_agent::guard::{Enrolments, Sighting};
use ssdrig_model::units::rough_size;
use ssdrig_report::Column;
use ssdrig_report::lists::Listing;

use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{args, inputs};

pub fn scan(output: Output) -> Result<Exit, Failure> {
    let sightings = Enrolments::in_home(&inputs::home()?).scan(&inputs::host_name());
    let item = |Sighting { path, drive, is_enrolled, users, doubt, write_obstacle }: &Sighting| {
        let methods: Vec<_> = drive.erasing.methods.iter().map(|it| it.name()).collect();
        let state = match &drive.outage {
            Some(outage) => outage.kind.name(),
            None if !users.is_empty() => "in use",
            None if doubt.is_some() => "ambiguous",
            None if write_obstacle.is_some() => "unwritable",
            None => "free",
        };
        let name = is_enrolled.then(|| drive.name.clone());
        let row = vec![
            path.display().to_string(),
            name.clone().unwrap_or_default(),
            drive.bus.clone().unwrap_or_default(),
            drive.model.clone(),
            drive.serial.clone().unwrap_or_default(),
            drive.firmware.clone().unwrap_or_default(),
            rough_size(drive.capacity_bytes),
            drive.sector_bytes.to_string(),
            if drive.can_trim { "yes" } else { "no" }.to_owned(),
            if methods.is_empty() { "no".to_owned() } else { methods.join(",") },
            drive.link.clone(),
            state.to_owned(),
        ];
        let mut value = ssdrig_report::json::drive(drive);
        (value["drive"], value["path"], value["state"]) =
            (json!(name), json!(path.to_string_lossy()), json!(state));
        (value["users"], value["doubt"]) = (json!(users), json!(doubt));
        value["write_obstacle"] = json!(write_obstacle);
        (row, value)
    };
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
        Column::text("link"),
        Column::text("state"),
    ];
    let mut listing =
        Listing::new("drives", &columns, sightings.iter().map(item), "This machine has no drives.");
    for Sighting { path, drive, users, doubt, write_obstacle, .. } in &sightings {
        let obstacle = drive
            .erasing
            .obstacle
            .as_ref()
            .map(|why| format!("no erase, because {why}"))
            .filter(|_| drive.erasing.methods.is_empty());
        let mut remarks: Vec<_> =
            users.iter().chain(doubt).chain(&obstacle).map(String::as_str).collect();
        remarks.extend(*write_obstacle);
        if !remarks.is_empty() {
            listing.add_remark(&format!("{}: {}.", path.display(), remarks.join("; ")));
        }
    }
    output.list(listing)
}

pub fn health(args: args::Health, output: Output) -> Result<Exit, Failure> {
    let health = match args.from {
        Some(path) => ssdrig_agent::health_from_smartctl(&inputs::smartctl_report(&path)?)
            .map_err(|why| Failure::usage(format!("{}: {why}", path.display())))?,
        None => Enrolments::in_home(&inputs::home()?).health(&args.name.unwrap_or_default())?,
    };
    output.list(ssdrig_report::health::listing(&health))
}
