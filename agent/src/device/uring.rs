//! Reads and writes through io_uring, with registered files and buffers.

#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::AsRawFd;
use std::time::Duration;

use io_uring::types::{Fixed, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, Probe, opcode, squeue};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::buffers::{Buffer, Buffers};
use super::{Layout, Real};
use crate::engine::{Completion, Device, Io, Op};
use crate::pattern::Found;

/// The `user_data` of the timer. That of an I/O is its lane and its slot, 32 bits each.
const TIMER: u64 = u64::MAX;

pub(crate) struct Uring<'a> {
    real: Real<'a>,
    ring: IoUring,
    /// The mapping that holds every buffer. It is never freed while the kernel may still use one.
    memory: ManuallyDrop<MmapRaw>,
    /// The buffers of each lane.
    buffers: Vec<Buffers<Chunk>>,
    /// `depth` for each lane.
    slots: Vec<Slot>,
    depth: usize,
    /// The writes whose data is to be made once the queued I/Os are on their way, each with its lane.
    expected: Vec<(usize, Io)>,
    registered: bool,
    /// One timer serves many waits, which is cheaper than a timeout on each.
    timer: Box<Timespec>,
    /// When the timer goes off, if it is armed.
    timer_ns: Option<u64>,
}

#[derive(Default)]
struct Slot {
    /// The buffer of its last I/O. A read's stays here afterwards, so that it can be inspected.
    buffer: Option<Buffer<Chunk>>,
    /// Whether the kernel has the I/O, or is about to get it.
    is_in_flight: bool,
}

/// One buffer's part of the mapping. No two overlap, and none leaves the [`Uring`] that maps it.
struct Chunk {
    start: *mut u8,
    bytes: usize,
}

impl Deref for Chunk {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped and are this chunk's alone. A slot is not looked into while
        // it is in flight, so the kernel is not using them.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }
    }
}

