//! The instructions of the captured functions, on 64-bit Arm. `x86_64.rs` says what each is for.

macro_rules! jump_to_target {
    () => {
        "hint 34; b {target}"
    };
}

#[cfg(feature = "std-locks")]
macro_rules! define_syscall {
    ($futex:path, $next:path) => {
        define!("syscall", [
            "hint 34", "cmp w0, {number}", "b.ne 2f", "b {futex}",
            "2:", "adrp x16, {next}", "ldr x16, [x16, :lo12:{next}]", "br x16",
        ], number = const libc::SYS_futex, futex = sym $futex, next = sym $next);
    };
}

#[cfg(feature = "std-locks")]
#[unsafe(naked)]
pub(super) unsafe extern "C" fn bare_syscall() {
    std::arch::naked_asm!(
        ".cfi_startproc", "hint 34",
        "mov w8, w0", "mov x0, x1", "mov x1, x2", "mov x2, x3", "mov x3, x4", "mov x4, x5", "mov x5, x6",
        "svc 0", "cmn x0, 4095", "b.hs 2f", "ret",
        "2:", "neg w0, w0", "b {fail}",
        ".cfi_endproc",
        fail = sym super::futex::fail,
    )
}
