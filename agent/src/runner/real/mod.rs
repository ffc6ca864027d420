//! One real drive or volume on its way through a plan.

mod cache;
mod erase;
mod hook;
mod meter;
mod strain;
mod transfer;

use std::time::{Duration, Instant};

use ssdrig_model::event::{Halt, Outcome};
use ssdrig_model::measurement::{Measurement, Sample};
use ssdrig_model::note::Note;
use ssdrig_model::task::{Task, Work, replace_refused_erase};
use ssdrig_model::verification::MAX_LISTED;

use self::cache::WriteCache;
use self::erase::Erased;
use super::barrier::Ticket;
use super::bay::Bay;
use super::{Turn, cannot};
use crate::engine::{End, JobResult, Window};
use crate::guard::{Claim, Quarantine};
use crate::ledger::Ledger;
use crate::pattern::Pattern;

#[derive(Debug)]
pub(super) struct RealBench {
    pub bay: Bay,
    /// The drive, or all the members of the volume.
    members: Vec<Member>,
    ledger: Ledger,
    /// The drives of one part count from the same instant.
    epoch: Instant,
}

#[derive(Debug)]
struct Member {
    claim: Claim,
    pattern: Pattern,
    cache: WriteCache,
}

/// How a step that the engine has no part in went wrong, and on which member.
type Trouble = (End, usize);

impl RealBench {
    /// It tries each setting of the write cache that the plan wants, and writes nothing.
    pub fn new(
        mut bay: Bay,
        claims: Vec<Claim>,
        ledger: Ledger,
        epoch: Instant,
    ) -> Result<Self, Halt> {
        bay.learn(&claims);
        let member = |claim: Claim| {
            let pattern = Pattern::random().map_err(|error| cannot("make test data", error))?;
            let cache =
                WriteCache::rehearse(&claim, bay.tasks.iter().filter_map(|task| task.write_cache))?;
            Ok(Member { claim, pattern, cache })
        };
        let members = claims.into_iter().map(member).collect::<Result<_, _>>()?;
        Ok(Self { bay, members, ledger, epoch })
    }

    /// Each drive with its number in the run.
    pub fn claims(&self) -> impl Iterator<Item = (u32, &Claim)> {
        (self.bay.number..).zip(self.members.iter().map(|member| &member.claim))
    }

    /// Does the step that its bay has begun. It waits on `ticket` when it is ready to send.
    pub fn work(&mut self, turn: Turn, ticket: Ticket, window: Option<&Window>) {
        let (step, task) = self.task();
        let task = task.clone();
        let working = turn.stripe.map_or(1, |stripe| stripe.members.len());
        let mut clock = Clock::start(self.epoch, step);
        let write_cache = self.prepare(working, turn);
        if let Ok(write_cache) = write_cache {
            self.bay.current().for_each(|(step, task)| {
                self.ledger.begin(step, task, working, write_cache == Some(false))
            });
        }
        let chore = match (write_cache, &task.work) {
            (Err(trouble), _) => Err(trouble),
            (_, Work::Erase { method, timeout }) => {
                drop(ticket);
                match self.erase(working, *method, *timeout, &mut clock, turn) {
                    Ok(Erased::Done(measurement)) => Ok(*measurement),
                    Ok(Erased::Refused(why)) => match self.replace_erase(step, &why) {
                        // The other bays have begun without this one, so it joins no barrier or window.
                        Ok(()) => return self.work(turn, Ticket::new(), None),
                        Err(halt) => Err((End::Stopped(halt), 0)),
                    },
                    Err(trouble) => Err(trouble),
                }
            }
            (_, Work::Hook(name)) => {
                ticket.wait();
                self.hook(working, name, &mut clock, turn)
            }
            (Ok(write_cache), _) => match self.transfer(working, turn, ticket, window) {
                Ok(results) => {
                    let is_sound = results.iter().all(|(_, report, _)| report.end == End::Done);
                    let heat = if is_sound { self.heat(working, turn) } else { None };
                    for (step, mut report, mut notes) in results {
                        notes.extend(heat.clone().filter(|_| task.load().is_some()));
                        report.measurement.write_cache = write_cache;
                        self.finish(step, report, notes, working, turn);
                    }
                    return;
                }
                Err(halt) => Err((End::Stopped(halt), 0)),
            },
        };
        let report = clock.report(chore, &self.bay, turn);
        self.finish(step, report, Vec::new(), working, turn);
    }

    /// Has `step` purge the drive in the next way that its plan allows.
    fn replace_erase(&mut self, step: u32, refusal: &str) -> Result<(), Halt> {
        replace_refused_erase(&mut self.bay.tasks[step as usize..], refusal)
            .map_err(|halt| Halt { reason: format!("{}: {halt}", self.bay.drive.name), ..halt })
    }

    /// The note for a step in which any of its drives was hot or throttled.
    fn heat(&self, working: usize, turn: Turn) -> Option<Note> {
        let members = self.claims().take(working);
        // Every member is asked, because that also starts its count for the next step.
        members.filter_map(|(number, claim)| turn.doctor.heat_in_step(number, claim)).last()
    }

    /// What it is working on, or the first of its streams.
    fn task(&self) -> (u32, &Task) {
        self.bay.current().next().expect("it has work")
    }

