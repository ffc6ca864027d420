//! Gives a step on a *twin* a note if the real drive was not measured under such a load. A twin is
//! a simulator model that was fitted to a real drive's measurements.

use ssdrig_model::measurement::Measurement;
use ssdrig_model::note::Note;
use ssdrig_model::plan::{Access, Outline, ReportKind};
use ssdrig_model::task::{Load, Task, TaskAction};
use ssdrig_sim_core::{Twin, TwinGap, TwinLoad};

/// Follows what a plan has done to one bay, which is a drive or a striped volume.
#[derive(Debug, Default)]
pub(super) struct TwinNotes {
    /// The bay's drives that are twins.
    twins: Vec<Twin>,
    /// How many times its capacity the bay has been written since it was last emptied.
    drive_writes: f64,
    has_idled_since_writing: bool,
}

impl TwinNotes {
    pub fn new(twins: Vec<Twin>) -> Self {
        Self { twins, ..Self::default() }
    }

    /// Records that `task` has ended with this `measurement`, and returns its notes.
    pub fn after(
        &mut self,
        task: &Task,
        measurement: &Measurement,
        outline: &Outline,
    ) -> Vec<Note> {
        if self.twins.is_empty() {
            return Vec::new();
        }
        match &task.action {
            TaskAction::Erase { .. } => self.drive_writes = 0.0,
            TaskAction::Trim(range) if range.end - range.start == task.capacity_bytes => {
                self.drive_writes = 0.0;
            }
            TaskAction::Idle(_) => self.has_idled_since_writing = true,
            _ => {}
        }
        let Some(load) = task.load() else { return Vec::new() };
        let warmup_bytes = measurement.warmup.map_or(0, |warmup| warmup.write_bytes);
        let written_bytes = measurement.tallies.write.bytes + warmup_bytes;
        self.drive_writes += written_bytes as f64 / task.capacity_bytes as f64;

        let twin_load = self.describe(load, measurement);
        self.has_idled_since_writing &= !twin_load.writes;
        let projects_life =
            outline.reports.iter().any(|report| report.kind == ReportKind::Endurance);

        let mut notes = Vec::new();
        for twin in &self.twins {
            let assumes_life = twin.assumed().iter().any(|key| key == "flash.rated_cycles");
            let gap_note = match twin.gap(&twin_load) {
                Some(TwinGap::Assumed(what)) => Some(Note::twin_assumed(what)),
                Some(TwinGap::Missed(what)) => Some(Note::twin_missed(what)),
                _ if projects_life && assumes_life => {
                    Some(Note::twin_assumed("the flash's endurance"))
                }
                Some(TwinGap::Extrapolated(what)) => Some(Note::twin_extrapolated(what)),
                _ => None,
            };
            for note in gap_note.into_iter().chain(Note::twin_rough(twin.left_out_error())) {
                if !notes.contains(&note) {
                    notes.push(note);
                }
            }
        }
        notes
    }

    fn describe(&self, load: &Load, measurement: &Measurement) -> TwinLoad {
        let tallies = &measurement.tallies;
        let headline = measurement.headline();
        let workers = load.options.workers;

        let mut described = TwinLoad::default();
        described.reads = tallies.read.ios > 0;
        described.writes = tallies.write.ios > 0;
        described.trims = measurement.measures_trims;
        described.is_sequential = matches!(load.access, Access::Sequential | Access::SinglePass);
        described.is_durable = load.options.syncs_writes
            || load.options.flush_every.is_some()
            || load.options.power_cut.is_some();
        described.follows_idle = self.has_idled_since_writing;
        described.drive_writes = self.drive_writes;
        described.block_bytes = headline.bytes / headline.ios.max(1);
        described.outstanding = match measurement.mean_queue_depth() {
            Some(depth) => depth.round().max(1.0) as u64,
            None => u64::from(load.queue_depth * workers),
        };
        described.iops_per_worker =
            headline.iops(measurement.elapsed).unwrap_or(0.0) / f64::from(workers);
        described
    }
}
