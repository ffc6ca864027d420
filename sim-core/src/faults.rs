//! A drive's scheduled faults.

use crate::command::{Command, CommandError, Op};
use crate::spec::{FaultKind, FaultSpec};
use crate::timing::ns_from_us;

#[derive(Debug)]
pub(crate) struct Faults {
    pending: Vec<Fault>,
    pub media_errors: u64,
}

#[derive(Debug, Clone, Copy)]
struct Fault {
    kind: FaultKind,
    from_ns: u64,
    until_ns: u64,
    offset: Option<u64>,
}

/// What a drive does to a write without telling.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Damage {
    Dropped,
    /// A bit of the unit at this address is stored wrongly.
    Flipped(u64),
}

impl Faults {
    pub fn new(specs: &[FaultSpec]) -> Self {
        let fault = |spec: &FaultSpec| Fault {
            kind: spec.kind,
            from_ns: ns_from_us(spec.at_s * 1e6),
            until_ns: ns_from_us((spec.at_s + spec.duration_s.unwrap_or(0.0)) * 1e6),
            offset: spec.offset_bytes,
        };
        Self { pending: specs.iter().map(fault).collect(), media_errors: 0 }
    }

    pub fn is_lost(&self, now_ns: u64) -> bool {
        self.pending.iter().any(|fault| fault.kind == FaultKind::Lost && fault.from_ns <= now_ns)
    }

    /// What befalls a `command` that is sent now.
    #[inline]
    pub fn strike(
        &mut self,
        now_ns: u64,
        command: &Command,
    ) -> Result<Option<Damage>, CommandError> {
        if self.pending.is_empty() {
            return Ok(None);
        }
        if self.is_lost(now_ns) {
            return Err(CommandError::Lost);
        }
        let Some(index) =
            self.pending.iter().position(|it| it.from_ns <= now_ns && it.awaits(command))
        else {
            return Ok(None);
        };
        // A bad address stays bad. Everything else happens once.
        let fault = self.pending[index];
        if fault.kind != FaultKind::MediaError || fault.offset.is_none() {
            self.pending.remove(index);
        }
        match fault.kind {
            FaultKind::DroppedWrite => Ok(Some(Damage::Dropped)),
            FaultKind::FlippedBit => {
                Ok(Some(Damage::Flipped(fault.offset.unwrap_or(command.offset))))
            }
            _ => {
                self.media_errors += 1;
                Err(CommandError::Media)
            }
        }
    }

    /// When a command that is done at `done_ns` is answered: in a stall, only at its end.
    #[inline]
    pub fn delay(&self, mut done_ns: u64) -> u64 {
        while let Some(stall) =
            self.pending.iter().find(|it| (it.from_ns..it.until_ns).contains(&done_ns))
        {
            done_ns = stall.until_ns;
        }
        done_ns
    }
}

impl Fault {
    fn awaits(&self, command: &Command) -> bool {
        let suits = match self.kind {
            FaultKind::MediaError => matches!(command.op, Op::Read | Op::Write),
            FaultKind::DroppedWrite | FaultKind::FlippedBit => command.op == Op::Write,
            FaultKind::Stall | FaultKind::Lost => false,
        };
        suits
            && self
                .offset
                .is_none_or(|it| (command.offset..command.offset + command.bytes).contains(&it))
    }
}
