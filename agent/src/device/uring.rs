//! A device that sends reads, writes and flushes through io_uring, with registered files and, where
//! the host allows it, registered buffers. A *lane* is the index of one of the device's drives, and
//! a *slot* is a place in that drive's queue.

#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::AsRawFd;
use std::time::Duration;

use io_uring::types::{Fixed, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, Probe, opcode, squeue};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::buffers::{Buffer, BufferPool};
use super::{BufferLayout, ClaimedDrives, EngineKind};
use crate::engine::{Completion, Device, Io, Op};
use crate::pattern::FoundData;

/// The `user_data` of the timer, which is the timeout request that ends a wait. The `user_data` of
/// an I/O has its lane in the high 32 bits, and its slot in the low 32.
const TIMER_USER_DATA: u64 = u64::MAX;

/// Sends one worker's I/O to real drives through a ring of its own. Only the thread that created
/// the device may use it.
pub(crate) struct UringDevice<'a> {
    drives: ClaimedDrives<'a>,
    ring: IoUring,
    /// The mapping that holds every buffer. It is never freed while the kernel may still use one.
    memory: ManuallyDrop<MmapRaw>,
    /// The buffers of each lane.
    buffers: Vec<BufferPool<MappedChunk>>,
    /// The state of each slot. There are `depth` slots for each lane.
    slots: Vec<RingSlot>,
    depth: usize,
    /// The writes whose data is generated once the queued I/Os are sent, each with its lane.
    announced: Vec<(usize, Io)>,
    /// Whether `memory` is registered with the ring, as buffer 0.
    has_registered_buffers: bool,
    /// The duration of the timer. One timer serves many waits, which is cheaper than giving each
    /// wait a timeout.
    timer: Box<Timespec>,
    /// When the timer expires, if it is armed.
    timer_expires_ns: Option<u64>,
}

#[derive(Default)]
struct RingSlot {
    /// The buffer of the slot's latest I/O. It stays here after a read, to be verified.
    buffer: Option<Buffer<MappedChunk>>,
    /// Whether the kernel has the I/O, or is about to get it.
    is_in_flight: bool,
}

/// One buffer's piece of the mapping. No two chunks overlap, and no chunk leaves the
/// [`UringDevice`] that owns the mapping.
struct MappedChunk {
    start: *mut u8,
    bytes: usize,
}

impl Deref for MappedChunk {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are mapped, and belong to this chunk alone. A slot's buffer is not
        // accessed while the slot is in flight, so the kernel is not using them.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }
    }
}

impl DerefMut for MappedChunk {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are mapped, and belong to this chunk alone. A slot's buffer is not
        // accessed while the slot is in flight, so the kernel is not using them.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) }
    }
}

impl<'a> UringDevice<'a> {
    /// Sets up a ring for the calling thread. If the host cannot provide one, the error gives
    /// `drives` back, so that the caller can use them with another device.
    pub fn new(
        drives: ClaimedDrives<'a>,
        layout: BufferLayout,
    ) -> Result<Self, (ClaimedDrives<'a>, io::Error)> {
        let (ring, memory) = match set_up_ring_and_memory(&drives, layout) {
            Ok(ring_and_memory) => ring_and_memory,
            Err(error) => return Err((drives, error)),
        };

        // Registering fails where the limit on locked memory is too low. The ring also works with
        // unregistered buffers.
        let whole = libc::iovec { iov_base: memory.as_mut_ptr().cast(), iov_len: memory.len() };
        // SAFETY: the memory stays mapped until `drop` has unregistered it. If an I/O has hung, it
        // stays mapped for ever.
        let has_registered_buffers = unsafe { ring.submitter().register_buffers(&[whole]) }.is_ok();

        let bytes = layout.buffer_bytes();
        let mut chunks = (0..memory.len())
            .step_by(bytes)
            .map(|offset| MappedChunk { start: memory.as_mut_ptr().wrapping_add(offset), bytes });
        let mut buffers = Vec::new();
        for lane in &drives.lanes {
            let lane_chunks = chunks.by_ref().take(layout.buffer_count());
            let pool = BufferPool::new(layout, lane.pattern, lane_chunks);
            buffers.push(pool.repeating(drives.writes.repeated_bytes.clone()));
        }

        let slot_count = layout.depth * drives.lanes.len();
        Ok(Self {
            drives,
            ring,
            memory: ManuallyDrop::new(memory),
            buffers,
            slots: std::iter::repeat_with(RingSlot::default).take(slot_count).collect(),
            depth: layout.depth,
            announced: Vec::new(),
            has_registered_buffers,
            timer: Box::default(),
            timer_expires_ns: None,
        })
    }

