//! Live statistics: what each drive is doing now, and what it has done since this process started.
//!
//! The dashboard and the drives' metrics read these statistics. They are kept only in memory.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Entry, Event, RowId, StepStatus};
use ssdrig_model::health::Health;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::{ByDirection, Measurement, Sample, Tally};
use ssdrig_model::plan::StepOutline;
use ssdrig_model::run::Run;
use ssdrig_model::timeline::MIN_SAMPLE_LENGTH;

use crate::latency_buckets::LatencyBuckets;

/// How many seconds of each drive's recent throughput are kept.
pub(crate) const RECENT_SECONDS: usize = 120;

/// The maximum latency is taken over this many one-second samples. That is longer than the time
/// between two scrapes of the metrics, so no slow I/O is missed.
const MAX_LATENCY_SAMPLES: usize = 60;

/// The live statistics of every host, by the host's name. Clones share the same statistics.
///
/// They are behind a lock, rather than kept by the thread that owns the lab's other state, because
/// a metrics exporter reads them from a thread of its own.
#[derive(Debug, Clone, Default)]
pub struct LiveStats(Arc<Mutex<HashMap<String, HostStats>>>);

/// The live statistics of one host.
#[derive(Debug, Default)]
pub(crate) struct HostStats {
    /// How many events the host's agent has recorded and not yet delivered, as it last reported.
    pub backlog: Option<u64>,
    /// How far the host's clock is ahead of the coordinator's, if the two differ by a minute or
    /// more.
    pub clock_skew_s: Option<i64>,
    /// The statistics of each drive by its name, and of each striped volume by its [`volume_key`].
    pub drives: HashMap<String, DriveStats>,
}

/// The live statistics of one drive or striped volume.
#[derive(Debug, Clone, Default)]
pub(crate) struct DriveStats {
    /// The drive's identity, which distinguishes it from a later drive that has the same name.
    identity: String,
    pub is_simulated: bool,
    /// The totals of all the drive's samples since this process started.
    pub totals: ByDirection<Tally>,
    /// The latencies of the drive's ended steps. This is `None` until the drive begins a step, so
    /// that a drive that is never used adds no time series.
    pub latencies: Option<Box<ByDirection<LatencyBuckets>>>,
    pub failed_steps: u64,
    /// The drive's last health reading.
    pub health: Option<Health>,
    /// The drive's last run, if the drive failed in it.
    failed_run: Option<RunId>,
    /// What the drive is doing. This is `None` while it is idle, or its host is offline.
    pub activity: Option<DriveActivity>,
}

/// What a drive's latest runs found, as the store has it.
#[derive(Debug, Default)]
pub(crate) struct LastFindings {
    pub health: Option<Health>,
    /// The drive's last run, if the drive failed in it.
    pub failed_run: Option<RunId>,
}

/// What a drive is doing in its current run.
#[derive(Debug, Clone)]
pub(crate) struct DriveActivity {
    pub run: RunId,
    /// The index of the current step. A step may run several workloads (streams) at once. Each
    /// stream has a step index of its own, and this is the first stream's.
    pub step: u32,
    /// How long the step has been measuring, by the drive's own clock.
    pub step_elapsed: Duration,
    /// When the run's first sample arrived, and how much of the drive's time the later ones cover.
    sampled_since: Option<(Instant, Duration)>,
    /// The step's name and position, as in "fill (step 2 of 5)".
    pub label: String,
    /// Whether the step only TRIMs, so that its throughput is that of its TRIMs.
    measures_trims: bool,
    /// How much of the step is done, in thousandths.
    pub progress_permille: u32,
    /// The latest throughput of each of the step's streams, by the stream's step index.
    stream_mb_per_s: BTreeMap<u32, f64>,
    /// The total throughput of the streams in each recent second, oldest first.
    pub recent_mb_per_s: VecDeque<f64>,
    /// The latency of the slowest I/O in each recent sample.
    recent_max_latencies_ns: VecDeque<u64>,
}

