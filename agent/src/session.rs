//! The agent's half of its session with the coordinator, as a state machine with no sockets, files
//! or clock. It tracks which parts the agent has, and how many events of each the coordinator has
//! acknowledged.
//!
//! A *part* is one agent's share of a run. Its *spool* is the local file that holds its events
//! until the coordinator has stored them. A *hello* is the agent's first message on a connection.

use std::collections::BTreeMap;
use std::ops::Range;

use ssdrig_model::event::Halt;
use ssdrig_model::ids::PartId;
use ssdrig_model::session::{Assignment, ToAgent};

pub use crate::runner::BarrierRelease;

/// The maximum number of events in one message.
const MAX_EVENTS_PER_MESSAGE: u64 = 500;

/// Decides which parts to start and stop, which events to send, and when a spool may be deleted.
///
/// # Calling contract
///
/// The caller passes everything that happens to [`handle`](Self::handle), and carries out the
/// actions that it returns, in order.
///
/// - At start-up, report each recovered spool as `Spooled`, so that the first hello lists its part.
/// - On each new connection, send a hello that lists [`parts`](Self::parts), and then report
///   `Connected`. Report each message as `Received`, and the loss of the connection as
///   `Disconnected`.
/// - After a `Start`, report `Spooled` whenever more of the part's events are durable, and set
///   `ended` in the last report. Report `Abandoned` if the part cannot have a spool.
///
/// In return, the session guarantees that:
///
/// - a part that the session already has is not started again, however often it is assigned;
/// - a part is not started while another is still running on any of its drives;
/// - only durable events are sent, in order, and a part has at most one unacknowledged message;
/// - after a reconnection, sending resumes from the last acknowledged event;
/// - a spool is discarded only when its part has ended, and every event has been acknowledged.
#[derive(Debug, Default)]
pub struct Session {
    is_connected: bool,
    parts: BTreeMap<PartId, PartProgress>,
}

/// How far one part has got, in running and in having its events stored.
#[derive(Debug, Default)]
struct PartProgress {
    drive_names: Vec<String>,
    /// The part's assignment, for as long as the part is waiting to start.
    waiting_assignment: Option<Box<Assignment>>,
    /// Why the coordinator has told the part to stop, if it has.
    halt: Option<Halt>,
    /// How many events are durable in the spool. Only those are sent, because a power cut could
    /// lose any other event, and its number would then be reused for a different event.
    spooled_events: u64,
    acknowledged_events: u64,
    /// If a message is waiting to be acknowledged, the number of the first event after it.
    sent_until: Option<u64>,
    /// Whether the part has ended, and its last event is durable.
    has_ended: bool,
    /// Whether the coordinator has disowned the part, by saying that it does not know the part.
    is_disowned: bool,
}

/// Something that has happened, which the [`Session`] must be told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SessionInput {
    /// A connection is open, and a hello that lists [`Session::parts`] has been sent on it.
    Connected,
    Disconnected,
    /// A message has come from the coordinator.
    Received(ToAgent),
    /// The part's first `count` events are durable. If it has `ended`, they are all its events.
    Spooled {
        part: PartId,
        count: u64,
        ended: bool,
    },
    /// The part has ended, and a new spool of `count` events has replaced its damaged one.
    Salvaged {
        part: PartId,
        count: u64,
    },
    /// The part has no spool, and never will.
    Abandoned(PartId),
}

/// Something that the [`Session`] needs its caller to do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SessionAction {
    /// Start the part. If the part was told to stop while it was waiting to start, the `Halt` says
    /// why, and the part must end at once.
    Start(Box<Assignment>, Option<Halt>),
    /// Ask the part to stop.
    Stop(PartId, Halt),
    /// Let the part pass the barrier at which it waits for the other hosts that run in step with
    /// it.
    Release(PartId, BarrierRelease),
    /// Read the events with these numbers from the part's spool, and send them as one message.
    Send { part: PartId, numbers: Range<u64> },
    /// Delete the part's spool, because the coordinator has all of it.
    Discard(PartId),
    /// Keep the part's spool, and mark it as disowned: the coordinator has no run in progress that
    /// the part belongs to.
    Disown(PartId),
}

impl Session {
    /// Returns the parts that are waiting, are running, or still have events to deliver.
    pub fn parts(&self) -> Vec<PartId> {
        self.parts.keys().copied().collect()
    }

    /// Returns how many events are spooled, but not yet acknowledged.
    pub fn backlog(&self) -> u64 {
        self.parts.values().map(PartProgress::unacknowledged_events).sum()
    }

    /// Returns whether any part has yet to end.
    pub fn is_working(&self) -> bool {
        self.parts.values().any(|progress| !progress.has_ended)
    }

