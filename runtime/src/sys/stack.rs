//! Guarded stacks, cut from slabs so that half a million of them take few mappings.

use super::{Lock, check};
use std::ops::{Deref, Range};
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::{fs, io, ptr};

/// Makes pages fault without splitting the mapping. Linux 6.13 and later.
const MADV_GUARD_INSTALL: libc::c_int = 102;
const SLAB_BYTES: usize = 16 << 20;
const MAX_STACKS_PER_SLAB: usize = 64;

/// Mappings spent on `mprotect` guards, by every runtime in the process.
static GUARD_MAPPINGS: AtomicUsize = AtomicUsize::new(0);
static MAX_MAP_COUNT: LazyLock<usize> = LazyLock::new(|| {
    let setting = fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    setting.trim().parse().unwrap_or(65_530)
});

pub(crate) fn page_size() -> usize {
    // SAFETY: the call takes no pointers.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// How much of `memory`, which starts on a page, is in RAM. Zero if it is not mapped.
pub(crate) fn resident_bytes(memory: Range<usize>) -> usize {
    let mut pages = vec![0_u8; memory.len().div_ceil(page_size())];
    // SAFETY: the kernel writes one byte for each page, and does not touch the memory itself.
    unsafe { libc::mincore(memory.start as _, memory.len(), pages.as_mut_ptr()) };
    pages.iter().filter(|&page| page & 1 != 0).count() * page_size()
}

/// Addresses for stacks, whose pages cost nothing until they are touched. Unmapped when dropped.
pub(crate) struct Mapping(Range<usize>);

impl Mapping {
    pub(crate) fn new(length: usize) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        let start = check(start as isize).map_err(|error| {
            let limits = "see `ulimit -v`, vm.overcommit_memory and vm.max_map_count";
            io::Error::new(error.kind(), format!("mmap of {length} bytes failed: {error}; {limits}"))
        })? as usize;
        Ok(Self(start..start + length))
    }
}

impl Deref for Mapping {
    type Target = Range<usize>;

    fn deref(&self) -> &Range<usize> {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whatever uses the memory holds the mapping.
        unsafe { libc::munmap(self.start as _, self.len()) };
    }
}

/// A source of stacks of one size.
pub(crate) struct Stacks {
    /// The distance between stacks: the size and a guard page.
    stride: usize,
    /// Slabs that have a free slot.
    open: Lock<Vec<Weak<Slab>>>,
}

/// Unmapped, with its page tables, when its last stack is dropped.
struct Slab {
    source: Arc<Stacks>,
    _memory: Mapping,
    guard_mappings: usize,
    /// Locked after `Stacks::open`.
    free_slots: Lock<Vec<usize>>,
}

/// Zeroed memory with a guard page below it.
pub(crate) struct Stack {
    slab: Arc<Slab>,
    guard: usize,
}

impl Stacks {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        let stride = size.next_multiple_of(page_size()) + page_size();
        Arc::new(Self { stride, open: Lock::default() })
    }

    pub(crate) fn allocate(self: &Arc<Self>) -> io::Result<Stack> {
        loop {
            if let Some(stack) = self.take_free_slot() {
                return Ok(stack);
            }
            let slab = Arc::new(Slab::map(self)?);
            self.open.lock().push(Arc::downgrade(&slab));
            if let Some(stack) = self.take_free_slot() {
                return Ok(stack);
            }
        }
    }

    fn take_free_slot(&self) -> Option<Stack> {
        let mut open = self.open.lock();
        while let Some(entry) = open.pop() {
            let Some(slab) = entry.upgrade() else { continue };
            let mut free_slots = slab.free_slots.lock();
            let guard = free_slots.pop().expect("an open slab has a free slot");
            if !free_slots.is_empty() {
                open.push(entry);
            }
            drop(free_slots);
            return Some(Stack { slab, guard });
        }
        None
    }
}

impl Slab {
    fn map(source: &Arc<Stacks>) -> io::Result<Self> {
        let length = (SLAB_BYTES / source.stride).clamp(1, MAX_STACKS_PER_SLAB) * source.stride;
        let memory = Mapping::new(length)?;
        let start = memory.start;
        let guards = memory.clone().step_by(source.stride);
        let free_slots = Lock::new(guards.clone().collect());
        let mut slab = Self { source: Arc::clone(source), _memory: memory, guard_mappings: 0, free_slots };
        // SAFETY: the mapping is ours. A huge page would make each touched stack resident whole.
        unsafe { libc::madvise(start as _, length, libc::MADV_NOHUGEPAGE) };
        for guard in guards {
            slab.install_guard(guard)?;
        }
        Ok(slab)
    }

    fn install_guard(&mut self, page: usize) -> io::Result<()> {
        // SAFETY: the page is in this slab, and holds nothing.
        if unsafe { libc::madvise(page as _, page_size(), MADV_GUARD_INSTALL) } == 0 && advice_is_heeded(page)
        {
            return Ok(());
        }
        // Stop short of the kernel's limit, at which `malloc` would fail too and abort the process.
        self.guard_mappings += 2;
        let within_limit = GUARD_MAPPINGS.fetch_add(2, Relaxed) < *MAX_MAP_COUNT / 8 * 7;
        // SAFETY: as above.
        if within_limit && unsafe { libc::mprotect(page as _, page_size(), libc::PROT_NONE) } == 0 {
            return Ok(());
        }
        let cause = format!(
            "each stack takes two of vm.max_map_count's {} mappings; raise it, or use Linux 6.13 or later",
            *MAX_MAP_COUNT
        );
        Err(io::Error::new(io::ErrorKind::OutOfMemory, cause))
    }
}

/// Whether a page that `madvise` claims to have guarded really faults. An emulator may accept advice
/// that it ignores. The first page answers for all.
fn advice_is_heeded(page: usize) -> bool {
    static HEEDED: OnceLock<bool> = OnceLock::new();
    *HEEDED.get_or_init(|| {
        let wait = libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the kernel only reads the page. If it can, it finds a zero, and so does not wait.
        let result = unsafe { libc::syscall(libc::SYS_futex, page, wait, 1, ptr::null::<libc::timespec>()) };
        check(result).is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
    })
}

impl Drop for Slab {
    fn drop(&mut self) {
        GUARD_MAPPINGS.fetch_sub(self.guard_mappings, Relaxed);
    }
}

impl Stack {
    pub(crate) fn guard(&self) -> Range<usize> {
        self.guard..self.guard + page_size()
    }

    pub(crate) fn top(&self) -> usize {
        self.guard + self.slab.source.stride
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let bottom = self.guard().end;
        // SAFETY: the memory is this stack's alone.
        unsafe { libc::madvise(bottom as _, self.top() - bottom, libc::MADV_DONTNEED) };
        let mut open = self.slab.source.open.lock();
        let mut free_slots = self.slab.free_slots.lock();
        if free_slots.is_empty() {
            open.push(Arc::downgrade(&self.slab));
        }
        free_slots.push(self.guard);
    }
}
