//! A run as its readers see it: a row for every drive and step that the plan expected, and totals
//! for drives that ran together.

use std::time::Duration;

use crate::drive::Drive;
use crate::event::{Cell, Outcome, Status};
use crate::measurement::{ByDirection, Measurement, Sample, Stretch, Tally, mb_per_s};
use crate::note::{Note, Validity};
use crate::plan::StepOutline;
use crate::run::{CellRecord, Run};

/// Below this share of a step, bays did not really run at the same time.
const POOR_OVERLAP: f64 = 0.5;

#[derive(Debug)]
pub struct Results<'a> {
    pub run: &'a Run,
    /// By bay, then step, then attempt. Striped drives have one row between them.
    pub rows: Vec<Row<'a>>,
    pub totals: Vec<Total<'a>>,
}

#[derive(Debug)]
pub struct Row<'a> {
    pub cell: Cell,
    /// `None` while a queued run has not been given its drive.
    pub drive: Option<&'a Drive>,
    pub step: &'a StepOutline,
    pub status: Status,
    pub notes: Vec<Note>,
    pub measurement: Option<&'a Measurement>,
    pub samples: &'a [Sample],
}

/// One step of the drives that did it together. Simulated and real drives are never added up.
#[derive(Debug)]
pub struct Total<'a> {
    /// That of its first row.
    pub cell: Cell,
    pub step: &'a StepOutline,
    pub drives: Vec<&'a Drive>,
    pub validity: Validity,
    /// The share of the step in which all of the drives were working.
    pub overlap: f64,
    pub read: Option<Rates>,
    pub write: Option<Rates>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rates {
    /// Over the time in which all of the drives were working, if there was any.
    pub mb_per_s: Option<f64>,
    /// The sum of each drive's own average.
    pub sum_mb_per_s: f64,
}

impl<'a> Results<'a> {
    pub fn of(run: &'a Run) -> Self {
        let mut rows = Vec::new();
        let is_striped = run.header.target.stripe_bytes.is_some();
        for bay in 0..if is_striped { 1 } else { run.header.bays } {
            for (step, outline) in (0..).zip(&run.header.outline.steps) {
                if !outline.involves(bay) {
                    continue;
                }
                let first = Cell { bay, step, attempt: 1 };
                let attempts = run.cells.range(first..=Cell { attempt: u32::MAX, ..first });
                let before = rows.len();
                rows.extend(attempts.map(|(cell, record)| Row::new(run, *cell, Some(record))));
                if rows.len() == before {
                    rows.push(Row::new(run, first, None));
                }
            }
        }
        let mut totals = if run.header.target.together { add_up(&mut rows) } else { Vec::new() };
        for total in totals.iter_mut().filter(|_| is_striped) {
            total.drives = run.drives().take(run.header.working_bays(total.cell.step)).collect();
        }
        Self { run, rows, totals }
    }
}

impl<'a> Row<'a> {
    fn new(run: &'a Run, cell: Cell, record: Option<&'a CellRecord>) -> Self {
        let result = record.and_then(|record| record.result.as_ref());
        let (status, notes) = match (result, &run.part_of(cell.bay).ending) {
            (Some(result), _) => (result.status, result.notes.clone()),
            (None, None) if record.is_some() => (Status::Running, Vec::new()),
            (None, None) => (Status::Pending, Vec::new()),
            (None, Some(ending)) => {
                let status = match ending.outcome {
                    Outcome::Cancelled => Status::Cancelled,
                    _ if record.is_some() => Status::Interrupted,
                    _ => Status::Skipped,
                };
                (status, ending.reason.iter().map(|reason| Note::not_completed(reason)).collect())
            }
        };
        Self {
            cell,
            drive: run.drive(cell),
            step: &run.header.outline.steps[cell.step as usize],
            status,
            notes,
            measurement: result.and_then(|result| result.measurement.as_ref()),
            samples: record.map_or(&[], |record| &record.samples),
        }
    }

    pub fn validity(&self) -> Validity {
        match self.status {
            Status::Done => self.notes.iter().map(Note::validity).max().unwrap_or(Validity::Valid),
            _ => Validity::Invalid,
        }
    }

    /// The measurement, if it is of what the step asked for.
    pub fn trusted(&self) -> Option<&'a Measurement> {
        self.measurement.filter(|_| self.validity() != Validity::Invalid)
    }
}

impl Total<'_> {
    pub fn is_simulated(&self) -> bool {
        self.drives.iter().any(|drive| drive.is_simulated())
    }
}

/// Totals each step, and notes on its rows where the bays hardly overlapped.
fn add_up<'a>(rows: &mut [Row<'a>]) -> Vec<Total<'a>> {
    let group_of =
        |row: &Row| (row.cell.step, row.cell.attempt, row.drive.map(Drive::is_simulated));
    let mut rows: Vec<&mut Row> = rows.iter_mut().collect();
    rows.sort_by_key(|row| group_of(row));
    rows.chunk_by_mut(|a, b| group_of(a) == group_of(b)).filter_map(total).collect()
}

