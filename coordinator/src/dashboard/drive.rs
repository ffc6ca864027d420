//! One drive, and its trend across runs and firmware.

use std::collections::BTreeSet;

use axum::extract::{Query, State};
use indexmap::{IndexMap, IndexSet};
use maud::html;
use serde::Deserialize;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::health::Health;
use ssdrig_model::units::rough_size;
use ssdrig_proto::{Numbered, time};
use ssdrig_report::chart::{self, Axis, Band, Chart, Curve, Lines, Look, MAX_SERIES, Plot};
use ssdrig_report::html::{Text, badge, figure};
use ssdrig_report::words;
use tonic::Status;

use super::frame::{self, Page, nothing, run_link, table};
use super::{Answer, Lab, hosts, make};
use crate::store::layout::Visit;

const MAX_VISITS: usize = 200;
const MAX_TRENDS: usize = 4;

#[derive(Deserialize)]
pub(super) struct Which {
    #[serde(default)]
    address: String,
}

pub(super) async fn page(State(services): Lab, Query(Which { address }): Query<Which>) -> Answer {
    let hosts = services.owner.ask(|core| core.fleet.hosts()).await?;
    make(move || {
        let mut drives = hosts.iter().flat_map(|host| host.drives.iter().map(move |drive| (host, drive)));
        let (host, drive) = drives.find(|(_, it)| it.address() == address).ok_or(Status::not_found("The lab has no such drive now."))?;
        let (visits, mut methods) = (services.store.visits(drive, MAX_VISITS)?, IndexMap::<_, Vec<_>>::new());
        visits.iter().filter(|it| !it.rates.is_empty()).for_each(|it| methods.entry((&it.plan, it.method)).or_default().insert(0, it));
        let trends = Vec::from_iter(methods.values().filter(|visits| visits.len() > 1).take(MAX_TRENDS).map(|visits| trend(drive, visits)));
        let named = |name: &str, value: &Option<String>| value.as_ref().map(|it| format!("{name} {it}"));
        let facts = [Some(drive.model.clone()), Some(rough_size(drive.capacity_bytes)), named("serial", &drive.serial), named("firmware", &drive.firmware), Some(words::labels(drive))];
        let rows = html! {
            @for visit in &visits {
                tr {
                    td { (run_link(visit.run)) }
                    td { (badge(Outcome::from_number(visit.outcome).map_or("unknown", Outcome::verdict))) }
                    td { (Text(&visit.plan)) }
                    td { (frame::ago(time(visit.submitted_unix_ns))) }
                    td { (Text(visit.firmware.as_deref().unwrap_or_default())) }
                    td { (frame::health(visit.health.clone().map(Health::from).as_ref())) }
                }
            }
        };
        let body = html! {
            h1 { (Text(&address)) (frame::simulated(drive.is_simulated())) }
            p.lead { (Text(Vec::from_iter(facts.into_iter().flatten().filter(|it| !it.is_empty())).join(" · "))) }
            p { (hosts::state(host, drive)) " " (frame::health(services.vitals.health_of(drive).as_ref())) }
            h2 { "Trend" }
            @if trends.is_empty() { (nothing("A trend needs two runs of one plan.")) }
            @for chart in &trends { (figure(chart)) }
            h2 { "Its runs" }
            @if visits.is_empty() { (nothing("None has ended yet.")) } @else { (table(&["run", "verdict", "plan", "submitted", "firmware", "health after"], rows)) }
        };
        Ok(Page::live("Hosts", address.clone(), body))
    })
    .await
}

/// `visits` are of runs that were alike, oldest first.
fn trend(drive: &Drive, visits: &[&Visit]) -> Chart {
    let titles = IndexSet::<_>::from_iter(
        visits.iter().rev().flat_map(|visit| &visit.rates).map(|it| &it.title),
    );
    let curve = |title: &String| {
        let rates = visits
            .iter()
            .map(|visit| visit.rates.iter().find(|it| it.title == *title).map(|it| it.mb_per_s));
        Curve::with_gaps(title, Look::Marked, (0..).map(f64::from).zip(rates))
    };
    let x = Axis::of_names("run", visits.iter().map(|it| it.run.to_string()));
    let (mut lines, mut from) =
        (Lines::new(x, "MB/s", titles.into_iter().take(MAX_SERIES).map(curve).collect()), -0.5);
    for same in visits.chunk_by(|a, b| a.firmware == b.firmware) {
        let to = from + same.len() as f64;
        lines.bands.extend(same[0].firmware.as_ref().map(|it| Band {
            name: format!("firmware {it}"),
            from,
            to,
        }));
        from = to;
    }
    let notes = Vec::from_iter(BTreeSet::from_iter(
        visits.iter().flat_map(|it| &it.notes).map(String::as_str),
    ));
    let caption =
        (!notes.is_empty()).then(|| format!("Notes in some of these runs: {}.", notes.join(", ")));
    Chart {
        title: format!("{}, on {}", visits[0].plan, drive.address()),
        simulated: chart::label([drive]),
        caption: caption.into_iter().collect(),
        plot: Plot::Lines(lines),
    }
}
