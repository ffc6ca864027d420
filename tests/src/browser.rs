//! A headless Chromium or Firefox for tests of the dashboard and of HTML reports, driven through
//! WebDriver.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{Home, Process, eventually, list, web};

const CHROMIUM_FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-component-update",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--window-size=1200,900",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

const PHONE_WIDTH_PX: u32 = 375;
const PHONE_HEIGHT_PX: u32 = 700;

/// One window of a browser, which can look up no name. Dropping it ends the browser.
#[derive(Debug)]
pub struct Browser {
    /// The URL of the WebDriver session, to which each command's path is added.
    session_url: String,
    _driver: Process,
}

impl Browser {
    /// Starts Chromium. It saves its downloads in the folder of `home`.
    pub fn new(home: &Home) -> Self {
        let mut flags = CHROMIUM_FLAGS.to_vec();
        // Chromium refuses to start as root with its sandbox on.
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let capabilities = json!({
            "goog:chromeOptions": {
                "args": flags,
                "prefs": {"download.default_directory": home.path("")},
            },
            "goog:loggingPrefs": {"browser": "ALL"},
        });
        Self::start(home, Path::new("chromedriver"), &capabilities)
    }

    /// Starts Firefox, which has none of the methods that need Chromium's console or its DevTools.
    pub fn firefox(home: &Home, geckodriver: &Path) -> Self {
        let prefs = json!({
            "network.dns.disabled": true,
            "browser.download.folderList": 2,
            "browser.download.dir": home.path(""),
            "browser.download.viewableInternally.enabledTypes": "",
        });
        let options = json!({"args": ["-headless"], "prefs": prefs});
        Self::start(home, geckodriver, &json!({"moz:firefoxOptions": options}))
    }

    fn start(home: &Home, driver_program: &Path, capabilities: &Value) -> Self {
        let port = web::free_port();
        let driver = home.start(Command::new(driver_program).arg(format!("--port={port}")));
        let origin = format!("http://127.0.0.1:{port}");
        eventually("WebDriver", || web::try_get(&format!("{origin}/status"), None).is_some());

        let request = json!({"capabilities": {"alwaysMatch": capabilities}});
        let response = web::post(&format!("{origin}/session"), &request);
        let id = response["value"]["sessionId"].as_str().unwrap_or_else(|| panic!("{response}"));
        Self { session_url: format!("{origin}/session/{id}"), _driver: driver }
    }

    /// Loads `url`.
    pub fn open(&self, url: &str) {
        self.send_command("url", &json!({"url": url})).unwrap();
    }

    /// Returns the value of a JavaScript `expression` in the page.
    pub fn evaluate(&self, expression: &str) -> Value {
        let body = json!({"script": format!("return {expression}"), "args": []});
        self.send_command("execute/sync", &body).unwrap()
    }

    /// Waits until the page's visible text contains `text`.
    #[track_caller]
    pub fn await_text(&self, text: &str) {
        eventually(text, || {
            self.evaluate("document.body.innerText").as_str().unwrap().contains(text)
        });
    }

    /// Waits for a link, button, option or fold whose whole text is `text`, and clicks the first
    /// one.
    #[track_caller]
    pub fn click(&self, text: &str) {
        let xpath = format!("(//a|//button|//option|//summary)[normalize-space()='{text}']");
        self.click_at(&xpath);
    }

    /// Waits for an element that matches `xpath`, and clicks the first one.
    #[track_caller]
    pub fn click_at(&self, xpath: &str) {
        self.send_to_element(xpath, "click", &json!({}));
    }

    /// Waits for the field called `name`, and types `text` into it in place of what it had.
    #[track_caller]
    pub fn type_in(&self, name: &str, text: &str) {
        let xpath = format!("(//input[@type!='hidden' or not(@type)]|//textarea)[@name='{name}']");
        self.send_to_element(&xpath, "clear", &json!({}));
        self.press(&xpath, text);
    }

    /// Gives the keyboard to the first element that matches `xpath`, and presses `keys`.
    #[track_caller]
    pub fn press(&self, xpath: &str, keys: &str) {
        self.send_to_element(xpath, "value", &json!({"text": keys}));
    }

    /// Moves the mouse to a point of the window.
    pub fn point_at(&self, x: &Value, y: &Value) {
        self.send_devtools_command(
            "Input.dispatchMouseEvent",
            json!({"type": "mouseMoved", "x": x, "y": y}),
        );
    }

    /// Prints the page on A4 paper, and returns the PDF in base 64.
    pub fn print(&self) -> String {
        let pdf = self.send_command("print", &json!({"page": {"width": 21.0, "height": 29.7}}));
        pdf.unwrap().as_str().unwrap().to_owned()
    }

    /// Returns whether the page fits the width of a phone's screen, with no sideways scrolling.
    pub fn fits_a_phone(&self) -> bool {
        let phone = json!({
            "width": PHONE_WIDTH_PX,
            "height": PHONE_HEIGHT_PX,
            "deviceScaleFactor": 1,
            "mobile": false,
        });
        self.send_devtools_command("Emulation.setDeviceMetricsOverride", phone);
        let fits =
            self.evaluate(&format!("document.documentElement.scrollWidth <= {PHONE_WIDTH_PX}"));
        self.send_devtools_command("Emulation.clearDeviceMetricsOverride", json!({}));
        fits == true
    }

    /// Returns the warnings and errors that the console has shown since the last call.
    pub fn take_console_warnings(&self) -> Vec<String> {
        let log = self.send_command("se/log", &json!({"type": "browser"})).unwrap();
        list(&log)
            .iter()
            .filter(|entry| entry["level"] == "SEVERE" || entry["level"] == "WARNING")
            .map(|entry| entry["message"].to_string())
            .collect()
    }

    /// Sends a WebDriver command, and returns its result or its error.
    fn send_command(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let mut response = web::post(&format!("{}/{path}", self.session_url), body);
        let value = response["value"].take();
        if value.get("error").is_some() { Err(value) } else { Ok(value) }
    }

    fn send_devtools_command(&self, command: &str, parameters: Value) {
        let body = json!({"cmd": command, "params": parameters});
        self.send_command("goog/cdp/execute", &body).unwrap();
    }

    /// Sends a command to the first element that matches `xpath`, and retries until it succeeds. A
    /// page that is loading or refreshing may lack the element, or replace it after it is found.
    #[track_caller]
    fn send_to_element(&self, xpath: &str, command: &str, body: &Value) {
        eventually(xpath, || {
            let Some(id) = self.find_element(xpath) else { return false };
            self.send_command(&format!("element/{id}/{command}"), body).is_ok()
        });
    }

    /// Returns WebDriver's id for the first element that matches `xpath`.
    fn find_element(&self, xpath: &str) -> Option<String> {
        let query = json!({"using": "xpath", "value": xpath});
        let element = self.send_command("element", &query).ok()?;
        // The element is an object with one key, whose value is the id.
        let id = element.as_object()?.values().next()?.as_str()?;
        Some(id.to_owned())
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = web::client(None).delete(&self.session_url).call();
    }
}
