//! From a plan's tables to its steps in running order: layering, sweeping and repeating.
//!
//! A step's value for a key comes from the first of these that has one: its own keys and matrix,
//! the matrices around it, its workload, the step that it is nested in, the defaults.

use std::collections::{BTreeMap, HashSet};

use super::document::Field;
use super::draft::Draft;
use super::keys::{BAYS, Key};
use super::matrix::Choice;
use super::problem::Problems;
use super::tables::{FILE_START, Nesting, StepTable, Tables};
use super::{Action, Kind, MAX_STEPS, Place, PlanSource, Point, Rounds, Step};
use crate::text::Complaint;

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Own,
    OuterMatrix,
    Workload,
    /// The defaults, and the step around it.
    Shared,
}

struct Expander<'a, 'p> {
    tables: &'a Tables,
    source: &'a PlanSource,
    problems: &'p mut Problems,
    /// The keys that some step took from a matrix around it.
    swept: HashSet<&'static str>,
    /// Whether every step so far could be built.
    is_whole: bool,
}

pub(super) fn expand(
    tables: &Tables,
    source: &PlanSource,
    repeats: u32,
    problems: &mut Problems,
) -> Vec<Step> {
    let mut expander = Expander { tables, source, problems, swept: HashSet::new(), is_whole: true };
    let (top, most) = (tables.children(None), MAX_STEPS / repeats as usize);
    let per_pass =
        top.iter().fold(1, |sum: usize, index| sum.saturating_add(expander.least_steps(*index)))
            - 1;
    let mut steps = Vec::new();
    let mut fits = per_pass.max(1).saturating_mul(tables.matrix.len()) <= most;
    for point in if fits { tables.matrix.points() } else { Vec::new() } {
        for index in &top {
            fits = fits && expander.sweep(*index, &point, &mut steps, most);
        }
    }
    if !fits {
        let axis =
            tables.matrices().max_by_key(|matrix| matrix.len()).and_then(|matrix| matrix.0.first());
        let complaint = Complaint::new(format!("the plan expands to over {MAX_STEPS} steps"));
        let origin = axis.map_or(FILE_START, |axis| axis.field().origin);
        expander.problems.add(
            origin,
            complaint.help("have fewer matrix values, rounds or repeats, or split the plan"),
        );
        return Vec::new();
    }
    expander.check_swept();
    if repeats == 1 {
        return steps;
    }
    (1..=repeats)
        .flat_map(|repeat| placed(&steps, move |place| place.repeat = Some(repeat)))
        .collect()
}

fn placed(steps: &[Step], change: impl Fn(&mut Place)) -> impl Iterator<Item = Step> {
    steps.iter().cloned().map(move |mut step| {
        change(&mut step.place);
        step
    })
}

