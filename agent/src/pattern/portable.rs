//! The generator that runs on any CPU, and the inverse that decodes its data.

use aes::hazmat::{
    Block8, cipher_round, cipher_round_par, equiv_inv_cipher_round, inv_mix_columns, mix_columns,
};

use super::{AES_BLOCK_BYTES, AES_BLOCKS_PER_SECTOR, AesBlock, AesKeys, Sector, WriteParameters};

/// The `aes` crate can do a round on a group of this many blocks at once.
const BLOCKS_PER_GROUP: usize = 8;
const GROUP_BYTES: usize = BLOCKS_PER_GROUP * AES_BLOCK_BYTES;

/// Generates the incompressible bytes at the start of each sector, rounded up to whole
/// groups.
pub(super) fn generate(keys: &AesKeys, write: WriteParameters, sectors: &mut [Sector]) {
    let whitened = whitened_high_half(keys, write);
    let round_keys = [1, 2, 3].map(|round| Block8::from_fn(|_| keys[round].into()));
    let live_groups = write.incompressible_bytes.div_ceil(GROUP_BYTES);

    let mut sector_counter = write.counter_low;
    for sector in sectors {
        let (groups, _) = sector.as_chunks_mut::<GROUP_BYTES>();
        let mut group_counter = sector_counter;
        for group in groups.iter_mut().take(live_groups) {
            let mut blocks = Block8::from_fn(|index| {
                (whitened ^ u128::from(group_counter + index as u64)).to_le_bytes().into()
            });
            for key in &round_keys {
                cipher_round_par(&mut blocks, key);
            }
            for (bytes, block) in group.chunks_mut(AES_BLOCK_BYTES).zip(&blocks) {
                bytes.copy_from_slice(block);
            }
            group_counter += BLOCKS_PER_GROUP as u64;
        }
        sector_counter += AES_BLOCKS_PER_SECTOR as u64;
    }
}

/// Generates the first 16 bytes of each sector.
pub(super) fn stamp(keys: &AesKeys, write: WriteParameters, sectors: &mut [Sector]) {
    let whitened = whitened_high_half(keys, write);

    let mut counter = write.counter_low;
    for sector in sectors {
        let mut block = aes::Block::from((whitened ^ u128::from(counter)).to_le_bytes());
        for key in &keys[1..] {
            cipher_round(&mut block, &(*key).into());
        }
        sector[..AES_BLOCK_BYTES].copy_from_slice(&block);
        counter += AES_BLOCKS_PER_SECTOR as u64;
    }
}

/// Returns the whitening key XORed with the counter's high half. XORing the low half into this
/// gives the input of the first round.
#[inline]
fn whitened_high_half(keys: &AesKeys, write: WriteParameters) -> u128 {
    (u128::from(write.counter_high) << 64) ^ u128::from_le_bytes(keys[0])
}

/// Returns the counter from which `block` was generated.
pub(super) fn decode_counter(keys: &AesKeys, block: AesBlock) -> u128 {
    let mut state = u128::from_le_bytes(block);
    for key in keys[1..].iter().rev() {
        state = undo_round(state, key);
    }
    state ^ u128::from_le_bytes(keys[0])
}

/// Undoes one AES round. A round substitutes the bytes, shifts the rows, mixes the columns, and
/// then XORs its key in.
fn undo_round(state: u128, key: &AesBlock) -> u128 {
    let mut block = aes::Block::from((state ^ u128::from_le_bytes(*key)).to_le_bytes());
    inv_mix_columns(&mut block);

    // The crate offers the inverses of the substitution and the shift only as part of a whole
    // inverse round. That also XORs in a key, so it is given zeros. And it unmixes the columns once
    // more, which `mix_columns` cancels.
    equiv_inv_cipher_round(&mut block, &aes::Block::default());
    mix_columns(&mut block);
    u128::from_le_bytes(block.into())
}
