//! Waiting for async code from a task.

use crate::Cancelled;
use crate::record::Awaited;
use crate::wait::{self, Limit, Stop, Waiter};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::task::{Context, Poll, Wake, Waker};

/// Parks the task until `future` is ready, and polls it on the task's own stack.
///
/// A future that needs another runtime's reactor, such as a Tokio socket, needs that runtime to be
/// running. In the other direction, async code can `.await` a [`JoinHandle`](crate::JoinHandle).
///
/// ```
/// let doubled = greenroom::wait(async { 2 * greenroom::spawn(|| 21).await.unwrap() });
/// assert_eq!(doubled, 42);
/// ```
pub fn wait<F: IntoFuture>(future: F) -> F::Output {
    wait_within(future, Limit::NONE).unwrap_or_else(|_| unreachable!("the wait had no limit"))
}

/// As [`wait`], but drops the future if the task is cancelled or its deadline passes.
pub fn wait_cancellable<F: IntoFuture>(future: F) -> Result<F::Output, Cancelled> {
    wait_within(future, Limit::CANCEL).map_err(Stop::into_cancelled)
}

/// A flag of its own, because a wait inside `poll` may use up the task's wake.
struct Notice {
    woken: AtomicBool,
    task: Waker,
}

impl Wake for Notice {
    fn wake(self: Arc<Self>) {
        if !self.woken.swap(true, AcqRel) {
            self.task.wake_by_ref();
        }
    }
}

fn wait_within<F: IntoFuture>(future: F, limit: Limit) -> Result<F::Output, Stop> {
    let (mut future, waiter) = (pin!(future.into_future()), Waiter::current());
    let notice = Arc::new(Notice { woken: AtomicBool::new(false), task: waiter.waker() });
    let waker = Waker::from(Arc::clone(&notice));
    loop {
        limit.check_cancelled()?;
        wait::spend_budget();
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Ok(output);
        }
        waiter.until(limit.on(Awaited::Future.with(0)), || notice.woken.swap(false, AcqRel).then_some(()))?;
    }
}
