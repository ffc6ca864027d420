//! A plan's tables as they were written: naming its steps, applying `--set`, and checking each key.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::document::{Field, Node, Table, Value};
use super::draft::Draft;
use super::keys::{BAYS, Key};
use super::matrix::{Axis, Matrix};
use super::overrides::Override;
use super::problem::{Origin, Problems};
use super::{Kind, Target};
use crate::text::Complaint;

pub(super) const FILE_START: Origin = Origin::File(0, 0);
const STEP_KEYS: [&str; 6] = ["name", "use", "matrix", "step", "stream", "track"];
const MAX_STREAMS: usize = 64;

/// The tables that a step draws its keys from.
pub(super) struct Tables {
    /// The plan's own keys that `--set` can reach.
    pub plan: Table,
    pub target: Table,
    pub defaults: Table,
    workloads: BTreeMap<String, Table>,
    pub matrix: Matrix,
    /// All of them in the order of the file, so each comes before those that are nested in it.
    pub steps: Vec<StepTable>,
    bays: u32,
}

pub(super) struct StepTable {
    pub origin: Origin,
    pub name: String,
    pub workload: Option<Node>,
    pub matrix: Matrix,
    pub keys: Table,
    pub track: Option<Node>,
    /// The index of the step that it is nested in, and how.
    pub parent: Option<(usize, Nesting)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Nesting {
    Round,
    Stream,
}

impl Tables {
    pub fn take(top: &mut Table, bays: u32, problems: &mut Problems) -> Self {
        let example = "[workload.NAME], with its keys below";
        let workloads = top.take_table("workload", example, problems).0.into_iter();
        let mut tables = Self {
            workloads: workloads
                .map(|it| (it.key, it.node.into_table(example, problems)))
                .collect(),
            plan: Table(top.0.extract_if(.., |field| field.key == "repeat").collect()),
            target: top.take_table("target", "[target], with its keys below", problems),
            defaults: top.take_table("defaults", "[defaults], with its keys below", problems),
            matrix: Matrix::take(top, bays, problems),
            bays,
            steps: Vec::new(),
        };
        let nodes = top.take("step").map(Node::into_items).unwrap_or_default();
        if nodes.is_empty() && !problems.has_syntax_errors() {
            let complaint = Complaint::new("the plan has no steps");
            problems.add(FILE_START, complaint.help("add a [[step]], with a `do` below it"));
        }
        nodes.into_iter().for_each(|node| tables.read_step(node, None, problems));
        tables.name_steps(problems);
        tables
    }

    fn read_step(&mut self, node: Node, parent: Option<(usize, Nesting)>, problems: &mut Problems) {
        let mut origin = node.origin;
        let is_table = matches!(node.value, Value::Table(_));
        let mut keys = node.into_table("[[step]], with its keys below", problems);
        if !is_table {
            return;
        }
        origin = keys.get("name").map_or(origin, |field| field.node.origin);
        let index = self.steps.len();
        let nested = [(Nesting::Round, keys.take("step")), (Nesting::Stream, keys.take("stream"))];
        self.steps.push(StepTable {
            origin,
            name: keys.read("name", problems, Node::line).unwrap_or_default(),
            workload: keys.take("use"),
            matrix: Matrix::take(&mut keys, self.bays, problems),
            track: keys.take("track"),
            keys,
            parent,
        });
        for (nesting, node) in
            nested.into_iter().filter_map(|(nesting, node)| Some((nesting, node?)))
        {
            if matches!(
                (parent, nesting),
                (Some((_, Nesting::Stream)), _) | (Some(_), Nesting::Round)
            ) {
                problems.add(
                    origin,
                    Complaint::new("steps are nested too deeply here")
                        .help("rounds may hold steps, and a step may hold streams"),
                );
            } else if nesting == Nesting::Stream && node.items().len() > MAX_STREAMS {
                problems.add(
                    origin,
                    Complaint::new(format!("a step has at most {MAX_STREAMS} streams"))
                        .help("use `workers` for streams that are alike"),
                );
            } else {
                node.into_items()
                    .into_iter()
                    .for_each(|node| self.read_step(node, Some((index, nesting)), problems));
            }
        }
    }

    /// The indices of the steps that have this `parent`.
    pub fn children(&self, parent: Option<(usize, Nesting)>) -> Vec<usize> {
        let first = parent.map_or(0, |(index, _)| index + 1);
        let within = (first..self.steps.len())
            .take_while(|index| parent.is_none() || self.steps[*index].parent.is_some());
        within.filter(|index| self.steps[*index].parent == parent).collect()
    }

