//! A Unix datagram socket.

use super::{SocketAddr, from_kernel, to_kernel};
use crate::io::would_block;
use crate::net::macros::{forward, socket_basics, socket_timeouts};
use crate::net::socket::Socket;
use crate::{fs, sys};
use greenroom_netpoll::Direction;
use socket2::SockAddr;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

/// A Unix datagram socket, as [`std::os::unix::net::UnixDatagram`]. Sending and receiving park.
pub struct UnixDatagram(Arc<Socket<net::UnixDatagram>>);

socket_basics!(UnixDatagram, net::UnixDatagram);
socket_timeouts!(UnixDatagram);

impl UnixDatagram {
    /// A socket at `path`. That creates a file, and hands off if it is slow.
    #[track_caller]
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// As [`bind`](Self::bind), at any form of address.
    #[track_caller]
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Ok(Self(Socket::new(fs::call(|| net::UnixDatagram::bind_addr(address))?, Location::caller())))
    }

    /// A socket without an address.
    #[track_caller]
    pub fn unbound() -> io::Result<Self> {
        Ok(Self(Socket::new(net::UnixDatagram::unbound()?, Location::caller())))
    }

    /// Two unnamed sockets that are connected to each other.
    #[track_caller]
    pub fn pair() -> io::Result<(Self, Self)> {
        Ok(Socket::pair(net::UnixDatagram::pair()?, Self))
    }

    /// Makes the socket at `path` the only peer.
    pub fn connect<P: AsRef<Path>>(&self, path: P) -> io::Result<()> {
        self.0.io.get().connect(path)
    }

    /// Sends a datagram to the peer. Parks while the peer's queue is full.
    pub fn send(&self, datagram: &[u8]) -> io::Result<usize> {
        self.0.send(datagram)
    }

    /// As [`send`](Self::send), to the socket at `path`.
    pub fn send_to<P: AsRef<Path>>(&self, datagram: &[u8], path: P) -> io::Result<usize> {
        self.send_to_addr(datagram, &SocketAddr::from_pathname(path)?)
    }

    /// As [`send`](Self::send), to any form of address.
    pub fn send_to_addr(&self, datagram: &[u8], address: &SocketAddr) -> io::Result<usize> {
        let (address, patience) = (to_kernel(address)?, self.0.patience(Direction::Write));
        self.0.retry_with_pauses(patience, |socket| {
            sys::socket::send_to(socket.as_fd(), datagram, Some(&address))
        })
    }

    /// Parks until there is a datagram. What does not fit in the buffer is lost.
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.receive(buffer)?.0)
    }

    /// As [`recv`](Self::recv), and says who sent it.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let (count, sender) = self.receive(buffer)?;
        Ok((count, from_kernel(&sender)?))
    }

    fn receive(&self, buffer: &mut [u8]) -> io::Result<(usize, SockAddr)> {
        self.0.retry(Direction::Read, |socket| {
            let mut receive = || sys::socket::receive_from(socket.as_fd(), buffer, 0);
            let is_shut_down =
                || sys::descriptor::pending(socket.as_fd(), libc::POLLRDHUP) & libc::POLLRDHUP != 0;
            let mut outcome = receive();
            // The kernel tells only a blocking call that reading has been shut down.
            if would_block(&outcome) && is_shut_down() && self.0.may_wait_to_read() {
                outcome = receive();
                if would_block(&outcome) {
                    return Ok((self.0.unless_closed(0)?, SockAddr::unix("")?));
                }
            }
            outcome
        })
    }

    forward! {
        /// As [`connect`](Self::connect), to any form of address.
        fn connect_addr(address: &SocketAddr) -> ();
        /// The peer's address.
        fn peer_addr() -> SocketAddr;
        /// The address that it is bound to.
        fn local_addr() -> SocketAddr;
        /// Shuts down one direction or both. Parked receivers then get a length of zero.
        fn shutdown(how: Shutdown) -> ();
    }
}
