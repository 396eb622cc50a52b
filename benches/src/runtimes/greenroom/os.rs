//! Workloads that need files, UDP and child processes.

use std::io::{Read, Write};

use greenroom::Runtime;
use greenroom::fs::{self, File};
use greenroom::net::UdpSocket;
use greenroom::process::Command;

use super::{join, start};
use crate::job::Job;
use crate::measure::{Report, Stopwatch, report};
use crate::runtimes::{http, work};

pub fn run(runtime: &Runtime, job: Job) -> Option<Report> {
    let workload = match job.workload {
        "readfile" => read_file,
        "largefile" => large_file,
        "udp" => udp,
        "process" => process,
        _ => return None,
    };
    Some(runtime.block_on(|| workload(job)))
}

fn read_file(job: Job) -> Report {
    let (file, contents) = work::cached_file(job.capacity);
    let watch = Stopwatch::start();
    for _ in 0..job.count {
        assert_eq!(fs::read(file.path()).unwrap(), contents);
    }
    watch.report(job.count)
}

fn large_file(job: Job) -> Report {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("large");
    let mut chunk = vec![0; job.capacity];

    let mut writer = File::create(&path).unwrap();
    let watch = Stopwatch::start();
    for index in 0..job.count {
        chunk[0] = index as u8;
        writer.write_all(&chunk).unwrap();
    }
    let write = watch.per(job.count);

    let mut reader = File::open(&path).unwrap();
    let watch = Stopwatch::start();
    for index in 0..job.count {
        reader.read_exact(&mut chunk).unwrap();
        assert_eq!(chunk[0], index as u8);
    }
    report([("write", write), ("read", watch.per(job.count))])
}

/// One datagram is under way at a time, so none is dropped.
fn udp(job: Job) -> Report {
    let [client, server] = [(); 2].map(|()| UdpSocket::bind(http::loopback(0)).unwrap());
    let address = server.local_addr().unwrap();
    let watch = Stopwatch::start();
    greenroom::spawn(move || {
        let mut datagram = vec![0; job.capacity];
        for _ in 0..job.count {
            let (length, sender) = server.recv_from(&mut datagram).unwrap();
            server.send_to(&datagram[..length], sender).unwrap();
        }
    });
    let (mut datagram, mut echo) = (vec![0; job.capacity], vec![0; job.capacity]);
    for index in 0..job.count {
        datagram[0] = index as u8;
        client.send_to(&datagram, address).unwrap();
        let (length, _) = client.recv_from(&mut echo).unwrap();
        assert_eq!(echo[..length], datagram);
    }
    watch.report(job.count)
}

fn process(job: Job) -> Report {
    let watch = Stopwatch::start();
    join(start(job.tasks, move |_| {
        for _ in 0..job.share() {
            let output = Command::new("/bin/echo").arg("hello").output().unwrap();
            assert!(output.status.success() && output.stdout == b"hello\n");
        }
    }));
    watch.report(job.count)
}
