//! The permits that processors keep, against callers that queue for them. There is one permit.

use super::config;
use crate::executor::base::{CallKind::Blocking, Shared};
use crate::models::{Data, UNBOUNDED, check, spawn};
use crate::wait::{Limit, Waiter};
use std::sync::Arc;
use std::task::Waker;

/// With a call under way on processor 0.
fn in_use() -> Arc<Shared> {
    let shared = Arc::new(Shared::new(config(2)));
    assert!(shared.admission.try_acquire(Blocking, 0));
    shared
}

/// Queues for the permit, and gives it to processor 1 after `call`.
fn queue_and_call(shared: &Shared, call: impl FnOnce()) {
    let waiter = Waiter::current();
    let ticket = shared.admission.enqueue(Blocking, waiter.waker());
    waiter.until(Limit::NONE, || ticket.is_granted().then_some(())).unwrap();
    std::mem::forget(ticket);
    call();
    shared.admission.release(Blocking, 1);
}

fn assert_one_permit(shared: &Shared) {
    shared.admission.collect_all();
    assert_eq!([(); 2].map(|()| shared.admission.try_acquire(Blocking, 0)), [true, false]);
}

#[test]
fn a_queued_caller_gets_the_permit_that_a_processor_would_keep() {
    check(UNBOUNDED, || {
        let shared = in_use();
        let queued = spawn(&shared, |shared| queue_and_call(&shared, || ()));
        shared.admission.release(Blocking, 0);
        queued.join();
        assert_one_permit(&shared);
    });
}

#[test]
fn a_caller_behind_one_that_gives_up_gets_the_permit() {
    check(3, || {
        let shared = in_use();
        let quitter =
            spawn(&shared, |shared| drop(shared.admission.enqueue(Blocking, Waker::noop().clone())));
        let queued = spawn(&shared, |shared| queue_and_call(&shared, || ()));
        shared.admission.release(Blocking, 0);
        quitter.join();
        queued.join();
        assert_one_permit(&shared);
    });
}

#[test]
fn a_kept_permit_is_used_again_or_collected_but_not_both() {
    check(UNBOUNDED, || {
        let (shared, calls) = (in_use(), Data::default());
        shared.admission.release(Blocking, 0);
        let counted = calls.clone();
        let queued = spawn(&shared, move |shared| queue_and_call(&shared, || counted.increment()));
        if shared.admission.try_acquire(Blocking, 0) {
            calls.increment();
            shared.admission.release(Blocking, 0);
        }
        queued.join();
        assert_one_permit(&shared);
    });
}
