//! Presents a model's predictions beside a drive's measurements, for `ssdrig twin check`.

use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value, json};
use ssdrig_model::text::counted;
use ssdrig_model::units::{format_size, rough_size};
use ssdrig_twin::{Check, CheckedPoint, Errors, Figures, Point, State};

use crate::chart::{Axis, Chart, Curve, CurveStyle, LinePlot, Plot};
use crate::display;
use crate::document::{Document, Finding, Footnote, Section, Warning};
use crate::format::{self, CsvWriter, JsonPath, Reportable, TestSuite};
use crate::status::Tone;
use crate::table::{Column, Table};

/// A figure whose errors are summed up.
struct Compared {
    /// The figure's key in the JSON.
    key: &'static str,
    name: &'static str,
    error: fn(&CheckedPoint) -> Option<f64>,
}

const COMPARED: [Compared; 3] = [
    Compared { key: "iops", name: "Rate", error: |point| point.rate_error() },
    Compared {
        key: "write_amplification",
        name: "Write amplification",
        error: |point| point.amplification_error(),
    },
    Compared { key: "p99_latency_us", name: "p99 latency", error: |point| point.p99_error() },
];

const LOAD_KEYS: [&str; 11] = [
    "origin",
    "do",
    "block_size",
    "queue_depth",
    "workers",
    "reads",
    "offset",
    "span",
    "state",
    "sync",
    "hot_zone",
];

impl Reportable for Check<'_> {
    fn title(&self) -> String {
        format!("Model {} at {}", self.model.name(), counted(self.points.len(), "point"))
    }

    fn document(&self) -> Document {
        let mut notes = IndexSet::new();
        let mut section = Section::new("Measured and predicted", point_table(self, &mut notes));
        section.remarks.push(
            "Each prediction is from a simulation of that point. An error is how far it is above \
             or below the measurement. A twin is never fitted to tail latency, so do not rely on \
             its p99."
                .to_owned(),
        );
        for compared in &COMPARED {
            if let Some(errors) = self.errors(compared.error) {
                section.findings.push(Finding {
                    subject: compared.name.to_owned(),
                    text: display::as_sentence(&describe_errors(errors)),
                });
            }
        }

        let warning =
            |text: &String| Warning { label: "Warning", tone: Tone::Unsure, text: text.clone() };
        let footnote = |(code, text): (&str, &str)| Footnote {
            code: code.to_owned(),
            text: text.to_owned(),
            locations: String::new(),
        };
        Document {
            title: self.title(),
            warnings: self.warnings.iter().map(warning).collect(),
            sections: vec![section],
            footnotes: notes.into_iter().map(footnote).collect(),
            ..Document::default()
        }
    }

    fn charts(&self) -> Vec<Chart> {
        let rates = scatter_chart(self, "IOPS", &COMPARED[0], |it| {
            it.point.measured_iops().zip(it.predicted.iops)
        });
        let amplification = scatter_chart(self, "write amplification", &COMPARED[1], |it| {
            it.point.measured.write_amplification.zip(it.predicted.write_amplification)
        });
        rates.into_iter().chain(amplification).collect()
    }

    fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut errors = Map::new();
        for compared in &COMPARED {
            errors.insert(compared.key.to_owned(), errors_json(self.errors(compared.error)));
        }
        let twin = self.model.bays()[0].twin();
        let document = json!({
            "model": self.model.name(),
            "left_out_error": twin.and_then(|twin| twin.left_out_error()),
            "assumed": twin.map(|twin| twin.assumed()),
            "errors": errors,
            "warnings": self.warnings,
            "points": self.points.iter().map(|point| point_json(self, point)).collect::<Value>(),
        });
        format::write_json(&document, out)
    }

    fn write_csv(&self, csv: &mut CsvWriter) -> io::Result<()> {
        let mut paths = Vec::from(LOAD_KEYS.map(|key| JsonPath::new(&[key])));
        for (figure, _) in Figures::default().named() {
            paths.extend(["measured", "predicted"].map(|side| JsonPath::new(&[side, figure])));
        }
        csv.write_line(paths.iter().map(JsonPath::column_name).chain(["notes".to_owned()]))?;
        for point in &self.points {
            let object = point_json(self, point);
            let codes: Vec<&str> = point.notes.iter().map(|note| note.code.as_str()).collect();
            csv.write_line(
                paths.iter().map(|path| path.value_in(&object)).chain([codes.join(" ").into()]),
            )?;
        }
        Ok(())
    }

    /// A check passes no verdict, so it has no test cases.
    fn junit_suites(&self) -> Vec<TestSuite> {
        Vec::new()
    }
}

/// Sums up some errors in words that can follow a colon.
pub fn describe_errors(errors: Errors) -> String {
    let Errors { count, median, p90, worst } = errors;
    format!(
        "the error over {} is {:.1}% at the median, {:.1}% at the 90th percentile, and {:.1}% at \
         worst",
        counted(count, "point"),
        median * 100.0,
        p90 * 100.0,
        worst * 100.0
    )
}

pub fn errors_json(errors: Option<Errors>) -> Value {
    let Some(Errors { count, median, p90, worst }) = errors else { return Value::Null };
    json!({"count": count, "median": median, "p90": p90, "worst": worst})
}

