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

use memmap2::MmapMut;

use super::Real;
use super::discard::discard;
use crate::engine::{Completion, Device, Io, Op};
use crate::pattern::Found;

const STACK_BYTES: usize = 128 << 10;

#[derive(Debug)]
pub(crate) struct Threads<'a> {
    real: Real<'a>,
    /// `depth` for each lane.
    workers: Vec<Worker>,
    depth: usize,
    queued: Vec<(usize, Io)>,
    answers: Receiver<(Completion, MmapMut)>,
}

#[derive(Debug)]
struct Worker {
    requests: SyncSender<(Io, MmapMut)>,
    thread: JoinHandle<()>,
    /// Page-aligned, as direct I/O needs. The thread has it while it works.
    buffer: Option<MmapMut>,
}

impl<'a> Threads<'a> {
    pub const NAME: &'static str = "threads";

    pub fn new(real: Real<'a>, depth: usize, buffer_bytes: usize) -> io::Result<Self> {
        // Even an idle step has a worker: without a sender, waiting would return at once.
        let depth = depth.max(1);
        let (answer, answers) = mpsc::sync_channel(depth * real.lanes.len());
        let spawn = |index| {
            let (lane, slot): (usize, usize) = (index / depth, index % depth);
            let (requests, inbox) = mpsc::sync_channel::<(Io, MmapMut)>(1);
            let file = Arc::clone(real.lanes[lane].0.file());
            let answer = answer.clone();
            let work = move || {
                for (io, mut buffer) in inbox {
                    let result = perform(&file, io, &mut buffer);
                    // Nobody listens once the drive has been given up.
                    let _ = answer.send((Completion { lane, slot, result }, buffer));
                }
            };
            let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(work)?;
            Ok(Worker { requests, thread, buffer: Some(MmapMut::map_anon(buffer_bytes)?) })
        };
        let workers = (0..depth * real.lanes.len()).map(spawn).collect::<io::Result<_>>()?;
        Ok(Self { real, workers, depth, queued: Vec::with_capacity(depth), answers })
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
        self.real.prepare(lane, io, self.workers[index].buffer.as_mut().expect("the slot is free"));
        self.queued.push((index, io));
    }

    fn reap(&mut self, deadline_ns: u64, done: &mut Vec<Completion>) -> io::Result<()> {
        for (index, io) in self.queued.drain(..) {
            let worker = &mut self.workers[index];
            let request = (io, worker.buffer.take().expect("the slot is free"));
            worker.requests.send(request).map_err(|_| io::Error::other("an I/O thread died"))?;
        }
        let wait = Duration::from_nanos(deadline_ns.saturating_sub(self.now_ns()));
        let first = self.answers.recv_timeout(wait).ok();
        for (completion, buffer) in first.into_iter().chain(self.answers.try_iter()) {
            self.workers[completion.lane * self.depth + completion.slot].buffer = Some(buffer);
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
        let buffer =
            self.workers[lane * self.depth + slot].buffer.as_ref().expect("the slot is free");
        self.real.inspect(lane, io, buffer, tell);
    }

    fn check(&mut self, lane: usize) -> Result<(), String> {
        self.real.check(lane)
    }
}

impl Drop for Threads<'_> {
    /// Waits for the idle threads, so that they do not keep the drive open. One that hangs is left,
    /// and rightly keeps it claimed.
    fn drop(&mut self) {
        for Worker { requests, thread, buffer } in self.workers.drain(..) {
            drop(requests);
            if buffer.is_some() {
                let _ = thread.join();
            }
        }
    }
}
