//! Decides which steps need the ledger's table, and how much memory that table takes.
//!
//! A *task* is a step as fitted to one drive. A *chain* is the tasks from one purge (a step that
//! erases the drive) to the next, and has one table.

use ssdrig_model::task::{Load, Task};

use super::layer::Lookup;
use super::table::{COARSE_UNIT_BYTES, Table, TableLayout};
use super::{Ledger, LedgerSetup};

/// A table for mixed block sizes may take this fraction of the spare memory to be exact, which
/// leaves room for the tables of other drives.
const EXACT_TABLE_DIVISOR: u64 = 8;

/// Which tasks' changes the ledger must be able to check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Checked {
    /// The tasks that a later step of the same run verifies.
    InThisRun,
    /// All the tracked tasks, as when the drive is checked after the run, or after a crash.
    Afterwards,
}

impl LedgerSetup {
    pub(super) fn choose_lookup(&self, task: &Task, load: &Load, checked: Checked) -> Lookup {
        if checked == Checked::InThisRun && !task.is_checked_in_run {
            return Lookup::Later;
        }
        let grain_bytes = load.range.start | load.change_grain_bytes();
        let ends_in_mid_unit = !load.range.end.is_multiple_of(COARSE_UNIT_BYTES)
            && load.range.end != task.capacity_bytes;
        let splits_simulated_units = self.is_simulated
            && (!grain_bytes.is_multiple_of(COARSE_UNIT_BYTES) || ends_in_mid_unit);

        if load.writes_one_block_after_another()
            && !task.shares_addresses
            && !splits_simulated_units
        {
            Lookup::in_order(load)
        } else {
            Lookup::Table
        }
    }

    /// Returns the layout of the table of one `chain`, if it needs one.
    fn table_layout(&self, chain: &[Task], checked: Checked) -> Option<TableLayout> {
        let mut loads = Vec::new();
        for task in chain.iter().filter(|task| task.needs_ledger && task.changes_data()) {
            if let Some(load) = task.load()
                && matches!(self.choose_lookup(task, load, checked), Lookup::Table)
            {
                loads.push(load);
            }
        }

        let exact = TableLayout::exact(&loads)?;
        // If only a part of a mix is that small, a coarse table still checks the rest exactly.
        let only_mixes_are_small = loads.iter().all(|load| {
            load.options.varied_sizes.is_some()
                || load.change_grain_bytes().is_multiple_of(COARSE_UNIT_BYTES)
        });
        let is_too_large = exact.memory_bytes() > self.spare_memory_bytes / EXACT_TABLE_DIVISOR;
        let must_be_coarse = self.is_simulated || (is_too_large && only_mixes_are_small);
        let coarse = exact.coarsened();
        let coarse_helps = self.is_simulated || coarse.memory_bytes() < exact.memory_bytes();
        Some(if must_be_coarse && coarse_helps && !exact.is_coarse() { coarse } else { exact })
    }

    fn table_bytes(&self, chain: &[Task], checked: Checked) -> u64 {
        let bytes = self.table_layout(chain, checked).map_or(0, |layout| layout.memory_bytes());
        if self.cuts_power { 2 * bytes } else { bytes }
    }

    /// Returns the most memory that the ledger takes at any one time during `tasks`.
    pub fn peak_bytes(&self, tasks: &[Task]) -> u64 {
        let chains = tasks.chunk_by(|_, task| !task.is_purge);
        chains.map(|chain| self.table_bytes(chain, Checked::InThisRun)).max().unwrap_or(0)
    }

    /// Returns the memory that it takes to check, afterwards, what `tasks` had done by `step`.
    pub fn bytes_to_check_afterwards(&self, tasks: &[Task], step: u32) -> u64 {
        self.table_bytes(chain_of(tasks, step), Checked::Afterwards)
    }
}

fn chain_of(tasks: &[Task], step: u32) -> &[Task] {
    let (before, after) = tasks.split_at(step as usize + 1);
    let start = before.iter().rposition(|task| task.is_purge).unwrap_or(0);
    let later_count = after.iter().take_while(|task| !task.is_purge).count();
    &tasks[start..before.len() + later_count]
}

impl Ledger {
    /// Makes the table for the chain of `step`, if a layer needs it and it does not exist yet.
    pub(super) fn allocate_table(&mut self, tasks: &[Task], step: u32, checked: Checked) {
        if self.table.is_some() || !self.needs_table() {
            return;
        }
        let chain = chain_of(tasks, step);
        let layout = self.setup.table_layout(chain, checked).expect("a task needs the table");
        let has_fallbacks =
            self.setup.cuts_power || self.layers.iter().any(|layer| layer.is_at_risk());
        self.table = Some(Table::new(layout, self.layers.len() + chain.len(), has_fallbacks));
    }
}
