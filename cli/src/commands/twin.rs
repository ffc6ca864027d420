//! `twin fit` and `twin check` make a simulator model of a real drive, and show how good it is.

use std::path::Path;

use serde_json::json;
use ssdrig_model::results::Results;
use ssdrig_model::text::{Complaint, counted, printable};
use ssdrig_model::units::rough_size;
use ssdrig_report::Format;
use ssdrig_report::lineup::DriveSelector;
use ssdrig_report::twin::{describe_errors, errors_json};
use ssdrig_twin::{Dataset, Fit, FitRequest, RunDrive};
use tokio::task::block_in_place;

use crate::args::{MeasurementArgs, TwinCheckArgs, TwinFitArgs};
use crate::chart_files::write_charts;
use crate::client::{Client, Whose};
use crate::exit::{Exit, Failure};
use crate::output::{Output, refuse_to_overwrite_drive, warn_of_damage};
use crate::{inputs, stderr};

const MAX_MODEL_NAME_CHARS: usize = 48;

pub async fn fit(args: TwinFitArgs, output: Output) -> Result<Exit, Failure> {
    let path = &args.out;
    refuse_unwritable(path, args.measurements.from.as_deref())?;
    let (mut dataset, source) = read_measurements(&args.measurements, args.capacity).await?;
    if let Some(capacity_bytes) = args.capacity {
        dataset.capacity_bytes = capacity_bytes;
        dataset.is_capacity_assumed = false;
    }
    if dataset.is_capacity_assumed {
        let capacity = rough_size(dataset.capacity_bytes);
        dataset.warnings.push(format!(
            "The capacity is taken to be {capacity}. Give the real one with --capacity."
        ));
    }

    let description = format!("A twin fitted to {}", printable(&source));
    let request =
        FitRequest { dataset: &dataset, name: &model_name(path), description: &description };
    stderr::line(format_args!("Fitting a twin to {}…", counted(dataset.points.len(), "point")));
    let fit = block_in_place(|| ssdrig_twin::fit(&request))
        .map_err(|complaint| about(&source, &complaint))?;

    refuse_to_overwrite_drive(path)?;
    std::fs::write(path, &fit.text)
        .map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))?;
    for warning in &fit.warnings {
        stderr::warn(warning);
    }
    let json = json!({
        "file": path.to_string_lossy(),
        "name": request.name,
        "errors": errors_json(fit.errors),
        "left_out_errors": errors_json(fit.left_out_errors),
        "assumed": fit.assumed_keys,
        "warnings": fit.warnings,
        "to_measure": fit.to_measure,
    });
    output.print(describe_fit(&fit, path), json)
}

pub async fn check(args: TwinCheckArgs, output: Output) -> Result<Exit, Failure> {
    let destination = output.destination(args.destination)?;
    if destination.format == Format::Junit {
        return Err(Failure::usage(
            "a check passes no verdict, so it has no JUnit; choose another format",
        ));
    }
    let model = inputs::model(&args.model)?;
    let capacity_bytes = model.bays()[0].capacity_bytes();
    let (dataset, source) = read_measurements(&args.measurements, Some(capacity_bytes)).await?;
    if dataset.points.is_empty() {
        let message =
            [format!("{source} has no step that can be checked."), dataset.warnings.join("\n")];
        return Err(Failure::usage(message.join("\n").trim_end()));
    }

    let checked = block_in_place(|| ssdrig_twin::check(&model, &dataset))?;
    destination.write_report(&checked)?;
    // A CSV has no place for the warnings.
    if destination.format == Format::Csv {
        checked.warnings.iter().for_each(stderr::warn);
    }
    if let Some(folder) = &args.charts {
        write_charts(&checked, folder)?;
    }
    Ok(Exit::Passed)
}

/// Refuses a model file that could not or should not be written, before the fit takes its time.
fn refuse_unwritable(path: &Path, measurements_file: Option<&Path>) -> Result<(), Failure> {
    refuse_to_overwrite_drive(path)?;
    let folder = std::path::absolute(path).ok().and_then(|path| Some(path.parent()?.to_owned()));
    let reason = if path.is_dir() {
        "it is a folder"
    } else if !folder.is_some_and(|folder| folder.is_dir()) {
        "its folder does not exist"
    } else if path.exists()
        && measurements_file.and_then(|file| file.canonicalize().ok()) == path.canonicalize().ok()
    {
        "it is the measurements file"
    } else {
        return Ok(());
    };
    Err(Failure::usage(format!("cannot write {}: {reason}", path.display())))
}

