//! Tests of an HTML report's charts in real browsers: reading them out, saving them and printing
//! them.

use std::fs;
use std::process::Command;

use ssdrig_tests::browser::Browser;
use ssdrig_tests::{HOSTILE, Home, eventually, home, number, rows};

use crate::browser::{check_page, write_hostile_plan};

/// WebDriver's codes for two keys.
const END_KEY: &str = "\u{e010}";
const LEFT_KEY: &str = "\u{e012}";

/// Stores a run of two drives, and opens its report.
fn open_hostile_report(home: &Home, browser: &Browser) {
    write_hostile_plan(home, "30s");
    home.run("run plan.toml --sim textbook --sim hdd-7200", 1);
    open_report(home, browser);
}

fn open_report(home: &Home, browser: &Browser) {
    home.run("report 1 --out run.html --charts images", 0);
    browser.open(&format!("file://{}", home.path("run.html").display()));
}

/// Clicks the first chart's button for a kind of file, and returns the file once it has arrived.
fn save(home: &Home, browser: &Browser, extension: &str) -> Vec<u8> {
    browser.click(&format!("Save {}", extension.to_uppercase()));
    let stem = browser.evaluate("document.querySelector('figure').dataset.file");
    let path = home.path(&format!("{}.{extension}", stem.as_str().unwrap()));
    eventually("the download", || path.metadata().is_ok_and(|file| file.len() > 0));
    fs::read(path).unwrap()
}

fn check_saving(home: &Home, browser: &Browser) {
    let image = save(home, browser, "png");
    assert!(image.starts_with(b"\x89PNG"));
    // A PNG file has its width in pixels at byte 16.
    assert_eq!(image[16..20], 1840u32.to_be_bytes());
    assert!(image.len() > 30_000, "the image is too small to have a chart in it");

    // The saved drawing is the one that `--charts` writes, and a program that is no browser draws
    // both.
    home.write("saved.svg", save(home, browser, "svg"));
    let mut files: Vec<_> =
        fs::read_dir(home.path("images")).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    let [saved, written] = [&home.path("saved.svg"), &files[0]].map(|path| {
        let output = Command::new("rsvg-convert").arg(path).output().unwrap();
        assert!(output.status.success());
        output.stdout
    });
    assert!(saved == written, "the two files look different");
}

#[test]
#[ignore = "needs Chromium"]
fn a_report_needs_nothing_else_and_its_charts_can_be_saved() {
    let home = home!();
    let browser = Browser::new(&home);
    open_hostile_report(&home, &browser);
    check_page(&browser, HOSTILE);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    check_saving(&home, &browser);
    assert_eq!(browser.take_console_warnings(), [""; 0]);
}

#[test]
#[ignore = "needs Firefox"]
fn charts_can_be_saved_in_firefox_too() {
    let home = home!();
    let browser = Browser::firefox(&home, &crate::installed_tool("conda/bin/geckodriver"));
    open_hostile_report(&home, &browser);
    check_saving(&home, &browser);
}

#[test]
#[ignore = "needs Chromium"]
fn a_line_is_read_out_by_keyboard_and_under_the_pointer() {
    let home = home!();
    home.write_plan(&["do = 'random-write', bytes = '8MiB', matrix.queue_depth = [1, 2, 4]"]);
    let report = home.json("run plan.toml --sim textbook --sim vertex2-50");
    // The rows are those of the first drive, and then those of the second.
    let iops = |row: usize| number(&rows(&report, "random-write")[row]["write"]["iops"]).round();
    let browser = Browser::new(&home);
    open_report(&home, &browser);
    let readout = || {
        let script = "document.querySelector('.readout')?.innerText.replace(/\\s+/g, ' ')";
        browser.evaluate(script).to_string().replace(',', "")
    };

    browser.press("(//figure[@data-readout])[1]", &format!("{END_KEY}{LEFT_KEY}"));
    let expected = format!("Queue depth: 2 textbook: {} vertex2-50: {}", iops(1), iops(4));
    assert!(readout().contains(&expected), "no \"{expected}\" in {}", readout());
    browser.press("(//figure[@data-readout])[2]", END_KEY);
    assert!(readout().contains(" at QD "), "{}", readout());

    browser.evaluate("document.querySelector('.plot').scrollIntoView()");
    let plot = browser.evaluate("document.querySelector('.plot').getBoundingClientRect()");
    browser.point_at(&plot["left"], &(number(&plot["top"]) + 50.0).into());
    let expected = format!("Queue depth: 1 textbook: {}", iops(0));
    eventually(&expected, || readout().contains(&expected));
}

#[test]
#[ignore = "needs Chromium"]
fn no_text_leaves_its_chart_and_print_cuts_no_chart_in_two() {
    let home = home!();
    home.write_plan(&[
        "name = 'a step whose name is far too long for one line on a small phone', \
         do = 'random-write', duration = '10s', span = '8MiB', min_drive_writes = 900",
        "do = 'random-read', span = '8MiB', bytes = '1MiB'",
    ]);
    home.run(&format!("run plan.toml {}", "--sim vertex2-50 --sim hdd-7200 ".repeat(15)), 0);
    let browser = Browser::new(&home);
    open_report(&home, &browser);

    home.write("run.pdf.base64", browser.print());
    let to_text = "base64 --decode run.pdf.base64 | pdftotext - -";
    let text = home
        .start(Command::new("sh").args(["-c", to_text]).current_dir(home.path("")))
        .assert_exit(0)
        .stdout;
    // A chart starts with its label and ends with its source, so a sheet has as many of each.
    let mut chart_count = 0;
    for sheet in text.split('\u{c}') {
        let labels = sheet.lines().filter(|line| *line == "Simulated").count();
        assert_eq!(labels, sheet.matches("ssdrig · run 1 ·").count(), "{sheet}");
        chart_count += labels;
    }
    assert_eq!(browser.evaluate("document.querySelectorAll('figure').length"), chart_count);

    let overflowing = browser.evaluate(
        "(document.querySelectorAll('.narrow').forEach(it => it.style.display = 'block'),
          [...document.querySelectorAll('figure text')].filter(text => {
            const box = text.getBBox();
            return box.x < 0 || box.x + box.width > text.ownerSVGElement.viewBox.baseVal.width;
          }).map(text => text.textContent))",
    );
    assert_eq!(overflowing, serde_json::json!([]));
}
