use std::io::{Cursor, Write};

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::plan::{SYNTHETIC_TRACES, Trace};

use super::*;

fn read(bytes: impl Into<Vec<u8>>) -> Result<(Format, Vec<Request>), String> {
    let reader = Reader::new(Cursor::new(bytes.into())).map_err(|it| it.to_string())?;
    Ok((reader.format, reader.collect::<Result<_, _>>().map_err(|it| it.to_string())?))
}

/// Each request's microseconds, kind, sector, sectors and depth.
fn brief(text: &str) -> Vec<(u64, Op, u64, u32, Option<u16>)> {
    read(text)
        .unwrap()
        .1
        .iter()
        .map(|it| (it.at_ns / 1000, it.op, it.offset / 512, it.bytes / 512, it.depth))
        .collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// `requests` in a format. Each is its milliseconds after the one before, whether it reads, its sector and sectors.
fn spell(format: Format, requests: &[(u64, bool, u64, u64)]) -> String {
    let mut text = match format {
        Format::Iolog2 => "fio version 2 iolog\n/dev/my disk add\n",
        Format::Iolog3 => "fio version 3 iolog\n0 /dev/sda open\n",
        _ => "",
    }
    .to_owned();
    let mut ms = 5;
    for (gap, reads, sector, count) in requests {
        ms += gap;
        let word = if *reads { "Read" } else { "Write" };
        let offset = sector * 512;
        let bytes = count * 512;
        let flag = u8::from(*reads);
        text += &match format {
            Format::Iolog2 => format!(
                "/dev/my disk wait {} 0\n/dev/my disk {word} {offset} {bytes}\n",
                gap * 1000
            ),
            Format::Iolog3 => format!("{} /dev/sda {word} {offset} {bytes}\n", ms * 1000),
            Format::Blkparse => format!(
                "  8,0  1  7  {}.{:03}000000  99  D  {}S {sector} + {count} [my app]\n",
                ms / 1000,
                ms % 1000,
                &word[..1]
            ),
            Format::Msr => format!(
                "{},host,0,{word},{offset},{bytes},50\n",
                128_000_000_000_000_000 + ms * 10_000
            ),
            Format::DiskSim => format!("{ms}.000 0 {sector} {count} {flag}\n"),
            Format::MqSim => format!("{ms}000000 0 {sector} {count} {flag}\n"),
        };
    }
    text
}

const FORMATS: [Format; 6] =
    [Format::Iolog2, Format::Iolog3, Format::Blkparse, Format::Msr, Format::DiskSim, Format::MqSim];

#[test]
fn blkparse_gives_what_the_drive_was_sent_and_how_deep_its_queue_was() {
    let text = "Input file sda.blktrace.0 added
        8,0 0 1 0.000000000 7 Q W 64 + 8 [a]
        8,0 0 2 0.000001000 7 Q W 72 + 8 [a]
        8,0 0 3 0.000002000 7 M W 72 + 8 [a]
        8,0 0 0 0.000002500 0 m N cfq insert_request
        8,0 0 4 0.000003000 7 D W 64 + 16 [a]
        8,0 0 5 0.000004000 7 D RA 8 + 8 [a]
        8,0 0 6 0.000005000 0 C W 64 + 16 [0]
        8,0 0 7 0.000006000 0 C RA 8 + 8 [0]
        8,0 0 8 0.000007000 7 D FN [kworker/0:1H]
        8,0 0 9 0.000008000 7 D R 36 (12 00 00 00 24 00 ..) [scsi_id]
        8,0 0 10 0.000009000 7 D DS 800 + 2048 [fstrim]
        CPU0 (8,0):
         Reads Queued: 0, 0KiB Writes Queued: 2, 8KiB
        Throughput (R/W): 0KiB/s / 0KiB/s";
    assert_eq!(
        brief(text),
        [
            (0, Op::Write, 64, 16, Some(1)),
            (1, Op::Read, 8, 8, Some(2)),
            (4, Op::Flush, 0, 0, Some(1)),
            (6, Op::Trim, 800, 2048, Some(1))
        ]
    );
    assert_eq!(brief("253,0 0 1 0.5 7 Q WS 64 + 8 [a]"), [(0, Op::Write, 64, 8, None)]);
}

#[test]
fn a_requeued_request_counts_once_a_completion_ends_all_that_was_merged_and_a_long_trim_is_split() {
    let events = |actions: &[&str]| {
        brief(&actions.iter().map(|it| format!("8,0 0 1 0.0 7 {it} [a]\n")).collect::<String>())
    };
    assert_eq!(events(&["D W 8 + 8", "R W 8 + 8", "D W 8 + 8", "C W 8 + 8"]).len(), 1);
    assert_eq!(events(&["Q W 8 + 8", "Q W 16 + 8", "C W 8 + 16", "Q W 80 + 8"])[2].4, Some(1));
    assert_eq!(
        events(&["D D 0 + 8388607"]),
        [(0, Op::Trim, 0, 1 << 22, None), (0, Op::Trim, 1 << 22, (1 << 22) - 1, None)]
    );
}

#[test]
fn a_unit_of_time_that_was_assumed_and_a_second_device_are_remarked_on() {
    let remarks = |text: &'static str| {
        let mut reader = Reader::new(Cursor::new(text)).unwrap();
        (reader.by_ref().last().unwrap().unwrap().at_ns, reader.remarks())
    };
    let (at_ns, found) = remarks("0 0 0 8 1\n5 1 0 8 1");
    assert!(
        at_ns == 5
            && found[0].contains("read as nanoseconds")
            && found[1].contains("several devices")
    );
    assert_eq!(remarks("# Unit: us\n0 0 0 8 1\n5 0 0 8 1"), (5000, vec![]));
}