/// Returns the measurements, and a few words on where they came from. A file's spans are set
/// against `capacity_bytes`.
async fn read_measurements(
    args: &MeasurementArgs,
    capacity_bytes: Option<u64>,
) -> Result<(Dataset, String), Failure> {
    if let Some(path) = &args.from {
        let text = inputs::read_measurements_file(path)?;
        let dataset = Dataset::from_table(&text, capacity_bytes, args.state)
            .map_err(|complaint| about(&inputs::file_name(path), &complaint))?;
        // A model is shared with others, so it does not show the file's folder.
        return Ok((dataset, inputs::file_name(path.file_name().unwrap_or_default().as_ref())));
    }

    let client = Client::for_lab(&args.lab).await?;
    let mut runs = Vec::new();
    for side in &args.runs {
        let id = client.resolve(side.run, Whose::Anyones).await?;
        runs.push((
            client.read_run(id).await?,
            DriveSelector { run: Some(id), drive: side.drive.clone() },
        ));
    }
    // The client may have the database locked, and a fit takes a while.
    drop(client);

    let results: Vec<Results> = runs.iter().map(|(run, _)| Results::from_run(run)).collect();
    let mut drives = Vec::new();
    for (results, (run, selector)) in results.iter().zip(&runs) {
        warn_of_damage(run);
        drives.push(select_drive(results, selector)?);
    }
    let first = drives[0].drive;
    let is_other = |it: &&RunDrive| {
        !it.drive.is_imported() && !first.is_imported() && it.drive.model != first.model
    };
    if let Some(other) = drives.iter().find(is_other) {
        return Err(Failure::usage(format!(
            "the runs are of two kinds of drive, {} and {}; a twin is of one",
            first.model, other.drive.model
        )));
    }

    let ids: Vec<String> = runs.iter().map(|(run, _)| run.header.id.to_string()).collect();
    let name = if first.model.is_empty() { &first.name } else { &first.model };
    let source =
        format!("{name} in {} {}", if ids.len() == 1 { "run" } else { "runs" }, ids.join(", "));
    Ok((Dataset::from_runs(&drives, args.state)?, source))
}

/// Returns the one drive of a run that `selector` names.
fn select_drive<'a>(
    results: &'a Results<'a>,
    selector: &DriveSelector,
) -> Result<RunDrive<'a>, Failure> {
    let id = results.run.header.id;
    let mut drives = Vec::new();
    for rows in results.rows.chunk_by(|a, b| a.id.bay == b.id.bay) {
        if let Some(drive) = rows[rows.len() - 1].drive {
            drives.push(RunDrive { results, bay: rows[0].id.bay, drive });
        }
    }
    let names: Vec<String> = drives.iter().map(|it| format!("{id}:{}", it.drive.name)).collect();
    drives.retain(|it| selector.matches(id, it.drive));
    match drives[..] {
        [drive] => Ok(drive),
        _ if names.is_empty() => {
            Err(Failure::usage(format!("run {id} has not been given a drive")))
        }
        _ => Err(Failure::usage(format!("name one drive of run {id}: {}", names.join(", ")))),
    }
}

fn about(source: &str, complaint: &Complaint) -> Failure {
    Failure::usage(format!("{source}: {complaint}"))
}

/// Makes a valid name for a model from the name of its file.
fn model_name(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let name = stem.replace(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c), "-");
    let name: String =
        name.trim_matches(['-', '_', '.']).chars().take(MAX_MODEL_NAME_CHARS).collect();
    if name.is_empty() { "twin".to_owned() } else { name }
}

fn describe_fit(fit: &Fit, path: &Path) -> String {
    let mut text = format!("Wrote {}.\n", printable(&path.to_string_lossy()));
    if let Some(errors) = fit.errors {
        text += &format!("As fitted, {}.\n", describe_errors(errors));
    }
    if let Some(errors) = fit.left_out_errors {
        text += &format!("Left out in turn, {}.\n", describe_errors(errors));
    }
    if !fit.to_measure.is_empty() {
        text += "\nSome results will rest on assumed parameters, and will say so. To trust those, \
                 measure:\n";
        for measurement in &fit.to_measure {
            text += &format!("- {measurement}\n");
        }
    }
    text
}
