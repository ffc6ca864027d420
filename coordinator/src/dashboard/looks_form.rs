//! The form by which a visitor names and highlights the drives of a report. It changes nothing but
//! the page's address, so a link to the page keeps the names.

use maud::{Markup, html};
use ssdrig_model::run::Run;
use ssdrig_report::html::Text;
use ssdrig_report::lineup::Wishes;

/// The start of the key of a drive's name in the query string. The drive, as `RUN:HOST/DRIVE`,
/// follows.
const NAME_PREFIX: &str = "name.";

/// A report of more drives than this has no form, because its address would be too long.
const MAX_DRIVES: usize = 64;

pub(super) fn read_wishes(query: &[(String, String)]) -> Wishes {
    let mut wishes = Wishes::default();
    for (key, value) in query.iter().filter(|(_, value)| !value.trim().is_empty()) {
        if let Some(drive) = key.strip_prefix(NAME_PREFIX) {
            wishes.names.push((drive.into(), value.clone()));
        } else if key == "highlight" {
            wishes.highlighted.push(value.as_str().into());
        }
    }
    wishes
}

/// Renders the form for the drives of `runs` that have been given their looks. `other_fields` are
/// the page's own.
pub(super) fn render_looks_form<'a>(
    runs: impl IntoIterator<Item = &'a Run>,
    query: &[(String, String)],
    other_fields: Markup,
) -> Markup {
    let mut drives = Vec::new();
    for run in runs {
        for drive in run.drives() {
            drives.extend(
                drive
                    .look
                    .as_ref()
                    .map(|look| (format!("{}:{}", run.header.id, drive.address()), look)),
            );
        }
    }
    if !(1..=MAX_DRIVES).contains(&drives.len()) {
        return html! {};
    }
    drives.sort_by_key(|(_, look)| look.position);

    html! {
        details.panel.wide {
            summary { "Name and highlight…" }
            div {
                form {
                    @for (selector, look) in &drives {
                        @let key = format!("{NAME_PREFIX}{selector}");
                        @let typed = query.iter().find(|(known, _)| *known == key).map(|(_, name)| name);
                        .drive-look {
                            label { (Text(selector)) input name=(key) value=[typed] placeholder=(look.name); }
                            label {
                                input type="checkbox" name="highlight" value=(selector)
                                    checked[look.is_highlighted];
                                " highlight"
                            }
                        }
                    }
                    (other_fields)
                    button.primary { "Redraw" }
                }
            }
        }
    }
}