    /// Proves each drive's identity again, and sets its write cache. Says how that is, if they agree.
    fn prepare(&mut self, working: usize, turn: Turn) -> Result<Option<bool>, Trouble> {
        if let Some(halt) = self.halt(turn) {
            return Err((End::Stopped(halt), 0));
        }
        let (_, task) = self.bay.current().next().expect("it has work");
        let mut settings = Vec::new();
        for (index, Member { claim, cache, .. }) in self.members[..working].iter_mut().enumerate() {
            claim.confirm().map_err(|why| (End::Failed(Note::drive_lost(&why)), index))?;
            let name = &claim.enrolment().name;
            let stopped = |reason| (End::Stopped(Halt::new(Outcome::RigFailed, reason)), index);
            if task.changes_drive() {
                claim.confirm_writable().map_err(stopped)?;
            }
            // Only a step that moves data changes it, because turning it off would flush it.
            if task.load().is_some() {
                let setting = cache.set(claim, task.write_cache).map_err(|why| {
                    stopped(format!("the write cache of drive {name} could not be set: {why}"))
                });
                settings.push(setting?);
            }
        }
        Ok(settings
            .first()
            .copied()
            .flatten()
            .filter(|first| settings.iter().all(|it| *it == Some(*first))))
    }

    fn finish(
        &mut self,
        step: u32,
        mut report: JobResult,
        notes: Vec<Note>,
        working: usize,
        turn: Turn,
    ) {
        let mut culprits = std::mem::take(&mut report.culprits);
        if let (Some(stripe), Some(verification)) = (turn.stripe, &report.measurement.verification)
        {
            for (_, flaws) in verification.flaws() {
                // Flaws that are not listed could be anywhere.
                let unlisted = (flaws.listed.len() == MAX_LISTED).then_some(0..u64::MAX);
                let ranges = flaws.listed.iter().map(|flaw| flaw.range.clone()).chain(unlisted);
                culprits.extend(ranges.flat_map(|range| stripe.members_under(range)));
            }
        }
        let changed_drive = self.bay.tasks[step as usize].changes_drive();
        let Some(fault) = self.bay.finished(step, report, notes, turn.emit) else {
            // This is not done to a drive that has failed, because it may hang on a read.
            if changed_drive {
                for member in &mut self.members[..working] {
                    member.claim.forget_lost_signatures();
                }
            }
            return;
        };
        for index in (0..working).filter(|index| culprits.is_empty() || culprits.contains(index)) {
            self.quarantine(index, format!("it failed run {} ({fault})", turn.run));
        }
    }

    /// Why it must stop now, if it must.
    fn halt(&self, turn: Turn) -> Option<Halt> {
        let withdrawn = |(_, claim): (u32, &Claim)| {
            Halt::new(Outcome::Refused, format!("drive {} was unenrolled", claim.enrolment().name))
        };
        turn.stop
            .requested()
            .cloned()
            .or_else(|| self.claims().find(|(_, claim)| claim.is_withdrawn()).map(withdrawn))
    }

    /// Has each member examined for the last time. One that has come to harm fails the run.
    pub fn discharge(&mut self, turn: Turn) {
        let has_failed =
            self.bay.halt.as_ref().is_some_and(|halt| halt.outcome == Outcome::DriveFailed);
        for (index, number) in (0..self.members.len()).zip(self.bay.number..) {
            let claim = &self.members[index].claim;
            // A command could break into an erase that was left running.
            if claim.records.has_unfinished_erase() {
                continue;
            }
            if let Some(harm) = turn.doctor.discharge(number, turn.emit).filter(|_| !has_failed) {
                let reason = format!(
                    "drive {}/{} failed: {harm}",
                    self.bay.drive.host,
                    claim.enrolment().name
                );
                self.bay.halt = Some(Halt::new(Outcome::DriveFailed, reason));
                self.quarantine(index, format!("it failed run {} ({harm})", turn.run));
            }
        }
    }

    fn quarantine(&mut self, index: usize, reason: String) {
        let claim = &self.members[index].claim;
        let name = &claim.enrolment().name;
        // An erase that has failed us may yet be going on.
        let erasing = claim.records.has_unfinished_erase();
        tracing::info!(drive = name, reason, "quarantined");
        let outcome = match claim.records.set_quarantine(Some(Quarantine { reason, erasing })) {
            Ok(()) => format!("; {name} is quarantined until `ssdrig release {name}`"),
            Err(why) => format!("; {name} could not be quarantined: {why}"),
        };
        self.bay.halt.iter_mut().for_each(|halt| halt.reason += &outcome);
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.cache.restore(&self.claim);
    }
}

/// Times a step that the engine has no part in, and gives it a sample each second.
struct Clock {
    step: u32,
    epoch: Instant,
    began: Instant,
    sampled: Duration,
}

impl Clock {
    fn start(epoch: Instant, step: u32) -> Self {
        Self { step, epoch, began: Instant::now(), sampled: Duration::ZERO }
    }

    fn tick(&mut self, share_done: f64, bay: &Bay, turn: Turn) {
        let second = Duration::from_secs(1);
        while self.began.elapsed() > self.sampled + second {
            self.sample(self.sampled + second, share_done, bay, turn);
        }
    }

    fn sample(&mut self, end: Duration, share_done: f64, bay: &Bay, turn: Turn) {
        let length = end - std::mem::replace(&mut self.sampled, end);
        bay.sampled(
            self.step,
            Sample { end, length, progress: (share_done * 1000.0) as u32, ..Sample::default() },
            turn.emit,
        );
    }

    fn report(mut self, result: Result<Measurement, Trouble>, bay: &Bay, turn: Turn) -> JobResult {
        let elapsed = self.began.elapsed();
        self.sample(elapsed, f64::from(result.is_ok()), bay, turn);
        let (end, measurement, culprits) = match result {
            Ok(measurement) => (End::Done, measurement, Vec::new()),
            Err((end, member)) => (end, Measurement::default(), vec![member]),
        };
        let began_ns = (self.began - self.epoch).as_nanos() as u64;
        let ended_ns = began_ns + elapsed.as_nanos() as u64;
        JobResult {
            end,
            measurement: Measurement { elapsed, ..measurement },
            began_ns,
            ended_ns,
            culprits,
        }
    }
}
