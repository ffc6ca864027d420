//! Carries an experiment out on a model, as a host that keeps its queues full.

use std::io;
use std::ops::Range;

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use ssdrig_model::units::{KIB, MIB};
use ssdrig_sim_core::{Bay, Command, Model, Simulation};

use crate::dataset::{Figures, Traffic};
use crate::experiment::{Experiment, Region, Stage, Transfer};

const UNIT_BYTES: u64 = 4 * KIB;

/// An experiment that is not scaled keeps to this much of an SSD, so that filling it is quick.
/// Nothing in a simulated SSD's speed depends on how far apart its addresses are.
const WINDOW_BYTES: u64 = 128 * MIB;

/// A rate is measured between the mean times of two groups of I/Os, at the start and at the end.
/// Dies finish their pages in waves, and a group of this many bytes evens the waves out.
const EDGE_BYTES: u64 = 8 * MIB;

/// A scaled drive has room for this many times its write buffer, and a write is measured over at
/// least this many.
const MIN_BUFFERS_IN_CAPACITY: u64 = 128;
const MIN_BUFFERS_MEASURED: u64 = 3;

/// Random writes of less than this share of the capacity hardly change what garbage collection
/// finds.
const MIN_SCATTERING_SHARE: f64 = 0.04;

/// How much is simulated to measure a point.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Effort {
    superblocks: u32,
    units_per_superblock: u32,
    /// The least number of random writes that a superblock holds.
    blocks_per_superblock: u64,
    /// The least number of 4 KiB I/Os to measure. Fewer are measured if they are larger.
    min_ios: f64,
    min_written_bytes: u64,
}

impl Effort {
    /// This is within a few percent, which is enough to guide a search.
    pub const QUICK: Self = Self {
        superblocks: 192,
        units_per_superblock: 768,
        blocks_per_superblock: 24,
        min_ios: 1500.0,
        min_written_bytes: 12 * MIB,
    };

    /// This is for every figure that a user sees.
    pub const THOROUGH: Self = Self {
        superblocks: 1024,
        units_per_superblock: 1536,
        blocks_per_superblock: 192,
        min_ios: 20_000.0,
        min_written_bytes: 48 * MIB,
    };
}

/// Runs `experiment` on a new drive of `model`. Returns the index and the figures of each point.
pub(crate) fn simulate(
    model: &Model,
    experiment: &Experiment,
    effort: Effort,
) -> io::Result<Vec<(usize, Figures)>> {
    let model = if experiment.is_scaled { &scaled_down(model, experiment, effort) } else { model };
    let mut host = Host {
        simulation: Simulation::new(std::slice::from_ref(model))?,
        bay: &model.bays()[0],
        is_scaled: experiment.is_scaled,
        effort,
        cursors: Vec::new(),
        previous_traffic: None,
    };

    let mut results = Vec::new();
    for (seed, stage) in (0..).zip(&experiment.stages) {
        match stage {
            Stage::Trim(region) => host.trim(*region),
            Stage::Idle(duration) => host.idle(duration.as_nanos() as u64),
            Stage::Transfer(transfer) => match transfer.point {
                Some(point) => results.push((point, host.measure(transfer, seed))),
                None => host.prepare(transfer, seed),
            },
        }
    }
    Ok(results)
}

/// Returns the small model on which a long experiment runs.
fn scaled_down(model: &Model, experiment: &Experiment, effort: Effort) -> Model {
    let superblocks = u64::from(effort.superblocks);
    let least_units = u64::from(effort.units_per_superblock);

    // What the write buffer holds must be little beside a stage.
    let buffer_units = model.bays()[0].write_buffer_bytes() / UNIT_BYTES;
    let units =
        (MIN_BUFFERS_IN_CAPACITY * buffer_units / superblocks).clamp(least_units, 4 * least_units);

    // Garbage collection finds emptier superblocks if each holds only a few random writes.
    let mut units_for_blocks = 0;
    for Transfer { traffic, share, .. } in experiment.transfers() {
        if traffic.has_writes() && !traffic.is_sequential && *share > MIN_SCATTERING_SHARE {
            units_for_blocks = units_for_blocks
                .max(effort.blocks_per_superblock * traffic.block_bytes / UNIT_BYTES);
        }
    }
    if units_for_blocks <= units {
        return model.scaled_down(effort.superblocks, units as u32);
    }
    let fewer_superblocks = (superblocks * units / units_for_blocks).max(superblocks / 4);
    model.scaled_down(fewer_superblocks as u32, units_for_blocks as u32)
}

/// A simulated drive, and the host that sends it an experiment's stages.
struct Host<'a> {
    simulation: Simulation,
    bay: &'a Bay,
    is_scaled: bool,
    effort: Effort,
    /// The number of blocks that each worker has sent in order.
    cursors: Vec<u64>,
    /// The load of the previous stage, unless the drive has since had time to empty its buffer.
    previous_traffic: Option<Traffic>,
}

