//! Blocking calls on a thread per slot. It stands in where io_uring is forbidden, and sends the
//! commands that only have a blocking form. A call that hangs takes only its own thread with it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use memmap2::{MmapMut, MmapOptions};

use super::buffers::{Buffer, Buffers};
use super::discard::discard;
use super::{Layout, Real};
use crate::engine::{Completion, Device, Io, Op};
use crate::hardware::cpu;
use crate::pattern::Found;

const STACK_BYTES: usize = 128 << 10;

/// The buffer of a read or a write. A command has none.
type Data = Option<Buffer<MmapMut>>;

#[derive(Debug)]
pub(crate) struct Threads<'a> {
    real: Real<'a>,
    /// `depth` for each lane.
    workers: Vec<Worker>,
    depth: usize,
    /// The buffers of each lane.
    buffers: Vec<Buffers<MmapMut>>,
    queued: Vec<(usize, Io)>,
    /// The writes whose data is to be made once the queued I/Os are on their way, each with its lane.
    expected: Vec<(usize, Io)>,
    answers: Receiver<(Completion, Data)>,
}

#[derive(Debug)]
struct Worker {
    requests: SyncSender<(Io, Data)>,
    thread: JoinHandle<()>,
    /// The buffer of its last I/O, except while the thread has that.
    buffer: Data,
    is_busy: bool,
}

impl<'a> Threads<'a> {
    pub const NAME: &'static str = "threads";

    pub fn new(real: Real<'a>, layout: Layout) -> io::Result<Self> {
        // Even an idle step has a worker: without a sender, waiting would return at once.
        let depth = layout.depth.max(1);
        let (answer, answers) = mpsc::sync_channel(depth * real.lanes.len());
        let name = cpu::helper_name();
        let spawn = |index| {
            let (lane, slot): (usize, usize) = (index / depth, index % depth);
            let (requests, inbox) = mpsc::sync_channel::<(Io, Data)>(1);
            let file = Arc::clone(real.lanes[lane].0.file());
            let answer = answer.clone();
            let work = move || {
                for (io, mut buffer) in inbox {
                    let memory = buffer.as_mut().map_or(&mut [][..], |it| &mut it.memory);
                    let result = perform(&file, io, memory);
                    // Nobody listens once the drive has been given up.
                    let _ = answer.send((Completion { lane, slot, result }, buffer));
                }
            };
            let thread =
                thread::Builder::new().name(name.clone()).stack_size(STACK_BYTES).spawn(work)?;
            Ok(Worker { requests, thread, buffer: None, is_busy: false })
        };
        let workers = (0..depth * real.lanes.len()).map(spawn).collect::<io::Result<_>>()?;
        // A mapping is aligned as direct I/O needs, and populating it keeps page faults out of the step.
        let map = |_| MmapOptions::new().len(layout.buffer_bytes()).populate().map_anon();
        let mut buffers = Vec::new();
        for (_, pattern) in &real.lanes {
            let memory: Vec<_> = (0..layout.buffer_count()).map(map).collect::<io::Result<_>>()?;
            buffers.push(Buffers::new(layout, *pattern, memory));
        }
        let queued = Vec::with_capacity(depth);
        Ok(Self { real, workers, depth, buffers, queued, expected: Vec::new(), answers })
    }
}

fn perform(file: &File, io: Io, buffer: &mut [u8]) -> io::Result<u32> {
    let length = io.bytes as usize;
    match io.op {
        Op::Read => file.read_at(&mut buffer[..length], io.offset).map(|moved| moved as u32),
        Op::Write { .. } => file.write_at(&buffer[..length], io.offset).map(|moved| moved as u32),
        Op::Trim => discard(file, io.offset, io.bytes.into()).map(|()| io.bytes),
        Op::Flush => file.sync_data().map(|()| 0),
        Op::Erase => Err(io::ErrorKind::Unsupported.into()),
    }
}

impl Device for Threads<'_> {
    fn submit(&mut self, lane: usize, slot: usize, io: Io) {
        let index = lane * self.depth + slot;
        let (worker, buffers) = (&mut self.workers[index], &mut self.buffers[lane]);
        assert!(!worker.is_busy, "a slot holds one I/O");
        buffers.give_back(worker.buffer.take());
        worker.buffer = buffers.take(io);
        self.queued.push((index, io));
    }

    fn expect(&mut self, lane: usize, io: Io) {
        self.expected.push((lane, io));
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        for (index, io) in self.queued.drain(..) {
            let worker = &mut self.workers[index];
            worker.is_busy = true;
            let request = (io, worker.buffer.take());
            worker.requests.send(request).map_err(|_| io::Error::other("an I/O thread died"))?;
        }
        for (lane, io) in self.expected.drain(..) {
            self.buffers[lane].prepare(io);
        }
        let wait = Duration::from_nanos(deadline_ns.saturating_sub(self.now_ns()));
        let first = self.answers.recv_timeout(wait).ok();
        for (completion, buffer) in first.into_iter().chain(self.answers.try_iter()) {
            let worker = &mut self.workers[completion.lane * self.depth + completion.slot];
            worker.buffer = buffer;
            worker.is_busy = false;
            done.push(completion);
        }
        Ok(())
    }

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
        // A member of a volume has no part in some reads, and so may have no buffer.
        if let Some(buffer) = &self.workers[lane * self.depth + slot].buffer {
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

impl Drop for Threads<'_> {
    /// Waits for the idle threads, so that they do not keep the drive open. One that hangs is left,
    /// and rightly keeps it claimed.
    fn drop(&mut self) {
        for Worker { requests, thread, is_busy, .. } in self.workers.drain(..) {
            drop(requests);
            if !is_busy {
                let _ = thread.join();
            }
        }
    }
}
