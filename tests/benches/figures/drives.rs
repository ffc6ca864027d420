//! The published figures for single drives, and the plans that measure them on the simulator. Rates
//! are in MB/s.

use serde_json::Value;
use ssdrig_tests::{list, number, row};

use crate::Expectation::{Above, Below};
use crate::FigureRole::{Fitted, Follows, Predicted};
use crate::{ModelFigures, mb_per_s, near, percent, step_rates};

/// The function that measures each drive, in the table's order.
pub const MEASUREMENTS: [fn() -> ModelFigures; 6] =
    [electra, revodrive, vertex2, vertex3, slc_cache, datacenter];

/// This plan measures sequential and random reads and writes, with both kinds of data, at a low
/// queue depth and at 32.
const FOUR_CORNERS_PLAN: &str = r#"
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

/// This plan fills the drive, preconditions it by writing its capacity once more at random
/// addresses, and then measures random writes.
const STEADY_STATE_PLAN: &str = r#"
    defaults.queue_depth = 32
    step = [
        { do = "fill" },
        { do = "random-write", bytes = "1x" },
        { do = "random-write", bytes = "0.1x", name = "steady" },
    ]
"#;

/// The four rates of one step of [`FOUR_CORNERS_PLAN`]. The low queue depth is 1 for sequential
/// I/O, and 3 for random I/O.
struct CornerRates {
    compressible_low_qd: f64,
    compressible_qd32: f64,
    incompressible_low_qd: f64,
    incompressible_qd32: f64,
}

fn corner_rates(report: &Value, step: &str) -> CornerRates {
    let [compressible_low_qd, compressible_qd32, incompressible_low_qd, incompressible_qd32] =
        step_rates(report, step);
    CornerRates {
        compressible_low_qd,
        compressible_qd32,
        incompressible_low_qd,
        incompressible_qd32,
    }
}

/// Runs the built-in `torture` plan with `duration` of random writes, and returns its report. The
/// plan's *probe* is the sequential write with which it measures the drive before and afterwards.
fn run_torture(figures: &ModelFigures, duration: &str) -> Value {
    let model = figures.model;
    figures
        .home
        .json(&format!("run torture --seed 1 --sim {model} --set torture.duration={duration}"))
}

fn electra() -> ModelFigures {
    let mut figures = ModelFigures::new("electra-max-960");

    let corners = figures.run_plan(FOUR_CORNERS_PLAN);
    let read = corner_rates(&corners, "sequential-read");
    let write = corner_rates(&corners, "sequential-write");
    for (label, published, simulated) in [
        ("sequential read, compressible", 254.0, read.compressible_qd32),
        ("sequential write, compressible", 250.0, write.compressible_qd32),
        ("sequential read, incompressible", 252.0, read.incompressible_qd32),
        ("sequential write, incompressible", 223.0, write.incompressible_qd32),
    ] {
        figures.add(label, Fitted, near(published, 5.0), simulated);
    }
    for direction in ["read", "write"] {
        let random = corner_rates(&corners, &format!("random-{direction}"));
        let label = format!("random {direction}, depth 3");
        figures.add(label, Fitted, near(22.0, 10.0), random.compressible_low_qd);
        let label = format!("random {direction}, depth 32");
        figures.add(label, Fitted, near(22.0, 10.0), random.compressible_qd32);
    }

    let idle = figures.run_plan("step = [{ do = 'idle', duration = '1min' }]");
    figures.add("idle power, W", Fitted, near(2.86, 10.0), number(&row(&idle, "idle")["watts"]));

    let torture = run_torture(&figures, "60min");
    let [clean] = step_rates(&torture, "clean");
    let [during_torture] = step_rates(&torture, "torture");
    let [after_torture] = step_rates(&torture, "after-torture");
    figures.add("probe of the erased drive", Fitted, near(187.5, 10.0), clean);
    figures.add(
        "random write, mean over an hour of torture",
        Follows,
        near(20.0, 15.0),
        during_torture,
    );
    let label = "probe after an hour of torture, % of the erased drive's probe";
    figures.add(label, Predicted, near(98.7, 5.0), percent(after_torture, clean));
    figures
}

fn revodrive() -> ModelFigures {
    let mut figures = ModelFigures::new("revodrive-x2");

    let card = figures.run_plan(FOUR_CORNERS_PLAN);
    let read = corner_rates(&card, "sequential-read");
    let write = corner_rates(&card, "sequential-write");
    for (label, published, simulated) in [
        ("sequential read, compressible", 800.0, read.compressible_qd32),
        ("sequential write, compressible", 677.0, write.compressible_qd32),
        ("sequential write, incompressible, depth 1", 196.0, write.incompressible_low_qd),
        ("sequential write, incompressible, depth 32", 280.0, write.incompressible_qd32),
    ] {
        figures.add(label, Fitted, near(published, 10.0), simulated);
    }

    // The RevoDrive x2 is a PCIe card with four SF-1200 drives in RAID-0. A Vertex 2 is one such
    // drive, so a striped volume of four Vertex 2 drives should match the card.
    let stripe_plan = format!("target.stripe = '64KiB'\n{FOUR_CORNERS_PLAN}");
    let stripe = figures.run_plan_on(&["vertex2-60"; 4], &stripe_plan);
    let stripe_label = "RAID-0 of four `vertex2-60`";
    let stripe_write = corner_rates(&stripe, "sequential-write");
    figures.add(
        format!("{stripe_label}: incompressible write, % of `revodrive-x2`"),
        Predicted,
        near(100.0, 15.0),
        percent(stripe_write.incompressible_qd32, write.incompressible_qd32),
    );

    for direction in ["read", "write"] {
        let step = format!("random-{direction}");
        let card_qd3 = corner_rates(&card, &step).compressible_low_qd;
        let card_qd32 = corner_rates(&card, &step).compressible_qd32;
        let stripe_qd32 = corner_rates(&stripe, &step).compressible_qd32;

        figures.add(format!("random {direction}, depth 32"), Fitted, Above(500.0), card_qd32);
        let label = format!("random {direction}, depth 3, % of depth 32");
        // The model was given its host's time because the writes missed this bound without it.
        let role = if direction == "write" { Follows } else { Predicted };
        figures.add(label, role, Below(50.0), percent(card_qd3, card_qd32));
        let label = format!("{stripe_label}: random {direction}, % of `revodrive-x2`");
        figures.add(label, Predicted, near(100.0, 15.0), percent(stripe_qd32, card_qd32));
    }
    figures
}

