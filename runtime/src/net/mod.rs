//! Sockets that park, with the API of [`std::net`].
//!
//! A call that has to wait parks its task in the netpoller and holds no thread. It also obeys the
//! task's [deadline](crate::with_deadline) and cancellation. On a plain thread it blocks.
//!
//! ```
//! use greenroom::net::{TcpListener, TcpStream};
//! use std::io::{self, Read, Write};
//!
//! let listener = TcpListener::bind("127.0.0.1:0")?;
//! let address = listener.local_addr()?;
//! greenroom::spawn(move || {
//!     for stream in listener.incoming().flatten() {
//!         greenroom::spawn(move || io::copy(&mut &stream, &mut &stream));
//!     }
//! });
//!
//! let mut client = TcpStream::connect(address)?;
//! client.write_all(b"echo")?;
//! let mut reply = [0; 4];
//! client.read_exact(&mut reply)?;
//! assert_eq!(&reply, b"echo");
//! # io::Result::Ok(())
//! ```

mod address;
mod connect;
mod look_up;
mod macros;
mod socket;
mod tcp_listener;
mod tcp_stream;
mod udp;
pub mod unix;

pub use address::ToSocketAddrs;
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
};
pub use tcp_listener::{Incoming, TcpListener};
pub use tcp_stream::TcpStream;
pub use udp::UdpSocket;
