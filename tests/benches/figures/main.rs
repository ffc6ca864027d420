//! Compares the simulator with every published figure that its drive models are based on. Each
//! simulated figure is measured by running a plan through the ssdrig binary.
//!
//! The benchmark prints the table of `docs/accuracy.md`. It fails if a figure that is not a
//! prediction misses its tolerance. It also fails if any line differs from that page: the simulator
//! is deterministic, so a difference means that its behaviour has changed.

mod drives;
mod rigs;

use std::process::ExitCode;

use serde_json::Value;
use ssdrig_tests::{Home, home, list, number};

const ACCURACY_PAGE: &str = include_str!("../../../docs/accuracy.md");

/// How a published figure relates to the tuning of its model.
#[derive(Clone, Copy, PartialEq)]
enum FigureRole {
    /// The model's parameters were tuned to match the figure.
    Fitted,
    /// The figure follows from the fitted and assumed parameters, so it only checks consistency.
    Follows,
    /// No parameter was tuned to the figure, so it tests the simulator's predictions.
    Predicted,
}

/// What a published source says, as a condition that the simulated value should meet.
#[derive(Clone, Copy)]
enum Expectation {
    Near { published: f64, tolerance_percent: f64 },
    Above(f64),
    Below(f64),
}

/// Expects a value within `tolerance_percent` of `published`.
fn near(published: f64, tolerance_percent: f64) -> Expectation {
    Expectation::Near { published, tolerance_percent }
}

/// One line of the table: a published figure, and the simulator's value for it.
struct Figure {
    label: String,
    expectation: Expectation,
    role: FigureRole,
    simulated: f64,
}

/// The figures that have been measured for one simulator model, and the temporary state folder
/// (`SSDRIG_HOME`) in which its plans run.
struct ModelFigures {
    home: Home,
    model: &'static str,
    figures: Vec<Figure>,
}

impl ModelFigures {
    fn new(model: &'static str) -> Self {
        Self { home: home!(), model, figures: Vec::new() }
    }

    /// Runs the text of a plan on all of `models`, and returns the JSON report with its samples.
    fn run_plan_on(&self, models: &[&str], plan: &str) -> Value {
        self.home.write("plan.toml", plan);
        let models = models.join(" --sim ");
        let run = self.home.json(&format!("run plan.toml --seed 1 --sim {models}"));
        self.home.json(&format!("report {} --samples", run["run"].as_str().unwrap()))
    }

    /// Runs the text of a plan on this model, and returns the JSON report with its samples.
    fn run_plan(&self, plan: &str) -> Value {
        self.run_plan_on(&[self.model], plan)
    }

    /// Adds a line to the table.
    fn add(
        &mut self,
        label: impl Into<String>,
        role: FigureRole,
        expectation: Expectation,
        simulated: f64,
    ) {
        self.figures.push(Figure { label: label.into(), expectation, role, simulated });
    }
}

/// Returns the rate in MB/s of each of the report's rows for `step`. There must be `N` such rows.
fn step_rates<const N: usize>(report: &Value, step: &str) -> [f64; N] {
    let rows = list(&report["results"]).iter().filter(|row| row["step"] == step);
    rows.map(mb_per_s).collect::<Vec<_>>().try_into().unwrap()
}

/// Returns the rate of a row or a sample that either only reads or only writes.
fn mb_per_s(row: &Value) -> f64 {
    row["read"]["mb_per_s"].as_f64().unwrap_or_else(|| number(&row["write"]["mb_per_s"]))
}

/// Returns `value` as a percentage of `reference`.
fn percent(value: f64, reference: f64) -> f64 {
    100.0 * value / reference
}

impl Figure {
    /// Returns the simulated value's signed error, as a percentage of `published`.
    fn error_percent(&self, published: f64) -> f64 {
        (self.simulated / published - 1.0) * 100.0
    }

    fn meets_expectation(&self) -> bool {
        match self.expectation {
            Expectation::Near { published, tolerance_percent } => {
                self.error_percent(published).abs() <= tolerance_percent
            }
            Expectation::Above(bound) => self.simulated > bound,
            Expectation::Below(bound) => self.simulated < bound,
        }
    }

    /// Formats the figure as a line of the Markdown table.
    fn table_line(&self, model: &str) -> String {
        let Self { label, simulated, .. } = self;
        let (published, error, tolerance) = match self.expectation {
            Expectation::Near { published, tolerance_percent } => {
                let error = format!("{:+.1}%", self.error_percent(published));
                (published.to_string(), error, format!("±{tolerance_percent}%"))
            }
            Expectation::Above(bound) => (format!("over {bound}"), String::new(), String::new()),
            Expectation::Below(bound) => (format!("under {bound}"), String::new(), String::new()),
        };
        let role = match self.role {
            FigureRole::Fitted => "fitted",
            FigureRole::Follows => "follows",
            FigureRole::Predicted => "predicted",
        };
        let decimals = if *simulated < 10.0 { 2 } else { 1 };
        let simulated = format!("{simulated:.decimals$}");
        let matches = if self.meets_expectation() { "yes" } else { "**no**" };
        format!(
            "| `{model}` | {label} | {published} | {simulated} | {error} | {tolerance} | {role} | \
             {matches} |"
        )
    }
}

/// Measures every model, each on a thread of its own. The results are in the table's order.
fn measure_all_models() -> Vec<ModelFigures> {
    std::thread::scope(|scope| {
        let measurements = drives::MEASUREMENTS.iter().chain(&rigs::MEASUREMENTS);
        let threads: Vec<_> = measurements.map(|measure| scope.spawn(measure)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn main() -> ExitCode {
    let models = measure_all_models();

    println!("| model | figure | published | simulated | error | tolerance | role | matches |");
    println!("|---|---|---:|---:|---:|---:|---|---|");
    let mut failures = Vec::new();
    for ModelFigures { model, figures, .. } in &models {
        for figure in figures {
            let line = figure.table_line(model);
            println!("{line}");
            if figure.role != FigureRole::Predicted && !figure.meets_expectation() {
                failures.push(format!("This figure is outside its tolerance: {line}"));
            } else if !ACCURACY_PAGE.contains(&line) {
                failures.push(format!("This line is not in docs/accuracy.md: {line}"));
            }
        }
    }

    for failure in &failures {
        eprintln!("{failure}");
    }
    if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
