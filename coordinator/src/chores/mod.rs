//! What the coordinator does by the clock. Each chore has a thread, so a slow one holds no other up.

mod backups;

use std::io;
use std::time::{Duration, Instant, SystemTime};

use ssdrig_model::text::counted;
use ssdrig_model::units;

use crate::Error;
use crate::config::Config;
use crate::metrics::Gauges;
use crate::owner::Command;
use crate::service::Lab;

const TICK: Duration = Duration::from_millis(500);
const METRICS_INTERVAL: Duration = Duration::from_secs(2);
const RETENTION_INTERVAL: Duration = Duration::from_secs(3600);

/// Every bay's samples are filed this often, or once there are this many bytes of them in memory.
/// A bay that has this many samples is filed at once.
const FILING_INTERVAL: Duration = Duration::from_secs(60);
const MAX_UNFILED_BYTES: usize = 96 << 20;
const MAX_UNFILED_SAMPLES: u64 = 4096;

/// A scrub rests as long as it works. The next begins this many times its length later, within these bounds.
const SCRUB_SPACING: u32 = 50;
const LEAST_SCRUB_INTERVAL: Duration = Duration::from_secs(30);
const MOST_SCRUB_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// Retention asks before it deletes more than this share of all the runs.
const MOST_PRUNED_UNASKED: f64 = 0.8;

pub(crate) fn start(lab: &Lab, config: Config) -> io::Result<()> {
    let Config { webhook, keep_runs, backup, .. } = config;
    // The fleet looks at its deadlines, and at the disk, whenever it is asked anything.
    repeat(lab, "the fleet", TICK, |lab| lab.owner()?.ask(Command::Tick))?;
    let gauges = Gauges::new();
    repeat(lab, "the metrics", METRICS_INTERVAL, move |lab| gauges.observe(lab))?;
    repeat(lab, "the drives' histories", TICK, |lab| Ok(lab.store.visit_ended_runs()?))?;
    repeat(lab, "campaigns", TICK, Lab::begin_due_nights)?;
    repeat(lab, "nights", TICK, Lab::end_finished_nights)?;
    repeat(lab, "the webhook", TICK, move |lab| lab.announce_nights(webhook.as_deref()))?;
    let mut all_filed = Instant::now();
    repeat(lab, "the samples' files", TICK, move |lab| file_samples(lab, &mut all_filed))?;
    repeat(lab, "the scrub", LEAST_SCRUB_INTERVAL, scrub)?;
    if let Some(age) = keep_runs {
        repeat(lab, "retention", RETENTION_INTERVAL, move |lab| prune(lab, age))?;
    }
    if let Some(settings) = backup {
        let mut backups = backups::Backups::new(settings);
        repeat(lab, "the scheduled backup", TICK, move |lab| backups.take_if_due(lab))?;
    }
    Ok(())
}

/// Does `chore` with an `interval` after each time, until the coordinator stops.
fn repeat(
    lab: &Lab,
    what: &'static str,
    interval: Duration,
    mut chore: impl FnMut(&Lab) -> Result<(), Error> + Send + 'static,
) -> io::Result<()> {
    let (lab, mut last_error) = (lab.clone(), None);
    let work = move || {
        loop {
            let error = chore(&lab).err();
            match &error {
                Some(Error::Stopping) => return,
                Some(new) if error != last_error => {
                    tracing::error!(error = %new, chore = what, "a background task has failed")
                }
                _ => {}
            }
            last_error = error;
            std::thread::sleep(interval);
        }
    };
    std::thread::Builder::new().name("chore".into()).spawn(work).map(drop)
}

fn file_samples(lab: &Lab, all_filed: &mut Instant) -> Result<(), Error> {
    let store = &lab.store;
    // The log has them, and a file that could not be written would stop the coordinator.
    if !store.room()?.takes_results() {
        return Ok(());
    }
    if all_filed.elapsed() < FILING_INTERVAL && store.unfiled_bytes()? < MAX_UNFILED_BYTES {
        return Ok(store.file_samples(MAX_UNFILED_SAMPLES)?);
    }
    *all_filed = Instant::now();
    store.file_samples(0)?;
    Ok(store.trim_log()?)
}

fn scrub(lab: &Lab) -> Result<(), Error> {
    let (known, began, mut resumed) = (lab.store.known_damage(), Instant::now(), Instant::now());
    let rest = || {
        std::thread::sleep(resumed.elapsed());
        resumed = Instant::now();
    };
    for damage in lab.store.check(rest)?.damage {
        if !known.contains(&damage) {
            tracing::error!(%damage, "the store is damaged; `ssdrig store repair` saves all that is sound");
        }
    }
    let interval = (began.elapsed() * SCRUB_SPACING).min(MOST_SCRUB_INTERVAL);
    std::thread::sleep(interval.saturating_sub(LEAST_SCRUB_INTERVAL));
    Ok(())
}

/// A clock that has jumped ahead makes every run look old, so it stops short of deleting nearly all.
fn prune(lab: &Lab, age: Duration) -> Result<(), Error> {
    let (store, live) = (&lab.store, lab.live()?);
    let before = SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
    let old = store.count_prunable(before)?;
    let all = store.count_runs(ssdrig_model::ids::RunId(u64::MAX), usize::MAX)?;
    if old as f64 <= all as f64 * MOST_PRUNED_UNASKED {
        live.upkeep().retention_question = None;
        return Ok(store.prune("keep_runs", before).map(drop)?);
    }
    let question = format!(
        "`keep_runs` would delete {old} of the lab's {}, and has stopped. If this machine's clock is right, \
         confirm that with `ssdrig prune --older-than {}`",
        counted(all, "run"),
        units::duration(age)
    );
    tracing::error!("{question}");
    live.upkeep().retention_question = Some(question);
    Ok(())
}
