//! The data that is written: every 512-byte sector distinct, and as compressible as asked.
//!
//! Each 16 bytes are three AES rounds over their own address and the write's serial number. That is
//! a permutation, so under one key no two are alike, and no compressor finds anything in them. A
//! sector begins with as many such bytes as should survive compression, and the rest of it is zero.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) const SECTOR_BYTES: usize = 512;

type Block = [u8; 16];

/// One key to whiten the counter, and one for each round.
type Keys = [Block; 4];

/// The data for one drive in one attempt.
#[derive(Debug)]
#[cfg_attr(test, derive(Clone))]
pub(crate) struct Pattern {
    keys: Keys,
    writes: u64,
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
    /// The write's address, in blocks of 16 bytes.
    first_block: u64,
    serial: u64,
    live_bytes: usize,
}

impl Pattern {
    /// New keys, so that blocks left by an earlier attempt can never pass for this one's.
    pub fn random() -> Result<Self, getrandom::Error> {
        let mut keys = Keys::default();
        getrandom::fill(keys.as_flattened_mut())?;
        let fastest = Generator::available().last().expect("the portable one always is");
        Ok(Self { keys, writes: 0, generator: fastest })
    }

    /// Fills `buffer`, which is whole sectors, for the next write, which goes to `offset`.
    #[inline]
    pub fn fill(&mut self, buffer: &mut [u8], offset: u64, live_bytes: usize) {
        self.writes += 1;
        let request = Request { first_block: offset / 16, serial: self.writes, live_bytes };
        let (sectors, rest) = buffer.as_chunks_mut::<SECTOR_BYTES>();
        assert!(rest.is_empty(), "a write is whole sectors");
        match self.generator {
            Generator::Portable => portable::generate(&self.keys, request, sectors),
            #[cfg(target_arch = "x86_64")]
            Generator::X86(support) => support.generate(&self.keys, request, sectors),
        }
        if live_bytes < SECTOR_BYTES {
            sectors.iter_mut().for_each(|sector| sector[live_bytes..].fill(0));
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

    fn write(pattern: &mut Pattern, offset: u64, bytes: usize, live_bytes: usize) -> Vec<u8> {
        let mut buffer = vec![0xaa; bytes];
        pattern.fill(&mut buffer, offset, live_bytes);
        buffer
    }

    #[test]
    fn a_real_compressor_leaves_the_share_that_was_asked_for() {
        for (live_bytes, share) in [(512, 1.0), (204, 0.4), (51, 0.1), (0, 0.0)] {
            let data = write(&mut Pattern::random().unwrap(), 0, 1 << 20, live_bytes);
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
            let mut pattern = Pattern::random().unwrap();
            for offset in [0, 0, 1 << 20, 1 << 46] {
                sectors.extend(write(&mut pattern, offset, 1 << 16, 20).chunks(512).map(Vec::from));
            }
        }
        assert_eq!(sectors.len(), 4 * 4 * 128);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_generator_gives_the_bytes_of_the_portable_one(
            keys: Keys,
            writes in 0..u64::MAX,
            sector in 0u64..1 << 54,
            sectors in 1usize..10,
            live_bytes in prop_oneof![Just(512), 0usize..512],
        ) {
            let bytes = |generator| {
                write(&mut Pattern { keys, writes, generator }, sector * 512, sectors * 512, live_bytes)
            };
            for generator in Generator::available() {
                prop_assert_eq!(bytes(generator), bytes(Generator::Portable), "{:?}", generator);
            }
        }
    }
}
