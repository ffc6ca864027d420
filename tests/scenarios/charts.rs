//! The charts that a reviewer publishes: what they show, that each stands alone, and that a drive
//! looks the same in all of them.

use std::collections::{HashMap, HashSet};
use std::fs;

use serde_json::json;
use ssdrig_tests::{HOSTILE, Home, home, number, rows};

use crate::assertions::{assert_contains, assert_lacks};
use crate::outputs::{SvgChart, chart, charts, output_as};

const THREE_DRIVES: &str = "--sim vertex2-50 --sim textbook --sim vertex3-120";

const REVIEW_STEPS: [&str; 4] = [
    "do = 'fill', span = '64MiB'",
    "name = 'precondition', do = 'random-write', span = '64MiB', bytes = '8MiB'",
    "do = 'sequential-read', block_size = '1MiB', span = '64MiB', bytes = '64MiB'",
    "do = 'random-read', queue_depth = 8, span = '64MiB', bytes = '8MiB'",
];

/// Runs `command` with `--charts`, and returns the name and the text of each file in order.
fn exported(home: &Home, command: &str) -> Vec<(String, String)> {
    let _ = fs::remove_dir_all(home.path("images"));
    home.run(&format!("{command} --charts images"), 0);
    let mut files = Vec::new();
    for entry in fs::read_dir(home.path("images")).unwrap().map(Result::unwrap) {
        files.push((
            entry.file_name().into_string().unwrap(),
            fs::read_to_string(entry.path()).unwrap(),
        ));
    }
    files.sort();
    files
}

/// Reads a figure as a chart prints it, such as `17,231*`.
fn printed(figure: &str) -> f64 {
    figure.replace([',', '*', '%'], "").parse().unwrap()
}

#[test]
fn each_test_has_one_sorted_chart_in_its_own_unit_and_the_overall_chart_sums_them_up() {
    let home = home!();
    home.write_plan(&REVIEW_STEPS);
    let report = home.json(&format!("run plan.toml {THREE_DRIVES}"));
    let files = exported(&home, "compare 1");
    assert_eq!(
        Vec::from_iter(files.iter().map(|(name, _)| name)),
        [
            "01-overall-performance.svg",
            "02-1-mib-sequential-read-qd-1.svg",
            "03-4-kib-random-read-qd-8.svg"
        ]
    );

    let mut product_of_ratios: HashMap<String, f64> = HashMap::new();
    for (file, step, key, unit) in
        [(1, "sequential-read", "mb_per_s", "MB/s"), (2, "random-read", "iops", "IOPS")]
    {
        let chart = SvgChart::new(&files[file].1);
        assert_contains(&chart.text(), &format!("{unit}: higher is better"));
        let bars = chart.bars();
        assert!(bars.is_sorted_by(|a, b| a.length_px > b.length_px), "{bars:?}");

        let measured = rows(&report, step);
        for row in &measured {
            let value = number(&row["read"][key]);
            let bar = bars.iter().find(|bar| row["drive"] == bar.name).unwrap();
            assert!((printed(&bar.figure) / value - 1.0).abs() < 0.005, "{bar:?} {value}");
            let px_per_unit = bars[0].length_px / printed(&bars[0].figure);
            assert!((bar.length_px / value / px_per_unit - 1.0).abs() < 0.01, "{bar:?}");
            *product_of_ratios.entry(bar.name.clone()).or_insert(1.0) *=
                value / number(&measured[0]["read"][key]);
        }
    }
    for bar in SvgChart::new(&files[0].1).bars() {
        assert!(
            (printed(&bar.figure) - product_of_ratios[&bar.name].sqrt() * 100.0).abs() <= 0.5,
            "{bar:?}"
        );
    }

    let page = output_as(&home, "compare 1 --metric mean_latency_us", "html");
    let latency = chart(&page, "4 KiB random read");
    assert_contains(&latency.text(), "lower is better");
    assert!(latency.bars().is_sorted_by(|a, b| a.length_px < b.length_px));
    assert_eq!(chart(&page, "Overall").bars()[0].name, "textbook");
}

