//! Reads and writes through io_uring, with registered files and buffers.

#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::Duration;

use io_uring::types::{Fixed, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, Probe, opcode, squeue};
use memmap2::{Advice, MmapMut, MmapRaw};

use super::Real;
use crate::engine::{Completion, Device, Io, Op};
use crate::pattern::Found;

const PAGE_BYTES: usize = 4096;

/// The `user_data` of the timer. That of an I/O is its lane and its slot, 32 bits each.
const TIMER: u64 = u64::MAX;

pub(crate) struct Uring<'a> {
    real: Real<'a>,
    ring: IoUring,
    buffers: Buffers,
    depth: usize,
    registered: bool,
    /// One timer serves many waits, which is cheaper than a timeout on each.
    timer: Box<Timespec>,
    /// When the timer goes off, if it is armed.
    timer_ns: Option<u64>,
}

/// A buffer for each slot. They are never freed while the kernel may still use one.
struct Buffers {
    memory: ManuallyDrop<MmapRaw>,
    stride: usize,
    /// Which of them the kernel has, or is about to get.
    lent: Vec<bool>,
}

impl Buffers {
    #[inline]
    fn free(&mut self, index: usize) -> &mut [u8] {
        assert!(!self.lent[index], "a slot holds one I/O");
        // SAFETY: the slot is in range, so this lies inside the mapping, and it is not lent, so
        // nothing else uses these bytes.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.as_mut_ptr().add(index * self.stride),
                self.stride,
            )
        }
    }
}

impl<'a> Uring<'a> {
    /// A ring for the calling thread alone. Gives `real` back if io_uring cannot be used here.
    pub fn new(
        real: Real<'a>,
        depth: usize,
        buffer_bytes: usize,
    ) -> Result<Self, (Real<'a>, io::Error)> {
        let stride = buffer_bytes.next_multiple_of(PAGE_BYTES);
        let slots = depth * real.lanes.len();
        let files: Vec<_> = real.lanes.iter().map(|(watch, _)| watch.file().as_raw_fd()).collect();
        let set_up = || {
            let ring = ring(slots as u32 + 1)?;
            ring.submitter().register_files(&files)?;
            let mut memory = MmapMut::map_anon(stride * slots)?;
            // Huge pages let the kernel describe a buffer in one piece. Touching them all now keeps
            // page faults out of the measurement.
            let _ = memory.advise(Advice::HugePage);
            // Or else each hook of another run would copy them.
            let _ = memory.advise(Advice::DontFork);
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
            buffers: Buffers {
                memory: ManuallyDrop::new(buffers),
                stride,
                lent: vec![false; slots],
            },
            depth,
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
        let (index, file) = (lane * self.depth + slot, Fixed(lane as u32));
        let buffer = self.buffers.free(index);
        assert!(io.bytes as usize <= buffer.len(), "an I/O fits its buffer");
        self.real.prepare(lane, io, buffer);
        let (data, Io { offset, bytes, .. }) = (buffer.as_mut_ptr(), io);
        self.buffers.lent[index] = true;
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

    #[inline]
    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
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
            self.buffers.lent[lane * self.depth + slot] = false;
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
        let buffer = self.buffers.free(lane * self.depth + slot);
        self.real.inspect(lane, io, buffer, tell);
    }

    fn check(&mut self, lane: usize) -> Result<(), String> {
        self.real.check(lane)
    }
}

impl Drop for Uring<'_> {
    fn drop(&mut self) {
        // A hung I/O cannot be cancelled, and may yet use its buffer.
        if self.buffers.lent.contains(&true) {
            return;
        }
        // The kernel closes a ring in the background. These free the drive and the locked memory now.
        let _ = self.ring.submitter().unregister_files();
        let _ = self.ring.submitter().unregister_buffers();
        // SAFETY: no I/O is outstanding, and the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.buffers.memory) };
    }
}
