//! Finds and checks what the user names, in arguments or in the environment: the home (the folder
//! with all of ssdrig's state), the coordinator, plans, simulator models and drives.

use std::fs::{DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ssdrig_agent::config::AgentConfig;
use ssdrig_agent::guard::Enrolments;
use ssdrig_agent::inventory::Inventory;
use ssdrig_import::trace::TraceLibrary;
use ssdrig_model::drive::Drive;
use ssdrig_model::plan::{MAX_PLAN_BYTES, Plan, PlanSource};
use ssdrig_model::text::{self, Complaint, check_name};
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::discovery::{ConnectionFile, ConnectionInfo, CoordinatorEndpoint};
use ssdrig_sim_core::Model;

use crate::args::{DriveChoice, LabArgs, PlanArgs};
use crate::exit::Failure;
use crate::{stderr, traces};

const MAX_SMARTCTL_BYTES: usize = 4 << 20;
const MAX_MEASUREMENTS_BYTES: usize = 4 << 20;

/// This is far more than a job file may have, so that fio's results, which are often given in its
/// place, can be recognised.
const MAX_SUPPOSED_JOB_FILE_BYTES: usize = 16 << 20;

/// Returns the path in an environment variable. An empty variable counts as one that is not set.
fn path_from_env(variable: &str) -> Option<PathBuf> {
    let value = std::env::var_os(variable)?;
    if value.is_empty() { None } else { Some(value.into()) }
}

/// Returns the folder that holds all of ssdrig's state, and creates it if necessary.
pub fn home() -> Result<PathBuf, Failure> {
    let home = if let Some(home) = path_from_env("SSDRIG_HOME") {
        home
    } else if let Some(state_folder) = path_from_env("XDG_STATE_HOME") {
        state_folder.join("ssdrig")
    } else if let Some(user_folder) = std::env::home_dir() {
        user_folder.join(".local/state/ssdrig")
    } else {
        return Err(Failure::usage("this user has no home folder; set SSDRIG_HOME"));
    };

    let cannot_use =
        |error| Failure::rig(format!("cannot use {}: {error}; set SSDRIG_HOME", home.display()));
    // The folder is private, because it holds tokens.
    DirBuilder::new().recursive(true).mode(0o700).create(&home).map_err(cannot_use)?;
    home.canonicalize().map_err(cannot_use)
}

/// Returns the machine's name, or `localhost` if that name is not valid for a host in a lab.
pub fn host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    if check_name(&name).is_ok() { name } else { "localhost".to_owned() }
}

/// Returns the endpoint of the coordinator that runs in `home`, whether or not one is running.
pub fn home_coordinator(home: &Path) -> CoordinatorEndpoint {
    CoordinatorEndpoint::Home(ConnectionFile::in_home(home))
}

/// Works out which coordinator a command uses, and with which token.
pub fn coordinator(home: &Path, lab: &LabArgs) -> Result<CoordinatorEndpoint, Failure> {
    coordinator_with_saved_token(home, lab, None)
}

/// Does the same as [`coordinator`], for an agent. `saved_token` is the token that the agent got
/// when it joined. It is used only if there is no other token.
pub fn coordinator_with_saved_token(
    home: &Path,
    lab: &LabArgs,
    saved_token: Option<String>,
) -> Result<CoordinatorEndpoint, Failure> {
    let env_token = match std::env::var("SSDRIG_TOKEN") {
        Ok(token) if !token.trim().is_empty() => Some(token),
        _ => None,
    };
    let Some(address) = lab.coordinator.clone() else {
        return Ok(home_coordinator_with_token(home, env_token));
    };

    let token = if let Some(token) = env_token {
        token
    } else if let Some(own) = ConnectionFile::in_home(home).read_even_if_stale()
        && own.address == address
    {
        // The address is that of this home's own coordinator, so the home has a token for it.
        own.token_with_pin()
    } else if let Some(token) = saved_token {
        token
    } else {
        return Err(Failure::usage(format!(
            "there is no token for the coordinator at {address}; set SSDRIG_TOKEN to a token from \
             `ssdrig token create`, or for an agent, from `ssdrig token join`. An agent that has \
             already joined needs no token, but must use the same --name as when it joined"
        )));
    };
    let ca_file = path_from_env("SSDRIG_CA");
    Ok(CoordinatorEndpoint::Given(ConnectionInfo {
        ca_file,
        ..ConnectionInfo::new(address, &token)
    }))
}

/// Returns the endpoint of the home's own coordinator. If that coordinator is running, `env_token`
/// takes the place of the home's token.
fn home_coordinator_with_token(home: &Path, env_token: Option<String>) -> CoordinatorEndpoint {
    let Some(env_token) = env_token else { return home_coordinator(home) };
    let Ok(Some(running)) = ConnectionFile::in_home(home).read_if_running() else {
        stderr::line(format_args!(
            "Ignoring SSDRIG_TOKEN, because SSDRIG_COORDINATOR is not set. This command uses the \
             home {}.",
            home.display()
        ));
        return home_coordinator(home);
    };
    // A token may end with the pin (the hash) of a certificate. Only the part before the pin is
    // kept, because the home already knows its own coordinator's certificate.
    let token = ConnectionInfo::new(String::new(), &env_token).token;
    CoordinatorEndpoint::Given(ConnectionInfo { token, ..running })
}

/// Reads and compiles a plan. The trace files that it replays are copied into the home.
pub fn plan(args: PlanArgs) -> Result<(PlanSource, Plan), Failure> {
    let mut source = plan_source(&args.plan)?;
    source.shorten = args.shorten;
    source.sets = args.sets;
    if let Some(repeats) = args.repeat {
        source.sets.push(format!("plan.repeat={repeats}"));
    }
    compile_plan(source)
}

