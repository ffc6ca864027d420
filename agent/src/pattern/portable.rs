//! The generator for any CPU, and its inverse.

use aes::hazmat::{
    Block8, cipher_round, cipher_round_par, equiv_inv_cipher_round, inv_mix_columns, mix_columns,
};

use super::{Block, Keys, Request, SECTOR_BYTES, Sector};

pub(super) fn generate(keys: &Keys, request: Request, sectors: &mut [Sector]) {
    let whitened = (u128::from(request.serial) << 64) ^ u128::from_le_bytes(keys[0]);
    let rounds = [1, 2, 3].map(|round| Block8::from_fn(|_| keys[round].into()));
    for (sector, first) in
        sectors.iter_mut().zip((request.first_block..).step_by(SECTOR_BYTES / 16))
    {
        let groups =
            sector.as_chunks_mut::<128>().0.iter_mut().take(request.live_bytes.div_ceil(128));
        for (group, first) in groups.zip((first..).step_by(8)) {
            let mut blocks = Block8::from_fn(|index| {
                (whitened ^ u128::from(first + index as u64)).to_le_bytes().into()
            });
            rounds.iter().for_each(|keys| cipher_round_par(&mut blocks, keys));
            group
                .chunks_mut(16)
                .zip(&blocks)
                .for_each(|(bytes, block)| bytes.copy_from_slice(block));
        }
    }
}

pub(super) fn stamp(keys: &Keys, request: Request, sectors: &mut [Sector]) {
    let whitened = (u128::from(request.serial) << 64) ^ u128::from_le_bytes(keys[0]);
    let counters = (request.first_block..).step_by(SECTOR_BYTES / 16);
    for (sector, counter) in sectors.iter_mut().zip(counters) {
        let mut block = aes::Block::from((whitened ^ u128::from(counter)).to_le_bytes());
        for key in &keys[1..] {
            cipher_round(&mut block, &(*key).into());
        }
        sector[..16].copy_from_slice(&block);
    }
}

/// The counter from which `block` was made.
pub(super) fn counter_of(keys: &Keys, block: Block) -> u128 {
    let undo = |state: u128, key: &Block| {
        let mut block = aes::Block::from((state ^ u128::from_le_bytes(*key)).to_le_bytes());
        inv_mix_columns(&mut block);
        // It ends by unmixing the columns, which is not wanted yet.
        equiv_inv_cipher_round(&mut block, &aes::Block::default());
        mix_columns(&mut block);
        u128::from_le_bytes(block.into())
    };
    keys[1..].iter().rfold(u128::from_le_bytes(block), undo) ^ u128::from_le_bytes(keys[0])
}
