//! Measures how well twins predict, and prints the tables of `docs/accuracy.md`.
//!
//! Name the parts to run, or none for all: `real`, `micron`, `round-trip` and `scale`. The part
//! `real` needs `SSDRIG_MEASUREMENTS`, which is a folder with a measurements file for each real
//! drive.

mod real_drives;
mod round_trip;

use std::time::Instant;

use serde_json::Value;
use ssdrig_tests::{Home, home, list, number, row};

/// The Micron 7450 MAX 800 GB under steady 4 KiB random writes, from the data of "SSD-iq" (Haas and
/// others, VLDB 2025): the span in GiB, the IOPS and the write amplification.
const MICRON_SPANS: [(u32, u32, f64); 6] = [
    (372, 315_000, 1.10),
    (447, 281_000, 1.19),
    (521, 255_000, 1.27),
    (596, 224_000, 1.42),
    (670, 194_000, 1.59),
    (745, 160_000, 1.89),
];

/// Runs `twin fit` with these arguments, and returns how many seconds it took.
fn timed_fit(home: &Home, arguments: &str) -> f64 {
    let start = Instant::now();
    home.measure_usage(&mut home.command(&format!("twin fit {arguments}")));
    start.elapsed().as_secs_f64()
}

/// Returns how far a point's predicted `figure` is above its measured one, as a percentage.
fn error_percent(point: &Value, figure: &str) -> Option<f64> {
    Some((number(&point["predicted"][figure]) / point["measured"][figure].as_f64()? - 1.0) * 100.0)
}

/// Returns the cells for the median, the 90th percentile and the worst of the sizes of `errors`.
fn error_cells(errors: &[f64]) -> String {
    let mut sizes: Vec<f64> = errors.iter().map(|error| error.abs()).collect();
    sizes.sort_by(f64::total_cmp);
    let count = sizes.len();
    let median = f64::midpoint(sizes[(count - 1) / 2], sizes[count / 2]);
    format!("{median:.1}% | {:.1}% | {:.1}%", sizes[(count * 9).div_ceil(10) - 1], sizes[count - 1])
}

fn micron() {
    let home = home!();
    let header = "do,block_size,queue_depth,workers,state,span,iops,write_amplification,hot_zone";
    let load = "random-write,4KiB,128,4,steady";
    let rows = MICRON_SPANS
        .map(|(gib, iops, amplification)| format!("{load},{gib}GiB,{iops},{amplification}"));
    home.write("fitted.csv", format!("{header}\n{}\n{}", rows[0], rows[5]));
    home.write(
        "others.csv",
        format!("{header}\n{}\n{load},745GiB,141000,,80% on 20%", rows[1..5].join("\n")),
    );
    let seconds = timed_fit(&home, "--from fitted.csv --capacity 800GB --out twin.toml");

    println!(
        "\n| span, GiB | IOPS | predicted | error | write amplification | predicted | error |"
    );
    println!("|---|---:|---:|---:|---:|---:|---:|");
    for point in list(&home.json("twin check twin.toml --from others.csv")["points"]) {
        let mut line = format!("| {:.0}", number(&point["span"]) / f64::from(1 << 30));
        if let Some(zone) = point["hot_zone"].as_str() {
            line += &format!(", with {zone}");
        }
        for (figure, decimals) in [("iops", 0), ("write_amplification", 2)] {
            let measured = point["measured"][figure]
                .as_f64()
                .map_or(String::new(), |it| format!("{it:.decimals$}"));
            let error =
                error_percent(point, figure).map_or(String::new(), |it| format!("{it:+.1}%"));
            line += &format!(
                " | {measured} | {:.decimals$} | {error}",
                number(&point["predicted"][figure])
            );
        }
        println!("{line} |");
    }
    println!("The fit took {seconds:.0} s.");
}

/// Times a steady-state prediction for a 4 TB drive, and sets one for a drive that is small enough
/// to simulate whole beside that simulation.
fn scale() {
    let home = home!();
    home.write("steady.csv", "do,block_size,queue_depth,state\nrandom-write,4KiB,32,steady");
    let four_tb = home
        .run("models nvme-slc-1tb", 0)
        .stdout
        .replace("1_000_204_886_016", "4_000_787_030_016")
        .replace("blocks_per_die = 2048", "blocks_per_die = 8192");
    home.write("4tb.toml", four_tb);
    let start = Instant::now();
    let usage = home.measure_usage(&mut home.command("twin check 4tb.toml --from steady.csv"));
    println!(
        "\nThe steady state of 4 TB took {:.1} s and {} MiB.",
        start.elapsed().as_secs_f64(),
        usage.peak_bytes >> 20
    );

    home.write_plan(&[
        "do = 'fill'",
        "name = 'wear', do = 'random-write', queue_depth = 32, bytes = '2x'",
        "name = 'steady', do = 'random-write', queue_depth = 32, bytes = '0.2x'",
    ]);
    for model in ["vertex2-60", "datacenter-400"] {
        let scaled =
            &home.json(&format!("twin check {model} --from steady.csv"))["points"][0]["predicted"];
        let usage = home.measure_usage(
            &mut home.command(&format!("run plan.toml --sim {model} --seed 1 --json")),
        );
        let run: Value = serde_json::from_str(&usage.stdout).unwrap();
        let whole = row(&run, "steady");
        let difference =
            |scaled: &Value, whole: &Value| (number(scaled) / number(whole) - 1.0) * 100.0;
        println!(
            "Scaled, `{model}` differs by {:+.1}% in IOPS and {:+.1}% in write amplification. \
             Whole, it took {:.0} s.",
            difference(&scaled["iops"], &whole["write"]["iops"]),
            difference(&scaled["write_amplification"], &whole["write_amplification"]),
            usage.cpu_seconds,
        );
    }
}

fn main() {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let parts: [(&str, fn()); 4] = [
        ("real", real_drives::measure),
        ("micron", micron),
        ("round-trip", round_trip::measure),
        ("scale", scale),
    ];
    for (name, measure) in parts {
        if wanted.is_empty() || wanted.iter().any(|part| part == name) {
            measure();
        }
    }
}
