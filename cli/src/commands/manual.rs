//! `man` and `completions` generate descriptions of the command line, for `man` and for shells.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::args::CommandLine;
use crate::exit::{Exit, Failure};
use crate::output::{Output, refuse_to_overwrite_drive};

pub fn man(folder: &Path, output: Output) -> Result<Exit, Failure> {
    // clap_mangen chooses the pages' names, so this looks at every file that a page might replace,
    // and refuses if any of them is a drive.
    if let Ok(entries) = folder.read_dir() {
        for entry in entries.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("ssdrig") && name.ends_with(".1") {
                refuse_to_overwrite_drive(&entry.path())?;
            }
        }
    }

    let cannot_write =
        |error| Failure::usage(format!("cannot write to {}: {error}", folder.display()));
    std::fs::create_dir_all(folder).map_err(cannot_write)?;
    clap_mangen::generate_to(CommandLine::command(), folder).map_err(cannot_write)?;
    output.print("", json!({"folder": folder.to_string_lossy()}))
}

pub fn completions(shell: Shell, output: Output) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command(), "ssdrig", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.print(&*script, json!({"text": script}))
}
