//! The event loop, which carries commands across the links to the drives, and their data back.
//!
//! A command is split into fragments, and each fragment travels as one [`Frame`]:
//!
//! - A write, TRIM, flush or erase crosses the links, waits in the inbox of a member of the drive
//!   (one of the SSDs or hard disks inside it), and is then executed.
//! - A read is executed at once, and its data then crosses the links to the host.
//!
//! Events are used only where the order of competing frames must be decided. Everywhere else, time
//! is booked (reserved) ahead on a [`Resource`](crate::timing::Resource).

use std::io;

use slab::Slab;

use crate::command::{Command, CommandError, Completion, Counters, Op, StampMode};
use crate::drive::{BusPort, Drive, Fragment, InboxEntry, SplitProgress};
use crate::event_queue::{EventQueue, Scheduled};
use crate::faults::{MediaFault, SilentCorruption};
use crate::host::Workers;
use crate::link::{ArrivalTimes, Direction, Link, WireTime};
use crate::model::Model;
use crate::ssd::BASE_UNIT_BYTES;
use crate::timing::Overhead;

/// The bit that a `flipped-bit` fault inverts in a stamp, which is the number that stands in for a
/// write's data.
const FLIPPED_STAMP_BIT: u64 = 1 << 63;

/// A set of drives and their links, running in virtual time.
///
/// # Calling contract
///
/// The caller plays the host, and drives the simulation much as it would an io_uring:
///
/// 1. Call [`submit`](Self::submit) for each command to issue at the current time. There is no
///    limit on the queue depth.
/// 2. Call [`next_completion`](Self::next_completion) to advance time to the next completion or to
///    a deadline. No other method advances time. To leave the drives idle for a while, call it with
///    a deadline and nothing in flight.
/// 3. Repeat. The other methods may be called at any point.
///
/// The simulation guarantees the following:
///
/// - Every command completes exactly once, at least 1 ns after it was submitted. An invalid command
///   completes too, with a [`CommandError`](crate::CommandError).
/// - Commands may complete out of order, but [`now_ns`](Self::now_ns) never decreases.
/// - The same models and the same sequence of calls always give the same results.
///
/// # Example
///
/// This keeps 32 writes in flight for 10 ms of virtual time:
///
/// ```
/// use ssdrig_sim_core::{Command, Model, Simulation};
///
/// let mut sim = Simulation::new(&[Model::builtin("textbook").unwrap()])?;
/// let bay = 0;
/// let mut writes = (0..).map(|block| Command::write(block * 4096, 4096));
///
/// for tag in 0..32 {
///     sim.submit(bay, tag, writes.next().unwrap());
/// }
/// while let Some(completion) = sim.next_completion(10_000_000) {
///     sim.submit(bay, completion.tag, writes.next().unwrap());
/// }
///
/// assert_eq!(sim.now_ns(), 10_000_000);
/// println!("{} bytes written", sim.counters(bay).host_bytes_written);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct Simulation {
    now_ns: u64,
    links: Vec<Link>,
    /// The drives. A drive's index here is its *bay*.
    drives: Vec<Drive>,
    /// The commands in flight. A command's key here is its `command_id`.
    commands: Slab<PendingCommand>,
    /// The *parked* frames, which are waiting for an event or for a shared link, keyed by
    /// `frame_id`.
    parked_frames: Slab<Frame>,
    events: EventQueue<Event>,
    workers: Workers,
}

/// A command that has been submitted, and whose completion has not been returned yet.
#[derive(Debug, Clone, Copy)]
struct PendingCommand {
    completion: Completion,
    /// The worker that sent the command, if the drive's commands take the host's time.
    worker: Option<u16>,
    /// The number of fragments whose end time is not known yet.
    fragments_left: usize,
    /// The latest end time among the fragments whose end time is known.
    done_ns: u64,
}

/// A fragment of a command on its way across the links.
#[derive(Debug, Clone, Copy)]
struct Frame {
    command_id: usize,
    bay: usize,
    fragment: Fragment,
    links_crossed: usize,
    /// The times at which the frame reaches its next link, or the end of its route.
    arrival: ArrivalTimes,
}

/// One link on a frame's route.
#[derive(Debug, Clone, Copy)]
struct Hop {
    link: usize,
    /// Whether the frame pays this link's fixed time for each command.
    overhead: Overhead,
}

