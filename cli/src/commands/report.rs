//! `report` and `compare`.

use std::collections::{BTreeMap, BTreeSet};

use ssdrig_model::results::Results;
use ssdrig_model::text::{Complaint, printable};
use ssdrig_report::Format;
use ssdrig_report::compare::{Comparison, ComparisonSide};
use tokio::task::block_in_place;

use crate::args::{Compare, Report};
use crate::client::{Client, News};
use crate::exit::{Exit, Failure};
use crate::output::{Output, say, warn_of_damage};

pub async fn report(args: Report, output: Output) -> Result<Exit, Failure> {
    let destination = output.destination(args.output)?;
    let id = args.which.run;
    let mut waiting = None;
    if args.samples && !matches!(destination.format, Format::Json | Format::Csv) {
        return Err(Failure::usage(
            "samples are only in JSON and CSV; add --json, or --format csv",
        ));
    }
    let mut hear = |news: News| {
        if let News::Waiting(reason) = news {
            waiting = reason.map(|it| format!("waiting: {}", printable(it)));
        }
    };
    let client = Client::of(&args.which.lab).await?;
    let (run, samples) = if args.samples {
        client.read_with_samples(id, &mut hear).await.map(|(run, samples)| (run, Some(samples)))?
    } else {
        let run = client.read(id, destination.format, &mut hear).await?;
        // A slow reader of the output must not keep the store from other commands.
        drop(client);
        (run, None)
    };
    waiting.into_iter().for_each(say);
    let results = Results::of(&run);
    match samples {
        Some(samples) => block_in_place(|| destination.deliver_samples(&results, samples))?,
        None => destination.deliver(&results)?,
    };
    Ok(warn_of_damage(&run))
}

pub async fn compare(args: Compare, output: Output) -> Result<Exit, Failure> {
    let destination = output.destination(args.output)?;
    let (client, mut runs) = (Client::of(&args.lab).await?, BTreeMap::new());
    for id in BTreeSet::from_iter(args.sides.iter().map(|(id, _)| *id)) {
        runs.insert(id, client.run(id).await?);
    }
    drop(client);
    let results: BTreeMap<_, _> = runs.iter().map(|(id, run)| (id, Results::of(run))).collect();
    let mut sides: Vec<ComparisonSide> = Vec::new();
    for (id, wanted) in &args.sides {
        let is_wanted = |side: &ComparisonSide| {
            wanted.as_ref().is_none_or(|it| [&side.drive.name, &side.drive.address()].contains(&it))
        };
        let (found, others): (Vec<_>, Vec<_>) =
            ComparisonSide::all_in(&results[id]).into_iter().partition(is_wanted);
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
    destination.deliver(&Comparison::new(&sides, args.metric))?;
    let exits = Vec::from_iter(runs.values().map(warn_of_damage));
    Ok(exits.into_iter().find(|exit| *exit != Exit::Passed).unwrap_or(Exit::Passed))
}
