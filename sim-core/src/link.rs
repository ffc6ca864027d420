//! Links between the host and a drive, such as SATA or PCIe: their transfer rates, their overhead
//! for each command, and the arbitration among drives that share one.
//!
//! A *frame* is one piece of a command, with its data. Links use cut-through forwarding: a frame's
//! first byte (its head) goes on to the next link while its last byte (its tail) is still on this
//! one.

use std::collections::VecDeque;

use crate::spec::{BridgeSpec, BusSpec, LinkSpec};
use crate::timing::{Overhead, Rate, Resource, ns_from_us};

/// Each drive on a shared link has a *port*. For arbitration, a port of weight 1 is charged this
/// much for each nanosecond on the wire. A port of weight 2 is charged half as much, and so gets
/// twice the time.
const CHARGE_AT_WEIGHT_1: f64 = 1024.0;

/// The direction in which data crosses a link. A command's overhead is charged in the direction of
/// its data, so a read's request is not simulated separately: the read crosses each link only once,
/// towards the host.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    ToDrive,
    ToHost,
}

/// The times at which a frame's first byte (head) and last byte (tail) reach the next stage.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ArrivalTimes {
    pub head_ns: u64,
    pub tail_ns: u64,
}

impl ArrivalTimes {
    /// Returns the times of a frame whose head and tail both arrive at `at_ns`.
    #[inline(always)]
    pub fn all_at(at_ns: u64) -> Self {
        Self { head_ns: at_ns, tail_ns: at_ns }
    }
}

/// How long a frame occupies a wire.
#[derive(Debug, Clone, Copy)]
pub(crate) struct WireTime {
    /// The command's overhead, which comes before the data.
    overhead_ns: u64,
    /// The overhead and the data together.
    total_ns: u64,
}

/// The result of sending a frame across a link.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Crossing {
    /// The times at which the frame reaches the far end.
    pub arrival: ArrivalTimes,
    /// The time at which the wire is free for the next frame.
    pub wire_free_ns: u64,
}

/// One stage on the way between the host and a drive.
///
/// # Calling contract
///
/// A link serves frames in the order of the calls to [`cross`](Self::cross). On a link that
/// [is shared](Self::is_shared), a frame must first win arbitration:
///
/// 1. [`enqueue`](Self::enqueue) the frame on its port.
/// 2. Call [`grant`](Self::grant), and `cross` with the frame that it returns, if any.
/// 3. When the wire is free again, call [`release`](Self::release) and go back to step 2.
///
/// Arbitration is weighted fair queueing: busy ports share the wire's time in proportion to their
/// weights, however many frames each has queued.
#[derive(Debug)]
pub(crate) struct Link {
    /// The transfer rates, indexed by [`Direction`].
    rates: [Rate; 2],
    command_ns: u64,
    /// One wire for each [`Direction`]. On a half-duplex link, both directions use the first.
    wires: [Wire; 2],
    full_duplex: bool,
    /// What each port is charged for a nanosecond on the wire, indexed by port and then by
    /// [`Direction`]. The list is empty unless the link is shared.
    charges_per_ns: Vec<[u64; 2]>,
    /// Whether frames for the host converge on this link from several members of a drive, which are
    /// the SSDs or hard disks behind its RAID-0 bridge.
    pub has_fan_in: bool,
}

/// The part of a link that carries one frame at a time, with its arbitration state.
#[derive(Debug, Clone, Default)]
struct Wire {
    resource: Resource,
    ports: Vec<Port>,
    /// Whether a frame has been granted the wire and has not yet released it.
    is_granted: bool,
    /// The [`Port::total_charge`] of the port that was last granted the wire, as it was at the time
    /// of that grant.
    last_granted_charge: u128,
}

/// One drive's queue for a shared wire.
#[derive(Debug, Clone, Default)]
struct Port {
    waiting: VecDeque<WaitingFrame>,
    /// The port's time on the wire so far, divided by its weight. The port with the lowest total
    /// goes next.
    total_charge: u128,
}

/// A frame in a port's queue, and what its port will be charged for sending it.
#[derive(Debug, Clone, Copy)]
struct WaitingFrame {
    frame_id: usize,
    charge: u64,
}

impl Link {
    /// Builds a link that only one drive uses.
    pub fn new(spec: &LinkSpec) -> Self {
        Self {
            rates: [
                Rate::from_mb_per_s(spec.write_mb_per_s),
                Rate::from_mb_per_s(spec.read_mb_per_s),
            ],
            command_ns: ns_from_us(spec.command_us),
            wires: Default::default(),
            full_duplex: spec.full_duplex,
            charges_per_ns: Vec::new(),
            has_fan_in: false,
        }
    }

