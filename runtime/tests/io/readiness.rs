//! Descriptors as arms of a select, the wrapper for any descriptor, and joining two connections.

use crate::support;

use greenroom::channel::{self, select};
use greenroom::io::{self, ErrorKind, Pollable, Read, Write, copy_bidirectional};
use greenroom::net::unix::{UnixDatagram, UnixStream};
use greenroom::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use greenroom::{Cancelled, blocking, spawn, stats, with_timeout};
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;
use support::{bounded, eventually, in_task, is_nonblocking, isolated, millis, pattern, runtime};

fn tcp_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn parked(count: usize) {
    eventually("the tasks park", || stats().tasks.parked == count);
}

fn select_on_a_socket_and_a_channel() {
    let ((mut client, mut server), (sender, messages)) = (tcp_pair(), channel::bounded(0));
    let readable = server.readable();
    let (acknowledge, acknowledged) = channel::bounded(0);
    std::thread::spawn(move || {
        for n in 0..100 {
            if n % 2 == 0 {
                client.write_all(&[n]).unwrap()
            } else {
                sender.send(n).unwrap()
            }
            acknowledged.recv().unwrap();
        }
    });
    for n in 0..100 {
        let mut byte = [0; 8];
        select! {
            recv(readable) -> _ => assert_eq!((server.read(&mut byte).unwrap(), byte[0]), (1, n)),
            recv(messages) -> message => assert_eq!(message, Ok(n)),
        }
        assert!(readable.is_empty());
        acknowledge.send(()).unwrap();
    }
    readable.recv().unwrap();
    assert_eq!(server.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_select_waits_for_a_socket_beside_a_channel() {
    in_task(1, select_on_a_socket_and_a_channel);
    in_task(1, || blocking(select_on_a_socket_and_a_channel));
    bounded(select_on_a_socket_and_a_channel);
}

#[test]
fn a_plain_thread_selects_even_when_no_runtime_can_start() {
    isolated(|| {
        let (mut writer, reader) = UnixStream::pair().unwrap();
        let _hoard = support::exhaust_descriptors(64);
        std::thread::spawn(move || {
            std::thread::sleep(millis(20));
            writer.write_all(b"x")
        });
        reader.readable().recv().unwrap();
    });
}

#[test]
fn selects_that_find_a_socket_dry_go_back_to_sleep() {
    in_task(1, || {
        let (sender, socket) = UnixDatagram::pair().unwrap();
        let readable = socket.readable();
        let (news, heard) = channel::unbounded();
        // It is first in line, so it takes the datagram and then passes the wake-up on.
        let reader = spawn(move || socket.recv(&mut [0]));
        parked(1);
        for (readable, news) in vec![(readable, news); 3] {
            spawn(move || news.send(readable.recv()));
        }
        parked(4);
        sender.send(b"x").unwrap();
        reader.join().unwrap().unwrap();
        parked(3);
        assert!(heard.is_empty());
        sender.send(b"y").unwrap();
        assert_eq!(heard.iter().flatten().count(), 3);
    });
}

#[test]
fn closing_a_socket_ends_every_kind_of_wait_on_it() {
    in_task(2, || {
        let (udp, (unix, _peer)) = (UdpSocket::bind("127.0.0.1:0").unwrap(), UnixDatagram::pair().unwrap());
        let (stream, _peer) = UnixStream::pair().unwrap();
        greenroom::scope(|scope| {
            let watcher = scope.spawn(|| udp.readable().recv());
            let readers = [
                scope.spawn(|| udp.recv(&mut [0])),
                scope.spawn(|| unix.recv(&mut [0])),
                scope.spawn(|| (&stream).read(&mut [0])),
            ];
            parked(4);
            udp.close();
            unix.close();
            stream.close();
            watcher.join().unwrap().unwrap();
            for reader in readers {
                assert_eq!(reader.join().unwrap().unwrap_err().kind(), ErrorKind::NotConnected);
            }
        });
    });
}

#[test]
fn a_select_outlives_the_runtime_that_watched_its_descriptor() {
    bounded(|| {
        let (reader, mut writer) = io::pipe().unwrap();
        let (first, second, readable) = (runtime(1), runtime(1), io::readable(&reader).unwrap());
        first.block_on(|| readable.recv_timeout(millis(1))).unwrap_err();
        let watcher = second.spawn(move || readable.recv());
        eventually("it parks", || second.stats().tasks.parked == 1);
        drop(first);
        writer.write_all(b"x").unwrap();
        watcher.join().unwrap().unwrap();
    });
}

#[test]
fn a_wrapped_eventfd_parks_its_readers_and_gets_its_mode_back() {
    in_task(1, || {
        // SAFETY: the call takes no pointers, and nothing else owns its result.
        let counter =
            unsafe { OwnedFd::from_raw_fd(libc::eventfd(0, libc::EFD_SEMAPHORE | libc::EFD_CLOEXEC)) };
        let counter = Pollable::new(counter).unwrap();
        let take = || (&counter).read_exact(&mut [0; 8]);
        assert_eq!(with_timeout(millis(1), take).unwrap_err().kind(), ErrorKind::TimedOut);
        greenroom::scope(|scope| {
            (0..50).for_each(|_| _ = scope.spawn(|| take().unwrap()));
            parked(50);
            (&counter).write_all(&50_u64.to_ne_bytes()).unwrap();
        });
        assert!(!is_nonblocking(&counter.into_inner()));
    });
}

#[test]
fn a_wrapped_inotify_reports_a_new_file() {
    in_task(1, || {
        let folder = tempfile::tempdir().unwrap();
        let path = std::ffi::CString::new(folder.path().to_str().unwrap()).unwrap();
        // SAFETY: `path` is a live C string, and nothing else owns the new descriptor.
        let watch = unsafe {
            let fd = libc::inotify_init1(libc::IN_CLOEXEC);
            assert!(libc::inotify_add_watch(fd, path.as_ptr(), libc::IN_CREATE) >= 0);
            OwnedFd::from_raw_fd(fd)
        };
        let (mut watch, mut event) = (Pollable::new(watch).unwrap(), [0; 256]);
        let reader = spawn(move || watch.read(&mut event).map(|_| event));
        parked(1);
        greenroom::fs::write(folder.path().join("new"), "").unwrap();
        assert_eq!(&reader.join().unwrap().unwrap()[size_of::<libc::inotify_event>()..][..4], b"new\0");
    });
}

#[test]
fn wrappers_park_on_a_socket_that_has_waited() {
    fn times_out(mut reader: impl Read) {
        let error = with_timeout(millis(5), || reader.read(&mut [0])).unwrap_err();
        assert_eq!(Cancelled::of(&error), Some(Cancelled::Deadline), "{error}");
    }
    in_task(1, || {
        let (socket, mut peer) = UnixStream::pair().unwrap();
        times_out(&socket);
        let (wrapper, another) = (Pollable::new(&socket).unwrap(), Pollable::new(&socket).unwrap());
        times_out(&wrapper);
        times_out(&another);
        spawn(move || peer.write_all(b"x"));
        assert_eq!(wrapper.read_with(|&(mut socket)| socket.read(&mut [0])).unwrap(), 1);
    });
}

#[test]
fn the_wrapper_says_why_it_refuses_a_file() {
    for (path, kind) in [("Cargo.toml", "regular file"), ("/", "directory")] {
        let error = Pollable::new(std::fs::File::open(path).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(kind) && error.to_string().contains("greenroom::fs"), "{error}");
    }
}

fn proxy_an_answer_that_follows_a_half_close() {
    let ((mut client, near), (far, mut server)) = (tcp_pair(), UnixStream::pair().unwrap());
    spawn(move || {
        let mut question = Vec::new();
        server.read_to_end(&mut question)?;
        server.write_all(&question[..700_000])
    });
    let client = spawn(move || {
        client.write_all(&pattern(1_000_000))?;
        client.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        client.read_to_end(&mut answer).map(|_| answer)
    });
    assert_eq!(copy_bidirectional(&near, &far).unwrap(), (1_000_000, 700_000));
    assert!(client.join().unwrap().unwrap() == pattern(700_000));
}

#[test]
fn a_proxy_passes_on_each_half_close() {
    in_task(1, proxy_an_answer_that_follows_a_half_close);
    bounded(proxy_an_answer_that_follows_a_half_close);
}

#[test]
fn a_reset_on_either_side_ends_both_directions() {
    in_task(1, || {
        for reset_side in [0, 1] {
            let mut pairs = vec![tcp_pair(), tcp_pair()];
            let [a, b] = [0, 1].map(|side| pairs[side].1.try_clone().unwrap());
            let proxy = spawn(move || copy_bidirectional(&a, &b));
            parked(2);
            socket2::SockRef::from(&pairs[reset_side].0).set_linger(Some(Duration::ZERO)).unwrap();
            pairs.remove(reset_side);
            assert_eq!(proxy.join().unwrap().unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
    });
}

#[test]
fn a_deadline_or_a_cancel_ends_an_idle_proxy() {
    in_task(1, || {
        let ((_client, a), (b, _server)) = (tcp_pair(), tcp_pair());
        let error = with_timeout(millis(5), || copy_bidirectional(&a, &b)).unwrap_err();
        assert_eq!(Cancelled::of(&error), Some(Cancelled::Deadline));
        let proxy = spawn(move || copy_bidirectional(&a, &b));
        parked(2);
        proxy.cancel();
        assert_eq!(Cancelled::of(&proxy.join().unwrap().unwrap_err()), Some(Cancelled::Requested));
    });
}
