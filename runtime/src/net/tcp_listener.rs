//! A TCP server socket.

use super::TcpStream;
use super::address::{ToSocketAddrs, try_each};
use super::macros::{accepting, forward, socket_basics};
use super::socket::Socket;
use socket2::{Domain, Type};
use std::io;
use std::net::{self, SocketAddr};
use std::panic::Location;
use std::sync::Arc;

/// A TCP server socket, as [`std::net::TcpListener`]. Any number of tasks may accept on it.
pub struct TcpListener(Arc<Socket<net::TcpListener>>);

socket_basics!(TcpListener, net::TcpListener);
accepting!(TcpListener, TcpStream, SocketAddr);

impl TcpListener {
    /// Listens on the first of the addresses that can be bound, with the longest backlog that the
    /// kernel allows (`net.core.somaxconn`).
    #[track_caller]
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        let site = Location::caller();
        try_each(addresses, |address| {
            let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            socket.listen(i32::MAX)?;
            Ok(Self(Socket::new(socket.into(), site)))
        })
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
