//! A run: its bays at work while it is open, and then its report.

use axum::Extension;
use axum::extract::Path;
use axum::response::IntoResponse;
use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_model::event::{Ending, Outcome};
use ssdrig_model::ids::RunId;
use ssdrig_model::results::Results;
use ssdrig_model::run::{Run, Summary};
use ssdrig_report::html::{Text, article, badge, prose, sparkline};
use ssdrig_report::{Format, Subject, words};

use super::frame::{self, Page, drive_link};
use super::reporters::Turn;
use super::{Answer, SignedIn, make};
use crate::Error;
use crate::fleet::Fleet;
use crate::service::{Viewer, blocking};
use crate::vitals::{RECENT_SECONDS, Vitals};

const MAX_CARDS: usize = 96;
const MAX_REASONS: usize = 8;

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

pub(super) fn parse(id: &str) -> Result<RunId, Error> {
    id.parse().map_err(|_| Error::NotFound("There is no such run.".into()))
}

pub(super) fn read(viewer: &Viewer, id: RunId, with_timelines: bool) -> Result<Run, Error> {
    viewer.run(id, with_timelines).map_err(|error| match error {
        Error::NotFound(_) => {
            Error::NotFound(format!("There is no run {id}. It may have been pruned."))
        }
        error => error,
    })
}

fn ended(viewer: &Viewer, id: RunId) -> Result<Markup, Error> {
    let run = read(viewer, id, true)?;
    let results = Results::of(&run);
    Ok(html! {
        p.formats {
            "Save as"
            @for (_, name, extension) in Format::ALL {
                " " a href={ "/runs/" (id) "/" (name) } download={ "run-" (id) "." (extension) } { (name) }
            }
        }
        (article(&results.document(), &results.charts()))
    })
}

pub(super) async fn page(Extension(viewer): SignedIn, Path(id): Path<String>) -> Answer {
    let (id, looker) = (parse(&id)?, viewer.clone());
    let title = format!("Run {id}");
    match blocking(move || Ok(Glance::of(&*looker.fleet()?, id))).await? {
        Some(glance) => {
            make(move || Ok(Page::live("Runs", title, open(&glance, viewer.vitals()?)))).await
        }
        None => {
            let turn = Turn::wait_for(&viewer, id, Format::Html).await?;
            let page = move || {
                let page =
                    Page { is_live: false, ..Page::live("Runs", title, ended(&viewer, id)?) };
                Ok(page.into_response())
            };
            Ok(turn.run(page).await?)
        }
    }
}
