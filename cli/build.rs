//! Finds the commit for `--version`. `SSDRIG_COMMIT` gives it to a build that has no repository.

use std::process::Command;

fn main() {
    println!("cargo::rerun-if-env-changed=SSDRIG_COMMIT");
    let given = std::env::var("SSDRIG_COMMIT").ok().filter(|it| !it.is_empty());
    let commit = given.or_else(checked_out).unwrap_or_else(|| "unknown commit".into());
    println!("cargo::rustc-env=SSDRIG_BUILT_FROM={commit}");
}

fn checked_out() -> Option<String> {
    // Every commit, checkout and reset adds to this log.
    println!("cargo::rerun-if-changed={}", git(&["rev-parse", "--git-path", "logs/HEAD"])?);
    git(&["rev-parse", "--short=10", "HEAD"])
}

/// The folder is named, so that git does not find some other repository further up.
fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").arg("--git-dir=../.git").args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
