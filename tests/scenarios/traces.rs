//! Replaying traces, here and through the lab.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use ssdrig_tests::{codes, home, number, row};

/// A fio iolog of `count` writes of 4 KiB, one after another, `gap_us` apart.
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
    assert_eq!(
        ["write", "flush", "trim", "read"].map(|it| number(&row(&report, "replay")[it]["bytes"])),
        [32_768.0, 0.0, 4096.0, 512.0]
    );
    let written = home
        .read("disk.img")
        .chunks(4096)
        .enumerate()
        .filter(|(_, block)| *block != [0; 4096])
        .map(|it| it.0)
        .collect::<Vec<_>>();
    assert_eq!(
        (written, home.read("other.img")),
        (vec![16, 18, 19, 20, 21, 22, 23], vec![7; 65_536])
    );
    assert!(codes(&report, "replay").contains(&"trace-fitted"));
}

#[test]
fn recorded_times_are_absolute_and_no_idle_leaves_them_out() {
    let home = home!();
    home.write("slow.log", iolog("f", 10_000, 1000));
    home.write("fast.log", iolog("f", 50_000, 1));
    home.plan(&[
        "name = 'recorded', do = 'replay', trace = 'slow.log'",
        "name = 'no-idle', do = 'replay', trace = 'slow.log', timing = 'no-idle'",
        "name = 'late', do = 'replay', trace = 'fast.log'",
    ]);
    let report = home.json("run plan.toml --sim textbook");
    let [recorded, no_idle, late] = ["recorded", "no-idle", "late"].map(|it| row(&report, it));
    assert!(
        (9.999..10.0).contains(&number(&recorded["seconds"])) && recorded["lag_us"]["max"] == 0.0
    );
    assert!(
        number(&recorded["replay"]["write"]["busy_seconds"]) < 1.0
            && recorded["replay"]["read"].is_null()
    );
    assert!(
        recorded["replay"]["write"] == recorded["replay"]["both"]
            && codes(&report, "recorded").is_empty()
    );
    assert!(
        number(&no_idle["seconds"]) < 1.0
            && no_idle["seconds"] == no_idle["busy_seconds"]
            && no_idle["lag_us"].is_null()
    );
    assert!(number(&late["lag_us"]["max"]) > 1e5 && codes(&report, "late") == ["replay-lagged"]);
}

#[test]
fn a_real_drive_is_never_sent_a_request_before_its_time() {
    let home = home!();
    home.enroll_file("disk", "4MiB");
    home.write("t.log", iolog("f", 501, 1000));
    home.plan(&["do = 'replay', trace = 't.log'"]);
    let report = home.json("run plan.toml --drive disk");
    assert!(
        number(&row(&report, "replay")["seconds"]) >= 0.5
            && row(&report, "replay")["lag_us"]["mean"].is_number()
    );
}

#[test]
fn a_trace_that_cannot_be_replayed_stops_the_plan_before_any_io() {
    let home = home!();
    home.enroll_file("disk", "1MiB");
    home.write("prose.txt", "Dear diary,\n");
    home.write("long.log", iolog("f", 1000, 1));
    home.write("late.log", iolog("f", 5000, 1) + "oops\n");
    home.plan(&["do = 'fill'", "do = 'replay', trace = 'long.log'"]);
    for (trace, complaint) in [
        ("prose.txt", "is in no format"),
        ("late.log", "line 5004"),
        ("long.log", "add fit ="),
        ("gone.log", "cannot read the trace"),
        ("synthetic-2010-lite", "did you mean `synthetic-2010-light`?"),
    ] {
        home.run(&format!("run plan.toml --drive disk --set replay.trace={trace}"), 2)
            .said(complaint);
    }
    assert!(home.read("disk.img").iter().all(|byte| *byte == 0));
    for fit in ["wrap", "scale"] {
        assert_eq!(
            row(
                &home.json(&format!("run plan.toml --drive disk --set replay.fit={fit}")),
                "replay"
            )["write"]["ios"],
            1000
        );
    }
}

