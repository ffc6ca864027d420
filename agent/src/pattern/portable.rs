//! The generator in plain Rust, for CPUs without AES instructions. The round is that of FIPS 197.

use super::{Block, Keys, Request, SECTOR_BYTES};

/// For each byte, the column that SubBytes and MixColumns make of it in the first row.
static COLUMNS: [u32; 256] = columns();

pub(super) fn generate(keys: &Keys, request: Request, sectors: &mut [[u8; SECTOR_BYTES]]) {
    let [whitening, rounds @ ..] = keys.map(u128::from_le_bytes);
    for (sector, first) in
        sectors.iter_mut().zip((request.first_block..).step_by(SECTOR_BYTES / 16))
    {
        let blocks = sector.as_chunks_mut().0.iter_mut().take(request.live_bytes.div_ceil(16));
        for (block, address) in blocks.zip(first..) {
            let counter = u128::from(request.serial) << 64 | u128::from(address);
            *block = rounds.into_iter().fold(counter ^ whitening, round).to_le_bytes();
        }
    }
}

fn round(state: u128, key: u128) -> u128 {
    let bytes: Block = state.to_le_bytes();
    (0..4).fold(key, |next, column| {
        let shifted = |row: usize| bytes[(column + row) % 4 * 4 + row];
        let mixed = |row: usize| COLUMNS[usize::from(shifted(row))].rotate_left(8 * row as u32);
        next ^ u128::from(mixed(0) ^ mixed(1) ^ mixed(2) ^ mixed(3)) << (32 * column)
    })
}

/// Multiplies by 2 in AES's field.
const fn double(byte: u8) -> u8 {
    (byte << 1) ^ ((byte >> 7) * 0x1b)
}

const fn columns() -> [u32; 256] {
    // The powers of 3 are all of the field's non-zero elements, which gives their inverses.
    let mut powers = [1u8; 256];
    let mut exponent = 1;
    while exponent < 256 {
        powers[exponent] = powers[exponent - 1] ^ double(powers[exponent - 1]);
        exponent += 1;
    }
    let mut columns = [column(0); 256];
    while exponent > 0 {
        exponent -= 1;
        columns[powers[exponent] as usize] = column(powers[255 - exponent]);
    }
    columns
}

/// The column for the byte whose inverse is `x`.
const fn column(x: u8) -> u32 {
    let s = x ^ x.rotate_left(1) ^ x.rotate_left(2) ^ x.rotate_left(3) ^ x.rotate_left(4) ^ 0x63;
    u32::from_le_bytes([double(s), s, s, double(s) ^ s])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_matches_the_worked_example_of_fips_197() {
        let block = |hex: u128| hex.swap_bytes();
        let state = block(0x193de3be_a0f4e22b_9ac68d2a_e9f84808);
        let key = block(0xa0fafe17_88542cb1_23a33939_2a6c7605);
        assert_eq!(round(state, key), block(0xa49c7ff2_689f352b_6b5bea43_026a5049));
    }
}
