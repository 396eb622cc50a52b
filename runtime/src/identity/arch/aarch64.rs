//! 64-bit Arm. Each function's contract is that of its namesake in `x86_64.rs`.
//!
//! ```text
//! | static thread-locals  |
//! | the dtv's address     |  <- the thread pointer
//! | glibc's control block |
//! ```

use super::{Callback, Entry};
use std::arch::{asm, naked_asm};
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

#[inline(always)]
pub fn reset_float_modes() {
    // SAFETY: zero is the modes that Rust assumes.
    unsafe {
        asm!("mrs {modes}, fpcr", "cbz {modes}, 2f", "msr fpcr, xzr", "2:", modes = out(reg) _, options(nostack));
    }
}

pub fn is_outside_handlers(find_out: impl FnOnce() -> bool) -> bool {
    find_out()
}

/// ```text
/// | the callers' frames      |
/// | x19, fpcr                |
/// | x29, address to go on at |  <- a suspended stack pointer
/// ```
#[inline(always)]
pub unsafe fn switch(save: *mut usize, stack: usize, pointer: usize, mut message: *const ()) -> *const () {
    // SAFETY: every register is declared clobbered or is restored from the stack.
    unsafe {
        asm!(
            "bl {swap}",
            swap = sym swap, inout("x0") message, in("x1") save, in("x2") stack, in("x3") pointer,
            out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _,
            out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"),
        );
    }
    message
}

#[unsafe(naked)]
unsafe extern "C" fn swap() {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-32]!",
        ".cfi_def_cfa_offset 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "mrs x4, fpcr",
        "stp x19, x4, [sp, #16]",
        ".cfi_offset x19, -16",
        "mov x5, sp",
        "str x5, [x1]",
        "mov sp, x2",
        "msr tpidr_el0, x3",
        "ldp x19, x5, [sp, #16]",
        ".cfi_restore x19",
        "cmp x4, x5",
        "b.eq 2f",
        "msr fpcr, x5",
        "2:",
        "ldp x29, x30, [sp], #32",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

pub fn first_frame(entry: Entry) -> [usize; 4] {
    #[unsafe(naked)]
    unsafe extern "C" fn outermost() {
        naked_asm!(".cfi_startproc", ".cfi_undefined x30", "nop", "blr x19", "brk 1", ".cfi_endproc")
    }
    [0, outermost as *const () as usize + 4, entry as usize, 0]
}

#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(data: *mut (), callback: Callback, top: usize) {
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], #16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

#[unsafe(naked)]
pub unsafe extern "C" fn call_above(data: *mut (), callback: Callback, stack: usize) {
    naked_asm!(
        ".cfi_startproc",
        "stp x19, x30, [sp, #-16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x19, -16",
        ".cfi_offset x30, -8",
        "mov x19, x2",
        ".cfi_remember_state",
        ".cfi_def_cfa x19, 32",
        ".cfi_offset x29, -32",
        ".cfi_offset x30, -24",
        "blr x1",
        ".cfi_restore_state",
        "ldp x19, x30, [sp], #16",
        ".cfi_def_cfa_offset 0",
        ".cfi_restore x19",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

/// It is half of a `switch`, and leaves the same frame.
#[inline(always)]
pub unsafe fn leave(frames: &AtomicUsize) {
    #[unsafe(naked)]
    unsafe extern "C" fn save_and_exit() {
        naked_asm!(
            ".cfi_startproc",
            "stp x29, x30, [sp, #-32]!", ".cfi_def_cfa_offset 32", ".cfi_offset x29, -32", ".cfi_offset x30, -24",
            "stp x19, xzr, [sp, #16]", "mov x1, sp", "stlr x1, [x0]", "mov x8, {exit}", "mov x0, xzr", "svc 0",
            ".cfi_endproc",
            exit = const libc::SYS_exit,
        )
    }
    // SAFETY: every register is declared clobbered or is restored from the stack.
    unsafe {
        asm!(
            "bl {save_and_exit}",
            save_and_exit = sym save_and_exit, in("x0") frames,
            out("x20") _, out("x21") _, out("x22") _, out("x23") _, out("x24") _, out("x25") _,
            out("x26") _, out("x27") _, out("x28") _, clobber_abi("C"),
        );
    }
}

#[unsafe(naked)]
pub unsafe extern "C" fn reenter(
    flags: usize,
    frames: usize,
    id: *mut i32,
    alive: &AtomicU32,
    pointer: usize,
) -> isize {
    naked_asm!(
        ".cfi_startproc",
        "mov x5, x3", "mov x3, x4", "mov x4, x5", "mov x8, {clone}",
        // Until the two threads part, an unwinder cannot tell which it is in, and must stop.
        "svc 0", ".cfi_undefined x30", "cbnz x0, 2f",
        "ldr x19, [sp, #16]", "ldp x29, x30, [sp], #32",
        "2:", ".cfi_same_value x30", "ret", ".cfi_endproc",
        clone = const libc::SYS_clone,
    )
}
