//! A bay's timeline.

use std::collections::BTreeMap;
use std::time::Duration;

use ssdrig_model::timeline::{Flow, Rollup, StepTimeline, Timeline};

use super::{Malformed, ns, required};
use crate::v1;

impl v1::Timeline {
    pub fn of(bay: u32, timeline: &Timeline) -> Self {
        let rollup = |rollup: &Rollup| v1::Rollup {
            end_ns: ns(rollup.end),
            length_ns: ns(rollup.length),
            read: flow_to_wire(rollup.read),
            write: flow_to_wire(rollup.write),
        };
        let steps = timeline.steps().iter().map(|(cell, step)| v1::StepTimeline {
            cell: Some((*cell).into()),
            level: step.level,
            samples: step.samples,
            rollups: step.rollups.iter().map(rollup).collect(),
        });
        Self { bay, level: timeline.level(), steps: steps.collect() }
    }
}

impl TryFrom<v1::Timeline> for Timeline {
    type Error = Malformed;

    fn try_from(timeline: v1::Timeline) -> Result<Self, Malformed> {
        let rollup = |rollup: v1::Rollup| Rollup {
            end: Duration::from_nanos(rollup.end_ns),
            length: Duration::from_nanos(rollup.length_ns),
            read: flow(rollup.read),
            write: flow(rollup.write),
        };
        let mut steps = BTreeMap::new();
        for v1::StepTimeline { cell, level, samples, rollups } in timeline.steps {
            if level >= u64::BITS {
                return Err(Malformed("level of a timeline"));
            }
            let rollups = rollups.into_iter().map(rollup).collect();
            steps.insert(required(cell, "cell")?, StepTimeline { level, samples, rollups });
        }
        Ok(Self::from_steps(timeline.level, steps))
    }
}

fn flow_to_wire(flow: Flow) -> Option<v1::Flow> {
    if flow == Flow::default() {
        return None;
    }
    let Flow { bytes, lowest_bytes_per_s, highest_bytes_per_s, worst } = flow;
    Some(v1::Flow { bytes, lowest_bytes_per_s, highest_bytes_per_s, worst: worst.map(Into::into) })
}

fn flow(wire: Option<v1::Flow>) -> Flow {
    let v1::Flow { bytes, lowest_bytes_per_s, highest_bytes_per_s, worst } =
        wire.unwrap_or_default();
    Flow { bytes, lowest_bytes_per_s, highest_bytes_per_s, worst: worst.map(Into::into) }
}
