//! The arguments of the commands that work on one drive.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use ssdrig_model::labels::parse_label;
use ssdrig_model::units::parse_size;

use super::options::LabArgs;
use super::values::{DriveAddress, parse_drive_address, parse_line, parse_name};

#[derive(Debug, Args)]
pub struct EnrollArgs {
    /// A whole block device, or a file.
    pub path: PathBuf,
    /// Give the drive this name, which plans and commands then use.
    #[arg(long, value_parser = parse_name)]
    pub name: String,
    /// Create PATH as a new sparse file of this size.
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub create: Option<u64>,
    /// Give the drive a label, such as pool=review, by which plans and --on can select it.
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    pub labels: Vec<(String, String)>,
    /// Name the connection, such as a PCIe port, that the drive shares with other drives. Give all
    /// of those drives the same NAME [default: the link that sysfs shows]
    #[arg(long, value_name = "NAME", value_parser = parse_line)]
    pub link: Option<String>,
    /// Do not ask for confirmation.
    #[arg(long)]
    pub yes: bool,
    /// Enroll the drive even if it holds data, which a run can then destroy.
    #[arg(long)]
    pub overwrite: bool,
    /// Offer the drive for reads and health only. It may be mounted, and nothing can write to it
    /// until `ssdrig unenroll`.
    #[arg(long)]
    pub read_only: bool,
}

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("source").args(["name", "from"]).required(true))]
pub struct HealthArgs {
    /// The name of a drive that is enrolled on this machine, HOST/DRIVE for a drive in the lab, or
    /// the path of any drive. A path starts with / or ./
    pub name: Option<String>,
    /// Instead of asking a drive, read the saved output of `smartctl --json`.
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    #[command(flatten)]
    pub lab: LabArgs,
}

/// The arguments that identify an enrolled drive, on this machine or on another.
#[derive(Debug, Args)]
pub struct DriveNameArgs {
    /// The name of a drive that is enrolled on this machine, or HOST/DRIVE for a drive in the lab.
    #[arg(value_name = "[HOST/]DRIVE")]
    pub name: String,
    #[command(flatten)]
    pub lab: LabArgs,
}

#[derive(Debug, Args)]
pub struct LabelArgs {
    #[command(flatten)]
    pub drive: DriveNameArgs,
    /// The labels to add, or to give new values.
    #[arg(value_name = "KEY=VALUE", value_parser = parse_label, required_unless_present = "remove")]
    pub labels: Vec<(String, String)>,
    /// Remove the label that has this key.
    #[arg(long, value_name = "KEY")]
    pub remove: Vec<String>,
}

#[derive(Debug, Args)]
pub struct ReserveArgs {
    /// The drive's host and name, as `ssdrig drives` lists them.
    #[arg(value_name = "HOST/DRIVE", value_parser = parse_drive_address)]
    pub drive: DriveAddress,
    /// End the reservation.
    #[arg(long)]
    pub undo: bool,
    #[command(flatten)]
    pub lab: LabArgs,
}
