//! Answers go to standard output, and everything else to standard error.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use ssdrig_agent::guard::Enrolments;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::text::printable;
use ssdrig_plan_compiler::Problem;
use ssdrig_report::lists::Listing;
use ssdrig_report::run::Samples;
use ssdrig_report::{Format, Subject};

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
    pub fn deliver(&self, subject: &dyn Subject) -> Result<Exit, Failure> {
        let columns = columns().filter(|_| self.file.is_none());
        self.write(subject, |out| self.format.write(subject, columns, out))
    }

    /// The format must be JSON or CSV.
    pub fn deliver_samples(&self, results: &Results, samples: Samples) -> Result<Exit, Failure> {
        self.write(results, |out| match self.format {
            Format::Json => samples.write_json(results, out),
            _ => samples.write_csv(results, out),
        })
    }

    fn write(
        &self,
        subject: &dyn Subject,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Exit, Failure> {
        let write_to = |out: &mut dyn Write| {
            let mut out = BufWriter::with_capacity(64 << 10, out);
            write(&mut out).and_then(|()| out.flush())
        };
        let Some(path) = &self.file else { return printed(write_to(&mut io::stdout().lock())) };
        refuse_to_overwrite_drive(path)?;
        let cannot = |error| format!("cannot write {}: {error}", path.display());
        let mut file = File::create(path).map_err(cannot).map_err(Failure::usage)?;
        write_to(&mut file).map_err(cannot).map_err(Failure::rig)?;
        say(format_args!("{} has: {}", path.display(), printable(&subject.title())));
        Ok(Exit::Passed)
    }
}

/// Says what the store could not give of `run`. The exit status says so too, until a repair has dealt with it.
pub fn warn_of_damage(run: &Run) -> Exit {
    for damage in &run.damage {
        let advice = if damage.is_repaired { "" } else { "; see `ssdrig store check`" };
        say(format_args!("ssdrig: {}{advice}", printable(&damage.to_string())));
    }
    if run.damage.iter().all(|damage| damage.is_repaired) { Exit::Passed } else { Exit::RigFailed }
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
        Destination { format: self.format(), file: None }.deliver(subject)
    }

    /// Prints a run that has ended, and exits as it did.
    pub fn conclude(self, run: &Run) -> Result<Exit, Failure> {
        self.show(&Results::of(run))?;
        warn_of_damage(run);
        Ok(Exit::of(run))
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
    printed(io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()))
}

fn printed(result: io::Result<()>) -> Result<Exit, Failure> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::rig(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(Exit::Passed),
    }
}
