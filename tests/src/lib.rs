//! The harness of the scenarios and system tests: a throw-away home, and the real binary run in it.
//!
//! This crate is internal to ssdrig, and its interface may change in any release.

pub mod browser;
pub mod guest;
pub mod host;
pub mod otlp;
pub mod web;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use wait4::Wait4;

/// How long a test waits for something before it calls that a hang. No test measures speed.
const PATIENCE: Duration = Duration::from_secs(120);

/// Text that would do something in a page, a spreadsheet, Markdown or a shell.
pub const HOSTILE: &str = "=1+1 <img src=x onerror=alert(1)> \"|' *a* [b](c) `d` $(e)&lt;";

/// A new [`Home`] for the binary under test.
#[macro_export]
macro_rules! home {
    () => {
        $crate::Home::new(env!("CARGO_BIN_EXE_ssdrig"))
    };
}

/// A folder that is the working directory, and holds `SSDRIG_HOME` as `state`.
#[derive(Debug)]
pub struct Home {
    binary: PathBuf,
    folder: TempDir,
    processes: AtomicU32,
}

impl Home {
    pub fn new(binary: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { binary: binary.into(), folder, processes: AtomicU32::new(0) }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Writes `plan.toml`. Each of the `steps` is one step's keys.
    pub fn plan(&self, steps: &[&str]) {
        self.write("plan.toml", format!("step = [\n{{ {} }},\n]", steps.join(" },\n{ ")));
    }

    /// Writes `nightly.toml`, a campaign of `plan.toml` that comes due only on leap days. `select` has its selector's keys.
    pub fn campaign(&self, select: &str) {
        let when = "name = 'nightly'\nschedule = '0 0 29 2 *'\ntime_zone = 'UTC'";
        let what =
            format!("simulated = true\nselect = {{ {select} }}\nplan = [{{ name = 'plan.toml' }}]");
        self.write("nightly.toml", format!("{when}\n{what}"));
    }

    pub fn configure(&self, text: &str) {
        fs::create_dir_all(self.path("state")).unwrap();
        self.write("state/agent.toml", text);
    }

    /// The binary with `arguments`, which are split at spaces, and none of the caller's variables.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        command.env_clear().env("SSDRIG_HOME", self.path("state")).stdin(Stdio::null());
        command
    }

    pub fn start(&self, command: &mut Command) -> Process {
        let number = self.processes.fetch_add(1, Ordering::Relaxed);
        let [stdout, stderr] =
            ["out", "err"].map(|stream| self.path(&format!("{number}.{stream}")));
        command.stdout(File::create(&stdout).unwrap()).stderr(File::create(&stderr).unwrap());
        Process { child: command.spawn().unwrap(), is_reaped: false, stdout, stderr }
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        self.start(&mut self.command(arguments))
    }

    /// Runs the binary to its end, which must be with `status`.
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> Ended {
        self.spawn(arguments).ends_with(status)
    }

    /// The JSON of a command that must succeed.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json"), 0).json()
    }

    /// Runs a `command` that must succeed, and says what it used.
    pub fn usage(&self, command: &mut Command) -> Usage {
        let mut process = self.start(command);
        let used = process.child.wait4().unwrap();
        assert!(used.status.success(), "{}", process.log());
        let cpu_seconds = (used.rusage.utime + used.rusage.stime).as_secs_f64();
        process.is_reaped = true;
        Usage { cpu_seconds, peak_bytes: used.rusage.maxrss, stdout: text(&process.stdout) }
    }

    /// Makes `NAME.img`, and enrolls it as `name`.
    pub fn enroll_file(&self, name: &str, size: &str) {
        self.run(&format!("enroll {name}.img --name {name} --create {size} --yes"), 0);
    }

    /// Starts a coordinator on a free port, and waits until it answers.
    pub fn coordinator(&self) -> Process {
        let coordinator = self.spawn("coordinator --listen 127.0.0.1:0");
        coordinator.says("listening");
        coordinator
    }

    /// The same with a dashboard, and that one's `http://HOST:PORT`.
    pub fn coordinator_with_dashboard(&self) -> (Process, String) {
        let coordinator = self.spawn("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:0");
        coordinator.says("listening");
        (coordinator, self.link().split("/sign-in").next().unwrap().to_owned())
    }

    /// A link that signs a browser in.
    pub fn link(&self) -> String {
        self.json("dashboard")["link"].as_str().unwrap().to_owned()
    }

    /// Makes a token with `ssdrig token` and these `arguments`.
    pub fn token(&self, arguments: &str) -> String {
        self.json(&format!("token {arguments}"))["token"].as_str().unwrap().to_owned()
    }

    /// The binary with `arguments`, for a coordinator at `address` that knows it by `token`.
    pub fn remote(&self, arguments: &str, address: &str, token: &str) -> Process {
        self.start(
            self.command(&format!("{arguments} --coordinator {address}"))
                .env("SSDRIG_TOKEN", token),
        )
    }

    /// Starts an agent, and waits until it is connected.
    pub fn agent(&self, arguments: &str) -> Process {
        let agent = self.spawn(&format!("agent {arguments}"));
        agent.says(" connected coordinator");
        agent
    }

    /// Waits until a step of `run` has at least `count` samples.
    pub fn await_samples(&self, run: u32, step: &str, count: usize) {
        eventually(&format!("{count} samples of {step}"), || {
            let ended = self.spawn(&format!("report {run} --json --samples")).wait();
            ended.status == Some(0) && list(&row(&ended.json(), step)["samples"]).len() >= count
        });
    }
}

