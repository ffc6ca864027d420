//! Tests of reading each trace format, of the synthetic traces, and of the library.

use std::fs::File;
use std::io::{Cursor, Write};

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::plan::{SYNTHETIC_TRACES, TraceRef};

use super::*;

const FORMATS: [TraceFormat; 6] = [
    TraceFormat::Iolog2,
    TraceFormat::Iolog3,
    TraceFormat::Blkparse,
    TraceFormat::Msr,
    TraceFormat::DiskSim,
    TraceFormat::MqSim,
];

/// A request that every format can express.
#[derive(Debug, Clone, Copy)]
struct TestRequest {
    /// The time since the previous request.
    gap_ms: u64,
    is_read: bool,
    sector: u64,
    sector_count: u64,
}

/// Reads a whole trace file, and returns its format and requests, or the text of its first error.
fn read_file(bytes: impl Into<Vec<u8>>) -> Result<(TraceFormat, Vec<TraceRequest>), String> {
    let reader = TraceReader::new(Cursor::new(bytes.into())).map_err(|error| error.to_string())?;
    let format = reader.format;
    let requests = reader.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    Ok((format, requests))
}

fn read_requests(text: &str) -> Vec<TraceRequest> {
    let (_, requests) = read_file(text).unwrap();
    requests
}

/// Reads a whole trace, and returns the time of its last request and the reader's remarks.
fn last_time_ns_and_remarks(text: &'static str) -> (u64, Vec<String>) {
    let mut reader = TraceReader::new(Cursor::new(text)).unwrap();
    let last_request = reader.by_ref().last().unwrap().unwrap();
    (last_request.at_ns, reader.remarks())
}

/// Reads blkparse events that are each given as `ACTION RWBS SECTOR + COUNT`.
fn read_blkparse_events(events: &[&str]) -> Vec<TraceRequest> {
    let text: String = events.iter().map(|event| format!("8,0 0 1 0.0 7 {event} [a]\n")).collect();
    read_requests(&text)
}

/// Makes an expected request from the units that blkparse's lines use.
fn request(
    at_us: u64,
    op: TraceOp,
    sector: u64,
    sector_count: u32,
    depth: Option<u16>,
) -> TraceRequest {
    TraceRequest { at_ns: at_us * 1000, op, offset: sector * 512, bytes: sector_count * 512, depth }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Returns the text of a trace file that has these `requests`.
fn write_trace(format: TraceFormat, requests: &[TestRequest]) -> String {
    let header = match format {
        TraceFormat::Iolog2 => "fio version 2 iolog\n/dev/my disk add\n",
        TraceFormat::Iolog3 => "fio version 3 iolog\n0 /dev/sda open\n",
        _ => "",
    };
    let mut text = header.to_owned();
    let mut now_ms = 5;
    for &TestRequest { gap_ms, is_read, sector, sector_count } in requests {
        now_ms += gap_ms;
        let action = if is_read { "Read" } else { "Write" };
        let offset = sector * 512;
        let bytes = sector_count * 512;
        let flags = u8::from(is_read);
        text += &match format {
            TraceFormat::Iolog2 => format!(
                "/dev/my disk wait {} 0\n/dev/my disk {action} {offset} {bytes}\n",
                gap_ms * 1000
            ),
            TraceFormat::Iolog3 => {
                format!("{} /dev/sda {action} {offset} {bytes}\n", now_ms * 1000)
            }
            TraceFormat::Blkparse => format!(
                "  8,0  1  7  {}.{:03}000000  99  D  {}S {sector} + {sector_count} [my app]\n",
                now_ms / 1000,
                now_ms % 1000,
                &action[..1]
            ),
            TraceFormat::Msr => format!(
                "{},host,0,{action},{offset},{bytes},50\n",
                128_000_000_000_000_000 + now_ms * 10_000
            ),
            TraceFormat::DiskSim => format!("{now_ms}.000 0 {sector} {sector_count} {flags}\n"),
            TraceFormat::MqSim => format!("{now_ms}000000 0 {sector} {sector_count} {flags}\n"),
        };
    }
    text
}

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
        read_requests(text),
        [
            request(0, TraceOp::Write, 64, 16, Some(1)),
            request(1, TraceOp::Read, 8, 8, Some(2)),
            request(4, TraceOp::Flush, 0, 0, Some(1)),
            request(6, TraceOp::Trim, 800, 2048, Some(1))
        ]
    );
}

