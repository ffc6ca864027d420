//! Drives side by side, from one run or several, each set against the first.

mod conditions;
mod document;

use std::fmt;
use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use ssdrig_model::drive::Drive;
use ssdrig_model::estimate::Estimate;
use ssdrig_model::plan::{Kind, Metric, StepOutline};
use ssdrig_model::results::{Doubts, Results, Series};
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;

use crate::chart::{self, Chart, Figure};
use crate::document::Document;
use crate::format::{Case, Sheet, Subject, Suite, Tested, write_json};
use crate::run::json;
use crate::{SCHEMA, words};

/// A smaller difference is not told from none, however well the repeats agree. Percentiles are no finer.
const RESOLUTION_PERCENT: f64 = 0.5;

#[derive(Debug)]
pub struct Comparison<'a> {
    sides: &'a [Side<'a>],
    metric: Metric,
    /// Those that have the metric on any side, by their titles.
    steps: IndexMap<&'a str, &'a StepOutline>,
    warnings: IndexSet<String>,
}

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
    interval_percent: Option<[f64; 2]>,
    /// `None` unless both were repeated.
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
        let own = self.estimate(title, metric)?;
        let (difference, to_percent) = (own.minus(base), |ratio: f64| (ratio - 1.0) * 100.0);
        let percent = to_percent(own.mean / base.mean);
        Some(Difference {
            percent,
            interval_percent: own.ratio_interval(base).map(|ends| ends.map(to_percent)),
            is_detectable: difference
                .margin()
                .map(|_| !difference.may_be_zero() && percent.abs() >= RESOLUTION_PERCENT),
        })
    }
}

/// A, B and so on.
fn letter(index: usize) -> String {
    let last = char::from(b'A' + (index % 26) as u8);
    if index < 26 { last.into() } else { format!("{}{last}", letter(index / 26 - 1)) }
}

impl<'a> Comparison<'a> {
    /// There are at least two `sides`.
    pub fn new(sides: &'a [Side<'a>], metric: Metric) -> Self {
        let mut steps: IndexMap<_, _> = sides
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
        let mut warnings = conditions::warnings(sides, &Vec::from_iter(steps.keys().copied()));
        if metric == Metric::P99Latency && sides.iter().any(|it| it.drive.is_simulated()) {
            warnings.insert(words::SIMULATED_TAIL.to_owned());
        }
        Self { sides, metric, steps, warnings }
    }

    fn warnings_text(&self) -> String {
        Vec::from_iter(self.warnings.iter().map(String::as_str)).join(" ")
    }

    /// Of the side at `index` from the first.
    fn difference(&self, index: usize, title: &str) -> Option<Difference> {
        self.sides[index].against(&self.sides[0], title, self.metric).filter(|_| index > 0)
    }

    /// The doubts about how the side at `index` differs from the first at the steps with these `titles`.
    fn doubts<'t>(&self, index: usize, titles: impl IntoIterator<Item = &'t str>) -> Doubts {
        let both = |title| [0, index].map(|side| self.sides[side].series.get(title));
        Doubts::of(
            titles.into_iter().flat_map(both).flatten().flat_map(|series| series.0.iter().copied()),
        )
    }

    fn value_json(&self, index: usize, title: &str) -> Option<Value> {
        let series = self.sides[index].series.get(title)?;
        let estimate = self.sides[index].estimate(title, self.metric);
        let difference = |it: Difference| {
            let [low, high] = [0, 1].map(|end| it.interval_percent.map(|ends| ends[end]));
            json!({"percent": it.percent, "low_percent": low, "high_percent": high, "detectable": it.is_detectable, "notes": self.doubts(index, [title]).codes().collect::<Value>()})
        };
        Some(json!({
            "mean": estimate.map(|it| it.mean),
            "margin": estimate.and_then(Estimate::margin),
            "repeats": series.repeats().count(),
            "notes": series.doubts().codes().collect::<Value>(),
            "flush_mean": series.flush_estimate(self.metric).map(|it| it.mean),
            "difference": self.difference(index, title).map(difference),
        }))
    }

    fn name(&self, index: usize) -> String {
        let drive = self.sides[index].drive;
        format!(
            "{}: {}{}",
            letter(index),
            drive.model,
            if drive.is_simulated() { " (simulated)" } else { "" }
        )
    }
}

