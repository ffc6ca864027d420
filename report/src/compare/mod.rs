//! Drives side by side, from one run or several, each set against the first.

mod conditions;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::plan::{Metric, StepOutline};
use ssdrig_model::results::{Results, Series};
use ssdrig_model::run::Run;

use crate::footnotes::Footnotes;
use crate::json::{self, SCHEMA};
use crate::lists::Listing;
use crate::table::{grid, notes, wrap};
use crate::words::{self, NOT_AVAILABLE};

/// One drive in one run.
#[derive(Debug)]
pub struct Side<'a> {
    run: &'a Run,
    pub drive: &'a Drive,
    /// By their titles.
    series: IndexMap<String, Series<'a>>,
}

/// How a side's figure stands to the first side's.
#[derive(Debug, Clone, Copy)]
struct Difference {
    percent: f64,
    /// `None` unless both were repeated.
    margin_percent: Option<f64>,
    is_detectable: Option<bool>,
}

impl<'a> Side<'a> {
    /// One for each bay that has been given its drive.
    pub fn all_of(results: &'a Results) -> Vec<Self> {
        let mut sides = IndexMap::new();
        for series in results.series() {
            let row = series.last();
            let Some(drive) = row.drive else { continue };
            let side = sides.entry(row.cell.bay).or_insert(Self {
                run: results.run,
                drive,
                series: IndexMap::new(),
            });
            side.series.insert(row.step.title(), series);
        }
        sides.into_values().collect()
    }

    fn estimate(&self, title: &str, metric: Metric) -> Option<Estimate> {
        self.series.get(title)?.estimate(metric)
    }

    fn against(&self, first: &Self, title: &str, metric: Metric) -> Option<Difference> {
        let base = first.estimate(title, metric).filter(|it| {
            it.mean > 0.0 && first.drive.is_simulated() == self.drive.is_simulated()
        })?;
        let (difference, percent) =
            (self.estimate(title, metric)?.minus(base), |value: f64| value / base.mean * 100.0);
        let margin_percent = difference.margin().map(percent);
        Some(Difference {
            percent: percent(difference.mean),
            margin_percent,
            is_detectable: margin_percent.map(|_| !difference.may_be_zero()),
        })
    }
}

/// A, B and so on.
fn letter(index: usize) -> String {
    let last = char::from(b'A' + (index % 26) as u8);
    if index < 26 { last.into() } else { format!("{}{last}", letter(index / 26 - 1)) }
}

/// There are at least two `sides`.
pub fn compare(sides: &[Side], metric: Metric) -> Listing {
    let mut steps: IndexMap<&str, &StepOutline> = sides
        .iter()
        .flat_map(|side| &side.series)
        .map(|(title, series)| (title.as_str(), series.last().step))
        .collect();
    steps.retain(|title, _| {
        sides
            .iter()
            .filter_map(|side| side.series.get(*title)?.last().measurement)
            .any(|it| metric.of(it).is_some())
    });
    let warnings = conditions::warnings(sides, &Vec::from_iter(steps.keys().copied()));
    let side_json = |side: &Side| json!({"run": side.run.header.id.to_string(), "plan": side.run.header.outline.name, "drive": json::drive(side.drive)});
    let line = |(title, step): (&&str, &&StepOutline)| {
        let values: Value = sides
            .iter()
            .enumerate()
            .map(|(index, side)| value_json(side, (index > 0).then(|| &sides[0]), title, metric))
            .collect();
        json!({"step": step.name, "point": json::point(&step.point), "stream": step.place.stream, "values": values})
    };
    let json = json!({
        "schema": SCHEMA,
        "metric": metric.name(),
        "sides": sides.iter().map(side_json).collect::<Value>(),
        "warnings": Vec::from_iter(&warnings),
        "lines": steps.iter().map(line).collect::<Value>(),
    });
    Listing { text: text(sides, &Vec::from_iter(steps.into_keys()), metric, &warnings), json }
}

fn value_json(side: &Side, first: Option<&Side>, title: &str, metric: Metric) -> Option<Value> {
    let (series, estimate) = (side.series.get(title)?, side.estimate(title, metric));
    let difference = first.and_then(|first| side.against(first, title, metric));
    Some(json!({
        "mean": estimate.map(|it| it.mean),
        "margin": estimate.and_then(Estimate::margin),
        "repeats": series.repeats().count(),
        "notes": series.notes().map(|it| it.code.as_str()).collect::<Value>(),
        "difference": difference.map(|it| json!({"percent": it.percent, "margin_percent": it.margin_percent, "detectable": it.is_detectable})),
    }))
}

fn text(sides: &[Side], titles: &[&str], metric: Metric, warnings: &IndexSet<String>) -> String {
    let legend = sides.iter().enumerate().map(|(index, Side { run, drive, .. })| {
        wrap(
            &format!("{}: ", letter(index)),
            &format!(
                "run {}, {}, on {}: {}",
                run.header.id,
                run.header.outline.name,
                words::drive(Some(drive)),
                drive.model
            ),
            usize::MAX,
        )
    });
    let (mut columns, mut rows, mut footnotes) = (
        vec!["step".to_owned()],
        Vec::from_iter(titles.iter().map(|it| vec![it.to_string()])),
        Footnotes::default(),
    );
    for (index, side) in sides.iter().enumerate() {
        columns.extend([format!(">{}", letter(index)), format!("{} against A", letter(index))]);
        for (title, row) in titles.iter().zip(&mut rows) {
            let value = side
                .estimate(title, metric)
                .map_or(NOT_AVAILABLE.to_owned(), |it| words::estimate(metric, it));
            row.push(
                side.series
                    .get(*title)
                    .map(|it| words::joined([&value, &footnotes.mark(it.notes())]))
                    .unwrap_or_default(),
            );
            row.push(match side.against(&sides[0], title, metric).filter(|_| index > 0) {
                None => String::new(),
                Some(Difference { is_detectable: Some(false), .. }) => {
                    "no detectable change".to_owned()
                }
                Some(Difference { percent, margin_percent: Some(margin), .. }) => {
                    format!("{percent:+.1}% ± {margin:.1}")
                }
                Some(Difference { percent, .. }) => format!("{percent:+.1}%"),
            });
        }
    }
    let table = if rows.is_empty() {
        "No step has such a figure.".to_owned()
    } else {
        grid(&columns, rows)
    };
    let warnings = warnings.iter().map(|warning| wrap("Warning: ", warning, usize::MAX));
    let blocks = [
        Vec::from_iter(legend).join("\n"),
        Vec::from_iter(warnings).join("\n"),
        format!("Comparison ({})\n{table}", words::unit(metric)),
        notes(&footnotes, usize::MAX).unwrap_or_default(),
    ];
    blocks.into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n\n") + "\n"
}
