//! The Rust side of the gRPC API: its generated code, the conversions between its messages and the
//! types of `ssdrig-model`, and the way that a client finds and connects to a coordinator.
//!
//! The `.proto` files are public and stay compatible. This crate is internal to ssdrig, and its
//! interface may change in any release.

mod convert;
pub mod discovery;
pub mod frames;
mod pin;
pub mod transport;

pub use convert::{
    Malformed, WireEnum, convert_all, duration_to_ns, parse_trace_hash,
    remove_reports_unknown_to_first_release, split_into_batches, time_from_unix_ns, unix_ns,
};
pub use pin::certificate_pin;

/// The messages, clients and servers that are generated from `ssdrig/v1/*.proto`.
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every event is a sample, so a box would save nothing"
)]
pub mod v1 {
    tonic::include_proto!("ssdrig.v1");
}

/// The encoded `FileDescriptorSet` of the API, which the coordinator serves for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The metadata key that marks a `FAILED_PRECONDITION` status as a refusal for a drive's safety.
pub const REFUSAL_METADATA_KEY: &str = "ssdrig-refused";
