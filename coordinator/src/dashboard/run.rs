//! A run: its bays at work while it is open, and then its report.

use axum::extract::{Path, State};
use axum::http::header;
use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Ending, Outcome};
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
const MAX_REASONS: usize = 8;

/// A page does not wait for more samples than this to be read: a month of two drives'.
const MAX_SAMPLE_BYTES: u64 = 256 << 20;

/// A bay of an open run.
pub(super) struct Bay {
    run: RunId,
    plan: String,
    drive: Drive,
    is_volume: bool,
    is_leased: bool,
    /// Why its drive failed. Its part may still be going on.
    failure: Option<String>,
    ending: Option<Ending>,
    /// Unlike its part's ending, this takes its gates into account.
    outcome: Option<Outcome>,
}

/// The numbers of the bays that have been given their drives. A volume is one bay.
pub(super) fn placed_bays(run: &Run) -> impl Iterator<Item = u32> {
    let count = if run.header.target.stripe_bytes.is_some() { 1 } else { run.header.bays };
    (0..count).filter(|bay| run.drive_in(*bay).is_some())
}

impl Bay {
    /// `None` if the bay has not been given its drive.
    pub fn of(run: &Run, bay: u32) -> Option<Self> {
        let part = run.part_of(bay);
        Some(Self {
            run: run.header.id,
            plan: run.header.outline.name.clone(),
            drive: run.drive_in(bay)?.clone(),
            is_volume: run.header.target.stripe_bytes.is_some(),
            is_leased: part.is_leased(),
            failure: run.drive_failure(bay).map(str::to_owned),
            ending: part.ending.clone(),
            outcome: run.outcome_of(bay),
        })
    }
}

/// What the fleet says for the page of an open run.
struct Glance {
    summary: Summary,
    reasons: Vec<String>,
    bays: Vec<Bay>,
    bays_left_out: usize,
}

impl Glance {
    fn of(fleet: &Fleet, id: RunId) -> Option<Self> {
        let run = fleet.run(id)?;
        let mut placed = Vec::from_iter(placed_bays(run));
        // A drive that has failed must not be among those that there is no room for.
        placed.sort_by_key(|bay| run.drive_failure(*bay).is_none());
        Some(Self {
            summary: Summary { waiting: fleet.waiting(id), ..run.summary() },
            reasons: run.reasons().into_iter().take(MAX_REASONS).map(str::to_owned).collect(),
            bays: placed.iter().take(MAX_CARDS).filter_map(|bay| Bay::of(run, *bay)).collect(),
            bays_left_out: placed.len().saturating_sub(MAX_CARDS),
        })
    }
}

pub(super) fn cards(bays: &[Bay], vitals: &Vitals) -> Markup {
    html! { .cards { @for bay in bays { (card(bay, vitals)) } } }
}

fn card(bay: &Bay, vitals: &Vitals) -> Markup {
    let Bay { run, plan, drive, is_volume, is_leased, failure, ending, outcome } = bay;
    let work = vitals.work_of(drive, *is_volume).filter(|work| *is_leased && work.run == *run);
    html! {
        .card {
            b { @if *is_volume { "a stripe from " } (drive_link(&drive.address(), &drive.address())) }
            header {
                span.faint { a href={ "/runs/" (run) } { "run " (run) } " " (Text(plan)) }
                (frame::simulated(drive.is_simulated()))
            }
            @if let Some(failure) = failure {
                p { (badge("fail")) " " (prose(failure)) }
            } @else if let Some(work) = work {
                @let top = work.rates.iter().copied().fold(0.0, f64::max);
                .rate {
                    span { b { (work.rate().map_or("–".to_owned(), words::figure)) } " MB/s" }
                    @if top > 0.0 { span.faint { "top " (words::figure(top)) } }
                }
                (sparkline(&Vec::from(work.rates), RECENT_SECONDS))
                progress max="1000" value=(work.progress) {}
                .faint { (Text(&work.label)) }
            } @else if *outcome == Some(Outcome::GateFailed) {
                p { (badge("fail")) " a gate failed" }
            } @else if let (Some(outcome), Some(ending)) = (outcome, ending) {
                p { (badge(outcome.verdict())) " " (prose(ending.reason.as_deref().unwrap_or_default())) }
            } @else {
                p.faint { @if *is_leased { "No word from its agent just now." } @else { "It has not started." } }
            }
        }
    }
}

fn open(glance: &Glance, vitals: &Vitals) -> Markup {
    let Glance { summary: run, reasons, bays, bays_left_out } = glance;
    let report = format!("/runs/{}/html", run.id);
    let reasons_left_out = (run.more_reasons as usize + 1).saturating_sub(MAX_REASONS);
    html! {
        h1 { "Run " (run.id) ": " (Text(&run.plan)) " " (badge(frame::standing(run))) }
        p.lead {
            "Submitted " (frame::ago(run.submitted)) @if let Some(who) = &run.submitter { " by " (Text(who)) } ". "
            a href=(report) { "The report so far" }
        }
        @for reason in reasons { p.doubt { b { "Why: " } (prose(reason)) } }
        (frame::more(reasons_left_out, "reason", &report))
        @if let Some(reason) = &run.waiting { p.doubt { b { "Waiting: " } (prose(reason)) } }
        (cards(bays, vitals))
        (frame::more(*bays_left_out, "drive", &report))
        @if !bays.is_empty() {
            p.faint { "Each chart is of a drive's last " (RECENT_SECONDS) " seconds, from 0 to its top rate." }
        }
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
    let seen = look(&services, move |fleet| Glance::of(fleet, id)).await?;
    let title = format!("Run {id}");
    make(move || match seen {
        Some(glance) => Ok(Page::live("Runs", title, open(&glance, &services.vitals))),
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
