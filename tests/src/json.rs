//! Picking values out of the JSON that the binary prints.
//!
//! A `report` here is the JSON of one run, as `ssdrig run`, `submit --wait` and `report` print it.

use serde_json::Value;

/// Returns the items of a JSON array. Any other value fails the test.
#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

/// Returns a JSON number as a float. Any other value, even `null`, fails the test.
#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

/// Returns the first row of a run's results for the step named `step`. A step that has no `name`
/// is named after its `do`.
#[track_caller]
pub fn row<'a>(report: &'a Value, step: &str) -> &'a Value {
    list(&report["results"]).iter().find(|row| row["step"] == step).expect("the step has a row")
}

/// Returns all the rows for the step named `step`. Each drive, matrix point, round, repeat and
/// stream has its own row.
pub fn rows<'a>(report: &'a Value, step: &str) -> Vec<&'a Value> {
    list(&report["results"]).iter().filter(|row| row["step"] == step).collect()
}

/// Returns the finding on one line of a plan's `[[report]]`. `index` says which of the plan's
/// reports, and both it and `line` count from 0.
#[track_caller]
pub fn finding(report: &Value, index: usize, line: usize) -> &str {
    report["reports"][index]["lines"][line]["finding"].as_str().expect("the line has a finding")
}

/// Returns the string under `key` in each object of the array `items`. Where the value is absent or
/// is not a string, the result has `"null"`.
///
/// For example, `column(&report["results"], "status")` might be `["done", "skipped"]`.
#[track_caller]
pub fn column<'a>(items: &'a Value, key: &str) -> Vec<&'a str> {
    list(items).iter().map(|item| item[key].as_str().unwrap_or("null")).collect()
}

/// Returns the codes of the notes, such as `host-bound`, on the first row for `step`.
#[track_caller]
pub fn note_codes<'a>(report: &'a Value, step: &str) -> Vec<&'a str> {
    column(&row(report, step)["notes"], "code")
}

/// Returns whether `actual` equals `expected`, except that its objects may have extra keys at any
/// depth. That is the only way in which a later version of ssdrig may change its JSON.
pub fn includes(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(key, expected_value)| {
                actual.get(key).is_some_and(|value| includes(value, expected_value))
            })
        }
        (Value::Array(actual), Value::Array(expected)) => {
            let mut pairs = actual.iter().zip(expected);
            actual.len() == expected.len()
                && pairs.all(|(item, expected_item)| includes(item, expected_item))
        }
        _ => actual == expected,
    }
}
