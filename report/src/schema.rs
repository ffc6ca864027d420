//! The JSON Schema of a plan, for editors. The schema knows the keys and their types. Only
//! `ssdrig check` knows the rules about which keys go together.

use serde_json::{Map, Value, json};
use ssdrig_model::metric::{Direction, MetricKind};
use ssdrig_model::plan::{ReportKind, StepKind};
use ssdrig_plan_compiler::{ValueType, step_keys};

/// Returns the whole schema.
pub fn plan() -> Value {
    let mut schema = table(json!({
        "gate": list("Limits that decide whether a run passes", gate()),
        "name": string("The plan's name in the results"),
        "description": string("What the plan finds out about a drive"),
        "repeat": {
            "description": "How many times to run the whole plan, for confidence intervals",
            "type": "integer",
            "minimum": 1,
        },
        "reads_only": {
            "description": "Leave out every step that does more than read or idle",
            "type": "boolean",
        },
        "verifiable": {
            "description": "Hold the drives afterwards, until `ssdrig verify` has checked their data",
            "type": "boolean",
        },
        "target": target(),
        "defaults": reference("workload"),
        "workload": {
            "description": "Named sets of keys that steps can `use`",
            "type": "object",
            "additionalProperties": reference("workload"),
        },
        "matrix": reference("matrix"),
        "step": list("The steps to run, in order", reference("step")),
        "report": list("Summary tables and findings to add to the results", report()),
    }));
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("An ssdrig plan");
    schema["required"] = json!(["step"]);
    schema["definitions"] = definitions();
    schema
}

/// Returns the schemas that are used in several places: one for each key of a step, and those of a
/// step, a matrix and a workload.
fn definitions() -> Value {
    let mut definitions = json!({});
    for key in step_keys() {
        let mut schema = value_schema(key.value_type);
        schema["description"] = json!(key.about);
        definitions[key.name] = schema;
    }
    definitions["step"] = step();
    definitions["matrix"] = matrix();
    definitions["workload"] = table(step_key_references());
    definitions
}

fn value_schema(value_type: ValueType) -> Value {
    match value_type {
        ValueType::Text => json!({"type": ["string", "number"]}),
        ValueType::Integer { min } => json!({"type": "integer", "minimum": min}),
        ValueType::Boolean => json!({"type": "boolean"}),
        ValueType::OneOf(words) => json!({"enum": words}),
        ValueType::StepKind => json!({"enum": StepKind::NAMES.map(|(name, _)| name)}),
        ValueType::Any => json!({"type": ["string", "integer", "array", "object"]}),
    }
}

/// Returns a property for each key of a step, which refers to that key's definition.
fn step_key_references() -> Value {
    let properties: Map<String, Value> =
        step_keys().map(|key| (key.name.to_owned(), reference(key.name))).collect();
    Value::Object(properties)
}

fn step() -> Value {
    let tracked_figure = table(json!({
        "step": string("The name of a nested step"),
        "metric": metric(),
        "direction": direction(),
        "at": {"description": "A point of the nested step's matrix", "type": "object"},
    }));

    let mut properties = step_key_references();
    properties["name"] = string("The step's name in the results");
    properties["use"] = string("The name of a workload to take keys from");
    properties["matrix"] = reference("matrix");
    properties["step"] = list("The steps of each round", reference("step"));
    properties["stream"] = list("Workloads that run at the same time", reference("step"));
    properties["track"] = list("The figures that must be steady", tracked_figure);
    table(properties)
}

fn matrix() -> Value {
    let mut properties = json!({});
    for key in step_keys() {
        properties[key.name] = json!({"type": "array", "items": reference(key.name)});
    }
    let bay_counts =
        list("How many of the drives run the step", json!({"type": "integer", "minimum": 1}));
    properties["bays"] = json!({"anyOf": [bay_counts, {"const": "each"}]});
    table(properties)
}

fn target() -> Value {
    table(json!({
        "select": {
            "description": "Which of the lab's drives may run the plan, by host, drive, model, \
                            serial, firmware or label",
            "type": "object",
        },
        "count": {
            "description": "How many of the selected drives run the plan",
            "anyOf": [{"type": "integer", "minimum": 1}, {"const": "all"}],
        },
        "isolate": {
            "description": "What no other run may use at the same time",
            "enum": ["drive", "link", "host"],
        },
        "together": {"description": "Start each step on all the drives at once", "type": "boolean"},
        "retries": {
            "description": "How many more attempts a run gets in a lab, if its agent dies",
            "type": "integer",
            "minimum": 0,
        },
        "on_interrupt": {
            "description": "What a lab does after a crash or a reboot has interrupted the run",
            "enum": ["retry", "resume", "stop"],
        },
        "barrier_timeout": string("How long a host waits for the rest of its group, at each step"),
        "stripe": string("Make the drives one RAID-0 volume, with stripes of this size"),
    }))
}

fn report() -> Value {
    table(json!({
        "kind": {"enum": ReportKind::NAMES.map(|(name, _)| name)},
        "title": string("The report's heading"),
        "metric": metric(),
        "direction": direction(),
        "steps": list("The names of the steps to report on", json!({"type": "string"})),
    }))
}

fn gate() -> Value {
    table(json!({
        "step": string("The name of the step that the gate checks"),
        "metric": metric(),
        "direction": direction(),
        "at": {"description": "Check only these values of the step's matrix", "type": "object"},
        "at_least": {"type": "number"},
        "at_most": {"type": "number"},
        "baseline": string("The name of a pinned run"),
        "tolerance": string("How much worse than the baseline the figure may be, such as \"5%\""),
    }))
}

fn metric() -> Value {
    json!({"enum": MetricKind::NAMES.map(|(name, _)| name)})
}

fn direction() -> Value {
    json!({
        "description": "The only I/Os that the metric covers",
        "enum": Direction::NAMES.map(|(name, _)| name),
    })
}

/// Returns the schema of a TOML table that may have these `properties` and no others.
fn table(properties: Value) -> Value {
    json!({"type": "object", "additionalProperties": false, "properties": properties})
}

fn list(description: &str, item: Value) -> Value {
    json!({"description": description, "type": "array", "items": item})
}

fn string(description: &str) -> Value {
    json!({"description": description, "type": "string"})
}

/// Returns a reference to one of the [`definitions`].
fn reference(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}
