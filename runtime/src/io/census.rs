//! What holds the process's descriptors.

use super::{Origin, file_call};
use crate::sys::{census, descriptor, limits};
use socket2::{Protocol, SockAddr, SockRef};
use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::panic::Location;
use std::{cmp, fmt, fs};

/// The process's open descriptors and its limit, from [`open_descriptors`]. It prints as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OpenDescriptors {
    /// The soft limit, at which opening fails with `EMFILE`.
    pub limit: u64,
    /// How far [`raise_descriptor_limit`](crate::raise_descriptor_limit) can raise it.
    pub hard_limit: u64,
    /// The largest first.
    pub groups: Vec<DescriptorGroup>,
}

/// Descriptors that differ only in their numbers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct DescriptorGroup {
    /// What they are.
    pub kind: DescriptorKind,
    /// The path or the peer, if there is one. Connections that were accepted go by the peer's host and
    /// our port, since each comes from a port of its own.
    pub target: String,
    /// The line that opened them through this crate, or converted them to one of its types.
    pub opened_at: Option<&'static Location<'static>>,
    /// Whether they are connections that the peer has closed. Many of those are nearly always a leak.
    pub close_wait: bool,
    /// In rising order.
    pub numbers: Vec<RawFd>,
}

/// What a descriptor is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DescriptorKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A terminal, a disk, `/dev/null` and the like.
    Device,
    /// A pipe, named or not.
    Pipe,
    /// A TCP socket that listens.
    TcpListener,
    /// Any other TCP socket.
    TcpStream,
    /// A UDP socket.
    UdpSocket,
    /// A Unix socket of any type.
    UnixSocket,
    /// Anything else, such as an epoll or an eventfd. The target says which.
    Other,
}

/// Lists what is open, grouped so that a leak stands out. It opens nothing itself, so it works at the
/// limit, and it covers the descriptors of other libraries too.
///
/// It makes a few system calls for each descriptor, as a file call. The process does not pause for it,
/// so a descriptor that is opened or closed meanwhile may be missed. Paths need `/proc`.
///
/// ```
/// if let Err(error) = greenroom::fs::File::open("Cargo.toml") {
///     eprintln!("{error}\n{}", greenroom::io::open_descriptors());
/// }
/// ```
#[must_use]
pub fn open_descriptors() -> OpenDescriptors {
    let libc::rlimit { rlim_cur: limit, rlim_max: hard_limit } = limits::descriptor_limits();
    let mut found = Vec::new();
    file_call(|| census::for_each_open(hard_limit, |fd| found.extend(examine(fd))));

    let is_listener = |found: &&Found| found.group.kind == DescriptorKind::TcpListener;
    let ports: HashSet<u16> =
        found.iter().filter(is_listener).filter_map(|found| Some(found.local?.port())).collect();
    let mut numbers = BTreeMap::<DescriptorGroup, Vec<RawFd>>::new();
    for Found { number, mut group, local, peer } in found {
        match (local, peer) {
            (Some(local), Some(peer))
                if group.kind == DescriptorKind::TcpStream && ports.contains(&local.port()) =>
            {
                group.target = format!("from {} on port {}", peer.ip(), local.port());
            }
            (_, Some(peer)) => group.target = format!("to {peer}"),
            (Some(local), None) if group.kind == DescriptorKind::TcpListener => {
                group.target = format!("on {local}")
            }
            // A leak of unconnected sockets has a port for each.
            (Some(local), None) => group.target = format!("on {}", local.ip()),
            (None, None) => {}
        }
        numbers.entry(group).or_default().push(number);
    }
    let mut groups =
        Vec::from_iter(numbers.into_iter().map(|(group, numbers)| DescriptorGroup { numbers, ..group }));
    groups.sort_by_key(|group| cmp::Reverse(group.numbers.len()));
    OpenDescriptors { limit, hard_limit, groups }
}

struct Found {
    number: RawFd,
    group: DescriptorGroup,
    local: Option<SocketAddr>,
    peer: Option<SocketAddr>,
}

