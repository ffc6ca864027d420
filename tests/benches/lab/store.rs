//! A store with many copies of a real run, of 7 steps of 100 samples each.

use std::time::Instant;

use ssdrig_coordinator::store::Store;
use ssdrig_model::event::{Entry, Event};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::run::{Header, Run};
use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{Home, home};

fn entries(run: &Run) -> Vec<Entry> {
    let mut events = vec![Event::Placed(run.parts[0].drives.clone())];
    events.extend(run.checkups.iter().map(|it| Event::Examined(it.clone().into())));
    for (cell, record) in &run.cells {
        events.push(Event::StepStarted(*cell));
        events.extend(record.samples.iter().map(|sample| Event::Sampled(*cell, *sample)));
        events.extend(record.result.clone().map(|result| Event::StepEnded(*cell, result.into())));
    }
    events
        .into_iter()
        .chain(run.parts[0].ending.clone().map(Event::Ended))
        .map(|event| Entry { part: 0, event })
        .collect()
}

/// Of several runs of the binary, each with the arguments for its number.
fn median_ms(home: &Home, arguments: impl Fn(u64) -> String) -> f64 {
    let time = |number| {
        let began = Instant::now();
        assert!(home.command(&arguments(number)).output().unwrap().status.success());
        began.elapsed().as_secs_f64() * 1e3
    };
    let mut all: Vec<_> = (1..=21).map(time).collect();
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

pub fn measure(most: u64) {
    let home = home!();
    let open = || Store::try_open(&home.path("state")).unwrap().unwrap();
    home.plan(&["do = 'random-write', queue_depth = 32, duration = '100s', bytes = '1TB'"; 7]);
    home.run("run plan.toml --sim textbook", 0);
    let run = open().sampled_run(RunId(1), u32::MAX).unwrap().unwrap();
    let entries = entries(&run);
    let samples = run.cells.values().map(|it| it.samples.len() as u64).sum::<u64>();
    let mut stored = 1;
    println!(
        "| runs | restart, s | list, ms | report, ms | peak MiB | bytes a sample | pages |\n|{}",
        "---:|".repeat(7)
    );
    for runs in [most / 10, most] {
        let store = open();
        for number in std::mem::replace(&mut stored, runs)..runs {
            store
                .import(
                    Header { key: RunKey(u128::from(number).to_le_bytes()), ..run.header.clone() },
                    entries.clone(),
                )
                .unwrap();
        }
        drop(store);
        let began = Instant::now();
        let coordinator = home.coordinator_with_dashboard().0;
        let restart = began.elapsed().as_secs_f64();
        let list = median_ms(&home, |_| "runs".into());
        let report = median_ms(&home, |number| format!("report {}", number * runs / 21));
        let mib = crate::fleet::peak_mib(&coordinator);
        let per_sample = disk_bytes(&home.path("state/store")) as f64 / (runs * samples) as f64;
        println!(
            "| {runs} | {restart:.2} | {list:.0} | {report:.0} | {mib} | {per_sample:.0} | {} |",
            crate::pages(&home, &["/", "/runs", "/runs?plan=absent", "/runs/77"])
        );
    }
}
