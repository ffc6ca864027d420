//! `import`, `trace` and `schema`: what helps to write a plan.

use std::path::Path;

use serde_json::json;
use ssdrig_import::trace::{Stats, synthetic};
use ssdrig_report::trace::TraceOrigin;

use crate::exit::{Exit, Failure};
use crate::output::{Output, print, say};
use crate::{inputs, traces};

pub fn fio(path: &Path, output: Output) -> Result<Exit, Failure> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let import = ssdrig_import::fio::import(&name, &inputs::small_file("job file", path)?)
        .map_err(|problems| {
            Failure::usage(format!("{} cannot be imported:\n{problems}", path.display()))
        })?;
    import.warnings.iter().for_each(|warning| say(format_args!("ssdrig: {warning}")));
    output.answer(&import.plan, json!({"text": import.plan, "warnings": import.warnings}))
}

pub fn trace_stats(name: &str, output: Output) -> Result<Exit, Failure> {
    if let Some(requests) = synthetic::generate(&name.to_lowercase()) {
        let stats = Stats::of(requests.map(Ok::<_, Failure>))?;
        return output.list(ssdrig_report::trace::stats(name, TraceOrigin::Synthetic, &stats));
    }
    let mut reader = traces::open(name, name.as_ref())?;
    let stats = Stats::of(&mut reader)
        .map_err(|complaint| Failure::usage(format!("{name}: {complaint}")))?;
    let origin = TraceOrigin::File {
        format: reader.format.name(),
        other_lines: reader.other_lines,
        remarks: &reader.remarks(),
    };
    output.list(ssdrig_report::trace::stats(name, origin, &stats))
}

pub fn schema() -> Result<Exit, Failure> {
    print(&format!("{:#}\n", ssdrig_report::schema::plan()))
}
