//! Something that happens again and again, and can be waited for.

use super::queue::{Key, WaitQueue, unlock_and_wake};
use super::{Limit, Stop, Waiter};
use crate::sys::Lock;
use std::iter;

pub(crate) struct Event(Lock<WaitQueue>);

/// Hears the notifications that come after it was made. One that it heard but was never asked about
/// goes to the next listener.
pub(crate) struct Listener<'a> {
    event: &'a Event,
    waiter: Waiter,
    /// `None` once it has been asked.
    key: Option<Key>,
}

impl Event {
    pub(crate) const fn new() -> Self {
        Self(Lock::new(WaitQueue::new()))
    }

    pub(crate) fn listen(&self) -> Listener<'_> {
        let waiter = Waiter::current();
        let key = Some(self.0.lock().push(waiter.waker(), ()));
        Listener { event: self, waiter, key }
    }

    fn withdraw(&self, key: Key) {
        let mut queue = self.0.lock();
        let next = if queue.is_in_line(key) { None } else { queue.pop() };
        queue.remove(key);
        unlock_and_wake(queue, next);
    }

    pub(crate) fn notify_one(&self) {
        let mut queue = self.0.lock();
        let waker = queue.pop();
        unlock_and_wake(queue, waker);
    }

    pub(crate) fn notify_all(&self) {
        let mut queue = self.0.lock();
        let first = queue.pop();
        let rest: Vec<_> = iter::from_fn(|| queue.pop()).collect();
        unlock_and_wake(queue, first.into_iter().chain(rest));
    }

    /// Parks until `condition` holds. Whoever makes it hold must notify afterwards.
    pub(crate) fn wait_until(&self, limit: Limit, mut condition: impl FnMut() -> bool) -> Result<(), Stop> {
        while !condition() {
            let listener = self.listen();
            if !condition() {
                listener.wait(limit)?;
            }
        }
        Ok(())
    }
}

impl Listener<'_> {
    pub(crate) fn wait(mut self, limit: Limit) -> Result<(), Stop> {
        let key = self.key.take().expect("asked only once");
        loop {
            let parked = self.waiter.in_line(|| self.event.withdraw(key), || self.waiter.park(limit));
            let mut queue = self.event.0.lock();
            let notified = !queue.is_in_line(key);
            if notified || parked.is_err() {
                queue.remove(key);
                return if notified { Ok(()) } else { parked };
            }
        }
    }
}

impl Drop for Listener<'_> {
    fn drop(&mut self) {
        self.key.into_iter().for_each(|key| self.event.withdraw(key));
    }
}
