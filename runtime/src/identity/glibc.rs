//! What identities know of glibc's insides. Every symbol is resolved once, at start-up.

use super::arch;
use crate::sys::futex::{self, WokenBy};
use crate::sys::stack::page_size;
use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::*};

/// Bits of the control block's `cancelhandling` word. Its offset is published; these are not.
pub(super) const EXITING: i32 = 0x10;
pub(super) const SETXID_PENDING: i32 = 0x40;

/// The distance from glibc's `_dl_stack_user` to its `_dl_stack_cache_lock`, which is unpublished.
const LIST_LOCK_DISTANCE: usize = 48;

pub(super) struct Glibc {
    pub control_block_size: usize,
    id_offset: usize,
    flags_offset: usize,
    start_routine_offset: usize,
    /// From the thread pointer. Absent before glibc 2.35.
    rseq_offset: Option<isize>,
    /// The length that the area is registered with.
    pub rseq_bytes: u32,
    pub set_signal_mask: unsafe extern "C" fn(*mut libc::pthread_attr_t, *const libc::sigset_t) -> c_int,
    pub trim_heap: extern "C" fn(usize) -> c_int,
    pub thread_list: Option<ThreadList>,
}

/// What it takes to add a thread that `pthread_create` did not make.
pub(super) struct ThreadList {
    pub links_offset: usize,
    /// As `_dl_get_tls_static_info` gives it.
    pub static_tls_bytes: usize,
    pub allocate_tls: unsafe extern "C" fn(usize) -> usize,
    head: usize,
    lock: &'static AtomicU32,
    count: &'static AtomicU32,
}

impl Glibc {
    pub(super) fn resolve() -> io::Result<Self> {
        let resolve = || {
            // SAFETY: each symbol is read as the type that glibc gives it.
            unsafe {
                Some(Self {
                    control_block_size: symbol::<u32>(c"_thread_db_sizeof_pthread")?.read() as usize,
                    id_offset: field_offset(c"_thread_db_pthread_tid")?,
                    flags_offset: field_offset(c"_thread_db_pthread_cancelhandling")?,
                    start_routine_offset: field_offset(c"_thread_db_pthread_start_routine")?,
                    rseq_offset: symbol::<isize>(c"__rseq_offset").map(|offset| offset.read()),
                    rseq_bytes: symbol::<u32>(c"__rseq_size").map_or(0, |size| size.read().max(32)),
                    set_signal_mask: function(c"pthread_attr_setsigmask_np")?,
                    trim_heap: function(c"malloc_trim")?,
                    thread_list: ThreadList::resolve(),
                })
            }
        };
        let unsupported =
            "thread identities need x86-64 or aarch64, and glibc 2.34 or later, dynamically linked";
        arch::prepare()
            .and_then(|()| minor_version())
            .filter(|&minor| minor >= 34)
            .and_then(|_| resolve())
            .ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, unsupported))
    }

    #[inline(always)]
    pub(super) fn control_block(&self, thread_pointer: usize) -> usize {
        arch::control_block(thread_pointer, self.control_block_size)
    }

    #[inline(always)]
    pub(super) fn id(&self, thread_pointer: usize) -> *mut i32 {
        (self.control_block(thread_pointer) + self.id_offset) as _
    }

    /// Where an identity keeps the own thread pointer of the OS thread that runs it: in place of its
    /// start routine, which glibc has finished with.
    #[inline(always)]
    pub(super) fn carrier(&self, thread_pointer: usize) -> *mut usize {
        (self.control_block(thread_pointer) + self.start_routine_offset) as _
    }

    /// # Safety
    /// The control block must outlive the reference.
    pub(super) unsafe fn flags<'a>(&self, thread_pointer: usize) -> &'a AtomicI32 {
        // SAFETY: glibc changes this word only atomically.
        unsafe { AtomicI32::from_ptr((self.control_block(thread_pointer) + self.flags_offset) as _) }
    }

    pub(super) fn rseq_area(&self, thread_pointer: usize) -> Option<*mut [i32; 8]> {
        Some(thread_pointer.wrapping_add_signed(self.rseq_offset?) as _)
    }
}

impl ThreadList {
    fn resolve() -> Option<Self> {
        minor_version().filter(|minor| arch::COPYABLE_MINOR_VERSIONS.contains(minor))?;
        // SAFETY: each symbol is read as the type that these releases give it.
        unsafe {
            let head = symbol::<usize>(c"__nptl_rtld_global")?.read()
                + field_offset(c"_thread_db_rtld_global__dl_stack_user")?;
            let (mut static_tls_bytes, mut alignment) = (0, 0);
            function::<unsafe extern "C" fn(&mut usize, &mut usize)>(c"_dl_get_tls_static_info")?(
                &mut static_tls_bytes,
                &mut alignment,
            );
            // A copy keeps only the alignment that all stacks share.
            (alignment <= page_size()).then_some(())?;
            Some(Self {
                static_tls_bytes,
                links_offset: field_offset(c"_thread_db_pthread_list")?,
                allocate_tls: function(c"_dl_allocate_tls")?,
                head,
                lock: AtomicU32::from_ptr((head + LIST_LOCK_DISTANCE) as _),
                count: AtomicU32::from_ptr(symbol(c"__nptl_nthreads")?.as_ptr()),
            })
        }
    }

    /// Runs `fill`, then links the control block into the list, both under glibc's lock, which
    /// keeps out `dlopen`, `setuid` and exiting threads.
    ///
    /// # Safety
    /// `fill` must leave a complete control block, which stays until glibc unlinks it.
    pub(super) unsafe fn add(&self, control_block: usize, fill: impl FnOnce()) {
        // glibc's low-level lock: 0 is free, 1 is held, 2 is held with waiters.
        if self.lock.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            while self.lock.swap(2, Acquire) != 0 {
                futex::wait(self.lock, 2, None, WokenBy::ThisProcess);
            }
        }
        fill();
        let (head, node) = (self.head as *mut usize, (control_block + self.links_offset) as *mut usize);
        // SAFETY: a node is the two words `next` and `prev`, and the lock is held.
        unsafe {
            let first = head.read() as *mut usize;
            node.write(first as usize);
            node.add(1).write(head as usize);
            first.add(1).write(node as usize);
            head.write(node as usize);
        }
        self.count.fetch_add(1, SeqCst);
        if self.lock.swap(0, Release) == 2 {
            futex::wake_one(self.lock);
        }
    }
}

fn minor_version() -> Option<u32> {
    // SAFETY: the function takes nothing and returns a static string.
    let version = unsafe {
        CStr::from_ptr(function::<unsafe extern "C" fn() -> *const libc::c_char>(c"gnu_get_libc_version")?())
    };
    version.to_str().ok()?.strip_prefix("2.")?.split('.').next()?.parse().ok()
}

/// The offset of a field, as glibc publishes it for debuggers.
fn field_offset(name: &CStr) -> Option<usize> {
    // SAFETY: each `_thread_db_` descriptor is three numbers: bits, count and offset.
    Some(unsafe { symbol::<[u32; 3]>(name)?.read() }[2] as usize)
}

/// # Safety
/// `F` must be the function's pointer type.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the caller's promise.
    Some(unsafe { std::mem::transmute_copy(&symbol::<c_void>(name)?) })
}

pub(super) fn symbol<T>(name: &CStr) -> Option<NonNull<T>> {
    // SAFETY: the name ends in a zero byte.
    NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }.cast())
}