    /// Takes in one input, and returns what must be done as a result.
    pub fn handle(&mut self, input: SessionInput) -> Vec<SessionAction> {
        let mut actions = Vec::new();
        match input {
            SessionInput::Connected | SessionInput::Disconnected => {
                self.is_connected = input == SessionInput::Connected;
                // A message on an earlier connection will never be acknowledged.
                for progress in self.parts.values_mut() {
                    progress.sent_until = None;
                }
            }
            SessionInput::Received(message) => self.receive(message, &mut actions),
            SessionInput::Spooled { part, count, ended } => {
                // A part that was recovered from an earlier agent's spool is first seen here.
                let progress = self.parts.entry(part).or_default();
                progress.spooled_events = count;
                progress.has_ended = ended;
            }
            SessionInput::Salvaged { part, count } => {
                // The spool is a new one, so it is sent from its first event.
                let progress =
                    PartProgress { spooled_events: count, has_ended: true, ..Default::default() };
                self.parts.insert(part, progress);
            }
            SessionInput::Abandoned(part) => {
                self.parts.remove(&part);
            }
        }

        self.start_waiting_parts(&mut actions);
        self.deliver_spools(&mut actions);
        actions
    }

    fn receive(&mut self, message: ToAgent, actions: &mut Vec<SessionAction>) {
        match message {
            ToAgent::Assign(assignment) => {
                let drive_names =
                    assignment.drives.iter().map(|drive| drive.name.clone()).collect();
                self.parts.entry(assignment.part).or_insert(PartProgress {
                    drive_names,
                    waiting_assignment: Some(assignment),
                    ..PartProgress::default()
                });
            }
            ToAgent::Release(part, step) => {
                actions.push(SessionAction::Release(
                    part,
                    BarrierRelease { step, ends_rounds: false },
                ));
            }
            ToAgent::EndRounds(part, step) => {
                actions
                    .push(SessionAction::Release(part, BarrierRelease { step, ends_rounds: true }));
            }
            ToAgent::Acknowledge { part, count } => {
                if let Some(progress) = self.parts.get_mut(&part)
                    && let Some(sent_until) = progress.sent_until.take()
                {
                    progress.acknowledged_events = count.min(sent_until);
                }
            }
            ToAgent::Stop(part, halt) => {
                if let Some(progress) = self.parts.get_mut(&part) {
                    progress.halt = Some(halt.clone());
                    actions.push(SessionAction::Stop(part, halt));
                }
            }
            ToAgent::Disown(part) => {
                if let Some(progress) = self.parts.get_mut(&part) {
                    progress.is_disowned = true;
                    progress.halt = Some(Halt::cancelled());
                    actions.push(SessionAction::Stop(part, Halt::cancelled()));
                }
            }
        }
    }

    /// Starts each waiting part whose drives are free. No part waits for ever: if an older part is
    /// still running on those drives, the coordinator has already told the older part to stop.
    fn start_waiting_parts(&mut self, actions: &mut Vec<SessionAction>) {
        let mut waiting_parts = Vec::new();
        for (part, progress) in &self.parts {
            if progress.waiting_assignment.is_some() {
                waiting_parts.push(*part);
            }
        }

        for part in waiting_parts {
            let drive_names = &self.parts[&part].drive_names;
            if self.parts.values().any(|other| other.is_running_on_any(drive_names)) {
                continue;
            }
            if let Some(progress) = self.parts.get_mut(&part)
                && let Some(assignment) = progress.waiting_assignment.take()
            {
                actions.push(SessionAction::Start(assignment, progress.halt.clone()));
            }
        }
    }

    /// Sends each part's next events if it can, and forgets the parts that have no more to send.
    fn deliver_spools(&mut self, actions: &mut Vec<SessionAction>) {
        let mut finished_parts = Vec::new();
        for (&part, progress) in &mut self.parts {
            if progress.is_disowned {
                if progress.has_ended {
                    actions.push(SessionAction::Disown(part));
                    finished_parts.push(part);
                }
            } else if progress.acknowledged_events == progress.spooled_events {
                if progress.has_ended {
                    actions.push(SessionAction::Discard(part));
                    finished_parts.push(part);
                }
            } else if self.is_connected && progress.sent_until.is_none() {
                let first = progress.acknowledged_events;
                let end = progress.spooled_events.min(first + MAX_EVENTS_PER_MESSAGE);
                progress.sent_until = Some(end);
                actions.push(SessionAction::Send { part, numbers: first..end });
            }
        }

        for part in finished_parts {
            self.parts.remove(&part);
        }
    }
}

impl PartProgress {
    fn unacknowledged_events(&self) -> u64 {
        self.spooled_events.saturating_sub(self.acknowledged_events)
    }

