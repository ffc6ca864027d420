//! Answers go to standard output, and everything else to standard error.

use std::io::{self, Write};

use serde_json::{Value, json};
use ssdrig_model::plan::Problem;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_report::lists::Listing;

use crate::exit::{Exit, Failure};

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

#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn render(self, run: &Run, with_samples: bool) -> String {
        let results = Results::of(run);
        match self.json {
            true => format!("{:#}\n", ssdrig_report::json::run(&results, with_samples)),
            false => ssdrig_report::table::run(&results, columns()),
        }
    }

    /// Prints a run that has ended, and exits as it did.
    pub fn conclude(self, run: &Run) -> Result<Exit, Failure> {
        print(&self.render(run, false)).map(|_| Exit::of(run))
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
            let problem = |Problem { place, line, complaint, .. }: &Problem| json!({"place": place, "line": line, "cause": complaint.cause, "suggestion": complaint.help});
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
