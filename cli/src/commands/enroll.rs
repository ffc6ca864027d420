//! `enroll` and `unenroll` give and withdraw the permission to write to a drive. The record of
//! that permission is the drive's *enrolment*.

use std::io::Write;
use std::path::Path;

use serde_json::json;
use ssdrig_agent::guard::{Candidate, Enrolment, Enrolments, Released};
use ssdrig_model::annotations::join_pairs;
use ssdrig_model::labels::Labels;
use ssdrig_model::text::printable;
use ssdrig_model::units::rough_size;

use crate::args::EnrollArgs;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{inputs, stderr};

pub fn enroll(args: EnrollArgs, output: Output) -> Result<Exit, Failure> {
    let enrolments = Enrolments::in_home(&inputs::home()?);
    let host = inputs::host_name();
    let mut candidate = match args.create {
        Some(size_bytes) => confirm_new_file(&enrolments, &args, size_bytes)?,
        None if args.read_only => enrolments.examine_read_only(&args.path, &args.name)?,
        None => confirm_existing_drive(&enrolments, &args, &host)?,
    };
    let old_labels = enrolments.get(&args.name).map(|old| old.labels).unwrap_or_default();
    let given_labels: Labels = args.labels.into_iter().collect();
    candidate.enrolment.labels = given_labels.clone();
    candidate.enrolment.link = args.link;
    let is_writable = candidate.write_obstacle.is_none();
    let enrolment = enrolments.add(candidate)?;

    report_old_labels(&enrolment, old_labels, &given_labels);

    let drive = enrolment.drive(&host);
    if let Some(outage) = &drive.outage {
        let state = outage.kind.name();
        stderr::line(format_args!("The drive is still {state}: {}.", printable(&outage.reason)));
    }
    let name = &enrolment.name;
    let path = printable_path(&enrolment.path);
    let text = if drive.is_read_only {
        format!(
            "Enrolled {path} as {name}, read-only. Try: ssdrig run quick --drive {name} --set \
             plan.reads_only=true\n"
        )
    } else if is_writable {
        format!("Enrolled {path} as {name}. Try: ssdrig run torture --drive {name} --shorten 360\n")
    } else {
        format!("Enrolled {path} as {name}, for plans that only read.\n")
    };
    output.print(text, ssdrig_report::json::drive(&drive))
}

/// Says what has become of the labels that the name had before, except those that were given again.
fn report_old_labels(enrolment: &Enrolment, mut old_labels: Labels, given_labels: &Labels) {
    old_labels.retain(|key, _| !given_labels.contains_key(key));
    if old_labels.is_empty() {
        return;
    }

    let name = &enrolment.name;
    let message = if old_labels.keys().all(|key| enrolment.labels.contains_key(key)) {
        let labels = join_pairs(&old_labels);
        format!(
            "The drive keeps its labels {labels}. `ssdrig label {name} --remove KEY` drops one."
        )
    } else {
        let terms: Vec<_> =
            old_labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let terms = shlex::try_join(terms.iter().map(String::as_str)).unwrap_or_default();
        format!(
            "The name {name} was another drive's, and this drive does not inherit its labels. To \
             give them to it, run: ssdrig label {name} {terms}"
        )
    };
    stderr::line(printable(&message));
}

/// Asks the user about a file that does not exist yet, and then creates it.
fn confirm_new_file(
    enrolments: &Enrolments,
    args: &EnrollArgs,
    size_bytes: u64,
) -> Result<Candidate, Failure> {
    // The name is checked first, so that a refusal leaves no file behind.
    enrolments.check_may_be_writable(&args.name, &args.path)?;
    enrolments.check_name(&args.name, &args.path)?;
    let size = rough_size(size_bytes);
    confirm(args, &format!("{} will be a new file of {size}.", printable_path(&args.path)))?;
    Enrolments::create_file(&args.path, size_bytes)?;

    // The file is sparse, so creating it succeeds even if there is no room to fill it.
    if let Ok(file_system) = rustix::fs::statvfs(&args.path) {
        let free_bytes = file_system.f_bavail.saturating_mul(file_system.f_frsize);
        if free_bytes < size_bytes {
            stderr::line(format_args!(
                "Only {} is free on that file system, so a run that fills the file will fail.",
                rough_size(free_bytes)
            ));
        }
    }
    if args.read_only {
        return Ok(enrolments.examine_read_only(&args.path, &args.name)?);
    }
    Ok(enrolments.examine(&args.path, &args.name)?)
}

/// Examines an existing drive or file, and asks the user about it.
fn confirm_existing_drive(
    enrolments: &Enrolments,
    args: &EnrollArgs,
    host: &str,
) -> Result<Candidate, Failure> {
    let candidate = enrolments.examine(&args.path, &args.name)?;
    let description = describe(&candidate, host);
    let holds_data = candidate.contents.as_ref().is_some_and(|contents| contents.holds_data);
    if holds_data && !args.overwrite {
        let message = format!(
            "{description} To let ssdrig destroy that data, add --overwrite. To let it only \
             read, add --read-only."
        );
        return Err(Failure::new(Exit::Refused, message));
    }
    confirm(args, &description)?;
    Ok(candidate)
}

/// Says which drive `candidate` is and what it holds, so that the user can spot a wrong path.
fn describe(candidate: &Candidate, host: &str) -> String {
    let drive = candidate.enrolment.drive(host);
    let mut identity = drive.model;
    if let Some(serial) = drive.serial {
        identity += &format!(", serial {serial}");
    }
    identity += &format!(", {}", rough_size(drive.capacity_bytes));

    let path = printable_path(&candidate.enrolment.path);
    let mut text = format!("{path} ({})", printable(&identity));
    if let Some(contents) = &candidate.contents {
        text += &format!(" holds {contents}.");
    }
    if let Some(obstacle) = candidate.write_obstacle {
        text += &format!(" No plan that writes can run on it: {obstacle}.");
    }
    text
}

/// Shows `description`, and fails unless the user answers yes or gave `--yes`.
fn confirm(args: &EnrollArgs, description: &str) -> Result<(), Failure> {
    stderr::line(description);
    // A read-only enrolment puts no data at risk.
    if args.yes || args.read_only {
        return Ok(());
    }
    let question = "Any run may then destroy all the data on it. Enroll it? [y/N] ";
    let _ = std::io::stderr().write_all(question.as_bytes());
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer).unwrap_or(0) == 0 {
        // Nobody pressed Enter, so the cursor is still on the question's line. This ends that line.
        stderr::line("");
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::new(Exit::Refused, "nothing was enrolled; answer yes, or add --yes")),
    }
}

fn printable_path(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

pub fn unenroll(name: &str, output: Output) -> Result<Exit, Failure> {
    let released = Enrolments::in_home(&inputs::home()?).remove(name)?;
    let mut text = format!("ssdrig may no longer use {name}, and any run on it stops.");
    if let Some(Released { reason, was_holding }) = released {
        let state = if was_holding { "held" } else { "quarantined" };
        text += &format!(" It was {state}: {}.", printable(&reason));
    }
    output.print(text + "\n", json!({"drive": name}))
}
