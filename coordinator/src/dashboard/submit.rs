//! The form for a new run. Sending it queues nothing: it leads to the page that asks for
//! [confirmation](super::confirm).

use std::collections::BTreeSet;
use std::sync::LazyLock;

use axum::Extension;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use maud::{Markup, html};
use ssdrig_model::annotations::Annotations;
use ssdrig_model::plan::PlanSource;
use ssdrig_model::selector::Selector;
use ssdrig_model::text;
use ssdrig_plan_compiler::builtin;
use ssdrig_report::display::printable_lines;
use ssdrig_report::html::{Text, prose};

use super::forms::{Action, FORM_KEY_FIELD, Fields};
use super::handler::{HttpResult, SignedIn, Visitor, render_page};
use super::layout::HtmlPage;
use super::widgets::{empty_notice, sign_in_link};
use super::{confirm, controls};
use crate::error::Error;
use crate::fleet::{Fleet, MAX_PRIORITY};
use crate::service::RunRequest;

const TITLE: &str = "New run";

/// A form that has this field is shown again, and not checked.
const EDIT_FIELD: &str = "edit";

/// The field for the drives suggests at most this many labels, hosts and drives of each.
const MAX_SUGGESTIONS: usize = 100;

/// The name and the description of each built-in plan.
static BUILT_IN_PLANS: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
    let describe = |name| ssdrig_plan_compiler::compile(&builtin::find(name)?).ok()?.description;
    builtin::names().map(|name| (name, describe(name).unwrap_or_default())).collect()
});

/// Serves the form. The query string may fill in its fields, as a drive's page does with `on`.
pub(super) async fn page(
    Extension(visitor): SignedIn,
    Query(pairs): Query<Vec<(String, String)>>,
) -> HttpResult {
    render_page(move || render(&visitor, &Fields::from(pairs), None)).await
}

/// Checks the form. If it has a mistake, the form comes back as it was typed, with the mistake.
pub(super) async fn check(action: Action) -> HttpResult {
    render_page(move || {
        if !action.fields.get(EDIT_FIELD).is_empty() {
            return Ok(render(&action.visitor, &action.fields, None)?.into_response());
        }
        let proposal =
            read_request(&action.fields).and_then(|it| action.submitter.propose_run(&it));
        match proposal {
            Ok(proposal) => {
                Ok(confirm::ask(&action, "Submit this run?", proposal, way_back(&action))?
                    .into_response())
            }
            Err(Error::Invalid(mistake) | Error::Refused(mistake)) => {
                let mistake = mistake.replace("with --on", "under “Which drives”");
                let page = render(&action.visitor, &action.fields, Some(&mistake))?;
                Ok((StatusCode::BAD_REQUEST, page).into_response())
            }
            Err(error) => Err(error),
        }
    })
    .await
}

/// Renders the button that brings the form back as it was typed.
fn way_back(action: &Action) -> Markup {
    let mut hidden =
        Vec::from_iter(action.fields.iter().filter(|(name, _)| *name != FORM_KEY_FIELD));
    hidden.push((EDIT_FIELD, "yes"));
    controls::form(&action.visitor, "submit", &hidden, html! { button { (confirm::GO_BACK) } })
}

fn read_request(fields: &Fields) -> Result<RunRequest, Error> {
    let mut source = read_plan(fields)?;
    source.sets = fields.lines("set").map(str::to_owned).collect();
    source.shorten = fields.number("shorten")?.map_or(1, std::num::NonZeroU32::get);
    if !fields.get("count").is_empty() {
        source.sets.push(format!("target.count={}", fields.get("count")));
    }

    let note = Some(fields.get("note").replace("\r\n", "\n")).filter(|note| !note.is_empty());
    Ok(RunRequest {
        source,
        select: Selector::parse_all(&Vec::from_iter(fields.lines("on").map(str::to_owned)))?,
        seed: None,
        priority: fields.number("priority")?.unwrap_or(0),
        idempotency_key: None,
        finish_within: None,
        trace_parent: None,
        annotations: Annotations { tags: fields.tags("tag")?, note },
    })
}

