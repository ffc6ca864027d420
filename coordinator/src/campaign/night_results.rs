//! Adding up the runs of a night (one scheduled execution of a campaign): each drive's outcome, the
//! reasons for it, and the drive's wear.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ssdrig_model::event::Outcome;
use ssdrig_model::gate_result::GateResult;
use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::verdict;

/// The results of all of a night's runs, by drive.
#[derive(Debug, Default)]
pub struct NightResults {
    /// Each drive's worst outcome over all of the night's runs and their gates (pass-or-fail
    /// limits), by the drive's address, such as `rig1/bay1`.
    pub(super) outcomes: BTreeMap<String, Outcome>,
    /// The reasons why drives did not pass, sorted with the worst outcome first.
    pub(super) reasons: BTreeSet<(Reverse<Outcome>, String)>,
    /// A note is a warning about a figure, with a code such as `host-bound`. This maps each code to
    /// the addresses of the drives that have the note. Only figures that a gate checks count, and a
    /// gate calls their notes `doubts`.
    pub(super) drives_by_note: BTreeMap<String, BTreeSet<String>>,
    /// How many times each drive's capacity was written, by `Drive::history_key`, which follows a
    /// real drive from slot to slot.
    pub(super) drive_writes: BTreeMap<String, f64>,
    /// Whether one of the night's runs was pruned (deleted from the store) before it could be read.
    pub(super) lacks_a_run: bool,
}

impl NightResults {
    /// Records that the store no longer has one of the night's runs.
    pub fn add_pruned_run(&mut self, id: RunId) {
        self.lacks_a_run = true;
        let reason = format!("run {id} was pruned before the night ended");
        self.reasons.insert((Reverse(Outcome::Unproven), reason));
    }

    /// Adds the results of one of the night's runs, whether or not the run has ended.
    pub fn add_run(&mut self, run: &Run) {
        let results = Results::from_run(run);
        let drive_writes_by_bay = drive_writes_by_bay(&results);
        let mut gates_by_bay = BTreeMap::<u32, Vec<GateResult>>::new();
        for gate in verdict::check_gates(&results) {
            gates_by_bay.entry(gate.bay).or_default().push(gate);
        }

        for bay in 0..run.header.bays {
            let Some(drive) = run.drive_in(bay) else { continue };
            // A bay is a drive's position in the run. A striped volume's results are all recorded
            // under one bay, so each member reads its results from there.
            let row_bay = run.bay_with_rows(bay);
            let gates = gates_by_bay.get(&row_bay).map(Vec::as_slice).unwrap_or_default();

            let worst = self.outcomes.entry(drive.address()).or_insert(Outcome::Passed);
            for (outcome, reason) in reasons_for_not_passing(run, bay, &drive.host, gates) {
                *worst = outcome.max(*worst);
                // Each reason must start with the drive's address, because that is how reports find
                // a drive's reasons.
                let reason = format!("{} in run {}: {reason}", drive.address(), run.header.id);
                self.reasons.insert((Reverse(outcome), reason));
            }

            for code in gates.iter().flat_map(|gate| gate.doubts.codes()) {
                self.drives_by_note.entry(code.to_owned()).or_default().insert(drive.address());
            }
            let drive_writes = drive_writes_by_bay.get(&row_bay).unwrap_or(&0.0);
            *self.drive_writes.entry(drive.history_key()).or_default() += drive_writes;
        }
    }
}

/// Returns how much was written to each bay's drive, in multiples of its capacity. Writes during
/// warm-ups count too.
fn drive_writes_by_bay(results: &Results) -> BTreeMap<u32, f64> {
    let mut drive_writes = BTreeMap::new();
    for row in &results.rows {
        let Some(drive) = row.drive else { continue };
        let Some(measurement) = row.measurement else { continue };

        let warmup_bytes = measurement.warmup.map_or(0, |warmup| warmup.write_bytes);
        let bytes = measurement.tallies.write.bytes + warmup_bytes;
        *drive_writes.entry(row.id.bay).or_default() +=
            bytes as f64 / drive.capacity_bytes.max(1) as f64;
    }
    drive_writes
}

/// Returns everything that kept the drive in `bay` from passing, each with its outcome. The drive
/// is on `host`, and `gates` are the results of its gates.
fn reasons_for_not_passing(
    run: &Run,
    bay: u32,
    host: &str,
    gates: &[GateResult],
) -> Vec<(Outcome, String)> {
    let mut reasons = Vec::new();
    if let Some(reason) = run.drive_failure(bay) {
        reasons.push((Outcome::DriveFailed, reason.to_owned()));
    }

    match &run.part_of(bay).ending {
        Some(ending) if ending.outcome == Outcome::Passed => {}
        Some(_) if run.only_neighbour_failed(bay) => {
            let reason = "another drive that ran together with this one failed";
            reasons.push((Outcome::Unproven, reason.to_owned()));
        }
        // This drive's own failure is listed already. `ending` covers all the drives that ran
        // together on this host, so its reason would only repeat that failure, or name another
        // drive.
        Some(ending) if ending.outcome == Outcome::DriveFailed && !reasons.is_empty() => {}
        Some(ending) => reasons.push((ending.outcome, ending.reason.clone().unwrap_or_default())),
        None => {
            let reason = format!("{host} had not delivered its results by the deadline");
            reasons.push((Outcome::RigFailed, reason));
        }
    }

    let was_cut_short = !reasons.is_empty();
    for gate in gates {
        // A drive whose run was cut short may have no figure for a gate. That needs no reason of
        // its own, because `reasons` already says why the run stopped.
        let is_explained = was_cut_short && gate.value.is_none();
        if gate.outcome != Outcome::Passed && !is_explained {
            reasons.push((gate.outcome, describe_gate(gate)));
        }
    }
    reasons
}

/// Says which gate a drive did not pass, what was measured, and what notes the figure has.
fn describe_gate(gate: &GateResult) -> String {
    let mut text = format!("the gate on {} of `{}`", gate.metric, gate.title);
    // If the gate failed, `gate.reason` includes the figure already.
    if gate.outcome != Outcome::GateFailed
        && let Some(value) = gate.value
    {
        text += &format!(" measured {:.3}", value.0);
    }
    text += &format!(": {}", gate.reason);

    if !gate.doubts.is_empty() {
        let notes: Vec<_> = gate.doubts.iter().map(ToString::to_string).collect();
        text += &format!(" [{}]", notes.join(", "));
    }
    text
}
