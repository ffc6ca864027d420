//! Generates the data that is written, and recognises it when it is read back. Every 512-byte
//! sector is different, is as compressible as the plan asks, and says which write it came from.
//!
//! # How the data is made
//!
//! Each write has a serial number, and a figure called `incompressible_bytes`, which is how many
//! bytes of each sector are incompressible. Each 16 bytes of a sector are made from a 128-bit
//! *counter*, which describes them:
//!
//! | bits | contents |
//! |---|---|
//! | 0 to 52 | the address of these 16 bytes, in units of 16 bytes |
//! | 53 | set in a stamp (see below) |
//! | 54 to 63 | the write's `incompressible_bytes` |
//! | 64 to 127 | the write's serial number, plus the [`Pattern`]'s nonce |
//!
//! The counter is XORed with a key, and then put through three rounds of AES. Real AES has ten or
//! more rounds, but this needs no secrecy. Three are enough for every bit of the result to depend
//! on every bit of the counter, so no compressor finds anything in it. And a CPU with AES
//! instructions does a round in a single instruction.
//!
//! Each round can be undone. So different counters always give different bytes, and the first 16
//! bytes of a sector that is read back can be decoded into their counter. That gives the address
//! and the write, from which the whole sector is generated again and compared. No checksum is
//! needed.
//!
//! To make the data compressible, only the first `incompressible_bytes` of each sector are
//! generated. The rest are zeros.
//!
//! # Stamps
//!
//! The data described above is the *full* pattern. A write that nothing will verify may instead
//! reuse a buffer which already holds the full pattern, and replace just the first 16 bytes of each
//! sector. Those bytes are a [*stamp*](Pattern::stamp), and they make each sector different again.

mod portable;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use ssdrig_model::plan::WriteData;
use ssdrig_model::verification::{Flaw, Verification};

pub(crate) const SECTOR_BYTES: usize = 512;

const AES_BLOCK_BYTES: usize = 16;
const AES_BLOCKS_PER_SECTOR: usize = SECTOR_BYTES / AES_BLOCK_BYTES;

type AesBlock = [u8; AES_BLOCK_BYTES];
type Sector = [u8; SECTOR_BYTES];

/// The *whitening* key, which is XORed with the counter first, and then a key for each AES round.
type AesKeys = [AesBlock; 4];

/// The keys are no secret. They must never change, so that an earlier run's data is still
/// recognised as ssdrig's.
const KEYS: AesKeys =
    [*b"ssdrig test data", *b"first round key.", *b"second round key", *b"third round key."];

/// The bit of a counter at which `incompressible_bytes` begins.
const LIVE_BYTES_SHIFT: u32 = 54;

/// The bit of a counter that marks a stamp. It is above any real address, so a stamp can never be
/// mistaken for the full pattern, nor any part of the full pattern for a stamp.
const STAMP_BIT: u64 = 1 << (LIVE_BYTES_SHIFT - 1);

/// How many sectors are generated at a time to compare with a read.
const SECTORS_PER_COMPARISON: usize = 8;

/// The source of the data for one drive in one attempt at a run.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pattern {
    /// A random number that is added to each serial number, so that the data of another drive or
    /// attempt cannot pass for this pattern's.
    nonce: u64,
    generator: Generator,
}

/// The code that generates the data. Every generator gives the same bytes.
#[derive(Debug, Clone, Copy)]
enum Generator {
    Portable,
    #[cfg(target_arch = "x86_64")]
    X86(x86::AesInstructions),
}

/// What a generator needs to know about one write.
#[derive(Debug, Clone, Copy)]
struct WriteParameters {
    /// The low half of the counter of the write's first 16 bytes. It rises by 1 for each 16 bytes.
    counter_low: u64,
    /// The high half of the counter, which is the same throughout the write.
    counter_high: u64,
    /// How many bytes to generate at the start of each sector. A generator may make more, which
    /// `fill` then zeroes.
    incompressible_bytes: usize,
}

/// What a range of addresses turned out to hold when it was read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FoundData {
    /// The range holds what the write with this serial number put there.
    Written(u64),
    /// The range holds data that was written to another range, which starts at this address.
    Misplaced(u64),
    Zeros,
    /// The range holds these bytes over and over, and they are not all zeros.
    Repeated([u8; 8]),
    /// Each sector of the range holds a part of one write to it, and a part of another or of zeros.
    Torn,
    /// The range holds data that ssdrig did not write, or that has been corrupted.
    Garbage,
}

impl FoundData {
    /// Returns what any write of this `data` is found to hold, if it has no serial number in it.
    pub fn always_written_as(data: &WriteData) -> Option<Self> {
        data.repeated_word().map(Self::repeating)
    }

    fn repeating(word: [u8; 8]) -> Self {
        if word == [0; 8] { Self::Zeros } else { Self::Repeated(word) }
    }

