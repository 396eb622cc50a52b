//! Libraries that are loaded at run time, which greenroom may be part of.

use libc::{c_int, c_void, dl_phdr_info};
use std::ops::Range;
use std::{mem, slice};

/// How many libraries have ever been loaded. It takes a lock that `fork` does not reset.
pub(crate) fn loads() -> u64 {
    find_object(|object| Some(object.dlpi_adds)).unwrap_or(0)
}

/// The calling thread's thread-locals of the library with this `code`, if they have been set up.
pub(crate) fn thread_locals_of(code: usize) -> Option<Range<usize>> {
    find_object(|object| {
        // SAFETY: the loader gives the number of headers with their address.
        let segments = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let of_type = |wanted| segments.iter().filter(move |segment| segment.p_type == wanted);
        let offset = code.wrapping_sub(object.dlpi_addr as usize);
        of_type(libc::PT_LOAD)
            .find(|loaded| offset.wrapping_sub(loaded.p_vaddr as usize) < loaded.p_memsz as usize)?;
        let start = Some(object.dlpi_tls_data.addr()).filter(|&start| start != 0)?;
        Some(start..start + of_type(libc::PT_TLS).next()?.p_memsz as usize)
    })
}

fn find_object<T>(examine: impl Fn(&dl_phdr_info) -> Option<T>) -> Option<T> {
    type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
    extern "C" fn step(object: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a live description, and the pointer that we gave it.
        unsafe { (*visit.cast::<Visit<'_>>())(&*object).into() }
    }
    let mut found = None;
    let mut visit: Visit<'_> = &mut |object| {
        found = examine(object);
        found.is_some()
    };
    // SAFETY: `step` expects this argument.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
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