impl LiveStats {
    /// Locks the statistics. No samples can be stored until the guard is dropped.
    pub(crate) fn lock(&self) -> MutexGuard<'_, HashMap<String, HostStats>> {
        self.0.lock().expect("no thread panics while it holds the live statistics")
    }

    /// Records that a host now has exactly these `drives`, and forgets any others. `last_findings`
    /// is asked about each drive that is new to these statistics.
    pub(crate) fn set_drives(
        &self,
        host: &str,
        drives: &[Drive],
        last_findings: impl Fn(&Drive) -> LastFindings,
    ) {
        let mut hosts = self.lock();
        let stats_by_key = &mut hosts.entry(host.to_owned()).or_default().drives;

        stats_by_key.retain(|key, stats| {
            drives.iter().any(|drive| {
                let is_same_drive = *key == drive.name && stats.identity == drive.identity;
                is_same_drive || *key == volume_key(drive)
            })
        });
        for drive in drives {
            stats_by_key.entry(drive.name.clone()).or_insert_with(|| {
                let LastFindings { health, failed_run } = last_findings(drive);
                DriveStats { health, failed_run, ..DriveStats::new(drive) }
            });
        }
    }

    /// Forgets what a host and its drives are doing, which is unknown while the host is offline.
    /// The drives' totals and health are kept.
    pub(crate) fn mark_offline(&self, host: &str) {
        if let Some(host_stats) = self.lock().get_mut(host) {
            host_stats.backlog = None;
            host_stats.clock_skew_s = None;
            for stats in host_stats.drives.values_mut() {
                stats.activity = None;
            }
        }
    }

    /// Forgets all about a host that has left the lab.
    pub(crate) fn remove_host(&self, host: &str) {
        self.lock().remove(host);
    }

    /// Returns a drive's last health reading.
    pub(crate) fn health_of(&self, drive: &Drive) -> Option<Health> {
        self.lock().get(&drive.host)?.drives.get(&drive.name)?.health.clone()
    }

    /// Returns a drive's last run, if the drive failed in it.
    pub(crate) fn last_failed_run(&self, drive: &Drive) -> Option<RunId> {
        self.lock().get(&drive.host)?.drives.get(&drive.name)?.failed_run
    }

    /// Returns what a drive is doing. If `is_volume` is set, returns what the striped volume whose
    /// first member is `drive` is doing.
    pub(crate) fn activity_of(&self, drive: &Drive, is_volume: bool) -> Option<DriveActivity> {
        let key = if is_volume { volume_key(drive) } else { drive.name.clone() };
        self.lock().get(&drive.host)?.drives.get(&key)?.activity.clone()
    }

    /// Records samples of steps whose starts [`Self::record_entries`] has seen already.
    /// `key_of_bay` gives the [`stats_key`] of the drive in each bay (a drive's position in a run).
    pub(crate) fn record_samples<'a>(
        &self,
        host: &str,
        run: RunId,
        key_of_bay: impl Fn(u32) -> &'a str,
        samples: &[(RowId, Sample)],
    ) {
        let mut hosts = self.lock();
        let Some(host_stats) = hosts.get_mut(host) else { return };
        for (row_id, sample) in samples {
            if let Some(stats) = host_stats.drives.get_mut(key_of_bay(row_id.bay)) {
                stats.record_sample(run, *row_id, sample);
            }
        }
    }

    /// Records new entries of `run`. Each entry must be recorded exactly once, by this method or,
    /// if it is a sample, by `record_samples`.
    pub fn record_entries<'a>(&self, run: &Run, entries: impl IntoIterator<Item = &'a Entry>) {
        let mut hosts = self.lock();
        for entry in entries {
            if run.can_apply(entry) {
                record_entry(&mut hosts, run, entry);
            }
        }
    }
}

fn record_entry(hosts: &mut HashMap<String, HostStats>, run: &Run, entry: &Entry) {
    match &entry.event {
        Event::StepStarted(row_id) => {
            let Some(stats) = stats_of_bay(hosts, run, row_id.bay) else { return };
            stats.enter_step(run, *row_id);
        }
        Event::Sampled(row_id, sample) => {
            let Some(stats) = stats_of_bay(hosts, run, row_id.bay) else { return };
            // The step may have started before this process did, or before the host reconnected.
            stats.enter_step(run, *row_id);
            stats.record_sample(run.header.id, *row_id, sample);
        }
        Event::StepEnded(row_id, result) => {
            let Some(stats) = stats_of_bay(hosts, run, row_id.bay) else { return };
            if result.status == StepStatus::Failed {
                stats.failed_steps += 1;
            }
            if let Some(Measurement { tallies, histograms, .. }) = &result.measurement {
                let latencies = stats.latencies.get_or_insert_default();
                latencies.read.add(&tallies.read, &histograms.read);
                latencies.write.add(&tallies.write, &histograms.write);
            }
            if let Some(activity) = &mut stats.activity {
                activity.stream_mb_per_s.remove(&row_id.step);
            }
        }
        Event::HealthRead(reading) => {
            // Health belongs to the drive itself, even if the drive is a member of a volume.
            let Some(drive) = run.drive_in(reading.bay) else { return };
            stats_entry(hosts, drive, drive.name.clone()).health = Some(reading.health.clone());
        }
        Event::Ended(_) => {
            // The part (the drives that one agent ran under one lease) has ended.
            for bay in run.header.bays_of(entry.part) {
                if let Some(drive) = run.drive_in(bay)
                    && let Some(host) = hosts.get_mut(&drive.host)
                    && let Some(stats) = host.drives.get_mut(&drive.name)
                    && stats.identity == drive.identity
                {
                    stats.failed_run = run.drive_failure(bay).map(|_| run.header.id);
                }
                // A striped volume's activity is all recorded under bay 0, so the other bays have
                // none to clear.
                if is_striped(run) && bay != 0 {
                    continue;
                }
                if let Some(stats) = stats_of_bay(hosts, run, bay) {
                    stats.activity.take_if(|activity| activity.run == run.header.id);
                }
            }
        }
        _ => {}
    }
}

