//! The agent's side of its session, as a state machine with no sockets, files or clock: which parts
//! it holds, and how far the coordinator has acknowledged each.

use std::collections::BTreeMap;
use std::ops::Range;

use ssdrig_model::event::Halt;
use ssdrig_model::ids::PartId;
use ssdrig_model::session::{Assignment, ToAgent};

pub use crate::runner::Release;

/// The most events in one message. The next is sent when that one is acknowledged.
const MAX_BATCH: u64 = 500;

#[derive(Debug, Default)]
pub struct Session {
    connected: bool,
    parts: BTreeMap<PartId, Held>,
}

#[derive(Debug, Default)]
struct Held {
    drives: Vec<String>,
    unstarted: Option<Box<Assignment>>,
    halt: Option<Halt>,
    /// How many events are durable in the spool. Only those are sent: after a power cut, the number
    /// of one that was not could be given to another.
    spooled: u64,
    acknowledged: u64,
    /// Where the message that awaits its answer ends.
    sent: Option<u64>,
    ended: bool,
    disowned: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Input {
    /// The hello, with [`Session::parts`], has been sent.
    Connected,
    Disconnected,
    Received(ToAgent),
    /// `count` events are durable, and the last is the part's ending if it has `ended`.
    Spooled {
        part: PartId,
        count: u64,
        ended: bool,
    },
    /// The part has ended, and a new spool of `count` events has taken the place of its damaged one.
    Salvaged {
        part: PartId,
        count: u64,
    },
    /// The part has no spool, and never will.
    Abandoned(PartId),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// With a halt, if it was told to stop while it waited.
    Start(Box<Assignment>, Option<Halt>),
    Stop(PartId, Halt),
    Release(PartId, Release),
    Send {
        part: PartId,
        numbers: Range<u64>,
    },
    /// Delete the spool: the coordinator has all of it.
    Discard(PartId),
    /// Keep the spool out of the way: no open run of the coordinator awaits it.
    SetAside(PartId),
}

impl Session {
    pub fn parts(&self) -> Vec<PartId> {
        self.parts.keys().copied().collect()
    }

    /// How many events are spooled, and not yet acknowledged.
    pub fn backlog(&self) -> u64 {
        self.parts.values().map(|held| held.spooled.saturating_sub(held.acknowledged)).sum()
    }

    /// Whether any part is still running.
    pub fn is_working(&self) -> bool {
        self.parts.values().any(|held| !held.ended)
    }

    pub fn handle(&mut self, input: Input) -> Vec<Action> {
        let mut actions = Vec::new();
        match input {
            Input::Connected | Input::Disconnected => {
                self.connected = input == Input::Connected;
                self.parts.values_mut().for_each(|held| held.sent = None);
            }
            Input::Spooled { part, count, ended } => {
                let held = self.parts.entry(part).or_default();
                (held.spooled, held.ended) = (count, ended);
            }
            Input::Salvaged { part, count } => {
                self.parts.insert(part, Held { spooled: count, ended: true, ..Held::default() });
            }
            Input::Abandoned(part) => drop(self.parts.remove(&part)),
            Input::Received(message) => actions.extend(self.receive(message)),
        }
        actions.extend(self.start_those_that_can());
        self.parts.retain(|part, held| {
            let action = held.next_action(*part, self.connected);
            let keep = !matches!(action, Some(Action::Discard(_) | Action::SetAside(_)));
            actions.extend(action);
            keep
        });
        actions
    }

    /// A part waits for any that is still working on its drives. That one has lost its lease, and has
    /// been told to stop.
    fn start_those_that_can(&mut self) -> Vec<Action> {
        let mut actions = Vec::new();
        for part in Vec::from_iter(
            self.parts.iter().filter(|(_, held)| held.unstarted.is_some()).map(|(part, _)| *part),
        ) {
            let drives = &self.parts[&part].drives;
            let is_in_the_way = |held: &Held| {
                held.unstarted.is_none()
                    && !held.ended
                    && held.drives.iter().any(|it| drives.contains(it))
            };
            if !self.parts.values().any(is_in_the_way) {
                let held = self.parts.get_mut(&part).expect("it was just listed");
                actions
                    .extend(held.unstarted.take().map(|it| Action::Start(it, held.halt.clone())));
            }
        }
        actions
    }

    fn stop(&mut self, part: PartId, halt: Halt) -> Option<Action> {
        self.parts.get_mut(&part)?.halt = Some(halt.clone());
        Some(Action::Stop(part, halt))
    }

