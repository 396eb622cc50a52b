//! Channels, `select!` and locks, std's among them.

#[path = "../support/mod.rs"]
mod support;

mod channel_parity;
mod channel_races;
mod channels;
mod coordination;
mod locks;
mod select;
mod std_locks;
