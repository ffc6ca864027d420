//! The part of a drive's page that has its figures by run. Only runs with the same plan and the
//! same settings can be set beside each other, so each such group has its own table and charts.

use indexmap::IndexMap;
use maud::{Markup, html};
use ssdrig_model::drive::Drive;
use ssdrig_proto::time_from_unix_ns;
use ssdrig_report::chart::left_out_sentence;
use ssdrig_report::display;
use ssdrig_report::html::{Text, chart_figure, prose};

use super::trend::{self, steps_of};
use super::widgets::run_link;
use crate::store::layout::{HistoryEntry, StepRate};

const MAX_TABLES: usize = 8;
const MAX_TRENDS: usize = 4;
const MAX_RUNS_PER_TABLE: usize = 12;

/// Renders the groups in `records`, which has the newest run first. If the drive has older runs
/// than `records` covers, `runs_left_out` is a sentence about them for each chart's caption.
pub(super) fn render_figures(
    drive: &Drive,
    records: &[HistoryEntry],
    runs_left_out: Option<&String>,
) -> Markup {
    let mut groups = IndexMap::<_, Vec<&HistoryEntry>>::new();
    for record in records {
        groups.entry((&record.plan, record.method_hash)).or_default().push(record);
    }
    let figure_count =
        |group: &[&HistoryEntry]| group.iter().filter(|it| trend::has_figures(it)).count();
    let mut groups: Vec<_> = groups.into_values().filter(|group| figure_count(group) > 0).collect();
    let group_count = groups.len();
    let trend_count = groups.iter().filter(|group| figure_count(group) > 1).count();
    groups.truncate(MAX_TABLES);

    let mut trends_shown = 0;
    let mut sections = Vec::new();
    for group in &groups {
        let mut charts = Vec::new();
        if figure_count(group) > 1 && trends_shown < MAX_TRENDS {
            trends_shown += 1;
            charts = trend::charts(drive, &Vec::from_iter(group.iter().rev().copied()));
        }
        sections.push(html! {
            h2 { "In the plan " (Text(&group[0].plan)) }
            (render_table(group))
            @for chart in charts { (chart_figure(&chart.with_caption(runs_left_out.cloned()))) }
        });
    }

    let advice = "Tick any of the runs below to see how they differ.";
    let omissions = [
        left_out_sentence(groups.len(), group_count, "tables of figures", advice),
        left_out_sentence(trends_shown, trend_count, "trends", advice),
    ];
    html! {
        @for section in sections { (section) }
        @for sentence in omissions.iter().flatten() { p.faint { (prose(sentence)) } }
    }
}

fn render_table(group: &[&HistoryEntry]) -> Markup {
    let shown = &group[..group.len().min(MAX_RUNS_PER_TABLE)];
    let steps = steps_of(shown.iter().copied());
    let older = left_out_sentence(
        shown.len(),
        group.len(),
        "runs",
        "They are older, and are listed below.",
    );
    html! {
        .scrolls {
            table.figures {
                thead {
                    tr {
                        th { "run" } th { "date" }
                        @for step in &steps { th.number { (Text(step.label())) } }
                        th { "notes" }
                    }
                }
                tbody {
                    @for record in shown {
                        tr {
                            td { (run_link(record.run)) }
                            td { (display::local_day(time_from_unix_ns(record.submitted_unix_ns))) }
                            @for step in &steps { td.number { (render_cell(record.rate_of(&step.title))) } }
                            td.unsure.wraps { (Text(record.notes.join(", "))) }
                        }
                    }
                }
            }
        }
        @if let Some(sentence) = older { p.faint { (sentence) } }
    }
}

fn render_cell(rate: Option<&StepRate>) -> Markup {
    let Some(rate) = rate else { return html! { "n/a" } };
    html! {
        @match rate.iops {
            Some(iops) => { (display::count(iops)) " IOPS" }
            None => { (display::figure(rate.mb_per_s)) " MB/s" }
        }
        @if let Some(latency_us) = rate.mean_latency_us {
            div.faint title="mean latency" { (display::count(latency_us)) " µs" }
        }
    }
}
