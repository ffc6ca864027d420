//! Finds the mistakes in a plan that no choice of drive could mend.

use super::fit;
use crate::drive::{Drive, EraseMethod, EraseSupport, Medium, WriteCacheSupport};
use crate::event::Halt;
use crate::plan::{MAX_BAYS, Plan};
use crate::units::MIB;

const LARGEST_CAPACITY_BYTES: u64 = 1 << 50;

/// Fits `plan` to imaginary drives that support everything, and fails if it fits none of them.
pub fn check_on_any_drive(plan: &Plan) -> Result<(), Halt> {
    let fit_to = |capacity_bytes| fit(plan, &ideal_drive(capacity_bytes), 0, MAX_BAYS);
    let Err(halt) = fit_to(LARGEST_CAPACITY_BYTES) else { return Ok(()) };

    // A span in bytes and a span in percent may meet only on a drive of the right size.
    let mut capacity_mib = 1;
    while capacity_mib * MIB < LARGEST_CAPACITY_BYTES {
        if fit_to(capacity_mib * MIB).is_ok() {
            return Ok(());
        }
        capacity_mib += capacity_mib.div_ceil(10);
    }
    Err(halt)
}

fn ideal_drive(capacity_bytes: u64) -> Drive {
    Drive {
        capacity_bytes,
        can_trim: true,
        erase_support: EraseSupport {
            methods: EraseMethod::NAMES.map(|(_, method)| method).to_vec(),
            obstacle: None,
        },
        cache: WriteCacheSupport::Switchable,
        // A simulated drive needs no hook or meter to be configured.
        ..Drive::named(String::new(), "any drive".to_owned(), Medium::Simulated)
    }
}
