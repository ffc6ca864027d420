//! A drive with a volatile write cache that we did not write: nbdkit's cache filter, over a file.
//! The cache holds each write until a flush, so killing nbdkit is a power cut.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::eventually;

const IMAGE_BYTES: u64 = 8 << 20;

/// One nbdkit server, for qemu to use as a drive. [`guest::run`](crate::guest::run) says what the
/// names mean. Dropping it kills the server.
pub(crate) struct NbdDrive {
    pub name: String,
    /// The folder of the drive's image, which is called `name`, and of its socket.
    folder: PathBuf,
    server: Option<Child>,
}

impl NbdDrive {
    /// Makes a blank drive in `folder`, and switches it on.
    pub fn new(name: &str, folder: &Path) -> Self {
        File::create(folder.join(name)).unwrap().set_len(IMAGE_BYTES).unwrap();
        let mut drive = Self { name: name.to_owned(), folder: folder.to_owned(), server: None };
        drive.switch_on();
        drive
    }

    /// Returns the value of the `-drive` option, for a qemu that runs in the drive's folder.
    pub fn qemu_options(&self) -> String {
        let name = &self.name;
        // qemu holds I/Os for this many seconds while it has no connection, and then fails them.
        let patience = if name == "stalling" { 100 } else { 0 };
        format!(
            "id={name},if=none,driver=nbd,server.type=unix,server.path={name}.socket,\
             reconnect-delay={patience},werror=report,cache=writeback"
        )
    }

    pub fn switch_on(&mut self) {
        let name = &self.name;
        let socket = format!("{name}.socket");
        let pid_file = format!("{name}.pid");
        for stale in [&socket, &pid_file] {
            let _ = fs::remove_file(self.folder.join(stale));
        }

        let mut nbdkit = Command::new("nbdkit");
        nbdkit.args(["--foreground", "--unix", &socket, "--pidfile", &pid_file]);
        if name == "lying" {
            nbdkit.args(["--filter=fua", "--filter=cache", "file", name, "fuamode=discard"]);
        } else {
            nbdkit.args(["--filter=cache", "file", name]);
        }
        nbdkit.args(["cache=writeback", "cache-min-block-size=4096"]);
        nbdkit.current_dir(&self.folder).stdin(Stdio::null());
        self.server = Some(nbdkit.spawn().expect("tests/system/install installs nbdkit"));
        // nbdkit writes this file when it is ready.
        eventually("nbdkit to start", || self.folder.join(&pid_file).exists());
    }

    pub fn switch_off(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }
}

impl Drop for NbdDrive {
    fn drop(&mut self) {
        self.switch_off();
    }
}
