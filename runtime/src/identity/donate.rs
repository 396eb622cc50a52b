//! Making an identity the sure way: a pthread starts on our memory, so that glibc itself builds
//! the control block, and its kernel thread leaves without glibc's teardown.

use super::glibc::{EXITING, Glibc, SETXID_PENDING};
use super::{GLIBC, Header, Identity, RSEQ_UNREGISTERED, arch, fork, header_of, ids, stack_bytes};
use crate::sys::futex::{self, WokenBy};
use crate::sys::library;
use crate::sys::stack::{Stack, Stacks};
use crate::sys::thread::{Attributes, KernelThread};
use crate::time;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;
use std::time::Duration;
use std::{io, mem, ptr};

/// How much of the stack glibc is told of. One size for all, so that one template serves all.
pub(super) fn declared_bytes() -> usize {
    stack_bytes(0) - size_of::<Header>()
}

/// `pthread_create` fills in the thread-locals, and only then lists the thread. A library that is loaded
/// in between is missed by both it and `dlopen`, so such an identity is retired unused.
pub(super) fn donate(glibc: &Glibc, stacks: &Arc<Stacks>) -> io::Result<Identity> {
    let loads = || (!fork::has_happened()).then(library::loads);
    loop {
        let before = loads();
        let identity = ids::spend(|id| donate_once(glibc, stacks.allocate()?, id))?;
        if loads() == before {
            return Ok(identity);
        }
        // SAFETY: nothing has run under it.
        let mut retirement = unsafe { identity.retire() }.map_err(|(_, error)| error)?;
        while let Err(unfinished) = retirement.finish_by(time::now() + Duration::from_secs(1)) {
            retirement = unfinished;
        }
    }
}

fn donate_once(glibc: &Glibc, stack: Stack, id: i32) -> io::Result<Identity> {
    let address = header_of(&stack) as usize;
    assert!(address - declared_bytes() >= stack.guard().end, "the stack is too small for an identity");
    // SAFETY: the stack is ours, and all zeroes is a valid header.
    let header = unsafe {
        header_of(&stack).cast_mut().write_bytes(0, 1);
        &*header_of(&stack)
    };
    header.alive.store(1, Relaxed);

    let mut attributes = Attributes::detached();
    // SAFETY: the memory below the header is ours. With signals blocked only `donor` runs there.
    unsafe {
        let mut signals = mem::zeroed();
        libc::sigfillset(&mut signals);
        if (glibc.set_signal_mask)(&mut attributes.0, &signals) != 0 {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let bottom = address - declared_bytes();
        let refused = libc::pthread_attr_setstack(&mut attributes.0, bottom as _, declared_bytes()) != 0;
        if refused {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "glibc refused a thread identity's stack",
            ));
        }
        attributes.start(donor, address as _)?;
    }
    while header.alive.load(Acquire) != 0 {
        futex::wait(&header.alive, 1, None, WokenBy::ThreadExit);
    }

    let pointer = header.pointer.load(Acquire);
    // SAFETY: the donor has left, and `setuid` reads no id while `EXITING` is set.
    unsafe {
        super::wait_until_gone(KernelThread(glibc.id(pointer).replace(id)));
        if let Some(area) = glibc.rseq_area(pointer) {
            (*area)[1] = RSEQ_UNREGISTERED;
        }
        glibc.flags(pointer).fetch_and(!EXITING, SeqCst);
        Ok(Identity::adopt(glibc, stack, id))
    }
}

/// Touches no thread-local and allocates nothing, so that its identity can be a template.
extern "C" fn donor(header: *mut c_void) -> *mut c_void {
    // SAFETY: `donate` passes the header of the stack that we run on.
    let header = unsafe { &*header.cast::<Header>() };
    let glibc = GLIBC.get().expect("resolved before any donation");
    header.pointer.store(arch::thread_pointer(), Release);

    // `setuid` skips an exiting thread. One that has already picked us must get its answer.
    // SAFETY: the control block is our own.
    let flags = unsafe { glibc.flags(arch::thread_pointer()) };
    flags.fetch_or(EXITING, SeqCst);
    while flags.load(SeqCst) & SETXID_PENDING != 0 {
        std::thread::yield_now();
    }

    // SAFETY: the kernel is to clear our word at exit, not glibc's. `Identity` keeps the frames.
    unsafe {
        libc::syscall(libc::SYS_set_tid_address, &header.alive);
        arch::leave(&header.donor_frames);
    }

    // From here on this is the retiring thread.
    if header.trim_heap.load(Relaxed) {
        (glibc.trim_heap)(0);
    }
    ptr::null_mut()
}
