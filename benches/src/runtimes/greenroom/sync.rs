//! Workloads that need channels, locks, scopes and timeouts.

use std::array;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use greenroom::Runtime;
use greenroom::channel::{self, Receiver, Sender};
use greenroom::sync::{Mutex, RwLock, Semaphore};
use greenroom_benches::std_sync::{self, Executor};

use super::{join, start, sum};
use crate::job::Job;
use crate::measure::{Report, Stopwatch};
use crate::runtimes::work::sum_below;

const TASKS: Executor = Executor {
    together: |count, work| {
        greenroom::scope(|scope| (0..count).for_each(|index| drop(scope.spawn(move || work(index)))))
    },
    yield_now: greenroom::yield_now,
};

pub fn run(runtime: &Runtime, job: Job) -> Option<Report> {
    let workload = match job.workload {
        "pingpong" | "rendezvous" => ping_pong,
        "timeout" => timeout,
        "mpmc" => mpmc,
        "select" => select,
        "unbounded" => unbounded,
        "mutex" => mutex,
        "rwlock" => rw_lock,
        "semaphore" => semaphore,
        "scope" => scope,
        "stdmpsc" | "stdmutex" | "stdheld" => return runtime.block_on(|| std_sync::run(job, &TASKS)),
        _ => return None,
    };
    Some(runtime.block_on(|| workload(job)))
}

fn ping_pong(job: Job) -> Report {
    rally(job, |pongs| pongs.recv().unwrap())
}

/// The reply is seldom there yet, so the timer is really set, and then cancelled.
fn timeout(job: Job) -> Report {
    rally(job, |pongs| greenroom::with_timeout(job.pause, || pongs.recv_cancellable().unwrap()))
}

fn rally(job: Job, receive: impl Fn(&Receiver<u64>) -> u64) -> Report {
    let (ping, pings) = channel::bounded(job.capacity);
    let (pong, pongs) = channel::bounded(job.capacity);
    let watch = Stopwatch::start();
    greenroom::spawn(move || pings.iter().for_each(|ball| pong.send(ball).unwrap()));
    for ball in 0..job.count {
        ping.send(ball).unwrap();
        assert_eq!(receive(&pongs), ball);
    }
    watch.report(job.count)
}

fn send_share(sender: &Sender<u64>, job: Job) {
    (0..job.share()).for_each(|message| sender.send(message).unwrap());
}

fn mpmc(job: Job) -> Report {
    let (sender, receiver) = channel::bounded(job.capacity);
    let watch = Stopwatch::start();
    let senders = start(job.tasks, move |_| send_share(&sender, job));
    let receivers = start(job.tasks, move |_| receiver.iter().take(job.share() as usize).sum());
    join(senders);
    assert_eq!(sum(receivers), job.tasks * sum_below(job.share()));
    watch.report(job.count)
}

fn select(job: Job) -> Report {
    // The senders outlive their tasks, because a disconnected channel is always ready.
    let channels: [_; 4] = array::from_fn(|_| channel::bounded(job.capacity));
    let [a, b, c, d] = channels.each_ref().map(|(_, receiver)| receiver);
    let senders = channels.each_ref().map(|(sender, _)| sender.clone());
    let watch = Stopwatch::start();
    let senders = start(job.tasks, move |index| send_share(&senders[index as usize], job));
    let mut total = 0;
    for _ in 0..job.count {
        total += channel::select! {
            recv(a) -> message => message.unwrap(),
            recv(b) -> message => message.unwrap(),
            recv(c) -> message => message.unwrap(),
            recv(d) -> message => message.unwrap(),
        };
    }
    join(senders);
    assert_eq!(total, job.tasks * sum_below(job.share()));
    watch.report(job.count)
}

fn unbounded(job: Job) -> Report {
    let (sender, receiver) = channel::unbounded();
    let watch = Stopwatch::start();
    let senders = start(job.tasks, move |_| send_share(&sender, job));
    let total: u64 = receiver.iter().sum();
    join(senders);
    assert_eq!(total, job.tasks * sum_below(job.share()));
    watch.report(job.count)
}

fn mutex(job: Job) -> Report {
    let counter = Arc::new(Mutex::new(0));
    let shared = counter.clone();
    let watch = Stopwatch::start();
    join(start(job.tasks, move |_| {
        for _ in 0..job.share() {
            *shared.lock().unwrap() += 1;
        }
    }));
    assert_eq!(*counter.lock().unwrap(), job.count);
    watch.report(job.count)
}

fn rw_lock(job: Job) -> Report {
    let counter = Arc::new(RwLock::new(0));
    let shared = counter.clone();
    let watch = Stopwatch::start();
    join(start(job.tasks, move |_| {
        for turn in 0..job.share() {
            if turn % 10 == 0 {
                *shared.write().unwrap() += 1;
            } else {
                assert!(*shared.read().unwrap() > turn / 10);
            }
        }
    }));
    assert_eq!(*counter.read().unwrap(), job.tasks * job.share().div_ceil(10));
    watch.report(job.count)
}

fn semaphore(job: Job) -> Report {
    let shared = Arc::new((Semaphore::new(job.capacity), AtomicUsize::new(0)));
    let watch = Stopwatch::start();
    join(start(job.tasks, move |_| {
        let (semaphore, holders) = &*shared;
        for _ in 0..job.share() {
            let _permit = semaphore.acquire();
            assert!(holders.fetch_add(1, Relaxed) < job.capacity);
            // Without this, a few processors would never use up the permits.
            greenroom::yield_now();
            holders.fetch_sub(1, Relaxed);
        }
    }));
    watch.report(job.count)
}

fn scope(job: Job) -> Report {
    let mut slots = vec![0; job.tasks as usize];
    let watch = Stopwatch::start();
    for _ in 0..job.share() {
        greenroom::scope(|scope| {
            for slot in &mut slots {
                scope.spawn(move || *slot += 1);
            }
        });
    }
    assert_eq!(slots.iter().sum::<u64>(), job.count);
    watch.report(job.count)
}