#[test]
fn every_file_is_plain_svg_that_says_what_was_tested_on_what_and_when() {
    let home = home!();
    home.run(&format!("run torture {THREE_DRIVES} --shorten 120 --set fill.span=1GB"), 0);
    let year = home.json("report 1")["submitted"].as_str().unwrap()[..2].to_owned();
    let files = exported(&home, "report 1");
    assert!(files.len() > 10);
    for (name, svg) in &files {
        let document = roxmltree::Document::parse(svg).unwrap();
        for node in document.descendants().filter(|node| node.is_element()) {
            let plain = ["svg", "desc", "g", "rect", "line", "path", "circle", "text"];
            assert!(plain.contains(&node.tag_name().name()), "{name}: {node:?}");
            assert!(!node.has_attribute("style"), "{name}");
        }
        let text = SvgChart::new(svg).text();
        for words in [" GB · simulated", "is better", &format!("plan “torture” · {year}")] {
            assert!(text.contains(words), "no \"{words}\" in {name}: {text}");
        }
        assert!(text.contains(" write"), "{name}: {text}");
        assert!(!text.contains("queue_depth") && !text.contains("NaN"), "{name}: {text}");
    }

    let after_torture = SvgChart::new(&files[3].1).text();
    assert_contains(
        &after_torture,
        "Before this test: erase → 128 KiB sequential write, QD 1 for 1 GB → fill over 1 GB → \
         4 KiB random write, QD 32 for 30 s.",
    );
    assert_contains(&after_torture, "durations were divided by 120, so this run is only a trial.");

    let page = output_as(&home, "report 1", "html");
    assert_eq!(chart(&page, "Slowdown and recovery").curves().len(), 3);
    let timeline = chart(&page, "Rate over time, on textbook");
    assert_eq!(timeline.markup.matches("class=\"marker\"").count(), 3);
    let clean = number(&rows(&home.json("report 1"), "clean")[1]["write"]["mb_per_s"]);
    assert_contains(&timeline.text(), &format!("clean: {clean:.0} MB/s"));
}

#[test]
fn a_drive_keeps_its_name_and_its_colour_in_every_chart_and_table() {
    let home = home!();
    let mut steps = REVIEW_STEPS.to_vec();
    steps.push(
        "name = 'd', do = 'random-read', span = '64MiB', bytes = '1MiB', \
         matrix.queue_depth = [1, 2, 4]",
    );
    home.write_plan(&steps);
    for model in ["vertex2-50", "textbook", "textbook"] {
        home.run(&format!("run plan.toml --sim {model}"), 0);
    }

    let mut compare = home.command("compare 1 2 3 --highlight 2 --format html --name");
    let page = home.start(compare.arg(format!("vertex2-50={HOSTILE}"))).assert_exit(0).stdout;
    assert_lacks(&page, "<img");
    assert_lacks(&page, " against A");
    let mut colours = HashMap::new();
    for bar in charts(&page).iter().flat_map(SvgChart::bars) {
        assert_eq!(*colours.entry(bar.name.clone()).or_insert(bar.colour.clone()), bar.colour);
        assert_eq!(bar.is_faded, bar.name != "textbook (run 2)");
    }
    let of_bars: HashSet<String> = colours.into_values().collect();
    assert_eq!(of_bars.len(), 3);

    // The two runs of one drive give equal lines, of which the upper is dashed.
    let depth = chart(&page, "4 KiB random read (d), by queue depth");
    assert_eq!(HashSet::from_iter(depth.curves().into_iter().map(|(colour, _)| colour)), of_bars);
    assert_contains(depth.markup, "stroke-dasharray");
    assert_contains(&depth.text(), HOSTILE);

    // Programs get the drives' own names, with or without charts.
    let named = "compare 1 2 --name 1=Old";
    assert_contains(&home.run(named, 0).stdout, "textbook against Old");
    assert_eq!(home.json(&format!("{named} --charts images")), home.json("compare 1 2"));
    home.run(&format!("{named} --json"), 2).assert_stderr_has("do not change JSON");
    home.run("compare 1 2 3 --name textbook=New", 2).assert_stderr_has("more than one drive");
    home.run("compare 1 2 --name 1=X --name 2=X", 2).assert_stderr_has("both be called");
    home.run("report 1 --highlight vertex2-5", 2).assert_stderr_has("vertex2-50");
}

