//! Expands a plan's matrices, streams, rounds and repeats into one flat list of steps, in the order
//! in which they run.
//!
//! A *point* is one combination of the values that a plan's matrices sweep. A *stream* is one of
//! the workloads that a step runs at the same time. A *round* is one pass through the steps nested
//! in a `rounds` step, and a *repeat* is one pass through the whole plan.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use ssdrig_model::plan::{MAX_STEPS, PlanSource, Point, Step, StepAction, StepKind, StepPosition};
use ssdrig_model::text::Complaint;

use crate::draft::Draft;
use crate::keys::{self, Key};
use crate::layers::{self, Layer, MatrixValues, Setting};
use crate::matrix::AxisValue;
use crate::problem::{Origin, Problems};
use crate::rounds;
use crate::tables::{Nesting, StepTable, Tables};

/// The plan would expand to more than [`MAX_STEPS`] steps.
struct TooManySteps;

struct Expander<'a, 'p> {
    tables: &'a Tables,
    source: &'a PlanSource,
    problems: &'p mut Problems,
    /// The maximum number of steps in one repeat of the plan.
    max_steps: usize,
    /// The keys of outer matrices (the plan's, or an enclosing step's) that at least one step has
    /// used.
    used_matrix_keys: HashSet<&'static str>,
    /// Whether a mistake has kept some step from being built. Checks that look at several steps
    /// are then skipped, because they would report mistakes that are not there.
    has_missing_steps: bool,
}

/// Returns the plan's steps, with the whole list repeated `repeats` times.
pub(crate) fn expand(
    tables: &Tables,
    source: &PlanSource,
    repeats: u32,
    problems: &mut Problems,
) -> Vec<Step> {
    let mut expander = Expander {
        tables,
        source,
        problems,
        max_steps: MAX_STEPS / repeats as usize,
        used_matrix_keys: HashSet::new(),
        has_missing_steps: false,
    };
    let Ok(one_repeat) = expander.expand_plan() else {
        expander.report_too_many_steps();
        return Vec::new();
    };
    expander.report_unused_axes();
    if repeats == 1 {
        return one_repeat;
    }

    let mut steps = Vec::new();
    for repeat in 1..=repeats {
        for mut step in one_repeat.iter().cloned() {
            step.position.repeat = Some(repeat);
            steps.push(step);
        }
    }
    steps
}

