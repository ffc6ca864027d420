//! Every published figure beside the simulator's, measured through the binary.
//!
//! It prints the table of `docs/accuracy.md`. It fails if a fitted figure is outside its tolerance,
//! or if any figure differs from that page: the simulator is deterministic, so that is drift.

mod drives;
mod rigs;

use std::fmt::Write;
use std::process::ExitCode;

use serde_json::Value;
use ssdrig_tests::{Home, home, list, number};

const PAGE: &str = include_str!("../../../docs/accuracy.md");

/// What was done with a figure.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// Parameters were tuned to it.
    Fitted,
    /// It only checks that the model agrees with its own fits and assumptions.
    Follows,
    /// Nothing was tuned to it.
    Predicted,
}

/// What a source says, and how near the simulator must come.
#[derive(Clone, Copy)]
enum Claim {
    /// A figure, and a tolerance in percent.
    Near(f64, f64),
    Above(f64),
    Below(f64),
}

struct Figure {
    what: String,
    claim: Claim,
    used: Use,
    simulated: f64,
}

/// The figures of one model.
struct Sheet {
    home: Home,
    model: &'static str,
    figures: Vec<Figure>,
}

impl Sheet {
    fn new(model: &'static str) -> Self {
        Self { home: home!(), model, figures: Vec::new() }
    }

    /// The report of `plan` on `models`, which are separated by spaces.
    fn run_on(&self, models: &str, plan: &str) -> Value {
        self.home.write("plan.toml", plan);
        let run = self
            .home
            .json(&format!("run plan.toml --seed 1 --sim {}", models.replace(' ', " --sim ")));
        self.home.json(&format!("report {} --samples", run["run"].as_str().unwrap()))
    }

    fn run(&self, plan: &str) -> Value {
        self.run_on(self.model, plan)
    }

    fn add(&mut self, what: impl Into<String>, used: Use, claim: Claim, simulated: f64) {
        self.figures.push(Figure { what: what.into(), claim, used, simulated });
    }
}

/// The rate of each row of `step`, in MB/s.
fn rates<const N: usize>(report: &Value, step: &str) -> [f64; N] {
    let rows = list(&report["results"]).iter().filter(|row| row["step"] == step);
    rows.map(rate).collect::<Vec<_>>().try_into().unwrap()
}

/// Of a row or a sample that only reads or only writes.
fn rate(row: &Value) -> f64 {
    row["read"]["mb_per_s"].as_f64().unwrap_or_else(|| number(&row["write"]["mb_per_s"]))
}

impl Figure {
    fn holds(&self) -> bool {
        match self.claim {
            Claim::Near(published, tolerance) => {
                (self.simulated / published - 1.0).abs() * 100.0 <= tolerance
            }
            Claim::Above(bound) => self.simulated > bound,
            Claim::Below(bound) => self.simulated < bound,
        }
    }

    fn line(&self, model: &str) -> String {
        let Self { what, simulated, .. } = self;
        let (published, error) = match self.claim {
            Claim::Near(published, tolerance) => (
                published.to_string(),
                format!("{:+.1}% of {tolerance}%", (simulated / published - 1.0) * 100.0),
            ),
            Claim::Above(bound) => (format!("over {bound}"), String::new()),
            Claim::Below(bound) => (format!("under {bound}"), String::new()),
        };
        let used = match self.used {
            Use::Fitted => "fitted",
            Use::Follows => "follows",
            Use::Predicted => "predicted",
        };
        let decimals = if *simulated < 10.0 { 2 } else { 1 };
        let holds = if self.holds() { "yes" } else { "**no**" };
        format!(
            "| `{model}` | {what} | {published} | {simulated:.decimals$} | {error} | {used} | {holds} |"
        )
    }
}

fn main() -> ExitCode {
    let sheets = std::thread::scope(|scope| {
        let measures = drives::ALL.iter().chain(&rigs::ALL);
        let threads: Vec<_> = measures.map(|measure| scope.spawn(measure)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<Sheet>>()
    });
    println!("| model | figure | published | simulated | error, of allowed | use | holds |");
    println!("|---|---|---:|---:|---:|---|---|");
    let mut faults = String::new();
    for Sheet { model, figures, .. } in &sheets {
        for figure in figures {
            let line = figure.line(model);
            println!("{line}");
            if figure.used != Use::Predicted && !figure.holds() {
                writeln!(faults, "outside its tolerance: {line}").unwrap();
            } else if !PAGE.contains(&line) {
                writeln!(faults, "not as in docs/accuracy.md: {line}").unwrap();
            }
        }
    }
    eprint!("{faults}");
    if faults.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
