//! `report` and `compare` print the results of runs. A *side* of a comparison is one drive in one
//! run.

use std::collections::{BTreeMap, BTreeSet};

use ssdrig_model::ids::RunId;
use ssdrig_model::metric::Metric;
use ssdrig_model::results::Results;
use ssdrig_model::text::{Complaint, printable};
use ssdrig_report::Format;
use ssdrig_report::compare::{ComparisonReport, ComparisonSide, Regressions, match_by_workload};
use tokio::task::block_in_place;

use crate::args::{CompareArgs, ReportArgs, SideSelector};
use crate::client::{Client, RunUpdate, Whose};
use crate::exit::{Exit, Failure};
use crate::output::{Output, warn_of_damage};
use crate::stderr;

pub async fn report(args: ReportArgs, output: Output) -> Result<Exit, Failure> {
    let destination = output.destination(args.destination)?;
    if (args.samples || args.histograms)
        && !matches!(destination.format, Format::Json | Format::Csv)
    {
        let extras = if args.samples { "samples" } else { "histograms" };
        return Err(Failure::usage(format!(
            "{extras} are available only in JSON and CSV; add --json, or --format csv"
        )));
    }
    if args.samples && args.histograms && destination.format == Format::Csv {
        return Err(Failure::usage(
            "one CSV cannot hold both samples and histograms; ask for each in turn, or use --json",
        ));
    }

    let mut wait_reason = None;
    let mut on_update = |update: RunUpdate| {
        if let RunUpdate::Waiting(reason) = update {
            wait_reason = reason.map(str::to_owned);
        }
    };
    let client = Client::for_lab(&args.id.lab).await?;
    let id = client.resolve(args.id.run, Whose::Anyones).await?;
    let (run, samples) = if args.samples {
        let (run, samples) = client.read_run_with_samples(id, &mut on_update).await?;
        (run, Some(samples))
    } else {
        let run = client.read_run_for_report(id, destination.format, &mut on_update).await?;
        // The client may have the database locked. It is dropped before printing, so that a slow
        // reader of the output does not block other commands.
        drop(client);
        (run, None)
    };

    if let Some(reason) = wait_reason {
        stderr::line(format_args!("waiting: {}", printable(&reason)));
    }
    let results = Results::from_run(&run);
    match samples {
        _ if args.histograms => block_in_place(|| destination.write_histograms(&results, samples))?,
        Some(samples) => block_in_place(|| destination.write_samples(&results, samples))?,
        None => destination.write_report(&results)?,
    };
    Ok(warn_of_damage(&run))
}

pub async fn compare(args: CompareArgs, output: Output) -> Result<Exit, Failure> {
    let destination = output.destination(args.destination)?;
    let mut metrics = Vec::new();
    for kind in args.metrics {
        let metric = Metric::new(kind, args.direction)?;
        if !metrics.contains(&metric) {
            metrics.push(metric);
        }
    }

    let client = Client::for_lab(&args.lab).await?;
    // Each name is resolved once, so that `latest` is one run even if another has just been made.
    let mut ids = BTreeMap::new();
    for name in args.sides.iter().map(|selector| selector.run).collect::<BTreeSet<_>>() {
        ids.insert(name, client.resolve(name, Whose::Anyones).await?);
    }
    let mut runs = BTreeMap::new();
    for id in ids.values().copied().collect::<BTreeSet<RunId>>() {
        runs.insert(id, client.read_run(id).await?);
    }
    // As in `report`, the client is dropped before printing, to unlock the database.
    drop(client);

    let results: BTreeMap<_, _> =
        runs.iter().map(|(id, run)| (*id, Results::from_run(run))).collect();
    let mut sides = Vec::new();
    for selector in &args.sides {
        sides.extend(select_sides(selector, &results[&ids[&selector.run]])?);
    }
    check_sides(&sides)?;
    match_by_workload(&mut sides);
    let comparison = ComparisonReport::new(&sides, &metrics, &args.steps)?;
    destination.write_report(&comparison)?;

    let mut exit = Exit::Passed;
    for run in runs.values() {
        if warn_of_damage(run) != Exit::Passed {
            exit = Exit::RigFailed;
        }
    }
    if args.fail_if_worse {
        let mut regressions = comparison.regressions();
        // A drive that a run has not been given is on no side, and so cannot be shown to be worse.
        for selector in args.sides.iter().filter(|selector| selector.drive.is_none()) {
            let results = &results[&ids[&selector.run]];
            if results.rows.iter().any(|row| row.drive.is_none()) {
                let id = results.run.header.id;
                regressions.undecided.push(format!("not all the drives of run {id} have run"));
            }
        }
        exit = warn_of_regressions(&regressions).unwrap_or(exit);
    }
    Ok(exit)
}

/// Says what keeps a comparison from passing, and returns the exit status if anything does.
fn warn_of_regressions(regressions: &Regressions) -> Option<Exit> {
    for regression in &regressions.detected {
        stderr::line(format_args!("Worse: {}.", printable(regression)));
    }
    for reason in &regressions.undecided {
        stderr::line(format_args!("Undecided: {}.", printable(reason)));
    }

    if !regressions.detected.is_empty() {
        Some(Exit::DriveFailed)
    } else if !regressions.undecided.is_empty() {
        stderr::line(format_args!("To check only some of the steps, name them with --step."));
        Some(Exit::RigFailed)
    } else {
        None
    }
}

/// Returns the drives in `results` that `selector` names. There is at least one.
fn select_sides<'a>(
    selector: &SideSelector,
    results: &'a Results,
) -> Result<Vec<ComparisonSide<'a>>, Failure> {
    let id = results.run.header.id;
    let all_sides = ComparisonSide::all_in(results);
    let Some(wanted) = &selector.drive else {
        if all_sides.is_empty() {
            return Err(Failure::usage(format!("run {id} has not been given a drive")));
        }
        return Ok(all_sides);
    };

    let (selected, others): (Vec<_>, Vec<_>) = all_sides
        .into_iter()
        .partition(|side| side.drive.name == *wanted || side.drive.address() == *wanted);
    if selected.is_empty() {
        let names = others.iter().map(|side| side.drive.name.as_str());
        let help = Complaint::unknown("drive", wanted, names).help;
        return Err(Complaint { cause: format!("run {id} has no drive `{wanted}`"), help }.into());
    }
    Ok(selected)
}

/// Fails unless there are at least two sides, and all are different.
fn check_sides(sides: &[ComparisonSide]) -> Result<(), Failure> {
    for (index, side) in sides.iter().enumerate() {
        // Pointers are compared, and not values. The same drive in two runs has equal values, but
        // makes two different sides.
        if sides[..index].iter().any(|earlier| std::ptr::eq(earlier.drive, side.drive)) {
            return Err(Failure::usage(format!(
                "the drive {} of one run is named twice, and cannot be compared with itself",
                side.drive.address()
            )));
        }
    }
    if sides.len() < 2 {
        return Err(Failure::usage(
            "there is only one drive in one run, so nothing can be compared; name another run to \
             compare it with",
        ));
    }
    Ok(())
}
