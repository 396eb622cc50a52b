//! Sockets, pipes, files and child processes. Nothing here outlasts its act: no port, and no file.

use super::Act;
use crate::actor::Actor;
use crate::invariants::{TOTALS, check_delivery};
use greenroom::net::unix::{UnixDatagram, UnixStream};
use greenroom::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use greenroom::process::{Command, Stdio};
use greenroom::{fs, io, with_timeout};
use socket2::SockRef;
use std::io::{ErrorKind, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub const ACTS: &[Act] = &[tcp, unix_stream, pipe, udp, unix_datagram, close_under_readers, file, child];

fn random_bytes(actor: &mut Actor) -> Vec<u8> {
    let most = 1 << actor.rng.u8(..=18);
    let mut bytes = vec![0; actor.rng.usize(..most)];
    actor.rng.fill(&mut bytes);
    bytes
}

fn check_bytes(sent: &[u8], received: &[u8]) {
    assert!(sent == received, "{} bytes were sent, and {} others arrived", sent.len(), received.len());
    TOTALS.bytes.fetch_add(sent.len(), Relaxed);
}

/// Sends random bytes in random pieces. `finish` must give the reader its end of file.
fn transfer<W: Write + Send + 'static>(
    actor: &mut Actor,
    mut writer: W,
    mut reader: impl Read,
    finish: fn(W),
) {
    let (sent, piece) = (random_bytes(actor), actor.rng.usize(4000..100_000));
    let sender = actor.spawn(move |actor| {
        for piece in sent.chunks(piece) {
            writer.write_all(piece).unwrap();
            actor.pause();
        }
        finish(writer);
        sent
    });
    let mut received = Vec::new();
    if let Err(error) = with_timeout(actor.moment(), || reader.read_to_end(&mut received)) {
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        reader.read_to_end(&mut received).unwrap();
    }
    check_bytes(&sender.join(), &received);
}

/// Both ends close by a reset, so that no port is left in TIME_WAIT.
fn connection(actor: &mut Actor) -> [TcpStream; 2] {
    let without_linger = |stream: TcpStream| {
        SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
        stream
    };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let client = actor.spawn(move |_| without_linger(TcpStream::connect(address).unwrap()));
    [without_linger(listener.accept().unwrap().0), client.join()]
}

fn tcp(actor: &mut Actor) {
    let [server, client] = connection(actor);
    client.set_nodelay(true).unwrap();
    transfer(actor, client.try_clone().unwrap(), server, |client| client.shutdown(Shutdown::Write).unwrap());
}

fn unix_stream(actor: &mut Actor) {
    let (writer, reader) = UnixStream::pair().unwrap();
    SockRef::from(&writer).set_send_buffer_size(8 << 10).unwrap();
    transfer(actor, writer, reader, drop);
}

fn pipe(actor: &mut Actor) {
    let (reader, writer) = io::pipe().unwrap();
    transfer(actor, writer, reader, drop);
}

/// Several receivers on one socket take a datagram each. So few cannot overflow its buffer.
fn datagrams(
    actor: &mut Actor,
    send: impl Fn(&[u8]) -> io::Result<usize> + Send + 'static,
    receive: impl Fn(&mut [u8]) -> io::Result<usize> + Send + Sync + 'static,
) {
    let count = actor.rng.u8(1..8);
    let sender = actor.spawn(move |actor| {
        for number in 0..count {
            actor.pause();
            send(&[number]).unwrap();
        }
    });
    let received = actor.together(count.into(), move |_, _| {
        let mut datagram = [0; 2];
        assert_eq!(receive(&mut datagram).unwrap(), 1);
        datagram[0].into()
    });
    sender.join();
    check_delivery(count.into(), received);
}

fn udp(actor: &mut Actor) {
    let [from, to] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    from.connect(to.local_addr().unwrap()).unwrap();
    to.connect(from.local_addr().unwrap()).unwrap();
    datagrams(actor, move |datagram| from.send(datagram), move |buffer| to.recv(buffer));
}

fn unix_datagram(actor: &mut Actor) {
    let (from, to) = UnixDatagram::pair().unwrap();
    datagrams(actor, move |datagram| from.send(datagram), move |buffer| to.recv(buffer));
}

/// Other acts reuse the descriptor's number at once, and their bytes must not show up here.
fn close_under_readers(actor: &mut Actor) {
    let ends = Arc::new(connection(actor));
    actor.together(3, move |actor, role| {
        actor.pause();
        match role {
            0 => ends[0].close(),
            _ => _ = (&ends[0]).read(&mut [0]).expect_err("the socket was closed"),
        }
    });
}

fn file(actor: &mut Actor) {
    actor.together(3, |actor, _| {
        let (path, written) = (tempfile::NamedTempFile::new().unwrap().into_temp_path(), random_bytes(actor));
        fs::OpenOptions::new().append(true).open(&path).unwrap().write_all(&written).unwrap();
        check_bytes(&written, &fs::read(&path).unwrap());
    });
}

fn child(actor: &mut Actor) {
    let mut cat = Command::new("cat").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    transfer(actor, cat.stdin.take().unwrap(), cat.stdout.take().unwrap(), drop);
    assert!(cat.wait().unwrap().success());
}
