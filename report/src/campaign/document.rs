//! A campaign's report for people: a table of its nights (the occasions on which it was due), a
//! grid of each drive's verdicts, and a chart.

use ssdrig_model::event::Outcome;
use ssdrig_model::night::Night;
use ssdrig_model::text::counted;

use super::{
    left_out_of_grid, nights_left_out, outcome_grid, passed_phrase, reasons_and_notes, run_numbers,
    verdict_badge, verdict_name,
};
use crate::chart::{Axis, Chart, Curve, CurveStyle, LinePlot, Plot, SIMULATED_LABEL};
use crate::display;
use crate::document::{Document, Finding, Section};
use crate::status::Badge;
use crate::table::{Column, Table, TableCell};

const MAX_GRID_DRIVES: usize = 100;
const MAX_GRID_NIGHTS: usize = 14;

/// Builds the report of `nights`, which are newest first.
pub(super) fn build(title: String, nights: &[Night]) -> Document {
    let grid_nights = &nights[..nights.len().min(MAX_GRID_NIGHTS)];
    let grid_rows = outcome_grid(grid_nights);

    let mut introduction = Vec::new();
    if nights.is_empty() {
        introduction.push("The campaign has had no night yet.".to_owned());
    }
    let omissions = [
        nights_left_out(nights),
        left_out_of_grid(nights, "Nights", nights.len() - grid_nights.len()),
        left_out_of_grid(nights, "Drives", grid_rows.len().saturating_sub(MAX_GRID_DRIVES)),
    ];
    introduction.extend(omissions.into_iter().flatten());

    Document {
        title,
        title_detail: nights
            .first()
            .map(|newest| format!("latest night: {}", verdict_name(newest))),
        introduction,
        sections: vec![nights_section(nights), grid_section(grid_nights, &grid_rows)],
        ..Document::default()
    }
}

fn nights_section(nights: &[Night]) -> Section {
    let mut table = Table::new([
        Column::figures("night"),
        Column::text("due"),
        Column::text("verdict"),
        Column::figures("drives"),
        Column::text("real or simulated").with_wrappable_title(),
        Column::text("runs"),
        Column::text("webhook"),
    ]);
    let mut findings = Vec::new();

    let has_simulated_night = nights.iter().any(|night| night.simulated);
    for night in nights {
        // If no night is simulated, the column stays empty and so is not shown.
        let real_or_simulated = if night.simulated {
            "simulated"
        } else if has_simulated_night && !night.runs.is_empty() {
            "real"
        } else {
            ""
        };
        table.add_row([
            night.number.to_string().into(),
            display::local_time(night.due).into(),
            TableCell::Badge(verdict_badge(night)),
            passed_phrase(night).into(),
            real_or_simulated.into(),
            run_numbers(night).into(),
            describe_webhook(night).into(),
        ]);
        for text in reasons_and_notes(night) {
            findings.push(Finding { subject: format!("Night {}", night.number), text });
        }
    }
    Section { findings, ..Section::new("Nights", table) }
}

fn describe_webhook(night: &Night) -> String {
    if night.webhook_delivered {
        "delivered".to_owned()
    } else if night.webhook_attempts > 0 {
        format!("failed {}", counted(night.webhook_attempts as usize, "time"))
    } else {
        String::new()
    }
}

/// Returns a table with a row for each drive, and a column for each of `nights`.
fn grid_section(nights: &[Night], rows: &[(&str, Vec<Option<Outcome>>)]) -> Section {
    let mut columns = vec![Column::text("drive")];
    columns.extend(nights.iter().map(|night| Column::text(format!("night {}", night.number))));

    let mut table = Table::new(columns);
    for (address, outcomes) in rows.iter().take(MAX_GRID_DRIVES) {
        let mut cells = vec![TableCell::from(*address)];
        for outcome in outcomes {
            cells.push(match outcome {
                Some(outcome) => TableCell::Badge(Badge::verdict(*outcome)),
                None => TableCell::from(""),
            });
        }
        table.add_row(cells);
    }

    let title = if rows.len() > MAX_GRID_DRIVES {
        format!("Drives: the worst {MAX_GRID_DRIVES} of {}", rows.len())
    } else {
        "Drives".to_owned()
    };
    Section::new(title, table)
}

/// Returns a chart of how many drives passed each night, against how many had to pass. Returns
/// `None` if fewer than two of `nights` have ended.
pub(super) fn passed_drives_chart(nights: &[Night]) -> Option<Chart> {
    let ended: Vec<&Night> = nights.iter().rev().filter(|night| night.outcome.is_some()).collect();
    let [oldest, .., newest] = ended[..] else { return None };

    let passed_counts = ended.iter().map(|night| (night.number as f64, Some(night.passed.into())));
    let required_counts =
        ended.iter().map(|night| (night.number as f64, Some(night.min_drives.into())));
    let max_drives = ended.iter().map(|night| night.drives.max(night.min_drives)).max()?;
    let x_axis = Axis::whole_numbers("night", oldest.number as f64, newest.number as f64);
    let curves = vec![
        Curve::with_gaps("passed", CurveStyle::LineWithDots, passed_counts),
        Curve::with_gaps("must pass", CurveStyle::Reference, required_counts),
    ];
    let plot = LinePlot {
        y_axis: Axis::whole_numbers("drives", 0.0, max_drives.into()),
        ..LinePlot::new(x_axis, "drives", curves)
    };

    let mut chart = Chart::new("Drives that passed", Plot::Lines(plot));
    if ended.iter().any(|night| night.simulated) {
        chart.simulated_label = Some(SIMULATED_LABEL);
    }
    let [first_day, last_day] = [oldest.due, newest.due].map(display::local_day);
    chart.source = format!("ssdrig campaign “{}” · {first_day} to {last_day}", newest.campaign);
    Some(chart)
}
