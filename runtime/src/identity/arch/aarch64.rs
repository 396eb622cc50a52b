//! 64-bit Arm. Each function's contract is that of its namesake in `x86_64.rs`.
//!
//! ```text
//! | static thread-locals  |
//! | the dtv's address     |  <- the thread pointer
//! | glibc's control block |
//! ```

use std::arch::asm;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU32, AtomicUsize};

pub const COPYABLE_MINOR_VERSIONS: RangeInclusive<u32> = 36..=36;
pub const DTV_OFFSET: usize = 0;
pub const RSEQ_SIGNATURE: u32 = 0xd428_bc00;

pub fn prepare() -> Option<()> {
    Some(())
}

#[inline(always)]
pub fn control_block(thread_pointer: usize, size: usize) -> usize {
    thread_pointer - size
}

pub fn storage_start(control_block: usize, _size: usize, _static_tls_bytes: usize) -> usize {
    control_block
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: any code may read this register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

#[inline(always)]
pub unsafe fn set_thread_pointer(pointer: usize) {
    // SAFETY: any code may write this register; the rest is the caller's promise.
    unsafe { asm!("msr tpidr_el0, {}", in(reg) pointer, options(nostack, preserves_flags)) };
}

/// ```text
/// | the callers' frames |
/// | x19, x29            |
/// | address to go on at |  <- frames
/// ```
#[inline(always)]
pub unsafe fn leave(frames: &AtomicUsize) {
    // SAFETY: every register is declared clobbered or is restored from the stack.
    unsafe {
        asm!(
            "stp x19, x29, [sp, #-16]!", "adr x1, 2f", "str x1, [sp, #-16]!", "mov x1, sp", "stlr x1, [x0]",
            "mov x8, {exit}", "mov x0, xzr", "svc 0",
            "2:", "ldp x19, x29, [sp], #16",
            exit = const libc::SYS_exit, in("x0") frames,
            out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _,
            out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"),
        );
    }
}

pub unsafe fn reenter(
    flags: libc::c_int,
    frames: usize,
    pointer: usize,
    id: *mut i32,
    alive: &AtomicU32,
) -> isize {
    let result;
    // SAFETY: the child starts on `frames`, where it finds the address that `leave` stored. It goes
    // there by `ret`, which needs no landing pad under branch target identification.
    unsafe {
        asm!(
            "svc 0", "cbnz x0, 2f", "ldr x30, [sp], #16", "ret", "2:",
            in("x8") libc::SYS_clone, inlateout("x0") flags as isize => result,
            in("x1") frames, in("x2") id, in("x3") pointer, in("x4") alive,
        );
    }
    result
}
