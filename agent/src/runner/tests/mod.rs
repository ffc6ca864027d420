//! These tests of the runner need no real drive. `closed_form` checks the figures that a step
//! measures, `drive_faults` checks what the runner does when a drive misbehaves, and `rate_search`
//! checks the search for a latency target.

mod closed_form;
mod drive_faults;
mod faulty_drive;
mod fixed_latency;
mod formulas;
mod rate_search;
mod self_test;
