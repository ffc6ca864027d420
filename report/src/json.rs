//! The pieces of JSON that several documents share. Programs depend on these keys, so keys may be
//! added but never changed.

use serde_json::{Map, Value, json};
use ssdrig_model::doubt::{Doubt, Doubts};
use ssdrig_model::drive::{Drive, HostSetup, Medium};
use ssdrig_model::plan::Point;

/// The value of the `schema` key in every JSON document.
pub(crate) const SCHEMA_VERSION: u32 = 1;

/// Returns an object that starts with the keys that identify a drive (`host`, `drive`,
/// `simulated` and `imported`), and goes on with the keys of `fields`. Those four keys are null for
/// a queued run that has no drive yet.
pub(crate) fn with_drive_identity(drive: Option<&Drive>, fields: Value) -> Value {
    let identity = json!({
        "host": drive.map(|drive| &drive.host),
        "drive": drive.map(|drive| &drive.name),
        "simulated": drive.map(Drive::is_simulated),
        "imported": drive.map(Drive::is_imported),
    });
    merge(identity, fields)
}

/// Returns an object with the keys of `first`, and then those of `second`. Both must be objects.
pub(crate) fn merge(first: Value, second: Value) -> Value {
    let (Value::Object(mut merged), Value::Object(second)) = (first, second) else {
        unreachable!("only objects are merged");
    };
    merged.extend(second);
    Value::Object(merged)
}

/// Returns the full description of a drive.
pub fn drive(drive: &Drive) -> Value {
    let erase_methods: Vec<&str> = if drive.is_simulated() {
        Vec::new()
    } else {
        drive.erase_support.methods.iter().map(|method| method.name()).collect()
    };
    let mut fields = json!({
        "file_backed": drive.medium == Medium::File,
        "bus": drive.bus,
        "machine": drive.machine,
        "model": drive.model,
        "serial": drive.serial,
        "firmware": drive.firmware,
        "labels": drive.labels,
        "link": drive.link,
        "capacity_bytes": drive.capacity_bytes,
        "sector_bytes": drive.sector_bytes,
        "can_trim": drive.can_trim,
        "can_erase": !drive.erase_support.methods.is_empty(),
        "erase_methods": erase_methods,
        "erase_obstacle": drive.erase_support.obstacle,
        "write_cache": drive.cache.name(),
        "setup": drive.setup.as_ref().map(setup),
        "read_only": drive.is_read_only,
    });
    if drive.is_imported() {
        for value in fields.as_object_mut().expect("the fields are an object").values_mut() {
            *value = Value::Null;
        }
        fields["labels"] = json!({});
    }
    with_drive_identity(Some(drive), fields)
}

fn setup(setup: &HostSetup) -> Value {
    let pcie = setup.pcie.map(|link| {
        json!({
            "gt_per_s": link.current.gt_per_s(),
            "lanes": link.current.lanes,
            "max_gt_per_s": link.max.gt_per_s(),
            "max_lanes": link.max.lanes,
        })
    });
    json!({
        "scheduler": setup.scheduler,
        "nomerges": setup.nomerges,
        "max_sectors_kb": setup.max_sectors_kb,
        "pcie": pcie,
    })
}

/// Returns the list that a figure has under its `notes` key.
pub(crate) fn doubts(doubts: &Doubts) -> Value {
    doubts.iter().map(doubt).collect()
}

/// Returns one doubt, which is a note (a warning on a figure) together with the step that it came
/// from.
pub(crate) fn doubt(doubt: &Doubt) -> Value {
    json!({
        "code": doubt.code,
        "text": doubt.text,
        "step": doubt.step,
        "source": doubt.source.name(),
    })
}

/// Returns a matrix point (one combination of the settings that a step sweeps) as an object. A
/// count or a block size is a number, and any other value is a string.
pub(crate) fn point(point: &Point) -> Value {
    let mut object = Map::new();
    for coordinate in &point.0 {
        let value = match coordinate.number {
            Some(number) => json!(number),
            None => json!(coordinate.text),
        };
        object.insert(coordinate.key.clone(), value);
    }
    Value::Object(object)
}
