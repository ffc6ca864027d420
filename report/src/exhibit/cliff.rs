//! A cliff report: where in a step the rate changes, and to what.

use std::ops::Range;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};
use ssdrig_model::measurement::{Sample, Tally};
use ssdrig_model::plan::{Metric, Place, Report};
use ssdrig_model::profile::{Change, Edge, LONG_STALL, Milestone, Profile, RateOf};
use ssdrig_model::results::{Results, Row, Series};
use ssdrig_model::units::{rough_count, rough_duration, rough_size};

use super::{Exhibit, OF_A_FILE, fields_about, first_charts, is_of_a_file};
use crate::chart::{Axis, Band, Chart, Curve, Lines, Look, Plot, left_out};
use crate::footnotes::Footnotes;
use crate::words::{self, NOT_AVAILABLE, percent};

/// With fewer points than this, a step has no course to speak of.
const LEAST_POINTS: usize = 3;

struct Course {
    profile: Profile,
    /// The stretches of the step's only stall, if it had just one. It would hide or move a cliff, so
    /// the search goes through the `running` profile, which lacks them.
    stall: Range<usize>,
    running: Profile,
    metric: Metric,
    rate_of: RateOf,
    capacity_bytes: u64,
    /// Whether its bytes are all writes.
    only_writes: bool,
    longest_silence: Duration,
}

pub(super) fn exhibit(report: &Report, results: &Results, footnotes: &mut Footnotes) -> Exhibit {
    let mut exhibit = Exhibit::new(&[
        "drive",
        "step",
        ">at first",
        ">mean",
        ">at last",
        ">changes after",
        ">from",
        ">to",
        "notes",
    ]);
    for rounds in passes(report, results) {
        let (row, course) = (rounds.last(), Course::of(&rounds.0, report.metric));
        let change = course.as_ref().and_then(Course::change);
        let [first, mean, last] =
            course.as_ref().map(Course::first_mean_and_last).unwrap_or_default();
        let show = |rate: f64| words::value(report.metric, rate);
        let mut cells = vec![
            words::drive(row.drive),
            format!("{}{}", row.step.title(), Place { round: None, ..row.step.place.clone() }),
        ];
        cells.extend([first, mean, last].map(|rate| rate.map_or(NOT_AVAILABLE.to_owned(), show)));
        cells.extend(
            change
                .map(|change| {
                    let [before, after] =
                        known_rates(change).map(|rate| rate.map_or(NOT_AVAILABLE.to_owned(), show));
                    let bound = if change.edge == Edge::TooEarly { "at most " } else { "" };
                    [format!("{bound}{}", rough_size(change.at.bytes)), before, after]
                })
                .unwrap_or_default(),
        );
        let doubts = rounds.doubts();
        cells.push(footnotes.mark(&doubts));
        let label = cells[..2].join(" ");
        exhibit.rows.push(cells);
        let finding = course.as_ref().and_then(|it| {
            if is_of_a_file(row) { Some(OF_A_FILE.to_owned()) } else { it.finding() }
        });
        let cliff = course.as_ref().zip(change).map(|(course, change)| {
            let mut value = course.place(change.at);
            [value["before"], value["after"]] = known_rates(change).map(Value::from);
            value["resolved"] = json!(change.edge == Edge::Resolved);
            value
        });
        let repeat = row.step.place.repeat.unwrap_or(1);
        let points = course.as_ref().map(Course::points);
        let fields = json!({
            "step": row.step.name,
            "repeat": repeat,
            "first": first,
            "mean": mean,
            "last": last,
            "cliff": cliff,
            "course": points,
        });
        exhibit.add_line(label, finding, &doubts, fields_about(row, fields), footnotes);
    }
    exhibit
}

/// The rates before and after a change, where they were seen.
fn known_rates(change: Change) -> [Option<f64>; 2] {
    match change.edge {
        Edge::Resolved => [Some(change.before), Some(change.after)],
        Edge::TooEarly => [None, Some(change.after)],
        Edge::TooLate => [Some(change.before), None],
    }
}

