//! Every output format of a run, a comparison and a campaign is well formed, escapes its text, and
//! shows the same figures. A parser of each format reads the output back.

use std::collections::HashMap;

use pulldown_cmark::{Event, Options, Parser, Tag};
use ssdrig_tests::{HOSTILE, home, number, row};

use crate::assertions::{assert_contains, assert_lacks};
use crate::outputs::{chart, charts, output_as, parse_csv, unwrap_lines};

/// Returns `NAME: RESULT` for each test case of a JUnit document, where the result is `passed` or
/// the name of the element that says otherwise. Asserts that the document's totals match its cases.
fn junit_results(text: &str) -> Vec<String> {
    let xml = roxmltree::Document::parse(text).unwrap();
    let mut results = Vec::new();
    for case in xml.descendants().filter(|node| node.has_tag_name("testcase")) {
        let result = match case.first_element_child().map(|child| child.tag_name().name()) {
            None | Some("system-out") => "passed",
            Some(tag) => tag,
        };
        results.push(format!("{}: {result}", case.attribute("name").unwrap()));
    }

    for (total, ending) in [("tests", ""), ("failures", ": failure"), ("errors", ": error")] {
        let count = results.iter().filter(|result| result.ends_with(ending)).count();
        assert_eq!(xml.root_element().attribute(total).unwrap(), count.to_string());
    }
    results
}

/// Returns the text that a reader of `markdown` would see. Panics if the document has a link, an
/// image, emphasis, HTML or mathematics, any of which would mean that some text was not escaped.
fn rendered_text(markdown: &str) -> String {
    let mut rendered = String::new();
    for event in Parser::new_ext(markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION) {
        match event {
            Event::Text(text) | Event::Code(text) => rendered += &text,
            Event::Start(Tag::Link { .. } | Tag::Image { .. } | Tag::Emphasis)
            | Event::Html(_)
            | Event::InlineHtml(_)
            | Event::InlineMath(_) => panic!("{event:?} in {markdown}"),
            _ => {}
        }
    }
    rendered
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let home = home!();
    let name = serde_json::to_string(HOSTILE).unwrap();
    let plan = format!(
        "name = {name}\n\
         description = \"- \\u001b[2J</pre>\\uFFFF\"\n\
         # ```\n\
         step = [{{ name = {name}, do = 'fill' }}]\n\
         report = [{{ kind = 'cliff', title = {name}, steps = [{name}] }}]\n\
         gate = [{{ step = {name}, at_least = 1e9 }}]"
    );
    home.write("plan.toml", plan);
    home.write(
        "nightly.toml",
        "name = 'n'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = '*'\n\
         simulated = true\nplan = [{ name = 'plan.toml' }]",
    );
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook --sim textbook");
    home.run("campaign apply nightly.toml", 0);
    home.run("campaign run n --wait", 1);

    for command in ["report 1", "compare 1", "campaign show n"] {
        let output = |format: &str| {
            let text = output_as(&home, command, format);
            assert!(!text.contains('\u{1b}'), "{command}, {format}");
            assert!(text.contains("simulated"), "{command}, {format}");
            text
        };

        assert_contains(&unwrap_lines(&output("table")), HOSTILE);
        assert_contains(&rendered_text(&output("markdown")), HOSTILE);

        // A spreadsheet takes a cell that starts with `=` for a formula, unless `'` comes first.
        let lines = parse_csv(&output("csv"));
        let cells: Vec<_> = lines.into_iter().flat_map(HashMap::into_values).collect();
        assert!(cells.iter().all(|cell| !cell.starts_with('=')));
        if command != "campaign show n" {
            assert!(cells.contains(&format!("'{HOSTILE}")));
        }

        // JSON needs only the checks that every format gets.
        output("json");

        let html = output("html");
        assert_lacks(&html, "<img");
        assert_contains(&html, "&lt;img");
        assert_eq!(html.matches("</pre>").count(), html.matches("<pre>").count());

        let xml = output("junit");
        assert!(!junit_results(&xml).is_empty());
        assert_contains(&xml, "&lt;img");
    }
    assert_eq!(
        junit_results(&output_as(&home, "campaign show n", "junit")),
        ["verdict: failure", "rig/textbook-1: failure", "rig/textbook-2: failure"]
    );
}

#[test]
fn no_format_shows_an_invalid_figure_as_a_right_one_and_the_rest_are_the_jsons() {
    let home = home!();
    let probe = |name| format!("name = '{name}', do = 'sequential-write', duration = '20s'");
    home.write_plan(&[&probe("before"), "do = 'trim', if_unsupported = 'skip'", &probe("after")]);
    // This drive has no TRIM, so the step `after` is invalid.
    let report = home.json("run plan.toml --sim revodrive");

    let rows = parse_csv(&output_as(&home, "report 1", "csv"));
    let samples = parse_csv(&output_as(&home, "report 1 --samples", "csv"));
    let before = &row(&report, "before")["write"];
    assert_eq!(rows[0]["write_mb_per_s"].parse::<f64>().unwrap(), number(&before["mb_per_s"]));
    assert_eq!(rows[2]["validity"], "invalid");
    assert_eq!(rows[2]["write_mb_per_s"], "");
    let sampled_bytes: f64 = samples
        .iter()
        .filter(|sample| sample["step"] == "before")
        .map(|sample| sample["write_bytes"].parse::<f64>().unwrap())
        .sum();
    assert_eq!(sampled_bytes, number(&before["bytes"]));
    assert_eq!(
        junit_results(&output_as(&home, "report 1", "junit")),
        ["verdict: passed", "before: passed", "trim: skipped", "after: skipped"]
    );

    home.run("report 1 --out run.HTML", 0);
    let html = String::from_utf8(home.read("run.HTML")).unwrap();
    let over_time = chart(&html, "Rate over time").markup;
    assert_contains(over_time, "1 of the 2 steps is left out. Invalid steps are not drawn");
    // Each separate line in a chart's SVG path starts with a move and `h0`.
    assert_eq!(over_time.matches("h0").count(), 1, "{over_time}");

    let table = output_as(&home, "report 1", "table");
    let sparklines: Vec<_> = table.lines().filter(|line| line.contains('█')).collect();
    assert!(sparklines.iter().any(|line| line.contains("before")), "{table}");
    assert!(!sparklines.iter().any(|line| line.contains("n/a")), "{table}");

    home.run("report 1 --format html --samples", 2).assert_stderr_has("only in JSON and CSV");
}