#[derive(Debug)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub peak_bytes: u64,
    pub stdout: String,
}

/// A running process. It is killed when it is dropped.
#[derive(Debug)]
pub struct Process {
    child: Child,
    is_reaped: bool,
    stdout: PathBuf,
    stderr: PathBuf,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn output(&self) -> String {
        text(&self.stdout)
    }

    pub fn log(&self) -> String {
        text(&self.stderr)
    }

    /// Waits until its standard error has `words` in it.
    #[track_caller]
    pub fn says(&self, words: &str) {
        eventually(&format!("\"{words}\""), || self.log().contains(words));
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn wait(mut self) -> Ended {
        eventually("the process to end", || self.has_ended());
        let status = self.child.wait().unwrap().code();
        Ended { status, stdout: text(&self.stdout), stderr: self.log() }
    }

    #[track_caller]
    pub fn ends_with(self, status: i32) -> Ended {
        let ended = self.wait();
        assert_eq!(ended.status, Some(status), "\n{}{}", ended.stderr, ended.stdout);
        ended
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}", self.id(), self.log());
        }
    }
}

impl Ended {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {}", self.stdout))
    }

    #[track_caller]
    pub fn said(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no \"{words}\" in: {}", self.stderr);
        self
    }
}

pub fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

/// Every file in `folder` and below, in the order of their paths.
pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() { files.extend(files_in(&path)) } else { files.push(path) }
    }
    files.sort();
    files
}

pub fn flip_bit(file: &Path, offset: usize) {
    let mut bytes = fs::read(file).unwrap();
    bytes[offset] ^= 16;
    fs::write(file, bytes).unwrap();
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(2));
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(pause);
        pause = (began.elapsed() / 4).clamp(pause, Duration::from_millis(100));
    }
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("not a list: {value}"))
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("not a number: {value}"))
}

/// The first row of a report for `step`.
#[track_caller]
pub fn row<'a>(report: &'a Value, step: &str) -> &'a Value {
    list(&report["results"]).iter().find(|row| row["step"] == step).expect("the step has a row")
}

/// Every row of a report for `step`.
pub fn rows<'a>(report: &'a Value, step: &str) -> Vec<&'a Value> {
    list(&report["results"]).iter().filter(|row| row["step"] == step).collect()
}

/// The finding on a line of the plan's report at `index`.
#[track_caller]
pub fn finding(report: &Value, index: usize, line: usize) -> &str {
    report["reports"][index]["lines"][line]["finding"].as_str().expect("the line has a finding")
}

/// The text under `key` in each of `items`.
#[track_caller]
pub fn column<'a>(items: &'a Value, key: &str) -> Vec<&'a str> {
    list(items).iter().map(|item| item[key].as_str().unwrap_or("null")).collect()
}

/// The codes of the notes on the first row for `step`.
#[track_caller]
pub fn codes<'a>(report: &'a Value, step: &str) -> Vec<&'a str> {
    column(&row(report, step)["notes"], "code")
}

/// Whether `found` has all of `expected`. A later version may add keys.
pub fn includes(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(keys)) => {
            keys.iter().all(|(key, it)| found.get(key).is_some_and(|found| includes(found, it)))
        }
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len()
                && found.iter().zip(items).all(|(found, it)| includes(found, it))
        }
        _ => found == expected,
    }
}
