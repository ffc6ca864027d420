//! A plan's tables as the user wrote them, before any matrix is expanded.
//!
//! This stage finds the steps and names them, applies each `--set`, and checks each key.

use std::collections::{BTreeMap, HashMap, HashSet};

use ssdrig_model::plan::{BAYS_KEY, StepKind, Target};
use ssdrig_model::text::Complaint;

use crate::document::{Field, Node, Table, Value};
use crate::keys::Key;
use crate::matrix::{Axis, Matrix};
use crate::overrides::Override;
use crate::problem::{Origin, Problems};

/// These keys name a step, and tie it to the plan's other tables and steps. This module reads them,
/// and the `keys` module reads all other keys.
const STRUCTURE_KEYS: [&str; 6] = ["name", "use", "matrix", "step", "stream", "track"];
const MAX_STREAMS: usize = 64;

/// All the tables from which steps take their keys.
pub(crate) struct Tables {
    /// The top-level keys that `--set plan.KEY=VALUE` can change.
    pub plan: Table,
    pub target: Table,
    pub defaults: Table,
    workloads: BTreeMap<String, Table>,
    /// The plan's top-level matrix.
    pub matrix: Matrix,
    /// Every step and stream in the order of the file, so a step comes before those nested in it.
    pub steps: Vec<StepTable>,
    /// The keys that a `--set` has changed, in any table.
    pub overridden_keys: HashSet<String>,
    /// The number of drives in the run.
    bays: u32,
}

/// One `[[step]]`, or one of the tables nested in it. A `[[step.step]]` runs in each round of a
/// `rounds` step, and a `[[step.stream]]` is one of the workloads that a step runs at once.
pub(crate) struct StepTable {
    pub origin: Origin,
    pub name: String,
    /// The value of `use`, which names a `[workload.NAME]`.
    pub workload: Option<Node>,
    pub matrix: Matrix,
    /// The value of `track`, which lists the figures that must become steady before a `rounds` step
    /// stops.
    pub track: Option<Node>,
    /// All the other keys of the step.
    pub keys: Table,
    pub parent: Option<Parent>,
}

/// The step in which another step is nested.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Parent {
    /// The index of the outer step in [`Tables::steps`].
    pub index: usize,
    pub nesting: Nesting,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nesting {
    /// The inner step runs once in each round of the outer one.
    Round,
    /// The inner step is one of the streams that the outer one runs side by side.
    Stream,
}

impl Tables {
    /// Takes the steps, and the tables that they draw on, out of a plan's `top_level` table.
    pub fn take(top_level: &mut Table, bays: u32, problems: &mut Problems) -> Self {
        let example = "[workload.NAME], with its keys below";
        let mut workloads = BTreeMap::new();
        for field in top_level.take_table("workload", example, problems).fields {
            workloads.insert(field.key, field.node.into_table(example, problems));
        }
        let is_plan_key = |field: &mut Field| {
            matches!(field.key.as_str(), "repeat" | "reads_only" | "verifiable")
        };
        let plan_fields = top_level.fields.extract_if(.., is_plan_key).collect();
        let mut tables = Self {
            workloads,
            plan: Table { fields: plan_fields },
            target: top_level.take_table("target", "[target], with its keys below", problems),
            defaults: top_level.take_table("defaults", "[defaults], with its keys below", problems),
            matrix: Matrix::take(top_level, bays, problems),
            steps: Vec::new(),
            overridden_keys: HashSet::new(),
            bays,
        };

        let step_nodes = top_level.take_list("step");
        if step_nodes.is_empty() && !problems.has_syntax_errors() {
            let complaint = Complaint::new("the plan has no steps")
                .help("add a [[step]], with a `do` below it");
            problems.add(Origin::FILE_START, complaint);
        }
        for node in step_nodes {
            tables.add_step(node, None, problems);
        }
        tables.name_steps(problems);
        tables
    }

