//! What `fork` and `dlclose` would do to identities.

use super::{GLIBC, arch};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, mem};

const RSEQ_UNREGISTER: libc::c_int = 1;

static FORKED: AtomicBool = AtomicBool::new(false);

/// Call it before the first identity is made. A second call does no harm.
pub(super) fn prepare() -> io::Result<()> {
    stay_loaded();
    // SAFETY: the handler is safe in a forked child.
    match unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

pub(super) fn has_forked() -> bool {
    FORKED.load(Relaxed)
}

/// Signal handlers and the donors' frames point into our code for good, so a library that holds it
/// must outlast `dlclose`.
fn stay_loaded() {
    // SAFETY: all zeroes is a valid `Dl_info`, and `dladdr` only looks the address up.
    let object_at = |address: usize| unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address as _, &mut object) != 0).then_some(object)
    };
    // SAFETY: the call takes no pointers.
    let program =
        object_at(unsafe { libc::getauxval(libc::AT_PHDR) } as usize).map(|object| object.dli_fbase);
    if let Some(library) =
        object_at(stay_loaded as *const () as usize).filter(|ours| Some(ours.dli_fbase) != program)
    {
        // SAFETY: the name is the loader's own, and nothing new is loaded.
        unsafe { libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// In the child of a task, the kernel still writes to the carrier's rseq area, while glibc takes
/// the carrier for dead and may unmap it.
extern "C" fn in_forked_child() {
    FORKED.store(true, Relaxed);
    let Some(glibc) = GLIBC.get() else { return };
    // SAFETY: every control block has this word. In a plain thread's it is no carrier, and then the
    // kernel refuses the address without touching it.
    unsafe {
        if let Some(area) = glibc.rseq_area(glibc.carrier(arch::thread_pointer()).read()) {
            libc::syscall(libc::SYS_rseq, area, glibc.rseq_bytes, RSEQ_UNREGISTER, arch::RSEQ_SIGNATURE);
        }
    }
}
