//! The rows that measure the same thing: a step's rounds and repeats.

use std::collections::BTreeMap;

use super::{Doubts, Results, Row};
use crate::estimate::{Estimate, NEGLIGIBLE};
use crate::event::Status;
use crate::measurement::{Latencies, Measurement};
use crate::note::Note;
use crate::plan::Metric;
use crate::steady::WINDOW;

/// One bay's rows for one step, stream and point, less the rounds before its window. It is never empty.
#[derive(Debug, Clone)]
pub struct Series<'a>(pub Vec<&'a Row<'a>>);

impl Results<'_> {
    /// In the order of their first rows.
    pub fn series(&self) -> Vec<Series<'_>> {
        groups(&self.rows)
            .into_iter()
            .map(|group| Series(group.into_iter().map(|index| &self.rows[index]).collect()))
            .collect()
    }
}

impl<'a> Series<'a> {
    /// The last that was done, if any was.
    pub fn last(&self) -> &'a Row<'a> {
        self.0.iter().rfind(|row| row.status == Status::Done).unwrap_or(&self.0[0])
    }

    /// The rows of each repeat, less those that the run did not get through.
    pub fn repeats(&self) -> impl Iterator<Item = &[&'a Row<'a>]> {
        let is_over = |row: &&Row| matches!(row.status, Status::Done | Status::Failed);
        self.0
            .chunk_by(|a, b| a.step.place.repeat == b.step.place.repeat)
            .filter(move |rounds| rounds.iter().all(is_over))
    }

    /// The series' figure, with an interval if it was repeated. There is no figure unless all of its
    /// rows can be trusted.
    ///
    /// A latency is that of all the I/Os together. Any other figure is the mean of the repeats, each
    /// of which is the mean of its rounds.
    pub fn estimate(&self, metric: Metric) -> Option<Estimate> {
        if metric.is_latency() {
            return self.latency(metric, Measurement::transfer_latencies);
        }
        let mut means = Vec::new();
        for rounds in self.repeats() {
            let sum: Option<f64> = rounds.iter().map(|row| metric.of(row.trusted()?)).sum();
            means.push(sum? / rounds.len() as f64);
        }
        Estimate::of(&means)
    }

    /// The same latency figure for the flushes among its writes, if it has any. A write is not safe
    /// until its flush is done, so wherever a write's latency is shown, this goes beside it.
    pub fn flush_estimate(&self, metric: Metric) -> Option<Estimate> {
        self.latency(metric, Measurement::flush_latencies)
    }

    fn latency(&self, metric: Metric, of: fn(&Measurement) -> Latencies) -> Option<Estimate> {
        let mut all = Latencies::default();
        let mut figures = Vec::new();
        for rounds in self.repeats() {
            let mut repeat = Latencies::default();
            for row in rounds {
                let round = of(row.trusted()?);
                repeat.add(&round.tally, &round.histogram);
            }
            figures.push(metric.of_latencies(&repeat)?);
            all.add(&repeat.tally, &repeat.histogram);
        }
        Some(Estimate::of(&figures)?.centred_on(metric.of_latencies(&all)?))
    }

    pub fn doubts(&self) -> Doubts {
        Doubts::of(self.0.iter().copied())
    }
}

fn groups(rows: &[Row]) -> Vec<Vec<usize>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, row) in rows.iter().enumerate().filter(|(_, row)| row.counts) {
        groups.entry((row.cell.bay, row.step.title())).or_default().push(index);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_unstable();
    groups
}

/// Drops the rounds that were not needed, and marks those that a steady figure is taken from.
pub(super) fn settle_rounds(rows: &mut Vec<Row>) {
    let mut unneeded = vec![false; rows.len()];
    for closing in 0..rows.len() {
        let (earlier, [own, ..]) = rows.split_at_mut(closing) else { continue };
        let Some(rounds) = &own.step.rounds else { continue };
        let steps = rounds.steps_before(own.cell.step);
        let first = closing
            - earlier
                .iter()
                .rev()
                .take_while(|it| {
                    (it.cell.bay, it.cell.attempt) == (own.cell.bay, own.cell.attempt)
                        && steps.contains(&it.cell.step)
                })
                .count();
        let ran = own.measurement.and_then(|it| it.rounds).map(|it| it.count);
        let begun = earlier[first..]
            .iter()
            .rfind(|it| it.measurement.is_some() || it.status == Status::Running);
        let reached = ran.or_else(|| begun?.step.place.round).unwrap_or(1);
        for (row, unneeded) in earlier[first..].iter_mut().zip(&mut unneeded[first..]) {
            let round = row.step.place.round.unwrap_or(1);
            *unneeded = ran.is_some() && round > reached;
            row.is_latest = round == reached;
            row.counts &= rounds.tracked.is_empty() || round + WINDOW as u32 > reached;
            if row.counts && own.status == Status::Done {
                row.notes.extend(own.notes.iter().cloned());
            }
        }
    }
    let mut unneeded = unneeded.into_iter();
    rows.retain(|_| unneeded.next() != Some(true));
}

pub(super) fn note_noise(rows: &mut [Row]) {
    if rows.iter().all(|row| row.step.place.repeat.is_none()) {
        return;
    }
    for group in groups(rows) {
        let estimate =
            Series(group.iter().map(|index| &rows[*index]).collect()).estimate(Metric::MbPerS);
        if let Some(margin) =
            estimate.and_then(|it| Some(it.margin()? / it.mean)).filter(|it| *it > NEGLIGIBLE)
        {
            for index in group {
                let row = &mut rows[index];
                row.notes.extend((row.status == Status::Done).then(|| Note::noisy(margin)));
            }
        }
    }
}
