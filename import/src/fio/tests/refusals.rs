//! Tests of what the importer refuses, and of what it then says.

use std::fs;

use super::*;

fn refusal(text: &str) -> String {
    import_text(&text.replace(' ', "\n")).unwrap_err()
}

#[test]
fn each_option_that_cannot_be_imported_is_refused_with_its_name_and_line() {
    let options = [
        ("flow=5", "priority"),
        ("zonemode=zbd", "needs zones"),
        ("fdp=1", "NVMe"),
        ("direct=0", "page cache"),
        ("ioengine=mmap", "direct I/O"),
        ("size=${SIZE}", "SIZE is not set"),
        ("loops=(1/0)", "does not work out"),
        ("iodpeth=4", "did you mean `iodepth`?"),
    ];
    let error = refusal(&format!("[a] {}", options.map(|(option, _)| option).join(" ")));

    let messages: Vec<&str> = error.lines().collect();
    assert_eq!(messages.len(), options.len(), "{error}");
    for (index, (option, reason)) in options.into_iter().enumerate() {
        let (name, _) = option.split_once('=').unwrap();
        assert!(messages[index].starts_with(&format!("line {}: `{name}", index + 2)), "{error}");
        assert!(messages[index].contains(reason), "{error}");
    }
    assert!(!error.contains("remove"), "{error}");
    assert!(!error.contains("direct=1"), "{error}");
}

#[test]
fn jobs_that_a_plan_would_run_differently_are_refused() {
    for (jobs, reason) in [
        ("[a] rw=randrw rate=,1m", "only one direction"),
        ("[a] filename=/dev/p [b] filename=/dev/q rw=write", "different work"),
        ("[a] exitall size=1m [b] size=2m", "`exitall`"),
        ("[a] rw=trimwrite bs=4k,4k,64k", "TRIMs their own size"),
        ("[a] rate_min=1m [b]", "the same limits"),
        ("[a] prioclass=1 [b] prioclass=3", "priority"),
        ("[a] [b] [c] wait_for=a", "`wait_for`"),
        ("[a] ss=iops:5% ss_dur=10 runtime=60", "time_based"),
        ("[a] rw=write verify_pattern=0x010203", "has 3 bytes"),
        ("[a] rw=write verify_only", "nothing to do"),
        ("[a] rw=write [b] verify=md5", "at the same time"),
        ("[a] rw=write numjobs=2 verify=md5", "another stream"),
        ("[a] rw=write size=1m [b] stonewall offset=2m verify=md5", "writes its span"),
    ] {
        let error = refusal(jobs);
        assert!(error.contains(reason), "{jobs}: {error}");
        assert!(!error.contains("add a"), "{jobs}: {error}");
    }
}

/// Row I6.
#[test]
fn fios_results_get_one_message_that_names_the_right_command() {
    let json = "note: a warning\n{\n  \"fio version\" : \"fio-3.33\",\n  \"jobs\" : [\n  ]\n}";
    for text in [json, "a: (g=0): rw=read\n\nRun status group 0 (all jobs):\n"] {
        let error = import_text(text).unwrap_err();
        assert_eq!(error.lines().count(), 1, "{error}");
        assert!(error.contains("ssdrig import fio-results"), "{error}");
    }
}

#[test]
fn a_file_of_another_kind_gets_one_message() {
    assert_eq!(refusal("time,size 1,4096 2,4096").lines().count(), 1);
}

#[test]
fn a_bad_include_gets_one_message_that_says_where_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("there.inc", "bs=4k\ninclude back.inc");
    write("back.inc", "include there.inc");
    write("section.inc", "[b]");
    write("typo.inc", "\nbs=big");
    for level in 0..20 {
        write(&format!("deep{level}.inc"), &format!("include deep{}.inc", level + 1));
        write(&format!("wide{level}.inc"), &format!("include wide{}.inc\n", level + 1).repeat(200));
    }
    write("wide2.inc", "bs=4k");

    for (name, expected) in [
        ("absent.inc", "line 2: `include` cannot find the file absent.inc"),
        ("there.inc", "back.inc, line 1: `include` goes round in a cycle"),
        ("section.inc", "section.inc, line 1: fio allows no section"),
        ("typo.inc", "typo.inc, line 2: `bs` cannot be imported"),
        ("deep0.inc", "at most 16 deep"),
        ("wide0.inc", "at most 20000 lines"),
    ] {
        let text = format!("[a]\ninclude {name}");
        let error = import(&folder.path().join("a.fio"), &text, &environment()).unwrap_err();
        assert!(error.contains(expected), "{error}");
        assert_eq!(error.lines().count(), 1, "{error}");
    }
}
