//! A replay sends a trace's own requests at their recorded times, and only to the drive under test.
//! A trace reaches another machine intact, and is sent only once.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use ssdrig_tests::host::disk_bytes;
use ssdrig_tests::{Home, home, note_codes, number, row};

use crate::assertions::assert_contains;
use crate::outputs::is_all_zeros;
use crate::test_lab::read_connection_info;

/// Returns a fio iolog of `count` writes of 4 KiB, one after another, `gap_us` apart.
fn iolog(device: &str, count: u64, gap_us: u64) -> String {
    let lines: String = (0..count)
        .map(|index| format!("{} {device} write {} 4096\n", index * gap_us, index * 4096))
        .collect();
    format!("fio version 3 iolog\n0 {device} add\n0 {device} open\n{lines}")
}

#[test]
fn a_trace_writes_just_its_own_addresses_on_the_leased_drive_whatever_device_it_names() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write("other.img", [7; 65_536]);
    fs::create_dir(home.path("plans")).unwrap();
    home.write(
        "plans/my.log",
        iolog(home.path("other.img").to_str().unwrap(), 8, 10)
            + "80 f sync 0 0\n5000 f trim 4096 4096\n9000 f read 0 100\n",
    );
    home.write(
        "plans/plan.toml",
        "step = [{ do = 'replay', trace = 'my.log', offset = '64KiB', queue_depth = 1 }]",
    );

    let report = home.json("run plans/plan.toml --drive disk");

    let replay = row(&report, "replay");
    assert_eq!(replay["write"]["bytes"], 32_768.0);
    assert_eq!(replay["flush"]["bytes"], 0.0);
    assert_eq!(replay["trim"]["bytes"], 4096.0);
    // The read of 100 bytes is rounded up to a sector.
    assert_eq!(replay["read"]["bytes"], 512.0);

    // The eight writes start at the step's offset, block 16, and the TRIM clears the second.
    let data = home.read("disk.img");
    let blocks = data.chunks(4096).enumerate();
    let written: Vec<_> =
        blocks.filter(|(_, block)| !is_all_zeros(block)).map(|(index, _)| index).collect();
    assert_eq!(written, [16, 18, 19, 20, 21, 22, 23]);
    assert_eq!(home.read("other.img"), vec![7; 65_536]);
    assert!(note_codes(&report, "replay").contains(&"trace-fitted"));
}

#[test]
fn recorded_times_are_absolute_and_no_idle_leaves_them_out() {
    let home = home!();
    home.write("slow.log", iolog("f", 10_000, 1000));
    home.write("fast.log", iolog("f", 50_000, 1));
    home.write_plan(&[
        "name = 'recorded', do = 'replay', trace = 'slow.log'",
        "name = 'no-idle', do = 'replay', trace = 'slow.log', timing = 'no-idle'",
        "name = 'late', do = 'replay', trace = 'fast.log'",
    ]);
    let report = home.json("run plan.toml --sim textbook");

    // The last of the slow trace's requests is due at 9.999 s.
    let recorded = row(&report, "recorded");
    assert!((9.999..10.0).contains(&number(&recorded["seconds"])));
    assert_eq!(recorded["lag_us"]["max"], 0.0);
    assert!(number(&recorded["replay"]["write"]["busy_seconds"]) < 1.0);
    assert!(recorded["replay"]["read"].is_null());
    assert_eq!(recorded["replay"]["write"], recorded["replay"]["both"]);
    assert!(note_codes(&report, "recorded").is_empty());

    let no_idle = row(&report, "no-idle");
    assert!(number(&no_idle["seconds"]) < 1.0);
    assert_eq!(no_idle["seconds"], no_idle["busy_seconds"]);
    assert!(no_idle["lag_us"].is_null());

    // The fast trace asks for a million IOPS, which the drive cannot keep up with.
    let late = row(&report, "late");
    assert!(number(&late["lag_us"]["max"]) > 1e5);
    assert_eq!(note_codes(&report, "late"), ["replay-lagged"]);
}

#[test]
fn a_real_drive_is_never_sent_a_request_before_its_time() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write("t.log", iolog("f", 501, 1000));
    home.write_plan(&["do = 'replay', trace = 't.log'"]);
    let report = home.json("run plan.toml --drive disk");

    // The last request is due after 500 gaps of 1 ms.
    let replay = row(&report, "replay");
    assert!(number(&replay["seconds"]) >= 0.5);
    assert!(replay["lag_us"]["mean"].is_number());
}

