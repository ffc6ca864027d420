//! Carries out the settings of a step that make an I/O depend on the ones before it. A step that
//! has none of them has no sequencer, and pays nothing for it.

use std::ops::Range;

use rand_xoshiro::Xoshiro256PlusPlus;
use ssdrig_model::plan::IoOrder;
use ssdrig_model::task::Load;

use super::Workload;
use super::queue::Queue;
use super::random::{ALWAYS, WorkerSeed, draw_32_bits};
use super::read_back::ReadBack;
use crate::operation::{Io, Op};
use crate::pattern::FoundData;

/// Stands between one worker's [`Workload`] and its queue. It holds the workload's I/Os back, moves
/// some of them, and adds reads and TRIMs of its own.
///
/// # Calling contract
///
/// Call [`start`](Self::start) once. Then call [`propose`](Self::propose) for each free slot, and
/// pass each proposal to [`record_send`](Self::record_send) before the next call. Once `propose`
/// has returned `None`, call it again after the next completion, or at the time that
/// [`held_until_ns`](Self::held_until_ns) gives.
#[derive(Debug)]
pub(super) struct Sequencer {
    order: IoOrder,
    /// Whether an I/O waits for any in flight that it conflicts with.
    pub avoids_conflicts: bool,
    hold: Hold,
    ios_since_pause: u32,
    /// The worker's position in the cycle of `random_every`.
    ios_since_random: u32,
    /// The address of the TRIM that has been sent for the next write, if one has.
    trimmed_offset: Option<u64>,
    span: Range<u64>,
    /// Where the last read ended, and where the last of the other I/Os ended.
    last_ends: [u64; 2],
    rng: Xoshiro256PlusPlus,
    pub read_back: Option<ReadBack>,
}

/// What the sequencer is waiting for before it lets another I/O go.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Hold {
    None,
    Until {
        time_ns: u64,
    },
    /// The queue must drain to this depth, and then a pause of this length begins.
    Drain {
        depth: usize,
        pause_ns: u64,
    },
    /// The next I/O conflicts with one in flight.
    Conflict,
}

/// An I/O that may be sent now.
#[derive(Debug, Clone, Copy)]
pub(super) struct Proposal {
    pub io: Io,
    pub due_ns: Option<u64>,
    source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Source {
    Workload,
    ReadBack,
    TrimBeforeWrite,
}

impl Sequencer {
    /// Returns a sequencer for one worker of `load`, if the load needs one.
    pub fn new(load: &Load, seed: WorkerSeed) -> Option<Box<Self>> {
        let order = load.options.order;
        // The worker's addresses take care of these three.
        let rest = IoOrder { stride_bytes: None, is_backwards: false, carries_on: false, ..order };
        if rest == IoOrder::default() {
            return None;
        }

        let mut rng = seed.rng();
        rng.long_jump();
        let fixed_data = FoundData::always_written_as(&load.data);
        let depth = load.queue_depth as usize;
        let read_back = order.read_back.map(|writes| ReadBack::new(writes, depth, fixed_data));
        let (span, own_start) = match load.own_slice(seed.worker) {
            Some(slice) => (slice.range.clone(), slice.range.start),
            None => (load.range.clone(), load.slice_for_worker(&load.range, seed.worker).start),
        };
        Some(Box::new(Self {
            order,
            avoids_conflicts: order.serializes_overlaps || order.trims_first || read_back.is_some(),
            hold: Hold::None,
            ios_since_pause: 0,
            ios_since_random: 0,
            trimmed_offset: None,
            span,
            last_ends: [own_start; 2],
            rng,
            read_back,
        }))
    }

    /// Starts the step's `start_delay`, and returns when it ends.
    pub fn start(&mut self, now_ns: u64) -> u64 {
        let time_ns = now_ns + self.order.start_delay.unwrap_or_default().as_nanos() as u64;
        self.hold = Hold::Until { time_ns };
        time_ns
    }

    /// Returns when the sequencer will let the next I/O go, if it is holding that I/O back. The
    /// time is `u64::MAX` if it is waiting for a completion.
    pub fn held_until_ns(&self) -> Option<u64> {
        match self.hold {
            Hold::None => None,
            Hold::Until { time_ns } => Some(time_ns),
            Hold::Drain { .. } | Hold::Conflict => Some(u64::MAX),
        }
    }

    /// Returns whether an I/O may go to another address than the workload drew for it.
    pub fn moves_addresses(&self) -> bool {
        self.order.is_partly_sequential()
    }

