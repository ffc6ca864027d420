//! Decides who may see the dashboard, and who may act through it.
//!
//! There are three ways in, and each needs a token with a viewer's rights:
//!
//! | credential | who has it | may act |
//! |---|---|---|
//! | a token in the `Authorization` header | a program | no |
//! | a cookie with a [ticket](TicketKind) | a browser that opened the link from `ssdrig dashboard` | no |
//! | a cookie with a [session](Session) | a browser into which a token was pasted | by its role |

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use maud::html;
use serde::Deserialize;
use ssdrig_report::html::prose;

use super::forms::{Fields, local_path};
use super::handler::{HttpResult, Visitor};
use super::layout::{ErrorPage, HtmlPage};
use crate::error::Error;
use crate::service::{Caller, Lab, SESSION_LIFETIME, Session, TicketKind, Viewer};

/// The last words of the names of the two cookies.
const LINK_COOKIE: &str = "";
const SESSION_COOKIE: &str = "-session";

/// Rejects a request that is not from a viewer. Any other request goes on to its handler, with its
/// [`Visitor`] attached. The response gets the visitor too, for the page's navigation bar.
pub(super) async fn require_viewer(
    State(lab): State<Lab>,
    mut request: Request,
    next: Next,
) -> HttpResult {
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let Some(visitor) = find_visitor(&lab, request.headers(), path)? else {
        if request.method().is_safe() {
            return Ok(sign_in_page(StatusCode::UNAUTHORIZED, path, None));
        }
        let problem = "You are signed out, so that form has changed nothing. The browser's Back \
                       button brings back what you typed.";
        return Ok(sign_in_page(StatusCode::UNAUTHORIZED, "/", Some(problem)));
    };
    request.extensions_mut().insert(visitor.clone());
    let mut response = next.run(request).await;
    response.extensions_mut().insert(visitor);
    Ok(response)
}

/// The query string of `/sign-in`.
#[derive(Deserialize)]
pub(super) struct SignInQuery {
    /// The ticket of a link from `ssdrig dashboard`.
    ticket: Option<String>,
    /// The page to go back to afterwards.
    #[serde(default)]
    back: String,
}

/// Serves the form for a token. If the URL is a link with a ticket, this instead sets the read-only
/// cookie, and redirects the browser to the first page.
pub(super) async fn page(
    State(lab): State<Lab>,
    Query(query): Query<SignInQuery>,
    headers: HeaderMap,
) -> HttpResult {
    let Some(ticket) = query.ticket else {
        let is_known = find_visitor(&lab, &headers, "/")?.is_some();
        let status = if is_known { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
        return Ok(sign_in_page(status, &query.back, None));
    };
    let Some(caller) = lab.caller_with_ticket(TicketKind::SignInLink, &ticket)? else {
        let problem = "That link no longer works. A link lasts for an hour.";
        return Ok(sign_in_page(StatusCode::UNAUTHORIZED, "/", Some(problem)));
    };

    let ticket = check_viewer(caller)?.issue_ticket(TicketKind::Cookie)?;
    let cookie = set_cookie(&lab, LINK_COOKIE, &ticket, TicketKind::Cookie.lifetime())?;
    Ok(([cookie], Redirect::to("/")).into_response())
}

/// Begins a session for the token that the form has.
pub(super) async fn sign_in(State(lab): State<Lab>, headers: HeaderMap, body: Bytes) -> HttpResult {
    let fields = Fields::read(&headers, &body)?;
    let back = fields.get("back");
    let Some(caller) = lab.caller_with_token(fields.get("token"))? else {
        let problem = "This lab has no such token. It may have been revoked, or cut short.";
        return Ok(sign_in_page(StatusCode::UNAUTHORIZED, back, Some(problem)));
    };
    let Ok(viewer) = check_viewer(caller) else {
        let problem = "That token is for a test machine, and not for a person.";
        return Ok(sign_in_page(StatusCode::FORBIDDEN, back, Some(problem)));
    };

    if let Some(earlier) = find_session(&lab, &headers)? {
        earlier.end()?;
    }
    let cookie = set_cookie(&lab, SESSION_COOKIE, &viewer.begin_session()?, SESSION_LIFETIME)?;
    Ok(([cookie], Redirect::to(local_path(back))).into_response())
}

/// Ends the browser's session. A wall display on which someone had signed in goes back to being
/// read-only, and a browser with no session loses its read-only cookie.
pub(super) async fn sign_out(
    State(lab): State<Lab>,
    headers: HeaderMap,
    body: Bytes,
) -> HttpResult {
    Fields::read(&headers, &body)?;
    let mut cookies = vec![set_cookie(&lab, SESSION_COOKIE, "", Duration::ZERO)?];
    match find_session(&lab, &headers)? {
        Some(session) => session.end()?,
        None => cookies.push(set_cookie(&lab, LINK_COOKIE, "", Duration::ZERO)?),
    }
    Ok((AppendHeaders(cookies), Redirect::to("/")).into_response())
}

fn sign_in_page(status: StatusCode, back: &str, problem: Option<&str>) -> Response {
    let content = html! {
        .sign-in {
            h1 { "Sign in to ssdrig" }
            @if let Some(problem) = problem { p.doubt.bad role="alert" { (problem) } }
            form method="post" action="/sign-in" {
                input type="hidden" name="back" value=(local_path(back));
                label {
                    "Your token"
                    input type="password" name="token" required autofocus autocomplete="off";
                }
                button.primary { "Sign in" }
            }
            p.faint {
                (prose("An operator makes a token with `ssdrig token create NAME --role submitter`. "))
                (prose("To look without acting, open the link that `ssdrig dashboard` prints."))
            }
        }
    };
    let mut response = (status, HtmlPage::outside_tabs("Sign in", content)).into_response();
    if status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, header::HeaderValue::from_static("Bearer"));
    }
    response
}

