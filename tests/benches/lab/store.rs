//! A store with many copies of a real run, of 7 steps of 100 samples each.

use std::time::Instant;

use ssdrig_coordinator::store::{Purpose, Store};
use ssdrig_model::event::{Entry, Event};
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::run::{Header, Run};
use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{Home, home};

pub fn open(home: &Home) -> Store {
    Store::try_open(&home.path("state"), Purpose::Command).unwrap().unwrap()
}

/// The header and the events of run 1, which has one drive.
pub fn first_run(store: &Store) -> (Header, Vec<Entry>) {
    let Run { header, parts, cells, checkups, .. } = store.run(RunId(1)).unwrap().unwrap();
    let mut events = vec![Event::Placed(parts[0].drives.clone())];
    events.extend(checkups.into_iter().map(|it| Event::Examined(it.into())));
    let mut samples = store.samples(RunId(1)).unwrap().0.map(Result::unwrap).peekable();
    for (cell, result) in cells {
        events.push(Event::StepStarted(cell));
        while let Some((_, sample)) = samples.next_if(|(of, _)| *of == cell) {
            events.push(Event::Sampled(cell, sample));
        }
        events.extend(result.map(|result| Event::StepEnded(cell, result)));
    }
    events.extend(parts[0].ending.clone().map(Event::Ended));
    (header, events.into_iter().map(|event| Entry { part: 0, event }).collect())
}

pub fn import(store: &Store, header: Header, entries: impl IntoIterator<Item = Entry>) -> RunId {
    let mut import = store.begin_import(header).unwrap();
    entries.into_iter().for_each(|entry| import.add(&entry).unwrap());
    import.finish(None).unwrap()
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
    home.plan(&["do = 'random-write', queue_depth = 32, duration = '100s', bytes = '1TB'"; 7]);
    home.run("run plan.toml --sim textbook", 0);
    let (header, entries) = first_run(&open(&home));
    let samples = entries.iter().filter(|it| matches!(it.event, Event::Sampled(..))).count() as u64;
    let mut stored = 1;
    println!(
        "| runs | restart, s | after a kill, s | list, ms | report, ms | peak MiB | bytes a sample | pages |\n|{}",
        "---:|".repeat(8)
    );
    for runs in [most / 10, most] {
        let store = open(&home);
        for number in std::mem::replace(&mut stored, runs)..runs {
            let key = RunKey(u128::from(number).to_le_bytes());
            import(&store, Header { key, ..header.clone() }, entries.iter().cloned());
        }
        drop(store);
        let per_sample = disk_bytes(&home.path("state/store")) as f64 / (runs * samples) as f64;
        let start = || {
            let began = Instant::now();
            (home.coordinator_with_dashboard().0, began.elapsed().as_secs_f64())
        };
        let (coordinator, restart) = start();
        let list = median_ms(&home, |_| "runs".into());
        let report = median_ms(&home, |number| format!("report {}", number * runs / 21));
        let mib = crate::fleet::peak_mib(&coordinator);
        let pages = crate::pages(&home, &["/", "/runs", "/runs?plan=absent", "/runs/77"]);
        drop(coordinator);
        let (_, recovery) = start();
        println!(
            "| {runs} | {restart:.2} | {recovery:.2} | {list:.0} | {report:.0} | {mib} | {per_sample:.0} | {pages} |"
        );
    }
}
