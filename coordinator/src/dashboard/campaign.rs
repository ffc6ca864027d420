//! A campaign's own page: its plans and gates, a grid of its drives' verdicts on each night, and
//! one night's gated figures. A *night* is one scheduled execution of a campaign.

use axum::Extension;
use axum::extract::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;
use ssdrig_model::event::Outcome;
use ssdrig_model::night::Night;
use ssdrig_model::plan::{Figure, Gate, PlanSource};
use ssdrig_proto::convert_all;
use ssdrig_report::campaign;
use ssdrig_report::display::{self, local_date, local_time};
use ssdrig_report::html::{Text, prose};
use ssdrig_report::status::Badge;

use super::badges::colour_class;
use super::campaigns::{render_next_night, render_verdict};
use super::handler::{HttpResult, SignedIn, Visitor, render_page};
use super::layout::{HtmlPage, Tab};
use super::widgets::{drive_link, empty_notice, run_link, simulated_tag, table, url_with_query};
use super::{controls, gated_figures};
use crate::error::Error;

const NIGHTS_PER_PAGE: usize = 14;
const MAX_DRIVES_IN_GRID: usize = 200;

/// The query string of a campaign's page.
#[derive(Deserialize)]
pub(super) struct CampaignQuery {
    /// The page has only nights with lower numbers than this.
    before: Option<u64>,
    /// The night whose gated figures are shown, in place of the page's newest.
    night: Option<u64>,
}

pub(super) async fn page(
    Extension(visitor): SignedIn,
    Path(name): Path<String>,
    Query(query): Query<CampaignQuery>,
) -> HttpResult {
    render_page(move || {
        let before = query.before.unwrap_or(u64::MAX);
        let nights: Vec<Night> = convert_all(visitor.nights(&name, before, NIGHTS_PER_PAGE)?)?;
        let detailed = match query.night {
            Some(number) => {
                let found = visitor.nights(&name, number.saturating_add(1), 1)?.pop();
                let night = found.filter(|night| night.number == number);
                let missing = || Error::NotFound(format!("This campaign has no night {number}."));
                Some(Night::try_from(night.ok_or_else(missing)?)?)
            }
            None => nights.first().cloned(),
        };

        let figures = detailed.map(|night| gated_figures::render(&visitor, &night)).transpose()?;
        let content = html! {
            (render_heading(&visitor, &name, &nights)?)
            @if nights.is_empty() && query.before.is_none() {
                (empty_notice("This campaign has had no night yet."))
            } @else if !nights.is_empty() {
                (render_grid(&nights))
            }
            @if let Some(figures) = figures { (figures) }
            @if !nights.is_empty() { h2 { "Nights" } (render_nights_table(&nights, query.before)) }
            (render_page_links(&name, &nights, query.before))
            (render_plans(&visitor, &name)?)
        };
        Ok(HtmlPage::refreshed(Tab::Campaigns, name, content))
    })
    .await
}

fn render_heading(visitor: &Visitor, name: &str, nights: &[Night]) -> Result<Markup, Error> {
    let status = visitor.campaign(name)?;
    let is_simulated = nights.iter().any(|night| night.simulated);
    Ok(html! {
        header.title {
            h1 { "Campaign " (Text(name)) (simulated_tag(is_simulated)) }
            @if let Some(status) = &status {
                .controls { (controls::of_campaign(visitor, name, status.paused)) }
            }
        }
        p.lead {
            @if let Some(status) = &status {
                code { (Text(&status.schedule)) } " in " (Text(&status.time_zone))
                ". Next: " (render_next_night(status))
            } @else {
                "This campaign was removed."
            }
        }
    })
}

fn render_page_links(name: &str, nights: &[Night], before: Option<u64>) -> Markup {
    html! {
        p.pages {
            @if before.is_some() { a href={ "/campaigns/" (name) } { "Newest nights" } }
            @if let Some(oldest) = nights.last().filter(|oldest| oldest.number > 1) {
                a href={ "/campaigns/" (name) "?before=" (oldest.number) } { "Older nights" }
                span.faint { "Earlier nights left out: " (oldest.number - 1) "." }
            }
        }
    }
}

/// Renders what the campaign runs now. Earlier nights may have run something else.
fn render_plans(visitor: &Visitor, name: &str) -> Result<Markup, Error> {
    let Some((selector, sources)) = visitor.campaign_plans(name)? else { return Ok(html! {}) };
    let rows = html! { @for source in &sources { (render_plan_row(source)) } };
    Ok(html! {
        h2 { "Plans and gates" }
        p.lead { "Each night runs these on every drive with " code { (Text(selector.to_string())) } "." }
        (table(&["plan", "changes", "gates"], rows))
    })
}

