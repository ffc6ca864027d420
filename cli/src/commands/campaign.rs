//! `campaign` manages the plans that a lab runs on a schedule.
//!
//! A *night* is one occasion on which a campaign is due, at whatever time of day. Each night has
//! its own runs and its own verdict.

use std::path::Path;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use ssdrig_coordinator::campaign::CampaignFile;
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::night::Night;
use ssdrig_model::plan::{Outline, PlanSource};
use ssdrig_model::verdict;
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::v1;
use ssdrig_report::lists::Listing;
use ssdrig_report::{Column, campaign, display};

use crate::args::{CampaignCommand, LabArgs, LabCommandArgs, PlanArgs};
use crate::client::{Client, connect};
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{inputs, stderr, traces};

const VERDICT_POLL_INTERVAL: Duration = Duration::from_millis(500);

pub async fn campaign(
    args: LabCommandArgs<CampaignCommand>,
    output: Output,
) -> Result<Exit, Failure> {
    let lab = &args.lab;
    let print_new_state = |name: &str, state: &str| {
        output.print(format!("The campaign {name} is {state}.\n"), json!({"campaign": name}))
    };
    match args.command {
        CampaignCommand::Apply { file } => apply(&file, lab, output).await,
        CampaignCommand::List => list(lab, output).await,
        CampaignCommand::Show { name, limit, destination } => {
            let destination = output.destination(destination)?;
            let nights = Client::for_lab(lab).await?.newest_nights(&name, limit as usize).await?;
            destination.write_report(&campaign::CampaignReport { name: &name, nights: &nights })
        }
        CampaignCommand::Pause { name } => {
            let request = v1::PauseCampaignRequest { name: name.clone(), undo: false };
            connect(lab).await?.campaigns().pause_campaign(request).await?;
            print_new_state(&name, "paused")
        }
        CampaignCommand::Resume { name } => {
            let request = v1::PauseCampaignRequest { name: name.clone(), undo: true };
            connect(lab).await?.campaigns().pause_campaign(request).await?;
            print_new_state(&name, "on its schedule again")
        }
        CampaignCommand::Remove { name } => {
            let request = v1::RemoveCampaignRequest { name: name.clone() };
            connect(lab).await?.campaigns().remove_campaign(request).await?;
            print_new_state(&name, "removed, along with its record of the drives' wear")
        }
        CampaignCommand::Run { name, wait } => {
            let request = v1::StartCampaignRequest { name: name.clone() };
            let response = connect(lab).await?.campaigns().start_campaign(request).await?;
            let mut night = response.into_inner().night.unwrap_or_default();
            if wait && night.outcome.is_none() {
                night = wait_for_verdict(night, lab).await?;
            }
            print_night(&name, night.try_into()?, output)
        }
    }
}

async fn apply(path: &Path, lab: &LabArgs, output: Output) -> Result<Exit, Failure> {
    let text = inputs::read_small_file("campaign", path)?;
    let file = CampaignFile::parse(&text, SystemTime::now())
        .map_err(|cause| Failure::usage(format!("{}: {cause}", path.display())))?;
    let (sources, outlines) = compile_plans(&file, path)?;

    let connection = connect(lab).await?;
    let library = TraceLibrary::in_home(&inputs::home()?);
    for source in &sources {
        traces::upload_all(source, &library, &connection).await?;
    }
    let plans = sources.iter().map(Into::into).collect();
    let request = v1::ApplyCampaignRequest { text, plans };
    let response = connection.campaigns().apply_campaign(request).await?.into_inner();
    let status = response.campaign.unwrap_or_default();
    let drive_count = response.drives;

    // A problem with a baseline, or too few drives, is only a warning, because the user can still
    // fix it before the first night.
    let client = Client::for_lab(lab).await?;
    for plan in &outlines {
        for problem in verdict::baseline_problems(plan, &client.baseline_figures(plan).await?) {
            stderr::line(format_args!("No night can pass yet: {problem}."));
        }
    }
    if let Some(min_drives) = file.min_drives()
        && drive_count < min_drives
    {
        stderr::line(format_args!(
            "No night can pass until the campaign selects {min_drives} drives."
        ));
    }

    let schedule = match status.next.first() {
        _ if status.paused => "It is paused.".to_owned(),
        Some(time) => format!("It is next due at {time}."),
        None => "It will never be due.".to_owned(),
    };
    let text = format!(
        "The campaign {} is applied. {schedule} Drives that it selects now: {drive_count}.\n",
        status.name
    );
    let mut json = status_json(&status);
    json["drives"] = json!(drive_count);
    output.print(text, json)
}

