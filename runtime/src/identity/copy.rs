//! Making an identity the fast way, with no kernel thread: a donated one that never runs is copied,
//! with its pointers to itself moved to the new stack.
//!
//! That is right only if a fresh identity owns nothing outside its own memory but its dtv (glibc's
//! table of thread-local blocks). `Template::new` checks that against a second one.

use super::donate::donate;
use super::glibc::{Glibc, ThreadList};
use super::{Identity, arch, fork, stack_bytes};
use crate::sys::stack::{Stack, Stacks, page_size};
use std::ops::Range;
use std::sync::atomic::Ordering::*;
use std::{io, ptr};

const WORD: usize = size_of::<usize>();

pub(super) struct Template {
    list: &'static ThreadList,
    /// From the donor's frames to the top of the stack.
    image: Range<usize>,
    pointer: usize,
    /// The addresses of the words that point into the template's own stack.
    self_pointers: Vec<usize>,
}

impl Template {
    /// `None` where copying is not known to be right. The two identities stay for good.
    pub(super) fn new(glibc: &'static Glibc) -> io::Result<Option<Self>> {
        let stacks = Stacks::new(stack_bytes(0));
        let original = donate(glibc, &stacks)?;
        let Some(list) = &glibc.thread_list else { return Ok(None) };
        let witness = donate(glibc, &stacks)?;

        let image = original.header().donor_frames.load(Relaxed)..original.stack.top();
        let own_memory = original.stack.guard().start..=image.end;
        let self_pointers =
            image.clone().step_by(WORD).filter(|&word| own_memory.contains(&read(word))).collect();
        let mut template = Self { list, image, pointer: original.pointer, self_pointers };
        let links = glibc.control_block(template.pointer) + list.links_offset;
        template.self_pointers.retain(|word| !(links..links + 2 * WORD).contains(word));
        Ok(template.reproduces(glibc, &witness).then_some(template))
    }

    /// A forked child's glibc has forgotten the template, and no longer keeps it up to date.
    pub(super) fn is_usable(&self) -> bool {
        !fork::has_happened()
    }

    /// Whether a copy would equal `witness`, but for the fields that `copy` sets or nothing reads.
    fn reproduces(&self, glibc: &Glibc, witness: &Identity) -> bool {
        let shift = witness.stack.top().wrapping_sub(self.image.end);
        let control_block = glibc.control_block(self.pointer);
        let field = |start: usize, length: usize| start & !(WORD - 1)..start + length;
        let expected_to_differ = [
            field(control_block + self.list.links_offset, 2 * WORD),
            field(self.pointer + arch::DTV_OFFSET, WORD),
            field(glibc.id(self.pointer) as usize, 4),
            glibc.rseq_area(self.pointer).map_or(0..0, |area| field(area as usize, 32)),
            // The donor's frames hold stale and mangled words.
            self.image.start
                ..arch::storage_start(control_block, glibc.control_block_size, self.list.static_tls_bytes),
        ];
        let mut words = self.image.clone().step_by(WORD);
        words.all(|word| {
            let moved_by = if self.self_pointers.contains(&word) { shift } else { 0 };
            read(word.wrapping_add(shift)) == read(word).wrapping_add(moved_by)
                || expected_to_differ.iter().any(|field| field.contains(&word))
        })
    }

    pub(super) fn copy(&self, glibc: &Glibc, stack: Stack, id: i32) -> io::Result<Identity> {
        assert!(stack.top() - stack.guard().end >= stack_bytes(0));
        let shift = stack.top().wrapping_sub(self.image.end);
        let moved = |address: usize| address.wrapping_add(shift);
        let (pointer, start) = (moved(self.pointer), moved(self.image.start));
        let control_block = glibc.control_block(pointer);
        let dtv = (pointer + arch::DTV_OFFSET) as *mut usize;

        // Take the page faults before glibc's lock.
        for page in (start & !(page_size() - 1)..stack.top()).step_by(page_size()) {
            // SAFETY: the stack is ours.
            unsafe { (page as *mut u8).write_volatile(0) };
        }
        // SAFETY: the stack has room for a control block at `pointer` and its thread-locals.
        if unsafe { (self.list.allocate_tls)(pointer) } == 0 {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        // SAFETY: both images are ours and the same size. glibc changes the template only under the
        // lock that `add` holds.
        let fill = || unsafe {
            let own_dtv = dtv.read();
            ptr::copy_nonoverlapping(self.image.start as *const u8, start as *mut u8, self.image.len());
            for &word in &self.self_pointers {
                (moved(word) as *mut usize).write(moved(read(word)));
            }
            dtv.write(own_dtv);
            glibc.id(pointer).write(id);
        };
        // SAFETY: `fill` completes the control block, and the identity keeps it until retired.
        unsafe {
            self.list.add(control_block, fill);
            Ok(Identity::adopt(glibc, stack, id))
        }
    }
}

fn read(word: usize) -> usize {
    // SAFETY: this module reads only aligned words of the template and the witness.
    unsafe { (word as *const usize).read_volatile() }
}
