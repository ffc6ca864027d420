//! The simulator, through its public interface.

mod ablation;
mod bench;
mod faults;
mod flush;
mod mapping;
mod mechanisms;
mod models;
mod oracle;
mod timing;
