//! `report` and `compare` print the results of runs, and write their charts. A *side* of a
//! comparison is one drive in one run.

use std::collections::{BTreeMap, BTreeSet};

use ssdrig_model::ids::RunId;
use ssdrig_model::metric::Metric;
use ssdrig_model::results::Results;
use ssdrig_model::text::printable;
use ssdrig_report::Format;
use ssdrig_report::compare::{Regressions, with_comparison};
use ssdrig_report::lineup::{DriveSelector, Scope, Wishes, assign_looks};
use tokio::task::block_in_place;

use crate::args::{ChartArgs, CompareArgs, ReportArgs};
use crate::chart_files::write_charts;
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

    if args.samples && args.charts.folder.is_some() {
        return Err(Failure::usage("ask for --samples and --charts in two commands"));
    }

    let mut wait_reason = None;
    let mut on_update = |update: RunUpdate| {
        if let RunUpdate::Waiting(reason) = update {
            wait_reason = reason.map(str::to_owned);
        }
    };
    let client = Client::for_lab(&args.id.lab).await?;
    let id = client.resolve(args.id.run, Whose::Anyones).await?;
    let (mut run, samples) = if args.samples {
        let (run, samples) = client.read_run_with_samples(id, &mut on_update).await?;
        (run, Some(samples))
    } else {
        let format = if args.charts.folder.is_some() { Format::Html } else { destination.format };
        let run = client.read_run_for_report(id, format, &mut on_update).await?;
        // The client may have the database locked. It is dropped before printing, so that a slow
        // reader of the output does not block other commands.
        drop(client);
        (run, None)
    };

    if let Some(reason) = wait_reason {
        stderr::line(format_args!("waiting: {}", printable(&reason)));
    }
    let selectors = [DriveSelector::of_run(id)];
    let wishes = args.charts.wishes();
    if uses_looks(destination.format, &args.charts, &wishes)? {
        assign_looks([&mut run], &selectors, &wishes)?;
    }
    let results = Results::from_run(&run);
    match samples {
        _ if args.histograms => block_in_place(|| destination.write_histograms(&results, samples))?,
        Some(samples) => block_in_place(|| destination.write_samples(&results, samples))?,
        None => destination.write_report(&results)?,
    };
    if let Some(folder) = &args.charts.folder {
        assign_looks([&mut run], &selectors, &wishes)?;
        write_charts(&Results::from_run(&run), folder)?;
    }
    Ok(warn_of_damage(&run))
}

/// Whether a report in `format` calls the drives by the names that its charts use. A format for
/// programs never does, and one for a terminal does only if the user has chosen names.
fn uses_looks(format: Format, charts: &ChartArgs, wishes: &Wishes) -> Result<bool, Failure> {
    match format {
        Format::Html => Ok(true),
        Format::Table | Format::Markdown => Ok(!wishes.is_empty()),
        _ if wishes.is_empty() || charts.folder.is_some() => Ok(false),
        _ => Err(Failure::usage(
            "--name and --highlight do not change JSON, CSV or JUnit; add --charts FOLDER, or \
             choose another format",
        )),
    }
}

pub async fn compare(args: CompareArgs, output: Output) -> Result<Exit, Failure> {
    let destination = output.destination(args.destination)?;
    let mut scope = Scope { metrics: Vec::new(), direction: args.direction, steps: args.steps };
    for kind in args.metrics {
        let metric = Metric::new(kind, args.direction)?;
        if !scope.metrics.contains(&metric) {
            scope.metrics.push(metric);
        }
    }

    let client = Client::for_lab(&args.lab).await?;
    // Each name is resolved once, so that `latest` is one run even if another has just been made.
    let mut ids = BTreeMap::new();
    for name in args.sides.iter().map(|selector| selector.run).collect::<BTreeSet<_>>() {
        ids.insert(name, client.resolve(name, Whose::Anyones).await?);
    }
    let has_charts = destination.format == Format::Html || args.charts.folder.is_some();
    let mut runs = BTreeMap::new();
    for id in ids.values().copied().collect::<BTreeSet<RunId>>() {
        let run = if has_charts {
            client.read_run_for_report(id, Format::Html, &mut |_| {}).await?
        } else {
            client.read_run(id).await?
        };
        runs.insert(id, run);
    }
    // As in `report`, the client is dropped before printing, to unlock the database.
    drop(client);

    let mut selectors = Vec::new();
    for side in args.sides {
        selectors.push(DriveSelector { run: Some(ids[&side.run]), drive: side.drive });
    }
    let wishes = args.charts.wishes();
    if uses_looks(destination.format, &args.charts, &wishes)? {
        assign_looks(runs.values_mut(), &selectors, &wishes)?;
    }
    let mut regressions = with_comparison(&runs, &selectors, &scope, |comparison| {
        destination.write_report(comparison)?;
        Ok::<_, Failure>(comparison.regressions())
    })?;
    if let Some(folder) = &args.charts.folder {
        assign_looks(runs.values_mut(), &selectors, &wishes)?;
        with_comparison(&runs, &selectors, &scope, |comparison| write_charts(comparison, folder))?;
    }

    let mut exit = Exit::Passed;
    for run in runs.values() {
        if warn_of_damage(run) != Exit::Passed {
            exit = Exit::RigFailed;
        }
    }
    if args.fail_if_worse {
        // A drive that a run has not been given is on no side, and so cannot be shown to be worse.
        for (id, run) in &runs {
            let lacks_drives = run.drives().count() < run.header.bays as usize;
            if lacks_drives && selectors.contains(&DriveSelector::of_run(*id)) {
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
