//! A plan's `[[report]]`s: the tables and findings that it wants beyond a row per step.

use super::document::Node;
use super::problem::Problems;
use super::{Kind, Target};
use crate::measurement::{Latencies, Measurement};
use crate::text::{Complaint, name_of};

const KEYS: [&str; 4] = ["kind", "steps", "metric", "title"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub kind: ReportKind,
    pub title: Option<String>,
    /// The names of steps that have its metric.
    pub steps: Vec<String>,
    pub metric: Metric,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReportKind {
    Table,
    /// The steps are a fresh drive, a worn one and then any that should have recovered.
    Recovery,
    /// How the total grows with the number of bays.
    Scaling,
    /// Where the rate within a step changes, and to what.
    Cliff,
    /// The steps are `rounds`: whether and where their figures settled.
    SteadyState,
}

/// The figure in a report's cells, over reads and writes together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Metric {
    MbPerS,
    Iops,
    MeanLatency,
    P99Latency,
    Watts,
    JoulesPerGb,
    /// Over the time in which the drive was busy, and that time.
    BusyMbPerS,
    BusyIops,
    BusySeconds,
    /// What a hook printed.
    Score,
}

impl ReportKind {
    pub const NAMES: [(&str, Self); 5] = [
        ("table", Self::Table),
        ("recovery", Self::Recovery),
        ("scaling", Self::Scaling),
        ("cliff", Self::Cliff),
        ("steady-state", Self::SteadyState),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    fn objection(self, metric: Metric, target: &Target) -> Option<Complaint> {
        let (cause, help) = match (self, metric) {
            (Self::Scaling, _) if !target.together => (
                "a scaling report needs drives that run together",
                "add together = true to [target]",
            ),
            (Self::Scaling, Metric::MbPerS) | (Self::Table | Self::SteadyState, _) => return None,
            (Self::Cliff, Metric::MbPerS | Metric::Iops) => return None,
            (Self::Cliff, _) => ("a cliff report is about a rate", "use \"mb_per_s\" or \"iops\""),
            (Self::Scaling, _) => ("a scaling report is in MB/s", "remove its metric"),
            (Self::Recovery, Metric::Watts | Metric::JoulesPerGb | Metric::Score) => {
                ("a recovery report is about speed", "use a rate or a latency, or kind = \"table\"")
            }
            (Self::Recovery, _) => return None,
        };
        Some(Complaint::new(cause).help(help))
    }
}

impl Metric {
    pub const NAMES: [(&str, Self); 10] = [
        ("mb_per_s", Self::MbPerS),
        ("iops", Self::Iops),
        ("mean_latency_us", Self::MeanLatency),
        ("p99_latency_us", Self::P99Latency),
        ("watts", Self::Watts),
        ("joules_per_gb", Self::JoulesPerGb),
        ("busy_mb_per_s", Self::BusyMbPerS),
        ("busy_iops", Self::BusyIops),
        ("busy_seconds", Self::BusySeconds),
        ("score", Self::Score),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    pub(super) fn read(node: &Node) -> Result<Self, Complaint> {
        node.choice("metric", &Self::NAMES)
    }

    pub fn is_better_low(self) -> bool {
        matches!(
            self,
            Self::MeanLatency
                | Self::P99Latency
                | Self::Watts
                | Self::JoulesPerGb
                | Self::BusySeconds
        )
    }

    pub fn of(self, measurement: &Measurement) -> Option<f64> {
        let both = measurement.tallies.transfers();
        match self {
            Self::Watts => measurement.watts(),
            Self::Score => measurement.score.as_ref()?.value(),
            _ if both.timed_ios() == 0 => None,
            Self::JoulesPerGb if both.bytes == 0 => None,
            Self::JoulesPerGb => Some(measurement.microjoules? as f64 * 1e3 / both.bytes as f64),
            Self::MbPerS => both.mb_per_s(measurement.elapsed),
            Self::Iops => both.iops(measurement.elapsed),
            Self::BusyMbPerS => both.mb_per_s(measurement.busy?),
            Self::BusyIops => both.iops(measurement.busy?),
            Self::BusySeconds => measurement.busy.map(|it| it.as_secs_f64()),
            Self::MeanLatency | Self::P99Latency => {
                self.of_latencies(&measurement.transfer_latencies())
            }
        }
    }

    pub fn is_latency(self) -> bool {
        matches!(self, Self::MeanLatency | Self::P99Latency)
    }

    /// The figure in microseconds. A metric that is not a latency has none.
    pub fn of_latencies(self, latencies: &Latencies) -> Option<f64> {
        let latency_ns = match self {
            Self::MeanLatency => latencies.tally.mean_latency_ns()?,
            Self::P99Latency => latencies.quantile_ns(0.99)? as f64,
            _ => return None,
        };
        Some(latency_ns / 1e3)
    }
}

/// A step's name, and its kind where that is one thing and has no mistake in it.
pub(super) type NamedStep<'a> = (&'a str, Option<Kind>);

impl Report {
    pub(super) fn read(
        node: Node,
        steps: &[NamedStep],
        target: &Target,
        problems: &mut Problems,
    ) -> Option<Self> {
        let origin = node.origin;
        let mut table = node.into_table("[[report]], with its keys below", problems);
        if table.get("kind").is_none() {
            problems.add(
                origin,
                Complaint::new("this report has no kind").help("add kind = \"table\""),
            );
        }
        let kind = table.read("kind", problems, |node| node.choice("report", &ReportKind::NAMES));
        let title = table.read("title", problems, Node::line);
        let metric = table.read("metric", problems, Metric::read);
        let listed = table.take("steps");
        table.reject_rest(&KEYS, problems);

        let metric = metric.unwrap_or(Metric::MbPerS);
        if let Some(complaint) = kind.and_then(|kind| kind.objection(metric, target)) {
            problems.add(origin, complaint);
        }
        let items = listed.as_ref().map_or(&[][..], Node::items);
        if kind == Some(ReportKind::Recovery) && items.len() < 2 {
            let complaint = Complaint::new("a recovery report compares two or more steps")
                .help("write steps = [\"clean\", \"after-torture\", \"after-trim\"]");
            problems.add(listed.as_ref().map_or(origin, |node| node.origin), complaint);
        }
        let names = if items.is_empty() {
            let is_usual = |step: Kind| match (kind, metric) {
                (Some(ReportKind::SteadyState), _) => step == Kind::Rounds,
                (_, Metric::Score) => step == Kind::Hook,
                _ => step.is_workload() || step == Kind::Replay,
            };
            let workloads = steps.iter().filter(|(_, kind)| kind.is_none_or(is_usual));
            workloads.map(|(name, _)| (*name).to_owned()).collect()
        } else {
            items
                .iter()
                .filter_map(|it| problems.check(it.origin, step_name(it, steps, kind, metric)))
                .collect()
        };
        Some(Self { kind: kind?, title, steps: names, metric })
    }
}

fn step_name(
    node: &Node,
    steps: &[NamedStep],
    report: Option<ReportKind>,
    metric: Metric,
) -> Result<String, Complaint> {
    let wanted = node.text()?;
    match steps.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)) {
        Some((name, Some(kind))) if report == Some(ReportKind::SteadyState) => {
            (*kind == Kind::Rounds).then(|| (*name).to_owned()).ok_or_else(|| {
                Complaint::new(format!("step `{name}` has no rounds"))
                    .help("name a step with do = \"rounds\"")
            })
        }
        Some((name, Some(kind))) if metric == Metric::Score && *kind != Kind::Hook => {
            Err(Complaint::new(format!("step `{name}` is not a hook, so it has no score"))
                .help("name a hook step"))
        }
        Some((name, Some(kind)))
            if kind.access().is_none() && !matches!(metric, Metric::Watts | Metric::Score) =>
        {
            Err(Complaint::new(format!(
                "step `{name}` neither reads nor writes, so it has no figure"
            ))
            .help("name the step that measures its effect"))
        }
        Some((name, _)) => Ok((*name).to_owned()),
        None => Err(Complaint::unknown("step", wanted, steps.iter().map(|(name, _)| *name))),
    }
}
