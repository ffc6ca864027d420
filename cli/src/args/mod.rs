//! Defines the command line, with clap.
//!
//! In this module and its children, the doc comment of a command or an argument is its text in
//! `--help`, the man pages and the completions.

mod bench;
mod drives;
mod help;
mod lab;
mod options;
mod runs;
mod trace;
mod twin;
mod values;

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

pub use self::bench::*;
pub use self::drives::*;
pub use self::lab::*;
pub use self::options::*;
pub use self::runs::*;
pub use self::trace::*;
pub use self::twin::*;
pub use self::values::{DriveAddress, RunName};

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("SSDRIG_BUILT_FROM"), ")");

/// ssdrig tests SSDs across a lab, on real drives or a simulator.
#[derive(Debug, Parser)]
#[command(name = "ssdrig", version = VERSION, after_help = help::FOOTER, max_term_width = 100)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    /// Print only JSON on standard output.
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
}

impl CommandLine {
    /// Parses this process's arguments, and checks the form of each value.
    pub fn parse_and_check() -> Result<Self, clap::Error> {
        let matches = help::with_grouped_commands(Self::command()).try_get_matches()?;
        let mut command_line = Self::from_arg_matches(&matches)?;
        if let Command::Run(RunArgs { drives, .. }) | Command::Check(CheckArgs { drives, .. }) =
            &mut command_line.command
        {
            let (_, command_matches) = matches.subcommand().expect("clap requires a command");
            drives.merge_in_order(command_matches);
        }
        Ok(command_line)
    }
}

