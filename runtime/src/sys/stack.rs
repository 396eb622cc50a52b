//! Guarded stacks, cut from slabs so that half a million of them take few mappings.

use super::{Lock, check, futex};
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering::*};
use std::sync::{Arc, LazyLock, OnceLock, Weak};
use std::{fs, io, ptr};

/// Makes pages fault without splitting the mapping. Linux 6.13 and later.
const MADV_GUARD_INSTALL: libc::c_int = 102;
/// `MADV_DONTNEED` for locked pages too. Linux 5.18 and later.
const MADV_DONTNEED_LOCKED: libc::c_int = 24;
const MLOCK_ONFAULT: libc::c_int = 1;
const SLAB_BYTES: usize = 64 << 20;
const MAX_STACKS_PER_SLAB: usize = 64;
/// C code that is built without stack probes can step over a narrow guard. It costs no memory.
pub(crate) const GUARD_BYTES: usize = 64 << 10;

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

/// How much of these ranges, which start on a page, is in RAM. Zero without `/proc`.
///
/// `mincore` would tell too, but systemd's usual filter kills the process for it.
pub(crate) fn resident_bytes(ranges: impl Iterator<Item = Range<usize>>) -> usize {
    let Ok(page_map) = fs::File::open("/proc/self/pagemap") else { return 0 };
    let resident_pages = |memory: Range<usize>| {
        let mut entries = vec![0; memory.len().div_ceil(page_size()) * size_of::<u64>()];
        _ = page_map.read_exact_at(&mut entries, (memory.start / page_size() * size_of::<u64>()) as u64);
        entries.as_chunks().0.iter().filter(|&&entry| u64::from_ne_bytes(entry) >> 63 != 0).count()
    };
    ranges.map(resident_pages).sum::<usize>() * page_size()
}

/// Gives back the pages of `stack` that lie wholly below `address`, if that is in it at all.
///
/// # Safety
/// Nothing there may be in use.
pub(crate) unsafe fn release_below(address: usize, stack: &Range<usize>) {
    if (stack.start..=stack.end).contains(&address) {
        let length = (address & !(page_size() - 1)) - stack.start;
        // SAFETY: the caller's promise.
        let advise = |advice| unsafe { libc::madvise(stack.start as _, length, advice) } == 0;
        _ = advise(libc::MADV_DONTNEED) || advise(MADV_DONTNEED_LOCKED);
    }
}

/// Gives back the pages of `stack` that lie well below the caller's frame, if that is in it at all.
#[inline(never)]
pub(crate) fn release_below_caller(stack: &Range<usize>) {
    /// For the frames between here and the kernel.
    const MARGIN: usize = 8 << 10;
    let marker = 0_u8;
    let here = ptr::from_ref(std::hint::black_box(&marker)).addr();
    if stack.contains(&here) {
        // SAFETY: a stack holds nothing below its innermost frame.
        unsafe { release_below(here - MARGIN, stack) };
    }
}

/// Addresses for stacks, whose pages cost nothing until they are touched. Unmapped when dropped.
pub(crate) struct Mapping(Range<usize>);

impl Mapping {
    pub(crate) fn new(length: usize) -> io::Result<Self> {
        Self::with_access(length, libc::PROT_READ | libc::PROT_WRITE)
    }

    fn with_access(length: usize, access: libc::c_int) -> io::Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
        let start = check(start as isize).map_err(|error| refusal(length, error))? as usize;
        Ok(Self(start..start + length))
    }

    /// Lets `prepare` change a new mapping. After `mlockall`, that would be resident whole and take no
    /// guard markers. So it is unlocked meanwhile, and then locks each page as that is touched.
    fn prepared(length: usize, prepare: impl FnOnce(&Self) -> io::Result<()>) -> io::Result<Self> {
        let mapping = Self::with_access(length, libc::PROT_NONE)?;
        let start = mapping.start as *mut libc::c_void;
        // SAFETY: the mapping is ours, and holds nothing. Only a locked one refuses this advice.
        let locked = unsafe {
            libc::madvise(start, page_size(), libc::MADV_DONTNEED) != 0 && libc::munlock(start, length) == 0
        };
        // SAFETY: as above.
        check(unsafe { libc::mprotect(start, length, libc::PROT_READ | libc::PROT_WRITE) })
            .map_err(|error| refusal(length, error))?;
        prepare(&mapping)?;
        if locked {
            // SAFETY: locking changes no contents.
            check(unsafe { libc::syscall(libc::SYS_mlock2, start, length, MLOCK_ONFAULT) })
                .map_err(|error| refusal(length, error))?;
        }
        Ok(mapping)
    }
}

