//! Suspending the code under one identity, and resuming that under another.
//!
//! The stack and the thread pointer change in one piece of assembly, so every Rust frame sees one
//! thread pointer, and may keep the addresses of thread-locals across a switch.

use super::carrier::{call_closure, call_under};
use super::{Carrier, Identity, arch};
use crate::sys::stack;

/// Code that a switch can leave or go to: an identity's, or an OS thread's own.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    /// Where its stack pointer is kept while it is suspended.
    pub(super) suspended_at: *mut usize,
    pub(super) pointer: usize,
}

impl Context {
    /// Resumes `next`, which gets `message`. Returns the message of the switch that comes back.
    ///
    /// # Safety
    /// `self` must be the caller's. `next` must be suspended, and entered for this thread.
    #[inline(always)]
    pub(crate) unsafe fn switch_to(self, next: Self, message: *const ()) -> *const () {
        // SAFETY: the caller's promise.
        unsafe { arch::switch(self.suspended_at, next.suspended_at.read(), next.pointer, message) }
    }
}

impl Carrier {
    #[inline(always)]
    pub(crate) fn context(&self) -> Context {
        Context { suspended_at: self.suspended_at, pointer: self.pointer }
    }
}

impl Identity {
    /// Makes the first switch to it call `entry`.
    pub(crate) fn start_with(&mut self, entry: arch::Entry) {
        let frame = arch::first_frame(entry);
        let start = (self.frames & !15) - size_of_val(&frame);
        // SAFETY: the stack below the donor's frames is free.
        unsafe { (start as *mut [usize; 4]).write(frame) };
        self.suspended_at.set(start);
    }

    /// Valid until the identity is moved.
    #[inline(always)]
    pub(crate) fn context(&self) -> Context {
        Context { suspended_at: self.suspended_at.as_ptr(), pointer: self.pointer }
    }

    /// Readies it to run on `carrier`.
    ///
    /// # Safety
    /// No thread may be under it, and only `carrier`'s may be until it is entered again.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self, carrier: &Carrier) -> Context {
        // SAFETY: the control block and the thread-locals are ours; the rest is the caller's promise.
        unsafe {
            self.carrier.write_volatile(carrier.pointer);
            self.malloc_cache.iter().for_each(|slot| slot.lend(carrier.malloc_cache));
        }
        self.context()
    }

    /// Calls `f` under this identity, on the caller's stack.
    ///
    /// # Safety
    /// As for `enter`. `carrier` must be the caller's, and `f` must neither unwind nor switch.
    pub(crate) unsafe fn call(&self, carrier: &Carrier, f: &mut dyn FnMut()) {
        // SAFETY: the caller's promise.
        unsafe { call_under(self.enter(carrier).pointer, f) }
    }

    /// Calls `f` as usual, but so that a backtrace goes on through the suspended frames. A panic aborts.
    ///
    /// # Safety
    /// It must be suspended throughout.
    pub(crate) unsafe fn call_above_frames(&self, mut f: &mut dyn FnMut()) {
        // SAFETY: the caller's promise.
        unsafe { arch::call_above((&raw mut f).cast(), call_closure, self.suspended_at.get()) }
    }

    /// Gives back the pages below the suspended frames.
    ///
    /// # Safety
    /// It must be suspended throughout.
    pub(crate) unsafe fn release_unused_stack(&self) {
        // SAFETY: a switch leaves nothing below the stack pointer.
        unsafe { stack::release_below(self.suspended_at.get(), &self.memory()) }
    }
}
