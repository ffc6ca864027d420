//! The lists: `runs`, `drives`, `agents`, `plans` and `models`.

use serde_json::json;
use ssdrig_agent::guard::Enrolments;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::rough_size;
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::v1;
use ssdrig_report::Column;
use ssdrig_report::lists::{self, Listing};
use ssdrig_sim_core::Model;

use crate::args::{Lab, Runs};
use crate::client::{Client, connect, no_coordinator};
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::{Output, say};

/// How many runs a table lists, unless it is told.
const RECENT_RUNS: usize = 50;

pub async fn runs(args: Runs, output: Output) -> Result<Exit, Failure> {
    let usual = if output.json { usize::MAX } else { RECENT_RUNS };
    let limit = args.limit.map_or(usual, |it| it as usize);
    let client = Client::of(&args.lab).await?;
    let runs = client.summaries(limit).await?;
    let left_out = match runs.last() {
        Some(oldest) if runs.len() == limit => client.count_runs(oldest.id).await?,
        _ => Some(0),
    };
    // A slow reader of the output must not keep the store from other commands.
    drop(client);
    let mut listing = lists::runs(&runs);
    match left_out {
        Some(count) => {
            let command = format!("ssdrig runs --limit {}", runs.len() as u64 + count);
            listing.note_left_out(count, "runs", &command);
        }
        None => listing.add_remark("Older runs are left out. A higher --limit lists them."),
    }
    output.list(listing)
}

/// `None` if the home's coordinator is not up.
async fn hosts(lab: &Lab) -> Result<Option<Vec<HostStatus>>, Failure> {
    let Some(connection) = connect(&inputs::coordinator(&inputs::home()?, lab, None)?).await?
    else {
        return Ok(None);
    };
    let mut messages = connection.lab().list_hosts(v1::ListHostsRequest {}).await?.into_inner();
    let mut hosts = Vec::new();
    while let Some(host) = messages.message().await? {
        hosts.push(host.try_into()?);
    }
    Ok(Some(hosts))
}

pub async fn drives(lab: Lab, output: Output) -> Result<Exit, Failure> {
    let hosts = hosts(&lab).await?.unwrap_or_default();
    let mut unoffered = Vec::new();
    for enrolment in Enrolments::in_home(&inputs::home()?).list() {
        match enrolment {
            Ok(it)
                if hosts.iter().any(|host| {
                    host.drives.iter().any(|offered| offered.is(&it.drive(&host.name)))
                }) => {}
            Ok(it) => unoffered.push(it.drive(&inputs::host_name())),
            Err(problem) => say(format_args!("ssdrig: {problem}")),
        }
    }
    output.list(lists::drives(&hosts, &unoffered))
}

pub async fn agents(lab: Lab, output: Output) -> Result<Exit, Failure> {
    output.list(lists::agents(&hosts(&lab).await?.ok_or_else(no_coordinator)?))
}

pub fn plans(name: Option<String>, output: Output) -> Result<Exit, Failure> {
    if let Some(name) = name {
        let source = builtin::find(&name)
            .ok_or_else(|| Complaint::unknown("plan", &name, builtin::names()))?;
        return output.answer(&source.text, json!({"name": source.file, "text": source.text}));
    }
    let items = builtin::names()
        .filter_map(|name| ssdrig_plan_compiler::compile(&builtin::find(name)?).ok())
        .map(|plan| {
            let value = json!({"name": plan.name, "description": plan.description});
            (vec![plan.name, plan.description.unwrap_or_default()], value)
        });
    output.list(Listing::new(
        "plans",
        &[Column::text("plan"), Column::text("what it asks")],
        items,
        "",
    ))
}

pub fn models(name: Option<String>, output: Output) -> Result<Exit, Failure> {
    if let Some(name) = name {
        let unknown = || Complaint::unknown("model", &name, Model::builtin_names());
        let text = Model::builtin_text(&name).ok_or_else(unknown)?;
        return output.answer(text, json!({"name": name.to_lowercase(), "text": text}));
    }
    let items = Model::builtin_names().filter_map(Model::builtin).map(|model| {
        let name = model.name();
        let description = model.description();
        let bays = model.bays().len();
        let capacity_bytes = model.bays().iter().map(|bay| bay.capacity_bytes()).sum();
        let row = vec![name.to_owned(), bays.to_string(), rough_size(capacity_bytes), description.to_owned()];
        (row, json!({"name": name, "description": description, "bays": bays, "capacity_bytes": capacity_bytes}))
    });
    output.list(Listing::new(
        "models",
        &[
            Column::text("model"),
            Column::figures("bays"),
            Column::figures("size"),
            Column::text("what it is"),
        ],
        items,
        "",
    ))
}
