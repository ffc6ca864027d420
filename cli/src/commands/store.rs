//! `prune` and `store` delete old runs, and find and repair damage to ssdrig's own files. They work
//! with or without a coordinator.
//!
//! Those files are in ssdrig's home folder. They include the *store*, which is the database of
//! results, and the *spools*, which hold results that are not in the store yet.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};
use ssdrig_coordinator::store::OpenedFor;
use ssdrig_model::damage::Damage;
use ssdrig_model::text::{counted, printable};
use ssdrig_proto::discovery::CoordinatorEndpoint;
use ssdrig_proto::{duration_to_ns, v1};
use ssdrig_report::display::local_time;

use crate::args::{LabCommandArgs, PruneArgs, StoreCommand};
use crate::client::Client;
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::Output;

pub async fn prune(args: PruneArgs, output: Output) -> Result<Exit, Failure> {
    let client = Client::for_lab(&args.lab).await?;
    let request = v1::PruneRunsRequest { older_than_ns: duration_to_ns(args.older_than) };
    let response = client.connection.lab().prune_runs(request).await?.into_inner();
    drop(client);

    let deleted = counted(response.runs as usize, "run");
    let cutoff = local_time(SystemTime::now() - args.older_than);
    let text = format!("Deleted {deleted} that ended before {cutoff}.\n");
    output.print(text, json!({"runs": response.runs}))
}

/// What a check or a repair found.
struct Inspection {
    run_count: u64,
    damage: Vec<Damage>,
    /// The folder to which a repair moves damaged files. It is `None` for a check.
    repair_folder: Option<String>,
}

pub async fn check_or_repair(
    args: LabCommandArgs<StoreCommand>,
    output: Output,
) -> Result<Exit, Failure> {
    let home = inputs::home()?;
    let coordinator = inputs::coordinator(&home, &args.lab)?;
    let mut inspection = match args.command {
        StoreCommand::Check => check_store(&home, &coordinator).await?,
        StoreCommand::Repair => repair_store(&home, &coordinator).await?,
    };
    let repair_folder = inspection.repair_folder.as_deref().map(Path::new);
    inspection.damage.extend(inspect_home(&home, &coordinator, repair_folder)?);

    print_inspection(&inspection, output)?;
    match args.command {
        StoreCommand::Check if !inspection.damage.is_empty() => Ok(Exit::RigFailed),
        _ => Ok(Exit::Passed),
    }
}

async fn check_store(
    home: &Path,
    coordinator: &CoordinatorEndpoint,
) -> Result<Inspection, Failure> {
    let client = Client::open(home, coordinator, OpenedFor::Command).await?;
    let request = v1::CheckStoreRequest {};
    let response = client.connection.lab().check_store(request).await?.into_inner();
    Ok(Inspection {
        run_count: response.runs,
        damage: response.damage.into_iter().map(Damage::from).collect(),
        repair_folder: None,
    })
}

async fn repair_store(
    home: &Path,
    coordinator: &CoordinatorEndpoint,
) -> Result<Inspection, Failure> {
    let client = Client::open(home, coordinator, OpenedFor::Repair).await?;
    // The store is told of the damaged spools before they are moved, so that it can record what
    // their runs have lost.
    let spool_damage = inspect_home(home, coordinator, None)?;
    let request = v1::RepairStoreRequest { spools: spool_damage.iter().map(Into::into).collect() };
    let response = client.connection.lab().repair_store(request).await?.into_inner();
    Ok(Inspection {
        run_count: response.runs,
        damage: response.damage.into_iter().map(Damage::from).collect(),
        repair_folder: Some(response.kept_in),
    })
}

/// Finds damage in the home's files outside the store, such as spools. If there is a
/// `repair_folder`, the damaged files are moved there.
fn inspect_home(
    home: &Path,
    coordinator: &CoordinatorEndpoint,
    repair_folder: Option<&Path>,
) -> Result<Vec<Damage>, Failure> {
    match coordinator {
        CoordinatorEndpoint::Home(_) => {
            ssdrig_agent::inspect_home(home, repair_folder).map_err(Failure::rig)
        }
        // The coordinator may keep its store in another home, which this home's files have nothing
        // to do with. So this home's files are not inspected.
        CoordinatorEndpoint::Given(_) => Ok(Vec::new()),
    }
}

fn print_inspection(inspection: &Inspection, output: Output) -> Result<Exit, Failure> {
    let Inspection { run_count, damage, repair_folder } = inspection;
    let runs = counted(*run_count as usize, "run");
    let conclusion = if damage.is_empty() {
        format!("The store is intact. It has {runs}.")
    } else if let Some(folder) = repair_folder {
        format!("The store is repaired, and has {runs}. The damaged files are kept in {folder}.")
    } else {
        format!(
            "The store has {runs}, and is damaged. To save everything that is intact: \
             ssdrig store repair"
        )
    };

    let damaged_runs: BTreeSet<_> = damage.iter().filter_map(|item| item.run).collect();
    let kept_in = if damage.is_empty() { None } else { repair_folder.as_ref() };
    let json = json!({
        "runs": run_count,
        "sound": damage.is_empty(),
        "damaged_runs": damaged_runs.iter().map(ToString::to_string).collect::<Value>(),
        "damage": damage_json(damage),
        "kept_in": kept_in,
    });
    output.print(format!("{}{}\n", damage_lines(damage), printable(&conclusion)), json)
}

/// Describes each item of `damage` on a line of its own.
pub fn damage_lines(damage: &[Damage]) -> String {
    damage.iter().map(|item| format!("{}\n", printable(&item.to_string()))).collect()
}

pub fn damage_json(damage: &[Damage]) -> Value {
    let item_json =
        |item: &Damage| json!({"run": item.run.map(|id| id.to_string()), "what": item.description});
    damage.iter().map(item_json).collect()
}