impl<'a> Expander<'a, '_> {
    /// Expands one repeat of the plan.
    fn expand_plan(&mut self) -> Result<Vec<Step>, TooManySteps> {
        // A few lines of matrices can ask for billions of steps, so the steps are counted before
        // any is built.
        let top_level = self.tables.top_level_steps();
        let per_point = self.min_step_count(&top_level).max(1);
        if per_point.saturating_mul(self.tables.matrix.point_count()) > self.max_steps {
            return Err(TooManySteps);
        }

        let mut steps = Vec::new();
        for point in self.tables.matrix.points() {
            for index in &top_level {
                self.expand_step(*index, &point, &mut steps)?;
            }
        }
        Ok(steps)
    }

    /// Counts the steps that the tables at these `indices` expand to, taking one round of each
    /// `rounds` step. The real number of rounds is known only once that step has been built.
    fn min_step_count(&self, indices: &[usize]) -> usize {
        let mut count: usize = 0;
        for index in indices {
            let mut nested = self.tables.children(*index, Nesting::Round);
            nested.extend(self.tables.children(*index, Nesting::Stream));
            let per_point = self.min_step_count(&nested).max(1);
            let points = self.tables.steps[*index].matrix.point_count();
            count = count.saturating_add(points.saturating_mul(per_point));
        }
        count
    }

    /// Appends to `steps` what the table at `index` expands to, at each point of its own matrix.
    /// `outer` has the values of the matrices around it.
    fn expand_step(
        &mut self,
        index: usize,
        outer: &[&'a AxisValue],
        steps: &mut Vec<Step>,
    ) -> Result<(), TooManySteps> {
        let table = &self.tables.steps[index];
        let round_steps = self.tables.children(index, Nesting::Round);
        let streams = self.tables.children(index, Nesting::Stream);
        for own in table.matrix.points() {
            let point = [outer, &own].concat();

            // A step that has streams does no I/O itself. Its streams take its place.
            if !streams.is_empty() {
                steps.extend(self.expand_streams(table, &streams, &point)?);
                let checked = check_nesting(table, None, &round_steps, &streams);
                self.problems.check(table.origin, checked);
                continue;
            }

            let step = self.build_step(table, MatrixValues { outer, own: &own });
            self.has_missing_steps |= step.is_none();
            let kind = step.as_ref().map(|step| step.kind);
            if let Err(complaint) = check_nesting(table, kind, &round_steps, &streams) {
                self.problems.add(table.origin, complaint);
            } else if let Some(mut step) = step {
                self.expand_rounds(&mut step, table, &round_steps, &point, steps)?;
                steps.push(step);
            }
        }
        if steps.len() > self.max_steps {
            return Err(TooManySteps);
        }
        Ok(())
    }

    /// Returns one step for each of the `streams` of `table`. Each of these steps is named after
    /// `table`, and the stream's own name goes in `position.stream`.
    fn expand_streams(
        &mut self,
        table: &StepTable,
        streams: &[usize],
        point: &[&'a AxisValue],
    ) -> Result<Vec<Step>, TooManySteps> {
        let mut steps = Vec::new();
        for stream in streams {
            self.expand_step(*stream, point, &mut steps)?;
        }
        for (number, step) in steps.iter_mut().enumerate() {
            let stream_name = std::mem::replace(&mut step.name, table.name.clone());
            step.position = StepPosition {
                stream: Some(stream_name),
                runs_with_previous: number > 0,
                ..StepPosition::default()
            };
        }
        if steps.iter().any(|step| step.write_cache != steps[0].write_cache) {
            let complaint =
                Complaint::new("these streams share a drive, so they need the same `write_cache`")
                    .help("set it on their step");
            self.problems.add(table.origin, complaint);
        }
        let cuts: Vec<_> = steps.iter().filter_map(Step::power_cut).collect();
        if cuts.iter().any(|cut| *cut != cuts[0]) {
            let cause = "these streams share a drive, so they need the same power cut";
            let help = "set cut_power_after and power_hook on their step";
            self.problems.add(table.origin, Complaint::new(cause).help(help));
        }
        if steps.iter().any(has_latency_target) {
            let complaint = Complaint::new("a stream cannot search for a latency_target")
                .help("make that stream a step of its own");
            self.problems.add(table.origin, complaint);
        }
        Ok(steps)
    }

    /// If `step` is a `rounds` step, appends to `steps` every round that might run. The rounds that
    /// turn out not to be needed are skipped when the plan runs.
    fn expand_rounds(
        &mut self,
        step: &mut Step,
        table: &StepTable,
        round_steps: &[usize],
        point: &[&'a AxisValue],
        steps: &mut Vec<Step>,
    ) -> Result<(), TooManySteps> {
        let StepAction::Rounds { rounds, .. } = &mut step.action else { return Ok(()) };
        let mut one_round = Vec::new();
        for index in round_steps {
            self.expand_step(*index, point, &mut one_round)?;
        }
        rounds.steps_per_round = one_round.len() as u32;
        if let Some(track) = &table.track
            && !self.has_missing_steps
        {
            let overridden_keys = &self.tables.overridden_keys;
            rounds.tracked = rounds::read_track(
                track,
                rounds.max_rounds,
                &one_round,
                overridden_keys,
                self.problems,
            );
        }

        if steps.len() + one_round.len() * rounds.max_rounds as usize > self.max_steps {
            return Err(TooManySteps);
        }
        for round in 1..=rounds.max_rounds {
            for mut step in one_round.iter().cloned() {
                step.position.round = Some(round);
                steps.push(step);
            }
        }
        Ok(())
    }

    /// Builds the step that `table` describes at one point. Returns `None` if it has a mistake.
    fn build_step(&mut self, table: &'a StepTable, values: MatrixValues<'a, '_>) -> Option<Step> {
        let settings = layers::resolve(self.tables, table, values, self.problems)?;
        let kind = self.read_kind(table, &settings)?;
        let mut draft = self.fill_draft(kind, &settings)?;
        // A shared `latency_percentile` is meant only for the steps that have a target.
        if let Some(Setting { layer: Layer::Own, field }) = settings.get("latency_percentile")
            && draft.latency_percentile.is_some()
            && draft.latency_target.is_none()
        {
            let complaint = Complaint::new("this step has no latency_target for this percentile")
                .help("add latency_target = \"1ms\", or remove latency_percentile");
            self.problems.add(field.origin, complaint);
        }
        if let Some(Setting { layer: Layer::Own, field }) = settings.get("power_hook")
            && draft.power_hook.is_some()
            && draft.cut_power_after.is_none()
        {
            let complaint = Complaint::new("this step does not say when to run its power_hook")
                .help("add cut_power_after = \"20s\", or remove power_hook");
            self.problems.add(field.origin, complaint);
        }
        let shortened_by = draft.shorten(self.source.shorten);
        if let Some(trace) = &mut draft.trace {
            trace.options = draft.trace_options;
            trace.hash = self.source.traces.get(&trace.key()).copied();
            trace.assumptions = self.source.trace_assumptions.get(&trace.key()).cloned();
        }

        let coordinates = values.outer.iter().chain(values.own);
        let point = Point(coordinates.map(|value| value.coordinate.clone()).collect());
        let mut overridden_keys = Vec::new();
        for value in values.outer {
            if kind != StepKind::Rounds && table.keys.has(&value.field.key) {
                overridden_keys.push(value.field.key.clone());
            }
        }
        Some(Step {
            name: table.name.clone(),
            kind,
            point,
            position: StepPosition::default(),
            overridden_keys,
            write_cache: draft.write_cache,
            meter: draft.meter.take(),
            skip_if_unsupported: draft.skip_if_unsupported,
            shortened_by,
            action: self.problems.check(table.origin, draft.into_action(kind))?,
        })
    }

    fn read_kind(
        &mut self,
        table: &StepTable,
        settings: &BTreeMap<&str, Setting>,
    ) -> Option<StepKind> {
        if let Some(setting) = settings.get("do") {
            // `Tables::check` has reported an unknown kind already.
            return setting.field.node.choice("step", &StepKind::NAMES).ok();
        }
        // An unknown key or an unparsed line may be a mistyped `do`. That mistake has been reported
        // already, so the missing `do` gets no message of its own.
        let has_unknown_key = settings.keys().any(|name| Key::find_in_matrix(name, &[]).is_err());
        if !has_unknown_key && !self.problems.has_syntax_errors() {
            let complaint = Complaint::new("this step does not say what to do")
                .help("add a `do`, or `use` a workload");
            self.problems.add(table.origin, complaint);
        }
        None
    }

    /// Reads each setting that applies to a step of this `kind`. Returns `None` if the step has a
    /// mistake that was reported already, because building the step would only report that mistake
    /// again in other words.
    fn fill_draft(&mut self, kind: StepKind, settings: &BTreeMap<&str, Setting>) -> Option<Draft> {
        let mut draft = Draft::default();
        let mut has_mistake = self.problems.has_syntax_errors();
        for (name, setting) in settings {
            let Ok(key) = Key::find_in_matrix(name, &[]) else {
                // If the unknown key is a misspelt `duration` or `bytes`, the step is not built,
                // because building it would also report that it never ends.
                has_mistake |= keys::is_misspelt_limit(name);
                continue;
            };
            if (key.applies_to)(kind) {
                has_mistake |= (key.read)(&mut draft, &setting.field.node).is_err();
                if setting.layer == Layer::OuterMatrix || kind == StepKind::Rounds {
                    self.used_matrix_keys.insert(key.name);
                }
                continue;
            }

            // This key does not apply to this kind of step. That is a mistake only if the key was
            // meant for this step: either it is the step's own, or both it and the step's `do` come
            // from the step's workload. Any other key is shared by many steps, and is meant for
            // those that can use it. A `rounds` step may have any key, because it passes its keys
            // on to its nested steps.
            let is_meant_for_this_step = setting.layer == Layer::Own
                || (setting.layer == Layer::Workload && settings["do"].layer == Layer::Workload);
            if is_meant_for_this_step && kind != StepKind::Rounds {
                self.problems.add(setting.field.origin, key.does_not_apply(kind));
            }
        }
        if has_mistake { None } else { Some(draft) }
    }

    /// Reports that the plan has too many steps. The message points at the largest matrix, which is
    /// the likeliest cause.
    fn report_too_many_steps(&mut self) {
        let largest = self.tables.matrices().max_by_key(|matrix| matrix.point_count());
        let origin = match largest.and_then(|matrix| matrix.axes.first()) {
            Some(axis) => axis.origin(),
            None => Origin::FILE_START,
        };
        let complaint = Complaint::new(format!("the plan expands to over {MAX_STEPS} steps"))
            .help("have fewer matrix values, rounds or repeats, or split the plan");
        self.problems.add(origin, complaint);
    }

    /// Reports each axis (a swept key) of an outer matrix that no step uses. Such an axis would
    /// repeat the same steps, and label their results with values that had no effect.
    fn report_unused_axes(&mut self) {
        if self.has_missing_steps {
            return;
        }
        let tables = self.tables;
        let parents: BTreeSet<usize> =
            tables.steps.iter().filter_map(|step| Some(step.parent?.index)).collect();
        let parent_matrices = parents.into_iter().map(|index| &tables.steps[index].matrix);
        for matrix in parent_matrices.chain([&tables.matrix]) {
            for axis in &matrix.axes {
                if !self.used_matrix_keys.contains(axis.key.name) {
                    let cause = format!("no step takes `{}` from this matrix", axis.key.name);
                    let help =
                        "a step's own key wins over the plan's matrix: remove it from the step";
                    self.problems.add(axis.origin(), Complaint::new(cause).help(help));
                }
            }
        }
    }
}

fn has_latency_target(step: &Step) -> bool {
    matches!(&step.action, StepAction::Transfer(transfer) if transfer.options.latency_target.is_some())
}

/// Checks that a step may be where it is, and may have the steps and streams that are nested in it.
/// `kind` is `None` for a step that has streams or could not be built.
fn check_nesting(
    table: &StepTable,
    kind: Option<StepKind>,
    round_steps: &[usize],
    streams: &[usize],
) -> Result<(), Complaint> {
    if table.is_stream() && kind.is_some_and(|kind| kind.access().is_none()) {
        return Err(
            Complaint::new("a stream must read or write").help("make this a step of its own")
        );
    }
    if table.is_stream() && !table.matrix.axes.is_empty() {
        return Err(Complaint::new("a stream has no matrix").help("put it on the stream's step"));
    }
    if kind == Some(StepKind::Rounds) && round_steps.is_empty() {
        return Err(Complaint::new("these rounds have no steps").help("add a [[step.step]] below"));
    }
    let has_keys_of_rounds = !round_steps.is_empty() || table.track.is_some();
    let is_other_step = !streams.is_empty() || kind.is_some_and(|kind| kind != StepKind::Rounds);
    if has_keys_of_rounds && is_other_step {
        return Err(Complaint::new("only a `rounds` step has nested steps and `track`")
            .help("give it do = \"rounds\", and no streams"));
    }
    Ok(())
}