fn refusal(length: usize, error: io::Error) -> io::Error {
    let limits = match error.raw_os_error() {
        Some(libc::EAGAIN) => {
            "under mlockall all of a stack counts against `ulimit -l`, so raise that or lower stack_size"
        }
        _ => "see `ulimit -v`, vm.overcommit_memory and vm.max_map_count",
    };
    io::Error::new(error.kind(), format!("mmap of {length} bytes failed: {error}; {limits}"))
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
    /// The distance between stacks: the size and a guard.
    stride: usize,
    /// Slabs that have a free slot.
    open: Lock<Vec<Weak<Slab>>>,
}

/// Unmapped, with its page tables, when its last stack is dropped.
struct Slab {
    source: Arc<Stacks>,
    _memory: Mapping,
    _guard_mappings: GuardMappings,
    /// Locked after `Stacks::open`.
    free_slots: Lock<Vec<usize>>,
}

/// Memory with a guard below it.
pub(crate) struct Stack {
    slab: Arc<Slab>,
    guard: usize,
}

impl Stacks {
    pub(crate) fn new(size: usize) -> Arc<Self> {
        let stride = size.next_multiple_of(page_size()) + GUARD_BYTES;
        Arc::new(Self { stride, open: Lock::default() })
    }

    pub(crate) fn allocate(self: &Arc<Self>) -> io::Result<Stack> {
        loop {
            if let Some(stack) = self.take_free_slot() {
                return Ok(stack);
            }
            // Near a limit, one stack may fit where a slab does not.
            let stacks = (SLAB_BYTES / self.stride).clamp(1, MAX_STACKS_PER_SLAB);
            let slab = Arc::new(Slab::map(self, stacks).or_else(|_| Slab::map(self, 1))?);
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
    fn map(source: &Arc<Stacks>, stacks: usize) -> io::Result<Self> {
        let guards = |memory: &Mapping| (memory.start..memory.end).step_by(source.stride);
        let mut guard_mappings = GuardMappings(0);
        let memory = Mapping::prepared(stacks * source.stride, |memory| {
            // SAFETY: the mapping is ours. A huge page would make each touched stack resident whole.
            unsafe { libc::madvise(memory.start as _, memory.len(), libc::MADV_NOHUGEPAGE) };
            guards(memory).try_for_each(|guard| guard_mappings.install(guard))
        })?;
        let free_slots = Lock::new(guards(&memory).collect());
        Ok(Self { source: Arc::clone(source), _memory: memory, _guard_mappings: guard_mappings, free_slots })
    }
}

/// A slab's share of `GUARD_MAPPINGS`.
struct GuardMappings(usize);

impl GuardMappings {
    fn install(&mut self, guard: usize) -> io::Result<()> {
        // SAFETY: the pages are in a new slab, and hold nothing.
        if unsafe { libc::madvise(guard as _, GUARD_BYTES, MADV_GUARD_INSTALL) } == 0
            && advice_is_heeded(guard)
        {
            return Ok(());
        }
        // Stop short of the kernel's limit, at which `malloc` would fail too and abort the process.
        self.0 += 2;
        let within_limit = GUARD_MAPPINGS.fetch_add(2, Relaxed) < *MAX_MAP_COUNT / 8 * 7;
        // SAFETY: as above.
        if within_limit && unsafe { libc::mprotect(guard as _, GUARD_BYTES, libc::PROT_NONE) } == 0 {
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
    *HEEDED.get_or_init(|| !futex::is_readable(page))
}

impl Drop for GuardMappings {
    fn drop(&mut self) {
        GUARD_MAPPINGS.fetch_sub(self.0, Relaxed);
    }
}

impl Stack {
    pub(crate) fn guard(&self) -> Range<usize> {
        self.guard..self.guard + GUARD_BYTES
    }

    pub(crate) fn top(&self) -> usize {
        self.guard + self.slab.source.stride
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: the memory is this stack's alone.
        unsafe { release_below(self.top(), &(self.guard().end..self.top())) };
        let mut open = self.slab.source.open.lock();
        let mut free_slots = self.slab.free_slots.lock();
        if free_slots.is_empty() {
            open.push(Arc::downgrade(&self.slab));
        }
        free_slots.push(self.guard);
    }
}
