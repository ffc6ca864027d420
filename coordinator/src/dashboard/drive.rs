//! A drive's page, which shows the drive's state, its figures by run, its trends and its latest
//! runs. The page lasts as long as the drive's runs do, even if the drive or its host has left the
//! lab.

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;
use ssdrig_model::drive::Drive;
use ssdrig_model::health::Health;
use ssdrig_model::ids::RunId;
use ssdrig_model::session::HostStatus;
use ssdrig_model::units::rough_size;
use ssdrig_proto::time_from_unix_ns;
use ssdrig_report::chart::left_out_sentence;
use ssdrig_report::display;
use ssdrig_report::html::{Text, chart_figure, prose};

use super::badges::{DRIVE_FAILED, GONE, drive_health, history_badge};
use super::drive_figures::render_figures;
use super::drive_rows::render_drive_state;
use super::handler::{HttpResult, SignedIn, Visitor, render_page};
use super::layout::{HtmlPage, Tab};
use super::widgets::{
    drive_tags, empty_notice, host_link, run_link, table, time_ago, url_with_query,
};
use super::{controls, trend};
use crate::error::Error;
use crate::service::DriveHistory;
use crate::store::layout::HistoryEntry;

const MAX_RUNS: usize = 200;

const COLUMN_TITLES: [&str; 7] =
    ["", "run", "verdict", "plan", "submitted", "firmware", "health after"];

/// The query string of a drive's page.
#[derive(Deserialize)]
pub(super) struct DriveQuery {
    /// The drive's address, such as `rig1/bay1`.
    #[serde(default)]
    address: String,
    /// If this is set, the page is about the drive that was at the address in this run.
    run: Option<u64>,
}

pub(super) async fn page(
    Extension(visitor): SignedIn,
    Query(query): Query<DriveQuery>,
) -> HttpResult {
    render_page(move || {
        let fleet = visitor.fleet()?;
        let at_address = query.address.split_once('/').and_then(|(host, name)| {
            fleet.find_host(host).ok()?.drives.iter().find(|drive| drive.name == name)
        });
        let drive = match at_address {
            Some(drive) if query.run.is_none() => drive.clone(),
            _ => visitor.former_drive(&query.address, query.run.map(RunId))?,
        };

        // A real drive may have moved to another slot since.
        let key = drive.history_key();
        let is_same =
            |other: &&Drive| other.identity == drive.identity && other.history_key() == key;
        let now = at_address.filter(is_same).or_else(|| fleet.all_drives().find(is_same));
        let host = now.map(|now| visitor.host(&fleet, &now.host)).transpose()?;
        let content = render_content(&visitor, host.as_ref(), now.unwrap_or(&drive))?;
        let mut page = HtmlPage::refreshed(Tab::Hosts, query.address, content);
        page.is_refreshed = host.is_some();
        Ok(page)
    })
    .await
}

/// `host` is `None` if the lab no longer has the drive.
fn render_content(
    visitor: &Visitor,
    host: Option<&HostStatus>,
    drive: &Drive,
) -> Result<Markup, Error> {
    let DriveHistory { latest: records, total_runs } = visitor.drive_history(drive, MAX_RUNS)?;
    let advice = "`ssdrig runs` lists the older ones.";
    let runs_left_out = left_out_sentence(records.len(), total_runs, "runs of this drive", advice);
    // The host's own description shows a hold that the drive got on another host.
    let drive =
        host.and_then(|host| host.drives.iter().find(|it| it.name == drive.name)).unwrap_or(drive);
    let new_run_url = url_with_query("/submit", [("on", format!("drive={}", drive.address()))]);

    Ok(html! {
        header.title {
            h1 { (Text(drive.address())) (drive_tags(drive)) }
            @if let Some(host) = host {
                .controls {
                    @if visitor.may_submit() { a.button href=(new_run_url) { "New run…" } }
                    (controls::of_drive(visitor, host, drive))
                }
            }
        }
        p.lead { (Text(describe(drive))) @if host.is_some() { " · on " (host_link(&drive.host)) } }
        p {
            @if let Some(host) = host {
                @let live_stats = visitor.live_stats()?;
                (render_drive_state(host, drive))
                span.faint { " · health: " } (drive_health(live_stats.health_of(drive).as_ref()))
                @if let Some(run) = live_stats.last_failed_run(drive) {
                    " " (DRIVE_FAILED) " in its last run, " (run_link(run))
                }
            } @else {
                (GONE) " No host offers this drive now. This is where it last was, and what it did."
            }
        }

        @if records.is_empty() {
            (empty_notice("No run on this drive has ended yet."))
        } @else {
            #figures { (render_figures(drive, &records, runs_left_out.as_ref())) }
            #wear {
                @let charts = trend::wear_charts(drive, &records);
                @if !charts.is_empty() { h2 { "Through all its runs" } }
                @for chart in charts {
                    (chart_figure(&chart.with_caption(runs_left_out.clone())))
                }
            }
            #runs {
                h2 { "Its runs" }
                (table(&COLUMN_TITLES, html! { @for record in &records { (render_run_row(record)) } }))
                (controls::compare_form())
                @if let Some(sentence) = &runs_left_out { p.faint { (prose(sentence)) } }
            }
        }
    })
}

/// Returns one line with a drive's model, size, serial number, firmware and labels.
fn describe(drive: &Drive) -> String {
    let mut facts = vec![drive.model.clone(), rough_size(drive.capacity_bytes)];
    if let Some(serial) = &drive.serial {
        facts.push(format!("serial {serial}"));
    }
    if let Some(firmware) = &drive.firmware {
        facts.push(format!("firmware {firmware}"));
    }
    if !drive.labels.is_empty() {
        facts.push(display::label_list(drive));
    }
    facts.join(" · ")
}

fn render_run_row(record: &HistoryEntry) -> Markup {
    let health = record.health.clone().map(Health::from);
    html! {
        tr id={ "run-" (record.run) } {
            td { (controls::tick_box(RunId(record.run), record.address.as_deref())) }
            td { (run_link(record.run)) }
            td { (history_badge(record)) }
            td { (Text(&record.plan)) }
            td { (time_ago(time_from_unix_ns(record.submitted_unix_ns))) }
            td { (Text(record.firmware.as_deref().unwrap_or_default())) }
            td { (drive_health(health.as_ref())) }
        }
    }
}
