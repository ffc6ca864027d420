//! The page that compares the runs that were ticked in a list, as `ssdrig compare` does.

use std::collections::{BTreeMap, BTreeSet};

use axum::Extension;
use axum::extract::Query;
use axum::response::IntoResponse;
use maud::{Markup, html};
use ssdrig_model::metric::MetricKind;
use ssdrig_model::text::Complaint;
use ssdrig_report::Format;
use ssdrig_report::compare::with_comparison;
use ssdrig_report::html::article;
use ssdrig_report::lineup::{DriveSelector, Scope, assign_looks};

use super::handler::{HttpResult, SignedIn};
use super::layout::{HtmlPage, Tab};
use super::looks_form::{read_wishes, render_looks_form};
use super::report_threads::ReportThread;
use super::run::load_run;
use crate::error::Error;
use crate::service::Timelines;

const MAX_RUNS: usize = 50;

/// The query string has a `run` for each `RUN` or `RUN:DRIVE`, and may have a `metric`.
pub(super) async fn page(
    Extension(visitor): SignedIn,
    Query(query): Query<Vec<(String, String)>>,
) -> HttpResult {
    let selectors = read_selectors(&query)?;
    let scope = read_scope(&query)?;
    let ids =
        Vec::from_iter(BTreeSet::from_iter(selectors.iter().filter_map(|selector| selector.run)));

    let thread = ReportThread::reserve(&visitor, &ids, Format::Html).await?;
    let response = thread.spawn(move || {
        let mut runs = BTreeMap::new();
        for id in ids {
            runs.insert(id, load_run(&visitor, id, Timelines::Keep)?);
        }
        assign_looks(runs.values_mut(), &selectors, &read_wishes(&query))?;
        let report = with_comparison(&runs, &selectors, &scope, |it| Ok::<_, Error>(article(it)))?;

        let fields = render_own_fields(&selectors, &scope);
        let content = html! {
            .toolbar { .controls { (render_looks_form(runs.values(), &query, fields)) } }
            article { (report) }
        };
        Ok(HtmlPage::unchanging(Tab::Runs, "Comparison", content).into_response())
    });
    Ok(response.await?)
}

fn values<'a>(query: &'a [(String, String)], key: &'a str) -> impl Iterator<Item = &'a str> {
    query
        .iter()
        .filter(move |(known, value)| known == key && !value.is_empty())
        .map(|(_, it)| &**it)
}

/// Returns the ticked runs with the oldest first, so that each later run is set against it.
fn read_selectors(query: &[(String, String)]) -> Result<Vec<DriveSelector>, Error> {
    let mut selectors: Vec<DriveSelector> = values(query, "run").map(DriveSelector::from).collect();
    if let Some(selector) = selectors.iter().find(|selector| selector.run.is_none()) {
        return Err(Error::Invalid(format!("`{selector}` is not the number of a run.")));
    }
    if !(1..=MAX_RUNS).contains(&selectors.len()) {
        return Err(Error::Invalid(format!(
            "Tick from 2 to {MAX_RUNS} runs to compare, or one run of several drives."
        )));
    }
    selectors.sort_by_key(|selector| selector.run);
    Ok(selectors)
}

fn read_scope(query: &[(String, String)]) -> Result<Scope, Error> {
    let mut scope = Scope::default();
    if let Some(name) = values(query, "metric").next() {
        let found = MetricKind::NAMES.into_iter().find(|(known, _)| *known == name);
        let unknown =
            || Complaint::unknown("metric", name, MetricKind::NAMES.map(|(name, _)| name));
        scope.metrics.push(found.ok_or_else(unknown)?.1.into());
    }
    Ok(scope)
}

fn render_own_fields(selectors: &[DriveSelector], scope: &Scope) -> Markup {
    html! {
        @for selector in selectors { input type="hidden" name="run" value=(selector); }
        label {
            "The figure to compare"
            select name="metric" {
                option value="" { "whatever suits each test" }
                @for (name, kind) in MetricKind::NAMES {
                    option selected[scope.metrics.contains(&kind.into())] { (name) }
                }
            }
        }
    }
}
