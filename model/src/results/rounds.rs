//! Decides which rounds of a `rounds` step have rows, and which of those rows count in a figure. A
//! *round* is one pass through the steps that are nested in the `rounds` step.
//!
//! A plan is expanded with every round that might run. The row of the `rounds` step itself comes
//! after all of them, and says how many did run.

use super::Row;
use crate::event::StepStatus;
use crate::steady::WINDOW_ROUNDS;

/// Drops the rows of rounds that were not needed, and marks the rows that a steady-state figure is
/// taken from. Those rows also get the notes (warnings) of their `rounds` step, such as
/// `not-steady`.
pub(super) fn apply_round_results(rows: &mut Vec<Row>) {
    let mut is_needed = vec![true; rows.len()];

    for index in 0..rows.len() {
        let (earlier_rows, [rounds_row, ..]) = rows.split_at_mut(index) else { continue };
        let Some(rounds) = &rounds_row.step.rounds else { continue };

        let nested_steps = rounds.nested_steps(rounds_row.id.step);
        let is_nested =
            |row: &&Row| row.is_in_same_attempt(rounds_row) && nested_steps.contains(&row.id.step);
        let first_nested = index - earlier_rows.iter().rev().take_while(is_nested).count();
        let nested_rows = &mut earlier_rows[first_nested..];

        let result = rounds_row.measurement.and_then(|measurement| measurement.rounds);
        let last_round = match result {
            Some(result) => result.count,
            None => last_round_begun(nested_rows),
        };

        for (row, is_needed) in nested_rows.iter_mut().zip(&mut is_needed[first_nested..]) {
            let round = row.step.position.round.unwrap_or(1);
            // Until the `rounds` step has its result, any later round may still be needed.
            *is_needed = result.is_none() || round <= last_round;
            row.is_latest_round = round == last_round;

            // A steady-state figure is taken from only the last `WINDOW_ROUNDS` rounds. If the step
            // tracks no figure, every round counts.
            let is_before_window = round + WINDOW_ROUNDS as u32 <= last_round;
            if is_before_window && !rounds.tracked.is_empty() {
                row.is_counted = false;
            }
            if row.is_counted && rounds_row.status == StepStatus::Done {
                row.notes.extend(rounds_row.notes.iter().cloned());
            }
        }
    }

    // `retain` visits the rows in order, once each.
    let mut is_needed = is_needed.into_iter();
    rows.retain(|_| is_needed.next().unwrap_or(true));
}

/// The number of the last round in which a step has begun, or 1 if none has.
fn last_round_begun(nested_rows: &[Row]) -> u32 {
    let has_begun = |row: &&Row| row.measurement.is_some() || row.status == StepStatus::Running;
    nested_rows.iter().rfind(has_begun).and_then(|row| row.step.position.round).unwrap_or(1)
}