    /// Returns what is found `bytes` further into the same range.
    #[inline]
    pub fn advanced_by(self, bytes: u64) -> Self {
        match self {
            Self::Misplaced(written_at) => Self::Misplaced(written_at + bytes),
            other => other,
        }
    }

    /// Returns the address to which the data was written, if it is misplaced.
    pub fn belongs_at(self) -> Option<u64> {
        if let Self::Misplaced(written_at) = self { Some(written_at) } else { None }
    }

    /// Records in `verification` that `range` holds this data, and should not.
    pub fn record_as_wrong(self, range: Range<u64>, verification: &mut Verification) {
        let flaws = match self {
            Self::Misplaced(_) => &mut verification.misplaced,
            Self::Garbage | Self::Torn | Self::Repeated(_) => &mut verification.corrupt,
            Self::Written(_) | Self::Zeros => &mut verification.stale,
        };
        flaws.add(Flaw { range, belongs_at: self.belongs_at() });
    }
}

impl Pattern {
    /// Makes a pattern with a random nonce.
    pub fn random() -> Result<Self, getrandom::Error> {
        getrandom::u64().map(Self::with_nonce)
    }

    /// Makes the pattern of one `member` of a drive or striped volume whose ledger has this `nonce`.
    /// The members' data differs, so that one member cannot pass for another.
    pub fn for_member(nonce: u64, member: usize) -> Self {
        Self::with_nonce(nonce.wrapping_add((member as u64) << 32))
    }

    pub(crate) fn with_nonce(nonce: u64) -> Self {
        let fastest = Generator::available().pop().expect("any CPU can run the portable generator");
        Self { nonce, generator: fastest }
    }

    /// Fills `buffer`, which must be whole sectors, with the full pattern for a write to `offset`.
    #[inline]
    pub fn fill(&self, buffer: &mut [u8], offset: u64, serial: u64, incompressible_bytes: usize) {
        let write = self.parameters(offset, serial, incompressible_bytes);
        let (sectors, partial_sector) = buffer.as_chunks_mut::<SECTOR_BYTES>();
        assert!(partial_sector.is_empty(), "a write is whole sectors");

        match self.generator {
            Generator::Portable => portable::generate(&KEYS, write, sectors),
            #[cfg(target_arch = "x86_64")]
            Generator::X86(instructions) => instructions.generate(&KEYS, write, sectors),
        }
        if incompressible_bytes < SECTOR_BYTES {
            for sector in sectors {
                sector[incompressible_bytes..].fill(0);
            }
        }
    }

    /// Makes each sector of `buffer` different again, by replacing its first 16 bytes. The buffer
    /// must have been [filled](Self::fill) with the same `incompressible_bytes`, which must not be
    /// zero.
    #[inline]
    pub fn stamp(&self, buffer: &mut [u8], offset: u64, serial: u64, incompressible_bytes: usize) {
        let mut write = self.parameters(offset, serial, incompressible_bytes);
        write.counter_low |= STAMP_BIT;
        let (sectors, _) = buffer.as_chunks_mut::<SECTOR_BYTES>();

        match self.generator {
            Generator::Portable => portable::stamp(&KEYS, write, sectors),
            #[cfg(target_arch = "x86_64")]
            Generator::X86(instructions) => instructions.stamp(&KEYS, write, sectors),
        }
    }

    #[inline]
    fn parameters(&self, offset: u64, serial: u64, incompressible_bytes: usize) -> WriteParameters {
        let address = offset / AES_BLOCK_BYTES as u64;
        WriteParameters {
            counter_low: address | ((incompressible_bytes as u64) << LIVE_BYTES_SHIFT),
            counter_high: serial.wrapping_add(self.nonce),
            incompressible_bytes,
        }
    }

    /// Works out what `buffer`, which was read from `offset`, holds. Calls `report` for one range
    /// of addresses after another, each of which holds one kind of data.
    pub fn recognise(
        &self,
        buffer: &[u8],
        mut offset: u64,
        report: &mut dyn FnMut(Range<u64>, FoundData),
    ) {
        let (mut sectors, _) = buffer.as_chunks::<SECTOR_BYTES>();
        while !sectors.is_empty() {
            let (count, mut found) = self.recognise_leading(sectors, offset);
            if found == FoundData::Garbage && self.is_torn(&sectors[0], offset) {
                found = FoundData::Torn;
            }
            let end = offset + (count * SECTOR_BYTES) as u64;
            report(offset..end, found);
            sectors = &sectors[count..];
            offset = end;
        }
    }

