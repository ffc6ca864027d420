//! The `endurance` report, which says how fast a workload wears each drive, and how long the drive
//! would last under it. A *drive write* is as many bytes as the drive's capacity.

mod life;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use ssdrig_model::doubt::Doubts;
use ssdrig_model::drive::{Drive, Medium};
use ssdrig_model::health::Health;
use ssdrig_model::plan::Report;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::units::{rough_count, rough_size};

use self::life::{Life, Totals, Wear, write_amplification_of_run};
use super::{FILE_FINDING, ReportLine, ReportTable, health_by_bay};
use crate::display::{self, NOT_AVAILABLE};
use crate::footnotes::Footnotes;
use crate::json;
use crate::table::{Column, Table};

/// Drive writes per day are quoted over five years, which is the usual warranty.
const WARRANTY_DAYS: f64 = 5.0 * 365.0;

const TOO_EARLY: &str = "too early to tell";

const LIFE_REMARK: &str = "A life is how much a new drive takes before its own wear counter reaches \
    100%. That is the maker's rating, and not the point at which the drive fails.";

/// All that the report says about one drive.
struct Endurance<'a> {
    drive: &'a Drive,
    has_failed: bool,
    totals: Totals,
    /// The write amplification of all the run's steps, if that of the report's own is not known.
    amplification_of_run: Option<f64>,
    wear: Option<Wear>,
    life: Option<Life>,
}

pub(super) fn table(report: &Report, results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let table = Table::new([
        Column::text("drive"),
        Column::figures("written").with_drop_rank(2),
        Column::figures("drive writes").with_wrappable_title(),
        Column::figures("read back intact").with_wrappable_title().with_drop_rank(1),
        Column::figures("write amp").with_wrappable_title(),
        Column::figures("wear per drive write").with_wrappable_title(),
        Column::figures("life in drive writes").with_wrappable_title(),
        Column::text("notes"),
    ]);
    let remarks = vec![LIFE_REMARK.to_owned()];
    let mut report_table = ReportTable { table, remarks, ..ReportTable::default() };

    let health = health_by_bay(results.run);
    for rows in results.rows.chunk_by(|a, b| a.id.bay == b.id.bay) {
        let Some(drive) = rows[0].drive else { continue };
        let bay = rows[0].id.bay;
        let has_failed = results.run.drive_failure(bay).is_some();
        let endurance = Endurance::new(report, drive, rows, &health[bay as usize], has_failed);

        let is_covered = |row: &&Row| row.is_current && report.steps.contains(&row.step.name);
        let doubts = Doubts::from_rows(rows.iter().filter(is_covered));
        let subject = display::drive_label(Some(drive));
        let mut cells = vec![subject.clone()];
        cells.extend(endurance.cells());
        cells.push(footnotes.mark(&doubts));
        report_table.table.add_row(cells);

        let finding = Some(endurance.finding());
        let json = endurance.to_json();
        report_table.add_line(ReportLine { subject, finding, doubts, json }, footnotes);
    }
    report_table
}

