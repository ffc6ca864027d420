//! The workers of one bay in one step, whose samples and reports are added up as one's.

use std::collections::VecDeque;

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::Sample;

use crate::engine::{End, Report};

#[derive(Debug)]
pub(super) struct Crew {
    /// How many samples each worker has given, or `usize::MAX` once it has finished.
    given: Vec<usize>,
    /// The samples that some worker has yet to add to, and how many came before them.
    open: VecDeque<Sample>,
    closed: usize,
    report: Option<Report>,
}

impl Crew {
    pub fn new(workers: usize) -> Self {
        Self { given: vec![0; workers], open: VecDeque::new(), closed: 0, report: None }
    }

    /// Hands `pass_on` each sample that is now whole.
    pub fn sampled(&mut self, worker: usize, sample: Sample, pass_on: impl FnMut(Sample)) {
        match self.open.get_mut(self.given[worker] - self.closed) {
            Some(sum) => {
                sum.tallies.add(&sample.tallies);
                (sum.end, sum.length) = (sum.end.max(sample.end), sum.length.max(sample.length));
                sum.progress = sum.progress.min(sample.progress);
            }
            None => self.open.push_back(sample),
        }
        self.given[worker] += 1;
        self.close(pass_on);
    }

    /// Returns the whole report, once it has the last worker's.
    pub fn finished(
        &mut self,
        worker: usize,
        report: Report,
        pass_on: impl FnMut(Sample),
    ) -> Option<Report> {
        match &mut self.report {
            Some(so_far) => so_far.merge(report),
            None => self.report = Some(report),
        }
        self.given[worker] = usize::MAX;
        self.close(pass_on);
        self.report.take_if(|_| self.given.iter().all(|given| *given == usize::MAX))
    }

    /// Why the rest must stop, if one of them has ended early.
    pub fn halt(&self) -> Option<Halt> {
        match &self.report.as_ref()?.end {
            End::Done => None,
            End::Stopped(halt) => Some(halt.clone()),
            End::Failed(note) => Some(Halt::new(Outcome::DriveFailed, &note.text)),
        }
    }

    fn close(&mut self, pass_on: impl FnMut(Sample)) {
        let whole =
            self.given.iter().fold(self.open.len(), |least, given| least.min(given - self.closed));
        self.closed += whole;
        self.open.drain(..whole).for_each(pass_on);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ssdrig_model::fixtures::wrote;
    use ssdrig_model::note::Note;

    use super::*;

    #[test]
    fn a_second_is_passed_on_once_every_worker_that_is_still_going_has_added_to_it() {
        let (mut crew, mut whole) = (Crew::new(2), Vec::new());
        let sample = |mb| Sample { tallies: wrote(mb).tallies, ..Sample::default() };
        let report = |end, began_ns| Report {
            end,
            measurement: wrote(1),
            began_ns,
            ended_ns: 0,
            culprits: vec![],
        };
        for (worker, mb) in [(0, 1), (0, 2), (0, 4), (1, 10)] {
            crew.sampled(worker, sample(mb), |it| whole.push(it.tallies.write.bytes / 1_000_000));
        }
        assert_eq!((&whole[..], crew.halt()), (&[11][..], None));

        let failed = End::Failed(Note::io_error("x"));
        assert!(
            crew.finished(1, report(failed.clone(), 500), |it| whole
                .push(it.tallies.write.bytes / 1_000_000))
                .is_none()
        );
        assert_eq!(whole, [11, 2, 4]);
        let merged =
            crew.finished(0, report(End::Stopped(crew.halt().unwrap()), 0), |_| {}).unwrap();
        assert_eq!((merged.end, merged.measurement.tallies.write.ios), (failed, 20_000));
        assert_eq!(merged.measurement.elapsed, Duration::new(1, 500));
    }
}
