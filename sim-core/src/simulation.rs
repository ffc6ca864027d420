//! The event loop that carries commands through the tree of links to the drives, and back.
//!
//! A command is cut into frames, so that a large one streams through several links at once. Events
//! are used only where order must be decided; below that, everything is a [`Server`].
//!
//! [`Server`]: crate::timing::Server

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;

use slab::Slab;

use crate::command::{Command, CommandError, Completion, Counters, Op};
use crate::link::{Link, Way};
use crate::model::{Bay, Model};
use crate::ssd::Ssd;

/// The most data that holds a link at one time.
const FRAME_BYTES: u64 = 128 << 10;

/// Drives and links in virtual time. Time moves only in [`next_completion`](Self::next_completion).
#[derive(Debug)]
pub struct Simulation {
    now_ns: u64,
    links: Vec<Link>,
    drives: Vec<Drive>,
    requests: Slab<Request>,
    frames: Slab<Frame>,
    /// Earliest first, and then in the order in which they were scheduled.
    events: BinaryHeap<Reverse<(u64, u64, Event)>>,
    scheduled: u64,
}

#[derive(Debug)]
struct Drive {
    bay: Bay,
    ssd: Ssd,
    /// From the host to the drive.
    route: Vec<Hop>,
}

#[derive(Debug, Clone, Copy)]
struct Hop {
    link: usize,
    port: usize,
}

#[derive(Debug, Clone, Copy)]
struct Request {
    completion: Completion,
    frames_left: u64,
    done_ns: u64,
}

#[derive(Debug, Clone, Copy)]
struct Frame {
    request: usize,
    drive: usize,
    command: Command,
    /// Whether it is its command's first, which pays for the command.
    leads: bool,
    /// How many links it has crossed.
    crossed: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// A frame has reached its next link, or the drive.
    Arrived(usize),
    /// A frame has left a shared link.
    Crossed(usize),
    Completed(usize),
}

impl Simulation {
    /// New, empty drives for all the bays of `models`, numbered from 0 in that order.
    ///
    /// Fails if the system will not reserve address space for a drive's map. Memory is taken only
    /// as addresses are written: about a thousandth of the bytes that they hold.
    pub fn new(models: &[Model]) -> io::Result<Self> {
        Self::build(models, false)
    }

    /// Like [`new`](Self::new), but the drives also keep each write's stamp, at up to 8 more bytes
    /// per 4 KiB.
    pub fn with_stamps(models: &[Model]) -> io::Result<Self> {
        Self::build(models, true)
    }

    fn build(models: &[Model], keep_stamps: bool) -> io::Result<Self> {
        let (mut links, mut drives) = (Vec::new(), Vec::new());
        for model in models {
            let on_bus = |bays: &[Bay], bus| bays.iter().filter(|it| it.bus() == Some(bus)).count();
            let first_bus = links.len();
            for (bus, spec) in model.buses.iter().enumerate() {
                links.push(Link::new(spec, on_bus(model.bays(), bus)));
            }
            for (index, bay) in model.bays().iter().enumerate() {
                let port = |bus| on_bus(&model.bays()[..index], bus);
                let shared = bay.bus().map(|bus| Hop { link: first_bus + bus, port: port(bus) });
                let route =
                    shared.into_iter().chain([Hop { link: links.len(), port: 0 }]).collect();
                links.push(Link::new(&bay.drive.link, 1));
                drives.push(Drive {
                    bay: bay.clone(),
                    ssd: Ssd::new(&bay.drive, keep_stamps)?,
                    route,
                });
            }
        }
        let (requests, frames, events) = Default::default();
        Ok(Self { now_ns: 0, links, drives, requests, frames, events, scheduled: 0 })
    }

    /// The virtual time, from 0.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// What the drive in `bay` has done so far. Panics if there is no such bay.
    pub fn counters(&self, bay: usize) -> Counters {
        self.drives[bay].ssd.counters()
    }

    /// The stamp of the data that a read of `offset` would find now, by following the drive's map
    /// to its flash. A stamp covers a whole 4 KiB unit. `None` if the address holds nothing, or the
    /// simulation was not made [`with_stamps`](Self::with_stamps). Panics if there is no such bay.
    pub fn stamp_at(&self, bay: usize, offset: u64) -> Option<u64> {
        self.drives[bay].ssd.stamp_at(offset)
    }

    /// Sends `command` to the drive in `bay`, now. Its completion will carry `tag`. Panics if there
    /// is no such bay.
    pub fn submit(&mut self, bay: usize, tag: u32, command: Command) {
        let result = admit(&self.drives[bay].bay, &command);
        let moves_data = matches!(command.op, Op::Read | Op::Write);
        let frames = if moves_data { command.bytes.div_ceil(FRAME_BYTES) } else { 1 };
        let completion = Completion { bay, tag, result };
        let request = self.requests.insert(Request { completion, frames_left: frames, done_ns: 0 });
        if result.is_err() {
            return self.schedule(self.now_ns, Event::Completed(request));
        }
        for index in 0..frames {
            let mut part = command;
            if moves_data {
                part.offset += index * FRAME_BYTES;
                part.bytes = (command.bytes - index * FRAME_BYTES).min(FRAME_BYTES);
            }
            let frame = Frame { request, drive: bay, command: part, leads: index == 0, crossed: 0 };
            let id = self.frames.insert(frame);
            let ssd = &mut self.drives[bay].ssd;
            if command.op == Op::Read {
                let ready_ns = ssd.serve(self.now_ns, &part, frame.leads);
                self.schedule(ready_ns, Event::Arrived(id));
            } else {
                ssd.expect(&part);
                self.forward(id);
            }
        }
    }

