//! Finds the commit that `ssdrig --version` shows.
//!
//! A build that has no git repository can give the commit in `SSDRIG_COMMIT`.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=SSDRIG_COMMIT");
    let commit = match std::env::var("SSDRIG_COMMIT") {
        Ok(commit) if !commit.is_empty() => commit,
        _ => checked_out_commit().unwrap_or_else(|| "unknown commit".into()),
    };
    println!("cargo::rustc-env=SSDRIG_BUILT_FROM={commit}");
}

fn checked_out_commit() -> Option<String> {
    // Every commit, checkout and reset adds to HEAD's reflog. Cargo is told to watch that file, so
    // that it runs this script again whenever HEAD moves.
    let head_log = git(&["rev-parse", "--git-path", "logs/HEAD"])?;
    println!("cargo::rerun-if-changed={head_log}");
    git(&["rev-parse", "--short=10", "HEAD"])
}

/// Returns what git prints, or `None` if it fails.
fn git(arguments: &[&str]) -> Option<String> {
    // Without `--git-dir`, git might find some other repository further up.
    let output = Command::new("git").arg("--git-dir=../.git").args(arguments).output().ok()?;
    if !output.status.success() {
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
