//! Writes a step's summary, which says what the step does in a few words.
//!
//! Runs store their steps' summaries, and a step that has no fingerprint (a hash of its settings)
//! is compared by its summary. The text must therefore never change, here or in any `Display` that
//! it calls.

use std::fmt;

use super::{Region, SteadyLimits, Step, StepAction, StepKind, Transfer, WriteData};
use crate::units::{self, Share};

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        match &self.action {
            StepAction::Transfer(transfer) => write_transfer(f, self, transfer),
            StepAction::Trim(region) => region.fmt(f),
            StepAction::Rounds { rounds, .. } if rounds.tracked.is_empty() => {
                write!(f, ", {} of them", rounds.max_rounds)
            }
            StepAction::Rounds { rounds, .. } => {
                f.write_str(" until steady")?;
                if rounds.limits != SteadyLimits::default() {
                    let SteadyLimits { max_range, max_drift } = rounds.limits;
                    write!(f, " (range {max_range}, drift {max_drift})")?;
                }
                write!(f, ", at most {}", rounds.max_rounds)
            }
            StepAction::SelfTest { length, .. } => write!(f, ", {}", length.name()),
            StepAction::Hook(name) => write!(f, " {name}"),
            StepAction::Purge { method: Some(method), .. } => write!(f, " by {}", method.name()),
            StepAction::Idle(duration) => write!(f, " for {}", units::format_duration(*duration)),
            StepAction::Purge { .. } | StepAction::Flush => Ok(()),
        }
    }
}

fn write_transfer(f: &mut fmt::Formatter<'_>, step: &Step, transfer: &Transfer) -> fmt::Result {
    let blocks = describe_blocks(transfer);
    write!(f, "{}, {blocks} at depth {}", transfer.region, transfer.queue_depth)?;
    if step.kind.fixed_read_share().is_none() {
        write!(f, ", {} reads", transfer.reads)?;
        if transfer.options.trims != Share::NONE {
            write!(f, ", {} TRIMs", transfer.options.trims)?;
        }
    }
    // Whether a replay writes is not known until its trace has been read.
    if transfer.writes() || step.kind == StepKind::Replay {
        write!(f, ", {} data", transfer.data)?;
    }

    match (transfer.duration.map(units::format_duration), transfer.bytes) {
        (Some(duration), Some(bytes)) => write!(f, ", for {duration} or {bytes}")?,
        (Some(duration), None) => write!(f, ", for {duration}")?,
        (None, Some(bytes)) => write!(f, ", for {bytes}")?,
        (None, None) => {}
    }

    write!(f, "{}", transfer.options)?;
    if transfer.options.power_cut.is_some() {
        f.write_str(", then cutting the power")?;
    }
    if transfer.options.verifies && step.kind != StepKind::Verify {
        f.write_str(", verifying")?;
    }
    match step.write_cache {
        Some(true) => f.write_str(", write cache on"),
        Some(false) => f.write_str(", write cache off"),
        None => Ok(()),
    }
}

/// Describes the step's block size, its mix of sizes, or the trace that decides the sizes.
fn describe_blocks(transfer: &Transfer) -> String {
    if let Some(replay) = &transfer.options.replay {
        return replay.to_string();
    }
    match &transfer.options.varied_sizes {
        Some(sizes) => sizes.to_string(),
        None => units::format_size(transfer.block_bytes.into()),
    }
}

impl fmt::Display for WriteData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Zeros => f.write_str("zeros"),
            Self::Repeated(bytes) => write!(f, "0x{}", hex::encode(bytes)),
            &Self::INCOMPRESSIBLE => f.write_str("incompressible"),
            &Self::COMPRESSIBLE => f.write_str("compressible"),
            Self::Distinct(share) => share.fmt(f),
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(span) = self.span {
            write!(f, " over {span}")?;
        }
        if !self.offset.is_zero() {
            write!(f, " from {}", self.offset)?;
            if let Some(align_bytes) = self.offset_align_bytes {
                write!(f, " rounded up to {}", units::format_size(align_bytes))?;
            }
        }
        Ok(())
    }
}
