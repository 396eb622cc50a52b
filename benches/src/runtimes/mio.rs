//! A bare event loop: about the least that an epoll server can spend on a request.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use super::http::{self, Session};
use crate::job::Job;
use crate::measure::Report;

const LISTENER: Token = Token(usize::MAX);

pub fn run(job: Job) -> io::Result<Option<Report>> {
    if job.workload != "http" {
        return Ok(None);
    }
    let mut listener = TcpListener::bind(http::loopback(0))?;
    // SAFETY: the descriptor is open, and listening again only changes its backlog.
    if unsafe { libc::listen(listener.as_raw_fd(), http::BACKLOG.into()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut poll = Poll::new()?;
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    http::announce(listener.local_addr()?);

    let mut events = Events::with_capacity(1024);
    let mut connections = Vec::new();
    let mut buffer = [0; http::BUFFER];
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    stream.set_nodelay(true)?;
                    let token = Token(connections.len());
                    poll.registry().register(&mut stream, token, Interest::READABLE)?;
                    connections.push(Some((stream, Session::default())));
                }
            } else {
                connections[event.token().0].take_if(|(stream, session)| {
                    serve(stream, session, &mut buffer)
                        .is_err_and(|error| error.kind() != ErrorKind::WouldBlock)
                });
            }
        }
    }
}

/// Takes a short read to mean drained, which saves the read that would fail. wrk waits for each
/// response, so the send buffer never fills.
fn serve(stream: &mut TcpStream, session: &mut Session, buffer: &mut [u8]) -> io::Result<()> {
    loop {
        let length = stream.read(buffer)?;
        if length == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        stream.write_all(session.answer(&buffer[..length]))?;
        if length < buffer.len() {
            return Ok(());
        }
    }
}