impl DerefMut for Chunk {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the reasons are those of `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl<'a> Uring<'a> {
    /// A ring for the calling thread alone. Gives `real` back if io_uring cannot be used here.
    pub fn new(real: Real<'a>, layout: Layout) -> Result<Self, (Real<'a>, io::Error)> {
        let (bytes, count) = (layout.buffer_bytes(), layout.buffer_count());
        let slots = layout.depth * real.lanes.len();
        let files: Vec<_> = real.lanes.iter().map(|(watch, _)| watch.file().as_raw_fd()).collect();
        let set_up = || {
            let ring = ring(slots as u32 + 1)?;
            ring.submitter().register_files(&files)?;
            let mut memory = MmapMut::map_anon(bytes * count * files.len())?;
            // Huge pages let the kernel describe a buffer in one piece. Touching them all now keeps
            // page faults out of the measurement.
            let _ = memory.advise(Advice::HugePage);
            // Or else each hook of another run would copy them.
            let _ = memory.advise(Advice::DontFork);
            memory.fill(0);
            Ok((ring, MmapRaw::from(memory)))
        };
        let (ring, memory) = match set_up() {
            Ok(parts) => parts,
            Err(error) => return Err((real, error)),
        };
        let whole = libc::iovec { iov_base: memory.as_mut_ptr().cast(), iov_len: memory.len() };
        // SAFETY: the memory stays mapped until it is unregistered, or for ever. This fails, and is
        // not needed, where the limit on locked memory is too low.
        let registered = unsafe { ring.submitter().register_buffers(&[whole]) }.is_ok();
        let mut chunks = (0..memory.len())
            .step_by(bytes)
            .map(|offset| Chunk { start: memory.as_mut_ptr().wrapping_add(offset), bytes });
        let mut buffers = Vec::new();
        for (_, pattern) in &real.lanes {
            buffers.push(Buffers::new(layout, *pattern, chunks.by_ref().take(count)));
        }
        Ok(Self {
            real,
            ring,
            memory: ManuallyDrop::new(memory),
            buffers,
            slots: (0..slots).map(|_| Slot::default()).collect(),
            depth: layout.depth,
            expected: Vec::new(),
            registered,
            timer: Box::default(),
            timer_ns: None,
        })
    }

    pub fn name(&self) -> &'static str {
        if self.registered { "io_uring" } else { "io_uring-unregistered" }
    }

    #[inline]
    fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: an entry points only to its slot's buffer or to the timer. A buffer in flight is
        // neither touched nor freed, and the kernel copies the timer as it is submitted.
        unsafe { self.ring.submission().push(entry) }
            .expect("there is room for each slot and a timer");
    }
}

/// The flags keep completion work on this thread, until it asks for it. Kernels before 6.1 lack them.
fn ring(entries: u32) -> io::Result<IoUring> {
    let mut tuned = IoUring::builder();
    tuned.setup_single_issuer().setup_defer_taskrun().setup_coop_taskrun();
    let ring: IoUring = tuned.build(entries).or_else(|_| IoUring::new(entries))?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    let needed = [opcode::Read::CODE, opcode::WriteFixed::CODE, opcode::Timeout::CODE];
    if ring.params().is_feature_ext_arg() && needed.into_iter().all(|code| probe.is_supported(code))
    {
        Ok(ring)
    } else {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Device for Uring<'_> {
    #[inline]
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let (held, buffers) = (&mut self.slots[lane * self.depth + slot], &mut self.buffers[lane]);
        assert!(!held.is_in_flight, "a slot holds one I/O");
        buffers.give_back(held.buffer.take());
        held.buffer = buffers.take(io);
        held.is_in_flight = true;
        let data = held.buffer.as_ref().map_or(std::ptr::null_mut(), |buffer| buffer.memory.start);
        let (file, Io { offset, bytes, .. }) = (Fixed(lane as u32), io);
        let entry = match (io.op, self.registered) {
            (Op::Read, true) => opcode::ReadFixed::new(file, data, bytes, 0).offset(offset).build(),
            (Op::Read, false) => opcode::Read::new(file, data, bytes).offset(offset).build(),
            (Op::Write { .. }, true) => {
                opcode::WriteFixed::new(file, data, bytes, 0).offset(offset).build()
            }
            (Op::Write { .. }, false) => {
                opcode::Write::new(file, data, bytes).offset(offset).build()
            }
            (Op::Flush, _) => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
            (Op::Trim | Op::Erase, _) => unreachable!("commands go to the thread pool"),
        };
        self.push(&entry.user_data((lane as u64) << 32 | slot as u64));
    }

    fn expect(&mut self, lane: usize, io: Io) {
        self.expected.push((lane, io));
    }

    #[inline]
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        if !self.expected.is_empty() {
            // If this fails, the wait below submits the same entries again, and reports the error.
            let _ = self.ring.submit();
            for (lane, io) in self.expected.drain(..) {
                self.buffers[lane].prepare(io);
            }
        }
        let wait = |it: &Self| {
            Timespec::from(Duration::from_nanos(deadline_ns.saturating_sub(it.now_ns())))
        };
        let entered = match self.timer_ns {
            Some(timer_ns) if timer_ns <= deadline_ns => self.ring.submit_and_wait(1),
            Some(_) => {
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&wait(self)))
            }
            None => {
                (*self.timer, self.timer_ns) = (wait(self), Some(deadline_ns));
                self.push(&opcode::Timeout::new(&*self.timer).build().user_data(TIMER));
                self.ring.submit_and_wait(1)
            }
        };
        if let Err(error) = entered
            && !matches!(
                error.raw_os_error(),
                Some(libc::EINTR | libc::ETIME | libc::EAGAIN | libc::EBUSY)
            )
        {
            return Err(error);
        }
        for entry in self.ring.completion() {
            if entry.user_data() == TIMER {
                self.timer_ns = None;
                continue;
            }
            let lane = (entry.user_data() >> 32) as usize;
            let slot = entry.user_data() as u32 as usize;
            self.slots[lane * self.depth + slot].is_in_flight = false;
            let moved = entry.result();
            let result = u32::try_from(moved).map_err(|_| io::Error::from_raw_os_error(-moved));
            done.push(Completion { lane, slot, result });
        }
        Ok(())
    }

    #[inline]
    fn now_ns(&self) -> u64 {
        self.real.now_ns()
    }

    fn inspect(
        &mut self,
        lane: usize,
        slot: usize,
        io: Io,
        tell: &mut dyn FnMut(Range<u64>, Found),
    ) {
        let held = &self.slots[lane * self.depth + slot];
        // A member of a volume has no part in some reads, and so may have no buffer.
        if let Some(buffer) = &held.buffer {
            assert!(!held.is_in_flight, "only a read that has completed is inspected");
            self.real.inspect(lane, io, &buffer.memory, tell);
        }
    }

    fn check(&mut self, lane: usize) -> Result<(), String> {
        self.real.check(lane)
    }

    fn obstacle(&self, lane: usize) -> Option<String> {
        self.real.obstacle(lane)
    }

    fn host_paused(&self) -> Duration {
        crate::pause::total()
    }
}

impl Drop for Uring<'_> {
    fn drop(&mut self) {
        // A hung I/O cannot be cancelled, and may yet use its buffer.
        if self.slots.iter().any(|slot| slot.is_in_flight) {
            return;
        }
        // The kernel closes a ring in the background. These free the drive and the locked memory now.
        let _ = self.ring.submitter().unregister_files();
        let _ = self.ring.submitter().unregister_buffers();
        // SAFETY: no I/O is outstanding, and neither the field nor any chunk of it is used again.
        unsafe { ManuallyDrop::drop(&mut self.memory) };
    }
}
