//! The arguments of `ssdrig twin`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use ssdrig_model::text::Complaint;
use ssdrig_model::units::parse_size;
use ssdrig_twin::State;

use super::values::{SideSelector, parse_side};
use super::{DestinationArgs, LabArgs};

#[derive(Debug, Subcommand)]
pub enum TwinCommand {
    /// Fit a simulator model to a drive's measurements, and write it as a model file.
    #[command(after_help = "Examples:\n  ssdrig twin fit 12 --out my-drive.toml\n  \
        ssdrig twin fit --from data-sheet.csv --capacity 1.92TB --out my-drive.toml")]
    Fit(TwinFitArgs),
    /// Simulate each point on a model, and show the prediction beside the measurement.
    #[command(after_help = "Example: ssdrig twin check my-drive.toml 13 --out check.html")]
    Check(TwinCheckArgs),
}

#[derive(Debug, Args)]
pub struct TwinFitArgs {
    #[command(flatten)]
    pub measurements: MeasurementArgs,
    /// The drive's capacity, such as 1.92TB [default: that of the run's drive, or a guess]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub capacity: Option<u64>,
    /// The model file to write. Its name, without the extension, is the model's.
    #[arg(long, value_name = "MODEL.toml")]
    pub out: PathBuf,
}

#[derive(Debug, Args)]
pub struct TwinCheckArgs {
    /// A model file, or the name of a built-in model.
    pub model: String,
    #[command(flatten)]
    pub measurements: MeasurementArgs,
    #[command(flatten)]
    pub destination: DestinationArgs,
    /// Also write each chart to this folder, as an SVG file that stands alone.
    #[arg(long, value_name = "FOLDER")]
    pub charts: Option<PathBuf>,
}

/// The arguments that say where a drive's measurements are.
#[derive(Debug, Args)]
pub struct MeasurementArgs {
    /// The stored runs of the drive, ours or imported. RUN is a run's number or `latest`. If the
    /// run has several drives, name one with RUN:DRIVE.
    #[arg(value_name = "RUN[:DRIVE]", value_parser = parse_side, required_unless_present = "from")]
    pub runs: Vec<SideSelector>,
    /// Read the measurements from this CSV file instead.
    #[arg(long, value_name = "FILE.csv", conflicts_with = "runs")]
    pub from: Option<PathBuf>,
    /// The state in which writes were measured, where the file or the run does not say: fresh,
    /// filled or steady [default: fresh]
    #[arg(long, value_parser = parse_state)]
    pub state: Option<State>,
    #[command(flatten)]
    pub lab: LabArgs,
}

fn parse_state(text: &str) -> Result<State, Complaint> {
    match State::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
        Some((_, state)) => Ok(*state),
        None => Err(Complaint::unknown("state", text, State::NAMES.map(|(name, _)| name))),
    }
}
