//! Finding tasks that wait for each other in a cycle.
//!
//! Each such wait needs every holder of one address to move on, so any cycle is a deadlock. Waits
//! that a deadline or a cancellation can end are left out, as are channels, which anyone may serve.

use crate::executor::Fiber;
use crate::record::{Awaited, Parking, TaskRecord};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A task that was seen parked on a lock or a join.
pub(super) struct Dependent {
    pub fiber: Arc<Fiber>,
    parking: Parking,
    /// Its own task's address included, with whether each is shared.
    held: Vec<(usize, bool)>,
}

impl Dependent {
    pub(super) fn of(fiber: &Arc<Fiber>) -> Option<Self> {
        let parking = fiber.is_parked().then(|| fiber.status.parking())?;
        let awaited = parking.cause.awaited;
        (awaited == Awaited::WriteLock || parking.indefinite && awaited.depends_on_tasks()).then_some(())?;
        // Most of a lock's line holds nothing that another task could wait for.
        let matters = |task: &Arc<TaskRecord>| {
            task.is_watched() || awaited == Awaited::WriteLock || fiber.status.held().next().is_some()
        };
        let own = (Arc::as_ptr(&fiber.task().filter(matters)?).addr(), false);
        Some(Self { fiber: Arc::clone(fiber), parking, held: fiber.status.held().chain([own]).collect() })
    }

    /// The lock that it waits to write, if it may give up. Readers behind it would then go on.
    pub(super) fn passing_writer_of(&self) -> Option<usize> {
        (!self.parking.indefinite).then_some(self.parking.cause.detail)
    }

    pub(super) fn reader_of(&self) -> Option<usize> {
        (self.parking.cause.awaited == Awaited::ReadLock).then_some(self.parking.cause.detail)
    }

    pub(super) fn parked_since(&self) -> u64 {
        self.parking.since
    }

    /// If that holds for all of a cycle, then all were parked at one moment, as they were seen.
    pub(super) fn is_unchanged(&self) -> bool {
        Self::of(&self.fiber).is_some_and(|now| now.parking == self.parking && now.held == self.held)
    }
}

/// Returns cycles of indices, no two of which share a task.
pub(super) fn find_cycles(tasks: &[Dependent]) -> Vec<Vec<usize>> {
    let mut holders: HashMap<usize, Vec<usize>> = HashMap::new();
    let mut exclusive = HashSet::new();
    for (index, task) in tasks.iter().enumerate() {
        for &(address, shared) in &task.held {
            holders.entry(address).or_default().push(index);
            exclusive.extend((!shared).then_some(address));
        }
        let writes = task.parking.indefinite && task.parking.cause.awaited == Awaited::WriteLock;
        exclusive.extend(writes.then_some(task.parking.cause.detail));
    }
    // A reader is held up by other readers only through a writer that waits for them.
    let awaited_by = |task: &Dependent| {
        let cause = task.parking.cause;
        (task.parking.indefinite && task.reader_of().is_none_or(|lock| exclusive.contains(&lock)))
            .then_some(cause.detail)
    };

    // Depth first. A holder that has been tried is taken off its list, so the time is linear.
    let (mut cycles, mut visited) = (Vec::new(), vec![false; tasks.len()]);
    let mut depth_on_path = vec![None; tasks.len()];
    for start in 0..tasks.len() {
        let mut path = Vec::new();
        let mut next = Some(start);
        loop {
            if let Some(depth) = next.and_then(|task| depth_on_path[task]) {
                let cycle: Vec<usize> = path.split_off(depth);
                cycle.iter().for_each(|&task| depth_on_path[task] = None);
                cycles.push(cycle);
            } else if let Some(task) = next.filter(|&task| !visited[task]) {
                (visited[task], depth_on_path[task]) = (true, Some(path.len()));
                path.push(task);
            }
            let Some(&current) = path.last() else { break };
            let untried = awaited_by(&tasks[current]).and_then(|address| holders.get_mut(&address));
            next = untried.and_then(|untried| {
                while untried.last().is_some_and(|&task| visited[task] && depth_on_path[task].is_none()) {
                    untried.pop();
                }
                untried.last().copied()
            });
            if next.is_none() {
                depth_on_path[current] = None;
                path.pop();
            }
        }
    }
    cycles
}