/// Returns the statistics that count a bay's I/O, or `None` if the bay has no drive yet.
fn stats_of_bay<'a>(
    hosts: &'a mut HashMap<String, HostStats>,
    run: &Run,
    bay: u32,
) -> Option<&'a mut DriveStats> {
    let drive = run.drive_in(bay)?;
    Some(stats_entry(hosts, drive, stats_key(run, drive)))
}

/// Returns the statistics under `key` on the host of `drive`, and adds them if they are missing.
fn stats_entry<'a>(
    hosts: &'a mut HashMap<String, HostStats>,
    drive: &Drive,
    key: String,
) -> &'a mut DriveStats {
    let host_stats = hosts.entry(drive.host.clone()).or_default();
    host_stats.drives.entry(key).or_insert_with(|| DriveStats::new(drive))
}

/// Returns the key in [`HostStats::drives`] under which the I/O of `run` on `drive` is counted.
pub(crate) fn stats_key(run: &Run, drive: &Drive) -> String {
    if is_striped(run) { volume_key(drive) } else { drive.name.clone() }
}

/// Returns the key of a striped volume. Volumes with the same first member share a key, so that a
/// host never has statistics for more volumes than it has drives.
fn volume_key(first_member: &Drive) -> String {
    format!("stripe:{}", first_member.name)
}

fn is_striped(run: &Run) -> bool {
    run.header.target.stripe_bytes.is_some()
}

impl DriveStats {
    fn new(drive: &Drive) -> Self {
        Self {
            identity: drive.identity.clone(),
            is_simulated: drive.is_simulated(),
            ..Self::default()
        }
    }

    /// Makes the step of `row_id` the drive's current step. Does nothing if that step is current
    /// already.
    fn enter_step(&mut self, run: &Run, row_id: RowId) {
        // The histograms start at 0 now, so that this step shows as an increase when it ends.
        self.latencies.get_or_insert_default();

        let id = run.header.id;
        let steps = &run.header.outline.steps;
        // The streams of a step are listed as consecutive steps, and all but the first have
        // `runs_with_previous` set. They are shown as one step, so this finds the first.
        let first_stream = steps[..=row_id.step as usize]
            .iter()
            .rposition(|step| !step.position.runs_with_previous)
            .unwrap_or(0);

        let mut recent_mb_per_s = VecDeque::new();
        let mut recent_max_latencies_ns = VecDeque::new();
        let mut sampled_since = None;
        if let Some(current) = &mut self.activity
            && current.run == id
        {
            if current.step == first_stream as u32 {
                return;
            }
            // The recent history carries on from one step of a run to the next.
            recent_mb_per_s = std::mem::take(&mut current.recent_mb_per_s);
            recent_max_latencies_ns = std::mem::take(&mut current.recent_max_latencies_ns);
            sampled_since = current.sampled_since;
        }

        let name = steps[first_stream].label();
        let later_streams =
            steps[first_stream + 1..].iter().take_while(|step| step.position.runs_with_previous);
        let mut streams = later_streams.chain([&steps[first_stream]]);
        self.activity = Some(DriveActivity {
            run: id,
            step: first_stream as u32,
            label: format!("{name} (step {} of {})", first_stream + 1, steps.len()),
            measures_trims: streams.all(StepOutline::is_trim_workload),
            progress_permille: 0,
            step_elapsed: Duration::ZERO,
            sampled_since,
            stream_mb_per_s: BTreeMap::new(),
            recent_mb_per_s,
            recent_max_latencies_ns,
        });
    }

    fn record_sample(&mut self, run: RunId, row_id: RowId, sample: &Sample) {
        self.totals.add(&sample.tallies);
        if let Some(activity) = &mut self.activity
            && activity.run == run
        {
            activity.record_sample(row_id.step, sample);
        }
    }
}

impl DriveActivity {
    /// Returns how many of the drive's seconds pass in each real one, once that can be told.
    pub fn clock_speed(&self) -> Option<f64> {
        const MIN_WATCHED: Duration = Duration::from_secs(2);

        let (since, covered) = self.sampled_since?;
        let is_known = since.elapsed() >= MIN_WATCHED && !covered.is_zero();
        if is_known { Some(covered.div_duration_f64(since.elapsed())) } else { None }
    }