// Each command must also be in one of `help::GROUPS`, or `ssdrig --help` will not list it.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// Measure a folder, a device or a file now, without harming its data.
    #[command(after_help = "Examples:\n  ssdrig bench .\n  \
        ssdrig bench /dev/nvme0n1 --do random-read --queue-depth 32")]
    Bench(BenchArgs),
    /// Run a plan on this machine now, and print and store its results.
    #[command(after_help = "Example: ssdrig run torture --drive bay1 --set torture.duration=10min")]
    Run(RunArgs),
    /// Check a plan, and show what it would do to the drives you name.
    #[command(after_help = "Example: ssdrig check my-plan.toml --drive bay1")]
    Check(CheckArgs),
    /// List this machine's drives, enrolled or not, and what uses them.
    #[command(after_help = "Example: ssdrig scan")]
    Scan,
    /// Allow ssdrig to destroy the data on a drive or in a file.
    #[command(after_help = "Example: ssdrig enroll scratch.img --name scratch --create 4GiB")]
    Enroll(EnrollArgs),
    /// Undo `ssdrig enroll` for a drive, and stop any run on it.
    #[command(after_help = "Example: ssdrig unenroll scratch")]
    Unenroll {
        /// The name of a drive that is enrolled on this machine.
        name: String,
    },
    /// End a drive's quarantine or hold, so that plans can run on it again.
    #[command(after_help = "Example: ssdrig release rig1/bay1")]
    Release(DriveNameArgs),
    /// Change the labels by which plans and --on select a drive.
    #[command(after_help = "Example: ssdrig label rig1/bay1 pool=soak --remove rack")]
    Label(LabelArgs),
    /// Show a drive's SMART health, in the same terms for every vendor.
    #[command(after_help = "Example: ssdrig health bay1")]
    Health(HealthArgs),
    /// Start the lab's server, which queues runs and stores results.
    #[command(after_help = "Example: ssdrig coordinator --listen 0.0.0.0:7447 --http 0.0.0.0:7448")]
    Coordinator(CoordinatorArgs),
    /// Offer this machine's enrolled or simulated drives to the lab.
    #[command(after_help = "Example: ssdrig agent --name rig1 --sim textbook --sim-speed 100")]
    Agent(AgentArgs),
    /// Print a read-only link to the lab's dashboard.
    #[command(after_help = "Example: xdg-open \"$(ssdrig dashboard)\"")]
    Dashboard(LabArgs),
    /// Start a temporary lab of simulated drives, with a dashboard.
    #[command(after_help = "Example: ssdrig demo")]
    Demo(DemoArgs),
    /// Queue a run in the lab.
    #[command(after_help = "Example: ssdrig submit torture --on pool=review --count all --wait")]
    Submit(SubmitArgs),
    /// Follow a run until it ends, and exit with its status.
    #[command(after_help = "Example: ssdrig watch 12")]
    Watch(RunIdArgs),
    /// Stop a run, and keep what it has measured.
    #[command(after_help = "Example: ssdrig cancel 12")]
    Cancel(RunIdArgs),
    /// Queue a run again, with the same plan, seed, drives and tags.
    #[command(after_help = "Example: ssdrig rerun 12 --wait")]
    Rerun(RerunArgs),
    /// Go on with a run that was interrupted.
    #[command(after_help = "Example: ssdrig resume 12")]
    Resume(ResumeArgs),
    /// Check the data that an earlier run left on its drives.
    #[command(after_help = "Example: ssdrig verify 12 --wait")]
    Verify(VerifyArgs),
    /// Print a run's results.
    #[command(after_help = "Example: ssdrig report 12 --out run-12.html")]
    Report(ReportArgs),
    /// Compare several runs, or the drives of one run, side by side.
    #[command(after_help = "Example: ssdrig compare 12 13:bay2 --metric iops")]
    Compare(CompareArgs),
    /// List runs, newest first.
    #[command(after_help = "Example: ssdrig runs --tag firmware=1.2 --verdict fail --since 7d")]
    Runs(ListRunsArgs),
    /// Change a run's tags or its note.
    #[command(after_help = "Example: ssdrig tag latest firmware=1.2 --note 'with a new cable'")]
    Tag(TagArgs),
    /// List the lab's drives, and those enrolled on this machine.
    #[command(after_help = "Example: ssdrig drives --json")]
    Drives(LabArgs),
    /// List the lab's test machines.
    #[command(after_help = "Example: ssdrig agents --coordinator lab-server:7447")]
    Agents(LabArgs),
    /// Run plans on a schedule.
    #[command(after_help = "Example: ssdrig campaign apply nightly.toml")]
    Campaign(LabCommandArgs<CampaignCommand>),
    /// Mark earlier runs as baselines to compare new results with.
    #[command(after_help = "Example: ssdrig baseline pin firmware-1.2 12")]
    Baseline(LabCommandArgs<BaselineCommand>),
    /// Stop new runs from starting on a host.
    #[command(after_help = "Example: ssdrig drain rig1")]
    Drain(DrainArgs),
    /// Give up on an offline host, and end its work as inconclusive.
    #[command(after_help = "Example: ssdrig abandon rig1")]
    Abandon(AbandonArgs),
    /// Reserve one of the lab's drives for your own runs.
    #[command(after_help = "Example: ssdrig reserve rig1/bay1")]
    Reserve(ReserveArgs),
    /// Give people and machines access to the lab, or revoke it.
    #[command(after_help = "Example: ssdrig token create dana --role submitter")]
    Token(LabCommandArgs<TokenCommand>),
    /// List who submitted, cancelled or changed what.
    #[command(after_help = "Example: ssdrig audit --limit 200")]
    Audit(AuditArgs),
    /// Back up the lab to a file, without stopping it.
    #[command(after_help = "Example: ssdrig backup lab.backup")]
    Backup(BackupArgs),
    /// Check a backup, and restore the lab's data from it.
    #[command(after_help = "Example: ssdrig restore lab.backup --check")]
    Restore(RestoreArgs),
    /// Delete old runs, except for baselines.
    #[command(after_help = "Example: ssdrig prune --older-than 90d")]
    Prune(PruneArgs),
    /// Check the stored results for damage, or repair them.
    #[command(after_help = "Example: ssdrig store check")]
    Store(LabCommandArgs<StoreCommand>),
    /// List the built-in plans, or print one to copy and edit.
    #[command(after_help = "Example: ssdrig plans torture > my-plan.toml")]
    Plans {
        /// The built-in plan to print.
        name: Option<String>,
    },
    /// List the simulator's models, or print one to copy and edit.
    #[command(after_help = "Example: ssdrig models textbook > my-drive.toml")]
    Models {
        /// The built-in model to print.
        name: Option<String>,
    },
    /// Fit a simulator model to a real drive, or check one against it.
    #[command(subcommand, after_help = "Example: ssdrig twin fit 12 --out my-drive.toml")]
    Twin(TwinCommand),
    /// Print the JSON Schema of plans, for use in an editor.
    #[command(after_help = "Example: ssdrig schema > plan.schema.json")]
    Schema,
    /// Convert a fio job into a plan, or store fio's results as a run.
    #[command(subcommand, after_help = "Example: ssdrig import fio mixed.fio > mixed.toml")]
    Import(ImportCommand),
    /// Inspect a trace of I/O requests.
    #[command(subcommand, after_help = "Example: ssdrig trace stats capture.blkparse")]
    Trace(TraceCommand),
    /// Print a shell's completion script for ssdrig.
    #[command(
        after_help = "Example: ssdrig completions bash > ~/.local/share/bash-completion/completions/ssdrig"
    )]
    Completions {
        /// The shell that will load the script.
        shell: clap_complete::Shell,
    },
    /// Write the man pages into a folder.
    #[command(after_help = "Example: ssdrig man ~/.local/share/man/man1")]
    Man {
        /// The folder for the pages. It is created if it does not exist.
        folder: PathBuf,
    },
}