    /// Returns which form of io_uring the host has allowed this device.
    pub fn engine(&self) -> EngineKind {
        if self.has_registered_buffers { EngineKind::Uring } else { EngineKind::UringUnregistered }
    }

    #[inline]
    fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: an entry points only to its slot's buffer or to the timer. A buffer in flight is
        // neither touched nor freed, and the kernel copies the timer as it is submitted.
        unsafe { self.ring.submission().push(entry) }
            .expect("there is room for each slot and a timer");
    }

    /// Submits the queued entries, and waits for one completion or until `deadline_ns`.
    #[inline]
    fn submit_and_wait(&mut self, deadline_ns: u64) -> io::Result<usize> {
        match self.timer_expires_ns {
            Some(expires_ns) if expires_ns <= deadline_ns => self.ring.submit_and_wait(1),
            // The timer is armed for too late, so this wait needs a timeout of its own.
            Some(_) => {
                let timeout = self.time_until(deadline_ns);
                self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&timeout))
            }
            None => {
                *self.timer = self.time_until(deadline_ns);
                self.timer_expires_ns = Some(deadline_ns);
                self.push(&opcode::Timeout::new(&*self.timer).build().user_data(TIMER_USER_DATA));
                self.ring.submit_and_wait(1)
            }
        }
    }

    fn time_until(&self, deadline_ns: u64) -> Timespec {
        Timespec::from(Duration::from_nanos(deadline_ns.saturating_sub(self.drives.now_ns())))
    }
}

/// Creates a ring with the files of `drives` registered, and maps the memory for all its buffers.
fn set_up_ring_and_memory(
    drives: &ClaimedDrives,
    layout: BufferLayout,
) -> io::Result<(IoUring, MmapRaw)> {
    let files: Vec<_> = drives.lanes.iter().map(|lane| lane.watch.file().as_raw_fd()).collect();
    let slot_count = layout.depth * files.len();
    // The timer needs one more entry.
    let ring = create_ring(slot_count as u32 + 1)?;
    ring.submitter().register_files(&files)?;

    let mut memory =
        MmapMut::map_anon(layout.buffer_bytes() * layout.buffer_count() * files.len())?;
    // Huge pages let the kernel describe a buffer in one piece.
    let _ = memory.advise(Advice::HugePage);
    // Without this advice, the buffers would be copied whenever another run in this process forks
    // to start an external program.
    let _ = memory.advise(Advice::DontFork);
    // Touching every page now keeps page faults out of the measurement.
    memory.fill(0);
    Ok((ring, MmapRaw::from(memory)))
}

/// Creates a ring, and checks that the kernel supports what this device needs of it.
fn create_ring(entries: u32) -> io::Result<IoUring> {
    // These flags defer the kernel's completion work until this thread asks for completions.
    // Kernels before 6.1 lack them, and get a plain ring.
    let mut tuned = IoUring::builder();
    tuned.setup_single_issuer().setup_defer_taskrun().setup_coop_taskrun();
    let ring: IoUring = tuned.build(entries).or_else(|_| IoUring::new(entries))?;

    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe)?;
    let opcodes = [opcode::Read::CODE, opcode::WriteFixed::CODE, opcode::Timeout::CODE];
    let has_opcodes = opcodes.into_iter().all(|code| probe.is_supported(code));
    if !has_opcodes || !ring.params().is_feature_ext_arg() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    Ok(ring)
}

/// Returns whether `error` means only that a wait timed out or was cut short.
fn is_harmless_wait_error(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINTR | libc::ETIME | libc::EAGAIN | libc::EBUSY))
}

