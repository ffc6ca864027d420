//! A cut of the power with I/O in flight raises no alarm on an honest drive, catches a lying one,
//! and gets a verdict in every format. A run whose data outlives it says what to do next.

use serde_json::{Value, json};
use ssdrig_tests::{Home, finding, home, includes, list, note_codes, number, row, rows};

use crate::assertions::{assert_contains, assert_lacks};
use crate::inputs::tiny_model;
use crate::outputs::{output_as, parse_csv, unwrap_lines};

const LIES: &str = "\n[quirks]\nignores_flush = true\n";

/// Writes small models of honest drives, and a copy of each that ignores flushes, as `lying-NAME`.
fn write_models(home: &Home) {
    let ssd = tiny_model(home);
    let protected = ssd.replace("[controller]", "[controller]\npower_loss_protection = true");
    let large_pages = ssd
        .replace("[controller]", "[controller]\ncompresses_to = 0.2")
        .replace("page_bytes = 4096", "page_bytes = 16384")
        .replace("pages_per_block = 16", "pages_per_block = 4");
    let disk = home.run("models hdd-7200", 0).stdout.replace("1_000_204_886_016", "33_554_432");
    for (name, model) in
        [("ssd", ssd), ("protected", protected), ("large-pages", large_pages), ("disk", disk)]
    {
        home.write(&format!("lying-{name}.toml"), format!("{model}{LIES}"));
        home.write(&format!("{name}.toml"), model);
    }
}

/// Returns the first drive's line of the "Power loss" section.
fn power_loss(report: &Value) -> &Value {
    assert_eq!(report["reports"][0]["kind"], "power-loss");
    &report["reports"][0]["lines"][0]
}

#[track_caller]
fn assert_includes(actual: &Value, expected: &Value) {
    assert!(includes(actual, expected), "{actual:#} lacks {expected}");
}

/// The keys of a step that is cut, and of its plan's target. A `#` stands for the cut's number.
const LOADS: [(&str, &str); 10] = [
    ("do = 'random-write', queue_depth = 32, flush_every = 64", ""),
    ("do = 'random-write', queue_depth = 1, flush_every = 3, block_size = '16KiB'", ""),
    ("do = 'random-write', queue_depth = 8, sync = true", ""),
    ("do = 'random-write', queue_depth = 128, data = 'compressible'", ""),
    ("do = 'sequential-write', queue_depth = 4, workers = 2, flush_every = 5", ""),
    ("do = 'random-write', queue_depth = 4, workers = 4, flush_every = 16", ""),
    (
        "do = 'random-write', queue_depth = 16, flush_every = 8, \
         block_size = { 512B = 1, 4KiB = 6, 24KiB = 3 }",
        "",
    ),
    (
        "do = 'random-mixed', reads = '30%', trims = '10%', verify = true, queue_depth = 16, \
         flush_every = 8",
        "",
    ),
    (
        "stream = [{ name = 'log#', do = 'sequential-write', sync = true }, \
         { name = 'table#', do = 'random-write', queue_depth = 8, flush_every = 32 }]",
        "",
    ),
    (
        "do = 'random-write', queue_depth = 32, flush_every = 16, block_size = '32KiB'",
        "target = { count = 2, stripe = '16KiB' }",
    ),
];

