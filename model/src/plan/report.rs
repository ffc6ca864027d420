//! A plan's `[[report]]`s: the tables and findings that it wants beyond a row per step.

use super::document::Node;
use super::problem::Problems;
use super::{Kind, Target};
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
    /// The steps are a fresh drive, a worn one and, optionally, one that should have recovered.
    Recovery,
    /// How the total grows with the number of bays.
    Scaling,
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
    /// What a hook printed.
    Score,
}

impl ReportKind {
    const NAMES: [(&str, Self); 3] =
        [("table", Self::Table), ("recovery", Self::Recovery), ("scaling", Self::Scaling)];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
    }

    fn objection(self, metric: Metric, target: &Target) -> Option<Complaint> {
        let (cause, help) = match (self, metric) {
            (Self::Scaling, _) if !target.together => (
                "a scaling report needs drives that run together",
                "add together = true to [target]",
            ),
            (Self::Scaling, Metric::MbPerS) | (Self::Table, _) => return None,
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
    const NAMES: [(&str, Self); 7] = [
        ("mb_per_s", Self::MbPerS),
        ("iops", Self::Iops),
        ("mean_latency_us", Self::MeanLatency),
        ("p99_latency_us", Self::P99Latency),
        ("watts", Self::Watts),
        ("joules_per_gb", Self::JoulesPerGb),
        ("score", Self::Score),
    ];

    pub fn name(self) -> &'static str {
        name_of(&Self::NAMES, self)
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
        let metric = table.read("metric", problems, |node| node.choice("metric", &Metric::NAMES));
        let listed = table.take("steps");
        table.reject_rest(&KEYS, problems);

        let metric = metric.unwrap_or(Metric::MbPerS);
        if let Some(complaint) = kind.and_then(|kind| kind.objection(metric, target)) {
            problems.add(origin, complaint);
        }
        let items = listed.as_ref().map_or(&[][..], Node::items);
        if kind == Some(ReportKind::Recovery) && !(2..=3).contains(&items.len()) {
            let complaint = Complaint::new("a recovery report compares two or three steps")
                .help("write steps = [\"clean\", \"after-torture\", \"after-trim\"]");
            problems.add(listed.as_ref().map_or(origin, |node| node.origin), complaint);
        }
        let names = if items.is_empty() {
            let is_usual = |kind: Kind| {
                if metric == Metric::Score { kind == Kind::Hook } else { kind.is_workload() }
            };
            let workloads = steps.iter().filter(|(_, kind)| kind.is_none_or(is_usual));
            workloads.map(|(name, _)| (*name).to_owned()).collect()
        } else {
            items
                .iter()
                .filter_map(|it| problems.check(it.origin, step_name(it, steps, metric)))
                .collect()
        };
        Some(Self { kind: kind?, title, steps: names, metric })
    }
}

fn step_name(node: &Node, steps: &[NamedStep], metric: Metric) -> Result<String, Complaint> {
    let wanted = node.text()?;
    match steps.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)) {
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