#[test]
fn a_trace_that_cannot_be_replayed_stops_the_plan_before_any_io() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write("prose.txt", "Dear diary,\n");
    home.write("long.log", iolog("f", 1000, 1));
    home.write("late.log", iolog("f", 5000, 1) + "oops\n");
    home.write_plan(&["do = 'fill'", "do = 'replay', trace = 'long.log'"]);

    for (trace, complaint) in [
        ("prose.txt", "is in no format"),
        ("late.log", "line 5004"),
        ("long.log", "add fit ="),
        ("gone.log", "cannot read the trace"),
        ("synthetic-2010-lite", "did you mean `synthetic-2010-light`?"),
    ] {
        home.run(&format!("run plan.toml --drive disk --set replay.trace={trace}"), 2)
            .assert_stderr_has(complaint);
    }
    assert!(is_all_zeros(&home.read("disk.img")));

    // The trace that is larger than the drive is replayed whole once the plan says how to fit it.
    for fit in ["wrap", "scale"] {
        let report = home.json(&format!("run plan.toml --drive disk --set replay.fit={fit}"));
        assert_eq!(row(&report, "replay")["write"]["ios"], 1000);
    }
}

#[test]
fn a_synthetic_trace_says_so_and_is_replayed_whole_at_its_own_depth() {
    let home = home!();
    let stats = home.json("trace stats synthetic-2010-light");
    home.write_plan(&[
        "do = 'fill'",
        "name = 'desktop', do = 'replay', trace = 'synthetic-2010-light', timing = 'no-idle', \
         fit = 'wrap'",
    ]);
    let report = home.json("run plan.toml --sim textbook");

    let desktop = row(&report, "desktop");
    assert_eq!(stats["synthetic"], true);
    assert!(note_codes(&report, "desktop").contains(&"synthetic-trace"));
    assert_eq!(desktop["read"]["ios"], stats["reads"]);
    assert_eq!(desktop["write"]["bytes"], stats["write_bytes"]);
    assert!(number(&desktop["mean_queue_depth"]) < 8.0, "{desktop}");

    // Reads and writes overlap at times, but not always.
    let read_seconds = number(&desktop["replay"]["read"]["busy_seconds"]);
    let write_seconds = number(&desktop["replay"]["write"]["busy_seconds"]);
    let both_seconds = number(&desktop["replay"]["both"]["busy_seconds"]);
    assert!(both_seconds > read_seconds.max(write_seconds), "{desktop}");
    assert!(both_seconds < read_seconds + write_seconds, "{desktop}");
}

#[test]
fn a_trace_travels_once_to_another_home_and_gives_the_same_numbers_there() {
    let home = home!();
    let server = home!();
    let rig = home!();
    let _coordinator = server.start_coordinator();
    let connection_info: toml::Table =
        toml::from_slice(&server.read("state/coordinator.toml")).unwrap();
    let address = connection_info["address"].as_str().unwrap();
    let token = connection_info["token"].as_str().unwrap();
    let agent = rig.spawn_remote("agent --name rig1 --sim textbook --sim textbook", address, token);
    agent.await_stderr(" connected coordinator");

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(iolog("f", 150_000, 100).as_bytes()).unwrap();
    home.write("t.gz", packed.finish().unwrap());
    home.write_plan(&["do = 'replay', trace = 't.gz'"]);
    let local = home.json("run plan.toml --sim textbook --seed 1");
    let submit = || {
        let arguments = "submit plan.toml --on host=rig1 --count all --seed 1 --wait --json";
        home.spawn_remote(arguments, address, token).assert_exit(0).json()
    };
    let stored_trace = |home: &Home| {
        fs::read_dir(home.path("state/traces")).unwrap().next().unwrap().unwrap().path()
    };

    assert_eq!(row(&submit(), "replay")["write"], row(&local, "replay")["write"]);
    let first_upload = stored_trace(&server).metadata().unwrap();
    assert!(first_upload.len() > 1 << 20);

    // A second run neither uploads the trace again nor fetches it again.
    assert_eq!(submit()["verdict"], "pass");
    assert_eq!(agent.stderr().matches("fetched a trace").count(), 1);
    let after_second_run = stored_trace(&server).metadata().unwrap();
    assert_eq!(after_second_run.modified().unwrap(), first_upload.modified().unwrap());

    // Damaged copies are replaced.
    fs::write(stored_trace(&server), "damaged").unwrap();
    fs::write(stored_trace(&rig), "damaged").unwrap();
    assert_eq!(row(&submit(), "replay")["write"], row(&local, "replay")["write"]);
}

#[test]
fn a_gate_does_not_hold_a_replay_to_the_baseline_of_another_trace_of_its_name() {
    let home = home!();
    let plan = "step = [{ do = 'replay', trace = 'web.csv', timing = 'no-idle' }]\n";
    home.write("plan.toml", plan);
    home.write("web.csv", "128166372003061629,web,0,Write,8192,4096,1331\n");
    home.run("run plan.toml --sim textbook", 0);
    home.run("baseline pin golden 1", 0);
    home.write("plan.toml", format!("{plan}gate = [{{ step = 'replay', baseline = 'golden' }}]"));
    home.run("run plan.toml --sim textbook", 0);

    // The trace keeps its name, but its one write is now larger.
    home.write("web.csv", "128166372003061629,web,0,Write,8192,65536,1331\n");
    assert_contains(&home.run("run plan.toml --sim textbook", 3).stdout, "differently");
}

