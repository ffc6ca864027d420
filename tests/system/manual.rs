//! Tests that the manual's examples work, and that its links lead somewhere.
//!
//! The words after a code block's opening fence say what the test does with the block:
//!
//! - `sh` is run, in order with the other blocks of its page, and with its plans shortened.
//! - `sh not-run` needs hardware or would change the machine. Only the flags and values of its
//!   `ssdrig` commands are checked.
//! - `toml` is a plan, and is given to `ssdrig check`.
//! - `toml NAME` or `csv NAME` is saved as the file NAME. The page's commands must use that file,
//!   or else those in [`setup_commands`] or [`final_commands`] must.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TextMergeStream};
use ssdrig_tests::host::Namespace;
use ssdrig_tests::{Home, home};

use crate::{bash, in_repository, installed_tool};

/// The shell functions that each page's script starts with.
///
/// `ssdrig` wraps the binary. It starts a daemon in the background and waits until that is ready,
/// and it shortens each run. `bay NAME` enrolls a new file as the drive NAME.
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
        bench) "$BINARY" "$@" --size 8MiB --duration 20ms ;;
        *) "$BINARY" "$@" ;;
    esac
}
bay() { ssdrig enroll $1.img --name $1 --create 256MiB --yes; }
"#;

/// Returns the commands that set up what a page takes for granted, such as a drive or a lab. `page`
/// is the page's file name without `.md`.
fn setup_commands(page: &str) -> &'static str {
    match page {
        // This stands for the README's `cargo run`, which makes the home's first run.
        "README" => "ssdrig run torture --sim vertex3-120",
        "agent" => {
            r#"bay bay1
            printf '#!/bin/sh\nwhile echo 3; do sleep 0.1; done' >read-watts; chmod +x read-watts
            sed "s|/usr/local/bin|$PWD|" agent.toml >state/agent.toml"#
        }
        "api" => "ssdrig coordinator; ssdrig agent --name rig1 --sim textbook",
        "backup" => "ssdrig run torture --sim textbook; cp lab.toml state; ssdrig coordinator",
        "campaigns" => {
            "sed -i 's/^name = .torture./&\\nshorten = 200/; 1i simulated = true' nightly.toml
            sed -i 's/pool = .soak./host = \"rig\"/' nightly.toml
            ssdrig coordinator; ssdrig agent --name rig $(printf -- '--sim textbook %.0s' {1..6})
            ssdrig submit torture --on host=rig --set torture.duration=30min --wait
            ssdrig baseline pin firmware-1.2 1"
        }
        "damage" => "ssdrig run power --sim textbook",
        "fio" => "bay bay1; printf '[job]\\nrw=randrw\\ndirect=1\\nsize=8m\\n' >mixed.fio",
        "first-drive" | "lab" => "bay bay1",
        "formats" => {
            r#"ssdrig run power --sim textbook; ssdrig run power --sim textbook
            ssdrig coordinator; ssdrig agent --name rig --sim textbook
            printf '%s\n' 'name = "nightly"' 'schedule = "0 2 * * *"' 'time_zone = "UTC"' \
                'simulated = true' 'select = { host = "rig" }' 'plan = [{ name = "power" }]' \
                >nightly.toml
            ssdrig campaign apply nightly.toml; ssdrig campaign run nightly --wait"#
        }
        "traces" => {
            "mkdir traces
            echo 128166372003061629,web,0,Read,8192,4096,1331 | gzip >traces/web.csv.gz"
        }
        _ => "",
    }
}

/// Returns the commands that run after a page's own. They try the files that the page shows but
/// does not use, and check what its commands have done. `page` is its file name without `.md`.
fn final_commands(page: &str) -> &'static str {
    match page {
        "README" => "grep -q scratch torture.html",
        "access" => {
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -out state/lab.pem \
                -keyout state/lab.key
            kill $!; wait; cp lab.toml state; ssdrig coordinator --tls"
        }
        "api" => "ssdrig report 1 | grep -q textbook",
        "backup" => "until ls state/backups/*Z.backup; do sleep 0.1; done",
        "plans" => {
            "echo \"step = [{ do = 'fill' }]\" | cat - target.toml >whole.toml
            ssdrig check whole.toml"
        }
        "reports" => {
            "ssdrig plans torture | cat - report.toml >whole.toml; ssdrig check whole.toml"
        }
        "simulator" => {
            "ssdrig models textbook | cat - fault.toml >faulty.toml
            ssdrig check torture --sim faulty.toml --sim pair.toml"
        }
        _ => "",
    }
}

/// Returns the paths of the Markdown files in the root of the repository and in `docs`.
fn manual_pages() -> Vec<PathBuf> {
    let mut pages = Vec::new();
    for folder in ["", "docs"] {
        for entry in fs::read_dir(in_repository(folder)).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_some_and(|extension| extension == "md") {
                pages.push(path);
            }
        }
    }
    pages
}

/// A fenced code block in a page of the manual.
struct CodeBlock {
    /// The words after the opening fence, such as `sh not-run`.
    info: String,
    text: String,
}

