//! A comparison for people.

use indexmap::IndexSet;

use super::{Comparison, Side, letter};
use crate::document::{Document, Section};
use crate::footnotes::Footnotes;
use crate::run::appendix;
use crate::words::{self, NOT_AVAILABLE};

pub(super) fn of(comparison: &Comparison) -> Document {
    let Comparison { sides, metric, steps, warnings } = comparison;
    let mut table = Section::new(
        format!("Comparison ({})", words::unit(*metric)),
        &["step"],
        steps.keys().map(|it| vec![it.to_string()]).collect(),
    );
    let mut footnotes = Footnotes::default();
    for (index, side) in sides.iter().enumerate() {
        table
            .columns
            .extend([format!(">{}", letter(index)), format!(">{} against A", letter(index))]);
        for (title, row) in steps.keys().zip(&mut table.rows) {
            let value = side
                .estimate(title, *metric)
                .map_or(NOT_AVAILABLE.to_owned(), |it| words::estimate(*metric, it));
            row.push(
                side.series
                    .get(*title)
                    .map(|it| words::joined([&value, &footnotes.mark(it.notes())]))
                    .unwrap_or_default(),
            );
            row.push(
                comparison.difference(index, title).map(|it| it.to_string()).unwrap_or_default(),
            );
        }
        table.findings.extend(
            finding(comparison, index)
                .map(|finding| (format!("{} against A", letter(index)), finding)),
        );
    }
    let legend = |(index, Side { run, drive, .. }): (usize, &Side)| {
        format!(
            "{}: run {}, {}, on {}: {}",
            letter(index),
            run.header.id,
            run.header.outline.name,
            words::drive(Some(drive)),
            drive.model
        )
    };
    let empty = steps.is_empty().then(|| "No step has such a figure.".to_owned());
    let runs = IndexSet::<_>::from_iter(sides.iter().map(|side| side.run.header.id.to_string()));
    let facts = |(index, Side { run, .. }): (usize, &Side)| {
        let header = &run.header;
        vec![
            letter(index),
            header.id.to_string(),
            header.outline.name.clone(),
            header.source.sets.join(" "),
            header.seed.to_string(),
            header.version.clone(),
        ]
    };
    let facts = Section::new(
        "The runs",
        &["side", ">run", "plan", "sets", "seed", "version of ssdrig"],
        sides.iter().enumerate().map(facts).collect(),
    );
    Document {
        title: format!(
            "Comparison of {} {}",
            if runs.len() == 1 { "the drives of run" } else { "runs" },
            Vec::from_iter(runs).join(", ")
        ),
        lead: sides.iter().enumerate().map(legend).chain(empty).collect(),
        doubts: warnings.iter().map(|warning| ("Warning", warning.clone())).collect(),
        sections: vec![table],
        appendix: vec![appendix::drives(sides.iter().map(|side| side.drive)), facts],
        notes: footnotes.finish(),
        ..Document::default()
    }
}

/// The range of a side's differences from the first.
fn finding(comparison: &Comparison, index: usize) -> Option<String> {
    let mut all = Vec::from_iter(
        comparison
            .steps
            .keys()
            .filter_map(|title| Some((title, comparison.difference(index, title)?))),
    );
    all.first()?;
    all.retain(|(_, it)| it.is_detectable != Some(false));
    all.sort_by(|a, b| a.1.percent.total_cmp(&b.1.percent));
    Some(match &all[..] {
        [] => "No step differs detectably.".to_owned(),
        [(title, only)] => format!("It differs by {only} at `{title}`."),
        [(low_title, low), .., (high_title, high)] => {
            format!("It differs by between {low} at `{low_title}` and {high} at `{high_title}`.")
        }
    })
}
