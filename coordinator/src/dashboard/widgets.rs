//! Small pieces of HTML that several pages use: links, tables, times and notices.

use std::fmt::Display;
use std::time::SystemTime;

use maud::{Markup, html};
use serde::Serialize;
use ssdrig_model::drive::Drive;
use ssdrig_model::ids::RunId;
use ssdrig_model::text::counted;
use ssdrig_report::display;
use ssdrig_report::html::{Text, prose};

use super::handler::Visitor;

/// What a page says in place of its hosts while the lab has none.
pub(super) const NO_HOSTS_NOTICE: &str =
    "No machine has joined yet. Start `ssdrig agent` here, or run `ssdrig token join` for another.";

/// A time is shown in minutes until it is two hours old, and in hours until it is two days old.
const MAX_AGE_IN_MINUTES: u64 = 120;
const MAX_AGE_IN_HOURS: u64 = 48;

pub(super) fn url_with_query(path: &str, query: impl Serialize) -> String {
    let query = serde_urlencoded::to_string(query).expect("a query has only strings and numbers");
    format!("{path}?{query}")
}

/// Renders a link with this `text` to the page of the drive at `address`.
pub(super) fn drive_link(address: &str, text: &str) -> Markup {
    html! { a href=(url_with_query("/drive", [("address", address)])) { (Text(text)) } }
}

/// Renders a link to the drive that `run` had at `address`, even if that slot now has another.
pub(super) fn former_drive_link(address: &str, run: RunId, text: &str) -> Markup {
    let query = [("address", address), ("run", &run.to_string())];
    html! { a href=(url_with_query("/drive", query)) { (Text(text)) } }
}

/// Renders a drive's address, such as `rig1/bay1`, as a link to its page.
pub(super) fn drive_address_link(drive: &Drive) -> Markup {
    let address = drive.address();
    drive_link(&address, &address)
}

pub(super) fn host_link(name: &str) -> Markup {
    html! { a href=(url_with_query("/host", [("name", name)])) { (Text(name)) } }
}

/// Renders the link to the form for a token, which then comes back to this page.
pub(super) fn sign_in_link(visitor: &Visitor) -> Markup {
    html! { a href=(url_with_query("/sign-in", [("back", &visitor.path)])) { "Sign in" } }
}

/// Renders the tags that say that a drive is simulated or read-only, each after a space.
pub(super) fn drive_tags(drive: &Drive) -> Markup {
    html! {
        (simulated_tag(drive.is_simulated()))
        @if drive.is_read_only { " " span.origin { "read-only" } }
    }
}

/// Renders a run's number as a link to its page.
pub(super) fn run_link(id: impl Display) -> Markup {
    html! { a href={ "/runs/" (id) } { (id) } }
}

/// Renders the tag "simulated" after a space, or nothing if the drives are real.
pub(super) fn simulated_tag(is_simulated: bool) -> Markup {
    html! { @if is_simulated { " " span.origin { "simulated" } } }
}

/// Renders the sentence that stands in for a list or a table that is empty.
pub(super) fn empty_notice(sentence: &str) -> Markup {
    html! { p.nothing { (prose(sentence)) } }
}

/// Renders a table as wide as the page. `rows` is a sequence of `tr` elements.
pub(super) fn table(column_titles: &[&str], rows: Markup) -> Markup {
    html! {
        .scrolls {
            table.full {
                thead { tr { @for title in column_titles { th { (title) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// Renders a time as its age, such as "5 min ago", or as a date if it is old. The tooltip has the
/// exact time.
pub(super) fn time_ago(time: SystemTime) -> Markup {
    let minutes = time.elapsed().unwrap_or_default().as_secs() / 60;
    let hours = minutes / 60;
    let text = if minutes == 0 {
        "just now".to_owned()
    } else if minutes < MAX_AGE_IN_MINUTES {
        format!("{minutes} min ago")
    } else if hours < MAX_AGE_IN_HOURS {
        format!("{hours} h ago")
    } else {
        display::local_time(time)
    };
    html! { time title=(display::local_time(time)) { (text) } }
}

/// Renders a time exactly, followed by its age if it is recent.
pub(super) fn exact_time(time: SystemTime) -> Markup {
    let is_recent = time.elapsed().unwrap_or_default().as_secs() < MAX_AGE_IN_HOURS * 3600;
    html! { (display::local_time(time)) @if is_recent { " (" (time_ago(time)) ")" } }
}

/// Renders a link such as ", and 2 more reasons" to follow a reason, or nothing if `count` is 0.
pub(super) fn more_reasons_link(count: usize, url: &str) -> Markup {
    html! {
        @if count > 0 { ", " a href=(url) { "and " (counted(count, "more reason")) } }
    }
}

/// Renders a link such as "and 3 more drives" to follow a list that was cut short, or nothing if
/// `count` is 0. `noun` is singular.
pub(super) fn more_link(count: usize, noun: &str, url: &str) -> Markup {
    html! {
        @if count > 0 {
            p.faint { a href=(url) { "and " (counted(count, &format!("more {noun}"))) } }
        }
    }
}
