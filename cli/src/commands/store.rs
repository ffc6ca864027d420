//! `baseline`, `backup`, `restore` and `prune`: the care of the store, with a coordinator or without.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;
use std::time::SystemTime;

use serde_json::json;
use ssdrig_coordinator::store::{self, Restored};
use ssdrig_model::text::{counted, printable};
use ssdrig_model::units::rough_size;
use ssdrig_proto::{ns, v1};
use ssdrig_report::lists::Listing;
use ssdrig_report::words::{local_time, standing};
use tempfile::NamedTempFile;

use crate::archive::{Archive, Keeper};
use crate::args::{Backup, Baseline, Prune, Remote, Restore};
use crate::exit::{Exit, Failure};
use crate::inputs;
use crate::output::{Output, say};

/// Who the audit log says it was, when there is no coordinator to show a token to.
const LOCAL_USER: &str = "local";

pub async fn baseline(
    Remote { command, lab }: Remote<Baseline>,
    output: Output,
) -> Result<Exit, Failure> {
    let archive = Archive::of(&lab).await?;
    let (name, run) = match command {
        Baseline::Pin { name, run } => (name, Some(run)),
        Baseline::Unpin { name } => (name, None),
        Baseline::List => {
            let item = |v1::Baseline { name, run }| {
                (vec![name.clone(), run.to_string()], json!({"name": name, "run": run.to_string()}))
            };
            let if_empty = "No baselines yet. Pin one with: ssdrig baseline pin NAME RUN";
            return output.list(Listing::new(
                "baselines",
                &["baseline", ">run"],
                archive.baselines().await?.into_iter().map(item),
                if_empty,
            ));
        }
    };
    let old = archive
        .baselines()
        .await?
        .into_iter()
        .find(|it| it.name == name && Some(it.run) != run.map(|it| it.0));
    match &archive.keeper {
        Keeper::Store(store) => store.pin(LOCAL_USER, &name, run)?,
        Keeper::Coordinator(it) => {
            _ = it
                .runs()
                .pin_baseline(v1::PinBaselineRequest {
                    name: name.clone(),
                    run: run.map(|it| it.0),
                })
                .await?
        }
    }
    let text = match run {
        Some(id) => {
            let run = archive.run(id).await?;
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

/// The file is private, and appears only once it is whole.
pub async fn backup(Backup { file, lab }: Backup, output: Output) -> Result<Exit, Failure> {
    let cannot =
        |error: io::Error| Failure::rig(format!("cannot write {}: {error}", file.display()));
    if file
        .symlink_metadata()
        .is_ok_and(|it| !it.is_file() || !File::open(&file).is_ok_and(store::is_backup))
    {
        return Err(Failure::new(
            Exit::Refused,
            format!("{} exists, and is not a backup", file.display()),
        ));
    }
    let folder = file.parent().filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
    let mut draft = NamedTempFile::new_in(folder).map_err(cannot)?;
    match &Archive::of(&lab).await?.keeper {
        // Another user's home, most likely. Its backup would replace the lab's.
        Keeper::Store(store) if store.is_empty() => {
            return Err(Failure::usage(format!(
                "{} has nothing to back up; run this as the lab's user, or set SSDRIG_HOME",
                inputs::home()?.display()
            )));
        }
        Keeper::Store(store) => {
            say(format_args!(
                "No coordinator is up, so this is the store in {}.",
                inputs::home()?.display()
            ));
            store.back_up(|chunk| draft.write_all(chunk))?
        }
        Keeper::Coordinator(connection) => {
            let mut chunks =
                connection.lab().take_backup(v1::TakeBackupRequest {}).await?.into_inner();
            while let Some(message) = chunks.message().await? {
                draft.write_all(&message.chunk).map_err(cannot)?;
            }
        }
    }
    let bytes = draft.as_file().metadata().map_err(cannot)?.len();
    // As when a lab has lost its home, and its nightly backup goes on.
    if file.metadata().is_ok_and(|old| old.len() > 2 * bytes) {
        let why = format!(
            "{} is over twice the size of this backup, and is kept; remove it, or choose another name",
            file.display()
        );
        return Err(Failure::new(Exit::Refused, why));
    }
    draft.as_file().sync_all().and_then(|()| Ok(draft.persist(&file)?)).map_err(cannot)?;
    File::open(folder).and_then(|it| it.sync_all()).map_err(cannot)?;
    output.answer(
        format!(
            "The backup has {}. To try it: ssdrig restore {file:?} --check\n",
            rough_size(bytes)
        ),
        json!({"bytes": bytes}),
    )
}

pub fn restore(Restore { file, check }: Restore, output: Output) -> Result<Exit, Failure> {
    let backup = File::open(&file)
        .map_err(|error| Failure::usage(format!("cannot read {}: {error}", file.display())))?;
    let Restored { runs, open_runs } =
        store::restore(BufReader::new(backup), &inputs::home()?, !check)?;
    let open = if open_runs > 0 {
        format!(" {open_runs} had not ended, and will go on under a coordinator.")
    } else {
        String::new()
    };
    let text = format!(
        "The backup is sound, and {}. It has {}.{open}\n",
        if check { "nothing was kept" } else { "is restored" },
        counted(runs as usize, "run")
    );
    if !check {
        say("Tokens and campaigns are as they were at the backup: check `ssdrig token list` \
             and `ssdrig campaign list`. Copy lab.toml yourself.");
    }
    output.answer(text, json!({"runs": runs, "open_runs": open_runs, "restored": !check}))
}

pub async fn prune(Prune { older_than, lab }: Prune, output: Output) -> Result<Exit, Failure> {
    let runs = match &Archive::of(&lab).await?.keeper {
        Keeper::Store(store) => store.prune(LOCAL_USER, SystemTime::now() - older_than)?,
        Keeper::Coordinator(it) => {
            it.lab()
                .prune_runs(v1::PruneRunsRequest { older_than_ns: ns(older_than) })
                .await?
                .into_inner()
                .runs
        }
    };
    output.answer(
        format!(
            "Deleted {} that ended before {}.\n",
            counted(runs as usize, "run"),
            local_time(SystemTime::now() - older_than)
        ),
        json!({"runs": runs}),
    )
}