impl<'a> Expander<'a, '_> {
    /// How many steps the table at `index` makes, if it has just one round.
    fn least_steps(&self, index: usize) -> usize {
        let nested = [Nesting::Round, Nesting::Stream]
            .into_iter()
            .flat_map(|how| self.tables.children(Some((index, how))));
        let each = nested.fold(0, |sum: usize, child| sum.saturating_add(self.least_steps(child)));
        self.tables.steps[index].matrix.len().saturating_mul(each.max(1))
    }

    fn check_swept(&mut self) {
        let tables = self.tables;
        let parents: HashSet<_> =
            tables.steps.iter().filter_map(|step| Some(step.parent?.0)).collect();
        let outer =
            parents.into_iter().map(|index| &tables.steps[index].matrix).chain([&tables.matrix]);
        for axis in outer
            .flat_map(|matrix| &matrix.0)
            .filter(|it| self.is_whole && !self.swept.contains(it.key.name))
        {
            let idle =
                Complaint::new(format!("no step takes `{}` from this matrix", axis.key.name));
            let help = "a step's own key wins over the plan's matrix: remove it from the step";
            self.problems.add(axis.field().origin, idle.help(help));
        }
    }

    /// Adds the table at `index` at each point of its matrix. False if that makes over `most` steps.
    fn sweep(
        &mut self,
        index: usize,
        outer: &[&'a Choice],
        steps: &mut Vec<Step>,
        most: usize,
    ) -> bool {
        let table = &self.tables.steps[index];
        let [nested, streams] =
            [Nesting::Round, Nesting::Stream].map(|how| self.tables.children(Some((index, how))));
        for own in table.matrix.points() {
            let (around, first) = ([outer, &own].concat(), steps.len());
            for stream in &streams {
                self.sweep(*stream, &around, steps, usize::MAX);
            }
            steps[first..].iter_mut().enumerate().for_each(|(number, step)| {
                step.place = Place {
                    stream: Some(std::mem::replace(&mut step.name, table.name.clone())),
                    joins: number > 0,
                    ..Place::default()
                };
            });
            if steps[first..].array_windows().any(|[a, b]| a.write_cache != b.write_cache) {
                let complaint =
                    Complaint::new("its streams share a drive, and so one `write_cache`");
                self.problems.add(table.origin, complaint.help("set it on their step"));
            }
            let step = if streams.is_empty() { self.step(table, outer, &own) } else { None };
            self.is_whole &= step.is_some() || !streams.is_empty();
            let is_rounds = step.as_ref().is_some_and(|it| it.kind == Kind::Rounds);
            if let Some(complaint) =
                misnested(table, step.as_ref(), !nested.is_empty(), !streams.is_empty())
            {
                self.problems.add(table.origin, complaint);
            } else if let Some(mut step) = step {
                if is_rounds && !self.add_rounds(&mut step, table, &nested, &around, steps, most) {
                    return false;
                }
                steps.push(step);
            }
        }
        steps.len() <= most
    }

    fn add_rounds(
        &mut self,
        step: &mut Step,
        table: &StepTable,
        nested: &[usize],
        around: &[&'a Choice],
        steps: &mut Vec<Step>,
        most: usize,
    ) -> bool {
        let Action::Rounds { rounds, .. } = &mut step.action else { return true };
        let mut round = Vec::new();
        nested.iter().for_each(|child| _ = self.sweep(*child, around, &mut round, usize::MAX));
        *rounds = Rounds::new(
            rounds.most,
            table.track.as_ref().filter(|_| self.is_whole),
            &round,
            &self.source.sets,
            self.problems,
        );
        let fits = steps.len() + round.len() * rounds.most as usize <= most;
        for number in (1..=rounds.most).filter(|_| fits) {
            steps.extend(placed(&round, |place| place.round = Some(number)));
        }
        fits
    }

    /// One step at one point of the matrices around it and of its own.
    fn step(
        &mut self,
        table: &'a StepTable,
        outer: &[&'a Choice],
        own: &[&'a Choice],
    ) -> Option<Step> {
        let fields = self.fields(table, outer, own)?;
        // A mistake in a key or a value is known already, and would only be echoed by what follows.
        let mut sound = !self.problems.has_syntax_errors();
        let Some((do_layer, field)) = fields.get("do") else {
            if sound && fields.keys().all(|name| Key::find(name, &[]).is_ok() || *name == BAYS.name)
            {
                let complaint = Complaint::new("this step does not say what to do");
                self.problems.add(table.origin, complaint.help("add a `do`, or `use` a workload"));
            }
            return None;
        };
        let kind = field.node.choice("step", &Kind::NAMES).ok()?;
        let mut draft = Draft::default();
        for (name, (layer, field)) in &fields {
            match if *name == BAYS.name { Ok(&BAYS) } else { Key::find(name, &[]) } {
                Ok(key) if (key.applies_to)(kind) => {
                    sound &= (key.set)(&mut draft, &field.node).is_ok();
                    self.swept.extend(
                        (*layer == Layer::OuterMatrix || kind == Kind::Rounds).then_some(key.name),
                    );
                }
                // Keys that are shared among steps are for those that can use them.
                Ok(key)
                    if kind != Kind::Rounds
                        && (*layer == Layer::Own
                            || [*layer, *do_layer] == [Layer::Workload; 2]) =>
                {
                    self.problems.add(field.origin, key.misapplied(kind));
                }
                Ok(_) => {}
                // A misspelt limit is why the step would seem never to end.
                Err(unknown) => {
                    sound &= !unknown
                        .help
                        .is_some_and(|it| it.contains("`duration`") || it.contains("`bytes`"))
                }
            }
        }
        let shortened_by = draft.shorten(self.source.shorten);
        if let Some(trace) = &mut draft.trace {
            trace.hash = self.source.traces.get(&trace.name).copied();
        }
        let write_cache = draft.write_cache;
        let meter = draft.meter.take();
        let optional = draft.optional;
        let action = self.problems.check(table.origin, sound.then(|| draft.action(kind))?)?;
        let point = Point(outer.iter().chain(own).map(|it| it.coordinate.clone()).collect());
        let is_own = |key: &&String| kind != Kind::Rounds && table.keys.get(key).is_some();
        let pinned = outer.iter().map(|it| &it.field.key).filter(is_own).cloned().collect();
        let (name, place) = (table.name.clone(), Place::default());
        Some(Step {
            name,
            kind,
            point,
            place,
            pinned,
            action,
            write_cache,
            meter,
            optional,
            shortened_by,
        })
    }

    /// The winning field for each key.
    fn fields(
        &mut self,
        table: &'a StepTable,
        outer: &[&'a Choice],
        own: &[&'a Choice],
    ) -> Option<BTreeMap<&'a str, (Layer, &'a Field)>> {
        let tables = self.tables;
        let mut workload = |step: &'a StepTable| {
            let origin = step.workload.as_ref().map_or(step.origin, |node| node.origin);
            Some(
                self.problems
                    .check(origin, tables.workload(step))?
                    .into_iter()
                    .flat_map(|table| &table.0),
            )
        };
        let ancestors: Vec<_> =
            std::iter::successors(table.parent, |(index, _)| tables.steps[*index].parent).collect();
        let mut weakest_first: Vec<_> =
            tables.defaults.0.iter().map(|it| (Layer::Shared, it)).collect();
        for (index, nesting) in ancestors.into_iter().rev() {
            let is_handed_down = |it: &&Field| {
                nesting == Nesting::Stream || !matches!(it.key.as_str(), "do" | "min_drive_writes")
            };
            let fields = workload(&tables.steps[index])?.chain(&tables.steps[index].keys.0);
            weakest_first.extend(fields.filter(is_handed_down).map(|it| (Layer::Shared, it)));
        }
        weakest_first.extend(workload(table)?.map(|it| (Layer::Workload, it)));
        weakest_first.extend(outer.iter().map(|it| (Layer::OuterMatrix, &it.field)));
        weakest_first
            .extend(own.iter().map(|it| &it.field).chain(&table.keys.0).map(|it| (Layer::Own, it)));
        Some(
            weakest_first
                .into_iter()
                .map(|(layer, field)| (field.key.as_str(), (layer, field)))
                .collect(),
        )
    }
}

fn misnested(
    table: &StepTable,
    step: Option<&Step>,
    has_steps: bool,
    has_streams: bool,
) -> Option<Complaint> {
    let kind = step.map(|step| step.kind);
    let (cause, help) = match table.parent {
        Some((_, Nesting::Stream)) if kind.is_some_and(|it| it.access().is_none()) => {
            ("a stream must read or write", "make this a step of its own")
        }
        Some((_, Nesting::Stream)) if !table.matrix.0.is_empty() => {
            ("a stream has no matrix", "put it on the stream's step")
        }
        _ if kind == Some(Kind::Rounds) && !has_steps => {
            ("these rounds have no steps", "add a [[step.step]] below")
        }
        _ if (has_steps || table.track.is_some())
            && (has_streams || kind.is_some_and(|it| it != Kind::Rounds)) =>
        {
            (
                "only a `rounds` step has nested steps and `track`",
                "give it do = \"rounds\", and no streams",
            )
        }
        _ => return None,
    };
    Some(Complaint::new(cause).help(help))
}
