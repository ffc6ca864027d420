//! The table of the combined throughput of drives that ran together, which means that they started
//! each step at the same moment.

use ssdrig_model::note::Validity;
use ssdrig_model::plan::{Report, ReportKind};
use ssdrig_model::results::{DirectionTotal, GroupTotal, Results};
use ssdrig_model::units::rough_duration;

use crate::chart::left_out_sentence;
use crate::display::{self, NOT_AVAILABLE};
use crate::document::Section;
use crate::footnotes::Footnotes;
use crate::table::{Column, Table};

/// Returns the table of totals. Its *overlap* is the share of a step in which all the drives were
/// working, and its *skew* is the time from the first drive's start to the last drive's. A step
/// that a `scaling` report shows is not repeated here.
pub(super) fn section(results: &Results, footnotes: &mut Footnotes) -> Section {
    let reports = &results.run.header.outline.reports;
    let totals: Vec<&GroupTotal> =
        results.totals.iter().filter(|total| !is_in_scaling_report(total, reports)).collect();

    let mut table = Table::new([
        Column::text("step"),
        Column::text("bays"),
        Column::text("I/O"),
        Column::figures("all at once"),
        Column::figures("sum of averages"),
        Column::figures("overlap"),
        Column::figures("skew"),
        Column::text("notes"),
    ]);
    let mut shown = 0;
    for total in totals.iter().filter(|total| total.is_latest_round) {
        shown += 1;
        for (direction, rates) in
            [("read", &total.read), ("write", &total.write), ("trim", &total.trim)]
        {
            if let Some(rates) = rates {
                table.add_row(cells(total, direction, rates, footnotes));
            }
        }
    }

    let mut section = Section::new("Together (MB/s)", table);
    let explanation = "Only the latest round is shown. The JSON has every round.";
    if let Some(sentence) = left_out_sentence(shown, totals.len(), "totals", explanation) {
        section.remarks.push(sentence);
    }
    section
}

fn is_in_scaling_report(total: &GroupTotal, reports: &[Report]) -> bool {
    reports
        .iter()
        .any(|report| report.kind == ReportKind::Scaling && report.steps.contains(&total.step.name))
}

/// Returns the row for the `rates` of one `direction` of `total`.
fn cells(
    total: &GroupTotal,
    direction: &str,
    rates: &DirectionTotal,
    footnotes: &mut Footnotes,
) -> [String; 8] {
    let format_rate = |mb_per_s: Option<f64>| match mb_per_s {
        Some(mb_per_s) if total.validity != Validity::Invalid => display::figure(mb_per_s),
        _ => NOT_AVAILABLE.to_owned(),
    };
    let mut bays = total.drives.len().to_string();
    if total.is_simulated() {
        bays += " simulated";
    }
    let skew = match total.skew {
        Some(skew) if !skew.is_zero() => rough_duration(skew),
        _ => String::new(),
    };

    [
        total.step.label(),
        bays,
        direction.to_owned(),
        format_rate(rates.mb_per_s),
        format_rate(Some(rates.sum_mb_per_s)),
        display::percent(total.overlap),
        skew,
        footnotes.mark(&total.doubts),
    ]
}
