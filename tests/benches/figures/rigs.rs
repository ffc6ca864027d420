//! The figures of rigs. Rates are in MB/s.

use serde_json::Value;
use ssdrig_tests::{list, number};

use crate::Claim::{Above, Near};
use crate::Use::{Fitted, Follows};
use crate::{Sheet, rates};

pub const ALL: [fn() -> Sheet; 2] = [mac_pro, cards];

/// The level with this many `bays` in the scaling report's curve for `step`.
fn level<'a>(report: &'a Value, step: &str, bays: usize) -> &'a Value {
    let curve = list(&report["reports"][0]["lines"]).iter().find(|curve| curve["step"] == step);
    &curve.unwrap()["levels"][bays - 1]
}

fn mac_pro() -> Sheet {
    let mut sheet = Sheet::new("mac-pro-2009");
    let shared = sheet.home.json("run bay-scaling --seed 1 --sim mac-pro-2009");
    let apart =
        sheet.home.json(&format!("run bay-scaling --seed 1 {}", "--sim mercury-pro ".repeat(4)));
    let published = [
        ("write", [256.0, 656.0, 1024.0], (Follows, 3.0), [165.0, 164.0, 163.0, 162.0]),
        ("read", [264.0, 880.0, 1056.0], (Fitted, 12.0), [253.0, 253.0, 216.0, 158.0]),
    ];
    for (step, [one, four, unshared], (used, tolerance), bays) in published {
        let sum = |report, bays| number(&level(report, step, bays)["sum_mb_per_s"]);
        sheet.add(format!("{step}, one drive"), Fitted, Near(one, 3.0), sum(&shared, 1));
        sheet.add(format!("{step}, the sum of four"), Fitted, Near(four, 3.0), sum(&shared, 4));
        for (bay, published) in bays.into_iter().enumerate() {
            let simulated = number(&level(&shared, step, 4)["each_mb_per_s"][bay]);
            sheet.add(
                format!("{step}, bay {} of four", bay + 1),
                used,
                Near(published, tolerance),
                simulated,
            );
        }
        sheet.add(
            format!("{step}, four with no shared link"),
            Follows,
            Near(unshared, 3.0),
            sum(&apart, 4),
        );
    }
    sheet
}

/// Writes and reads the start of a stripe of two drives, and then of four.
const STRIPES: &str = r#"
    target.stripe = "128KiB"
    matrix.bays = [2, 4]
    defaults = { block_size = "4MiB", span = "16GB", bytes = "1x", data = "compressible" }
    step = [{ do = "sequential-write" }, { do = "sequential-read" }]
"#;

fn cards() -> Sheet {
    let mut sheet = Sheet::new("mac-pro-esata");
    let rigs = [
        "mac-pro-2009",
        "mac-pro-esata",
        "mac-pro-dual-esata",
        "hdd-7200 hdd-7200 hdd-7200 hdd-7200",
    ];
    let reports = rigs.map(|models| sheet.run_on(models, STRIPES));
    for direction in ["write", "read"] {
        let [ports, card, cards, disks] =
            reports.each_ref().map(|it| rates::<2>(it, &format!("sequential-{direction}")));
        let comparisons = [
            ("two on a card, % of the ports", Near(100.0, 3.0), card[0] / ports[0]),
            ("four on a card, % of the ports", Above(105.0), card[1] / ports[1]),
            ("four on two cards, % of one card", Above(105.0), cards[1] / card[1]),
            ("two SSDs, % of four `hdd-7200`", Near(100.0, 15.0), ports[0] / disks[1]),
        ];
        for (what, claim, ratio) in comparisons {
            sheet.add(format!("striped {direction}: {what}"), Follows, claim, 100.0 * ratio);
        }
    }
    sheet
}
