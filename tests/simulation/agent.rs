//! A simulated agent: the production `Session`, with spools in memory and a stand-in runner.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use ssdrig_agent::session::{Session, SessionAction, SessionInput};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Entry, Event, Halt, Outcome, RowId};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::ids::PartId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::session::{Assignment, FromAgent, Hello};

const SAMPLES_PER_STEP: u32 = 2;

/// The name and the link of each of an agent's drives. Two share a link, so that isolating a link
/// differs from isolating a drive or a host.
const DRIVES: [(&str, &str); 3] = [("a", "hba"), ("b", "hba"), ("c", "usb")];

/// One test machine's agent.
///
/// The world passes it connection changes and messages with [`Self::handle`], and lets its parts
/// make progress with [`Self::advance_part`]. After either, the world collects the `outbox`.
#[derive(Default)]
pub struct SimulatedAgent {
    pub name: String,
    session: Session,
    /// The number of the latest hello. Each hello has a higher one than the last.
    hello_serial: u64,
    /// The parts that have spools. They survive a crash, as spools on disk do.
    pub spools: BTreeMap<PartId, MemorySpool>,
    /// How many samples each part has ever made, including parts whose spools are gone.
    pub samples_made: HashMap<PartId, u64>,
    /// The parts that have written to their drives since the world last checked their leases.
    pub recent_writers: Vec<PartId>,
    /// The messages for the coordinator that the world has not yet collected.
    pub outbox: Vec<FromAgent>,
}

/// One part's events, and how far the part has got through its plan.
pub struct MemorySpool {
    pub assignment: Assignment,
    events: Vec<Event>,
    current_step: u32,
    samples_in_step: u32,
    /// The last step whose barrier the coordinator has released. Only a group that spans hosts
    /// waits for that.
    released_step: Option<u32>,
    /// Why the part has been told to stop, if it has.
    halt: Option<Halt>,
}

impl MemorySpool {
    fn new(assignment: Assignment, halt: Option<Halt>) -> Self {
        Self {
            current_step: assignment.start.first_step,
            assignment,
            events: Vec::new(),
            samples_in_step: 0,
            released_step: None,
            halt,
        }
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.events.last(), Some(Event::Ended(_)))
    }

    /// Adds the part's sample with this `number`, and moves to the next step if it is the last of
    /// its step. The sample's end time carries the number, for the check of the store.
    fn push_sample(&mut self, number: u64) {
        let part = self.assignment.part;
        let bay = self.assignment.header.bays_of(part.index).start;
        let row_id = RowId { bay, step: self.current_step, attempt: part.attempt };

        if self.samples_in_step == 0 {
            self.events.push(Event::StepStarted(row_id));
        }
        let sample = Sample { end: Duration::from_secs(number), ..Sample::default() };
        self.events.push(Event::Sampled(row_id, sample));

        self.samples_in_step += 1;
        if self.samples_in_step == SAMPLES_PER_STEP {
            self.samples_in_step = 0;
            self.current_step += 1;
        }
    }
}

impl SimulatedAgent {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// Returns the first message for a new connection.
    pub fn next_hello(&mut self) -> Hello {
        self.hello_serial += 1;
        let drives = DRIVES.map(|(name, link)| Drive { link: link.into(), ..drive(name) });
        Hello {
            answers_drive_calls: false,
            host: self.name.clone(),
            agent_id: "1".into(),
            serial: self.hello_serial,
            drives: drives.into(),
            parts: self.session.parts(),
            ..Hello::default()
        }
    }

    /// Passes `input` to the session, and carries out the actions that it returns.
    pub fn handle(&mut self, input: SessionInput) {
        for action in self.session.handle(input) {
            self.carry_out(action);
        }
    }

    fn carry_out(&mut self, action: SessionAction) {
        match action {
            SessionAction::Start(assignment, halt) => {
                self.spools.insert(assignment.part, MemorySpool::new(*assignment, halt));
            }
            SessionAction::Stop(part, halt) => {
                if let Some(spool) = self.spools.get_mut(&part) {
                    spool.halt.get_or_insert(halt);
                }
            }
            SessionAction::Release(part, release) => {
                if let Some(spool) = self.spools.get_mut(&part) {
                    spool.released_step = spool.released_step.max(Some(release.step));
                }
            }
            SessionAction::Send { part, numbers } => {
                let spool = &self.spools[&part];
                let entries = spool.events[numbers.start as usize..numbers.end as usize]
                    .iter()
                    .map(|event| Entry { part: part.index, event: event.clone() })
                    .collect();
                self.outbox.push(FromAgent::Events { part, first: numbers.start, entries });
            }
            SessionAction::Discard(part) | SessionAction::Disown(part) => {
                self.spools.remove(&part);
            }
        }
    }

    /// Lets a running part do one thing: end, arrive at a barrier, or write and make one sample.
    pub fn advance_part(&mut self, part: PartId) {
        let spool = self.spools.get_mut(&part).unwrap();
        let samples_made = self.samples_made.entry(part).or_default();
        let header = &spool.assignment.header;
        let step = spool.current_step;

        if let Some(halt) = &spool.halt {
            spool.events.push(Event::Ended(halt.clone().into_ending(SystemTime::UNIX_EPOCH)));
        } else if step as usize == header.outline.steps.len() {
            spool.events.push(ended(Outcome::Passed));
        } else if header.spans_hosts() && spool.released_step < Some(step) {
            // The part reports its arrival once, however long it waits at the barrier.
            let arrival = Event::ReachedBarrier(step);
            if spool.events.last() != Some(&arrival) {
                spool.events.push(arrival);
            }
        } else {
            *samples_made += 1;
            self.recent_writers.push(part);
            spool.push_sample(*samples_made);
        }

        let count = spool.events.len() as u64;
        let has_ended = !spool.is_running();
        self.handle(SessionInput::Spooled { part, count, ended: has_ended });
    }

    /// Imitates a crash and a restart. Only the spools survive, and each part that was running ends
    /// as interrupted.
    pub fn crash(&mut self) {
        self.session = Session::default();
        self.outbox.clear();
        // A real agent starts its count from the clock, so the count jumps at a restart.
        self.hello_serial += 1_000_000_000;

        let parts: Vec<PartId> = self.spools.keys().copied().collect();
        for part in parts {
            let spool = self.spools.get_mut(&part).unwrap();
            if spool.is_running() {
                spool.events.push(ended(Outcome::Interrupted));
            }
            let count = spool.events.len() as u64;
            self.handle(SessionInput::Spooled { part, count, ended: true });
        }
    }
}
