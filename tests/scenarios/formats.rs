//! Every format of a run, a comparison and a campaign, read back by a parser of that format.

use std::collections::HashMap;

use pulldown_cmark::{Event, Options, Parser, Tag};
use ssdrig_tests::{HOSTILE, Home, home, number, row};

pub fn csv(text: &str) -> Vec<HashMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// Each case's name, with the tag that says how it went.
fn junit(text: &str) -> Vec<String> {
    let xml = roxmltree::Document::parse(text).unwrap();
    let cases = xml.descendants().filter(|it| it.has_tag_name("testcase"));
    let result = |case: roxmltree::Node| {
        case.first_element_child()
            .map(|it| it.tag_name().name().to_owned())
            .filter(|it| it != "system-out")
    };
    let cases = Vec::from_iter(cases.map(|it| {
        format!("{}: {}", it.attribute("name").unwrap(), result(it).unwrap_or("passed".into()))
    }));
    for (attribute, ending) in [("tests", ""), ("failures", ": failure"), ("errors", ": error")] {
        assert_eq!(
            xml.root_element().attribute(attribute).unwrap(),
            cases.iter().filter(|it| it.ends_with(ending)).count().to_string()
        );
    }
    cases
}

fn text(home: &Home, command: &str, format: &str) -> String {
    home.run(&format!("{command} --format {format}"), 0).stdout
}

/// The title of each chart, and the markup of the rest of it.
pub fn charts(html: &str) -> Vec<(&str, &str)> {
    html.split("<figure><header><h3>")
        .skip(1)
        .map(|it| it.split_once("</figure>").unwrap().0.split_once("</h3>").unwrap())
        .collect()
}

#[test]
fn hostile_text_stays_text_in_every_format() {
    let home = home!();
    let name = serde_json::to_string(HOSTILE).unwrap();
    home.write("plan.toml", format!("name = {name}\ndescription = \"- \\u001b[2J</pre>\\uFFFF\"\n# ```\nstep = [{{ name = {name}, do = 'fill' }}]\nreport = [{{ kind = 'cliff', title = {name}, steps = [{name}] }}]\ngate = [{{ step = {name}, at_least = 1e9 }}]"));
    home.write("nightly.toml", "name = 'n'\nschedule = '0 0 1 1 *'\ntime_zone = 'UTC'\nselect.host = '*'\nsimulated = true\nplan = [{ name = 'plan.toml' }]");
    let _coordinator = home.coordinator();
    let _agent = home.agent("--name rig --sim textbook --sim textbook");
    home.run("campaign apply nightly.toml", 0);
    home.run("campaign run n --wait", 1);
    for command in ["report 1", "compare 1", "campaign show n"] {
        let [table, markdown, sheet, json, html, xml] =
            ["table", "markdown", "csv", "json", "html", "junit"]
                .map(|format| text(&home, command, format));
        for (text, name) in [
            (&table, "table"),
            (&markdown, "markdown"),
            (&sheet, "csv"),
            (&json, "json"),
            (&html, "html"),
            (&xml, "junit"),
        ] {
            assert!(!text.contains('\u{1b}') && text.contains("simulated"), "{command}, {name}");
        }
        assert!(
            table.split_whitespace().collect::<Vec<_>>().join(" ").contains(HOSTILE),
            "{table}"
        );
        assert!(
            !html.contains("<img")
                && html.contains("&lt;img")
                && html.matches("</pre>").count() == html.matches("<pre>").count()
        );
        assert!(!junit(&xml).is_empty() && xml.contains("&lt;img"));
        let cells = Vec::from_iter(csv(&sheet).into_iter().flat_map(HashMap::into_values));
        assert!(
            cells.iter().all(|it| !it.starts_with('='))
                && (command == "campaign show n" || cells.contains(&format!("'{HOSTILE}")))
        );
        let mut words = String::new();
        for event in Parser::new_ext(&markdown, Options::all() - Options::ENABLE_SMART_PUNCTUATION)
        {
            match event {
                Event::Text(text) | Event::Code(text) => words += &text,
                Event::Start(Tag::Link { .. } | Tag::Image { .. } | Tag::Emphasis)
                | Event::Html(_)
                | Event::InlineHtml(_)
                | Event::InlineMath(_) => panic!("{event:?} in {markdown}"),
                _ => {}
            }
        }
        assert!(words.contains(HOSTILE), "{markdown}");
    }
    assert_eq!(
        junit(&text(&home, "campaign show n", "junit")),
        ["verdict: failure", "rig/textbook-1: failure", "rig/textbook-2: failure"]
    );
}

