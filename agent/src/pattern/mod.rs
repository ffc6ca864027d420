//! The data that is written: every 512-byte sector distinct, and as compressible as asked.
//!
//! Each 16 bytes are three AES rounds over their own address, the write's serial number and its
//! compressibility. That is a permutation, so no two are alike, no compressor finds anything in
//! them, and a sector that is read back says which write it came from. A sector begins with as many
//! such bytes as should survive compression, and the rest of it is zero.
//!
//! That is the full pattern. A write that nothing will verify may instead reuse a buffer that holds
//! it, with a new [stamp](Pattern::stamp) on each sector.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

pub(crate) const SECTOR_BYTES: usize = 512;

type Block = [u8; 16];
type Sector = [u8; SECTOR_BYTES];

/// One key to whiten the counter, and one for each round.
type Keys = [Block; 4];

/// They are no secret, and never change, so that an earlier run's data is known for what it is.
const KEYS: Keys =
    [*b"ssdrig test data", *b"first round key.", *b"second round key", *b"third round key."];

/// A counter's low half is an address in blocks of 16 bytes, below this bit, and then `live_bytes`.
const LIVE_SHIFT: u32 = 54;

/// This bit of a counter is above any real address, and marks a stamp. No stamp can therefore be
/// mistaken for the full pattern, nor any part of that for a stamp.
const STAMP: u64 = 1 << (LIVE_SHIFT - 1);

/// The data for one drive in one attempt.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pattern {
    /// It is added to each serial number, so that no other drive's or attempt's data can pass for this.
    nonce: u64,
    generator: Generator,
}

/// They all give the same bytes.
#[derive(Debug, Clone, Copy)]
enum Generator {
    Portable,
    #[cfg(target_arch = "x86_64")]
    X86(x86::Support),
}

/// What one write needs generated: the first `live_bytes` of each sector, rounded up as it suits.
#[derive(Debug, Clone, Copy)]
struct Request {
    /// The halves of the counter for its first 16 bytes.
    first_block: u64,
    serial: u64,
    live_bytes: usize,
}

/// What some addresses turned out to hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Found {
    /// What the write with this serial number put there.
    Written(u64),
    /// What some write put at this other address.
    Misplaced(u64),
    Zeros,
    Garbage,
}

impl Pattern {
    pub fn random() -> Result<Self, getrandom::Error> {
        getrandom::u64().map(Self::with_nonce)
    }

    pub(crate) fn with_nonce(nonce: u64) -> Self {
        let fastest = Generator::available().last().expect("the portable one always is");
        Self { nonce, generator: fastest }
    }

    /// Fills `buffer`, which is whole sectors, for a write to `offset`.
    #[inline]
    pub fn fill(&self, buffer: &mut [u8], offset: u64, serial: u64, live_bytes: usize) {
        let request = self.request(offset, serial, live_bytes);
        let (sectors, rest) = buffer.as_chunks_mut::<SECTOR_BYTES>();
        assert!(rest.is_empty(), "a write is whole sectors");
        match self.generator {
            Generator::Portable => portable::generate(&KEYS, request, sectors),
            #[cfg(target_arch = "x86_64")]
            Generator::X86(support) => support.generate(&KEYS, request, sectors),
        }
        if live_bytes < SECTOR_BYTES {
            sectors.iter_mut().for_each(|sector| sector[live_bytes..].fill(0));
        }
    }

    /// Makes each sector of `buffer` distinct again by replacing its first 16 bytes. The buffer must
    /// have been [filled](Self::fill) with the same `live_bytes`, which are not zero.
    #[inline]
    pub fn stamp(&self, buffer: &mut [u8], offset: u64, serial: u64, live_bytes: usize) {
        let mut request = self.request(offset, serial, live_bytes);
        request.first_block |= STAMP;
        let sectors = buffer.as_chunks_mut::<SECTOR_BYTES>().0;
        match self.generator {
            Generator::Portable => portable::stamp(&KEYS, request, sectors),
            #[cfg(target_arch = "x86_64")]
            Generator::X86(support) => support.stamp(&KEYS, request, sectors),
        }
    }

    #[inline]
    fn request(&self, offset: u64, serial: u64, live_bytes: usize) -> Request {
        let first_block = (offset / 16) | ((live_bytes as u64) << LIVE_SHIFT);
        Request { first_block, serial: serial.wrapping_add(self.nonce), live_bytes }
    }

    /// Tells what each stretch of `buffer` holds, which was read from `offset`.
    pub fn recognise(
        &self,
        buffer: &[u8],
        mut offset: u64,
        tell: &mut dyn FnMut(Range<u64>, Found),
    ) {
        let mut sectors = buffer.as_chunks::<SECTOR_BYTES>().0;
        while !sectors.is_empty() {
            let (count, found) = self.leading(sectors, offset);
            let end = offset + (count * SECTOR_BYTES) as u64;
            tell(offset..end, found);
            (sectors, offset) = (&sectors[count..], end);
        }
    }

