//! As much HTTP as wrk needs, the same in every server, so that only the runtimes differ.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};

use crate::measure::{self, Figure};

pub const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
pub const RESPONSE: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\nHello, world!";

pub const BUFFER: usize = 1024;

/// Room for all of wrk's connections at once. A dropped one would retry only after the run.
pub const BACKLOG: u16 = 1024;

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Tells the harness where the server listens.
pub fn announce(address: SocketAddr) {
    let port = Figure::plain(address.port().into());
    measure::publish(Some(&measure::report([("port", port)])));
}

/// One connection's state. A request may be split over reads, or share one with others.
#[derive(Default)]
pub struct Session {
    matched: usize,
    output: Vec<u8>,
}

impl Session {
    /// The responses to the requests that `input` completes.
    pub fn answer(&mut self, input: &[u8]) -> &[u8] {
        const END: &[u8] = b"\r\n\r\n";
        self.output.clear();
        let mut matched = self.matched;
        for &byte in input {
            matched = if byte == END[matched] { matched + 1 } else { 0 };
            if matched == END.len() {
                matched = 0;
                self.output.extend_from_slice(RESPONSE);
            }
        }
        self.matched = matched;
        &self.output
    }
}

/// Serves a blocking stream until the client leaves.
pub fn converse(mut stream: impl Read + Write) -> io::Result<()> {
    let (mut session, mut buffer) = (Session::default(), [0; BUFFER]);
    while let length @ 1.. = stream.read(&mut buffer)? {
        stream.write_all(session.answer(&buffer[..length]))?;
    }
    Ok(())
}
