//! Lays fio's jobs out as a run, with a drive for each device and a step for each row.
//!
//! | In fio's output | In the run |
//! |---|---|
//! | a job's name | the step's name |
//! | its load, and any option that alone sets it apart from a namesake | the step's point |
//! | the copies that `numjobs` makes | streams |
//! | the same job with the same options, run again | repeats |

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::drive::{Drive, Isolation, Medium};
use ssdrig_model::event::{Ending, Entry, Event, Outcome, RowId, StepStatus};
use ssdrig_model::header::Header;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::measurement::FioJob;
use ssdrig_model::plan::{
    Coordinate, DriveCount, OnInterrupt, Plan, PlanSource, Point, StepOutline, StepPosition,
};
use ssdrig_model::selector::Selector;
use ssdrig_model::text::printable;

use super::jobs::{Job, Target};
use super::load::coordinate;

/// The name that stands in for a plan's.
const PLAN_NAME: &str = "fio-results";

/// The host of a drive, unless `--client` recorded one.
const UNKNOWN_HOST: &str = "fio";

/// The options that do not change what a job measures, and so may differ between its repeats.
const INCIDENTAL_OPTIONS: [&str; 11] = [
    "name",
    "description",
    "stonewall",
    "new_group",
    "randseed",
    "write_bw_log",
    "write_iops_log",
    "write_lat_log",
    "write_hist_log",
    "write_iolog",
    "output",
];

/// Namesakes that differ in more options than this are told apart by their numbers.
const MAX_DISTINGUISHING_OPTIONS: usize = 3;

/// A job, with its place in the run.
struct PlacedJob {
    job: Job,
    bay: u32,
    repeat: Option<u32>,
}

pub(super) fn build_run(
    jobs: Vec<Job>,
    drive_name: Option<&str>,
    key: RunKey,
    now: SystemTime,
) -> (Header, Vec<Entry>) {
    let mut addresses = IndexSet::new();
    let mut placed = Vec::new();
    for job in jobs {
        let (bay, _) = addresses.insert_full(host_and_name(&job.target, drive_name));
        placed.push(PlacedJob { job, bay: bay as u32, repeat: None });
    }
    tell_namesakes_apart(&mut placed);

    let mut entries = Vec::new();
    let mut endings = Vec::new();
    for (part, (host, name)) in (0..).zip(addresses) {
        entries.push(Entry { part, event: Event::Placed(vec![drive(host, name)]) });
        entries.push(Entry { part, event: Event::Started(now) });
        endings.push(Ending { at: now, outcome: Outcome::Passed, reason: None });
    }
    let mut header = empty_header(key, now, endings.len() as u32);

    let steps = &mut header.outline.steps;
    for PlacedJob { mut job, bay, repeat } in placed {
        let rows = std::mem::take(&mut job.rows);
        let has_streams = rows.len() > 1;
        for (copy, result) in (1..).zip(rows) {
            if result.status != StepStatus::Done {
                let ending = &mut endings[bay as usize];
                ending.outcome = Outcome::Unproven;
                let reason = format!("fio did not complete the job `{}`", printable(&job.name));
                ending.reason.get_or_insert(reason);
            }
            let row_id = RowId { bay, step: steps.len() as u32, attempt: 1 };
            entries.push(Entry { part: bay, event: Event::StepStarted(row_id) });
            entries.push(Entry { part: bay, event: Event::StepEnded(row_id, Box::new(result)) });

            let stream = if has_streams { Some(format!("{copy}")) } else { None };
            let position =
                StepPosition { repeat, round: None, stream, runs_with_previous: copy > 1 };
            steps.push(step_outline(&job, position));
        }
    }
    for (part, ending) in (0..).zip(endings) {
        entries.push(Entry { part, event: Event::Ended(ending) });
    }
    (header, entries)
}

fn host_and_name(target: &Target, drive_name: Option<&str>) -> (String, String) {
    let (host, name) = match target {
        Target::AllClients => (Some("all-clients"), drive_name.unwrap_or("total")),
        Target::Drive { host, device } => {
            (host.as_deref(), drive_name.or(device.as_deref()).unwrap_or("unnamed"))
        }
    };
    (host.unwrap_or(UNKNOWN_HOST).to_owned(), name.to_owned())
}

/// Makes a drive of which nothing but the name is known. Reports show none of its other fields.
fn drive(host: String, name: String) -> Drive {
    let identity = format!("imported:{host}/{name}");
    Drive { identity, ..Drive::named(host, name, Medium::Imported) }
}

