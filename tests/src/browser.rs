//! Chromium, driven through WebDriver. It can reach only loopback.

use std::process::Command;

use serde_json::{Value, json};

use crate::{Home, Process, eventually, list, web};

#[derive(Debug)]
pub struct Browser {
    session: String,
    _driver: Process,
}

impl Browser {
    /// What it downloads goes into the `home`'s folder.
    pub fn new(home: &Home) -> Self {
        let port = web::free_port();
        let driver = home.start(Command::new("chromedriver").arg(format!("--port={port}")));
        let origin = format!("http://127.0.0.1:{port}");
        eventually("chromedriver", || web::try_get(&format!("{origin}/status"), None).is_some());
        let mut arguments = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--window-size=1200,900",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        arguments.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options =
            json!({"args": arguments, "prefs": {"download.default_directory": home.path("")}});
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}}});
        let made = web::post(&format!("{origin}/session"), &wanted);
        let id = made["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{made}"));
        Self { session: format!("{origin}/session/{id}"), _driver: driver }
    }

    fn try_to(&self, path: &str, body: Value) -> Result<Value, Value> {
        let value = web::post(&format!("{}/{path}", self.session), &body)["value"].take();
        if value.get("error").is_some() { Err(value) } else { Ok(value) }
    }

    pub fn open(&self, url: &str) {
        self.try_to("url", json!({"url": url})).unwrap();
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_to("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
            .unwrap()
    }

    /// Waits until the page shows `words`.
    #[track_caller]
    pub fn shows(&self, words: &str) {
        eventually(words, || {
            self.evaluate("document.body.innerText").as_str().unwrap().contains(words)
        });
    }

    #[track_caller]
    fn act(&self, xpath: &str, action: &str, body: Value) {
        eventually(xpath, || {
            let found = self.try_to("element", json!({"using": "xpath", "value": xpath})).ok();
            let id = found.as_ref().and_then(|it| it.as_object()?.values().next()?.as_str());
            id.is_some_and(|id| {
                self.try_to(&format!("element/{id}/{action}"), body.clone()).is_ok()
            })
        });
    }

    /// Clicks the first link, button or option that says just this.
    #[track_caller]
    pub fn click(&self, text: &str) {
        self.act(
            &format!("(//a|//button|//option)[normalize-space()='{text}']"),
            "click",
            json!({}),
        );
    }

    #[track_caller]
    pub fn type_in(&self, name: &str, text: &str) {
        self.act(&format!("//input[@name='{name}']"), "value", json!({"text": text}));
    }

    /// Whether the page would need no sideways scrolling on a phone.
    pub fn fits_a_phone(&self) -> bool {
        let emulate = |command: &str, params| {
            self.try_to(
                "goog/cdp/execute",
                json!({"cmd": format!("Emulation.{command}"), "params": params}),
            )
            .unwrap()
        };
        emulate(
            "setDeviceMetricsOverride",
            json!({"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": false}),
        );
        let fits = self.evaluate("document.documentElement.scrollWidth <= 375") == true;
        emulate("clearDeviceMetricsOverride", json!({}));
        fits
    }

    /// The console's warnings and errors, since it was last asked.
    pub fn complaints(&self) -> Vec<String> {
        let log = self.try_to("se/log", json!({"type": "browser"})).unwrap();
        list(&log)
            .iter()
            .filter(|it| it["level"] == "SEVERE" || it["level"] == "WARNING")
            .map(|it| it["message"].to_string())
            .collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = web::client(None).delete(&self.session).call();
    }
}
