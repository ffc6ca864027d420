//! Converts what a step found when it read data back and checked it.

use ssdrig_model::verification::{Flaw, Flaws, Verification};

use crate::v1;

impl From<&Verification> for v1::Verification {
    fn from(verification: &Verification) -> Self {
        Self {
            intact_bytes: verification.intact_bytes,
            unflushed_bytes: verification.unflushed_bytes,
            corrupt: Some((&verification.corrupt).into()),
            stale: Some((&verification.stale).into()),
            misplaced: Some((&verification.misplaced).into()),
        }
    }
}

impl From<v1::Verification> for Verification {
    fn from(verification: v1::Verification) -> Self {
        Self {
            intact_bytes: verification.intact_bytes,
            unflushed_bytes: verification.unflushed_bytes,
            corrupt: verification.corrupt.unwrap_or_default().into(),
            stale: verification.stale.unwrap_or_default().into(),
            misplaced: verification.misplaced.unwrap_or_default().into(),
        }
    }
}

impl From<&Flaws> for v1::Flaws {
    fn from(flaws: &Flaws) -> Self {
        Self { bytes: flaws.bytes, listed: flaws.listed.iter().map(Into::into).collect() }
    }
}

impl From<v1::Flaws> for Flaws {
    fn from(flaws: v1::Flaws) -> Self {
        Self { bytes: flaws.bytes, listed: flaws.listed.into_iter().map(Into::into).collect() }
    }
}

impl From<&Flaw> for v1::Flaw {
    fn from(flaw: &Flaw) -> Self {
        Self {
            offset: flaw.range.start,
            bytes: flaw.range.end - flaw.range.start,
            belongs_at: flaw.belongs_at,
        }
    }
}

impl From<v1::Flaw> for Flaw {
    fn from(flaw: v1::Flaw) -> Self {
        let end = flaw.offset.saturating_add(flaw.bytes);
        Self { range: flaw.offset..end, belongs_at: flaw.belongs_at }
    }
}