    /// Returns how many of the leading `sectors` hold one kind of data, and what that is. The count
    /// is at least 1.
    fn recognise_leading(&self, sectors: &[Sector], offset: u64) -> (usize, FoundData) {
        let (words, _) = sectors[0].as_chunks::<8>();
        if words.iter().all(|word| *word == words[0]) {
            let count = sectors.iter().take_while(|sector| **sector == sectors[0]).count();
            return (count, FoundData::repeating(words[0]));
        }

        let (blocks, _) = sectors[0].as_chunks::<AES_BLOCK_BYTES>();
        let counter = portable::decode_counter(&KEYS, blocks[0]);
        let counter_low = counter as u64;
        let serial = ((counter >> 64) as u64).wrapping_sub(self.nonce);
        let incompressible_bytes = (counter_low >> LIVE_BYTES_SHIFT) as usize;
        let address_and_stamp_bit = counter_low % (1 << LIVE_BYTES_SHIFT);

        // A stamp says nothing about the rest of its sector, but it is enough to report the sector
        // as stale and not as corrupt. A stamped sector can never pass verification, because a
        // write that will be verified is never stamped.
        if address_and_stamp_bit == STAMP_BIT | (offset / AES_BLOCK_BYTES as u64) {
            return (1, FoundData::Written(serial));
        }
        if address_and_stamp_bit >= STAMP_BIT {
            return (1, FoundData::Garbage);
        }

        // Any 16 bytes decode to some counter, and that counter generates the same 16 bytes again.
        // So a sector can be confirmed only if it has more than 16 incompressible bytes.
        let written_at = address_and_stamp_bit * AES_BLOCK_BYTES as u64;
        let is_plausible = (AES_BLOCK_BYTES + 1..=SECTOR_BYTES).contains(&incompressible_bytes)
            && written_at.is_multiple_of(SECTOR_BYTES as u64);
        if !is_plausible {
            return (1, FoundData::Garbage);
        }

        let count = self.count_matching(sectors, written_at, serial, incompressible_bytes);
        if count == 0 {
            (1, FoundData::Garbage)
        } else if written_at == offset {
            (count, FoundData::Written(serial))
        } else {
            (count, FoundData::Misplaced(written_at))
        }
    }

    /// Returns whether the `sector` at `offset` begins as one write to it did and ends as another did.
    /// Zeros count as a write.
    #[cold]
    fn is_torn(&self, sector: &Sector, offset: u64) -> bool {
        let (blocks, _) = sector.as_chunks::<AES_BLOCK_BYTES>();
        let last_block =
            blocks.iter().rposition(|block| *block != [0; AES_BLOCK_BYTES]).unwrap_or(0);

        // The first 16 bytes name the one write, and the last that are not zeros name the other.
        let mut versions = vec![[0; SECTOR_BYTES]];
        for index in [0, last_block] {
            let counter = portable::decode_counter(&KEYS, blocks[index]);
            let address = counter as u64 % (1 << LIVE_BYTES_SHIFT);
            let incompressible_bytes = (counter as u64 >> LIVE_BYTES_SHIFT) as usize;
            if address == offset / AES_BLOCK_BYTES as u64 + index as u64
                && incompressible_bytes <= SECTOR_BYTES
            {
                let serial = ((counter >> 64) as u64).wrapping_sub(self.nonce);
                let mut version = [0; SECTOR_BYTES];
                self.fill(&mut version, offset, serial, incompressible_bytes);
                versions.push(version);
            }
        }

        let is_equal = |(read, written): &(&u8, &u8)| read == written;
        let starts =
            versions.iter().map(|version| sector.iter().zip(version).take_while(is_equal).count());
        let ends = versions
            .iter()
            .map(|version| sector.iter().zip(version).rev().take_while(is_equal).count());
        starts.max().unwrap_or(0) + ends.max().unwrap_or(0) >= SECTOR_BYTES
    }

    /// Returns how many of the leading `sectors` hold exactly the data of a write to `offset`.
    #[inline]
    fn count_matching(
        &self,
        sectors: &[Sector],
        offset: u64,
        serial: u64,
        incompressible_bytes: usize,
    ) -> usize {
        let mut scratch = [[0; SECTOR_BYTES]; SECTORS_PER_COMPARISON];
        let mut count = 0;
        for group in sectors.chunks(SECTORS_PER_COMPARISON) {
            let expected = &mut scratch[..group.len()];
            let group_offset = offset + (count * SECTOR_BYTES) as u64;
            self.fill(expected.as_flattened_mut(), group_offset, serial, incompressible_bytes);

            if group.as_flattened() != expected.as_flattened() {
                let pairs = group.iter().zip(expected.iter());
                return count + pairs.take_while(|(read, expected)| read == expected).count();
            }
            count += group.len();
        }
        count
    }
}

impl Generator {
    /// Returns the generators that this CPU can run, slowest first.
    fn available() -> Vec<Self> {
        let generators = std::iter::once(Self::Portable);
        #[cfg(target_arch = "x86_64")]
        let generators =
            generators.chain(x86::AesInstructions::detect().into_iter().map(Self::X86));
        generators.collect()
    }
}
