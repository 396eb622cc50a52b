//! Workloads that need TCP.

use std::io::{Read, Write};
use std::net::SocketAddr;

use greenroom::Runtime;
use greenroom::net::{TcpListener, TcpStream};

use super::{join, start};
use crate::job::Job;
use crate::measure::{Report, Stopwatch};
use crate::runtimes::http;

pub fn run(runtime: &Runtime, job: Job) -> Option<Report> {
    let workload = match job.workload {
        "http" | "conns" | "latency" => serve,
        "accept" => accept,
        "bulk" => bulk,
        _ => return None,
    };
    Some(runtime.block_on(|| workload(job)))
}

pub fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind(http::loopback(0)).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Go turns Nagle's algorithm off on every connection, so the same call is paid for here.
fn without_delay(stream: TcpStream) -> TcpStream {
    stream.set_nodelay(true).unwrap();
    stream
}

fn serve(_: Job) -> Report {
    let (listener, address) = listen();
    http::announce(address);
    loop {
        let stream = without_delay(listener.accept().unwrap().0);
        greenroom::spawn(move || http::converse(stream));
    }
}

/// The server closes first, so that the clients' ports are free again at once.
fn accept(job: Job) -> Report {
    let (listener, address) = listen();
    let watch = Stopwatch::start();
    let clients = start(job.tasks, move |_| {
        for _ in 0..job.share() {
            let mut stream = without_delay(TcpStream::connect(address).unwrap());
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
        }
    });
    for _ in 0..job.count {
        drop(without_delay(listener.accept().unwrap().0));
    }
    join(clients);
    watch.report(job.count)
}

fn bulk(job: Job) -> Report {
    let (listener, address) = listen();
    let watch = Stopwatch::start();
    greenroom::spawn(move || {
        let mut stream = without_delay(TcpStream::connect(address).unwrap());
        let chunk = vec![1; job.capacity];
        (0..job.count).for_each(|_| stream.write_all(&chunk).unwrap());
    });
    let mut stream = without_delay(listener.accept().unwrap().0);
    let (mut buffer, mut received) = (vec![0; job.capacity], 0);
    while let length @ 1.. = stream.read(&mut buffer).unwrap() {
        received += length;
    }
    assert_eq!(received, job.count as usize * job.capacity);
    watch.report(job.count)
}
