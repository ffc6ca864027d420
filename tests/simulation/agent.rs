//! A `Session`, with spools in memory and a runner that does a little whenever it is told to.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use ssdrig_agent::session::{Action, Input, Session};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Cell, Entry, Event, Halt, Outcome};
use ssdrig_model::fixtures::{drive, ended};
use ssdrig_model::ids::PartId;
use ssdrig_model::measurement::Sample;
use ssdrig_model::session::{Assignment, FromAgent, Hello};

const SAMPLES_PER_STEP: u32 = 2;

#[derive(Default)]
pub struct Agent {
    pub name: String,
    session: Session,
    serial: u64,
    pub spools: BTreeMap<PartId, Spool>,
    /// How many samples each part has ever made.
    pub made: HashMap<PartId, u64>,
    /// The parts that have written to their drives since the world last looked.
    pub wrote: Vec<PartId>,
    pub outbox: Vec<FromAgent>,
}

pub struct Spool {
    pub assignment: Assignment,
    events: Vec<Event>,
    step: u32,
    /// How many samples its step has made.
    samples: u32,
    released: Option<u32>,
    halt: Option<Halt>,
}

impl Spool {
    pub fn is_running(&self) -> bool {
        !matches!(self.events.last(), Some(Event::Ended(_)))
    }
}

impl Agent {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn hello(&mut self) -> Hello {
        self.serial += 1;
        let drives = [("a", "hba"), ("b", "hba"), ("c", "usb")]
            .map(|(name, link)| Drive { link: link.into(), ..drive(name) });
        Hello {
            host: self.name.clone(),
            agent_id: "1".into(),
            serial: self.serial,
            drives: drives.into(),
            parts: self.session.parts(),
            ..Hello::default()
        }
    }

    pub fn handle(&mut self, input: Input) {
        for action in self.session.handle(input) {
            match action {
                Action::Start(it, halt) => {
                    _ = self.spools.insert(
                        it.part,
                        Spool {
                            step: it.first_step,
                            samples: 0,
                            assignment: *it,
                            events: Vec::new(),
                            released: None,
                            halt,
                        },
                    )
                }
                Action::Stop(part, halt) => self
                    .spools
                    .get_mut(&part)
                    .into_iter()
                    .for_each(|it| _ = it.halt.get_or_insert(halt.clone())),
                Action::Release(part, release) => self
                    .spools
                    .get_mut(&part)
                    .into_iter()
                    .for_each(|it| it.released = it.released.max(Some(release.step))),
                Action::Send { part, numbers } => {
                    let events =
                        &self.spools[&part].events[numbers.start as usize..numbers.end as usize];
                    let entries = events
                        .iter()
                        .map(|event| Entry { part: part.index, event: event.clone() })
                        .collect();
                    self.outbox.push(FromAgent::Events { part, first: numbers.start, entries });
                }
                Action::Discard(part) | Action::SetAside(part) => _ = self.spools.remove(&part),
            }
        }
    }

    /// Takes a running part one sample on.
    pub fn work(&mut self, part: PartId) {
        let spool = self.spools.get_mut(&part).unwrap();
        let header = &spool.assignment.header;
        let step = spool.step;
        let made = self.made.entry(part).or_default();
        let cell = Cell { bay: header.bays_of(part.index).start, step, attempt: part.attempt };
        let events = match &spool.halt {
            Some(halt) => vec![Event::Ended(halt.clone().ending(SystemTime::UNIX_EPOCH))],
            None if step as usize == header.outline.steps.len() => vec![ended(Outcome::Passed)],
            None if header.spans_hosts() && spool.released < Some(step) => Vec::from_iter(
                Some(Event::Arrived(step)).filter(|it| spool.events.last() != Some(it)),
            ),
            None => {
                *made += 1;
                self.wrote.push(part);
                let sample = Sample { end: Duration::from_secs(*made), ..Sample::default() };
                let started = (spool.samples == 0).then_some(Event::StepStarted(cell));
                spool.samples = (spool.samples + 1) % SAMPLES_PER_STEP;
                spool.step += u32::from(spool.samples == 0);
                started.into_iter().chain([Event::Sampled(cell, sample)]).collect()
            }
        };
        spool.events.extend(events);
        let input =
            Input::Spooled { part, count: spool.events.len() as u64, ended: !spool.is_running() };
        self.handle(input);
    }

    /// Dies, and starts again with its spools.
    pub fn crash(&mut self) {
        (self.session, self.outbox) = Default::default();
        self.serial += 1_000_000_000;
        for part in Vec::from_iter(self.spools.keys().copied()) {
            let spool = self.spools.get_mut(&part).unwrap();
            spool.events.extend(spool.is_running().then(|| ended(Outcome::Interrupted)));
            let count = spool.events.len() as u64;
            self.handle(Input::Spooled { part, count, ended: true });
        }
    }
}
