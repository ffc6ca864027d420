//! The simulator, through its public interface.

mod bench;
mod mapping;
mod models;
mod oracle;
mod timing;
