//! Scenarios: the real binary, with real gRPC and sled, used as its users would use it. They need
//! no root and no other program.
//!
//! Each scenario works in a throw-away `Home`. `home.run(arguments, status)` runs ssdrig there and
//! asserts its exit status, so a line with no `assert!` is often a check too. The statuses are:
//!
//! | status | meaning |
//! |---|---|
//! | 0 | The command succeeded, or the run passed. |
//! | 1 | A drive or a gate failed. |
//! | 2 | The command line or a file that it names has a mistake. |
//! | 3 | The run was inconclusive, or the rig or the store has a fault. |
//! | 4 | ssdrig refused, for safety or because the drive lacks a command. |
//! | 5 | The run was cancelled. |
//!
//! Dropping a `Process` kills it with SIGKILL, so `drop(coordinator)` stands for a crash. A binding
//! such as `_agent` keeps its process running until the scenario ends.

// These modules hold what the scenarios share.
mod assertions;
mod inputs;
mod outputs;
mod person;
mod test_lab;

mod access;
mod acting;
mod api;
mod backups;
mod bench;
mod blame;
mod burn_in;
mod campaigns;
mod charts;
mod compare;
mod confirming;
mod damage;
mod dashboard;
mod doubts;
mod failures;
mod figures;
mod files;
mod finding_runs;
mod fio_jobs;
mod fio_results;
mod formats;
mod grids;
mod guard;
mod health;
mod hooks;
mod lab;
mod lab_faults;
mod latency_target;
mod left_out;
mod local;
mod methods;
mod pages;
mod percentiles;
mod plans;
mod power_cuts;
mod power_hooks;
mod precondition;
mod quarantine;
mod read_only;
mod remote_drives;
mod resume;
mod retention;
mod samples;
mod scheduling;
mod seeded_damage;
mod self_tests;
mod simulated;
mod telemetry;
mod traces;
mod twins;
mod upgrades;
mod verify;
mod verify_later;
mod workloads;
