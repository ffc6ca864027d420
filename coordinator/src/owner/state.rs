//! The state that the owner's thread keeps, and how each command changes it. The owner is the one
//! thread that changes the fleet (the lab's hosts, queue and leases) and the campaigns.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use ssdrig_model::annotations::{AnnotationChange, Annotations};
use ssdrig_model::ids::RunId;
use ssdrig_model::session::{FromAgent, Hello};
use ssdrig_proto::v1::Night;
use tokio::sync::watch;

use super::counters::OwnerCounters;
use super::{AgentSender, CampaignCommand, Command, CommitGroup, Reply, SampleWriter, Submitted};
use crate::Error;
use crate::campaign::{Campaigns, PendingNight};
use crate::fleet::{Fleet, OpenRun, SessionId, Submission};
use crate::live_stats::LiveStats;
use crate::store::Store;

const MAX_OPEN_RUNS: usize = 20_000;

/// All that the owner's thread keeps. This struct starts no thread and is given the time, so a test
/// that simulates a lab can drive it too.
///
/// # Calling contract
///
/// Repeat these steps, in this order:
///
/// 1. Call [`handle`](Self::handle) for any number of commands. This changes only memory, and
///    replies to nobody.
/// 2. Call [`collect_effects`](Self::collect_effects), which returns a [`CommitGroup`].
/// 3. Call [`persist`](Self::persist), which makes the group's writes durable in one commit.
/// 4. Call [`dispatch`](Self::dispatch), which sends the group's replies and messages to agents.
///
/// After an error from any step, the state may be ahead of the store, and must be dropped.
pub struct OwnerState {
    pub(super) fleet: Fleet,
    pub(super) campaigns: Campaigns,
    pub(super) store: Store,
    pub(super) sample_writer: Arc<SampleWriter>,
    pub(super) live_stats: LiveStats,
    pub(super) counters: OwnerCounters,
    /// The channel to the agent of each session that is open.
    pub(super) agents: HashMap<SessionId, AgentSender>,
    sessions_started: u64,
    /// For each run that someone is watching, the channel that holds what the run waits for.
    pub(super) watchers: HashMap<RunId, watch::Sender<Option<String>>>,
    /// The effects of the commands since the last call of `collect_effects`.
    pub(super) next_group: CommitGroup,
}

impl OwnerState {
    /// Makes the state from a `fleet` and `campaigns` that have been restored from `store`.
    pub fn new(store: Store, fleet: Fleet, campaigns: Campaigns, live_stats: LiveStats) -> Self {
        for host in fleet.host_statuses() {
            live_stats.set_drives(&host.name, &host.drives, |drive| {
                store.last_findings(drive).unwrap_or_default()
            });
        }
        Self {
            sample_writer: Arc::new(SampleWriter::new(store.clone(), live_stats.clone())),
            fleet,
            campaigns,
            store,
            live_stats,
            counters: OwnerCounters::new(),
            agents: HashMap::new(),
            sessions_started: 0,
            watchers: HashMap::new(),
            next_group: CommitGroup::default(),
        }
    }

    /// Returns the sample writer that works with this owner, for another thread to call.
    pub fn sample_writer(&self) -> Arc<SampleWriter> {
        Arc::clone(&self.sample_writer)
    }

