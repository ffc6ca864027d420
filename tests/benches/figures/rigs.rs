//! The published figures for rigs (machines in which several drives share a bus), and the plans
//! that measure them on the simulator. Rates are in MB/s.

use serde_json::Value;
use ssdrig_tests::{list, number};

use crate::Expectation::Above;
use crate::FigureRole::{Fitted, Follows};
use crate::{FigureRole, ModelFigures, near, percent, step_rates};

/// The function that measures each rig, in the table's order.
pub const MEASUREMENTS: [fn() -> ModelFigures; 2] = [mac_pro, esata_cards];

/// The published rates of the Mac Pro's drives, for one step of the `bay-scaling` plan.
struct PublishedScaling {
    step: &'static str,
    one_drive: f64,
    sum_of_four: f64,
    /// The sum that four drives would reach if they shared no bus.
    sum_of_four_unshared: f64,
    /// The rate of the drive in each of the Mac Pro's bays, while all four drives are busy.
    by_bay: [f64; 4],
    by_bay_role: FigureRole,
    by_bay_tolerance_percent: f64,
}

const MAC_PRO_SCALING: [PublishedScaling; 2] = [
    PublishedScaling {
        step: "write",
        one_drive: 256.0,
        sum_of_four: 656.0,
        sum_of_four_unshared: 1024.0,
        by_bay: [165.0, 164.0, 163.0, 162.0],
        by_bay_role: Follows,
        by_bay_tolerance_percent: 3.0,
    },
    PublishedScaling {
        step: "read",
        one_drive: 264.0,
        sum_of_four: 880.0,
        sum_of_four_unshared: 1056.0,
        by_bay: [253.0, 253.0, 216.0, 158.0],
        by_bay_role: Fitted,
        by_bay_tolerance_percent: 12.0,
    },
];

/// Returns the scaling report's entry for `step` with `bays` drives busy at once.
fn scaling_level<'a>(report: &'a Value, step: &str, bays: usize) -> &'a Value {
    let curve = list(&report["reports"][0]["lines"]).iter().find(|curve| curve["step"] == step);
    &curve.unwrap()["levels"][bays - 1]
}

fn mac_pro() -> ModelFigures {
    let mut figures = ModelFigures::new("mac-pro-2009");
    let shared = figures.home.json("run bay-scaling --seed 1 --sim mac-pro-2009");
    let four_separate_drives = "--sim mercury-pro ".repeat(4);
    let unshared = figures.home.json(&format!("run bay-scaling --seed 1 {four_separate_drives}"));

    for published in MAC_PRO_SCALING {
        let step = published.step;
        let sum_mb_per_s =
            |report, bays| number(&scaling_level(report, step, bays)["sum_mb_per_s"]);

        let label = format!("{step}, one drive alone");
        figures.add(label, Fitted, near(published.one_drive, 3.0), sum_mb_per_s(&shared, 1));
        let label = format!("{step}, sum of four drives at once");
        figures.add(label, Fitted, near(published.sum_of_four, 3.0), sum_mb_per_s(&shared, 4));

        for (bay, published_rate) in published.by_bay.into_iter().enumerate() {
            let label = format!("{step}, drive {} of four at once", bay + 1);
            let expectation = near(published_rate, published.by_bay_tolerance_percent);
            let simulated = number(&scaling_level(&shared, step, 4)["each_mb_per_s"][bay]);
            figures.add(label, published.by_bay_role, expectation, simulated);
        }

        let label = format!("{step}, sum of four drives that share no bus");
        let expectation = near(published.sum_of_four_unshared, 3.0);
        figures.add(label, Follows, expectation, sum_mb_per_s(&unshared, 4));
    }
    figures
}

/// This plan writes and reads the start of a striped volume of two drives, and then of four.
const STRIPES_PLAN: &str = r#"
    target.stripe = "128KiB"
    matrix.bays = [2, 4]
    defaults = { block_size = "4MiB", span = "16GB", bytes = "1x", data = "compressible" }
    step = [{ do = "sequential-write" }, { do = "sequential-read" }]
"#;

/// Compares striped volumes of SSDs on the Mac Pro's built-in ports, on one eSATA card and on two
/// cards. It also compares SSDs with a striped volume of hard disks.
fn esata_cards() -> ModelFigures {
    let mut figures = ModelFigures::new("mac-pro-esata");
    let ports = figures.run_plan_on(&["mac-pro-2009"], STRIPES_PLAN);
    let one_card = figures.run_plan_on(&["mac-pro-esata"], STRIPES_PLAN);
    let two_cards = figures.run_plan_on(&["mac-pro-dual-esata"], STRIPES_PLAN);
    let disks = figures.run_plan_on(&["hdd-7200"; 4], STRIPES_PLAN);

    for direction in ["write", "read"] {
        let step = format!("sequential-{direction}");
        let [two_on_ports, four_on_ports] = step_rates(&ports, &step);
        let [two_on_card, four_on_card] = step_rates(&one_card, &step);
        let [_, four_on_two_cards] = step_rates(&two_cards, &step);
        let [_, four_disks] = step_rates(&disks, &step);

        let comparisons = [
            (
                "two SSDs on one eSATA card, % of built-in ports",
                near(100.0, 3.0),
                two_on_card,
                two_on_ports,
            ),
            (
                "four SSDs on one eSATA card, % of built-in ports",
                Above(105.0),
                four_on_card,
                four_on_ports,
            ),
            (
                "four SSDs on two eSATA cards, % of one card",
                Above(105.0),
                four_on_two_cards,
                four_on_card,
            ),
            (
                "two SSDs on built-in ports, % of four `hdd-7200`",
                near(100.0, 15.0),
                two_on_ports,
                four_disks,
            ),
        ];
        for (label, expectation, rate, reference_rate) in comparisons {
            let label = format!("RAID-0 {direction}: {label}");
            figures.add(label, Follows, expectation, percent(rate, reference_rate));
        }
    }
    figures
}
