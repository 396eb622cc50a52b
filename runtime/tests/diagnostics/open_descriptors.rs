//! The list of open descriptors. Each test has a process to itself.

use crate::support;

use greenroom::fs::File;
use greenroom::io::{self, DescriptorGroup, DescriptorKind as Kind, Read, open_descriptors};
use greenroom::net::unix::UnixListener;
use greenroom::net::{TcpListener, TcpStream, UdpSocket};
use greenroom::process::{Command, Stdio};
use std::os::fd::{AsRawFd, OwnedFd};
use support::{exhaust_descriptors, in_task, isolated};

fn group_of(fd: &impl AsRawFd) -> DescriptorGroup {
    open_descriptors().groups.into_iter().find(|group| group.numbers.contains(&fd.as_raw_fd())).unwrap()
}

/// Kind, target, size, and the line of this file that opened it.
fn summary(fd: &impl AsRawFd) -> (Kind, String, usize, Option<u32>) {
    let DescriptorGroup { kind, target, numbers, opened_at, .. } = group_of(fd);
    assert!(opened_at.is_none_or(|site| site.file() == file!()), "{opened_at:?}");
    (kind, target, numbers.len(), opened_at.map(|site| site.line()))
}

#[test]
fn each_kind_is_listed_with_its_target_and_line_at_the_limit() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().canonicalize().unwrap().join(name).display().to_string();
        let first = line!() + 1;
        let files = [(); 3].map(|()| File::create(path("log")).unwrap());
        let same_file = File::options().read(true).open(path("log")).unwrap();
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let unix = UnixListener::bind(path("socket")).unwrap();
        let pipe = io::pipe().unwrap();
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let signals = greenroom::signal::notify(&[]).unwrap();
        let directory = std::fs::File::open("/").unwrap();
        let hoard = exhaust_descriptors(200);

        assert_eq!(summary(&files[0]), (Kind::File, path("log"), 3, Some(first)));
        assert_eq!(summary(&same_file), (Kind::File, path("log"), 1, Some(first + 1)));
        assert_eq!(summary(&udp), (Kind::UdpSocket, "on 127.0.0.1".into(), 1, Some(first + 2)));
        assert_eq!(summary(&unix), (Kind::UnixSocket, path("socket"), 1, Some(first + 3)));
        assert_eq!(summary(&pipe.0), (Kind::Pipe, String::new(), 2, Some(first + 4)));
        assert_eq!(summary(child.stdin.as_ref().unwrap()), (Kind::Pipe, String::new(), 1, Some(first + 5)));
        assert_eq!(summary(&directory), (Kind::Directory, "/".into(), 1, None));
        let all = open_descriptors();
        let below_limit = all.groups.iter().flat_map(|group| &group.numbers).filter(|&&fd| fd < 200).count();
        assert_eq!((below_limit, all.limit, all.groups[0].kind), (200, 200, Kind::Device));
        assert!(all.to_string().contains(&format!("eventfd, opened at {}:{}", file!(), first + 6)), "{all}");
        drop((hoard, signals));
        child.wait().unwrap();
    });
}

#[test]
fn connections_that_the_peer_closed_are_set_apart() {
    isolated(|| {
        in_task(1, || {
            let first = line!() + 1;
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap();
            let mut clients = Vec::from_iter((0..5).map(|_| TcpStream::connect(address).unwrap()));
            let accepted = Vec::from_iter(listener.incoming().flatten().take(5));
            clients.truncate(2);
            accepted[2..].iter().for_each(|mut stream| assert_eq!(stream.read(&mut [0]).unwrap(), 0));

            let from = format!("from 127.0.0.1 on port {}", address.port());
            assert_eq!(summary(&listener), (Kind::TcpListener, format!("on {address}"), 1, Some(first)));
            assert_eq!(summary(&clients[0]), (Kind::TcpStream, format!("to {address}"), 2, Some(first + 2)));
            assert_eq!(summary(&accepted[0]), (Kind::TcpStream, from.clone(), 2, Some(first + 3)));
            assert_eq!(summary(&accepted[4]), (Kind::TcpStream, from, 3, Some(first + 3)));
            assert!(
                !group_of(&accepted[0]).close_wait
                    && group_of(&accepted[4]).to_string().contains("CLOSE_WAIT")
            );
        });
    });
}

#[test]
fn no_line_is_blamed_for_a_number_that_other_code_has_reused() {
    isolated(|| {
        let ways_to_close: [fn(); 5] = [
            || drop(File::open("/").unwrap()),
            || drop(std::fs::File::from(File::open("/").unwrap())),
            || drop(UdpSocket::bind("127.0.0.1:0").unwrap()),
            || drop(UdpSocket::bind("127.0.0.1:0").unwrap().into_std()),
            || drop(OwnedFd::from(io::pipe().unwrap().0)),
        ];
        for open_and_close in ways_to_close {
            open_and_close();
            assert_eq!(group_of(&std::fs::File::open("/").unwrap()).opened_at, None);
        }
    });
}

#[test]
fn descriptors_far_apart_and_above_the_limit_are_found() {
    isolated(|| {
        let before = open_descriptors().count();
        assert_eq!(before, support::open_descriptors() - 1);
        for number in [256, 1000] {
            // SAFETY: the call takes no pointers, and nothing owns that number.
            assert_eq!(unsafe { libc::dup2(0, number) }, number);
        }
        drop(exhaust_descriptors(32));
        assert_eq!(open_descriptors().count(), before + 2);
    });
}

#[test]
fn a_strange_file_name_stays_on_its_line() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let line = group_of(&File::create(folder.path().join("a\n\x1b[2Jb")).unwrap()).to_string();
        assert!(line.contains(r"a\n\u{1b}[2Jb"), "{line}");
    });
}
