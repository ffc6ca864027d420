//! A host's page: whether it takes work and why not, its drives, and its unfinished runs.

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;
use ssdrig_model::run::{Run, RunSummary};
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_report::display;
use ssdrig_report::html::{Text, prose};

use super::controls;
use super::drive_rows::{COLUMN_TITLES, DriveRows, render_host_badges};
use super::handler::{HttpResult, SignedIn, Visitor, render_page};
use super::layout::{HtmlPage, Tab};
use super::runs_table::runs_table;
use super::widgets::{empty_notice, exact_time, more_link, table, url_with_query};
use crate::error::Error;
use crate::fleet::{Blocker, Fleet, Host};

const MAX_RUNS: usize = 50;

/// The query string of a host's page.
#[derive(Deserialize)]
pub(super) struct HostQuery {
    #[serde(default)]
    name: String,
}

pub(super) async fn page(
    Extension(visitor): SignedIn,
    Query(query): Query<HostQuery>,
) -> HttpResult {
    render_page(move || {
        let content = render_content(&visitor, &query.name)?;
        Ok(HtmlPage::refreshed(Tab::Hosts, query.name, content))
    })
    .await
}

fn render_content(visitor: &Visitor, name: &str) -> Result<Markup, Error> {
    let fleet = visitor.fleet()?;
    let record = fleet.find_host(name)?;
    let host = visitor.host(&fleet, name)?;
    let drive_rows = DriveRows::new(&fleet, visitor.live_stats()?);
    let rows = html! {
        @for drive in &host.drives {
            (drive_rows.drive_row(&host, drive, controls::of_drive(visitor, &host, drive)))
        }
    };
    let (runs, run_count) = open_runs_on(&fleet, name);

    Ok(html! {
        header.title {
            h1 { (Text(name)) " " (render_host_badges(&host)) }
            .controls { (controls::drain(visitor, name, host.drained)) }
        }
        p.lead {
            "ssdrig " (Text(&host.version))
            @if let Some(drive) = host.drives.iter().find(|drive| !drive.is_simulated())
                && let Some(machine) = &drive.machine { " on " (Text(machine)) }
            " · " (counted(host.drives.len(), "drive")) " · "
            a href=(url_with_query("/runs", [("host", name)])) { "Its history" }
        }
        (render_absence(visitor, &host, record)?)

        h2 { "Drives" }
        @if host.drives.is_empty() {
            (empty_notice("This host offers no drives. `ssdrig enroll` on that machine adds one."))
        } @else {
            (table(&COLUMN_TITLES, rows))
        }
        h2 { "Running and waiting" }
        @if runs.is_empty() {
            (empty_notice("No unfinished run has a drive here."))
        } @else {
            (runs_table(&runs))
        }
        (more_link(run_count - runs.len(), "run", &url_with_query("/runs", [("host", name)])))
    })
}

/// Says since when the host has been offline or drained, and what to do about it.
fn render_absence(visitor: &Visitor, host: &HostStatus, record: &Host) -> Result<Markup, Error> {
    let coordinator_started = visitor.coordinator_started()?;
    Ok(html! {
        @if !host.online {
            p.doubt.bad {
                @if let Some(since) = record.offline_since {
                    b { "Offline since " } (exact_time(since)) ". "
                } @else {
                    b { "Offline " } "since before the coordinator started, at "
                    (exact_time(coordinator_started)) ". "
                }
                "Its runs keep their drives until it is back. "
                (prose(&format!("If it is gone for good, `ssdrig abandon {}` ends them.", host.name)))
            }
        }
        @if host.drained {
            p.doubt {
                b { "Drained" }
                @if let Some((who, when)) = &record.drained_by {
                    " by " b { (Text(who)) } " at " (exact_time(*when))
                }
                ". Its runs finish, and no new one starts."
            }
        }
        @if let Some(skew_s) = host.clock_skew_s {
            p.doubt { (display::as_sentence(&display::clock_skew(skew_s))) }
        }
    })
}

/// Returns the first few of the unfinished runs that have drives on a host or wait for it, and how
/// many there are.
fn open_runs_on(fleet: &Fleet, name: &str) -> (Vec<RunSummary>, usize) {
    let waits_for_host = |run: &Run| match fleet.blocker(run.header.id) {
        Some(
            Blocker::Drain { host }
            | Blocker::OfflineHost { host }
            | Blocker::Reservation { host, .. },
        ) => host == name,
        _ => false,
    };
    let runs = fleet
        .open_runs()
        .filter(|run| run.drives().any(|it| it.host == name) || waits_for_host(run));
    let runs = Vec::from_iter(runs);
    (runs.iter().take(MAX_RUNS).map(|run| fleet.summary_of(run)).collect(), runs.len())
}
