//! Scenarios: the real binary, with real gRPC and sled, used as its users would use it. They need
//! no root and no other program.

mod access;
mod api;
mod backups;
mod blame;
mod campaigns;
mod compare;
mod damage;
mod dashboard;
mod doubts;
mod failures;
mod figures;
mod files;
mod formats;
mod guard;
mod health;
mod hooks;
mod lab;
mod lab_faults;
mod left_out;
mod local;
mod methods;
mod plans;
mod quarantine;
mod retention;
mod samples;
mod scheduling;
mod seeded_damage;
mod simulated;
mod telemetry;
mod traces;
mod upgrades;
mod verify;
mod workloads;

/// Makes the torture plan small enough for a test file.
const SMALL: &str = "--shorten 3600 --set probe.bytes=16MiB";

/// Writes until it is stopped.
const ENDLESS: &str = r#"
    [[step]]
    name = "first"
    do = "sequential-write"
    bytes = "4MiB"

    [[step]]
    name = "endless"
    do = "random-write"
    queue_depth = 2
    duration = "300d"

    [[step]]
    name = "last"
    do = "flush"
"#;

const TOGETHER: &str = r#"
    [target]
    together = true
    count = "all"

    [[step]]
    name = "write"
    do = "sequential-write"
    queue_depth = 4
    duration = "0.5s"
    matrix = { bays = [1, 2] }
"#;
