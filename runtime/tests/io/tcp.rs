//! `TcpListener` and `TcpStream` behave as std's do, in a task and on a plain thread.

use crate::support;

use greenroom::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use greenroom::{Cancelled, spawn, with_timeout};
use socket2::{Domain, SockRef, Socket, Type};
use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};
use support::crowd::join_all;
use support::parking::{connected, spawn_parked};
use support::{bounded, eventually, in_task, millis};

fn as_task_and_thread(test: fn()) {
    in_task(1, test);
    in_task(3, test);
    bounded(test);
}

fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(count as u64).fill(&mut bytes);
    bytes
}

fn read_all(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// A port that refuses connections for as long as the socket is kept.
fn bound_port() -> (Socket, SocketAddr) {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    (socket, address)
}

/// A port whose backlog is full, so that it answers nobody until the listener accepts.
fn silent_port() -> ((Socket, TcpStream), SocketAddr) {
    let (listener, address) = bound_port();
    listener.listen(0).unwrap();
    ((listener, TcpStream::connect(address).unwrap()), address)
}

#[track_caller]
fn kind<T>(outcome: io::Result<T>) -> ErrorKind {
    outcome.err().expect("it succeeded").kind()
}

#[test]
fn many_clients_each_get_their_own_bytes_back() {
    as_task_and_thread(|| {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let client = |number: usize| {
            spawn(move || {
                let (mut stream, sent) = (TcpStream::connect(address).unwrap(), random_bytes(number * 100));
                stream.write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
                assert!(read_all(stream) == sent);
            })
        };
        let clients: Vec<_> = (0..100).map(client).collect();
        for stream in listener.incoming().take(100).map(Result::unwrap) {
            spawn(move || io::copy(&mut &stream, &mut &stream).unwrap());
        }
        join_all(clients);
    });
}

#[test]
fn one_task_reads_while_another_writes_more_than_the_buffers_hold() {
    as_task_and_thread(|| {
        let ((mut client, server), sent) = (connected(), random_bytes(12 << 20));
        spawn(move || io::copy(&mut &server, &mut &server).unwrap());
        let receiving = client.try_clone().unwrap();
        let reader = spawn(move || read_all(receiving));
        assert_eq!(client.write(&sent).unwrap(), sent.len());
        client.shutdown(Shutdown::Write).unwrap();
        assert!(reader.join().unwrap() == sent);
    });
}

#[test]
fn vectored_calls_keep_the_bytes_in_order() {
    as_task_and_thread(|| {
        let ((mut client, mut server), sent) = (connected(), random_bytes(8 << 20));
        let expected = sent.clone();
        spawn(move || {
            // More slices than the kernel takes at once, and more bytes than it buffers.
            let mut slices = &mut sent.chunks(7001).map(IoSlice::new).collect::<Vec<_>>()[..];
            while !slices.is_empty() {
                let written = client.write_vectored(slices).unwrap();
                IoSlice::advance_slices(&mut slices, written);
            }
        });
        let mut received = vec![0; expected.len()];
        let mut slices = &mut received.chunks_mut(5003).map(IoSliceMut::new).collect::<Vec<_>>()[..];
        while !slices.is_empty() {
            let read = server.read_vectored(slices).unwrap();
            assert_ne!(read, 0);
            IoSliceMut::advance_slices(&mut slices, read);
        }
        assert!(received == expected);
    });
}

#[test]
fn empty_buffers_move_nothing() {
    as_task_and_thread(|| {
        let (mut client, mut server) = connected();
        assert_eq!(client.write(&[]).unwrap() + client.write_vectored(&[]).unwrap(), 0);
        assert_eq!(server.read_vectored(&mut []).unwrap(), 0);
        client.write_all(b"x").unwrap();
        assert_eq!((server.read(&mut []).unwrap(), server.read(&mut [0; 4]).unwrap()), (0, 1));
    });
}

#[test]
fn peek_parks_and_consumes_nothing() {
    in_task(1, || {
        let (mut client, server) = connected();
        let peeker = spawn_parked(move || {
            let mut seen = [0; 8];
            let count = server.peek(&mut seen).unwrap();
            (seen[..count].to_vec(), read_all(server))
        });
        client.write_all(b"abc").unwrap();
        drop(client);
        assert_eq!(peeker.join().unwrap(), (b"abc".to_vec(), b"abc".to_vec()));
    });
}

#[test]
fn timeouts_are_never_early_and_leave_the_socket_usable() {
    as_task_and_thread(|| {
        let (mut client, mut server) = connected();
        assert_eq!(kind(server.set_read_timeout(Some(Duration::ZERO))), ErrorKind::InvalidInput);
        server.try_clone().unwrap().set_read_timeout(Some(millis(20))).unwrap();
        client.set_write_timeout(Some(millis(20))).unwrap();
        assert_eq!(
            (server.read_timeout().unwrap(), server.write_timeout().unwrap()),
            (Some(millis(20)), None)
        );

        let began = Instant::now();
        assert_eq!(kind(server.read(&mut [0])), ErrorKind::WouldBlock);
        assert!(began.elapsed() >= millis(20));

        let (chunk, mut written) = (vec![0; 8 << 20], 0);
        let error = loop {
            match client.write(&chunk) {
                Ok(count) => written += count,
                Err(error) => break error,
            }
        };
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        drop(client);
        server.set_read_timeout(None).unwrap();
        assert_eq!(read_all(server).len(), written);
    });
}

#[test]
fn nonblocking_mode_fails_where_it_would_wait() {
    as_task_and_thread(|| {
        let (listener, (mut client, mut server)) = (TcpListener::bind("127.0.0.1:0").unwrap(), connected());
        listener.set_nonblocking(true).and(server.set_nonblocking(true)).unwrap();
        assert_eq!([kind(listener.accept()), kind(server.read(&mut [0]))], [ErrorKind::WouldBlock; 2]);
        for _ in 0..3 {
            client.write_all(b"x").unwrap();
            eventually("the byte arrives", || server.read(&mut [0; 4]).is_ok());
        }
    });
}

#[test]
fn connect_and_bind_try_each_address_and_fail_as_std_does() {
    as_task_and_thread(|| {
        let ((_kept, refusing), listener) = (bound_port(), TcpListener::bind("127.0.0.1:0").unwrap());
        let taken = listener.local_addr().unwrap();
        assert_eq!(TcpStream::connect(&[refusing, taken][..]).unwrap().peer_addr().unwrap(), taken);
        assert_eq!(TcpStream::connect(("localhost", taken.port())).unwrap().peer_addr().unwrap(), taken);
        assert!(TcpListener::bind(&[taken, SocketAddr::new(taken.ip(), 0)][..]).is_ok());

        macro_rules! errors {
            ($($net:ident)::+) => {[
                kind($($net)::+::TcpStream::connect(refusing)),
                kind($($net)::+::TcpStream::connect_timeout(&refusing, millis(10_000))),
                kind($($net)::+::TcpStream::connect_timeout(&taken, Duration::ZERO)),
                kind($($net)::+::TcpStream::connect(&[][..] as &[SocketAddr])),
                kind($($net)::+::TcpStream::connect("127.0.0.1")),
                kind($($net)::+::TcpStream::connect("127.0.0.1:99999")),
                kind($($net)::+::TcpListener::bind(taken)),
            ]};
        }
        assert_eq!(errors!(greenroom::net), errors!(std::net));
    });
}

#[test]
fn connect_times_out_on_a_full_backlog() {
    as_task_and_thread(|| {
        let (_kept, address) = silent_port();
        let began = Instant::now();
        assert_eq!(kind(TcpStream::connect_timeout(&address, millis(30))), ErrorKind::TimedOut);
        assert!(began.elapsed() >= millis(30));
    });
}

#[test]
fn a_port_can_be_bound_again_at_once() {
    // Not beside other tests, whose sockets could be given the port meanwhile.
    support::isolated(|| {
        let (client, server) = connected();
        let address = server.local_addr().unwrap();
        drop(server);
        assert!(read_all(client).is_empty());
        assert_eq!(TcpListener::bind(address).unwrap().local_addr().unwrap(), address);
    });
}

#[test]
fn a_reset_wakes_a_parked_reader_and_a_parked_writer() {
    in_task(2, || {
        let ((mut reading, first), (mut writing, second)) = (connected(), connected());
        let reader = spawn_parked(move || kind(reading.read(&mut [0])));
        let writer = spawn_parked(move || kind(writing.write_all(&vec![0; 64 << 20])));
        for peer in [first, second] {
            SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
        }
        assert_eq!(reader.join().unwrap(), ErrorKind::ConnectionReset);
        assert!(matches!(writer.join().unwrap(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe));
    });
}

#[test]
fn shutdown_gives_a_parked_reader_end_of_file() {
    in_task(1, || {
        let (_client, mut server) = connected();
        let clone = server.try_clone().unwrap();
        let reader = spawn_parked(move || read_all(clone));
        server.shutdown(Shutdown::Both).unwrap();
        assert!(reader.join().unwrap().is_empty());
        assert_eq!(kind(server.write(b"x")), ErrorKind::BrokenPipe);
    });
}

#[test]
fn options_and_addresses_reach_the_kernel() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, peer) = listener.accept().unwrap();
    assert_eq!([peer, server.peer_addr().unwrap()], [client.local_addr().unwrap(); 2]);
    client.set_nodelay(true).and(client.set_ttl(17)).and(listener.set_ttl(18)).unwrap();
    assert_eq!((client.nodelay().unwrap(), server.nodelay().unwrap()), (true, false));
    assert_eq!((client.ttl().unwrap(), listener.ttl().unwrap()), (17, 18));
    assert!(client.take_error().unwrap().is_none() && listener.take_error().unwrap().is_none());
    assert!(format!("{client:?}").contains(&peer.to_string()));
    for fd in [listener.as_raw_fd(), client.as_raw_fd(), server.as_raw_fd()] {
        // SAFETY: the call takes no pointers.
        assert_eq!(unsafe { libc::fcntl(fd, libc::F_GETFD) }, libc::FD_CLOEXEC);
    }
}