    fn is_running_on_any(&self, drive_names: &[String]) -> bool {
        let is_running = self.waiting_assignment.is_none() && !self.has_ended;
        is_running && self.drive_names.iter().any(|name| drive_names.contains(name))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;
    use ssdrig_plan_compiler::fixtures::finished_run;

    use super::*;

    /// Returns a part, and the input that assigns it.
    fn assigned_part() -> (PartId, SessionInput) {
        let (header, _) = finished_run();
        let part = PartId { run: header.key, index: 0, attempt: 1 };
        let assignment = Assignment { header, part, start: Default::default(), drives: vec![] };
        (part, SessionInput::Received(ToAgent::Assign(Box::new(assignment))))
    }

    #[test]
    fn a_repeated_assignment_starts_nothing_more() {
        let mut session = Session::default();
        let (_, assign) = assigned_part();

        assert!(matches!(session.handle(assign.clone())[..], [SessionAction::Start(..)]));
        assert_eq!(session.handle(assign), []);
    }

    #[test]
    fn a_disowned_part_is_stopped_and_its_spool_is_kept() {
        let mut session = Session::default();
        let (part, assign) = assigned_part();
        session.handle(assign);

        assert_eq!(
            session.handle(SessionInput::Received(ToAgent::Disown(part))),
            [SessionAction::Stop(part, Halt::cancelled())]
        );
        assert_eq!(
            session.handle(SessionInput::Spooled { part, count: 3, ended: true }),
            [SessionAction::Disown(part)]
        );
    }

    /// A session, and a coordinator that stores its events at once but acknowledges them only when
    /// the test says so.
    #[derive(Default)]
    struct SessionWithCoordinator {
        session: Session,
        stored_events: u64,
        /// The counts in the acknowledgements that are on their way to the session.
        acknowledgements: VecDeque<u64>,
        /// How many events had been stored when the spool was discarded.
        stored_when_discarded: Option<u64>,
    }

    impl SessionWithCoordinator {
        fn handle(&mut self, input: SessionInput) {
            for action in self.session.handle(input) {
                match action {
                    SessionAction::Send { numbers, .. } => {
                        assert!(numbers.start <= self.stored_events, "events were skipped");
                        self.stored_events = self.stored_events.max(numbers.end);
                        self.acknowledgements.push_back(self.stored_events);
                    }
                    SessionAction::Discard(_) => {
                        self.stored_when_discarded = Some(self.stored_events)
                    }
                    _ => {}
                }
            }
        }

        fn deliver_acknowledgement(&mut self, part: PartId) {
            if let Some(count) = self.acknowledgements.pop_front() {
                self.handle(SessionInput::Received(ToAgent::Acknowledge { part, count }));
            }
        }

        /// Connects or disconnects, which loses the acknowledgements that are on their way.
        fn change_connection(&mut self, input: SessionInput) {
            self.acknowledgements.clear();
            self.handle(input);
        }
    }

    /// One thing that can happen while a part runs.
    #[derive(Debug, Clone)]
    enum Occurrence {
        EventsSpooled(u64),
        AcknowledgementArrives,
        Connects,
        Disconnects,
    }

    fn any_occurrence() -> impl Strategy<Value = Occurrence> {
        prop_oneof![
            (1u64..900).prop_map(Occurrence::EventsSpooled),
            Just(Occurrence::AcknowledgementArrives),
            Just(Occurrence::Connects),
            Just(Occurrence::Disconnects),
        ]
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_spool_is_discarded_exactly_when_all_of_it_is_stored(
            occurrences in prop::collection::vec(any_occurrence(), 0..40),
        ) {
            let mut lab = SessionWithCoordinator::default();
            let (part, assign) = assigned_part();
            lab.handle(assign);

            let mut count = 0;
            for occurrence in occurrences {
                match occurrence {
                    Occurrence::EventsSpooled(events) => {
                        count += events;
                        lab.handle(SessionInput::Spooled { part, count, ended: false });
                    }
                    Occurrence::AcknowledgementArrives => lab.deliver_acknowledgement(part),
                    Occurrence::Connects => lab.change_connection(SessionInput::Connected),
                    Occurrence::Disconnects => lab.change_connection(SessionInput::Disconnected),
                }
            }
            prop_assert_eq!(lab.stored_when_discarded, None);

            lab.change_connection(SessionInput::Connected);
            lab.handle(SessionInput::Spooled { part, count: count + 1, ended: true });
            while !lab.acknowledgements.is_empty() {
                lab.deliver_acknowledgement(part);
            }
            prop_assert_eq!(lab.stored_when_discarded, Some(count + 1));
        }
    }
}
