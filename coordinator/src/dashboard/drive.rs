//! A drive's page, which shows the drive's state, its trends (charts of its throughput across
//! runs), and its latest runs.

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::health::Health;
use ssdrig_model::session::HostStatus;
use ssdrig_model::units::rough_size;
use ssdrig_proto::{WireEnum, time_from_unix_ns};
use ssdrig_report::chart::left_out_sentence;
use ssdrig_report::display;
use ssdrig_report::html::{Text, chart_figure, prose};
use ssdrig_report::status::Badge;

use super::badges::{UNKNOWN_VERDICT, drive_health};
use super::handler::{HttpResult, SignedIn, render_page};
use super::hosts::render_drive_state;
use super::layout::{HtmlPage, Tab};
use super::trend::{group_comparable_runs, trend_chart};
use super::widgets::{empty_notice, run_link, simulated_tag, table, time_ago};
use crate::error::Error;
use crate::service::{DriveHistory, Viewer};
use crate::store::layout::HistoryEntry;

const MAX_RUNS: usize = 200;
const MAX_TRENDS: usize = 4;

const COLUMN_TITLES: [&str; 6] =
    ["run", "verdict", "plan", "submitted", "firmware", "health after"];

/// The query string of a drive's page.
#[derive(Deserialize)]
pub(super) struct DriveQuery {
    /// The drive's address, such as `rig1/bay1`.
    #[serde(default)]
    address: String,
}

pub(super) async fn page(
    Extension(viewer): SignedIn,
    Query(query): Query<DriveQuery>,
) -> HttpResult {
    render_page(move || {
        let hosts = viewer.hosts(&*viewer.fleet()?)?;
        let Some((host, drive)) = find_drive(&hosts, &query.address) else {
            return Err(Error::NotFound("The lab has no such drive now.".into()));
        };
        let content = render_content(&viewer, host, drive)?;
        Ok(HtmlPage::refreshed(Tab::Hosts, query.address, content))
    })
    .await
}

fn find_drive<'a>(hosts: &'a [HostStatus], address: &str) -> Option<(&'a HostStatus, &'a Drive)> {
    for host in hosts {
        if let Some(drive) = host.drives.iter().find(|drive| drive.address() == address) {
            return Some((host, drive));
        }
    }
    None
}

fn render_content(viewer: &Viewer, host: &HostStatus, drive: &Drive) -> Result<Markup, Error> {
    let DriveHistory { latest: records, total_runs } = viewer.drive_history(drive, MAX_RUNS)?;
    let advice = "`ssdrig runs` lists the older ones.";
    let runs_left_out = left_out_sentence(records.len(), total_runs, "runs of this drive", advice);
    let health = viewer.live_stats()?.health_of(drive);
    Ok(html! {
        h1 { (Text(drive.address())) (simulated_tag(drive.is_simulated())) }
        p.lead { (Text(describe(drive))) }
        p { (render_drive_state(host, drive)) " " (drive_health(health.as_ref())) }

        h2 { "Trend" }
        (render_trends(drive, &records, runs_left_out.clone()))

        h2 { "Its runs" }
        @if records.is_empty() {
            (empty_notice("No run on this drive has ended yet."))
        } @else {
            (table(&COLUMN_TITLES, html! { @for record in &records { (render_run_row(record)) } }))
            @if let Some(sentence) = &runs_left_out { p.faint { (prose(sentence)) } }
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

/// Renders the first few trends in `records`. If the drive has older runs than `records` covers,
/// `runs_left_out` is a sentence about them for each chart's caption.
fn render_trends(drive: &Drive, records: &[HistoryEntry], runs_left_out: Option<String>) -> Markup {
    let groups = group_comparable_runs(records);
    if groups.is_empty() {
        return empty_notice("A trend needs two runs of one plan that both gave figures.");
    }

    let advice = "`ssdrig compare RUN RUN` shows how any of the runs below differ.";
    html! {
        @for group in groups.iter().take(MAX_TRENDS) {
            (chart_figure(&trend_chart(drive, group).with_caption(runs_left_out.clone())))
        }
        @if let Some(sentence) = left_out_sentence(MAX_TRENDS, groups.len(), "trends", advice) {
            p.faint { (prose(&sentence)) }
        }
    }
}

fn render_run_row(record: &HistoryEntry) -> Markup {
    let verdict = match Outcome::from_number(record.outcome) {
        Ok(outcome) => Badge::verdict(outcome),
        Err(_) => UNKNOWN_VERDICT,
    };
    let health = record.health.clone().map(Health::from);
    html! {
        tr {
            td { (run_link(record.run)) }
            td { (verdict) }
            td { (Text(&record.plan)) }
            td { (time_ago(time_from_unix_ns(record.submitted_unix_ns))) }
            td { (Text(record.firmware.as_deref().unwrap_or_default())) }
            td { (drive_health(health.as_ref())) }
        }
    }
}
