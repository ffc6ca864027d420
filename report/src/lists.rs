//! Lists of runs, drives and agents: each as a table and as JSON.

use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::run::Summary;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_size;

use crate::document::Section;
use crate::format::terminal::{grid, wrap};
use crate::run::json;
use crate::{SCHEMA, words};

/// One answer in both of its forms.
#[derive(Debug)]
pub struct Listing {
    pub text: String,
    pub json: Value,
}

impl Listing {
    /// A list under the JSON key `name`. `if_empty` says how to get something into it.
    pub fn new(
        name: &str,
        columns: &[&str],
        items: impl Iterator<Item = (Vec<String>, Value)>,
        if_empty: &str,
    ) -> Self {
        let (rows, values): (Vec<_>, Vec<_>) = items.unzip();
        let text = if rows.is_empty() {
            if_empty.to_owned()
        } else {
            grid(&Section::new(name, columns, rows), &[])
        };
        Self { text: text + "\n", json: json!({"schema": SCHEMA, name: values}) }
    }

    /// Adds a paragraph below the table.
    pub fn remark(&mut self, text: &str) {
        self.text += &format!("\n{}\n", wrap("", text, usize::MAX));
    }

    /// Says that a limit left out the `count` oldest of its `items`, and which `command` lists them.
    pub fn note_left_out(&mut self, count: u64, items: &str, command: &str) {
        self.json["left_out"] = json!(count);
        if count > 0 {
            self.remark(&format!("Older {items} left out: {count}. `{command}` lists them all."));
        }
    }
}

pub fn runs(runs: &[Summary]) -> Listing {
    let item = |run: &Summary| {
        let mut drives = run.drives.join(", ");
        if unnamed_drives(run) > 0 {
            drives += &format!(" and {} more", unnamed_drives(run));
        }
        let mut why = run.reason.clone().unwrap_or_default();
        if run.more_reasons > 0 {
            why += &format!(", and {}", counted(run.more_reasons as usize, "more reason"));
        }
        let standing = words::standing(run.state, run.outcome.or(run.failure)).to_owned();
        let row = vec![
            run.id.to_string(),
            run.plan.clone(),
            standing,
            words::local_time(run.submitted),
            if run.simulated { "simulated" } else { "" }.to_owned(),
            run.submitter.clone().unwrap_or_default(),
            drives,
            why,
            run.waiting.clone().unwrap_or_default(),
        ];
        let value = json!({
            "run": run.id.to_string(),
            "plan": run.plan,
            "state": run.state.name(),
            "verdict": run.outcome.map(Outcome::verdict),
            "submitted": words::timestamp(run.submitted).to_string(),
            "ended": run.ended.map(|it| words::timestamp(it).to_string()),
            "failed": run.failure.is_some(),
            "reason": run.reason,
            "more_reasons": run.more_reasons,
            "bays": run.bays,
            "drives": run.drives,
            "simulated": run.simulated,
            "submitter": run.submitter,
            "priority": run.priority,
            "waiting": run.waiting,
        });
        (row, value)
    };
    let columns =
        [">run", "plan", "state", "submitted", "uses", "by", "drives", "why", "waits because"];
    let mut listing = Listing::new(
        "runs",
        &columns,
        runs.iter().map(item),
        "No runs yet. Try: ssdrig run torture --sim textbook",
    );
    if runs.iter().any(|run| run.more_reasons > 0 || unnamed_drives(run) > 0) {
        listing.remark("`ssdrig report RUN` has all of a run's drives and reasons.");
    }
    listing
}

/// How many of a run's drives its summary does not name. A run that has been given none yet has no list to cut.
pub fn unnamed_drives(run: &Summary) -> usize {
    if run.drives.is_empty() { 0 } else { (run.bays as usize).saturating_sub(run.drives.len()) }
}

/// The drives of a lab's `hosts`, and then those that are only `enrolled` here.
pub fn drives(hosts: &[HostStatus], enrolled: &[Drive]) -> Listing {
    let offered =
        hosts.iter().flat_map(|host| host.drives.iter().map(move |drive| (drive, Some(host))));
    let item = |(drive, host): (&Drive, Option<&HostStatus>)| {
        let run = host.and_then(|host| host.leases.get(&drive.name));
        let outage = drive.outage.as_ref().filter(|_| run.is_none());
        let owner = host.and_then(|host| host.reservations.get(&drive.name));
        let state = host
            .map(|host| host.state_of(drive))
            .or(outage.map(|it| it.kind.name()))
            .unwrap_or("local");
        let row = vec![
            words::drive(Some(drive)),
            drive.model.clone(),
            drive.serial.clone().unwrap_or_default(),
            rough_size(drive.capacity_bytes),
            drive.link.clone(),
            run.map_or(state.to_owned(), |run| format!("{state}: run {run}")),
            owner.cloned().unwrap_or_default(),
            words::labels(drive),
        ];
        let mut value = json::drive(drive);
        (value["state"], value["run"]) = (json!(state), json!(run.map(ToString::to_string)));
        value["reserved_by"] = json!(owner);
        value["reason"] = json!(outage.map(|it| &it.reason));
        (row, value)
    };
    let all = offered.chain(enrolled.iter().map(|drive| (drive, None)));
    let columns = ["drive", "model", "serial", ">size", "link", "state", "reserved by", "labels"];
    let if_empty = "No drives yet. `ssdrig scan` lists this machine's, and `ssdrig enroll PATH --name NAME` adds one.";
    let mut listing = Listing::new("drives", &columns, all.clone().map(item), if_empty);
    for (drive, outage) in all.filter_map(|(drive, _)| Some((drive, drive.outage.as_ref()?))) {
        listing.remark(&format!(
            "{} is {}: {}.",
            drive.address(),
            outage.kind.name(),
            outage.reason
        ));
    }
    listing
}

pub fn agents(hosts: &[HostStatus]) -> Listing {
    let item = |host: &HostStatus| {
        let (drives, busy) = (host.drives.len(), host.leases.len());
        let state = words::joined([
            if host.online { "online" } else { "offline" },
            if host.drained { "(drained)" } else { "" },
            &host.clock_skew_s.map(|it| format!("({})", words::clock_skew(it))).unwrap_or_default(),
        ]);
        let row = vec![
            host.name.clone(),
            state,
            drives.to_string(),
            busy.to_string(),
            host.version.clone(),
        ];
        (
            row,
            json!({
                "host": host.name,
                "online": host.online,
                "drained": host.drained,
                "drives": drives,
                "busy": busy,
                "version": host.version,
                "clock_skew_seconds": host.clock_skew_s,
            }),
        )
    };
    let columns = ["host", "state", ">drives", ">busy", "version"];
    Listing::new(
        "agents",
        &columns,
        hosts.iter().map(item),
        "No agents yet. Start one with: ssdrig agent",
    )
}
