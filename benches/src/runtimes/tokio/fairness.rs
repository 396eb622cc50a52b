//! Loads that can starve other tasks, and the pipeline. The main thread, outside the runtime, measures.

use std::time::Instant;
use std::{io, thread};

use greenroom_benches::compute::{burn, burn_forever};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::{task, time};

use super::{listen, start};
use crate::job::Job;
use crate::measure::{Report, Stopwatch, Turns};
use crate::runtimes::http;
use crate::runtimes::work::{self, Tree};

/// See [`Tree::new`].
const PARENT_BYTES: usize = 800;

pub fn run(runtime: &Runtime, job: Job) -> Option<Report> {
    Some(match job.workload {
        "tree" => tree(runtime, job),
        "woken" => woken(runtime, job),
        "fresh" => fresh(runtime, job),
        "endless" => endless(runtime, job),
        "yielders" => yielders(runtime, job),
        "pipeline1" | "pipeline16" | "pipeline128" => runtime.block_on(runtime.spawn(pipeline(job))).unwrap(),
        _ => return None,
    })
}

/// The harness starts its schedule when it reads the port, so the load must start next.
fn start_echo_server(runtime: &Runtime, job: Job) {
    let listener = runtime.block_on(async { listen() });
    let address = listener.local_addr().unwrap();
    runtime.spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            task::spawn(echo(stream));
        }
    });
    thread::sleep(job.probes.warm_up);
    http::announce(address);
}

async fn echo(mut stream: TcpStream) -> io::Result<()> {
    let byte = stream.read_u8().await?;
    stream.write_u8(byte).await
}

fn start_tree(runtime: &Runtime, job: Job) {
    #[expect(clippy::manual_async_fn, reason = "recursion needs `Send` spelled out")]
    fn node(tree: &'static Tree, height: u32) -> impl Future<Output = ()> + Send {
        async move {
            if !tree.try_fork(height) {
                return tree.leaf();
            }
            for half in [(); 2].map(|()| task::spawn(node(tree, height - 1))) {
                half.await.unwrap();
            }
            tree.join();
        }
    }
    let tree = Tree::new(job, PARENT_BYTES);
    runtime.spawn(async move {
        loop {
            node(tree, tree.depth).await;
        }
    });
}

fn tree(runtime: &Runtime, job: Job) -> Report {
    start_echo_server(runtime, job);
    start_tree(runtime, job);
    thread::sleep(job.probes.span());
    Report::new()
}

fn woken(runtime: &Runtime, job: Job) -> Report {
    start_echo_server(runtime, job);
    runtime.spawn(async move {
        start(job.count, |_| async move {
            time::sleep(job.pause).await;
            burn(job.steps);
        });
    });
    let lateness = job.probes.run(|probe| {
        runtime.spawn(async move {
            let due = Instant::now() + job.probes.sleep;
            time::sleep(job.probes.sleep).await;
            probe.finish_since(due);
        });
    });
    lateness.report("lateness")
}

fn fresh(runtime: &Runtime, job: Job) -> Report {
    start_echo_server(runtime, job);
    runtime.spawn(async move {
        for _ in 0..job.count {
            task::spawn(async move { burn(job.steps) });
        }
    });
    thread::sleep(job.probes.span());
    Report::new()
}

fn endless(runtime: &Runtime, job: Job) -> Report {
    for _ in 0..job.tasks * job.processors as u64 {
        runtime.spawn(async { burn_forever() });
    }
    job.probes.run(|probe| drop(runtime.spawn(async { probe.compute() }))).report("request")
}

fn yielders(runtime: &Runtime, job: Job) -> Report {
    let yielders = Turns::of(job.tasks, Instant::now() + job.probes.warm_up);
    for turns in yielders {
        runtime.spawn(async move {
            loop {
                turns.record();
                task::yield_now().await;
            }
        });
    }
    thread::sleep(job.probes.warm_up);
    start_tree(runtime, job);
    thread::sleep(job.probes.span());
    Turns::report(yielders, job.probes.limit)
}

/// The first stage makes the items, and this task is the last.
async fn pipeline(job: Job) -> Report {
    let watch = Stopwatch::start();
    let (output, mut items) = mpsc::channel(job.capacity);
    task::spawn(async move {
        for item in 0..job.count {
            output.send(work::stage(item, job)).await.unwrap();
        }
    });
    for _ in 2..job.tasks {
        let (output, next) = mpsc::channel(job.capacity);
        task::spawn(async move {
            while let Some(item) = items.recv().await {
                output.send(work::stage(item, job)).await.unwrap();
            }
        });
        items = next;
    }
    let mut sum = 0;
    while let Some(item) = items.recv().await {
        sum += work::stage(item, job);
    }
    assert_eq!(sum, work::pipeline_sum(job));
    watch.report(job.count)
}
