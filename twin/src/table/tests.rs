//! Tests of reading a measurements file.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::dataset::{Dataset, Figures, State};

const CLEAN: &str = "do,block_size,queue_depth,reads,span,state,iops,mean_latency_us\n\
                     random-read,4KiB,1,,,,10250,97.5\n\
                     random-mixed,8KiB,32,62.5%,1.5GB,steady,1234567,\n";

fn read(text: &str) -> Result<Dataset, String> {
    Dataset::from_table(text, Some(3_000_000_000), None).map_err(|complaint| complaint.to_string())
}

#[test]
fn blank_cells_get_the_defaults_of_a_plan() {
    let points =
        read("do,block_size,iops\nrandom-read,4k,9\nsequential-write,1MiB,\nrandom-mixed,512,7")
            .unwrap()
            .points;
    let states: Vec<State> = points.iter().map(|point| point.state).collect();
    assert_eq!(states, [State::Filled, State::Fresh, State::Filled]);
    assert_eq!(points[0].traffic.to_string(), "random-read 4KiB at depth 1");
    assert_eq!(points[1].measured, Figures::default());
    assert_eq!(points[2].traffic.to_string(), "random-mixed 512B at depth 1, 50% reads");
    assert_eq!(points[2].span_share(), 1.0);
}

#[test]
fn a_file_reads_the_same_however_a_spreadsheet_saved_it() {
    let forms = [
        "Do;Block Size;Queue Depth;Reads;Span;State;IOPS;mean_latency_us;;\n\
         Random-Read;4KiB;1;;;;10.250;97,5;;\n\
         random-mixed;8 KiB;32;62,50 %;1,5GB;Steady;1.234.567;;;\n;;;;;;;;;\n",
        "do\tblock_size\tqueue_depth\treads\tspan\tstate\tiops\tmean_latency_us\n\
         random read\t4096\t1.00\t\t\t\t1.025E+04\t97.5\n\
         random-mixed\t8KB\t32\t62.5%\t1.5 GB\tsteady\t1,234,567\tn/a",
        "\"do\",\"block_size\",queue_depth,reads,span,state,iops,mean_latency_us\n\
         \"random-read\", 4KiB , 1,,,-,10.25k,97.50\n\
         random-mixed,8KiB,32,62.5%,1.5GB,steady,\"1,234,567\"\n\n# The end.\n",
        "do,block_size,queue_depth,reads,span,state,iops,mean_latency_us\n\
         random-read,4KiB,1,,,,10\u{a0}250,\"97,5\"\n\
         random-mixed,8KiB,32,\"62,5%\",\"1,5GB\",steady,1\u{202f}234\u{202f}567,\n",
    ];
    let clean = read(CLEAN).unwrap();
    assert_eq!(clean.points[1].span_share(), 0.5);
    for form in forms {
        let dataset = read(form).unwrap();
        assert_eq!(dataset.points, clean.points, "{form}");
        assert_eq!(dataset.warnings, [""; 0], "{form}");
    }
    let with_hint = read(&format!("sep=;\n{}", CLEAN.replace(',', ";"))).unwrap();
    assert_eq!(with_hint.points[1].measured, clean.points[1].measured);
}

#[test]
fn a_mistake_is_named_with_its_line_and_its_column() {
    let cases = [
        ("random-read,", "randread,", "line 2: do: unknown load `randread`"),
        ("4KiB", "4000", "line 2: block_size: `4000` cannot be a block size"),
        (",32,", ",0,", "line 3: queue_depth: `0` is not a whole number from 1 to 1024"),
        ("62.5%", "0.625", "line 3: reads: `0.625` is not a percentage"),
        ("1.5GB", "4GB", "line 3: the span goes past the end of the drive"),
        ("steady", "worn", "line 3: state: unknown state `worn`"),
        ("10250", "-3", "line 2: iops: `-3` is not above zero"),
        ("10250", "NaN", "line 2: iops: `NaN` is not a"),
        ("97.5", "97.5us", "line 2: mean_latency_us: `97.5us` is not a number"),
        ("10250", "10,250", "line 2: it has more cells than the header"),
        ("1234567", "\"12,5\"", "line 3: iops: `12,5` does not have the decimal mark"),
        ("queue_depth", "queue_dept", "did you mean `queue_depth`?"),
        ("queue_depth", "iodepth", "did you mean `queue_depth`?"),
        ("queue_depth", "Queue Depth (QD)", "did you mean `queue_depth`?"),
        ("97.5", "\"97.5", "line 2 has a quotation mark that is never closed"),
        ("state", "iops", "the header has `iops` twice"),
        ("do,", "", "the header has no column `do`"),
    ];
    for (old, new, message) in cases {
        let error = read(&CLEAN.replacen(old, new, 1)).unwrap_err();
        assert!(error.contains(message), "{new}: {error}");
    }
}

#[test]
fn a_number_that_could_be_a_thousand_times_another_is_refused() {
    let error = read("do;block_size;iops\nrandom-read;4KiB;102.373\n").unwrap_err();
    assert!(error.contains("`102.373` could mean two numbers"), "{error}");
    let error =
        read("\"# a, b, c, d\"\ndo;block_size;span\nrandom-read;4KiB;1,024MiB\n").unwrap_err();
    assert!(error.contains("`1,024MiB` is not a size"), "{error}");
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let error = read(&format!("do,block_size\n{}", "random-read,4KiB\n".repeat(2001))).unwrap_err();
    assert_eq!(error, "it has more than 2000 rows");
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_number_is_never_read_as_another(
        whole in 1..100_000_000u64,
        hundredths in 0..100u64,
        style in 0..4usize,
    ) {
        let (thousands, decimal) = [("", "."), (",", "."), (".", ","), (" ", ",")][style];
        let digits = whole.to_string();
        let groups = digits.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap());
        let grouped = groups.collect::<Vec<_>>().join(thousands);
        let text = format!("do;block_size;iops\nrandom-read;4KiB;{grouped}{decimal}{hundredths:02}");
        let expected: f64 = format!("{whole}.{hundredths:02}").parse().unwrap();
        prop_assert_eq!(read(&text).unwrap().points[0].measured.iops, Some(expected));
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_without_a_panic(
        edits in prop::collection::vec((0..CLEAN.len(), "[ -~\n\tµ]{0,3}"), 1..6),
    ) {
        let mut pieces: Vec<String> = CLEAN.chars().map(String::from).collect();
        for (index, text) in edits {
            pieces[index] = text;
        }
        match read(&pieces.concat()) {
            Ok(dataset) => prop_assert!(dataset.points.iter().all(|it| it.span_share() <= 1.0)),
            Err(message) => prop_assert!(!message.is_empty()),
        }
    }
}