    /// Calls [`Fleet::check_invariants`] on the owner's fleet. This is slow, and is meant for
    /// tests.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.fleet.check_invariants()
    }

    /// Applies a command. Its writes and its reply wait for the next commit.
    pub fn handle(&mut self, command: Command, now: SystemTime) {
        match command {
            Command::Tick(reply) => self.reply_after_commit(reply, Ok(())),
            Command::Snapshot(reply) => self.next_group.snapshot_requests.push(reply),
            Command::Watch { id, reply } => {
                let receiver = self.watch(id);
                self.reply_after_commit(reply, Ok(receiver));
            }

            Command::Connect { hello, to_agent, reply } => {
                let session = self.connect(hello, to_agent, now);
                self.reply_after_commit(reply, session);
            }
            Command::Receive { host, session, message, .. } => {
                self.receive(host, session, message, now);
            }
            Command::Disconnect { host, session } => self.disconnect(&host, session, now),

            Command::Submit { submission, reply } => {
                let submitted = self.submit(*submission, now);
                self.reply_after_commit(reply, submitted);
            }
            Command::Resume { who, open, parts, last_page, reply } => {
                let what = format!("resumed run {}", open.run.header.id);
                let resumed = self.resume(*open, &parts, last_page);
                self.audit_and_reply(&who, what, now, reply, resumed);
            }
            Command::Cancel { who, id, reply } => {
                let was_open = self.fleet.cancel(id, now);
                if was_open {
                    self.next_group.batch.audit(&who, format!("cancelled run {id}"), now);
                }
                self.reply_after_commit(reply, Ok(was_open));
            }
            Command::Annotate { who, id, change, reply } => {
                let annotations = self.annotate(&who, id, &change, now);
                self.reply_after_commit(reply, annotations);
            }
            Command::SetPriority { who, id, priority, reply } => {
                let result = self.set_priority(&who, id, priority, now);
                self.reply_after_commit(reply, result);
            }
            Command::Drain { who, host, drained, reply } => {
                let verb = if drained { "drained" } else { "stopped draining" };
                let drained_by = if drained { Some((who.clone(), now)) } else { None };
                let runs = self.fleet.set_drained(&host, drained_by).map_err(Error::from);
                self.audit_and_reply(&who, format!("{verb} {host}"), now, reply, runs);
            }
            Command::Abandon { who, host, reply } => {
                let runs = self.fleet.abandon(&host, &who, now).map_err(Error::from);
                self.audit_and_reply(&who, format!("gave up on {host}"), now, reply, runs);
            }
            Command::Reserve { who, host, drive, reserved, reply } => {
                let verb = if reserved { "reserved" } else { "gave back" };
                let owner = if reserved { Some(who.as_str()) } else { None };
                let result = self.fleet.reserve(&host, &drive, owner).map_err(Error::from);
                self.audit_and_reply(&who, format!("{verb} {host}/{drive}"), now, reply, result);
            }
            Command::EndHolds { host, drive, reply } => {
                let holding_host = self.fleet.end_holds_on(&host, &drive);
                self.reply_after_commit(reply, Ok(holding_host));
            }

            Command::Campaign(command) => self.handle_campaign_command(command, now),
        }
    }

    fn handle_campaign_command(&mut self, command: CampaignCommand, now: SystemTime) {
        match command {
            CampaignCommand::Apply { who, definition, reply } => {
                let drive_count = self.campaigns.apply(&who, *definition, &self.fleet, now);
                self.reply_after_commit(reply, drive_count.map_err(Error::from));
            }
            CampaignCommand::Pause { who, name, paused, reply } => {
                let result = self.campaigns.set_paused(&who, &name, paused, now);
                self.reply_after_commit(reply, result.map_err(Error::from));
            }
            CampaignCommand::Remove { who, name, reply } => {
                let result = self.campaigns.remove(&who, &name);
                self.reply_after_commit(reply, result.map_err(Error::from));
            }

            CampaignCommand::ListDueNights(reply) => {
                let nights = self.campaigns.due_nights(&self.fleet, now);
                self.reply_after_commit(reply, Ok(nights));
            }
            CampaignCommand::RequestNight { who, name, reply } => {
                let night = self.campaigns.requested_night(who, &name, &self.fleet, now);
                self.reply_after_commit(reply, night.map_err(Error::from));
            }
            CampaignCommand::StartNight { pending, runs, reply } => {
                let night = self.start_night(*pending, runs, now);
                self.reply_after_commit(reply, Ok(night));
            }

            CampaignCommand::ListFinishedNights(reply) => {
                let nights = self.campaigns.finished_nights(&self.fleet, now);
                self.reply_after_commit(reply, Ok(nights));
            }
            CampaignCommand::EndNight { campaign, number, results, reply } => {
                self.campaigns.end_night(campaign, number, results, &self.fleet);
                self.reply_after_commit(reply, Ok(()));
            }

            CampaignCommand::ListNightsToPost(reply) => {
                let nights = self.campaigns.nights_to_post(now);
                self.reply_after_commit(reply, Ok(nights));
            }
            CampaignCommand::RecordPost { campaign, number, was_delivered, reply } => {
                self.campaigns.record_post(campaign, number, was_delivered, now);
                self.reply_after_commit(reply, Ok(()));
            }
        }
    }

    fn reply_after_commit<T: Send + 'static>(&mut self, reply: Reply<T>, result: Result<T, Error>) {
        self.next_group.replies.push(Box::new(move || {
            // Sending fails only if the caller has stopped waiting.
            let _ = reply.send(result);
        }));
    }

    /// Replies after the next commit. If the command succeeded, this also adds it to the audit log.
    fn audit_and_reply<T: Send + 'static>(
        &mut self,
        who: &str,
        what: String,
        now: SystemTime,
        reply: Reply<T>,
        result: Result<T, Error>,
    ) {
        if result.is_ok() {
            self.next_group.batch.audit(who, what, now);
        }
        self.reply_after_commit(reply, result);
    }

    /// Subscribes to the changes of a run. Returns `None` if the run has ended or does not exist.
    fn watch(&mut self, id: RunId) -> Option<watch::Receiver<Option<String>>> {
        if !self.fleet.is_open(id) {
            return None;
        }
        Some(self.watchers.entry(id).or_default().subscribe())
    }

    fn annotate(
        &mut self,
        who: &str,
        id: RunId,
        change: &AnnotationChange,
        now: SystemTime,
    ) -> Result<Option<Annotations>, Error> {
        let Some(run) = self.fleet.run(id) else { return Ok(None) };
        let old = &run.header.annotations;
        let new = old.clone().changed(change)?;
        if new != *old {
            self.next_group.batch.audit(who, old.describe_change(&new, id), now);
            self.fleet.annotate(id, new.clone());
        }
        Ok(Some(new))
    }

    fn set_priority(
        &mut self,
        who: &str,
        id: RunId,
        new: i32,
        now: SystemTime,
    ) -> Result<(), Error> {
        let Some(run) = self.fleet.run(id) else {
            return Err(Error::FailedPrecondition(format!("run {id} has already ended")));
        };
        let old = run.header.queue_options.priority;
        if new != old {
            let what = format!("changed the priority of run {id} from {old} to {new}");
            self.next_group.batch.audit(who, what, now);
            self.fleet.set_priority(id, new);
        }
        Ok(())
    }

    fn connect(
        &mut self,
        hello: Hello,
        to_agent: AgentSender,
        now: SystemTime,
    ) -> Result<SessionId, Error> {
        self.sessions_started += 1;
        let session = SessionId(self.sessions_started);
        self.fleet.connect(session, hello, now).map_err(Error::NameTaken)?;
        self.agents.insert(session, to_agent);
        Ok(session)
    }

    fn receive(&mut self, host: Arc<str>, session: SessionId, message: FromAgent, now: SystemTime) {
        if let FromAgent::Events { part, .. } = &message {
            // Only one thread at a time may store the events of a part (one agent's share of a
            // run). The owner takes the part back from the sample writer, and delegates it again
            // once these events are durable.
            if let Some(stored_events) = self.sample_writer.revoke(*part) {
                self.fleet.advance_stored_events(*part, stored_events);
            }
            self.next_group.parts_to_delegate.insert(*part, (Arc::clone(&host), session));
        }
        self.fleet.receive(&host, session, message, now);
    }

    fn disconnect(&mut self, host: &str, session: SessionId, now: SystemTime) {
        self.agents.remove(&session);
        self.fleet.disconnect(host, session, now);
        // The host is still online if a newer session has replaced this one.
        if !self.fleet.is_online(host) {
            self.live_stats.mark_offline(host);
        }
    }

    fn submit(&mut self, submission: Submission, now: SystemTime) -> Result<Submitted, Error> {
        // A submission is a repeat if a run has its key already. That run is looked for in both the
        // fleet and the store. The store lacks the runs that were submitted since the last commit,
        // and the fleet lacks the runs that have ended.
        let key = submission.header.key;
        let stored_id = self.store.find_run_id(key)?;
        if let Some(id) = self.fleet.id_for_key(key).or(stored_id) {
            return Ok(Submitted::Repeated(id));
        }

        let Submission { header, selection } = self.admit(submission, now)?;
        let id = header.id;
        self.fleet.submit(header, selection, now);
        Ok(Submitted::Queued(id))
    }

    fn resume(&mut self, open: OpenRun, parts: &[u32], last_page: u64) -> Result<(), Error> {
        let id = open.run.header.id;
        if self.fleet.is_open(id)
            || !self.store.has_ended(id)?
            || self.store.last_event_page(id)? != last_page
        {
            return Err(Error::Invalid(format!(
                "run {id} has just been resumed by another request"
            )));
        }
        self.fleet.resume(open, parts);
        Ok(())
    }

    /// Gives a submission its run id, its submission time and its OpenTelemetry trace, if the disk
    /// and the queue have room.
    fn admit(&self, mut submission: Submission, now: SystemTime) -> Result<Submission, Error> {
        self.store.check_free_space()?;
        if self.fleet.open_runs().len() >= MAX_OPEN_RUNS {
            return Err(Error::LimitReached(format!(
                "the queue is full, with {MAX_OPEN_RUNS} runs; wait, or cancel some"
            )));
        }

        let header = &mut submission.header;
        header.id = self.store.allocate_run_id()?;
        header.submitted = now;

        let span = tracing::info_span!(
            "submit",
            run = header.id.0,
            plan = header.outline.name,
            submitter = header.queue_options.submitter
        );
        let parent = header.trace_parent.as_deref();
        header.trace_parent = Some(ssdrig_telemetry::continue_trace(&span, parent, header.key.0));
        Ok(submission)
    }

    /// Calls [`Self::admit`] for each run of a night (one scheduled execution of a campaign). Fails
    /// with the reason for the first refusal.
    fn admit_all(&self, runs: Vec<Submission>, now: SystemTime) -> Result<Vec<Submission>, String> {
        let mut admitted = Vec::new();
        for submission in runs {
            admitted.push(self.admit(submission, now).map_err(|error| error.to_string())?);
        }
        Ok(admitted)
    }

    /// Starts a pending night, or skips it. Returns `None` if the night is no longer wanted.
    ///
    /// The night's record and its runs go into the same commit, so a crash can neither lose the
    /// night nor repeat it.
    fn start_night(
        &mut self,
        pending: PendingNight,
        runs: Result<Vec<Submission>, String>,
        now: SystemTime,
    ) -> Option<Night> {
        if !self.campaigns.is_still_wanted(&pending) {
            return None;
        }
        if let Err(reason) = pending.make_way(&mut self.fleet, now) {
            return Some(self.campaigns.skip_night(pending, &reason));
        }

        let runs = runs.and_then(|runs| self.admit_all(runs, now));
        Some(self.campaigns.start_night(pending, runs, &mut self.fleet, now))
    }
}

impl fmt::Debug for OwnerState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OwnerState").finish_non_exhaustive()
    }
}
