//! A device that makes blocking system calls, on one thread for each *slot* (a place for one
//! outstanding I/O in a queue). Each drive has its own queue, and is addressed by an index called
//! its *lane*.
//!
//! The pool takes the place of io_uring on a host that forbids io_uring. It also sends TRIMs, which
//! have only a blocking form. A call that hangs blocks only its own thread.

use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use memmap2::{MmapMut, MmapOptions};
use rustix::io::{ReadWriteFlags, pwritev2};

use super::buffers::{Buffer, BufferPool};
use super::discard::discard;
use super::{BufferLayout, ClaimedDrives};
use crate::engine::{Completion, Device, Io, Op};
use crate::hardware::{WritableFile, cpu};
use crate::pattern::{FoundData, Pattern};

const STACK_BYTES: usize = 128 << 10;

/// The buffer of a read or a write. A TRIM or a flush has none.
type IoBuffer = Option<Buffer<MmapMut>>;

/// Sends one worker's I/O to real drives through a pool of threads.
#[derive(Debug)]
pub(crate) struct ThreadPoolDevice<'a> {
    drives: ClaimedDrives<'a>,
    /// The thread of each slot. There are `depth` slots for each lane.
    threads: Vec<SlotThread>,
    depth: usize,
    /// The buffers of each lane.
    buffers: Vec<BufferPool<MmapMut>>,
    /// The I/Os that the next reap sends, each with the index of its thread.
    queued: Vec<(usize, Io)>,
    /// The writes whose data is generated once the queued I/Os are sent, each with its lane.
    announced: Vec<(usize, Io)>,
    /// The channel on which every thread returns its completions, each with the I/O's buffer.
    completions: Receiver<(Completion, IoBuffer)>,
}

/// A thread's hold on its drive. Both fields are the same descriptor.
struct DriveFile {
    readable: Arc<File>,
    /// This is `None` for a read-only drive. The kernel would refuse writes and TRIMs through its
    /// descriptor, but not flushes.
    writable: Option<WritableFile>,
}

/// The thread that performs the I/Os of one slot, one at a time.
#[derive(Debug)]
struct SlotThread {
    requests: SyncSender<(Io, IoBuffer)>,
    handle: JoinHandle<()>,
    /// The buffer of the slot's latest I/O. It is `None` while the thread has that buffer.
    buffer: IoBuffer,
    is_busy: bool,
}

impl<'a> ThreadPoolDevice<'a> {
    /// Starts the threads, and allocates the buffers.
    pub fn new(drives: ClaimedDrives<'a>, layout: BufferLayout) -> io::Result<Self> {
        // Even an idle step needs one thread. With no thread, the completion channel would have no
        // sender, and a wait on it would return at once.
        let depth = layout.depth.max(1);
        let (completion_sender, completions) = mpsc::sync_channel(depth * drives.lanes.len());

        let thread_name = cpu::io_thread_name();
        let write_flags = drives.writes.flags();
        let mut threads = Vec::new();
        for (lane, drive) in drives.lanes.iter().enumerate() {
            for slot in 0..depth {
                let file = DriveFile {
                    readable: Arc::clone(drive.watch.file()),
                    writable: drive.watch.writable_file().cloned(),
                };
                let sender = completion_sender.clone();
                threads.push(SlotThread::spawn(
                    &thread_name,
                    file,
                    write_flags,
                    lane,
                    slot,
                    sender,
                )?);
            }
        }

        let mut buffers = Vec::new();
        for drive in &drives.lanes {
            let pool = map_buffers(layout, drive.pattern)?;
            buffers.push(pool.repeating(drives.writes.repeated_bytes.clone()));
        }

        let queued = Vec::with_capacity(depth);
        Ok(Self { drives, threads, depth, buffers, queued, announced: Vec::new(), completions })
    }
}

/// Allocates the buffers of one lane. Each is a mapping, because that is aligned as direct I/O
/// needs. Populating the mappings now keeps page faults out of the measurement.
fn map_buffers(layout: BufferLayout, pattern: Pattern) -> io::Result<BufferPool<MmapMut>> {
    let mut memory = Vec::new();
    for _ in 0..layout.buffer_count() {
        memory.push(MmapOptions::new().len(layout.buffer_bytes()).populate().map_anon()?);
    }
    Ok(BufferPool::new(layout, pattern, memory))
}

