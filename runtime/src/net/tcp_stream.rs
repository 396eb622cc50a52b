//! A TCP connection.

use super::address::ToSocketAddrs;
use super::connect;
use super::macros::{forward, socket_basics, socket_timeouts, stream_io};
use super::socket::Socket;
use crate::io::Patience;
use greenroom_netpoll::Direction;
use std::io;
use std::net::{self, Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::TcpStreamExt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// A TCP connection, as [`std::net::TcpStream`]. Reads and writes park.
///
/// One task can read while another writes, through references or [`try_clone`](Self::try_clone).
pub struct TcpStream(pub(super) Arc<Socket<net::TcpStream>>);

socket_basics!(TcpStream, net::TcpStream);
socket_timeouts!(TcpStream);
stream_io!(TcpStream);

impl TcpStream {
    /// Connects to the first of the addresses that accepts. Parks meanwhile.
    ///
    /// When an address has been silent for 250 ms, another is tried beside it, as in RFC 8305.
    #[track_caller]
    pub fn connect<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        connect::to_any(addresses.to_socket_addrs()?, Location::caller()).map(Self)
    }

    /// Connects, or fails with [`TimedOut`](io::ErrorKind::TimedOut). A timeout of zero is an error.
    #[track_caller]
    pub fn connect_timeout(address: &SocketAddr, timeout: Duration) -> io::Result<Self> {
        if timeout.is_zero() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "cannot set a 0 duration timeout"));
        }
        Socket::connect(&(*address).into(), Patience::For(timeout), Location::caller()).map(Self)
    }

    /// Reads without consuming. Parks until there is something to read.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buffer, libc::MSG_PEEK)
    }

    #[inline]
    fn read_with(
        &self,
        capacity: usize,
        mut read: impl FnMut(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let patience = self.0.patience(Direction::Read);
        self.0.unless_closed(self.0.io.retry_tcp_read(patience, capacity, |stream| read(stream.as_fd()))?)
    }

    forward! {
        /// The peer's address.
        fn peer_addr() -> SocketAddr;
        /// This end's address.
        fn local_addr() -> SocketAddr;
        /// Shuts down one direction or both. Parked readers then see end-of-file.
        fn shutdown(how: Shutdown) -> ();
        /// Sets `TCP_NODELAY`, which sends small writes at once.
        fn set_nodelay(nodelay: bool) -> ();
        /// Whether `TCP_NODELAY` is set.
        fn nodelay() -> bool;
        /// Sets `TCP_QUICKACK`, which acknowledges at once.
        fn set_quickack(quickack: bool) -> ();
        /// Whether `TCP_QUICKACK` is set.
        fn quickack() -> bool;
        /// Sets the time to live of packets that are sent.
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of packets that are sent.
        fn ttl() -> u32;
    }
}