/// Starts a TCP relay to `address`, and returns the relay's own address. The relay cuts the first
/// connection that sends `cut_after_bytes`, and no later one.
fn relay_with_one_cut(address: String, cut_after_bytes: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut limit = cut_after_bytes;
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&address).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &server, &mut &client));
                let sent = io::copy(&mut (&client).take(limit), &mut &server);
                if sent.is_ok_and(|bytes| bytes == limit) {
                    limit = u64::MAX;
                }
                let _ = client.shutdown(Shutdown::Both);
                let _ = server.shutdown(Shutdown::Both);
            });
        }
    });
    own_address
}

#[test]
fn an_upload_that_is_cut_is_sent_again() {
    let home = home!();
    let desk = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    desk.write("my.log", iolog("f", 100_000, 100));
    desk.write_plan(&["do = 'replay', trace = 'my.log'"]);
    let connection_info = read_connection_info(&home);
    let relay = relay_with_one_cut(connection_info.address, 50_000);

    desk.spawn_remote("submit plan.toml --on host=rig", &relay, &connection_info.token)
        .assert_exit(0);

    // The stored trace is larger than the relay's limit, so its first upload must have been cut.
    assert!(disk_bytes(&home.path("state/traces")) > 100_000);
    assert_eq!(row(&home.json("watch 1"), "replay")["write"]["ios"], 100_000);
}

/// A write of 8 KiB at 1 MiB and a read of 4 KiB at 2 MiB, in DiskSim's columns but in bytes.
const TRACE_IN_BYTES: &str = "0.0 0 1048576 8192 0\n2.5 0 2097152 4096 1\n";

#[test]
fn an_assumed_unit_of_addresses_is_stated_and_a_flag_changes_it() {
    let home = home!();
    home.write("t.trace", TRACE_IN_BYTES);

    let assumed = home.json("trace stats t.trace");
    assert_eq!(assumed["write_bytes"], 8192 * 512);
    assert_contains(&assumed["remarks"].to_string(), "read as 512-byte sectors");

    let stated = home.json("trace stats t.trace --address-unit bytes --time-unit s");
    assert_eq!(stated["write_bytes"], 8192);
    assert_eq!(stated["end_bytes"], 2_097_152 + 4096);
    assert_eq!(stated["seconds"], 2.5);
    assert_eq!(stated["remarks"], serde_json::json!([]));
}

#[test]
fn a_replay_notes_an_assumed_unit_and_each_step_can_read_the_file_its_own_way() {
    let home = home!();
    let _coordinator = home.start_coordinator();
    let _agent = home.start_agent("--name rig --sim textbook");
    home.write("t.trace", TRACE_IN_BYTES);
    home.write_plan(&[
        "name = 'stated', do = 'replay', trace = 't.trace', address_unit = 'Bytes', \
         time_unit = 's', trace_format = 'disksim'",
        "name = 'assumed', do = 'replay', trace = 't.trace'",
    ]);
    home.run("check plan.toml", 0).assert_stderr_has("read as 512-byte sectors");

    for command in ["run plan.toml --sim textbook", "submit plan.toml --on host=rig --wait"] {
        let report = home.json(command);
        assert_eq!(row(&report, "stated")["write"]["bytes"], 8192.0);
        assert!(number(&row(&report, "stated")["seconds"]) >= 2.5);
        assert!(!note_codes(&report, "stated").contains(&"trace-assumed"));
        assert_eq!(row(&report, "assumed")["write"]["bytes"], 8192.0 * 512.0);
        assert!(note_codes(&report, "assumed").contains(&"trace-assumed"));
    }
}

#[test]
fn an_archive_of_one_trace_is_read_and_an_archive_of_several_is_refused() {
    let home = home!();
    fs::create_dir(home.path("day")).unwrap();
    home.write("day/00.csv", "1538323200,24,8,1,5\n1538323202,80,32,0,5\n");
    let archive = || {
        let mut tar = std::process::Command::new("tar");
        assert!(
            tar.args(["czf", "t.tgz", "day"])
                .current_dir(home.path(""))
                .status()
                .unwrap()
                .success()
        );
    };

    archive();
    let stats = home.json("trace stats t.tgz");
    assert_eq!(stats["format"], "tencent");
    assert_eq!(stats["read_bytes"], 32 * 512);

    home.write("day/01.csv", "1538326800,24,8,1,5\n");
    archive();
    home.run("trace stats t.tgz", 2).assert_stderr_has("the archive has several files");
}

/// Row I9.
#[test]
fn a_trace_with_stated_units_replays_on_a_real_drive() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write("bytes.trace", "0 0 8192 4096 0\n5 0 16384 4096 1\n");
    home.write_plan(&[
        "do = 'replay', trace = 'bytes.trace', trace_format = 'disksim', address_unit = 'bytes', \
         time_unit = 'ms'",
    ]);

    let report = home.json("run plan.toml --drive disk");

    assert_eq!(row(&report, "replay")["write"]["bytes"], 4096);
    assert_eq!(row(&report, "replay")["read"]["bytes"], 4096);
}