#[test]
fn a_synthetic_trace_says_so_and_is_replayed_whole_at_its_own_depth() {
    let home = home!();
    let stats = home.json("trace stats synthetic-2010-light");
    home.plan(&["do = 'fill'", "name = 'desktop', do = 'replay', trace = 'synthetic-2010-light', timing = 'no-idle', fit = 'wrap'"]);
    let report = home.json("run plan.toml --sim textbook");
    let desktop = row(&report, "desktop");
    assert!(stats["synthetic"] == true && codes(&report, "desktop").contains(&"synthetic-trace"));
    assert_eq!(
        [&desktop["read"]["ios"], &desktop["write"]["bytes"]],
        [&stats["reads"], &stats["write_bytes"]]
    );
    let [read, write, both] =
        ["read", "write", "both"].map(|it| number(&desktop["replay"][it]["busy_seconds"]));
    assert!(
        read.max(write) < both && both < read + write && number(&desktop["mean_queue_depth"]) < 8.0,
        "{desktop}"
    );
}

#[test]
fn a_trace_travels_once_to_another_home_and_gives_the_same_numbers_there() {
    let (home, server, rig) = (home!(), home!(), home!());
    let _coordinator = server.coordinator();
    let contact: toml::Table = toml::from_slice(&server.read("state/coordinator.toml")).unwrap();
    let [address, token] = ["address", "token"].map(|key| contact[key].as_str().unwrap());
    let agent = rig.start(
        rig.command(&format!(
            "agent --name rig1 --sim textbook --sim textbook --coordinator {address}"
        ))
        .env("SSDRIG_TOKEN", token),
    );
    agent.says(" connected coordinator");

    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(iolog("f", 150_000, 100).as_bytes()).unwrap();
    home.write("t.gz", packed.finish().unwrap());
    home.plan(&["do = 'replay', trace = 't.gz'"]);
    let local = home.json("run plan.toml --sim textbook --seed 1");
    let submit = || {
        let mut command = home.command(&format!("submit plan.toml --on host=rig1 --count all --seed 1 --wait --json --coordinator {address}"));
        home.start(command.env("SSDRIG_TOKEN", token)).ends_with(0).json()
    };
    let copy = |home: &ssdrig_tests::Home| {
        fs::read_dir(home.path("state/traces")).unwrap().next().unwrap().unwrap().path()
    };
    assert_eq!(row(&submit(), "replay")["write"], row(&local, "replay")["write"]);
    let stored = copy(&server).metadata().unwrap();
    assert!(stored.len() > 1 << 20 && submit()["verdict"] == "pass");
    assert_eq!(
        (
            agent.log().matches("fetched a trace").count(),
            copy(&server).metadata().unwrap().modified().unwrap()
        ),
        (1, stored.modified().unwrap())
    );

    fs::write(copy(&server), "damaged").unwrap();
    fs::write(copy(&rig), "damaged").unwrap();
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
    home.write("web.csv", "128166372003061629,web,0,Write,8192,65536,1331\n");
    assert!(home.run("run plan.toml --sim textbook", 3).stdout.contains("differently"));
}

/// The address of a relay to `address`, which cuts its first connection that sends `most_bytes`.
fn relay_with_one_cut(address: String, most_bytes: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let mut limit = most_bytes;
        for client in listener.incoming().map(Result::unwrap) {
            let server = TcpStream::connect(&address).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| io::copy(&mut &server, &mut &client));
                if io::copy(&mut (&client).take(limit), &mut &server).is_ok_and(|it| it == limit) {
                    limit = u64::MAX;
                }
                let _ = [&client, &server].map(|stream| stream.shutdown(Shutdown::Both));
            });
        }
    });
    own_address
}

#[test]
fn an_upload_that_is_cut_is_sent_again() {
    let (home, desk) = (home!(), home!());
    let _daemons = (home.coordinator(), home.agent("--name rig --sim textbook"));
    desk.write("my.log", iolog("f", 100_000, 100));
    desk.plan(&["do = 'replay', trace = 'my.log'"]);
    let contact = crate::api::contact(&home);
    let relay = relay_with_one_cut(contact.address, 50_000);
    desk.remote("submit plan.toml --on host=rig", &relay, &contact.token).ends_with(0);
    assert!(ssdrig_tests::host::disk_bytes(&home.path("state/traces")) > 100_000);
    assert_eq!(row(&home.json("watch 1"), "replay")["write"]["ios"], 100_000);
}