/// Something that happens at a set virtual time.
#[derive(Debug, Clone, Copy)]
enum Event {
    /// The head (first byte) of a parked frame has reached its next link.
    FrameArrived { frame_id: u32 },
    /// A member of a drive may now be able to execute the first entry in its inbox.
    InboxDue { bay: u32, member: u8 },
    /// A frame has left a shared link, so the next frame can be granted it.
    LinkReleased { link: u32, direction: Direction },
    /// The drive has answered a command, and the host's worker must now spend time on it.
    Answered { command_id: u32 },
    /// A command has finished, and the host is to get its completion.
    Completed { command_id: u32 },
}

impl Simulation {
    /// Builds a new, empty drive for each bay of `models`. The bays are numbered from 0, through
    /// all the models in order.
    ///
    /// Apart from some bookkeeping, a drive takes memory only as its addresses are written: about a
    /// thousandth of the size of the written range.
    ///
    /// # Errors
    ///
    /// Fails if the operating system will not reserve address space for an SSD's mapping table.
    pub fn new(models: &[Model]) -> io::Result<Self> {
        Self::build(models, StampMode::Discard)
    }

    /// Builds drives as [`new`](Self::new) does, but they also remember each write's
    /// [stamp](Command::stamped) for [`stamp_at`](Self::stamp_at). That takes up to 16 more bytes
    /// of memory for each 4 KiB written.
    ///
    /// # Errors
    ///
    /// Fails if the operating system will not reserve address space for an SSD's mapping table.
    pub fn with_stamps(models: &[Model]) -> io::Result<Self> {
        Self::build(models, StampMode::Keep)
    }

    /// Builds drives as [`with_stamps`](Self::with_stamps) does, but they also remember what is in
    /// their volatile write buffers, so that [`cut_power`](Self::cut_power) can lose it.
    ///
    /// # Errors
    ///
    /// Fails if the operating system will not reserve address space for an SSD's mapping table.
    pub fn with_power_cuts(models: &[Model]) -> io::Result<Self> {
        Self::build(models, StampMode::KeepWithBuffers)
    }

    fn build(models: &[Model], stamp_mode: StampMode) -> io::Result<Self> {
        let mut links = Vec::new();
        let mut drives = Vec::new();
        for model in models {
            let first_bus_link = links.len();
            links.extend(model.buses.iter().map(Link::for_bus));

            for (index, bay) in model.bays().iter().enumerate() {
                let earlier_bays = &model.bays()[..index];
                // The bays on a bus get its ports in order, from 0.
                let port = earlier_bays.iter().filter(|other| other.bus() == bay.bus()).count();
                let bus_port = bay.bus().map(|bus| BusPort { link: first_bus_link + bus, port });
                drives.push(Drive::new(bay, bus_port, &mut links, stamp_mode)?);
            }
        }
        Ok(Self {
            now_ns: 0,
            links,
            drives,
            commands: Slab::new(),
            parked_frames: Slab::new(),
            events: EventQueue::new(),
            workers: Workers::default(),
        })
    }

    /// Returns the virtual time in nanoseconds, which starts at 0.
    #[inline]
    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// Returns the counters of the drive in `bay`.
    ///
    /// This takes `&mut self` because drives work lazily: the drive first executes the commands
    /// that have reached it, and does any idle-time garbage collection that is due.
    ///
    /// # Panics
    ///
    /// Panics if there is no such bay.
    pub fn counters(&mut self, bay: usize) -> Counters {
        for member in 0..self.drives[bay].members.len() {
            self.drain_inbox(bay, member);
        }
        self.drives[bay].run_idle_gc(self.now_ns);
        self.drives[bay].counters(self.now_ns)
    }

    /// Returns the [stamp](Command::stamped) of the write that a read of `offset` would find now.
    /// A stamp covers a whole 4 KiB unit. On an SSD, the lookup follows the mapping table to the
    /// flash, as a read does.
    ///
    /// Returns `None` if the address holds no data, or if the simulation was not built by
    /// [`with_stamps`](Self::with_stamps).
    ///
    /// # Panics
    ///
    /// Panics if there is no such bay.
    pub fn stamp_at(&self, bay: usize, offset: u64) -> Option<u64> {
        self.drives[bay].stamp_at(offset)
    }

    /// Returns whether a `lost` fault in its model has disconnected the drive in `bay` by now.
    ///
    /// # Panics
    ///
    /// Panics if there is no such bay.
    pub fn is_lost(&self, bay: usize) -> bool {
        self.drives[bay].faults.is_lost(self.now_ns)
    }

