//! Thread ids for identities. Recursive locks, the loader's among them, tell threads apart by id.

use crate::sys::{Lock, PerProcess};
use std::io;
use std::ops::Range;

/// The kernel gives no thread an id this high, so an id tells an identity from an OS thread.
pub(super) const FIRST: i32 = 1 << 23;
/// A futex has 30 bits for an id.
const COUNT: i32 = (1 << 30) - FIRST;
/// glibc has 1,024 keys, and that many blocks fit.
const BLOCK: i32 = 1 << 19;

/// The places not yet issued, and the ids that are free again.
static IDS: PerProcess<Lock<(Range<i32>, Vec<i32>)>> = PerProcess::new();

/// Has `make` use a free id, which stays free if that fails.
pub(super) fn spend<T>(make: impl FnOnce(i32) -> io::Result<T>) -> io::Result<T> {
    let id = take()?;
    make(id).inspect_err(|_| give_back(id))
}

fn take() -> io::Result<i32> {
    let (fresh, free) = &mut *IDS.get().lock();
    loop {
        match free.pop().or_else(|| fresh.next().map(|place| FIRST + place % COUNT)) {
            Some(id) => return Ok(id),
            None => *fresh = claim_block()?,
        }
    }
}

pub(super) fn give_back(id: i32) {
    IDS.get().lock().1.push(id);
}

/// A host and its plugins may each have a copy of greenroom. A thread-specific key is a small
/// number that no other copy can get, so it names the block.
fn claim_block() -> io::Result<Range<i32>> {
    let mut key = 0;
    // SAFETY: `key` is a live local.
    if unsafe { libc::pthread_key_create(&mut key, None) } != 0 {
        return Err(io::Error::other(
            "thread identities need a pthread key, and the process has used them all",
        ));
    }
    let first = random_start() + key as i32 * BLOCK;
    Ok(first..first + BLOCK)
}

/// A lock in shared memory tells processes apart by these ids too, so each has its own somewhere else.
/// Every copy of greenroom in one process must get the same answer.
fn random_start() -> i32 {
    // SAFETY: the call takes no pointers. The address varies where process ids repeat, as in containers.
    let address = unsafe { libc::getauxval(libc::AT_RANDOM) } as u64;
    let mixed = (address ^ u64::from(std::process::id())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> 34) as i32 % COUNT
}