#[test]
fn the_parts_of_a_split_chart_share_a_scale() {
    let home = home!();
    home.write_plan(&[
        "do = 'sequential-write', bytes = '8MiB'",
        "do = 'random-write', duration = '10s', span = '8MiB', rate = '300 IOPS'",
    ]);
    let drives = "--sim textbook ".repeat(17) + &"--sim vertex2-50 ".repeat(17);
    home.run(&format!("run plan.toml {drives}"), 0);

    let page = output_as(&home, "compare 1", "html");
    let parts = ["(1 of 2)", "(2 of 2)"]
        .map(|part| chart(&page, &format!("128 KiB sequential write, QD 1 {part}")).bars());
    let [fast, slow] = parts.each_ref().map(|bars| bars[0].length_px / printed(&bars[0].figure));
    assert!(printed(&parts[0][0].figure) > 2.0 * printed(&parts[1][0].figure));
    assert!((fast / slow - 1.0).abs() < 0.01, "{fast} {slow}");
    assert_eq!(HashSet::<_>::from_iter(parts.iter().flatten().map(|bar| &bar.colour)).len(), 34);

    let consistency = charts(&page).into_iter().filter(|it| it.title.starts_with("Consistency"));
    assert_eq!(Vec::from_iter(consistency.map(|it| it.curves().len())), [8, 8, 8, 8, 2]);
}

#[test]
fn drives_of_separate_runs_are_overlaid_on_the_curves_with_imported_ones() {
    let home = home!();
    home.write_plan(&[
        "name = 'sustained', do = 'sequential-write', queue_depth = 8, duration = '12s'",
        "name = 'steady', do = 'random-write', queue_depth = 8, duration = '12s'",
        "name = 'depth', do = 'random-read', bytes = '1MiB', span = '1GB', matrix.queue_depth = [1, 4, 16]",
    ]);
    let plan = String::from_utf8(home.read("plan.toml")).unwrap();
    home.write(
        "plan.toml",
        format!("report = [{{ kind = 'cliff', steps = ['sustained'] }}]\n{plan}"),
    );
    home.run("run plan.toml --sim vertex2-50", 0);
    home.run("run plan.toml --sim vertex3-120", 0);
    let job = |depth: u64| {
        let read = json!({
            "io_bytes": depth * 4_096_000, "io_kbytes": depth * 4000,
            "iops": depth * 1000, "bw_bytes": depth * 4_096_000, "runtime": 1000,
            "total_ios": depth * 1000, "lat_ns": {"max": 2_000_000, "mean": 1e6},
        });
        let options = json!({
            "rw": "randread", "bs": "4k", "ioengine": "libaio", "direct": "1", "stonewall": "",
            "iodepth": depth.to_string(),
        });
        json!({"jobname": format!("qd{depth}"), "groupid": depth, "job options": options, "read": read})
    };
    home.write(
        "fio.json",
        json!({"fio version": "fio-3.33", "jobs": [job(1), job(2), job(4), job(16)]}).to_string(),
    );
    home.run("import fio-results fio.json --drive old", 0);

    let page = output_as(&home, "compare 1 2 3", "html");
    let point_counts = |title: &str| {
        Vec::from_iter(
            chart(&page, title).curves().iter().map(|(_, it)| it.matches(['M', 'L']).count()),
        )
    };
    assert_eq!(point_counts("4 KiB random read (depth), by queue depth"), [3, 3, 4]);
    assert_eq!(point_counts("4 KiB random read (depth): mean latency against IOPS"), [3, 3, 4]);
    for title in ["Sustained write", "Consistency", "Latency against time"] {
        assert_eq!(point_counts(title).len(), 2, "{title}");
        assert_contains(
            &chart(&page, title).text(),
            "1 of the 3 drives is left out. fio's results have no time",
        );
    }
    assert_contains(&chart(&page, "Consistency").text(), "is simulated and the other is real");
    assert_lacks(&page, "Best: ");
}

