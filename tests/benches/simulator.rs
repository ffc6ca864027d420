//! Measures the simulator's speed and memory, and prints its table for `docs/benchmarks.md`.
//!
//! Each case runs the whole binary, from its start to its stored result. Each line of the table is
//! the run with the median CPU time.

use std::fs::File;
use std::io::{BufWriter, Write};

use serde_json::Value;
use ssdrig_tests::{Home, home, list};

const RUNS_PER_CASE: usize = 3;

/// The work that one run of the binary did, and the resources that it used.
struct RunCost {
    write_requests: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

fn measure_once(home: &Home, arguments: &str) -> RunCost {
    let usage = home.measure_usage(&mut home.command(&format!("{arguments} --seed 1 --json")));
    let report: Value = serde_json::from_str(&usage.stdout).unwrap();
    let rows = list(&report["results"]);
    RunCost {
        write_requests: rows.iter().filter_map(|row| row["write"]["ios"].as_f64()).sum(),
        cpu_seconds: usage.cpu_seconds,
        peak_mib: usage.peak_bytes as f64 / f64::from(1 << 20),
    }
}

/// Runs the binary several times with `arguments`, and returns the run with the median CPU time.
fn measure_median(home: &Home, arguments: &str) -> RunCost {
    let mut costs: Vec<_> = (0..RUNS_PER_CASE).map(|_| measure_once(home, arguments)).collect();
    costs.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
    costs.swap_remove(RUNS_PER_CASE / 2)
}

/// Writes a text trace of sequential 4 KiB writes, which wrap round after a million blocks.
fn write_trace(home: &Home, name: &str, requests: u64) {
    let mut file = BufWriter::new(File::create(home.path(name)).unwrap());
    for index in 0..requests {
        let time_ns = index * 50_000;
        let sector = index % 1_000_000 * 8;
        // The columns are the time, the device, the first sector, the sectors, and 0 for a write.
        writeln!(file, "{time_ns} 0 {sector} 8 0").unwrap();
    }
    file.flush().unwrap();
}

fn main() {
    let home = home!();
    home.write(
        "wear.toml",
        "step = [{ do = 'fill' }, { do = 'random-write', queue_depth = 32, duration = '1s' }]",
    );
    let wear =
        |duration| format!("run wear.toml --sim textbook --set random-write.duration={duration}");

    write_trace(&home, "short.trace", 5_000_000);
    write_trace(&home, "long.trace", 50_000_000);
    home.write_plan(&["do = 'replay', trace = 'short.trace', timing = 'no-idle'"]);
    let replay = |trace| format!("run plan.toml --sim textbook --set replay.trace={trace}");

    let cases = [
        ("`textbook`: a fill, and 10 min of 4 KiB random writes", wear("10min")),
        ("`textbook`: a fill, and 100 min of 4 KiB random writes", wear("100min")),
        ("`torture` on `electra-max-960`", "run torture --sim electra-max-960".to_owned()),
        ("`torture` on `vertex3-120`", "run torture --sim vertex3-120".to_owned()),
        ("`textbook`: a text trace of 4 KiB writes, read and replayed", replay("short.trace")),
        ("`textbook`: a trace ten times as long, read and replayed", replay("long.trace")),
    ];
    println!(
        "| run | million requests | CPU seconds | million requests per CPU second | peak MiB |"
    );
    println!("|---|---:|---:|---:|---:|");
    for (name, arguments) in cases {
        let RunCost { write_requests, cpu_seconds, peak_mib } = measure_median(&home, &arguments);
        let millions = write_requests / 1e6;
        let per_second = millions / cpu_seconds;
        println!("| {name} | {millions:.1} | {cpu_seconds:.2} | {per_second:.2} | {peak_mib:.0} |");
    }
}
