//! The workloads on Tokio's multi-threaded runtime.

mod fairness;

use std::ops::Range;
use std::os::unix::process::parent_id;
use std::sync::Arc;
use std::{io, thread};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Mutex, mpsc};
use tokio::task::{self, JoinHandle};
use tokio::time;

use super::http::{self, Session};
use super::work::{self, Hogs, sum_below};
use crate::job::Job;
use crate::measure::{Lateness, Report, Stopwatch, Wave};

pub fn run(job: Job) -> io::Result<Option<Report>> {
    let runtime = Builder::new_multi_thread()
        .worker_threads(job.processors)
        // The cap that Go and greenroom have, so that a scaled-up `nanosleep` does not queue.
        .max_blocking_threads(10_000)
        .enable_all()
        .build()?;
    // Leaked, so that its threads can be watched after the sample.
    let runtime = Box::leak(Box::new(runtime));
    if job.workload == "plainthread" {
        return Ok(Some(plain_thread(runtime, job)));
    }
    if let Some(report) = fairness::run(runtime, job) {
        return Ok(Some(report));
    }
    // `block_on` polls outside the workers, where each spawn and wake would cross threads.
    Ok(runtime.block_on(runtime.spawn(run_in_task(job)))?)
}

async fn run_in_task(job: Job) -> Option<Report> {
    Some(match job.workload {
        "spawn" => spawn(job).await,
        "pingpong" => ping_pong(job).await,
        "mpmc" => mpmc(job).await,
        "mutex" => mutex(job).await,
        "skynet" => skynet(job).await,
        "yield" => yields(job).await,
        "readfile" => read_file(job).await,
        "sleep" => sleep(job).await,
        "hog" => hog(job).await,
        "syscall" => syscall(job),
        "nanosleep" => nanosleep(job).await,
        "unannounced" => unannounced(job).await,
        "park" => park(job).await,
        "http" | "conns" => serve().await,
        _ => return None,
    })
}

fn start<F>(tasks: u64, work: impl Fn(u64) -> F) -> Vec<JoinHandle<F::Output>>
where
    F: Future<Output: Send> + Send + 'static,
{
    (0..tasks).map(|index| task::spawn(work(index))).collect()
}

async fn join(handles: Vec<JoinHandle<()>>) {
    for handle in handles {
        handle.await.unwrap();
    }
}

async fn sum(handles: Vec<JoinHandle<u64>>) -> u64 {
    let mut sum = 0;
    for handle in handles {
        sum += handle.await.unwrap();
    }
    sum
}

async fn spawn(job: Job) -> Report {
    let watch = Stopwatch::start();
    for _ in 0..job.share() {
        let batch = start(job.tasks, |index| async move { index });
        assert_eq!(sum(batch).await, sum_below(job.tasks));
    }
    watch.report(job.count)
}

async fn ping_pong(job: Job) -> Report {
    let (ping, mut pings) = mpsc::channel(job.capacity);
    let (pong, mut pongs) = mpsc::channel(job.capacity);
    let watch = Stopwatch::start();
    task::spawn(async move {
        while let Some(ball) = pings.recv().await {
            pong.send(ball).await.unwrap();
        }
    });
    for ball in 0..job.count {
        ping.send(ball).await.unwrap();
        assert_eq!(pongs.recv().await, Some(ball));
    }
    watch.report(job.count)
}

/// Tokio has no queue with several receivers, and its documentation points to async-channel.
async fn mpmc(job: Job) -> Report {
    let (sender, receiver) = async_channel::bounded(job.capacity);
    let watch = Stopwatch::start();
    let senders = start(job.tasks, |_| {
        let sender = sender.clone();
        async move {
            for message in 0..job.share() {
                sender.send(message).await.unwrap();
            }
        }
    });
    let receivers = start(job.tasks, |_| {
        let receiver = receiver.clone();
        async move {
            let mut sum = 0;
            for _ in 0..job.share() {
                sum += receiver.recv().await.unwrap();
            }
            sum
        }
    });
    join(senders).await;
    assert_eq!(sum(receivers).await, job.tasks * sum_below(job.share()));
    watch.report(job.count)
}

