//! The drives that the tests use: built-in models, with some keys changed or scaled down.

use ssdrig_sim_core::{Model, Simulation};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;

/// The value that makes a [`KeyEdit`] remove its key.
pub const REMOVE: &str = "";

/// A change to a model file: the dotted path of a key, such as `flash.dies`, and its new value as
/// TOML text.
pub type KeyEdit<'a> = (&'a str, &'a str);

/// Returns the file of a built-in model as a TOML table.
pub fn builtin_table(name: &str) -> toml::Table {
    Model::builtin_text(name).unwrap().parse().unwrap()
}

/// Returns the text of a built-in model, after applying `edits` in order.
pub fn edited_text(name: &str, edits: &[KeyEdit]) -> String {
    let mut model = builtin_table(name);
    for &(path, value) in edits {
        let mut table_names: Vec<_> = path.split('.').collect();
        let key = table_names.pop().unwrap();

        let mut table = &mut model;
        for table_name in table_names {
            let child = table.entry(table_name).or_insert(toml::Table::new().into());
            table = child.as_table_mut().unwrap();
        }
        if value == REMOVE {
            table.remove(key);
        } else {
            table.insert(key.into(), value.parse().unwrap());
        }
    }
    model.to_string()
}

/// Returns a built-in model, after applying `edits` in order.
pub fn edited_model(name: &str, edits: &[KeyEdit]) -> Model {
    Model::parse(&edited_text(name, edits)).unwrap()
}

/// Returns a simulation of a built-in model, after applying `edits` in order.
pub fn edited_drive(name: &str, edits: &[KeyEdit]) -> Simulation {
    Simulation::new(&[edited_model(name, edits)]).unwrap()
}

/// Returns a simulation of the unchanged `textbook` model.
pub fn textbook() -> Simulation {
    Simulation::new(&[Model::builtin("textbook").unwrap()]).unwrap()
}

/// Returns a simulation of a built-in SSD with a 64th of its flash and of its capacity, so that it
/// fills quickly. The second value is the new capacity in bytes.
pub fn scaled_down_ssd(name: &str, edits: &[KeyEdit]) -> (Simulation, u64) {
    let full_size = builtin_table(name);
    let flash_key = |key: &str| full_size["flash"][key].as_integer().unwrap();
    let capacity_bytes = full_size["capacity_bytes"].as_integer().unwrap() as u64 / 64 / MIB * MIB;

    let capacity = capacity_bytes.to_string();
    let pages_per_block = (flash_key("pages_per_block") / 16).to_string();
    let blocks_per_die = (flash_key("blocks_per_die") / 4).to_string();
    // The erase time shrinks with the block, so that erasing a byte costs as much as before.
    let erase_us = (flash_key("erase_us") / 16).to_string();
    let mut all_edits = vec![
        ("capacity_bytes", capacity.as_str()),
        ("flash.pages_per_block", &pages_per_block),
        ("flash.blocks_per_die", &blocks_per_die),
        ("flash.erase_us", &erase_us),
    ];
    all_edits.extend(edits);
    (edited_drive(name, &all_edits), capacity_bytes)
}
