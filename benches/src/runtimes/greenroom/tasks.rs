//! Workloads that need only spawning, sleeping and hand-off.

use std::ops::Range;
use std::os::unix::process::parent_id;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use greenroom::Runtime;
use greenroom::task::JoinHandle;
use greenroom_benches::compute::burn;

use super::{join, start, sum};
use crate::job::Job;
use crate::measure::{Lateness, Report, Stopwatch, Wave};
use crate::runtimes::work::{self, Hogs, sum_below};

pub fn run(runtime: &Runtime, job: Job) -> Option<Report> {
    let workload = match job.workload {
        "spawn" => spawn,
        "skynet" => skynet,
        "yield" => yields,
        "sleep" => sleep,
        "hog" => hog,
        "syscall" => syscall,
        "nanosleep" => nanosleep,
        "unannounced" => unannounced,
        "park" => park,
        "cpubound" => cpu_bound,
        "plainthread" => return Some(plain_thread(runtime, job)),
        _ => return None,
    };
    Some(runtime.block_on(|| workload(job)))
}

fn spawn(job: Job) -> Report {
    let watch = Stopwatch::start();
    for _ in 0..job.share() {
        assert_eq!(sum(start(job.tasks, |index| index)), sum_below(job.tasks));
    }
    watch.report(job.count)
}

fn skynet(job: Job) -> Report {
    fn node(leaves: Range<u64>) -> u64 {
        if leaves.end - leaves.start == 1 {
            return leaves.start;
        }
        let children = work::split(leaves).map(|part| greenroom::spawn(|| node(part)));
        sum(children.collect())
    }
    let watch = Stopwatch::start();
    assert_eq!(node(0..job.count), sum_below(job.count));
    watch.report(job.count)
}

fn yields(job: Job) -> Report {
    let watch = Stopwatch::start();
    let tasks = start(job.tasks, move |index| {
        (0..job.share()).for_each(|_| greenroom::yield_now());
        index
    });
    assert_eq!(sum(tasks), sum_below(job.tasks));
    watch.report(job.count)
}

fn sleep(job: Job) -> Report {
    let watch = Stopwatch::start();
    let lateness = Lateness::of(greenroom::sleep, job.pause, |done| done < job.count);
    lateness.report(watch.per(job.count))
}

fn hog(job: Job) -> Report {
    let (watch, hogs) = (Stopwatch::start(), Hogs::new(job));
    let spinners = start(hogs.tasks, move |_| hogs.spin());
    let lateness = Lateness::of(greenroom::sleep, job.pause, |_| hogs.are_spinning());
    join(spinners);
    lateness.report(watch.per(1))
}

fn syscall(job: Job) -> Report {
    let parent = parent_id();
    let watch = Stopwatch::start();
    for _ in 0..job.count {
        assert_eq!(greenroom::blocking(parent_id), parent);
    }
    watch.report(job.count)
}

fn nanosleep(job: Job) -> Report {
    let watch = Stopwatch::start();
    join(start(job.count, move |_| greenroom::blocking(|| thread::sleep(job.pause))));
    watch.report_excess(job.pause)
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
    let wave = Wave::start(count);
    let sleepers = start(count, move |_| wave.sleep_in(greenroom::sleep, pause));
    wave.release_when_complete(greenroom::sleep);
    (wave, sleepers)
}

fn cpu_bound(job: Job) -> Report {
    let expected = burn(job.count);
    let running = Arc::new(AtomicU64::new(job.tasks));
    let shared = running.clone();
    let watch = Stopwatch::start();
    let burners = start(job.tasks, move |_| {
        let result = burn(job.count);
        shared.fetch_sub(1, Relaxed);
        assert_eq!(result, expected);
    });
    let lateness = Lateness::of(greenroom::sleep, job.pause, |_| running.load(Relaxed) > 0);
    join(burners);
    lateness.report(watch.per(1))
}

fn plain_thread(runtime: &Runtime, job: Job) -> Report {
    let watch = Stopwatch::start();
    for index in 0..job.count {
        assert_eq!(runtime.spawn(move || index).join().unwrap(), index);
    }
    watch.report(job.count)
}