impl<'a> Endurance<'a> {
    /// Adds up a drive's `rows` from every attempt, because an interrupted one wore the drive too.
    fn new(
        report: &Report,
        drive: &'a Drive,
        rows: &'a [Row<'a>],
        health: &[&Health],
        has_failed: bool,
    ) -> Self {
        let is_own = |row: &&Row| report.steps.contains(&row.step.name);
        let totals = Totals::of(rows.iter().filter(is_own));
        let other_bytes = Totals::of(rows.iter().filter(|row| !is_own(row))).written_bytes;

        let wear = Wear::of(drive, health, totals.written_bytes, other_bytes);
        let life = if has_failed { None } else { wear.and_then(Wear::life) };
        let amplification_of_run = match totals.write_amplification() {
            Some(_) => None,
            None => write_amplification_of_run(health),
        };
        Self { drive, has_failed, totals, amplification_of_run, wear, life }
    }

    fn drive_writes(&self) -> f64 {
        self.totals.written_bytes as f64 / self.drive.capacity_bytes as f64
    }

    fn write_amplification(&self) -> Option<f64> {
        self.totals.write_amplification().or(self.amplification_of_run)
    }

    /// Returns the least and the most drive writes of the drive's life, once both are known.
    fn life_range(&self) -> Option<(f64, f64)> {
        Some((self.life?.min_drive_writes, self.life?.max_drive_writes?))
    }

    /// Returns the cells between the drive's name and its notes.
    fn cells(&self) -> [String; 6] {
        let is_pending = !self.has_failed && self.wear.is_some_and(|wear| !wear.began_worn_out());
        let (wear, life) = match self.life_range() {
            Some((min, max)) => {
                (format!("{}%", rounded_range(100.0 / max, 100.0 / min)), rounded_range(min, max))
            }
            None if is_pending => (NOT_AVAILABLE.to_owned(), TOO_EARLY.to_owned()),
            None => (NOT_AVAILABLE.to_owned(), NOT_AVAILABLE.to_owned()),
        };
        [
            rough_size(self.totals.written_bytes),
            rough_count(self.drive_writes()),
            self.totals.intact_bytes.map(rough_size).unwrap_or_default(),
            self.write_amplification().map_or(NOT_AVAILABLE.to_owned(), display::figure),
            wear,
            life,
        ]
    }

    fn finding(&self) -> String {
        if self.has_failed {
            let drive_writes = rough_count(self.drive_writes());
            return format!(
                "It failed after {drive_writes} drive writes, so no life is projected."
            );
        }
        if self.drive.medium == Medium::File {
            return FILE_FINDING.to_owned();
        }

        let amplification = match (self.write_amplification(), self.amplification_of_run) {
            (None, _) => "Its write amplification was not measured.".to_owned(),
            (Some(factor), None) => format!("Its write amplification is {factor:.2}."),
            (Some(factor), Some(_)) => {
                format!("Its write amplification is {factor:.2}, over all the steps of the run.")
            }
        };
        format!("{amplification} {}", self.life_sentences())
    }

    fn life_sentences(&self) -> String {
        let Some(wear) = self.wear else {
            return "It has not reported its wear twice, so no life is projected.".to_owned();
        };
        if wear.began_worn_out() {
            return "It had used all of its rated life before the run began.".to_owned();
        }

        let first = percent(wear.first_ppm);
        let last = percent(wear.last_ppm);
        let projection = match (self.life, self.life_range()) {
            (_, Some((min, max))) => {
                let capacity_tb = self.drive.capacity_bytes as f64 / 1e12;
                format!(
                    "Its projected life under this workload is {} drive writes. That is {} TB, or \
                     {} drive writes a day for five years.",
                    rounded_range(min, max),
                    rounded_range(min * capacity_tb, max * capacity_tb),
                    rounded_range(min / WARRANTY_DAYS, max / WARRANTY_DAYS)
                )
            }
            (Some(life), None) => format!(
                "It is {TOO_EARLY} its life, except that it is at least {} drive writes. Run the \
                 test until the wear has risen by 2% or more.",
                rounded(life.min_drive_writes, f64::floor)
            ),
            (None, None) if last < first => "So its counter cannot be used.".to_owned(),
            (None, None) => format!(
                "It is {TOO_EARLY} its life. Run the test until it has written the whole drive \
                 several times."
            ),
        };
        format!("Its wear went from {first}% to {last}%. {projection}")
    }

    fn to_json(&self) -> Value {
        let min = self.life.map(|life| life.min_drive_writes);
        let max = self.life.and_then(|life| life.max_drive_writes);
        let bytes = |drive_writes: f64| (drive_writes * self.drive.capacity_bytes as f64).round();
        let wear_percent = |drive_writes: f64| 100.0 / drive_writes;
        let fields = json!({
            "written_bytes": self.totals.written_bytes,
            "drive_writes": self.drive_writes(),
            "intact_bytes": self.totals.intact_bytes,
            "write_amplification": self.write_amplification(),
            "write_amplification_is_of_run": self.amplification_of_run.is_some(),
            "wear_percent": self.wear.map(|wear| {
                json!({"first": percent(wear.first_ppm), "last": percent(wear.last_ppm)})
            }),
            "wear_percent_per_drive_write": {
                "min": max.map(wear_percent),
                "max": min.map(wear_percent),
            },
            "life_drive_writes": {"min": min, "max": max},
            "life_bytes": {"min": min.map(bytes), "max": max.map(bytes)},
        });
        json::with_drive_identity(Some(self.drive), fields)
    }
}

fn percent(ppm: u64) -> f64 {
    ppm as f64 / 1e4
}

/// Formats a range of positive numbers, with both ends rounded outwards.
fn rounded_range(min: f64, max: f64) -> String {
    format!("{} to {}", rounded(min, f64::floor), rounded(max, f64::ceil))
}

/// Formats a positive number to two significant figures, in the direction that `round` takes.
fn rounded(value: f64, round: fn(f64) -> f64) -> String {
    let exponent = value.log10().floor() as i32 - 1;
    let unit = 10f64.powi(exponent);
    let value = round(value / unit) * unit;
    if value >= 100.0 {
        return display::count(value);
    }
    format!("{value:.*}", (-exponent).max(0) as usize)
}
