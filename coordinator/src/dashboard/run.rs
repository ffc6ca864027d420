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
use super::{Answer, Lab, look, make};
use crate::fleet::Fleet;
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
                @let top = work.rates.iter().copied().fold(0.0, f64::max);
                .rate {
                    span { b { (work.rate().map_or("–".to_owned(), words::figure)) } " MB/s" }
                    @if top > 0.0 { span.faint { "top " (words::figure(top)) } }
                }
                (sparkline(&Vec::from(work.rates), RECENT_SECONDS))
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
        @if !bays.is_empty() {
            p.faint { "Each chart is of a drive's last " (RECENT_SECONDS) " seconds, from 0 to its top rate." }
        }
        @if bays.len() == MAX_CARDS { p.faint { "These are " (MAX_CARDS) " of its " (run.bays) " drives." } }
    }
}

fn parse(id: &str) -> Result<RunId, Status> {
    id.parse().map_err(|_| Status::not_found("There is no such run."))
}

/// With the samples for its charts, if it `is_charted`.
fn read(store: &Store, id: RunId, is_charted: bool) -> Result<Run, Status> {
    let run = store.sampled_run(id, if is_charted { CHARTED_BAYS } else { 0 })?;
    run.ok_or_else(|| Status::not_found(format!("There is no run {id}. It may have been pruned.")))
}

/// Why its samples will not be read, if they will not.
fn excess(store: &Store, id: RunId) -> Result<Option<String>, Status> {
    let advice = format!("`ssdrig report {id} --out run.html` reads them all.");
    Ok((store.sample_bytes(id)? > MAX_SAMPLE_BYTES)
        .then(|| format!("It has too many samples to chart here. {advice}")))
}

fn ended(store: &Store, id: RunId) -> Result<Markup, Status> {
    let excess = excess(store, id)?;
    let run = read(store, id, excess.is_none())?;
    let results = Results::of(&run);
    Ok(html! {
        p.formats {
            "Save as"
            @for (_, name, extension) in Format::ALL {
                " " a href={ "/runs/" (id) "/" (name) } download={ "run-" (id) "." (extension) } { (name) }
            }
        }
        @if let Some(excess) = excess { p.doubt { (prose(&excess)) } }
        (article(&results.document(), &results.charts()))
    })
}

pub(super) async fn page(State(services): Lab, Path(id): Path<String>) -> Answer {
    let id = parse(&id)?;
    let glance = move |fleet: &Fleet| {
        let run = fleet.run(id)?;
        Some((
            Summary { waiting: fleet.waiting(id), ..run.summary() },
            Vec::from_iter(bays(run).take(MAX_CARDS)),
        ))
    };
    let seen = look(&services, glance).await?;
    let title = format!("Run {id}");
    make(move || match seen {
        Some((run, bays)) => Ok(Page::live("Runs", title, open(&run, &bays, &services.vitals))),
        None => {
            Ok(Page { is_live: false, ..Page::live("Runs", title, ended(&services.store, id)?) })
        }
    })
    .await
}

pub(super) async fn report(
    State(services): Lab,
    Path((id, format)): Path<(String, String)>,
) -> Answer {
    let id = parse(&id)?;
    let format = Format::named(&format).ok_or(Status::not_found("There is no such format."))?;
    let kind = if format == Format::Html {
        "text/html; charset=utf-8"
    } else {
        "text/plain; charset=utf-8"
    };
    make(move || {
        if let Some(excess) = excess(&services.store, id)?.filter(|_| format.draws_samples()) {
            return Err(Status::out_of_range(excess));
        }
        let run = read(&services.store, id, format.draws_samples())?;
        Ok(([(header::CONTENT_TYPE, kind)], format.render(&Results::of(&run), Options::default())))
    })
    .await
}
