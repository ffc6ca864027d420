//! Who else is using a drive or a file. An exclusive open does not say who, and misses a loop
//! device on top and a plain writer.

use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use ssdrig_model::text::printable;

use crate::hardware::sysfs::{Block, children, parse_device};

/// The most of a command line that a message quotes.
const MAX_COMMAND_CHARS: usize = 100;

/// A clause for each user of a file or a device, other than this process.
pub(super) fn users_of(metadata: &Metadata, block: Option<&Block>) -> Vec<String> {
    let backing = block.and_then(Block::backing_file).and_then(|path| path.metadata().ok());
    let beneath = backing
        .as_ref()
        .filter(|it| it.file_type().is_block_device())
        .and_then(|it| Block::of(it.rdev()));
    let blocks: Vec<_> =
        block.into_iter().chain(&beneath).flat_map(Block::with_partitions).collect();
    let mut files = vec![(metadata.dev(), metadata.ino())];
    files.extend(block.and_then(Block::backing_inode));
    for node in blocks.iter().flat_map(|block| block.node().metadata()) {
        files.push((node.dev(), node.ino()));
    }
    let is_ours = |other: &Path| {
        other.metadata().is_ok_and(|other| match other.file_type().is_block_device() {
            true => blocks.iter().any(|block| block.device() == Some(other.rdev())),
            false => files.contains(&(other.dev(), other.ino())),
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
        if let Some(file) = other.backing_file()
            && (is_ours(&file) || other.backing_inode().is_some_and(|it| files.contains(&it)))
        {
            users.push(format!("{} is attached to {}", other.node().display(), file.display()));
        }
    }
    users.extend(children(Path::new("/proc")).filter_map(|process| writer(&process, &files)));
    users
}

fn mounts(blocks: &[Block]) -> Vec<String> {
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let mount = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        let device = parse_device(fields.get(2)?)?;
        // Btrfs has a number of its own, so only its source tells.
        let source =
            fields.iter().skip_while(|it| **it != "-").nth(2).filter(|it| it.starts_with("/dev/"));
        let source = source.and_then(|path| fs::metadata(path).ok()).map(|it| it.rdev());
        let block = blocks
            .iter()
            .find(|block| block.device().is_some_and(|it| it == device || Some(it) == source))?;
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

/// Describes the `process`, if it has one of `files` open for writing. Each is a device and an inode.
fn writer(process: &Path, files: &[(u64, u64)]) -> Option<String> {
    let pid = process.file_name()?.to_str()?.parse::<u32>().ok();
    let pid = pid.filter(|pid| *pid != std::process::id())?;
    let is_ours = |link: &Path| {
        // A link is followed only if its inode matches, because following one to a dead mount hangs.
        let info = fs::read_to_string(process.join("fdinfo").join(link.file_name()?)).ok()?;
        let inode = info.lines().find_map(|line| line.strip_prefix("ino:")?.trim().parse().ok());
        files.iter().find(|file| inode.is_none_or(|inode: u64| inode == file.1))?;
        link.metadata().ok().filter(|it| files.contains(&(it.dev(), it.ino())))
    };
    let writes =
        |link: &PathBuf| link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0);
    children(&process.join("fd")).filter(writes).find_map(|link| is_ours(&link))?;
    Some(format!("{} has it open for writing", describe(pid)))
}

/// A process's number and its command line.
pub(super) fn describe(pid: u32) -> String {
    let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let command = String::from_utf8_lossy(&command).replace('\0', " ");
    let command: String = command.trim().chars().take(MAX_COMMAND_CHARS).collect();
    format!("process {pid} ({})", printable(&command))
}