#[test]
fn a_socket_from_std_parks_and_goes_back_as_it_came() {
    in_task(1, || {
        let listener = TcpListener::from(std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let address = listener.local_addr().unwrap();
        let acceptor = spawn_parked(move || (listener.accept().unwrap().0, listener));
        let client = std::net::TcpStream::connect(address).unwrap();
        let (mut server, listener) = acceptor.join().unwrap();
        assert!(!SockRef::from(&std::net::TcpListener::from(listener)).nonblocking().unwrap());

        client.set_read_timeout(Some(millis(20))).unwrap();
        let (fd, mut client) = (client.as_raw_fd(), TcpStream::from(OwnedFd::from(client)));
        assert_eq!(kind(client.read(&mut [0])), ErrorKind::WouldBlock);
        let shared = client.try_clone().unwrap().into_std().unwrap();
        let mut client = client.into_std().unwrap();
        assert_eq!((client.as_raw_fd(), client.read_timeout().unwrap()), (fd, Some(millis(20))));
        assert!(shared.as_raw_fd() != fd && !SockRef::from(&client).nonblocking().unwrap());
        client.set_read_timeout(None).and(server.write_all(b"x")).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 1);
    });
}

#[test]
fn silent_addresses_do_not_keep_a_later_one_from_its_turn() {
    as_task_and_thread(|| {
        let ((_kept, silent), (_also_kept, refusing)) = (silent_port(), bound_port());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let addresses = [silent, refusing, silent, listener.local_addr().unwrap()];
        let began = Instant::now();
        let stream = with_timeout(support::TIME_LIMIT / 2, || TcpStream::connect(&addresses[..])).unwrap();
        assert!(began.elapsed() >= millis(500));
        assert_eq!(stream.peer_addr().unwrap(), addresses[3]);
        assert!(!support::is_nonblocking(&stream));
    });
}

