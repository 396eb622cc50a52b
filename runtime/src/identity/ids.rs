//! Thread ids for identities. Recursive locks, the loader's among them, tell threads apart by id.

use crate::sys::Lock;
use std::io;
use std::ops::Range;

/// The kernel gives no thread an id this high, so an id tells an identity from an OS thread.
pub(super) const FIRST: i32 = 1 << 23;
/// glibc has 1,024 keys, and that many blocks fit in the 30 bits that a futex has for an id.
const BLOCK: i32 = 1 << 19;

/// The ids not yet issued, and those free again.
static IDS: Lock<(Range<i32>, Vec<i32>)> = Lock::new((0..0, Vec::new()));

/// Has `make` use a free id, which stays free if that fails.
pub(super) fn spend<T>(make: impl FnOnce(i32) -> io::Result<T>) -> io::Result<T> {
    let id = take()?;
    make(id).inspect_err(|_| give_back(id))
}

fn take() -> io::Result<i32> {
    let (fresh, free) = &mut *IDS.lock();
    loop {
        match free.pop().or_else(|| fresh.next()) {
            Some(id) => return Ok(id),
            None => *fresh = claim_block()?,
        }
    }
}

pub(super) fn give_back(id: i32) {
    IDS.lock().1.push(id);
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
    let first = FIRST + key as i32 * BLOCK;
    Ok(first..first + BLOCK)
}
