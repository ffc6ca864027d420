//! Draws a drive's trends: its speed and its latency across the runs of one plan and across
//! firmware versions, and its wear across all its runs.
//!
//! The charts come from the small record that the store keeps of each of a drive's runs, so drawing
//! them reads no run.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use ssdrig_model::drive::Drive;
use ssdrig_model::health::Health;
use ssdrig_model::metric::Metric;
use ssdrig_proto::time_from_unix_ns;
use ssdrig_report::chart::{
    Axis, Band, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Pen, Plot, left_out_sentence,
};
use ssdrig_report::display;

use crate::store::history::MAX_RATES;
use crate::store::layout::{HistoryEntry, StepRate};

pub(super) fn has_figures(record: &HistoryEntry) -> bool {
    !record.rates.is_empty()
}

/// Returns the first figure of each step in `records`, for as many steps as a chart has room for.
pub(super) fn steps_of<'a>(records: impl Iterator<Item = &'a HistoryEntry>) -> Vec<&'a StepRate> {
    let mut by_title = IndexMap::new();
    for rate in records.flat_map(|record| &record.rates) {
        by_title.entry(&rate.title).or_insert(rate);
    }
    by_title.into_values().take(MAX_CURVES).collect()
}

/// Draws the speed and the latency of `group`, whose runs have the same settings and are oldest
/// first. Each chart has a point for each run that gave figures, and a curve for each step.
pub(super) fn charts(drive: &Drive, group: &[&HistoryEntry]) -> Vec<Chart> {
    let plotted: Vec<&HistoryEntry> = group.iter().copied().filter(|it| has_figures(it)).collect();
    // The newest run's steps come first, so they are kept if the chart has no room for every step.
    let steps = steps_of(plotted.iter().rev().copied());
    // A chart has one unit, which is that of the table above it if that has only one.
    let has_iops = |rate: &StepRate| rate.iops.is_some();
    let (speed_metric, speed): (Metric, fn(&StepRate) -> Option<f64>) =
        if plotted.iter().flat_map(|record| &record.rates).all(has_iops) {
            (Metric::IOPS, |rate| rate.iops)
        } else {
            (Metric::MB_PER_S, |rate| Some(rate.mb_per_s))
        };
    let latency: fn(&StepRate) -> Option<f64> = |rate| rate.mean_latency_us;

    let mut charts = Vec::new();
    for (subject, metric, better, figure_of) in [
        ("Speed", speed_metric, "Higher is better", speed),
        ("Latency", Metric::MEAN_LATENCY, "Lower is better", latency),
    ] {
        let curves = steps.iter().map(|step| {
            let figures = plotted.iter().map(|record| figure_of(record.rate_of(&step.title)?));
            Curve::with_gaps(
                step.label(),
                CurveStyle::LineWithDots,
                (0..).map(f64::from).zip(figures),
            )
        });
        let title = format!("{subject}, run by run, in the plan “{}”", plotted[0].plan);
        if let Some(mut chart) =
            by_run(drive, &plotted, title, &display::unit(metric), curves.collect())
        {
            chart.caption = caption(&plotted, group.len(), steps.len());
            chart.warnings.extend(notes_sentence(&plotted));
            charts.push(chart.with_subtitle([better]));
        }
    }
    charts
}

/// Draws how much of its life the drive has used, and how much has been written to it. `records`
/// has the newest run first.
pub(super) fn wear_charts(drive: &Drive, records: &[HistoryEntry]) -> Vec<Chart> {
    let plotted: Vec<&HistoryEntry> =
        records.iter().rev().filter(|it| it.health.is_some()).collect();
    let healths: Vec<Health> =
        plotted.iter().filter_map(|it| Some(it.health.clone()?.into())).collect();
    let life_used: fn(&Health) -> Option<f64> = Health::wear_percent;
    let written: fn(&Health) -> Option<f64> =
        |health| Some(health.host_bytes_written? as f64 / 1e12);

    let mut charts = Vec::new();
    for (title, unit, figure_of) in [
        ("Wear, run by run", "life used (%)", life_used),
        ("Data written, run by run", "written (TB)", written),
    ] {
        let points = (0..).map(f64::from).zip(healths.iter().map(figure_of));
        let curve = Curve::with_gaps(drive.address(), CurveStyle::LineWithDots, points);
        let chart =
            by_run(drive, &plotted, title.to_owned(), unit, vec![curve.drawn_with(Pen::of(None))]);
        charts.extend(
            chart.map(|it| it.with_subtitle(["As the drive reported it at the end of each run"])),
        );
    }
    if drive.is_simulated() {
        for chart in &mut charts {
            chart.caption.push("A simulated drive is new at the start of every run.".to_owned());
        }
    }
    charts
}

