//! What `fork` would do to identities.

use super::{GLIBC, arch};
use greenroom_netpoll::Process;
use std::io;
use std::sync::OnceLock;

const RSEQ_UNREGISTER: libc::c_int = 1;

/// The process that made the first identity.
static FIRST: OnceLock<Process> = OnceLock::new();

/// Call it before the first identity is made. A second call does no harm.
pub(super) fn prepare() -> io::Result<()> {
    Process::count_forks();
    FIRST.get_or_init(Process::current);
    // SAFETY: the handler is safe in a forked child.
    match unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

pub(super) fn has_happened() -> bool {
    FIRST.get().is_some_and(|first| !first.is_current())
}

/// In the child of a task, the kernel still writes to the carrier's rseq area, while glibc takes
/// the carrier for dead and may unmap it.
extern "C" fn in_forked_child() {
    let Some(glibc) = GLIBC.get() else { return };
    // SAFETY: every control block has this word. In a plain thread's it is no carrier, and then the
    // kernel refuses the address without touching it.
    unsafe {
        if let Some(area) = glibc.rseq_area(glibc.carrier(arch::thread_pointer()).read()) {
            libc::syscall(libc::SYS_rseq, area, glibc.rseq_bytes, RSEQ_UNREGISTER, arch::RSEQ_SIGNATURE);
        }
    }
}
