//! The acts. Each uses a few features, checks its own result, and ends only if no wake-up is lost.
//! An act starts in a task, and joins whatever it waits on.

mod channels;
mod io;
mod locks;
mod std_channels;
mod std_locks;
mod tasks;
mod threads;
mod time;

use crate::actor::Actor;
use crate::invariants::{TOTALS, keeping_identity};
use std::sync::atomic::Ordering::Relaxed;

type Act = fn(&mut Actor);

const FAMILIES: [&[Act]; 8] = [
    channels::ACTS,
    io::ACTS,
    locks::ACTS,
    std_channels::ACTS,
    std_locks::ACTS,
    tasks::ACTS,
    threads::ACTS,
    time::ACTS,
];

pub fn perform_any(actor: &mut Actor) {
    let family = FAMILIES[actor.rng.usize(..FAMILIES.len())];
    let act = family[actor.rng.usize(..family.len())];
    keeping_identity(|| act(actor));
    TOTALS.acts.fetch_add(1, Relaxed);
}
