//! Decides who may see the dashboard.
//!
//! A program sends a token in its `Authorization` header. A browser first opens the link that
//! `ssdrig dashboard` prints, and gets a cookie in exchange. The link and the cookie each hold a
//! [ticket](TicketKind) that stands for a token. Either way, the token must have a viewer's rights.

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, HeaderName, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;

use super::handler::HttpResult;
use crate::error::Error;
use crate::service::{Caller, Lab, TicketKind, Viewer};

/// Rejects a request that is not from a viewer. Any other request goes on to its handler, with its
/// [`Viewer`] attached.
pub(super) async fn require_viewer(
    State(lab): State<Lab>,
    mut request: Request,
    next: Next,
) -> HttpResult {
    let caller = find_caller(&lab, request.headers())?;
    request.extensions_mut().insert(check_viewer(caller)?);
    Ok(next.run(request).await)
}

/// The query string of a sign-in link.
#[derive(Deserialize)]
pub(super) struct SignInQuery {
    #[serde(default)]
    ticket: String,
}

/// Serves `/sign-in`, which checks the link's ticket, sets the cookie, and redirects the browser to
/// the first page.
pub(super) async fn exchange_link_for_cookie(
    State(lab): State<Lab>,
    Query(query): Query<SignInQuery>,
) -> HttpResult {
    let caller = lab.caller_with_ticket(TicketKind::SignInLink, &query.ticket)?;
    let viewer = check_viewer(caller)?;

    let name = cookie_name(&lab)?;
    let ticket = viewer.issue_ticket(TicketKind::Cookie)?;
    let max_age_s = TicketKind::Cookie.lifetime().as_secs();
    let mut cookie =
        format!("{name}={ticket}; Path=/; Max-Age={max_age_s}; HttpOnly; SameSite=Lax");
    if lab.coordinator()?.dashboard.is_some_and(|dashboard| dashboard.has_tls) {
        cookie.push_str("; Secure");
    }
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

/// Returns the caller whose token or cookie is in `headers`. If there is a token, the cookie is
/// ignored, even if the token does not work.
fn find_caller(lab: &Lab, headers: &HeaderMap) -> Result<Option<Caller>, Error> {
    if let Some(token) = bearer_token(headers) {
        return lab.caller_with_token(token);
    }
    match cookie_value(headers, &cookie_name(lab)?) {
        Some(ticket) => lab.caller_with_ticket(TicketKind::Cookie, ticket),
        None => Ok(None),
    }
}

fn check_viewer(caller: Option<Caller>) -> Result<Viewer, Error> {
    let Some(caller) = caller else {
        return Err(Error::Unauthenticated(
            "Run `ssdrig dashboard`, and open the link that it prints. A link works for an hour."
                .into(),
        ));
    };
    caller.viewer().map_err(|_| Error::Forbidden("This needs the role viewer.".into()))
}

/// Returns the name of this lab's cookie. The name includes the port, because a browser sends the
/// same cookies to all the ports of a machine, and so to all the labs on it.
fn cookie_name(lab: &Lab) -> Result<String, Error> {
    let port = lab.coordinator()?.dashboard.map_or(0, |dashboard| dashboard.socket.port());
    Ok(format!("ssdrig-{port}"))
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