    /// Returns the fault that a self-test of the drive in `bay` would find, if it ended at
    /// `end_ns`. That is a `media-error` fault which has begun by then, and is not over. A
    /// self-test does not know what the host wrote, so it cannot find silent corruption.
    ///
    /// # Panics
    ///
    /// Panics if there is no such bay.
    pub fn self_test_finding(&self, bay: usize, end_ns: u64) -> Option<MediaFault> {
        self.drives[bay].faults.media_error_by(end_ns)
    }

    /// Cuts the power of the drive in `bay` now. Every command that is in flight fails with
    /// [`CommandError::Lost`], and so does every new one until
    /// [`restore_power`](Self::restore_power).
    ///
    /// If the simulation was built by [`with_power_cuts`](Self::with_power_cuts), the drive loses
    /// the writes that had not reached its flash or its platter. A drive whose model sets
    /// `power_loss_protection` loses only writes that it had not completed. Unlike other failed
    /// commands, a write or a TRIM that was in flight may have changed the drive's data.
    ///
    /// # Panics
    ///
    /// Panics if there is no such bay.
    pub fn cut_power(&mut self, bay: usize) {
        self.drives[bay].cut_power(self.now_ns);
        for (_, command) in &mut self.commands {
            if command.completion.bay == bay {
                command.completion.result = Err(CommandError::Lost);
            }
        }
    }

    /// Gives the drive in `bay` its power back, if it was cut. Call this once all of the drive's
    /// commands have completed. The drive starts at once.
    ///
    /// # Panics
    ///
    /// Panics if there is no such bay.
    pub fn restore_power(&mut self, bay: usize) {
        self.drives[bay].restore_power(self.now_ns);
    }

    /// Sends `command` to the drive in `bay` at the current time.
    ///
    /// The command's [`Completion`] carries `tag`, which is for the caller's own use and need not
    /// be unique.
    ///
    /// # Panics
    ///
    /// Panics if there is no such bay.
    #[inline]
    pub fn submit(&mut self, bay: usize, tag: u32, command: Command) {
        let accepted = self.drives[bay].accept(self.now_ns, &command);
        let completion = Completion { bay, tag, result: accepted.map(drop) };
        let mut worker = None;
        if self.drives[bay].host_time.is_some() {
            self.workers.send(command.worker);
            worker = Some(command.worker);
        }
        // The count starts at 1 so that it cannot reach 0 while fragments are still being sent. The
        // last line of this function takes that 1 away.
        let pending = PendingCommand { completion, worker, fragments_left: 1, done_ns: 0 };
        let command_id = self.commands.insert(pending);

        let reaches_medium = !matches!(accepted, Err(_) | Ok(Some(SilentCorruption::DroppedWrite)));
        if reaches_medium {
            let mut progress = SplitProgress::default();
            while let Some(fragment) = self.drives[bay].next_fragment(&command, &mut progress) {
                self.send_fragment(command_id, bay, fragment);
            }
        }
        if let Ok(Some(SilentCorruption::FlippedBit { offset })) = accepted {
            self.send_corrupting_write(command_id, bay, command, offset);
        }
        // Even a command that sent no fragment takes 1 ns.
        self.finish_fragment(command_id, self.now_ns + 1);
    }

    /// Advances virtual time to the next completion, and returns that completion.
    ///
    /// If no command completes by `deadline_ns`, this advances time to the deadline and returns
    /// `None`. The deadline is an absolute time, on the clock of [`now_ns`](Self::now_ns).
    ///
    /// A deadline of `u64::MAX` means that there is none. `None` then means that no command is in
    /// flight, and time does not jump ahead.
    #[inline]
    pub fn next_completion(&mut self, deadline_ns: u64) -> Option<Completion> {
        while let Some(Scheduled { at_ns, event }) = self.events.pop_due(deadline_ns) {
            self.now_ns = at_ns;
            match event {
                Event::FrameArrived { frame_id } => self.resume_frame(frame_id as usize),
                Event::InboxDue { bay, member } => {
                    let bay = bay as usize;
                    let member = usize::from(member);
                    self.drives[bay].members[member].has_inbox_event = false;
                    self.drain_inbox(bay, member);
                    self.schedule_inbox_event(bay, member);
                }
                Event::LinkReleased { link, direction } => {
                    self.links[link as usize].release(direction);
                    self.arbitrate(link as usize, direction);
                }
                Event::Answered { command_id } => self.hand_to_worker(command_id),
                Event::Completed { command_id } => {
                    let PendingCommand { completion, worker, .. } =
                        self.commands.remove(command_id as usize);
                    if let Some(worker) = worker {
                        self.workers.complete(worker);
                    }
                    return Some(completion);
                }
            }
        }
        if deadline_ns != u64::MAX {
            self.now_ns = self.now_ns.max(deadline_ns);
        }
        None
    }