fn code_blocks(markdown: &str) -> Vec<CodeBlock> {
    let events: Vec<_> = TextMergeStream::new(Parser::new(markdown)).collect();
    let mut blocks = Vec::new();
    for pair in events.windows(2) {
        if let [Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))), Event::Text(text)] = pair
        {
            blocks.push(CodeBlock { info: info.to_string(), text: text.to_string() });
        }
    }
    blocks
}

/// Checks the flags and values of each `ssdrig` command in a block that must not be run. With
/// `--help` added, the binary parses the arguments and does nothing else.
fn check_arguments_only(home: &Home, block_text: &str) {
    for line in block_text.lines() {
        let line = line.trim_start_matches("sudo -u ssdrig ").trim_start_matches("sudo ");
        let Some(rest) = line.strip_prefix("ssdrig ") else { continue };
        // A comment or a redirection ends the arguments.
        let arguments = rest.split(['#', '>']).next().unwrap();
        home.run(&format!("{arguments} --help"), 0);
    }
}

/// Returns the shell script that tries a page's examples. On the way, this saves the page's files
/// in `home`, and checks its `sh not-run` blocks.
fn prepare_page_script(home: &Home, page: &Path) -> String {
    let mut commands = String::new();
    let mut named_files = Vec::new();

    let blocks = code_blocks(&fs::read_to_string(page).unwrap());
    for (number, CodeBlock { info, text }) in blocks.into_iter().enumerate() {
        let info_words: Vec<&str> = info.split(' ').collect();
        match info_words[..] {
            ["sh"] => {
                // The script runs as root, so an example must never reach a real device.
                assert!(!text.contains("/dev/"), "mark as not-run: {text}");
                assert!(!text.contains("sudo"), "mark as not-run: {text}");
                commands += &text;
            }
            ["sh", "not-run"] => check_arguments_only(home, &text),
            ["toml"] => {
                home.write(&format!("{number}.toml"), text);
                commands += &format!("ssdrig check {number}.toml\n");
            }
            ["toml" | "csv", name] => {
                home.write(name, text);
                named_files.push(name.to_owned());
            }
            _ => {
                // A mistyped marker must not let a block go untested.
                assert!(!info.starts_with("sh"), "{info}");
                assert!(!info.starts_with("toml"), "{info}");
            }
        }
    }

    let page_name = page.file_stem().unwrap().to_str().unwrap();
    let before = setup_commands(page_name);
    let after = final_commands(page_name);
    let script = format!("{PRELUDE}set -x\n{before}\n{commands}{after}");
    for file in &named_files {
        assert!(script.contains(file), "no command uses {file} from the page {page_name}");
    }
    script
}

#[test]
#[ignore = "needs root and grpcurl"]
fn the_manuals_commands_run_and_its_plans_are_sound() {
    let tools = installed_tool("conda/bin");
    let search_path = format!("{}:{}", std::env::var("PATH").unwrap(), tools.display());

    for page in manual_pages() {
        let home = home!();
        let network = Namespace::new("manual");
        home.write("page.sh", prepare_page_script(&home, &page));

        // The script has its own PID namespace, so whatever it leaves running is killed with it.
        let mut shell = bash(
            "exec unshare --pid --mount-proc --kill-child bash -euo pipefail page.sh </dev/null",
        );
        shell
            .env("BINARY", env!("CARGO_BIN_EXE_ssdrig"))
            .env("PATH", &search_path)
            .env("SSDRIG_HOME", home.path("state"))
            .env("TMPDIR", home.path(""));

        println!("{}", page.display());
        network.start(&home, &shell).assert_exit(0);
    }
}

/// Returns the destination of each link and image in a page.
fn link_destinations(markdown: &str) -> Vec<String> {
    let mut destinations = Vec::new();
    for event in Parser::new(markdown) {
        if let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event {
            destinations.push(dest_url.to_string());
        }
    }
    destinations
}

/// Returns whether the Markdown file at `path` has a heading that `#anchor` leads to.
fn has_anchor(path: &Path, anchor: &str) -> bool {
    for line in fs::read_to_string(path).unwrap().lines() {
        let Some((_, heading)) = line.split_once("# ") else { continue };
        let slug = heading.to_lowercase().replace(' ', "-").replace([',', ':', '`', '\''], "");
        if slug == anchor {
            return true;
        }
    }
    false
}

#[test]
fn the_manuals_links_lead_somewhere_and_the_readme_lists_every_page() {
    let readme = fs::read_to_string(in_repository("README.md")).unwrap();
    for page in manual_pages() {
        let name = page.file_name().unwrap().to_str().unwrap();
        if name != "README.md" {
            assert!(readme.contains(&format!("{name})")), "the README does not link to {name}");
        }

        for destination in link_destinations(&fs::read_to_string(&page).unwrap()) {
            let is_external = destination.contains("://");
            if is_external {
                continue;
            }

            let (file, anchor) = destination.split_once('#').unwrap_or((&destination, ""));
            let target = page.with_file_name(if file.is_empty() { name } else { file });
            assert!(target.exists(), "{name}: there is no file for {destination}");
            if !anchor.is_empty() {
                assert!(has_anchor(&target, anchor), "{name}: no heading matches {destination}");
            }
        }
    }
}
