//! The parts of the workloads that need no runtime. `go/work.go` is its twin.

use std::fs;
use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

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

/// Xorshift: each step needs the one before, so neither compiler can shorten it.
pub fn burn(steps: u64) -> u64 {
    (0..steps).fold(black_box(1), |mut state, _| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^ state << 17
    })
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
            black_box(burn(1_000));
        }
    }
}

/// A file that is in the page cache, and what it holds.
pub fn cached_file(length: usize) -> (NamedTempFile, Vec<u8>) {
    let (file, contents) = (NamedTempFile::new().unwrap(), vec![1; length]);
    fs::write(&file, &contents).unwrap();
    (file, contents)
}
