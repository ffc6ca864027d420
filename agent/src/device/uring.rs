//! Reads and writes through io_uring, with registered files and buffers.

#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;
use std::time::Duration;

use io_uring::types::{Fixed, Timespec};
use io_uring::{IoUring, Probe, opcode, squeue};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::Real;
use crate::engine::{Completion, Device, Io, Op};

const PAGE_BYTES: usize = 4096;

/// The `user_data` of the timer. That of an I/O is its lane and its slot, 32 bits each.
const TIMER: u64 = u64::MAX;

pub(crate) struct Uring<'a> {
    real: Real<'a>,
    ring: IoUring,
    /// A buffer for each slot. It is never freed while the kernel may still use it.
    buffers: ManuallyDrop<MmapRaw>,
    stride: usize,
    depth: usize,
    registered: bool,
    /// Which slots the kernel has, or is about to get.
    lent: Vec<bool>,
    /// One timer serves many waits, which is cheaper than a timeout on each.
    timer: Box<Timespec>,
    timer_armed: bool,
}

impl<'a> Uring<'a> {
    /// A ring for the calling thread alone. Gives `real` back if io_uring cannot be used here.
    pub fn new(
        real: Real<'a>,
        depth: usize,
        buffer_bytes: usize,
    ) -> Result<Self, (Real<'a>, io::Error)> {
        let (stride, slots) = (buffer_bytes.next_multiple_of(PAGE_BYTES), depth * real.lanes.len());
        let files: Vec<_> = real.lanes.iter().map(|(watch, _)| watch.file().as_raw_fd()).collect();
        let set_up = || {
            let ring = ring(slots as u32 + 1)?;
            ring.submitter().register_files(&files)?;
            let mut memory = MmapMut::map_anon(stride * slots)?;
            // Huge pages let the kernel describe a buffer in one piece. Touching them all now keeps
            // page faults out of the measurement.
            let _ = memory.advise(Advice::HugePage);
            memory.fill(0);
            Ok((ring, MmapRaw::from(memory)))
        };
        let (ring, buffers) = match set_up() {
            Ok(parts) => parts,
            Err(error) => return Err((real, error)),
        };
        let whole = libc::iovec { iov_base: buffers.as_mut_ptr().cast(), iov_len: buffers.len() };
        // SAFETY: the memory stays mapped until it is unregistered, or for ever. This fails, and is
        // not needed, where the limit on locked memory is too low.
        let registered = unsafe { ring.submitter().register_buffers(&[whole]) }.is_ok();
        Ok(Self {
            real,
            ring,
            buffers: ManuallyDrop::new(buffers),
            stride,
            depth,
            registered,
            lent: vec![false; slots],
            timer: Box::default(),
            timer_armed: false,
        })
    }

    pub fn name(&self) -> &'static str {
        if self.registered { "io_uring" } else { "io_uring-unregistered" }
    }

    #[inline]
    fn push(&mut self, entry: &squeue::Entry) {
        // SAFETY: an entry points only to its slot's buffer or to the timer. A lent buffer is neither
        // touched nor freed, and the kernel copies the timer as it is submitted.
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
    if needed.into_iter().all(|code| probe.is_supported(code)) {
        Ok(ring)
    } else {
        Err(io::ErrorKind::Unsupported.into())
    }
}

impl Device for Uring<'_> {
    #[inline]
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let (index, file) = (lane * self.depth + slot, Fixed(lane as u32));
        assert!(!std::mem::replace(&mut self.lent[index], true), "a slot holds one I/O");
        assert!(io.bytes as usize <= self.stride, "an I/O fits its buffer");
        // SAFETY: the slot is in range, so this lies inside the mapping, and it was not lent, so
        // nothing else uses these bytes.
        let buffer = unsafe {
            std::slice::from_raw_parts_mut(
                self.buffers.as_mut_ptr().add(index * self.stride),
                self.stride,
            )
        };
        self.real.prepare(lane, io, buffer);
        let (data, Io { offset, bytes, .. }) = (buffer.as_mut_ptr(), io);
        let entry = match (io.op, self.registered) {
            (Op::Read, true) => opcode::ReadFixed::new(file, data, bytes, 0).offset(offset).build(),
            (Op::Read, false) => opcode::Read::new(file, data, bytes).offset(offset).build(),
            (Op::Write { .. }, true) => {
                opcode::WriteFixed::new(file, data, bytes, 0).offset(offset).build()
            }
            (Op::Write { .. }, false) => {
                opcode::Write::new(file, data, bytes).offset(offset).build()
            }
            (Op::Trim | Op::Flush | Op::Erase, _) => unreachable!("commands go to the thread pool"),
        };
        self.push(&entry.user_data((lane as u64) << 32 | slot as u64));
    }

    #[inline]
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        if !std::mem::replace(&mut self.timer_armed, true) {
            *self.timer = Duration::from_nanos(deadline_ns.saturating_sub(self.now_ns())).into();
            self.push(&opcode::Timeout::new(&*self.timer).build().user_data(TIMER));
        }
        if let Err(error) = self.ring.submit_and_wait(1)
            && !matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY))
        {
            return Err(error);
        }
        for entry in self.ring.completion() {
            if entry.user_data() == TIMER {
                self.timer_armed = false;
                continue;
            }
            let (lane, slot) =
                ((entry.user_data() >> 32) as usize, entry.user_data() as u32 as usize);
            self.lent[lane * self.depth + slot] = false;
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

    fn check(&mut self, lane: usize) -> Result<(), String> {
        self.real.check(lane)
    }
}

impl Drop for Uring<'_> {
    fn drop(&mut self) {
        // A hung I/O cannot be cancelled, and may yet use its buffer.
        if self.lent.contains(&true) {
            return;
        }
        // The kernel closes a ring in the background. These free the drive and the locked memory now.
        let _ = self.ring.submitter().unregister_files();
        let _ = self.ring.submitter().unregister_buffers();
        // SAFETY: no I/O is outstanding, and the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.buffers) };
    }
}
