//! The arguments of the commands that start runs and read their results.

use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args, value_parser};
use ssdrig_model::annotations::parse_tag;
use ssdrig_model::metric::{Direction, MetricKind};
use ssdrig_model::run::RunFilter;
use ssdrig_model::units::{parse_age, parse_duration};
use ssdrig_report::lineup::{DriveSelector, Wishes};

use super::options::{AnnotationArgs, DestinationArgs, LabArgs, LocalDrivesArgs, PlanArgs};
use super::values::{RunName, SideSelector, direction_parser, metric_parser, parse_side};

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("where").args(["sim", "drive"]).required(true).multiple(true))]
pub struct RunArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    #[command(flatten)]
    pub drives: LocalDrivesArgs,
    #[command(flatten)]
    pub annotations: AnnotationArgs,
}

#[derive(Debug, Args)]
pub struct CheckArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    #[command(flatten)]
    pub drives: LocalDrivesArgs,
}

#[derive(Debug, Args)]
pub struct SubmitArgs {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// Select drives by host, drive, model, serial, firmware or a label. Use * as a wildcard.
    #[arg(long, value_name = "KEY=VALUE,...")]
    pub on: Vec<String>,
    /// Run on N of the selected drives, or on `all` [default: the plan's count, or else 1]
    #[arg(long, value_name = "N")]
    pub count: Option<String>,
    /// Set the run's priority, from -100 to 100. A run with a higher priority starts first.
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i32,
    /// Use this text as an idempotency key. Submitting again with the same KEY creates no second
    /// run, so a script can safely retry.
    #[arg(long)]
    pub key: Option<String>,
    /// Set a deadline, such as 8h from now. The run stops on any drive that has not finished by
    /// then. Time in the queue counts.
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub finish_within: Option<Duration>,
    /// Follow the run until it ends, and exit with its status.
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub annotations: AnnotationArgs,
    #[command(flatten)]
    pub lab: LabArgs,
}

/// The arguments that identify one run.
#[derive(Debug, Args)]
pub struct RunIdArgs {
    /// The run's number, or `latest` for the newest run. To a command that changes anything,
    /// `latest` is your own newest run.
    pub run: RunName,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Args)]
pub struct RerunArgs {
    #[command(flatten)]
    pub original: RunIdArgs,
    /// Follow the new run until it ends, and exit with its status.
    #[arg(long)]
    pub wait: bool,
}

#[derive(Debug, Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    pub interrupted: RunIdArgs,
    /// Follow the run until it ends, and exit with its status. A local run always does.
    #[arg(long)]
    pub wait: bool,
}

#[derive(Debug, Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    pub earlier: RunIdArgs,
    /// Check only this drive, which is HOST/DRIVE in a lab. Drives that have new identities, such
    /// as copied files, must all be named, in the run's order.
    #[arg(long = "drive", value_name = "DRIVE")]
    pub drives: Vec<String>,
    /// Change the step that reads, as in verify.queue_depth=4.
    #[arg(long = "set", value_name = "verify.KEY=VALUE")]
    pub sets: Vec<String>,
    /// Follow the new run until it ends, and exit with its status. A local run always does.
    #[arg(long)]
    pub wait: bool,
}

#[derive(Debug, Args)]
pub struct ReportArgs {
    #[command(flatten)]
    pub id: RunIdArgs,
    #[command(flatten)]
    pub destination: DestinationArgs,
    /// Include each second's sample. JSON has the samples and the results; CSV has only samples.
    #[arg(long)]
    pub samples: bool,
    /// Include each row's latency histogram. JSON has the histograms and the results; CSV has a
    /// line for each bucket.
    #[arg(long)]
    pub histograms: bool,
    #[command(flatten)]
    pub charts: ChartArgs,
}

