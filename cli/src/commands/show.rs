//! The commands that only look: `report`, `compare`, `runs`, `drives`, `agents`, `plans` and `models`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use ssdrig_agent::guard::Enrolments;
use ssdrig_model::plan::builtin;
use ssdrig_model::results::Results;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::rough_size;
use ssdrig_proto::v1;
use ssdrig_report::compare::{self, Side};
use ssdrig_report::lists::{self, Listing};
use ssdrig_sim_core::Model;

use crate::archive::{Archive, News, connect, no_coordinator};
use crate::args::{Compare, Format, Lab, Report, Runs};
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::{Output, print, say};

/// How many runs a table lists, unless it is told.
const RECENT_RUNS: usize = 50;

pub async fn report(args: Report, output: Output) -> Result<Exit, Failure> {
    let output = match args.format {
        Some(Format::Table) if output.json => {
            return Err(Failure::usage("give --json or --format, not both"));
        }
        format => Output { json: output.json || format == Some(Format::Json) },
    };
    if args.samples && !output.json {
        return Err(Failure::usage("samples are only in JSON; add --json"));
    }
    let mut waiting = None;
    let mut hear = |news: News| {
        if let News::Waiting(reason) = news {
            waiting = reason.map(|it| format!("waiting: {}", ssdrig_model::text::printable(it)));
        }
    };
    let request =
        v1::ReadRunRequest { run: args.which.run.0, follow: false, samples: args.samples };
    let run = Archive::of(&args.which.lab).await?.read(request, &mut hear).await?;
    waiting.into_iter().for_each(say);
    let text = output.render(&run, args.samples);
    let Some(path) = args.out else { return print(&text) };
    let cannot = |why: &dyn std::fmt::Display| format!("cannot write {}: {why}", path.display());
    if path
        .metadata()
        .is_ok_and(|it| std::os::unix::fs::FileTypeExt::is_block_device(&it.file_type()))
    {
        return Err(Failure::new(Exit::Refused, cannot(&"it is a drive")));
    }
    if let Some(name) = Enrolments::in_home(&inputs::home()?).name_of_file(&path) {
        return Err(Failure::new(Exit::Refused, cannot(&format!("it is the drive {name}"))));
    }
    std::fs::write(&path, text)
        .map(|()| Exit::Passed)
        .map_err(|error| Failure::usage(cannot(&error)))
}

pub async fn compare(args: Compare, output: Output) -> Result<Exit, Failure> {
    let (archive, mut runs) = (Archive::of(&args.lab).await?, BTreeMap::new());
    for id in BTreeSet::from_iter(args.sides.iter().map(|(id, _)| *id)) {
        runs.insert(id, archive.run(id).await?);
    }
    let (results, mut sides): (BTreeMap<_, _>, Vec<Side>) =
        (runs.iter().map(|(id, run)| (id, Results::of(run))).collect(), Vec::new());
    for (id, wanted) in &args.sides {
        let is_wanted = |side: &Side| {
            wanted.as_ref().is_none_or(|it| [&side.drive.name, &side.drive.address()].contains(&it))
        };
        let (found, others): (Vec<_>, Vec<_>) =
            Side::all_of(&results[id]).into_iter().partition(is_wanted);
        match wanted {
            _ if !found.is_empty() => sides.extend(found),
            Some(name) => {
                return Err(Complaint::unknown(
                    &format!("drive of run {id}:"),
                    name,
                    others.iter().map(|it| it.drive.name.as_str()),
                )
                .into());
            }
            None => return Err(Failure::usage(format!("run {id} has not been given a drive"))),
        }
    }
    if (1..sides.len())
        .any(|index| sides[..index].iter().any(|it| std::ptr::eq(it.drive, sides[index].drive)))
    {
        return Err(Failure::usage(
            "a drive of a run is named twice, and cannot be compared with itself",
        ));
    }
    if sides.len() < 2 {
        return Err(Failure::usage(
            "that is one drive in one run; name another run to compare it with",
        ));
    }
    output.list(compare::compare(&sides, args.metric))
}

pub async fn runs(args: Runs, output: Output) -> Result<Exit, Failure> {
    let usual = if output.json { usize::MAX } else { RECENT_RUNS };
    let runs =
        Archive::of(&args.lab).await?.summaries(args.limit.map_or(usual, |it| it as usize)).await?;
    output.list(lists::runs(&runs))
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
    let items =
        builtin::names().filter_map(|name| builtin::find(name)?.compile().ok()).map(|plan| {
            let value = json!({"name": plan.name, "description": plan.description});
            (vec![plan.name, plan.description.unwrap_or_default()], value)
        });
    output.list(Listing::new("plans", &["plan", "what it asks"], items, ""))
}

pub fn models(name: Option<String>, output: Output) -> Result<Exit, Failure> {
    if let Some(name) = name {
        let unknown = || Complaint::unknown("model", &name, Model::builtin_names());
        let text = Model::builtin_text(&name).ok_or_else(unknown)?;
        return output.answer(text, json!({"name": name.to_lowercase(), "text": text}));
    }
    let items = Model::builtin_names().filter_map(Model::builtin).map(|model| {
        let (name, description, bays) = (model.name(), model.description(), model.bays().len());
        let capacity_bytes = model.bays().iter().map(|bay| bay.capacity_bytes()).sum();
        let row = vec![name.to_owned(), bays.to_string(), rough_size(capacity_bytes), description.to_owned()];
        (row, json!({"name": name, "description": description, "bays": bays, "capacity_bytes": capacity_bytes}))
    });
    output.list(Listing::new("models", &["model", ">bays", ">size", "what it is"], items, ""))
}
