//! Links: a wire or two, a cost per command, and turns among the ports that share them.

use std::collections::VecDeque;

use crate::spec::LinkSpec;
use crate::timing::{Rate, Server, ns_from_us};

/// Which way data crosses a link. A command is charged together with its data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    ToDrive,
    ToHost,
}

#[derive(Debug)]
pub(crate) struct Link {
    rates: [Rate; 2],
    command_ns: u64,
    /// One for each way, or one for both.
    wires: Vec<Wire>,
}

#[derive(Debug, Clone)]
pub(crate) struct Wire {
    server: Server,
    ports: Vec<Port>,
    /// Whether a waiting frame was granted the wire, and has not left it.
    granted: bool,
    /// The `served_ns` of the port that was granted last.
    round_ns: u64,
}

#[derive(Debug, Clone, Default)]
struct Port {
    /// Each waiting frame, with its time on the wire.
    waiting: VecDeque<(usize, u64)>,
    /// The wire's time that this port has had. The port that has had least goes next.
    served_ns: u64,
}

impl Link {
    pub fn new(spec: &LinkSpec, ports: usize) -> Self {
        let ports = vec![Port::default(); ports];
        let wire = Wire { server: Server::default(), ports, granted: false, round_ns: 0 };
        Self {
            rates: [spec.write_mb_per_s, spec.read_mb_per_s].map(Rate::from_mb_per_s),
            command_ns: ns_from_us(spec.command_us),
            wires: vec![wire; if spec.full_duplex { 2 } else { 1 }],
        }
    }

    /// A frame's time on the wire. It is never zero, so that time always moves on.
    #[inline]
    pub fn cost_ns(&self, way: Way, bytes: u64, with_command: bool) -> u64 {
        (self.rates[way as usize].time_ns(bytes) + self.command_ns * u64::from(with_command)).max(1)
    }

    #[inline]
    pub fn wire(&mut self, way: Way) -> &mut Wire {
        let last = self.wires.len() - 1;
        &mut self.wires[last.min(way as usize)]
    }
}

impl Wire {
    /// Whether frames must [wait](Self::wait) for their turn, rather than just [cross](Self::cross).
    #[inline]
    pub fn is_shared(&self) -> bool {
        self.ports.len() > 1
    }

    /// Sends a frame after those before it, and returns when it is across.
    #[inline]
    pub fn cross(&mut self, at_ns: u64, cost_ns: u64) -> u64 {
        self.server.book(at_ns, cost_ns)
    }

    pub fn wait(&mut self, port: usize, frame: usize, cost_ns: u64) {
        let port = &mut self.ports[port];
        // A port that was silent has not saved up turns.
        port.served_ns = port.served_ns.max(self.round_ns);
        port.waiting.push_back((frame, cost_ns));
    }

    /// Gives a free wire to the next frame, and returns that frame and when it is across.
    pub fn grant(&mut self, now_ns: u64) -> Option<(usize, u64)> {
        if self.granted {
            return None;
        }
        let ready = self.ports.iter_mut().filter(|port| !port.waiting.is_empty());
        let port = ready.min_by_key(|port| port.served_ns)?;
        let (frame, cost_ns) = port.waiting.pop_front()?;
        self.round_ns = port.served_ns;
        port.served_ns += cost_ns;
        self.granted = true;
        Some((frame, self.server.book(now_ns, cost_ns)))
    }

    pub fn release(&mut self) {
        self.granted = false;
    }
}
