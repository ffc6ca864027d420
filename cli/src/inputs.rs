//! What the user names: the home, plans, models, drives and the coordinator.

use std::fs::{DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ssdrig_agent::inventory::Inventory;
use ssdrig_import::trace::Library;
use ssdrig_model::drive::Drive;
use ssdrig_model::plan::{MAX_PLAN_BYTES, Plan, PlanSource};
use ssdrig_model::text::{self, Complaint, check_name};
use ssdrig_plan_compiler::builtin;
use ssdrig_proto::contact::{Contact, ContactFile, Whereabouts};
use ssdrig_sim_core::Model;

use crate::args::{Bay, Lab, PlanArgs};
use crate::exit::Failure;
use crate::output::say;
use crate::traces;

const MAX_SMARTCTL_BYTES: usize = 4 << 20;

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The folder that holds all state. It is made private, because it holds tokens.
pub fn home() -> Result<PathBuf, Failure> {
    let state =
        || variable("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let home = variable("SSDRIG_HOME").or_else(|| Some(state()?.join("ssdrig")));
    let home = home.ok_or_else(|| Failure::usage("there is no home folder; set SSDRIG_HOME"))?;
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&home)
        .and_then(|()| home.canonicalize());
    made.map_err(|error| {
        Failure::rig(format!("cannot use {}: {error}; set SSDRIG_HOME", home.display()))
    })
}

/// The machine's name, if it can be a host's.
pub fn host_name() -> String {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    check_name(&name).map_or("localhost".to_owned(), |()| name)
}

/// `saved_token` is one to use if none is given.
pub fn coordinator(
    home: &Path,
    lab: &Lab,
    saved_token: Option<String>,
) -> Result<Whereabouts, Failure> {
    let file = ContactFile::in_home(home);
    let given = std::env::var("SSDRIG_TOKEN").ok().filter(|it| !it.trim().is_empty());
    let Some(address) = lab.coordinator.clone() else {
        let own = file.live().ok().flatten();
        if given.is_some() && own.is_none() {
            say(format_args!(
                "SSDRIG_TOKEN is set, but SSDRIG_COORDINATOR is not, so this uses {}.",
                home.display()
            ));
        }
        return Ok(match given.zip(own) {
            Some((token, own)) => Whereabouts::Given(Contact {
                token: Contact::new(String::new(), &token).token,
                ..own
            }),
            None => Whereabouts::Home(file),
        });
    };
    let own = || file.last().filter(|last| last.address == address).map(|last| last.whole_token());
    let token = given.or_else(own).or(saved_token);
    let token = token.ok_or_else(|| Failure::usage(
        "set SSDRIG_TOKEN to a token from `ssdrig token create`, or for an agent `ssdrig token join`. \
         An agent that has joined needs only the --name that it had then"))?;
    Ok(Whereabouts::Given(Contact {
        authority: variable("SSDRIG_CA"),
        ..Contact::new(address, &token)
    }))
}

/// Its traces are read too, into the home.
pub fn plan(mut args: PlanArgs) -> Result<(PlanSource, Plan), Failure> {
    let source = match builtin::find(&args.plan) {
        Some(source) => source,
        None => PlanSource::new(&args.plan, &read("plan", &args.plan, builtin::names())?),
    };
    args.sets.extend(args.repeat.map(|times| format!("plan.repeat={times}")));
    let mut source = PlanSource { sets: args.sets, shorten: args.shorten, ..source };
    let plan = ssdrig_plan_compiler::compile(&source)?;
    traces::pack(&mut source, &plan, || Ok(Library::in_home(&home()?)))?;
    Ok((source, plan))
}

pub fn model(name: &str) -> Result<Model, Failure> {
    if let Some(model) = Model::builtin(name) {
        return Ok(model);
    }
    let text = read("model", name, Model::builtin_names())?;
    Model::parse(&text).map_err(|error| Failure::usage(format!("{name}: {error}")))
}

/// The drives that `bays` name, in that order, and the inventory that has them.
pub fn drives(home: &Path, bays: &[Bay]) -> Result<(Inventory, Vec<Drive>), Failure> {
    let sims = bays
        .iter()
        .filter_map(|bay| if let Bay::Sim(name) = bay { Some(model(name)) } else { None });
    let inventory =
        Inventory::new(host_name(), sims.collect::<Result<_, _>>()?, None).with_home(home);
    let (mut drives, mut models) = (Vec::<Drive>::new(), 0..);
    for bay in bays {
        match bay {
            Bay::Sim(_) => {
                drives.extend(inventory.bays_of(models.next().unwrap_or_default()).cloned())
            }
            Bay::Drive(name) => {
                let drive = inventory.enrolled(name)?;
                if drives.contains(&drive) {
                    return Err(Failure::usage(format!("--drive {name} is given twice")));
                }
                drives.push(drive);
            }
        }
    }
    Ok((inventory, drives))
}

/// The text of the file at `path`, which is not one of the `builtin` names for a `what`.
fn read<'a>(
    what: &str,
    path: &str,
    builtin: impl Iterator<Item = &'a str>,
) -> Result<String, Failure> {
    if !path.contains(['/', '.']) && !Path::new(path).exists() {
        return Err(Complaint::unknown(what, path, builtin).into());
    }
    read_text(what, path.as_ref(), MAX_PLAN_BYTES)
}

/// The text of a `what` that is no larger than a plan may be.
pub fn small_file(what: &str, path: &Path) -> Result<String, Failure> {
    read_text(what, path, MAX_PLAN_BYTES)
}

pub fn smartctl_report(path: &Path) -> Result<String, Failure> {
    read_text("smartctl report", path, MAX_SMARTCTL_BYTES)
}

fn read_text(what: &str, path: &Path, most_bytes: usize) -> Result<String, Failure> {
    // UTF-16 takes twice as much.
    let shown = path.display();
    let limit = 2 * most_bytes;
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes)) {
        Err(error) => Err(Failure::usage(format!("cannot read the {what} {shown}: {error}"))),
        Ok(length) if length > limit => Err(Failure::usage(format!(
            "{shown} is too large: a {what} is at most {} KiB",
            most_bytes >> 10
        ))),
        Ok(_) => text::decode(&bytes)
            .map_err(|complaint| Failure::usage(format!("{shown}: {complaint}"))),
    }
}
