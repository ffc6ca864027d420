//! Merges the samples and results of the workers on one bay (one drive or striped volume of a run).
//! Each stream (one of the workloads that a step runs at once) then has one time series of samples
//! and one result.

use std::collections::{BTreeMap, VecDeque};

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::Sample;
use ssdrig_model::measurement::profile::Profile;
use ssdrig_model::task::{Task, TaskAction};

use crate::engine::{JobEnd, JobResult, WorkerSample};

/// Identifies one worker of a bay.
#[derive(Debug, Clone, Copy)]
pub(super) struct WorkerId {
    /// The number of the worker's step. Each stream has a step number of its own.
    pub step: u32,
    /// The worker's index among the workers of that step.
    pub index: usize,
}

/// Merges what all the workers of one bay measure in one step.
///
/// For each worker, call [`add_sample`](Self::add_sample) with its samples in order, and then
/// [`add_result`](Self::add_result) once. One worker may be any number of samples ahead of another.
/// A merged sample is passed on as soon as every worker of its stream has either added to it or
/// finished.
#[derive(Debug)]
pub(super) struct WorkerMerger {
    /// The merger of each stream, by its step number.
    streams: BTreeMap<u32, StreamMerger>,
    /// Why the other workers must stop, once one worker has ended early.
    pub halt: Option<Halt>,
}

/// Merges what the workers of one stream measure.
#[derive(Debug)]
struct StreamMerger {
    /// How many samples each worker has added, or `None` once the worker has finished.
    sample_counts: Vec<Option<usize>>,
    /// The samples that some worker has yet to add to, oldest first.
    incomplete: VecDeque<WorkerSample>,
    /// How many samples were complete, and have been passed on.
    complete_count: usize,
    /// The stream's rate over time, if a report needs it to find where the rate fell off a cliff.
    profile: Option<Profile>,
    measures_trims: bool,
    /// The merged result of the workers that have finished.
    result: Option<JobResult>,
}

impl WorkerMerger {
    /// Makes a merger for the workers of `tasks`, each of which comes with its step number.
    pub fn new<'a>(tasks: impl Iterator<Item = (u32, &'a Task)>) -> Self {
        let streams = tasks.map(|(step, task)| (step, StreamMerger::new(task))).collect();
        Self { streams, halt: None }
    }

    /// Adds a worker's next sample, and calls `on_sample` with each sample that is now complete.
    pub fn add_sample(
        &mut self,
        worker: WorkerId,
        sample: WorkerSample,
        on_sample: impl FnMut(Sample),
    ) {
        let stream = self.stream_of(worker);
        let count = stream.sample_counts[worker.index].expect("the worker has not finished");
        match stream.incomplete.get_mut(count - stream.complete_count) {
            Some(sum) => sum.add(&sample),
            None => stream.incomplete.push_back(sample),
        }
        stream.sample_counts[worker.index] = Some(count + 1);
        stream.pass_on_complete_samples(on_sample);
    }

    /// Adds a worker's result, and calls `on_sample` with each sample that is now complete. Returns
    /// the stream's merged result if this worker was the last of the stream to finish.
    pub fn add_result(
        &mut self,
        worker: WorkerId,
        result: JobResult,
        on_sample: impl FnMut(Sample),
    ) -> Option<JobResult> {
        if self.halt.is_none() {
            self.halt = match &result.end {
                JobEnd::Done => None,
                JobEnd::Stopped(halt) => Some(halt.clone()),
                JobEnd::DriveFailed(note) => Some(Halt::new(Outcome::DriveFailed, &note.text)),
            };
        }

        let stream = self.stream_of(worker);
        match &mut stream.result {
            Some(so_far) => so_far.merge(result),
            None => stream.result = Some(result),
        }
        stream.sample_counts[worker.index] = None;
        stream.pass_on_complete_samples(on_sample);

        let is_any_worker_running = stream.sample_counts.iter().any(Option::is_some);
        if is_any_worker_running {
            return None;
        }
        let mut merged = stream.result.take()?;
        merged.measurement.profile = stream.profile.take();
        Some(merged)
    }

    fn stream_of(&mut self, worker: WorkerId) -> &mut StreamMerger {
        self.streams.get_mut(&worker.step).expect("each worker belongs to a stream")
    }
}

