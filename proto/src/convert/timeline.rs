//! Converts a drive's timeline, which is a downsampled time series of its samples. Each point of
//! the timeline is a *roll-up* of consecutive samples.

use std::collections::BTreeMap;
use std::time::Duration;

use ssdrig_model::timeline::{DirectionRollup, Rollup, StepTimeline, Timeline};

use super::{Malformed, convert_required, duration_to_ns};
use crate::v1;

impl v1::Timeline {
    /// Converts the timeline of the drive whose position in the run is `bay`.
    pub fn for_bay(bay: u32, timeline: &Timeline) -> Self {
        let steps = timeline.steps().iter().map(|(row_id, step)| v1::StepTimeline {
            cell: Some((*row_id).into()),
            level: step.level,
            samples: step.samples,
            rollups: step.rollups.iter().map(Into::into).collect(),
        });
        Self { bay, level: timeline.level(), steps: steps.collect() }
    }
}

impl TryFrom<v1::Timeline> for Timeline {
    type Error = Malformed;

    fn try_from(timeline: v1::Timeline) -> Result<Self, Malformed> {
        let mut steps = BTreeMap::new();
        for v1::StepTimeline { cell: row_id, level, samples, rollups } in timeline.steps {
            // A roll-up covers 2 to the power of `level` samples, and that must fit in a `u64`.
            if level >= u64::BITS {
                return Err(Malformed("level of a timeline"));
            }
            let rollups = rollups.into_iter().map(Into::into).collect();
            steps.insert(
                convert_required(row_id, "cell")?,
                StepTimeline { level, samples, rollups },
            );
        }
        Ok(Self::from_steps(timeline.level, steps))
    }
}

impl From<&Rollup> for v1::Rollup {
    fn from(rollup: &Rollup) -> Self {
        Self {
            end_ns: duration_to_ns(rollup.end),
            length_ns: duration_to_ns(rollup.length),
            read: flow_to_wire(rollup.read),
            write: flow_to_wire(rollup.write),
            trim: flow_to_wire(rollup.trim),
        }
    }
}

impl From<v1::Rollup> for Rollup {
    fn from(rollup: v1::Rollup) -> Self {
        Self {
            end: Duration::from_nanos(rollup.end_ns),
            length: Duration::from_nanos(rollup.length_ns),
            read: flow_from_wire(rollup.read),
            write: flow_from_wire(rollup.write),
            trim: flow_from_wire(rollup.trim),
        }
    }
}

/// Converts one direction of a roll-up, which the API calls a `Flow`. Returns `None` if there was
/// no I/O in that direction.
fn flow_to_wire(flow: DirectionRollup) -> Option<v1::Flow> {
    if flow == DirectionRollup::default() {
        return None;
    }
    let DirectionRollup { bytes, lowest_bytes_per_s, highest_bytes_per_s, worst_latencies: worst } =
        flow;
    Some(v1::Flow { bytes, lowest_bytes_per_s, highest_bytes_per_s, worst: worst.map(Into::into) })
}

/// Converts one direction of a roll-up. An absent direction becomes an empty one.
fn flow_from_wire(wire: Option<v1::Flow>) -> DirectionRollup {
    let v1::Flow { bytes, lowest_bytes_per_s, highest_bytes_per_s, worst } =
        wire.unwrap_or_default();
    DirectionRollup {
        bytes,
        lowest_bytes_per_s,
        highest_bytes_per_s,
        worst_latencies: worst.map(Into::into),
    }
}
