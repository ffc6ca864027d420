//! `campaign`: plans that run on a schedule.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};
use ssdrig_coordinator::campaign::CampaignFile;
use ssdrig_import::trace::Library;
use ssdrig_model::{night, verdict};
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::transport::Connection;
use ssdrig_proto::v1::{self, CampaignStatus, Night};
use ssdrig_report::Column;
use ssdrig_report::lists::Listing;
use ssdrig_report::{campaign, display};

use crate::args::{Campaign, Lab, PlanArgs, Remote};
use crate::client::{Client, connection};
use crate::exit::{Exit, Failure};
use crate::output::{Output, say};
use crate::{inputs, traces};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub async fn perform(
    Remote { command, lab }: Remote<Campaign>,
    output: Output,
) -> Result<Exit, Failure> {
    let client = async || connection(&lab).await.map(|it| it.campaigns());
    let done = |name: &str, what: &str| {
        output.answer(format!("The campaign {name} is {what}.\n"), json!({"campaign": name}))
    };
    match command {
        Campaign::Apply { file } => apply(&file, &lab, output).await,
        Campaign::List => {
            let all = client()
                .await?
                .list_campaigns(v1::ListCampaignsRequest {})
                .await?
                .into_inner()
                .campaigns;
            let columns = [
                Column::text("campaign"),
                Column::text("schedule"),
                Column::text("time zone"),
                Column::text("next"),
                Column::text("then"),
                Column::text("last night"),
            ];
            let if_empty = "No campaigns yet. Add one with: ssdrig campaign apply FILE";
            output.list(Listing::new("campaigns", &columns, all.iter().map(status), if_empty))
        }
        Campaign::Show { name, limit, output: rendering } => {
            let destination = output.destination(rendering)?;
            let nights = Client::of(&lab).await?.nights(&name, limit as usize).await?;
            destination.deliver(&campaign::Campaign { name: &name, nights: &nights })
        }
        Campaign::Pause { name } => client()
            .await?
            .pause_campaign(v1::PauseCampaignRequest { name: name.clone(), undo: false })
            .await
            .map(|_| done(&name, "paused"))?,
        Campaign::Resume { name } => client()
            .await?
            .pause_campaign(v1::PauseCampaignRequest { name: name.clone(), undo: true })
            .await
            .map(|_| done(&name, "on its schedule again"))?,
        Campaign::Remove { name } => client()
            .await?
            .remove_campaign(v1::RemoveCampaignRequest { name: name.clone() })
            .await
            .map(|_| done(&name, "removed, and its tally of wear with it"))?,
        Campaign::Run { name, wait } => {
            let started = client()
                .await?
                .start_campaign(v1::StartCampaignRequest { name: name.clone() })
                .await?;
            let mut night = started.into_inner().night.unwrap_or_default();
            if wait && night.outcome.is_none() {
                say(format_args!(
                    "Night {} has begun. Its runs: {}.",
                    night.number,
                    Vec::from_iter(night.runs.iter().map(u64::to_string)).join(", ")
                ));
                night = await_verdict(night, &lab).await?;
            }
            let nights = [night::Night::try_from(night)?];
            match output.json {
                true => output.answer("", campaign::summary(&nights[0])),
                false => output.show(&campaign::Campaign { name: &name, nights: &nights }),
            }?;
            Ok(nights[0].outcome.map_or(Exit::Passed, Exit::from))
        }
    }
}

async fn apply(path: &Path, lab: &Lab, output: Output) -> Result<Exit, Failure> {
    let text = inputs::small_file("campaign", path)?;
    let mut sources = Vec::new();
    let mut outlines = Vec::new();
    let file = CampaignFile::parse(&text, std::time::SystemTime::now())
        .map_err(|why| Failure::usage(format!("{}: {why}", path.display())))?;
    for entry in &file.plans {
        let is_path = builtin::find(&entry.name).is_none() && entry.name.contains(['/', '.']);
        let plan = path
            .parent()
            .filter(|_| is_path)
            .map_or(entry.name.clone(), |folder| folder.join(&entry.name).display().to_string());
        let (source, plan) = inputs::plan(PlanArgs {
            plan,
            sets: entry.sets(),
            shorten: entry.shorten.unwrap_or(1).max(1),
            repeat: None,
            seed: None,
        })?;
        outlines.push(plan.outline());
        sources.push(source);
    }
    let connection: Connection = connection(lab).await?;
    let library = Library::in_home(&inputs::home()?);
    for hash in sources.iter().flat_map(|it| it.traces.values()) {
        traces::send(&library, *hash, &connection).await?;
    }
    let applied = connection
        .campaigns()
        .apply_campaign(v1::ApplyCampaignRequest {
            text,
            plans: sources.iter().map(Into::into).collect(),
        })
        .await?
        .into_inner();
    let (campaign, drives) = (applied.campaign.unwrap_or_default(), applied.drives);
    let client = Client::of(lab).await?;
    for plan in &outlines {
        for why in verdict::obstacles(plan, &client.references(plan).await?) {
            say(format_args!("No night can pass yet: {why}."));
        }
    }
    if let Some(least) = file.min_drives().filter(|least| *least > drives) {
        say(format_args!("No night can pass until it selects {least} drives."));
    }
    let when = if campaign.paused {
        "It is paused.".to_owned()
    } else {
        format!("Its next time is {}.", campaign.next.first().map_or("never", String::as_str))
    };
    let mut value = status(&campaign).1;
    value["drives"] = json!(drives);
    output.answer(
        format!(
            "The campaign {} is applied. {when} Drives that it selects now: {drives}.\n",
            campaign.name
        ),
        value,
    )
}

/// It rides out a coordinator that is away.
async fn await_verdict(mut night: Night, lab: &Lab) -> Result<Night, Failure> {
    while night.outcome.is_none() {
        tokio::time::sleep(POLL_INTERVAL).await;
        let request = v1::ListNightsRequest {
            name: night.campaign.clone(),
            before: Some(night.number + 1),
            limit: 1,
        };
        let Ok(connection) = connection(lab).await else { continue };
        match connection.campaigns().list_nights(request).await.map_err(Failure::from) {
            Ok(found) => night = found.into_inner().nights.pop().unwrap_or(night),
            Err(failure) if failure.is_transient => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(night)
}

fn status(campaign: &CampaignStatus) -> (Vec<String>, Value) {
    let CampaignStatus { name, schedule, time_zone, paused, next, last, problem } = campaign;
    let next = if *paused { &[] } else { &next[..] };
    let last = last.clone().and_then(|it| night::Night::try_from(it).ok());
    let row = vec![
        name.clone(),
        schedule.clone(),
        time_zone.clone(),
        next.first()
            .or(problem.as_ref())
            .map_or(if *paused { "paused" } else { "never" }, String::as_str)
            .to_owned(),
        next.get(1).cloned().unwrap_or_default(),
        last.as_ref()
            .map(|it| {
                display::joined([
                    campaign::verdict(it),
                    if it.simulated { "(simulated)" } else { "" },
                    if it.notes.is_empty() { "" } else { "(with notes)" },
                ])
            })
            .unwrap_or_default(),
    ];
    (
        row,
        json!({
            "campaign": name,
            "schedule": schedule,
            "time_zone": time_zone,
            "paused": paused,
            "next": next,
            "problem": problem,
            "last": last.as_ref().map(campaign::summary),
        }),
    )
}
