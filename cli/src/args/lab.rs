//! The arguments of the commands that run a lab.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum, value_parser};
use ssdrig_model::ids::RunId;
use ssdrig_model::units::{parse_age, parse_duration};
use ssdrig_proto::transport::parse_address;

use super::{PlanArgs, Rendering, name};

#[derive(Debug, Args)]
pub struct Coordinator {
    /// Off loopback, it uses TLS. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7447", value_parser = listening_address)]
    pub listen: SocketAddr,
    /// Also serve the dashboard and /metrics, here
    #[arg(long, value_name = "ADDR", value_parser = listening_address)]
    pub http: Option<SocketAddr>,
    /// Use TLS on loopback too
    #[arg(long)]
    pub tls: bool,
}

#[derive(Debug, Args)]
pub struct Demo {
    /// Where its dashboard is [default: a free port of this machine]
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", hide_default_value = true, value_parser = listening_address)]
    pub http: SocketAddr,
}

#[derive(Debug, Args)]
pub struct Agent {
    /// This host's name in the lab [default: the machine's]
    #[arg(long, value_parser = name)]
    pub name: Option<String>,
    /// Also offer a simulated drive or rig: a built-in model's name, or a TOML file
    #[arg(long, value_name = "MODEL")]
    pub sim: Vec<String>,
    /// Pace simulated drives at X times real time [default: flat out]
    #[arg(long, value_name = "X", value_parser = speed)]
    pub sim_speed: Option<f64>,
    #[command(flatten)]
    pub lab: Lab,
}

/// Where the coordinator is, if it does not share this home.
#[derive(Debug, Args, Default)]
pub struct Lab {
    /// A coordinator of another home. Its token is read from SSDRIG_TOKEN
    #[arg(long, value_name = "ADDR", env = "SSDRIG_COORDINATOR", value_parser = parse_address, global = true, display_order = 99)]
    pub coordinator: Option<String>,
}

