//! The manual's examples. A code block's first line says what is done with it:
//!
//! - `sh` is run, in order with the others of its page, and with its plans shortened;
//! - `sh not-run` needs hardware or would change the machine, so only the flags and values of its `ssdrig` commands are checked;
//! - `toml` is a plan, and is checked;
//! - `toml NAME` is saved under that name for the page's commands, or for those in `context`.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use ssdrig_tests::host::Namespace;
use ssdrig_tests::{Home, home};

use crate::{bash, in_repository, peer};

const PRELUDE: &str = r#"
ssdrig() {
    case $1 in
        coordinator | agent | demo)
            local log=$(mktemp -p .)
            "$BINARY" "$@" &>"$log" &
            until grep -qE 'listening| connected|sign-in' "$log"; do
                kill -0 $! || { cat "$log"; exit 1; }
                sleep 0.05
            done ;;
        run | submit) "$BINARY" "$@" --shorten 200 ;;
        *) "$BINARY" "$@" ;;
    esac
}
bay() { ssdrig enroll $1.img --name $1 --create 256MiB --yes; }
"#;

/// What a page takes for granted, and what tries those of its files that it does not use itself.
fn context(page: &str) -> (&'static str, &'static str) {
    match page {
        "access" => (
            "",
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -out state/lab.pem -keyout state/lab.key
            kill $!; wait; cp lab.toml state; ssdrig coordinator --tls",
        ),
        "agent" => (
            r#"bay bay1; printf '#!/bin/sh\nwhile echo 3; do sleep 0.1; done' >read-watts; chmod +x read-watts
            sed "s|/usr/local/bin|$PWD|" agent.toml >state/agent.toml"#,
            "",
        ),
        "api" => ("ssdrig coordinator; ssdrig agent --name rig1 --sim textbook", "ssdrig report 1 | grep -q textbook"),
        "backup" => (
            "ssdrig run torture --sim textbook; cp lab.toml state; ssdrig coordinator",
            "until ls state/backups/*Z.backup; do sleep 0.1; done",
        ),
        "damage" => ("ssdrig run power --sim textbook", ""),
        "campaigns" => (
            "sed -i 's/^name = .torture./&\\nshorten = 200/; 1i simulated = true' nightly.toml
            sed -i 's/pool = .soak./host = \"rig\"/' nightly.toml
            ssdrig coordinator; ssdrig agent --name rig $(printf -- '--sim textbook %.0s' {1..6})
            ssdrig submit torture --on host=rig --set torture.duration=30min --wait; ssdrig baseline pin firmware-1.2 1",
            "",
        ),
        "fio" => ("bay bay1; printf '[job]\\nrw=randrw\\ndirect=1\\nsize=8m\\n' >mixed.fio", ""),
        "first-drive" | "lab" => ("bay bay1", ""),
        "formats" => (
            r#"ssdrig run power --sim textbook; ssdrig run power --sim textbook
            ssdrig coordinator; ssdrig agent --name rig --sim textbook
            printf '%s\n' 'name = "nightly"' 'schedule = "0 2 * * *"' 'time_zone = "UTC"' 'simulated = true' \
                'select = { host = "rig" }' 'plan = [{ name = "power" }]' >nightly.toml
            ssdrig campaign apply nightly.toml; ssdrig campaign run nightly --wait"#,
            "",
        ),
        "plans" => ("", "echo \"step = [{ do = 'fill' }]\" | cat - target.toml >whole.toml; ssdrig check whole.toml"),
        "reports" => ("", "ssdrig plans torture | cat - report.toml >whole.toml; ssdrig check whole.toml"),
        "simulator" => ("", "ssdrig models textbook | cat - fault.toml >faulty.toml; ssdrig check torture --sim faulty.toml --sim pair.toml"),
        "traces" => ("mkdir traces; echo 128166372003061629,web,0,Read,8192,4096,1331 | gzip >traces/web.csv.gz", ""),
        _ => ("", ""),
    }
}