    /// Starts one fragment of a command on its way.
    #[inline(always)]
    fn send_fragment(&mut self, command_id: usize, bay: usize, fragment: Fragment) {
        self.commands[command_id].fragments_left += 1;
        let arrival = ArrivalTimes::all_at(self.now_ns);
        let frame = Frame { command_id, bay, fragment, links_crossed: 0, arrival };
        if fragment.command.op == Op::Read {
            self.start_read(frame);
        } else {
            self.forward(frame, Direction::ToDrive);
        }
    }

    /// Executes a read, and parks its frame until the data is ready to cross the links.
    #[inline(always)]
    fn start_read(&mut self, frame: Frame) {
        let Frame { bay, fragment, arrival, .. } = frame;
        // The read must see, and queue behind, the writes that have already reached the member.
        self.drain_inbox(bay, fragment.member);

        let member = &mut self.drives[bay].members[fragment.member];
        let ready_ns = member.execute(arrival, &fragment.command, fragment.member_overhead);
        self.park_until_arrival(Frame { arrival: ArrivalTimes::all_at(ready_ns), ..frame });
    }

    /// Carries out a `flipped-bit` fault: follows `write` with a second write, which gives the unit
    /// at `offset` a wrong stamp.
    #[cold]
    fn send_corrupting_write(
        &mut self,
        command_id: usize,
        bay: usize,
        write: Command,
        offset: u64,
    ) {
        let unit = self.drives[bay].locate(offset - offset % BASE_UNIT_BYTES);
        let stamp = write.stamp ^ FLIPPED_STAMP_BIT;
        let fragment = Fragment {
            member: unit.member,
            command: Command { offset: unit.offset, bytes: BASE_UNIT_BYTES, stamp, ..write },
            drive_overhead: Overhead::Waived,
            member_overhead: Overhead::Waived,
        };
        self.send_fragment(command_id, bay, fragment);
    }

    /// Sets a frame aside until virtual time reaches the arrival of its head at its next link.
    #[inline(always)]
    fn park_until_arrival(&mut self, frame: Frame) {
        let frame_id = self.parked_frames.insert(frame) as u32;
        self.events.schedule(frame.arrival.head_ns, Event::FrameArrived { frame_id });
    }

    /// Sends a parked frame on along its route.
    #[inline(never)]
    fn resume_frame(&mut self, frame_id: usize) {
        let frame = self.parked_frames.remove(frame_id);
        self.forward(frame, frame.direction());
    }

    /// Takes a frame across as many links as can be booked now, and parks it if any are left.
    #[inline(always)]
    fn forward(&mut self, mut frame: Frame, direction: Direction) {
        let Frame { command_id, bay, fragment, .. } = frame;
        let member = &mut self.drives[bay].members[fragment.member];
        while let Some(hop) = frame.next_hop(&member.route) {
            let link = &mut self.links[hop.link];

            // Where routes converge, a frame that is sent later may arrive sooner. If this frame
            // booked the link ahead of time, it would wrongly go first. So it is parked until it
            // arrives.
            let is_contended =
                link.is_shared() || (link.has_fan_in && direction == Direction::ToHost);
            if is_contended && frame.arrival.head_ns > self.now_ns {
                self.park_until_arrival(frame);
                return;
            }

            let wire_time = frame.wire_time(link, hop.overhead);
            if link.is_shared() {
                let frame_id = self.parked_frames.insert(frame);
                link.enqueue(direction, member.bus_port, frame_id, wire_time);
                self.arbitrate(hop.link, direction);
                return;
            }
            frame.arrival = link.cross(direction, frame.arrival, wire_time).arrival;
            frame.links_crossed += 1;
        }

        match direction {
            Direction::ToHost => self.finish_fragment(command_id, frame.arrival.tail_ns),
            Direction::ToDrive => {
                member.push_inbox(InboxEntry {
                    command_id,
                    command: fragment.command,
                    overhead: fragment.member_overhead,
                    arrival: frame.arrival,
                });
                self.schedule_inbox_event(bay, fragment.member);
            }
        }
    }

