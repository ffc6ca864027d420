//! A device that sends I/O to the simulator, either as fast as it can or at a limited speed.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use ssdrig_sim_core::{Command, Counters, Simulation};

use crate::engine::{Completion, Device, DriveCounters, Io, Op};
use crate::pattern::{FoundData, SECTOR_BYTES};
use crate::stop::Stop;

/// A simulation with a speed limit runs at most this far ahead of the wall clock. It also sleeps
/// for at most this long at a time, so that it notices a request to stop.
const SPEED_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// The simulator stores no data. For each unit of this size it stores a stamp, which is the serial
/// number of the write that filled the unit. This is not the 16-byte stamp in a real write's data.
pub(crate) const STAMP_UNIT_BYTES: u64 = 4096;

/// The simulator shows a flipped bit in a unit by setting this bit of the unit's stamp.
const CORRUPT_STAMP_BIT: u64 = 1 << 63;

/// The drives of a simulation, for one step. The engine addresses a drive by an index called a
/// *lane*. Each worker has its own lanes, so several lanes may lead to the same drive. A *slot* is
/// a place in a lane's queue, and holds one I/O at a time.
#[derive(Debug)]
pub(crate) struct SimulatedDevice<'a> {
    simulation: &'a mut Simulation,
    lanes: &'a [SimulatedLane],
    /// The latest I/O that was sent with each *tag*. A tag is the number that the simulator takes
    /// with a command and returns with its completion. Each slot of each lane has its own.
    sent: Vec<SentIo>,
    speed_limit: Option<SpeedLimit<'a>>,
    poller: &'a mut CounterPoller,
}

/// The simulated drive that one lane leads to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SimulatedLane {
    /// The drive's number in the simulation, which need not be its number in the run.
    pub bay: usize,
    /// Whether the drive is an SSD. A hard disk has no wear or flash writes to report.
    pub has_flash: bool,
    /// Whether each write must be durable when it completes. A flush then follows the write, as
    /// Linux sends one for a drive that has no FUA.
    pub syncs_writes: bool,
    /// The host's thread that the lane belongs to. The members of a striped volume share one.
    pub worker: u16,
}

/// Reads the counters of the drives that have a temperature, at intervals of virtual time.
#[derive(Debug)]
pub(crate) struct CounterPoller {
    /// The drives' numbers in the simulation.
    bays: Vec<usize>,
    interval_ns: u64,
    next_poll_ns: u64,
    /// The readings that have not been passed on yet.
    pub readings: Vec<PolledCounters>,
}

#[derive(Debug)]
pub(crate) struct PolledCounters {
    pub bay: usize,
    pub at: Duration,
    pub counters: Counters,
}

impl CounterPoller {
    pub fn new(bays: Vec<usize>, interval: Duration) -> Self {
        let interval_ns = interval.as_nanos() as u64;
        let next_poll_ns = if bays.is_empty() { u64::MAX } else { interval_ns };
        Self { bays, interval_ns, next_poll_ns, readings: Vec::new() }
    }

    pub fn polls(&self, bay: usize) -> bool {
        self.bays.contains(&bay)
    }