#[test]
fn a_thousand_seeded_cuts_raise_no_alarm_on_honest_drives() {
    let home = home!();
    write_models(&home);
    let mut seed = 0;
    let mut cuts = 0;
    for (model, mean_ms) in [("ssd", 12), ("protected", 12), ("large-pages", 12), ("disk", 300)] {
        let mut checks_that_found_losses = 0;
        let mut most_lost = 0.0_f64;
        for (load, target) in LOADS {
            seed += 1;
            // A hard disk has no TRIM.
            let load =
                if model == "disk" { load.replace("'10%'", "'0%'") } else { load.to_owned() };
            // A small span is overwritten many times, so a cut has many old writes to bring back.
            let mut steps =
                vec!["{ do = 'fill', span = '4MiB' }".to_owned(), "{ do = 'flush' }".to_owned()];
            for cut in 0..25 {
                let after_us = mean_ms * (200 + (seed * 389 + cut * 617) % 1600);
                let keys = format!("span = '2MiB', cut_power_after = '{after_us}us'");
                let load = load.replace('#', &cut.to_string());
                steps.push(format!("{{ name = 'cut{cut}', {load}, {keys} }}"));
                steps.push(format!("{{ name = 'check{cut}', do = 'verify' }}"));
            }
            home.write("plan.toml", format!("{target}\nstep = [{}]", steps.join(",\n")));

            let drives =
                format!("--sim {model}.toml ").repeat(if target.is_empty() { 1 } else { 2 });
            let output = home.spawn(&format!("run plan.toml {drives} --seed {seed} --json")).wait();
            assert_eq!(output.status, Some(0), "{model}, seed {seed}, {load}: {}", output.stderr);

            let report = output.json();
            let line = power_loss(&report);
            assert_includes(line, &json!({"verdict": "pass", "cuts_made": 25, "cuts_seen": 25}));
            cuts += 25;
            most_lost = most_lost.max(number(&line["unflushed_bytes"]));
            for check in list(&report["results"]).iter().filter(|row| row["do"] == "verify") {
                checks_that_found_losses += usize::from(check["verify"]["unflushed_bytes"] != 0);
            }
        }
        // The cuts do lose data, so the checks had something to judge. Even with capacitors, the
        // writes that were on their way to the drive are lost.
        println!("{model}: {checks_that_found_losses} of 250 lost data, at most {most_lost} bytes");
        assert!(checks_that_found_losses >= 100, "{model}: {checks_that_found_losses}");
    }
    assert_eq!(cuts, 1000);
}

#[test]
fn the_power_loss_plan_catches_a_drive_that_ignores_flushes_in_every_run() {
    let home = home!();
    write_models(&home);
    for seed in 1..=20 {
        let shorten = [100, 1000, 100_000, 300][seed % 4];
        let drives = "--sim lying-ssd.toml --sim lying-large-pages.toml --sim lying-disk.toml";
        let command = format!("run power-loss {drives} --seed {seed} --shorten {shorten} --json");
        let report = home.run(&command, 1).json();

        assert_eq!(list(&report["reports"][0]["lines"]).len(), 3);
        for line in list(&report["reports"][0]["lines"]) {
            println!("caught at cut {}", line["cuts_made"]);
            assert_includes(line, &json!({"verdict": "fail", "torn_bytes": 0, "came_back": true}));
            // An early cut finds the end of the fill still in the buffer, and that is old data.
            let lost = number(&line["lost_flushed_bytes"]) + number(&line["old_data_bytes"]);
            assert!(lost > 0.0, "{command}: {line}");
        }
    }
}

#[test]
fn each_format_gives_each_drive_its_own_verdict_and_capacitors_make_a_lie_harmless() {
    let home = home!();
    write_models(&home);
    let command = "run power-loss --sim lying-ssd.toml --sim lying-protected.toml --shorten 400";
    let report = home.run(&format!("{command} --seed 1 --json"), 1).json();

    let [lying, protected] = list(&report["reports"][0]["lines"]) else { panic!("{report}") };
    let check = rows(&report, "verify").into_iter().find(|row| row["status"] == "failed").unwrap();
    let lost = &check["verify"]["power_loss"]["lost_flushed_bytes"];
    assert!(number(lost) > 0.0);
    assert_eq!(*lost, check["verify"]["stale_bytes"]);
    assert_includes(lying, &json!({"verdict": "fail", "lost_flushed_bytes": lost}));
    assert_includes(
        protected,
        &json!({"verdict": "pass", "cuts_seen": 10, "lost_flushed_bytes": 0, "came_back": true}),
    );
    assert_eq!(protected["back_after_seconds"], Value::Null);
    assert_eq!(
        rows(&report, "cut")[0]["power_cut"],
        json!({"happened": true, "came_back": true, "back_after_seconds": null})
    );

    for format in ["table", "markdown", "html", "junit"] {
        let text = unwrap_lines(&output_as(&home, "report 1", format));
        assert_contains(&text, "Power loss");
        assert_contains(&text, "of lost flushed writes.");
        assert_contains(&text, "After 10 cuts, it had lost nothing that was safe");
    }
    let lines = parse_csv(&output_as(&home, "report 1", "csv"));
    let failed = lines.iter().find(|line| line["status"] == "failed").unwrap();
    assert_eq!(failed["verify_power_loss_lost_flushed_bytes"], lost.to_string());
    assert_eq!(failed["power_loss_verdict"], "fail");
    assert_eq!(lines.last().unwrap()["power_loss_verdict"], "pass");
}