#[test]
fn blkparse_with_no_dispatch_events_gives_the_queued_requests() {
    let requests = read_requests("253,0 0 1 0.5 7 Q WS 64 + 8 [a]");
    assert_eq!(requests, [request(0, TraceOp::Write, 64, 8, None)]);
}

#[test]
fn a_requeued_request_counts_once() {
    let requests = read_blkparse_events(&["D W 8 + 8", "R W 8 + 8", "D W 8 + 8", "C W 8 + 8"]);
    assert_eq!(requests.len(), 1);
}

#[test]
fn a_completion_ends_all_the_requests_that_were_merged() {
    let requests = read_blkparse_events(&["Q W 8 + 8", "Q W 16 + 8", "C W 8 + 16", "Q W 80 + 8"]);
    assert_eq!(requests[2].depth, Some(1));
}

#[test]
fn a_long_trim_is_split() {
    let sectors_in_2_gib: u32 = 1 << 22;
    assert_eq!(
        read_blkparse_events(&["D D 0 + 8388607"]),
        [
            request(0, TraceOp::Trim, 0, sectors_in_2_gib, None),
            request(0, TraceOp::Trim, sectors_in_2_gib.into(), sectors_in_2_gib - 1, None)
        ]
    );
}

#[test]
fn an_assumed_unit_of_time_and_a_second_device_each_get_a_remark() {
    let (last_ns, remarks) = last_time_ns_and_remarks("0 0 0 8 1\n5 1 0 8 1");
    assert_eq!(last_ns, 5);
    assert!(remarks[0].contains("read as nanoseconds"));
    assert!(remarks[1].contains("several devices"));
}

#[test]
fn a_stated_unit_of_time_is_used_without_a_remark() {
    assert_eq!(last_time_ns_and_remarks("# Unit: us\n0 0 0 8 1\n5 0 0 8 1"), (5000, vec![]));
}

#[test]
fn a_csv_may_have_a_title_a_header_in_any_order_and_another_separator() {
    let published =
        read_requests("10,h,0,Read,512,512,100\n20,h,0,Write,0,1024,5\n900,h,0,Read,0,512,5");
    let depths: Vec<_> = published.iter().map(|request| request.depth).collect();
    assert_eq!(depths, [Some(1), Some(2), Some(1)]);

    let from_spreadsheet = read_requests(
        "My trace;;\n\
         \n\
         \"Type\";Timestamp;Size;Offset;Response Time\n\
         Read;10;512;512;100\n\
         ;;;;\n\
         WRITE; 20 ;1024;0;5\n\
         Read;900;512;0;5\n",
    );
    assert_eq!(from_spreadsheet, published);
}

