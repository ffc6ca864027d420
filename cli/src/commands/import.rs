//! `import`, `trace` and `schema` help the user to write a plan.

use std::collections::HashMap;
use std::path::Path;

use serde_json::json;
use ssdrig_import::fio;
use ssdrig_import::trace::{TraceStats, synthetic};
use ssdrig_model::trace_options::TraceOptions;
use ssdrig_report::trace::TraceOrigin;

use crate::exit::{Exit, Failure};
use crate::output::{Output, print_json};
use crate::{inputs, stderr, traces};

/// Prints the plan for a `jobfile`, or else for fio's own `arguments`.
pub fn fio(jobfile: Option<&Path>, arguments: &[String], output: Output) -> Result<Exit, Failure> {
    let environment = fio_environment();
    let (subject, outcome) = match jobfile {
        Some(path) => {
            let text = inputs::read_job_file(path)?;
            (inputs::file_name(path), fio::import(path, &text, &environment))
        }
        None => ("the command line".to_owned(), fio::import_arguments(arguments, &environment)),
    };
    let import = outcome
        .map_err(|problems| Failure::usage(format!("{subject} cannot be imported:\n{problems}")))?;
    for warning in &import.warnings {
        stderr::warn(warning);
    }
    output.print(&import.plan, json!({"text": import.plan, "warnings": import.warnings}))
}

fn fio_environment() -> fio::Environment {
    let mut variables = HashMap::new();
    for (name, value) in std::env::vars_os() {
        variables.insert(name.to_string_lossy().into(), value.to_string_lossy().into());
    }
    let system = rustix::system::sysinfo();
    let memory_bytes = u128::from(system.totalram) * u128::from(system.mem_unit);
    fio::Environment {
        variables,
        memory_mib: (memory_bytes >> 20) as u64,
        cpus: std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64),
        // The block size of /proc is the kernel's page size.
        page_bytes: rustix::fs::statvfs("/proc").map_or(4096, |proc| proc.f_bsize),
        read_file: |path| inputs::read_small_file("job file", path).map_err(|error| error.message),
    }
}

/// Prints the statistics of a trace. `name` is a built-in trace's name, or a file's path.
pub fn trace_stats(name: &str, options: TraceOptions, output: Output) -> Result<Exit, Failure> {
    if let Some(requests) = synthetic::generate(&name.to_lowercase()) {
        options.check_none_for_built_in()?;
        let stats = TraceStats::from_requests(requests.map(Ok::<_, Failure>))?;
        let listing = ssdrig_report::trace::stats(name, TraceOrigin::Synthetic, &stats);
        return output.print_listing(listing);
    }
    let mut reader = traces::open(name, name.as_ref(), options)?;
    let stats = TraceStats::from_requests(&mut reader)
        .map_err(|complaint| Failure::usage(format!("{name}: {complaint}")))?;
    let origin = TraceOrigin::File {
        format: reader.format.name(),
        other_lines: reader.other_lines,
        remarks: &reader.remarks(),
    };
    output.print_listing(ssdrig_report::trace::stats(name, origin, &stats))
}

pub fn schema() -> Result<Exit, Failure> {
    print_json(&ssdrig_report::schema::plan())
}
