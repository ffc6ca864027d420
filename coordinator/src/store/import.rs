//! Storing a run that did not come through the queue: a local one, or one that a restore had lost.

use std::time::SystemTime;

use prost::Message;
use ssdrig_model::event::{Entry, Event, Halt, Outcome};
use ssdrig_model::ids::{PartId, RunId};
use ssdrig_model::run::{Header, Run};
use ssdrig_model::text::Complaint;
use ssdrig_proto::transport::PAGE_BYTES;
use ssdrig_proto::{unix_ns, v1};

use super::filing::{RunFiles, sync_files};
use super::layout::{Page, Progress, Restoration, Table, bay_key, progress_key};
use super::{Batch, Result, Store};
use crate::Shelf;

/// The most that a run's events may take, without its samples. They are held in memory until it is whole.
const MAX_EVENT_BYTES: usize = 1 << 30;

/// A run on its way in. Its samples go straight to files, and nothing of it shows until it is finished.
#[derive(Debug)]
pub struct Import {
    store: Store,
    /// It has no events. It only tells which of them fit.
    blank: Run,
    /// Each is an encoded [`Page`].
    pages: Vec<Vec<u8>>,
    files: RunFiles,
}

impl Store {
    pub fn begin_import(&self, mut header: Header) -> Result<Import> {
        if self.id_of(header.key)?.is_none() {
            self.check_room()?;
        }
        ssdrig_plan_compiler::add_fingerprints(&mut header);
        let files = RunFiles::new(&self.0.records.folder, header.key)?;
        Ok(Import { store: self.clone(), blank: Run::new(header), pages: Vec::new(), files })
    }

    /// Whether a restore has made the store forget the run of this `header`.
    pub(crate) fn was_lost_in_restore(&self, header: &Header) -> Result<bool> {
        let hides =
            |it: &Restoration| header.id.0 > it.last_run && unix_ns(header.submitted) <= it.unix_ns;
        Ok(self.all::<Restoration>()?.iter().any(hides))
    }
}

fn not_whole() -> Complaint {
    Complaint::new("only a whole run that has ended can be imported")
}

impl Import {
    pub fn add(&mut self, entry: &Entry) -> Result<()> {
        if !self.blank.admits(entry) {
            return Err(not_whole().into());
        }
        if let Event::Sampled(cell, sample) = &entry.event {
            return Ok(self.files.bay(cell.bay).push(*cell, sample)?);
        }
        if self.pages.last().is_none_or(|page| page.len() >= PAGE_BYTES) {
            if self.pages.len() * PAGE_BYTES >= MAX_EVENT_BYTES {
                return Err(Complaint::new(
                    "a run's results are at most 1 GiB, without its samples",
                )
                .into());
            }
            self.pages.push(Vec::new());
        }
        // Two encoded messages, one after the other, are one that has the entries of both.
        let page = self.pages.last_mut().expect("there is one");
        Page { entries: vec![entry.into()] }.encode(page).expect("a vector has room");
        Ok(())
    }

    /// Stores a run that has ended, once however often it is given. Returns its number, which is the
    /// header's own unless another run has that. It is audited if it is known `who` stored it.
    pub fn finish(self, who: Option<&str>) -> Result<RunId> {
        let store = self.store.clone();
        let _upkeep = store.0.upkeep()?;
        if let Some(id) = store.id_of(self.blank.header.key)? {
            return Ok(id);
        }
        let mut run = self.blank.clone();
        self.apply_to(&mut run)?;
        self.commit(run, true, Batch::default(), who.map(|who| (who, "stored the local run")))
    }

