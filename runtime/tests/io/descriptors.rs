//! Sockets at the edges: events that merge, waiters that share, numbers that are used again, and
//! runtimes that come and go.

use crate::support;

use greenroom::net::{TcpListener, TcpStream};
use socket2::SockRef;
use std::io::{ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;
use support::crowd::*;
use support::kernel::{assert_goes_quiet, threads, with_limit};
use support::parking::{connected, spawn_parked};
use support::{bounded, eventually, in_task, isolated, millis, runtime};

fn read_byte(mut stream: &TcpStream) -> u8 {
    let mut byte = [0];
    stream.read_exact(&mut byte).unwrap();
    byte[0]
}

/// Has a task of `runtime` park on `server`, and then wakes it.
fn assert_parks_and_wakes(runtime: &greenroom::Runtime, (client, server): &(TcpStream, TcpStream)) {
    let server = server.try_clone().unwrap();
    let reader = runtime.spawn(move || read_byte(&server));
    await_parked(runtime, 1);
    (&*client).write_all(&[7]).unwrap();
    assert_eq!(reader.join().unwrap(), 7);
}

/// On one processor, all that `send` does has happened before the reader hears of any of it.
fn received_after(send: fn(TcpStream) -> Option<TcpStream>, length: usize) -> Vec<u8> {
    in_task(1, move || {
        let (client, mut server) = connected();
        client.set_nodelay(true).unwrap();
        let reader = spawn_parked(move || {
            let (mut received, mut buffer) = (Vec::new(), [0; 64]);
            while received.len() < length
                && let count @ 1.. = server.read(&mut buffer).unwrap()
            {
                received.extend(&buffer[..count]);
            }
            received
        });
        let _open = send(client);
        reader.join().unwrap()
    })
}

#[test]
fn data_and_a_close_in_one_event_both_arrive() {
    let send = |mut client: TcpStream| client.write_all(b"last words").map(|()| None).unwrap();
    assert_eq!(received_after(send, usize::MAX), b"last words");
}

#[test]
fn bytes_behind_urgent_data_arrive() {
    let send = |mut client: TcpStream| {
        client.write_all(b"before ").unwrap();
        SockRef::from(&client).send_out_of_band(b"!").unwrap();
        client.write_all(b"after").unwrap();
        Some(client)
    };
    assert_eq!(received_after(send, 12), b"before after");
}

#[test]
fn reads_and_writes_of_random_sizes_lose_nothing() {
    const TOTAL: usize = 300_000;
    for processors in [1, 2] {
        in_task(processors, || {
            let (mut client, mut server) = connected();
            client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
            let reader = greenroom::spawn(move || {
                let (mut random, mut buffer, mut received) =
                    (fastrand::Rng::with_seed(1), [0; 200], Vec::<u8>::new());
                while received.len() < TOTAL {
                    let count = server.read(&mut buffer[..random.usize(1..200)]).unwrap();
                    received.extend(&buffer[..count]);
                    server.write_all(&buffer[..count]).unwrap();
                }
                received
            });
            let (mut random, sent) =
                (fastrand::Rng::with_seed(2), Vec::from_iter((0..TOTAL).map(|n| n as u8)));
            let mut rest = &sent[..];
            while let Some(burst) =
                rest.split_off(..random.usize(1..300).min(rest.len())).filter(|b| !b.is_empty())
            {
                burst.chunks(100).for_each(|chunk| client.write_all(chunk).unwrap());
                client.read_exact(&mut [0; 300][..burst.len()]).unwrap();
            }
            assert!(reader.join().unwrap() == sent);
        });
    }
}

#[test]
fn every_task_that_reads_one_socket_is_served_by_one_write() {
    for processors in [1, 3] {
        bounded(move || {
            let (runtime, (mut client, server)) = (runtime(processors), connected());
            let server = Arc::new(server);
            let readers = spawn_many(&runtime, 50, move |_| read_byte(&server));
            await_parked(&runtime, 50);
            client.write_all(&Vec::from_iter(0..50)).unwrap();
            let mut bytes = join_all(readers);
            bytes.sort();
            assert_eq!(bytes, Vec::from_iter(0..50));
        });
    }
}

#[test]
fn every_task_that_accepts_on_one_listener_is_served() {
    for processors in [1, 3] {
        bounded(move || {
            let (runtime, listener) =
                (runtime(processors), Arc::new(TcpListener::bind("127.0.0.1:0").unwrap()));
            let address = listener.local_addr().unwrap();
            let acceptors = spawn_many(&runtime, 50, move |_| listener.accept().unwrap().1);
            await_parked(&runtime, 50);
            let clients: Vec<_> =
                runtime.block_on(|| (0..50).map(|_| TcpStream::connect(address).unwrap()).collect());
            let peers = join_all(acceptors);
            assert!(clients.iter().all(|client| peers.contains(&client.local_addr().unwrap())));
        });
    }
}

#[test]
fn a_reader_that_times_out_does_not_strand_the_next() {
    in_task(1, || {
        let (mut client, server) = connected();
        let impatient = server.try_clone().unwrap();
        let first =
            greenroom::spawn(move || greenroom::with_timeout(millis(20), || (&impatient).read(&mut [0])));
        let second = greenroom::spawn(move || read_byte(&server));
        assert_eq!(first.join().unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
        client.write_all(&[7]).unwrap();
        assert_eq!(second.join().unwrap(), 7);
    });
}

#[test]
fn a_reader_whose_socket_is_closed_gets_an_error_and_no_one_elses_bytes() {
    in_task(2, || {
        for _ in 0..50 {
            let (_client, server) = connected();
            let mut reading = server.try_clone().unwrap();
            let reader = spawn_parked(move || reading.read(&mut [0]));
            server.close();
            drop(server);
            let (mut near, mut far) = connected();
            near.write_all(&[1]).and(far.write_all(&[2])).unwrap();
            assert_eq!(reader.join().unwrap().unwrap_err().kind(), ErrorKind::NotConnected);
            assert_eq!((read_byte(&far), read_byte(&near)), (1, 2));
        }
    });
}

#[test]
fn closing_a_listener_ends_incoming_for_tasks_and_threads() {
    in_task(1, || {
        let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
        let shared = Arc::clone(&listener);
        let accept_all = move || Vec::from_iter(shared.incoming().map(|stream| stream.unwrap_err().kind()));
        let (thread, task) = (std::thread::spawn(accept_all.clone()), spawn_parked(accept_all));
        greenroom::sleep(millis(10));
        listener.close();
        assert_eq!([task.join().unwrap(), thread.join().unwrap()], [[ErrorKind::NotConnected]; 2]);
    });
}

#[test]
fn a_duplicate_of_a_closed_descriptor_causes_no_event() {
    isolated(|| {
        let (runtime, old) = (runtime(1), connected());
        assert_parks_and_wakes(&runtime, &old);
        let ((mut old_client, old_server), (new_client, new_server)) = (old, connected());
        let (number, _duplicate) = (old_server.as_raw_fd(), old_server.as_fd().try_clone_to_owned().unwrap());
        drop(old_server);
        let new = (new_client, TcpStream::from(new_server.as_fd().try_clone_to_owned().unwrap()));
        assert_eq!(new.1.as_raw_fd(), number);
        assert_parks_and_wakes(&runtime, &new);

        support::kernel::assert_goes_quiet_despite(|| old_client.write_all(b"stale").unwrap());
        assert_parks_and_wakes(&runtime, &new);
    });
}

#[test]
fn unread_data_and_a_hang_up_do_not_keep_the_poller_awake() {
    isolated(|| {
        let (runtime, mut pair) = (runtime(2), connected());
        assert_parks_and_wakes(&runtime, &pair);
        pair.0.write_all(b"never read").unwrap();
        drop(pair.0);
        assert_goes_quiet();
    });
}

#[test]
fn accept_at_the_descriptor_limit_does_not_spin_and_the_backlog_drains() {
    static FAILURES: AtomicUsize = AtomicUsize::new(0);
    isolated(|| {
        let (runtime, live, listener) = (runtime(1), connected(), TcpListener::bind("127.0.0.1:0").unwrap());
        let _clients = [(); 10].map(|()| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let note = |error: &std::io::Error| {
            assert_eq!(error.raw_os_error(), Some(libc::EMFILE));
            FAILURES.fetch_add(1, SeqCst);
        };
        let acceptor = with_limit(libc::RLIMIT_NOFILE, 3, || {
            let began = Instant::now();
            let acceptor = runtime.spawn(move || {
                listener.incoming().flat_map(|stream| stream.inspect_err(note)).take(10).count()
            });
            eventually("it keeps trying", || FAILURES.load(SeqCst) >= 5);
            assert!(millis(10) * FAILURES.load(SeqCst) as u32 <= began.elapsed());
            (&live.0).write_all(&[7]).unwrap();
            assert_eq!(runtime.block_on(|| read_byte(&live.1)), 7);
            acceptor
        });
        assert_eq!(acceptor.join().unwrap(), 10);
    });
}

#[test]
fn a_socket_predates_and_outlives_runtimes_and_needs_none() {
    isolated(|| {
        let (before, mut pair) = (threads(), connected());
        pair.1.set_read_timeout(Some(millis(5))).unwrap();
        assert_eq!(pair.1.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(threads(), before);
        pair.1.set_read_timeout(None).unwrap();
        for _ in 0..3 {
            assert_parks_and_wakes(&runtime(1), &pair);
        }
        pair.0.write_all(&[8]).unwrap();
        assert_eq!(read_byte(&pair.1), 8);
    });
}

#[test]
fn a_reader_carries_on_when_the_runtime_that_polls_its_socket_ends() {
    bounded(|| {
        let (first, second, pair) = (runtime(1), runtime(1), connected());
        assert_parks_and_wakes(&first, &pair);
        assert_parks_and_wakes(&second, &pair);
        let (mut client, server) = pair;
        let reader = second.spawn(move || read_byte(&server));
        await_parked(&second, 1);
        drop(first);
        client.write_all(&[9]).unwrap();
        assert_eq!(reader.join().unwrap(), 9);
    });
}

#[test]
fn converting_a_shared_socket_at_the_descriptor_limit_waits_for_a_descriptor() {
    isolated(|| {
        in_task(1, || {
            let (mut client, server) = connected();
            let (first, second) = (server.try_clone().unwrap(), server.try_clone().unwrap());
            let mut hoard = support::exhaust_descriptors(64);
            assert_eq!(first.into_std().unwrap_err().raw_os_error(), Some(libc::EMFILE));
            let mut converter = greenroom::spawn(move || std::net::TcpStream::from(second));
            assert!(!converter.wait_timeout(millis(30)));
            hoard.clear();
            client.write_all(b"x").unwrap();
            assert_eq!(converter.join().unwrap().read(&mut [0]).unwrap(), 1);
        });
    });
}

#[test]
fn the_descriptor_table_is_grown_ahead_of_need() {
    isolated(|| {
        let (slots, mut limit) =
            (|| support::process_status("FDSize"), libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        // SAFETY: `limit` is a live local.
        assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) }, 0);
        assert!(slots() >= limit.rlim_cur.min(16_384) as usize);
    });
}

#[test]
fn the_descriptor_table_follows_a_limit_that_is_raised_later() {
    fn set_limit(soft: u64) -> std::io::Result<()> {
        let limit = libc::rlimit { rlim_cur: soft, rlim_max: 4096 };
        // SAFETY: `limit` is a live local.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
        Ok(())
    }
    fn start_low(command: &mut std::process::Command) {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| set_limit(512)) };
    }
    let output = support::child_output(start_low, || {
        set_limit(4096).unwrap();
        let _pipes = in_task(1, || Vec::from_iter((0..150).map(|_| greenroom::io::pipe().unwrap())));
        eventually("the table grows", || support::process_status("FDSize") >= 4096);
    });
    assert!(output.as_ref().is_none_or(|output| output.status.success()), "{output:?}");
}
