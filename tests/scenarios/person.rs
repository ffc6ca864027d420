//! A person who uses the dashboard's forms over plain HTTP, as a browser would send them.

use ssdrig_tests::web::{HttpResponse, post_form, try_get};

use crate::test_lab::TestLab;

/// Returns the dashboard's routes that take this `method`, `get` or `post`. They are read from its
/// source, so that a new one is tested without anyone adding it to a list.
pub fn routes(method: &str) -> Vec<&'static str> {
    let source = include_str!("../../coordinator/src/dashboard/mod.rs");
    let lines = source.lines().filter_map(|line| line.trim().strip_prefix(".route(\""));
    let with_method = lines.filter(|line| line.contains(&format!("{method}(")));
    with_method.map(|line| line.split('"').next().unwrap()).collect()
}

/// Returns the value of the first hidden field called `name` in a page.
pub fn hidden_field(page: &str, name: &str) -> Option<String> {
    let (_, rest) = page.split_once(&format!("name=\"{name}\" value=\""))?;
    Some(rest.split('"').next()?.to_owned())
}

/// Returns the `NAME=VALUE` of the cookie that `response` sets.
pub fn cookie_in(response: &HttpResponse) -> String {
    response.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned()
}

/// Someone who has signed in with a token.
pub struct Person {
    origin: String,
    pub cookie: String,
    /// This is empty for a viewer, who is shown no form.
    pub form_key: String,
}

impl Person {
    /// Makes a token with this `name` and `role`, and signs in with it.
    pub fn new(lab: &TestLab, name: &str, role: &str) -> Self {
        let token = lab.home.create_token(&format!("create {name} --role {role}"));
        let signed_in = post_form(&format!("{}/sign-in", lab.origin), &[], &[("token", &token)]);
        let cookie = cookie_in(&signed_in);
        let mut person = Self { origin: lab.origin.clone(), cookie, form_key: String::new() };
        person.form_key = hidden_field(&person.get("/submit").body, "form_key").unwrap_or_default();
        person
    }

    pub fn get(&self, path: &str) -> HttpResponse {
        try_get(&format!("{}{path}", self.origin), Some(("cookie", &self.cookie))).unwrap()
    }

    /// Posts `fields` to `path`, with this person's cookie and form key, and these further
    /// `headers`.
    pub fn post(
        &self,
        path: &str,
        headers: &[(&str, &str)],
        fields: &[(&str, &str)],
    ) -> HttpResponse {
        let headers = [&[("cookie", self.cookie.as_str())], headers].concat();
        let fields = [fields, &[("form_key", self.form_key.as_str())]].concat();
        post_form(&format!("{}{path}", self.origin), &headers, &fields)
    }

    /// Sends the form of an action, asserts the status of the response, and returns its page.
    #[track_caller]
    pub fn act(&self, action: &str, fields: &[(&str, &str)], status: u16) -> String {
        let response = self.post(&format!("/actions/{action}"), &[], fields);
        let content = response.body.split("<main").nth(1).unwrap_or_default();
        let content = content.split("</main>").next().unwrap_or_default();
        assert_eq!(response.status, status, "{action}: {content}");
        content.to_owned()
    }

    /// Presses the button of a page that asks for confirmation.
    #[track_caller]
    pub fn confirm(&self, page: &str, status: u16) -> String {
        self.act("confirm", &[("proposal", &hidden_field(page, "proposal").unwrap())], status)
    }
}
