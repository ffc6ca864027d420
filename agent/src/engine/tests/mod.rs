//! Tests of the engine against mock drives, whose every response is known in advance.

mod addresses;
mod failures;
mod measuring;
mod mixes;
mod mock;
mod sequencing;
mod stored_addresses;
mod verifying;
