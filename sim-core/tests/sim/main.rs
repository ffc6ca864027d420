//! Tests of the simulator through its public API. `fixtures` builds the drives for them, and
//! `workloads` runs commands on those drives.

mod ablation;
mod faults;
mod fixtures;
mod flush;
mod mapping;
mod mechanisms;
mod models;
mod modern;
mod oracle;
mod power_cuts;
mod scaling;
mod timing;
mod workloads;