/// Reads and compiles the plans of the campaign `file`, which was read from `path`.
fn compile_plans(
    file: &CampaignFile,
    path: &Path,
) -> Result<(Vec<PlanSource>, Vec<Outline>), Failure> {
    let mut sources = Vec::new();
    let mut outlines = Vec::new();
    for entry in &file.plans {
        // The path of a plan's file is relative to the campaign's file.
        let is_path = builtin::find(&entry.name).is_none() && entry.name.contains(['/', '.']);
        let name_or_path = match path.parent() {
            Some(folder) if is_path => folder.join(&entry.name).display().to_string(),
            _ => entry.name.clone(),
        };
        let (source, plan) = inputs::plan(PlanArgs {
            plan: name_or_path,
            sets: entry.set_arguments(),
            shorten: entry.shorten.unwrap_or(1).max(1),
            repeat: None,
            seed: None,
        })?;
        sources.push(source);
        outlines.push(plan.outline());
    }
    Ok((sources, outlines))
}

/// Polls until `night` has a verdict, even if the coordinator restarts meanwhile.
async fn wait_for_verdict(mut night: v1::Night, lab: &LabArgs) -> Result<v1::Night, Failure> {
    let runs: Vec<String> = night.runs.iter().map(u64::to_string).collect();
    stderr::line(format_args!("Night {} has begun. Its runs: {}.", night.number, runs.join(", ")));

    while night.outcome.is_none() {
        tokio::time::sleep(VERDICT_POLL_INTERVAL).await;
        let Ok(connection) = connect(lab).await else { continue };
        // No call fetches one night by its number, so this asks for the one night just before
        // `number + 1`.
        let request = v1::ListNightsRequest {
            name: night.campaign.clone(),
            before: Some(night.number + 1),
            limit: 1,
        };
        match connection.campaigns().list_nights(request).await.map_err(Failure::from) {
            Ok(response) => night = response.into_inner().nights.pop().unwrap_or(night),
            Err(failure) if failure.is_transient => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(night)
}

/// Prints one night of the campaign `name`. Returns the exit status for the night's verdict, or
/// success if the night has no verdict yet.
fn print_night(name: &str, night: Night, output: Output) -> Result<Exit, Failure> {
    let exit = night.outcome.map_or(Exit::Passed, Exit::from);
    if output.json {
        output.print("", campaign::night_json(&night))?;
    } else {
        output.print_report(&campaign::CampaignReport { name, nights: &[night] })?;
    }
    Ok(exit)
}

async fn list(lab: &LabArgs, output: Output) -> Result<Exit, Failure> {
    let request = v1::ListCampaignsRequest {};
    let response = connect(lab).await?.campaigns().list_campaigns(request).await?.into_inner();
    let columns = [
        Column::text("campaign"),
        Column::text("schedule"),
        Column::text("time zone"),
        Column::text("next due"),
        Column::text("due after that"),
        Column::text("last verdict"),
    ];
    let items = response.campaigns.iter().map(|status| (status_row(status), status_json(status)));
    let if_empty = "No campaigns yet. Add one with: ssdrig campaign apply FILE";
    output.print_listing(Listing::new("campaigns", &columns, items, if_empty))
}

fn status_row(status: &v1::CampaignStatus) -> Vec<String> {
    let due_times = due_times(status);
    let next_due = if let Some(time) = due_times.first() {
        time.as_str()
    } else if let Some(problem) = &status.problem {
        problem.as_str()
    } else if status.paused {
        "paused"
    } else {
        "never"
    };
    let last_verdict = match last_night(status) {
        Some(night) => display::join_non_empty([
            campaign::verdict_name(&night),
            if night.simulated { "(simulated)" } else { "" },
            if night.notes.is_empty() { "" } else { "(with notes)" },
        ]),
        None => String::new(),
    };
    vec![
        status.name.clone(),
        status.schedule.clone(),
        status.time_zone.clone(),
        next_due.to_owned(),
        due_times.get(1).cloned().unwrap_or_default(),
        last_verdict,
    ]
}

fn status_json(status: &v1::CampaignStatus) -> Value {
    json!({
        "campaign": status.name,
        "schedule": status.schedule,
        "time_zone": status.time_zone,
        "paused": status.paused,
        "next": due_times(status),
        "problem": status.problem,
        "last": last_night(status).as_ref().map(campaign::night_json),
    })
}

/// Returns the next few times at which the campaign will run. A paused campaign has none.
fn due_times(status: &v1::CampaignStatus) -> &[String] {
    if status.paused { &[] } else { &status.next }
}

fn last_night(status: &v1::CampaignStatus) -> Option<Night> {
    Night::try_from(status.last.clone()?).ok()
}