    /// Adds a step, and then the steps and streams that are nested in it.
    fn add_step(&mut self, node: Node, parent: Option<Parent>, problems: &mut Problems) {
        let table_origin = node.origin;
        let is_table = matches!(node.value, Value::Table(_));
        let mut keys = node.into_table("[[step]], with its keys below", problems);
        if !is_table {
            return;
        }

        // A mistake in the step as a whole is shown at its name, if it has one.
        let origin = keys.get("name").map_or(table_origin, |field| field.node.origin);
        let round_steps = keys.take("step");
        let streams = keys.take("stream");
        let index = self.steps.len();
        self.steps.push(StepTable {
            origin,
            name: keys.read("name", problems, Node::line).unwrap_or_default(),
            workload: keys.take("use"),
            matrix: Matrix::take(&mut keys, self.bays, problems),
            track: keys.take("track"),
            keys,
            parent,
        });

        if let Some(node) = round_steps {
            self.add_nested(node, Parent { index, nesting: Nesting::Round }, problems);
        }
        if let Some(node) = streams {
            self.add_nested(node, Parent { index, nesting: Nesting::Stream }, problems);
        }
    }

    fn add_nested(&mut self, list: Node, parent: Parent, problems: &mut Problems) {
        let outer = &self.steps[parent.index];
        let is_too_deep = match parent.nesting {
            Nesting::Round => outer.parent.is_some(),
            Nesting::Stream => outer.is_stream(),
        };
        if is_too_deep {
            let complaint = Complaint::new("steps are nested too deeply here")
                .help("rounds may hold steps, and a step may hold streams");
            problems.add(outer.origin, complaint);
            return;
        }
        if parent.nesting == Nesting::Stream && list.items().len() > MAX_STREAMS {
            let complaint = Complaint::new(format!("a step has at most {MAX_STREAMS} streams"))
                .help("use `workers` for streams that are alike");
            problems.add(outer.origin, complaint);
            return;
        }
        for node in list.into_items() {
            self.add_step(node, Some(parent), problems);
        }
    }

    /// Returns the indices of the steps that are nested in no other.
    pub fn top_level_steps(&self) -> Vec<usize> {
        (0..self.steps.len()).filter(|index| self.steps[*index].parent.is_none()).collect()
    }

    /// Returns the indices of the steps that are directly nested in step `index` in this way.
    pub fn children(&self, index: usize, nesting: Nesting) -> Vec<usize> {
        let mut children = Vec::new();
        for (child, step) in self.steps.iter().enumerate().skip(index + 1) {
            // Nested steps follow their parent, so none can come after the next top-level step.
            let Some(parent) = step.parent else { break };
            if parent == (Parent { index, nesting }) {
                children.push(child);
            }
        }
        children
    }

    /// Names each unnamed step after its `do`. Several unnamed steps of one kind become `fill-1`,
    /// `fill-2` and so on, skipping any name that the user has taken.
    fn name_steps(&mut self, problems: &mut Problems) {
        let mut taken_names = HashSet::new();
        let mut unnamed = Vec::new();
        let mut count_by_kind: HashMap<&str, u32> = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            if step.name.is_empty() {
                let kind = self.kind(step).map_or("step", StepKind::name);
                unnamed.push((index, kind));
                *count_by_kind.entry(kind).or_default() += 1;
            } else if !taken_names.insert(step.name.to_lowercase()) {
                let complaint = Complaint::new(format!("two steps are named `{}`", step.name))
                    .help("rename one, so that their results can be told apart");
                problems.add(step.origin, complaint);
            }
        }

