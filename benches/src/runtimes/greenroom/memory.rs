//! What a parked task costs, when it is new and when it has done some work.

use std::hint::black_box;
use std::io;

use greenroom::runtime::Builder;
use greenroom::sync::Barrier;

use crate::job::Job;
use crate::measure::{Figure, Report, process, report};

const DEPTH: usize = 64 << 10;

/// Each task does these in turn, and parks after each.
const STEPS: [(&str, fn()); 3] =
    [("new", || ()), ("after freeing", allocate_and_free), ("after a deep call", go_deep)];

/// `capacity` is the stack size, or zero for the default, and `pause` is the keep-alive.
pub fn run(builder: Builder, job: Job) -> io::Result<Report> {
    let builder = if job.capacity == 0 { builder } else { builder.stack_size(job.capacity) };
    Ok(builder.thread_keep_alive(job.pause).build()?.block_on(|| measure(job)))
}

fn measure(job: Job) -> Report {
    let memory = || process::memory(std::process::id());
    let (before, barrier) = (memory(), Barrier::new(job.count as usize + 1));
    let take_steps = || {
        for (_, step) in STEPS {
            step();
            barrier.wait();
            barrier.wait();
        }
    };
    greenroom::scope(|scope| {
        (0..job.count).for_each(|_| drop(scope.spawn(take_steps)));
        report(STEPS.map(|(name, _)| {
            barrier.wait();
            // Pages that a call left behind go back within two keep-alives.
            greenroom::sleep(3 * job.pause);
            let each = (memory() - before) / job.count as f64;
            barrier.wait();
            (name, Figure::plain(each))
        }))
    })
}

/// Blocks of many sizes, as from parsing a document, which fill an allocator's cache for each thread.
#[inline(never)]
fn allocate_and_free() {
    black_box((0..200).map(|index| vec![1_u8; 1 + index * 37 % 1000]).collect::<Vec<_>>());
}

#[inline(never)]
fn go_deep() {
    black_box(&mut [1_u8; DEPTH]);
}