#[test]
fn no_format_shows_an_invalid_figure_as_a_right_one_and_the_rest_are_the_jsons() {
    let home = home!();
    let probe = |name| format!("name = '{name}', do = 'sequential-write', duration = '20s'");
    home.plan(&[&probe("before"), "do = 'trim', if_unsupported = 'skip'", &probe("after")]);
    let report = home.json("run plan.toml --sim revodrive");
    let rows = csv(&text(&home, "report 1", "csv"));
    let samples = csv(&text(&home, "report 1 --samples", "csv"));
    let before = &row(&report, "before")["write"];
    assert_eq!(rows[0]["write_mb_per_s"].parse::<f64>().unwrap(), number(&before["mb_per_s"]));
    assert_eq!((&rows[2]["validity"][..], &rows[2]["write_mb_per_s"][..]), ("invalid", ""));
    assert_eq!(
        samples
            .iter()
            .filter(|it| it["step"] == "before")
            .map(|it| it["write_bytes"].parse::<f64>().unwrap())
            .sum::<f64>(),
        number(&before["bytes"])
    );
    assert_eq!(
        junit(&text(&home, "report 1", "junit")),
        ["verdict: passed", "before: passed", "trim: skipped", "after: skipped"]
    );

    home.run("report 1 --out run.HTML", 0);
    let html = String::from_utf8(home.read("run.HTML")).unwrap();
    let (_, over_time) = charts(&html)[0];
    assert!(
        over_time.contains("1 of the 2 steps is left out. Invalid steps are not drawn")
            && over_time.matches("h0").count() == 1,
        "{over_time}"
    );
    let table = text(&home, "report 1", "table");
    assert!(
        table.lines().any(|it| it.contains("before") && it.contains('█'))
            && !table.lines().any(|it| it.contains("n/a") && it.contains('█'))
    );
    home.run("report 1 --format html --samples", 2).said("only in JSON and CSV");
}

#[test]
fn each_plan_gets_the_charts_that_suit_it_and_all_say_that_they_are_simulated() {
    let home = home!();
    let cases: [(&str, &[&str]); 6] = [
        (
            "torture --sim textbook --shorten 60",
            &["Recovery (MB/s)", "Rate over time", "Rate across the capacity", "Latency"],
        ),
        ("bay-scaling --sim mac-pro-2009 --shorten 60", &["Scaling"]),
        ("pts-latency --sim textbook --shorten 60", &["Steady state"]),
        ("stripe --sim mac-pro-2009 --shorten 60", &["Scaling", "Rate over time, on the volumes"]),
        ("write-cliff --sim textbook", &["Cliff"]),
        ("power --sim textbook --shorten 10", &["Power, on"]),
    ];
    for (run, (plan, titles)) in (1..).zip(cases) {
        home.json(&format!("run {plan}"));
        let html = text(&home, &format!("report {run}"), "html");
        let charts = charts(&html);
        assert!(
            titles.iter().all(|title| charts.iter().any(|it| it.0.starts_with(title))),
            "{plan}: {:?}",
            Vec::from_iter(charts.iter().map(|it| it.0))
        );
        assert!(charts.iter().all(|it| it.1.contains(">Simulated<") && !it.1.contains("NaN")));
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
    home.plan(&["name = 'a day', do = 'random-write', rate = '20 IOPS', duration = '24h'"]);
    home.json("run plan.toml --sim stalls.toml");
    let html = text(&home, "report 1", "html");
    assert!(html.contains("--sim textbook.toml") && html.contains("not from a built-in model"));
    let path = charts(&html)[0].1.rsplit_once(" d=\"").unwrap().1;
    // The chart is 2,000 wide, so the roll-up of 64 s that has the dip spans 1000 to 1001.5.
    assert!(
        html.len() < 2_000_000
            && path.matches(" 2000L").count() == 1
            && path.contains("L1001 2000L"),
        "{path}"
    );

    let first = home.json(
        "run plan.toml --sim textbook --sim mac-pro-2009 --shorten 9000 --set defaults.data=40%",
    );
    let markdown = text(&home, "report 2", "markdown");
    let again = home.json(
        markdown
            .lines()
            .find_map(|it| it.strip_prefix("ssdrig "))
            .unwrap()
            .replace('\'', "")
            .as_str(),
    );
    assert_eq!(again["results"], first["results"]);
}

#[test]
fn a_comparison_fails_in_junit_only_where_it_is_detectably_worse() {
    let home = home!();
    home.plan(&["name = 'w', do = 'sequential-write', bytes = '100MB'"]);
    for arguments in ["textbook --repeat 3", "hdd-7200 --repeat 3", "hdd-7200"] {
        home.json(&format!("run plan.toml --sim {arguments}"));
    }
    let results =
        ["1 2", "2 1", "1 3"].map(|runs| junit(&text(&home, &format!("compare {runs}"), "junit")));
    assert_eq!(
        results,
        [&["w: failure"][..], &["w: passed"], &["w: skipped", "conditions: skipped"]]
    );
}

#[test]
fn a_chart_adds_streams_at_their_own_times_and_a_small_span_is_not_the_capacity() {
    let home = home!();
    home.plan(&["do = 'sequential-write', duration = '20s', rate = '100MB/s', stream = [{ name = 'a' }, { name = 'b', warmup = '20s' }]", "do = 'sequential-write', span = '10%', bytes = '8GiB', rate = '90MB/s'"]);
    home.json("run plan.toml --sim textbook");
    let html = text(&home, "report 1", "html");
    assert!(
        !html.contains("across the capacity")
            && charts(&html)[0].1.contains(">100<")
            && !charts(&html)[0].1.contains(">200<")
    );
}
