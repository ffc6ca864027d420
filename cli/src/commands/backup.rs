//! `backup` copies the store (the database of results) to a file, with or without a coordinator.
//! `restore` makes a store from such a file.

use std::fs::File;
use std::path::Path;

use serde_json::json;
use ssdrig_coordinator::store::{self, BackupFile, RestoreReport, SavedBackup};
use ssdrig_model::text::{counted, printable};
use ssdrig_model::units::rough_size;
use ssdrig_proto::v1;
use ssdrig_report::display::{local_time, timestamp};

use super::store::{damage_json, damage_lines};
use crate::args::{BackupArgs, RestoreArgs};
use crate::client::Client;
use crate::exit::{Exit, Failure};
use crate::output::Output;
use crate::{inputs, stderr};

/// A list in the text of `restore` has at most this many names. The JSON has them all.
const MAX_LISTED_NAMES: usize = 20;

pub async fn backup(args: BackupArgs, output: Output) -> Result<Exit, Failure> {
    let mut draft = BackupFile::create(&args.file)?;
    let client = Client::for_lab(&args.lab).await?;
    let request = v1::TakeBackupRequest { accepts_damage: true };
    let mut chunks = client.connection.lab().take_backup(request).await?.into_inner();
    while let Some(message) = chunks.message().await? {
        draft.write(&message.chunk)?;
    }
    if !client.has_coordinator {
        stderr::line(format_args!(
            "No coordinator is running, so this is a backup of the store in {}.",
            inputs::home()?.display()
        ));
    }
    drop(client);
    let saved = draft.finish()?;

    let is_intact = saved.damage.is_empty();
    if !is_intact {
        stderr::warn("the store is damaged, so this backup is incomplete");
    }
    let json = json!({
        "bytes": saved.bytes,
        "file": saved.path.to_string_lossy(),
        "damage": damage_json(&saved.damage),
    });
    output.print(describe_backup(&saved, &args.file), json)?;
    Ok(if is_intact { Exit::Passed } else { Exit::RigFailed })
}

fn describe_backup(saved: &SavedBackup, requested_path: &Path) -> String {
    // Debug formatting quotes a path, which lets the user paste one that has spaces.
    let SavedBackup { path, bytes, damage } = saved;
    if damage.is_empty() {
        let size = rough_size(*bytes);
        return format!("The backup is {size}. To check it: ssdrig restore {path:?} --check\n");
    }
    let mut text = damage_lines(damage);
    text += &format!("The store is damaged. Everything that is intact is in {path:?}");
    if path != requested_path {
        text += &format!(", and {requested_path:?} is not replaced");
    }
    text += ". Keep your earlier backups, which may have what is lost, and then run: \
             ssdrig store repair\n";
    text
}

pub fn restore(args: RestoreArgs, output: Output) -> Result<Exit, Failure> {
    let file = &args.file;
    // This trial open gives a missing or unreadable file the exit status for bad usage. It is
    // skipped for a path that is not a regular file, because opening a pipe could block, or consume
    // its data.
    if !file.exists() || file.is_file() {
        File::open(file)
            .map_err(|error| Failure::usage(format!("cannot read {}: {error}", file.display())))?;
    }
    let should_restore = !args.check;
    let restored = store::restore(file, &inputs::home()?, should_restore)?;

    let unfinished_runs: Vec<String> = restored.open_runs.iter().map(ToString::to_string).collect();
    let mut text = describe_outcome(&restored, &args);
    text += &describe_files(&restored.files);
    text += &describe_stale_state(&restored, &unfinished_runs);
    let json = json!({
        "runs": restored.runs,
        "open_runs": unfinished_runs.len(),
        "restored": should_restore,
        "taken": restored.taken.map(|time| timestamp(time).to_string()),
        "files": restored.files,
        "may_be_stale": {
            "tokens": restored.tokens,
            "campaigns": restored.active_campaigns,
            "runs": unfinished_runs,
        },
        "damage": damage_json(&restored.damage),
    });
    output.print(text, json)?;

    if restored.damage.is_empty() {
        return Ok(Exit::Passed);
    }
    stderr::warn(format_args!("the backup {} is damaged", file.display()));
    Ok(Exit::BadUsage)
}

fn describe_outcome(restored: &RestoreReport, args: &RestoreArgs) -> String {
    let runs = counted(restored.runs as usize, "run");
    let is_intact = restored.damage.is_empty();
    let conclusion = if is_intact && args.check {
        format!("The backup is intact. It has {runs}. This was a check, so nothing was restored.")
    } else if is_intact {
        format!("The backup is intact, and is restored. It has {runs}.")
    } else if args.check {
        format!("A restore would save {runs}. This was a check, so nothing was restored.")
    } else {
        format!("Everything that is intact is restored: {runs}.")
    };
    format!("{}{conclusion}\n", damage_lines(&restored.damage))
}

/// Names the backup's configuration files, and counts its traces, whose names are only hashes.
fn describe_files(files: &[String]) -> String {
    let (traces, config_files): (Vec<_>, Vec<_>) =
        files.iter().cloned().partition(|path| path.starts_with("traces/"));
    let mut text = String::new();
    if !config_files.is_empty() {
        text += &format!("It also has {}.\n", list_names(&config_files));
    }
    if !traces.is_empty() {
        text += &format!("It has {}.\n", counted(traces.len(), "trace"));
    }
    text
}

/// Lists what a restore makes active again, although it may have been revoked, paused or cancelled
/// since the backup was taken.
fn describe_stale_state(restored: &RestoreReport, unfinished_runs: &[String]) -> String {
    let mut lines = String::new();
    if !restored.tokens.is_empty() {
        lines += &format!(
            "  These tokens work: {}. To revoke one: ssdrig token revoke NAME\n",
            list_names(&restored.tokens)
        );
    }
    if !restored.active_campaigns.is_empty() {
        lines += &format!(
            "  These campaigns will run: {}. To pause one: ssdrig campaign pause NAME\n",
            list_names(&restored.active_campaigns)
        );
    }
    if !unfinished_runs.is_empty() {
        lines += &format!(
            "  These runs had not ended, and go on: {}. To stop one: ssdrig cancel RUN\n",
            list_names(unfinished_runs)
        );
        lines += "Those runs may erase their drives as soon as the agents connect. To cancel any \
                  before that, stop\nany agent on this machine, and first start the coordinator \
                  with --listen 127.0.0.1:0\n";
    }
    if lines.is_empty() {
        return lines;
    }
    let taken = match restored.taken {
        Some(time) => local_time(time),
        None => "the time of the backup".to_owned(),
    };
    format!(
        "A restored lab is as it was at {taken}, so check what may have changed since.\n{lines}"
    )
}

fn list_names(names: &[String]) -> String {
    let mut list = names[..names.len().min(MAX_LISTED_NAMES)].join(", ");
    if names.len() > MAX_LISTED_NAMES {
        list += &format!(", and {} more that --json lists", names.len() - MAX_LISTED_NAMES);
    }
    printable(&list).into_owned()
}
