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
        let kinds = [
            ("data-corrupt", &verification.corrupt, "are not what any write put there"),
            ("data-stale", &verification.stale, "lack their last write"),
            ("data-misplaced", &verification.misplaced, "belong at another address"),
        ];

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
             allowed to lose such writes. To require them, flush first, or turn the write cache \
             off.",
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