#[test]
fn a_csv_may_have_a_title_a_header_in_any_order_and_another_separator() {
    let plain = brief("10,h,0,Read,512,512,100\n20,h,0,Write,0,1024,5\n900,h,0,Read,0,512,5");
    assert_eq!(Vec::from_iter(plain.iter().map(|it| it.4)), [1, 2, 1].map(Some));
    let dressed = "My trace;;\n\n\"Type\";Timestamp;Size;Offset;Response Time\nRead;10;512;512;100\n;;;;\nWRITE; 20 ;1024;0;5\nRead;900;512;0;5\n";
    assert_eq!(brief(dressed), plain);
}

#[test]
fn a_mistake_names_its_line_and_no_trace_is_an_empty_success() {
    let whole = gzip(spell(Format::Msr, &[(1, true, 0, 8); 9]).as_bytes());
    for (bytes, complaint) in [
        (&b""[..], "is empty"),
        (b"\nhello world\n", "line 2: `hello world` is in no format"),
        (b"fio version 2 iolog\nf add\n", "has no requests"),
        (
            b"fio version 2 iolog\r\nf read 0 4096\r\nf reed 0 4096\r\n",
            "line 3: unknown action `reed`",
        ),
        (b"fio version 2 iolog\nf read 0 4096\nf read 0 40", "may be cut short"),
        (b"10,h,0,Reed,0,512,1\n20,h,0,Read,0,512,1\n", "line 1: unknown type"),
        (b"10,h,0,Read,0,512,1\n#VALUE!,h,0,Read,0,512,1\n", "line 2: `#value!`"),
        (b"1.28166E+17,h,0,Read,0,512,1\n", "a spreadsheet has rounded"),
        (b"1 0 0 8 1\n2 0 0 0 1\n", "line 2: this request has 0 bytes"),
        (b"8,0 0 1 0.1 7 D W 64 + 8 [a]\n8,0 0 2 0.2 7 D W 64", "line 2: this line has no SECTOR"),
        (b"\x07taes\0\0", "not text"),
        (&[b'1'; 9000], "a line is at most"),
        (&whole[..whole.len() - 9], "cut short"),
    ] {
        let error = read(bytes).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn the_synthetic_traces_have_the_published_statistics() {
    let published = [
        (37_501, 20_268, [30.0, 11.0, 22.0, 13.0], Some(28.0), Some(6.09)),
        (128_895, 72_411, [30.0, 12.0, 14.0, 20.0], Some(44.0), Some(3.59)),
        (75_206, 4_592, [20.0, 0.0, 20.0, 40.0], Some(69.0), Some(7.76)),
        (2_168_893, 1_783_447, [28.0, 10.0, 10.0, 4.0], Some(42.0), Some(4.625)),
        (372_630, 459_709, [27.0, 8.0, 6.0, 5.0], None, None),
    ];
    let near = |found: Option<f64>, wanted: Option<f64>| {
        wanted.is_none_or(|it| (found.unwrap() - it).abs() < 0.02)
    };
    for (name, (reads, writes, sizes, sequential, depth)) in
        SYNTHETIC_TRACES.into_iter().zip(published)
    {
        let requests = || synthetic::generate(name).unwrap();
        let stats = Stats::of(requests().map(Ok::<_, ()>)).unwrap();
        assert_eq!((stats.reads, stats.writes), (reads, writes));
        assert!(
            stats.size_percents().into_iter().zip(sizes).all(|(found, it)| near(found, Some(it))),
            "{stats:?}"
        );
        assert!(
            near(stats.sequential_percent(), sequential) && near(stats.mean_depth(), depth),
            "{stats:?}"
        );
        assert!(requests().is_sorted_by_key(|it| it.at_ns));
        if writes > 1_000_000 {
            assert!(
                near(Some(stats.facts.write_bytes as f64 / 1e9), Some(106.32))
                    && near(stats.depth_1_percent(), Some(59.0))
            );
        }
    }
}

#[test]
fn a_damaged_copy_is_noticed_and_removed() {
    let home = tempfile::tempdir().unwrap();
    let library = Library::in_home(home.path());
    let hash = library.pack(Reader::new(Cursor::new("1 0 0 8 1")).unwrap()).unwrap().unwrap();
    std::fs::File::options()
        .append(true)
        .open(library.path(hash))
        .unwrap()
        .write_all(&[0; 4])
        .unwrap();
    assert!(
        library.survey(&Trace { name: "a".into(), hash: Some(hash) }).is_err()
            && !library.has(hash)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn each_format_gives_the_same_requests_however_it_is_saved_and_once_packed(
        requests in prop::collection::vec((1u64..5000, any::<bool>(), 0u64..1 << 40, 1u64..2048), 2..20),
    ) {
        let strip = |all: Vec<Request>| Vec::from_iter(all.into_iter().map(|it| Request { depth: None, ..it }));
        let expected = read(spell(Format::Iolog3, &requests)).unwrap().1;
        prop_assert_eq!((expected.len(), expected[1].at_ns, expected[1].offset), (requests.len(), requests[1].0 * 1_000_000, requests[1].2 * 512));
        for format in FORMATS {
            let text = spell(format, &requests);
            let windows = format!("\u{feff}{}", text.replace('\n', " \r\n\r\n").to_uppercase());
            for bytes in [gzip(text.as_bytes()), text.encode_utf16().flat_map(u16::to_be_bytes).collect(), text.trim_end().replace('\n', "\r").into(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into()] {
                let (found_format, found) = read(bytes).unwrap();
                prop_assert_eq!((found_format, strip(found)), (format, expected.clone()));
            }
        }
        let home = tempfile::tempdir().unwrap();
        let with_depths = read(spell(Format::Msr, &requests)).unwrap().1;
        let library = Library::in_home(home.path());
        let hash = library.pack(with_depths.iter().copied().map(Ok::<_, ()>)).unwrap().ok();
        prop_assert_eq!(Vec::from_iter(library.open(&Trace { name: "a".into(), hash }).unwrap().map(Result::unwrap)), with_depths);
    }

    #[test]
    fn a_stray_line_is_never_dropped(format in prop::sample::select(&FORMATS[..]), stray in "[0-9xyz,.+][0-9xyz,.+ ]{0,30}z", at in 3usize..6) {
        let text = spell(format, &[(1, true, 8, 8); 6]);
        let mut lines: Vec<_> = text.lines().collect();
        lines.insert(at, &stray);
        let error = read(lines.join("\n")).unwrap_err();
        prop_assert!(error.starts_with(&format!("line {}:", at + 1)), "{}", error);
    }
}
