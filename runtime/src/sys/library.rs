//! Libraries that are loaded at run time, which greenroom may be part of.

use libc::{c_int, c_void, dl_phdr_info};
use std::mem;

/// How many libraries have ever been loaded. It takes a lock that `fork` does not reset.
pub(crate) fn loads() -> u64 {
    extern "C" fn visit(object: *mut dl_phdr_info, _: usize, loads: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live description, and the pointer that we gave it.
        unsafe { loads.cast::<u64>().write((*object).dlpi_adds) };
        1
    }
    let mut loads = 0_u64;
    // SAFETY: `visit` expects this argument.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut loads).cast()) };
    loads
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
