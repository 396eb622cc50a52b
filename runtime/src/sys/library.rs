//! greenroom as part of a library that is loaded at run time.

use std::mem;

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
