//! The lab's machines and their bays.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use ssdrig_model::drive::Drive;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;
use ssdrig_model::units::rough_size;
use ssdrig_report::html::{Text, badge, prose};
use ssdrig_report::words;

use super::frame::{self, Page, drive_link, nothing, run_link, table, with_query};
use super::{Answer, Lab, look, make};
use crate::fleet::Fleet;
use crate::vitals::Vitals;

const HOSTS_PER_PAGE: usize = 25;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Search {
    find: String,
    skip: usize,
}

pub(super) async fn page(State(services): Lab, Query(search): Query<Search>) -> Answer {
    let hosts = look(&services, Fleet::hosts).await?;
    make(move || Ok(Page::live("Hosts", "Hosts", body(hosts, &search, &services.vitals)))).await
}

fn body(mut hosts: Vec<HostStatus>, search: &Search, vitals: &Vitals) -> Markup {
    let why_none = if hosts.is_empty() { frame::NO_HOSTS } else { "Nothing matches." };
    let wanted = Vec::from_iter(search.find.split_whitespace().map(str::to_lowercase));
    hosts.retain_mut(|host| wanted.is_empty() || narrow(host, &wanted));
    hosts.sort_by_key(|host| (host.online, !host.drives.iter().any(Drive::is_out)));
    let link = |skip| with_query("/hosts", Search { skip, ..search.clone() });
    let next = search.skip.saturating_add(HOSTS_PER_PAGE);
    let rows =
        html! { @for host in hosts.iter().take(next).skip(search.skip) { (rows(host, vitals)) } };
    html! {
        h1 { "Hosts" }
        form {
            input type="search" name="find" value=(search.find) aria-label="Find"
                placeholder="host, model, serial, label or state";
            button { "Find" }
        }
        @if hosts.is_empty() {
            (nothing(why_none))
        } @else {
            (table(&["drive", "state", "health, as of its last run", "model", "size", "labels"], rows))
            p.pages {
                span.faint { (counted(hosts.len(), "host")) }
                @if search.skip > 0 { a href=(link(search.skip.saturating_sub(HOSTS_PER_PAGE))) { "Previous" } }
                @if next < hosts.len() { a href=(link(next)) { "Next" } }
            }
        }
    }
}

/// Leaves the drives that have all of the `wanted` words, and says whether there is anything to show.
fn narrow(host: &mut HostStatus, wanted: &[String]) -> bool {
    let has_all = |text: &str| wanted.iter().all(|word| text.to_lowercase().contains(word));
    let text = |it: &Drive| {
        let [serial, firmware] =
            [&it.serial, &it.firmware].map(|it| it.as_deref().unwrap_or_default());
        words::joined([
            &it.address(),
            &it.model,
            serial,
            firmware,
            &words::labels(it),
            host.state_of(it),
        ])
    };
    host.drives = host.drives.iter().filter(|it| has_all(&text(it))).cloned().collect();
    !host.drives.is_empty() || has_all(&host.name)
}

fn rows(host: &HostStatus, vitals: &Vitals) -> Markup {
    html! {
        tr.host { th colspan="6" {
            (Text(&host.name)) " " (badge(if host.online { "online" } else { "offline" }))
            @if host.drained { " " (badge("drained")) }
            span.faint { " ssdrig " (Text(&host.version)) @if host.drives.is_empty() { ", with no drives" } }
        } }
        @for drive in &host.drives {
            tr {
                td { (drive_link(&drive.address(), &drive.name)) (frame::simulated(drive.is_simulated())) }
                td.long[drive.outage.is_some()] { (state(host, drive)) }
                td { (frame::health(vitals.health_of(drive).as_ref())) }
                td { (Text(&drive.model)) }
                td { (rough_size(drive.capacity_bytes)) }
                td { (Text(words::labels(drive))) }
            }
        }
    }
}

pub(super) fn state(host: &HostStatus, drive: &Drive) -> Markup {
    html! {
        (badge(host.state_of(drive)))
        @if let Some(run) = host.leases.get(&drive.name) { " run " (run_link(run)) }
        @if let Some(owner) = host.reservations.get(&drive.name) { " for " (Text(owner)) }
        @if let Some(outage) = &drive.outage { " " (prose(&outage.reason)) }
    }
}