/// When one I/O was sent, and when it completed.
#[derive(Debug, Clone, Copy)]
struct Timing {
    sent_ns: u64,
    done_ns: u64,
}

impl Host<'_> {
    /// Returns the addresses of `region`, which are at least `min_bytes` if the drive is that
    /// large.
    fn addresses(&self, region: Region, min_bytes: u64) -> Range<u64> {
        let capacity_bytes = self.bay.capacity_bytes();
        let to_bytes =
            |share: f64| (share * capacity_bytes as f64) as u64 / UNIT_BYTES * UNIT_BYTES;
        let mut bytes = to_bytes(region.end) - to_bytes(region.start);
        if !self.is_scaled && self.bay.has_flash() {
            bytes = bytes.min(WINDOW_BYTES);
        }
        let bytes = bytes.max(min_bytes.next_multiple_of(UNIT_BYTES)).min(capacity_bytes);
        let start = to_bytes(region.start).min(capacity_bytes - bytes);
        start..start + bytes
    }

    fn trim(&mut self, region: Region) {
        let range = self.addresses(region, UNIT_BYTES);
        self.simulation.submit(0, 0, Command::trim(range.start, range.end - range.start));
        self.simulation.next_completion(u64::MAX);
        self.previous_traffic = None;
    }

    fn idle(&mut self, duration_ns: u64) {
        self.simulation.next_completion(self.simulation.now_ns() + duration_ns);
        self.previous_traffic = None;
    }

    /// Returns the number of I/Os that a stage's share of the capacity comes to.
    fn io_count(&self, transfer: &Transfer) -> u64 {
        let mut bytes = transfer.share * self.bay.capacity_bytes() as f64;
        if !self.is_scaled {
            bytes = bytes.min(WINDOW_BYTES as f64);
        }
        // A write of less than a unit uses up a whole unit of flash.
        (bytes / transfer.traffic.block_bytes.max(UNIT_BYTES) as f64).ceil() as u64
    }

    fn prepare(&mut self, transfer: &Transfer, seed: u64) {
        // A hard disk's speed does not depend on what has been written to it.
        if self.bay.has_flash() {
            self.send(transfer, self.io_count(transfer), seed, |_| {});
        }
    }

    fn measure(&mut self, transfer: &Transfer, seed: u64) -> Figures {
        let traffic = transfer.traffic;
        let buffer_bytes = self.bay.write_buffer_bytes();
        if traffic.has_writes() && !self.is_scaled {
            // A load that is barely too fast for the flash would take long to fill the buffer, and
            // look too good until then. A burst fills it at once, and a slower load just drains it.
            let burst = Transfer { traffic: Traffic::filling(), ..transfer.clone() };
            self.send(&burst, (3 * buffer_bytes).div_ceil(burst.traffic.block_bytes), seed, |_| {});
        }

        let stored_bytes = traffic.block_bytes.max(UNIT_BYTES);
        let mut warmup_ios = traffic.outstanding();
        let mut min_ios =
            (self.effort.min_ios / (stored_bytes as f64 / UNIT_BYTES as f64).sqrt()) as u64;
        if traffic.has_writes() {
            let min_bytes = self.effort.min_written_bytes.max(MIN_BUFFERS_MEASURED * buffer_bytes);
            min_ios = min_bytes.div_ceil(stored_bytes).max(16);
            // The flash still has a buffer's worth of the previous load to get through.
            if !self.is_scaled || self.previous_traffic != Some(traffic) {
                warmup_ios += buffer_bytes / stored_bytes;
            }
        }
        // The last I/Os complete while the queue drains, so they are not measured either.
        let draining_ios = traffic.outstanding() - 1;
        let mut count = warmup_ios + min_ios.max(2 * traffic.outstanding()) + draining_ios;
        if self.bay.has_flash() {
            count = count.max(self.io_count(transfer));
        }

        let before = self.simulation.counters(0);
        let mut timings = Vec::with_capacity(count as usize);
        self.send(transfer, count, seed, |timing| timings.push(timing));
        let after = self.simulation.counters(0);

        let mut figures =
            summarise(&timings[warmup_ios as usize..(count - draining_ios) as usize], &traffic);
        let written_bytes = after.host_bytes_written - before.host_bytes_written;
        if written_bytes > 0 && self.bay.has_flash() {
            let flash_bytes = after.flash_bytes_written - before.flash_bytes_written;
            figures.write_amplification = Some(flash_bytes as f64 / written_bytes as f64);
        }
        figures
    }

    /// Sends `count` I/Os of a stage, and passes each one's timing to `on_done` as it completes.
    fn send(
        &mut self,
        transfer: &Transfer,
        count: u64,
        seed: u64,
        mut on_done: impl FnMut(Timing),
    ) {
        let traffic = transfer.traffic;
        if !transfer.carries_on {
            self.cursors.clear();
        }
        self.cursors.resize(traffic.workers as usize, 0);
        let mut commands = Commands {
            traffic,
            range: self
                .addresses(transfer.region, traffic.block_bytes * u64::from(traffic.workers)),
            cursors: &mut self.cursors,
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
        };

        // A slot is a place in a worker's queue, and its number is its commands' tag.
        let mut slots = vec![Slot::default(); traffic.outstanding().min(count) as usize];
        for (tag, slot) in (0..).zip(&mut slots) {
            slot.worker = (tag % traffic.workers) as u16;
            slot.send(&mut self.simulation, tag, &mut commands);
        }
        let mut unsent = count - slots.len() as u64;
        while let Some(completion) = self.simulation.next_completion(u64::MAX) {
            let slot = &mut slots[completion.tag as usize];
            if slot.needs_flush {
                slot.needs_flush = false;
                self.simulation.submit(0, completion.tag, Command::flush().sent_by(slot.worker));
                continue;
            }
            on_done(Timing { sent_ns: slot.sent_ns, done_ns: self.simulation.now_ns() });
            if unsent > 0 {
                unsent -= 1;
                slot.send(&mut self.simulation, completion.tag, &mut commands);
            }
        }
        self.previous_traffic = Some(traffic);
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Slot {
    worker: u16,
    sent_ns: u64,
    /// Whether the I/O is a sync write whose flush has yet to be sent.
    needs_flush: bool,
}

impl Slot {
    #[inline]
    fn send(&mut self, simulation: &mut Simulation, tag: u32, commands: &mut Commands) {
        let Traffic { block_bytes, sync, .. } = commands.traffic;
        let offset = commands.next_offset(self.worker.into());
        let is_read = commands.is_next_a_read();
        let command = if is_read {
            Command::read(offset, block_bytes)
        } else {
            Command::write(offset, block_bytes)
        };
        self.sent_ns = simulation.now_ns();
        self.needs_flush = sync && !is_read;
        simulation.submit(0, tag, command.sent_by(self.worker));
    }
}

/// Chooses the address and the direction of each I/O of a stage.
struct Commands<'a> {
    traffic: Traffic,
    range: Range<u64>,
    cursors: &'a mut [u64],
    rng: Xoshiro256PlusPlus,
}