pub(super) fn charts(report: &Report, results: &Results) -> Vec<Chart> {
    let chart = |rounds: Series| {
        let row = rounds.last();
        let course =
            Course::of(&rounds.0, report.metric).filter(|it| it.profile.0.len() >= LEAST_POINTS)?;
        let (profile, gb) = (&course.profile, |at: Milestone| at.bytes as f64 / 1e9);
        let level = |(index, at): (usize, &Milestone)| {
            let from = index.checked_sub(1).map_or(0.0, |it| gb(profile.0[it]));
            [from, gb(*at)].map(|x| (x, profile.rate(index, index + 1, course.rate_of)))
        };
        let edges = course.edges();
        let rates = profile
            .0
            .iter()
            .enumerate()
            .filter(|(index, _)| !edges.contains(index))
            .flat_map(level);
        let why = "A second in which a cliff or a stall came was part fast and part slow, so it is not drawn. The JSON has it.";
        let edges_left_out =
            left_out(profile.0.len() - edges.len(), profile.0.len(), "points", why);
        let x = Axis::between(
            if course.only_writes { "written (GB)" } else { "moved (GB)" },
            0.0,
            gb(*profile.0.last()?),
        );
        let mut lines = Lines::new(
            x,
            words::unit(report.metric),
            vec![Curve::with_gaps(row.step.title(), Look::Line, rates)],
        );
        let cliff = course
            .change()
            .filter(|it| it.after < it.before && it.edge != Edge::TooEarly && !is_of_a_file(row));
        lines.bands.extend(cliff.map(|it| Band {
            name: "before the cliff".to_owned(),
            from: 0.0,
            to: gb(it.at),
        }));
        let title = format!("{}, on {}", super::title(report), words::drive(row.drive));
        Some(
            Chart::of(title, rounds.0.iter().copied(), Plot::Lines(lines))
                .saying(edges_left_out)
                .saying(course.finding().filter(|_| !is_of_a_file(row))),
        )
    };
    first_charts(passes(report, results).filter_map(chart))
}

/// Each bay's rows for each step and repeat.
fn passes<'a>(report: &Report, results: &'a Results) -> impl Iterator<Item = Series<'a>> + use<'a> {
    let mut passes = IndexMap::<_, Vec<_>>::new();
    for row in results.rows.iter().filter(|row| row.stands && report.steps.contains(&row.step.name))
    {
        passes
            .entry((row.cell.bay, row.step.title(), row.step.place.repeat))
            .or_default()
            .push(row);
    }
    passes.into_values().map(Series)
}

impl Course {
    /// Of one step, or of its rounds with a point for each.
    fn of(rounds: &[&Row], metric: Metric) -> Option<Self> {
        let measured: Vec<_> = rounds.iter().map(|row| row.trusted()).collect::<Option<_>>()?;
        let (mut profile, mut end) = (Profile::default(), Duration::ZERO);
        for round in &measured {
            end += round.elapsed;
            profile.add(&Sample { end, tallies: round.tallies, ..Sample::default() });
        }
        let silences = measured.iter().filter_map(|it| it.longest_silence);
        let longest_silence = silences.max().unwrap_or_default();
        let mut stall = 0..0;
        if let [only] = measured[..] {
            profile = only.profile.clone()?;
            stall = profile.only_stall(longest_silence).unwrap_or_default();
        }
        Some(Self {
            running: profile.without(&stall),
            stall,
            profile,
            metric,
            rate_of: if metric == Metric::Iops { Tally::iops } else { Tally::mb_per_s },
            capacity_bytes: rounds[0].drive?.capacity_bytes,
            only_writes: measured.iter().all(|it| it.tallies.read.ios == 0),
            longest_silence,
        })
    }

    fn change(&self) -> Option<Change> {
        let change = self.running_change()?;
        Some(Change { at: self.profile.put_back(&self.stall, change.at), ..change })
    }

    fn running_change(&self) -> Option<Change> {
        if self.running.0.len() < LEAST_POINTS || self.has_only_a_short_stall() {
            return None;
        }
        self.running.change(self.rate_of).filter(|change| change.is_sudden)
    }

    /// Whether what looks like a change is a stall that is too short to be placed and left out.
    fn has_only_a_short_stall(&self) -> bool {
        self.stall.is_empty()
            && self.longest_silence < LONG_STALL
            && self.running.is_change_explained_by(self.longest_silence, self.rate_of)
    }

    /// The stretches that hold a sudden change, each by the point at which it starts.
    fn edges(&self) -> Vec<usize> {
        let holds_edge = |point: &usize| self.profile.holds_edge(*point, self.rate_of);
        let mut edges = Vec::from_iter((0..self.profile.0.len()).filter(holds_edge));
        for edge in self.running_edges() {
            edges.push(if edge < self.stall.start { edge } else { edge + self.stall.len() });
        }
        edges.sort_unstable();
        edges.dedup();
        edges
    }

