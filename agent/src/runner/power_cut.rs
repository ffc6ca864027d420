//! Decides what a cut of a bay's power, with I/O in flight, means for its step and its run. A *bay*
//! is one drive or striped volume of a run. This logic is the same for real and simulated drives.

use ssdrig_model::measurement::PowerCutResult;
use ssdrig_model::note::Note;

use super::bay::{BayRunner, StreamResult};
use super::control::DriveControl;
use crate::engine::JobEnd;
use crate::ledger::Ledger;

impl<D: DriveControl> BayRunner<D> {
    /// Records the `outcome` of the current step's power cut in the ledger, and in the results of
    /// the step's `streams`. There is no outcome if the step ended before the cut began.
    pub(super) fn conclude_power_cut(
        &mut self,
        ledger: &mut Ledger,
        streams: &mut [StreamResult],
        outcome: Option<PowerCutResult>,
    ) {
        // Even a cut that was not seen may have happened, so it excuses the unflushed writes.
        if outcome.is_some() {
            ledger.end_step_with_power_cut();
        }
        let is_done = are_done(streams);
        for stream in streams.iter_mut() {
            let not_begun = PowerCutResult { came_back: true, ..PowerCutResult::default() };
            stream.result.measurement.power_cut =
                outcome.or(if is_done { Some(not_begun) } else { None });
        }
        if outcome.is_none() {
            self.record_missed_power_cut(streams, "the step ended before `cut_power_after`");
        }
    }

    /// Keeps the run from passing, because the current step's cut did not happen. `cause` is worded
    /// for [`Note::no_power_cut`]. A step that did not complete has a better explanation already.
    pub(super) fn record_missed_power_cut(&mut self, streams: &mut [StreamResult], cause: &str) {
        if !are_done(streams) {
            return;
        }
        for stream in streams {
            stream.notes.push(Note::no_power_cut(cause));
        }
        let next_step = self.progress.current().last().map_or(0, |(step, _)| step + 1);
        self.progress.give_up_power_cuts(next_step, cause);
    }
}

fn are_done(streams: &[StreamResult]) -> bool {
    streams.iter().all(|stream| stream.result.end == JobEnd::Done)
}