    /// Moves time on to the next completion. If there is none by `deadline_ns`, time moves on to
    /// that instead; `u64::MAX` means no deadline, and leaves an idle simulation's time alone.
    pub fn next_completion(&mut self, deadline_ns: u64) -> Option<Completion> {
        while let Some(&Reverse((at_ns, _, event))) = self.events.peek()
            && at_ns <= deadline_ns
        {
            self.events.pop();
            self.now_ns = at_ns;
            match event {
                Event::Arrived(frame) => self.forward(frame),
                Event::Crossed(frame) => self.leave_shared_link(frame),
                Event::Completed(request) => return Some(self.requests.remove(request).completion),
            }
        }
        if deadline_ns != u64::MAX {
            self.now_ns = self.now_ns.max(deadline_ns);
        }
        None
    }

    #[inline]
    fn schedule(&mut self, at_ns: u64, event: Event) {
        self.scheduled += 1;
        self.events.push(Reverse((at_ns, self.scheduled, event)));
    }

    /// Takes a frame across its next link, or ends its journey.
    fn forward(&mut self, id: usize) {
        let frame = &mut self.frames[id];
        let drive = &mut self.drives[frame.drive];
        let Some(hop) = frame.next_hop(&drive.route) else {
            let done_ns = match frame.way() {
                Way::ToDrive => drive.ssd.serve(self.now_ns, &frame.command, frame.leads),
                Way::ToHost => self.now_ns,
            };
            return self.finish(id, done_ns);
        };
        let link = &mut self.links[hop.link];
        let cost_ns = link.cost_ns(frame.way(), frame.data_bytes(), frame.leads);
        let wire = link.wire(frame.way());
        if wire.is_shared() {
            wire.wait(hop.port, id, cost_ns);
            if let Some((granted, across_ns)) = wire.grant(self.now_ns) {
                self.schedule(across_ns, Event::Crossed(granted));
            }
            return;
        }
        let across_ns = wire.cross(self.now_ns, cost_ns);
        frame.crossed += 1;
        if frame.way() == Way::ToHost && frame.next_hop(&drive.route).is_none() {
            self.finish(id, across_ns);
        } else {
            self.schedule(across_ns, Event::Arrived(id));
        }
    }

    fn leave_shared_link(&mut self, id: usize) {
        let frame = &mut self.frames[id];
        let hop = frame.next_hop(&self.drives[frame.drive].route).expect("it is on a link");
        frame.crossed += 1;
        let wire = self.links[hop.link].wire(frame.way());
        wire.release();
        if let Some((granted, across_ns)) = wire.grant(self.now_ns) {
            self.schedule(across_ns, Event::Crossed(granted));
        }
        self.forward(id);
    }

    fn finish(&mut self, frame: usize, done_ns: u64) {
        let id = self.frames.remove(frame).request;
        let request = &mut self.requests[id];
        request.frames_left -= 1;
        request.done_ns = request.done_ns.max(done_ns);
        if request.frames_left == 0 {
            let done_ns = request.done_ns;
            self.schedule(done_ns, Event::Completed(id));
        }
    }
}

fn admit(bay: &Bay, command: &Command) -> Result<(), CommandError> {
    let Command { op, offset, bytes, .. } = *command;
    let whole_sectors = (offset | bytes) & u64::from(bay.sector_bytes() - 1) == 0;
    let inside =
        bytes > 0 && offset.checked_add(bytes).is_some_and(|end| end <= bay.capacity_bytes());
    match op {
        Op::Trim if !bay.can_trim() => Err(CommandError::Unsupported),
        Op::Erase if !bay.can_erase() => Err(CommandError::Unsupported),
        Op::Read | Op::Write | Op::Trim if !(whole_sectors && inside) => {
            Err(CommandError::BadRange)
        }
        _ => Ok(()),
    }
}

impl Frame {
    fn way(&self) -> Way {
        if self.command.op == Op::Read { Way::ToHost } else { Way::ToDrive }
    }

    fn data_bytes(&self) -> u64 {
        if self.command.op == Op::Trim { 0 } else { self.command.bytes }
    }

    fn next_hop(&self, route: &[Hop]) -> Option<Hop> {
        let crossed = usize::from(self.crossed);
        match self.way() {
            Way::ToDrive => route.get(crossed).copied(),
            Way::ToHost => route.iter().rev().nth(crossed).copied(),
        }
    }
}
