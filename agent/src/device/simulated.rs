//! The simulator as a device, flat out or paced against the wall clock.

use std::io;
use std::time::{Duration, Instant};

use ssdrig_sim_core::{Command, Simulation};

use crate::engine::{Completion, Device, Io, Op};
use crate::stop::Stop;

/// A paced simulation runs at most this far ahead of the wall clock, and sleeps no longer at a time.
const PACE_STEP: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Simulated<'a> {
    simulation: &'a mut Simulation,
    /// The simulation's bay for each lane.
    bays: &'a [usize],
    /// The lane, slot and length of the I/O with each tag.
    sent: Vec<(usize, usize, u32)>,
    pace: Option<Pace<'a>>,
}

#[derive(Debug)]
struct Pace<'a> {
    speed: f64,
    stop: &'a Stop,
    began: Instant,
    began_ns: u64,
    next_ns: u64,
}

impl<'a> Simulated<'a> {
    pub const NAME: &'static str = "simulator";

    /// With a `speed`, virtual time passes at most that many times as fast as real time.
    pub fn new(
        simulation: &'a mut Simulation,
        bays: &'a [usize],
        depth: usize,
        speed: Option<f64>,
        stop: &'a Stop,
    ) -> Self {
        let began_ns = simulation.now_ns();
        let pace =
            speed.map(|speed| Pace { speed, stop, began: Instant::now(), began_ns, next_ns: 0 });
        Self { simulation, bays, sent: vec![(0, 0, 0); depth * bays.len()], pace }
    }
}

impl Pace<'_> {
    fn keep(&mut self, now_ns: u64) {
        self.next_ns = now_ns.saturating_add((PACE_STEP.as_nanos() as f64 * self.speed) as u64);
        let due_seconds = (now_ns - self.began_ns) as f64 / 1e9 / self.speed;
        while self.stop.requested().is_none()
            && let ahead @ 0.0.. = due_seconds - self.began.elapsed().as_secs_f64()
        {
            std::thread::sleep(Duration::from_secs_f64(ahead.min(PACE_STEP.as_secs_f64())));
        }
    }
}

impl Device for Simulated<'_> {
    #[inline]
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let (offset, bytes) = (io.offset, u64::from(io.bytes));
        let command = match io.op {
            Op::Read => Command::read(offset, bytes),
            Op::Write { .. } => Command::write(offset, bytes),
            Op::Trim => Command::trim(offset, bytes),
            Op::Flush => Command::flush(),
            Op::Erase => Command::erase(),
        };
        let tag = slot * self.bays.len() + lane;
        self.sent[tag] = (lane, slot, io.bytes);
        self.simulation.submit(self.bays[lane], tag as u32, command);
    }

    #[inline]
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        // A drive that was given up in an earlier step may answer in this one.
        if let Some(completion) = self.simulation.next_completion(deadline_ns)
            && let Some(&(lane, slot, bytes)) = self.sent.get(completion.tag as usize)
            && self.bays[lane] == completion.bay
        {
            let result = completion.result.map(|()| bytes).map_err(io::Error::other);
            done.push(Completion { lane, slot, result });
        }
        let now_ns = self.simulation.now_ns();
        if let Some(pace) = self.pace.as_mut().filter(|pace| now_ns >= pace.next_ns) {
            pace.keep(now_ns);
        }
        Ok(())
    }

    #[inline]
    fn now_ns(&self) -> u64 {
        self.simulation.now_ns()
    }

    fn flash_bytes(&self, lane: usize) -> Option<u64> {
        Some(self.simulation.counters(self.bays[lane]).flash_bytes_written)
    }
}
