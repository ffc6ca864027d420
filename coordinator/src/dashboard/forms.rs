//! Reads the forms that browsers post, and refuses those that another site has made a browser send.

use std::collections::BTreeMap;

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, header};
use ssdrig_model::annotations::{collect_pairs, parse_tag};
use ssdrig_model::ids::RunId;

use super::handler::Visitor;
use super::layout::ErrorPage;
use crate::error::Error;
use crate::service::{Operator, Session, Submitter};

/// The name of the hidden field that holds a session's [form key](Session::form_key).
pub(super) const FORM_KEY_FIELD: &str = "form_key";

/// The fields of a form that came from one of the dashboard's own pages.
pub(super) struct Fields(Vec<(String, String)>);

impl From<Vec<(String, String)>> for Fields {
    fn from(pairs: Vec<(String, String)>) -> Self {
        Self(pairs)
    }
}

impl Fields {
    pub fn read(headers: &HeaderMap, body: &[u8]) -> Result<Self, Error> {
        if !is_from_own_page(headers) {
            return Err(Error::Forbidden(
                "This request came from another site, so it has changed nothing.".into(),
            ));
        }
        let fields = serde_urlencoded::from_bytes(body);
        fields
            .map(Self)
            .map_err(|_| Error::Invalid("That is not one of the dashboard's forms.".into()))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Returns a field as it was typed. A field that is missing is empty.
    pub fn get_untrimmed(&self, name: &str) -> &str {
        self.0.iter().find(|(known, _)| known == name).map_or("", |(_, value)| value)
    }

    pub fn get(&self, name: &str) -> &str {
        self.get_untrimmed(name).trim()
    }

    /// Returns the lines of a field that are not blank.
    pub fn lines(&self, name: &str) -> impl Iterator<Item = &str> {
        self.get(name).lines().map(str::trim).filter(|line| !line.is_empty())
    }

    /// Reads a field that holds a whole number, or returns `None` if it is empty.
    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Error> {
        let text = self.get(name);
        if text.is_empty() {
            return Ok(None);
        }
        let complaint = |_| Error::Invalid(format!("`{text}` will not do for the field `{name}`"));
        text.parse().map(Some).map_err(complaint)
    }

    /// Reads a field that has a `KEY=VALUE` on each line.
    pub fn tags(&self, name: &str) -> Result<BTreeMap<String, String>, Error> {
        let pairs: Vec<_> = self.lines(name).map(parse_tag).collect::<Result<_, _>>()?;
        Ok(collect_pairs(&pairs, "tag")?)
    }

    pub fn run(&self) -> Result<RunId, Error> {
        Ok(self.get("run").parse()?)
    }
}

/// Browsers say where a request came from, and a page cannot change what they say. A request that
/// says nothing is from a program, which has no cookies but its own.
fn is_from_own_page(headers: &HeaderMap) -> bool {
    // This comes first, because it is still right behind a proxy that changes `Host`.
    if let Some(site) = headers.get("sec-fetch-site") {
        return site == "same-origin";
    }
    let Some(origin) = headers.get(header::ORIGIN) else { return true };
    let origin_host = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    origin_host.is_some_and(|(_, host)| headers.get(header::HOST).is_some_and(|own| own == host))
}

/// Returns `path` if it is a page of this dashboard, and otherwise the first page.
pub(super) fn local_path(path: &str) -> &str {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" }
}

/// A form that asks for a change, from a person who has a session and at least a submitter's role.
/// A handler can get a caller who may change anything only from here.
pub(super) struct Action {
    pub visitor: Visitor,
    pub session: Session,
    pub submitter: Submitter,
    pub fields: Fields,
}

impl Action {
    pub fn operator(&self) -> Result<Operator, Error> {
        self.session.caller.clone().operator()
    }
}

impl<S: Send + Sync> FromRequest<S> for Action {
    type Rejection = ErrorPage;

    async fn from_request(request: Request, state: &S) -> Result<Self, ErrorPage> {
        let visitor = request.extensions().get::<Visitor>().cloned();
        let Some((Some(session), visitor)) = visitor.map(|it| (it.session.clone(), it)) else {
            let message = "This browser is read-only. To act, sign in with a token.";
            return Err(Error::Forbidden(message.into()).into());
        };
        let submitter = session.caller.clone().submitter()?;

        let headers = request.headers().clone();
        let body = Bytes::from_request(request, state).await.map_err(|_| {
            Error::Invalid("The form is too large, or did not arrive whole.".into())
        })?;
        let fields = Fields::read(&headers, &body)?;
        if !session.has_form_key(fields.get(FORM_KEY_FIELD)) {
            let message = "That form is from another site, or from before you signed in, so it has \
                           changed nothing. Load its page again.";
            return Err(Error::Forbidden(message.into()).into());
        }
        Ok(Self { visitor, session, submitter, fields })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_cannot_send_the_browser_to_another_site() {
        for path in
            ["https://example.org", "//example.org", "/\\example.org", "/\t/example.org", ""]
        {
            assert_eq!(local_path(path), "/", "{path}");
        }
        assert_eq!(local_path("/runs?tag=a%3Db"), "/runs?tag=a%3Db");
    }
}
