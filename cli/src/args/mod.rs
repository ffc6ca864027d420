//! The command line.

mod lab;

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};
use ssdrig_model::ids::RunId;
use ssdrig_model::plan::Metric;
use ssdrig_model::selector::PROPERTIES;
use ssdrig_model::text::{Complaint, check_line, check_name};
use ssdrig_model::units::parse_size;
use ssdrig_report::Format;

pub use self::lab::*;

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("SSDRIG_BUILT_FROM"), ")");

const AFTER_HELP: &str = "\
Example: ssdrig run torture --sim vertex3-120

State lives in SSDRIG_HOME, by default ~/.local/state/ssdrig.
Exit status: 0 passed, 1 a drive or a gate failed, 2 bad usage or plan, 3 inconclusive or the rig failed, \
4 refused for safety, 5 cancelled.";

/// Tests SSDs across a lab, on real drives or a simulator.
#[derive(Debug, Parser)]
#[command(name = "ssdrig", version = VERSION, after_help = AFTER_HELP, max_term_width = 100)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Print only JSON on standard output
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a plan here and now, print its report, and store it
    #[command(after_help = "Example: ssdrig run torture --drive bay1 --set torture.duration=10min")]
    Run(Run),
    /// Check a plan, and say what it would do to the drives named
    #[command(after_help = "Example: ssdrig check my-plan.toml --drive bay1")]
    Check(Check),
    /// List this machine's drives, enrolled or not, and who is using them
    #[command(after_help = "Example: ssdrig scan")]
    Scan,
    /// Allow ssdrig to destroy a drive or a file
    #[command(after_help = "Example: ssdrig enroll scratch.img --name scratch --create 4GiB")]
    Enroll(Enroll),
    /// Withdraw that permission, and stop any run on the drive
    #[command(after_help = "Example: ssdrig unenroll scratch")]
    Unenroll { name: String },
    /// Let a quarantined drive be used again. Run it on the drive's machine
    #[command(after_help = "Example: ssdrig release bay1")]
    Release { name: String },
    /// Show a drive's health, in the same terms whoever made it
    #[command(after_help = "Example: ssdrig health bay1")]
    Health(Health),
    /// Serve a lab: its queue and its results
    #[command(after_help = "Example: ssdrig coordinator --listen 0.0.0.0:7447 --http 0.0.0.0:7448")]
    Coordinator(Coordinator),
    /// Offer this machine's enrolled drives, and simulated ones, to the lab
    #[command(after_help = "Example: ssdrig agent --name rig1 --sim textbook --sim-speed 100")]
    Agent(Agent),
    /// Print a link that signs a browser in to the lab's dashboard
    #[command(after_help = "Example: xdg-open \"$(ssdrig dashboard)\"")]
    Dashboard(Lab),
    /// Start a throw-away lab of simulated drives, and print the link to its dashboard
    #[command(after_help = "Example: ssdrig demo")]
    Demo(Demo),
    /// Queue a run in the lab
    #[command(after_help = "Example: ssdrig submit torture --on pool=review --count all --wait")]
    Submit(Submit),
    /// Follow a run to its end, and exit as it did
    #[command(after_help = "Example: ssdrig watch 12")]
    Watch(OneRun),
    /// Stop a run, and keep what it has measured
    #[command(after_help = "Example: ssdrig cancel 12")]
    Cancel(OneRun),
    /// Queue a run again, with its plan, its seed and its drives
    #[command(after_help = "Example: ssdrig rerun 12 --wait")]
    Rerun(Rerun),
    /// Print a run's results
    #[command(after_help = "Example: ssdrig report 12 --out run-12.html")]
    Report(Report),
    /// Set runs, or the drives of one run, side by side
    #[command(after_help = "Example: ssdrig compare 12 13:bay2 --metric iops")]
    Compare(Compare),
    /// List runs, newest first
    #[command(after_help = "Example: ssdrig runs --limit 10")]
    Runs(Runs),
    /// List the lab's drives, and those enrolled here
    #[command(after_help = "Example: ssdrig drives --json")]
    Drives(Lab),
    /// List the lab's machines
    #[command(after_help = "Example: ssdrig agents --coordinator lab-server:7447")]
    Agents(Lab),
    /// Run plans on a schedule
    #[command(after_help = "Example: ssdrig campaign apply nightly.toml")]
    Campaign(Remote<Campaign>),
    /// Name the runs that gates hold others to
    #[command(after_help = "Example: ssdrig baseline pin firmware-1.2 12")]
    Baseline(Remote<Baseline>),
    /// Start nothing new on a host
    #[command(after_help = "Example: ssdrig drain rig1")]
    Drain(Drain),
    /// Give up on a dead host, and end its parts of runs
    #[command(after_help = "Example: ssdrig abandon rig1")]
    Abandon(Abandon),
    /// Keep a drive for your own runs
    #[command(after_help = "Example: ssdrig reserve rig1/bay1")]
    Reserve(Reserve),
    /// Let people and machines into the lab
    #[command(after_help = "Example: ssdrig token create dana --role submitter")]
    Token(Remote<Token>),
    /// List who submitted, cancelled or changed what
    #[command(after_help = "Example: ssdrig audit --limit 200")]
    Audit(Audit),
    /// Copy the lab to a file, while it runs
    #[command(after_help = "Example: ssdrig backup lab.backup")]
    Backup(Backup),
    /// Make this home's store from a backup, and check it
    #[command(after_help = "Example: ssdrig restore lab.backup --check")]
    Restore(Restore),
    /// Delete old runs, but for baselines
    #[command(after_help = "Example: ssdrig prune --older-than 90d")]
    Prune(Prune),
    /// Look for damage in all that is stored, and repair it
    #[command(after_help = "Example: ssdrig store check")]
    Store(Remote<Store>),
    /// List the built-in plans, or print one to copy and edit
    #[command(after_help = "Example: ssdrig plans torture > my-plan.toml")]
    Plans { name: Option<String> },
    /// List the simulated drives, or print one to copy and edit
    #[command(after_help = "Example: ssdrig models textbook > my-drive.toml")]
    Models { name: Option<String> },
    /// Print the JSON Schema of plans, for an editor
    #[command(after_help = "Example: ssdrig schema > plan.schema.json")]
    Schema,
    /// Turn another tool's job into a plan
    #[command(subcommand, after_help = "Example: ssdrig import fio mixed.fio > mixed.toml")]
    Import(Import),
    /// Look at a trace of I/O
    #[command(subcommand, after_help = "Example: ssdrig trace stats capture.blkparse")]
    Trace(Trace),
    /// Print the script that completes these commands in a shell
    #[command(
        after_help = "Example: ssdrig completions bash > ~/.local/share/bash-completion/completions/ssdrig"
    )]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(after_help = "Example: ssdrig man ~/.local/share/man/man1")]
    Man { folder: PathBuf },
}

