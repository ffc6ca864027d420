//! A stored ledger has only counts, from which a later release generates the addresses again. So the
//! addresses that follow from a seed must never change, and these tests pin them.

use super::mock::run_healthy_step;
use crate::engine::Op;
use crate::pattern::Pattern;

/// Returns a checksum of where a step with these `keys` writes and trims.
fn checksum_of_changes(keys: &str) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    for io in run_healthy_step(&format!("{keys}, bytes = '2MiB'")).sent {
        if io.op != Op::Read {
            hasher.update(&io.offset.to_le_bytes());
            hasher.update(&io.bytes.to_le_bytes());
        }
    }
    hasher.finalize()
}

#[test]
fn each_kind_of_workload_writes_where_it_always_has() {
    let pinned = [
        ("do = 'random-write'", 0x1fc6e1d7),
        ("do = 'random-write', permutation = true, workers = 3", 0xe46850fd),
        ("do = 'random-write', align = 512", 0x5f82ec93),
        ("do = 'random-write', zipf = 1.2", 0xf632ffa6),
        ("do = 'random-write', pareto = 0.2", 0xe37f4640),
        ("do = 'random-write', normal = '10%'", 0x12d6569e),
        ("do = 'random-write', hot_zones = [{ ios = '50%', span = '5%' }]", 0x0c1ba7a8),
        ("do = 'random-write', block_size = { 512B = 1, 4KiB = 2, 64KiB = 1 }", 0x8391469f),
        ("do = 'random-write', block_size = '4KiB..32KiB', random = '50%'", 0x7d5911e4),
        ("do = 'random-mixed', reads = '40%', trims = '20%'", 0xc880ba32),
        (
            "do = 'sequential-mixed', block_size = '4KiB', stride = '12KiB', backwards = true",
            0x0d549e9f,
        ),
    ];
    let found = pinned.map(|(keys, _)| (keys, checksum_of_changes(keys)));
    assert_eq!(found, pinned);
}

#[test]
fn a_precondition_writes_where_it_always_has() {
    let sent = run_healthy_step("do = 'precondition', span = '8MiB'").sent;
    let offsets: Vec<u8> = sent.iter().flat_map(|io| io.offset.to_le_bytes()).collect();
    assert_eq!(crc32fast::hash(&offsets), 0x3caca4ce);
}

#[test]
fn a_write_has_the_data_that_it_always_had() {
    let mut data = [0; 4096];
    Pattern::for_member(7, 1).fill(&mut data, 8192, 3 << 48 | 5, 300);
    assert_eq!(crc32fast::hash(&data), 0xaed3449c);
}