impl Device for UringDevice<'_> {
    #[inline]
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let state = &mut self.slots[lane * self.depth + slot];
        assert!(!state.is_in_flight, "a slot holds one I/O");
        let buffers = &mut self.buffers[lane];
        buffers.give_back(state.buffer.take());
        state.buffer = buffers.take(io);
        state.is_in_flight = true;

        let data = match &state.buffer {
            Some(buffer) => buffer.memory.start,
            None => std::ptr::null_mut(),
        };
        let file = Fixed(lane as u32);
        let flags = self.drives.writes.flags().bits() as i32;
        let Io { op, offset, bytes } = io;
        let entry = match op {
            Op::Read if self.has_registered_buffers => {
                opcode::ReadFixed::new(file, data, bytes, 0).offset(offset).build()
            }
            Op::Read => opcode::Read::new(file, data, bytes).offset(offset).build(),
            Op::Write { .. } if self.has_registered_buffers => {
                opcode::WriteFixed::new(file, data, bytes, 0).offset(offset).rw_flags(flags).build()
            }
            Op::Write { .. } => {
                opcode::Write::new(file, data, bytes).offset(offset).rw_flags(flags).build()
            }
            Op::Flush => opcode::Fsync::new(file).flags(FsyncFlags::DATASYNC).build(),
            Op::Trim | Op::Erase => unreachable!("the runner sends no TRIM or erase to a ring"),
        };
        self.push(&entry.user_data((lane as u64) << 32 | slot as u64));
    }

    fn announce_write(&mut self, lane: usize, io: Io) {
        self.announced.push((lane, io));
    }

    #[inline]
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        if !self.announced.is_empty() {
            // If this fails, the wait below submits the same entries again, and reports the error.
            let _ = self.ring.submit();
            for (lane, io) in self.announced.drain(..) {
                self.buffers[lane].prepare(io);
            }
        }
        if let Err(error) = self.submit_and_wait(deadline_ns)
            && !is_harmless_wait_error(&error)
        {
            return Err(error);
        }

        for entry in self.ring.completion() {
            if entry.user_data() == TIMER_USER_DATA {
                self.timer_expires_ns = None;
                continue;
            }
            let lane = (entry.user_data() >> 32) as usize;
            let slot = entry.user_data() as u32 as usize;
            self.slots[lane * self.depth + slot].is_in_flight = false;

            // The kernel gives the number of bytes moved, or a negated errno.
            let code = entry.result();
            let result = u32::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
            done.push(Completion { lane, slot, result });
        }
        Ok(())
    }

    #[inline]
    fn now_ns(&self) -> u64 {
        self.drives.now_ns()
    }

    fn recognise_read(
        &mut self,
        lane: usize,
        slot: usize,
        io: Io,
        on_found: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        let state = &self.slots[lane * self.depth + slot];
        // A read of a striped volume may miss this member, which may then have no buffer.
        if let Some(buffer) = &state.buffer {
            assert!(!state.is_in_flight, "only a read that has completed is verified");
            self.drives.recognise_read(lane, io, &buffer.memory, on_found);
        }
    }

    fn check_present(&mut self, lane: usize) -> Result<(), String> {
        self.drives.check_present(lane)
    }

    fn write_obstacle(&self, lane: usize) -> Option<String> {
        self.drives.write_obstacle(lane)
    }

    fn host_paused(&self) -> Duration {
        crate::pause::total()
    }
}

impl Drop for UringDevice<'_> {
    fn drop(&mut self) {
        // A hung I/O cannot be cancelled, and may yet use its buffer, so the memory is leaked.
        if self.slots.iter().any(|slot| slot.is_in_flight) {
            return;
        }

        // The kernel closes a ring in the background. Unregistering frees the drive and the locked
        // memory now.
        let _ = self.ring.submitter().unregister_files();
        let _ = self.ring.submitter().unregister_buffers();
        // SAFETY: no I/O is outstanding, and neither the field nor any chunk of it is used again.
        unsafe { ManuallyDrop::drop(&mut self.memory) };
    }
}
