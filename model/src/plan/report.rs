//! A plan's `[[report]]` tables, which ask for summary tables and conclusions in plain words.

use crate::metric::Metric;
use crate::text::name_of;

/// One `[[report]]` of a plan.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub kind: ReportKind,
    pub title: Option<String>,
    /// The names of the steps that the report covers. Each of them measures the report's metric.
    pub steps: Vec<String>,
    pub metric: Metric,
}

/// The question that a report answers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportKind {
    /// The report shows the steps' figures, and how they vary with the matrix.
    Table,
    /// The report shows whether a drive regains its speed. Its steps measure the drive when fresh,
    /// then after heavy use, and then after anything that should restore it.
    Recovery,
    /// The report shows how the total throughput grows with the number of drives.
    Scaling,
    /// The report shows where the rate within a step changes, and to what.
    Cliff,
    /// The report shows whether and when the figures of `rounds` steps became steady.
    SteadyState,
    /// The report shows the MB/s, IOPS and latency of each test, with reads and writes side by side.
    Grid,
    /// The report shows how latency grows with IOPS, as a matrix raises the load.
    LatencyCurve,
    /// The report gives each drive a verdict against the others of its model.
    Batch,
    /// The report shows how fast its steps wear each drive, and projects the drive's life.
    Endurance,
}

impl ReportKind {
    pub const NAMES: [(&str, Self); 9] = [
        ("table", Self::Table),
        ("recovery", Self::Recovery),
        ("scaling", Self::Scaling),
        ("cliff", Self::Cliff),
        ("steady-state", Self::SteadyState),
        ("grid", Self::Grid),
        ("latency-curve", Self::LatencyCurve),
        ("batch", Self::Batch),
        ("endurance", Self::Endurance),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }
}