#[derive(Debug, Subcommand)]
pub enum Import {
    /// Print the plan that does what a fio job file does
    #[command(after_help = "Example: ssdrig import fio mixed.fio > mixed.toml")]
    Fio { jobfile: PathBuf },
}

#[derive(Debug, Subcommand)]
pub enum Trace {
    /// Count its reads and writes, their sizes, and its depth
    #[command(after_help = "Example: ssdrig trace stats synthetic-2011-heavy")]
    Stats {
        /// A built-in trace's name, or a file: a fio iolog, blkparse's text, MSR Cambridge CSV, or
        /// DiskSim's or MQSim's ASCII, gzipped or not
        file: String,
    },
}

#[derive(Debug, Args)]
pub struct Compare {
    /// A run's number, for each of its drives, or RUN:DRIVE for one. The first is the baseline
    #[arg(required = true, value_name = "RUN[:DRIVE]", value_parser = side)]
    pub sides: Vec<(RunId, Option<String>)>,
    /// The figure to compare
    #[arg(long, default_value = "mb_per_s", value_parser = PossibleValuesParser::new(Metric::NAMES.map(|it| it.0)).map(metric))]
    pub metric: Metric,
    #[command(flatten)]
    pub output: Rendering,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct PlanArgs {
    /// A built-in plan's name, or a TOML file
    pub plan: String,
    /// Change one key of a step, a workload, `defaults` or `target`
    #[arg(long = "set", value_name = "STEP.KEY=VALUE")]
    pub sets: Vec<String>,
    /// Divide every duration by N, for a trial
    #[arg(long, value_name = "N", default_value_t = 1, hide_default_value = true, value_parser = value_parser!(u32).range(1..))]
    pub shorten: u32,
    /// Run all of the plan N times, for confidence intervals
    #[arg(long, value_name = "N")]
    pub repeat: Option<u32>,
    /// Repeat an earlier run's addresses [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Debug, Args)]
pub struct Bays {
    /// A simulated drive or rig: a built-in model's name, or a TOML file
    #[arg(long, value_name = "MODEL")]
    sim: Vec<String>,
    /// An enrolled drive. Its data will be destroyed
    #[arg(long, value_name = "NAME")]
    drive: Vec<String>,
    /// Both kinds, in the order in which they were given.
    #[arg(skip)]
    pub in_order: Vec<Bay>,
}

#[derive(Debug, Clone)]
pub enum Bay {
    Sim(String),
    Drive(String),
}

#[derive(Debug, Args)]
#[command(group = clap::ArgGroup::new("where").args(["sim", "drive"]).required(true).multiple(true))]
pub struct Run {
    #[command(flatten)]
    pub plan: PlanArgs,
    #[command(flatten)]
    pub bays: Bays,
}

#[derive(Debug, Args)]
pub struct Check {
    #[command(flatten)]
    pub plan: PlanArgs,
    #[command(flatten)]
    pub bays: Bays,
}

#[derive(Debug, Args)]
pub struct Enroll {
    /// A whole block device, or a file
    pub path: PathBuf,
    /// What plans and commands will call it
    #[arg(long, value_parser = name)]
    pub name: String,
    /// Make PATH, as a new file of this size
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub create: Option<u64>,
    /// A label for selectors to match
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,
    /// What it shares its bandwidth on: any name that its neighbours have too [default: from sysfs]
    #[arg(long, value_name = "NAME", value_parser = line)]
    pub link: Option<String>,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
    /// Give up the data that it holds
    #[arg(long)]
    pub overwrite: bool,
}

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct Health {
    /// A drive that is enrolled on this machine
    pub name: Option<String>,
    /// Read the output of `smartctl --json` instead
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Report {
    #[command(flatten)]
    pub which: OneRun,
    #[command(flatten)]
    pub output: Rendering,
    /// Give each second's sample: in JSON beside the results, and in CSV instead
    #[arg(long)]
    pub samples: bool,
}

#[derive(Debug, Args)]
pub struct Rendering {
    /// [default: by the extension of --out, or else table]
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(Format::ALL.map(|it| it.1)).map(format))]
    pub format: Option<Format>,
    /// Write to this file
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Runs {
    /// List at most N [default: 50 in a table, and all in JSON]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    #[command(flatten)]
    pub lab: Lab,
}

impl Arguments {
    pub fn read() -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches()?;
        let mut arguments = Self::from_arg_matches(&matches)?;
        if let Command::Run(Run { bays, .. }) | Command::Check(Check { bays, .. }) =
            &mut arguments.command
        {
            bays.order_as_in(matches.subcommand().expect("there is a command").1);
        }
        Ok(arguments)
    }
}

impl Bays {
    fn order_as_in(&mut self, matches: &ArgMatches) {
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let sims = places("sim").zip(self.sim.drain(..).map(Bay::Sim));
        let mut all: Vec<_> =
            sims.chain(places("drive").zip(self.drive.drain(..).map(Bay::Drive))).collect();
        all.sort_by_key(|(place, _)| *place);
        self.in_order = all.into_iter().map(|(_, bay)| bay).collect();
    }
}

fn name(text: &str) -> Result<String, Complaint> {
    check_name(text).map(|()| text.to_owned())
}

fn line(text: &str) -> Result<String, Complaint> {
    check_line(text).map(|()| text.trim().to_owned())
}

fn label(text: &str) -> Result<(String, String), Complaint> {
    let malformed =
        || Complaint::new("a label is KEY=VALUE, with no comma").help("write it like pool=review");
    let (key, value) =
        text.split_once('=').filter(|_| !text.contains(',')).ok_or_else(malformed)?;
    let (key, value) = (name(&key.trim().to_lowercase())?, value.trim());
    if PROPERTIES.contains(&key.as_str()) {
        return Err(Complaint::new(format!("`{key}` is the drive's own property"))
            .help("choose another key"));
    }
    check_line(value).map(|()| (key, value.to_owned()))
}

fn side(text: &str) -> Result<(RunId, Option<String>), String> {
    let (run, drive) =
        text.split_once(':').map_or((text, None), |(run, drive)| (run, Some(drive.to_owned())));
    run.parse::<RunId>().map(|run| (run, drive)).map_err(|error| error.to_string())
}

fn metric(name: String) -> Metric {
    Metric::NAMES.into_iter().find(|it| it.0 == name).expect("clap has checked it").1
}

fn format(name: String) -> Format {
    Format::named(&name).expect("clap has checked it")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_examples(command: &clap::Command, path: &str) {
        let help = command.get_after_help().unwrap_or_else(|| panic!("{path} has no example"));
        let help = help.to_string();
        let example = &help[help.find(path).unwrap_or_else(|| panic!("not of {path}: {help}"))..];
        let words = shlex::split(example.split(['\n', '>', ')']).next().unwrap()).unwrap();
        Arguments::try_parse_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
        for inner in command.get_subcommands() {
            check_examples(inner, &format!("{path} {}", inner.get_name()));
        }
    }

    #[test]
    fn every_command_has_an_example_of_itself_that_parses() {
        check_examples(&Arguments::command(), "ssdrig");
    }
}
