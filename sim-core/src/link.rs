//! Links: a wire or two, a cost per command, and turns among the ports that share them.
//!
//! Data cuts through: a frame's head goes on to the next link while its tail is still on this one.

use std::collections::VecDeque;

use crate::spec::{BridgeSpec, BusSpec, LinkSpec};
use crate::timing::{Rate, Server, ns_from_us};

/// Which way data crosses a link. A command is charged together with its data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    ToDrive,
    ToHost,
}

/// When a frame's first byte and its last reach the next stage.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Passage {
    pub head_ns: u64,
    pub tail_ns: u64,
}

/// A frame's time on a wire: for its command, and in all.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cost {
    command_ns: u64,
    total_ns: u64,
}

#[derive(Debug)]
pub(crate) struct Link {
    rates: [Rate; 2],
    command_ns: u64,
    /// One for each way. On a half-duplex link, both ways use the first.
    wires: [Wire; 2],
    full_duplex: bool,
    /// What each port is charged for a nanosecond on the wire, each way, in 1024ths. It is empty
    /// unless ports must take turns.
    charges: Vec<[u64; 2]>,
    /// Whether frames for the host come to it from several links.
    pub merges: bool,
}

#[derive(Debug, Clone, Default)]
struct Wire {
    server: Server,
    ports: Vec<Port>,
    /// Whether a frame was granted the wire, and has not left it.
    granted: bool,
    /// The `charged` of the port that was granted last.
    round: u128,
}

#[derive(Debug, Clone, Default)]
struct Port {
    /// Each waiting frame, and what it will be charged.
    waiting: VecDeque<(usize, u64)>,
    /// The port that has been charged least goes next.
    charged: u128,
}

impl Link {
    pub fn new(spec: &LinkSpec) -> Self {
        Self {
            rates: [spec.write_mb_per_s, spec.read_mb_per_s].map(Rate::from_mb_per_s),
            command_ns: ns_from_us(spec.command_us),
            wires: Default::default(),
            full_duplex: spec.full_duplex,
            charges: Vec::new(),
            merges: false,
        }
    }

    /// A bridge's own work is a stage like a link's.
    pub fn of_bridge(bridge: &BridgeSpec) -> Self {
        let [read_mb_per_s, write_mb_per_s] =
            [bridge.read_mb_per_s, bridge.write_mb_per_s].map(|rate| rate.unwrap_or(f64::INFINITY));
        let spec = LinkSpec {
            read_mb_per_s,
            write_mb_per_s,
            command_us: bridge.command_us,
            full_duplex: false,
        };
        Self { merges: true, ..Self::new(&spec) }
    }

    pub fn of_bus(bus: &BusSpec) -> Self {
        let charge = |weights: &Option<Vec<f64>>, port: usize| {
            (1024.0 / weights.as_ref().map_or(1.0, |weights| weights[port])).round() as u64
        };
        let ports = 0..bus.bays.len();
        let wire = Wire { ports: vec![Port::default(); ports.len()], ..Wire::default() };
        let charges =
            ports.map(|port| [charge(&bus.write_weights, port), charge(&bus.read_weights, port)]);
        Self { wires: [wire.clone(), wire], charges: charges.collect(), ..Self::new(&bus.link) }
    }

    /// Whether frames must [wait](Self::wait) for their turn before they [cross](Self::cross).
    #[inline]
    pub fn is_shared(&self) -> bool {
        !self.charges.is_empty()
    }

    /// It is never zero, so that time always moves on.
    #[inline]
    pub fn cost(&self, way: Way, bytes: u64, with_command: bool) -> Cost {
        let command_ns = self.command_ns * u64::from(with_command);
        Cost { command_ns, total_ns: (command_ns + self.rates[way as usize].time_ns(bytes)).max(1) }
    }

    #[inline]
    fn wire(&mut self, way: Way) -> &mut Wire {
        &mut self.wires[usize::from(self.full_duplex && way == Way::ToHost)]
    }

    /// Sends a frame after those before it. Returns its passage, and when the wire is free again.
    #[inline]
    pub fn cross(&mut self, way: Way, arriving: Passage, cost: Cost) -> (Passage, u64) {
        let free_ns = self.wire(way).server.book(arriving.head_ns, cost.total_ns);
        let head_ns = free_ns - cost.total_ns + cost.command_ns;
        (Passage { head_ns, tail_ns: free_ns.max(arriving.tail_ns) }, free_ns)
    }

    pub fn wait(&mut self, way: Way, port: usize, frame: usize, cost: Cost) {
        let charge = self.charges[port][way as usize].saturating_mul(cost.total_ns);
        let wire = self.wire(way);
        let port = &mut wire.ports[port];
        // A port that was silent has not saved up turns.
        port.charged = port.charged.max(wire.round);
        port.waiting.push_back((frame, charge));
    }

    /// If the wire is free, gives it to the next frame, which must cross and then release it.
    pub fn grant(&mut self, way: Way) -> Option<usize> {
        let wire = Some(self.wire(way)).filter(|wire| !wire.granted)?;
        let ready = wire.ports.iter_mut().filter(|port| !port.waiting.is_empty());
        let port = ready.min_by_key(|port| port.charged)?;
        let (frame, charge) = port.waiting.pop_front()?;
        (wire.round, wire.granted) = (port.charged, true);
        port.charged += u128::from(charge);
        Some(frame)
    }

    pub fn release(&mut self, way: Way) {
        self.wire(way).granted = false;
    }
}
