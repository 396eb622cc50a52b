//! Tasks that wait on a futex, by its address. To them this table is what the kernel is to threads.
//!
//! There is one for the process. It deals in wakers, and knows nothing of the scheduler.

mod bucket;
mod deferred;

pub(crate) use bucket::Bucket;
pub(crate) use deferred::Courier;

use crate::sys::PerProcess;
use crate::sys::stack::Mapping;
use deferred::Deferred;
use std::io;
use std::sync::OnceLock;

/// Half a million tasks on as many addresses make chains of eight. Only touched pages cost memory.
const BUCKET_BITS: u32 = 16;

static TABLE: PerProcess<OnceLock<Table>> = PerProcess::new();

pub(crate) struct Table {
    buckets: Mapping,
    deferred: Deferred,
}

impl Table {
    /// From now on waits may be entered in it.
    pub(crate) fn open() -> io::Result<()> {
        if Self::get().is_none() {
            let buckets = Mapping::new(size_of::<Bucket>() << BUCKET_BITS)?;
            _ = TABLE.get().set(Self { buckets, deferred: Deferred::new() });
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn get() -> Option<&'static Self> {
        TABLE.existing()?.get()
    }

    fn buckets(&self) -> &[Bucket] {
        // SAFETY: the mapping has this size and is ours, and all zeroes is an empty bucket.
        unsafe { std::slice::from_raw_parts(self.buckets.start as _, 1 << BUCKET_BITS) }
    }

    #[inline]
    pub(crate) fn bucket(&self, address: usize) -> &Bucket {
        &self.buckets()[((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize]
    }
}