fn empty_header(key: RunKey, now: SystemTime, bays: u32) -> Header {
    let plan = Plan {
        name: PLAN_NAME.to_owned(),
        description: None,
        target: ssdrig_model::plan::Target {
            select: Selector::default(),
            count: DriveCount::Exactly(bays),
            isolate: Isolation::Drive,
            together: false,
            stripe_bytes: None,
            retries: 0,
            on_interrupt: OnInterrupt::Retry,
            is_verifiable: false,
            barrier_timeout: Duration::ZERO,
            only_reads: false,
        },
        steps: Vec::new(),
        reports: Vec::new(),
        gates: Vec::new(),
        checks_earlier_run: false,
    };
    // The store renumbers a run whose number it has not yet given out.
    let unassigned = RunId(u64::MAX);
    Header::new(unassigned, key, now, PlanSource::new(PLAN_NAME, ""), &plan, bays)
}

fn step_outline(job: &Job, position: StepPosition) -> StepOutline {
    let load = &job.load;
    StepOutline {
        name: job.name.clone(),
        kind_name: load.kind_name.to_owned(),
        point: load.point.clone(),
        position,
        rounds: None,
        summary: format!("{} {}", load.kind_name, load.point.without("do")).trim_end().to_owned(),
        fingerprint: None,
        is_sequential_over_drive: false,
        cuts_power: false,
        workload: load.workload,
    }
}

/// Deals with the jobs of one drive that have the same name and point. Reports would average them,
/// which is right only if they are repeats.
fn tell_namesakes_apart(placed: &mut [PlacedJob]) {
    for mut namesakes in group_namesakes(placed) {
        let differing = differing_options(&namesakes);
        let is_known = namesakes.iter().all(|placed| !placed.job.options.is_empty());
        let are_numbered = !is_known || differing.len() > MAX_DISTINGUISHING_OPTIONS;
        for (number, PlacedJob { job, .. }) in (1..).zip(namesakes.iter_mut().map(|p| &mut **p)) {
            let mut coordinates = Vec::new();
            for name in &differing {
                coordinates.push(coordinate(name, job.setting(name).unwrap_or("default")));
            }
            // Two long values may be the same as far as a coordinate shows them.
            if are_numbered || coordinates.iter().any(|shown| shown.text.ends_with('…')) {
                coordinates = vec![Coordinate::text("job", number)];
            }
            job.load.point.0.splice(..0, coordinates);
        }
    }

    for repeats in group_namesakes(placed) {
        for (repeat, placed) in (1..).zip(repeats) {
            placed.repeat = Some(repeat);
        }
    }
}

/// Returns each set of two or more jobs that have the same drive, name and point.
fn group_namesakes(placed: &mut [PlacedJob]) -> Vec<Vec<&mut PlacedJob>> {
    let mut groups = BTreeMap::<(u32, String, Point, usize), Vec<_>>::new();
    for placed in placed {
        let job = &placed.job;
        let key = (placed.bay, job.name.clone(), job.load.point.clone(), job.rows.len());
        groups.entry(key).or_default().push(placed);
    }
    groups.into_values().filter(|group| group.len() > 1).collect()
}

/// Returns the names of the settings in which the `namesakes` are not all alike.
fn differing_options(namesakes: &[&mut PlacedJob]) -> Vec<String> {
    let mut values_by_name = IndexMap::<&str, Vec<&str>>::new();
    for placed in namesakes {
        for (name, value) in placed.job.settings() {
            values_by_name.entry(name).or_default().push(value);
        }
    }
    values_by_name.retain(|name, values| {
        let is_alike = values.len() == namesakes.len() && values.iter().all(|v| *v == values[0]);
        !is_alike && !INCIDENTAL_OPTIONS.contains(name)
    });
    values_by_name.into_keys().map(str::to_owned).collect()
}

impl Job {
    /// Returns the job's options, and fio's version under the name `fio`.
    fn settings(&self) -> impl Iterator<Item = (&str, &str)> {
        let fio: Option<&FioJob> =
            self.rows[0].measurement.as_ref().and_then(|measured| measured.fio.as_deref());
        let version = fio.and_then(|fio| fio.version.as_deref());
        self.options.iter().chain(version.map(|version| ("fio", version)))
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.settings().find(|(known, _)| *known == name).map(|(_, value)| value)
    }
}
