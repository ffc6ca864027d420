//! Running another program: with no shell, and within a time limit.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use ssdrig_model::text::printable;
use ssdrig_model::units;

/// How much is kept of the end of its output, and of the last line of its errors.
const MAX_OUTPUT_BYTES: u64 = 4 << 20;
const MAX_ERROR_CHARS: usize = 200;

const LONGEST_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    stderr: String,
}

/// Runs `command` to its end. It is killed, with all that it started, at `limit`, or once `goes_on`
/// says no. An error is a clause about it.
pub(crate) fn run(
    mut command: Command,
    limit: Duration,
    mut goes_on: impl FnMut() -> bool,
) -> Result<Output, String> {
    let name = printable(&command.get_program().to_string_lossy()).into_owned();
    let cannot = |error: io::Error| format!("cannot be run as {name}: {error}");
    let (mut child, stdout, stderr) = spawn(&mut command).map_err(cannot)?;
    let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
    let why = loop {
        if let Some(status) = child.try_wait().map_err(cannot)? {
            return Ok(Output {
                status,
                stdout: tail(stdout).map_err(cannot)?,
                stderr: tail(stderr).map_err(cannot)?,
            });
        }
        if began.elapsed() >= limit {
            break format!("was stopped at its time limit of {}", units::duration(limit));
        }
        if !goes_on() {
            break "was stopped".to_owned();
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    };
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    // One that is waiting for a hung drive does not die until the drive answers.
    std::thread::spawn(move || child.wait());
    Err(why)
}

/// Has the program killed if this thread dies. That takes a true fork, whose page faults would show
/// in the latencies of any step that is under way.
pub(crate) fn tie_to_this_thread(command: &mut Command) {
    #[allow(unsafe_code)]
    // SAFETY: between fork and exec, this makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

/// Its output goes to files, which it cannot fill and then wait on as it could a pipe.
fn spawn(command: &mut Command) -> io::Result<(Child, File, File)> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .process_group(0);
    Ok((command.spawn()?, stdout, stderr))
}

fn tail(mut file: File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_OUTPUT_BYTES)))?;
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn last_line(text: &str) -> String {
    let line = text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default().trim();
    printable(&line.chars().take(MAX_ERROR_CHARS).collect::<String>()).into_owned()
}

impl Output {
    pub fn succeeded(self) -> Result<Self, String> {
        if self.status.success() {
            return Ok(self);
        }
        let said = Some(last_line(&self.stderr))
            .filter(|it| !it.is_empty())
            .map(|it| format!(", saying `{it}`"));
        Err(format!("failed ({}){}", self.status, said.unwrap_or_default()))
    }

    /// The number that is the last line of its output, and that line.
    pub fn number(&self) -> Result<(f64, String), String> {
        let line = last_line(&self.stdout);
        match line.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok((number, line)),
            _ => Err(format!("printed `{line}` as its last line, which is not a number alone")),
        }
    }
}
