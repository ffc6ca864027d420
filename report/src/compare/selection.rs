//! Turns the runs and the drives that a user names into the sides of a comparison. A *side* is one
//! drive in one run.

use std::collections::BTreeMap;

use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::Run;
use ssdrig_model::text::Complaint;

use super::ComparisonReport;
use super::imported::match_by_workload;
use crate::lineup::{DriveSelector, Scope, Side};

/// Compares the drives of `runs` that `selectors` name, and returns what `consume` makes of that
/// comparison. The comparison borrows from values that live only for this call.
pub fn with_comparison<T, E: From<Complaint>>(
    runs: &BTreeMap<RunId, Run>,
    selectors: &[DriveSelector],
    scope: &Scope,
    consume: impl FnOnce(&ComparisonReport) -> Result<T, E>,
) -> Result<T, E> {
    let results = runs.iter().map(|(id, run)| (*id, Results::from_run(run))).collect();
    let sides = select_sides(selectors, &results)?;
    consume(&ComparisonReport::new(&sides, scope)?)
}

/// Returns the sides that `selectors` name among `results`. Fails unless there are at least two,
/// and all are different.
fn select_sides<'a>(
    selectors: &[DriveSelector],
    results: &'a BTreeMap<RunId, Results>,
) -> Result<Vec<Side<'a>>, Complaint> {
    let mut sides: Vec<Side> = Vec::new();
    for selector in selectors {
        let of_run = results.iter().filter(|(id, _)| selector.run == Some(**id));
        for (_, results) in of_run {
            for side in sides_of_run(selector, results)? {
                // Pointers are compared, and not values. The same drive in two runs has equal
                // values, but makes two different sides.
                if sides.iter().any(|earlier| std::ptr::eq(earlier.drive, side.drive)) {
                    return Err(Complaint::new(format!(
                        "the drive {} of one run is named twice, and cannot be compared with itself",
                        side.drive.address()
                    )));
                }
                sides.push(side);
            }
        }
    }
    if sides.len() < 2 {
        return Err(Complaint::new(
            "there is only one drive in one run, so nothing can be compared; name another run to \
             compare it with",
        ));
    }
    match_by_workload(&mut sides);
    Ok(sides)
}

/// Returns the drives in `results` that `selector` names. There is at least one.
fn sides_of_run<'a>(
    selector: &DriveSelector,
    results: &'a Results,
) -> Result<Vec<Side<'a>>, Complaint> {
    let id = results.run.header.id;
    let (selected, others): (Vec<_>, Vec<_>) =
        Side::all_in(results).into_iter().partition(|side| selector.matches(id, side.drive));
    if !selected.is_empty() {
        return Ok(selected);
    }
    let Some(wanted) = &selector.drive else {
        return Err(Complaint::new(format!("run {id} has not been given a drive")));
    };
    let names = others.iter().map(|side| side.drive.name.as_str());
    let help = Complaint::unknown("drive", wanted, names).help;
    Err(Complaint { cause: format!("run {id} has no drive `{wanted}`"), help })
}