fn read_plan(fields: &Fields) -> Result<PlanSource, Error> {
    let invalid = |message: &str| Error::Invalid(message.to_owned());
    match (fields.get("plan"), fields.get("text")) {
        ("", "") => Err(invalid("Choose a built-in plan, or paste one of your own.")),
        (name, "") => builtin::find(name).ok_or_else(|| invalid("There is no such built-in plan.")),
        ("", _) => {
            let text = text::decode(fields.get_untrimmed("text").as_bytes())?;
            if ssdrig_import::fio::is_job_file(&text) {
                return Err(invalid(
                    "That is a fio job. `ssdrig import fio FILE` makes a plan of it.",
                ));
            }
            Ok(PlanSource::new("pasted", &text))
        }
        _ => Err(invalid("There is both a built-in plan and a pasted one. Give only one of them.")),
    }
}

fn render(visitor: &Visitor, fields: &Fields, mistake: Option<&str>) -> Result<HtmlPage, Error> {
    let content = html! {
        h1 { (TITLE) }
        @if visitor.may_submit() {
            @match mistake {
                Some(mistake) if mistake.contains('\n') => {
                    pre.doubt.bad role="alert" { (printable_lines(mistake)) }
                }
                Some(mistake) => p.doubt.bad role="alert" { (prose(mistake)) },
                None => p.lead { "Nothing starts until you have seen the drives, and confirmed." },
            }
            .long-form { (controls::form(visitor, "submit", &[], render_fields(fields))) }
            (render_suggestions(&*visitor.fleet()?))
        } @else {
            (empty_notice("Submitting needs a token with the role `submitter` or `operator`."))
            p { (sign_in_link(visitor)) }
        }
    };
    Ok(HtmlPage::outside_tabs(TITLE, content))
}

/// Renders the selectors that the browser offers while a person chooses the drives.
fn render_suggestions(fleet: &Fleet) -> Markup {
    let labels: BTreeSet<_> = fleet.all_drives().flat_map(|drive| &drive.labels).collect();
    let hosts: BTreeSet<_> = fleet.all_drives().map(|drive| &drive.host).collect();
    html! {
        datalist #selectors {
            @for (key, value) in labels.iter().take(MAX_SUGGESTIONS) { option value={ (key) "=" (value) }; }
            @for host in hosts.iter().take(MAX_SUGGESTIONS) { option value={ "host=" (host) }; }
            @for drive in fleet.all_drives().take(MAX_SUGGESTIONS) {
                option value={ "drive=" (drive.address()) } { (Text(&drive.model)) }
            }
        }
    }
}

fn render_fields(fields: &Fields) -> Markup {
    let text_area = |name: &str, rows: u32, example: &str| {
        // A browser drops the first line end in a text area, so one is put there for it to drop.
        html! {
            textarea name=(name) rows=(rows) placeholder=(example) spellcheck="false" {
                "\n" (fields.get_untrimmed(name))
            }
        }
    };
    html! {
        label.whole {
            "A built-in plan"
            select name="plan" {
                option value="" { "None: I will paste my own" }
                @for (name, description) in &*BUILT_IN_PLANS {
                    option value=(name) selected[*name == fields.get("plan")] { (name) ": " (description) }
                }
            }
        }
        label.whole { "Or your own, as TOML" (text_area("text", 7, "[[step]]\ndo = \"fill\"")) }
        label.half {
            "Which drives"
            input name="on" list="selectors" autocomplete="off" value=(fields.get("on"))
                placeholder="host=rig1,drive=bay*";
        }
        label {
            "How many"
            input name="count" value=(fields.get("count")) placeholder="a number, or all";
        }
        label {
            "Priority"
            input type="number" name="priority" value=(fields.get("priority")) placeholder="0"
                min=(-MAX_PRIORITY) max=(MAX_PRIORITY);
        }
        label.half { "Changes to the plan, one to a line" (text_area("set", 2, "torture.duration=20min")) }
        label { "Tags, one to a line" (text_area("tag", 2, "firmware=1.2")) }
        label {
            "Shorten it, for a trial, by"
            input type="number" name="shorten" value=(fields.get("shorten")) placeholder="1" min="1";
        }
        label.whole { "A note" input name="note" value=(fields.get("note")); }
        div { button.primary { "Check…" } }
    }
}
