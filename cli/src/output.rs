//! Answers go to standard output, and everything else to standard error.

use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use ssdrig_agent::guard::Enrolments;
use ssdrig_model::plan::Problem;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::text::printable;
use ssdrig_report::lists::Listing;
use ssdrig_report::{Format, Options, Subject};

use crate::args::Rendering;
use crate::exit::{Exit, Failure};
use crate::inputs;

/// Writes a line to standard error. Unlike `eprintln`, it lets a run outlive its terminal.
pub fn say(line: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// The terminal's width, if standard output is one.
fn columns() -> Option<usize> {
    rustix::termios::tcgetwinsize(io::stdout())
        .ok()
        .map(|size| size.ws_col.into())
        .filter(|it| *it > 0)
}

/// Every command that replaces a file which the user names must ask this first.
pub fn refuse_to_overwrite_drive(path: &Path) -> Result<(), Failure> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    let what = if metadata.file_type().is_block_device() {
        "a drive".to_owned()
    } else if let Some(name) = Enrolments::in_home(&inputs::home()?).name_of_file(&metadata) {
        format!("the drive {name}")
    } else {
        return Ok(());
    };
    Err(Failure::new(Exit::Refused, format!("cannot write {}: it is {what}", path.display())))
}

#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// Where a report goes, and in which format.
#[derive(Debug)]
pub struct Destination {
    pub format: Format,
    file: Option<PathBuf>,
}

impl Destination {
    pub fn deliver(&self, subject: &dyn Subject, samples: bool) -> Result<Exit, Failure> {
        let text = self.format.render(
            subject,
            Options { samples, columns: columns().filter(|_| self.file.is_none()) },
        );
        let Some(path) = &self.file else { return print(&text) };
        refuse_to_overwrite_drive(path)?;
        std::fs::write(path, text)
            .map_err(|error| Failure::usage(format!("cannot write {}: {error}", path.display())))?;
        say(format_args!("{} has: {}", path.display(), printable(&subject.document().title)));
        Ok(Exit::Passed)
    }
}

impl Output {
    pub fn format(self) -> Format {
        if self.json { Format::Json } else { Format::Table }
    }

    pub fn destination(self, Rendering { format, out }: Rendering) -> Result<Destination, Failure> {
        if self.json && format.is_some_and(|it| it != Format::Json) {
            return Err(Failure::usage("give --json or --format, not both"));
        }
        let implied = out
            .as_ref()
            .and_then(|path| Format::of_extension(path.extension()?.to_str()?))
            .filter(|_| !self.json);
        if let Some(path) = out.as_ref().filter(|_| !self.json && format.or(implied).is_none()) {
            say(format_args!("{} gets a table. For another format, add --format.", path.display()));
        }
        Ok(Destination { format: format.or(implied).unwrap_or(self.format()), file: out })
    }

    pub fn show(self, subject: &dyn Subject) -> Result<Exit, Failure> {
        Destination { format: self.format(), file: None }.deliver(subject, false)
    }

    /// Prints a run that has ended, and exits as it did.
    pub fn conclude(self, run: &Run) -> Result<Exit, Failure> {
        self.show(&Results::of(run)).map(|_| Exit::of(run))
    }

    pub fn answer(self, text: impl Into<String>, json: Value) -> Result<Exit, Failure> {
        self.list(Listing { text: text.into(), json })
    }

    pub fn list(self, listing: Listing) -> Result<Exit, Failure> {
        print(&if self.json { format!("{:#}\n", listing.json) } else { listing.text })
    }

    pub fn failure(self, failure: &Failure) -> Exit {
        say(format_args!("ssdrig: {}", failure.message));
        if self.json {
            let problem = |Problem { place, line, complaint, .. }: &Problem| {
                json!({
                    "place": place,
                    "line": line,
                    "cause": complaint.cause,
                    "suggestion": complaint.help,
                })
            };
            let problems: Value = failure.problems.iter().map(problem).collect();
            let _ = self.answer("", json!({"error": failure.message, "problems": problems}));
        }
        failure.exit
    }
}

pub fn print(text: &str) -> Result<Exit, Failure> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::rig(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(Exit::Passed),
    }
}
