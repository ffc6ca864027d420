//! What a reader needs to repeat a run: its drives and hosts, its plan, its seed and the version of
//! ssdrig.

use std::collections::BTreeSet;
use std::time::SystemTime;

use ssdrig_model::drive::Drive;
use ssdrig_model::run::Run;
use ssdrig_model::units::format_size;
use ssdrig_model::units::rough_size;

use crate::display;
use crate::document::{CodeBlock, Section};
use crate::table::{Column, Table};

pub(super) fn sections(run: &Run) -> Vec<Section> {
    let mut sections = Vec::new();
    let drives = drives_section(run.drives());
    if !drives.table.is_empty() {
        sections.push(drives);
    }
    sections.push(run_section(run));
    sections
}

pub(crate) fn drives_section<'a>(drives: impl Iterator<Item = &'a Drive>) -> Section {
    let mut table = Table::new([
        Column::text("drive"),
        Column::text("address"),
        Column::text("model"),
        Column::figures("size"),
        Column::text("serial"),
        Column::text("firmware"),
        Column::text("bus"),
        Column::text("machine"),
        Column::text("labels"),
        Column::text("host's set-up"),
    ]);
    for drive in drives {
        // A simulated drive's `machine` names its simulator model, which is often the same as the
        // drive's model name. The cell is then left empty.
        let machine = drive.machine.clone().filter(|machine| *machine != drive.model);
        table.add_row([
            display::drive_label(Some(drive)),
            if drive.look.is_some() { drive.address() } else { String::new() },
            drive.model.clone(),
            if drive.is_imported() { String::new() } else { rough_size(drive.capacity_bytes) },
            drive.serial.clone().unwrap_or_default(),
            drive.firmware.clone().unwrap_or_default(),
            drive.bus.clone().unwrap_or_default(),
            machine.unwrap_or_default(),
            display::label_list(drive),
            drive.setup.as_ref().map(display::setup).unwrap_or_default(),
        ]);
    }
    Section::new("Drives", table)
}

fn run_section(run: &Run) -> Section {
    let header = &run.header;
    let shorten = header.source.shorten;
    let mut table = Table::new([
        Column::text("submitted"),
        Column::text("ended"),
        Column::text("submitted by"),
        Column::text("seed"),
        Column::text("version of ssdrig"),
        Column::text("shortened by"),
    ]);
    table.add_row([
        utc_time(header.submitted),
        run.ended().map(utc_time).unwrap_or_default(),
        header.queue_options.submitter.clone().unwrap_or_default(),
        if run.is_imported() { String::new() } else { header.seed.to_string() },
        header.version.clone(),
        if shorten > 1 { shorten.to_string() } else { String::new() },
    ]);
    Section::new("The run", table)
}

fn utc_time(time: SystemTime) -> String {
    display::timestamp(time).strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Returns the argument of `--sim` that makes this drive, or `None` if the drive is real.
fn sim_argument(drive: &Drive) -> Option<&str> {
    if drive.is_simulated() { drive.machine.as_deref() } else { None }
}

/// Returns the name of the file that a drive's simulator model came from. Returns `None` for a
/// built-in model, and for a real drive.
pub(crate) fn model_file(drive: &Drive) -> Option<&str> {
    // The agent records a file as `NAME.toml` or `./NAME`, and a built-in model as `NAME`.
    sim_argument(drive).filter(|argument| argument.ends_with(".toml") || argument.starts_with("./"))
}

/// Returns a sentence that names the model files of the run's drives, if it has any. The sentence
/// is needed because the reader of a report has only the built-in models.
pub(super) fn model_files_sentence(run: &Run) -> Option<String> {
    let files: BTreeSet<&str> = run.drives().filter_map(model_file).collect();
    if files.is_empty() {
        return None;
    }
    let files = Vec::from_iter(files).join(", ");
    Some(format!("Simulated from a file, and not from a built-in model: {files}"))
}

/// Returns the commands that repeat a run, and the source of its plan.
pub(super) fn code_blocks(run: &Run) -> Vec<CodeBlock> {
    if run.is_imported() {
        return Vec::new();
    }
    let header = &run.header;
    let mut commands = local_run_command(run);
    let was_submitted_to_lab = header.queue_options.submitter.is_some();
    if was_submitted_to_lab {
        commands += &format!("\nssdrig rerun {}    # in its lab", header.id);
    }
    vec![
        CodeBlock { title: "To repeat it".to_owned(), text: commands },
        CodeBlock { title: "plan.toml".to_owned(), text: header.source.text.clone() },
    ]
}

/// Returns the `ssdrig run` or `ssdrig bench` command that has the run's drives, seed and changes.
fn local_run_command(run: &Run) -> String {
    let source = &run.header.source;
    let mut command = match run.drives().find_map(Drive::benched_path) {
        Some(path) => {
            format!("ssdrig bench {} --plan plan.toml", shlex::try_quote(path).unwrap_or_default())
        }
        None => "ssdrig run plan.toml".to_owned(),
    };
    let mut add_flag = |flag: &str, value: &str| {
        command += &format!(" {flag} {}", shlex::try_quote(value).unwrap_or_default());
    };

    // A simulated rig is one simulator model with several drives. One `--sim` makes all of them, so
    // only the first drive of each rig is kept.
    let mut drives: Vec<&Drive> = run.drives().collect();
    drives.dedup_by(|drive, previous| is_in_same_simulated_rig(drive, previous));
    for drive in drives {
        match sim_argument(drive) {
            Some(model) => add_flag("--sim", model),
            None if drive.is_temporary_file() => {
                add_flag("--size", &format_size(drive.capacity_bytes))
            }
            None if drive.benched_path().is_some() => {}
            None => add_flag("--drive", &drive.name),
        }
    }

    add_flag("--seed", &run.header.seed.to_string());
    for set in &source.sets {
        add_flag("--set", set);
    }
    if source.shorten > 1 {
        add_flag("--shorten", &source.shorten.to_string());
    }
    command
}

/// Whether both drives belong to one simulated rig. Each drive's `link` names the bus that it
/// shares. A rig's links have names like `sim-1.1` and `sim-1.2`, which are the same up to the
/// first dot.
fn is_in_same_simulated_rig(drive: &Drive, other: &Drive) -> bool {
    drive.is_simulated()
        && drive.host == other.host
        && drive.link.split('.').next() == other.link.split('.').next()
}
