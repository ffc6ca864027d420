//! Draws a drive's trends. A trend is a chart of the drive's throughput in each step, across runs
//! of one plan and across firmware versions.
//!
//! The charts come from the small record that the store keeps of each of a drive's runs, so drawing
//! them reads no run.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use ssdrig_model::drive::Drive;
use ssdrig_report::chart::{
    Axis, Band, Chart, Curve, CurveStyle, LinePlot, MAX_CURVES, Plot, left_out_sentence,
};

use crate::store::history::MAX_RATES;
use crate::store::layout::HistoryEntry;

/// Groups the runs that had the same plan and the same settings, and keeps the groups in which at
/// least two runs gave figures.
///
/// `records` has the newest run first. The group with the newest run comes first, and within a
/// group the oldest run comes first.
pub(super) fn group_comparable_runs(records: &[HistoryEntry]) -> Vec<Vec<&HistoryEntry>> {
    let mut by_settings = IndexMap::<_, Vec<&HistoryEntry>>::new();
    for record in records {
        by_settings.entry((&record.plan, record.method_hash)).or_default().push(record);
    }

    let mut groups = Vec::new();
    for mut group in by_settings.into_values() {
        if group.iter().filter(|record| has_figures(record)).count() >= 2 {
            group.reverse();
            groups.push(group);
        }
    }
    groups
}

fn has_figures(record: &HistoryEntry) -> bool {
    !record.rates.is_empty()
}

/// Draws the trend of one `group` from [`group_comparable_runs`]. The chart has a point on the x
/// axis for each run that gave figures, and a curve for each step.
pub(super) fn trend_chart(drive: &Drive, group: &[&HistoryEntry]) -> Chart {
    let plotted: Vec<&HistoryEntry> =
        group.iter().copied().filter(|record| has_figures(record)).collect();

    // The newest run's steps come first, so they are kept if the chart has no room for every step.
    let mut step_titles = IndexSet::new();
    for record in plotted.iter().rev() {
        for rate in &record.rates {
            step_titles.insert(rate.title.as_str());
        }
    }
    step_titles.truncate(MAX_CURVES);

    let x_axis = Axis::categorical("run", plotted.iter().map(|record| record.run.to_string()));
    let curves = step_titles.iter().map(|title| step_curve(title, &plotted)).collect();
    let mut lines = LinePlot::new(x_axis, "MB/s", curves);
    lines.bands = firmware_bands(&plotted);

    let title = format!("{}, on {}", plotted[0].plan, drive.address());
    let mut chart = Chart::new(title, Plot::Lines(lines)).about(&[drive]);
    chart.caption = caption(&plotted, group.len(), step_titles.len());
    chart
}

/// Returns the curve of one step, with a gap at each run that has no figure for that step.
fn step_curve(step_title: &str, plotted: &[&HistoryEntry]) -> Curve {
    let points = plotted.iter().enumerate().map(|(index, record)| {
        let rate = record.rates.iter().find(|rate| rate.title == step_title);
        (index as f64, rate.map(|rate| rate.mb_per_s))
    });
    Curve::with_gaps(step_title, CurveStyle::LineWithDots, points)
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

/// Returns the sentences below a chart. They give the notes (warnings) on its figures, and say
/// which steps and runs it leaves out.
fn caption(plotted: &[&HistoryEntry], runs_in_group: usize, steps_shown: usize) -> Vec<String> {
    let mut sentences = Vec::new();

    let note_codes: BTreeSet<&str> =
        plotted.iter().flat_map(|record| &record.notes).map(String::as_str).collect();
    if !note_codes.is_empty() {
        let codes = Vec::from_iter(note_codes).join(", ");
        sentences.push(format!("Notes in some of these runs: {codes}."));
    }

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
    use crate::store::layout::StepRate;

    fn record(run: u64, firmware: &str) -> HistoryEntry {
        HistoryEntry {
            run,
            firmware: Some(firmware.into()),
            rates: vec![StepRate { title: "w".into(), mb_per_s: 1.0 }],
            ..HistoryEntry::default()
        }
    }

    #[test]
    fn a_trend_has_a_band_for_each_firmware() {
        let group = [&record(3, "1.0"), &record(5, "1.0"), &record(9, "2.0")];

        let chart = trend_chart(&drive("a"), &group);

        let Plot::Lines(lines) = chart.plot else { panic!("a trend is a line chart") };
        let band_ends: Vec<_> =
            lines.bands.iter().map(|band| (band.name.as_str(), band.to)).collect();
        assert_eq!(band_ends, [("firmware 1.0", 1.5), ("firmware 2.0", 2.5)]);
    }
}
