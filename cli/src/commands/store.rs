//! `baseline`, `backup`, `restore`, `prune` and `store`: the care of the store, with a coordinator or without.

use std::fs::File;
use std::path::Path;
use std::time::SystemTime;

use serde_json::{Value, json};
use ssdrig_coordinator::store::{self, BackupFile, Purpose, Restored, SavedBackup};
use ssdrig_model::damage::Damage;
use ssdrig_model::text::{counted, printable};
use ssdrig_model::units::rough_size;
use ssdrig_proto::contact::Whereabouts;
use ssdrig_proto::{ns, v1};
use ssdrig_report::Column;
use ssdrig_report::display::{local_time, standing, timestamp};
use ssdrig_report::lists::Listing;

use crate::args::{Backup, Baseline, Prune, Remote, Restore, Store};
use crate::client::Client;
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::{Output, say};

/// A line names this many of the things that a restore may have revived. Its JSON has them all.
const MAX_NAMED: usize = 20;

pub async fn baseline(
    Remote { command, lab }: Remote<Baseline>,
    output: Output,
) -> Result<Exit, Failure> {
    let client = Client::of(&lab).await?;
    let baselines = client.baselines().await?;
    let (name, run) = match command {
        Baseline::Pin { name, run } => (name, Some(run)),
        Baseline::Unpin { name } => (name, None),
        Baseline::List => {
            let item = |v1::Baseline { name, run }| {
                (vec![name.clone(), run.to_string()], json!({"name": name, "run": run.to_string()}))
            };
            let if_empty = "No baselines yet. Pin one with: ssdrig baseline pin NAME RUN";
            let items = baselines.into_iter().map(item);
            return output.list(Listing::new(
                "baselines",
                &[Column::text("baseline"), Column::figures("run")],
                items,
                if_empty,
            ));
        }
    };
    let request = v1::PinBaselineRequest { name: name.clone(), run: run.map(|it| it.0) };
    let old = baselines.into_iter().find(|it| it.name == name && Some(it.run) != request.run);
    client.connection.runs().pin_baseline(request).await?;
    let text = match run {
        Some(id) => {
            let run = client.run(id).await?;
            let (plan, standing) =
                (printable(&run.header.outline.name), standing(run.state(), run.outcome()));
            format!("Run {id} ({plan}, {standing}) is the baseline {name}.\n")
        }
        None => format!("The baseline {name} is unpinned.\n"),
    };
    let freed = old.map(|old| format!("It was run {}, which pruning may now delete.\n", old.run));
    output.answer(
        text + &freed.unwrap_or_default(),
        json!({"name": name, "run": run.map(|it| it.to_string())}),
    )
}

pub async fn backup(Backup { file, lab }: Backup, output: Output) -> Result<Exit, Failure> {
    let mut draft = BackupFile::create(&file)?;
    let client = Client::of(&lab).await?;
    let request = v1::TakeBackupRequest { accepts_damage: true };
    let mut chunks = client.connection.lab().take_backup(request).await?.into_inner();
    while let Some(message) = chunks.message().await? {
        draft.write(&message.chunk)?;
    }
    if !client.has_coordinator {
        say(format_args!(
            "No coordinator is up, so this is the store in {}.",
            inputs::home()?.display()
        ));
    }
    drop(client);
    let SavedBackup { path, bytes, damage } = draft.finish()?;
    let mut text = format!(
        "The backup has {}. To try it: ssdrig restore {path:?} --check\n",
        rough_size(bytes)
    );
    if !damage.is_empty() {
        let kept =
            if path == file { String::new() } else { format!(", and {file:?} is not replaced") };
        text = format!(
            "{}The store is damaged. All that is sound is in {path:?}{kept}. \
             Keep your earlier backups, which may have what is lost, and then run: ssdrig store repair\n",
            lines(&damage)
        );
        say("ssdrig: the store is damaged, so this backup is not whole");
    }
    output.answer(
        text,
        json!({"bytes": bytes, "file": path.to_string_lossy(), "damage": damage_json(&damage)}),
    )?;
    Ok(if damage.is_empty() { Exit::Passed } else { Exit::RigFailed })
}

