//! Converts between the API's messages and the types of the `ssdrig-model` crate.
//!
//! A message is checked once, as it is converted, so no other code needs to handle a missing field
//! or an unknown enum value. A conversion from a message is a `TryFrom` if it can fail, and a
//! conversion to a message is a `From`.

mod drive;
mod event;
mod first_release;
mod gate;
mod health;
mod ledger;
mod measurement;
mod metric;
mod night;
mod plan;
mod run;
mod self_test;
mod session;
#[cfg(test)]
mod tests;
mod timeline;
mod verification;

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use prost::Message;
use ssdrig_model::ids::TraceHash;

pub use self::first_release::remove_reports_unknown_to_first_release;
use crate::transport::BATCH_BYTES;
use crate::v1;

/// The error for a message that lacks a required field, or has a value that this version does not
/// know. The string names that field or value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a message has a missing or unknown {0}; it may come from a newer ssdrig")]
pub struct Malformed(pub &'static str);

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// Lets [`convert_required`] be used with conversions that cannot fail.
impl From<Infallible> for Malformed {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

/// Converts each message of a repeated field, and stops at the first error.
pub fn convert_all<M, T: TryFrom<M>>(messages: Vec<M>) -> Result<Vec<T>, T::Error> {
    messages.into_iter().map(T::try_from).collect()
}

/// Converts a message that must be present. `field_name` names it in the error if it is absent.
fn convert_required<M, T>(message: Option<M>, field_name: &'static str) -> Result<T, Malformed>
where
    T: TryFrom<M>,
    Malformed: From<T::Error>,
{
    let message = message.ok_or(Malformed(field_name))?;
    Ok(message.try_into()?)
}

/// Splits a run's events into batches of about [`BATCH_BYTES`], each of which
/// fits well within a message.
pub fn split_into_batches(
    entries: impl Iterator<Item = v1::Entry>,
) -> impl Iterator<Item = Vec<v1::Entry>> {
    let mut entries = entries.fuse();
    std::iter::from_fn(move || {
        let mut batch = Vec::new();
        let mut page_bytes = 0;
        while page_bytes < BATCH_BYTES
            && let Some(entry) = entries.next()
        {
            page_bytes += entry.encoded_len();
            batch.push(entry);
        }
        if batch.is_empty() { None } else { Some(batch) }
    })
}

/// Converts the bytes of a message's field to a trace's hash. There must be exactly 32 of them.
pub fn parse_trace_hash(bytes: &[u8]) -> Result<TraceHash, Malformed> {
    bytes.try_into().map(TraceHash).map_err(|_| Malformed("trace hash"))
}

/// Returns a duration in nanoseconds, or `u64::MAX` if it is too long for that.
pub fn duration_to_ns(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Returns a time in nanoseconds since the Unix epoch, or 0 if it is before the epoch.
pub fn unix_ns(time: SystemTime) -> u64 {
    duration_to_ns(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// Returns the time that is this many nanoseconds after the Unix epoch.
pub fn time_from_unix_ns(unix_ns: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns)
}

/// An enum of `ssdrig-model` that is sent as a protobuf enum.
pub trait WireEnum: Sized {
    /// Returns the number of the matching value of the protobuf enum.
    fn number(self) -> i32;

    /// Converts the number of a protobuf value. `UNSPECIFIED` and unknown numbers are errors.
    fn from_number(number: i32) -> Result<Self, Malformed>;
}

/// Implements [`WireEnum`] for an enum of `ssdrig-model`, given the protobuf enum whose variants
/// have the same names. The list of variants must be complete, or the code does not compile.
macro_rules! impl_wire_enum {
    ($model:ident as v1::$wire:ident: $($variant:ident),+) => {
        impl super::WireEnum for $model {
            fn number(self) -> i32 {
                match self {
                    $(Self::$variant => v1::$wire::$variant.into(),)+
                }
            }

            fn from_number(number: i32) -> Result<Self, Malformed> {
                match v1::$wire::try_from(number) {
                    $(Ok(v1::$wire::$variant) => Ok(Self::$variant),)+
                    _ => Err(Malformed(stringify!($wire))),
                }
            }
        }
    };
}
use impl_wire_enum;
