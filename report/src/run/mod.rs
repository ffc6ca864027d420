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

use serde_json::Value;
use ssdrig_model::results::{Results, Row};

use crate::chart::{Chart, all_saying, left_out};
use crate::document::Document;
use crate::format::{Options, Sheet, Subject, Suite};
use crate::{exhibit, words};

/// Only a run's first bays have charts of their own and sparklines, so a report needs no other samples.
pub const CHARTED_BAYS: u32 = 24;

impl Subject for Results<'_> {
    fn document(&self) -> Document {
        let (run, header) = (self.run, &self.run.header);
        let standing = match words::standing(run.state(), run.outcome()) {
            "refused" if !run.cells.is_empty() => "refused on some drives",
            standing => standing,
        };
        let sets =
            Vec::from_iter(header.source.sets.iter().map(|set| format!("--set {set}"))).join(" ");
        let description = header.outline.description.iter().map(|it| it.replace('\n', " "));
        let (sections, footnotes) = tables::sections(self);
        Document {
            title: format!("Run {}: {}", header.id, header.outline.name),
            standing: Some(standing),
            aside: Some(format!("seed {}", header.seed)),
            lead: description
                .chain((!sets.is_empty()).then(|| format!("Changed by {sets}")))
                .chain(appendix::model_files(run))
                .collect(),
            doubts: run.reasons().into_iter().map(|reason| ("Why", reason.to_owned())).collect(),
            sections,
            appendix: appendix::sections(run),
            listings: appendix::listings(run),
            notes: footnotes.finish(),
        }
    }

    fn charts(&self) -> Vec<Chart> {
        let reports =
            self.run.header.outline.reports.iter().flat_map(|it| exhibit::charts(it, self));
        let standing = Vec::from_iter(
            self.rows.iter().filter(|row| row.stands && row.cell.bay < CHARTED_BAYS),
        );
        let bays = Vec::from_iter(standing.chunk_by(|a, b| a.cell.bay == b.cell.bay));
        let series = self.series();
        let mut own = Vec::from_iter(bays.iter().filter_map(|rows| timeline::rates(rows)));
        own.extend(bays.iter().filter_map(|rows| timeline::across_capacity(rows)));
        own.extend(
            bays.iter().flat_map(|rows| latency::charts(rows[0].cell.bay, &series, bays.len())),
        );
        own.extend(timeline::temperatures(self.run));
        own.extend(timeline::power(self.run, &bays));
        let all_bays = self.rows.last().map_or(0, |row| row.cell.bay as usize + 1);
        let the_rest = format!(
            "Only the first {CHARTED_BAYS} drives have charts of their own. The tables have them \
             all, and `ssdrig report --samples` has every sample."
        );
        let own = all_saying(own, left_out(bays.len(), all_bays, "drives", &the_rest));
        let standing = self.rows.iter().filter(|row| row.stands).count();
        let the_rest = "A later attempt took the place of each, and the tables have both.";
        all_saying(
            reports.chain(own).collect(),
            left_out(standing, self.rows.len(), "rows", the_rest),
        )
    }

    fn json(&self, options: Options) -> Value {
        json::run(self, options.samples)
    }

    fn fill(&self, sheet: &mut Sheet, options: Options) {
        if options.samples { sheet::samples(self, sheet) } else { sheet::results(self, sheet) }
    }

    fn suites(&self) -> Vec<Suite> {
        cases::suites(self)
    }
}

/// The rows of each drive, or of each volume.
fn by_drive<'a>(results: &'a Results) -> impl Iterator<Item = &'a [Row<'a>]> {
    results.rows.chunk_by(|a, b| (a.cell.bay, a.drive) == (b.cell.bay, b.drive))
}