        let mut last_number_by_kind: HashMap<&str, u32> = HashMap::new();
        for (index, kind) in unnamed {
            let mut name = kind.to_owned();
            let mut needs_number = count_by_kind[kind] > 1;
            while needs_number || taken_names.contains(&name) {
                let number = last_number_by_kind.entry(kind).or_default();
                *number += 1;
                name = format!("{kind}-{number}");
                needs_number = false;
            }
            taken_names.insert(name.clone());
            self.steps[index].name = name;
        }
    }

    /// Applies one `--set`. If several tables have its name, a step wins over a workload, and a
    /// workload over `defaults`, `plan` and `target`.
    pub fn apply(&mut self, change: Override, problems: &mut Problems) {
        let Override { table_name, field } = change;
        self.overridden_keys.insert(field.key.clone());
        let name = table_name.to_lowercase();
        if let Some(step) = self.steps.iter_mut().find(|step| step.name.to_lowercase() == name) {
            step.set(field, self.bays, problems);
            return;
        }
        if let Some(workload) = self.workloads.get_mut(&name) {
            workload.set(field);
            return;
        }
        match name.as_str() {
            "defaults" => self.defaults.set(field),
            "plan" => self.plan.set(field),
            "target" => self.target.set(field),
            _ => {
                let steps = self.steps.iter().map(|step| step.name.as_str());
                let workloads = self.workloads.keys().map(String::as_str);
                let known = steps.chain(workloads).chain(["defaults", "target", "plan"]);
                problems.add(field.origin, Complaint::unknown("step", &table_name, known));
            }
        }
    }

    /// Checks every key and value, including those that no step ends up using.
    pub fn check(&self, problems: &mut Problems) {
        for workload in self.workloads.values() {
            check_keys(workload, &[], problems);
        }
        check_keys(&self.defaults, &[], problems);
        for step in &self.steps {
            check_keys(&step.keys, &STRUCTURE_KEYS, problems);
            for axis in &step.matrix.axes {
                let name = axis.key.name;
                if step.keys.has(name) || self.matrix.axis(name).is_some() {
                    let cause = format!("`{name}` is both swept here and set elsewhere");
                    let help =
                        "remove it from the step's own keys and the plan's matrix, or from here";
                    problems.add(axis.origin(), Complaint::new(cause).help(help));
                }
            }
        }
    }

    /// Returns the matrix of each step, and then the plan's own.
    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.steps.iter().map(|step| &step.matrix).chain([&self.matrix])
    }

    /// Returns each matrix axis that sweeps `bays`, which is the number of drives that run a step.
    pub fn bays_axes(&self) -> impl Iterator<Item = &Axis> {
        self.matrices().filter_map(|matrix| matrix.axis(BAYS_KEY))
    }

    /// Checks that `bays` is swept only if the drives run together, which means that they start
    /// each step at the same moment.
    pub fn check_bays(&self, target: &Target, problems: &mut Problems) {
        if target.together {
            return;
        }
        for axis in self.bays_axes() {
            let complaint = Complaint::new("`bays` needs drives that run together")
                .help("add together = true to [target]");
            problems.add(axis.origin(), complaint);
        }
    }

    /// Returns the workload that the step's `use` names, or `None` if the step has no `use`.
    pub fn workload(&self, step: &StepTable) -> Result<Option<&Table>, Complaint> {
        let Some(node) = &step.workload else { return Ok(None) };
        let name = node.text()?;
        if let Some(workload) = self.workloads.get(&name.to_lowercase()) {
            return Ok(Some(workload));
        }
        if self.workloads.is_empty() {
            return Err(Complaint::new(format!("unknown workload `{name}`"))
                .help(format!("define it in a [workload.{name}] table")));
        }
        Err(Complaint::unknown("workload", name, self.workloads.keys().map(String::as_str)))
    }

    /// Returns the kind that the step's `do` names. Returns `None` if the `do` is swept by a
    /// matrix, missing or misspelt.
    pub fn kind(&self, step: &StepTable) -> Option<StepKind> {
        let field = if let Some(own) = step.keys.get("do") {
            own
        } else if step.matrix.axis("do").is_some() || self.matrix.axis("do").is_some() {
            return None;
        } else {
            let workload = self.workload(step).ok()?;
            workload.and_then(|workload| workload.get("do")).or(self.defaults.get("do"))?
        };
        field.node.choice("step", &StepKind::NAMES).ok()
    }
}

/// Checks that each key of `table` exists, and that its value can be read. `other_keys` are only
/// suggested for a misspelt key.
fn check_keys(table: &Table, other_keys: &[&'static str], problems: &mut Problems) {
    for field in &table.fields {
        if let Some(key) = problems.check(field.origin, Key::find(&field.key, other_keys)) {
            problems.check(field.node.origin, key.normalize(&field.node));
        }
    }
}

impl StepTable {
    pub fn is_stream(&self) -> bool {
        self.parent.is_some_and(|parent| parent.nesting == Nesting::Stream)
    }

    /// Applies a `--set` to this step. Setting a key that the step's matrix sweeps removes that key
    /// from the matrix. Setting a new `matrix` removes the step's own values for the keys that the
    /// new matrix sweeps.
    fn set(&mut self, field: Field, bays: u32, problems: &mut Problems) {
        match field.key.as_str() {
            "track" => self.track = Some(field.node),
            "use" => self.workload = Some(field.node),
            "name" => {
                let complaint =
                    Complaint::new("--set cannot rename a step").help("edit a copy of the plan");
                problems.add(field.origin, complaint);
            }
            "matrix" => {
                self.matrix = Matrix::take(&mut Table { fields: vec![field] }, bays, problems);
                self.keys.fields.retain(|own| self.matrix.axis(&own.key).is_none());
            }
            key => {
                self.matrix.axes.retain(|axis| axis.key.name != key);
                self.keys.set(field);
            }
        }
    }
}
