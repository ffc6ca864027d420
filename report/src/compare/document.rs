//! A comparison for people.

use super::{Comparison, Difference, Side, letter};
use crate::document::{Document, Section};
use crate::footnotes::Footnotes;
use crate::format::Subject;
use crate::run::appendix;
use crate::words;

pub(super) fn of(comparison: &Comparison) -> Document {
    let Comparison { sides, steps, warnings, .. } = comparison;
    let legend = |(index, Side { run, drive, .. }): (usize, &Side)| {
        let (id, plan) = (run.header.id, &run.header.outline.name);
        format!(
            "{}: run {id}, {plan}, on {}: {}",
            letter(index),
            words::drive(Some(drive)),
            drive.model
        )
    };
    let empty = steps.is_empty().then(|| "No step has such a figure.".to_owned());
    let mut footnotes = Footnotes::default();
    Document {
        title: comparison.title(),
        lead: sides.iter().enumerate().map(legend).chain(empty).collect(),
        doubts: warnings.iter().map(|warning| ("Warning", warning.clone())).collect(),
        sections: vec![figures(comparison, &mut footnotes)],
        appendix: vec![
            method(sides),
            appendix::drives(sides.iter().map(|side| side.drive)),
            facts(sides),
        ],
        notes: footnotes.finish(),
        ..Document::default()
    }
}

fn figures<'a>(comparison: &Comparison<'a>, footnotes: &mut Footnotes) -> Section {
    let Comparison { sides, metric, steps, .. } = comparison;
    let mut table = Section::new(
        format!("Comparison ({})", words::unit(*metric)),
        &["step"],
        steps.keys().map(|it| vec![it.to_string()]).collect(),
    );
    let called = |index: usize| format!("{} ({})", letter(index), sides[index].drive.name);
    for (index, side) in sides.iter().enumerate() {
        table
            .columns
            .extend([format!(">{}", called(index)), format!(">{} against A", letter(index))]);
        for (title, row) in steps.keys().zip(&mut table.rows) {
            let marked = side.series.get(*title).map(|series| {
                words::joined([
                    &words::series_figure(*metric, series),
                    &footnotes.mark(&series.doubts()),
                ])
            });
            let difference = comparison.difference(index, title).map(|it| it.to_string());
            row.extend([marked, difference].map(Option::unwrap_or_default));
        }
        let subject = format!("{} against {}", called(index), called(0));
        if let Some(finding) = finding(comparison, index) {
            let mark = footnotes.mark(&comparison.doubts(index, steps.keys().copied()));
            table.findings.push((subject, words::joined([&finding, &mark])));
        }
    }
    table
}

/// The range of a side's differences from the first.
fn finding(comparison: &Comparison, index: usize) -> Option<String> {
    let differences = comparison
        .steps
        .keys()
        .filter_map(|title| Some((*title, comparison.difference(index, title)?)));
    let mut all = Vec::from_iter(differences);
    all.first()?;
    all.retain(|(_, it)| it.is_detectable != Some(false));
    all.sort_by(|a, b| a.1.percent.total_cmp(&b.1.percent));
    let at = |(title, Difference { percent, .. }): &(&str, Difference)| {
        format!(
            "{:.1}% {} at `{title}`",
            percent.abs(),
            if *percent < 0.0 { "lower" } else { "higher" }
        )
    };
    let figure = words::unit(comparison.metric).trim_end_matches(", µs");
    Some(match &all[..] {
        [] => "No step differs detectably.".to_owned(),
        [only] => format!("In {figure}, it is {}.", at(only)),
        [low, .., high] => format!("In {figure}, it is from {} to {}.", at(low), at(high)),
    })
}

/// Warnings say where another side did otherwise.
fn method(sides: &[Side]) -> Section {
    let steps = sides[0]
        .series
        .iter()
        .map(|(title, it)| vec![title.clone(), it.last().step.summary.clone()]);
    Section::new("The steps, as A did them", &["step", "what it does"], steps.collect())
}

fn facts(sides: &[Side]) -> Section {
    let row = |(index, Side { run, .. }): (usize, &Side)| {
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
    let columns = ["side", ">run", "plan", "sets", "seed", "version of ssdrig"];
    Section::new("The runs", &columns, sides.iter().enumerate().map(row).collect())
}
