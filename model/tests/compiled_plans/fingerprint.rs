//! Tests of which settings a step's fingerprint depends on.

use std::collections::HashSet;

use ssdrig_model::plan::Fingerprint;
use ssdrig_plan_compiler::fixtures::plan;

/// The fingerprint of the step that has these TOML keys.
fn fingerprint(keys: &str) -> Fingerprint {
    plan(&format!("step = [{{ {keys} }}]")).steps[0].fingerprint()
}

#[test]
fn the_fingerprint_of_a_stored_step_never_changes() {
    let keys = "do = 'random-write', block_size = '4KiB', queue_depth = 32, duration = '1s'";
    assert_eq!(fingerprint(keys), Fingerprint(0x45ffea4ade5710e8));
}

#[test]
fn a_fingerprint_does_not_depend_on_a_name_or_on_how_a_value_is_spelt() {
    assert_eq!(
        fingerprint("do = 'random-read', name = 'a', block_size = '4k', duration = '60s'"),
        fingerprint("do = 'random-read', name = 'b', block_size = 4096, duration = '1min'"),
    );
}

#[test]
fn each_setting_that_changes_the_workload_changes_the_fingerprint() {
    let settings = [
        "name = 'plain'",
        "block_size = '8KiB'",
        "queue_depth = 7",
        "workers = 2",
        "span = '50%'",
        "offset = '1MiB'",
        "bytes = '1GiB'",
        "bytes = '1x'",
        "rate = '100 IOPS'",
        "rate = '100B/s'",
        "warmup = '1s'",
        "data = 'zeros'",
        "data = 'compressible'",
        "pattern = 'full'",
        "flush_every = 4",
        "write_cache = 'off'",
        "hot_zones = [{ ios = '80%', span = '20%' }]",
    ];
    let fingerprints = settings
        .map(|setting| fingerprint(&format!("do = 'random-write', duration = '1s', {setting}")));
    assert_eq!(HashSet::from(fingerprints).len(), settings.len());
}
