//! What each drive is doing and has done since this process began, for the dashboard and the metrics.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Cell, Entry, Event, Status};
use ssdrig_model::health::Health;
use ssdrig_model::ids::RunId;
use ssdrig_model::measurement::{ByDirection, Sample, Tally};
use ssdrig_model::run::Run;
use ssdrig_model::timeline::SLIVER;

/// How many of a drive's latest seconds are kept.
pub(crate) const RECENT_SECONDS: usize = 120;

/// Longer than the time between scrapes, so that none misses a slow I/O.
const SLOWEST_SAMPLES: usize = 60;

/// It has a lock, and no owner, because an exporter reads it from a thread of its own.
#[derive(Debug, Clone, Default)]
pub struct Vitals(Arc<Mutex<HashMap<String, HostVitals>>>);

#[derive(Debug, Default)]
pub(crate) struct HostVitals {
    pub backlog: Option<u64>,
    /// How far its clock is ahead of this one, if it is out by enough to matter.
    pub clock_skew_s: Option<i64>,
    pub drives: HashMap<String, Vital>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Vital {
    identity: String,
    pub counts: Counts,
    pub health: Option<Health>,
    pub work: Option<Work>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counts {
    pub simulated: bool,
    pub tallies: ByDirection<Tally>,
    pub failed_steps: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Work {
    pub run: RunId,
    /// Of a step's streams, the first.
    step: u32,
    pub label: String,
    /// In thousandths of the step.
    pub progress: u32,
    /// In MB/s: the latest of each stream, and their sum in each recent second.
    streams: BTreeMap<u32, f64>,
    pub rates: VecDeque<f64>,
    /// The slowest I/O of each recent sample.
    slowest_ns: VecDeque<u64>,
}

impl Vitals {
    pub(crate) fn lock(&self) -> MutexGuard<'_, HashMap<String, HostVitals>> {
        self.0.lock().expect("nothing panics with it")
    }

    /// A host has just these `drives` now. `health` says what is known of one that is new here.
    pub(crate) fn offer(
        &self,
        host: &str,
        drives: &[Drive],
        health: impl Fn(&Drive) -> Option<Health>,
    ) {
        let mut hosts = self.lock();
        let vitals = &mut hosts.entry(host.to_owned()).or_default().drives;
        vitals.retain(|name, vital| {
            drives.iter().any(|it| {
                (*name == it.name && vital.identity == it.identity) || *name == vital_name(it, true)
            })
        });
        for drive in drives {
            vitals
                .entry(drive.name.clone())
                .or_insert_with(|| Vital { health: health(drive), ..Vital::of(drive) });
        }
    }

    /// Nothing is known of what its drives are doing, until it is back.
    pub(crate) fn lose(&self, host: &str) {
        if let Some(vitals) = self.lock().get_mut(host) {
            (vitals.backlog, vitals.clock_skew_s) = (None, None);
            vitals.drives.values_mut().for_each(|vital| vital.work = None);
        }
    }

    pub(crate) fn health_of(&self, drive: &Drive) -> Option<Health> {
        self.lock().get(&drive.host)?.drives.get(&drive.name)?.health.clone()
    }

    /// That of a drive, or of the volume that it is the first member of.
    pub(crate) fn work_of(&self, drive: &Drive, is_volume: bool) -> Option<Work> {
        self.lock().get(&drive.host)?.drives.get(&vital_name(drive, is_volume))?.work.clone()
    }

    /// Takes in samples of steps that have begun here. `drive_of` gives each bay's [`vital_name`].
    pub(crate) fn take_samples<'a>(
        &self,
        host: &str,
        run: RunId,
        drive_of: impl Fn(u32) -> &'a str,
        samples: &[(Cell, Sample)],
    ) {
        let mut hosts = self.lock();
        let Some(vitals) = hosts.get_mut(host) else { return };
        for (cell, sample) in samples {
            if let Some(vital) = vitals.drives.get_mut(drive_of(cell.bay)) {
                vital.sampled(run, *cell, sample);
            }
        }
    }

    /// Each entry of `run` is to come here once, unless it is a sample that came to [`Self::take_samples`].
    pub fn take_in<'a>(&self, run: &Run, entries: impl IntoIterator<Item = &'a Entry>) {
        let mut hosts = self.lock();
        let is_striped = run.header.target.stripe_bytes.is_some();
        let mut with = |bay, is_volume: bool, change: &mut dyn FnMut(&mut Vital)| {
            let Some(drive) = run.drive_in(bay) else { return };
            let name = vital_name(drive, is_volume);
            change(
                hosts
                    .entry(drive.host.clone())
                    .or_default()
                    .drives
                    .entry(name)
                    .or_insert_with(|| Vital::of(drive)),
            );
        };
        for Entry { part, event } in entries.into_iter().filter(|entry| run.admits(entry)) {
            match event {
                Event::StepStarted(cell) => {
                    with(cell.bay, is_striped, &mut |it| _ = it.work_on(run, *cell))
                }
                Event::Sampled(cell, sample) => with(cell.bay, is_striped, &mut |it| {
                    it.work_on(run, *cell);
                    it.sampled(run.header.id, *cell, sample);
                }),
                Event::StepEnded(cell, result) => with(cell.bay, is_striped, &mut |it| {
                    it.counts.failed_steps += u64::from(result.status == Status::Failed);
                    it.work.iter_mut().for_each(|work| _ = work.streams.remove(&cell.step));
                }),
                Event::Examined(checkup) => {
                    with(checkup.bay, false, &mut |it| it.health = Some(checkup.health.clone()))
                }
                Event::Ended(_) => {
                    for bay in run.header.bays_of(*part).filter(|bay| !is_striped || *bay == 0) {
                        with(bay, is_striped, &mut |it| {
                            _ = it.work.take_if(|work| work.run == run.header.id)
                        });
                    }
                }
                _ => {}
            }
        }
    }
}

