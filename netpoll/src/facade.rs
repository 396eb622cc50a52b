//! What this crate asks of other threads and of epoll. The model checks swap this file for
//! `loom/facade.rs`.

pub(crate) use crate::alarm::Alarm;
pub(crate) use mio::event::Event;
pub(crate) use mio::{Events, Poll, Registry, Waker as Interrupter};
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64};
pub(crate) use std::sync::{Mutex, MutexGuard};
