//! What a fit believes before it has searched: a typical drive of the measured one's class, and a
//! first guess that is read straight off the measurements.

use ssdrig_model::plan::StepKind;
use ssdrig_sim_core::TwinLoad;

use super::design::{Cache, Design, Parameter, SATA_MAX_MB_PER_S, Values};
use crate::dataset::{Point, State};

/// SATA carries no more commands than this, and answers no faster.
const SATA_MAX_IOPS: f64 = 130_000.0;
const SATA_MIN_LATENCY_US: f64 = 15.0;

/// What four lanes of PCIe 3, 4, 5 and 6 carry.
const PCIE_MB_PER_S: [f64; 4] = [3600.0, 7200.0, 14_400.0, 28_800.0];

/// Sequential writes have fallen off a cliff once their rate is below this share of its best.
const CLIFF_SHARE: f64 = 0.85;

/// The highest rates of some points.
#[derive(Debug, Clone, Copy)]
pub(super) struct Ceilings {
    pub iops: f64,
    pub mb_per_s: f64,
    /// The shortest time that an I/O took.
    pub latency_us: f64,
}

/// The fall in the rate of sequential writes when an SLC cache is full.
#[derive(Debug, Clone, Copy)]
pub(super) struct Cliff {
    /// The share of the capacity that had been written by then.
    pub share: f64,
    pub before_mb_per_s: f64,
    pub after_mb_per_s: f64,
}

/// What the measurements show at a glance.
#[derive(Debug, Clone, Copy)]
pub(super) struct Survey {
    pub reads: Option<Ceilings>,
    /// The ceilings of the random reads that are larger than 4 KiB.
    pub large_reads: Option<Ceilings>,
    pub writes: Option<Ceilings>,
    pub sync_writes: Option<Ceilings>,
    pub cliff: Option<Cliff>,
    /// The typical drive. A parameter that the measurements do not determine keeps its value here.
    pub typical: Design,
    /// How far each parameter of a real drive may be from the typical one, as the standard
    /// deviation of its natural logarithm.
    pub spreads: Values,
}

impl Ceilings {
    fn of<'a>(points: impl Iterator<Item = &'a &'a Point>) -> Option<Self> {
        let mut found = None;
        for point in points {
            let Some((iops, mb_per_s)) = point.measured_iops().zip(point.measured_mb_per_s())
            else {
                continue;
            };
            let latency_us = point.traffic.outstanding() as f64 * 1e6 / iops;
            let ceilings = found.get_or_insert(Self { iops, mb_per_s, latency_us });
            ceilings.iops = ceilings.iops.max(iops);
            ceilings.latency_us = ceilings.latency_us.min(latency_us);
            ceilings.mb_per_s = ceilings.mb_per_s.max(mb_per_s);
        }
        found
    }
}

impl Cliff {
    /// Finds the first sequential writes that are clearly slower than no heavier ones on a fresher
    /// drive.
    fn find(points: &[&Point]) -> Option<Self> {
        let mut writes: Vec<(&Point, f64)> = Vec::new();
        for point in points {
            if let Some(rate) = point.measured_mb_per_s()
                && point.traffic.is_sequential
                && !point.traffic.has_reads()
                && !point.traffic.sync
                // Later in a run, garbage collection may be what slows the writes down.
                && (point.drive_writes() <= 1.05 || point.state == State::Steady)
            {
                writes.push((point, rate));
            }
        }
        writes.sort_by(|(a, _), (b, _)| a.drive_writes().total_cmp(&b.drive_writes()));

        let bytes_in_flight =
            |point: &Point| point.traffic.outstanding() * point.traffic.block_bytes;
        for (index, (point, rate)) in writes.iter().enumerate() {
            let mut before_mb_per_s: f64 = 0.0;
            for (earlier, earlier_rate) in &writes[..index] {
                if earlier.drive_writes() < point.drive_writes()
                    && bytes_in_flight(earlier) <= bytes_in_flight(point)
                {
                    before_mb_per_s = before_mb_per_s.max(*earlier_rate);
                }
            }
            if *rate < CLIFF_SHARE * before_mb_per_s {
                // This point may hold the cliff itself, so the next gives the rate after it.
                let after_mb_per_s =
                    writes.get(index + 1).map_or(*rate, |(_, next)| next.min(*rate));
                let fast_share = writes[index - 1].0.drive_writes();
                let share = if fast_share > TwinLoad::FRESH_DRIVE_WRITES {
                    fast_share + 0.01
                } else {
                    f64::min(0.1, point.drive_writes() / 2.0)
                };
                return Some(Self { share, before_mb_per_s, after_mb_per_s });
            }
        }
        None
    }
}