    /// Names each unnamed step after its `do`, numbered where that repeats.
    fn name_steps(&mut self, problems: &mut Problems) {
        let stem = |step: &StepTable| self.kind(step).map_or("step", Kind::name);
        let stems: Vec<_> =
            self.steps.iter().map(|it| it.name.is_empty().then(|| stem(it))).collect();
        let mut taken = HashSet::new();
        for step in self.steps.iter().filter(|step| !step.name.is_empty()) {
            if !taken.insert(step.name.to_lowercase()) {
                let twice = Complaint::new(format!("two steps are named `{}`", step.name));
                problems.add(
                    step.origin,
                    twice.help("rename one, so that their results can be told apart"),
                );
            }
        }
        let mut uses: HashMap<&str, u32> = HashMap::new();
        stems.iter().flatten().for_each(|stem| *uses.entry(stem).or_default() += 1);
        let mut numbers = HashMap::new();
        for (step, stem) in self.steps.iter_mut().zip(stems) {
            let Some(stem) = stem else { continue };
            let plain = (uses[stem] == 1).then(|| stem.to_owned());
            let numbered =
                numbers.entry(stem).or_insert(1..).map(|number| format!("{stem}-{number}"));
            let free = plain.into_iter().chain(numbered).find(|name| !taken.contains(name));
            step.name = free.expect("numbers do not run out");
            taken.insert(step.name.clone());
        }
    }

    pub fn apply(&mut self, Override { name, field }: Override, problems: &mut Problems) {
        let lower = name.to_lowercase();
        if let Some(step) = self.steps.iter_mut().find(|step| step.name.to_lowercase() == lower) {
            return step.set(field, self.bays, problems);
        }
        match (self.workloads.get_mut(&lower), lower.as_str()) {
            (Some(workload), _) => workload.set(field),
            (None, "defaults") => self.defaults.set(field),
            (None, "plan") => self.plan.set(field),
            (None, "target") => self.target.set(field),
            (None, _) => {
                let steps = self.steps.iter().map(|step| step.name.as_str());
                let known = steps.chain(self.workloads.keys().map(String::as_str));
                let unknown =
                    Complaint::unknown("step", &name, known.chain(["defaults", "target", "plan"]));
                problems.add(field.origin, unknown);
            }
        }
    }

    /// Checks every key and value once, whether or not a step ends up using it.
    pub fn check(&self, problems: &mut Problems) {
        let shared = self.workloads.values().chain([&self.defaults]).map(|table| (table, &[][..]));
        let own = self.steps.iter().map(|step| (&step.keys, &STEP_KEYS[..]));
        for (table, others) in shared.chain(own) {
            for field in &table.0 {
                if let Some(key) = problems.check(field.origin, Key::find(&field.key, others)) {
                    problems
                        .check(field.node.origin, (key.set)(&mut Draft::default(), &field.node));
                }
            }
        }
        for step in &self.steps {
            for axis in &step.matrix.0 {
                let name = axis.key.name;
                if step.keys.get(name).is_some() || self.matrix.axis(name).is_some() {
                    let twice =
                        Complaint::new(format!("`{name}` is both swept here and set elsewhere"));
                    let help =
                        "remove it from the step's own keys and the plan's matrix, or from here";
                    problems.add(axis.field().origin, twice.help(help));
                }
            }
        }
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.steps.iter().map(|step| &step.matrix).chain([&self.matrix])
    }

    pub fn bays_axes(&self) -> impl Iterator<Item = &Axis> {
        self.matrices().filter_map(|matrix| matrix.axis(BAYS.name))
    }

    pub fn check_bays(&self, target: &Target, problems: &mut Problems) {
        if target.together {
            return;
        }
        for axis in self.bays_axes() {
            let complaint = Complaint::new("`bays` needs drives that run together");
            problems.add(axis.field().origin, complaint.help("add together = true to [target]"));
        }
    }

    pub fn workload(&self, step: &StepTable) -> Result<Option<&Table>, Complaint> {
        let Some(node) = &step.workload else { return Ok(None) };
        let name = node.text()?;
        let found = self.workloads.get(&name.to_lowercase());
        found.map(Some).ok_or_else(|| match self.workloads.is_empty() {
            true => Complaint::new(format!("unknown workload `{name}`"))
                .help(format!("define it in a [workload.{name}] table")),
            false => {
                Complaint::unknown("workload", name, self.workloads.keys().map(String::as_str))
            }
        })
    }

    /// The step's `do`, unless that is swept, missing or mistaken.
    pub fn kind(&self, step: &StepTable) -> Option<Kind> {
        let swept = step.matrix.axis("do").or(self.matrix.axis("do")).is_some();
        let inherited =
            || self.workload(step).ok()?.and_then(|it| it.get("do")).or(self.defaults.get("do"));
        let field = step.keys.get("do").or_else(|| inherited().filter(|_| !swept))?;
        field.node.choice("step", &Kind::NAMES).ok()
    }
}

impl StepTable {
    /// Applies a `--set`. A value for a swept key ends that sweep, and a sweep replaces a value.
    fn set(&mut self, field: Field, bays: u32, problems: &mut Problems) {
        match field.key.as_str() {
            "track" => self.track = Some(field.node),
            "use" => self.workload = Some(field.node),
            "name" => problems.add(
                field.origin,
                Complaint::new("--set cannot rename a step").help("edit a copy of the plan"),
            ),
            "matrix" => {
                self.matrix = Matrix::take(&mut Table(vec![field]), bays, problems);
                self.keys.0.retain(|own| self.matrix.axis(&own.key).is_none());
            }
            key => {
                self.matrix.0.retain(|axis| axis.key.name != key);
                self.keys.set(field);
            }
        }
    }
}