pub fn restore(Restore { file, check }: Restore, output: Output) -> Result<Exit, Failure> {
    if !file.exists() || file.is_file() {
        File::open(&file)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", file.display())))?;
    }
    let Restored { runs, taken, open_runs, active_campaigns, tokens, files, damage } =
        store::restore(&file, &inputs::home()?, !check)?;
    let all = counted(runs as usize, "run");
    let mut text = match (damage.is_empty(), check) {
        (true, true) => format!("The backup is sound, and nothing was kept. It has {all}.\n"),
        (true, false) => format!("The backup is sound, and is restored. It has {all}.\n"),
        (false, true) => {
            format!("{}A restore would save {all}. Nothing was kept.\n", lines(&damage))
        }
        (false, false) => format!("{}All that is sound is restored: {all}.\n", lines(&damage)),
    };
    let open_runs = Vec::from_iter(open_runs.iter().map(ToString::to_string));
    let (traces, settings): (Vec<_>, Vec<_>) =
        files.iter().cloned().partition(|it| it.starts_with("traces/"));
    text += &named("It also has", &settings, "");
    if !traces.is_empty() {
        text += &format!("It has {}.\n", counted(traces.len(), "trace"));
    }
    let stale = [
        named("  These tokens work:", &tokens, " To revoke one: ssdrig token revoke NAME"),
        named(
            "  These campaigns come due:",
            &active_campaigns,
            " To pause one: ssdrig campaign pause NAME",
        ),
        named(
            "  These runs had not ended, and go on:",
            &open_runs,
            " To stop one: ssdrig cancel RUN",
        ),
    ]
    .concat();
    if !stale.is_empty() {
        let when = taken.map_or("the time of the backup".to_owned(), local_time);
        text += &format!(
            "A restored lab is as it was at {when}, so check what may have changed since.\n{stale}"
        );
    }
    let json = json!({
        "runs": runs,
        "open_runs": open_runs.len(),
        "restored": !check,
        "taken": taken.map(|time| timestamp(time).to_string()),
        "files": files,
        "may_be_stale": {"tokens": tokens, "campaigns": active_campaigns, "runs": open_runs},
        "damage": damage_json(&damage),
    });
    output.answer(text, json)?;
    if damage.is_empty() {
        return Ok(Exit::Passed);
    }
    say(format_args!("ssdrig: the backup {} is damaged", file.display()));
    Ok(Exit::BadUsage)
}

/// A line that has `names` between two texts, or nothing if there are none.
fn named(before: &str, names: &[String], after: &str) -> String {
    if names.is_empty() {
        return String::new();
    }
    let mut list = names[..names.len().min(MAX_NAMED)].join(", ");
    if names.len() > MAX_NAMED {
        list += &format!(", and {} more that --json lists", names.len() - MAX_NAMED);
    }
    format!("{before} {}.{after}\n", printable(&list))
}

pub async fn prune(Prune { older_than, lab }: Prune, output: Output) -> Result<Exit, Failure> {
    let request = v1::PruneRunsRequest { older_than_ns: ns(older_than) };
    let runs =
        Client::of(&lab).await?.connection.lab().prune_runs(request).await?.into_inner().runs;
    let before = local_time(SystemTime::now() - older_than);
    output.answer(
        format!("Deleted {} that ended before {before}.\n", counted(runs as usize, "run")),
        json!({"runs": runs}),
    )
}

pub async fn check_or_repair(
    Remote { command, lab }: Remote<Store>,
    output: Output,
) -> Result<Exit, Failure> {
    let (home, repairs) = (inputs::home()?, matches!(command, Store::Repair));
    let coordinator = inputs::coordinator(&home, &lab, None)?;
    let purpose = if repairs { Purpose::Repair } else { Purpose::Command };
    let client = Client::open(&home, &coordinator, purpose).await?;
    let inspect_home = |keep_in: Option<&String>| match coordinator {
        Whereabouts::Home(_) => {
            ssdrig_agent::inspect_home(&home, keep_in.map(Path::new)).map_err(Failure::rig)
        }
        Whereabouts::Given(_) => Ok(Vec::new()),
    };
    let (runs, found, kept_in) = if repairs {
        let request =
            v1::RepairStoreRequest { spools: inspect_home(None)?.iter().map(Into::into).collect() };
        let answer = client.connection.lab().repair_store(request).await?.into_inner();
        (answer.runs, answer.damage, Some(answer.kept_in))
    } else {
        let answer =
            client.connection.lab().check_store(v1::CheckStoreRequest {}).await?.into_inner();
        (answer.runs, answer.damage, None)
    };
    drop(client);
    let mut damage = Vec::from_iter(found.into_iter().map(Damage::from));
    damage.extend(inspect_home(kept_in.as_ref())?);

    let all = counted(runs as usize, "run");
    let conclusion = match &kept_in {
        _ if damage.is_empty() => format!("The store is sound. It has {all}."),
        Some(folder) => {
            format!("The store is repaired, and has {all}. The damaged files are kept in {folder}.")
        }
        None => format!(
            "The store has {all}, and is damaged. To save all that is sound: ssdrig store repair"
        ),
    };
    let mut damaged_runs = Vec::from_iter(damage.iter().filter_map(|it| it.run));
    damaged_runs.sort_unstable();
    damaged_runs.dedup();
    let json = json!({
        "runs": runs,
        "sound": damage.is_empty(),
        "damaged_runs": damaged_runs.iter().map(ToString::to_string).collect::<Value>(),
        "damage": damage_json(&damage),
        "kept_in": kept_in.as_ref().filter(|_| !damage.is_empty()),
    });
    output.answer(format!("{}{}\n", lines(&damage), printable(&conclusion)), json)?;
    Ok(if damage.is_empty() || repairs { Exit::Passed } else { Exit::RigFailed })
}

fn lines(damage: &[Damage]) -> String {
    damage.iter().map(|damage| format!("{}\n", printable(&damage.to_string()))).collect()
}

fn damage_json(damage: &[Damage]) -> Value {
    damage
        .iter()
        .map(|it| json!({"run": it.run.map(|id| id.to_string()), "what": it.what}))
        .collect()
}
