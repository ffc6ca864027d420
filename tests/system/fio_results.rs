//! Tests that what the real fio writes is imported with fio's own figures.

use std::process::Command;

use serde_json::Value;
use ssdrig_tests::{home, list, number};

/// Three groups, which have both directions, several workers and flushes among them.
const JOBS: &str = "--filename=fio.dat --size=2m --direct=1 --ioengine=libaio --group_reporting \
    --name=mixed --rw=randrw --rwmixread=70 --iodepth=4 \
    --name=workers --stonewall --rw=randread --bs=8k --numjobs=2 \
    --name=flushed --stonewall --rw=write --bs=64k --fsync=4";

#[track_caller]
fn assert_same(ours: &Value, fios: &Value, fios_per_ours: f64) {
    let error = number(ours) * fios_per_ours / number(fios) - 1.0;
    assert!(error.abs() < 1e-7, "{ours} is not fio's {fios}");
}

#[test]
#[ignore = "needs fio"]
fn the_real_fios_figures_are_imported_unchanged() {
    let home = home!();
    let mut fio = Command::new("fio");
    fio.args(["--output-format=json+", "--output=out.json"]).args(JOBS.split_whitespace());
    home.start(fio.current_dir(home.path(""))).assert_exit(0);
    let output: Value = serde_json::from_slice(&home.read("out.json")).unwrap();
    let report = home.json("import fio-results out.json");

    let rows = list(&report["results"]);
    for (index, direction) in [(0, "read"), (0, "write"), (1, "read"), (2, "write")] {
        let ours = &rows[index][direction];
        let fios = &output["jobs"][index][direction];
        assert_eq!(ours["ios"], fios["total_ios"]);
        assert_eq!(ours["bytes"], fios["io_bytes"]);
        assert_same(&ours["iops"], &fios["iops"], 1.0);
        assert_same(&ours["mb_per_s"], &fios["bw_bytes"], 1e6);
        assert_same(&ours["latency_us"]["mean"], &fios["lat_ns"]["mean"], 1e3);
        assert_same(&ours["latency_us"]["max"], &fios["lat_ns"]["max"], 1e3);
        assert_same(&ours["latency_us"]["p99"], &fios["clat_ns"]["percentile"]["99.000000"], 1e3);
    }
    assert_eq!(rows[0]["point"]["reads"], "70%");
    assert_eq!(rows[1]["point"]["workers"], 2);
    assert_eq!(rows[1]["point"]["block_size"], 8192);
    assert_eq!(rows[2]["flush"]["ios"], output["jobs"][2]["sync"]["total_ios"]);
}
