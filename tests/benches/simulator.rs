//! The simulator's speed and memory, through the whole path of the binary: from its start to its
//! stored result. Each figure is the median of several runs.

use std::fs::File;
use std::io::{BufWriter, Write};

use serde_json::Value;
use ssdrig_tests::{Home, home, list};

const RUNS: usize = 3;

struct Cost {
    requests: f64,
    cpu_seconds: f64,
    peak_mib: f64,
}

fn measure(home: &Home, arguments: &str) -> Cost {
    let once = |_| {
        let used = home.usage(&mut home.command(&format!("{arguments} --seed 1 --json")));
        let report: Value = serde_json::from_str(&used.stdout).unwrap();
        let writes = list(&report["results"]).iter().filter_map(|row| row["write"]["ios"].as_f64());
        Cost {
            requests: writes.sum(),
            cpu_seconds: used.cpu_seconds,
            peak_mib: used.peak_bytes as f64 / f64::from(1 << 20),
        }
    };
    let mut costs: Vec<_> = (0..RUNS).map(once).collect();
    costs.sort_by(|a, b| a.cpu_seconds.total_cmp(&b.cpu_seconds));
    costs.swap_remove(RUNS / 2)
}

fn write_trace(home: &Home, name: &str, requests: u64) {
    let mut file = BufWriter::new(File::create(home.path(name)).unwrap());
    (0..requests)
        .try_for_each(|index| writeln!(file, "{} 0 {} 8 0", index * 50_000, index % 1_000_000 * 8))
        .and_then(|()| file.flush())
        .unwrap();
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
    home.plan(&["do = 'replay', trace = 'short.trace', timing = 'no-idle'"]);
    let replay = |trace| format!("run plan.toml --sim textbook --set replay.trace={trace}");
    let cases = [
        ("`textbook`: a fill, and 10 min of 4 KiB random writes", wear("10min")),
        ("the same for 100 min", wear("100min")),
        ("`torture` on `electra-max-960`", "run torture --sim electra-max-960".to_owned()),
        ("`torture` on `vertex3-120`", "run torture --sim vertex3-120".to_owned()),
        ("`textbook`: a text trace of 4 KiB writes, read and replayed", replay("short.trace")),
        ("the same, ten times as long", replay("long.trace")),
    ];
    println!(
        "| run | million requests | CPU seconds | million requests per CPU second | peak MiB |"
    );
    println!("|---|---:|---:|---:|---:|");
    for (name, arguments) in cases {
        let Cost { requests, cpu_seconds, peak_mib } = measure(&home, &arguments);
        let millions = requests / 1e6;
        println!(
            "| {name} | {millions:.1} | {cpu_seconds:.2} | {:.2} | {peak_mib:.0} |",
            millions / cpu_seconds
        );
    }
}
