//! Messages become checked model types here, once, and back.

mod drive;
mod event;
mod gate;
mod health;
mod measurement;
mod night;
mod plan;
mod run;
mod session;
#[cfg(test)]
mod tests;
mod timeline;

use std::time::{Duration, SystemTime};

use prost::Message;
use ssdrig_model::ids::TraceHash;

use crate::transport::PAGE_BYTES;
use crate::v1;

/// A message lacks something that it must have, or has a value that this version does not know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("a message has a missing or unknown {0}; it may come from a newer ssdrig")]
pub struct Malformed(pub &'static str);

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub fn convert_all<M, T: TryFrom<M>>(messages: Vec<M>) -> Result<Vec<T>, T::Error> {
    messages.into_iter().map(T::try_from).collect()
}

/// Cuts `entries` into lists that each fit well within a message.
pub fn pages(entries: impl Iterator<Item = v1::Entry>) -> impl Iterator<Item = Vec<v1::Entry>> {
    let mut entries = entries.fuse();
    std::iter::from_fn(move || {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some(entry) = entries.next()
        {
            bytes += entry.encoded_len();
            page.push(entry);
        }
        (!page.is_empty()).then_some(page)
    })
}

fn required<M, T>(message: Option<M>, what: &'static str) -> Result<T, Malformed>
where
    T: TryFrom<M>,
    Malformed: From<T::Error>,
{
    Ok(message.ok_or(Malformed(what))?.try_into()?)
}

impl From<std::convert::Infallible> for Malformed {
    fn from(never: std::convert::Infallible) -> Self {
        match never {}
    }
}

pub fn trace_hash(bytes: &[u8]) -> Result<TraceHash, Malformed> {
    bytes.try_into().map(TraceHash).map_err(|_| Malformed("trace hash"))
}

pub fn ns(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub fn unix_ns(time: SystemTime) -> u64 {
    ns(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

pub fn time(unix_ns: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns)
}

/// An enum of the model that has a twin on the wire.
pub trait Numbered: Sized {
    fn number(self) -> i32;
    fn from_number(number: i32) -> Result<Self, Malformed>;
}

/// Pairs a model enum with the wire enum whose variants have the same names.
macro_rules! twins {
    ($model:ident, $wire:ident: $($variant:ident),+) => {
        impl super::Numbered for $model {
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
use twins;
