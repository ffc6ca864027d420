//! Reads the trace files that a plan replays, converts ("packs") them to ssdrig's binary format,
//! keeps them in the trace library in ssdrig's home folder, and uploads them to the coordinator.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ssdrig_import::trace::{TraceLibrary, TraceReader};
use ssdrig_model::ids::TraceHash;
use ssdrig_model::plan::{Plan, PlanSource, SYNTHETIC_TRACES};
use ssdrig_model::text::Complaint;
use ssdrig_model::trace_options::TraceOptions;
use ssdrig_proto::transport::{BATCH_BYTES, Connection};
use ssdrig_proto::v1;

use crate::exit::Failure;
use crate::stderr;

/// Opens the trace file at `path`. `name` is what the user wrote for it.
pub fn open(name: &str, path: &Path, options: TraceOptions) -> Result<TraceReader, Failure> {
    match File::open(path) {
        Ok(file) => TraceReader::new(file, options).map_err(|complaint| bad_trace(path, complaint)),
        // A bare word that names no file is more likely to be a misspelt built-in trace.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !name.contains(['/', '.']) => {
            Err(Complaint::unknown("trace", name, SYNTHETIC_TRACES).into())
        }
        Err(error) => {
            Err(Failure::usage(format!("cannot read the trace {}: {error}", path.display())))
        }
    }
}

fn bad_trace(path: &Path, complaint: Complaint) -> Failure {
    Failure::usage(format!("{}: {complaint}", path.display()))
}

/// Packs each trace file of `plan` into the library, and records its hash in `source`.
///
/// `open_library` is not called for a plan without trace files, so such a plan needs no home.
pub fn pack_all(
    source: &mut PlanSource,
    plan: &Plan,
    open_library: impl Fn() -> Result<TraceLibrary, Failure>,
) -> Result<(), Failure> {
    for trace in plan.traces() {
        if trace.is_synthetic() {
            continue;
        }
        let path = resolve_path(source, &trace.name);
        let mut reader = open(&trace.name, &path, trace.options)?;
        let hash = match open_library()?.pack(&mut reader) {
            Ok(Ok(hash)) => hash,
            Ok(Err(complaint)) => return Err(bad_trace(&path, complaint)),
            Err(error) => {
                return Err(Failure::rig(format!(
                    "cannot keep a copy of the trace {} in the home: {error}",
                    path.display()
                )));
            }
        };
        source.traces.insert(trace.key(), hash);
        let assumptions = reader.assumptions();
        if !assumptions.is_empty() {
            source.trace_assumptions.insert(trace.key(), assumptions.join(". Also, "));
        }
        for remark in reader.remarks() {
            stderr::warn(format_args!("{path:?}: {remark}"));
        }
    }
    Ok(())
}

/// Returns the path of the trace file `name`. A name is normally relative to the plan's folder. A
/// name that was typed in a `--set` is tried in the current folder first.
fn resolve_path(source: &PlanSource, name: &str) -> PathBuf {
    let is_in_set = source.sets.iter().any(|set| set.contains(name));
    if is_in_set && Path::new(name).exists() {
        return name.into();
    }
    match Path::new(&source.file).parent() {
        Some(plan_folder) => plan_folder.join(name),
        None => name.into(),
    }
}

/// Uploads each packed trace of `source` that the coordinator does not have yet.
pub async fn upload_all(
    source: &PlanSource,
    library: &TraceLibrary,
    connection: &Connection,
) -> Result<(), Failure> {
    for hash in source.traces.values() {
        let request = v1::HasTraceRequest { hash: hash.0.into() };
        let response = connection.runs().has_trace(request).await?.into_inner();
        if !response.has {
            upload(*hash, library, connection).await?;
        }
    }
    Ok(())
}

async fn upload(
    hash: TraceHash,
    library: &TraceLibrary,
    connection: &Connection,
) -> Result<(), Failure> {
    let file = File::open(library.path(hash)).map_err(Failure::rig)?;
    let chunks = std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        match (&file).take(BATCH_BYTES as u64).read_to_end(&mut chunk) {
            // A read error ends the stream early, and the check of the hash below then fails.
            Ok(0) | Err(_) => None,
            Ok(_) => Some(v1::PutTraceRequest { chunk }),
        }
    });
    let stored = connection.runs().put_trace(tokio_stream::iter(chunks)).await?.into_inner();
    if stored.hash != hash.0 {
        return Err(Failure::rig(
            "a trace could not be read back from the home; submit the plan again",
        ));
    }
    Ok(())
}
