//! What it takes to repeat a run: its drives and hosts, its plan, its seed and the version.

use std::collections::BTreeSet;

use ssdrig_model::drive::Drive;
use ssdrig_model::run::Run;
use ssdrig_model::units::rough_size;

use crate::document::{Code, Section};
use crate::words::{self, timestamp};

pub(super) fn sections(run: &Run) -> Vec<Section> {
    let header = &run.header;
    let time = |time| timestamp(time).strftime("%Y-%m-%d %H:%M:%S UTC").to_string();
    let facts = [
        Some(time(header.submitted)),
        run.ended().map(time),
        header.terms.submitter.clone(),
        Some(header.seed.to_string()),
        Some(header.version.clone()),
        (header.source.shorten > 1).then(|| header.source.shorten.to_string()),
    ];
    let facts = Section::new(
        "The run",
        &["submitted", "ended", "by", "seed", "version of ssdrig", "shortened by"],
        vec![facts.map(Option::unwrap_or_default).into()],
    );
    [drives(run.drives()), facts].into_iter().filter(|it| !it.rows.is_empty()).collect()
}

pub(crate) fn drives<'a>(drives: impl Iterator<Item = &'a Drive>) -> Section {
    let row = |drive: &Drive| {
        let Drive { model, serial, firmware, bus, machine, .. } = drive;
        let machine = &machine.clone().filter(|it| it != model);
        let known = [serial, firmware, bus, machine].map(|it| it.clone().unwrap_or_default());
        [words::drive(Some(drive)), model.clone(), rough_size(drive.capacity_bytes)]
            .into_iter()
            .chain(known)
            .chain([
                words::labels(drive),
                drive.setup.as_ref().map(words::setup).unwrap_or_default(),
            ])
            .collect()
    };
    Section::new(
        "Drives",
        &["drive", "model", ">size", "serial", "firmware", "bus", "machine", "labels", "set-up"],
        drives.map(row).collect(),
    )
}

/// A sentence, if any of its drives is of a model that the reader does not have.
pub(super) fn model_files(run: &Run) -> Option<String> {
    let files = run
        .drives()
        .filter(|it| it.is_simulated())
        .filter_map(|it| it.machine.as_deref())
        .filter(|it| it.ends_with(".toml"));
    let files = Vec::from_iter(BTreeSet::from_iter(files));
    (!files.is_empty()).then(|| {
        format!("Simulated from a file, and not from a built-in model: {}", files.join(", "))
    })
}

pub(super) fn listings(run: &Run) -> Vec<Code> {
    let (header, source) = (&run.header, &run.header.source);
    let mut drives = Vec::from_iter(run.drives());
    let mut words = vec!["ssdrig run plan.toml".to_owned()];
    let mut add = |flag: &str, value: &str| {
        words.push(format!("--{flag} {}", shlex::try_quote(value).unwrap_or_default()))
    };
    // The bays of a simulated rig have links with one stem, and one `--sim` names them all.
    drives.dedup_by(|a, b| {
        a.is_simulated() && a.host == b.host && a.link.split('.').next() == b.link.split('.').next()
    });
    for drive in drives {
        match drive.machine.as_ref().filter(|_| drive.is_simulated()) {
            Some(model) => add("sim", model),
            None => add("drive", &drive.name),
        }
    }
    add("seed", &header.seed.to_string());
    source.sets.iter().for_each(|set| add("set", set));
    if source.shorten > 1 {
        add("shorten", &source.shorten.to_string());
    }
    let rerun = header
        .terms
        .submitter
        .as_ref()
        .map(|_| format!("\nssdrig rerun {}    # in its lab", header.id));
    let (title, text) = ("To repeat it", words.join(" ") + &rerun.unwrap_or_default());
    vec![
        Code { title: title.to_owned(), text },
        Code { title: "plan.toml".to_owned(), text: source.text.clone() },
    ]
}