fn total<'a>(rows: &mut [&mut Row<'a>]) -> Option<Total<'a>> {
    if rows.iter().any(|row| matches!(row.status, Status::Pending | Status::Running)) {
        return None;
    }
    let worked = |row: &Row<'a>| Some((row.drive?, row.measurement?, row.measurement?.overlap?));
    let bays: Vec<(&Drive, &Measurement, Stretch)> =
        rows.iter().filter_map(|row| worked(row)).collect();
    let longest = bays.iter().map(|(_, measurement, _)| measurement.elapsed).max()?;
    let shared = bays.iter().map(|(_, _, overlap)| overlap.length).min()?;
    let overlap =
        (shared.as_secs_f64() / longest.max(Duration::from_nanos(1)).as_secs_f64()).min(1.0);
    let doubt = match rows.iter().all(|row| row.status == Status::Done) {
        true => (overlap < POOR_OVERLAP).then(|| Note::poor_overlap(overlap)),
        false => Some(Note::bay_missing()),
    };
    let ran = rows.iter_mut().filter(|row| row.status == Status::Done);
    ran.for_each(|row| row.notes.extend(doubt.clone()));
    let rates = |tally: fn(&ByDirection<Tally>) -> Tally, shared_bytes: fn(&Stretch) -> u64| {
        bays.iter().any(|(_, it, _)| tally(&it.tallies).ios > 0).then(|| Rates {
            mb_per_s: bays.iter().map(|(_, _, it)| mb_per_s(shared_bytes(it), it.length)).sum(),
            sum_mb_per_s: bays
                .iter()
                .filter_map(|(_, it, _)| tally(&it.tallies).mb_per_s(it.elapsed))
                .sum(),
        })
    };
    Some(Total {
        cell: rows[0].cell,
        step: rows[0].step,
        drives: bays.iter().map(|(drive, ..)| *drive).collect(),
        validity: rows.iter().map(|row| row.validity()).max()?,
        overlap,
        read: rates(|tallies| tallies.read, |overlap| overlap.read_bytes),
        write: rates(|tallies| tallies.write, |overlap| overlap.write_bytes),
    })
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::event::{Entry, Event, Halt, StepResult};
    use crate::fixtures::{drive, header};
    use crate::run::State;

    const TWO_BAYS: &str = r#"
        target = { together = true, count = 2 }
        [[step]]
        do = "sequential-read"
        bytes = "1GB"
        matrix = { bays = [2, 1] }
    "#;

    fn placed() -> Run {
        let event = Event::Placed(vec![drive("a"), drive("b")]);
        Run::replay(header(TWO_BAYS, 2), [Entry { part: 0, event }])
    }

    /// A bay that read 1000 MB in `seconds`, and `shared_mb` of them in the first `shared_seconds`.
    fn read(bay: u32, seconds: u64, shared_seconds: u64, shared_mb: u64) -> Entry {
        let mut measurement = Measurement {
            elapsed: Duration::from_secs(seconds),
            overlap: Some(Stretch {
                length: Duration::from_secs(shared_seconds),
                read_bytes: shared_mb * 1_000_000,
                write_bytes: 0,
            }),
            ..Measurement::default()
        };
        measurement.tallies.read = Tally { ios: 1000, bytes: 1_000_000_000, ..Tally::default() };
        let result =
            StepResult { status: Status::Done, notes: vec![], measurement: Some(measurement) };
        Entry { part: 0, event: Event::StepEnded(Cell { bay, step: 0, attempt: 1 }, result.into()) }
    }

    #[test]
    fn a_queued_run_has_a_pending_row_for_each_bay_that_will_work() {
        let run = Run::new(header(TWO_BAYS, 2));
        let rows = Results::of(&run).rows;
        let cells: Vec<_> = rows.iter().map(|row| (row.cell.bay, row.cell.step)).collect();
        assert_eq!(cells, [(0, 0), (0, 1), (1, 0)]);
        assert!(rows.iter().all(|row| row.status == Status::Pending && row.drive.is_none()));
        assert_eq!((run.state(), run.outcome()), (State::Queued, None));
    }

    #[test]
    fn a_total_covers_only_the_time_in_which_all_bays_worked() {
        let mut run = placed();
        run.apply(read(0, 4, 4, 1000));
        run.apply(read(1, 5, 4, 600));
        let results = Results::of(&run);
        let [total] = &results.totals[..] else { panic!("{:?}", results.totals) };
        assert_eq!(total.read, Some(Rates { mb_per_s: Some(400.0), sum_mb_per_s: 450.0 }));
        assert_eq!((total.write, total.overlap, total.validity), (None, 0.8, Validity::Valid));
    }

    #[test]
    fn bays_that_hardly_overlapped_say_so() {
        let mut run = placed();
        run.apply(read(0, 1, 1, 1000));
        run.apply(read(1, 10, 1, 100));
        assert_eq!(Results::of(&run).rows[0].notes[0].code, "poor-overlap");
    }

    #[test]
    fn a_bay_whose_neighbour_dropped_out_says_so() {
        let mut run = placed();
        run.apply(read(0, 1, 1, 1000));
        run.apply(Entry { part: 0, event: crate::fixtures::ended(Outcome::DriveFailed) });
        let results = Results::of(&run);
        assert_eq!(
            (&results.rows[0].notes[..], results.totals[0].validity),
            (&[Note::bay_missing()][..], Validity::Invalid)
        );
    }

    #[test]
    fn steps_that_a_failed_rig_left_undone_carry_the_reason() {
        let mut run = placed();
        let halt = Halt::new(Outcome::RigFailed, "the agent died");
        run.apply(Entry {
            part: 0,
            event: Event::StepStarted(Cell { bay: 0, step: 0, attempt: 1 }),
        });
        run.apply(Entry { part: 0, event: Event::Ended(halt.ending(SystemTime::UNIX_EPOCH)) });
        let rows = Results::of(&run).rows;
        let statuses: Vec<_> = rows.iter().map(|row| row.status).collect();
        assert_eq!(statuses, [Status::Interrupted, Status::Skipped, Status::Skipped]);
        assert!(rows.iter().all(|row| row.notes[0].text.contains("the agent died")));
        assert!(rows.iter().all(|row| row.validity() == Validity::Invalid));
    }
}