    /// Stores one part of a run that [a restore had lost](Store::was_lost_in_restore), from its agent on
    /// `host`. The run's other parts count as failed by the rig until they come too.
    pub(crate) fn finish_part(mut self, part: PartId, host: &str, who: &str) -> Result<RunId> {
        let store = self.store.clone();
        let _upkeep = store.0.upkeep()?;
        let known = store.id_of(part.run)?.map(|id| store.run(id)).transpose()?.flatten();
        if let Some(run) = &known {
            if store.is_complete(part)? {
                return Ok(run.header.id);
            }
            let is_awaited = run.header
                == Header { id: run.header.id, ..self.blank.header.clone() }
                && run.parts[part.index as usize].drives.is_empty();
            if !is_awaited {
                return Err(
                    Complaint::new("the coordinator has other results for this part").into()
                );
            }
        }
        let mut alone = self.blank.clone();
        self.apply_to(&mut alone)?;
        if alone.parts[part.index as usize].ending.is_none()
            || alone.drives().any(|it| it.host != host)
        {
            return Err(not_whole().into());
        }

        let lost = |index, outcome, reason: &str| {
            let ending = Halt::new(outcome, reason).ending(self.blank.header.submitted);
            Entry { part: index, event: Event::Ended(ending) }
        };
        let mut before = Vec::new();
        if known.is_none() {
            let reason = "the store was restored from an earlier backup, and no agent has delivered this part since";
            before.extend(
                (0..self.blank.header.parts()).map(|it| lost(it, Outcome::RigFailed, reason)),
            );
        }
        let first_step = alone.cells.keys().map(|cell| cell.step).min().unwrap_or(0);
        for _ in 1..part.attempt.min(self.blank.header.target.retries + 1) {
            before.push(lost(
                part.index,
                Outcome::Interrupted,
                "its results were lost in a restore",
            ));
            before.push(Entry { part: part.index, event: Event::Retried(first_step) });
        }
        let before = Page { entries: before.iter().map(Into::into).collect() };
        self.pages.insert(0, before.encode_to_vec());

        let (is_new, mut batch) = (known.is_none(), Batch::default());
        let mut run = known.unwrap_or_else(|| self.blank.clone());
        self.apply_to(&mut run)?;
        batch.set(progress_key(part), &Progress { count: 0, complete: true });
        self.commit(run, is_new, batch, Some((who, "delivered a part of the forgotten run")))
    }

    fn apply_to(&self, run: &mut Run) -> Result<()> {
        let mut shelf = Shelf::default();
        for page in &self.pages {
            for entry in Page::decode(&page[..])?.entries {
                run.apply(shelf.lighten(entry.try_into()?));
            }
        }
        Ok(())
    }

    /// `run` has all its events, and `last` is committed with the records that make it show. The
    /// `audit` has who did it, and the words before the run's number.
    fn commit(
        self,
        mut run: Run,
        is_new: bool,
        mut last: Batch,
        audit: Option<(&str, &str)>,
    ) -> Result<RunId> {
        let Self { store, pages, files, .. } = self;
        if run.outcome().is_none() {
            return Err(not_whole().into());
        }
        // A number from far ahead would use up all those below it.
        if is_new
            && (store.header(run.header.id)?.is_some() || run.header.id > store.0.ids.last()?)
        {
            run.header.id = store.next_id()?;
        }
        let (id, folder, now) = (run.header.id, &store.0.records.folder, SystemTime::now());
        let files = files.put_in_place(folder, id)?;
        sync_files(folder, &Vec::from_iter(files.keys().map(|bay| folder.samples(id, *bay))))?;

        let mut batch = Batch::default();
        if is_new {
            // These are left if an earlier try was killed, or if the run was lost and has come back.
            batch.unset_all(Table::Events.run(id));
            batch.unset_all(Table::Damage.run(id));
        }
        let first_page = if is_new { 1 } else { store.last_page(id)? + 1 };
        for (number, page) in (first_page..).zip(pages) {
            batch.change(Table::Events.page(id, number), Some(page));
            if is_new {
                batch.commit_if_large(&store)?;
            }
        }
        batch.commit.changes.append(&mut last.commit.changes);
        for (bay, file) in &files {
            batch.set(bay_key(id, *bay), file);
        }
        if is_new {
            batch.add_header(&run.header);
            batch.add_end(&run.summary(), now);
        } else {
            batch.put(&v1::RunSummary::from(&run.summary()));
        }
        batch.add_visits(&run);
        if let Some((who, what)) = audit {
            batch.audit(who, format!("{what} {id}"), now);
        }
        store.commit(batch)?;
        store.0.save_timelines(id, 0..u32::MAX)?;
        Ok(id)
    }
}