/// Returns a chart of `curves` against the `plotted` runs, unless no curve has two points.
fn by_run(
    drive: &Drive,
    plotted: &[&HistoryEntry],
    title: String,
    unit: &str,
    curves: Vec<Curve>,
) -> Option<Chart> {
    if curves.iter().all(|curve| curve.point_count() < 2) {
        return None;
    }
    let x_axis = Axis::categorical("run", plotted.iter().map(|record| record.run.to_string()));
    let mut plot = LinePlot::new(x_axis, unit, curves);
    plot.fit_y_axis_to_range();
    plot.bands = firmware_bands(plotted);

    let mut chart = Chart::new(title, Plot::Lines(plot)).about(&[drive]);
    let day =
        |record: &HistoryEntry| display::local_day(time_from_unix_ns(record.submitted_unix_ns));
    let mut days = vec![day(plotted[0]), day(plotted[plotted.len() - 1])];
    days.dedup();
    chart.source = format!("ssdrig · {}", days.join(" to "));
    Some(chart)
}

/// Returns a band behind each stretch of consecutive runs that had the same firmware.
fn firmware_bands(plotted: &[&HistoryEntry]) -> Vec<Band> {
    let mut bands = Vec::new();
    // The runs are at x = 0, 1, 2 and so on, and the edges of the bands lie halfway between them.
    let mut from = -0.5;
    for same_firmware in plotted.chunk_by(|older, newer| older.firmware == newer.firmware) {
        let to = from + same_firmware.len() as f64;
        if let Some(firmware) = &same_firmware[0].firmware {
            bands.push(Band { name: format!("firmware {firmware}"), from, to });
        }
        from = to;
    }
    bands
}

/// A history keeps only the codes of the notes (the warnings) on its figures.
fn notes_sentence(plotted: &[&HistoryEntry]) -> Option<String> {
    let codes =
        BTreeSet::from_iter(plotted.iter().flat_map(|record| &record.notes).map(String::as_str));
    if codes.is_empty() {
        return None;
    }
    let codes = Vec::from_iter(codes).join(", ");
    Some(format!("Some of these figures are in doubt, and their runs' reports say why. [{codes}]"))
}

/// Returns the sentences that say which steps and runs a chart leaves out.
fn caption(plotted: &[&HistoryEntry], runs_in_group: usize, steps_shown: usize) -> Vec<String> {
    let mut sentences = Vec::new();
    let advice = "Each run's report has them all.";
    if let Some(all_steps) = plotted.iter().filter_map(|record| record.steps).max() {
        if let Some(sentence) = left_out_sentence(steps_shown, all_steps as usize, "steps", advice)
        {
            sentences.push(sentence);
        }
    } else {
        // The first release of ssdrig did not record how many steps a run had.
        sentences.push(format!("At most {MAX_RATES} steps are shown. {advice}"));
    }

    let cause = "They gave no figure that can be trusted, and their reports say why.";
    if let Some(sentence) =
        left_out_sentence(plotted.len(), runs_in_group, "runs of this plan", cause)
    {
        sentences.push(sentence);
    }
    sentences
}

#[cfg(test)]
mod tests {
    use ssdrig_model::fixtures::drive;

    use super::*;

    fn record(run: u64, firmware: &str) -> HistoryEntry {
        HistoryEntry {
            run,
            firmware: Some(firmware.into()),
            rates: vec![StepRate { title: "w".into(), mb_per_s: 1.0, ..StepRate::default() }],
            ..HistoryEntry::default()
        }
    }

    #[test]
    fn a_trend_has_a_band_for_each_firmware() {
        let group = [&record(3, "1.0"), &record(5, "1.0"), &record(9, "2.0")];

        let chart = charts(&drive("a"), &group).remove(0);

        let Plot::Lines(lines) = chart.plot else { panic!("a trend is a line chart") };
        let band_ends: Vec<_> =
            lines.bands.iter().map(|band| (band.name.as_str(), band.to)).collect();
        assert_eq!(band_ends, [("firmware 1.0", 1.5), ("firmware 2.0", 2.5)]);
    }
}
