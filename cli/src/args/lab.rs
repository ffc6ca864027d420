//! The arguments of the commands that operate a lab: its daemons, hosts, campaigns, tokens and
//! store (the database of results).

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum, value_parser};
use ssdrig_model::units::parse_age;

use super::options::{DestinationArgs, LabArgs};
use super::values::{RunName, parse_listen_address, parse_name, parse_sim_speed};

#[derive(Debug, Args)]
pub struct CoordinatorArgs {
    /// Listen for agents and commands at this address. Any address but loopback uses TLS, and port
    /// 0 takes any free port.
    #[arg(long, value_name = "ADDR", value_parser = parse_listen_address)]
    #[arg(default_value = "127.0.0.1:7447")]
    pub listen: SocketAddr,
    /// Also serve the dashboard and /metrics, at this address.
    #[arg(long, value_name = "ADDR", value_parser = parse_listen_address)]
    pub http: Option<SocketAddr>,
    /// Use TLS on loopback too.
    #[arg(long)]
    pub tls: bool,
}

#[derive(Debug, Args)]
pub struct DemoArgs {
    /// Serve the dashboard at this address [default: a free port on loopback]
    #[arg(long, value_name = "ADDR", value_parser = parse_listen_address)]
    #[arg(default_value = "127.0.0.1:0", hide_default_value = true)]
    pub http: SocketAddr,
}

#[derive(Debug, Args)]
pub struct AgentArgs {
    /// Give this host a name in the lab [default: the machine's host name]
    #[arg(long, value_parser = parse_name)]
    pub name: Option<String>,
    /// Also offer simulated drives. MODEL describes one drive or several, and is a name from
    /// `ssdrig models` or a TOML file.
    #[arg(long, value_name = "MODEL")]
    pub sim: Vec<String>,
    /// Run the simulated drives at X times real time [default: as fast as possible]
    #[arg(long, value_name = "X", value_parser = parse_sim_speed)]
    pub sim_speed: Option<f64>,
    #[command(flatten)]
    pub lab: LabArgs,
}

/// The arguments of a command that has subcommands, all of which take `--coordinator`.
#[derive(Debug, Args)]
pub struct LabCommandArgs<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Args)]
pub struct DrainArgs {
    /// The host's name, as `ssdrig agents` lists it.
    pub host: String,
    /// Let new runs start on the host again.
    #[arg(long)]
    pub undo: bool,
    /// Return only when the host is idle, which is when the runs that are working on it have left.
    #[arg(long, conflicts_with = "undo")]
    pub wait: bool,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Args)]
pub struct AbandonArgs {
    /// The host's name, as `ssdrig agents` lists it.
    pub host: String,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Subcommand)]
pub enum CampaignCommand {
    /// Add a campaign from a file, or replace the campaign of the same name.
    #[command(after_help = "Example: ssdrig campaign apply nightly.toml")]
    Apply {
        /// The campaign's TOML file.
        file: PathBuf,
    },
    /// List the campaigns, with when each is next due and its last verdict.
    #[command(after_help = "Example: ssdrig campaign list")]
    List,
    /// Show a campaign's past verdicts, newest first, with their reasons.
    #[command(
        visible_alias = "report",
        after_help = "Example: ssdrig campaign show nightly --limit 1 --out nightly.xml"
    )]
    Show {
        /// The campaign's name.
        name: String,
        /// Show at most N nights. A night is one occasion on which the campaign was due.
        #[arg(long, value_name = "N", default_value_t = 10)]
        #[arg(value_parser = value_parser!(u32).range(1..))]
        limit: u32,
        #[command(flatten)]
        destination: DestinationArgs,
    },
    /// Stop a campaign from starting on its schedule, until it is resumed.
    #[command(after_help = "Example: ssdrig campaign pause nightly")]
    Pause {
        /// The campaign's name.
        name: String,
    },
    /// Put a paused campaign back on its schedule.
    #[command(after_help = "Example: ssdrig campaign resume nightly")]
    Resume {
        /// The campaign's name.
        name: String,
    },
    /// Run a campaign once now, outside its schedule.
    #[command(after_help = "Example: ssdrig campaign run nightly --wait")]
    Run {
        /// The campaign's name.
        name: String,
        /// Wait for the verdict, and exit with the status for that verdict.
        #[arg(long)]
        wait: bool,
    },
    /// Remove a campaign, and keep its results.
    #[command(after_help = "Example: ssdrig campaign remove nightly")]
    Remove {
        /// The campaign's name.
        name: String,
    },
}

