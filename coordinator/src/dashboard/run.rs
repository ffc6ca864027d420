//! A run: its bays at work while it is open, and then its report.

use axum::extract::{Path, State};
use axum::http::header;
use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Ending;
use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::{Run, Summary};
use ssdrig_report::html::{Text, article, badge, prose, sparkline};
use ssdrig_report::run::CHARTED_BAYS;
use ssdrig_report::{Format, Options, Subject, words};
use tonic::Status;

use super::frame::{self, Page, drive_link};
use super::{Answer, Lab, make};
use crate::store::Store;
use crate::vitals::{RECENT_SECONDS, Vitals};

const MAX_CARDS: usize = 96;

/// A page does not wait for more samples than this to be read: a month of two drives'.
const MAX_SAMPLE_BYTES: u64 = 256 << 20;

/// A bay of an open run.
pub(super) struct Bay {
    run: RunId,
    plan: String,
    drive: Drive,
    is_volume: bool,
    pub is_leased: bool,
    ending: Option<Ending>,
}

/// Those that have been given their drives. A volume is one.
pub(super) fn bays(run: &Run) -> impl Iterator<Item = Bay> {
    let (header, is_volume) = (&run.header, run.header.target.stripe_bytes.is_some());
    (0..if is_volume { 1 } else { header.bays }).filter_map(move |bay| {
        let (part, drive) = (run.part_of(bay), run.drive_in(bay)?.clone());
        Some(Bay {
            run: header.id,
            plan: header.outline.name.clone(),
            drive,
            is_volume,
            is_leased: part.is_leased(),
            ending: part.ending.clone(),
        })
    })
}

pub(super) fn cards(bays: &[Bay], vitals: &Vitals) -> Markup {
    html! { .cards { @for bay in bays { (card(bay, vitals)) } } }
}

fn card(Bay { run, plan, drive, is_volume, is_leased, ending }: &Bay, vitals: &Vitals) -> Markup {
    let work = vitals.work_of(drive, *is_volume).filter(|work| *is_leased && work.run == *run);
    html! {
        .card {
            b { @if *is_volume { "a stripe from " } (drive_link(&drive.address(), &drive.address())) }
            header {
                span.faint { a href={ "/runs/" (run) } { "run " (run) } " " (Text(plan)) }
                (frame::simulated(drive.is_simulated()))
            }
            @if let Some(work) = work {
                @let rates = work.rates();
                .rate {
                    @if let Some(rate) = work.rate() { span { b { (words::figure(rate)) } " MB/s" } } @else { span { b { "–" } } }
                    span.faint { "top " (words::figure(rates.iter().copied().fold(0.0, f64::max))) }
                }
                (sparkline(&rates, RECENT_SECONDS))
                progress max="1000" value=(work.progress) {}
                .faint { (Text(&work.label)) }
            } @else if let Some(ending) = ending {
                p { (badge(ending.outcome.verdict())) " " (prose(ending.reason.as_deref().unwrap_or_default())) }
            } @else {
                p.faint { @if *is_leased { "No word from its agent just now." } @else { "It has not started." } }
            }
        }
    }
}

fn open(run: &Summary, bays: &[Bay], vitals: &Vitals) -> Markup {
    html! {
        h1 { "Run " (run.id) ": " (Text(&run.plan)) " " (badge(frame::standing(run))) }
        p.lead {
            "Submitted " (frame::ago(run.submitted)) @if let Some(who) = &run.submitter { " by " (Text(who)) } ". "
            a href={ "/runs/" (run.id) "/html" } { "The report so far" }
        }
        @if let Some(reason) = &run.waiting { p.doubt { b { "Waiting: " } (prose(reason)) } }
        (cards(bays, vitals))
        @if !bays.is_empty() { p.faint { "Each chart is of a drive's last " (RECENT_SECONDS) " seconds, from 0 to its top rate." } }
        @if bays.len() == MAX_CARDS { p.faint { "These are " (MAX_CARDS) " of its " (run.bays) " drives." } }
    }
}

fn parse(id: &str) -> Result<RunId, Status> {
    id.parse().map_err(|_| Status::not_found("There is no such run."))
}

/// With the samples for its charts if it `wants` them, and whether it had too many for that.
fn read(store: &Store, id: RunId, wants_samples: bool) -> Result<(Run, bool), Status> {
    let is_too_long = store.sample_bytes(id)? > MAX_SAMPLE_BYTES;
    let run =
        store.sampled_run(id, if wants_samples && !is_too_long { CHARTED_BAYS } else { 0 })?;
    Ok((
        run.ok_or_else(|| {
            Status::not_found(format!("There is no run {id}. It may have been pruned."))
        })?,
        is_too_long,
    ))
}

pub(super) async fn page(State(services): Lab, Path(id): Path<String>) -> Answer {
    let id = parse(&id)?;
    let look = move |core: &mut crate::owner::Core| {
        let run = core.fleet.run(id)?;
        Some((
            Summary { waiting: core.fleet.waiting(id), ..run.summary() },
            Vec::from_iter(bays(run).take(MAX_CARDS)),
        ))
    };
    let seen = services.owner.ask(look).await?;
    make(move || {
        let title = format!("Run {id}");
        if let Some((run, bays)) = seen {
            return Ok(Page::live("Runs", title, open(&run, &bays, &services.vitals)));
        }
        let (run, is_too_long) = read(&services.store, id, true)?;
        let results = Results::of(&run);
        let body = html! {
            p.formats {
                "Save as " @for (_, name, extension) in Format::ALL { a href={ "/runs/" (id) "/" (name) } download={ "run-" (id) "." (extension) } { (name) } " " }
            }
            @if is_too_long { p.doubt { (prose(&format!("It has too many samples to chart here. `ssdrig report {id} --out run.html` reads them all."))) } }
            (article(&results.document(), &results.charts()))
        };
        Ok(Page { is_live: false, ..Page::live("Runs", title, body) })
    })
    .await
}

pub(super) async fn report(
    State(services): Lab,
    Path((id, format)): Path<(String, String)>,
) -> Answer {
    let (id, format) =
        (parse(&id)?, Format::named(&format).ok_or(Status::not_found("There is no such format."))?);
    make(move || {
        let (run, _) = read(&services.store, id, format.has_courses())?;
        let kind = if format == Format::Html {
            "text/html; charset=utf-8"
        } else {
            "text/plain; charset=utf-8"
        };
        Ok(([(header::CONTENT_TYPE, kind)], format.render(&Results::of(&run), Options::default())))
    })
    .await
}
