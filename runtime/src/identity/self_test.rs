//! A quick check, at start-up, that an identity really is a thread of its own to the code under it.

use super::{Carrier, Identity};
use std::cell::Cell;
use std::ptr;

const INITIAL: u32 = 0x6772_6e72;

thread_local! {
    static PROBE: Cell<u32> = const { Cell::new(INITIAL) };
}

#[derive(Default)]
struct Observed {
    probe: u32,
    probe_address: usize,
    errno_address: usize,
    pthread: usize,
    knows_its_carrier: bool,
}

/// Call it as the OS thread. The identity has been used afterwards, so it must not be a template.
pub(super) fn passes(identity: &Identity) -> bool {
    let (mut outside, mut inside) = (Observed::default(), Observed::default());
    observe(&mut outside);
    // SAFETY: the identity is new, so no other thread has it.
    unsafe { identity.call(&Carrier::current(), &mut || observe(&mut inside)) };
    let own_memory = identity.memory();
    inside.probe == INITIAL
        && inside.probe_address != outside.probe_address
        && inside.errno_address != outside.errno_address
        && own_memory.contains(&inside.pthread)
        && inside.knows_its_carrier
        && !outside.knows_its_carrier
}

#[inline(never)]
fn observe(observed: &mut Observed) {
    // SAFETY: neither call has preconditions.
    let (errno, pthread) = unsafe { (libc::__errno_location(), libc::pthread_self()) };
    *observed = Observed {
        probe: PROBE.replace(!INITIAL),
        probe_address: PROBE.with(|probe| ptr::from_ref(probe).addr()),
        errno_address: errno.addr(),
        pthread: pthread as usize,
        knows_its_carrier: Carrier::beneath().is_some(),
    };
}