fn pages() -> Vec<PathBuf> {
    let files =
        ["", "docs"].into_iter().flat_map(|folder| fs::read_dir(in_repository(folder)).unwrap());
    files
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == "md"))
        .collect()
}

/// Each code block's first line, and its text.
fn blocks(page: &str) -> Vec<(String, String)> {
    let events: Vec<_> = pulldown_cmark::TextMergeStream::new(Parser::new(page)).collect();
    let block = |pair: &[Event]| match pair {
        [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))), Event::Text(text)] => {
            Some((info.to_string(), text.to_string()))
        }
        _ => None,
    };
    events.windows(2).filter_map(block).collect()
}

/// Saves the page's files in `home`.
fn script(home: &Home, path: &Path) -> String {
    let (before, after) = context(path.file_stem().unwrap().to_str().unwrap());
    let (mut commands, mut files) = (String::new(), Vec::new());
    for (number, (info, text)) in blocks(&fs::read_to_string(path).unwrap()).into_iter().enumerate()
    {
        match *Vec::from_iter(info.split(' ')) {
            ["sh"] => {
                assert!(
                    !text.contains("/dev/") && !text.contains("sudo"),
                    "mark as not-run: {text}"
                );
                commands += &text;
            }
            ["sh", "not-run"] => {
                let lines = text
                    .lines()
                    .map(|it| it.trim_start_matches("sudo -u ssdrig ").trim_start_matches("sudo "));
                for arguments in
                    lines.filter_map(|it| it.strip_prefix("ssdrig ")?.split(['#', '>']).next())
                {
                    home.run(&format!("{arguments} --help"), 0);
                }
            }
            ["toml"] => {
                home.write(&format!("{number}.toml"), text);
                commands += &format!("ssdrig check {number}.toml\n");
            }
            ["toml", name] => {
                home.write(name, text);
                files.push(name.to_owned());
            }
            _ => assert!(!info.starts_with("sh") && !info.starts_with("toml"), "{info}"),
        }
    }
    let script = format!("{PRELUDE}set -x\n{before}\n{commands}{after}");
    assert!(files.iter().all(|name| script.contains(name)), "nothing tries one of {files:?}");
    script
}

#[test]
#[ignore = "needs root and grpcurl"]
fn the_manuals_commands_run_and_its_plans_are_sound() {
    for page in pages() {
        let (home, network) = (home!(), Namespace::new("manual"));
        home.write("page.sh", script(&home, &page));
        // What the page leaves running ends with its namespace of processes.
        let mut shell = bash(
            "exec unshare --pid --mount-proc --kill-child bash -euo pipefail page.sh </dev/null",
        );
        shell
            .env("BINARY", env!("CARGO_BIN_EXE_ssdrig"))
            .env(
                "PATH",
                format!("{}:{}", std::env::var("PATH").unwrap(), peer("conda/bin").display()),
            )
            .env("SSDRIG_HOME", home.path("state"))
            .env("TMPDIR", home.path(""));
        println!("{}", page.display());
        network.start(&home, &shell).ends_with(0);
    }
}

#[test]
fn the_manuals_links_lead_somewhere_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    for page in pages() {
        let name = page.file_name().unwrap().to_str().unwrap();
        assert!(name == "README.md" || readme.contains(&format!("{name})")), "{name}");
        for event in Parser::new(&fs::read_to_string(&page).unwrap()) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event
            else {
                continue;
            };
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = page.with_file_name(if file.is_empty() { name } else { file });
            let has_heading = || {
                let slug = |it: &str| {
                    it.to_lowercase().replace(' ', "-").replace([',', ':', '`', '\''], "")
                };
                let text = fs::read_to_string(&target).unwrap();
                text.lines().filter_map(|it| it.split_once("# ")).any(|it| slug(it.1) == anchor)
            };
            let is_sound =
                dest_url.contains("://") || target.exists() && (anchor.is_empty() || has_heading());
            assert!(is_sound, "{name}: {dest_url}");
        }
    }
}
