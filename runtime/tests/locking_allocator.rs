//! A global allocator with a std `Mutex` in it, which the runtime calls from inside its own locks.

mod support;

use greenroom::{channel, with_timeout};
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::thread;
use support::crowd::*;
use support::{bounded, millis, runtime};

/// Counts its calls, slowly enough to be contended.
struct Locking(Mutex<u64>);

impl Locking {
    fn count(&self) {
        let mut calls = self.0.lock().unwrap();
        *calls += 1;
        if calls.is_multiple_of(16) {
            thread::yield_now();
        }
    }
}

// SAFETY: every call is forwarded unchanged.
unsafe impl GlobalAlloc for Locking {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count();
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.count();
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Locking = Locking(Mutex::new(0));

#[test]
fn tasks_that_park_in_the_allocator_lose_no_wake_up() {
    bounded(|| {
        let runtime = runtime(4);
        let sums = spawn_many(&runtime, 40, |_| {
            let (sender, receiver) = channel::bounded(1);
            greenroom::scope(|scope| {
                for number in 0..100 {
                    let sender = sender.clone();
                    scope.spawn(move || {
                        with_timeout(millis(600_000), || {
                            greenroom::task::sleep_cancellable(millis(number % 3))
                        })
                        .unwrap();
                        sender.send(Box::new(number)).unwrap();
                    });
                }
                receiver.iter().take(100).map(|number| *number).sum::<u64>()
            })
        });
        assert_eq!(join_all(sums), [4950; 40]);
    });
}
