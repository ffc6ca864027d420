//! The simulator as a device, flat out or paced against the wall clock.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use ssdrig_sim_core::{Command, Simulation};

use crate::engine::{Completion, Device, Io, Meters, Op};
use crate::pattern::{Found, SECTOR_BYTES};
use crate::stop::Stop;

/// A paced simulation runs at most this far ahead of the wall clock, and sleeps no longer at a time.
const PACE_STEP: Duration = Duration::from_millis(20);

/// The simulator keeps no data, but one stamp for each unit of this size.
pub(crate) const STAMPED_BYTES: u64 = 4096;

#[derive(Debug)]
pub(crate) struct Simulated<'a> {
    simulation: &'a mut Simulation,
    lanes: &'a [SimulatedLane],
    /// The lane, slot and length of the I/O with each tag.
    sent: Vec<(usize, usize, u32)>,
    pace: Option<Pace<'a>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct SimulatedLane {
    /// In the simulation.
    pub bay: usize,
    pub has_flash: bool,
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
        lanes: &'a [SimulatedLane],
        depth: usize,
        speed: Option<f64>,
        stop: &'a Stop,
    ) -> Self {
        let began_ns = simulation.now_ns();
        let pace =
            speed.map(|speed| Pace { speed, stop, began: Instant::now(), began_ns, next_ns: 0 });
        Self { simulation, lanes, sent: vec![(0, 0, 0); depth * lanes.len()], pace }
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
            Op::Write { live_bytes, serial } => Command::write(offset, bytes)
                .stamped(serial)
                .compressing_to(live_bytes as f32 / SECTOR_BYTES as f32),
            Op::Trim => Command::trim(offset, bytes),
            Op::Flush => Command::flush(),
            Op::Erase => Command::erase(),
        };
        let tag = slot * self.lanes.len() + lane;
        self.sent[tag] = (lane, slot, io.bytes);
        self.simulation.submit(self.lanes[lane].bay, tag as u32, command);
    }

    #[inline]
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        // A drive that was given up in an earlier step may answer in this one.
        if let Some(completion) = self.simulation.next_completion(deadline_ns)
            && let Some(&(lane, slot, bytes)) = self.sent.get(completion.tag as usize)
            && self.lanes[lane].bay == completion.bay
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

    fn inspect(&mut self, lane: usize, _: usize, io: Io, tell: &mut dyn FnMut(Range<u64>, Found)) {
        let mut start = io.offset;
        while start < io.range().end {
            let end = io.range().end.min((start + 1).next_multiple_of(STAMPED_BYTES));
            let found = match self.simulation.stamp_at(self.lanes[lane].bay, start) {
                None => Found::Zeros,
                // A flipped bit shows as the top one of the stamp.
                Some(stamp) if stamp >> 63 == 1 => Found::Garbage,
                Some(serial) => Found::Written(serial),
            };
            tell(start..end, found);
            start = end;
        }
    }

    fn check(&mut self, lane: usize) -> Result<(), String> {
        if self.simulation.is_lost(self.lanes[lane].bay) {
            Err("its model says so".to_owned())
        } else {
            Ok(())
        }
    }

    fn meters(&mut self, lane: usize) -> Meters {
        let SimulatedLane { bay, has_flash } = self.lanes[lane];
        let counters = self.simulation.counters(bay);
        Meters {
            flash_bytes: has_flash.then_some(counters.flash_bytes_written),
            microjoules: counters.microjoules,
        }
    }
}