impl Commands<'_> {
    #[inline]
    fn next_offset(&mut self, worker: usize) -> u64 {
        let blocks = (self.range.end - self.range.start) / self.traffic.block_bytes;
        let block = if self.traffic.is_sequential {
            // Each worker has its own stretch of the span.
            let stretch_blocks = (blocks / u64::from(self.traffic.workers)).max(1);
            self.cursors[worker] += 1;
            (worker as u64 * stretch_blocks + (self.cursors[worker] - 1) % stretch_blocks) % blocks
        } else {
            let mut place = self.fraction();
            if let Some(zone) = self.traffic.hot_zone {
                let hot_share = zone.span.fraction();
                let is_hot = self.fraction() < zone.ios.fraction();
                place =
                    if is_hot { place * hot_share } else { hot_share + place * (1.0 - hot_share) };
            }
            ((place * blocks as f64) as u64).min(blocks - 1)
        };
        self.range.start + block * self.traffic.block_bytes
    }

    #[inline]
    fn is_next_a_read(&mut self) -> bool {
        self.traffic.has_reads() && self.fraction() < self.traffic.reads.fraction()
    }

    /// Returns a random number that is at least 0 and less than 1.
    #[inline]
    fn fraction(&mut self) -> f64 {
        f64::from(self.rng.next_u32()) / (f64::from(u32::MAX) + 1.0)
    }
}

/// Returns the rate and the latencies of some I/Os, which are in the order of their completions.
fn summarise(timings: &[Timing], traffic: &Traffic) -> Figures {
    let count = timings.len();
    let edge_ios = (count / 6).min((EDGE_BYTES / traffic.block_bytes).max(8) as usize).max(1);
    let mean_done_ns =
        |edge: &[Timing]| edge.iter().map(|it| it.done_ns as f64).sum::<f64>() / edge.len() as f64;
    let elapsed_ns =
        mean_done_ns(&timings[count - edge_ios..]) - mean_done_ns(&timings[..edge_ios]);
    let iops = (count - edge_ios) as f64 * 1e9 / elapsed_ns.max(1.0);

    let mut latencies_ns: Vec<u64> = timings.iter().map(|it| it.done_ns - it.sent_ns).collect();
    let (_, p99_ns, _) = latencies_ns.select_nth_unstable(count * 99 / 100);
    Figures {
        iops: Some(iops),
        mb_per_s: Some(iops * traffic.block_bytes as f64 / 1e6),
        // The queues are always full, so the mean follows from the rate, by Little's law.
        mean_latency_us: Some(traffic.outstanding() as f64 * 1e6 / iops),
        p99_latency_us: Some(*p99_ns as f64 / 1e3),
        write_amplification: None,
    }
}
