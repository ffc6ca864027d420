//! The JSON Schema of a plan, for editors. It knows the keys; only `ssdrig check` knows the rules.

use serde_json::{Map, Value, json};
use ssdrig_model::plan::{Kind, Metric, ReportKind};
use ssdrig_plan_compiler::{STEP_KEYS, ValueType};

pub fn plan() -> Value {
    let keys: Map<_, _> = STEP_KEYS
        .iter()
        .map(|step_key| (step_key.name.to_owned(), key(step_key.about, step_key.value_type)))
        .collect();
    let reference = |name: &str| json!({"$ref": format!("#/definitions/{name}")});
    let list =
        |about: &str, item: Value| json!({"description": about, "type": "array", "items": item});
    let each_key = |shape: &dyn Fn(Value) -> Value| -> Map<_, _> {
        keys.keys().map(|name| (name.clone(), shape(reference(name)))).collect()
    };
    let mut matrix = each_key(&|key| json!({"type": "array", "items": key}));
    matrix.insert(
        "bays".into(),
        json!({"anyOf": [list("How many of the drives work", json!({"type": "integer", "minimum": 1})), {"const": "each"}]}),
    );
    let metric = json!({"enum": Metric::NAMES.map(|it| it.0)});
    let tracked = json!({
        "step": text("A step of the round"),
        "metric": metric,
        "at": {"description": "Its matrix point", "type": "object"},
    });
    let mut step = Value::from(each_key(&|key| key));
    step["name"] = text("Its name in the results");
    step["use"] = text("A workload whose keys it takes");
    step["matrix"] = reference("matrix");
    step["step"] = list("The steps of each round", reference("step"));
    step["stream"] = list("Workloads that run side by side", reference("step"));
    step["track"] = list("The figures that must be steady", table(tracked));
    let target = json!({
        "select": {
            "description": "Which of the lab's drives: host, drive, model, serial, firmware or a label",
            "type": "object",
        },
        "count": {"description": "How many of them", "anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}]},
        "isolate": {"description": "What nobody else may use meanwhile", "enum": ["drive", "link", "host"]},
        "together": {"description": "Start each step on all the drives at once", "type": "boolean"},
        "retries": {
            "description": "How many more attempts a run gets in a lab, if its agent dies",
            "type": "integer",
            "minimum": 0,
        },
        "barrier_timeout": text("How long a host waits for the others of its group, at each step"),
        "stripe": text("Make the drives one RAID-0 volume, with stripes of this size"),
    });
    let report = json!({
        "kind": {"enum": ReportKind::NAMES.map(|it| it.0)},
        "title": text("Its heading"),
        "metric": metric,
        "steps": list("The steps that it shows", json!({"type": "string"})),
    });
    let gate = json!({
        "step": text("The step that it judges"),
        "metric": metric,
        "at": {"description": "Only at these values of its matrix", "type": "object"},
        "at_least": {"type": "number"},
        "at_most": {"type": "number"},
        "baseline": text("The name of a pinned run"),
        "tolerance": text("How much worse than the baseline it may be, such as \"5%\""),
    });
    let mut plan = table(json!({
        "gate": list("Limits that decide whether a run passes", table(gate)),
        "name": text("The plan's name in the results"),
        "description": text("What it asks of a drive"),
        "repeat": {
            "description": "Run all of it this many times, for confidence intervals",
            "type": "integer",
            "minimum": 1,
        },
        "target": table(target),
        "defaults": reference("workload"),
        "workload": {
            "description": "Keys that steps can `use`",
            "type": "object",
            "additionalProperties": reference("workload"),
        },
        "matrix": reference("matrix"),
        "step": list("What to do, in order", reference("step")),
        "report": list("Tables and findings beyond a row for each step", table(report)),
    }));
    let mut definitions = Value::from(keys.clone());
    (definitions["step"], definitions["matrix"]) = (table(step), table(matrix.into()));
    definitions["workload"] = table(each_key(&|key| key).into());
    (plan["$schema"], plan["title"]) =
        (json!("http://json-schema.org/draft-07/schema#"), json!("An ssdrig plan"));
    (plan["required"], plan["definitions"]) = (json!(["step"]), definitions);
    plan
}

fn table(properties: Value) -> Value {
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn text(about: &str) -> Value {
    json!({"description": about, "type": "string"})
}

fn key(about: &str, value_type: ValueType) -> Value {
    let mut key = match value_type {
        ValueType::Text => json!({"type": ["string", "number"]}),
        ValueType::Integer => json!({"type": "integer", "minimum": 1}),
        ValueType::Boolean => json!({"type": "boolean"}),
        ValueType::OneOf(words) => json!({"enum": words}),
        ValueType::StepKind => json!({"enum": Kind::NAMES.map(|it| it.0)}),
        ValueType::Any => json!({"type": ["string", "integer", "array", "object"]}),
    };
    key["description"] = json!(about);
    key
}
