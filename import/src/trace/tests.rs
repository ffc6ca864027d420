//! Tests of reading each trace format, of the synthetic traces, and of the library.

use std::fs::File;
use std::io::{Cursor, Write};

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::plan::{SYNTHETIC_TRACES, TraceRef};
use ssdrig_model::trace_options::{AddressUnit, TimeUnit, TraceFormat, TraceOptions};

use super::*;

const FORMATS: [TraceFormat; 11] = [
    TraceFormat::Iolog2,
    TraceFormat::Iolog3,
    TraceFormat::Blkparse,
    TraceFormat::Msr,
    TraceFormat::Spc,
    TraceFormat::Alibaba,
    TraceFormat::Tencent,
    TraceFormat::Fiu,
    TraceFormat::CloudPhysics,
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
    read_with(bytes, TraceOptions::default())
}

fn read_with(
    bytes: impl Into<Vec<u8>>,
    options: TraceOptions,
) -> Result<(TraceFormat, Vec<TraceRequest>), String> {
    let reader =
        TraceReader::new(Cursor::new(bytes.into()), options).map_err(|error| error.to_string())?;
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
    let mut reader = TraceReader::new(Cursor::new(text), TraceOptions::default()).unwrap();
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
        let letter = &action[..1];
        let seconds = now_ms / 1000;
        text += &match format {
            TraceFormat::Iolog2 => format!(
                "/dev/my disk wait {} 0\n/dev/my disk {action} {offset} {bytes}\n",
                gap_ms * 1000
            ),
            TraceFormat::Iolog3 => {
                format!("{} /dev/sda {action} {offset} {bytes}\n", now_ms * 1000)
            }
            TraceFormat::Blkparse => format!(
                "  8,0  1  7  {}.{:03}000000  99  D  {letter}S {sector} + {sector_count} [my app]\n",
                now_ms / 1000,
                now_ms % 1000,
            ),
            TraceFormat::Msr => format!(
                "{},host,0,{action},{offset},{bytes},50\n",
                128_000_000_000_000_000 + now_ms * 10_000
            ),
            TraceFormat::Spc => format!("3,{sector},{bytes},{letter},{seconds}.000000,extra\n"),
            TraceFormat::Alibaba => {
                format!("3,{letter},{offset},{bytes},{}000000\n", 1_600_000_000 + seconds)
            }
            TraceFormat::Tencent => {
                format!("{},{sector},{sector_count},{},9\n", 1_540_000_000 + seconds, 1 - flags)
            }
            TraceFormat::Fiu => {
                format!(
                    "{now_ms}000000 7 web content {sector} {sector_count} {letter} 8 0 c0ffee\n"
                )
            }
            TraceFormat::CloudPhysics => {
                format!("1,{now_ms}000,{},{bytes},{sector}\n", if is_read { "28" } else { "2a" })
            }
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
        Throughput (R/W): 0KiB/s / 0KiB/s
        A line that a later version adds: 3
        Trace started at Thu Jan  1 00:00:00 2026";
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
    assert!(remarks[1].contains("read as 512-byte sectors"));
    assert!(remarks[2].contains("several devices"));
}

#[test]
fn a_stated_unit_of_time_is_used_without_a_remark() {
    let (last_ns, remarks) = last_time_ns_and_remarks("# Unit: us\n0 0 0 8 1\n5 0 0 8 1");
    assert_eq!(last_ns, 5000);
    assert!(!remarks.concat().contains("times"), "{remarks:?}");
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
        (b"1538323200;2.048;8;1;5\n", "is in no format"),
        (b"0.5 0 0 1048576 1\n", "--address-unit bytes"),
        (b"x 0 0 8 1\n2 0 0 8 1\n", "line 1: `x` is not"),
        (b"id,rw,length,offset,time\n1,r,512,4096,1\n", "is in no format"),
        (
            b"0,8,512,r,0.1\n0,8,512,r\n",
            "line 2: this row does not have the columns of the format spc",
        ),
        (b"\x07taes\0\0", "not text"),
        (&[b'1'; 9000], "a line is at most"),
        (&gzipped[..gzipped.len() - 9], "cut short"),
    ] {
        let error = read_file(bytes).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn blkparse_with_only_completions_gives_those_and_no_depth() {
    let text = "8,0 0 1 0.000100 7 C WS 64 + 8 [0]\n8,0 0 2 0.000400 7 C R 8 + 16 (  95) [0]\n\
                Trace started at Thu Jan  1 00:00:00 2026";
    let expected =
        [request(0, TraceOp::Write, 64, 8, None), request(300, TraceOp::Read, 8, 16, None)];
    assert_eq!(read_requests(text), expected);
    assert!(last_time_ns_and_remarks(text).1[0].contains("only completions"));
}

#[test]
fn each_layout_is_read_in_its_own_units_with_or_without_a_header() {
    let expected =
        [request(0, TraceOp::Write, 24, 8, None), request(2_000_000, TraceOp::Read, 80, 32, None)];
    for (header, rows) in [
        ("ASU,LBA,Size,Opcode,Timestamp", "0,24,4096,W,0.5\n1, 80, 16384, r, 2.5"),
        (
            "device_id,opcode,offset,length,timestamp",
            "4,W,12288,4096,1577808000000007\n4,R,40960,16384,1577808002000007",
        ),
        ("Timestamp,Offset,Size,IOType,VolumeID", "1538323200,24,8,1,5\n1538323202,80,32,0,5"),
        (
            "ts pid process lba size op major minor",
            "9 1 a 24 8 W 6 0 f\n2000000009 1 b 80 32 R 6 0 e",
        ),
        ("version,time,op,size,lbn", "1,50,8a,4096,24\n1,2000050,0x28,16384,80"),
    ] {
        assert_eq!(read_requests(rows), expected, "{rows}");
        let joined_files =
            format!("A title\n{header}\n{}", rows.replace('\n', &format!("\n{header}\n")));
        assert_eq!(read_requests(&joined_files), expected, "{header}");
    }

    let reordered = "IOType;Size;Offset;Timestamp\n1;8;24;7\n0;32;80;9";
    assert_eq!(read_requests(reordered), expected);
}

#[test]
fn rows_that_cannot_be_replayed_are_left_out_and_counted() {
    let (_, remarks) = last_time_ns_and_remarks("0,8,0,r,0.1\n0,8,512,r,0.2");
    assert!(remarks.concat().contains("1 request with a length of 0"), "{remarks:?}");

    let scsi = "version,time,op,size,lbn\n1,1,12,36,0\n1,2,2a,512,8\n1,3,35,0,0";
    let expected = [request(0, TraceOp::Write, 8, 1, None), request(1, TraceOp::Flush, 0, 0, None)];
    assert_eq!(read_requests(scsi), expected);
    assert!(last_time_ns_and_remarks(scsi).1.concat().contains("1 SCSI command other"));
}

#[test]
fn cloudphysics_times_that_mostly_repeat_are_read_as_seconds() {
    let text = "1,70,28,512,8\n1,70,28,512,9\n1,70,28,512,8\n1,71,28,512,8\n1,71,28,512,8";
    let (last_ns, remarks) = last_time_ns_and_remarks(text);
    assert_eq!(last_ns, 1_000_000_000);
    assert!(remarks[0].contains("read as seconds"), "{remarks:?}");
}

#[test]
fn a_file_that_fits_two_formats_is_refused_until_one_is_stated() {
    let text = "1538323200\t16\t8\t1\t3";
    let error = read_file(text).unwrap_err();
    assert!(error.contains("tencent or disksim"), "{error}");

    let stated = |format| TraceOptions { format: Some(format), ..Default::default() };
    let (_, as_tencent) = read_with(text, stated(TraceFormat::Tencent)).unwrap();
    assert_eq!(as_tencent, [request(0, TraceOp::Write, 16, 8, None)]);
    let (_, as_disksim) = read_with(text, stated(TraceFormat::DiskSim)).unwrap();
    assert_eq!(as_disksim, [request(0, TraceOp::Read, 8, 1, None)]);
    assert!(
        read_with(text, stated(TraceFormat::Spc)).unwrap_err().contains("not in the format spc")
    );
}

#[test]
fn a_file_that_is_unlike_the_published_ones_says_which_format_was_assumed() {
    for (text, format) in [
        ("0,16,32,0,3\n1,16,32,1,3", "tencent"),
        ("time,offset,size,is_read,disk\n1540000000,1048576,4096,1,0", "tencent"),
        ("Timestamp,Offset,Size,IOType\n1000,1048576,4096,1", "tencent"),
        ("timestamp,opcode,offset,length\n0.5,W,0,4096\n10.5,R,0,4096", "alibaba"),
    ] {
        let (_, remarks) = last_time_ns_and_remarks(text);
        assert!(remarks[0].contains(&format!("read in the format {format}")), "{remarks:?}");
    }
}

#[test]
fn stated_units_replace_those_of_the_format() {
    let options = TraceOptions {
        address_unit: Some(AddressUnit::BYTES),
        time_unit: Some(TimeUnit::Seconds),
        ..Default::default()
    };
    let (_, requests) = read_with("0 0 0 512 0\n0.25 0 8192 4096 1", options).unwrap();
    assert_eq!(requests[1], request(250_000, TraceOp::Read, 16, 8, None));

    // SPC's lengths are bytes, whatever the size of its blocks.
    let blocks = TraceOptions { address_unit: Some(AddressUnit(4096)), ..Default::default() };
    let (_, requests) = read_with("0,3,512,w,0.0", blocks).unwrap();
    assert_eq!(requests, [request(0, TraceOp::Write, 24, 1, None)]);

    assert!(
        read_with("8,0 0 1 0.5 7 Q W 64 + 8 [a]", options).unwrap_err().contains("fixed units")
    );
}

fn bzip2(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn xz(bytes: &[u8]) -> Vec<u8> {
    let options = lzma_rust2::XzOptions::with_preset(0);
    let mut encoder = lzma_rust2::XzWriter::new(Vec::new(), options).unwrap();
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
}

type Compressor = fn(&[u8]) -> Vec<u8>;
const COMPRESSORS: [Compressor; 4] = [gzip, bzip2, xz, zstd];

#[test]
fn every_stream_of_a_compressed_file_is_read() {
    let first = "1 0 0 8 1\n";
    let second = "2 0 8 8 0\n";
    for compress in COMPRESSORS {
        let joined = [compress(first.as_bytes()), compress(second.as_bytes())].concat();
        assert_eq!(read_file(joined).unwrap().1, read_requests(&format!("{first}{second}")));
    }
}

#[test]
fn a_damaged_or_cut_compressed_file_never_gives_other_requests() {
    let text = "1 0 0 8 1\n2 0 8 8 0\n3 0 64 16 0\n";
    for compress in COMPRESSORS {
        let sound = compress(text.as_bytes());
        for position in 0..sound.len() {
            assert!(read_file(&sound[..position]).is_err(), "cut at {position} of {sound:?}");

            let mut damaged = sound.clone();
            damaged[position] ^= 1;
            if let Ok((_, requests)) = read_file(damaged) {
                assert_eq!(requests, read_requests(text), "byte {position} of {sound:?}");
            }
        }
    }
}

#[test]
fn endless_text_with_no_request_is_refused() {
    let comments = format!("#{}\n", "x".repeat(8000)).repeat(13_000);
    let error = read_file(format!("1 0 0 8 1\n{comments}")).unwrap_err();
    assert!(error.contains("no request in the last 64MiB"), "{error}");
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
    let reader = TraceReader::new(Cursor::new("1 0 0 8 1"), TraceOptions::default()).unwrap();
    let hash = library.pack(reader).unwrap().unwrap();
    let mut file = File::options().append(true).open(library.path(hash)).unwrap();
    file.write_all(&[0; 4]).unwrap();

    assert!(library.read_facts(&TraceRef { hash: Some(hash), ..Default::default() }).is_err());
    assert!(!library.has(hash));
}

fn any_requests() -> impl Strategy<Value = Vec<TestRequest>> {
    // The gaps are whole seconds, because one format has no finer times.
    let gaps_ms = (1u64..5).prop_map(|seconds| seconds * 1000);
    let fields = (gaps_ms, any::<bool>(), 0u64..1 << 40, 1u64..2048);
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
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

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

        let trace = TraceRef { hash: Some(hash), ..Default::default() };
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
