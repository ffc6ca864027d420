//! Tests of reading a file into a serde type.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;

use crate::TomlFile;

#[derive(Debug, PartialEq, Deserialize)]
struct Shelf {
    name: String,
    slots: u32,
    volts: f64,
    is_hot: bool,
    order: Order,
    fan: Option<Fan>,
    #[serde(default)]
    tray: Vec<Fan>,
    #[serde(default)]
    script: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Order {
    TopDown,
    BottomUp,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Fan {
    speed: u16,
    blades: u8,
}

const SHELF: &str = "name = 'a'\nslots = 1_024\nvolts = 12\nis_hot = true\norder = 'bottom-up'\n";

/// Reads a shelf, whose slots and whose trays' blades must not be 0.
fn read(text: &str) -> Result<Shelf, String> {
    let file = TomlFile::parse(text, &["volts = 3.3, above [fan]"]);
    let shelf: Option<Shelf> = file.read();
    if let Some(shelf) = &shelf {
        if shelf.slots == 0 {
            file.complain("slots", "a shelf needs slots");
        }
        for (number, tray) in (1..).zip(&shelf.tray) {
            if tray.blades == 0 {
                file.complain(&format!("tray[{number}].blades"), "a fan needs blades");
            }
        }
    }
    file.finish(shelf).map_err(|mistakes| mistakes.to_string())
}

#[test]
fn case_and_quotes_do_not_matter() {
    let loose =
        "NAME = ' a '\nSlots = '1_024'\nvolts = '12.0'\nis_hot = 'TRUE'\norder = 'Bottom-Up'";
    let shelf = read(loose).unwrap();
    assert_eq!(shelf.slots, 1024);
    assert_eq!(shelf.order, Order::BottomUp);
    assert_eq!(shelf, read(SHELF).unwrap());
}

#[test]
fn a_lone_value_is_a_list_of_one_and_the_items_of_a_list_keep_their_spaces() {
    let shelf = read(&format!("{SHELF}[script]\nUp = 'x'\ndown = [' ', 3]")).unwrap();
    assert_eq!(shelf.script["up"], ["x"]);
    assert_eq!(shelf.script["down"], [" ", "3"]);
}

#[test]
fn every_mistake_is_reported_once_with_its_line_and_a_suggestion() {
    let text = "nmae = 'a'\nslots = 'many'\nvolts = '12V'\nis_hot = 1\norder = 'botom-up'\n\
                [fan]\nvolts = 5\n\
                [[tray]]\nspeed = 1\nblades = 300\n\
                [[tray]]\nspeed = 1\nblades = 0\n";
    let expected = [
        "the file has 10 mistakes",
        "line 1: unknown key `nmae`; did you mean `name`?",
        "line 2: `slots` cannot be `many`; use a whole number from 0 to 4294967295",
        "line 3: `volts` cannot be `12V`; write it like volts = 3.3, above [fan]",
        "line 4: `is_hot` cannot be `1`; use true or false",
        "line 5: unknown order `botom-up`; did you mean `bottom-up`?",
        "line 6: `fan` has no `blades`; add it",
        "line 6: `fan` has no `speed`; add it",
        "line 7: unknown key `volts`; write it like volts = 3.3, above [fan]",
        "line 10: `blades` cannot be `300`; use a whole number from 0 to 255",
        "line 13: a fan needs blades",
    ];
    assert_eq!(read(text).unwrap_err(), expected.join("\n  "));
}

#[test]
fn a_line_that_is_not_toml_is_one_mistake_that_is_never_quoted() {
    let error = read(&SHELF.replace("'a'", "https://host/secret")).unwrap_err();
    assert!(error.starts_with("line 1: "), "{error}");
    assert!(!error.contains("secret"), "{error}");
}

#[test]
fn an_error_in_a_pasted_line_says_how_to_fix_it() {
    for (text, help) in
        [("a = “b”", "straight"), ("a\u{a0}= 1", "no-break"), ("```toml", "Markdown")]
    {
        assert!(read(text).unwrap_err().contains(help), "{text}");
    }
}

#[test]
fn a_flood_of_mistakes_is_cut_short() {
    let error = read(&format!("{SHELF}{}", "[[tray]]\n".repeat(5000))).unwrap_err();
    assert!(error.starts_with("the file has more mistakes than these first 50"), "{error}");
    assert_eq!(error.lines().count(), 51);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn a_made_up_value_never_reaches_the_caller(
        lines in prop::collection::vec(
            "(slot|volts|order|fan|tray|tray.speed|script|speed|'') = (1|'x'|\\[\\]|\\{\\}|\\[\\{\\}, 2\\]|)\
             |\\[(fan|tray|slots)\\]|\\[\\[(fan|tray|slots)\\]\\]|\\PC{0,5}",
            0..6,
        ),
    ) {
        let text = SHELF.replace("slots = 1_024\n", "") + &lines.join("\n");
        prop_assert!(read(&text).unwrap_err().contains("line "));
    }
}