fn render_plan_row(source: &PlanSource) -> Markup {
    let plan = ssdrig_plan_compiler::compile(source);
    // A campaign's own gates are passed on as a change too, and have a column to themselves.
    let changes = source.sets.iter().filter(|set| !set.starts_with("plan.gate"));
    html! {
        tr {
            td.long {
                b { (Text(plan.as_ref().map_or(&source.file, |plan| &plan.name))) }
                @if let Ok(plan) = &plan && let Some(description) = &plan.description {
                    div.faint { (Text(description)) }
                }
            }
            td.wraps {
                @for set in changes { div { code { (Text(set)) } } }
                @if source.shorten > 1 { div { "shortened by " (source.shorten) } }
            }
            td.long {
                @match &plan {
                    Ok(plan) if plan.gates.is_empty() => span.faint {
                        "None. A drive passes if it gets through the plan."
                    },
                    Ok(plan) => @for gate in &plan.gates { div { (render_gate(gate)) } },
                    Err(error) => pre { (display::printable_lines(&error.to_string())) },
                }
            }
        }
    }
}

fn render_gate(gate: &Gate) -> Markup {
    let mut limits = Vec::new();
    limits.extend(gate.at_least.map(|Figure(limit)| format!("at least {limit}")));
    limits.extend(gate.at_most.map(|Figure(limit)| format!("at most {limit}")));
    if let Some((name, Figure(tolerance))) = &gate.baseline {
        let percent = (tolerance * 1e4).round() / 100.0;
        limits.push(format!("no more than {percent}% worse than the baseline {name}"));
    }
    html! {
        code { (Text(display::join_non_empty([&gate.step, &gate.at.to_string()]))) }
        ", " (display::unit(gate.metric)) ": " (Text(limits.join(", and ")))
    }
}

/// Renders a grid with a column for each of `nights` and a row for each drive, and its legend.
fn render_grid(nights: &[Night]) -> Markup {
    let drive_rows = campaign::outcome_grid(nights);
    let drives_left_out = drive_rows.len().saturating_sub(MAX_DRIVES_IN_GRID);
    html! {
        .scrolls {
            table.nights {
                thead { (render_grid_heading(nights)) }
                tbody {
                    tr.host {
                        th { "verdict" }
                        @for night in nights { td { (render_night_mark(night)) } }
                    }
                    @for (address, outcomes) in drive_rows.iter().take(MAX_DRIVES_IN_GRID) {
                        tr {
                            td { (drive_link(address, address)) }
                            @for (night, outcome) in nights.iter().zip(outcomes) {
                                td {
                                    @if let Some(outcome) = outcome {
                                        (render_outcome_mark(night, *outcome))
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
        p.faint {
            "✓ pass, ✕ fail, ? inconclusive. The newest night and the worst drives come first."
            @if let Some(sentence) = campaign::left_out_of_grid(nights, "Drives", drives_left_out) {
                " " (prose(&sentence))
            }
        }
    }
}

fn render_grid_heading(nights: &[Night]) -> Markup {
    html! {
        tr {
            th { "night" }
            @for night in nights {
                th { (night.number) br; span.faint { (local_date(night.due)) } }
            }
        }
    }
}

/// Renders the grid's cell for the verdict of a whole night, which may not have ended.
fn render_night_mark(night: &Night) -> Markup {
    match night.outcome {
        Some(outcome) => render_outcome_mark(night, outcome),
        None => render_mark(night, campaign::verdict_badge(night), "…"),
    }
}

/// Renders the grid's cell for an `outcome` on `night`.
fn render_outcome_mark(night: &Night, outcome: Outcome) -> Markup {
    let symbol = match outcome {
        Outcome::Passed => "✓",
        Outcome::GateFailed | Outcome::DriveFailed => "✕",
        _ => "?",
    };
    render_mark(night, Badge::verdict(outcome), symbol)
}

/// Renders `symbol` in the colour of `verdict`, as a link to the night's row in the table below.
fn render_mark(night: &Night, verdict: Badge, symbol: &str) -> Markup {
    html! {
        a.mark.(colour_class(verdict.tone))
            href={ "#night-" (night.number) }
            title=(verdict.text)
            aria-label=(verdict.text)
        { (symbol) }
    }
}

/// Renders a row for each night, with its runs and all the reasons why it did not pass.
fn render_nights_table(nights: &[Night], before: Option<u64>) -> Markup {
    let rows = html! {
        @for night in nights {
            tr id={ "night-" (night.number) } {
                td { (night.number) }
                td { (render_verdict(night)) }
                td { (local_time(night.due)) }
                td { @for run in &night.runs { (run_link(run)) " " } }
                td {
                    @let query = [("night", Some(night.number)), ("before", before)];
                    a href={ (url_with_query("", query)) "#gated-figures" } { "figures" }
                }
                td.long {
                    @for reason in &night.reasons { div { (prose(reason)) } }
                    @if let Some(notes) = campaign::notes_sentence(night) { div { (prose(&notes)) } }
                }
            }
        }
    };
    table(&["night", "verdict", "due", "runs", "", "why"], rows)
}
