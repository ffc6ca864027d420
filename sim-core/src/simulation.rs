//! The event loop that carries commands through the tree of links to the drives, and back.
//!
//! Events are used only where an order must be decided. Everything else is a [`Server`].
//!
//! [`Server`]: crate::timing::Server

use std::io;

use slab::Slab;

use crate::agenda::Agenda;
use crate::command::{Command, Completion, Counters, Op};
use crate::drive::{Arrival, Drive, Piece, Split};
use crate::faults::Damage;
use crate::link::{Cost, Link, Passage, Way};
use crate::model::Model;
use crate::ssd::UNIT_BYTES;

/// Drives and links in virtual time. Time moves only in [`next_completion`](Self::next_completion).
#[derive(Debug)]
pub struct Simulation {
    now_ns: u64,
    links: Vec<Link>,
    drives: Vec<Drive>,
    requests: Slab<Request>,
    frames: Slab<Frame>,
    agenda: Agenda<Event>,
}

#[derive(Debug, Clone, Copy)]
struct Request {
    completion: Completion,
    frames_left: usize,
    done_ns: u64,
}

/// A piece on its way.
#[derive(Debug, Clone, Copy)]
struct Frame {
    request: usize,
    bay: usize,
    piece: Piece,
    /// How many links it has crossed, and when it is past the last of those.
    crossed: usize,
    passage: Passage,
}

#[derive(Debug, Clone, Copy)]
enum Event {
    /// A frame's head has reached a link.
    Arrived(u32),
    /// Something in the inbox of this bay's member may be done now.
    Due(u32, u8),
    /// A frame has left a shared link.
    Released(u32, Way),
    Completed(u32),
}

impl Simulation {
    /// New, empty drives for all the bays of `models`, numbered from 0 in that order.
    ///
    /// Fails if the system will not reserve address space for a drive's map. Beyond some
    /// bookkeeping, memory is taken only as addresses are written: about a thousandth of what they hold.
    pub fn new(models: &[Model]) -> io::Result<Self> {
        Self::build(models, false)
    }

    /// Like [`new`](Self::new), but the drives also keep each write's stamp, at up to 16 more bytes
    /// per 4 KiB.
    pub fn with_stamps(models: &[Model]) -> io::Result<Self> {
        Self::build(models, true)
    }

    fn build(models: &[Model], keep_stamps: bool) -> io::Result<Self> {
        let (mut links, mut drives) = (Vec::new(), Vec::new());
        for model in models {
            let first_bus = links.len();
            links.extend(model.buses.iter().map(Link::of_bus));
            for (index, bay) in model.bays().iter().enumerate() {
                let port = model.bays()[..index].iter().filter(|it| it.bus() == bay.bus()).count();
                let bus = bay.bus().map(|bus| (first_bus + bus, port));
                drives.push(Drive::new(bay, bus, &mut links, keep_stamps)?);
            }
        }
        let (requests, frames, agenda) = Default::default();
        Ok(Self { now_ns: 0, links, drives, requests, frames, agenda })
    }

    /// The virtual time, from 0.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// What the drive in `bay` has done so far. Panics if there is no such bay.
    pub fn counters(&mut self, bay: usize) -> Counters {
        (0..self.drives[bay].members.len()).for_each(|member| self.catch_up(bay, member));
        self.drives[bay].rest(self.now_ns);
        self.drives[bay].counters(self.now_ns)
    }

    /// The stamp of the data that a read of `offset` would find now, by following the drive's map
    /// to its flash. A stamp covers a whole 4 KiB unit. `None` if the address holds nothing, or the
    /// simulation was not made [`with_stamps`](Self::with_stamps). Panics if there is no such bay.
    pub fn stamp_at(&self, bay: usize, offset: u64) -> Option<u64> {
        self.drives[bay].stamp_at(offset)
    }