impl Subject for Comparison<'_> {
    fn title(&self) -> String {
        let runs =
            IndexSet::<_>::from_iter(self.sides.iter().map(|it| it.run.header.id.to_string()));
        let what = if runs.len() == 1 { "the drives of run" } else { "runs" };
        format!("Comparison of {what} {}", Vec::from_iter(runs).join(", "))
    }

    fn document(&self) -> Document {
        document::of(self)
    }

    fn charts(&self) -> Vec<Chart> {
        let measuring =
            Vec::from_iter(self.steps.iter().filter(|(_, step)| step.kind != Kind::Purge.name()));
        let mut figures = Vec::new();
        for (title, _) in &measuring {
            for (index, side) in self.sides.iter().enumerate() {
                if let Some(series) = side.series.get(**title) {
                    figures.extend(Figure::of(&self.name(index), series, self.metric));
                }
            }
        }
        let purges = chart::left_out(
            measuring.len(),
            self.steps.len(),
            "steps",
            "A purge is no test, so only the table has it.",
        );
        let doubt = || {
            (!self.warnings.is_empty()).then(|| {
                format!(
                    "The report has {} about this comparison.",
                    counted(self.warnings.len(), "warning")
                )
            })
        };
        chart::of_figures("Comparison", self.metric, &figures)
            .into_iter()
            .map(|it| it.saying(purges.clone()).saying(doubt()))
            .collect()
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let side = |Side { run, drive, .. }: &Side| {
            json!({
                "run": run.header.id.to_string(),
                "plan": run.header.outline.name,
                "drive": json::drive(drive),
            })
        };
        let line = |(title, step): (&&str, &&StepOutline)| {
            let values =
                Value::from_iter((0..self.sides.len()).map(|index| self.value_json(index, title)));
            json!({"step": step.name, "point": json::point(&step.point), "stream": step.place.stream, "values": values})
        };
        let whole = json!({
            "schema": SCHEMA,
            "metric": self.metric.name(),
            "sides": self.sides.iter().map(side).collect::<Value>(),
            "warnings": Vec::from_iter(&self.warnings),
            "lines": self.steps.iter().map(line).collect::<Value>(),
        });
        write_json(&whole, out)
    }

    fn write_csv(&self, sheet: &mut Sheet) -> io::Result<()> {
        let naming = [
            "step",
            "point",
            "stream",
            "side",
            "run",
            "host",
            "drive",
            "model",
            "simulated",
            "metric",
            "notes",
            "warnings",
        ];
        let figures = [
            "mean",
            "margin",
            "repeats",
            "difference/percent",
            "difference/low_percent",
            "difference/high_percent",
            "difference/detectable",
            "flush_mean",
        ];
        sheet.line(naming.iter().chain(&figures).map(|it| it.replace('/', "_")))?;
        for (title, step) in &self.steps {
            for (index, Side { run, drive, series }) in self.sides.iter().enumerate() {
                let Some((series, value)) = series.get(*title).zip(self.value_json(index, title))
                else {
                    continue;
                };
                let notes = Vec::from_iter(series.doubts().codes()).join(" ");
                let naming = [
                    json!(step.name),
                    json!(step.point.to_string()),
                    json!(step.place.stream),
                    json!(letter(index)),
                    json!(run.header.id.0),
                    json!(drive.host),
                    json!(drive.name),
                    json!(drive.model),
                    json!(drive.is_simulated()),
                    json!(self.metric.name()),
                    json!(notes),
                    json!(self.warnings_text()),
                ];
                sheet.line(
                    naming
                        .into_iter()
                        .chain(figures.map(|path| json!(value.pointer(&format!("/{path}"))))),
                )?;
            }
        }
        Ok(())
    }

    /// A step fails where it is detectably worse than on the first side. Without repeats, none can pass.
    fn suites(&self) -> Vec<Suite> {
        let case = |index, title: &str| match self.difference(index, title) {
            None => Case::new(
                title,
                Tested::Inconclusive,
                "one side has no figure, or only one is simulated",
            ),
            Some(it) => {
                let result = match it.is_detectable {
                    None => Tested::Skipped,
                    Some(true) if (it.percent > 0.0) == self.metric.is_better_low() => {
                        Tested::Failed
                    }
                    Some(_) => Tested::Passed,
                };
                let notes = words::notes(&self.doubts(index, [title])).map(|it| format!(". {it}"));
                Case::new(title, result, format!("against A: {it}{}", notes.unwrap_or_default()))
            }
        };
        let conditions = |index: usize| {
            let is_fair = conditions::is_like_for_like(&self.sides[0], &self.sides[index]);
            let result = if is_fair { Tested::Skipped } else { Tested::Inconclusive };
            (!self.warnings.is_empty())
                .then(|| Case::new("conditions", result, self.warnings_text()))
        };
        (1..self.sides.len())
            .map(|index| Suite {
                name: self.name(index),
                cases: self
                    .steps
                    .keys()
                    .map(|title| case(index, title))
                    .chain(conditions(index))
                    .collect(),
            })
            .collect()
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self { is_detectable: Some(false), .. } => f.write_str("no detectable change"),
            Self { percent, interval_percent: Some([low, high]), .. } if high - low >= 0.1 => {
                write!(f, "{percent:+.1}% ({low:+.1} to {high:+.1})")
            }
            Self { percent, .. } => write!(f, "{percent:+.1}%"),
        }
    }
}
