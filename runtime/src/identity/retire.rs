//! Ending an identity: a new kernel thread takes up where the donor left off and returns into
//! glibc, which runs the thread-local destructors and frees what it holds.

use super::{GLIBC, Identity, arch, ids};
use crate::sys::futex::{self, WokenBy};
use crate::sys::thread::{self, KernelThread};
use crate::time;
use libc::c_int;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::*;
use std::time::Instant;

/// As `pthread_create` passes them.
const CLONE_FLAGS: c_int = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SETTLS
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_CLEARTID;

/// An identity whose destructors are running. They are user code, and may take any time.
pub(crate) struct Retirement {
    identity: Identity,
    thread: KernelThread,
}

impl Identity {
    /// Also has the retiring thread give free heap memory back to the kernel, which can be slow.
    pub(crate) fn trim_heap_on_retirement(&self) {
        self.header().trim_heap.store(true, Relaxed);
    }

    /// Starts the retiring thread, or returns the identity if the OS refuses one.
    ///
    /// # Safety
    /// No thread may be under this identity, and nothing on its free stack may be in use.
    pub(crate) unsafe fn retire(self) -> Result<Retirement, (Self, io::Error)> {
        let (header, glibc) = (self.header(), GLIBC.get().expect("resolved before any donation"));
        header.alive.store(1, Relaxed);
        let frames = header.donor_frames.load(Relaxed);
        // SAFETY: the donor's frames are intact; the rest is the caller's promise.
        let result = unsafe {
            self.malloc_cache.iter().for_each(|slot| slot.take_back());
            arch::reenter(CLONE_FLAGS as usize, frames, glibc.id(self.pointer), &header.alive, self.pointer)
        };
        if result > 0 {
            return Ok(Retirement { identity: self, thread: KernelThread(result as _) });
        }
        // SAFETY: no thread started. A failed `clone` may still have written an id.
        unsafe { glibc.id(self.pointer).write_volatile(self.id) };
        Err((self, thread::refusal(io::Error::from_raw_os_error(-result as i32))))
    }
}

impl Retirement {
    /// Frees the stack once the kernel has removed the thread, or returns itself at `deadline`.
    pub(crate) fn finish_by(self, deadline: Instant) -> Result<(), Self> {
        let alive = &self.identity.header().alive;
        while alive.load(Acquire) != 0 {
            let Some(timeout) = deadline.checked_duration_since(time::now()) else { return Err(self) };
            futex::wait(alive, 1, Some(timeout), WokenBy::ThreadExit);
        }
        drop(ManuallyDrop::into_inner(self.identity.stack));
        ids::give_back(self.identity.id);
        super::wait_until_gone(self.thread);
        Ok(())
    }
}