    fn receive(&mut self, message: ToAgent) -> Option<Action> {
        match message {
            ToAgent::Assign(assignment) => {
                let drives = assignment.drives.iter().map(|drive| drive.name.clone()).collect();
                self.parts.entry(assignment.part).or_insert(Held {
                    drives,
                    unstarted: Some(assignment),
                    ..Held::default()
                });
                None
            }
            ToAgent::Release(part, step) => {
                Some(Action::Release(part, Release { step, ends_rounds: false }))
            }
            ToAgent::EndRounds(part, step) => {
                Some(Action::Release(part, Release { step, ends_rounds: true }))
            }
            ToAgent::Acknowledge { part, count } => {
                let held = self.parts.get_mut(&part)?;
                held.acknowledged = count.min(held.sent.take()?);
                None
            }
            ToAgent::Stop(part, halt) => self.stop(part, halt),
            ToAgent::Disown(part) => {
                self.parts.get_mut(&part)?.disowned = true;
                self.stop(part, Halt::cancelled())
            }
        }
    }
}

impl Held {
    fn next_action(&mut self, part: PartId, connected: bool) -> Option<Action> {
        if self.disowned {
            return self.ended.then_some(Action::SetAside(part));
        }
        if self.acknowledged == self.spooled {
            return self.ended.then_some(Action::Discard(part));
        }
        if !connected || self.sent.is_some() {
            return None;
        }
        let end = self.spooled.min(self.acknowledged + MAX_BATCH);
        self.sent = Some(end);
        Some(Action::Send { part, numbers: self.acknowledged..end })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;
    use ssdrig_plan_compiler::fixtures::finished_run;

    use super::*;

    fn assignment() -> (PartId, Input) {
        let header = finished_run().0;
        let part = PartId { run: header.key, index: 0, attempt: 1 };
        (
            part,
            Input::Received(ToAgent::Assign(Box::new(Assignment {
                header,
                part,
                first_step: 0,
                drives: vec![],
            }))),
        )
    }

    #[test]
    fn a_repeated_assignment_starts_nothing_more() {
        let (mut session, (_, assign)) = (Session::default(), assignment());
        assert!(matches!(session.handle(assign.clone())[..], [Action::Start(..)]));
        assert_eq!(session.handle(assign), []);
    }

    #[test]
    fn a_disowned_part_is_stopped_and_its_spool_is_kept() {
        let (mut session, (part, assign)) = (Session::default(), assignment());
        session.handle(assign);
        assert_eq!(
            session.handle(Input::Received(ToAgent::Disown(part))),
            [Action::Stop(part, Halt::cancelled())]
        );
        assert_eq!(
            session.handle(Input::Spooled { part, count: 3, ended: true }),
            [Action::SetAside(part)]
        );
    }

    /// A session, and a coordinator that stores events in order and answers when it is told to.
    #[derive(Default)]
    struct Pair {
        session: Session,
        stored: u64,
        answers: VecDeque<u64>,
        discarded_at: Option<u64>,
    }

    impl Pair {
        fn handle(&mut self, input: Input) {
            for action in self.session.handle(input) {
                match action {
                    Action::Send { numbers, .. } => {
                        assert!(numbers.start <= self.stored, "events were skipped");
                        self.stored = self.stored.max(numbers.end);
                        self.answers.push_back(self.stored);
                    }
                    Action::Discard(_) => self.discarded_at = Some(self.stored),
                    _ => {}
                }
            }
        }

        fn answer(&mut self, part: PartId) -> bool {
            let count = self.answers.pop_front();
            count
                .map(|count| self.handle(Input::Received(ToAgent::Acknowledge { part, count })))
                .is_some()
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_spool_is_discarded_just_when_all_of_it_is_stored(moves in prop::collection::vec((0..4, 1u64..900), 0..40)) {
            let mut pair = Pair::default();
            let (part, assign) = assignment();
            let mut count = 0;
            pair.handle(assign);
            for (kind, events) in moves {
                match kind {
                    0 => {
                        count += events;
                        pair.handle(Input::Spooled { part, count, ended: false });
                    }
                    1 => drop(pair.answer(part)),
                    _ => {
                        pair.answers.clear();
                        pair.handle(if kind == 2 { Input::Connected } else { Input::Disconnected });
                    }
                }
            }
            prop_assert_eq!(pair.discarded_at, None);
            pair.answers.clear();
            pair.handle(Input::Connected);
            pair.handle(Input::Spooled { part, count: count + 1, ended: true });
            while pair.answer(part) {}
            prop_assert_eq!(pair.discarded_at, Some(count + 1));
        }
    }
}
