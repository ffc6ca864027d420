//! Storing a run that did not come through the queue. That is a local run (one made without a
//! coordinator), a run made from fio's results, or a run that the store has *forgotten* because the
//! store was restored from a backup that is older than the run.
//!
//! A forgotten run arrives in *parts*. Each part is one agent's share of the run, and is imported
//! separately.

use std::time::SystemTime;

use prost::Message;
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::header::Header;
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::run::Run;
use ssdrig_model::text::Complaint;
use ssdrig_proto::transport::BATCH_BYTES;
use ssdrig_proto::{unix_ns, v1};

use super::bays::ALL_BAYS;
use super::flush::{DraftBayFiles, sync_bay_files};
use super::keys::{Table, bay_key, event_page_key, progress_key};
use super::layout::{EventPage, PartProgress, RestoreRecord};
use super::{Batch, Result, Store, StoreError};
use crate::histogram_spill::HistogramSpill;

/// The limit on the size of a run's events other than samples, which an import holds in memory.
const MAX_EVENT_BYTES: usize = 1 << 30;

/// A run that is being imported.
///
/// [`Store::begin_import`] makes one. Call [`add`](Self::add) with each event in order, and then
/// either [`finish`](Self::finish) or `finish_part`. Readers see nothing of the run before that,
/// and dropping an unfinished import leaves nothing behind.
#[derive(Debug)]
pub struct RunImport {
    store: Store,
    /// The run without any events. It is used to check that each event fits the header.
    empty_run: Run,
    /// The events other than samples, in groups that are encoded as [`EventPage`]s.
    pages: Vec<Vec<u8>>,
    /// The samples go straight to these files, and so take no memory.
    files: DraftBayFiles,
}

/// A run with the imported events applied to it.
struct ImportedRun {
    run: Run,
    /// Whether the run is new to the store. If not, the import adds a part or an attempt to it.
    is_new: bool,
}