async fn mutex(job: Job) -> Report {
    let counter = Arc::new(Mutex::new(0));
    let watch = Stopwatch::start();
    let tasks = start(job.tasks, |_| {
        let counter = counter.clone();
        async move {
            for _ in 0..job.share() {
                *counter.lock().await += 1;
            }
        }
    });
    join(tasks).await;
    assert_eq!(*counter.lock().await, job.count);
    watch.report(job.count)
}

async fn skynet(job: Job) -> Report {
    #[expect(clippy::manual_async_fn, reason = "recursion needs `Send` spelled out")]
    fn node(leaves: Range<u64>) -> impl Future<Output = u64> + Send {
        async move {
            if leaves.end - leaves.start == 1 {
                return leaves.start;
            }
            let children = work::split(leaves).map(|part| task::spawn(node(part)));
            sum(children.collect()).await
        }
    }
    let watch = Stopwatch::start();
    assert_eq!(node(0..job.count).await, sum_below(job.count));
    watch.report(job.count)
}

async fn yields(job: Job) -> Report {
    let watch = Stopwatch::start();
    let tasks = start(job.tasks, |index| async move {
        for _ in 0..job.share() {
            task::yield_now().await;
        }
        index
    });
    assert_eq!(sum(tasks).await, sum_below(job.tasks));
    watch.report(job.count)
}

async fn read_file(job: Job) -> Report {
    let (file, contents) = work::cached_file(job.capacity);
    let watch = Stopwatch::start();
    for _ in 0..job.count {
        assert_eq!(tokio::fs::read(&file).await.unwrap(), contents);
    }
    watch.report(job.count)
}

async fn sleep(job: Job) -> Report {
    let watch = Stopwatch::start();
    let lateness = Lateness::of_async(time::sleep, job.pause, |done| done < job.count).await;
    lateness.report(watch.per(job.count))
}

async fn hog(job: Job) -> Report {
    let (watch, hogs) = (Stopwatch::start(), Hogs::new(job));
    let spinners = start(hogs.tasks, |_| async move { hogs.spin() });
    let lateness = Lateness::of_async(time::sleep, job.pause, |_| hogs.are_spinning()).await;
    join(spinners).await;
    lateness.report(watch.per(1))
}

/// `block_in_place` is far cheaper than `spawn_blocking` for a run of short calls.
fn syscall(job: Job) -> Report {
    let parent = parent_id();
    let watch = Stopwatch::start();
    for _ in 0..job.count {
        assert_eq!(task::block_in_place(parent_id), parent);
    }
    watch.report(job.count)
}

async fn nanosleep(job: Job) -> Report {
    let watch = Stopwatch::start();
    let calls = (0..job.count).map(|_| task::spawn_blocking(move || thread::sleep(job.pause)));
    join(calls.collect()).await;
    watch.report_excess(job.pause)
}

async fn unannounced(job: Job) -> Report {
    let watch = Stopwatch::start();
    join(start(job.count, |_| async move { thread::sleep(job.pause) })).await;
    watch.report_excess(job.pause)
}

async fn park(job: Job) -> Report {
    let (first, sleepers) = wave(job).await;
    join(sleepers).await;
    Wave::report(first, wave(job).await.0)
}

async fn wave(Job { count, pause, .. }: Job) -> (&'static Wave, Vec<JoinHandle<()>>) {
    let wave = Wave::start(count);
    let sleepers = start(count, |_| async move {
        wave.arrive();
        while !wave.is_released() {
            time::sleep(pause).await;
        }
    });
    while !wave.is_complete() {
        time::sleep(Wave::POLL).await;
    }
    wave.release();
    (wave, sleepers)
}

fn plain_thread(runtime: &Runtime, job: Job) -> Report {
    let watch = Stopwatch::start();
    for index in 0..job.count {
        let handle = runtime.spawn(async move { index });
        assert_eq!(runtime.block_on(handle).unwrap(), index);
    }
    watch.report(job.count)
}

fn listen() -> TcpListener {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(http::loopback(0)).unwrap();
    socket.listen(http::BACKLOG.into()).unwrap()
}

async fn serve() -> Report {
    let listener = listen();
    http::announce(listener.local_addr().unwrap());
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        task::spawn(converse(stream));
    }
}

async fn converse(mut stream: TcpStream) -> io::Result<()> {
    let (mut session, mut buffer) = (Session::default(), [0; http::BUFFER]);
    while let length @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(session.answer(&buffer[..length])).await?;
    }
    Ok(())
}