    /// Whether a scheduled fault has taken the drive in `bay` away. Panics if there is no such bay.
    pub fn is_lost(&self, bay: usize) -> bool {
        self.drives[bay].faults.is_lost(self.now_ns)
    }

    /// Sends `command` to the drive in `bay`, now. Its completion will carry `tag`. Panics if there
    /// is no such bay.
    #[inline]
    pub fn submit(&mut self, bay: usize, tag: u32, command: Command) {
        let drive = &mut self.drives[bay];
        let damage =
            drive.admit(&command).and_then(|()| drive.faults.strike(self.now_ns, &command));
        damage.iter().for_each(|_| drive.count(&command));
        // The request counts as a frame of its own until all of its frames are sent.
        let completion = Completion { bay, tag, result: damage.map(drop) };
        let request = self.requests.insert(Request { completion, frames_left: 1, done_ns: 0 });
        if !matches!(damage, Err(_) | Ok(Some(Damage::Dropped))) {
            let mut split = Split::default();
            while let Some(piece) = self.drives[bay].next_piece(&command, &mut split) {
                self.send(request, bay, piece);
            }
        }
        if let Ok(Some(Damage::Flipped(offset))) = damage {
            self.flip(request, bay, command, offset);
        }
        self.finish(request, self.now_ns + 1);
    }

    #[inline(always)]
    fn send(&mut self, request: usize, bay: usize, piece: Piece) {
        self.requests[request].frames_left += 1;
        let passage = Passage { head_ns: self.now_ns, tail_ns: self.now_ns };
        let frame = Frame { request, bay, piece, crossed: 0, passage };
        if piece.command.op == Op::Read {
            self.read(frame)
        } else {
            self.forward(frame, Way::ToDrive)
        }
    }

    /// A read is done first, and then crosses the links with its data.
    #[inline(always)]
    fn read(&mut self, frame: Frame) {
        let Frame { bay, piece, passage, .. } = frame;
        self.catch_up(bay, piece.member);
        let member = &mut self.drives[bay].members[piece.member];
        let ready_ns = member.serve(passage, &piece.command, piece.leads_member);
        let passage = Passage { head_ns: ready_ns, tail_ns: ready_ns };
        let id = self.frames.insert(Frame { passage, ..frame });
        self.agenda.schedule(ready_ns, Event::Arrived(id as u32));
    }

    /// Follows a write with one that gives the unit at `offset` a wrong stamp.
    #[cold]
    fn flip(&mut self, request: usize, bay: usize, command: Command, offset: u64) {
        let (member, offset, _) = self.drives[bay].locate(offset - offset % UNIT_BYTES);
        let command =
            Command { offset, bytes: UNIT_BYTES, stamp: command.stamp ^ 1 << 63, ..command };
        self.send(request, bay, Piece { member, command, leads: false, leads_member: false });
    }

    /// Moves time on to the next completion. If there is none by `deadline_ns`, time moves on to
    /// that instead; `u64::MAX` means no deadline, and leaves an idle simulation's time alone.
    #[inline]
    pub fn next_completion(&mut self, deadline_ns: u64) -> Option<Completion> {
        while let Some((at_ns, event)) = self.agenda.next(deadline_ns) {
            self.now_ns = at_ns;
            match event {
                Event::Arrived(frame) => self.resume(frame as usize),
                Event::Due(bay, member) => {
                    let (bay, member) = (bay as usize, usize::from(member));
                    self.drives[bay].members[member].is_awaited = false;
                    self.catch_up(bay, member);
                    self.await_inbox(bay, member);
                }
                Event::Released(link, way) => {
                    self.links[link as usize].release(way);
                    self.grant(link as usize, way);
                }
                Event::Completed(request) => {
                    return Some(self.requests.remove(request as usize).completion);
                }
            }
        }
        if deadline_ns != u64::MAX {
            self.now_ns = self.now_ns.max(deadline_ns);
        }
        None
    }

    #[inline(never)]
    fn resume(&mut self, id: usize) {
        let frame = self.frames.remove(id);
        self.forward(frame, frame.way());
    }