#[derive(Debug, Subcommand)]
pub enum BaselineCommand {
    /// Make a run a named baseline, which `ssdrig prune` never deletes.
    #[command(after_help = "Example: ssdrig baseline pin firmware-1.2 12")]
    Pin {
        /// The baseline's name, by which a plan's gates (pass-or-fail limits) refer to the run.
        name: String,
        /// The run's number, or `latest` for your own newest run.
        run: RunName,
    },
    /// Remove a baseline's name, so that its run can be pruned.
    #[command(after_help = "Example: ssdrig baseline unpin firmware-1.2")]
    Unpin {
        /// The baseline's name.
        name: String,
    },
    /// List the baselines.
    #[command(after_help = "Example: ssdrig baseline list")]
    List,
}

#[derive(Debug, Subcommand)]
pub enum TokenCommand {
    /// Create a token and print it. It cannot be shown again.
    #[command(after_help = "Example: ssdrig token create dana --role submitter")]
    Create {
        /// The name of the token's holder. For an agent, this is the name of its host.
        #[arg(value_parser = parse_name)]
        name: String,
        /// Choose what the holder may do.
        #[arg(long, value_enum)]
        role: TokenRole,
    },
    /// Print a command, valid for a day, that adds a machine to the lab.
    #[command(after_help = "Example: ssdrig token join --machines 20")]
    Join {
        /// Let N machines join with the command.
        #[arg(long, value_name = "N", default_value_t = 1)]
        #[arg(value_parser = value_parser!(u32).range(1..))]
        machines: u32,
    },
    /// List the tokens' names and roles.
    #[command(after_help = "Example: ssdrig token list")]
    List,
    /// Revoke a token, and end any calls that are using it.
    #[command(after_help = "Example: ssdrig token revoke agent:rig7")]
    Revoke {
        /// The token's name, as `ssdrig token list` shows it.
        name: String,
    },
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum TokenRole {
    /// A viewer can read results and the state of the lab.
    Viewer,
    /// A submitter can also submit runs, and cancel its own.
    Submitter,
    /// An operator can do everything except act as a host's agent.
    Operator,
    /// An agent can act only as the agent of its own host.
    Agent,
}

#[derive(Debug, Args)]
pub struct AuditArgs {
    /// List at most N entries, newest first.
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub limit: usize,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Args)]
pub struct BackupArgs {
    /// A new file, or an earlier backup to replace. Keep the backup private: it holds the lab's TLS
    /// key.
    pub file: PathBuf,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Args)]
pub struct RestoreArgs {
    /// A file that `ssdrig backup` wrote.
    pub file: PathBuf,
    /// Only check that the backup can be restored, and leave the stored results as they are.
    #[arg(long)]
    pub check: bool,
}

#[derive(Debug, Subcommand)]
pub enum StoreCommand {
    /// List any damage to the stored results, and exit with 3 if there is any.
    #[command(after_help = "Example: ssdrig store check")]
    Check,
    /// Save everything that is intact, and move the damaged files aside.
    #[command(after_help = "Example: ssdrig store repair")]
    Repair,
}

#[derive(Debug, Args)]
pub struct PruneArgs {
    /// Delete the runs that ended longer ago than this, such as 90d.
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    pub older_than: Duration,
    #[command(flatten)]
    pub lab: LabArgs,
}
