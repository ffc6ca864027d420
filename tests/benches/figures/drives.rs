//! The figures of single drives. Rates are in MB/s.

use serde_json::Value;
use ssdrig_tests::{list, number, row};

use crate::Claim::{Above, Below, Near};
use crate::Use::{Fitted, Follows, Predicted};
use crate::{Sheet, rate, rates};

pub const ALL: [fn() -> Sheet; 6] = [electra, revodrive, vertex2, vertex3, slc_cache, datacenter];

/// Compressible first, and then incompressible, each at the lower depth and then at 32.
const CORNERS: &str = r#"
    defaults = { span = "8GB", duration = "20s" }
    matrix.data = ["compressible", "incompressible"]
    step = [
        { do = "fill" },
        { do = "sequential-read", matrix.queue_depth = [1, 32] },
        { do = "sequential-write", matrix.queue_depth = [1, 32] },
        { do = "random-read", matrix.queue_depth = [3, 32] },
        { do = "random-write", matrix.queue_depth = [3, 32] },
    ]
"#;

fn torture(sheet: &Sheet, duration: &str) -> Value {
    sheet.home.json(&format!(
        "run torture --seed 1 --sim {} --set torture.duration={duration}",
        sheet.model
    ))
}

fn electra() -> Sheet {
    let mut sheet = Sheet::new("electra-max-960");
    let corners = sheet.run(CORNERS);
    let [_, read, _, incompressible_read] = rates(&corners, "sequential-read");
    let [_, write, _, incompressible_write] = rates(&corners, "sequential-write");
    sheet.add("sequential read, compressible", Fitted, Near(254.0, 5.0), read);
    sheet.add("sequential write, compressible", Fitted, Near(250.0, 5.0), write);
    sheet.add("sequential read, incompressible", Fitted, Near(252.0, 5.0), incompressible_read);
    sheet.add("sequential write, incompressible", Fitted, Near(223.0, 5.0), incompressible_write);
    for direction in ["read", "write"] {
        let [at_3, at_32, _, _] = rates(&corners, &format!("random-{direction}"));
        sheet.add(format!("random {direction}, depth 3"), Fitted, Near(22.0, 10.0), at_3);
        sheet.add(format!("random {direction}, depth 32"), Fitted, Near(22.0, 10.0), at_32);
    }
    let idle = sheet.run("step = [{ do = 'idle', duration = '1min' }]");
    sheet.add("idle power, W", Fitted, Near(2.86, 10.0), number(&row(&idle, "idle")["watts"]));

    let report = torture(&sheet, "60min");
    let [[clean], [tortured], [after]] =
        ["clean", "torture", "after-torture"].map(|it| rates(&report, it));
    sheet.add("the probe, clean", Fitted, Near(187.5, 10.0), clean);
    sheet.add("an hour of torture", Follows, Near(20.0, 15.0), tortured);
    sheet.add(
        "the probe after torture, % of clean",
        Predicted,
        Near(98.7, 5.0),
        100.0 * after / clean,
    );
    sheet
}

fn revodrive() -> Sheet {
    let mut sheet = Sheet::new("revodrive-x2");
    let card = sheet.run(CORNERS);
    let [_, read, _, _] = rates(&card, "sequential-read");
    let [_, write, at_1, at_32] = rates(&card, "sequential-write");
    sheet.add("sequential read, compressible", Fitted, Near(800.0, 10.0), read);
    sheet.add("sequential write, compressible", Fitted, Near(677.0, 10.0), write);
    sheet.add("sequential write, incompressible, depth 1", Fitted, Near(196.0, 10.0), at_1);
    sheet.add("sequential write, incompressible, depth 32", Fitted, Near(280.0, 10.0), at_32);

    let four =
        sheet.run_on(&["vertex2-60"; 4].join(" "), &format!("target.stripe = '64KiB'\n{CORNERS}"));
    let [_, _, _, striped] = rates(&four, "sequential-write");
    let what = "four `vertex2-60` striped by the host";
    sheet.add(
        format!("{what}: incompressible write, % of the card"),
        Predicted,
        Near(100.0, 15.0),
        100.0 * striped / at_32,
    );
    for direction in ["read", "write"] {
        let step = format!("random-{direction}");
        let [at_3, at_32, _, _] = rates(&card, &step);
        let [_, striped, _, _] = rates(&four, &step);
        sheet.add(format!("random {direction}, depth 32"), Fitted, Above(500.0), at_32);
        sheet.add(
            format!("random {direction}, depth 3, % of depth 32"),
            Predicted,
            Below(50.0),
            100.0 * at_3 / at_32,
        );
        sheet.add(
            format!("{what}: random {direction}, % of the card"),
            Predicted,
            Near(100.0, 15.0),
            100.0 * striped / at_32,
        );
    }
    sheet
}