/// A volume goes by its first member, so that their number has a bound.
pub(crate) fn vital_name(drive: &Drive, is_volume: bool) -> String {
    if is_volume { format!("stripe:{}", drive.name) } else { drive.name.clone() }
}

impl Vital {
    fn of(drive: &Drive) -> Self {
        Self {
            identity: drive.identity.clone(),
            counts: Counts { simulated: drive.is_simulated(), ..Counts::default() },
            ..Self::default()
        }
    }

    fn work_on(&mut self, run: &Run, cell: Cell) -> &mut Work {
        let (id, steps) = (run.header.id, &run.header.outline.steps);
        let step = steps[..=cell.step as usize].iter().rposition(|it| !it.place.joins).unwrap_or(0);
        let work = match self.work.take().filter(|work| work.run == id) {
            Some(work) if work.step == step as u32 => work,
            earlier => {
                let (rates, slowest_ns) =
                    earlier.map(|it| (it.rates, it.slowest_ns)).unwrap_or_default();
                let label =
                    format!("{} (step {} of {})", steps[step].label(), step + 1, steps.len());
                Work {
                    run: id,
                    step: step as u32,
                    label,
                    progress: 0,
                    streams: BTreeMap::new(),
                    rates,
                    slowest_ns,
                }
            }
        };
        self.work.insert(work)
    }

    fn sampled(&mut self, run: RunId, cell: Cell, sample: &Sample) {
        self.counts.tallies.add(&sample.tallies);
        let both = sample.tallies.transfers();
        let Some(work) = self.work.as_mut().filter(|work| work.run == run) else { return };
        work.progress = sample.progress;
        push(&mut work.slowest_ns, both.latency_max_ns, SLOWEST_SAMPLES);
        let is_fair = sample.length >= SLIVER || sample.length == sample.end;
        work.streams
            .extend(both.mb_per_s(sample.length).filter(|_| is_fair).map(|rate| (cell.step, rate)));
        if is_fair && work.streams.keys().next_back() == Some(&cell.step) {
            push(&mut work.rates, work.streams.values().sum(), RECENT_SECONDS);
        }
    }
}

impl Work {
    /// `None` until its step has one.
    pub fn rate(&self) -> Option<f64> {
        self.streams.values().copied().reduce(|sum, rate| sum + rate)
    }

    pub fn slowest_ns(&self) -> Option<u64> {
        self.slowest_ns.iter().copied().max().filter(|ns| *ns > 0)
    }
}

fn push<T>(recent: &mut VecDeque<T>, value: T, most: usize) {
    if recent.len() == most {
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

    #[test]
    fn the_streams_of_a_step_add_up_and_another_drive_of_the_name_starts_afresh() {
        let plan = "step = [{ do = 'random-write', duration = '1h', stream = [{ name = 'a' }, { name = 'b' }] }]";
        let run = Run::replay(
            header(plan, 1),
            [Entry { part: 0, event: Event::Placed(vec![drive("a")]) }],
        );
        let vitals = Vitals::default();
        for (step, second, mb) in [(0, 1, 10), (1, 1, 1), (0, 2, 20), (1, 2, 2), (1, 3, 3)] {
            let sample = Sample {
                end: Duration::from_secs(second),
                length: Duration::from_secs(1),
                tallies: wrote(mb).tallies,
                ..Sample::default()
            };
            vitals.take_in(
                &run,
                [&Entry {
                    part: 0,
                    event: Event::Sampled(Cell { bay: 0, step, attempt: 1 }, sample),
                }],
            );
        }
        let vital = || vitals.lock()["rig1"].drives["a"].clone();
        assert_eq!(
            (Vec::from(vital().work.unwrap().rates), vital().counts.tallies.write.bytes),
            (vec![10.0, 11.0, 22.0, 23.0], 36_000_000)
        );
        vitals.lose("rig1");
        assert!(vital().work.is_none());
        vitals.offer("rig1", &[Drive { identity: "new".into(), ..drive("a") }], |_| None);
        assert_eq!(vital().counts.tallies.write.bytes, 0);
    }
}