impl Survey {
    pub fn new(points: &[&Point], capacity_bytes: u64) -> Self {
        let all = Ceilings::of(points.iter());
        let reads = Ceilings::of(points.iter().filter(|point| !point.traffic.has_writes()));
        let is_large_read = |point: &&&Point| {
            point.traffic.kind() == StepKind::RandomRead && point.traffic.block_bytes > 4096
        };
        let large_reads = Ceilings::of(points.iter().filter(is_large_read));
        let writes = Ceilings::of(
            points.iter().filter(|point| !point.traffic.has_reads() && !point.traffic.sync),
        );
        let has_heavy_load = points
            .iter()
            .any(|point| point.traffic.outstanding() * point.traffic.block_bytes >= 1 << 20);
        let is_sata = all.is_some_and(|all| {
            let is_slow_to_answer =
                all.iops <= SATA_MAX_IOPS && all.latency_us >= SATA_MIN_LATENCY_US;
            all.mb_per_s <= SATA_MAX_MB_PER_S && (is_slow_to_answer || has_heavy_load)
        });
        let best_mb_per_s = all.map_or(0.0, |all| all.mb_per_s);
        let pcie_rate =
            PCIE_MB_PER_S.into_iter().find(|rate| *rate >= best_mb_per_s).unwrap_or(best_mb_per_s);
        let link_rate = if is_sata { 560.0 } else { pcie_rate };
        let by_link = |sata: f64, nvme: f64| if is_sata { sata } else { nvme };

        // No stage can be slower than a rate that was measured through it.
        let at_most_us = |typical_us: f64, iops: Option<f64>| {
            iops.map_or(typical_us, |iops| typical_us.min(0.9e6 / iops))
        };
        let iops_per_worker = points
            .iter()
            .filter_map(|point| Some(point.measured_iops()? / f64::from(point.traffic.workers)));
        let program_rate = writes.map_or(by_link(520.0, 0.4 * link_rate), |writes| {
            writes.mb_per_s.max(by_link(520.0, 1000.0))
        });

        // An NVMe drive may take data in at anything from its best write rate to its link's, so the
        // guess is midway between them.
        let pcie_write_rate = writes
            .map_or(link_rate, |writes| (writes.mb_per_s.max(link_rate / 4.0) * link_rate).sqrt());

        let beliefs = [
            (Parameter::HostCommandUs, at_most_us(2.5, iops_per_worker.reduce(f64::max)), 0.5),
            (Parameter::HostWakeUs, 0.5, 2.0),
            (Parameter::LinkCommandUs, by_link(2.0, 0.05), by_link(0.6, 1.2)),
            (Parameter::LinkReadRate, link_rate, 0.6),
            (Parameter::LinkWriteRate, by_link(link_rate, pcie_write_rate), 0.6),
            (Parameter::ReadCommandUs, at_most_us(by_link(5.0, 0.7), reads.map(|it| it.iops)), 1.2),
            (Parameter::ReadUnitUs, 0.02, 2.5),
            (Parameter::ReadAheadBytes, 262_144.0, 1.5),
            (
                Parameter::WriteCommandUs,
                at_most_us(by_link(6.0, 1.2), writes.map(|it| it.iops)),
                1.2,
            ),
            (Parameter::WriteLatencyUs, by_link(10.0, 4.0), 2.0),
            (Parameter::MapBytes, 8.0, 2.5),
            (Parameter::Dies, by_link(32.0, 64.0), 0.9),
            (
                Parameter::ReadUs,
                reads.map_or(65.0, |reads| f64::min(65.0, 0.8 * reads.latency_us)),
                0.8,
            ),
            (Parameter::PageReadExtra, 0.03, 2.0),
            (Parameter::ChannelRate, by_link(3200.0, 2.0 * link_rate), 0.9),
            (Parameter::ProgramRate, program_rate, 1.0),
            (Parameter::EraseShare, 0.015, 1.0),
            (Parameter::SuspendUs, 20.0, 1.0),
            (Parameter::Spare, 0.1, 0.9),
            (Parameter::Parity, 0.005, 2.0),
            (Parameter::CacheRate, program_rate, 1.0),
            (Parameter::CacheShare, 0.1, 1.2),
        ];
        let mut values = Values::default();
        let mut spreads = Values::default();
        for (parameter, typical, spread) in beliefs {
            values[parameter] = typical;
            spreads[parameter] = spread;
        }
        let typical = Design {
            values,
            capacity_bytes,
            is_sata,
            page_bytes: 16_384,
            cache: Cache::None,
            reads_ahead: true,
            suspends: true,
            has_capacitors: false,
        };
        let sync_writes = Ceilings::of(points.iter().filter(|point| point.traffic.sync));
        Self {
            reads,
            large_reads,
            writes,
            sync_writes,
            cliff: Cliff::find(points),
            typical,
            spreads,
        }
    }
}
