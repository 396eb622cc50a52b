//! The lock, the parker, permits and events.

use super::{Data, TIMEOUT, UNBOUNDED, check, spawn};
use crate::record::Awaited;
use crate::sys::lock::Lock;
use crate::time::Parker;
use crate::wait::Limit;
use crate::wait::event::Event;
use crate::wait::permits::Permits;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Arc;

#[test]
fn the_spin_lock_orders_its_holders() {
    check(UNBOUNDED, || {
        let lock = Arc::new(Lock::new(Data::default()));
        // The first use, which must come before the sharing.
        assert_eq!(lock.lock().get(), 0);
        let other = spawn(&lock, |lock| lock.lock().increment());
        lock.lock().increment();
        other.join();
        assert_eq!(lock.lock().get(), 2);
    });
}

#[test]
fn a_parker_misses_no_unpark() {
    check(UNBOUNDED, || {
        let shared = Arc::new((Parker::default(), AtomicBool::new(false)));
        let waker = spawn(&shared, |shared| {
            shared.0.unpark();
            shared.1.store(true, Relaxed);
            shared.0.unpark();
        });
        while !shared.1.load(Relaxed) {
            shared.0.park(None);
        }
        waker.join();
    });
}

fn permits(count: usize) -> Arc<Permits> {
    let permits = Arc::new(Permits::new(count));
    // The first use, which must come before the sharing.
    assert_eq!(permits.available(), count);
    permits
}

fn holding(permits: &Permits, count: usize, f: impl FnOnce()) {
    permits.acquire(count, Awaited::Other);
    f();
    permits.release(count);
}

#[test]
fn one_permit_passes_through_every_waiter() {
    check(2, || {
        let shared = (permits(1), Data::default());
        let lock = |(permits, data): (Arc<Permits>, Data)| holding(&permits, 1, || data.increment());
        let others = [spawn(&shared, lock), spawn(&shared, lock)];
        lock(shared.clone());
        others.into_iter().for_each(|other| other.join());
        assert_eq!(shared.1.get(), 3);
    });
}

#[test]
fn a_writer_excludes_readers_and_leaves_no_reservation() {
    check(2, || {
        let shared = (permits(2), Data::default());
        let read = |(permits, data): (Arc<Permits>, Data)| holding(&permits, 1, || _ = data.get());
        let readers = [spawn(&shared, read), spawn(&shared, read)];
        holding(&shared.0, 2, || shared.1.increment());
        readers.into_iter().for_each(|reader| reader.join());
        assert!(shared.0.try_acquire(2));
    });
}

#[test]
fn a_waiter_that_times_out_passes_its_permit_on() {
    check(2, || {
        let permits = permits(0);
        let hasty = spawn(&permits, |permits| {
            if permits.acquire_within(1, Awaited::Other, Limit::after(TIMEOUT)).is_ok() {
                permits.release(1);
            }
        });
        let releaser = spawn(&permits, |permits| permits.release(1));
        permits.acquire(1, Awaited::Other);
        hasty.join();
        releaser.join();
        assert_eq!(permits.available(), 0);
    });
}

#[test]
fn an_event_is_not_missed_between_the_look_and_the_wait() {
    check(UNBOUNDED, || {
        let shared = Arc::new((Event::new(), AtomicBool::new(false)));
        let notifier = spawn(&shared, |shared| {
            shared.1.store(true, Relaxed);
            shared.0.notify_all();
        });
        shared.0.wait_until(Limit::NONE, || shared.1.load(Relaxed)).unwrap();
        notifier.join();
    });
}

#[test]
fn a_notification_that_races_a_timeout_is_heard_exactly_once() {
    check(UNBOUNDED, || {
        let event = Arc::new(Event::new());
        let (first, second) = (event.listen(), event.listen());
        let notifier = spawn(&event, |event| event.notify_one());
        let first = first.wait(Limit::after(TIMEOUT));
        notifier.join();
        assert_ne!(first.is_ok(), second.wait(Limit::after(TIMEOUT)).is_ok());
    });
}
