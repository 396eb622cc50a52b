//! What the protocols between threads are built from. The model checks swap this file for
//! `loom/facade.rs`, so Loom sees only what comes through here: see `docs/model-checks.md`.

pub(crate) use super::futex::{wait, wake_one};
pub(crate) use super::lock::{Lock, LockGuard};
pub(crate) use crossbeam_deque::{Injector, Stealer, Worker as Deque};
pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicU8, AtomicU32 as FutexWord, AtomicU64, AtomicUsize, fence,
};
pub(crate) use std::thread_local;
