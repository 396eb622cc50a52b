//! The instructions of the captured functions, on x86-64.

macro_rules! jump_to_target {
    () => {
        "jmp {target}"
    };
}

/// Sends futex calls to `$futex`, and the others on to `*$next` with every register and the stack as they
/// were, which `clone` and `vfork` need.
#[cfg(feature = "std-locks")]
macro_rules! define_syscall {
    ($futex:path, $next:path) => {
        define!("syscall", ["cmp edi, {number}", "je {futex}", "jmp [rip + {next}]"],
            number = const libc::SYS_futex, futex = sym $futex, next = sym $next);
    };
}

/// Does what the C library's `syscall` does.
#[cfg(feature = "std-locks")]
#[unsafe(naked)]
pub(super) unsafe extern "C" fn bare_syscall() {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "mov rax, rdi", "mov rdi, rsi", "mov rsi, rdx", "mov rdx, rcx", "mov r10, r8", "mov r8, r9",
        "mov r9, [rsp + 8]", "syscall",
        "mov edi, eax", "neg edi", "cmp rax, -4095", "jae {fail}", "ret",
        ".cfi_endproc",
        fail = sym super::futex::fail,
    )
}
