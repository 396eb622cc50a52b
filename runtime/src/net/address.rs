//! Turning names into addresses.

use crate::blocking;
use crate::scheduler::{Kind, Pace};
use crate::wait::{Limit, cancel};
use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::{io, iter, option, slice, vec};

/// As [`std::net::ToSocketAddrs`], except that a name is looked up without holding up other tasks.
/// A numeric address is only parsed.
pub trait ToSocketAddrs {
    /// The addresses, in the order to try them.
    type Iter: Iterator<Item = SocketAddr>;

    /// Resolves this to addresses.
    fn to_socket_addrs(&self) -> io::Result<Self::Iter>;
}

macro_rules! numeric {
    ($($address:ty),*) => {$(
        impl ToSocketAddrs for $address {
            type Iter = option::IntoIter<SocketAddr>;

            fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
                net::ToSocketAddrs::to_socket_addrs(self)
            }
        }
    )*};
}
numeric!(SocketAddr, SocketAddrV4, SocketAddrV6, (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16));

macro_rules! textual {
    ($($address:ty: $is_numeric:expr),*) => {$(
        impl ToSocketAddrs for $address {
            type Iter = vec::IntoIter<SocketAddr>;

            fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
                let is_numeric: fn(&Self) -> bool = $is_numeric;
                let resolve = || net::ToSocketAddrs::to_socket_addrs(self);
                if is_numeric(self) { resolve() } else { look_up(resolve) }
            }
        }
    )*};
}
textual!(
    str: |text| text.parse::<SocketAddr>().is_ok(),
    String: |text| text.parse::<SocketAddr>().is_ok(),
    (&str, u16): |(host, _)| host.parse::<IpAddr>().is_ok(),
    (String, u16): |(host, _)| host.parse::<IpAddr>().is_ok()
);

impl<'a> ToSocketAddrs for &'a [SocketAddr] {
    type Iter = iter::Cloned<slice::Iter<'a, SocketAddr>>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        net::ToSocketAddrs::to_socket_addrs(self)
    }
}

impl<T: ToSocketAddrs + ?Sized> ToSocketAddrs for &T {
    type Iter = T::Iter;

    fn to_socket_addrs(&self) -> io::Result<T::Iter> {
        (**self).to_socket_addrs()
    }
}

fn look_up<R>(resolve: impl FnOnce() -> io::Result<R>) -> io::Result<R> {
    static PACE: Pace = Pace::unknown();
    cancel::check()?;
    blocking::call_within(Limit::CANCEL, Kind::Lookup, &PACE, resolve)?
}

/// Tries each address in turn, and returns the first success or the last error.
pub(super) fn try_each<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last_error = None;
    for address in addresses.to_socket_addrs()? {
        match attempt(address) {
            Err(error) => last_error = Some(error),
            success => return success,
        }
    }
    Err(last_error.unwrap_or_else(no_addresses))
}

pub(super) fn no_addresses() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "could not resolve to any addresses")
}
