//! From a plan's tables to its expanded steps: naming, layering and sweeping.
//!
//! A step's value for a key comes from the first of these that has one: its own keys and matrix,
//! the plan's matrix, its workload, the defaults.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use super::document::{self, Field, Node, Table, Value};
use super::draft::Draft;
use super::keys::{BAYS, Key};
use super::matrix::{Axis, Choice, Matrix};
use super::overrides::{self, Override};
use super::problem::{Origin, Problems};
use super::{
    Count, Kind, MAX_PLAN_BYTES, MAX_STEPS, Plan, PlanError, PlanSource, Point, Report, Step,
    Target,
};
use crate::text::{Complaint, printable};

const TOP_KEYS: [&str; 8] =
    ["name", "description", "target", "defaults", "workload", "matrix", "step", "report"];
const STEP_KEYS: [&str; 3] = ["name", "use", "matrix"];
const MAX_REPORTS: usize = 20;
const FILE_START: Origin = Origin::File(0, 0);

/// `--shorten` leaves a step at least this long.
const MIN_SHORTENED: Duration = Duration::from_millis(1);

pub(super) fn compile(source: &PlanSource, bays: u32) -> Result<Plan, PlanError> {
    let mut problems = Problems::default();
    let mut top = Table::default();
    if source.text.len() > MAX_PLAN_BYTES {
        let complaint = Complaint::new(format!("a plan is at most {} KiB", MAX_PLAN_BYTES >> 10));
        problems.add_syntax(&source.text, 0..0, complaint.help("use a matrix to repeat steps"));
    } else {
        top = document::parse(&source.text, &mut problems);
    }
    let plan = read(top, source, bays, &mut problems);
    problems.finish(source).map(|()| plan)
}

fn read(mut top: Table, source: &PlanSource, bays: u32, problems: &mut Problems) -> Plan {
    let name = top.read("name", problems, Node::line).unwrap_or_else(|| {
        let stem = Path::new(&source.file).file_stem().unwrap_or("plan".as_ref());
        printable(&stem.to_string_lossy()).into_owned()
    });
    let description = top.read("description", problems, |node| node.text().map(str::to_owned));
    let reports = top.take("report").map(Node::into_items).unwrap_or_default();
    if let Some(extra) = reports.get(MAX_REPORTS) {
        let complaint = Complaint::new(format!("a plan has at most {MAX_REPORTS} reports"));
        problems.add(extra.origin, complaint.help("one report can list many steps"));
    }
    let mut tables = Tables::take(&mut top, bays, problems);
    top.reject_rest(&TOP_KEYS, problems);

    for change in overrides::read(&source.sets, problems) {
        tables.apply(change, problems);
    }
    tables.check(problems);
    let steps = tables.expand(source.shorten, problems);
    let most_bays = steps.iter().filter_map(|step| step.point.bays()).max().unwrap_or(1);
    let counts_up = tables.bays_axes().any(|axis| axis.counts_up);
    let usual_count = if counts_up { Count::All } else { Count::Exactly(most_bays) };
    let target = Target::read(std::mem::take(&mut tables.target), usual_count, problems);
    tables.check_bays(&target, problems);

    let named: Vec<_> = tables.steps.iter().map(|it| (it.name.as_str(), tables.kind(it))).collect();
    let reports = reports
        .into_iter()
        .take(MAX_REPORTS)
        .filter_map(|node| Report::read(node, &named, &target, problems));
    let reports = reports.collect();
    Plan { name, description, target, steps, reports }
}

/// The tables that a step draws its keys from.
struct Tables {
    target: Table,
    defaults: Table,
    workloads: BTreeMap<String, Table>,
    matrix: Matrix,
    steps: Vec<StepTable>,
    bays: u32,
}

struct StepTable {
    origin: Origin,
    name: String,
    workload: Option<Node>,
    matrix: Matrix,
    keys: Table,
}