/// Returns the table of points, and adds the code and the text of each note that it marks to
/// `notes`.
fn point_table<'a>(check: &'a Check, notes: &mut IndexSet<(&'a str, &'a str)>) -> Table {
    let figures = |title: &str| Column::figures(title).with_wrappable_title();
    let mut table = Table::new([
        Column::text("load"),
        Column::text("state"),
        Column::figures("span"),
        figures("measured IOPS"),
        figures("predicted IOPS"),
        Column::figures("error"),
        figures("predicted MB/s").with_drop_rank(2),
        figures("measured WA"),
        figures("predicted WA"),
        figures("measured p99, µs").with_drop_rank(0),
        figures("predicted p99, µs").with_drop_rank(1),
        Column::text("notes"),
        Column::text("from").with_drop_rank(3),
    ]);
    let shown =
        |value: Option<f64>, format: fn(f64) -> String| value.map(format).unwrap_or_default();
    for checked in &check.points {
        let CheckedPoint { point, predicted, .. } = checked;
        let mut marks = String::new();
        for note in &checked.notes {
            let (index, _) = notes.insert_full((note.code.as_str(), note.text.as_str()));
            marks += &format!("[{}]", index + 1);
        }
        table.add_row([
            point.traffic.to_string(),
            match point.state {
                State::AsRun { drive_writes } => format!("{drive_writes:.2}x written"),
                state => state.name().to_owned(),
            },
            describe_span(check, point),
            shown(point.measured_iops(), display::count),
            shown(predicted.iops, display::count),
            shown(checked.rate_error(), |error| format!("{:+.1}%", error * 100.0)),
            shown(predicted.mb_per_s, display::figure),
            shown(point.measured.write_amplification, display::figure),
            shown(predicted.write_amplification, display::figure),
            shown(point.measured.p99_latency_us, display::figure),
            shown(predicted.p99_latency_us, display::figure),
            marks,
            point.origin.clone(),
        ]);
    }
    table
}

fn share_in_bytes(check: &Check, share: f64) -> u64 {
    (share * check.dataset.capacity_bytes as f64).round() as u64
}

/// Describes a point's span, unless it is the whole drive.
fn describe_span(check: &Check, point: &Point) -> String {
    let size = |share| rough_size(share_in_bytes(check, share));
    if point.offset_share() > 0.0 {
        format!("{} from {}", size(point.span_share()), size(point.offset_share()))
    } else if point.span_share() < 0.9995 {
        size(point.span_share())
    } else {
        String::new()
    }
}

fn point_json(check: &Check, checked: &CheckedPoint) -> Value {
    let figures_json = |figures: &Figures| Value::from_iter(figures.named());
    let point = checked.point;
    let traffic = point.traffic;
    let notes = checked.notes.iter().map(|note| json!({"code": note.code, "text": note.text}));
    json!({
        "origin": point.origin,
        "do": traffic.kind().name(),
        "block_size": format_size(traffic.block_bytes),
        "queue_depth": traffic.queue_depth,
        "workers": traffic.workers,
        "reads": traffic.reads.to_string(),
        "offset": share_in_bytes(check, point.offset_share()),
        "span": share_in_bytes(check, point.span_share()),
        "state": point.state.name(),
        "sync": traffic.sync,
        "hot_zone": traffic.hot_zone.map(|zone| format!("{} on {}", zone.ios, zone.span)),
        "measured": figures_json(&point.measured),
        "predicted": figures_json(&checked.predicted),
        "notes": notes.collect::<Value>(),
    })
}

/// Returns a chart with a dot for each point that has a measured and a predicted value of a figure,
/// unless none has.
fn scatter_chart(
    check: &Check,
    figure_name: &str,
    compared: &Compared,
    values_of: fn(&CheckedPoint) -> Option<(f64, f64)>,
) -> Option<Chart> {
    let errors = check.errors(compared.error)?;
    let mut curves = IndexMap::new();
    let mut low = f64::MAX;
    let mut high: f64 = 0.0;
    for checked in &check.points {
        let Some((measured, predicted)) = values_of(checked) else { continue };
        low = low.min(measured).min(predicted);
        high = high.max(measured).max(predicted);

        let kind = checked.point.traffic.kind().name();
        let curve = curves
            .entry(kind)
            .or_insert_with(|| Curve::with_gaps(kind, CurveStyle::LineWithDots, []));
        curve.add_lone_point(measured, predicted, checked.point.traffic.to_string());
    }

    let axis = |side: &str| {
        let label = format!("{side} {figure_name}");
        if high > 10.0 * low {
            Axis::logarithmic(&label, low, high)
        } else {
            Axis::rounded(&label, 0.0, high)
        }
    };
    let mut curves: Vec<Curve> = curves.into_values().collect();
    curves.push(Curve::with_gaps(
        "exact",
        CurveStyle::Reference,
        [(low, Some(low)), (high, Some(high))],
    ));
    let plot = LinePlot {
        x_axis: axis("measured"),
        y_axis: axis("predicted"),
        curves,
        bands: Vec::new(),
        markers: Vec::new(),
    };

    let mut chart = Chart::new(format!("Measured and predicted {figure_name}"), Plot::Lines(plot))
        .with_subtitle([
            format!("Model {}", check.model.name()),
            "Nearer the dotted line is better".to_owned(),
        ])
        .with_caption(Some(display::as_sentence(&describe_errors(errors))));
    let notes = check.points.iter().flat_map(|point| &point.notes);
    chart.doubts =
        notes.map(|note| note.text.clone()).collect::<IndexSet<_>>().into_iter().collect();
    Some(chart)
}