impl SlotThread {
    /// Starts the thread for one `slot` of one `lane`. The thread ends when `requests` is dropped.
    fn spawn(
        name: &str,
        file: DriveFile,
        write_flags: ReadWriteFlags,
        lane: usize,
        slot: usize,
        completions: SyncSender<(Completion, IoBuffer)>,
    ) -> io::Result<Self> {
        let (requests, inbox) = mpsc::sync_channel::<(Io, IoBuffer)>(1);
        let serve = move || {
            for (io, mut buffer) in inbox {
                let memory: &mut [u8] = match &mut buffer {
                    Some(buffer) => &mut buffer.memory,
                    None => &mut [],
                };
                let result = perform(&file, io, memory, write_flags);
                // The receiver is gone if the step has ended without this I/O, after a timeout.
                let _ = completions.send((Completion { lane, slot, result }, buffer));
            }
        };

        let builder = thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES);
        Ok(Self { requests, handle: builder.spawn(serve)?, buffer: None, is_busy: false })
    }
}

/// Makes the blocking system call for `io`, and returns how many bytes it moved.
fn perform(
    file: &DriveFile,
    io: Io,
    buffer: &mut [u8],
    write_flags: ReadWriteFlags,
) -> io::Result<u32> {
    let length = io.bytes as usize;
    let writable = || file.writable.as_ref().ok_or(io::ErrorKind::PermissionDenied);
    match io.op {
        Op::Read => {
            file.readable.read_at(&mut buffer[..length], io.offset).map(|moved| moved as u32)
        }
        Op::Write { .. } => {
            let data = IoSlice::new(&buffer[..length]);
            Ok(pwritev2(&**writable()?, &[data], io.offset, write_flags)? as u32)
        }
        Op::Trim => discard(writable()?, io.offset, io.bytes.into()).map(|()| io.bytes),
        Op::Flush => writable()?.sync_data().map(|()| 0),
        // A real drive is erased outside the engine, by `runner::erase`.
        Op::Erase => Err(io::ErrorKind::Unsupported.into()),
    }
}

impl Device for ThreadPoolDevice<'_> {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let index = lane * self.depth + slot;
        let thread = &mut self.threads[index];
        assert!(!thread.is_busy, "a slot holds one I/O");

        let buffers = &mut self.buffers[lane];
        buffers.give_back(thread.buffer.take());
        thread.buffer = buffers.take(io);
        self.queued.push((index, io));
    }

    fn announce_write(&mut self, lane: usize, io: Io) {
        self.announced.push((lane, io));
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        for (index, io) in self.queued.drain(..) {
            let thread = &mut self.threads[index];
            thread.is_busy = true;
            let request = (io, thread.buffer.take());
            thread.requests.send(request).map_err(|_| io::Error::other("an I/O thread died"))?;
        }
        for (lane, io) in self.announced.drain(..) {
            self.buffers[lane].prepare(io);
        }

        let timeout = Duration::from_nanos(deadline_ns.saturating_sub(self.now_ns()));
        let mut receive = |(completion, buffer): (Completion, IoBuffer)| {
            let thread = &mut self.threads[completion.lane * self.depth + completion.slot];
            thread.buffer = buffer;
            thread.is_busy = false;
            done.push(completion);
        };
        if let Ok(first) = self.completions.recv_timeout(timeout) {
            receive(first);
        }
        for further in self.completions.try_iter() {
            receive(further);
        }
        Ok(())
    }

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
        // A read of a striped volume may miss this member, which may then have no buffer.
        if let Some(buffer) = &self.threads[lane * self.depth + slot].buffer {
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

impl Drop for ThreadPoolDevice<'_> {
    /// Waits for the idle threads to end, so that they do not keep the drive open. A thread whose
    /// I/O has hung is left behind, and keeps the drive open exclusively until that I/O returns.
    fn drop(&mut self) {
        for SlotThread { requests, handle, is_busy, .. } in self.threads.drain(..) {
            drop(requests);
            if !is_busy {
                let _ = handle.join();
            }
        }
    }
}