impl Tables {
    fn take(top: &mut Table, bays: u32, problems: &mut Problems) -> Self {
        let example = "[workload.NAME], with its keys below";
        let workloads = top.take_table("workload", example, problems).0.into_iter();
        let mut tables = Self {
            workloads: workloads
                .map(|it| (it.key, it.node.into_table(example, problems)))
                .collect(),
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
        tables.steps =
            nodes.into_iter().filter_map(|it| StepTable::read(it, bays, problems)).collect();
        tables.name_steps(problems);
        tables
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

    fn apply(&mut self, Override { name, field }: Override, problems: &mut Problems) {
        let lower = name.to_lowercase();
        if let Some(step) = self.steps.iter_mut().find(|step| step.name.to_lowercase() == lower) {
            return step.set(field, self.bays, problems);
        }
        match (self.workloads.get_mut(&lower), lower.as_str()) {
            (Some(workload), _) => workload.set(field),
            (None, "defaults") => self.defaults.set(field),
            (None, "target") => self.target.set(field),
            (None, _) => {
                let steps = self.steps.iter().map(|step| step.name.as_str());
                let known = steps.chain(self.workloads.keys().map(String::as_str));
                let unknown =
                    Complaint::unknown("step", &name, known.chain(["defaults", "target"]));
                problems.add(field.origin, unknown);
            }
        }
    }

    /// Checks every key and value once, whether or not a step ends up using it.
    fn check(&self, problems: &mut Problems) {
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

    fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.steps.iter().map(|step| &step.matrix).chain([&self.matrix])
    }

    fn bays_axes(&self) -> impl Iterator<Item = &Axis> {
        self.matrices().filter_map(|matrix| matrix.axis(BAYS.name))
    }

    fn check_bays(&self, target: &Target, problems: &mut Problems) {
        if target.together {
            return;
        }
        for axis in self.bays_axes() {
            let complaint = Complaint::new("`bays` needs drives that run together");
            problems.add(axis.field().origin, complaint.help("add together = true to [target]"));
        }
    }

    fn workload(&self, step: &StepTable) -> Result<Option<&Table>, Complaint> {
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
    fn kind(&self, step: &StepTable) -> Option<Kind> {
        let swept = step.matrix.axis("do").or(self.matrix.axis("do")).is_some();
        let inherited =
            || self.workload(step).ok()?.and_then(|it| it.get("do")).or(self.defaults.get("do"));
        let field = step.keys.get("do").or_else(|| inherited().filter(|_| !swept))?;
        field.node.choice("step", &Kind::NAMES).ok()
    }

    fn expand(&self, shorten: u32, problems: &mut Problems) -> Vec<Step> {
        let per_pass =
            self.steps.iter().fold(0usize, |sum, it| sum.saturating_add(it.matrix.len()));
        if per_pass.max(1).saturating_mul(self.matrix.len()) > MAX_STEPS {
            let axis = self
                .matrices()
                .max_by_key(|matrix| matrix.len())
                .and_then(|matrix| matrix.0.first());
            let complaint = Complaint::new(format!("the plan expands to over {MAX_STEPS} steps"));
            let origin = axis.map_or(FILE_START, |axis| axis.field().origin);
            problems.add(origin, complaint.help("sweep fewer values, or split the plan"));
            return Vec::new();
        }
        let mut steps = Vec::new();
        let mut swept = HashSet::new();
        for outer in self.matrix.points() {
            for table in &self.steps {
                for inner in table.matrix.points() {
                    let layers = Layers { tables: self, step: table, outer: &outer, inner: &inner };
                    steps.extend(layers.step(shorten, &mut swept, problems));
                }
            }
        }
        let all_expanded = steps.len() == per_pass * self.matrix.len();
        for axis in self.matrix.0.iter().filter(|it| all_expanded && !swept.contains(it.key.name)) {
            let idle =
                Complaint::new(format!("no step takes `{}` from this matrix", axis.key.name));
            let help = "a step's own key wins over the plan's matrix: remove it from the step";
            problems.add(axis.field().origin, idle.help(help));
        }
        steps
    }
}

impl StepTable {
    fn read(node: Node, bays: u32, problems: &mut Problems) -> Option<Self> {
        let (mut origin, is_table) = (node.origin, matches!(node.value, Value::Table(_)));
        let mut keys = node.into_table("[[step]], with its keys below", problems);
        origin = keys.get("name").map_or(origin, |field| field.node.origin);
        is_table.then(|| Self {
            origin,
            name: keys.read("name", problems, Node::line).unwrap_or_default(),
            workload: keys.take("use"),
            matrix: Matrix::take(&mut keys, bays, problems),
            keys,
        })
    }

    /// Applies a `--set`. A value for a swept key ends that sweep, and a sweep replaces a value.
    fn set(&mut self, field: Field, bays: u32, problems: &mut Problems) {
        match field.key.as_str() {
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

/// One step at one point of the plan's matrix and of its own.
struct Layers<'a> {
    tables: &'a Tables,
    step: &'a StepTable,
    outer: &'a [&'a Choice],
    inner: &'a [&'a Choice],
}

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Own,
    PlanMatrix,
    Workload,
    Defaults,
}

impl<'a> Layers<'a> {
    /// Builds the step, and adds to `swept` each key that it takes from the plan's matrix.
    fn step(
        &self,
        shorten: u32,
        swept: &mut HashSet<&'static str>,
        problems: &mut Problems,
    ) -> Option<Step> {
        let fields = self.fields(problems)?;
        // A mistake in a key or a value is known already, and would only be echoed by what follows.
        let mut sound = !problems.has_syntax_errors();
        let Some((do_layer, field)) = fields.get("do") else {
            if sound && fields.keys().all(|name| Key::find(name, &[]).is_ok() || *name == BAYS.name)
            {
                let complaint = Complaint::new("this step does not say what to do");
                problems.add(self.step.origin, complaint.help("add a `do`, or `use` a workload"));
            }
            return None;
        };
        let kind = field.node.choice("step", &Kind::NAMES).ok()?;
        let mut draft = Draft::default();
        for (name, (layer, field)) in &fields {
            match if *name == BAYS.name { Ok(&BAYS) } else { Key::find(name, &[]) } {
                Ok(key) if (key.applies_to)(kind) => {
                    sound &= (key.set)(&mut draft, &field.node).is_ok();
                    swept.extend((*layer == Layer::PlanMatrix).then_some(key.name));
                }
                // Keys that are shared among steps are for those that can use them.
                Ok(key) if *layer == Layer::Own || [*layer, *do_layer] == [Layer::Workload; 2] => {
                    problems.add(field.origin, key.misapplied(kind));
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
        let mut shortened_by = None;
        for duration in
            draft.duration.iter_mut().chain(&mut draft.manner.warmup).filter(|_| shorten > 1)
        {
            *duration = (*duration / shorten).max(MIN_SHORTENED.min(*duration));
            shortened_by = Some(shorten);
        }
        let (write_cache, meter, optional) =
            (draft.write_cache, draft.meter.take(), draft.optional);
        let action = problems.check(self.step.origin, sound.then(|| draft.action(kind))?)?;
        let coordinates = self.outer.iter().chain(self.inner).map(|it| it.coordinate.clone());
        let point = Point(coordinates.collect());
        let is_own = |key: &&String| self.step.keys.get(key).is_some();
        let pinned = self.outer.iter().map(|it| &it.field.key).filter(is_own).cloned().collect();
        Some(Step {
            name: self.step.name.clone(),
            kind,
            point,
            pinned,
            action,
            write_cache,
            meter,
            optional,
            shortened_by,
        })
    }

    /// The winning field for each key.
    fn fields(&self, problems: &mut Problems) -> Option<BTreeMap<&'a str, (Layer, &'a Field)>> {
        let origin = self.step.workload.as_ref().map_or(self.step.origin, |node| node.origin);
        let workload = problems.check(origin, self.tables.workload(self.step))?;
        let weakest_first = (self.tables.defaults.0.iter().map(|it| (Layer::Defaults, it)))
            .chain(workload.iter().flat_map(|table| &table.0).map(|it| (Layer::Workload, it)))
            .chain(self.outer.iter().map(|it| (Layer::PlanMatrix, &it.field)))
            .chain(self.inner.iter().map(|it| (Layer::Own, &it.field)))
            .chain(self.step.keys.0.iter().map(|it| (Layer::Own, it)));
        Some(weakest_first.map(|(layer, field)| (field.key.as_str(), (layer, field))).collect())
    }
}
