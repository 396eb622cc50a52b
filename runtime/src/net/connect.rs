//! Connecting to the first of several addresses that answers, as in RFC 8305 ("Happy Eyeballs").

use super::address::no_addresses;
use super::socket::Socket;
use crate::io::{Evented, Patience, Site, would_block};
use crate::sys::descriptor;
use greenroom_netpoll::Direction;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

/// How long an attempt runs before the next is begun beside it. The RFC recommends this figure.
const HEAD_START: Duration = Duration::from_millis(250);

type Stream = Arc<Socket<TcpStream>>;

struct Attempt {
    /// Its place among the addresses.
    place: usize,
    address: SocketAddr,
    stream: Stream,
}

/// If all fail, the error is the last address's, as with std.
pub(super) fn to_any(addresses: impl Iterator<Item = SocketAddr>, site: Site) -> io::Result<Stream> {
    let mut untried = VecDeque::from_iter(addresses.enumerate());
    let (mut running, mut errors, mut next) = (Vec::new(), Vec::new(), 0);
    loop {
        if let Some((place, address)) = untried.remove(std::mem::take(&mut next)) {
            crate::check_cancelled()?;
            match Socket::begin_connecting(&address.into(), site) {
                Ok(stream) => running.push(Attempt { place, address, stream }),
                Err(error) => {
                    errors.push((place, error));
                    continue;
                }
            }
        }
        let Some(newest) = running.last() else {
            let last = errors.into_iter().max_by_key(|(place, _)| *place);
            return Err(last.map_or_else(no_addresses, |(_, error)| error));
        };
        let patience = if untried.is_empty() { Patience::Unlimited } else { Patience::For(HEAD_START) };
        match first_to_end(&running, patience, site) {
            Ok((index, Ok(()))) => return Ok(running.remove(index).stream),
            Ok((index, Err(error))) => errors.push((running.remove(index).place, error)),
            // Silence often means that a whole family is unreachable, so the other goes next.
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                let is_other = |(_, address): &(_, SocketAddr)| address.is_ipv4() != newest.address.is_ipv4();
                next = untried.iter().position(is_other).unwrap_or(0);
            }
            Err(error) => return Err(error),
        }
    }
}

/// Waits for an attempt to end, and returns its index and outcome.
fn first_to_end(running: &[Attempt], patience: Patience, site: Site) -> io::Result<(usize, io::Result<()>)> {
    let look = || {
        let outcomes = running.iter().map(|attempt| attempt.stream.try_connect(&attempt.address.into()));
        outcomes.enumerate().find(|(_, outcome)| !would_block(outcome)).ok_or(ErrorKind::WouldBlock.into())
    };
    let sockets = running.iter().map(|attempt| attempt.stream.io.get().as_fd());
    match (running.len() > 1).then(|| descriptor::any_writable(sockets)) {
        Some(Ok(any)) => Evented::new(any, site).retry(Direction::Read, patience, |_| look()),
        // With no descriptor to spare for watching them all, the newest is the best hope.
        _ => running[running.len() - 1].stream.io.retry(Direction::Write, patience, |_| look()),
    }
}
