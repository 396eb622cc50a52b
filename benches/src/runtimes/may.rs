//! The workloads on may. It has no bounded channel and no hand-off for blocking calls, and it
//! runs out of mappings for the stacks of `skynet`.

use std::sync::Arc;
use std::{io, thread};

use may::coroutine::{self, Builder, JoinHandle};
use may::go;
use may::net::TcpListener;
use may::sync::{Mutex, spsc};

use super::http;
use super::work::{Hogs, sum_below};
use crate::job::Job;
use crate::measure::{Lateness, Report, Stopwatch, Wave};

/// Each stack takes two mappings, and Linux usually allows 65,530.
const MAX_SLEEPERS: u64 = 30_000;

/// In words. The default is too small for a panic's backtrace.
const ROOT_STACK: usize = 32 * 1024;

pub fn run(job: Job) -> io::Result<Option<Report>> {
    let workload = match job.workload {
        "spawn" => {
            // A whole batch must fit the pool, or each one maps stacks anew.
            may::config().set_pool_capacity(2 * job.tasks as usize);
            spawn
        }
        "pingpong" => ping_pong,
        "mutex" => mutex,
        "yield" => yields,
        "sleep" => sleep,
        "hog" => hog,
        "unannounced" => unannounced,
        "park" => park,
        "http" | "conns" => serve,
        _ => return Ok(None),
    };
    may::config().set_workers(job.processors);
    let root = go!(Builder::new().stack_size(ROOT_STACK), move || workload(job))?;
    Ok(Some(root.join().unwrap()))
}

fn start<T: Send + 'static>(
    tasks: u64,
    work: impl FnOnce(u64) -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let spawn = |index| {
        let work = work.clone();
        go!(move || work(index))
    };
    (0..tasks).map(spawn).collect()
}

fn join<T>(handles: Vec<JoinHandle<T>>) {
    for handle in handles {
        handle.join().unwrap();
    }
}

fn sum(handles: Vec<JoinHandle<u64>>) -> u64 {
    handles.into_iter().map(|handle| handle.join().unwrap()).sum()
}

fn spawn(job: Job) -> Report {
    let watch = Stopwatch::start();
    for _ in 0..job.share() {
        assert_eq!(sum(start(job.tasks, |index| index)), sum_below(job.tasks));
    }
    watch.report(job.count)
}

/// The channels are unbounded, but neither ever holds more than one ball.
fn ping_pong(job: Job) -> Report {
    let (ping, pings) = spsc::channel();
    let (pong, pongs) = spsc::channel();
    let watch = Stopwatch::start();
    go!(move || pings.iter().for_each(|ball| pong.send(ball).unwrap()));
    for ball in 0..job.count {
        ping.send(ball).unwrap();
        assert_eq!(pongs.recv(), Ok(ball));
    }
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

fn yields(job: Job) -> Report {
    let watch = Stopwatch::start();
    let tasks = start(job.tasks, move |index| {
        (0..job.share()).for_each(|_| coroutine::yield_now());
        index
    });
    assert_eq!(sum(tasks), sum_below(job.tasks));
    watch.report(job.count)
}

fn sleep(job: Job) -> Report {
    let watch = Stopwatch::start();
    let lateness = Lateness::of(coroutine::sleep, job.pause, |done| done < job.count);
    lateness.report(watch.per(job.count))
}

fn hog(job: Job) -> Report {
    let (watch, hogs) = (Stopwatch::start(), Hogs::new(job));
    let spinners = start(hogs.tasks, move |_| hogs.spin());
    let lateness = Lateness::of(coroutine::sleep, job.pause, |_| hogs.are_spinning());
    join(spinners);
    lateness.report(watch.per(1))
}

fn unannounced(job: Job) -> Report {
    let watch = Stopwatch::start();
    join(start(job.count, move |_| thread::sleep(job.pause)));
    watch.report_excess(job.pause)
}

fn park(job: Job) -> Report {
    let (first, sleepers) = wave(job);
    join(sleepers);
    Wave::report(first, wave(job).0)
}

fn wave(Job { count, pause, .. }: Job) -> (&'static Wave, Vec<JoinHandle<()>>) {
    let count = count.min(MAX_SLEEPERS);
    let wave = Wave::start(count);
    let sleepers = start(count, move |_| wave.sleep_in(coroutine::sleep, pause));
    wave.release_when_complete(coroutine::sleep);
    (wave, sleepers)
}

fn serve(_: Job) -> Report {
    let listener = TcpListener::bind(http::loopback(0)).unwrap();
    http::announce(listener.local_addr().unwrap());
    loop {
        let (stream, _) = listener.accept().unwrap();
        stream.set_nodelay(true).unwrap();
        go!(move || http::converse(stream));
    }
}
