//! RAID-0 address arithmetic, and the splitting of a command into fragments for a drive's members,
//! which are the SSDs or hard disks behind its RAID-0 bridge chip.

use super::Drive;
use crate::command::{Command, Op};
use crate::timing::Overhead;

/// A fragment carries at most this much data, which limits how long it occupies a link.
const MAX_FRAGMENT_BYTES: u64 = 128 << 10;

/// The part of a command that crosses the links to one member in one piece.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fragment {
    pub member: usize,
    /// The command that the member executes, in the member's own addresses.
    pub command: Command,
    /// Whether this fragment pays the per-command overhead on the links that all members use. Only
    /// a command's first fragment pays it.
    pub drive_overhead: Overhead,
    /// Whether this fragment pays the per-command overhead on the member's own link and in its
    /// controller. Only a command's first fragment for each member pays it.
    pub member_overhead: Overhead,
}

/// How far [`Drive::next_fragment`] has got through a command. Start with the default value.
#[derive(Debug, Default)]
pub(crate) struct SplitProgress {
    /// The bytes of a read or a write that earlier fragments have covered.
    covered_bytes: u64,
    /// A bit for each member that has been given a fragment.
    reached_members: u32,
}

impl SplitProgress {
    #[inline(always)]
    fn has_reached(&self, member: usize) -> bool {
        self.reached_members & (1 << member) != 0
    }
}

/// A contiguous range of one member's own addresses.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberRange {
    pub member: usize,
    pub offset: u64,
    pub bytes: u64,
}

impl Drive {
    /// Returns the next fragment of `command` and updates `progress`. Returns `None` after the last
    /// fragment.
    #[inline(always)]
    pub fn next_fragment(
        &self,
        command: &Command,
        progress: &mut SplitProgress,
    ) -> Option<Fragment> {
        let MemberRange { member, offset, bytes } = if matches!(command.op, Op::Read | Op::Write) {
            self.next_data_range(command, progress)?
        } else {
            self.next_range_without_data(command, progress)?
        };

        let drive_overhead =
            if progress.reached_members == 0 { Overhead::Charged } else { Overhead::Waived };
        let member_overhead =
            if progress.has_reached(member) { Overhead::Waived } else { Overhead::Charged };
        progress.reached_members |= 1 << member;

        let command = Command { offset, bytes, ..*command };
        Some(Fragment { member, command, drive_overhead, member_overhead })
    }

    /// Returns the next range of a read or a write. A range never crosses a stripe boundary.
    #[inline(always)]
    fn next_data_range(
        &self,
        command: &Command,
        progress: &mut SplitProgress,
    ) -> Option<MemberRange> {
        let remaining_bytes = command.bytes - progress.covered_bytes;
        if remaining_bytes == 0 {
            return None;
        }
        let rest_of_stripe = self.locate(command.offset + progress.covered_bytes);
        let bytes = remaining_bytes.min(rest_of_stripe.bytes).min(MAX_FRAGMENT_BYTES);
        progress.covered_bytes += bytes;
        Some(MemberRange { bytes, ..rest_of_stripe })
    }

    /// Returns the next member's share of a command that carries no data. A flush or an erase goes
    /// once to every member, and a TRIM goes once to each member that holds part of its range.
    #[cold]
    fn next_range_without_data(
        &self,
        command: &Command,
        progress: &SplitProgress,
    ) -> Option<MemberRange> {
        for member in 0..self.members.len() {
            if progress.has_reached(member) {
                continue;
            }
            let start = self.member_bytes_below(member, command.offset);
            let end = self.member_bytes_below(member, command.offset + command.bytes);
            if command.op != Op::Trim || start < end {
                return Some(MemberRange { member, offset: start, bytes: end - start });
            }
        }
        None
    }

    /// Translates the drive's `offset` to a member's address. The returned range runs from there to
    /// the end of the stripe, and is unbounded on a drive without a bridge.
    #[inline]
    pub fn locate(&self, offset: u64) -> MemberRange {
        let Some(bridge) = &self.spec.bridge else {
            return MemberRange { member: 0, offset, bytes: u64::MAX };
        };
        let stripe = offset / bridge.stripe_bytes;
        let offset_in_stripe = offset % bridge.stripe_bytes;
        let members = u64::from(bridge.members);
        MemberRange {
            member: (stripe % members) as usize,
            offset: stripe / members * bridge.stripe_bytes + offset_in_stripe,
            bytes: bridge.stripe_bytes - offset_in_stripe,
        }
    }

    /// Returns how many of the drive's bytes below `offset` are stored on `member`.
    fn member_bytes_below(&self, member: usize, offset: u64) -> u64 {
        let Some(bridge) = &self.spec.bridge else { return offset };
        let stripe_bytes = bridge.stripe_bytes;
        // A row is one stripe on each member.
        let row_bytes = stripe_bytes * u64::from(bridge.members);
        let start_in_row = member as u64 * stripe_bytes;

        let in_whole_rows = offset / row_bytes * stripe_bytes;
        let in_last_row = (offset % row_bytes).saturating_sub(start_in_row).min(stripe_bytes);
        in_whole_rows + in_last_row
    }
}
