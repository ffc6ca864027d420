//! A `rounds` step: its nested steps, again and again, perhaps until their figures are steady.
//!
//! Every round that might run is expanded. The `rounds` step itself comes after them, and says how
//! many did.

use std::ops::Range;

use super::document::Node;
use super::matrix::coordinate;
use super::problem::Problems;
use super::{Metric, Step};
use crate::steady::WINDOW;
use crate::text::Complaint;

const MAX_TRACKED: usize = 16;
const HELP: &str =
    "track = [{ step = \"NAME\", metric = \"iops\", at = { block_size = \"4KiB\" } }]";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Rounds {
    pub most: u32,
    pub steps_per_round: u32,
    /// Each figure that must be steady: its step's place in a round, and its metric. With none, every round runs.
    pub tracked: Vec<(u32, Metric)>,
}

impl Rounds {
    /// The steps of all of its rounds, if it is itself this `step`.
    pub fn steps_before(&self, step: u32) -> Range<u32> {
        step.saturating_sub(self.most.saturating_mul(self.steps_per_round))..step
    }

    pub(super) fn new(
        most: u32,
        track: Option<&Node>,
        round: &[Step],
        sets: &[String],
        problems: &mut Problems,
    ) -> Self {
        let items = track.map_or(&[][..], Node::items);
        if let Some(track) =
            track.filter(|_| most < WINDOW as u32 || !(1..=MAX_TRACKED).contains(&items.len()))
        {
            let complaint = Complaint::new(format!(
                "tracking takes 1 to {MAX_TRACKED} figures, and at least {WINDOW} rounds"
            ));
            problems.add(
                track.origin,
                complaint.help("for a fixed number of rounds, leave `track` out"),
            );
        }
        let tracked = items
            .iter()
            .take(MAX_TRACKED)
            .filter_map(|item| tracked(item.clone(), round, sets, problems))
            .collect();
        Self { most, steps_per_round: round.len() as u32, tracked }
    }
}

fn tracked(
    node: Node,
    round: &[Step],
    sets: &[String],
    problems: &mut Problems,
) -> Option<(u32, Metric)> {
    let origin = node.origin;
    let mut table = node.into_table(HELP, problems);
    let name = table.read("step", problems, Node::line);
    let metric = table.read("metric", problems, Metric::read).unwrap_or(Metric::Iops);
    let at = table.take_table("at", "at = { block_size = \"4KiB\" }", problems);
    table.reject_rest(&["step", "metric", "at"], problems);
    let at: Vec<_> =
        at.0.iter()
            .map(|field| problems.check(field.origin, coordinate(&field.key, &field.node)))
            .collect::<Option<_>>()?;
    // A --set that ends a sweep leaves one value for its key.
    let is_set = |key: &str| {
        sets.iter().any(|set| {
            set.split('=')
                .next()
                .is_some_and(|it| it.trim().to_lowercase().ends_with(&format!(".{key}")))
        })
    };
    let fits = |step: &Step| {
        let is_named = name.as_ref().is_none_or(|name| {
            step.place.stream.as_ref().unwrap_or(&step.name).eq_ignore_ascii_case(name)
        });
        is_named
            && step.kind.access().is_some()
            && at.iter().all(|it| {
                step.point.0.contains(it) || (!step.point.has(&it.key) && is_set(&it.key))
            })
    };
    let found: Vec<_> =
        (0..).zip(round).filter(|(_, step)| fits(step)).map(|(index, _)| index).collect();
    if found.len() != 1 {
        let complaint = Complaint::new(format!(
            "this names {} of the round's measurements, and must name one",
            found.len()
        ));
        problems.add(origin, complaint.help(format!("write {HELP}")));
    }
    Some((*found.first()?, metric))
}
