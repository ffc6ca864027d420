//! Notes, which are the warnings that a row of results can carry.
//!
//! Each note has a fixed code, and a text that says what happened, what that means for the figures,
//! and what to do about it. The submodules have a constructor for every note, grouped by subject.

mod failure;
mod host;
mod imported;
mod latency_target;
mod load;
mod plan;
mod preparation;
mod twin;
mod verifying;

/// Whether a row's figures can be used. A worse validity compares as greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validity {
    Valid,
    /// The figure is right, but should be read together with its note.
    Caveat,
    /// There is no figure, or it does not measure what the step asked for.
    Invalid,
}

impl Validity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Valid => "valid",
            Self::Caveat => "caveat",
            Self::Invalid => "invalid",
        }
    }
}

/// A warning about a row's figures. A note is stored with its text, so an old result reads as it
/// did when it was measured.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Note {
    /// The fixed name of the kind of note, such as `host-bound`. This is a string because a newer
    /// version may have stored a code that this one does not know.
    pub code: String,
    /// The explanation for people. Its wording may change, so no decision depends on it.
    pub text: String,
    /// Whether the note makes its row invalid. Any other note gives its row the validity
    /// [`Caveat`](Validity::Caveat).
    pub invalidates: bool,
}

impl Note {
    // These are the codes that decisions depend on, or that two notes share. Any other code appears
    // only in its note's constructor.
    pub const DID_NOT_COME_BACK: &str = "did-not-come-back";
    pub const EARLY_PLATEAU: &str = "early-plateau";
    pub const HOST_BOUND: &str = "host-bound";
    pub const NO_POWER_CUT: &str = "no-power-cut";
    pub const TOO_FEW_WRITES: &str = "too-few-writes";
    pub(crate) const TRIM_SKIPPED: &str = "trim-skipped";
    const BLOCK_SIZE_SKIPPED: &str = "block-size-skipped";
    const NOISY: &str = "noisy";
    const POINT_OVERRIDDEN: &str = "point-overridden";
    const POOR_OVERLAP: &str = "poor-overlap";
    const SELF_TEST_SKIPPED: &str = "self-test-skipped";
    const SHORTENED: &str = "shortened";
    const SUPERSEDED: &str = "superseded";
    pub const RESUMED: &str = "resumed";
    pub const WRITTEN_FROM_OUTSIDE: &str = "written-from-outside";
    const TOO_FEW_BAYS: &str = "too-few-bays";

    fn caveat(code: &str, text: impl Into<String>) -> Self {
        Self { code: code.to_owned(), text: text.into(), invalidates: false }
    }

    fn invalid(code: &str, text: impl Into<String>) -> Self {
        Self::caveat(code, text).invalidating()
    }

    /// Returns the same note, but as one that makes its row invalid.
    pub fn invalidating(self) -> Self {
        Self { invalidates: true, ..self }
    }

    pub fn validity(&self) -> Validity {
        if self.invalidates { Validity::Invalid } else { Validity::Caveat }
    }

    /// Whether later steps inherit the note. Most notes are inherited, because they may say
    /// something about the state in which their step left the drive. The exceptions say nothing
    /// about the drive: they are about a row's place in its plan, the spread of its repeats, or
    /// how well a twin is known under that row's own load.
    pub(crate) fn is_inherited(&self) -> bool {
        !matches!(
            self.code.as_str(),
            Self::BLOCK_SIZE_SKIPPED
                | Self::NOISY
                | Self::POINT_OVERRIDDEN
                | Self::SELF_TEST_SKIPPED
                | Self::SUPERSEDED
                | Self::TOO_FEW_BAYS
                | Self::TWIN_ASSUMED
                | Self::TWIN_EXTRAPOLATED
                | Self::TWIN_MISSED
        )
    }
}