    fn running_edges(&self) -> Vec<usize> {
        let points = &self.running.0;
        let mut edges = Vec::from_iter(
            (0..points.len()).filter(|it| self.running.holds_edge(*it, self.rate_of)),
        );
        match self.running_change() {
            Some(Change { edge: Edge::TooEarly, .. }) => edges.push(0),
            Some(Change { edge: Edge::TooLate, at, .. }) => {
                edges.extend(points.partition_point(|point| point.at < at.at) + 1..points.len());
            }
            _ => {}
        }
        edges
    }

    /// The last is over at least two stretches, because the very last may be a sliver, and over at
    /// least a hundredth of the step. Neither it nor the first is given if it holds an edge.
    fn first_mean_and_last(&self) -> [Option<f64>; 3] {
        let mean = self.profile.rate(0, self.profile.0.len(), self.rate_of);
        let (points, edges) = (&self.running.0, self.running_edges());
        let Some(last) = points.last() else { return [None, mean, None] };
        let (end, tail_start) = (points.len(), last.at - last.at / 100);
        let mut tail =
            points.partition_point(|point| point.at <= tail_start).min(end.saturating_sub(2));
        if let Some(edge) = edges.iter().max().filter(|edge| **edge >= tail) {
            tail = edge + 1;
        }
        let rate = |from, to| self.running.rate(from, to, self.rate_of);
        [rate(0, 1).filter(|_| !edges.contains(&0)), mean, rate(tail, end)]
    }

    fn drive_writes(&self, at: Milestone) -> Option<f64> {
        self.only_writes.then(|| at.bytes as f64 / self.capacity_bytes as f64)
    }

    fn place(&self, at: Milestone) -> Value {
        json!({"seconds": at.at.as_secs_f64(), "bytes": at.bytes, "drive_writes": self.drive_writes(at)})
    }

    fn points(&self) -> Value {
        let edges = self.edges();
        let point = |(index, at): (usize, &Milestone)| {
            let mut value = self.place(*at);
            value["holds_edge"] = json!(edges.contains(&index));
            value["rate"] = json!(self.profile.rate(index, index + 1, self.rate_of));
            value
        };
        self.profile.0.iter().enumerate().map(point).collect()
    }

    fn finding(&self) -> Option<String> {
        let mut finding = self.shape()?;
        if !self.stall.is_empty() || self.has_only_a_short_stall() {
            let stall = rough_duration(self.longest_silence);
            finding += &format!(
                " The drive stalled for {stall}, which counts in the step's mean and is not taken for a cliff."
            );
        }
        Some(finding)
    }

    fn shape(&self) -> Option<String> {
        let show = |rate| words::value(self.metric, rate);
        let unit = words::unit(self.metric);
        let reach = |at: Milestone| {
            let writes = self
                .drive_writes(at)
                .map(|it| format!(", {} drive writes", rough_count(it)))
                .unwrap_or_default();
            format!("{} ({}{writes})", rough_size(at.bytes), rough_duration(at.at))
        };
        Some(match self.change() {
            _ if self.running.0.len() < LEAST_POINTS => {
                "The step was too short to show a cliff.".to_owned()
            }
            Some(Change { at, before, after, edge: Edge::TooEarly, .. }) => format!(
                "The rate {} within the first {}, which is too early to resolve: the rate before that \
                 is not known. Afterwards it is {} {unit}.",
                if after < before { "falls off a cliff" } else { "rises" },
                reach(at),
                show(after)
            ),
            Some(Change { at, before, after, edge: Edge::TooLate, .. }) => format!(
                "The rate {} from {} {unit} after {}, which is too late in the step to resolve: the \
                 rate after that is not known. Run the step for longer.",
                if after < before { "falls" } else { "rises" },
                show(before),
                reach(at)
            ),
            Some(Change { at, before, after, .. }) if after < before => {
                format!(
                    "The cliff is after {}: from {} to {} {unit}, which is {} of the rate before.",
                    reach(at),
                    show(before),
                    show(after),
                    percent(after / before)
                )
            }
            Some(Change { at, before, after, .. }) => format!(
                "It speeds up after {}: from {} to {} {unit}.",
                reach(at),
                show(before),
                show(after)
            ),
            None if self.running.change(self.rate_of).is_some()
                && !self.has_only_a_short_stall() =>
            {
                let [first, _, last] = self.first_mean_and_last();
                format!(
                    "There is no cliff: over {}, the rate goes gradually from {} to {} {unit}.",
                    reach(*self.profile.0.last()?),
                    show(first?),
                    show(last?)
                )
            }
            None => format!(
                "There is no cliff in {}: the mean is {} {unit}.",
                reach(*self.profile.0.last()?),
                show(self.first_mean_and_last()[1]?)
            ),
        })
    }
}
