//! The lists of runs, drives and agents, each as a table and as JSON.

use serde_json::{Value, json};
use ssdrig_model::annotations::join_pairs;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::run::RunSummary;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_size;

use crate::display;
use crate::format::terminal;
use crate::json::{self, SCHEMA_VERSION};
use crate::status::RunStatus;
use crate::table::{Column, Table};

/// What a command prints, in both of its forms: as text, and as JSON for `--json`.
#[derive(Debug)]
pub struct Listing {
    pub text: String,
    pub json: Value,
}

impl Listing {
    /// Makes a listing from `items`, each of which is a table row and the same facts as JSON.
    ///
    /// The JSON has the items under `json_key`. If there are no items, the text is `if_empty`,
    /// which should say how to add one.
    pub fn new(
        json_key: &str,
        columns: &[Column],
        items: impl IntoIterator<Item = (Vec<String>, Value)>,
        if_empty: &str,
    ) -> Self {
        let mut table = Table::new(columns);
        let mut values = Vec::new();
        for (row, value) in items {
            table.add_row(row);
            values.push(value);
        }

        let text =
            if table.is_empty() { if_empty.to_owned() } else { terminal::render_list(&table) };
        Self { text: text + "\n", json: json!({"schema": SCHEMA_VERSION, json_key: values}) }
    }

    /// Adds a paragraph to the end of the text.
    pub fn add_remark(&mut self, remark: &str) {
        self.text += &format!("\n{}\n", terminal::wrap("", remark, terminal::UNKNOWN_WIDTH));
    }

    /// Records that a limit left out the oldest `count` items. `plural_noun` says what the items
    /// are, and `command` is the command that lists them all.
    pub fn note_left_out(&mut self, count: u64, plural_noun: &str, command: &str) {
        self.json["left_out"] = json!(count);
        if count > 0 {
            self.add_remark(&format!(
                "Older {plural_noun} left out: {count}. `{command}` lists them all."
            ));
        }
    }
}

/// Returns the listing for `ssdrig runs`. `if_empty` is the text if there are no runs.
pub fn runs(runs: &[RunSummary], if_empty: &str) -> Listing {
    let columns = [
        Column::figures("run"),
        Column::text("plan"),
        Column::text("state"),
        Column::text("submitted"),
        Column::text("source").with_wrappable_title(),
        Column::text("by"),
        Column::text("drives"),
        Column::text("tags"),
        Column::text("note"),
        Column::text("did not pass because").with_wrappable_title(),
        Column::text("waits because"),
    ];
    let has_other_run = runs.iter().any(|run| run.simulated || run.imported);
    let items = runs.iter().map(|run| {
        // If no run is simulated or imported, the column stays empty and so is not shown.
        let real_or_simulated = if run.simulated {
            "simulated"
        } else if run.imported {
            "imported"
        } else if has_other_run && !run.drives.is_empty() {
            "real"
        } else {
            ""
        };
        (run_row(run, real_or_simulated), run_json(run))
    });

    let mut listing = Listing::new("runs", &columns, items, if_empty);
    if runs.iter().any(|run| run.more_reasons > 0 || count_drives_left_out(run) > 0) {
        listing.add_remark("`ssdrig report RUN` has all of a run's drives and reasons.");
    }
    listing
}

fn run_row(run: &RunSummary, real_or_simulated: &str) -> Vec<String> {
    let mut drives = run.drives.join(", ");
    let drives_left_out = count_drives_left_out(run);
    if drives_left_out > 0 {
        drives += &format!(" and {drives_left_out} more");
    }
    let mut reason = run.reason.clone().unwrap_or_default();
    if run.more_reasons > 0 {
        reason += &format!(", and {}", counted(run.more_reasons as usize, "more reason"));
    }

    vec![
        run.id.to_string(),
        run.plan.clone(),
        // A run has no `outcome` until it ends, but `failure` is set as soon as it has failed.
        RunStatus::new(run.state, run.outcome.or(run.failure)).name().to_owned(),
        display::local_time(run.submitted),
        real_or_simulated.to_owned(),
        run.submitter.clone().unwrap_or_default(),
        drives,
        join_pairs(&run.annotations.tags),
        run.annotations.note.as_deref().map(display::start_of_note).unwrap_or_default(),
        reason,
        run.waiting.clone().unwrap_or_default(),
    ]
}

fn run_json(run: &RunSummary) -> Value {
    json!({
        "run": run.id.to_string(),
        "plan": run.plan,
        "state": run.state.name(),
        "verdict": run.outcome.map(Outcome::verdict),
        "submitted": display::timestamp(run.submitted).to_string(),
        "ended": run.ended.map(|time| display::timestamp(time).to_string()),
        "failed": run.failure.is_some(),
        "reason": run.reason,
        "more_reasons": run.more_reasons,
        "bays": run.bays,
        "drives": run.drives,
        "simulated": run.simulated,
        "imported": run.imported,
        "submitter": run.submitter,
        "priority": run.priority,
        "waiting": run.waiting,
        "tags": run.annotations.tags,
        "note": run.annotations.note,
    })
}

