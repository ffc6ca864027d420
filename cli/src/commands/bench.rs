//! `bench` measures a folder, a device or a file, with no plan to write and nothing to enroll.

use std::io;

use ssdrig_agent::inventory::{BenchTarget, Inventory};
use ssdrig_agent::local::LocalRun;
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::plan::PlanSource;
use ssdrig_model::text::printable;
use ssdrig_model::units::{GIB, format_size};
use ssdrig_plan_compiler::{bench, compile};

use super::local::{self, RunRequest};
use crate::args::BenchArgs;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{inputs, stderr};

const DEFAULT_PLAN: &str = "quick";

/// The built-in plans whose span has a fixed size, which `--size` replaces.
const PLANS_WITH_FIXED_SPAN: [&str; 2] = ["quick", "sync-write"];

const DEFAULT_FILE_BYTES: u64 = GIB;

pub async fn bench(args: BenchArgs, output: Output) -> Result<Exit, Failure> {
    let target = find_target(&args)?;
    let (source, _) = inputs::compile_plan(plan_source(&args, &target)?)?;
    // The source now has the hashes of its traces, which the steps need too.
    let plan = compile(&source)?;
    let annotations = args.annotations.check()?;
    let home = inputs::home()?;
    let inventory = Inventory::new(inputs::host_name(), Vec::new(), None).with_home(&home);
    let library = TraceLibrary::in_home(&home);
    let prepared = LocalRun::prepare_bench(&inventory, &library, &plan, &target)?;

    let path = args.path.canonicalize().unwrap_or(args.path);
    let path = path.to_string_lossy();
    let path = printable(&path);
    stderr::line(match target {
        BenchTarget::Folder { size_bytes, .. } => format!(
            "Testing a temporary file of {} in {path}, which is written before it is read.",
            format_size(size_bytes)
        ),
        BenchTarget::Existing(_) => format!("Testing {path}, which is only read."),
    });
    if prepared.is_in_memory() {
        stderr::warn(format_args!("{path} is in RAM, so this measures memory and not a drive"));
    }

    let request = RunRequest {
        source,
        plan,
        seed: args.seed,
        annotations,
        drive_count: 1,
        verified_run: None,
    };
    local::execute(prepared, request, &home, output).await
}

fn find_target(args: &BenchArgs) -> Result<BenchTarget, Failure> {
    let path = args.path.clone();
    match path.metadata() {
        Ok(metadata) if metadata.is_dir() => {
            Ok(BenchTarget::Folder { path, size_bytes: args.size.unwrap_or(DEFAULT_FILE_BYTES) })
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Failure::usage(format!(
            "{} does not exist; name a folder to test a new file in it, or a device or a file to \
             read it",
            path.display()
        ))),
        // Any other error comes again when the path is opened, and is explained then.
        Ok(_) | Err(_) => Ok(BenchTarget::Existing(path)),
    }
}

/// Returns the plan that the arguments ask for, with each flag as a `--set`. The user's own `--set`
/// arguments come last, and so win.
fn plan_source(args: &BenchArgs, target: &BenchTarget) -> Result<PlanSource, Failure> {
    let plan_name = args.plan.as_deref().unwrap_or(DEFAULT_PLAN);
    let mut source = match args.kind {
        Some(kind) => bench::single_step(kind),
        None => inputs::plan_source(plan_name)?,
    };
    source.shorten = args.shorten;
    let is_default_plan = args.kind.is_none() && args.plan.is_none();
    let is_read_only = matches!(target, BenchTarget::Existing(_));

    let mut sets = Vec::new();
    if is_default_plan && is_read_only {
        sets.push("plan.reads_only=true".to_owned());
    }
    // In a folder, any other plan's span is the whole file unless the plan says otherwise.
    if let Some(size_bytes) = args.size
        && (is_read_only || (args.kind.is_none() && PLANS_WITH_FIXED_SPAN.contains(&plan_name)))
    {
        sets.push(format!("defaults.span={}", format_size(size_bytes)));
    }
    if let Some(repeats) = args.repeat {
        sets.push(format!("plan.repeat={repeats}"));
    }

    let mut own_sets = args.sets.clone();
    for set in &mut own_sets {
        let names_no_step = set.split_once('=').is_some_and(|(key, _)| !key.contains('.'));
        if args.kind.is_some() && names_no_step {
            set.insert_str(0, "bench.");
        }
    }

    // Which steps a flag applies to is known only once the plan has been compiled.
    source.sets = [&sets[..], &own_sets].concat();
    let plan = compile(&source)?;
    for (key, value) in args.step_values() {
        let flag_sets = bench::set_in_measured_steps(&plan, key, value);
        if flag_sets.is_empty() {
            let flag = key.replace('_', "-");
            stderr::warn(format_args!("--{flag} is ignored, because no measured step takes it"));
        }
        sets.extend(flag_sets);
    }
    source.sets = [&sets[..], &own_sets].concat();
    Ok(source)
}