    /// Builds the stage for a bridge chip's own processing, which behaves like a half-duplex link.
    pub fn for_bridge(bridge: &BridgeSpec) -> Self {
        let spec = LinkSpec {
            read_mb_per_s: bridge.read_mb_per_s.unwrap_or(f64::INFINITY),
            write_mb_per_s: bridge.write_mb_per_s.unwrap_or(f64::INFINITY),
            command_us: bridge.command_us,
            full_duplex: false,
        };
        Self { has_fan_in: true, ..Self::new(&spec) }
    }

    /// Builds a shared link, with one port for each drive on `bus`.
    pub fn for_bus(bus: &BusSpec) -> Self {
        let charge_per_ns = |weights: &Option<Vec<f64>>, port: usize| {
            let weight = weights.as_ref().map_or(1.0, |weights| weights[port]);
            (CHARGE_AT_WEIGHT_1 / weight).round() as u64
        };
        let mut charges_per_ns = Vec::new();
        for port in 0..bus.bays.len() {
            let to_drive = charge_per_ns(&bus.write_weights, port);
            let to_host = charge_per_ns(&bus.read_weights, port);
            charges_per_ns.push([to_drive, to_host]);
        }

        let wire = Wire { ports: vec![Port::default(); bus.bays.len()], ..Wire::default() };
        Self { wires: [wire.clone(), wire], charges_per_ns, ..Self::new(&bus.link) }
    }

    /// Returns whether frames must win arbitration before they [cross](Self::cross) this link.
    #[inline]
    pub fn is_shared(&self) -> bool {
        !self.charges_per_ns.is_empty()
    }

    /// Returns how long a frame of `bytes` occupies the wire. The result is at least 1 ns, so that
    /// virtual time always advances.
    #[inline]
    pub fn wire_time(&self, direction: Direction, bytes: u64, overhead: Overhead) -> WireTime {
        let overhead_ns = overhead.time_ns(self.command_ns);
        let data_ns = self.rates[direction as usize].time_ns(bytes);
        WireTime { overhead_ns, total_ns: (overhead_ns + data_ns).max(1) }
    }

    #[inline]
    fn wire(&mut self, direction: Direction) -> &mut Wire {
        &mut self.wires[usize::from(self.full_duplex && direction == Direction::ToHost)]
    }

    /// Sends a frame across the link, behind all the frames that were sent before it.
    #[inline]
    pub fn cross(&mut self, direction: Direction, frame: ArrivalTimes, time: WireTime) -> Crossing {
        let wire_free_ns = self.wire(direction).resource.book(frame.head_ns, time.total_ns);
        let start_ns = wire_free_ns - time.total_ns;
        let arrival = ArrivalTimes {
            head_ns: start_ns + time.overhead_ns,
            // The tail cannot leave this link before a slower link has delivered it.
            tail_ns: wire_free_ns.max(frame.tail_ns),
        };
        Crossing { arrival, wire_free_ns }
    }

    /// Queues a frame on `port` of a shared link, where it waits for [`grant`](Self::grant).
    pub fn enqueue(&mut self, direction: Direction, port: usize, frame_id: usize, time: WireTime) {
        let charge = self.charges_per_ns[port][direction as usize].saturating_mul(time.total_ns);
        let wire = self.wire(direction);
        let port = &mut wire.ports[port];
        // A port that has been idle has a low total, so on its return it would shut the other ports
        // out. Its total is therefore raised to that of the port that was last granted the wire.
        port.total_charge = port.total_charge.max(wire.last_granted_charge);
        port.waiting.push_back(WaitingFrame { frame_id, charge });
    }

    /// Gives the wire to the next waiting frame, and returns that frame's id. Returns `None` if the
    /// wire is in use or no frame is waiting.
    pub fn grant(&mut self, direction: Direction) -> Option<usize> {
        let wire = self.wire(direction);
        if wire.is_granted {
            return None;
        }
        let busy_ports = wire.ports.iter_mut().filter(|port| !port.waiting.is_empty());
        let port = busy_ports.min_by_key(|port| port.total_charge)?;
        let frame = port.waiting.pop_front()?;

        wire.is_granted = true;
        wire.last_granted_charge = port.total_charge;
        port.total_charge += u128::from(frame.charge);
        Some(frame.frame_id)
    }

    /// Frees the wire, once the frame that was granted it has left.
    pub fn release(&mut self, direction: Direction) {
        let wire = self.wire(direction);
        debug_assert!(wire.is_granted, "only a granted wire can be released");
        wire.is_granted = false;
    }
}