    #[cold]
    fn poll(&mut self, simulation: &mut Simulation) {
        let at = Duration::from_nanos(simulation.now_ns());
        self.next_poll_ns = simulation.now_ns() + self.interval_ns;
        for &bay in &self.bays {
            if !simulation.is_lost(bay) {
                self.readings.push(PolledCounters { bay, at, counters: simulation.counters(bay) });
            }
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct SentIo {
    lane: usize,
    slot: usize,
    bytes: u32,
    /// Whether the I/O is a sync write whose flush has yet to be sent.
    needs_flush: bool,
}

/// Holds virtual time back to a multiple of real time.
#[derive(Debug)]
struct SpeedLimit<'a> {
    /// How many times as fast as real time the simulation may run.
    speed: f64,
    stop: &'a Stop,
    /// When the step began, by the wall clock.
    began: Instant,
    /// When the step began, in virtual time.
    began_ns: u64,
    /// The virtual time at which to compare the two clocks again.
    next_check_ns: u64,
}

impl<'a> SimulatedDevice<'a> {
    /// Makes a device whose lanes each hold up to `depth` I/Os. With a `max_speed`, virtual time
    /// passes at most that many times as fast as real time, until `stop` is requested. From then on
    /// there is no limit.
    pub fn new(
        simulation: &'a mut Simulation,
        lanes: &'a [SimulatedLane],
        depth: usize,
        max_speed: Option<f64>,
        stop: &'a Stop,
        poller: &'a mut CounterPoller,
    ) -> Self {
        let speed_limit = max_speed.map(|speed| SpeedLimit {
            speed,
            stop,
            began: Instant::now(),
            began_ns: simulation.now_ns(),
            next_check_ns: 0,
        });
        let sent = vec![SentIo::default(); depth * lanes.len()];
        Self { simulation, lanes, sent, speed_limit, poller }
    }
}

impl SpeedLimit<'_> {
    /// Sleeps until the wall clock has caught up with the virtual time `now_ns`.
    fn wait_for_wall_clock(&mut self, now_ns: u64) {
        let interval_ns = (SPEED_CHECK_INTERVAL.as_nanos() as f64 * self.speed) as u64;
        self.next_check_ns = now_ns.saturating_add(interval_ns);

        let due_seconds = (now_ns - self.began_ns) as f64 / 1e9 / self.speed;
        while self.stop.requested().is_none() {
            let ahead_seconds = due_seconds - self.began.elapsed().as_secs_f64();
            if ahead_seconds < 0.0 {
                break;
            }
            let sleep_seconds = ahead_seconds.min(SPEED_CHECK_INTERVAL.as_secs_f64());
            std::thread::sleep(Duration::from_secs_f64(sleep_seconds));
        }
    }
}

impl Device for SimulatedDevice<'_> {
    #[inline]
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let bytes = u64::from(io.bytes);
        let command = match io.op {
            Op::Read => Command::read(io.offset, bytes),
            // `incompressible_bytes` is how many bytes of each sector are incompressible.
            Op::Write { incompressible_bytes, serial } => Command::write(io.offset, bytes)
                .stamped(serial)
                .compressing_to(incompressible_bytes as f32 / SECTOR_BYTES as f32),
            Op::Trim => Command::trim(io.offset, bytes),
            Op::Flush => Command::flush(),
            Op::Erase => Command::erase(),
        };

        let tag = slot * self.lanes.len() + lane;
        let SimulatedLane { bay, syncs_writes, worker, .. } = self.lanes[lane];
        let needs_flush = syncs_writes && matches!(io.op, Op::Write { .. });
        self.sent[tag] = SentIo { lane, slot, bytes: io.bytes, needs_flush };
        self.simulation.submit(bay, tag as u32, command.sent_by(worker));
    }

    #[inline]
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        // A drive that timed out in an earlier step may answer in this one. Its tag then
        // belongs to no I/O, or to another drive's, and the answer is ignored.
        if let Some(completion) = self.simulation.next_completion(deadline_ns)
            && let Some(sent) = self.sent.get_mut(completion.tag as usize)
            && self.lanes[sent.lane].bay == completion.bay
        {
            if sent.needs_flush && completion.result.is_ok() {
                sent.needs_flush = false;
                let flush = Command::flush().sent_by(self.lanes[sent.lane].worker);
                self.simulation.submit(completion.bay, completion.tag, flush);
            } else {
                let result = completion.result.map(|()| sent.bytes).map_err(io::Error::other);
                done.push(Completion { lane: sent.lane, slot: sent.slot, result });
            }
        }

        let now_ns = self.simulation.now_ns();
        if now_ns >= self.poller.next_poll_ns {
            self.poller.poll(self.simulation);
        }
        if let Some(limit) = &mut self.speed_limit
            && now_ns >= limit.next_check_ns
        {
            limit.wait_for_wall_clock(now_ns);
        }
        Ok(())
    }

    #[inline]
    fn now_ns(&self) -> u64 {
        self.simulation.now_ns()
    }

    fn recognise_read(
        &mut self,
        lane: usize,
        _slot: usize,
        io: Io,
        on_found: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        let mut start = io.offset;
        while start < io.range().end {
            let end_of_unit = (start + 1).next_multiple_of(STAMP_UNIT_BYTES);
            let end = io.range().end.min(end_of_unit);
            let found = match self.simulation.stamp_at(self.lanes[lane].bay, start) {
                None => FoundData::Zeros,
                Some(stamp) if stamp & CORRUPT_STAMP_BIT != 0 => FoundData::Garbage,
                Some(serial) => FoundData::Written(serial),
            };
            on_found(start..end, found);
            start = end;
        }
    }

    fn check_present(&mut self, lane: usize) -> Result<(), String> {
        if self.simulation.is_lost(self.lanes[lane].bay) {
            return Err("its simulator model has a `lost` fault".to_owned());
        }
        Ok(())
    }

    fn cut_power(&mut self, lane: usize) {
        self.simulation.cut_power(self.lanes[lane].bay);
    }

    fn counters(&mut self, lane: usize) -> DriveCounters {
        let SimulatedLane { bay, has_flash, .. } = self.lanes[lane];
        let counters = self.simulation.counters(bay);
        let flash_bytes = if has_flash { Some(counters.flash_bytes_written) } else { None };
        DriveCounters { flash_bytes, microjoules: counters.microjoules }
    }
}
