//! Sorts the entries of one of fio's reports into jobs, and gives each its rows of results.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use ssdrig_model::event::StepResult;
use ssdrig_model::measurement::{ByDirection, FioJob, Measurement};
use ssdrig_model::note::Note;
use ssdrig_model::plan::StepKind;
use ssdrig_model::text::{Complaint, printable};
use ssdrig_model::units::Share;

use super::figures::{self, whole};
use super::load::{self, Load};
use super::options::{JobOptions, cut};
use super::outcome::step_result;
use super::schema::{JobEntry, Report};

/// The name of the entry in which a `--client` run adds up all the others.
const ALL_CLIENTS: &str = "All clients";

/// The most that is kept of the name of a job, a host, a device or a version.
const MAX_NAME_CHARS: usize = 100;

/// A group's time is its jobs' times added up. In a shorter run than this, rounding hides how many
/// jobs there were.
const MIN_RUNTIME_TO_COUNT_JOBS_MS: f64 = 20.0;

/// The depth in a job's options is believed if at least this percentage of its I/Os had it.
const MIN_PERCENT_AT_DEPTH: f64 = 10.0;

/// Copies count as starting together within this share of their runtime, or this many milliseconds.
const MAX_START_SPREAD: f64 = 0.05;
const MIN_START_SPREAD_MS: f64 = 20.0;

/// One job of fio's, or one reporting group.
#[derive(Debug)]
pub(super) struct Job {
    pub name: String,
    pub target: Target,
    pub options: JobOptions,
    pub load: Load,
    /// There is a row for each copy that `numjobs` made, unless fio added them up.
    pub rows: Vec<StepResult>,
}

/// What a job ran on, as far as fio says.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Target {
    /// `host` is known only with `--client`, and `device` only if the job named one.
    Drive { host: Option<String>, device: Option<String> },
    /// The job is the total of the jobs on several hosts.
    AllClients,
}

/// What the copies of one job have in common.
#[derive(PartialEq, Eq, Hash)]
struct JobKey<'a> {
    name: &'a str,
    group: i64,
    target: Target,
    /// Different jobs may have the same name.
    options: Vec<(String, String)>,
}

pub(super) fn from_report(
    file: &str,
    report: &Report,
    warnings: &mut Vec<String>,
) -> Result<Vec<Job>, Complaint> {
    let mut copies_by_job = group_copies(report);
    if !is_total_useful(&copies_by_job) {
        let count_with_total = copies_by_job.len();
        copies_by_job.retain(|key, _| key.target != Target::AllClients);
        if copies_by_job.len() < count_with_total {
            warnings.push(format!(
                "\"{ALL_CLIENTS}\" in {file} is left out, because it is not the total of several \
                 hosts that ran at the same time"
            ));
        }
    }

    let mut seen = HashSet::new();
    let mut shared_targets = HashSet::new();
    for key in copies_by_job.keys() {
        if !seen.insert((key.group, &key.target)) {
            shared_targets.insert((key.group, &key.target));
        }
    }

    let mut jobs = Vec::new();
    for (key, copies) in &copies_by_job {
        let name = cut(key.name, MAX_NAME_CHARS);
        let mut rows = Vec::new();
        for (entry, options) in copies {
            let measurement = measurement(file, report, entry, options).map_err(|complaint| {
                Complaint::new(format!("the job `{}`: {}", printable(&name), complaint.cause))
                    .help("import the file as fio wrote it")
            })?;
            rows.push(step_result(entry, options, measurement));
        }

        let options = copies[0].1.clone();
        let mut job =
            Job { name, target: key.target.clone(), options, load: Load::unknown(), rows };
        if key.target != Target::AllClients {
            job.describe_load(copies[0].0, shared_targets.contains(&(key.group, &key.target)));
            job.note_staggered_copies(copies);
        }
        jobs.push(job);
    }
    Ok(jobs)
}

