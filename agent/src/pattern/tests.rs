//! Tests that the data is distinct, is as compressible as asked, and is recognised when it is read.

use std::collections::HashSet;
use std::io::Write;

use proptest::prelude::*;
use ssdrig_model::fixtures::seeded;

use super::*;

/// Returns the data of one write.
fn write(
    pattern: Pattern,
    offset: u64,
    serial: u64,
    bytes: usize,
    incompressible_bytes: usize,
) -> Vec<u8> {
    let mut buffer = vec![0xaa; bytes];
    pattern.fill(&mut buffer, offset, serial, incompressible_bytes);
    buffer
}

/// Returns what each range of `data` holds, if it was read from `offset`.
fn recognise(pattern: Pattern, data: &[u8], offset: u64) -> Vec<(Range<u64>, FoundData)> {
    let mut ranges = Vec::new();
    pattern.recognise(data, offset, &mut |range, found| ranges.push((range, found)));
    ranges
}

#[test]
fn a_real_compressor_leaves_the_share_that_was_asked_for() {
    for (incompressible_bytes, share) in [(512, 1.0), (204, 0.4), (51, 0.1), (0, 0.0)] {
        let data = write(Pattern::random().unwrap(), 0, 1, 1 << 20, incompressible_bytes);
        let mut deflate = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
        deflate.write_all(&data).unwrap();
        let compressed_share = deflate.finish().unwrap().len() as f64 / data.len() as f64;
        assert!(
            (share..share + 0.02).contains(&compressed_share),
            "{compressed_share} for {share}"
        );
    }
}

#[test]
fn no_two_sectors_are_alike_across_addresses_rewrites_and_drives() {
    let mut sectors = HashSet::new();
    for _drive in 0..4 {
        let pattern = Pattern::random().unwrap();
        for (offset, serial) in [(0, 1), (0, 2), (1 << 20, 1), (1 << 46, 1)] {
            let data = write(pattern, offset, serial, 1 << 16, 20);
            sectors.extend(data.chunks(512).map(Vec::from));
        }
    }
    assert_eq!(sectors.len(), 4 * 4 * 128);
}

#[test]
fn each_range_of_a_read_is_recognised() {
    let pattern = Pattern::random().unwrap();
    let data = [
        write(pattern, 0, 7, 9216, 512),
        write(pattern, 9216, 3, 512, 51),
        write(pattern, 512, 7, 1024, 512),
        vec![0; 1024],
        b"8 bytes.".repeat(128),
        [vec![1; 511], vec![2]].concat(),
    ];
    let (ranges, found): (Vec<_>, Vec<_>) =
        recognise(pattern, &data.concat(), 0).into_iter().unzip();
    assert_eq!(
        ranges,
        [0..9216, 9216..9728, 9728..10752, 10752..11776, 11776..12800, 12800..13312]
    );
    assert_eq!(
        found,
        [
            FoundData::Written(7),
            FoundData::Written(3),
            FoundData::Misplaced(512),
            FoundData::Zeros,
            FoundData::Repeated(*b"8 bytes."),
            FoundData::Garbage
        ]
    );
    assert_ne!(recognise(Pattern::random().unwrap(), &data[0], 0)[0].1, FoundData::Written(7));
}

#[test]
fn a_stamped_sector_is_recognised_only_at_its_own_address() {
    let pattern = Pattern::random().unwrap();
    let mut data = write(pattern, 0, 1, 512, 512);
    pattern.stamp(&mut data, 4096, 2, 512);
    assert_eq!(recognise(pattern, &data, 4096), [(4096..4608, FoundData::Written(2))]);
    assert_eq!(recognise(pattern, &data, 0), [(0..512, FoundData::Garbage)]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_generator_gives_the_bytes_of_the_portable_one(
        nonce: u64,
        serial: u64,
        sector in 0u64..1 << 48,
        sectors in prop_oneof![1usize..10, Just(65)],
        incompressible_bytes in prop_oneof![Just(512), 0usize..512],
    ) {
        let bytes = |generator| {
            write(Pattern { nonce, generator }, sector * 512, serial, sectors * 512, incompressible_bytes)
        };
        for generator in Generator::available() {
            prop_assert_eq!(bytes(generator), bytes(Generator::Portable), "{:?}", generator);
        }
    }

    #[test]
    fn every_generator_gives_the_stamps_of_the_portable_one(
        nonce: u64,
        serial: u64,
        sector in 0u64..1 << 47,
        sectors in 1usize..70,
    ) {
        let stamped = |generator| {
            let mut buffer = vec![0xaa; sectors * 512];
            Pattern { nonce, generator }.stamp(&mut buffer, sector * 512, serial, 512);
            buffer
        };
        for generator in Generator::available() {
            prop_assert_eq!(stamped(generator), stamped(Generator::Portable), "{:?}", generator);
        }
    }

    #[test]
    fn any_flipped_bit_corrupts_its_own_sector_and_no_other(
        nonce: u64,
        bit in prop_oneof![0usize..128, 0usize..8 * 8192],
        incompressible_bytes in prop_oneof![Just(512), 20usize..512],
    ) {
        let pattern = Pattern { nonce, generator: Generator::Portable };
        let mut data = write(pattern, 4096, 9, 8192, incompressible_bytes);
        data[bit / 8] ^= 1 << (bit % 8);
        let mut found = recognise(pattern, &data, 4096);
        found.retain(|(_, found)| *found != FoundData::Written(9));
        let start = 4096 + bit as u64 / 4096 * 512;
        prop_assert_eq!(found, [(start..start + 512, FoundData::Garbage)]);
    }
}
