//! Workloads on `std::sync`. Tasks and OS threads run the same code.

use std::sync::{Condvar, Mutex, mpsc};
use std::thread;

use crate::job::Job;
use crate::measure::{Report, Stopwatch};

/// What the workloads run on.
pub struct Executor {
    /// Runs so many copies of a closure side by side, each with its index, and waits for them.
    pub together: fn(u64, &(dyn Fn(u64) + Sync)),
    pub yield_now: fn(),
}

pub const OS_THREADS: Executor = Executor {
    together: |count, work| {
        thread::scope(|scope| (0..count).for_each(|index| drop(scope.spawn(move || work(index)))))
    },
    yield_now: thread::yield_now,
};

pub fn run(job: Job, executor: &Executor) -> Option<Report> {
    let watch = Stopwatch::start();
    match job.workload {
        "stdmpsc" | "hookmpsc" => ping_pong(job, executor),
        "stdmutex" => mutex(job, executor, || ()),
        "stdheld" | "hookheld" => mutex(job, executor, executor.yield_now),
        "hookcondvar" => take_turns(job, executor),
        "hooknotify" => notify_nobody(job, executor),
        _ => return None,
    }
    Some(watch.report(job.count))
}

/// Whether this program's calls of `syscall`, and so std's waits, go anywhere but to libc's.
pub fn is_hooked() -> bool {
    // SAFETY: the name ends in a zero byte.
    let libcs = unsafe { libc::dlsym(libc::RTLD_NEXT, c"syscall".as_ptr()) };
    libc::syscall as *mut libc::c_void != libcs
}

fn ping_pong(job: Job, executor: &Executor) {
    let ((ping, pings), (pong, pongs)) = (mpsc::channel(), mpsc::channel());
    let ends = Mutex::new(vec![(ping, pongs), (pong, pings)]);
    (executor.together)(2, &|side| {
        let (sender, receiver) = ends.lock().unwrap().pop().unwrap();
        for ball in 0..job.count {
            if side == 0 {
                sender.send(ball).unwrap();
                assert_eq!(receiver.recv().unwrap(), ball);
            } else {
                sender.send(receiver.recv().unwrap()).unwrap();
            }
        }
    });
}

fn mutex(job: Job, executor: &Executor, while_held: impl Fn() + Sync) {
    let counter = Mutex::new(0);
    (executor.together)(job.tasks, &|_| {
        for _ in 0..job.share() {
            let mut count = counter.lock().unwrap();
            while_held();
            *count += 1;
        }
    });
    assert_eq!(counter.into_inner().unwrap(), job.count);
}

fn take_turns(job: Job, executor: &Executor) {
    let (turn, changed) = (Mutex::new(0), Condvar::new());
    (executor.together)(job.tasks, &|index| {
        for _ in 0..job.share() {
            *changed.wait_while(turn.lock().unwrap(), |turn| *turn % job.tasks != index).unwrap() += 1;
            changed.notify_all();
        }
    });
    assert_eq!(turn.into_inner().unwrap(), job.count);
}

/// The cheapest call that goes through the hook, and so the one of which it is the largest part.
fn notify_nobody(job: Job, executor: &Executor) {
    let condvar = Condvar::new();
    // On a thread, since the kernel's futex table differs in a process that has never had one.
    (executor.together)(1, &|_| (0..job.count).for_each(|_| condvar.notify_one()));
}
