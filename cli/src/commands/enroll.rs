//! `enroll`, `unenroll` and `release`: giving, withdrawing and restoring the permission to write.

use std::io::Write;
use std::path::Path;

use serde_json::json;
use ssdrig_agent::guard::{Candidate, Enrolments};
use ssdrig_model::text::printable;
use ssdrig_model::units::rough_size;

use crate::args::Enroll;
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::{Output, say};

pub fn enroll(args: Enroll, output: Output) -> Result<Exit, Failure> {
    let enrolments = Enrolments::in_home(&inputs::home()?);
    let host = inputs::host_name();
    let consider = || enrolments.consider(&args.path, &args.name);
    let mut candidate = if let Some(size_bytes) = args.create {
        enrolments.check_name(&args.name, &args.path)?;
        confirm(
            &args,
            &format!("{} will be a new file of {}.", shown(&args.path), rough_size(size_bytes)),
        )?;
        Enrolments::create_file(&args.path, size_bytes)?;
        let free_bytes =
            rustix::fs::statvfs(&args.path).map(|it| it.f_bavail.saturating_mul(it.f_frsize));
        if let Some(free_bytes) = free_bytes.ok().filter(|free_bytes| *free_bytes < size_bytes) {
            say(format_args!(
                "Only {} is free there, so a run that fills it will fail.",
                rough_size(free_bytes)
            ));
        }
        consider()?
    } else {
        let candidate = consider()?;
        let description = describe(&candidate, &host);
        if candidate.contents.holds_data && !args.overwrite {
            return Err(Failure::new(
                Exit::Refused,
                format!("{description} To give that up, add --overwrite."),
            ));
        }
        confirm(&args, &description)?;
        candidate
    };
    candidate.enrolment.labels = args.labels.into_iter().collect();
    candidate.enrolment.link = args.link;
    let is_writable = candidate.write_obstacle.is_none();
    let enrolment = enrolments.add(candidate)?;
    if let Some(outage) = enrolment.drive(&host).outage {
        say(format_args!("It is still {}: {}.", outage.kind.name(), printable(&outage.reason)));
    }
    let (name, path) = (&enrolment.name, shown(&enrolment.path));
    let text = if is_writable {
        format!("Enrolled {path} as {name}. Try: ssdrig run torture --drive {name} --shorten 360\n")
    } else {
        format!("Enrolled {path} as {name}, for plans that only read.\n")
    };
    output.answer(text, ssdrig_report::json::drive(&enrolment.drive(&host)))
}

pub fn unenroll(name: &str, output: Output) -> Result<Exit, Failure> {
    let quarantine = Enrolments::in_home(&inputs::home()?).remove(name)?;
    let past = quarantine
        .map(|why| format!(" It was quarantined: {}.", printable(&why)))
        .unwrap_or_default();
    output.answer(
        format!("ssdrig may no longer write to {name}, and any run on it stops.{past}\n"),
        json!({"drive": name}),
    )
}

pub fn release(name: &str, output: Output) -> Result<Exit, Failure> {
    let quarantine = Enrolments::in_home(&inputs::home()?).release(name)?;
    let text = match &quarantine {
        Some(why) => format!("Released {name}. It was quarantined: {}.\n", printable(why)),
        None => format!("{name} is not quarantined.\n"),
    };
    output.answer(text, json!({"drive": name, "was_quarantined": quarantine}))
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

fn describe(
    Candidate { enrolment, contents, write_obstacle, .. }: &Candidate,
    host: &str,
) -> String {
    let drive = enrolment.drive(host);
    let serial = drive.serial.map(|serial| format!(", serial {serial}")).unwrap_or_default();
    let what = format!("{}{serial}, {}", drive.model, rough_size(drive.capacity_bytes));
    let warning = write_obstacle.map(|why| format!(" No plan that writes can run on it: {why}."));
    let (path, warning) = (shown(&enrolment.path), warning.unwrap_or_default());
    format!("{path} ({}) holds {contents}.{warning}", printable(&what))
}

fn confirm(args: &Enroll, description: &str) -> Result<(), Failure> {
    say(description);
    if args.yes {
        return Ok(());
    }
    let _ =
        write!(std::io::stderr(), "Any run may then destroy all that is on it. Enroll it? [y/N] ");
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer).unwrap_or(0) == 0 {
        say("");
    }
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Failure::new(Exit::Refused, "nothing was enrolled; answer yes, or add --yes")),
    }
}
