use super::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use super::unix::{UnixListener, UnixStream};
use super::{io, thread};
use crate::support::{is_nonblocking, millis, pattern};
use crate::{abstract_address, kind};
use io::ErrorKind::*;
use io::{IoSlice, IoSliceMut, Read, Write};
use socket2::{Domain, SockAddr, SockRef, Socket, Type};
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::time::{Duration, Instant};

fn tcp_pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0))
}

/// Runs a body once for each kind of stream.
macro_rules! each_pair {
    (|$one:ident, $other:ident| $body:block) => {{
        let ($one, $other) = tcp_pair()?;
        $body
        let ($one, $other) = UnixStream::pair()?;
        $body
    }};
}

cases!(
    fn one_write_sends_more_than_the_buffers_hold() {
        let sent = pattern(8 << 20);
        each_pair!(|writer, reader| {
            let reader = thread::spawn(move || {
                let mut received = Vec::new();
                (&reader).read_to_end(&mut received).map(|_| received)
            });
            let (head, tail) = sent.split_at(4 << 20);
            assert_eq!((&writer).write(head)?, head.len());
            let slices = Vec::from_iter(tail.chunks(100_000).map(IoSlice::new));
            assert_eq!((&writer).write_vectored(&slices)?, tail.len());
            drop(writer);
            assert!(reader.join().unwrap()? == sent);
        });
    }

    fn a_half_closed_stream_still_carries_the_answer() {
        each_pair!(|client, server| {
            (&client).write_all(b"question")?;
            client.shutdown(Shutdown::Write)?;
            assert_eq!(kind((&client).write(b"more")), BrokenPipe);
            assert_eq!(io::read_to_string(&server)?, "question");
            (&server).write_all(b"answer")?;
            drop(server);
            assert_eq!(io::read_to_string(&client)?, "answer");
        });
    }

    fn a_vectored_read_fills_the_slices_in_order() {
        each_pair!(|writer, reader| {
            assert_eq!((&reader).read_vectored(&mut [])?, 0);
            (&writer).write_all(b"abcde")?;
            let (mut first, mut second) = ([0; 2], [0; 4]);
            assert_eq!(
                (&reader).read_vectored(&mut [IoSliceMut::new(&mut first), IoSliceMut::new(&mut second)])?,
                5
            );
            assert_eq!((&first, &second), (b"ab", b"cde\0"));
        });
    }

    fn timeouts_and_non_blocking_mode_give_would_block() {
        each_pair!(|stream, _silent| {
            assert_eq!(kind(stream.set_read_timeout(Some(Duration::ZERO))), InvalidInput);
            stream.try_clone()?.set_read_timeout(Some(millis(20)))?;
            assert_eq!((stream.read_timeout()?, stream.write_timeout()?), (Some(millis(20)), None));
            let began = Instant::now();
            assert_eq!(kind((&stream).read(&mut [0])), WouldBlock);
            assert!(began.elapsed() >= millis(10));
            stream.set_write_timeout(Some(millis(10)))?;
            assert_eq!(kind(io::copy(&mut io::repeat(0), &mut &stream)), WouldBlock);
            stream.set_read_timeout(None)?;
            stream.set_nonblocking(true)?;
            assert_eq!(kind((&stream).read(&mut [0])), WouldBlock);
        });
    }

    fn shutting_down_ends_a_read_that_waits() {
        each_pair!(|stream, _silent| {
            let clone = stream.try_clone()?;
            let reader = thread::spawn(move || (&clone).read(&mut [0]));
            thread::sleep(millis(5));
            stream.shutdown(Shutdown::Read)?;
            assert_eq!(reader.join().unwrap()?, 0);
        });
    }

    fn a_peek_consumes_nothing() {
        let (mut writer, reader) = tcp_pair()?;
        assert_eq!(writer.local_addr()?, reader.peer_addr()?);
        thread::spawn(move || writer.write_all(b"seen"));
        assert_eq!(reader.peek(&mut [0; 8])?, 4);
        assert_eq!(io::read_to_string(TcpStream::from(OwnedFd::from(reader)))?, "seen");
    }

    fn each_address_is_tried_until_one_accepts() {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let refusing = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        refusing.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
        let addresses = [refusing.local_addr()?.as_socket().unwrap(), listener.local_addr()?];
        assert_eq!(TcpStream::connect(&addresses[..])?.peer_addr()?, addresses[1]);
        assert_eq!(kind(TcpStream::connect(&addresses[..1])), ConnectionRefused);
        assert_eq!(kind(TcpStream::connect(&addresses[..0])), InvalidInput);
        assert_eq!(kind(TcpListener::bind(addresses[1])), AddrInUse);
    }

    fn names_are_looked_up() {
        let listener = TcpListener::bind("localhost:0")?;
        let address = listener.local_addr()?;
        assert!(("localhost", address.port()).to_socket_addrs()?.any(|found| found == address));
        assert_eq!(TcpStream::connect(format!("localhost:{}", address.port()))?.peer_addr()?, address);
        for malformed in ["localhost", "localhost:port", "local\0host:80"] {
            assert_eq!(kind(malformed.to_socket_addrs()), InvalidInput);
        }
    }

    fn a_unix_listener_has_a_path() {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("socket");
        assert_eq!(kind(UnixStream::connect(&path)), NotFound);
        let listener = UnixListener::bind(&path)?;
        assert_eq!(kind(UnixListener::bind(&path)), AddrInUse);
        let server = thread::spawn(move || (&listener).into_iter().next().unwrap()?.write_all(b"hello"));
        let client = UnixStream::connect(&path)?;
        assert_eq!(client.peer_addr()?.as_pathname(), Some(&*path));
        assert!(client.local_addr()?.is_unnamed());
        assert_eq!(io::read_to_string(client)?, "hello");
        server.join().unwrap()?;
        assert_eq!(kind(UnixStream::connect(&path)), ConnectionRefused);
        for malformed in ["", "a\0b", &"long".repeat(27)] {
            assert_eq!(kind(UnixStream::connect(malformed)), InvalidInput, "{malformed:?}");
        }
    }

    fn a_unix_listener_can_be_abstract() {
        let address = abstract_address();
        let listener = UnixListener::bind_addr(&address)?;
        listener.set_nonblocking(true)?;
        assert_eq!(kind(listener.accept()), WouldBlock);
        assert_eq!(
            UnixStream::connect_addr(&address)?.peer_addr()?.as_abstract_name(),
            address.as_abstract_name()
        );
        assert!(listener.accept()?.1.is_unnamed());
    }

    fn connecting_waits_for_room_in_a_unix_backlog() {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("socket");
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(&path)?)?;
        socket.listen(1)?;
        let listener = UnixListener::from(OwnedFd::from(socket));
        let clients = thread::spawn(move || {
            (0..10).try_for_each(|n| UnixStream::connect(&path)?.write_all(&[b'0' + n]))
        });
        thread::sleep(millis(10));
        let heard: io::Result<String> =
            listener.incoming().take(10).map(|stream| io::read_to_string(stream?)).collect();
        assert_eq!(heard?, "0123456789");
        clients.join().unwrap()?;
    }

    fn a_short_read_of_a_unix_stream_is_not_the_last() {
        // A read ends at each message that passes a descriptor. `control` passes descriptor 0.
        let (writer, mut reader) = UnixStream::pair()?;
        let passing = thread::spawn(move || {
            thread::sleep(millis(5));
            let control = [20_u64.to_ne_bytes(), [1, 0, 0, 0, 1, 0, 0, 0], [0; 8]].concat();
            for _ in 0..3 {
                let slices = [IoSlice::new(b"x")];
                SockRef::from(&writer)
                    .sendmsg(&socket2::MsgHdr::new().with_buffers(&slices).with_control(&control), 0)?;
            }
            io::Result::Ok(writer)
        });
        for _ in 0..3 {
            assert_eq!(reader.read(&mut [0; 16])?, 1);
        }
        passing.join().unwrap()?;
    }

    fn a_reset_that_cuts_a_write_short_reaches_the_next_call_and_no_other() {
        let long = vec![0; 32 << 20];
        type Writing = fn(&TcpStream, &[u8]) -> io::Result<usize>;
        let writes: [Writing; 2] = [
            |mut stream, bytes| stream.write(bytes),
            |mut stream, bytes| stream.write_vectored(&[IoSlice::new(bytes)]),
        ];
        let next_calls: [fn(&TcpStream) -> io::Result<usize>; 4] = [
            |mut stream| stream.read_to_end(&mut Vec::new()),
            |mut stream| stream.write(b"more"),
            |mut stream| stream.write_vectored(&[IoSlice::new(b"more")]),
            |stream| stream.take_error()?.map_or(Ok(0), Err),
        ];
        for (write, next_call) in writes.into_iter().flat_map(|write| next_calls.map(|next| (write, next))) {
            let (stream, mut peer) = tcp_pair()?;
            // It goes with bytes unread, which sends a reset.
            thread::spawn(move || peer.write_all(b"half a rep").and_then(|()| peer.read(&mut [0])));
            assert!(write(&stream, &long)? < long.len());
            assert_eq!(kind(next_call(&stream)), ConnectionReset);
            assert_eq!(kind((&stream).write(b"more")), BrokenPipe);
        }
    }

    fn a_write_that_a_shutdown_or_a_timeout_cuts_short_leaves_reading_alone() {
        let long = vec![0; 32 << 20];
        each_pair!(|stream, peer| {
            let (clone, mut peer) = (stream.try_clone()?, peer);
            let stopper = thread::spawn(move || {
                peer.read_exact(&mut [0])?;
                clone.shutdown(Shutdown::Write).and(peer.shutdown(Shutdown::Write)).map(|()| peer)
            });
            assert!((&stream).write(&long)? < long.len());
            let _peer = stopper.join().unwrap()?;
            assert_eq!((&stream).read(&mut [0])?, 0);
            assert_eq!(kind((&stream).write(b"more")), BrokenPipe);
        });
        each_pair!(|stream, peer| {
            stream.set_write_timeout(Some(millis(10)))?;
            assert!((&stream).write(&long)? < long.len());
            peer.shutdown(Shutdown::Write)?;
            assert_eq!((&stream).read(&mut [0])?, 0);
        });
    }

    fn settings_that_are_made_on_the_descriptor_are_obeyed() {
        each_pair!(|stream, _silent| {
            let duplicate = Socket::from(stream.as_fd().try_clone_to_owned()?);
            duplicate
                .set_read_timeout(Some(millis(10)))
                .and(duplicate.set_write_timeout(Some(millis(10))))?;
            assert_eq!(kind((&stream).read(&mut [0])), WouldBlock);
            assert_eq!(kind(io::copy(&mut io::repeat(0), &mut &stream)), WouldBlock);
            duplicate.set_read_timeout(None).and(duplicate.set_nonblocking(true))?;
            assert_eq!(kind((&stream).read(&mut [0])), WouldBlock);
        });
        each_pair!(|stream, peer| {
            stream.set_nonblocking(true).and(stream.set_read_timeout(Some(millis(1))))?;
            SockRef::from(&stream)
                .set_nonblocking(false)
                .and(SockRef::from(&stream).set_read_timeout(None))?;
            thread::spawn(move || {
                thread::sleep(millis(20));
                (&peer).write(b"x")
            });
            assert_eq!((&stream).read(&mut [0])?, 1);
        });
    }

    fn a_timeout_on_a_listener_limits_accepting_and_is_inherited() {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        SockRef::from(&listener).set_read_timeout(Some(millis(10)))?;
        assert_eq!(kind(listener.accept()), WouldBlock);
        let _silent = TcpStream::connect(listener.local_addr()?)?;
        assert_eq!(kind(listener.accept()?.0.read(&mut [0])), WouldBlock);
    }

    fn a_listener_that_is_handed_on_keeps_the_mode_that_it_was_given() {
        let hand_on: [fn(&TcpListener) -> io::Result<OwnedFd>; 2] =
            [|listener| listener.as_fd().try_clone_to_owned(), |listener| Ok(listener.try_clone()?.into())];
        for hand_on in hand_on {
            let listener = TcpListener::bind("127.0.0.1:0")?;
            let serve = || TcpStream::connect(listener.local_addr()?).and_then(|_client| listener.accept());
            serve()?;
            let duplicate = hand_on(&listener)?;
            assert!(!is_nonblocking(&duplicate));
            serve()?;
            assert!(!is_nonblocking(&duplicate));
            SockRef::from(&duplicate).set_nonblocking(true)?;
            assert_eq!(kind(listener.accept()), WouldBlock);
        }
    }
);
