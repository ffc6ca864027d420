//! The notes (warnings on a row of results) about what a step found when it read data back and
//! checked it.

use super::Note;
use crate::units::{format_size, rough_size};
use crate::verification::{Flaw, Flaws, Verification};

/// The number of address ranges that one note spells out.
const MAX_RANGES_SHOWN: usize = 5;

impl Note {
    /// Returns a note for each kind of wrong data that was found.
    pub fn flaws(verification: &Verification) -> Vec<Self> {
        let mut kinds = Vec::new();
        if let Some(damage) = &verification.power_loss {
            kinds.extend([
                (
                    "lost-flushed-writes",
                    &damage.lost_flushed,
                    "lack a write that was flushed before the power was cut",
                ),
                (
                    "torn-sectors",
                    &damage.torn,
                    "are in torn sectors, which hold parts of two writes",
                ),
                (
                    "data-corrupt",
                    &damage.corrupt,
                    "were being written when the power was cut, and are corrupt",
                ),
                (
                    "old-data-damaged",
                    &damage.old_data,
                    "of old data, which was not being written, are damaged since the power was cut",
                ),
            ]);
        }
        if kinds.iter().map(|(_, flaws, _)| flaws.bytes).sum::<u64>() < verification.flawed_bytes()
        {
            kinds.extend([
                ("data-corrupt", &verification.corrupt, "are not what any write put there"),
                ("data-stale", &verification.stale, "lack their last write"),
                ("data-misplaced", &verification.misplaced, "belong at another address"),
            ]);
        }

        let mut notes = Vec::new();
        for (code, flaws, meaning) in kinds {
            if flaws.bytes > 0 {
                let text = format!("{} bytes {meaning}: {}.", flaws.bytes, describe_flaws(flaws));
                notes.push(Self::invalid(code, text));
            }
        }
        notes
    }

    /// Writes of this many `bytes` were lost in a power cut before they had been flushed.
    pub fn unflushed_lost(bytes: u64) -> Self {
        let text = format!(
            "{} of writes had not been flushed when the power was cut, and were lost. A drive is \
             allowed to lose such writes. To require them all, set `sync = true`, or turn the \
             write cache off.",
            rough_size(bytes)
        );
        Self::caveat("unflushed-lost", text)
    }

    /// The writes of the step `left_out`, and of those before it, cannot be checked.
    pub fn partly_verified(left_out: &str) -> Self {
        let text = format!(
            "Only the data that was written after `{left_out}` is checked, because that step's \
             own writes cannot be verified. To check the whole span, fill it after that step."
        );
        Self::caveat("partly-verified", text)
    }

    /// For this many `bytes`, any of several writes was accepted.
    pub fn order_unknown(bytes: u64) -> Self {
        let text = format!(
            "For {} of the reads, any of several writes was accepted, so corruption is found there, \
             but a lost write may not be. That happens where two streams wrote the same address, and \
             where a write covered only a part of 4 KiB on a simulated or a very large drive.",
            rough_size(bytes)
        );
        Self::caveat("order-unknown", text)
    }

    /// The step was to end with a power cut, and there was none. `cause` is worded to follow "The
    /// power was not seen to be cut with I/O in flight: ".
    pub fn no_power_cut(cause: &str) -> Self {
        let text = format!(
            "The power was not seen to be cut with I/O in flight: {cause}. So the run cannot pass. \
             Check the step's time, the hook and the outlet."
        );
        Self::invalid(Self::NO_POWER_CUT, text)
    }

    /// The drive did not come back after a power cut. `cause` is worded to follow "after its power
    /// was cut: ".
    pub fn not_back(cause: &str) -> Self {
        let text = format!(
            "The drive did not come back after its power was cut: {cause}. Reconnect it, and then \
             end its quarantine with `ssdrig release`."
        );
        Self::invalid(Self::DID_NOT_COME_BACK, text)
    }

    /// Before this attempt began, the data that the last one left was checked, and this was found.
    pub fn earlier_attempt_checked(verification: &Verification) -> Self {
        let checked = rough_size(verification.checked_bytes());
        let finding = if verification.flawed_bytes() > 0 {
            "Some of it is wrong, so nothing more was written.".to_owned()
        } else if verification.unflushed_bytes > 0 {
            let lost = rough_size(verification.unflushed_bytes);
            format!("It lacked only {lost} that had not been flushed, which a drive may lose.")
        } else {
            "It was intact.".to_owned()
        };
        let text = format!(
            "Before this step, ssdrig checked the {checked} that the interrupted attempt had \
             written. {finding}"
        );
        Self::caveat("earlier-attempt-checked", text)
    }

    /// A step found wrong data, and then a crash lost the details.
    pub fn wrong_data_before_crash() -> Self {
        Self::invalid(
            "data-corrupt",
            "The step read wrong data. It was then interrupted, so the addresses and the kind of \
             damage are not known.",
        )
    }

    /// Some program other than ssdrig has written to the drive, since the data that is being checked.
    pub fn written_from_outside() -> Self {
        Self::caveat(
            Self::WRITTEN_FROM_OUTSIDE,
            "Another program has written to the drive since ssdrig wrote its data. If any data is \
             wrong, that program may be the cause.",
        )
    }

    /// The data that the last attempt left could not be checked. `cause` follows "because".
    pub fn earlier_attempt_unchecked(cause: &str) -> Self {
        let text =
            format!("What the interrupted attempt had written was not checked, because {cause}.");
        Self::caveat("earlier-attempt-unchecked", text)
    }

    pub fn nothing_verified() -> Self {
        Self::invalid(
            "nothing-verified",
            "The step could not check any of the data that it read. This run has not written those \
             addresses, or they have since been trimmed or handed to a hook. Write the step's span \
             first.",
        )
    }
}

/// Lists the first few ranges of wrong data, and says how much more there is.
fn describe_flaws(flaws: &Flaws) -> String {
    let shown = &flaws.listed[..flaws.listed.len().min(MAX_RANGES_SHOWN)];
    let mut description = shown.iter().map(describe_flaw).collect::<Vec<_>>().join("; ");

    if flaws.listed.len() > shown.len() {
        let shown_bytes: u64 = shown.iter().map(|flaw| flaw.range.end - flaw.range.start).sum();
        description += &format!(
            "; and {} bytes elsewhere. The JSON lists the first {} places",
            flaws.bytes.saturating_sub(shown_bytes),
            flaws.listed.len()
        );
    }
    description
}

fn describe_flaw(Flaw { range, belongs_at }: &Flaw) -> String {
    let found = format!("{} at byte {}", format_size(range.end - range.start), range.start);
    match belongs_at {
        Some(origin) => format!("{found}, written to byte {origin}"),
        None => found,
    }
}
