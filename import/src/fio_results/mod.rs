//! Turns fio's JSON and JSON+ output into a run.
//!
//! 1. [`documents`] finds fio's JSON among whatever else is in a file, and keeps the last report of
//!    each run of fio. [`schema`] has the parts of that JSON that are read.
//! 2. [`jobs`] sorts a report's entries into jobs, with the help of [`options`]. [`figures`] takes
//!    each job's figures, and [`load`] works out what load the job sent.
//! 3. [`layout`] gives the jobs their drives and their steps, and makes the run's events.
//!
//! Nothing is estimated for show. A figure is either the file's own, or absent.

mod documents;
mod figures;
mod jobs;
mod layout;
mod load;
mod options;
mod outcome;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use ssdrig_model::event::Entry;
use ssdrig_model::header::Header;
use ssdrig_model::ids::RunKey;
use ssdrig_model::plan::MAX_STEPS;
use ssdrig_model::text::Complaint;

use self::jobs::Job;

/// The largest file that is read. With `--status-interval`, JSON+ can grow very large.
pub const MAX_FILE_BYTES: usize = 256 << 20;

/// The jobs of the files that have been read so far.
///
/// Call [`add_file`](Self::add_file) for each file, and then [`into_run`](Self::into_run).
#[derive(Debug, Default)]
pub struct FioResults {
    jobs: Vec<Job>,
    row_count: usize,
    /// The name of each file, by the hash of its text.
    files: HashMap<[u8; 32], String>,
    /// What the user should be told about anything that was left out.
    pub warnings: Vec<String>,
}

impl FioResults {
    /// Reads the `text` of the file that the user named as `file`.
    pub fn add_file(&mut self, file: &str, text: &str) -> Result<(), Complaint> {
        // A copy would count as a repeat, and make the figures look perfectly repeatable.
        let hash = Sha256::digest(text).into();
        if let Some(original) = self.files.get(&hash) {
            self.warnings.push(format!("{file} is left out, because it is a copy of {original}"));
            return Ok(());
        }
        self.files.insert(hash, file.to_owned());

        for report in documents::final_reports(text)? {
            for job in jobs::from_report(file, &report, &mut self.warnings)? {
                self.row_count += job.rows.len();
                self.jobs.push(job);
            }
            if self.row_count > MAX_STEPS {
                let cause = format!("it brings the run to more than {MAX_STEPS} jobs");
                return Err(Complaint::new(cause).help("import fewer at a time"));
            }
        }
        Ok(())
    }

    /// Returns the header and the events of a run that is imported at the time `now`. The store
    /// gives the run its number.
    ///
    /// `drive_name` names the drive that all the jobs ran on. Without it, each device that the jobs
    /// name is a drive.
    pub fn into_run(
        self,
        drive_name: Option<&str>,
        key: RunKey,
        now: SystemTime,
    ) -> (Header, Vec<Entry>) {
        layout::build_run(self.jobs, drive_name, key, now)
    }
}
