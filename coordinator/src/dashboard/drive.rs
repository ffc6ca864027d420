//! One drive, and its trend across runs and firmware.

use std::collections::BTreeSet;

use axum::Extension;
use axum::extract::Query;
use indexmap::{IndexMap, IndexSet};
use maud::{Markup, html};
use serde::Deserialize;
use ssdrig_model::drive::Drive;
use ssdrig_model::event::Outcome;
use ssdrig_model::health::Health;
use ssdrig_model::session::HostStatus;
use ssdrig_model::units::rough_size;
use ssdrig_proto::{Numbered, time};
use ssdrig_report::chart::{
    self, Axis, Band, Chart, Curve, Lines, Look, MAX_SERIES, Plot, left_out,
};
use ssdrig_report::html::{Text, badge, figure, prose};
use ssdrig_report::words;

use super::frame::{self, Page, nothing, run_link, table};
use super::{Answer, SignedIn, hosts, make};
use crate::Error;
use crate::service::Viewer;
use crate::store::history::MAX_RATES;
use crate::store::layout::Visit;

const MAX_VISITS: usize = 200;
const MAX_TRENDS: usize = 4;

#[derive(Deserialize)]
pub(super) struct Which {
    #[serde(default)]
    address: String,
}

pub(super) async fn page(
    Extension(viewer): SignedIn,
    Query(Which { address }): Query<Which>,
) -> Answer {
    make(move || {
        let hosts = viewer.hosts(&*viewer.fleet()?)?;
        let mut drives = hosts.iter().flat_map(|host| host.drives.iter().map(move |it| (host, it)));
        let found = drives.find(|(_, it)| it.address() == address);
        let (host, drive) =
            found.ok_or(Error::NotFound("The lab has no such drive now.".into()))?;
        Ok(Page::live("Hosts", address, body(host, drive, &viewer)?))
    })
    .await
}

fn body(host: &HostStatus, drive: &Drive, viewer: &Viewer) -> Result<Markup, Error> {
    let (visits, all_visits) = viewer.visits(drive, MAX_VISITS)?;
    let mut methods = IndexMap::<_, Vec<_>>::new();
    for visit in &visits {
        methods.entry((&visit.plan, visit.method)).or_default().insert(0, visit);
    }
    methods.retain(|_, visits| visits.iter().filter(|it| !it.rates.is_empty()).count() > 1);
    let runs_left_out = left_out(
        visits.len(),
        all_visits,
        "runs of this drive",
        "`ssdrig runs` lists the older ones.",
    );
    let trends_left_out = left_out(
        MAX_TRENDS,
        methods.len(),
        "trends",
        "`ssdrig compare RUN RUN` shows how any of the runs below differ.",
    );
    let columns = ["run", "verdict", "plan", "submitted", "firmware", "health after"];
    Ok(html! {
        h1 { (Text(drive.address())) (frame::simulated(drive.is_simulated())) }
        p.lead { (Text(facts(drive))) }
        p { (hosts::state(host, drive)) " " (frame::health(viewer.vitals()?.health_of(drive).as_ref())) }
        h2 { "Trend" }
        @if methods.is_empty() { (nothing("A trend needs two runs of one plan that both gave figures.")) }
        @for visits in methods.values().take(MAX_TRENDS) { (figure(&trend(drive, visits).saying(runs_left_out.clone()))) }
        @if let Some(sentence) = &trends_left_out { p.faint { (prose(sentence)) } }
        h2 { "Its runs" }
        @if visits.is_empty() {
            (nothing("None has ended yet."))
        } @else {
            (table(&columns, html! { @for visit in &visits { (row(visit)) } }))
            @if let Some(sentence) = &runs_left_out { p.faint { (prose(sentence)) } }
        }
    })
}

fn facts(drive: &Drive) -> String {
    let mut facts = vec![drive.model.clone(), rough_size(drive.capacity_bytes)];
    facts.extend(drive.serial.iter().map(|it| format!("serial {it}")));
    facts.extend(drive.firmware.iter().map(|it| format!("firmware {it}")));
    facts.extend((!drive.labels.is_empty()).then(|| words::labels(drive)));
    facts.join(" · ")
}

fn row(visit: &Visit) -> Markup {
    html! {
        tr {
            td { (run_link(visit.run)) }
            td { (badge(Outcome::from_number(visit.outcome).map_or("unknown", Outcome::verdict))) }
            td { (Text(&visit.plan)) }
            td { (frame::ago(time(visit.submitted_unix_ns))) }
            td { (Text(visit.firmware.as_deref().unwrap_or_default())) }
            td { (frame::health(visit.health.clone().map(Health::from).as_ref())) }
        }
    }
}

/// `visits` are of runs that were alike, oldest first.
fn trend(drive: &Drive, all: &[&Visit]) -> Chart {
    let visits = Vec::from_iter(all.iter().filter(|visit| !visit.rates.is_empty()));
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
    let shown = titles.len().min(MAX_SERIES);
    let steps_left_out = match visits.iter().filter_map(|visit| visit.steps).max() {
        Some(steps) => left_out(shown, steps as usize, "steps", "Each run's report has them all."),
        None => {
            Some(format!("At most {MAX_RATES} steps are shown. Each run's report has them all."))
        }
    };
    let why = "They gave no figure that can be trusted, and their reports say why.";
    let runs_left_out = left_out(visits.len(), all.len(), "runs of this plan", why);
    let mut lines = Lines::new(x, "MB/s", titles.into_iter().take(MAX_SERIES).map(curve).collect());
    let mut from = -0.5;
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
        caption: [caption, steps_left_out, runs_left_out].into_iter().flatten().collect(),
        plot: Plot::Lines(lines),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::layout::StepRate;

    #[test]
    fn a_trend_has_a_band_for_each_firmware() {
        let visits = [(3, "1.0"), (5, "1.0"), (9, "2.0")].map(|(run, firmware)| Visit {
            run,
            firmware: Some(firmware.into()),
            rates: vec![StepRate { title: "w".into(), mb_per_s: 1.0 }],
            ..Visit::default()
        });
        let Plot::Lines(lines) =
            trend(&ssdrig_model::fixtures::drive("a"), &visits.each_ref()).plot
        else {
            panic!()
        };
        assert_eq!(
            Vec::from_iter(lines.bands.iter().map(|it| (it.name.as_str(), it.to))),
            [("firmware 1.0", 1.5), ("firmware 2.0", 2.5)]
        );
    }
}