/// Returns the built-in plan of this name, or else the plan in this file. The name `-` stands for
/// standard input.
pub fn plan_source(name_or_path: &str) -> Result<PlanSource, Failure> {
    if name_or_path == "-" {
        // The name is shown in messages, and is also the plan's own if the plan gives none.
        return Ok(PlanSource::new("stdin", &read_small_file("plan", Path::new("-"))?));
    }
    if let Some(source) = builtin::find(name_or_path) {
        return Ok(source);
    }
    let text = read_custom("plan", name_or_path, builtin::names())?;
    if ssdrig_import::fio::is_job_file(&text) {
        return Err(Failure::usage(format!(
            "{name_or_path} is a fio job, and not a plan; make a plan of it with `ssdrig import \
             fio {name_or_path} > job.toml`"
        )));
    }
    Ok(PlanSource::new(name_or_path, &text))
}

/// Compiles a plan, and copies the trace files that it replays into the home.
pub fn compile_plan(mut source: PlanSource) -> Result<(PlanSource, Plan), Failure> {
    let plan = ssdrig_plan_compiler::compile(&source)?;
    traces::pack_all(&mut source, &plan, || Ok(TraceLibrary::in_home(&home()?)))?;
    Ok((source, plan))
}

/// Returns the simulator's built-in model of this name, or else the model in this file.
pub fn model(name_or_path: &str) -> Result<Model, Failure> {
    if let Some(model) = Model::builtin(name_or_path) {
        return Ok(model);
    }
    let text = read_custom("model", name_or_path, Model::builtin_names())?;
    Model::parse(&text).map_err(|error| Failure::usage(format!("{name_or_path}: {error}")))
}

/// Reads `agent.toml`, and warns of each drive in it that is not enrolled.
pub fn check_agent_config(home: &Path) -> Result<(), Failure> {
    let enrolments = Enrolments::in_home(home);
    for name in AgentConfig::in_home(home)?.drive_names() {
        if let Err(halt) = enrolments.get(name) {
            stderr::warn(format_args!("[drive.{name}] in agent.toml has no effect: {halt}"));
        }
    }
    Ok(())
}

/// Returns the drives that `choices` name, in the same order, and the inventory that has them.
pub fn drives(home: &Path, choices: &[DriveChoice]) -> Result<(Inventory, Vec<Drive>), Failure> {
    let mut models = Vec::new();
    let mut arguments = Vec::new();
    for choice in choices {
        if let DriveChoice::Simulated(name_or_path) = choice {
            models.push(model(name_or_path)?);
            arguments.push(name_or_path.clone());
        }
    }
    let inventory =
        Inventory::new(host_name(), models, None).with_model_files(&arguments).with_home(home);

    let mut drives: Vec<Drive> = Vec::new();
    let mut model_index = 0;
    for choice in choices {
        match choice {
            DriveChoice::Simulated(_) => {
                // One simulator model can describe several drives.
                drives.extend(inventory.drives_of_model(model_index).cloned());
                model_index += 1;
            }
            DriveChoice::Enrolled(name) => {
                let drive = inventory.enrolled(name)?;
                if drives.contains(&drive) {
                    return Err(Failure::usage(format!("--drive {name} is given twice")));
                }
                drives.push(drive);
            }
        }
    }
    if drives.iter().any(|drive| !drive.is_simulated()) {
        check_agent_config(home)?;
    }
    Ok((inventory, drives))
}

/// Reads the file of a plan or a model that is not built in. `noun` is "plan" or "model", for
/// messages.
fn read_custom<'a>(
    noun: &str,
    path: &str,
    builtin_names: impl Iterator<Item = &'a str>,
) -> Result<String, Failure> {
    // A bare word that names no file is more likely to be a misspelt built-in name.
    if !path.contains(['/', '.']) && !Path::new(path).exists() {
        return Err(Complaint::unknown(noun, path, builtin_names).into());
    }
    read_small_file(noun, path.as_ref())
}

/// Reads a text file of at most [`MAX_PLAN_BYTES`]. `noun` says what the file is, for messages.
pub fn read_small_file(noun: &str, path: &Path) -> Result<String, Failure> {
    read_text(noun, path, MAX_PLAN_BYTES)
}

pub fn read_smartctl_report(path: &Path) -> Result<String, Failure> {
    read_text("smartctl report", path, MAX_SMARTCTL_BYTES)
}

pub fn read_measurements_file(path: &Path) -> Result<String, Failure> {
    read_text("measurements file", path, MAX_MEASUREMENTS_BYTES)
}

pub fn read_job_file(path: &Path) -> Result<String, Failure> {
    read_text("job file", path, MAX_SUPPOSED_JOB_FILE_BYTES)
}

/// Returns what messages call the file at `path`, which is standard input if it is `-`.
pub fn file_name(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn read_text(noun: &str, path: &Path, max_text_bytes: usize) -> Result<String, Failure> {
    let name = file_name(path);
    let cannot_read = |error| Failure::usage(format!("cannot read the {noun} {name}: {error}"));

    // The file may be in UTF-16, which takes twice as many bytes for the same text, so the limit on
    // the file is twice the limit on its text.
    let max_file_bytes = 2 * max_text_bytes;
    let file: Box<dyn Read> = if path == "-" {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path).map_err(cannot_read)?)
    };
    let mut bytes = Vec::new();
    file.take(max_file_bytes as u64 + 1).read_to_end(&mut bytes).map_err(cannot_read)?;
    if bytes.len() > max_file_bytes {
        let max_kib = max_text_bytes >> 10;
        let message = format!("{name} is too large: a {noun} is at most {max_kib} KiB");
        return Err(Failure::usage(message));
    }
    text::decode(&bytes).map_err(|complaint| Failure::usage(format!("{name}: {complaint}")))
}
