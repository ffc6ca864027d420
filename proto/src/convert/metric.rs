//! Converts a metric, which a message holds in two fields: `metric` and `directed_metric`.
//!
//! A client of the first release would skip a field that only gave a direction, and would then
//! judge a gate on the reads by the reads and writes together. So a metric with a direction is sent
//! as `METRIC_DIRECTED`, which such a client refuses.

use ssdrig_model::metric::{Direction, Metric, MetricKind};

use super::{Malformed, WireEnum, impl_wire_enum};
use crate::v1;

impl_wire_enum!(Direction as v1::Direction: Read, Write, Trim);
impl_wire_enum!(
    MetricKind as v1::Metric:
    MbPerS, Iops, MeanLatency, P50Latency, P90Latency, P99Latency, P999Latency, P9999Latency,
    P99999Latency, MaxLatency, WriteAmplification, Watts, JoulesPerGb, Score, BusyMbPerS, BusyIops,
    BusySeconds
);

/// Returns the values of the fields `metric` and `directed_metric`.
pub(super) fn metric_to_wire(metric: Metric) -> (i32, Option<v1::DirectedMetric>) {
    let kind = metric.kind.number();
    let Some(direction) = metric.direction else { return (kind, None) };
    let directed = v1::DirectedMetric { metric: kind, direction: direction.number() };
    (v1::Metric::Directed.into(), Some(directed))
}

pub(super) fn metric_from_wire(
    number: i32,
    directed: Option<v1::DirectedMetric>,
) -> Result<Metric, Malformed> {
    let Some(directed) = directed else { return Ok(MetricKind::from_number(number)?.into()) };
    Ok(Metric {
        kind: MetricKind::from_number(directed.metric)?,
        direction: Some(Direction::from_number(directed.direction)?),
    })
}
