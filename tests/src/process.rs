//! A process that a test has started, and what it leaves when it exits.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use wait4::Wait4;

use crate::eventually;

/// A running process, whose output goes to files that the test can read at any time.
///
/// Dropping it sends SIGKILL, so `drop(coordinator)` imitates a crash. To keep a daemon running,
/// bind it to a name such as `_agent`, and not to `_`. If the test is failing when the process is
/// dropped, the process's standard error is printed.
#[derive(Debug)]
pub struct Process {
    child: Child,
    /// Whether `wait4` has reaped the process. `child` does not know of that, and would send its
    /// signal to whichever process has the id now.
    is_reaped: bool,
    stdout_path: PathBuf,
    stderr_path: PathBuf,
}

/// The exit status and the output of a process that has ended.
#[derive(Debug)]
pub struct ProcessOutput {
    /// The exit status. It is `None` if a signal killed the process.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// What a process used in its whole life, and what it printed.
#[derive(Debug)]
pub struct ResourceUsage {
    /// The sum of user time and system time.
    pub cpu_seconds: f64,
    /// The largest resident set size.
    pub peak_bytes: u64,
    pub stdout: String,
}

impl Process {
    pub(crate) fn start(command: &mut Command, stdout_path: PathBuf, stderr_path: PathBuf) -> Self {
        command.stdout(File::create(&stdout_path).unwrap());
        command.stderr(File::create(&stderr_path).unwrap());
        Self { child: command.spawn().unwrap(), is_reaped: false, stdout_path, stderr_path }
    }

    /// Returns the process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal to the process, and returns at once.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns what the process has written to its standard output so far.
    pub fn stdout(&self) -> String {
        read_text(&self.stdout_path)
    }

    /// Returns what the process has written to its standard error so far. A daemon logs there.
    pub fn stderr(&self) -> String {
        read_text(&self.stderr_path)
    }

    /// Waits until the process's standard error contains `text`. Text that was written before this
    /// call counts too.
    #[track_caller]
    pub fn await_stderr(&self, text: &str) {
        eventually(&format!("\"{text}\""), || self.stderr().contains(text));
    }

    /// Returns whether the process has exited, without waiting.
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// Waits until the process exits, with any status.
    pub fn wait(mut self) -> ProcessOutput {
        eventually("the process to end", || self.has_ended());
        let status = self.child.wait().unwrap().code();
        ProcessOutput { status, stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Waits until the process exits, and asserts that its exit status is `status`.
    #[track_caller]
    pub fn assert_exit(self, status: i32) -> ProcessOutput {
        let output = self.wait();
        assert_eq!(output.status, Some(status), "\n{}{}", output.stderr, output.stdout);
        output
    }

    /// Waits with no timeout until the process exits, and asserts that it succeeded.
    pub(crate) fn wait_for_usage(mut self) -> ResourceUsage {
        let exit = self.child.wait4().unwrap();
        assert!(exit.status.success(), "{}", self.stderr());
        self.is_reaped = true;

        ResourceUsage {
            cpu_seconds: (exit.rusage.utime + exit.rusage.stime).as_secs_f64(),
            peak_bytes: exit.rusage.maxrss,
            stdout: self.stdout(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.is_reaped {
            let _ = self.child.kill();
            let _ = self.child.wait();
        }
        if std::thread::panicking() {
            eprintln!("--- process {}\n{}", self.id(), self.stderr());
        }
    }
}

impl ProcessOutput {
    /// Parses the standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("not JSON: {}", self.stdout))
    }

    /// Asserts that the standard error contains `text`. Calls can be chained.
    #[track_caller]
    pub fn assert_stderr_has(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no \"{text}\" in: {}", self.stderr);
        self
    }
}

fn read_text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()
}
