//! `verify` and `resume` build on a run that has ended. Each is carried out in this process if that
//! run was a local one whose drives are still here, and otherwise through the lab's queue.

use std::path::Path;

use ssdrig_agent::inventory::Inventory;
use ssdrig_agent::local::LocalRun;
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::annotations::Annotations;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Entry, Halt};
use ssdrig_model::ids::RunId;
use ssdrig_model::run::Run;
use ssdrig_model::verified_run::VerifiedRun;
use ssdrig_plan_compiler::compile_for;
use ssdrig_proto::discovery::CoordinatorEndpoint;
use ssdrig_proto::v1;

use super::local::{self, RunRequest};
use super::queue::confirm_queued_run;
use crate::args::{LabArgs, ResumeArgs, VerifyArgs};
use crate::client::{Client, Whose};
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::Output;

pub async fn verify(args: VerifyArgs, output: Output) -> Result<Exit, Failure> {
    let VerifyArgs { earlier, drives: names, sets, wait } = args;
    let home = inputs::home()?;
    let client = Client::for_lab(&earlier.lab).await?;
    let id = client.resolve(earlier.run, Whose::Own).await?;
    let (run, _) = client.read_run_with_ledgers(id).await?;
    let mut verified = run.to_verified_run()?;

    let inventory = Inventory::new(inputs::host_name(), Vec::new(), None).with_home(&home);
    let is_local = !client.has_coordinator || was_local_run(&run, &home, &earlier.lab)?;
    if is_local {
        let found = match find_enrolled(&inventory, &names) {
            Ok(named) if named.is_empty() => {
                let (enrolled, _) = inventory.drives();
                verified.find_drives(&Vec::from_iter(&enrolled))
            }
            Ok(named) => Ok(verified.keep_only(named)?),
            Err(halt) => Err(halt),
        };
        match found {
            Ok(drives) => {
                let checked = verified.drives().map(Drive::address).collect();
                let request = v1::VerifyRunRequest {
                    run: id.0,
                    drives: checked,
                    sets: Vec::new(),
                    check_only: true,
                };
                client.connection.runs().verify_run(request).await?;
                // The client may have the store locked, and the check may take hours.
                drop(client);
                return verify_locally(&run, verified, &inventory, &drives, sets, output).await;
            }
            // The drives may have moved to a machine of the lab.
            Err(_) if client.has_coordinator => {}
            Err(halt) => return Err(halt.into()),
        }
    }

    let request = v1::VerifyRunRequest { run: id.0, drives: names, sets, check_only: false };
    let new_id = RunId(client.connection.runs().verify_run(request).await?.into_inner().run);
    let confirmation = format!("Run {new_id} is queued, to check the data of run {id}.");
    confirm_queued_run(new_id, &confirmation, wait, &earlier.lab, output).await
}

/// Returns whether `run` was made by `ssdrig run`, in this `home`.
fn was_local_run(run: &Run, home: &Path, lab: &LabArgs) -> Result<bool, Failure> {
    let is_own_store = matches!(inputs::coordinator(home, lab)?, CoordinatorEndpoint::Home(_));
    Ok(is_own_store && run.header.queue_options.submitter.is_none())
}

/// Finds the drives of these `names` on this machine.
fn find_enrolled(inventory: &Inventory, names: &[String]) -> Result<Vec<Drive>, Halt> {
    let own_host = format!("{}/", inventory.host);
    let mut named = Vec::new();
    for name in names {
        named.push(inventory.enrolled(name.strip_prefix(&own_host).unwrap_or(name))?);
    }
    Ok(named)
}

async fn verify_locally(
    earlier: &Run,
    verified: VerifiedRun,
    inventory: &Inventory,
    drives: &[Drive],
    sets: Vec<String>,
    output: Output,
) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    let drive_count = drives.len() as u32;
    let source = verified.plan_source(earlier.header.target.stripe_bytes, sets);
    let mut plan = compile_for(&source, drive_count)?;
    plan.checks_earlier_run = true;

    let library = TraceLibrary::in_home(&home);
    let prepared = LocalRun::prepare_verify(inventory, &library, &plan, drives, &verified)?;
    let annotations =
        Annotations { tags: earlier.header.annotations.tags.clone(), ..Annotations::default() };
    let verified_run = Some(Box::new(verified));
    let request = RunRequest { source, plan, drive_count, seed: None, annotations, verified_run };
    local::execute(prepared, request, &home, output).await
}

pub async fn resume(args: ResumeArgs, output: Output) -> Result<Exit, Failure> {
    let ResumeArgs { interrupted, wait } = args;
    let home = inputs::home()?;
    let client = Client::for_lab(&interrupted.lab).await?;
    let id = client.resolve(interrupted.run, Whose::Own).await?;
    let (run, entries) = client.read_run_with_ledgers(id).await?;

    let is_local = was_local_run(&run, &home, &interrupted.lab)?;
    let request = v1::ResumeRunRequest { run: id.0, check_only: is_local };
    // A local run that is still going is not in the store, so the lab could not say this.
    run.resumable_parts()?;
    client.connection.runs().resume_run(request).await?;
    drop(client);

    if is_local {
        return resume_locally(run, entries, &home, output).await;
    }
    let confirmation = format!("Run {id} is queued again, to go on from where it stopped.");
    confirm_queued_run(id, &confirmation, wait, &interrupted.lab, output).await
}

/// Goes on with a local `run`, whose `entries` so far are given without its samples.
async fn resume_locally(
    run: Run,
    entries: Vec<Entry>,
    home: &Path,
    output: Output,
) -> Result<Exit, Failure> {
    let header = &run.header;
    let mut plan = compile_for(&header.source, header.bays)?;
    plan.checks_earlier_run = header.verified_run.is_some();
    if !plan.outline().has_same_steps(&header.outline) {
        return Err(Failure::usage(format!(
            "run {} was made by ssdrig {}, and this version expands its plan to other steps",
            header.id, header.version
        )));
    }

    inputs::check_agent_config(home)?;
    let inventory = Inventory::new(inputs::host_name(), Vec::new(), None).with_home(home);
    let library = TraceLibrary::in_home(home);
    let prepared = LocalRun::prepare_resume(&inventory, &library, &plan, &run, entries)?;
    local::carry_out(prepared, run, home, output).await
}
