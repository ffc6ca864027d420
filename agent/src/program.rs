//! Runs an external program, such as smartctl, a power meter's reader or a hook (a program that a
//! plan runs as a step), without a shell and within a time limit.
//!
//! Each error here is a phrase such as "was stopped", which the caller puts after its own name for
//! the program.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use ssdrig_model::text::printable;
use ssdrig_model::units;

/// Only this much of the end of a program's stdout is kept, and as much of its stderr.
const MAX_OUTPUT_BYTES: u64 = 4 << 20;

/// The last line of a program's output is cut to this many characters.
const MAX_LINE_CHARS: usize = 200;

/// The wait between two checks on a running program starts at this, and doubles each time.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The wait between two checks on a running program never exceeds this.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// The exit status and the output of a program that has ended.
#[derive(Debug)]
pub(crate) struct ProgramOutput {
    pub status: ExitStatus,
    pub stdout: String,
    stderr: String,
}

/// A program that has been started, and the temporary files that receive its output.
struct RunningProgram {
    child: Child,
    stdout: File,
    stderr: File,
}

/// Runs `command` until it exits, with whatever status. If `time_limit` passes first, or
/// `should_continue` returns false, the program's whole process group is killed.
pub(crate) fn run(
    mut command: Command,
    time_limit: Duration,
    mut should_continue: impl FnMut() -> bool,
) -> Result<ProgramOutput, String> {
    let name = printable(&command.get_program().to_string_lossy()).into_owned();
    let cannot_run = |error: io::Error| format!("cannot be run as {name}: {error}");
    let RunningProgram { mut child, stdout, stderr } = spawn(&mut command).map_err(cannot_run)?;

    let started = Instant::now();
    let mut poll_interval = MIN_POLL_INTERVAL;
    let why_stopped = loop {
        if let Some(status) = child.try_wait().map_err(cannot_run)? {
            return Ok(ProgramOutput {
                status,
                stdout: read_tail(stdout).map_err(cannot_run)?,
                stderr: read_tail(stderr).map_err(cannot_run)?,
            });
        }
        if started.elapsed() >= time_limit {
            break format!(
                "was stopped at its time limit of {}",
                units::format_duration(time_limit)
            );
        }
        if !should_continue() {
            break "was stopped".to_owned();
        }
        std::thread::sleep(poll_interval);
        poll_interval = MAX_POLL_INTERVAL.min(2 * poll_interval);
    };

    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    // A program that is waiting for a hung drive does not die until the drive answers, so another
    // thread reaps it.
    std::thread::spawn(move || child.wait());
    Err(why_stopped)
}

/// Makes the kernel kill the program if the thread that starts it dies.
///
/// Call this only where it is needed, because it makes `Command` use `fork` and not `posix_spawn`.
/// The page faults that follow a fork would show in the latencies of any step that is under way.
pub(crate) fn kill_when_this_thread_dies(command: &mut Command) {
    #[allow(unsafe_code)]
    // SAFETY: between fork and exec, this makes one system call, and neither allocates nor locks.
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

/// Starts `command` in a process group of its own, so that its children can be killed with it.
fn spawn(command: &mut Command) -> io::Result<RunningProgram> {
    // The output goes to files, because a program blocks once it has filled a pipe.
    let stdout = tempfile::tempfile()?;
    let stderr = tempfile::tempfile()?;
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?)
        .process_group(0);
    Ok(RunningProgram { child: command.spawn()?, stdout, stderr })
}

/// Reads the last [`MAX_OUTPUT_BYTES`] of `file` as text.
fn read_tail(mut file: File) -> io::Result<String> {
    let start = file.metadata()?.len().saturating_sub(MAX_OUTPUT_BYTES);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::new();
    file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns the last line of `text` that is not blank, shortened and made safe to print.
fn last_line(text: &str) -> String {
    let line = text.trim_end().rsplit(['\n', '\r']).next().unwrap_or_default().trim();
    let shortened: String = line.chars().take(MAX_LINE_CHARS).collect();
    printable(&shortened).into_owned()
}

impl ProgramOutput {
    /// Fails unless the program exited with status 0. The error quotes the last line of its stderr.
    pub fn require_success(self) -> Result<Self, String> {
        if self.status.success() {
            return Ok(self);
        }
        let message = last_line(&self.stderr);
        if message.is_empty() {
            Err(format!("failed ({})", self.status))
        } else {
            Err(format!("failed ({}), saying `{message}`", self.status))
        }
    }

    /// Parses the last line of stdout as a finite number. Returns the number, and the line as the
    /// program printed it.
    pub fn last_line_as_number(&self) -> Result<(f64, String), String> {
        let line = last_line(&self.stdout);
        match line.parse::<f64>() {
            Ok(number) if number.is_finite() => Ok((number, line)),
            _ => Err(format!("printed `{line}` as its last line, where only a number is expected")),
        }
    }
}
