//! The sets of options that several commands take.

use std::path::PathBuf;

use clap::{ArgMatches, Args, value_parser};
use ssdrig_model::annotations::{AnnotationChange, Annotations, collect_pairs, parse_tag};
use ssdrig_model::text::Complaint;
use ssdrig_proto::transport::parse_address;
use ssdrig_report::Format;

use super::values::format_parser;

/// The option that says where the coordinator is, if it does not run in this command's home folder
/// (`SSDRIG_HOME`).
#[derive(Debug, Args, Default)]
pub struct LabArgs {
    /// Use the coordinator at this address, and not the one that runs in SSDRIG_HOME. Give its
    /// token in SSDRIG_TOKEN.
    #[arg(long, value_name = "ADDR", env = "SSDRIG_COORDINATOR", value_parser = parse_address)]
    #[arg(global = true, display_order = 99)]
    pub coordinator: Option<String>,
}

/// A plan, and the options that change it for one run.
#[derive(Debug, Args)]
pub struct PlanArgs {
    /// A built-in plan's name, a TOML file, or - for standard input.
    pub plan: String,
    /// Change one key of the plan, as in torture.duration=10s. STEP names a step, a stream or a
    /// workload, or is `defaults` or `target`.
    #[arg(long = "set", value_name = "STEP.KEY=VALUE")]
    pub sets: Vec<String>,
    /// Divide every duration by N, for a quick trial.
    #[arg(long, value_name = "N", default_value_t = 1, hide_default_value = true)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub shorten: u32,
    /// Run the whole plan N times, to get confidence intervals.
    #[arg(long, value_name = "N")]
    pub repeat: Option<u32>,
    /// Use the same random addresses as an earlier run with this seed [default: a random seed]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

/// The options that put tags and a note on a new run.
#[derive(Debug, Args)]
pub struct AnnotationArgs {
    /// Tag the run, as in firmware=1.2, so that `ssdrig runs --tag` can find it. A run can have up
    /// to 32 tags.
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = parse_tag)]
    tags: Vec<(String, String)>,
    /// Keep this text, of up to 4000 characters, with the run.
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl AnnotationArgs {
    /// Returns the new run's annotations, unless they are over a limit.
    pub fn check(self) -> Result<Annotations, Complaint> {
        let set = collect_pairs(&self.tags, "tag")?;
        Annotations::default().changed(&AnnotationChange {
            set,
            remove: Vec::new(),
            note: self.note,
        })
    }
}

/// The options that choose the drives of a local run, which is one that `ssdrig run` starts.
#[derive(Debug, Args)]
pub struct LocalDrivesArgs {
    /// Use simulated drives. MODEL describes one drive or several, and is a name from `ssdrig
    /// models` or a TOML file.
    #[arg(long, value_name = "MODEL")]
    sim: Vec<String>,
    /// Use an enrolled drive. Running a plan can destroy all the data on it.
    #[arg(long, value_name = "NAME")]
    drive: Vec<String>,
    /// Every `--sim` and `--drive`, in the order in which they were typed. The run numbers its
    /// drives in this order.
    #[arg(skip)]
    pub in_order: Vec<DriveChoice>,
}

/// One `--sim` or `--drive`.
#[derive(Debug, Clone)]
pub enum DriveChoice {
    /// One or more simulated drives, by the name or the file of their simulator model.
    Simulated(String),
    /// An enrolled drive, by its name.
    Enrolled(String),
}

impl LocalDrivesArgs {
    /// Fills `in_order`. clap collects each option into its own list, so only `matches` knows how
    /// the two options were interleaved.
    pub(super) fn merge_in_order(&mut self, matches: &ArgMatches) {
        let positions_of = |option| matches.indices_of(option).into_iter().flatten();
        let mut choices = Vec::new();
        for (position, model) in positions_of("sim").zip(self.sim.drain(..)) {
            choices.push((position, DriveChoice::Simulated(model)));
        }
        for (position, name) in positions_of("drive").zip(self.drive.drain(..)) {
            choices.push((position, DriveChoice::Enrolled(name)));
        }
        choices.sort_by_key(|(position, _)| *position);
        self.in_order = choices.into_iter().map(|(_, choice)| choice).collect();
    }
}

/// The options that say where a report goes, and in which format.
#[derive(Debug, Args)]
pub struct DestinationArgs {
    /// Write the report in this format [default: from the extension of --out, or else table]
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    pub format: Option<Format>,
    /// Write the report to this file, and not to standard output.
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}
