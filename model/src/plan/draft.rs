//! The values given so far for one step, and the action that they add up to.

use std::time::Duration;

use super::{
    Access, Action, Data, Fallback, Fit, Kind, Manner, Region, Replay, Rounds, Spread, Timing,
    Trace, Transfer,
};
use crate::drive::EraseMethod;
use crate::text::Complaint;
use crate::units::{Amount, Extent, GIB, KIB, Share};

/// `--shorten` leaves a step at least this long.
const MIN_SHORTENED: Duration = Duration::from_millis(1);

/// The most that one step's buffers may hold: its block size times its queue depth and its workers.
const MAX_QUEUED_BYTES: u64 = GIB;

const USUAL_ROUNDS: u32 = 25;

#[derive(Debug, Default)]
pub(super) struct Draft {
    pub duration: Option<Duration>,
    pub bytes: Option<Amount>,
    pub block_bytes: Option<u32>,
    pub queue_depth: Option<u32>,
    pub span: Option<Extent>,
    pub offset: Option<Extent>,
    pub data: Option<Data>,
    pub reads: Option<Share>,
    pub min_drive_writes: Option<f64>,
    pub manner: Manner,
    pub permutation: bool,
    pub method: Option<EraseMethod>,
    pub timeout: Option<Duration>,
    pub fallback: Vec<Fallback>,
    pub hook: Option<String>,
    pub rounds: Option<u32>,
    pub trace: Option<Trace>,
    pub timing: Timing,
    pub fit: Fit,
    pub write_cache: Option<bool>,
    pub meter: Option<String>,
    pub optional: bool,
}

impl Draft {
    /// Divides its durations. Returns `by`, if that changed anything.
    pub fn shorten(&mut self, by: u32) -> Option<u32> {
        let mut shortened_by = None;
        for duration in self.duration.iter_mut().chain(&mut self.manner.warmup).filter(|_| by > 1) {
            *duration = (*duration / by).max(MIN_SHORTENED.min(*duration));
            shortened_by = Some(by);
        }
        shortened_by
    }

    pub fn action(self, kind: Kind) -> Result<Action, Complaint> {
        let region = Region { offset: self.offset.unwrap_or(Extent::Bytes(0)), span: self.span };
        match kind {
            Kind::SequentialRead
            | Kind::SequentialWrite
            | Kind::SequentialMixed
            | Kind::RandomRead
            | Kind::RandomWrite
            | Kind::RandomMixed
            | Kind::Fill
            | Kind::Verify
            | Kind::Replay => {
                let access = kind.access().expect("these read or write");
                self.transfer(kind, access, region).map(Action::Transfer)
            }
            Kind::Trim => Ok(Action::Trim(region)),
            Kind::Purge => Ok(Action::Purge {
                method: self.method,
                timeout: self.timeout,
                fallback: self.fallback,
            }),
            Kind::Idle => self.duration.map(Action::Idle).ok_or_else(|| {
                Complaint::new("this idle step never ends").help("add duration = \"60s\"")
            }),
            Kind::Hook => self.hook.map(Action::Hook).ok_or_else(|| {
                Complaint::new("this step does not say which hook to run")
                    .help("add hook = \"NAME\", with a name from the agent's agent.toml")
            }),
            Kind::Rounds => {
                let rounds =
                    Rounds { most: self.rounds.unwrap_or(USUAL_ROUNDS), ..Rounds::default() };
                Ok(Action::Rounds { rounds, min_drive_writes: self.min_drive_writes })
            }
            Kind::Flush => Ok(Action::Flush),
        }
    }

    fn transfer(
        mut self,
        kind: Kind,
        access: Access,
        region: Region,
    ) -> Result<Transfer, Complaint> {
        if access == Access::Trace {
            let missing = || {
                Complaint::new("this step does not say what to replay").help("add trace = \"FILE\"")
            };
            let trace = self.trace.take().ok_or_else(missing)?;
            let timing = self.timing;
            let fit = self.fit;
            self.manner.replay =
                Some(Box::new(Replay { trace, timing, fit, facts: Default::default() }));
            // Its requests have their own sizes.
            self.block_bytes = Some(4 * KIB as u32);
        }
        if !self.manner.mix.is_empty() && (self.permutation || !kind.is_workload()) {
            return Err(Complaint::new(
                "this step goes over each block once, so its blocks have one size",
            )
            .help("give it one block_size"));
        }
        if kind.is_workload() && self.duration.is_none() && self.bytes.is_none() {
            return Err(Complaint::new(format!("this {} step never ends", kind.name()))
                .help("add duration = \"60s\", or bytes = \"1GB\", or both"));
        }
        if self.duration.is_some_and(|duration| duration.is_zero()) {
            return Err(Complaint::new("this step's duration is zero")
                .help("leave it out to end the step by its bytes"));
        }
        let usual_block = if access == Access::Random { 4 * KIB } else { 128 * KIB };
        let block_bytes = self.block_bytes.unwrap_or(usual_block as u32);
        let queue_depth = self.queue_depth.unwrap_or(if kind.is_workload() { 1 } else { 32 });
        if u64::from(block_bytes) * u64::from(queue_depth * self.manner.workers) > MAX_QUEUED_BYTES
        {
            return Err(Complaint::new("this step would queue more than 1GiB at once")
                .help("lower its block_size, its queue_depth or its workers"));
        }
        if let Some(Extent::Bytes(span_bytes)) = region.span
            && access != Access::Sweep
            && span_bytes < block_bytes.into()
        {
            return Err(Complaint::new("this step's span is smaller than one block")
                .help("widen its span, or lower its block_size"));
        }
        if self.permutation
            && std::mem::replace(&mut self.manner.spread, Spread::Permutation) != Spread::Uniform
        {
            return Err(Complaint::new(
                "a permutation visits every block alike, so it has no hot zones",
            )
            .help("remove one of the two"));
        }
        self.manner.verifies |= kind == Kind::Verify;
        Ok(Transfer {
            access,
            reads: kind.reads().or(self.reads).unwrap_or(Share::percent(50)),
            region,
            block_bytes,
            queue_depth,
            duration: self.duration,
            bytes: self.bytes,
            data: self.data.unwrap_or(Data::INCOMPRESSIBLE),
            min_drive_writes: self.min_drive_writes,
            manner: self.manner,
        })
    }
}
