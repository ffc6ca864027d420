//! These tests of the runner need no real drive. `closed_form` checks the figures that a step
//! measures, and `drive_faults` checks what the runner does when a drive misbehaves.

mod closed_form;
mod drive_faults;
mod faulty_drive;
mod fixed_latency;
mod formulas;
