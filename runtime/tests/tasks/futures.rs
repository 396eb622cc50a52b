//! Waiting for futures, and awaiting tasks.

use crate::support;

use greenroom::{Cancelled, channel, wait, wait_cancellable, with_timeout};
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use support::mix::Mix;
use support::parking::{fail, spawn_parked};
use support::{Drops, bounded, in_task, millis};

/// Pending once, after it has handed its waker to `lend`.
async fn lend_waker(lend: impl FnOnce(Waker)) {
    let mut lend = Some(lend);
    poll_fn(|context| {
        lend.take().map(|lend| lend(context.waker().clone())).map_or(Poll::Ready(()), |()| Poll::Pending)
    })
    .await;
}

#[test]
fn a_pending_future_parks_its_task_until_a_foreign_thread_wakes_it() {
    in_task(1, || {
        let (sender, wakers) = channel::unbounded();
        let mut task = spawn_parked(move || wait(lend_waker(|waker| sender.send(waker).unwrap())));
        assert!(!task.wait_timeout(millis(2)));
        let waker = std::thread::spawn(move || wakers.recv().inspect(Waker::wake_by_ref).unwrap());
        task.join().unwrap();
        // A waker may outlive its task.
        waker.join().unwrap().wake();
    });
}

#[test]
fn a_wake_is_not_lost_to_a_wait_inside_poll() {
    bounded(|| {
        Mix::new().run(Mix::PLACES, |_| {
            wait(lend_waker(|waker| {
                waker.wake();
                wait(greenroom::spawn(|| greenroom::sleep(millis(1)))).unwrap();
            }));
        });
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_future_that_always_wakes_itself_lets_others_run() {
    in_task(1, || {
        let other = greenroom::spawn(|| ());
        wait(async {
            for _ in 0..1000 {
                lend_waker(Waker::wake).await;
            }
        });
        assert!(other.is_finished());
    });
}

#[test]
fn awaiting_a_task_gives_its_result_or_its_panic_in_every_place() {
    bounded(|| {
        Mix::new().run(Mix::PLACES, |_| {
            wait(async {
                for n in 0..200 {
                    assert_eq!(greenroom::spawn(move || n).await.unwrap(), n);
                }
                let payload = greenroom::spawn(|| fail("on purpose")).await.unwrap_err();
                assert_eq!(payload.downcast_ref(), Some(&"on purpose"));
            });
        });
    });
}

#[test]
fn a_handle_wakes_whoever_polled_it_last() {
    in_task(1, || {
        let mut task = spawn_parked(greenroom::task::park);
        assert!(Pin::new(&mut task).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        let parked = task.task().clone();
        let awaiting = spawn_parked(|| wait(task).is_ok());
        parked.unpark();
        assert!(awaiting.join().unwrap());
    });
}

#[test]
fn a_deadline_drops_the_future() {
    in_task(1, || {
        let drops = Drops::default();
        let guard = drops.guard();
        let future = async move {
            let _guard = guard;
            pending::<()>().await;
        };
        let task = with_timeout(millis(2), || wait_cancellable(future));
        assert_eq!((task, drops.count()), (Err(Cancelled::Deadline), 1));
    });
}
