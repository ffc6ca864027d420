//! Tests of the runner that need no real drive.

mod closed_form;
mod drive_faults;
mod faulty_drive;
mod fixed_latency;
mod formulas;
