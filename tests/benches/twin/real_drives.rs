//! Fits a twin to a few of a real drive's points, and predicts the rest.

use std::fs;

use serde_json::Value;
use ssdrig_tests::{files_in, home, list, number};

use crate::{error_cells, error_percent, timed_fit};

/// Returns a point's block size in bytes.
fn block_bytes(point: &Value) -> u64 {
    (number(&point["predicted"]["mb_per_s"]) * 1e6 / number(&point["predicted"]["iops"])).round()
        as u64
}

/// Returns a point's I/Os in flight and then its workers, by which the loads are put in order.
fn load(point: &Value) -> (u64, u64) {
    let workers = number(&point["workers"]) as u64;
    (number(&point["queue_depth"]) as u64 * workers, workers)
}

/// Whether the twin may see `point`. Of each kind of load, it sees the smallest and the largest
/// block size of 4 KiB or more, at depths 1, 4 and 32 of one worker and at the highest load.
fn is_fitted(point: &Value, points: &[Value]) -> bool {
    let of_kind = || points.iter().filter(|other| other["do"] == point["do"]);
    let sizes = || of_kind().map(block_bytes).filter(|bytes| *bytes >= 4096);
    let highest =
        of_kind().filter(|other| block_bytes(other) == block_bytes(point)).map(load).max();
    [sizes().min(), sizes().max()].contains(&Some(block_bytes(point)))
        && (matches!(load(point), (1 | 4 | 32, 1)) || Some(load(point)) == highest)
}

pub fn measure() {
    let Some(folder) = std::env::var_os("SSDRIG_MEASUREMENTS") else {
        println!("\nThe real drives are left out, because SSDRIG_MEASUREMENTS is not set.");
        return;
    };
    println!(
        "\n| drive | points fitted | predicted | median | 90th percentile | worst | p99 latency: \
         median | 90th percentile | worst | fit, s |"
    );
    println!("|---|---:|---:|---:|---:|---:|---:|---:|---:|---:|");

    let mut all_rate_errors = Vec::new();
    let mut all_p99_errors = Vec::new();
    let mut files = files_in(folder.as_ref());
    files.sort();
    for file in files {
        let home = home!();
        let text = fs::read_to_string(&file).unwrap();
        home.write("all.csv", &text);
        let loads = home.json("twin check nvme-slc-1tb --from all.csv");
        let points = list(&loads["points"]);

        let (header, rows) = text.split_once('\n').unwrap();
        let mut halves = [format!("{header}\n"), format!("{header}\n")];
        for (row, point) in rows.lines().zip(points) {
            halves[usize::from(is_fitted(point, points))] += &format!("{row}\n");
        }
        let [others, fitted] = &halves;
        home.write("fitted.csv", fitted);
        home.write("others.csv", others);
        let seconds = timed_fit(&home, "--from fitted.csv --out twin.toml");

        let check = home.json("twin check twin.toml --from others.csv");
        let errors_of = |figure| {
            Vec::from_iter(
                list(&check["points"]).iter().filter_map(|point| error_percent(point, figure)),
            )
        };
        let rate_errors = errors_of("iops");
        let p99_errors = errors_of("p99_latency_us");
        println!(
            "| {} | {} | {} | {} | {} | {seconds:.0} |",
            file.file_stem().unwrap().display(),
            fitted.lines().count() - 1,
            rate_errors.len(),
            error_cells(&rate_errors),
            error_cells(&p99_errors),
        );
        all_rate_errors.extend(rate_errors);
        all_p99_errors.extend(p99_errors);
    }
    println!(
        "| all | | {} | {} | {} | |",
        all_rate_errors.len(),
        error_cells(&all_rate_errors),
        error_cells(&all_p99_errors)
    );
}