    /// Returns whether there are writes left to read back.
    pub fn has_backlog(&self) -> bool {
        self.read_back.as_ref().is_some_and(|read_back| read_back.next_read(true).is_some())
    }

    /// Returns the next I/O, if it may be sent at `now_ns`.
    pub fn propose(
        &mut self,
        workload: &mut Workload,
        queue: &Queue,
        now_ns: u64,
    ) -> Option<Proposal> {
        if self.is_holding(queue.occupied_slots(), now_ns) {
            return None;
        }

        let has_written_all = workload.is_exhausted();
        let mut proposal = match self.read_back.as_ref().and_then(|r| r.next_read(has_written_all))
        {
            Some(io) => Proposal { io, due_ns: None, source: Source::ReadBack },
            None => {
                let is_new = !workload.is_deferred();
                let (mut io, due_ns) = workload.propose(now_ns, queue.occupied_slots())?;
                if is_new && io.op != Op::Flush {
                    self.choose_address(&mut io);
                }
                Proposal { io, due_ns, source: Source::Workload }
            }
        };

        let io = proposal.io;
        let must_wait = self.avoids_conflicts && queue.has_conflict_with(io);
        let needs_trim = self.order.trims_first
            && matches!(io.op, Op::Write { .. })
            && self.trimmed_offset != Some(io.offset);
        if (must_wait || needs_trim) && proposal.source == Source::Workload {
            workload.defer(io);
        }
        if must_wait {
            self.hold = Hold::Conflict;
            return None;
        }
        if needs_trim {
            let trim = Io { op: Op::Trim, ..io };
            proposal = Proposal { io: trim, due_ns: None, source: Source::TrimBeforeWrite };
        }
        Some(proposal)
    }

    /// Ends the hold if its time has come, and returns whether it goes on.
    fn is_holding(&mut self, outstanding: usize, now_ns: u64) -> bool {
        if let Hold::Drain { depth, pause_ns } = self.hold {
            if outstanding > depth {
                return true;
            }
            self.hold = Hold::Until { time_ns: now_ns + pause_ns };
        }
        if matches!(self.hold, Hold::Until { time_ns } if time_ns > now_ns) {
            return true;
        }
        self.hold = Hold::None;
        false
    }

    /// Moves `io` to where the last I/O of its kind ended, unless it is one of the random ones.
    pub fn choose_address(&mut self, io: &mut Io) {
        if !self.moves_addresses() {
            return;
        }
        let kind = usize::from(io.op != Op::Read);
        let mut is_random = self.ios_since_random == 0;
        self.ios_since_random = (self.ios_since_random + 1) % self.order.random_every.unwrap_or(1);
        if let Some(random_shares) = self.order.random_shares {
            is_random &= draw_32_bits(&mut self.rng) < random_shares[kind].of(ALWAYS);
        }

        if !is_random {
            let fits = self.last_ends[kind] + u64::from(io.bytes) <= self.span.end;
            io.offset = if fits { self.last_ends[kind] } else { self.span.start };
        }
        self.last_ends[kind] = io.range().end;
    }

    /// Records that the `proposal` is about to go into `slot` of the `queue`. A write must have its
    /// final serial number by now.
    pub fn record_send(
        &mut self,
        proposal: Proposal,
        slot: usize,
        workload: &mut Workload,
        queue: &Queue,
    ) {
        let Proposal { io, source, .. } = proposal;
        match &mut self.read_back {
            Some(read_back) if source == Source::ReadBack => read_back.record_own_read(slot),
            Some(read_back) => read_back.record_send(slot, io),
            None => {}
        }
        match source {
            Source::Workload => workload.count_sent(io),
            Source::TrimBeforeWrite => self.trimmed_offset = Some(io.offset),
            Source::ReadBack => {}
        }
        if matches!(io.op, Op::Write { .. }) {
            self.trimmed_offset = None;
        }

        if let Some(depth) = self.order.refill_at
            && queue.occupied_slots() + 1 == queue.depth()
        {
            self.hold = Hold::Drain { depth: depth as usize, pause_ns: 0 };
        }
        if let Some(think_time) = self.order.think_time
            && io.op != Op::Flush
        {
            self.ios_since_pause += 1;
            if self.ios_since_pause == self.order.think_every.unwrap_or(1) {
                self.ios_since_pause = 0;
                self.hold = Hold::Drain { depth: 0, pause_ns: think_time.as_nanos() as u64 };
            }
        }
    }
}
