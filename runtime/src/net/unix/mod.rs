//! Unix sockets that park, with the API of [`std::os::unix::net`].
//!
//! The address type is std's, so [`SocketAddrExt`] makes abstract addresses for the methods whose
//! names end in `_addr`.
//!
//! ```
//! use greenroom::net::unix::{SocketAddr, SocketAddrExt, UnixListener, UnixStream};
//! use std::io::{self, Write};
//!
//! let address = SocketAddr::from_abstract_name(format!("greeter-{}", std::process::id()))?;
//! let listener = UnixListener::bind_addr(&address)?;
//! greenroom::spawn(move || listener.accept()?.0.write_all(b"hello"));
//! assert_eq!(io::read_to_string(UnixStream::connect_addr(&address)?)?, "hello");
//! # io::Result::Ok(())
//! ```

mod datagram;
mod stream;

pub use datagram::UnixDatagram;
pub use std::os::linux::net::SocketAddrExt;
pub use std::os::unix::net::SocketAddr;
pub use stream::{Incoming, UnixListener, UnixStream};

use socket2::SockAddr;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

fn to_kernel(address: &SocketAddr) -> io::Result<SockAddr> {
    match address.as_abstract_name() {
        Some(name) => SockAddr::unix(OsStr::from_bytes(&[b"\0", name].concat())),
        None => SockAddr::unix(address.as_pathname().unwrap_or("".as_ref())),
    }
}

fn from_kernel(address: &SockAddr) -> io::Result<SocketAddr> {
    match address.as_abstract_namespace() {
        Some(name) => SocketAddr::from_abstract_name(name),
        // std cannot make the address of a path that fills all 108 bytes, so that sender is unnamed.
        None => address
            .as_pathname()
            .and_then(|path| SocketAddr::from_pathname(path).ok())
            .map_or_else(|| SocketAddr::from_pathname(""), Ok),
    }
}