    /// Records a sample of the stream whose step index is `stream`.
    fn record_sample(&mut self, stream: u32, sample: &Sample) {
        let headline = sample.headline(self.measures_trims);
        self.progress_permille = sample.progress_permille;
        let advance = sample.end.saturating_sub(self.step_elapsed);
        self.step_elapsed += advance;
        match &mut self.sampled_since {
            Some((_, covered)) => *covered += advance,
            None => self.sampled_since = Some((Instant::now(), Duration::ZERO)),
        }
        push_bounded(
            &mut self.recent_max_latencies_ns,
            headline.latency_max_ns,
            MAX_LATENCY_SAMPLES,
        );

        // A very short sample has too few I/Os for a rate, so it counts only if the step has no
        // earlier sample. `end` is measured from the step's start, so it equals `length` only in
        // the first sample.
        let is_first_sample = sample.length == sample.end;
        if sample.length < MIN_SAMPLE_LENGTH && !is_first_sample {
            return;
        }
        if let Some(mb_per_s) = headline.mb_per_s(sample.length) {
            self.stream_mb_per_s.insert(stream, mb_per_s);
        }

        // Every stream has a sample each second, but the history needs one total for each second.
        // So only the last stream's sample adds a total.
        if self.stream_mb_per_s.keys().next_back() == Some(&stream) {
            push_bounded(
                &mut self.recent_mb_per_s,
                self.stream_mb_per_s.values().sum(),
                RECENT_SECONDS,
            );
        }
    }

    /// Returns the total throughput of the step's streams, or `None` if none has a rate yet.
    pub fn mb_per_s(&self) -> Option<f64> {
        if self.stream_mb_per_s.is_empty() {
            return None;
        }
        Some(self.stream_mb_per_s.values().sum())
    }

    /// Returns the latency of the slowest recent I/O, or `None` if there has been no recent I/O.
    pub fn max_latency_ns(&self) -> Option<u64> {
        let max_ns = *self.recent_max_latencies_ns.iter().max()?;
        if max_ns > 0 { Some(max_ns) } else { None }
    }
}

/// Appends `value`, and drops the oldest value if there would be more than `max_len`.
fn push_bounded<T>(recent: &mut VecDeque<T>, value: T, max_len: usize) {
    if recent.len() == max_len {
        recent.pop_front();
    }
    recent.push_back(value);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ssdrig_model::fixtures::{drive, wrote};
    use ssdrig_plan_compiler::fixtures::header;

    use super::*;

    /// Returns the statistics after drive `a` has written 36 MB in a step that has two streams.
    fn stats_after_two_streams() -> LiveStats {
        let plan = "step = [{ do = 'random-write', duration = '1h', \
                    stream = [{ name = 'a' }, { name = 'b' }] }]";
        let placed = Entry { part: 0, event: Event::Placed(vec![drive("a")]) };
        let run = Run::from_entries(header(plan, 1), [placed]);

        let stats = LiveStats::default();
        for (stream, second, mb) in [(0, 1, 10), (1, 1, 1), (0, 2, 20), (1, 2, 2), (1, 3, 3)] {
            let row_id = RowId { bay: 0, step: stream, attempt: 1 };
            let sample = Sample {
                end: Duration::from_secs(second),
                length: Duration::from_secs(1),
                tallies: wrote(mb).tallies,
                ..Sample::default()
            };
            stats.record_entries(&run, [&Entry { part: 0, event: Event::Sampled(row_id, sample) }]);
        }
        stats
    }

    fn drive_a(stats: &LiveStats) -> DriveStats {
        stats.lock()["rig1"].drives["a"].clone()
    }

    #[test]
    fn the_streams_of_a_step_add_up() {
        let stats = stats_after_two_streams();
        assert_eq!(drive_a(&stats).activity.unwrap().recent_mb_per_s, [10.0, 11.0, 22.0, 23.0]);
        assert_eq!(drive_a(&stats).totals.write.bytes, 36_000_000);
    }

    #[test]
    fn a_drive_of_an_offline_host_has_no_activity() {
        let stats = stats_after_two_streams();
        stats.mark_offline("rig1");
        assert!(drive_a(&stats).activity.is_none());
    }

    #[test]
    fn another_drive_with_the_same_name_starts_from_zero() {
        let stats = stats_after_two_streams();
        stats.set_drives("rig1", &[Drive { identity: "new".into(), ..drive("a") }], |_| {
            LastFindings::default()
        });
        assert_eq!(drive_a(&stats).totals.write.bytes, 0);
    }
}