#[derive(Debug, Subcommand)]
pub enum ImportCommand {
    /// Convert a fio job file or command line into a plan, and print the plan.
    #[command(after_help = "Examples:\n  ssdrig import fio mixed.fio > mixed.toml\n  \
                            ssdrig import fio -- --name=x --direct=1 --rw=randread > x.toml")]
    Fio {
        /// A fio job file, or a file that holds a pasted fio command. `-` is standard input.
        #[arg(required_unless_present = "arguments", conflicts_with = "arguments")]
        jobfile: Option<PathBuf>,
        /// fio's own arguments, in place of a file.
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Store fio's JSON or JSON+ output as one run, which is labelled as imported.
    #[command(after_help = "Example: ssdrig import fio-results sweep/*.json --drive pm883")]
    FioResults(FioResultsArgs),
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks the examples of `command`, which is typed as `invocation`, and of its subcommands.
    fn check_examples(command: &clap::Command, invocation: &str) {
        let footer = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let Some((_, examples)) = footer.split_once("Example") else {
            panic!("`{invocation}` has no example");
        };
        assert!(examples.contains(invocation), "no example is of `{invocation}`: {examples}");

        for line in examples.lines() {
            let Some(start) = line.find(invocation) else { continue };
            // A redirection, or the end of a `$(...)`, belongs to the shell.
            let example = line[start..].split(['>', ')']).next().unwrap();
            if let Err(error) = CommandLine::try_parse_from(shlex::split(example).unwrap()) {
                panic!("{example}: {error}");
            }
        }
        for subcommand in command.get_subcommands() {
            check_examples(subcommand, &format!("{invocation} {}", subcommand.get_name()));
        }
    }

    #[test]
    fn every_command_has_an_example_of_itself_that_parses() {
        check_examples(&CommandLine::command(), "ssdrig");
    }

    #[test]
    fn every_visible_command_is_in_exactly_one_help_group() {
        let mut visible = Vec::new();
        for command in CommandLine::command().get_subcommands() {
            if !command.is_hide_set() {
                visible.push(command.get_name().to_owned());
            }
        }
        let mut grouped = help::GROUPS.map(|group| group.commands).concat();

        visible.sort();
        grouped.sort();
        assert_eq!(grouped, visible);
    }

    #[test]
    fn the_help_lists_each_command_once_under_its_groups_heading() {
        // The width is fixed, so that the terminal that runs the test does not wrap any line.
        let mut root = help::with_grouped_commands(CommandLine::command()).term_width(100);
        let text = root.render_help().to_string();

        for group in help::GROUPS {
            let (_, rest) = text.split_once(&format!("\n{}:\n", group.heading)).unwrap();
            let listed: Vec<_> =
                rest.lines().map_while(|line| line.split_whitespace().next()).collect();
            assert_eq!(listed, group.commands, "{text}");
        }
        assert_eq!(text.matches("\n  submit ").count(), 1, "{text}");
    }
}