type CopiesByJob<'a> = IndexMap<JobKey<'a>, Vec<(&'a JobEntry, JobOptions)>>;

fn group_copies(report: &Report) -> CopiesByJob<'_> {
    let mut copies_by_job = CopiesByJob::new();
    let mut previous: Option<(&JobEntry, JobOptions)> = None;
    for entry in report.entries() {
        let host = entry.hostname.as_deref();
        let is_total = host.is_some() && entry.jobname == ALL_CLIENTS;
        let options = match previous.take() {
            _ if is_total => JobOptions::default(),
            // Some versions give the options of only the first copy that `numjobs` makes.
            Some((first, options)) if entry.options.is_none() && first.jobname == entry.jobname => {
                options
            }
            _ => JobOptions::new(report.global_options.as_ref(), entry.options.as_ref(), host),
        };
        previous = Some((entry, options.clone()));

        let target = if is_total {
            Target::AllClients
        } else {
            let host = host.map(|host| cut(host, MAX_NAME_CHARS));
            Target::Drive { host, device: device_name(&options) }
        };
        let key = JobKey {
            name: &entry.jobname,
            group: entry.groupid,
            target,
            options: options.to_pairs(),
        };
        let copies = copies_by_job.entry(key).or_default();
        if is_total {
            // Each total includes the one before it.
            copies.clear();
        }
        copies.push((entry, options));
    }
    copies_by_job
}

/// Whether "All clients" says something new and true. fio adds up every job, even those that ran
/// one after another, and then divides by the time of the longest.
fn is_total_useful(copies_by_job: &CopiesByJob) -> bool {
    let mut hosts = HashSet::new();
    let mut groups = HashSet::new();
    for key in copies_by_job.keys() {
        if let Target::Drive { host, .. } = &key.target {
            hosts.insert(host);
            groups.insert(key.group);
        }
    }
    hosts.is_empty() || (hosts.len() > 1 && groups.len() == 1)
}

/// Returns the name of the device that a job ran on, such as `nvme0n1`, or `None` for a file.
fn device_name(options: &JobOptions) -> Option<String> {
    // A colon separates several devices, unless a backslash comes before it.
    let filename = options.get("filename")?.replace("\\:", "-");
    let mut names = Vec::new();
    for path in filename.split(':') {
        let is_device = path.starts_with("/dev/") || path.starts_with(r"\\.\");
        if !is_device || path.starts_with("/dev/shm/") || path.contains(" or ") {
            return None;
        }
        names.push(path.rsplit(['/', '\\']).next()?);
    }
    Some(cut(&names.join("+"), MAX_NAME_CHARS))
}

fn measurement(
    file: &str,
    report: &Report,
    entry: &JobEntry,
    options: &JobOptions,
) -> Result<Measurement, Complaint> {
    let mut directions = ByDirection {
        read: figures::from_stats(entry.read.as_ref(), options)?,
        write: figures::from_stats(entry.write.as_ref(), options)?,
        trim: figures::from_stats(entry.trim.as_ref(), options)?,
        flush: figures::from_stats(entry.sync.as_ref(), options)?,
    };
    let mut mixed = figures::from_stats(entry.mixed.as_ref(), options)?;
    let has_reads_and_writes = directions.read.is_some() && directions.write.is_some();
    if entry.read.is_some() {
        // `unified_rw_reporting=both` gives the directions too. Its total is then needed only for
        // the percentiles of reads and writes together, and is not that if it includes TRIMs.
        if !has_reads_and_writes || directions.trim.is_some() {
            mixed = None;
        }
    } else if !load::verifies(options) && !entry.has_another_jobs_options() {
        // All the I/Os of a job that has only one direction belong to that direction.
        match load::kind(options) {
            Some(StepKind::SequentialTrim | StepKind::RandomTrim) => directions.trim = mixed.take(),
            Some(kind) => match kind.fixed_read_share() {
                Some(Share::ALL) => directions.read = mixed.take(),
                Some(_) => directions.write = mixed.take(),
                None => {}
            },
            None => {}
        }
    }

    // The directions of a job run at the same time, except that verifying follows writing.
    let is_in_turn = load::reads_only_to_verify(options)
        && !options.is_on("verify_backlog")
        && has_reads_and_writes;
    let mut elapsed_ms = entry.longest_runtime_ms();
    if is_in_turn {
        elapsed_ms = [&entry.read, &entry.write].iter().filter_map(|d| d.as_ref()?.runtime).sum();
    }

    let job = FioJob {
        file: file.to_owned(),
        version: report.version.as_ref().map(|version| cut(version, MAX_NAME_CHARS)),
        reported: report.unix_ms().map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms)),
        options: options.to_pairs(),
        figures: directions.map(|ios| ios.as_ref().map(|(_, figures)| *figures)),
        mixed,
    };
    let latencies = directions.map(|ios| ios.clone().unwrap_or_default().0);
    Ok(Measurement {
        elapsed: Duration::from_micros(whole("runtime", Some(elapsed_ms), 1000)?.unwrap_or(0)),
        tallies: latencies.map(|latencies| latencies.tally),
        histograms: latencies.map(|latencies| latencies.histogram.clone()),
        measures_trims: directions.trim.is_some()
            && directions.read.is_none()
            && directions.write.is_none(),
        engine: Some(match load::engine(options) {
            Some(engine) => format!("fio's {engine}"),
            None => "fio".to_owned(),
        }),
        fio: Some(Box::new(job)),
        ..Measurement::default()
    })
}

