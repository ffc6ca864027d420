//! `import`, `trace` and `schema` help the user to write a plan.

use std::path::Path;

use serde_json::json;
use ssdrig_import::trace::{TraceStats, synthetic};
use ssdrig_model::trace_options::TraceOptions;
use ssdrig_report::trace::TraceOrigin;

use crate::exit::{Exit, Failure};
use crate::output::{Output, print_json};
use crate::{inputs, stderr, traces};

pub fn fio(path: &Path, output: Output) -> Result<Exit, Failure> {
    let plan_name = path.file_stem().unwrap_or_default().to_string_lossy();
    let job_file = inputs::read_small_file("job file", path)?;
    let import = ssdrig_import::fio::import(&plan_name, &job_file).map_err(|problems| {
        Failure::usage(format!("{} cannot be imported:\n{problems}", path.display()))
    })?;
    for warning in &import.warnings {
        stderr::warn(warning);
    }
    output.print(&import.plan, json!({"text": import.plan, "warnings": import.warnings}))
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
