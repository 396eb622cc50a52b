//! The clients of the server workloads. They are the same for every runtime.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token};

use crate::Result;
use crate::job::Job;
use crate::measure::{Figure, Report, Stopwatch, process, quantile, report};
use crate::runtimes::http::{self, REQUEST, RESPONSE};

/// A child that is listening.
#[derive(Clone, Copy)]
pub struct Server {
    pub pid: u32,
    pub address: SocketAddr,
}

impl Server {
    /// Closed-loop load on `tasks` connections, for about `count` milliseconds, in whole seconds.
    pub fn wrk(self, job: Job) -> Result<Report> {
        self.connect(1)?;
        let watch = Stopwatch::start_on(self.pid);
        let output = Command::new("wrk")
            .arg("--threads=1")
            .arg(format!("--connections={}", job.tasks))
            .arg(format!("--duration={}s", (job.count / 1000).max(1)))
            .arg(format!("http://{}/", self.address))
            .output()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        let requests = answered(&text).ok_or_else(|| format!("wrk says:\n{text}"))?;
        let time = watch.per(requests);
        let cpu = Figure::plain(time.cpu.expect("a stopwatch counts CPU time"));
        Ok(report([("server CPU", cpu), ("time", time)]))
    }

    /// Threads with `count` connections parked, and the CPU time spent over an idle `pause`.
    pub fn idle(self, job: Job) -> Result<Report> {
        let streams = self.connect(job.count)?;
        let watch = Stopwatch::start_on(self.pid);
        thread::sleep(job.pause);
        let idle = watch.per(1);
        let value = process::threads(self.pid);
        streams.iter().try_for_each(exchange)?;
        Ok(report([("threads", Figure { value, ..idle })]))
    }

    /// Sends a request every `pause`, whether or not the earlier ones are answered. Latency
    /// counts from when a request was due, so that a stall is charged to all that it delays.
    pub fn open_loop(self, job: Job) -> Result<Report> {
        let mut poll = Poll::new()?;
        // Each stream, and the bytes that it has received.
        let mut connections = Vec::new();
        for stream in self.connect(job.tasks)? {
            stream.set_nonblocking(true)?;
            let mut stream = mio::net::TcpStream::from_std(stream);
            let token = Token(connections.len());
            poll.registry().register(&mut stream, token, Interest::READABLE)?;
            connections.push((stream, 0));
        }
        let (count, width) = (job.count as usize, connections.len());
        let mut events = Events::with_capacity(width);
        let mut buffer = [0; http::BUFFER];
        let (mut sent, mut latencies) = (0, Vec::with_capacity(count));

        let (watch, start) = (Stopwatch::start_on(self.pid), Instant::now());
        let due = |request: usize| start + job.pause * request as u32;
        while latencies.len() < count {
            if sent < count && due(sent) <= Instant::now() {
                connections[sent % width].0.write_all(REQUEST)?;
                sent += 1;
            }
            // Spins, because the client's own wake-ups would be counted as the server's latency.
            poll.poll(&mut events, Some(Duration::ZERO))?;
            for Token(index) in events.iter().map(|event| event.token()) {
                let (stream, received) = &mut connections[index];
                let answered_before = *received / RESPONSE.len();
                loop {
                    match stream.read(&mut buffer) {
                        Ok(0) => return Err("the server closed a connection".into()),
                        Ok(length) => *received += length,
                        Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                        Err(error) => return Err(error.into()),
                    }
                }
                for turn in answered_before..*received / RESPONSE.len() {
                    latencies.push(due(turn * width + index).elapsed().as_nanos() as f64);
                }
            }
        }
        let time = watch.per(job.count);
        let value = quantile(&latencies, 0.99);
        Ok(report([("p99", Figure { value, ..time })]))
    }

    /// How long new connections wait for an echo. Each has a thread of its own.
    pub fn probe(self, job: Job) -> Result<Report> {
        let failure = &OnceLock::new();
        let waits = thread::scope(|scope| {
            job.probes.run(|probe| {
                scope.spawn(move || {
                    let start = Instant::now();
                    match self.echo(job.probes.limit) {
                        Ok(()) => probe.finish_since(start),
                        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                        }
                        Err(error) => _ = failure.set(error),
                    }
                });
            })
        });
        match failure.get() {
            Some(error) => Err(format!("a probe failed: {error}").into()),
            None => Ok(waits.report("connection")),
        }
    }

    fn echo(self, limit: Duration) -> io::Result<()> {
        let mut stream = TcpStream::connect_timeout(&self.address, limit)?;
        stream.set_read_timeout(Some(limit))?;
        stream.write_all(b"?")?;
        let mut reply = [0];
        stream.read_exact(&mut reply)?;
        if reply != *b"?" {
            return Err(io::Error::other("the server gave a wrong echo"));
        }
        Ok(())
    }

    /// Opens connections, and checks that each is served.
    fn connect(self, connections: u64) -> Result<Vec<TcpStream>> {
        let connect = |_| {
            let stream = TcpStream::connect(self.address)?;
            stream.set_nodelay(true)?;
            exchange(&stream)?;
            Ok(stream)
        };
        (0..connections).map(connect).collect()
    }
}

fn exchange(mut stream: &TcpStream) -> Result<()> {
    let mut response = [0; RESPONSE.len()];
    stream.write_all(REQUEST)?;
    stream.read_exact(&mut response)?;
    if response != RESPONSE {
        return Err("the server gave a wrong response".into());
    }
    Ok(())
}

/// The requests that wrk's summary counts, if there were some and all went well.
fn answered(summary: &str) -> Option<u64> {
    let (before, _) = summary.split_once(" requests in ")?;
    let requests = before.split_whitespace().next_back()?.parse().ok()?;
    let clean = !summary.contains("Socket errors") && !summary.contains("Non-2xx");
    (clean && requests > 0).then_some(requests)
}
