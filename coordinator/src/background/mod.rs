//! The coordinator's periodic background tasks. Each has its own thread, so that a slow one delays
//! no other.

mod backups;

use std::io;
use std::time::{Duration, Instant, SystemTime};

use ssdrig_model::ids::RunId;
use ssdrig_model::text::counted;
use ssdrig_model::units;

use self::backups::BackupScheduler;
use crate::Error;
use crate::config::LabConfig;
use crate::metrics::Gauges;
use crate::owner::Command;
use crate::service::Lab;

/// Most tasks look for work at this interval.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const METRICS_INTERVAL: Duration = Duration::from_secs(2);
const RETENTION_INTERVAL: Duration = Duration::from_secs(3600);

/// The buffered samples of every bay (a drive's position in a run) are flushed to the bay's file at
/// this interval.
const FLUSH_INTERVAL: Duration = Duration::from_secs(60);

/// Every bay is flushed early if the buffered samples take this much memory in all.
const MAX_BUFFERED_BYTES: usize = 96 << 20;

/// A single bay is flushed early if it has this many buffered samples.
const MAX_BUFFERED_SAMPLES_PER_BAY: u64 = 4096;

/// A scrub reads all the stored data to find damage. The wait after a scrub is this many times as
/// long as the scrub took, within the two limits that follow.
const SCRUB_WAIT_FACTOR: u32 = 50;
const MIN_SCRUB_WAIT: Duration = Duration::from_secs(30);
const MAX_SCRUB_WAIT: Duration = Duration::from_secs(24 * 3600);

/// Retention (the automatic deletion of old runs) stops, and asks the user to confirm, if it would
/// delete more than this share of all the runs.
const MAX_PRUNED_SHARE: f64 = 0.8;

/// Starts every background task. They run until the coordinator stops.
pub(crate) fn start(lab: &Lab, config: LabConfig) -> io::Result<()> {
    let LabConfig { webhook, keep_runs, backup, .. } = config;

    // Runs' deadlines and the disk's free space are checked only after a command. An idle lab gets
    // no commands, so this task sends an empty command to trigger those checks.
    spawn_task(lab, "the fleet", POLL_INTERVAL, |lab| lab.owner()?.request(Command::Tick))?;
    let gauges = Gauges::new();
    spawn_task(lab, "the metrics", METRICS_INTERVAL, move |lab| gauges.observe(lab))?;
    spawn_task(lab, "the drives' histories", POLL_INTERVAL, |lab| {
        Ok(lab.store.update_drive_histories()?)
    })?;

    spawn_task(lab, "campaigns", POLL_INTERVAL, Lab::begin_due_nights)?;
    spawn_task(lab, "nights", POLL_INTERVAL, Lab::end_finished_nights)?;
    spawn_task(lab, "the webhook", POLL_INTERVAL, move |lab| {
        lab.post_night_summaries(webhook.as_deref())
    })?;

    let mut last_full_flush = Instant::now();
    spawn_task(lab, "the samples' files", POLL_INTERVAL, move |lab| {
        flush_if_due(lab, &mut last_full_flush)
    })?;
    spawn_task(lab, "the scrub", MIN_SCRUB_WAIT, scrub)?;
    if let Some(max_age) = keep_runs {
        spawn_task(lab, "retention", RETENTION_INTERVAL, move |lab| prune_old_runs(lab, max_age))?;
    }
    if let Some(settings) = backup {
        let mut scheduler = BackupScheduler::new(settings);
        spawn_task(lab, "the scheduled backup", POLL_INTERVAL, move |lab| {
            scheduler.back_up_if_due(lab)
        })?;
    }
    Ok(())
}

/// Starts a thread that calls `task` again and again, sleeping for `interval` after each call,
/// until the coordinator stops. `name` identifies the task in the log.
fn spawn_task(
    lab: &Lab,
    name: &'static str,
    interval: Duration,
    mut task: impl FnMut(&Lab) -> Result<(), Error> + Send + 'static,
) -> io::Result<()> {
    let lab = lab.clone();
    std::thread::Builder::new().name("background".into()).spawn(move || {
        let mut last_error = None;
        loop {
            match task(&lab) {
                Ok(()) => last_error = None,
                Err(Error::Stopping) => return,
                Err(error) => {
                    // A task that keeps failing in the same way is logged only once.
                    if last_error.as_ref() != Some(&error) {
                        tracing::error!(%error, chore = name, "a background task has failed");
                    }
                    last_error = Some(error);
                }
            }
            std::thread::sleep(interval);
        }
    })?;
    Ok(())
}

/// Flushes the buffered samples that are due. After a flush of every bay, this function also
/// compacts the write-ahead log.
fn flush_if_due(lab: &Lab, last_full_flush: &mut Instant) -> Result<(), Error> {
    let store = &lab.store;
    // On a nearly full disk the samples are safer left in the write-ahead log, because a failed
    // flush would stop the coordinator.
    if !store.disk_space()?.has_room_for_results() {
        return Ok(());
    }

    let is_full_flush_due = last_full_flush.elapsed() >= FLUSH_INTERVAL
        || store.buffered_sample_bytes()? >= MAX_BUFFERED_BYTES;
    if is_full_flush_due {
        *last_full_flush = Instant::now();
        store.flush_samples(0)?;
        store.trim_log()?;
    } else {
        store.flush_samples(MAX_BUFFERED_SAMPLES_PER_BAY)?;
    }
    Ok(())
}

/// Reads the whole store once, logs any new damage, and then waits until the next scrub is near.
fn scrub(lab: &Lab) -> Result<(), Error> {
    let known_damage = lab.store.known_damage();
    let began = Instant::now();

    // The scrub pauses for as long as it has worked, so that it is busy only half of the time.
    let mut working_since = Instant::now();
    let pause = || {
        std::thread::sleep(working_since.elapsed());
        working_since = Instant::now();
    };
    for damage in lab.store.check(pause)?.damage {
        if !known_damage.contains(&damage) {
            tracing::error!(
                %damage,
                "the store is damaged; run `ssdrig store repair` to save all intact data"
            );
        }
    }

    // `spawn_task` sleeps for `MIN_SCRUB_WAIT` after this function returns, so that much is
    // subtracted here.
    let wait = (began.elapsed() * SCRUB_WAIT_FACTOR).min(MAX_SCRUB_WAIT);
    std::thread::sleep(wait.saturating_sub(MIN_SCRUB_WAIT));
    Ok(())
}

/// Deletes the runs that ended over `max_age` ago, unless that is nearly all of them. The exception
/// exists because a clock that has jumped ahead makes every run look old.
fn prune_old_runs(lab: &Lab, max_age: Duration) -> Result<(), Error> {
    let store = &lab.store;
    let live = lab.coordinator()?;
    let cutoff = SystemTime::now().checked_sub(max_age).unwrap_or(SystemTime::UNIX_EPOCH);
    let old_runs = store.count_prunable(cutoff)?;
    let all_runs = store.count_runs(RunId(u64::MAX), usize::MAX)?;

    if old_runs as f64 <= all_runs as f64 * MAX_PRUNED_SHARE {
        live.maintenance().retention_warning = None;
        store.prune("keep_runs", cutoff)?;
        return Ok(());
    }

    let question = format!(
        "`keep_runs` would delete {old_runs} of the lab's {}, and has stopped. If this machine's \
         clock is right, confirm that with `ssdrig prune --older-than {}`",
        counted(all_runs, "run"),
        units::format_duration(max_age)
    );
    tracing::error!("{question}");
    live.maintenance().retention_warning = Some(question);
    Ok(())
}
