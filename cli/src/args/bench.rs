//! The arguments of `ssdrig bench`.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, value_parser};
use ssdrig_model::plan::StepKind;
use ssdrig_model::text::Complaint;
use ssdrig_model::units::{MIB, parse_size};

use super::options::AnnotationArgs;

#[derive(Debug, Args)]
pub struct BenchArgs {
    /// A folder, in which a temporary file is read and written. Or a device or an existing file,
    /// which is only read.
    pub path: PathBuf,
    /// Measure one workload, such as random-read, in place of the plan `quick`.
    #[arg(long = "do", value_name = "KIND", ignore_case = true, value_parser = kind_parser())]
    pub kind: Option<StepKind>,
    /// Make each I/O this large [default: 4KiB if it is random, and otherwise 128KiB]
    #[arg(long, alias = "bs", value_name = "SIZE", value_parser = step_value_parser("block_size"))]
    block_size: Option<String>,
    /// Keep this many I/Os outstanding in each worker [default: 1, or 128 with a latency_target]
    #[arg(long, alias = "iodepth", value_name = "N")]
    #[arg(value_parser = step_value_parser("queue_depth"))]
    queue_depth: Option<String>,
    /// Send the I/Os from this many threads [default: 1]
    #[arg(long, alias = "numjobs", value_name = "N", value_parser = step_value_parser("workers"))]
    workers: Option<String>,
    /// Run each workload for this long [default: 10s with --do]
    #[arg(long, value_name = "TIME", value_parser = step_value_parser("duration"))]
    duration: Option<String>,
    /// In a folder, make the file this large [default: 1GiB]. Otherwise, read only this much, from
    /// the start.
    #[arg(long, value_name = "SIZE", value_parser = parse_test_size)]
    pub size: Option<u64>,
    /// Run this plan in place of `quick`: a built-in plan's name, a TOML file, or - for standard
    /// input.
    #[arg(long, value_name = "PLAN", conflicts_with = "kind")]
    pub plan: Option<String>,
    /// Change one key of the plan, as in bench.rate=100MB/s. With --do, `bench.` is optional.
    #[arg(long = "set", value_name = "STEP.KEY=VALUE")]
    pub sets: Vec<String>,
    /// Divide every duration and warm-up by N, for a quick trial.
    #[arg(long, value_name = "N", default_value_t = 1, hide_default_value = true)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub shorten: u32,
    /// Run the whole plan N times, to get confidence intervals.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub repeat: Option<u32>,
    /// Use the same random addresses as an earlier run with this seed [default: a random seed]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    #[command(flatten)]
    pub annotations: AnnotationArgs,
}

impl BenchArgs {
    /// Returns the step keys that flags have given, each with its value. A flag is named after its
    /// key.
    pub fn step_values(&self) -> Vec<(&'static str, &str)> {
        let mut values = Vec::new();
        for (key, value) in [
            ("block_size", &self.block_size),
            ("queue_depth", &self.queue_depth),
            ("workers", &self.workers),
            ("duration", &self.duration),
        ] {
            if let Some(value) = value {
                values.push((key, value.as_str()));
            }
        }
        values
    }
}

fn parse_test_size(text: &str) -> Result<u64, Complaint> {
    let size_bytes = parse_size(text)?;
    if size_bytes < MIB {
        return Err(Complaint::new("that is too little to measure").help("give at least 1MiB"));
    }
    Ok(size_bytes)
}

/// Makes a parser that accepts whatever a plan accepts for the step key called `key`.
fn step_value_parser(key: &'static str) -> impl Fn(&str) -> Result<String, Complaint> + Clone {
    move |value| {
        ssdrig_plan_compiler::bench::check_value(key, value)?;
        Ok(value.to_owned())
    }
}

/// Makes a parser that also gives clap the kinds' names, for the help and the completions.
fn kind_parser() -> impl TypedValueParser<Value = StepKind> {
    PossibleValuesParser::new(StepKind::NAMES.map(|(name, _)| name))
        .map(|given| StepKind::from_name(&given.to_lowercase()).expect("clap has checked the name"))
}
