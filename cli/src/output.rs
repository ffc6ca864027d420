//! Prints a command's result, as text or as JSON, to standard output or to a file.
//!
//! The functions that print return [`Exit::Passed`], so that a command can end by calling one of
//! them.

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
use ssdrig_report::run::{SampleStream, histograms, render_reports_only};
use ssdrig_report::{Format, Reportable};

use crate::args::DestinationArgs;
use crate::exit::{Exit, Failure};
use crate::{inputs, stderr};

const WRITE_BUFFER_BYTES: usize = 64 << 10;

/// Standard output, in the form that the user asked for.
#[derive(Debug, Clone, Copy)]
pub struct Output {
    /// Whether `--json` was given.
    pub json: bool,
}

impl Output {
    /// Returns the format of a report when the user has not chosen a format.
    pub fn default_format(self) -> Format {
        if self.json { Format::Json } else { Format::Table }
    }

    /// Works out where a report goes, and its format, from `--format`, `--out` and `--json`.
    pub fn destination(self, args: DestinationArgs) -> Result<Destination, Failure> {
        let format = match (args.format, &args.out) {
            (Some(format), _) if self.json && format != Format::Json => {
                return Err(Failure::usage("give --json or --format, not both"));
            }
            (Some(format), _) => format,
            (None, Some(path)) if !self.json => format_for_file(path),
            (None, _) => self.default_format(),
        };
        Ok(Destination { format, file: args.out })
    }

    /// Prints `text`, or with `--json`, prints `json`.
    pub fn print(self, text: impl Into<String>, json: Value) -> Result<Exit, Failure> {
        self.print_listing(Listing { text: text.into(), json })
    }

    pub fn print_listing(self, listing: Listing) -> Result<Exit, Failure> {
        if self.json { print_json(&listing.json) } else { print_text(&listing.text) }
    }

    pub fn print_report(self, subject: &dyn Reportable) -> Result<Exit, Failure> {
        Destination { format: self.default_format(), file: None }.write_report(subject)
    }

    /// Prints the report of a run that has ended, and returns the run's own exit status.
    pub fn print_ended_run(self, run: &Run) -> Result<Exit, Failure> {
        let results = Results::from_run(run);
        match render_reports_only(&results, terminal_columns()) {
            Some(text) if !self.json => print_text(&text)?,
            _ => self.print_report(&results)?,
        };
        warn_of_damage(run);
        Ok(Exit::for_run(run))
    }

    /// Prints `failure` to standard error, and with `--json`, to standard output too. Returns the
    /// failure's exit status.
    pub fn print_failure(self, failure: &Failure) -> Exit {
        stderr::warn(&failure.message);
        if self.json {
            let problems: Value = failure.problems.iter().map(problem_json).collect();
            // The failure is already on standard error, so an error in printing it adds nothing.
            let _ = print_json(&json!({"error": failure.message, "problems": problems}));
        }
        failure.exit
    }
}

/// Returns the format that the extension of `path` implies. If the extension implies no format,
/// tells the user and returns [`Format::Table`].
fn format_for_file(path: &Path) -> Format {
    if let Some(extension) = path.extension()
        && let Some(extension) = extension.to_str()
        && let Some(format) = Format::from_extension(extension)
    {
        return format;
    }
    stderr::line(format_args!(
        "{} will be a text table, because its extension names no format. `--help` lists the \
         formats that --format takes.",
        path.display()
    ));
    Format::Table
}

fn problem_json(problem: &Problem) -> Value {
    json!({
        "place": problem.place,
        "line": problem.line,
        "cause": problem.complaint.cause,
        "suggestion": problem.complaint.help,
    })
}

/// The place where a report goes, and its format.
#[derive(Debug)]
pub struct Destination {
    pub format: Format,
    /// The file to write. `None` means standard output.
    file: Option<PathBuf>,
}

impl Destination {
    pub fn write_report(&self, subject: &dyn Reportable) -> Result<Exit, Failure> {
        let width_columns = if self.file.is_none() { terminal_columns() } else { None };
        self.write_with(subject, |out| self.format.write(subject, width_columns, out))
    }

