//! The `store` benchmark: restarts and commands on a store that has very many runs.
//!
//! The runs are copies of one simulated run, which has 7 steps of 100 samples each.

use std::time::Instant;

use ssdrig_coordinator::store::{OpenedFor, Store};
use ssdrig_model::event::{Entry, Event};
use ssdrig_model::header::Header;
use ssdrig_model::ids::{RunId, RunKey};
use ssdrig_model::run::Run;
use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{Home, Process, home};

use crate::meters::{peak_mib, time_dashboard_pages};

/// How many times each command is run, to find its median time.
const TIMINGS_PER_COMMAND: u64 = 21;

/// Opens the store of `home` in this process. No other process can use the store meanwhile.
pub fn open_store(home: &Home) -> Store {
    Store::try_open(&home.path("state"), OpenedFor::Command).unwrap().unwrap()
}

/// Returns the header of run 1, and rebuilds the events that its agent sent. The run must have one
/// drive.
pub fn read_first_run(store: &Store) -> (Header, Vec<Entry>) {
    let Run { header, parts, step_results: cells, health_readings: readings, .. } =
        store.run(RunId(1)).unwrap().unwrap();
    let mut events = vec![Event::Placed(parts[0].drives.clone())];
    for reading in readings {
        events.push(Event::HealthRead(reading.into()));
    }

    let mut samples = store.samples(RunId(1)).unwrap().0.map(Result::unwrap).peekable();
    for (row_id, result) in cells {
        events.push(Event::StepStarted(row_id));
        while let Some((_, sample)) = samples.next_if(|(sample_cell, _)| *sample_cell == row_id) {
            events.push(Event::Sampled(row_id, sample));
        }
        if let Some(result) = result {
            events.push(Event::StepEnded(row_id, result));
        }
    }

    if let Some(ending) = &parts[0].ending {
        events.push(Event::Ended(ending.clone()));
    }
    (header, events.into_iter().map(|event| Entry { part: 0, event }).collect())
}

/// Stores another copy of a run. Each copy needs a different `copy_number`, which becomes its key.
fn import_copy(store: &Store, header: &Header, entries: &[Entry], copy_number: u64) {
    let key = RunKey(u128::from(copy_number).to_le_bytes());
    let mut import = store.begin_import(Header { key, ..header.clone() }).unwrap();
    for entry in entries {
        import.add(entry).unwrap();
    }
    import.finish(None).unwrap();
}

/// Runs the binary several times, and returns the median time from its start to its exit.
/// `arguments` is given the number of each timing, counting from 1.
fn median_command_ms(home: &Home, arguments: impl Fn(u64) -> String) -> f64 {
    let mut times_ms = Vec::new();
    for number in 1..=TIMINGS_PER_COMMAND {
        let began = Instant::now();
        assert!(home.command(&arguments(number)).output().unwrap().status.success());
        times_ms.push(began.elapsed().as_secs_f64() * 1e3);
    }
    times_ms.sort_by(f64::total_cmp);
    times_ms[times_ms.len() / 2]
}

/// Starts a coordinator. Returns it, and the seconds that it took to be ready.
fn time_coordinator_start(home: &Home) -> (Process, f64) {
    let began = Instant::now();
    let (coordinator, _) = home.start_coordinator_with_dashboard();
    (coordinator, began.elapsed().as_secs_f64())
}

/// Prints one row for a store that has a tenth of `max_runs`, and one for a store that has all.
pub fn measure(max_runs: u64) {
    let home = home!();
    home.write_plan(
        &["do = 'random-write', queue_depth = 32, duration = '100s', bytes = '1TB'"; 7],
    );
    home.run("run plan.toml --sim textbook", 0);
    let (header, entries) = read_first_run(&open_store(&home));
    let samples_per_run =
        entries.iter().filter(|entry| matches!(entry.event, Event::Sampled(..))).count() as u64;

    println!(
        "| runs | restart, s | after a kill, s | list, ms | search, ms | report, ms | peak MiB \
         | bytes a sample | pages |"
    );
    println!("|{}", "---:|".repeat(9));

    let mut stored_runs = 1;
    for runs in [max_runs / 10, max_runs] {
        let store = open_store(&home);
        for copy_number in stored_runs..runs {
            import_copy(&store, &header, &entries, copy_number);
        }
        drop(store);
        stored_runs = runs;

        print_row(&home, runs, samples_per_run);
    }
}

fn print_row(home: &Home, runs: u64, samples_per_run: u64) {
    let store_bytes = disk_bytes(&home.path("state/store"));
    let bytes_per_sample = store_bytes as f64 / (runs * samples_per_run) as f64;

    let (coordinator, restart_s) = time_coordinator_start(home);
    let list_ms = median_command_ms(home, |_| "runs".into());
    // A search by drive that finds nothing is the slowest, because it reads the most.
    let search_ms = median_command_ms(home, |_| "runs --on drive=absent".into());
    // The runs that are reported are spread evenly over the store.
    let report_ms =
        median_command_ms(home, |number| format!("report {}", number * runs / TIMINGS_PER_COMMAND));
    let mib = peak_mib(&coordinator);
    let drive = &home.json("report 1")["drives"][0];
    let [host, name] = ["host", "drive"].map(|key| drive[key].as_str().unwrap());
    let drive_page = format!("/drive?address={host}/{name}");
    let pages = time_dashboard_pages(
        home,
        &[
            "/",
            "/runs",
            "/runs/77",
            &drive_page,
            "/compare?run=1&run=77",
            "/runs?plan=absent",
            "/runs?model=absent",
            "/search?words=absent",
        ],
    );

    // Dropping the coordinator kills it, so the next one has to rebuild sled from the log.
    drop(coordinator);
    let (coordinator, recovery_s) = time_coordinator_start(home);
    drop(coordinator);

    println!(
        "| {runs} | {restart_s:.2} | {recovery_s:.2} | {list_ms:.0} | {search_ms:.0} \
         | {report_ms:.0} | {mib} | {bytes_per_sample:.0} | {pages} |"
    );
}