#[test]
fn a_bad_or_empty_file_gives_an_error_that_says_what_is_wrong() {
    let read = TestRequest { gap_ms: 1, is_read: true, sector: 0, sector_count: 8 };
    let gzipped = gzip(write_trace(TraceFormat::Msr, &[read; 9]).as_bytes());
    for (bytes, expected) in [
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
        (&gzipped[..gzipped.len() - 9], "cut short"),
    ] {
        let error = read_file(bytes).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[track_caller]
fn assert_near(found: Option<f64>, expected: f64) {
    assert!((found.unwrap() - expected).abs() < 0.02, "{found:?} is not near {expected}");
}

#[test]
fn the_synthetic_traces_have_the_published_statistics() {
    // Each row has the reads, the writes, the percentage of each size, the sequential percentage
    // and the mean depth.
    let published = [
        (37_501, 20_268, [30.0, 11.0, 22.0, 13.0], Some(28.0), Some(6.09)),
        (128_895, 72_411, [30.0, 12.0, 14.0, 20.0], Some(44.0), Some(3.59)),
        (75_206, 4_592, [20.0, 0.0, 20.0, 40.0], Some(69.0), Some(7.76)),
        (2_168_893, 1_783_447, [28.0, 10.0, 10.0, 4.0], Some(42.0), Some(4.625)),
        (372_630, 459_709, [27.0, 8.0, 6.0, 5.0], None, None),
    ];
    for (name, row) in SYNTHETIC_TRACES.into_iter().zip(published) {
        let (reads, writes, size_percents, sequential_percent, mean_depth) = row;
        let requests = || synthetic::generate(name).unwrap();
        let stats = TraceStats::from_requests(requests().map(Ok::<_, ()>)).unwrap();

        assert_eq!(stats.reads, reads);
        assert_eq!(stats.writes, writes);
        for (found, expected) in stats.size_percents().into_iter().zip(size_percents) {
            assert_near(found, expected);
        }
        if let Some(expected) = sequential_percent {
            assert_near(stats.sequential_percent(), expected);
        }
        if let Some(expected) = mean_depth {
            assert_near(stats.mean_depth(), expected);
        }
        assert!(requests().is_sorted_by_key(|request| request.at_ns));

        if name == "synthetic-2011-heavy" {
            assert_near(Some(stats.facts.write_bytes as f64 / 1e9), 106.32);
            assert_near(stats.depth_1_percent(), 59.0);
        }
    }
}

#[test]
fn a_damaged_copy_is_noticed_and_set_aside() {
    let home = tempfile::tempdir().unwrap();
    let library = TraceLibrary::in_home(home.path());
    let hash = library.pack(TraceReader::new(Cursor::new("1 0 0 8 1")).unwrap()).unwrap().unwrap();
    let mut file = File::options().append(true).open(library.path(hash)).unwrap();
    file.write_all(&[0; 4]).unwrap();

    assert!(library.read_facts(&TraceRef { name: "a".into(), hash: Some(hash) }).is_err());
    assert!(!library.has(hash));
}

fn any_requests() -> impl Strategy<Value = Vec<TestRequest>> {
    let fields = (1u64..5000, any::<bool>(), 0u64..1 << 40, 1u64..2048);
    let request = fields.prop_map(|(gap_ms, is_read, sector, sector_count)| TestRequest {
        gap_ms,
        is_read,
        sector,
        sector_count,
    });
    prop::collection::vec(request, 2..20)
}

/// Returns `text` as files with different compression, encodings, line endings and letter case.
fn saved_in_several_ways(text: &str) -> [Vec<u8>; 5] {
    let windows_text = format!("\u{feff}{}", text.replace('\n', " \r\n\r\n").to_uppercase());
    [
        gzip(text.as_bytes()),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.trim_end().replace('\n', "\r").into(),
        windows_text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows_text.into(),
    ]
}

fn without_depths(requests: Vec<TraceRequest>) -> Vec<TraceRequest> {
    requests.into_iter().map(|request| TraceRequest { depth: None, ..request }).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn each_format_gives_the_same_requests_however_it_is_saved(requests in any_requests()) {
        let expected = read_requests(&write_trace(TraceFormat::Iolog3, &requests));
        prop_assert_eq!(expected.len(), requests.len());
        prop_assert_eq!(expected[1].at_ns, requests[1].gap_ms * 1_000_000);
        prop_assert_eq!(expected[1].offset, requests[1].sector * 512);

        for format in FORMATS {
            for bytes in saved_in_several_ways(&write_trace(format, &requests)) {
                let (found_format, found) = read_file(bytes).unwrap();
                prop_assert_eq!(found_format, format);
                prop_assert_eq!(&without_depths(found), &expected);
            }
        }
    }

    #[test]
    fn a_packed_trace_gives_back_the_same_requests(requests in any_requests()) {
        // An MSR trace is used because its requests have depths.
        let original = read_requests(&write_trace(TraceFormat::Msr, &requests));
        let home = tempfile::tempdir().unwrap();
        let library = TraceLibrary::in_home(home.path());
        let hash = library.pack(original.iter().copied().map(Ok::<_, ()>)).unwrap().unwrap();

        let trace = TraceRef { name: "a".into(), hash: Some(hash) };
        let unpacked: Vec<_> = library.open(&trace).unwrap().map(Result::unwrap).collect();
        prop_assert_eq!(unpacked, original);
    }

    #[test]
    fn a_stray_line_is_never_dropped(
        format in prop::sample::select(&FORMATS[..]),
        stray_line in "[0-9xyz,.+][0-9xyz,.+ ]{0,30}z",
        line_index in 3usize..6,
    ) {
        let read = TestRequest { gap_ms: 1, is_read: true, sector: 8, sector_count: 8 };
        let text = write_trace(format, &[read; 6]);
        let mut lines: Vec<_> = text.lines().collect();
        lines.insert(line_index, &stray_line);

        let error = read_file(lines.join("\n")).unwrap_err();
        prop_assert!(error.starts_with(&format!("line {}:", line_index + 1)), "{}", error);
    }
}
