//! What an imported row keeps of fio's output, besides its tallies and histograms.

use std::time::SystemTime;

use super::tally::{ByDirection, Latencies};
use crate::text::name_of;

/// One job or reporting group in fio's output.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FioJob {
    /// The path of the file that was imported, as the user gave it.
    pub file: String,
    /// fio's name for itself, such as `fio-3.35`.
    pub version: Option<String>,
    /// When fio printed the results.
    pub reported: Option<SystemTime>,
    /// The job's options, with the global ones that it does not override.
    pub options: Vec<(String, String)>,
    /// The figures of each direction that had any I/O.
    pub figures: ByDirection<Option<FioFigures>>,
    /// The reads and writes together, if `unified_rw_reporting` made fio count them so. The row may
    /// then have nothing for either direction alone.
    pub mixed: Option<(Latencies, FioFigures)>,
}

impl FioJob {
    /// The figures of all the job's reads and writes, or of its TRIMs if it did nothing else.
    /// Returns `None` if fio gave reads and writes only apart.
    pub fn headline_figures(&self) -> Option<FioFigures> {
        if let Some((_, figures)) = self.mixed {
            return Some(figures);
        }
        match self.figures {
            ByDirection { read: None, write: None, trim, .. } => trim,
            ByDirection { read, write, .. } => read.xor(write),
        }
    }

    /// Returns the figures of each direction that has any, and those of `mixed`.
    pub fn all_figures(&self) -> impl Iterator<Item = FioFigures> {
        let directions = self.figures.named().into_iter().filter_map(|(_, figures)| *figures);
        directions.chain(self.mixed.as_ref().map(|(_, figures)| *figures))
    }

    /// Whether fio gave the number of the reads, writes and TRIMs.
    pub fn has_counts(&self) -> bool {
        self.all_figures().next().is_some_and(|figures| figures.has_count)
    }
}

/// What fio stated about one direction of a job, where a tally could only approximate it.
///
/// The rates are kept because fio times each direction apart, and because old versions round the
/// counts that the rates came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FioFigures {
    /// Whether fio gave the number of I/Os. If not, the tally has an estimate, which weights the
    /// means and is never shown.
    pub has_count: bool,
    /// The IOPS in millionths, which is as finely as fio prints them.
    pub iops_millionths: Option<u64>,
    pub bytes_per_s: Option<u64>,
    /// Which latency the tally's mean and maximum are, if fio measured any.
    pub mean_and_max_of: Option<FioLatency>,
    /// Which latency the percentiles and the histogram are, if fio gave any.
    pub percentiles_of: Option<FioLatency>,
}

impl FioFigures {
    pub fn iops(self) -> Option<f64> {
        Some(self.iops_millionths? as f64 / 1e6)
    }

    pub fn mb_per_s(self) -> Option<f64> {
        Some(self.bytes_per_s? as f64 / 1e6)
    }
}

/// The latencies that fio measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FioLatency {
    /// The whole time of an I/O, which is what ssdrig measures.
    Lat,
    /// The time from the end of submission to completion.
    Clat,
}

impl FioLatency {
    pub const NAMES: [(&str, Self); 2] = [("lat", Self::Lat), ("clat", Self::Clat)];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }
}