impl Job {
    /// Sets the job's load, and notes any doubt about it. `entry` is that of the job's first copy.
    fn describe_load(&mut self, entry: &JobEntry, has_other_jobs_on_drive: bool) {
        if entry.has_another_jobs_options() {
            return self.add_note(&Note::unlisted_jobs());
        }
        let copies = self.rows.len() as u32;
        let stated_workers = match self.options.get("numjobs") {
            Some(text) => load::count(text),
            // This version may have left out a global `numjobs`, and its times cannot reveal that.
            None if entry.job_runtime.is_none() && self.options.is_on("group_reporting") => None,
            None => Some(1),
        };

        let mut workers = if copies > 1 { Some(copies) } else { stated_workers };
        let mut notes = Vec::new();
        if let Some(jobs) = mean_jobs_running(entry, &self.options)
            && jobs >= f64::from(stated_workers.unwrap_or(1)) + 0.5
        {
            notes.push(Note::unlisted_jobs());
            let is_whole = (jobs - jobs.round()).abs() < 0.05;
            workers = if is_whole && copies == 1 { Some(jobs.round() as u32) } else { None };
        }

        let mut queue_depth = load::queue_depth(&self.options);
        if let Some(depth) = queue_depth
            && !load::may_let_queue_drain(&self.options)
            && entry.percent_at_depth(depth).is_some_and(|percent| percent < MIN_PERCENT_AT_DEPTH)
        {
            notes.push(Note::fio_other_depth(depth));
            queue_depth = None;
        }

        let measurement = self.rows[0].measurement.as_ref().expect("every row has a measurement");
        self.load = Load::new(&self.options, workers, queue_depth, measurement);
        if has_other_jobs_on_drive {
            notes.push(Note::concurrent_jobs());
        }
        if has_other_jobs_on_drive || copies > 1 {
            self.load.workload = None;
        }
        for note in &notes {
            self.add_note(note);
        }
    }

    /// Adds a note if the job's `copies` started at different times, which their total ignores.
    fn note_staggered_copies(&mut self, copies: &[(&JobEntry, JobOptions)]) {
        let starts_ms = copies.iter().filter_map(|(entry, _)| entry.job_start);
        let spread_ms = starts_ms.clone().fold(0.0, f64::max) - starts_ms.fold(f64::MAX, f64::min);
        if spread_ms
            > (copies[0].0.longest_runtime_ms() * MAX_START_SPREAD).max(MIN_START_SPREAD_MS)
        {
            self.add_note(&Note::staggered_copies());
        }
    }

    fn add_note(&mut self, note: &Note) {
        for row in &mut self.rows {
            row.notes.push(note.clone());
        }
    }
}

/// Returns how many jobs of a reporting group were running, on average, if its times show that.
fn mean_jobs_running(entry: &JobEntry, options: &JobOptions) -> Option<f64> {
    let runtime_ms = entry.longest_runtime_ms();
    if runtime_ms < MIN_RUNTIME_TO_COUNT_JOBS_MS || load::verifies(options) {
        return None;
    }
    Some(entry.job_runtime? / runtime_ms)
}