/// What an import brings. `who` is the name for the audit log.
enum ImportKind<'a> {
    LocalRun { who: Option<&'a str> },
    ResumedLocalRun { who: Option<&'a str> },
    FioResults { who: Option<&'a str> },
    ForgottenPart { part: PartId, who: &'a str },
}

impl Store {
    pub fn begin_import(&self, mut header: Header) -> Result<RunImport> {
        // The free space is checked only for a run that the store does not have yet.
        if self.find_run_id(header.key)?.is_none() {
            self.check_free_space()?;
        }
        // A header from the first release has no fingerprints (hashes of its steps' settings).
        ssdrig_plan_compiler::add_fingerprints(&mut header);
        let files = DraftBayFiles::new(self.folder(), header.key)?;
        Ok(RunImport { store: self.clone(), empty_run: Run::new(header), pages: Vec::new(), files })
    }

    /// Returns whether the run of `header` is a forgotten run: it was submitted after a backup was
    /// taken, but before that backup was restored.
    pub(crate) fn was_lost_in_restore(&self, header: &Header) -> Result<bool> {
        let forgot_run = |restore: &RestoreRecord| {
            header.id.0 > restore.last_run && unix_ns(header.submitted) <= restore.unix_ns
        };
        Ok(self.all::<RestoreRecord>()?.iter().any(forgot_run))
    }
}

fn incomplete_run_error() -> StoreError {
    Complaint::new("only a whole run that has ended can be imported").into()
}

impl RunImport {
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        if !self.empty_run.can_apply(entry) {
            return Err(incomplete_run_error());
        }
        if let Event::Sampled(row_id, sample) = &entry.event {
            return Ok(self.files.writer(row_id.bay).push(*row_id, sample)?);
        }

        let needs_new_page = self.pages.last().is_none_or(|page| page.len() >= BATCH_BYTES);
        if needs_new_page {
            if self.pages.len() * BATCH_BYTES >= MAX_EVENT_BYTES {
                let cause = "the run's results are over the limit of 1 GiB, not counting samples";
                return Err(Complaint::new(cause).into());
            }
            self.pages.push(Vec::new());
        }

        // In protobuf, two encoded pages in a row decode as one page with the entries of both.
        let page = self.pages.last_mut().expect("a page was added if there was none");
        let one_entry = EventPage { entries: vec![entry.into()] };
        one_entry.encode(page).expect("writing to a vector cannot fail");
        Ok(())
    }

    /// Stores the run, which must have ended, and returns its number. That is the number in its
    /// header, unless another run has it.
    ///
    /// Importing the same run again changes nothing, unless it has been resumed since. If `who` is
    /// given, the import is audited.
    pub fn finish(self, who: Option<&str>) -> Result<RunId> {
        let store = self.store.clone();
        let _maintenance_guard = store.inner.lock_maintenance()?;
        if let Some(id) = store.find_run_id(self.empty_run.header.key)? {
            return self.finish_resumed(id, who);
        }

        let mut run = self.apply_events(self.empty_run.clone())?;
        let mut kind = ImportKind::LocalRun { who };
        if run.is_imported() {
            run.header.queue_options.submitter = who.map(str::to_owned);
            kind = ImportKind::FioResults { who };
        }
        self.commit(ImportedRun { run, is_new: true }, kind)
    }

    /// Adds to the stored run `id` whatever this import has beyond it. A local run that is resumed
    /// brings all of its events again, and only the samples of its new attempt.
    fn finish_resumed(mut self, id: RunId, who: Option<&str>) -> Result<RunId> {
        let store = self.store.clone();
        let mut entries = Vec::new();
        for page in &self.pages {
            entries.extend(EventPage::decode(&page[..])?.entries);
        }
        let is_new_attempt =
            |entry: &v1::Entry| matches!(entry.event, Some(v1::entry::Event::Retried(_)));
        if !entries.iter().any(is_new_attempt) {
            return Ok(id);
        }

        let mut new_entries = entries.into_iter().map(Entry::try_from);
        let mut has_same_start = true;
        let mut spill = HistogramSpill::default();
        let run = store.apply_stored_events(id, |run, stored| {
            has_same_start &=
                new_entries.next().is_none_or(|own| own.is_ok_and(|own| own == stored));
            run.apply(spill.spill_histograms(stored));
        })?;
        let run = run.ok_or_else(|| store.missing_run_error(id))?;
        let new_entries = new_entries.collect::<std::result::Result<Vec<Entry>, _>>()?;
        let is_same_owner =
            run.header.queue_options.submitter == self.empty_run.header.queue_options.submitter;
        if !has_same_start || !is_same_owner || run.ended().is_none() {
            return Err(Complaint::new(format!("the store has other results for run {id}")).into());
        }
        if new_entries.is_empty() {
            return Ok(id);
        }

        self.pages.clear();
        for entry in &new_entries {
            self.add(entry)?;
        }
        let run = self.apply_events(run)?;
        self.commit(ImportedRun { run, is_new: false }, ImportKind::ResumedLocalRun { who })
    }

    /// Stores one part of a [forgotten run](Store::was_lost_in_restore), as delivered by the agent
    /// on `host`. Until the other parts arrive too, each has the outcome `RigFailed`, which blames
    /// the test equipment and not the drive.
    pub(crate) fn finish_part(mut self, part: PartId, host: &str, who: &str) -> Result<RunId> {
        let store = self.store.clone();
        let _maintenance_guard = store.inner.lock_maintenance()?;
        let stored_run = match store.find_run_id(part.run)? {
            Some(id) => store.run(id)?,
            None => None,
        };
        if let Some(run) = &stored_run {
            if store.is_part_complete(part)? {
                return Ok(run.header.id);
            }
            self.check_part_is_awaited(run, part)?;
        }

        let delivered = self.apply_events(self.empty_run.clone())?;
        let has_ended = delivered.parts[part.index as usize].ending.is_some();
        if !has_ended || delivered.drives().any(|drive| drive.host != host) {
            return Err(incomplete_run_error());
        }

        let is_new = stored_run.is_none();
        let mut placeholders = if is_new { self.placeholder_endings() } else { Vec::new() };
        placeholders.extend(self.placeholder_attempts(part, &delivered));
        let first_page = EventPage { entries: placeholders.iter().map(Into::into).collect() };
        self.pages.insert(0, first_page.encode_to_vec());

        let run = self.apply_events(stored_run.unwrap_or_else(|| self.empty_run.clone()))?;
        self.commit(ImportedRun { run, is_new }, ImportKind::ForgottenPart { part, who })
    }

    /// Fails unless `stored_run` has the same header as this import, and no drives in `part` yet.
    fn check_part_is_awaited(&self, stored_run: &Run, part: PartId) -> Result<()> {
        // The store may have given the run another number, and someone may have tagged it.
        let mut own_header = self.empty_run.header.clone();
        own_header.id = stored_run.header.id;
        own_header.annotations = stored_run.header.annotations.clone();
        // An agent of the first release drops these from the header that it was given.
        own_header.keeps_ledgers = stored_run.header.keeps_ledgers;
        own_header.target.only_reads = stored_run.header.target.only_reads;
        own_header.source.trace_assumptions = stored_run.header.source.trace_assumptions.clone();
        if stored_run.header != own_header
            || !stored_run.parts[part.index as usize].drives.is_empty()
        {
            return Err(Complaint::new("the coordinator has other results for these drives").into());
        }
        Ok(())
    }

    /// Returns an `Ended` event for every part of a forgotten run, so that the run has an outcome
    /// although some parts may never arrive. A part's real `Ended` event replaces its placeholder.
    fn placeholder_endings(&self) -> Vec<Entry> {
        let reason = "the store was restored from an earlier backup, \
                      and no agent has delivered these results since";
        let part_indexes = 0..self.empty_run.header.part_count();
        part_indexes.map(|index| self.ending_entry(index, Outcome::RigFailed, reason)).collect()
    }

    /// Returns events that stand in for the attempts before the `delivered` one, which are lost.
    /// They bring the part's attempt number up to that of the delivered events.
    fn placeholder_attempts(&self, part: PartId, delivered: &Run) -> Vec<Entry> {
        let first_step = delivered.step_results.keys().map(|row_id| row_id.step).min().unwrap_or(0);
        let max_attempts = self.empty_run.header.target.retries + 1;
        let reason = "its results were lost in a restore";

        let mut entries = Vec::new();
        for _ in 1..part.attempt.min(max_attempts) {
            entries.push(self.ending_entry(part.index, Outcome::Interrupted, reason));
            entries.push(Entry { part: part.index, event: Event::Retried(first_step) });
        }
        entries
    }

    fn ending_entry(&self, part_index: u32, outcome: Outcome, reason: &str) -> Entry {
        let ending = Halt::new(outcome, reason).into_ending(self.empty_run.header.submitted);
        Entry { part: part_index, event: Event::Ended(ending) }
    }

    /// Returns `run` with all the imported events applied to it, except the samples.
    fn apply_events(&self, mut run: Run) -> Result<Run> {
        let mut spill = HistogramSpill::default();
        for page in &self.pages {
            for entry in EventPage::decode(&page[..])?.entries {
                run.apply(spill.spill_histograms(entry.try_into()?));
            }
        }
        Ok(run)
    }

    /// Writes the run to the store, and returns its number. The caller holds the maintenance lock.
    ///
    /// A new run's pages may take several commits. Readers see the run only after the last commit,
    /// which has its header and summary.
    fn commit(self, imported: ImportedRun, kind: ImportKind) -> Result<RunId> {
        let Self { store, pages, files, .. } = self;
        let ImportedRun { mut run, is_new } = imported;
        if run.outcome().is_none() {
            return Err(incomplete_run_error());
        }
        if is_new && needs_another_id(&store, run.header.id)? {
            run.header.id = store.allocate_run_id()?;
        }
        let id = run.header.id;
        let now = SystemTime::now();

        // The files must be durable before the records that describe them.
        let mut batch = Batch::default();
        let is_resumed = matches!(kind, ImportKind::ResumedLocalRun { .. });
        let bay_records = if is_resumed {
            files.append_to_run(&store, id, &mut batch)?
        } else {
            files.move_into_place(store.folder(), id)?
        };
        let paths: Vec<_> =
            bay_records.keys().map(|bay| store.folder().samples(id, *bay)).collect();
        sync_bay_files(store.folder(), &paths)?;

        if is_new {
            write_pages_of_new_run(&store, &mut batch, id, pages)?;
        } else {
            // Readers can already see this run, so all of the part must appear in one commit.
            for (page_number, page) in (store.last_event_page(id)? + 1..).zip(pages) {
                batch.set_or_remove(event_page_key(id, page_number), Some(page));
            }
        }
        if let ImportKind::ForgottenPart { part, .. } = kind {
            // The count of events is used only to resume a run that has not ended, so it is left at
            // 0.
            batch.set(progress_key(part), &PartProgress { count: 0, complete: true });
        }
        for (bay, record) in &bay_records {
            batch.set(bay_key(id, *bay), record);
        }
        if is_new {
            batch.add_header(&run.header);
            batch.end_run(&run.summary(), now);
        } else if is_resumed {
            batch.forget_ending(&store, id)?;
            batch.end_run(&run.summary(), now);
        } else {
            batch.put(&v1::RunSummary::from(&run.summary()));
        }
        batch.add_to_drive_histories(&run);
        kind.audit(&mut batch, id, now);
        store.commit(batch)?;

        store.inner.save_timelines(id, ALL_BAYS)?;
        Ok(id)
    }
}

impl ImportKind<'_> {
    fn audit(&self, batch: &mut Batch, id: RunId, now: SystemTime) {
        match self {
            Self::LocalRun { who: None }
            | Self::ResumedLocalRun { who: None }
            | Self::FioResults { who: None } => {}
            Self::FioResults { who: Some(who) } => {
                batch.audit(who, format!("imported fio's results as run {id}"), now);
            }
            Self::LocalRun { who: Some(who) } | Self::ResumedLocalRun { who: Some(who) } => {
                batch.audit(who, format!("stored the local run {id}"), now);
            }
            Self::ForgottenPart { who, .. } => {
                batch.audit(who, format!("delivered results of the forgotten run {id}"), now);
            }
        }
    }
}

/// Returns whether an imported run cannot keep the number `id`. It cannot if another run has that
/// number. Nor can it if the number is ahead of this store's counter, because accepting it would
/// use up all the numbers in between.
fn needs_another_id(store: &Store, id: RunId) -> Result<bool> {
    Ok(store.header(id)?.is_some() || id > store.inner.run_ids.last()?)
}

/// Adds a new run's pages to `batch`, and commits the batch whenever it grows large.
fn write_pages_of_new_run(
    store: &Store,
    batch: &mut Batch,
    id: RunId,
    pages: Vec<Vec<u8>>,
) -> Result<()> {
    // This removes any pages that an earlier, killed import has left. It also removes any record
    // that the run is lost, which is no longer true.
    batch.remove_prefix(Table::Events.run_key(id));
    batch.remove_prefix(Table::Damage.run_key(id));
    for (page_number, page) in (1..).zip(pages) {
        batch.set_or_remove(event_page_key(id, page_number), Some(page));
        batch.commit_if_large(store)?;
    }
    Ok(())
}
