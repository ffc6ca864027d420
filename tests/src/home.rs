//! A test's temporary folder, and the ways to run the binary in it.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::Value;
use tempfile::TempDir;

use crate::{Process, ProcessOutput, ResourceUsage, eventually, list, row};

/// A temporary folder that stands for one machine. It is deleted when it is dropped.
///
/// The folder is the working directory of every command, so a test can name its files by relative
/// paths. Its subfolder `state` is `SSDRIG_HOME`. Commands find a coordinator that runs in the same
/// home by themselves. To imitate a second machine, make a second home, and use
/// [`Self::spawn_remote`].
///
/// Wherever a method takes `arguments`, they are one string that is split at white space, with no
/// quoting. To pass an argument that has a space, add it to a [`Self::command`].
#[derive(Debug)]
pub struct Home {
    binary: PathBuf,
    folder: TempDir,
    /// How many processes have been started. The count names each process's output files.
    processes_started: AtomicU32,
}

impl Home {
    /// Makes an empty home for the program at the path `binary`. Most tests use
    /// [`home!`](crate::home!), which passes the binary under test.
    pub fn new(binary: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { binary: binary.into(), folder, processes_started: AtomicU32::new(0) }
    }

    /// Returns the absolute path of `name` in the folder. An empty name gives the folder itself.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the file `name` in the folder.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Reads the file `name` in the folder.
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Writes `plan.toml`. Each of the `steps` has one step's keys, as in a TOML inline table:
    /// `"do = 'fill', span = '1MiB'"`.
    pub fn write_plan(&self, steps: &[&str]) {
        self.write("plan.toml", format!("step = [\n{{ {} }},\n]", steps.join(" },\n{ ")));
    }

    /// Writes `nightly.toml`, a campaign that runs `plan.toml`. `select` has the keys of its
    /// selector, such as `"host = 'rig'"`.
    ///
    /// The campaign comes due only on leap days, so a test starts each night with `campaign run`.
    pub fn write_campaign(&self, select: &str) {
        let when = "name = 'nightly'\nschedule = '0 0 29 2 *'\ntime_zone = 'UTC'";
        let what =
            format!("simulated = true\nselect = {{ {select} }}\nplan = [{{ name = 'plan.toml' }}]");
        self.write("nightly.toml", format!("{when}\n{what}"));
    }

    /// Writes `state/agent.toml`, which has this machine's hooks, meters and timeouts.
    pub fn write_agent_config(&self, text: &str) {
        fs::create_dir_all(self.path("state")).unwrap();
        self.write("state/agent.toml", text);
    }

    /// Prepares a command that runs the binary with `arguments`, for a test to add to and then pass
    /// to [`Self::start`]. The command inherits no environment variables, not even `PATH`.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        command.env_clear().env("SSDRIG_HOME", self.path("state")).stdin(Stdio::null());
        command
    }

    /// Starts `command`, which may be any program, and saves its output in files in the folder.
    pub fn start(&self, command: &mut Command) -> Process {
        let number = self.processes_started.fetch_add(1, Ordering::Relaxed);
        let stdout_path = self.path(&format!("{number}.out"));
        let stderr_path = self.path(&format!("{number}.err"));
        Process::start(command, stdout_path, stderr_path)
    }

    /// Starts the binary with `arguments`, and returns without waiting for it.
    pub fn spawn(&self, arguments: &str) -> Process {
        self.start(&mut self.command(arguments))
    }

    /// Runs the binary with `arguments`, and asserts that it exits with `status`.
    ///
    /// | status | meaning |
    /// |---|---|
    /// | 0 | success, or a run that passed |
    /// | 1 | a drive or a gate failed |
    /// | 2 | the arguments or the plan are wrong |
    /// | 3 | inconclusive, as after a fault of the rig |
    /// | 4 | refused, for safety or because the drive lacks a command |
    /// | 5 | the run was cancelled |
    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> ProcessOutput {
        self.spawn(arguments).assert_exit(status)
    }

    /// Runs the binary with `arguments` and `--json`, asserts that it succeeds, and returns what it
    /// printed.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --json"), 0).json()
    }

    /// Runs `command`, asserts that it succeeds, and returns the CPU time and memory that it used.
    /// Unlike the other methods, this waits with no timeout.
    pub fn measure_usage(&self, command: &mut Command) -> ResourceUsage {
        self.start(command).wait_for_usage()
    }

    /// Creates the file `NAME.img`, and enrolls it as the drive `name`. `size` has a unit, as in
    /// `"8MiB"`.
    pub fn enroll_file(&self, name: &str, size: &str) {
        self.run(&format!("enroll {name}.img --name {name} --create {size} --yes"), 0);
    }

    /// Starts a coordinator on a free port, and waits until it is listening.
    pub fn start_coordinator(&self) -> Process {
        let coordinator = self.spawn("coordinator --listen 127.0.0.1:0");
        coordinator.await_stderr("listening");
        coordinator
    }

    /// Starts a coordinator that also serves its dashboard, and waits until it is listening.
    /// Returns the process, and the dashboard's origin as `http://HOST:PORT`.
    pub fn start_coordinator_with_dashboard(&self) -> (Process, String) {
        let coordinator = self.spawn("coordinator --listen 127.0.0.1:0 --http 127.0.0.1:0");
        coordinator.await_stderr("listening");

        let link = self.sign_in_link();
        let origin = link.split("/sign-in").next().unwrap();
        (coordinator, origin.to_owned())
    }

    /// Returns a URL that signs a browser in to the dashboard of this home's coordinator.
    pub fn sign_in_link(&self) -> String {
        self.json("dashboard")["link"].as_str().unwrap().to_owned()
    }

    /// Runs `ssdrig token` with `arguments`, such as `"join"` or `"create dana --role viewer"`, and
    /// returns the new token.
    pub fn create_token(&self, arguments: &str) -> String {
        self.json(&format!("token {arguments}"))["token"].as_str().unwrap().to_owned()
    }

    /// Starts the binary with `arguments`, as a client or an agent of the coordinator at `address`.
    /// The process authenticates with `token`.
    pub fn spawn_remote(&self, arguments: &str, address: &str, token: &str) -> Process {
        let mut command = self.command(&format!("{arguments} --coordinator {address}"));
        command.env("SSDRIG_TOKEN", token);
        self.start(&mut command)
    }

    /// Starts `ssdrig agent` with `arguments`, and waits until it has connected to this home's
    /// coordinator.
    pub fn start_agent(&self, arguments: &str) -> Process {
        let agent = self.spawn(&format!("agent {arguments}"));
        agent.await_stderr(" connected coordinator");
        agent
    }

    /// Waits until the step named `step` of run number `run` has at least `count` samples. Use this
    /// to act in the middle of a step.
    pub fn await_samples(&self, run: u32, step: &str, count: usize) {
        eventually(&format!("{count} samples of {step}"), || {
            // The command fails until the run exists.
            let output = self.spawn(&format!("report {run} --json --samples")).wait();
            if output.status != Some(0) {
                return false;
            }
            list(&row(&output.json(), step)["samples"]).len() >= count
        });
    }
}