/// Counts the drives that are left off the list in a run's summary. `run.bays` is the number of
/// drives in the run, and `run.drives` names only the first few. The count is 0 for a run that has
/// not been given its drives yet.
pub fn count_drives_left_out(run: &RunSummary) -> usize {
    if run.drives.is_empty() { 0 } else { (run.bays as usize).saturating_sub(run.drives.len()) }
}

/// Returns the listing for `ssdrig drives`: the drives that the lab's `hosts` offer, and then the
/// `local_drives`, which are enrolled on this machine and offered by no agent.
pub fn drives(hosts: &[HostStatus], local_drives: &[Drive]) -> Listing {
    let mut items = Vec::new();
    for host in hosts {
        items.extend(host.drives.iter().map(|drive| drive_item(drive, Some(host))));
    }
    items.extend(local_drives.iter().map(|drive| drive_item(drive, None)));

    let columns = [
        Column::text("drive"),
        Column::text("model"),
        Column::text("serial"),
        Column::figures("size"),
        Column::text("shared link"),
        Column::text("state"),
        Column::text("access"),
        Column::text("reserved by"),
        Column::text("labels"),
    ];
    let if_empty = "No drives yet. `ssdrig scan` lists this machine's drives, and \
                    `ssdrig enroll PATH --name NAME` adds one.";
    let mut listing = Listing::new("drives", &columns, items, if_empty);

    for drive in hosts.iter().flat_map(|host| &host.drives).chain(local_drives) {
        if let Some(outage) = &drive.outage {
            let state = outage.kind.name();
            listing.add_remark(&format!("{} is {state}: {}.", drive.address(), outage.reason));
        }
    }
    listing
}

/// Returns the row and the JSON for a drive. `host` is `None` for a drive that no agent offers.
fn drive_item(drive: &Drive, host: Option<&HostStatus>) -> (Vec<String>, Value) {
    let leasing_run = host.and_then(|host| host.leases.get(&drive.name));
    let reserved_by = host.and_then(|host| host.reservations.get(&drive.name));
    // A drive that a run has leased (been given) is shown as "busy", even if it also has an outage,
    // such as being missing or quarantined. The JSON's `reason` is meant to explain the state, so
    // such a drive's outage is left out of it.
    let outage = if leasing_run.is_some() { None } else { drive.outage.as_ref() };
    let state = match (host, outage) {
        (Some(host), _) => host.state_of(drive),
        (None, Some(outage)) => outage.kind.name(),
        (None, None) => "local",
    };

    let row = vec![
        display::drive_label(Some(drive)),
        drive.model.clone(),
        drive.serial.clone().unwrap_or_default(),
        rough_size(drive.capacity_bytes),
        drive.link.clone(),
        match leasing_run {
            Some(run) => format!("{state}: run {run}"),
            None => state.to_owned(),
        },
        if drive.is_read_only { "read-only" } else { "" }.to_owned(),
        reserved_by.cloned().unwrap_or_default(),
        display::label_list(drive),
    ];
    let state_fields = json!({
        "state": state,
        "run": leasing_run.map(ToString::to_string),
        "reserved_by": reserved_by,
        "reason": outage.map(|outage| &outage.reason),
    });
    (row, json::merge(json::drive(drive), state_fields))
}

/// Returns the listing for `ssdrig agents`.
pub fn agents(hosts: &[HostStatus]) -> Listing {
    let columns = [
        Column::text("host"),
        Column::text("state"),
        Column::figures("drives"),
        Column::figures("busy"),
        Column::text("version"),
    ];
    let if_empty = "No agents yet. Start one with: ssdrig agent";
    Listing::new("agents", &columns, hosts.iter().map(agent_item), if_empty)
}

fn agent_item(host: &HostStatus) -> (Vec<String>, Value) {
    let mut state = String::from(if host.online { "online" } else { "offline" });
    if host.drained {
        state += " (drained)";
    }
    if let Some(skew_s) = host.clock_skew_s {
        state += &format!(" ({})", display::clock_skew(skew_s));
    }

    let row = vec![
        host.name.clone(),
        state,
        host.drives.len().to_string(),
        host.leases.len().to_string(),
        host.version.clone(),
    ];
    let value = json!({
        "host": host.name,
        "online": host.online,
        "drained": host.drained,
        "drives": host.drives.len(),
        "busy": host.leases.len(),
        "version": host.version,
        "clock_skew_seconds": host.clock_skew_s,
    });
    (row, value)
}
