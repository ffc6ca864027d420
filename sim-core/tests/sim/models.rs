//! Tests of parsing and validating model files.

use ssdrig_sim_core::Model;

use crate::fixtures::{REMOVE, edited_model, edited_text};

#[test]
fn every_built_in_model_has_its_own_name_and_says_where_each_parameter_comes_from() {
    let not_parameters = ["name", "description", "#"];
    let sources = ["# published", "# fitted", "# assumed"];
    for name in Model::builtin_names() {
        assert_eq!(Model::builtin(name).unwrap().name(), name);

        for line in Model::builtin_text(name).unwrap().lines() {
            let is_parameter =
                line.contains(" = ") && !not_parameters.iter().any(|start| line.starts_with(start));
            if is_parameter {
                assert!(sources.iter().any(|source| line.contains(source)), "{name}: {line}");
            }
        }
    }
}

#[test]
fn a_model_counts_as_built_in_only_while_its_values_are_unchanged() {
    for name in Model::builtin_names() {
        // Rewriting the file loses its comments and its layout, but keeps every value.
        assert!(edited_model(name, &[]).is_builtin(), "{name}");
        assert!(!edited_model(name, &[("description", "'mine'")]).is_builtin(), "{name}");
    }
    assert!(!edited_model("textbook", &[("flash.read_us", "26")]).is_builtin());

    let faster_bus = Model::builtin_text("mac-pro-2009").unwrap().replace("= 810", "= 811");
    assert!(!Model::parse(&faster_bus).unwrap().is_builtin());
}

#[test]
fn an_impossible_model_is_refused_with_its_key() {
    let cases = [
        ("capacity_bytes", "10_000_003_072", "`capacity_bytes` leaves no spare area"),
        ("capacity_bytes", "1000", "`capacity_bytes` must be a positive multiple"),
        ("capacity_bytes", "17_592_186_044_416", "`capacity_bytes` is over 8 TiB"),
        ("flash.dies", "0", "`flash.dies` is 0"),
        ("controller.map_unit_bytes", "8192", "`controller.map_unit_bytes` must be a power of two"),
        ("flash.parity_share", "0.9", "`flash.parity_share` is 0.9"),
        ("host", "{ command_us = -1 }", "`host.command_us` is -1"),
        ("flash.page_bytes", "6000", "`flash.page_bytes` must be a power of two"),
        ("flash.read_us", "nan", "`flash.read_us` is NaN"),
        ("flash.die", "4", "unknown key `die`; did you mean `dies`?"),
        ("link.read_mb_per_s", "-1", "`link.read_mb_per_s` is -1"),
        ("flash", REMOVE, "`flash` must come with"),
        ("cleaning.policy", "'lru'", "unknown policy `lru`; use one of: greedy, fifo"),
        ("controller.compresses_to", "2", "`controller.compresses_to` is 2"),
        ("fault", "[{ kind = 'stall', at_s = 1 }]", "`fault[1].duration_s` is needed"),
        ("name", "'../up'", "`name` must be"),
    ];
    for (key, value, reason) in cases {
        let error = Model::parse(&edited_text("textbook", &[(key, value)])).unwrap_err();
        assert!(error.to_string().contains(reason), "{key} = {value}: {error}");
    }
}

#[test]
fn a_controller_that_compresses_addresses_fewer_pages() {
    let mut edits = vec![("flash.blocks_per_die", "100_000")];
    assert!(Model::parse(&edited_text("textbook", &edits)).is_ok());

    edits.push(("controller.compresses_to", "0.5"));
    let error = Model::parse(&edited_text("textbook", &edits)).unwrap_err();
    assert!(error.to_string().contains("`flash.blocks_per_die` gives one controller more pages"));
}

#[test]
fn a_small_drive_with_too_much_bookkeeping_is_refused() {
    let edits = [
        ("bridge.members", "16"),
        ("capacity_bytes", "1_073_741_824"),
        ("cleaning.blocks_at_once", "1"),
        ("flash.pages_per_block", "4"),
        ("flash.blocks_per_die", "65_536"),
    ];
    let error = Model::parse(&edited_text("electra-max-960", &edits)).unwrap_err();
    assert!(error.to_string().contains("superblocks and buffer pages"), "{error}");
}

#[test]
fn a_rig_that_is_too_large_or_lacks_a_drive_is_refused() {
    let cases = [
        (format!("{:?}", ["electra-max-960"; 17]), "`bus.bays` makes 17 TiB of flash"),
        ("['mac-pro-2009']".to_owned(), "neither a built-in drive"),
    ];
    for (bays, reason) in cases {
        let link = "{ read_mb_per_s = 1, write_mb_per_s = 1, command_us = 0, full_duplex = true }";
        let text = format!("name = 'rig'\nbus = [{{ bays = {bays}, link = {link} }}]");
        let error = Model::parse(&text).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn case_and_quotes_do_not_change_a_model() {
    let edits = [("cleaning.policy", "'GREEDY'"), ("controller.trim", "'True'")];
    let text = edited_text("textbook", &edits).replace("[flash]", "[FLASH]");
    let text = text.replace("sector_bytes = 512", "Sector_Bytes = '512'");
    assert!(text.contains("'512'"));
    assert!(Model::parse(&text).unwrap().is_builtin());
}

#[test]
fn every_mistake_is_reported_with_its_line_and_causes_no_other() {
    let edits = [
        ("link.command_us", "-1"),
        ("flash.dies", "'many'"),
        ("flash.read_us", "-5"),
        ("cleaning.policy", "'gredy'"),
        ("fault", "[{ kind = 'stal', at_s = 1, duration_s = 1 }]"),
    ];
    let text = edited_text("textbook", &edits);
    let error = Model::parse(&text).unwrap_err().to_string();

    assert!(error.starts_with("the file has 5 mistakes"), "{error}");
    for (written, message) in [
        ("= -1", "`link.command_us` is -1"),
        ("many", "`dies` cannot be `many`"),
        ("= -5", "`flash.read_us` is -5"),
        ("gredy", "unknown policy `gredy`; did you mean `greedy`?"),
        ("stal", "unknown kind `stal`; did you mean `stall`?"),
    ] {
        let line = text.lines().position(|line| line.contains(written)).unwrap() + 1;
        assert!(error.contains(&format!("line {line}: {message}")), "{error}");
    }
}

#[test]
fn no_wrong_or_missing_value_stops_the_checks_of_the_other_keys() {
    for name in ["revodrive", "nvme-slc-1tb", "hdd-7200", "mac-pro-esata"] {
        let text = Model::builtin_text(name).unwrap();
        for line in text.lines().filter(|line| line.contains(" = ") && !line.starts_with('#')) {
            let (key, _) = line.split_once(" = ").unwrap();
            for value in ["0", "4_294_967_295", "'x'", "{}"] {
                // Some of these models are valid. None may panic in the checks that follow.
                let _ = Model::parse(&text.replacen(line, &format!("{key} = {value}"), 1));
            }
            let misspelt = text.replacen(&format!("\n{line}"), &format!("\nx{line}"), 1);
            let error = Model::parse(&misspelt).unwrap_err().to_string();
            assert!(error.starts_with("line "), "{name}: {error}");
        }
    }
}
