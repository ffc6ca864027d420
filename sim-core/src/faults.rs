//! Fault injection: the errors, stalls and corruption that a simulator model's `[[fault]]` tables
//! schedule.

use crate::command::{Command, CommandError, Op};
use crate::spec::{FaultKind, FaultSpec};
use crate::timing::ns_from_us;

/// The faults that are scheduled for one drive.
///
/// # Calling contract
///
/// For each valid command, call [`inject`](Self::inject) once, at submission. For every command,
/// valid or not, pass its finishing time through [`delay_past_stalls`](Self::delay_past_stalls).
#[derive(Debug)]
pub(crate) struct Faults {
    /// The faults, in the order of their tables in the model's file. A fault that happens only once
    /// is removed when it fires.
    scheduled: Vec<Fault>,
    /// The number of commands that have failed with a media error.
    pub media_errors: u64,
    pub is_power_off: bool,
}

/// One `[[fault]]` table, with its times in nanoseconds.
#[derive(Debug, Clone, Copy)]
struct Fault {
    kind: FaultKind,
    start_ns: u64,
    /// The end of a stall. For any other kind of fault, this equals `start_ns`.
    end_ns: u64,
    /// The address that a command must touch to trigger the fault. `None` matches any address.
    offset: Option<u64>,
}

/// A `media-error` fault that a drive's self-test would find.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct MediaFault {
    /// The bad address in bytes, if the fault has one.
    pub offset: Option<u64>,
}

/// A way in which a drive mishandles a write, and still reports success.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SilentCorruption {
    /// The drive does not store the write at all.
    DroppedWrite,
    /// The drive stores the 4 KiB unit that contains `offset` with one bit wrong.
    FlippedBit { offset: u64 },
}

impl Faults {
    pub fn new(specs: &[FaultSpec]) -> Self {
        Self {
            scheduled: specs.iter().map(Fault::new).collect(),
            media_errors: 0,
            is_power_off: false,
        }
    }

    /// Returns whether a `lost` fault has disconnected the drive by `now_ns`.
    pub fn is_lost(&self, now_ns: u64) -> bool {
        self.scheduled.iter().any(|fault| fault.kind == FaultKind::Lost && fault.start_ns <= now_ns)
    }

    /// Returns the first media error that a read at `at_ns` could meet. Nothing fires.
    pub fn media_error_by(&self, at_ns: u64) -> Option<MediaFault> {
        let is_due =
            |fault: &&Fault| fault.kind == FaultKind::MediaError && fault.start_ns <= at_ns;
        self.scheduled.iter().find(is_due).map(|fault| MediaFault { offset: fault.offset })
    }

    /// Fires the first fault that a command submitted at `now_ns` triggers, if there is one.
    /// Returns the error that the command fails with, or else any corruption that it suffers.
    #[inline]
    pub fn inject(
        &mut self,
        now_ns: u64,
        command: &Command,
    ) -> Result<Option<SilentCorruption>, CommandError> {
        if self.scheduled.is_empty() && !self.is_power_off {
            return Ok(None);
        }
        if self.is_power_off || self.is_lost(now_ns) {
            return Err(CommandError::Lost);
        }
        let is_triggered = |fault: &Fault| fault.start_ns <= now_ns && fault.applies_to(command);
        let Some(index) = self.scheduled.iter().position(is_triggered) else { return Ok(None) };

        let fault = self.scheduled[index];
        // A media error at a given address fires every time, as a bad sector does. Any other fault
        // that a command triggers fires only once.
        let is_bad_address = fault.kind == FaultKind::MediaError && fault.offset.is_some();
        if !is_bad_address {
            self.scheduled.remove(index);
        }

        match fault.kind {
            FaultKind::DroppedWrite => Ok(Some(SilentCorruption::DroppedWrite)),
            FaultKind::FlippedBit => {
                let offset = fault.offset.unwrap_or(command.offset);
                Ok(Some(SilentCorruption::FlippedBit { offset }))
            }
            FaultKind::MediaError => {
                self.media_errors += 1;
                Err(CommandError::Media)
            }
            FaultKind::Stall | FaultKind::Lost => unreachable!("no command triggers these faults"),
        }
    }

    /// Returns the time at which the host gets the completion of a command that finishes at
    /// `done_ns`. A stall holds completions back until it ends.
    #[inline]
    pub fn delay_past_stalls(&self, mut done_ns: u64) -> u64 {
        // One stall can end inside another, so the search repeats.
        while let Some(stall) = self.scheduled.iter().find(|fault| fault.is_stalling_at(done_ns)) {
            done_ns = stall.end_ns;
        }
        done_ns
    }
}

impl Fault {
    fn new(spec: &FaultSpec) -> Self {
        let end_s = spec.at_s + spec.duration_s.unwrap_or(0.0);
        Self {
            kind: spec.kind,
            start_ns: ns_from_us(spec.at_s * 1e6),
            end_ns: ns_from_us(end_s * 1e6),
            offset: spec.offset_bytes,
        }
    }

    #[inline]
    fn is_stalling_at(&self, at_ns: u64) -> bool {
        (self.start_ns..self.end_ns).contains(&at_ns)
    }

    /// Returns whether `command` has the operation and the address that trigger this fault.
    fn applies_to(&self, command: &Command) -> bool {
        let op_matches = match self.kind {
            FaultKind::MediaError => matches!(command.op, Op::Read | Op::Write),
            FaultKind::DroppedWrite | FaultKind::FlippedBit => command.op == Op::Write,
            FaultKind::Stall | FaultKind::Lost => false,
        };
        let range = command.offset..command.offset + command.bytes;
        op_matches && self.offset.is_none_or(|offset| range.contains(&offset))
    }
}
