//! The workloads on greenroom, in modules by the part of it that they need.

mod fairness;
mod memory;
mod os;
mod sync;
mod tasks;
mod tcp;

use std::io;

use greenroom::Runtime;
use greenroom::task::JoinHandle;

use crate::job::Job;
use crate::measure::Report;

pub fn run(job: Job) -> io::Result<Option<Report>> {
    let builder = Runtime::builder().processors(job.processors);
    if let "defaultstack" | "smallstack" = job.workload {
        return memory::run(builder, job).map(Some);
    }
    let runtime = builder.build()?;
    // Leaked, so that its threads can be watched after the sample.
    let runtime = Box::leak(Box::new(runtime));
    Ok([fairness::run, os::run, sync::run, tasks::run, tcp::run].iter().find_map(|run| run(runtime, job)))
}

fn start<T: Send + 'static>(
    tasks: u64,
    work: impl FnOnce(u64) -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let spawn = |index| {
        let work = work.clone();
        greenroom::spawn(move || work(index))
    };
    (0..tasks).map(spawn).collect()
}

fn join(handles: Vec<JoinHandle<()>>) {
    for handle in handles {
        handle.join().unwrap();
    }
}

fn sum(handles: Vec<JoinHandle<u64>>) -> u64 {
    handles.into_iter().map(|handle| handle.join().unwrap()).sum()
}
