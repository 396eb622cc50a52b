//! Unix connections, and the sockets that accept them.

use super::{SocketAddr, to_kernel};
use crate::fs;
use crate::io::Patience;
use crate::net::macros::{accepting, forward, socket_basics, socket_timeouts, stream_io};
use crate::net::socket::Socket;
use greenroom_netpoll::Direction;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net;
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

/// A Unix connection, as [`std::os::unix::net::UnixStream`]. Reads and writes park.
pub struct UnixStream(Arc<Socket<net::UnixStream>>);

socket_basics!(UnixStream, net::UnixStream);
socket_timeouts!(UnixStream);
stream_io!(UnixStream);

impl UnixStream {
    /// Connects to the listener at `path`. Parks while its backlog is full.
    #[track_caller]
    pub fn connect<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::connect_addr(&SocketAddr::from_pathname(path)?)
    }

    /// As [`connect`](Self::connect), to any form of address.
    #[track_caller]
    pub fn connect_addr(address: &SocketAddr) -> io::Result<Self> {
        Socket::connect(&to_kernel(address)?, Patience::Unlimited, Location::caller()).map(Self)
    }

    /// Two unnamed sockets that are connected to each other.
    #[track_caller]
    pub fn pair() -> io::Result<(Self, Self)> {
        Ok(Socket::pair(net::UnixStream::pair()?, Self))
    }

    /// A short read says nothing here: it also stops where descriptors or credentials were sent.
    fn read_with(
        &self,
        _: usize,
        mut read: impl FnMut(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        self.0.unless_closed(self.0.retry(Direction::Read, |stream| read(stream.as_fd()))?)
    }

    forward! {
        /// The peer's address.
        fn peer_addr() -> SocketAddr;
        /// This end's address.
        fn local_addr() -> SocketAddr;
        /// Shuts down one direction or both. Parked readers then see end-of-file.
        fn shutdown(how: Shutdown) -> ();
    }
}

/// A Unix server socket, as [`std::os::unix::net::UnixListener`]. Any number of tasks may accept on it.
pub struct UnixListener(Arc<Socket<net::UnixListener>>);

socket_basics!(UnixListener, net::UnixListener);
accepting!(UnixListener, UnixStream, SocketAddr);

impl UnixListener {
    /// Listens at `path`. That creates a file, and hands off if it is slow.
    #[track_caller]
    pub fn bind<P: AsRef<Path>>(path: P) -> io::Result<Self> {
        Self::bind_addr(&SocketAddr::from_pathname(path)?)
    }

    /// As [`bind`](Self::bind), at any form of address.
    #[track_caller]
    pub fn bind_addr(address: &SocketAddr) -> io::Result<Self> {
        Ok(Self(Socket::new(fs::call(|| net::UnixListener::bind_addr(address))?, Location::caller())))
    }

    forward! {
        /// The address that it listens on.
        fn local_addr() -> SocketAddr;
    }
}

impl<'a> IntoIterator for &'a UnixListener {
    type Item = io::Result<UnixStream>;
    type IntoIter = Incoming<'a>;

    #[track_caller]
    fn into_iter(self) -> Incoming<'a> {
        self.incoming()
    }
}
