//! Decides whether a step does anything to a drive but read it or leave it idle. That is what a
//! read-only drive refuses.
//!
//! The answer comes from the plan alone. So a step is refused even where this drive would have
//! skipped it, as with `if_unsupported = "skip"`.
//!
//! Every `match` here is exhaustive, and every struct is destructured without `..`. A new kind of
//! step or a new key therefore does not compile until someone has said here what it does.

use super::{IoOptions, IoOrder, Step, StepAction, TraceFacts, Transfer};
use crate::drive::DriveChange;
use crate::units::Share;

impl Step {
    /// Lists the ways in which the step changes a drive. The list is empty if the step only reads
    /// or idles. What a replay's trace does is left out, because only [`TraceFacts`] can tell.
    pub fn changes(&self) -> Vec<DriveChange> {
        let Self {
            action,
            write_cache,
            meter,
            name: _,
            kind: _,
            point: _,
            position: _,
            overridden_keys: _,
            skip_if_unsupported: _,
            shortened_by: _,
        } = self;

        let mut changes = match action {
            StepAction::Transfer(transfer) => transfer_changes(transfer),
            StepAction::Trim(_) => vec![DriveChange::Trim],
            StepAction::Purge { .. } => vec![DriveChange::Purge],
            StepAction::SelfTest { .. } => vec![DriveChange::SelfTest],
            StepAction::Flush => vec![DriveChange::Flush],
            StepAction::Hook(_) => vec![DriveChange::Hook],
            // The steps of a round are steps of the plan too.
            StepAction::Idle(_) | StepAction::Rounds { .. } => Vec::new(),
        };
        if write_cache.is_some() {
            changes.push(DriveChange::WriteCache);
        }
        if meter.is_some() {
            changes.push(DriveChange::Meter);
        }
        changes
    }
}

fn transfer_changes(transfer: &Transfer) -> Vec<DriveChange> {
    let Transfer {
        reads: _,
        options,
        access: _,
        region: _,
        block_bytes: _,
        queue_depth: _,
        duration: _,
        bytes: _,
        data: _,
        min_drive_writes: _,
    } = transfer;
    // `flush_every` and `syncs_writes` do nothing in a step that has no writes.
    let IoOptions {
        trims,
        order,
        power_cut,
        flush_every: _,
        syncs_writes: _,
        rate: _,
        has_poisson_arrivals: _,
        warmup: _,
        align_bytes: _,
        distribution: _,
        workers: _,
        verifies: _,
        full_pattern: _,
        varied_sizes: _,
        latency_target: _,
        replay: _,
    } = options;
    let IoOrder {
        trims_first,
        start_delay: _,
        think_time: _,
        think_every: _,
        refill_at: _,
        serializes_overlaps: _,
        read_back: _,
        random_shares: _,
        random_every: _,
        stride_bytes: _,
        is_backwards: _,
        carries_on: _,
    } = order;

    let mut changes = Vec::new();
    if transfer.writes() {
        changes.push(DriveChange::Write);
    }
    if *trims != Share::NONE || *trims_first {
        changes.push(DriveChange::Trim);
    }
    if power_cut.is_some() {
        changes.push(DriveChange::PowerCut);
    }
    changes
}

impl TraceFacts {
    /// Lists the ways in which replaying the trace changes a drive.
    pub fn changes(&self) -> Vec<DriveChange> {
        let Self {
            write_bytes,
            trims,
            flushes,
            requests: _,
            read_bytes: _,
            largest_bytes: _,
            end_bytes: _,
            address_bits: _,
            duration: _,
        } = *self;

        let mut changes = Vec::new();
        for (count, change) in [
            (write_bytes, DriveChange::Write),
            (trims, DriveChange::Trim),
            (flushes, DriveChange::Flush),
        ] {
            if count > 0 {
                changes.push(change);
            }
        }
        changes
    }
}
