//! The trace files that a plan names: reading them into the home, and sending them to the lab.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use ssdrig_import::trace::{Library, Reader};
use ssdrig_model::ids::TraceHash;
use ssdrig_model::plan::{Plan, PlanSource, SYNTHETIC_TRACES};
use ssdrig_model::text::Complaint;
use ssdrig_proto::transport::{Connection, PAGE_BYTES};
use ssdrig_proto::v1;

use crate::exit::Failure;
use crate::output::say;

/// The file at `path`, which the user called `name`.
pub fn open(name: &str, path: &Path) -> Result<Reader, Failure> {
    match File::open(path) {
        Ok(file) => Reader::new(file)
            .map_err(|complaint| Failure::usage(format!("{}: {complaint}", path.display()))),
        Err(error) if error.kind() == io::ErrorKind::NotFound && !name.contains(['/', '.']) => {
            Err(Complaint::unknown("trace", name, SYNTHETIC_TRACES).into())
        }
        Err(error) => {
            Err(Failure::usage(format!("cannot read the trace {}: {error}", path.display())))
        }
    }
}

/// Packs each of the `plan`'s files, and gives its `source` their hashes. A path counts from the
/// plan's folder, unless it was typed in a `--set` and is found from here.
pub fn pack(
    source: &mut PlanSource,
    plan: &Plan,
    library: impl Fn() -> Result<Library, Failure>,
) -> Result<(), Failure> {
    for name in plan.traces().into_iter().filter(|it| !it.is_synthetic()).map(|it| &it.name) {
        let is_typed = source.sets.iter().any(|set| set.contains(name)) && Path::new(name).exists();
        let path = Path::new(&source.file)
            .parent()
            .filter(|_| !is_typed)
            .unwrap_or("".as_ref())
            .join(name);
        let mut reader = open(name, &path)?;
        let packed = library()?.pack(&mut reader).map_err(|error| {
            Failure::rig(format!("cannot keep a copy of the trace in the home: {error}"))
        })?;
        source.traces.insert(
            name.clone(),
            packed
                .map_err(|complaint| Failure::usage(format!("{}: {complaint}", path.display())))?,
        );
        reader.remarks().iter().for_each(|remark| say(format_args!("ssdrig: {path:?}: {remark}")));
    }
    Ok(())
}

/// Sends a packed trace, unless the coordinator has it.
pub async fn send(
    library: &Library,
    hash: TraceHash,
    connection: &Connection,
) -> Result<(), Failure> {
    if connection
        .runs()
        .has_trace(v1::HasTraceRequest { hash: hash.0.into() })
        .await?
        .into_inner()
        .has
    {
        return Ok(());
    }
    let file = File::open(library.path(hash)).map_err(Failure::rig)?;
    let read = move || {
        let mut chunk = Vec::new();
        (&file)
            .take(PAGE_BYTES as u64)
            .read_to_end(&mut chunk)
            .is_ok_and(|length| length > 0)
            .then_some(v1::PutTraceRequest { chunk })
    };
    let stored = connection
        .runs()
        .put_trace(tokio_stream::iter(std::iter::from_fn(read)))
        .await?
        .into_inner();
    (stored.hash == hash.0).then_some(()).ok_or_else(|| {
        Failure::rig("a trace could not be read back from the home; submit the plan again")
    })
}
