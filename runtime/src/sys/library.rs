//! Libraries that are loaded at run time, which greenroom may be part of.

use libc::{c_int, c_void, dl_phdr_info};
use std::mem;

/// The addresses of the loaded objects that have thread-locals.
pub(crate) fn with_thread_locals() -> Vec<usize> {
    extern "C" fn visit(object: *mut dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live description, and the vector that we gave it.
        let (object, found) = unsafe { (&*object, &mut *found.cast::<Vec<usize>>()) };
        found.extend((object.dlpi_tls_modid != 0).then_some(object.dlpi_addr as usize));
        0
    }
    let mut found = Vec::<usize>::new();
    // SAFETY: `visit` expects this argument, and does not unwind.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}

/// Signal handlers, threads and identities point into our code for good, so a library that holds it
/// must outlast `dlclose`.
pub(crate) fn stay_loaded() {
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
