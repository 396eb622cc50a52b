//! The parts of the workloads that need no runtime. `go/work.go` is its twin.

use std::fs;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use greenroom_benches::compute::burn;
use tempfile::NamedTempFile;

use crate::job::Job;

/// The sum of `0..count`, which is what most workloads check their result against.
pub fn sum_below(count: u64) -> u64 {
    count * (count - 1) / 2
}

/// Cuts a node of the spawn tree into its children, of which there are at most ten.
pub fn split(leaves: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = leaves.end;
    let step = (end - leaves.start).div_ceil(10);
    let starts = leaves.step_by(step as usize);
    starts.map(move |start| start..end.min(start + step))
}

/// What each stage of the pipeline does to an item.
pub fn stage(item: u64, job: Job) -> u64 {
    item + u64::from(burn(job.steps) as u8)
}

/// The sum of the items, once each has passed every stage.
pub fn pipeline_sum(job: Job) -> u64 {
    sum_below(job.count) + job.count * job.tasks * stage(0, job)
}

/// What the nodes of the binary tree share. A scheduler that runs them breadth first would fill the
/// machine's memory, so a node that finds too many others waiting for their children is a leaf.
pub struct Tree {
    pub depth: u32,
    steps: u64,
    max_parents: usize,
    parents: AtomicUsize,
}

impl Tree {
    /// `parent_bytes` is roughly what each waiting parent adds, with a queued child. Leaks the tree.
    pub fn new(job: Job, parent_bytes: usize) -> &'static Self {
        let (depth, max_parents) = (job.count.ilog2(), job.capacity / parent_bytes);
        Box::leak(Box::new(Self { depth, steps: job.steps, max_parents, parents: AtomicUsize::new(0) }))
    }

    /// Whether a node at this height is to have children. If so, it calls [`Tree::join`] after them.
    pub fn try_fork(&self, height: u32) -> bool {
        let forks = height > 0 && self.parents.load(Relaxed) < self.max_parents;
        if forks {
            self.parents.fetch_add(1, Relaxed);
        }
        forks
    }

    pub fn join(&self) {
        self.parents.fetch_sub(1, Relaxed);
    }

    pub fn leaf(&self) {
        burn(self.steps);
    }
}

/// The spinners of `hog`. They stop by the clock, so that a starved sleeper still wakes.
#[derive(Clone, Copy)]
pub struct Hogs {
    pub tasks: u64,
    end: Instant,
}

impl Hogs {
    pub fn new(job: Job) -> Self {
        Self { tasks: job.tasks * job.processors as u64, end: Instant::now() + job.pause * job.count as u32 }
    }

    pub fn are_spinning(self) -> bool {
        Instant::now() < self.end
    }

    pub fn spin(self) {
        while self.are_spinning() {
            burn(1_000);
        }
    }
}

/// A file that is in the page cache, and what it holds.
pub fn cached_file(length: usize) -> (NamedTempFile, Vec<u8>) {
    let (file, contents) = (NamedTempFile::new().unwrap(), vec![1; length]);
    fs::write(&file, &contents).unwrap();
    (file, contents)
}
