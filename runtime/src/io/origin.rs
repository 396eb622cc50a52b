//! Which line opened each descriptor, in a table of atomics that is indexed by its number.

use crate::sys::limits;
use crossbeam_utils::atomic::AtomicCell;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::panic::Location;
use std::sync::OnceLock;

pub(crate) type Site = &'static Location<'static>;
type Slot = AtomicCell<Option<Site>>;
const _: () = assert!(Slot::is_lock_free());

const PAGE: usize = 2048;
/// Numbers beyond it, from four million up, go unrecorded.
static TABLE: [OnceLock<Box<[Slot]>>; 2048] = [const { OnceLock::new() }; 2048];

/// A descriptor's entry, erased when this is dropped. Its owner must drop it before closing the
/// descriptor or giving it away, so that no entry outlasts the number: declare it as the first field.
pub(crate) struct Origin(Option<&'static Slot>);

impl Origin {
    /// For a descriptor that is only borrowed.
    pub(super) const NONE: Self = Self(None);

    #[inline]
    pub(crate) fn record(fd: &impl AsFd, site: Site) -> Self {
        let number = fd.as_fd().as_raw_fd() as usize;
        limits::note_descriptor(number as u64);
        let new_page = || (0..PAGE).map(|_| Slot::new(None)).collect();
        let slot = TABLE.get(number / PAGE).map(|page| &page.get_or_init(new_page)[number % PAGE]);
        Self(slot.inspect(|slot| slot.store(Some(site))))
    }

    pub(super) fn of(number: RawFd) -> Option<Site> {
        TABLE.get(number as usize / PAGE)?.get()?[number as usize % PAGE].load()
    }
}

impl Drop for Origin {
    #[inline]
    fn drop(&mut self) {
        self.0.inspect(|slot| slot.store(None));
    }
}