/// Returns whoever sent a request for `path` with these `headers`. If there is a token, the cookies
/// are ignored, even if the token does not work.
fn find_visitor(lab: &Lab, headers: &HeaderMap, path: &str) -> Result<Option<Visitor>, ErrorPage> {
    let mut session = None;
    let caller = if let Some(token) = bearer_token(headers) {
        lab.caller_with_token(token)?
    } else if let Some(found) = find_session(lab, headers)? {
        Some(session.insert(found).caller.clone())
    } else if let Some(ticket) = cookie_value(headers, &cookie_name(lab, LINK_COOKIE)?) {
        lab.caller_with_ticket(TicketKind::Cookie, ticket)?
    } else {
        None
    };
    let Some(caller) = caller else { return Ok(None) };
    Ok(Some(Visitor { viewer: check_viewer(caller)?, session, path: path.to_owned() }))
}

fn find_session(lab: &Lab, headers: &HeaderMap) -> Result<Option<Session>, Error> {
    match cookie_value(headers, &cookie_name(lab, SESSION_COOKIE)?) {
        Some(secret) => lab.find_session(secret),
        None => Ok(None),
    }
}

fn check_viewer(caller: Caller) -> Result<Viewer, Error> {
    caller.viewer().map_err(|_| Error::Forbidden("This needs the role viewer.".into()))
}

/// Returns the name of one of this lab's cookies. The name includes the port, because a browser
/// sends the same cookies to all the ports of a machine, and so to all the labs on it.
fn cookie_name(lab: &Lab, suffix: &str) -> Result<String, Error> {
    let port = lab.coordinator()?.dashboard.map_or(0, |dashboard| dashboard.socket.port());
    Ok(format!("ssdrig-{port}{suffix}"))
}

fn set_cookie(
    lab: &Lab,
    suffix: &str,
    value: &str,
    lifetime: Duration,
) -> Result<(HeaderName, String), Error> {
    let name = cookie_name(lab, suffix)?;
    let max_age_s = lifetime.as_secs();
    let mut cookie = format!("{name}={value}; Path=/; Max-Age={max_age_s}; HttpOnly; SameSite=Lax");
    if lab.coordinator()?.dashboard.is_some_and(|dashboard| dashboard.has_tls) {
        cookie.push_str("; Secure");
    }
    Ok((header::SET_COOKIE, cookie))
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    for value in header_values(headers, header::AUTHORIZATION) {
        if let Some((scheme, token)) = value.split_once(' ')
            && scheme.eq_ignore_ascii_case("bearer")
        {
            return Some(token.trim());
        }
    }
    None
}

fn cookie_value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let prefix = format!("{name}=");
    header_values(headers, header::COOKIE)
        .flat_map(|cookies| cookies.split(';'))
        .find_map(|cookie| cookie.trim().strip_prefix(&prefix))
}

/// Returns the values of all the headers called `name`, leaving out any that is not ASCII text.
fn header_values(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok())
}
