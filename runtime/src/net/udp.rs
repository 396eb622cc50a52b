//! A UDP socket.

use super::address::{ToSocketAddrs, try_each};
use super::macros::{forward, socket_basics, socket_timeouts};
use super::socket::Socket;
use crate::sys;
use greenroom_netpoll::Direction;
use std::io::{self, ErrorKind};
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::panic::Location;
use std::sync::Arc;

/// A UDP socket, as [`std::net::UdpSocket`]. Any number of tasks may send and receive on it.
///
/// ```
/// use greenroom::net::UdpSocket;
///
/// let (sender, receiver) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
/// sender.send_to(b"ping", receiver.local_addr()?)?;
/// assert_eq!(receiver.recv_from(&mut [0; 16])?, (4, sender.local_addr()?));
/// # std::io::Result::Ok(())
/// ```
pub struct UdpSocket(Arc<Socket<net::UdpSocket>>);

socket_basics!(UdpSocket, net::UdpSocket);
socket_timeouts!(UdpSocket);

impl UdpSocket {
    /// Binds to the first of the addresses that is free.
    #[track_caller]
    pub fn bind<A: ToSocketAddrs>(addresses: A) -> io::Result<Self> {
        Ok(Self(Socket::new(try_each(addresses, net::UdpSocket::bind)?, Location::caller())))
    }

    /// Makes the first usable address the only peer.
    pub fn connect<A: ToSocketAddrs>(&self, addresses: A) -> io::Result<()> {
        try_each(addresses, |address| self.0.io.get().connect(address))
    }

    /// Sends a datagram to the peer. Parks while the socket's buffer is full.
    pub fn send(&self, datagram: &[u8]) -> io::Result<usize> {
        self.0.send(datagram)
    }

    /// As [`send`](Self::send), to the first of the addresses.
    pub fn send_to<A: ToSocketAddrs>(&self, datagram: &[u8], addresses: A) -> io::Result<usize> {
        let Some(address) = addresses.to_socket_addrs()?.next() else {
            return Err(io::Error::new(ErrorKind::InvalidInput, "no addresses to send data to"));
        };
        self.0.retry(Direction::Write, |socket| {
            sys::socket::send_to(socket.as_fd(), datagram, Some(&address.into()))
        })
    }

    /// Parks until there is a datagram. What does not fit in the buffer is lost.
    pub fn recv(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buffer, 0)
    }

    /// As [`recv`](Self::recv), and says who sent it.
    pub fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive_from(buffer, 0)
    }

    /// As [`recv`](Self::recv), and leaves the datagram to be received again.
    pub fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.receive(buffer, libc::MSG_PEEK)
    }

    /// As [`peek`](Self::peek), and says who sent it.
    pub fn peek_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.receive_from(buffer, libc::MSG_PEEK)
    }

    fn receive_from(&self, buffer: &mut [u8], flags: i32) -> io::Result<(usize, SocketAddr)> {
        let (count, sender) = self
            .0
            .retry(Direction::Read, |socket| sys::socket::receive_from(socket.as_fd(), buffer, flags))?;
        let not_ip = || io::Error::new(ErrorKind::InvalidInput, "the sender has no IP address");
        Ok((count, sender.as_socket().ok_or_else(not_ip)?))
    }

    forward! {
        /// The peer's address.
        fn peer_addr() -> SocketAddr;
        /// The address that it is bound to.
        fn local_addr() -> SocketAddr;
        /// Allows sending to a broadcast address.
        fn set_broadcast(broadcast: bool) -> ();
        /// Whether it may send to a broadcast address.
        fn broadcast() -> bool;
        /// Sets the time to live of packets that are sent.
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of packets that are sent.
        fn ttl() -> u32;
        /// Sets whether this host also gets the IPv4 multicasts that it sends.
        fn set_multicast_loop_v4(multicast_loop: bool) -> ();
        /// Whether this host also gets the IPv4 multicasts that it sends.
        fn multicast_loop_v4() -> bool;
        /// Sets whether this host also gets the IPv6 multicasts that it sends.
        fn set_multicast_loop_v6(multicast_loop: bool) -> ();
        /// Whether this host also gets the IPv6 multicasts that it sends.
        fn multicast_loop_v6() -> bool;
        /// Sets the time to live of IPv4 multicasts.
        fn set_multicast_ttl_v4(ttl: u32) -> ();
        /// The time to live of IPv4 multicasts.
        fn multicast_ttl_v4() -> u32;
        /// Joins an IPv4 multicast group.
        fn join_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Leaves an IPv4 multicast group.
        fn leave_multicast_v4(group: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Joins an IPv6 multicast group.
        fn join_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
        /// Leaves an IPv6 multicast group.
        fn leave_multicast_v6(group: &Ipv6Addr, interface: u32) -> ();
    }
}
