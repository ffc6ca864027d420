//! The parts of fio's JSON that are read, from version 2.0 to 3.41.
//!
//! Nearly every key was added in some version, so nearly every field is optional. A number is
//! `None` too if fio printed it as `nan` or `inf`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::options::{GlobalOptions, OptionList};

/// One JSON document, which fio prints at its end and at each `--status-interval`.
#[derive(Debug, Deserialize)]
pub(super) struct Report {
    #[serde(rename = "fio version")]
    pub version: Option<String>,
    pub timestamp: Option<u64>,
    pub timestamp_ms: Option<u64>,
    #[serde(rename = "global options")]
    pub global_options: Option<GlobalOptions>,
    /// With `--client`, the list has another name.
    #[serde(rename = "jobs", alias = "client_stats")]
    pub entries: Option<Vec<JobEntry>>,
}

/// The statistics of one job, or with `group_reporting`, of one group.
#[derive(Debug, Deserialize)]
pub(super) struct JobEntry {
    pub jobname: String,
    #[serde(default)]
    pub groupid: i64,
    /// The job's `errno`, or 0.
    #[serde(default)]
    pub error: i64,
    /// The number of errors that `continue_on_error` let pass.
    #[serde(default)]
    pub total_err: u64,
    /// The seconds since fio started, rounded up.
    pub elapsed: Option<f64>,
    /// The milliseconds for which the job ran. For a group, this is the sum over its jobs.
    pub job_runtime: Option<f64>,
    /// When the job began, in milliseconds since the Unix epoch.
    pub job_start: Option<f64>,
    /// The percentage of the I/Os that were sent at each queue depth. A key such as `4` stands for
    /// the depths up to the next key, and the last key is `>=64`.
    #[serde(default)]
    pub iodepth_level: BTreeMap<String, Option<f64>>,
    /// The server that ran the job, with `--client`.
    pub hostname: Option<String>,
    #[serde(rename = "job options")]
    pub options: Option<OptionList>,
    pub read: Option<DirectionStats>,
    pub write: Option<DirectionStats>,
    pub trim: Option<DirectionStats>,
    pub sync: Option<DirectionStats>,
    /// All the directions together, with `unified_rw_reporting`.
    pub mixed: Option<DirectionStats>,
}

/// The statistics of one direction. Those of `sync` have only `total_ios` and `lat_ns`.
#[derive(Debug, Deserialize)]
pub(super) struct DirectionStats {
    /// This is in KiB until `io_kbytes` appears, late in version 2, and in bytes from then on.
    pub io_bytes: Option<f64>,
    pub io_kbytes: Option<f64>,
    /// The bandwidth in KiB/s, whatever `kb_base` is.
    pub bw: Option<f64>,
    pub bw_bytes: Option<f64>,
    pub iops: Option<f64>,
    /// The milliseconds over which the rates were computed.
    pub runtime: Option<f64>,
    pub total_ios: Option<f64>,
    /// Version 2 gives its latencies in microseconds, under names without a unit.
    pub clat: Option<LatencyStats>,
    pub lat: Option<LatencyStats>,
    pub clat_ns: Option<LatencyStats>,
    pub lat_ns: Option<LatencyStats>,
}

/// One kind of latency. If fio did not measure it, every figure is 0.
#[derive(Debug, Deserialize)]
pub(super) struct LatencyStats {
    pub max: Option<f64>,
    pub mean: Option<f64>,
    #[serde(rename = "N")]
    pub count: Option<f64>,
    /// The latency at each percentile, under a key such as `99.900000`.
    #[serde(default)]
    pub percentile: BTreeMap<String, Option<f64>>,
    /// The number of I/Os at each latency, in JSON+.
    #[serde(default)]
    pub bins: BTreeMap<String, u64>,
}

impl Report {
    pub fn entries(&self) -> &[JobEntry] {
        self.entries.as_deref().unwrap_or_default()
    }

    /// When the report was printed, in milliseconds since the Unix epoch.
    pub fn unix_ms(&self) -> Option<u64> {
        self.timestamp_ms.or_else(|| self.timestamp?.checked_mul(1000))
    }
}

impl JobEntry {
    /// Returns the percentage of the I/Os that were sent at about this queue `depth`, if fio says.
    pub fn percent_at_depth(&self, depth: u32) -> Option<f64> {
        if self.iodepth_level.values().all(|percent| percent.unwrap_or(0.0) == 0.0) {
            return None;
        }
        let key = if depth >= 64 { ">=64".to_owned() } else { (1 << depth.ilog2()).to_string() };
        *self.iodepth_level.get(&key)?
    }

    /// Whether the options are another job's. fio names a group after its first job, and echoes the
    /// options of its last.
    pub fn has_another_jobs_options(&self) -> bool {
        // fio cuts a long name short, and may echo a variable as it was written.
        let name = self.options.as_ref().and_then(|options| options.get("name"));
        name.is_some_and(|name| !name.starts_with(&self.jobname) && !name.contains('$'))
    }

    /// The runtime of each direction that has one, in milliseconds.
    pub fn runtimes_ms(&self) -> impl Iterator<Item = f64> {
        let directions = [&self.read, &self.write, &self.trim, &self.mixed];
        directions.into_iter().filter_map(|stats| stats.as_ref()?.runtime)
    }

    pub fn longest_runtime_ms(&self) -> f64 {
        self.runtimes_ms().fold(0.0, f64::max)
    }
}