impl StreamMerger {
    fn new(task: &Task) -> Self {
        Self {
            sample_counts: vec![Some(0); task.workers()],
            incomplete: VecDeque::new(),
            complete_count: 0,
            profile: if task.needs_profile { Some(Profile::default()) } else { None },
            measures_trims: matches!(&task.action, TaskAction::Transfer(load) if load.only_trims()),
            result: None,
        }
    }

    /// Calls `on_sample` with each sample that no running worker has yet to add to.
    fn pass_on_complete_samples(&mut self, mut on_sample: impl FnMut(Sample)) {
        let newly_complete = match self.sample_counts.iter().flatten().min() {
            Some(slowest_count) => slowest_count - self.complete_count,
            None => self.incomplete.len(),
        };
        self.complete_count += newly_complete;

        for merged in self.incomplete.drain(..newly_complete) {
            let sample = merged.with_percentiles();
            if let Some(profile) = &mut self.profile {
                profile.add(&sample, self.measures_trims);
            }
            on_sample(sample);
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

    fn merger_of_two_workers() -> WorkerMerger {
        let tasks = fit(&plan("step = [{ do = 'fill', workers = 2 }]"), &drive("a"), 0, 1).unwrap();
        WorkerMerger::new((0..).zip(&tasks))
    }

    fn worker(index: usize) -> WorkerId {
        WorkerId { step: 0, index }
    }

    #[test]
    fn a_samples_percentiles_are_those_of_all_its_workers_ios() {
        let mut merger = merger_of_two_workers();
        let mut merged = Vec::new();
        for (index, latency_ns, ios) in [(0, 100, 995), (1, 9000, 5)] {
            let mut share = WorkerSample::default();
            share.sample.tallies.write.ios = ios;
            share.sample.tallies.write.latency_max_ns = latency_ns;
            share.histograms.write.extend([(latency_ns, ios)]);
            merger.add_sample(worker(index), share, |sample| merged.push(sample));
        }

        let write = merged[0].percentiles.write.unwrap();
        assert_eq!([write.p50_ns, write.p99_ns, write.p99_9_ns], [100, 100, 9000]);
        assert_eq!(merged[0].percentiles.read, None);
    }

    #[test]
    fn a_second_is_passed_on_once_every_worker_that_is_still_going_has_added_to_it() {
        let sample_of = |mb| WorkerSample {
            sample: Sample { tallies: wrote(mb).tallies, ..Sample::default() },
            ..WorkerSample::default()
        };
        let result_of = |end, began_ns| JobResult {
            end,
            measurement: wrote(1),
            began_ns,
            ended_ns: 0,
            failed_members: vec![],
            target_misses: 0,
        };
        let written_mb = |sample: Sample| sample.tallies.write.bytes / 1_000_000;
        let mut merger = merger_of_two_workers();
        let mut merged_mb = Vec::new();

        for (index, mb) in [(0, 1), (0, 2), (0, 4), (1, 10)] {
            let on_sample = |sample| merged_mb.push(written_mb(sample));
            merger.add_sample(worker(index), sample_of(mb), on_sample);
        }
        assert_eq!(merged_mb, [11]);
        assert_eq!(merger.halt, None);

        let failed = JobEnd::DriveFailed(Note::io_error("x"));
        let on_sample = |sample| merged_mb.push(written_mb(sample));
        let early = merger.add_result(worker(1), result_of(failed.clone(), 500), on_sample);
        assert!(early.is_none());
        assert_eq!(merged_mb, [11, 2, 4]);

        let stopped = JobEnd::Stopped(merger.halt.clone().unwrap());
        let merged = merger.add_result(worker(0), result_of(stopped, 0), |_| {}).unwrap();
        assert_eq!(merged.end, failed);
        assert_eq!(merged.measurement.tallies.write.ios, 20_000);
        assert_eq!(merged.measurement.elapsed, Duration::new(1, 500));
    }
}
