//! The thread of one part (one agent's share of a run). It compiles the plan, runs it, and writes
//! the events to the part's spool, a local file that holds them until the coordinator has them.

use std::fmt::Display;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::plan::Plan;
use ssdrig_model::session::Assignment;
use tokio::sync::mpsc::UnboundedSender;

use super::trace_fetcher::TraceFetcher;
use crate::inventory::Inventory;
use crate::runner::{Attempt, Precedent, Runner};
use crate::session::SessionInput;
use crate::spool::Spool;
use crate::spool_writer;
use crate::stop::{Stop, halt_on_panic};

/// How often the thread tries again to write its spool, if the part has ended and its last events
/// could not be written.
const SYNC_RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Everything that the thread of one part needs.
pub(super) struct PartThread {
    pub assignment: Assignment,
    pub attempt: Attempt,
    pub stop: Stop,
    pub inventory: Arc<Inventory>,
    pub trace_fetcher: Arc<TraceFetcher>,
    pub to_session: UnboundedSender<SessionInput>,
}

impl PartThread {
    /// Runs the part, and returns once all its events are durable in `spool`.
    ///
    /// The session is told whenever more events are durable. It is told that the part has ended
    /// only after the [`Runner`] has returned, because the drives are not free for another part
    /// until then.
    pub fn run(self, mut spool: Spool) {
        let part = self.assignment.part;

        let mut has_ended = false;
        let on_batch = |batch: Vec<Entry>, durable_count: Option<u64>| {
            has_ended |= batch.iter().any(|entry| matches!(entry.event, Event::Ended(_)));
            if !has_ended && let Some(count) = durable_count {
                let _ = self.to_session.send(SessionInput::Spooled { part, count, ended: false });
            }
        };
        spool_writer::spool_events(&mut spool, &self.stop, on_batch, |emit| {
            self.prepare_and_run(&|event| emit(part.index, event));
        });

        let count = loop {
            match spool.sync() {
                Ok(count) => break count,
                Err(_) => thread::sleep(SYNC_RETRY_INTERVAL),
            }
        };
        let _ = self.to_session.send(SessionInput::Spooled { part, count, ended: true });
    }

    /// Runs the part, or else emits an `Ended` event that says why it cannot begin.
    fn prepare_and_run(&self, emit: &(dyn Fn(Event) + Sync)) {
        let Assignment { header, part, drives, start } = &self.assignment;

        // A part must end even if preparing it panics, or the coordinator would keep the part's
        // drives reserved for ever.
        let prepared = halt_on_panic(|| {
            let plan = self.compile_plan()?;
            self.trace_fetcher.fetch_missing(&plan, &self.stop)?;
            let library = &self.trace_fetcher.library;
            let first_bay = header.bays_of(part.index).start;
            let precedent = Precedent::of(header, start);
            Runner::prepare(
                &self.inventory,
                library,
                &plan,
                drives,
                first_bay,
                header.bays,
                precedent,
            )
        });

        match prepared {
            Ok(runner) => runner.run(header, &self.attempt, &self.stop, emit),
            Err(halt) => {
                tracing::warn!(
                    run = header.id.0,
                    trace_id = header.trace_id(),
                    reason = halt.reason,
                    "work on the assigned drives cannot begin"
                );
                emit(Event::Ended(halt.into_ending(SystemTime::now())));
            }
        }
    }

    /// Compiles the plan from its source. This fails if the agent's version of ssdrig does not read
    /// the plan in the same way as the version that accepted it.
    fn compile_plan(&self) -> Result<Plan, Halt> {
        let header = &self.assignment.header;
        let version_mismatch = |difference: &dyn Display| {
            let reason = format!(
                "the plan was checked by ssdrig {}, but {} has ssdrig {}, which reads it \
                 differently: {difference}",
                header.version,
                self.inventory.host,
                env!("CARGO_PKG_VERSION"),
            );
            Halt::new(Outcome::BadPlan, reason)
        };

        let mut plan = ssdrig_plan_compiler::compile_for(&header.source, header.bays)
            .map_err(|error| version_mismatch(&error.problems[0].complaint))?;
        if !plan.outline().has_same_steps(&header.outline) {
            return Err(version_mismatch(&"the plan expands to other steps"));
        }
        plan.checks_earlier_run = header.verified_run.is_some();
        Ok(plan)
    }
}
