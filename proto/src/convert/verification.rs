//! Converts what a step found when it read data back and checked it, and how a power cut went.

use std::time::Duration;

use ssdrig_model::measurement::PowerCutResult;
use ssdrig_model::verification::{Flaw, Flaws, PowerLossDamage, Verification};

use super::duration_to_ns;
use crate::v1;

impl From<&Verification> for v1::Verification {
    fn from(verification: &Verification) -> Self {
        Self {
            intact_bytes: verification.intact_bytes,
            unflushed_bytes: verification.unflushed_bytes,
            corrupt: Some((&verification.corrupt).into()),
            stale: Some((&verification.stale).into()),
            misplaced: Some((&verification.misplaced).into()),
            unordered_bytes: verification.unordered_bytes,
            power_loss: verification.power_loss.as_deref().map(Into::into),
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
            unordered_bytes: verification.unordered_bytes,
            power_loss: verification.power_loss.map(|damage| Box::new(damage.into())),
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

impl From<&PowerLossDamage> for v1::PowerLossDamage {
    fn from(damage: &PowerLossDamage) -> Self {
        let [lost_flushed, torn, corrupt, old_data] =
            damage.flaws().map(|(_, flaws)| Some(flaws.into()));
        Self { lost_flushed, torn, corrupt, old_data }
    }
}

impl From<v1::PowerLossDamage> for PowerLossDamage {
    fn from(damage: v1::PowerLossDamage) -> Self {
        Self {
            lost_flushed: damage.lost_flushed.unwrap_or_default().into(),
            torn: damage.torn.unwrap_or_default().into(),
            corrupt: damage.corrupt.unwrap_or_default().into(),
            old_data: damage.old_data.unwrap_or_default().into(),
        }
    }
}

impl From<PowerCutResult> for v1::PowerCutResult {
    fn from(PowerCutResult { happened, came_back, back_after }: PowerCutResult) -> Self {
        Self { happened, came_back, back_after_ns: back_after.map(duration_to_ns) }
    }
}

impl From<v1::PowerCutResult> for PowerCutResult {
    fn from(v1::PowerCutResult { happened, came_back, back_after_ns }: v1::PowerCutResult) -> Self {
        Self { happened, came_back, back_after: back_after_ns.map(Duration::from_nanos) }
    }
}