    /// Writes a run's samples. The format must be JSON or CSV.
    pub fn write_samples(&self, results: &Results, samples: SampleStream) -> Result<Exit, Failure> {
        self.write_with(results, |out| match self.format {
            Format::Json => samples.write_json(results, out),
            _ => samples.write_csv(results, out),
        })
    }

    /// Writes a run's latency histograms. The format must be JSON, or CSV without `samples`.
    pub fn write_histograms(
        &self,
        results: &Results,
        samples: Option<SampleStream>,
    ) -> Result<Exit, Failure> {
        self.write_with(results, |out| match self.format {
            Format::Json => histograms::write_json(results, samples, out),
            _ => histograms::write_csv(results, out),
        })
    }

    /// Opens the destination, and lets `render` write `subject` to it.
    fn write_with(
        &self,
        subject: &dyn Reportable,
        render: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Exit, Failure> {
        let render_buffered = |out: &mut dyn Write| {
            let mut buffered = BufWriter::with_capacity(WRITE_BUFFER_BYTES, out);
            render(&mut buffered)?;
            buffered.flush()
        };
        let Some(path) = &self.file else {
            return exit_after_printing(render_buffered(&mut io::stdout().lock()));
        };

        refuse_to_overwrite_drive(path)?;
        // A file that cannot be created probably has a wrong path, which is the user's mistake. A
        // failed write is a fault of the machine. The two get different exit statuses.
        let describe = |error| format!("cannot write {}: {error}", path.display());
        let mut file = File::create(path).map_err(|error| Failure::usage(describe(error)))?;
        render_buffered(&mut file).map_err(|error| Failure::rig(describe(error)))?;
        stderr::line(format_args!("Wrote {}: {}", path.display(), printable(&subject.title())));
        Ok(Exit::Passed)
    }
}

/// Returns the terminal's width, or `None` if standard output is not a terminal.
fn terminal_columns() -> Option<usize> {
    match rustix::termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_col > 0 => Some(size.ws_col.into()),
        _ => None,
    }
}

/// Fails if `path` is a block device, an enrolled file or an enrolment. A command must call this
/// before it replaces any file that the user named.
pub fn refuse_to_overwrite_drive(path: &Path) -> Result<(), Failure> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    let enrolments = Enrolments::in_home(&inputs::home()?);
    let drive = if metadata.file_type().is_block_device() {
        "a drive".to_owned()
    } else if let Some(name) = enrolments.name_of_file(&metadata) {
        format!("the drive {name}")
    } else if enrolments.is_own_file(path) {
        "one of the records of the enrolled drives".to_owned()
    } else {
        return Ok(());
    };
    Err(Failure::new(Exit::Refused, format!("cannot write {}: it is {drive}", path.display())))
}

/// Warns of each piece of damage to the stored results of `run`. Returns [`Exit::RigFailed`] if any
/// of the damage has not been through `ssdrig store repair` yet.
pub fn warn_of_damage(run: &Run) -> Exit {
    let mut exit = Exit::Passed;
    for damage in &run.damage {
        let description = damage.to_string();
        if damage.is_repaired {
            stderr::warn(printable(&description));
        } else {
            stderr::warn(format_args!("{}; see `ssdrig store check`", printable(&description)));
            exit = Exit::RigFailed;
        }
    }
    exit
}

/// Prints `json`, whether or not `--json` was given.
pub fn print_json(json: &Value) -> Result<Exit, Failure> {
    print_text(&format!("{json:#}\n"))
}

fn print_text(text: &str) -> Result<Exit, Failure> {
    let mut stdout = io::stdout();
    exit_after_printing(stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()))
}

fn exit_after_printing(written: io::Result<()>) -> Result<Exit, Failure> {
    match written {
        Ok(()) => Ok(Exit::Passed),
        // A reader such as `head` has closed the pipe, because it has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(Exit::Passed),
        Err(error) => Err(Failure::rig(format!("cannot write to standard output: {error}"))),
    }
}
