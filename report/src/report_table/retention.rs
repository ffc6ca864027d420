//! The two sections about data that outlives its run. A verifiable run says how to check its data
//! later, and the run that checks it says how old that data is.

use std::time::{Duration, SystemTime};

use serde_json::json;
use ssdrig_model::doubt::Doubts;
use ssdrig_model::drive::Drive;
use ssdrig_model::plan::StepKind;
use ssdrig_model::results::{Results, Row};
use ssdrig_model::run::Run;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_duration;
use ssdrig_model::verified_run::VerifiedRun;

use super::{ReportLine, ReportTable};
use crate::document::Finding;
use crate::footnotes::Footnotes;
use crate::{display, json};

const SECONDS_PER_DAY: f64 = 86_400.0;

/// Says of each drive of a verifiable run whether it holds data, and how to check that later.
pub(super) fn data_left(results: &Results, footnotes: &mut Footnotes) -> ReportTable {
    let run = results.run;
    let mut report_table = ReportTable::default();
    for rows in results.rows.chunk_by(|a, b| a.id.bay == b.id.bay) {
        let Some(drive) = rows.last().and_then(|row| row.drive) else { continue };
        let command = format!("ssdrig verify {}", run.header.id);
        let obstacle = obstacle_to_verifying(run, drive, rows);

        let finding = match obstacle {
            Some(obstacle) => obstacle.to_owned(),
            None => {
                let name = if run.header.bays == 1 { drive.address() } else { "DRIVE".into() };
                format!(
                    "Only a later check, with `{command}`, shows whether the drive keeps the data. \
                     This run put a hold on the drive, to keep other runs off it until that check \
                     or until `ssdrig release {name}`."
                )
            }
        };
        let fields =
            json!({"verify_command": if obstacle.is_none() { Some(command) } else { None }});
        let line = ReportLine {
            subject: display::drive_label(Some(drive)),
            finding: Some(finding),
            doubts: Doubts::default(),
            json: json::with_drive_identity(Some(drive), fields),
        };
        report_table.add_line(line, footnotes);
    }
    merge_if_all_alike(&mut report_table.findings);
    report_table
}

/// Says why `ssdrig verify` cannot check `drive`, whose results are these `rows`. The ledgers would
/// know best, but a report is made without them.
fn obstacle_to_verifying(run: &Run, drive: &Drive, rows: &[Row]) -> Option<&'static str> {
    let last_begun = rows.iter().rfind(|row| row.measurement.is_some());
    let has_data = run.may_have_written_since(rows[0].id.bay, SystemTime::UNIX_EPOCH)
        && !last_begun.is_some_and(|row| row.step.is(StepKind::Purge));

    if !drive.outlives_run() {
        Some("The drive ends with its run, so there is nothing to verify later.")
    } else if !run.header.keeps_ledgers {
        Some("The run's store kept no record of its data, so there is nothing to verify later.")
    } else if run.ended().is_none() {
        Some("The data can be verified once the run has ended.")
    } else if !has_data {
        Some("The run left no data on the drive, so there is nothing to verify later.")
    } else {
        None
    }
}

/// Says which run wrote the data that each drive was checked for, and how long before.
pub(super) fn data_checked(
    run: &Run,
    verified: &VerifiedRun,
    footnotes: &mut Footnotes,
) -> ReportTable {
    let mut report_table = ReportTable::default();
    for (bay, earlier) in (0..).zip(&verified.bays) {
        let drive = run.drive_in(bay).or(earlier.drives.first());
        let written = earlier.ledger.ended;
        // The two times may come from the clocks of two machines, and so be out of order.
        let age = written.zip(run.part_of(bay).started);
        let age = age.and_then(|(written, started)| started.duration_since(written).ok());

        let mut finding = format!("This run checks the data of run {}", verified.id);
        if let Some(written) = written {
            finding += &format!(", which finished writing at {}", display::local_time(written));
        }
        if let Some(age) = age {
            finding += &format!(", {} before the check began", describe_age(age));
        }
        let fields = json!({
            "run": verified.id.to_string(),
            "written": written.map(|time| display::timestamp(time).to_string()),
            "age_seconds": age.map(|age| age.as_secs_f64()),
        });
        let line = ReportLine {
            subject: display::drive_label(drive),
            finding: Some(finding + "."),
            doubts: Doubts::default(),
            json: json::with_drive_identity(drive, fields),
        };
        report_table.add_line(line, footnotes);
    }
    merge_if_all_alike(&mut report_table.findings);
    report_table
}

fn describe_age(age: Duration) -> String {
    let days = age.as_secs_f64() / SECONDS_PER_DAY;
    if days < 2.0 { rough_duration(age) } else { format!("{days:.1} days") }
}

/// Says a thing once, if it is so of every drive.
fn merge_if_all_alike(findings: &mut Vec<Finding>) {
    if findings.len() > 1 && findings.iter().all(|finding| finding.text == findings[0].text) {
        findings[0].subject = format!("Each of {}", counted(findings.len(), "drive"));
        findings.truncate(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_data_has_its_age_in_days() {
        assert_eq!(describe_age(Duration::from_secs(30 * 3600)), "30.0 h");
        assert_eq!(describe_age(Duration::from_secs(30 * 86_400 + 43_200)), "30.5 days");
    }
}
