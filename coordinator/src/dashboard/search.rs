//! The page behind the navigation bar's search, which looks through the drives, the runs and the
//! campaigns together.

use axum::Extension;
use axum::extract::Query;
use maud::html;
use serde::Deserialize;
use ssdrig_report::html::Text;

use super::campaigns::campaigns_table;
use super::handler::{HttpResult, SignedIn, render_page};
use super::hosts::MatchingHosts;
use super::layout::HtmlPage;
use super::run_list::find_runs_with_words;
use super::runs_table::runs_table;
use super::widgets::{empty_notice, more_link, url_with_query};
use super::words::Words;

const MAX_HOSTS: usize = 5;
const MAX_RUNS: usize = 20;

/// The query string of the page.
#[derive(Deserialize)]
pub(super) struct SearchQuery {
    #[serde(default)]
    words: String,
}

pub(super) async fn page(
    Extension(visitor): SignedIn,
    Query(query): Query<SearchQuery>,
) -> HttpResult {
    render_page(move || {
        let words = Words::new(&query.words);
        let hosts = MatchingHosts::find(&visitor, &words)?;
        let mut runs = find_runs_with_words(&visitor, &query.words, MAX_RUNS + 1)?;
        let has_more_runs = runs.len() > MAX_RUNS;
        runs.truncate(MAX_RUNS);
        let campaigns = campaigns_table(&visitor, &words)?;

        let find = [("find", &query.words)];
        let hosts_left_out = hosts.count().saturating_sub(MAX_HOSTS);
        let content = html! {
            h1 { "Search for “" (Text(query.words.trim())) "”" }
            @if hosts.count() == 0 && runs.is_empty() && campaigns.is_none() {
                (empty_notice("No host, drive, run or campaign has all of those words."))
            }
            @if hosts.count() > 0 {
                h2 { "Hosts and drives" }
                (hosts.render(0, MAX_HOSTS))
                (more_link(hosts_left_out, "host", &url_with_query("/hosts", find)))
            }
            @if !runs.is_empty() {
                h2 { "Runs" }
                (runs_table(&runs))
                @if has_more_runs { p { a href=(url_with_query("/runs", find)) { "More runs" } } }
            }
            @if let Some(campaigns) = campaigns { h2 { "Campaigns" } (campaigns) }
        };
        Ok(HtmlPage::outside_tabs("Search", content))
    })
    .await
}
