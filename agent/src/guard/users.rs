//! Who else is using a drive or a file. An exclusive open does not say who, and misses a loop
//! device on top and a plain writer.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use ssdrig_model::text::printable;

use super::sysfs::{Block, children, parse_device};

/// The most of a command line that a message quotes.
const MAX_COMMAND_CHARS: usize = 100;

/// A clause for each user of the file or device at the canonical `path`, other than this process.
pub(super) fn users(path: &Path, metadata: &Metadata, block: Option<&Block>) -> Vec<String> {
    let blocks = block.map(Block::with_partitions).unwrap_or_default();
    let backing = block.and_then(Block::backing_file).and_then(|path| path.metadata().ok());
    let same_file = |a: &Metadata, b: &Metadata| (a.dev(), a.ino()) == (b.dev(), b.ino());
    let is_ours = |other: &Path| {
        other.metadata().is_ok_and(|other| match other.file_type().is_block_device() {
            true => blocks.iter().any(|block| block.device() == Some(other.rdev())),
            false => [metadata].into_iter().chain(&backing).any(|ours| same_file(ours, &other)),
        })
    };
    let mut users = mounts(&blocks);
    for block in &blocks {
        let holder = |it: Block| it.text("dm/name").unwrap_or_else(|| it.name());
        let held = |it| format!("{} is part of {}", block.node().display(), holder(it));
        users.extend(block.holders().into_iter().map(held));
    }
    users.extend(swaps().filter(|it| is_ours(it)).map(|it| format!("{} is swap", it.display())));
    for other in Block::all().iter().filter(|other| Some(*other) != block) {
        if let Some(file) = other.backing_file().filter(|file| is_ours(file)) {
            users.push(format!("{} is attached to {}", other.node().display(), file.display()));
        }
    }
    let paths: Vec<_> = blocks.iter().map(Block::node).chain([path.to_owned()]).collect();
    users.extend(children(Path::new("/proc")).filter_map(|process| writer(&process, &paths)));
    users
}

fn mounts(blocks: &[Block]) -> Vec<String> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mount = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let device = parse_device(fields.get(2)?)?;
        let block = blocks.iter().find(|block| block.device() == Some(device))?;
        Some(format!("{} is mounted on {}", block.node().display(), unescape(fields.get(4)?)))
    };
    String::from_utf8_lossy(&table).lines().filter_map(mount).collect()
}

fn swaps() -> impl Iterator<Item = PathBuf> {
    let table = fs::read_to_string("/proc/swaps").unwrap_or_default();
    let paths = table.lines().skip(1).filter_map(|line| line.split_whitespace().next());
    paths.map(|path| unescape(path).into()).collect::<Vec<_>>().into_iter()
}

fn unescape(path: &str) -> String {
    path.replace("\\040", " ")
}

/// Describes the `process`, if it has one of `paths` open for writing. Links are compared and not
/// followed, because following another process's link to a dead mount would hang.
fn writer(process: &Path, paths: &[PathBuf]) -> Option<String> {
    let pid = process.file_name()?.to_str()?.parse::<u32>().ok();
    let pid = pid.filter(|pid| *pid != std::process::id())?;
    children(&process.join("fd")).find(|link| {
        fs::read_link(link).is_ok_and(|target| paths.contains(&target))
            && link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
    })?;
    let command = fs::read(process.join("cmdline")).unwrap_or_default();
    let command = String::from_utf8_lossy(&command).replace('\0', " ");
    let command: String = command.trim().chars().take(MAX_COMMAND_CHARS).collect();
    Some(format!("process {pid} ({}) has it open for writing", printable(&command)))
}
