//! `man` and `completions`: the command line, described for other programs.

use std::path::Path;

use clap::CommandFactory;
use clap_complete::Shell;
use serde_json::json;

use crate::args::Arguments;
use crate::exit::{Exit, Failure};
use crate::output::{Output, refuse_to_overwrite_drive};

pub fn man(folder: &Path, output: Output) -> Result<Exit, Failure> {
    // The name of every page begins with the program's.
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with("ssdrig") && name.ends_with(".1") {
            refuse_to_overwrite_drive(&entry.path())?;
        }
    }
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), folder))
        .map_err(|error| {
            Failure::usage(format!("cannot write to {}: {error}", folder.display()))
        })?;
    output.answer("", json!({"folder": folder.to_string_lossy()}))
}

pub fn completions(shell: Shell, output: Output) -> Result<Exit, Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "ssdrig", &mut script);
    let script = String::from_utf8_lossy(&script);
    output.answer(&*script, json!({"text": script}))
}