/// `None` if it has been closed.
fn examine(fd: BorrowedFd<'_>) -> Option<Found> {
    let number = fd.as_raw_fd();
    let opened_at = Origin::of(number);
    let file_type = match descriptor::file_type(fd) {
        Err(error) if error.raw_os_error() == Some(libc::EBADF) => return None,
        file_type => file_type.unwrap_or(0),
    };
    let socket = SockRef::from(&fd);
    let (local, peer) = (socket.local_addr().ok(), socket.peer_addr().ok());
    let (kind, target) = match &local {
        Some(local) if local.is_unix() => {
            (DescriptorKind::UnixSocket, peer.iter().chain([local]).find_map(unix_name).unwrap_or_default())
        }
        Some(local) => match socket.protocol().ok().flatten().filter(|_| local.as_socket().is_some()) {
            Some(Protocol::TCP) if socket.is_listener().unwrap_or(false) => {
                (DescriptorKind::TcpListener, String::new())
            }
            Some(Protocol::TCP) => (DescriptorKind::TcpStream, String::new()),
            Some(Protocol::UDP) => (DescriptorKind::UdpSocket, String::new()),
            _ => (DescriptorKind::Other, format!("socket of family {}", local.family())),
        },
        None => {
            match fs::read_link(format!("/proc/self/fd/{number}")).unwrap_or_default().to_string_lossy() {
                link if link.starts_with("pipe:") => (DescriptorKind::Pipe, String::new()),
                link => match link.strip_prefix("anon_inode:") {
                    Some(name) => (DescriptorKind::Other, name.trim_matches(['[', ']']).to_owned()),
                    None => (DescriptorKind::of_file_type(file_type), link.into_owned()),
                },
            }
        }
    };
    let close_wait = kind == DescriptorKind::TcpStream && census::is_in_close_wait(fd).unwrap_or(false);
    // The number may have changed hands while we looked.
    let opened_at = opened_at.filter(|_| Origin::of(number) == opened_at);
    let [local, peer] = [local, peer].map(|address| address?.as_socket());
    Some(Found {
        number,
        group: DescriptorGroup { kind, target, opened_at, close_wait, numbers: Vec::new() },
        local,
        peer,
    })
}

fn unix_name(address: &SockAddr) -> Option<String> {
    let path = address.as_pathname().map(|path| path.display().to_string());
    path.or_else(|| Some(format!("@{}", String::from_utf8_lossy(address.as_abstract_namespace()?))))
}

impl OpenDescriptors {
    /// How many are open.
    #[must_use]
    pub fn count(&self) -> usize {
        self.groups.iter().map(|group| group.numbers.len()).sum()
    }
}

impl DescriptorKind {
    pub(super) fn of_file_type(file_type: libc::mode_t) -> Self {
        match file_type {
            libc::S_IFREG => Self::File,
            libc::S_IFDIR => Self::Directory,
            libc::S_IFCHR | libc::S_IFBLK => Self::Device,
            libc::S_IFIFO => Self::Pipe,
            _ => Self::Other,
        }
    }
}

impl fmt::Display for DescriptorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::File => "regular file",
            Self::Directory => "directory",
            Self::Device => "device",
            Self::Pipe => "pipe",
            Self::TcpListener => "TCP listener",
            Self::TcpStream => "TCP stream",
            Self::UdpSocket => "UDP socket",
            Self::UnixSocket => "Unix socket",
            Self::Other => "other",
        })
    }
}

impl fmt::Display for DescriptorGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A file's name can hold a line break or a terminal's escape sequence.
        let details = [
            Some(self.target.escape_debug().to_string()).filter(|target| !target.is_empty()),
            self.close_wait.then(|| "CLOSE_WAIT".to_owned()),
            self.opened_at.map(|site| format!("opened at {}:{}", site.file(), site.line())),
        ];
        let details = Vec::from_iter(details.into_iter().flatten()).join(", ");
        f.write_str(format!("{:>7}  {:<12}  {details}", self.numbers.len(), self.kind).trim_end())
    }
}

impl fmt::Display for OpenDescriptors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} descriptors are open; the limit is {} (hard limit {})",
            self.count(),
            self.limit,
            self.hard_limit
        )?;
        self.groups.iter().try_for_each(|group| write!(f, "\n{group}"))
    }
}
