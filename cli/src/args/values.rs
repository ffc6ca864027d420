//! Parses the values of single arguments. clap prints a parser's error after the argument's name.

use std::net::SocketAddr;
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use ssdrig_model::ids::RunId;
use ssdrig_model::metric::{Direction, MetricKind};
use ssdrig_model::run::LATEST;
use ssdrig_model::text::{Complaint, check_line, check_name};
use ssdrig_report::Format;

/// A drive in the lab, which is typed as `HOST/DRIVE`.
#[derive(Debug, Clone)]
pub struct DriveAddress {
    pub host: String,
    pub drive: String,
}

/// A run, as a command line names it. `Client::resolve` finds its number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RunName {
    Number(RunId),
    Latest,
}

impl FromStr for RunName {
    type Err = Complaint;

    fn from_str(text: &str) -> Result<Self, Complaint> {
        if text.eq_ignore_ascii_case(LATEST) {
            return Ok(Self::Latest);
        }
        let help = "`ssdrig runs` lists them, and `latest` stands for the newest";
        text.parse().map(Self::Number).map_err(|complaint: Complaint| complaint.help(help))
    }
}

/// One argument of `ssdrig compare`, which is typed as `RUN` or `RUN:DRIVE`.
#[derive(Debug, Clone)]
pub struct SideSelector {
    pub run: RunName,
    /// The name or the address of one drive. `None` selects every drive of the run.
    pub drive: Option<String>,
}

pub fn parse_name(text: &str) -> Result<String, Complaint> {
    check_name(text)?;
    Ok(text.to_owned())
}

pub fn parse_line(text: &str) -> Result<String, Complaint> {
    check_line(text)?;
    Ok(text.trim().to_owned())
}

pub fn parse_side(text: &str) -> Result<SideSelector, String> {
    let (run, drive) = match text.split_once(':') {
        Some((run, drive)) => (run, Some(drive.to_owned())),
        None => (text, None),
    };
    let run = run.parse::<RunName>().map_err(|error| error.to_string())?;
    Ok(SideSelector { run, drive })
}

pub fn parse_drive_address(text: &str) -> Result<DriveAddress, &'static str> {
    let (host, drive) = text.split_once('/').ok_or("write it like rig1/bay1")?;
    Ok(DriveAddress { host: host.to_owned(), drive: drive.to_owned() })
}

pub fn parse_listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let numeric = text.replacen("localhost:", "127.0.0.1:", 1);
    numeric
        .parse()
        .map_err(|_| "write it like 127.0.0.1:7447, or like 0.0.0.0:7447 to serve other machines")
}

/// Parses a multiple of real time.
pub fn parse_sim_speed(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(speed) if (1e-3..=1e9).contains(&speed) => Ok(speed),
        _ => Err("use a number from 0.001 to 1e9"),
    }
}

/// Makes a parser that also gives clap the metrics' names, for the help and the completions.
pub fn metric_parser() -> impl TypedValueParser<Value = MetricKind> {
    choice_parser(&MetricKind::NAMES)
}

/// Makes a parser that also gives clap the directions' names, for the help and the completions.
pub fn direction_parser() -> impl TypedValueParser<Value = Direction> {
    choice_parser(&Direction::NAMES)
}

fn choice_parser<T: Copy + Send + Sync>(
    choices: &'static [(&'static str, T)],
) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| *name)).map(|given| {
        let found = choices.iter().find(|(name, _)| *name == given);
        found.expect("clap has checked the name").1
    })
}

/// Makes a parser that also gives clap the formats' names, for the help and the completions.
pub fn format_parser() -> impl TypedValueParser<Value = Format> {
    PossibleValuesParser::new(Format::ALL.map(|(_, name, _)| name))
        .map(|given| Format::from_name(&given).expect("clap has checked the name"))
}