/// Fills the drive, wears it in for one drive write, and then measures.
const STEADY: &str = r#"
    defaults.queue_depth = 32
    step = [
        { do = "fill" },
        { do = "random-write", bytes = "1x" },
        { do = "random-write", bytes = "0.1x", name = "steady" },
    ]
"#;

fn vertex2() -> Sheet {
    let mut sheet = Sheet::new("vertex2-60");
    let [small, large] = rates(&sheet.run_on("vertex2-50 vertex2-60", STEADY), "steady");
    sheet.add(
        "steady incompressible random writes, % of `vertex2-50`",
        Predicted,
        Below(80.0),
        100.0 * large / small,
    );
    let desktop = sheet.home.json("run storage-bench-2010 --sim vertex2-50 --sim vertex2-60 --seed 1 --set defaults.data=compressible --set fill.span=100%");
    for trace in ["synthetic-light", "synthetic-heavy", "synthetic-gaming"] {
        let [small, large] = rates(&desktop, trace);
        sheet.add(
            format!("the 2010 trace `{trace}` on a full drive, compressible, % of `vertex2-50`"),
            Predicted,
            Near(100.0, 5.0),
            100.0 * large / small,
        );
    }
    sheet
}

fn vertex3() -> Sheet {
    let mut sheet = Sheet::new("vertex3-120");
    let report = torture(&sheet, "20min");
    let [[clean], [after], [trimmed]] =
        ["clean", "after-torture", "after-trim"].map(|it| rates(&report, it));
    sheet.add("the probe, clean", Fitted, Near(162.1, 5.0), clean);
    sheet.add(
        "the probe after 20 minutes of torture, % of clean (23.6 was measured)",
        Predicted,
        Below(45.0),
        100.0 * after / clean,
    );
    sheet.add("the probe after TRIM", Fitted, Near(101.5, 5.0), trimmed);
    sheet
}

/// The rates before and after a step first falls to half, and the gigabytes written by then.
fn cliff(step: &Value) -> (f64, f64, f64) {
    let samples = list(&step["samples"]);
    let (fast, slow) =
        samples.split_at(samples.iter().position(|it| rate(it) < rate(&samples[0]) / 2.0).unwrap());
    let megabytes = |samples: &[Value]| {
        samples.iter().map(|it| number(&it["write"]["bytes"]) / 1e6).sum::<f64>()
    };
    let mean = |samples: &[Value]| {
        megabytes(samples) / samples.iter().map(|it| number(&it["seconds"])).sum::<f64>()
    };
    (mean(fast), mean(slow), megabytes(fast) / 1e3)
}

fn slc_cache() -> Sheet {
    let mut sheet = Sheet::new("nvme-slc-1tb");
    let report = sheet.run(
        r#"
        defaults = { do = "fill", block_size = "1MiB" }
        step = [
            { name = "first", span = "50%" },
            { do = "idle", duration = "30min" },
            { name = "second", offset = "50%" },
        ]"#,
    );
    let (fast, slow, cache_gb) = cliff(row(&report, "first"));
    let (again, _, less_gb) = cliff(row(&report, "second"));
    sheet.add("sequential write, in the cache", Fitted, Near(4000.0, 15.0), fast);
    sheet.add("sequential write, past it", Fitted, Near(450.0, 15.0), slow);
    sheet.add("the cache, GB", Fitted, Near(341.0, 15.0), cache_gb);
    sheet.add(
        "half full and after idle time: the rate, % of new",
        Predicted,
        Above(90.0),
        100.0 * again / fast,
    );
    sheet.add(
        "half full and after idle time: the cache, % of new",
        Predicted,
        Below(75.0),
        100.0 * less_gb / cache_gb,
    );
    sheet
}

fn datacenter() -> Sheet {
    let mut sheet = Sheet::new("datacenter-400");
    let report = sheet.run(STEADY);
    let [write] = rates(&report, "fill");
    sheet.add("sequential write", Fitted, Near(460.0, 5.0), write);
    let iops = number(&row(&report, "steady")["write"]["iops"]);
    sheet.add("steady random writes, thousands of IOPS", Predicted, Near(50.0, 20.0), iops / 1e3);
    sheet
}
