//! Loop devices, mounts and networks of a test's own, which are undone when they are dropped. They need root.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Home, Process};

/// Runs a `command` that must succeed, split at spaces, and returns its output.
#[track_caller]
pub fn system(command: &str) -> String {
    let mut words = command.split_whitespace();
    let output = Command::new(words.next().unwrap()).args(words).output().unwrap();
    assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[derive(Debug)]
pub struct Loop {
    pub device: String,
    pub backing: PathBuf,
}

impl Loop {
    /// Makes `backing`, and attaches it.
    pub fn new(backing: PathBuf, bytes: u64, flags: &str) -> Self {
        File::create_new(&backing).unwrap().set_len(bytes).unwrap();
        Self {
            device: system(&format!("losetup --find --show {flags} {}", backing.display())),
            backing,
        }
    }

    /// One of its attributes in sysfs.
    pub fn attribute(&self, name: &str) -> PathBuf {
        format!("/sys/block/{}/{name}", self.device.trim_start_matches("/dev/")).into()
    }

    /// The kernel's own counts. I/Os that it merged count as they were sent.
    pub fn counts(&self) -> HashMap<&'static str, f64> {
        let stat = fs::read_to_string(self.attribute("stat")).unwrap();
        let field: Vec<f64> = stat.split_whitespace().map(|it| it.parse().unwrap()).collect();
        HashMap::from([
            ("reads", field[0] + field[1]),
            ("bytes read", field[2] * 512.0),
            ("writes", field[4] + field[5]),
            ("bytes written", field[6] * 512.0),
            ("bytes discarded", field[13] * 512.0),
        ])
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        let _ = Command::new("losetup").args(["--detach", &self.device]).status();
    }
}

#[derive(Debug)]
pub struct Mount(PathBuf);

/// While this lives, writes to a mount hang.
#[derive(Debug)]
pub struct Frozen<'a>(&'a Mount);

impl Mount {
    /// Makes `folder`, and mounts `what` on it.
    pub fn new(what: &str, folder: PathBuf) -> Self {
        fs::create_dir(&folder).unwrap();
        system(&format!("mount {what} {}", folder.display()));
        Self(folder)
    }

    pub fn freeze(&self) -> Frozen<'_> {
        system(&format!("fsfreeze --freeze {}", self.0.display()));
        Frozen(self)
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("-l").arg(&self.0).status();
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let _ = Command::new("fsfreeze").arg("--unfreeze").arg(&self.0.0).status();
    }
}

/// An ext4 file system that writes back as late as it may, and whose power can be cut.
#[derive(Debug)]
pub struct Volume {
    mount: Mount,
    device: Loop,
}

impl Volume {
    const OPTIONS: &str = "-o commit=600,data=writeback,noauto_da_alloc";

    /// Makes `folder`, and mounts a new one on it.
    pub fn new(folder: PathBuf) -> Self {
        let device = Loop::new(folder.with_extension("ext4"), 256 << 20, "");
        system(&format!("mkfs.ext4 -q {}", device.device));
        Self { mount: Mount::new(&format!("{} {}", Self::OPTIONS, device.device), folder), device }
    }

    /// Drops all that has not reached the device, and mounts what is left. Nothing may have a file open.
    pub fn cut_power(&self) {
        let (folder, canary) = (self.mount.0.display(), self.mount.0.join("canary"));
        fs::write(&canary, "never synced").unwrap();
        system(&format!("xfs_io -x -c shutdown {folder}"));
        system(&format!("umount {folder}"));
        system(&format!("mount {} {} {folder}", Self::OPTIONS, self.device.device));
        assert_ne!(fs::read(canary).unwrap_or_default(), b"never synced", "the cut lost nothing");
    }
}

/// A network namespace, by its name. It begins with only loopback.
#[derive(Debug)]
pub struct Namespace(pub String);

impl Namespace {
    pub fn new(label: &str) -> Self {
        let name = format!("ssdrig-{}-{label}", std::process::id());
        system(&format!("ip netns add {name}"));
        system(&format!("ip -n {name} link set lo up"));
        Self(name)
    }

    /// Starts `inner` in it, in `home`'s folder and with mounts of its own.
    pub fn start(&self, home: &Home, inner: &Command) -> Process {
        let mut command = Command::new("ip");
        command.args(["netns", "exec", &self.0]).arg(inner.get_program()).args(inner.get_args());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
        home.start(command.current_dir(home.path("")))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new("ip").args(["netns", "delete", &self.0]).status();
    }
}

/// What a file, or a folder and all that is in it, takes on its disk.
pub fn disk_bytes(path: &Path) -> u64 {
    let within =
        fs::read_dir(path).into_iter().flatten().flatten().map(|entry| disk_bytes(&entry.path()));
    path.metadata().map_or(0, |it| it.blocks() * 512) + within.sum::<u64>()
}