/// Compares two drives that have the same flash, and differ only in their over-provisioning.
fn vertex2() -> ModelFigures {
    let mut figures = ModelFigures::new("vertex2-60");

    let steady = figures.run_plan_on(&["vertex2-50", "vertex2-60"], STEADY_STATE_PLAN);
    let [rate_of_50_gb, rate_of_60_gb] = step_rates(&steady, "steady");
    let label = "steady incompressible random writes, % of `vertex2-50`";
    figures.add(label, Predicted, Below(80.0), percent(rate_of_60_gb, rate_of_50_gb));

    let desktop = figures.home.json(
        "run storage-bench-2010 --sim vertex2-50 --sim vertex2-60 --seed 1 \
         --set defaults.data=compressible --set fill.span=100%",
    );
    for trace in ["synthetic-light", "synthetic-heavy", "synthetic-gaming"] {
        let [rate_of_50_gb, rate_of_60_gb] = step_rates(&desktop, trace);
        let label = format!("replay of `{trace}` on a full drive, compressible, % of `vertex2-50`");
        figures.add(label, Predicted, near(100.0, 5.0), percent(rate_of_60_gb, rate_of_50_gb));
    }
    figures
}

fn vertex3() -> ModelFigures {
    let mut figures = ModelFigures::new("vertex3-120");
    let torture = run_torture(&figures, "20min");
    let [clean] = step_rates(&torture, "clean");
    let [after_torture] = step_rates(&torture, "after-torture");
    let [after_trim] = step_rates(&torture, "after-trim");

    figures.add("probe of the erased drive", Fitted, near(162.1, 5.0), clean);
    let label = "probe after 20 minutes of torture, % of the erased drive's probe";
    figures.add(label, Predicted, Below(45.0), percent(after_torture, clean));
    figures.add("probe after torture and then TRIM", Fitted, near(101.5, 5.0), after_trim);
    figures
}

/// The drop in the write rate when a drive's SLC cache runs out.
struct CacheCliff {
    mb_per_s_before: f64,
    mb_per_s_after: f64,
    /// The data that was written before the drop, which is the size of the cache.
    cache_gb: f64,
}

/// Finds the first sample of a write step whose rate is under half that of the step's first sample.
fn find_cache_cliff(step: &Value) -> CacheCliff {
    let samples = list(&step["samples"]);
    let threshold = mb_per_s(&samples[0]) / 2.0;
    let cliff = samples.iter().position(|sample| mb_per_s(sample) < threshold).unwrap();
    let (before, after) = samples.split_at(cliff);
    CacheCliff {
        mb_per_s_before: total_mb(before) / total_seconds(before),
        mb_per_s_after: total_mb(after) / total_seconds(after),
        cache_gb: total_mb(before) / 1e3,
    }
}

fn total_mb(samples: &[Value]) -> f64 {
    samples.iter().map(|sample| number(&sample["write"]["bytes"]) / 1e6).sum()
}

fn total_seconds(samples: &[Value]) -> f64 {
    samples.iter().map(|sample| number(&sample["seconds"])).sum()
}

fn slc_cache() -> ModelFigures {
    let mut figures = ModelFigures::new("nvme-slc-1tb");
    let report = figures.run_plan(
        r#"
        defaults = { do = "fill", block_size = "1MiB" }
        step = [
            { name = "first", span = "50%" },
            { do = "idle", duration = "30min" },
            { name = "second", offset = "50%" },
        ]"#,
    );

    let new = find_cache_cliff(row(&report, "first"));
    figures.add(
        "sequential write, before the SLC cache is full",
        Fitted,
        near(4000.0, 15.0),
        new.mb_per_s_before,
    );
    figures.add(
        "sequential write, after the SLC cache is full",
        Fitted,
        near(450.0, 15.0),
        new.mb_per_s_after,
    );
    figures.add("size of the SLC cache, GB", Fitted, near(341.0, 15.0), new.cache_gb);

    let half_full = find_cache_cliff(row(&report, "second"));
    let label = "write rate into the SLC cache, half-full drive after idling, % of empty drive";
    let rate_percent = percent(half_full.mb_per_s_before, new.mb_per_s_before);
    figures.add(label, Predicted, Above(90.0), rate_percent);
    let label = "size of the SLC cache, half-full drive after idling, % of empty drive";
    figures.add(label, Predicted, Below(75.0), percent(half_full.cache_gb, new.cache_gb));
    figures
}

fn datacenter() -> ModelFigures {
    let mut figures = ModelFigures::new("datacenter-400");
    let report = figures.run_plan(STEADY_STATE_PLAN);

    let [fill] = step_rates(&report, "fill");
    figures.add("sequential write", Fitted, near(460.0, 5.0), fill);
    let iops = number(&row(&report, "steady")["write"]["iops"]);
    figures.add("steady random writes, thousands of IOPS", Predicted, near(50.0, 20.0), iops / 1e3);
    figures
}