    /// Sends the next waiting frame across a shared link, if the link is free.
    #[inline(never)]
    fn arbitrate(&mut self, link_index: usize, direction: Direction) {
        let link = &mut self.links[link_index];
        let Some(frame_id) = link.grant(direction) else { return };

        // On a half-duplex link, the frame that wins may be going in the other direction.
        let frame = &mut self.parked_frames[frame_id];
        let wire_time = frame.wire_time(link, frame.fragment.drive_overhead);
        let crossing = link.cross(frame.direction(), frame.arrival, wire_time);
        frame.arrival = crossing.arrival;
        frame.links_crossed += 1;

        let released = Event::LinkReleased { link: link_index as u32, direction };
        self.events.schedule(crossing.wire_free_ns, released);
        self.resume_frame(frame_id);
    }

    /// Makes sure that a member with entries in its inbox has an [`Event::InboxDue`] scheduled.
    #[inline(always)]
    fn schedule_inbox_event(&mut self, bay: usize, member_index: usize) {
        let member = &mut self.drives[bay].members[member_index];
        if !member.has_inbox_event
            && let Some(due_ns) = member.inbox_due_ns()
        {
            member.has_inbox_event = true;
            let event = Event::InboxDue { bay: bay as u32, member: member_index as u8 };
            self.events.schedule(due_ns, event);
        }
    }

    /// Has a member execute every entry in its inbox that has arrived by now.
    #[inline(never)]
    fn drain_inbox(&mut self, bay: usize, member: usize) {
        while let Some((command_id, done_ns)) =
            self.drives[bay].members[member].execute_next(self.now_ns)
        {
            self.finish_fragment(command_id, done_ns);
        }
    }

    /// Records that one fragment of a command ends at `done_ns`. After the last fragment, this
    /// schedules the command's completion.
    #[inline(always)]
    fn finish_fragment(&mut self, command_id: usize, done_ns: u64) {
        let command = &mut self.commands[command_id];
        command.fragments_left -= 1;
        command.done_ns = command.done_ns.max(done_ns);
        if command.fragments_left == 0 {
            let drive = &self.drives[command.completion.bay];
            let command_id = command_id as u32;
            let event = match drive.host_time {
                Some(_) => Event::Answered { command_id },
                None => Event::Completed { command_id },
            };
            self.events.schedule(drive.faults.delay_past_stalls(command.done_ns), event);
        }
    }

    /// Schedules the completion of an answered command, for when its worker has dealt with it.
    #[inline(never)]
    fn hand_to_worker(&mut self, command_id: u32) {
        let command = &self.commands[command_id as usize];
        let time = self.drives[command.completion.bay].host_time.expect("the host takes time");
        let worker = command.worker.expect("the host takes time");
        let completed_ns = self.workers.receive(worker, self.now_ns, time);
        self.events.schedule(completed_ns, Event::Completed { command_id });
    }
}

impl Frame {
    #[inline]
    fn direction(&self) -> Direction {
        if self.fragment.command.op == Op::Read { Direction::ToHost } else { Direction::ToDrive }
    }

    /// Returns the frame's next link, or `None` once it has crossed them all. `route` lists the
    /// links from the host to the member, so a frame for the host walks it backwards.
    #[inline]
    fn next_hop(&self, route: &[usize]) -> Option<Hop> {
        let last = route.len() - 1;
        let position = match self.direction() {
            Direction::ToDrive => self.links_crossed,
            Direction::ToHost => last.checked_sub(self.links_crossed)?,
        };
        let link = *route.get(position)?;

        let Fragment { drive_overhead, member_overhead, .. } = self.fragment;
        let overhead = if position == last { member_overhead } else { drive_overhead };
        Some(Hop { link, overhead })
    }

    /// Returns how long this frame occupies `link`.
    #[inline]
    fn wire_time(&self, link: &Link, overhead: Overhead) -> WireTime {
        let command = &self.fragment.command;
        // A TRIM has a length, but carries no data.
        let data_bytes = if command.op == Op::Trim { 0 } else { command.bytes };
        link.wire_time(self.direction(), data_bytes, overhead)
    }
}