#[test]
fn each_plan_gets_the_charts_that_suit_it_and_all_say_that_they_are_simulated() {
    let home = home!();
    let cases: [(&str, &[&str]); 6] = [
        (
            "torture --sim textbook --shorten 60",
            &["Recovery (MB/s)", "Rate over time", "Consistency", "Latency by percentile"],
        ),
        ("bay-scaling --sim mac-pro-2009 --shorten 60", &["Scaling"]),
        ("pts-latency --sim textbook --shorten 60", &["Steady state"]),
        ("stripe --sim mac-pro-2009 --shorten 60", &["Scaling", "Rate over time, on the volumes"]),
        ("write-cliff --sim textbook", &["Search for a cliff"]),
        ("power --sim textbook --shorten 10", &["Power, on"]),
    ];

    for (run, (plan, titles)) in (1..).zip(cases) {
        home.json(&format!("run {plan}"));
        let html = output_as(&home, &format!("report {run}"), "html");
        let charts = charts(&html);
        let drawn: Vec<_> = charts.iter().map(|chart| chart.title).collect();
        for expected in titles {
            assert!(drawn.iter().any(|title| title.starts_with(expected)), "{plan}: {drawn:?}");
        }
        for chart in &charts {
            assert_contains(chart.markup, ">Simulated<");
            assert_lacks(chart.markup, "NaN");
        }
    }
}

#[test]
fn a_day_long_run_is_a_small_page_that_keeps_its_dip_and_says_how_to_repeat_it() {
    let home = home!();
    home.write(
        "stalls.toml",
        home.run("models textbook", 0).stdout
            + "[[fault]]\nkind = 'stall'\nat_s = 43200\nduration_s = 2",
    );
    home.write_plan(&["name = 'a day', do = 'random-write', rate = '20 IOPS', duration = '24h'"]);
    home.json("run plan.toml --sim stalls.toml");

    let html = output_as(&home, "report 1", "html");
    assert_contains(&html, "--sim stalls.toml");
    assert_contains(&html, "not from a built-in model");
    assert!(html.len() < 2_000_000);
    let (_, path) = chart(&html, "Rate over time").curves().remove(0);
    let point =
        |text: &str| text.split_once(' ').map(|(x, y)| [x, y].map(|it| it.parse().unwrap()));
    let points: Vec<[f64; 2]> = path.split('L').skip(1).filter_map(point).collect();
    // The dip is the one point that is far below the first, and it is half-way through the day.
    let [[left, usual], [right, _]] = [points[0], points[points.len() - 1]];
    let dips: Vec<_> = points.iter().filter(|[_, y]| *y > usual + 60.0).collect();
    assert_eq!(dips.len(), 1, "{path}");
    assert!((dips[0][0] - left.midpoint(right)).abs() < 3.0, "{dips:?}");

    // The command that a report prints gives the same results again.
    let first = home.json(
        "run plan.toml --sim textbook --sim mac-pro-2009 --shorten 9000 --set defaults.data=40%",
    );
    let markdown = output_as(&home, "report 2", "markdown");
    let arguments = markdown.lines().find_map(|line| line.strip_prefix("ssdrig ")).unwrap();
    let again = home.json(&arguments.replace('\'', ""));
    assert_eq!(again["results"], first["results"]);
}

#[test]
fn a_comparison_fails_in_junit_only_where_it_is_detectably_worse() {
    let home = home!();
    home.write_plan(&["name = 'w', do = 'sequential-write', bytes = '100MB'"]);
    for arguments in ["textbook --repeat 3", "hdd-7200 --repeat 3", "hdd-7200"] {
        home.json(&format!("run plan.toml --sim {arguments}"));
    }

    let compare =
        |runs: &str| junit_results(&output_as(&home, &format!("compare {runs}"), "junit"));
    assert_eq!(compare("1 2"), ["w: failure"]);
    assert_eq!(compare("2 1"), ["w: passed"]);
    // Run 3 has no repeats, so no difference from it can be told from chance.
    assert_eq!(compare("1 3"), ["w: skipped", "conditions: skipped"]);
}

#[test]
fn a_chart_adds_streams_at_their_own_times_and_a_small_span_is_not_the_capacity() {
    let home = home!();
    home.write_plan(&[
        "do = 'sequential-write', duration = '20s', rate = '100MB/s', \
         stream = [{ name = 'a' }, { name = 'b', warmup = '20s' }]",
        "do = 'sequential-write', span = '10%', bytes = '8GiB', rate = '90MB/s'",
    ]);
    home.json("run plan.toml --sim textbook");

    let html = output_as(&home, "report 1", "html");
    assert_lacks(&html, "across the capacity");
    // Stream `b` is measured only after `a` has ended, so the axis reaches 100 MB/s and not 200.
    let over_time = chart(&html, "Rate over time").markup;
    assert_contains(over_time, ">100<");
    assert_lacks(over_time, ">200<");
}
