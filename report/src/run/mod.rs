//! The report of a run.

pub(crate) mod appendix;
mod cases;
mod gates;
pub mod json;
mod latency;
mod replay;
mod sheet;
mod tables;
mod timeline;

use std::io::{self, Write};
use std::iter::Peekable;

use ssdrig_model::event::Cell;
use ssdrig_model::measurement::Sample;
use ssdrig_model::results::{Results, Row};

use crate::chart::{Chart, all_saying, left_out};
use crate::document::Document;
use crate::format::{Sheet, Subject, Suite};
use crate::{exhibit, words};

/// A run's samples in the order of its rows. They are written as they come, and never held.
pub struct Samples<'a>(Peekable<Box<dyn Iterator<Item = ReadSample> + 'a>>);

type ReadSample = io::Result<(Cell, Sample)>;

impl<'a> Samples<'a> {
    pub fn new(samples: impl Iterator<Item = ReadSample> + 'a) -> Self {
        let boxed: Box<dyn Iterator<Item = _>> = Box::new(samples);
        Self(boxed.peekable())
    }

    /// Writes the run's JSON, with each row's samples.
    pub fn write_json(self, results: &Results, out: &mut dyn Write) -> io::Result<()> {
        json::write(results, Some(self), out)
    }

    /// Writes a line for each sample.
    pub fn write_csv(self, results: &Results, out: &mut dyn Write) -> io::Result<()> {
        Sheet::write(out, |sheet| sheet::samples(results, self, sheet))
    }

    fn next_of(&mut self, row: &Row) -> io::Result<Option<Sample>> {
        let is_later = |cell: &Cell| cell.row_order() > row.cell.row_order();
        while let Some(next) = self.0.next_if(|next| !next.as_ref().is_ok_and(|it| is_later(&it.0)))
        {
            // An open run may have samples of an attempt that began after its rows were read.
            let (cell, sample) = next?;
            if cell == row.cell {
                return Ok(Some(sample));
            }
        }
        Ok(None)
    }
}

impl std::fmt::Debug for Samples<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Samples").finish_non_exhaustive()
    }
}

impl Subject for Results<'_> {
    fn title(&self) -> String {
        format!("Run {}: {}", self.run.header.id, self.run.header.outline.name)
    }

    fn document(&self) -> Document {
        let (run, header) = (self.run, &self.run.header);
        let standing = match words::standing(run.state(), run.outcome()) {
            "refused" if !run.cells.is_empty() => "refused on some drives",
            standing => standing,
        };
        let sets =
            Vec::from_iter(header.source.sets.iter().map(|set| format!("--set {set}"))).join(" ");
        let description = header.outline.description.iter().map(|it| it.replace('\n', " "));
        let damage = run.damage.iter().map(|damage| ("Damaged", damage.what.clone()));
        let reasons = run.reasons().into_iter().map(|reason| ("Why", reason.to_owned()));
        let (sections, footnotes) = tables::sections(self);
        Document {
            title: self.title(),
            standing: Some(standing),
            aside: Some(format!("seed {}", header.seed)),
            lead: description
                .chain((!sets.is_empty()).then(|| format!("Changed by {sets}")))
                .chain(appendix::model_files(run))
                .collect(),
            doubts: damage.chain(reasons).collect(),
            sections,
            appendix: appendix::sections(run),
            listings: appendix::listings(run),
            notes: footnotes.finish(),
        }
    }

    fn charts(&self) -> Vec<Chart> {
        let reports =
            self.run.header.outline.reports.iter().flat_map(|it| exhibit::charts(it, self));
        let standing = Vec::from_iter(self.rows.iter().filter(|row| row.stands));
        let bays = Vec::from_iter(standing.chunk_by(|a, b| a.cell.bay == b.cell.bay));
        let mut series = self.series();
        series.sort_by_key(|series| series.last().cell.bay);
        let mut own = Vec::from_iter(bays.iter().filter_map(|rows| timeline::rates(rows)));
        own.extend(bays.iter().filter_map(|rows| timeline::across_capacity(rows)));
        for of_bay in series.chunk_by(|a, b| a.last().cell.bay == b.last().cell.bay) {
            own.extend(latency::charts(of_bay, bays.len()));
        }
        own.extend(bays.iter().filter_map(|rows| timeline::latencies(rows)));
        own.extend(timeline::temperatures(self.run));
        own.extend(timeline::power(self.run, &bays));
        let own = all_saying(
            own,
            self.run.damage.first().map(|_| {
                "Some of this run's stored data is damaged, so its charts may have gaps.".to_owned()
            }),
        );
        let the_rest = "A later attempt took the place of each, and the tables have both.";
        all_saying(
            reports.chain(own).collect(),
            left_out(standing.len(), self.rows.len(), "rows", the_rest),
        )
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        json::write(self, None, out)
    }

    fn write_csv(&self, sheet: &mut Sheet) -> io::Result<()> {
        sheet::results(self, sheet)
    }

    fn suites(&self) -> Vec<Suite> {
        cases::suites(self)
    }
}

/// The rows of each drive, or of each volume.
fn by_drive<'a>(results: &'a Results) -> impl Iterator<Item = &'a [Row<'a>]> {
    results.rows.chunk_by(|a, b| (a.cell.bay, a.drive) == (b.cell.bay, b.drive))
}
