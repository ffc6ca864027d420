//! The workers of one bay in one step. Those of one stream have their samples and reports added up.

use std::collections::{BTreeMap, VecDeque};

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::Sample;
use ssdrig_model::profile::Profile;
use ssdrig_model::task::Task;

use crate::engine::{End, JobResult, WorkerSample};

/// One worker of one of the plan's steps. Streams are steps that run at the same time.
#[derive(Debug, Clone, Copy)]
pub(super) struct Seat {
    pub step: u32,
    pub worker: usize,
}

#[derive(Debug)]
pub(super) struct Crew {
    teams: BTreeMap<u32, Team>,
    /// Why the rest must stop, if one of them has ended early.
    pub halt: Option<Halt>,
}

#[derive(Debug, Default)]
struct Team {
    /// How many samples each worker has given, or `usize::MAX` once it has finished.
    given: Vec<usize>,
    /// The samples that some worker has yet to add to, and how many came before them.
    open: VecDeque<WorkerSample>,
    closed: usize,
    profile: Option<Profile>,
    report: Option<JobResult>,
}

impl Crew {
    pub fn new<'a>(tasks: impl Iterator<Item = (u32, &'a Task)>) -> Self {
        let team = |task: &Task| Team {
            given: vec![0; task.workers()],
            profile: task.profiled.then(Profile::default),
            ..Team::default()
        };
        Self { teams: tasks.map(|(step, task)| (step, team(task))).collect(), halt: None }
    }

    /// Hands `pass_on` each sample that is now whole.
    pub fn sampled(&mut self, seat: Seat, sample: WorkerSample, pass_on: impl FnMut(Sample)) {
        let team = self.team(seat);
        match team.open.get_mut(team.given[seat.worker] - team.closed) {
            Some(sum) => sum.add(&sample),
            None => team.open.push_back(sample),
        }
        team.given[seat.worker] += 1;
        team.close(pass_on);
    }

    /// Returns its stream's whole report, once that has its last worker's.
    pub fn finished(
        &mut self,
        seat: Seat,
        report: JobResult,
        pass_on: impl FnMut(Sample),
    ) -> Option<JobResult> {
        self.halt = self.halt.take().or_else(|| match &report.end {
            End::Done => None,
            End::Stopped(halt) => Some(halt.clone()),
            End::Failed(note) => Some(Halt::new(Outcome::DriveFailed, &note.text)),
        });
        let team = self.team(seat);
        match &mut team.report {
            Some(so_far) => so_far.merge(report),
            None => team.report = Some(report),
        }
        team.given[seat.worker] = usize::MAX;
        team.close(pass_on);
        let mut whole =
            team.report.take_if(|_| team.given.iter().all(|given| *given == usize::MAX))?;
        whole.measurement.profile = team.profile.take();
        Some(whole)
    }

    fn team(&mut self, seat: Seat) -> &mut Team {
        self.teams.get_mut(&seat.step).expect("each seat is in a team")
    }
}

impl Team {
    fn close(&mut self, mut pass_on: impl FnMut(Sample)) {
        let whole =
            self.given.iter().fold(self.open.len(), |least, given| least.min(given - self.closed));
        self.closed += whole;
        for sample in self.open.drain(..whole).map(WorkerSample::with_percentiles) {
            self.profile.iter_mut().for_each(|profile| profile.add(&sample));
            pass_on(sample);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ssdrig_model::fixtures::{drive, wrote};
    use ssdrig_model::note::Note;
    use ssdrig_model::task::fit;
    use ssdrig_plan_compiler::fixtures::plan;

    use super::*;

    #[test]
    fn a_samples_percentiles_are_those_of_all_its_workers_ios() {
        let tasks = fit(&plan("step = [{ do = 'fill', workers = 2 }]"), &drive("a"), 0, 1).unwrap();
        let (mut crew, mut whole) = (Crew::new((0..).zip(&tasks)), Vec::new());
        for (worker, latency_ns, ios) in [(0, 100, 995), (1, 9000, 5)] {
            let mut share = WorkerSample::default();
            share.sample.tallies.write.ios = ios;
            share.sample.tallies.write.latency_max_ns = latency_ns;
            share.histograms.write.extend([(latency_ns, ios)]);
            crew.sampled(Seat { step: 0, worker }, share, |sample| whole.push(sample));
        }
        let write = whole[0].percentiles.write.unwrap();
        assert_eq!([write.p50_ns, write.p99_ns, write.p99_9_ns], [100, 100, 9000]);
        assert_eq!(whole[0].percentiles.read, None);
    }

    #[test]
    fn a_second_is_passed_on_once_every_worker_that_is_still_going_has_added_to_it() {
        let tasks = fit(&plan("step = [{ do = 'fill', workers = 2 }]"), &drive("a"), 0, 1).unwrap();
        let (mut crew, mut whole) = (Crew::new((0..).zip(&tasks)), Vec::new());
        let seat = |worker| Seat { step: 0, worker };
        let sample = |mb| WorkerSample {
            sample: Sample { tallies: wrote(mb).tallies, ..Sample::default() },
            ..WorkerSample::default()
        };
        let report = |end, began_ns| JobResult {
            end,
            measurement: wrote(1),
            began_ns,
            ended_ns: 0,
            culprits: vec![],
        };
        for (worker, mb) in [(0, 1), (0, 2), (0, 4), (1, 10)] {
            crew.sampled(seat(worker), sample(mb), |it| {
                whole.push(it.tallies.write.bytes / 1_000_000)
            });
        }
        assert_eq!((&whole[..], &crew.halt), (&[11][..], &None));

        let failed = End::Failed(Note::io_error("x"));
        assert!(
            crew.finished(seat(1), report(failed.clone(), 500), |it| whole
                .push(it.tallies.write.bytes / 1_000_000))
                .is_none()
        );
        assert_eq!(whole, [11, 2, 4]);
        let merged = crew
            .finished(seat(0), report(End::Stopped(crew.halt.clone().unwrap()), 0), |_| {})
            .unwrap();
        assert_eq!((merged.end, merged.measurement.tallies.write.ios), (failed, 20_000));
        assert_eq!(merged.measurement.elapsed, Duration::new(1, 500));
    }
}
