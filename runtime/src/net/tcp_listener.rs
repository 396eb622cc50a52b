//! A TCP server socket.

use super::TcpStream;
use super::address::{ToSocketAddrs, try_each};
use super::socket::{Socket, forward, socket_basics};
use crate::Cancelled;
use socket2::{Domain, Type};
use std::io;
use std::net::{self, SocketAddr};
use std::sync::Arc;

/// A TCP server socket, as [`std::net::TcpListener`]. Any number of tasks may accept on it.
///
/// Accepting sets `O_NONBLOCK` on the descriptor, which its duplicates share.
pub struct TcpListener(Arc<Socket<net::TcpListener>>);

socket_basics!(TcpListener, net::TcpListener);

impl TcpListener {
    /// Listens on the first of the addresses that can be bound, with the longest backlog that the
    /// kernel allows (`net.core.somaxconn`).
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        try_each(addresses, |address| {
            let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            socket.listen(i32::MAX)?;
            Ok(Self(Socket::new(socket.into())))
        })
    }

    /// Parks until a client connects.
    ///
    /// When the process is out of descriptors this returns the OS error after a pause of 10 ms, so
    /// that a loop which logs it and carries on does not spin.
    pub fn accept(&self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = self.0.accept(net::TcpListener::accept)?;
        Ok((TcpStream(Socket::new(stream)), peer))
    }

    /// Accepts again and again. It ends only after it has yielded the error for a cancellation, a
    /// deadline or [`close`](Self::close).
    pub fn incoming(&self) -> Incoming<'_> {
        Incoming { listener: Some(self) }
    }

    forward! {
        /// The address that it listens on.
        fn local_addr() -> SocketAddr;
        /// Sets the time to live of packets that are sent.
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of packets that are sent.
        fn ttl() -> u32;
    }
}

/// The connections that a [`TcpListener`] accepts.
#[derive(Debug)]
#[must_use = "iterators are lazy and do nothing unless consumed"]
pub struct Incoming<'a> {
    listener: Option<&'a TcpListener>,
}

impl Iterator for Incoming<'_> {
    type Item = io::Result<TcpStream>;

    fn next(&mut self) -> Option<Self::Item> {
        let listener = self.listener?;
        let accepted = listener.accept().map(|(stream, _)| stream);
        if accepted
            .as_ref()
            .is_err_and(|error| Cancelled::of(error).is_some() || listener.0.io.check_open().is_err())
        {
            self.listener = None;
        }
        Some(accepted)
    }
}

impl std::iter::FusedIterator for Incoming<'_> {}
