//! `import fio-results` stores fio's output as a run.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::SystemTime;

use ssdrig_import::fio_results::{FioResults, MAX_FILE_BYTES};
use ssdrig_model::results::Results;
use ssdrig_model::text::{self, Complaint, check_line, printable};

use super::local::random_run_key;
use crate::args::FioResultsArgs;
use crate::client::Client;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{inputs, stderr};

pub async fn import(args: FioResultsArgs, output: Output) -> Result<Exit, Failure> {
    let annotations = args.annotations.check()?;
    if let Some(name) = &args.drive {
        check_line(name).map_err(|complaint| Failure::usage(format!("--drive: {complaint}")))?;
    }

    // Every file is read before the store is opened, so that one bad file stores nothing.
    let mut results = FioResults::default();
    for path in &args.files {
        let name = inputs::file_name(path);
        read(path).and_then(|text| results.add_file(&name, &text)).map_err(|complaint| {
            Failure::usage(format!("cannot import {}: {complaint}", printable(&name)))
        })?;
    }
    for warning in &results.warnings {
        stderr::warn(printable(warning));
    }
    let key = random_run_key()?;
    let (mut header, entries) = results.into_run(args.drive.as_deref(), key, SystemTime::now());
    header.annotations = annotations;

    let client = Client::for_lab(&args.lab).await?;
    let id = client.store_run(&header, entries.into_iter()).await?;
    let run = client.read_run(id).await?;
    // The client may have the database locked, and a slow reader of the output must not keep it so.
    drop(client);
    // The import has succeeded, even if some of fio's jobs did not.
    output.print_report(&Results::from_run(&run))
}

/// Reads the text of the file at `path`, or of standard input if that is `-`.
fn read(path: &Path) -> Result<String, Complaint> {
    let cannot_read = |error: io::Error| Complaint::new(error.to_string());
    let too_large = || {
        Complaint::new(format!("it is over the limit of {} MiB", MAX_FILE_BYTES >> 20))
            .help("if it is the output of --status-interval, keep only its last report")
    };

    let source: Box<dyn Read> = if path == "-" {
        Box::new(io::stdin())
    } else {
        let file = File::open(path).map_err(cannot_read)?;
        let metadata = file.metadata().map_err(cannot_read)?;
        if metadata.is_dir() {
            let pattern = path.join("*.json");
            let help = format!("name its files, as in {}", printable(&pattern.to_string_lossy()));
            return Err(Complaint::new("it is a folder").help(help));
        }
        if metadata.len() > MAX_FILE_BYTES as u64 {
            return Err(too_large());
        }
        Box::new(file)
    };

    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(cannot_read)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(too_large());
    }
    if bytes.starts_with(&[0x1f, 0x8b]) {
        return Err(Complaint::new("it is compressed").help("unpack it with gunzip"));
    }
    text::decode(&bytes)
}