    /// Takes a frame as far as it can go without overtaking one that is not there yet.
    #[inline(always)]
    fn forward(&mut self, mut frame: Frame, way: Way) {
        let Frame { request, bay, piece, .. } = frame;
        let member = &mut self.drives[bay].members[piece.member];
        while let Some((index, is_own)) = frame.next_link(&member.route) {
            let link = &mut self.links[index];
            let has_rivals = link.is_shared() || (link.merges && way == Way::ToHost);
            if has_rivals && frame.passage.head_ns > self.now_ns {
                let event = Event::Arrived(self.frames.insert(frame) as u32);
                return self.agenda.schedule(frame.passage.head_ns, event);
            }
            let cost = frame.cost(link, is_own);
            if link.is_shared() {
                link.wait(way, member.port, self.frames.insert(frame), cost);
                return self.grant(index, way);
            }
            (frame.passage, frame.crossed) =
                (link.cross(way, frame.passage, cost).0, frame.crossed + 1);
        }
        if way == Way::ToHost {
            return self.finish(request, frame.passage.tail_ns);
        }
        let command = piece.command;
        let leads = piece.leads_member;
        let passage = frame.passage;
        member.post(Arrival { request, command, leads, passage });
        self.await_inbox(bay, piece.member);
    }

    #[inline(always)]
    fn await_inbox(&mut self, bay: usize, index: usize) {
        let member = &mut self.drives[bay].members[index];
        if !member.is_awaited
            && let Some(due_ns) = member.due_ns()
        {
            member.is_awaited = true;
            self.agenda.schedule(due_ns, Event::Due(bay as u32, index as u8));
        }
    }

    /// Has a member do all that has reached it by now.
    #[inline(never)]
    fn catch_up(&mut self, bay: usize, member: usize) {
        while let Some((request, done_ns)) =
            self.drives[bay].members[member].serve_next(self.now_ns)
        {
            self.finish(request, done_ns);
        }
    }

    /// Notes that one of a request's frames is done.
    #[inline(always)]
    fn finish(&mut self, id: usize, done_ns: u64) {
        let request = &mut self.requests[id];
        (request.frames_left, request.done_ns) =
            (request.frames_left - 1, request.done_ns.max(done_ns));
        if request.frames_left == 0 {
            let done_ns = self.drives[request.completion.bay].faults.delay(request.done_ns);
            self.agenda.schedule(done_ns, Event::Completed(id as u32));
        }
    }

    /// Sends the frame whose turn it is across a shared link, if that is free.
    #[inline(never)]
    fn grant(&mut self, index: usize, way: Way) {
        let link = &mut self.links[index];
        let Some(id) = link.grant(way) else { return };
        let frame = &mut self.frames[id];
        let (passage, free_ns) = link.cross(frame.way(), frame.passage, frame.cost(link, false));
        (frame.passage, frame.crossed) = (passage, frame.crossed + 1);
        self.agenda.schedule(free_ns, Event::Released(index as u32, way));
        self.resume(id);
    }
}

impl Frame {
    #[inline]
    fn way(&self) -> Way {
        if self.piece.command.op == Op::Read { Way::ToHost } else { Way::ToDrive }
    }

    /// Its next link on a member's `route`, and whether that is the member's own.
    #[inline]
    fn next_link(&self, route: &[usize]) -> Option<(usize, bool)> {
        let last = route.len() - 1;
        let hop =
            if self.way() == Way::ToDrive { self.crossed } else { last.checked_sub(self.crossed)? };
        Some((*route.get(hop)?, hop == last))
    }

    #[inline]
    fn cost(&self, link: &Link, is_members_own: bool) -> Cost {
        let Piece { command, leads, leads_member, .. } = self.piece;
        let bytes = if command.op == Op::Trim { 0 } else { command.bytes };
        link.cost(self.way(), bytes, if is_members_own { leads_member } else { leads })
    }
}