#[test]
fn a_page_opens_with_its_failed_gate_and_is_never_green_above_bad_news() {
    let home = home!();
    home.write(
        "plan.toml",
        "step = [{ name = 'w', do = 'sequential-write', rate = '40MB/s', duration = '20s' }]\n\
         gate = [{ step = 'w', at_least = 45 }]",
    );
    home.run("run plan.toml --sim textbook", 1);
    let page = output_as(&home, "report 1", "html");
    let opening = page.split("<main>").nth(1).unwrap().split("<h2>").next().unwrap();
    for words in
        ["40.0 <small>MB/s", "It needs <b>at least 45.0", "textbook (simulated) failed the gate"]
    {
        assert_contains(opening, words);
    }
    assert!(charts(&page).iter().all(|chart| chart.bars().is_empty()), "a lone bar says nothing");

    home.run("run torture --sim vertex2-50 --set torture.duration=10min", 0);
    let page = output_as(&home, "report 2", "html");
    assert_contains(&page, "It did not recover");
    assert_contains(
        &page,
        "<span class=\"badge unsure\">completed, but did not recover</span></h1>",
    );

    // With no probe after the worn one, nothing is known about recovery.
    let torture = include_str!("../../plan-compiler/plans/torture.toml");
    home.write("two.toml", torture.replace(", \"after-trim\"]", "]"));
    home.run("run two.toml --sim textbook --shorten 60", 0);
    let page = output_as(&home, "report 3", "html");
    assert_contains(&page, "The drive slowed down");
    assert_lacks(&page, "did not recover");
}

#[test]
fn a_chart_never_overwrites_a_drive() {
    let home = home!();
    home.write_plan(&REVIEW_STEPS);
    home.run(&format!("run plan.toml {THREE_DRIVES}"), 0);
    home.run("enroll 01-overall-performance.svg --name disk --create 1MiB --yes", 0);
    home.run("report 1 --charts .", 4).assert_stderr_has("it is the drive disk");
    assert_eq!(home.read("01-overall-performance.svg"), vec![0; 1 << 20]);
    home.run("report 1 --charts plan.toml", 2).assert_stderr_has("cannot make the folder");
}

#[test]
fn a_chart_says_all_that_the_drive_had_been_through() {
    let home = home!();
    home.write_plan(&[
        "do = 'fill', span = '64MiB'",
        "name = 'w', do = 'random-write', span = '64MiB', duration = '1s', matrix.queue_depth = [1, 2]",
        "name = 'cycles', do = 'rounds', rounds = 7, step = [{ do = 'idle', duration = '2s' }, \
         { name = 'burst', do = 'sequential-write', bytes = '1MiB' }]",
        "name = 'db', duration = '1s', stream = [{ name = 'log', do = 'sequential-write', rate = '2MB/s' }, \
         { name = 'query', do = 'random-read', span = '64MiB' }]",
    ]);
    home.run(&format!("run plan.toml {THREE_DRIVES}"), 0);
    let page = output_as(&home, "report 1", "html");

    let burst = chart(&page, "128 KiB sequential write, QD 1 (burst)").text();
    assert_contains(&burst, "Each round: idle for 2 s → 128 KiB sequential write, QD 1 for 1 MiB.");
    assert_contains(&burst, "covers all 7 rounds");
    assert_contains(
        &chart(&page, "4 KiB random read, QD 1 (db, stream query)").text(),
        "Before this test: fill over 64 MiB → 4 KiB random write over 64 MiB for 1 s in 2 settings → \
         7 rounds of (idle for 2 s; 128 KiB sequential write, QD 1 for 1 MiB). \
         The step's other streams: 128 KiB sequential write, QD 1 for 1 s at 2 MB/s.",
    );
    // Every drive keeps up with the log, so its rate says nothing.
    let log = chart(&page, "128 KiB sequential write, QD 1 (db, stream log)").text();
    assert_contains(&log, "Mean latency, µs: lower is better");
    assert_contains(&home.run("compare 1", 0).stdout, "Where the plan fixes");

    assert_lacks(&page, "no erase between");
    home.write_plan(&[
        "do = 'sequential-write', bytes = '1MiB', matrix.span = ['10%', '50%']",
        "do = 'random-read', bytes = '1MiB'",
    ]);
    home.run(&format!("run plan.toml {THREE_DRIVES} --repeat 2"), 0);
    assert_contains(
        &chart(&output_as(&home, "report 2", "html"), "4 KiB random read").text(),
        "QD 1 for 1 MiB in 2 settings. Each later repeat followed the whole plan, with no erase",
    );
}