#[derive(Debug, Args)]
pub struct CompareArgs {
    /// The drives to compare. RUN is a run's number or `latest`, and selects all of that run's
    /// drives. RUN:DRIVE selects one of them. Each drive is compared with the first drive.
    #[arg(required = true, value_name = "RUN[:DRIVE]", value_parser = parse_side)]
    pub sides: Vec<SideSelector>,
    /// Compare the drives by this metric. For several, repeat the option or use commas
    /// [default: mb_per_s in tables, and whatever suits each test in charts]
    #[arg(long = "metric", value_name = "METRIC", value_delimiter = ',')]
    #[arg(value_parser = metric_parser())]
    pub metrics: Vec<MetricKind>,
    /// Count only the I/Os in this direction [default: reads and writes together]
    #[arg(long, value_parser = direction_parser())]
    pub direction: Option<Direction>,
    /// Compare only the step with this name. For several, repeat the option.
    #[arg(long = "step", value_name = "NAME")]
    pub steps: Vec<String>,
    /// Exit with status 1 if a figure is detectably worse than on the first drive, and with 3 if
    /// that cannot be decided.
    #[arg(long)]
    pub fail_if_worse: bool,
    #[command(flatten)]
    pub destination: DestinationArgs,
    #[command(flatten)]
    pub charts: ChartArgs,
    #[command(flatten)]
    pub lab: LabArgs,
}

/// The arguments about a report's charts, and how it shows its drives.
#[derive(Debug, Args)]
pub struct ChartArgs {
    /// Also write each chart to this folder, as an SVG file that stands alone.
    #[arg(long = "charts", value_name = "FOLDER")]
    pub folder: Option<PathBuf>,
    /// Call a drive by this name. DRIVE is its name, HOST/DRIVE, RUN:DRIVE, or the number of a run
    /// of one drive.
    #[arg(long = "name", value_name = "DRIVE=NAME", value_parser = parse_drive_name)]
    names: Vec<(DriveSelector, String)>,
    /// Make this drive stand out in the charts, and measure overall performance against it.
    #[arg(long = "highlight", value_name = "DRIVE")]
    highlighted: Vec<DriveSelector>,
}

impl ChartArgs {
    pub fn wishes(&self) -> Wishes {
        Wishes { names: self.names.clone(), highlighted: self.highlighted.clone() }
    }
}

fn parse_drive_name(text: &str) -> Result<(DriveSelector, String), &'static str> {
    let (drive, name) = text.split_once('=').ok_or("write it like bay1='Samsung 980 PRO'")?;
    Ok((drive.into(), name.to_owned()))
}

#[derive(Debug, Args)]
pub struct TagArgs {
    #[command(flatten)]
    pub id: RunIdArgs,
    /// The tags to add, or to give new values.
    #[arg(value_name = "KEY=VALUE", value_parser = parse_tag)]
    #[arg(required_unless_present_any = ["remove", "note"])]
    pub tags: Vec<(String, String)>,
    /// Remove the tag that has this key.
    #[arg(long, value_name = "KEY")]
    pub remove: Vec<String>,
    /// Replace the run's note. An empty TEXT removes it.
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

#[derive(Debug, Args)]
pub struct ListRunsArgs {
    /// List only runs with this tag. Use * as a wildcard in VALUE.
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = parse_tag)]
    pub tags: Vec<(String, String)>,
    /// List only runs of the plan with this name. Use * as a wildcard.
    #[arg(long, value_name = "NAME")]
    pub plan: Option<String>,
    /// List only runs on a drive with this host, drive, model, serial, firmware or label. Use * as
    /// a wildcard.
    #[arg(long, value_name = "KEY=VALUE,...")]
    pub on: Vec<String>,
    /// List only runs that ended with this verdict: pass, fail or inconclusive.
    #[arg(long, value_parser = RunFilter::parse_verdict)]
    pub verdict: Option<&'static str>,
    /// List only runs that were submitted within this time, such as 7d or 12h.
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    pub since: Option<Duration>,
    /// List at most N runs [default: 50 in a table, and all of them in JSON]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub limit: Option<u32>,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Args)]
pub struct FioResultsArgs {
    /// What fio wrote with --output-format=json or json+. `-` is standard input.
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The name of the drive that all the jobs ran on [default: each job's device]
    #[arg(long, value_name = "NAME")]
    pub drive: Option<String>,
    #[command(flatten)]
    pub annotations: AnnotationArgs,
    #[command(flatten)]
    pub lab: LabArgs,
}