    /// What the first of `sectors` holds, and how many of them go on in the same way.
    fn leading(&self, sectors: &[Sector], offset: u64) -> (usize, Found) {
        let zeros = sectors.iter().take_while(|sector| **sector == [0; SECTOR_BYTES]).count();
        if zeros > 0 {
            return (zeros, Found::Zeros);
        }
        let counter = portable::counter_of(&KEYS, sectors[0].as_chunks().0[0]);
        let low = counter as u64;
        let serial = ((counter >> 64) as u64).wrapping_sub(self.nonce);
        let address = low % (1 << LIVE_SHIFT);
        // A stamp vouches for nothing beyond itself. That is enough to call its sector stale and not
        // corrupt, and it never passes a check, because a write that is checked is never stamped.
        if address == STAMP | (offset / 16) {
            return (1, Found::Written(serial));
        }
        if address >= STAMP {
            return (1, Found::Garbage);
        }
        let (home, live_bytes) = (address * 16, (low >> LIVE_SHIFT) as usize);
        let (mut expected, mut count) = ([[0; SECTOR_BYTES]; 8], 0);
        if (17..=SECTOR_BYTES).contains(&live_bytes) && home.is_multiple_of(SECTOR_BYTES as u64) {
            for group in sectors.chunks(expected.len()) {
                let expected = &mut expected[..group.len()];
                self.fill(
                    expected.as_flattened_mut(),
                    home + (count * SECTOR_BYTES) as u64,
                    serial,
                    live_bytes,
                );
                if group.as_flattened() != expected.as_flattened() {
                    count += group.iter().zip(expected).take_while(|(a, b)| a == b).count();
                    break;
                }
                count += group.len();
            }
        }
        match count {
            0 => (1, Found::Garbage),
            _ if home == offset => (count, Found::Written(serial)),
            _ => (count, Found::Misplaced(home)),
        }
    }
}

impl Generator {
    /// Those that this CPU can run, slowest first.
    fn available() -> impl Iterator<Item = Self> {
        let generators = std::iter::once(Self::Portable);
        #[cfg(target_arch = "x86_64")]
        let generators = generators.chain(x86::Support::detect().map(Self::X86));
        generators
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::io::Write;

    use proptest::prelude::*;
    use ssdrig_model::fixtures::seeded;

    use super::*;

    fn write(
        pattern: Pattern,
        offset: u64,
        serial: u64,
        bytes: usize,
        live_bytes: usize,
    ) -> Vec<u8> {
        let mut buffer = vec![0xaa; bytes];
        pattern.fill(&mut buffer, offset, serial, live_bytes);
        buffer
    }

    fn recognise(pattern: Pattern, data: &[u8], offset: u64) -> Vec<(Range<u64>, Found)> {
        let mut all = Vec::new();
        pattern.recognise(data, offset, &mut |range, found| all.push((range, found)));
        all
    }

    #[test]
    fn a_real_compressor_leaves_the_share_that_was_asked_for() {
        for (live_bytes, share) in [(512, 1.0), (204, 0.4), (51, 0.1), (0, 0.0)] {
            let data = write(Pattern::random().unwrap(), 0, 1, 1 << 20, live_bytes);
            let mut deflate = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
            deflate.write_all(&data).unwrap();
            let left = deflate.finish().unwrap().len() as f64 / data.len() as f64;
            assert!((share..share + 0.02).contains(&left), "{left} for {share}");
        }
    }

    #[test]
    fn no_two_sectors_are_alike_across_addresses_rewrites_and_drives() {
        let mut sectors = HashSet::new();
        for _drive in 0..4 {
            let pattern = Pattern::random().unwrap();
            for (offset, serial) in [(0, 1), (0, 2), (1 << 20, 1), (1 << 46, 1)] {
                sectors
                    .extend(write(pattern, offset, serial, 1 << 16, 20).chunks(512).map(Vec::from));
            }
        }
        assert_eq!(sectors.len(), 4 * 4 * 128);
    }

    #[test]
    fn each_stretch_of_a_read_is_known_for_what_it_is() {
        let pattern = Pattern::random().unwrap();
        let data = [
            write(pattern, 0, 7, 9216, 512),
            write(pattern, 9216, 3, 512, 51),
            write(pattern, 512, 7, 1024, 512),
            vec![0; 1024],
            vec![1; 512],
        ];
        let (ranges, found): (Vec<_>, Vec<_>) =
            recognise(pattern, &data.concat(), 0).into_iter().unzip();
        assert_eq!(ranges, [0..9216, 9216..9728, 9728..10752, 10752..11776, 11776..12288]);
        assert_eq!(
            found,
            [
                Found::Written(7),
                Found::Written(3),
                Found::Misplaced(512),
                Found::Zeros,
                Found::Garbage
            ]
        );
        assert_ne!(recognise(Pattern::random().unwrap(), &data[0], 0)[0].1, Found::Written(7));
    }

    #[test]
    fn a_stamped_sector_is_known_as_its_own_write_and_only_at_its_own_address() {
        let pattern = Pattern::random().unwrap();
        let mut data = write(pattern, 0, 1, 512, 512);
        pattern.stamp(&mut data, 4096, 2, 512);
        assert_eq!(recognise(pattern, &data, 4096), [(4096..4608, Found::Written(2))]);
        assert_eq!(recognise(pattern, &data, 0), [(0..512, Found::Garbage)]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_generator_gives_the_bytes_of_the_portable_one(
            nonce: u64,
            serial: u64,
            sector in 0u64..1 << 48,
            sectors in prop_oneof![1usize..10, Just(65)],
            live_bytes in prop_oneof![Just(512), 0usize..512],
        ) {
            let bytes = |generator| write(Pattern { nonce, generator }, sector * 512, serial, sectors * 512, live_bytes);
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
        fn any_flipped_bit_spoils_its_own_sector_and_no_other(
            nonce: u64,
            bit in prop_oneof![0usize..128, 0usize..8 * 8192],
            live_bytes in prop_oneof![Just(512), 20usize..512],
        ) {
            let pattern = Pattern { nonce, generator: Generator::Portable };
            let mut data = write(pattern, 4096, 9, 8192, live_bytes);
            data[bit / 8] ^= 1 << (bit % 8);
            let mut found = recognise(pattern, &data, 4096);
            found.retain(|(_, found)| *found != Found::Written(9));
            let start = 4096 + bit as u64 / 4096 * 512;
            prop_assert_eq!(found, [(start..start + 512, Found::Garbage)]);
        }
    }
}