#[test]
fn after_a_silent_address_the_other_family_goes_next() {
    in_task(1, || {
        let (_kept, silent) = silent_port();
        let listeners =
            ["127.0.0.1:0", "[::ffff:127.0.0.1]:0"].map(|address| TcpListener::bind(address).unwrap());
        let [same, other] = listeners.each_ref().map(|listener| listener.local_addr().unwrap());
        assert_eq!(TcpStream::connect(&[silent, same, other][..]).unwrap().peer_addr().unwrap(), other);
    });
}

#[test]
fn a_slow_address_can_still_win_and_a_deadline_ends_the_race() {
    as_task_and_thread(|| {
        let (((listener, _queued), slow), (_kept, silent)) = (silent_port(), silent_port());
        let error = with_timeout(millis(300), || TcpStream::connect(&[slow, silent][..])).unwrap_err();
        assert_eq!(Cancelled::of(&error), Some(Cancelled::Deadline));
        // The kernel's second try, after a second, finds room.
        let opener = spawn(move || {
            greenroom::sleep(millis(400));
            listener.accept().map(|_| listener)
        });
        assert_eq!(TcpStream::connect(&[slow, silent][..]).unwrap().peer_addr().unwrap(), slow);
        opener.join().unwrap().unwrap();
    });
}

#[test]
fn a_reset_that_cuts_a_write_short_reaches_a_parked_reader_or_a_conversion() {
    in_task(2, || {
        let cut_short = |stream: &TcpStream, mut peer: TcpStream| {
            spawn(move || peer.read(&mut [0]));
            assert!((&*stream).write(&vec![0; 32 << 20]).unwrap() < 32 << 20);
        };
        for _ in 0..20 {
            let (stream, peer) = connected();
            let mut reading = stream.try_clone().unwrap();
            let reader = spawn(move || kind(reading.read(&mut [0])));
            cut_short(&stream, peer);
            assert_eq!(reader.join().unwrap(), ErrorKind::ConnectionReset);
        }
        let (stream, peer) = connected();
        cut_short(&stream, peer);
        assert_eq!(
            kind(stream.into_std().and_then(|mut std| std.read(&mut [0]))),
            ErrorKind::ConnectionReset
        );
    });
}

#[test]
fn tasks_that_accept_on_a_listener_from_std_all_stay_cancellable() {
    in_task(3, || {
        let listener = TcpListener::from(std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let (served, news) = greenroom::channel::unbounded();
        greenroom::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| listener.incoming().flatten().for_each(|_| served.send(()).unwrap()));
            }
            for _ in 0..200 {
                TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                news.recv().unwrap();
            }
            scope.cancel();
        });
    });
}