#[test]
fn a_drive_that_is_lost_in_the_cut_did_not_come_back() {
    let home = home!();
    let fault = "\n[[fault]]\nkind = 'lost'\nat_s = 0.010001\n";
    home.write("lost.toml", tiny_model(&home) + fault);
    home.write_plan(&[
        "name = 'cut', do = 'random-write', queue_depth = 32, cut_power_after = '10ms'",
        "do = 'verify'",
    ]);

    let report = home.run("run plan.toml --sim lost.toml --json", 1).json();

    assert!(note_codes(&report, "cut").contains(&"did-not-come-back"));
    assert_includes(power_loss(&report), &json!({"verdict": "fail", "came_back": false}));
    assert_eq!(power_loss(&report)["lost_flushed_bytes"], Value::Null);
    assert_eq!(finding(&report, 0, 0), "It did not come back from cut 1.");
}

#[test]
fn a_cut_that_was_missed_or_never_checked_is_no_pass() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write_agent_config("hook.power-cycle = { command = ['true'], effect = 'power-cycle' }");

    let missed = home.run("run power-loss --drive disk --shorten 1000 --json", 3).json();
    let line = power_loss(&missed);
    assert_includes(line, &json!({"verdict": "inconclusive", "cuts_made": 1, "cuts_seen": 0}));
    assert_eq!([&line["came_back"], &line["back_after_seconds"]], [&Value::Null; 2]);
    assert_contains(finding(&missed, 0, 0), "a cut was not seen to happen");

    home.write_plan(&[
        "do = 'random-write', bytes = '4KiB', cut_power_after = '1s'",
        "do = 'verify'",
    ]);
    let early = home.run("run plan.toml --sim textbook --json", 3).json();
    assert_includes(power_loss(&early), &json!({"verdict": "inconclusive", "cuts_made": 0}));

    home.write_plan(&["do = 'random-write', cut_power_after = '1ms'"]);
    let unchecked = home.json("run plan.toml --sim textbook");
    assert_includes(power_loss(&unchecked), &json!({"verdict": "inconclusive", "cuts_seen": 1}));
    assert_contains(finding(&unchecked, 0, 0), "no `verify` step");
}

#[test]
fn retention_says_how_to_check_the_data_and_the_check_says_how_old_it_is() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    let text = unwrap_lines(&home.run("run retention --drive disk", 0).stdout);
    assert_contains(&text, "Only a later check, with `ssdrig verify 1`, shows");
    assert_lacks(&text, "ssdrig resume");

    let check = home.json("verify 1");
    assert_eq!(check["verified_run"], "1");
    let rate = &check["reports"][0];
    let age = &check["reports"][1];
    assert_eq!(rate["title"], "Read rate across the capacity");
    assert_eq!(list(&rate["lines"][0]["course"]).last().unwrap()["bytes"], 4 << 20);
    assert_eq!(row(&check, "verify")["verify"]["intact_bytes"], 4 << 20);
    assert_eq!(age["lines"][0]["run"], "1");
    assert!((0.0..60.0).contains(&number(&age["lines"][0]["age_seconds"])), "{age}");
    assert_contains(&output_as(&home, "report 2", "html"), "This run checks the data of run 1");

    // The other command that the report gives works as it is printed.
    let again = home.json("run retention --drive disk");
    home.run("run retention --drive disk", 4);
    let release = finding(&again, 0, 0).split('`').nth(3).unwrap();
    home.run(release.strip_prefix("ssdrig ").unwrap(), 0);
    home.run("run retention --drive disk", 0);

    home.write("tiny.toml", tiny_model(&home));
    let simulated = home.json("run retention --sim tiny.toml");
    assert_contains(finding(&simulated, 0, 0), "nothing to verify later");
    assert_eq!(simulated["reports"][0]["lines"][0]["verify_command"], Value::Null);
}
