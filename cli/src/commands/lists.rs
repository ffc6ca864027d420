//! `runs`, `drives`, `agents`, `plans` and `models` list what the lab has, and the plans and
//! simulator models that are built in.

use serde_json::json;
use ssdrig_agent::guard::Enrolments;
use ssdrig_model::run::RunFilter;
use ssdrig_model::selector::Selector;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::rough_size;
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::v1;
use ssdrig_report::Column;
use ssdrig_report::lists::{self, Listing};
use ssdrig_sim_core::Model;

use crate::args::{LabArgs, ListRunsArgs};
use crate::client::{Client, no_coordinator, try_connect};
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{inputs, stderr};

/// The number of runs in a table, if there is no `--limit`.
const DEFAULT_TABLE_RUNS: usize = 50;

pub async fn runs(args: ListRunsArgs, output: Output) -> Result<Exit, Failure> {
    let limit = match args.limit {
        Some(limit) => limit as usize,
        None if output.json => usize::MAX,
        None => DEFAULT_TABLE_RUNS,
    };
    let filter = RunFilter {
        tags: args.tags,
        plan: args.plan,
        on: Selector::parse_all(&args.on)?,
        verdict: args.verdict,
        max_age: args.since,
    };
    let client = Client::for_lab(&args.lab).await?;
    let runs = client.newest_runs(&filter, limit).await?;
    let left_out = match runs.last() {
        Some(oldest) if runs.len() == limit => client.count_runs_before(&filter, oldest.id).await?,
        _ => Some(0),
    };
    // The client may have the database locked. It is dropped before printing, so that a slow reader
    // of the output does not block other commands.
    drop(client);

    let (if_empty, filter_options) = if filter.is_empty() {
        ("No runs yet. Try: ssdrig run torture --sim textbook", "")
    } else {
        ("No run matches.", " ...")
    };
    let mut listing = lists::runs(&runs, if_empty);
    match left_out {
        Some(count) => {
            let command =
                format!("ssdrig runs{filter_options} --limit {}", runs.len() as u64 + count);
            listing.note_left_out(count, "runs", &command);
        }
        None => listing.add_remark("Older runs are left out. A higher --limit lists them."),
    }
    output.print_listing(listing)
}

/// Fetches the lab's hosts. Returns `None` if the command names no coordinator, and none is running
/// in ssdrig's home folder.
pub(super) async fn fetch_hosts(lab: &LabArgs) -> Result<Option<Vec<HostStatus>>, Failure> {
    let coordinator = inputs::coordinator(&inputs::home()?, lab)?;
    let Some(connection) = try_connect(&coordinator).await? else { return Ok(None) };
    let mut messages = connection.lab().list_hosts(v1::ListHostsRequest {}).await?.into_inner();
    let mut hosts = Vec::new();
    while let Some(host) = messages.message().await? {
        hosts.push(host.try_into()?);
    }
    Ok(Some(hosts))
}

pub async fn drives(lab: LabArgs, output: Output) -> Result<Exit, Failure> {
    let hosts = fetch_hosts(&lab).await?.unwrap_or_default();

    // The list also has the drives that are enrolled on this machine, but that no agent offers to
    // the lab.
    let mut local_drives = Vec::new();
    for enrolment in Enrolments::in_home(&inputs::home()?).list() {
        let enrolment = match enrolment {
            Ok(enrolment) => enrolment,
            Err(problem) => {
                stderr::warn(problem);
                continue;
            }
        };
        let offers_drive = |host: &HostStatus| {
            host.drives.iter().any(|offered| offered.is_same_drive(&enrolment.drive(&host.name)))
        };
        if !hosts.iter().any(offers_drive) {
            local_drives.push(enrolment.drive(&inputs::host_name()));
        }
    }
    output.print_listing(lists::drives(&hosts, &local_drives))
}

pub async fn agents(lab: LabArgs, output: Output) -> Result<Exit, Failure> {
    let hosts = fetch_hosts(&lab).await?.ok_or_else(no_coordinator)?;
    output.print_listing(lists::agents(&hosts))
}

pub fn plans(output: Output) -> Result<Exit, Failure> {
    let mut items = Vec::new();
    for name in builtin::names() {
        if let Some(source) = builtin::find(name)
            && let Ok(plan) = ssdrig_plan_compiler::compile(&source)
        {
            let json = json!({"name": plan.name, "description": plan.description});
            items.push((vec![plan.name, plan.description.unwrap_or_default()], json));
        }
    }
    let columns = [Column::text("plan"), Column::text("description")];
    output.print_listing(Listing::new("plans", &columns, items, ""))
}

pub fn print_plan(name: &str, output: Output) -> Result<Exit, Failure> {
    let Some(source) = builtin::find(name) else {
        return Err(Complaint::unknown("plan", name, builtin::names()).into());
    };
    output.print(&source.text, json!({"name": source.file, "text": source.text}))
}

pub fn models(output: Output) -> Result<Exit, Failure> {
    let mut items = Vec::new();
    for model in Model::builtin_names().filter_map(Model::builtin) {
        let drive_count = model.bays().len();
        let capacity_bytes = model.bays().iter().map(|bay| bay.capacity_bytes()).sum();
        let row = vec![
            model.name().to_owned(),
            drive_count.to_string(),
            rough_size(capacity_bytes),
            model.description().to_owned(),
        ];
        let json = json!({
            "name": model.name(),
            "description": model.description(),
            "bays": drive_count,
            "capacity_bytes": capacity_bytes,
        });
        items.push((row, json));
    }
    let columns = [
        Column::text("model"),
        Column::figures("drives"),
        Column::figures("size"),
        Column::text("description"),
    ];
    output.print_listing(Listing::new("models", &columns, items, ""))
}

pub fn print_model(name: &str, output: Output) -> Result<Exit, Failure> {
    let Some(text) = Model::builtin_text(name) else {
        return Err(Complaint::unknown("model", name, Model::builtin_names()).into());
    };
    output.print(text, json!({"name": name.to_lowercase(), "text": text}))
}
