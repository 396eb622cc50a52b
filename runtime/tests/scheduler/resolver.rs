//! Takes the place of the C library's resolver in this program, so that no look-up leaves the process.
//! The name says which module's test is asking.

use crate::{admission, cap, look_ups};
use libc::addrinfo;
use std::ffi::{CStr, c_char, c_int};

#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    name: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    found: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: std passes a C string.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"slow.invalid" => cap::resolve(),
        b"hangs.invalid" => look_ups::resolve(),
        // SAFETY: the arguments are passed on unchanged.
        _ => unsafe { admission::resolve(name, service, hints, found) },
    }
}

/// Leaks the few answers. In a static program, the C library's would bring its `getaddrinfo` along.
#[unsafe(no_mangle)]
extern "C" fn freeaddrinfo(_: *mut addrinfo) {}
