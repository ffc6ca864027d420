//! The Hosts page, which lists the lab's machines with the state and health of their drives.

use std::cmp::Reverse;

use axum::Extension;
use axum::extract::Query;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use ssdrig_model::drive::Drive;
use ssdrig_model::session::HostStatus;
use ssdrig_model::text::counted;

use super::drive_rows::{COLUMN_TITLES, DriveRows, render_host_row};
use super::handler::{HttpResult, SignedIn, render_page};
use super::layout::{HtmlPage, Tab};
use super::widgets::{NO_HOSTS_NOTICE, empty_notice, table, url_with_query};
use super::words::{Words, shown_text};
use crate::error::Error;
use crate::service::Viewer;

const HOSTS_PER_PAGE: usize = 25;

/// A search renders every drive's row. So in a lab of more drives than this, its page is not
/// refreshed.
const MAX_DRIVES_TO_SEARCH_OFTEN: usize = 5000;

/// The query string of the Hosts page.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct HostsQuery {
    /// The words to search for.
    find: String,
    /// How many of the matching hosts are on earlier pages.
    skip: usize,
}

pub(super) async fn page(
    Extension(visitor): SignedIn,
    Query(query): Query<HostsQuery>,
) -> HttpResult {
    render_page(move || {
        let words = Words::new(&query.find);
        let hosts = MatchingHosts::find(&visitor, &words)?;
        let content = html! {
            h1 { "Hosts" }
            form.filters {
                input.long type="search" name="find" value=(query.find) aria-label="Find"
                    placeholder="any word, serial or firmware";
                button { "Find" }
            }
            @if hosts.count() > 0 {
                (hosts.render(query.skip, HOSTS_PER_PAGE))
                (render_page_links(&query, hosts.count()))
            } @else if words.is_empty() {
                (empty_notice(NO_HOSTS_NOTICE))
            } @else {
                (empty_notice("Nothing matches."))
            }
        };
        let mut page = HtmlPage::refreshed(Tab::Hosts, "Hosts", content);
        page.is_refreshed = words.is_empty() || hosts.drives_searched <= MAX_DRIVES_TO_SEARCH_OFTEN;
        Ok(page)
    })
    .await
}

/// The hosts that a search has found, with only their matching drives. The hosts that have problems
/// come first, because the first page has room for only a few problems, and links here for the
/// rest.
pub(super) struct MatchingHosts<'a> {
    hosts: Vec<HostStatus>,
    rows: DriveRows<'a>,
    drives_searched: usize,
}

impl<'a> MatchingHosts<'a> {
    pub fn find(viewer: &'a Viewer, words: &Words) -> Result<Self, Error> {
        let fleet = viewer.fleet()?;
        let mut hosts = viewer.hosts(&fleet)?;
        let rows = DriveRows::new(&fleet, viewer.live_stats()?);
        let drives_searched = hosts.iter().map(|host| host.drives.len()).sum();
        if !words.is_empty() {
            hosts.retain_mut(|host| keep_matching_drives(host, &rows, words));
        }
        hosts.sort_by_cached_key(|host| Reverse(rows.severity(host)));
        Ok(Self { hosts, rows, drives_searched })
    }

    pub fn count(&self) -> usize {
        self.hosts.len()
    }

    pub fn render(&self, skip: usize, limit: usize) -> Markup {
        let rows = html! {
            @for host in self.hosts.iter().skip(skip).take(limit) {
                (render_host_row(host))
                @for drive in &host.drives { (self.rows.drive_row(host, drive, html! {})) }
            }
        };
        table(&COLUMN_TITLES, rows)
    }
}

/// Drops the drives of `host` that do not match, and returns whether the host is still wanted. The
/// words may be split between a drive's row and its host's.
fn keep_matching_drives(host: &mut HostStatus, rows: &DriveRows, words: &Words) -> bool {
    let host_text = shown_text(&render_host_row(host));
    if words.are_all_in(&[&host_text]) {
        return true;
    }

    let mut drives = std::mem::take(&mut host.drives);
    drives.retain(|drive| {
        let row_text = shown_text(&rows.drive_row(host, drive, html! {}));
        words.are_all_in(&[&host_text, &row_text, &unshown_text(drive)])
    });
    host.drives = drives;
    !host.drives.is_empty()
}

/// Returns what a search looks at, although a drive's row has no room for it.
fn unshown_text(drive: &Drive) -> String {
    let [serial, firmware] = [&drive.serial, &drive.firmware].map(|it| it.as_deref().unwrap_or(""));
    format!("{} {serial} {firmware}", drive.address()).to_lowercase()
}

/// Renders the count of hosts, and the links to the previous and the next page.
fn render_page_links(query: &HostsQuery, matching_count: usize) -> Markup {
    let url = |skip| url_with_query("/hosts", HostsQuery { find: query.find.clone(), skip });
    let shown_count = matching_count.saturating_sub(query.skip).min(HOSTS_PER_PAGE);
    let previous_skip = query.skip.min(matching_count).saturating_sub(HOSTS_PER_PAGE);
    let next_skip = query.skip.saturating_add(HOSTS_PER_PAGE);
    html! {
        p.pages {
            span.faint {
                @if shown_count < matching_count { (shown_count) " of " }
                (counted(matching_count, "host"))
            }
            @if query.skip > 0 { a href=(url(previous_skip)) { "Previous" } }
            @if next_skip < matching_count { a href=(url(next_skip)) { "Next" } }
        }
    }
}
