//! Faults made on purpose, which show that each check can fail.

use crate::actor::Actor;
use crate::invariants::{OCCUPANT, Section, Tracked, check_delivery, keeping_identity};
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, hint, mem, thread};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Sabotage {
    WakeUp,
    Message,
    Drop,
    Lock,
    Identity,
    Errno,
    Cap,
    Thread,
    Descriptor,
    Heap,
    Stack,
}

impl Sabotage {
    pub fn commit(self, actor: &mut Actor) {
        let leak_thread = || drop(thread::spawn(|| thread::sleep(std::time::Duration::MAX)));
        match self {
            Self::WakeUp => _ = greenroom::channel::never::<()>().recv(),
            Self::Message => check_delivery(3, vec![0, 2]),
            Self::Drop => mem::forget(Tracked::new(0)),
            Self::Lock => {
                let section = Section::default();
                section.read(|| section.write(|| ()));
            }
            Self::Identity => OCCUPANT.with(|occupant| occupant.store(u64::MAX, Relaxed)),
            // SAFETY: every thread has an `errno`.
            Self::Errno => keeping_identity(|| unsafe { libc::__errno_location().write(i32::MAX) }),
            Self::Cap => loop {
                leak_thread();
                actor.pause();
            },
            Self::Thread => leak_thread(),
            Self::Descriptor => mem::forget(fs::File::open("/dev/null")),
            Self::Heap => mem::forget(hint::black_box(vec![1_u8; 32 << 20])),
            Self::Stack => {
                let (access, kind) =
                    (libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE);
                // SAFETY: the mapping is a new one, and is never used.
                unsafe { libc::mmap(std::ptr::null_mut(), 128 << 20, access, kind, -1, 0) };
            }
        }
    }
}
