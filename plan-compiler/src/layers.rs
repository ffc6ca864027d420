//! Picks the value that a step gets for each key, when several tables give one.
//!
//! The first of these that has the key wins:
//!
//! 1. the step's own keys and its own matrix;
//! 2. the matrices of the plan and of any enclosing step;
//! 3. the `[workload.NAME]` table that the step uses;
//! 4. the step that it is nested in, and then that step's workload;
//! 5. the plan's `[defaults]`.

use std::collections::BTreeMap;

use crate::document::Field;
use crate::matrix::AxisValue;
use crate::problem::Problems;
use crate::tables::{Nesting, StepTable, Tables};

/// Where the value of a step's key came from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layer {
    /// The step's own keys, or its own matrix.
    Own,
    /// The plan's matrix, or the matrix of an enclosing step.
    OuterMatrix,
    /// The `[workload.NAME]` table that the step names with `use`.
    Workload,
    /// The plan's defaults, or the keys of an enclosing step.
    Inherited,
}

/// The value that won for one key of a step.
pub(crate) struct Setting<'a> {
    pub layer: Layer,
    pub field: &'a Field,
}

/// The values that matrices give to one expanded step.
#[derive(Clone, Copy)]
pub(crate) struct MatrixValues<'a, 'b> {
    /// The values from the matrices around the step, outermost first.
    pub outer: &'b [&'a AxisValue],
    /// The values from the step's own matrix.
    pub own: &'b [&'a AxisValue],
}

/// Returns the winning value for each key of `step`, or `None` if it names an unknown workload.
pub(crate) fn resolve<'a>(
    tables: &'a Tables,
    step: &'a StepTable,
    values: MatrixValues<'a, '_>,
    problems: &mut Problems,
) -> Option<BTreeMap<&'a str, Setting<'a>>> {
    // The layers are applied from the weakest to the strongest, and each overwrites the values of
    // the layers before it.
    let mut settings = BTreeMap::new();
    let mut apply = |layer, field: &'a Field| {
        settings.insert(field.key.as_str(), Setting { layer, field });
    };

    for field in &tables.defaults.fields {
        apply(Layer::Inherited, field);
    }

    let ancestors: Vec<_> =
        std::iter::successors(step.parent, |parent| tables.steps[parent.index].parent).collect();
    for ancestor in ancestors.into_iter().rev() {
        let outer_step = &tables.steps[ancestor.index];
        let workload = workload_fields(tables, outer_step, problems)?;
        for field in workload.iter().chain(&outer_step.keys.fields) {
            // On a `rounds` step, `do` and `min_drive_writes` describe the rounds as a whole, so
            // the nested steps do not inherit those keys.
            let is_about_rounds = ancestor.nesting == Nesting::Round
                && matches!(field.key.as_str(), "do" | "min_drive_writes");
            if !is_about_rounds {
                apply(Layer::Inherited, field);
            }
        }
    }

    for field in workload_fields(tables, step, problems)? {
        apply(Layer::Workload, field);
    }
    for value in values.outer {
        apply(Layer::OuterMatrix, &value.field);
    }
    for value in values.own {
        apply(Layer::Own, &value.field);
    }
    for field in &step.keys.fields {
        apply(Layer::Own, field);
    }
    Some(settings)
}

/// Returns the keys of the workload that `step` uses. A step with no `use` gets an empty list.
fn workload_fields<'a>(
    tables: &'a Tables,
    step: &StepTable,
    problems: &mut Problems,
) -> Option<&'a [Field]> {
    let origin = step.workload.as_ref().map_or(step.origin, |node| node.origin);
    match problems.check(origin, tables.workload(step))? {
        Some(workload) => Some(&workload.fields),
        None => Some(&[]),
    }
}
