//! A mistake in a plan or on the command line is explained before any I/O, and `ssdrig check` says
//! what a plan would do without doing it.

use ssdrig_tests::{column, home, list, number};

use crate::assertions::assert_contains;
use crate::outputs::is_all_zeros;

#[test]
fn a_bad_plan_gets_all_its_errors_and_no_io() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write(
        "bad.toml",
        "[[step]]\ndo = 'fill'\n\n\
         [[step]]\ndo = 'idle'\ndurtion = '1s'\n\n\
         [[step]]\ndo = 'trim'\nspan = '8G'\n",
    );

    let ended = home.run("run bad.toml --drive disk --json", 2);

    ended
        .assert_stderr_has("bad.toml:6:1")
        .assert_stderr_has("did you mean `duration`?")
        .assert_stderr_has("bad.toml:10:8")
        .assert_stderr_has("8GiB");
    assert_eq!(list(&ended.json()["problems"]).len(), 2);
    assert!(is_all_zeros(&home.read("disk.img")));
    assert!(list(&home.json("runs")["runs"]).is_empty());
}

#[test]
fn a_printed_plan_means_the_same_when_windows_has_saved_it() {
    let home = home!();
    // The copy is in UTF-16, with a byte order mark, trailing spaces and CRLF line ends.
    let text = format!("\u{feff}{}", home.run("plans torture", 0).stdout.replace('\n', " \r\n"));
    home.write("mine.toml", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(home.run("check mine.toml", 0).stdout, home.run("check torture", 0).stdout);
}

#[test]
fn check_says_what_would_be_erased_in_the_order_of_the_bays_and_erases_nothing() {
    let home = home!();
    home.write("disk.img", vec![7; 1 << 20]);
    home.run("enroll disk.img --name disk --yes --overwrite", 0);

    let preview = home.json("check torture --sim textbook --drive disk --sim textbook");

    assert_eq!(column(&preview["drives"], "drive"), ["textbook-1", "disk", "textbook-2"]);
    assert_eq!(preview["drives"][1]["destroys"], true);
    // The plan has three probes of 1 GB, and one fill of the 1 MiB file.
    assert_eq!(preview["drives"][1]["sized_bytes"], 3_000_000_000u64 + (1 << 20));
    assert_eq!(home.read("disk.img"), vec![7; 1 << 20]);
}

#[test]
fn a_mistaken_command_says_what_to_do() {
    let home = home!();
    home.write("huge.toml", vec![b'#'; 1 << 20]);
    let cases = [
        ("run torture", 2, "--sim <MODEL>"),
        ("run tortue --sim textbook", 2, "did you mean `torture`?"),
        ("run torture --sim txtbook", 2, "did you mean `textbook`?"),
        ("run torture --sim textbook --set tortre.duration=1s", 2, "did you mean `torture`?"),
        ("run torture --sim textbook --shorten 0", 2, "--shorten"),
        ("check missing.toml", 2, "cannot read the plan"),
        ("check huge.toml", 2, "at most 256 KiB"),
        ("report 9", 2, "there is no run 9"),
        ("coordinator --listen 7447", 2, "write it like 127.0.0.1:7447"),
        ("submit torture --on host=a", 3, "ssdrig coordinator"),
    ];
    for (arguments, status, advice) in cases {
        let ended = home.run(&format!("{arguments} --json"), status);
        ended.assert_stderr_has(advice);
        assert!(ended.json()["error"].is_string());
    }
}

#[test]
fn the_built_in_plans_and_models_are_listed() {
    let home = home!();
    assert!(column(&home.json("plans")["plans"], "name").contains(&"torture"));
    assert!(column(&home.json("models")["models"], "name").contains(&"textbook"));
}

#[test]
fn the_schema_is_the_documented_one_and_takes_every_built_in_plan_but_no_misspelt_key() {
    let home = home!();
    let printed = home.run("schema", 0);
    assert!(
        printed.stdout == include_str!("../../docs/plan.schema.json"),
        "run: ssdrig schema > docs/plan.schema.json"
    );

    let mut schemas = boon::Schemas::new();
    let mut compiler = boon::Compiler::new();
    compiler.add_resource("urn:plan", printed.json()).unwrap();
    let schema = compiler.compile("urn:plan", &mut schemas).unwrap();
    let is_valid = |text: &str| schemas.validate(&toml::from_str(text).unwrap(), schema).is_ok();
    for name in column(&home.json("plans")["plans"], "name") {
        let text = home.run(&format!("plans {name}"), 0).stdout;
        assert!(is_valid(&text), "{name}");
        assert!(!is_valid(&text.replace("\ndo = ", "\ndoo = ")), "{name}");
    }
}

#[test]
fn check_guesses_the_writes_and_the_time_from_the_fewest_rounds_to_the_most() {
    let home = home!();
    let estimate = &home.json("check pts-latency --sim textbook")["drives"][0]["estimate"];

    // The plan does from 5 to 25 rounds, and each round has nine steps of 60 s.
    let min_seconds = number(&estimate["least"]["seconds"]);
    let max_seconds = number(&estimate["most"]["seconds"]);
    assert!((max_seconds - min_seconds - 20.0 * 9.0 * 60.0).abs() < 1e-6);
    // Preconditioning alone writes the drive twice.
    assert!(number(&estimate["least"]["drive_writes"]) > 2.0);
    assert_contains(&home.run("check pts-latency --sim textbook", 0).stdout, "will write about");
}