#[derive(Debug, Args)]
pub struct Submit {
    #[command(flatten)]
    pub plan: PlanArgs,
    /// Select drives by host, drive, model, serial, firmware or a label. * is a wildcard
    #[arg(long, value_name = "KEY=VALUE,...")]
    pub on: Vec<String>,
    /// How many of the selected drives run: a number, or `all` [default: the plan's, or 1]
    #[arg(long, value_name = "N")]
    pub count: Option<String>,
    /// Higher goes first, from -100 to 100
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    pub priority: i32,
    /// Any text. Submitting with it again makes no second run
    #[arg(long)]
    pub key: Option<String>,
    /// Stop whatever has not ended after this long, such as 8h
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub finish_within: Option<Duration>,
    /// Follow the run to its end, and exit as it did
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct OneRun {
    /// The run's number
    pub run: RunId,
    #[command(flatten)]
    pub lab: Lab,
}

/// A command for the lab's coordinator, wherever that is.
#[derive(Debug, Args)]
pub struct Remote<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct Drain {
    pub host: String,
    /// Let it work again
    #[arg(long)]
    pub undo: bool,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct Abandon {
    pub host: String,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct Reserve {
    #[arg(value_name = "HOST/DRIVE", value_parser = address)]
    pub drive: (String, String),
    /// Give it back
    #[arg(long)]
    pub undo: bool,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct Rerun {
    #[command(flatten)]
    pub which: OneRun,
    /// Follow the new run to its end, and exit as it did
    #[arg(long)]
    pub wait: bool,
}

#[derive(Debug, Subcommand)]
pub enum Campaign {
    /// Add the campaign in a file, or replace the one of its name
    #[command(after_help = "Example: ssdrig campaign apply nightly.toml")]
    Apply { file: PathBuf },
    /// List the campaigns, with their next times and their last verdicts
    #[command(after_help = "Example: ssdrig campaign list")]
    List,
    /// Show a campaign's nights, newest first, and why any did not pass
    #[command(
        visible_alias = "report",
        after_help = "Example: ssdrig campaign show nightly --limit 1 --out nightly.xml"
    )]
    Show {
        name: String,
        /// How many nights
        #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        output: Rendering,
    },
    /// Let its times pass, until it is resumed
    #[command(after_help = "Example: ssdrig campaign pause nightly")]
    Pause { name: String },
    /// Follow its schedule again
    #[command(after_help = "Example: ssdrig campaign resume nightly")]
    Resume { name: String },
    /// Begin a night now
    #[command(after_help = "Example: ssdrig campaign run nightly --wait")]
    Run {
        name: String,
        /// Wait for the night's verdict, and exit with it
        #[arg(long)]
        wait: bool,
    },
    /// Remove it. Its results stay
    #[command(after_help = "Example: ssdrig campaign remove nightly")]
    Remove { name: String },
}

#[derive(Debug, Subcommand)]
pub enum Baseline {
    /// Give a run a name that gates can use, and keep it for good
    #[command(after_help = "Example: ssdrig baseline pin firmware-1.2 12")]
    Pin { name: String, run: RunId },
    /// Take the name away, so that the run can be pruned
    #[command(after_help = "Example: ssdrig baseline unpin firmware-1.2")]
    Unpin { name: String },
    /// List the baselines
    #[command(after_help = "Example: ssdrig baseline list")]
    List,
}

#[derive(Debug, Subcommand)]
pub enum Token {
    /// Print a new token. It cannot be shown again
    #[command(after_help = "Example: ssdrig token create dana --role submitter")]
    Create {
        /// Whose it is; for an agent, its host
        #[arg(value_parser = name)]
        name: String,
        #[arg(long, value_enum)]
        role: Role,
    },
    /// Print the command with which a new machine joins. It works for a day
    #[command(after_help = "Example: ssdrig token join --machines 20")]
    Join {
        /// How many machines may use it
        #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u32).range(1..))]
        machines: u32,
    },
    /// List the tokens' names and roles
    #[command(after_help = "Example: ssdrig token list")]
    List,
    /// Revoke a token, and end the calls that it has open
    #[command(after_help = "Example: ssdrig token revoke agent:rig7")]
    Revoke { name: String },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Role {
    /// Reads results, and the state of the lab
    Viewer,
    /// Also submits runs, and cancels its own
    Submitter,
    /// Does everything but speak for a host
    Operator,
    /// Speaks for one host
    Agent,
}

#[derive(Debug, Args)]
pub struct Audit {
    /// List at most N, newest first
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub limit: usize,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct Backup {
    /// A new file, or an earlier backup to replace. It holds the lab's TLS key
    pub file: PathBuf,
    #[command(flatten)]
    pub lab: Lab,
}

#[derive(Debug, Args)]
pub struct Restore {
    pub file: PathBuf,
    /// Only try it, and keep nothing
    #[arg(long)]
    pub check: bool,
}

#[derive(Debug, Subcommand)]
pub enum Store {
    /// Read everything, and name each damaged run. The exit status is 3 if anything is damaged
    #[command(after_help = "Example: ssdrig store check")]
    Check,
    /// Save all that is sound, and keep the damaged files aside
    #[command(after_help = "Example: ssdrig store repair")]
    Repair,
}

#[derive(Debug, Args)]
pub struct Prune {
    /// Such as 90d
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    pub older_than: Duration,
    #[command(flatten)]
    pub lab: Lab,
}

fn address(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('/')
        .map(|(host, drive)| (host.to_owned(), drive.to_owned()))
        .ok_or("write it like rig1/bay1")
}

fn listening_address(text: &str) -> Result<SocketAddr, &'static str> {
    text.replacen("localhost:", "127.0.0.1:", 1)
        .parse()
        .map_err(|_| "write it like 127.0.0.1:7447, or 0.0.0.0:7447 for other machines")
}

fn speed(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|speed| (1e-3..=1e9).contains(speed))
        .ok_or("use a number from 0.001 to 1e9")
}
