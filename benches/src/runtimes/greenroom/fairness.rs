//! Loads that can starve other tasks, and the pipeline. The main thread, outside the runtime, measures.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Instant;

use greenroom::net::TcpStream;
use greenroom::{Runtime, channel};
use greenroom_benches::compute::{burn, burn_forever};

use super::{start, tcp};
use crate::job::Job;
use crate::measure::{Figure, Report, Stopwatch, Turns, report};
use crate::runtimes::http;
use crate::runtimes::work::{self, Tree};

/// See [`Tree::new`].
const PARENT_BYTES: usize = 10_000;

pub fn run(runtime: &Runtime, job: Job) -> Option<Report> {
    Some(match job.workload {
        "tree" => tree(runtime, job),
        "woken" => woken(runtime, job),
        "fresh" => fresh(runtime, job),
        "endless" => endless(runtime, job),
        "yielders" => yielders(runtime, job),
        "pipeline1" | "pipeline16" | "pipeline128" => runtime.block_on(|| pipeline(job)),
        _ => return None,
    })
}

/// The harness starts its schedule when it reads the port, so the load must start next.
fn start_echo_server(runtime: &Runtime, job: Job) {
    let (listener, address) = runtime.block_on(tcp::listen);
    runtime.spawn(move || {
        loop {
            let (stream, _) = listener.accept().unwrap();
            greenroom::spawn(move || echo(stream));
        }
    });
    thread::sleep(job.probes.warm_up);
    http::announce(address);
}

fn echo(mut stream: TcpStream) -> io::Result<()> {
    let mut byte = [0];
    stream.read_exact(&mut byte)?;
    stream.write_all(&byte)
}

fn start_tree(runtime: &Runtime, job: Job) {
    fn node(tree: &'static Tree, height: u32) {
        if !tree.try_fork(height) {
            return tree.leaf();
        }
        for half in [(); 2].map(|()| greenroom::spawn(move || node(tree, height - 1))) {
            half.join().unwrap();
        }
        tree.join();
    }
    let tree = Tree::new(job, PARENT_BYTES);
    runtime.spawn(move || {
        loop {
            node(tree, tree.depth)
        }
    });
}

fn tree(runtime: &Runtime, job: Job) -> Report {
    start_echo_server(runtime, job);
    start_tree(runtime, job);
    thread::sleep(job.probes.span());
    report([("stacks", Figure::plain(runtime.stats().stacks as f64))])
}

fn woken(runtime: &Runtime, job: Job) -> Report {
    start_echo_server(runtime, job);
    runtime.spawn(move || {
        start(job.count, move |_| {
            greenroom::sleep(job.pause);
            burn(job.steps);
        });
    });
    let lateness = job.probes.run(|probe| {
        runtime.spawn(move || {
            let due = Instant::now() + job.probes.sleep;
            greenroom::sleep(job.probes.sleep);
            probe.finish_since(due);
        });
    });
    lateness.report("lateness")
}

fn fresh(runtime: &Runtime, job: Job) -> Report {
    start_echo_server(runtime, job);
    runtime.spawn(move || (0..job.count).for_each(|_| drop(greenroom::spawn(move || burn(job.steps)))));
    thread::sleep(job.probes.span());
    Report::new()
}

fn endless(runtime: &Runtime, job: Job) -> Report {
    for _ in 0..job.tasks * job.processors as u64 {
        runtime.spawn(burn_forever);
    }
    job.probes.run(|probe| drop(runtime.spawn(|| probe.compute()))).report("request")
}

fn yielders(runtime: &Runtime, job: Job) -> Report {
    let yielders = Turns::of(job.tasks, Instant::now() + job.probes.warm_up);
    for turns in yielders {
        runtime.spawn(move || {
            loop {
                turns.record();
                greenroom::yield_now();
            }
        });
    }
    thread::sleep(job.probes.warm_up);
    start_tree(runtime, job);
    thread::sleep(job.probes.span());
    Turns::report(yielders, job.probes.limit)
}

/// The first stage makes the items, and this task is the last.
fn pipeline(job: Job) -> Report {
    let watch = Stopwatch::start();
    let (output, mut items) = channel::bounded(job.capacity);
    greenroom::spawn(move || (0..job.count).for_each(|item| output.send(work::stage(item, job)).unwrap()));
    for _ in 2..job.tasks {
        let (output, next) = channel::bounded(job.capacity);
        greenroom::spawn(move || items.iter().for_each(|item| output.send(work::stage(item, job)).unwrap()));
        items = next;
    }
    let sum: u64 = items.iter().map(|item| work::stage(item, job)).sum();
    assert_eq!(sum, work::pipeline_sum(job));
    watch.report(job.count)
}
