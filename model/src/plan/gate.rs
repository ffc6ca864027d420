//! A plan's `[[gate]]`: a limit that a step's figure must keep on each drive.

use super::document::Node;
use super::matrix::coordinate;
use super::problem::Problems;
use super::{Metric, Point, Step};
use crate::text::{Complaint, check_name};
use crate::units::Share;

const KEYS: [&str; 7] = ["step", "metric", "at", "at_least", "at_most", "baseline", "tolerance"];
const USUAL_TOLERANCE: f64 = 0.05;

/// A finite number, and so one that equals itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Figure(pub f64);

impl Eq for Figure {}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Gate {
    pub step: String,
    /// It holds at each of the step's points that has these coordinates.
    pub at: Point,
    pub metric: Metric,
    pub at_least: Option<Figure>,
    pub at_most: Option<Figure>,
    /// A baseline's name, and the share by which the figure may be worse than that one's.
    pub baseline: Option<(String, Figure)>,
}

impl Gate {
    pub fn covers(&self, step: &str, point: &Point) -> bool {
        self.step.eq_ignore_ascii_case(step) && self.at.0.iter().all(|it| point.0.contains(it))
    }

    pub fn uses(&self, baseline: &str) -> bool {
        self.baseline.as_ref().is_some_and(|(name, _)| name == baseline)
    }

    /// `steps` is empty if the plan has other mistakes.
    pub(super) fn read(node: Node, steps: &[Step], problems: &mut Problems) -> Option<Self> {
        let origin = node.origin;
        let mut table = node.into_table("[[gate]], with its keys below", problems);
        let is_complete = table.get("step").is_some()
            && ["at_least", "at_most", "baseline"].iter().any(|key| table.get(key).is_some());
        let has_stray_tolerance =
            table.get("tolerance").is_some() && table.get("baseline").is_none();
        let step = table.read("step", problems, Node::line);
        let metric = table.read("metric", problems, Metric::read).unwrap_or(Metric::MbPerS);
        let [at_least, at_most] =
            ["at_least", "at_most"].map(|key| table.read(key, problems, figure));
        let baseline =
            table.read("baseline", problems, |node| check_name(node.text()?).and(node.line()));
        let tolerance = table.read("tolerance", problems, |node| {
            Ok(Share::parse(node.text()?)?.of(1_000_000) as f64 / 1e6)
        });
        let at = table.take_table("at", "at = { block_size = \"4KiB\" }", problems);
        table.reject_rest(&KEYS, problems);
        if !is_complete || has_stray_tolerance {
            let help = "give it `at_least`, `at_most`, or a `baseline` with perhaps a `tolerance`";
            problems.add(origin, Complaint::new("a gate needs a `step` and a limit").help(help));
        }
        if at_least.zip(at_most).is_some_and(|(least, most)| least.0 > most.0) {
            problems.add(
                origin,
                Complaint::new("`at_least` is above `at_most`, so nothing could pass"),
            );
        }
        let at =
            at.0.iter()
                .map(|field| problems.check(field.origin, coordinate(&field.key, &field.node)))
                .collect::<Option<_>>()?;
        let baseline = baseline.map(|name| (name, Figure(tolerance.unwrap_or(USUAL_TOLERANCE))));
        let gate = Self { step: step?, at: Point(at), metric, at_least, at_most, baseline };
        if !steps.is_empty() && !steps.iter().any(|step| gate.covers(&step.name, &step.point)) {
            let complaint = match steps
                .iter()
                .any(|step| step.name.eq_ignore_ascii_case(&gate.step))
            {
                true => Complaint::new(format!("step `{}` has no point {}", gate.step, gate.at))
                    .help("give `at` values of its matrix"),
                false => Complaint::unknown(
                    "step",
                    &gate.step,
                    steps.iter().map(|step| step.name.as_str()),
                ),
            };
            problems.add(origin, complaint);
        }
        Some(gate)
    }
}

fn figure(node: &Node) -> Result<Figure, Complaint> {
    let text = node.text()?;
    let number = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.map(Figure).ok_or_else(|| {
        Complaint::new(format!("`{text}` is not a figure"))
            .help("write a bare number, in the unit of the gate's metric")
    })
}