#[test]
fn a_drive_that_failed_or_ran_another_load_is_marked_and_wins_nothing() {
    let home = home!();
    let model = home.run("models textbook", 0).stdout.replace("\"textbook\"", "\"dies\"");
    home.write("dies.toml", model + "[[fault]]\nkind = 'lost'\nat_s = 5");
    home.write_plan(&[
        "name = 'a', do = 'sequential-write', duration = '1s'",
        "name = 'b', do = 'sequential-read', span = '64MiB', duration = '1s'",
        "name = 'c', do = 'random-write', duration = '1s'",
        "name = 'd', do = 'sequential-write', duration = '10s'",
    ]);
    home.run("run plan.toml --sim dies.toml --sim vertex2-50 --sim vertex3-120", 1);
    let page = output_as(&home, "report 1", "html");
    assert_lacks(&page, "Best: dies");
    let overall = chart(&page, "Overall");
    assert_eq!(overall.bars().len(), 2);
    assert_contains(&overall.text(), "dies failed.");
    let first_test = chart(&page, "128 KiB sequential write, QD 1 (a)");
    assert!(first_test.bars().iter().all(|bar| bar.figure.ends_with('*') == (bar.name == "dies")));

    home.run("run plan.toml --sim textbook --set c.block_size=32KiB", 0);
    let page = output_as(&home, "compare 1:vertex2-50 2", "html");
    assert_contains(&chart(&page, "Overall").text(), "The geometric mean of 3 tests");
    let other_load = chart(&page, "4 KiB random write, QD 1 (c)");
    assert_contains(&other_load.text(), "textbook ran this test differently: 32 KiB random write");
    assert!(
        other_load.bars().iter().all(|bar| bar.figure.ends_with('*') == (bar.name == "textbook"))
    );
}

#[test]
fn a_direction_holds_for_every_chart_and_a_note_gives_no_drive_anothers_figure() {
    let home = home!();
    home.run(&format!("run depth-sweep {THREE_DRIVES} --shorten 600 --set fill.span=1GB"), 0);
    let page = output_as(&home, "compare 1 --direction write", "html");
    let titles = Vec::from_iter(charts(&page).into_iter().map(|chart| chart.title));
    assert_eq!(titles[0], "Overall performance of writes");
    let latencies = Vec::from_iter(titles.iter().filter(|title| title.contains("against IOPS")));
    assert!(!latencies.is_empty());
    assert!(latencies.iter().all(|title| title.contains("write latency")), "{titles:?}");
    assert_eq!(HashSet::<_>::from_iter(&titles).len(), titles.len(), "{titles:?}");

    home.write_plan(&[
        "do = 'random-write', bytes = '1GB', block_size = '1MiB', min_drive_writes = 1",
    ]);
    home.run(&format!("run plan.toml {THREE_DRIVES}"), 0);
    let page = output_as(&home, "report 2", "html");
    assert_contains(
        &chart(&page, "1 MiB random write").text(),
        "on 2 other drives, with other figures",
    );
}

#[test]
fn a_plan_of_very_many_tests_gets_the_first_charts_and_says_so() {
    let home = home!();
    home.write_plan(&["do = 'random-write', bytes = '4KiB'"; 70]);
    home.run("run plan.toml --sim textbook --sim vertex2-50", 0);
    let files = exported(&home, "compare 1");
    assert_eq!(files.len(), 1 + 60);
    assert_contains(&SvgChart::new(&files[0].1).text(), "The geometric mean of 70 tests");
    assert_contains(
        &SvgChart::new(&files[60].1).text(),
        "10 of the 70 charts of this kind are left",
    );
}
