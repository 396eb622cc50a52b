use super::net::{Ipv4Addr, Shutdown, SocketAddr, UdpSocket};
use super::unix::UnixDatagram;
use super::{io, thread};
use crate::support::millis;
use crate::{abstract_address, kind};
use io::ErrorKind::*;
use std::os::linux::net::SocketAddrExt;

fn udp() -> io::Result<UdpSocket> {
    UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))
}

cases!(
    fn udp_keeps_boundaries_and_names_the_sender() {
        let (sender, receiver) = (udp()?, udp()?);
        let (from, to) = (sender.local_addr()?, receiver.local_addr()?);
        thread::spawn(move || {
            [&b"too long"[..], b"", b"end"].map(|datagram| sender.send_to(datagram, to).unwrap())
        });
        let mut buffer = [0; 4];
        assert_eq!(receiver.peek_from(&mut buffer)?, (4, from));
        assert_eq!((receiver.recv_from(&mut buffer)?, &buffer), ((4, from), b"too "));
        assert_eq!(receiver.recv(&mut buffer)?, 0);
        assert_eq!(receiver.peek(&mut buffer)?, 3);
        assert_eq!((receiver.recv(&mut buffer)?, &buffer), (3, b"end "));
    }

    fn udp_reports_its_errors() {
        let (socket, peer) = (udp()?, udp()?);
        let address = peer.local_addr()?;
        assert_eq!(kind(UdpSocket::bind(address)), AddrInUse);
        assert_eq!(kind(socket.peer_addr()), NotConnected);
        assert_eq!(socket.send(b"x").unwrap_err().raw_os_error(), Some(libc::EDESTADDRREQ));
        assert_eq!(socket.send_to(&[0; 70_000], address).unwrap_err().raw_os_error(), Some(libc::EMSGSIZE));
        assert_eq!(kind(socket.send_to(b"x", &[] as &[SocketAddr])), InvalidInput);

        // A connected socket takes datagrams from its peer alone.
        peer.connect(address)?;
        socket.connect(address)?;
        let clone = socket.try_clone()?;
        let waiting = thread::spawn(move || clone.recv(&mut [0]));
        thread::sleep(millis(5));
        socket.send(b"x")?;
        assert_eq!(kind(waiting.join().unwrap()), ConnectionRefused);
    }

    fn udp_keeps_its_settings() {
        let socket = udp()?;
        socket.set_broadcast(true)?;
        socket.set_ttl(7)?;
        socket.set_multicast_ttl_v4(9)?;
        socket.set_multicast_loop_v4(false)?;
        assert!(socket.broadcast()? && !socket.multicast_loop_v4()? && socket.take_error()?.is_none());
        assert_eq!((socket.ttl()?, socket.multicast_ttl_v4()?), (7, 9));
        socket.set_read_timeout(Some(millis(5)))?;
        assert_eq!(kind(socket.recv_from(&mut [0])), WouldBlock);
        socket.set_read_timeout(None)?;
        socket.set_nonblocking(true)?;
        assert_eq!(kind(socket.peek(&mut [0])), WouldBlock);
    }

    fn a_unix_datagram_names_each_form_of_sender() {
        let folder = tempfile::tempdir()?;
        let (address, path) = (abstract_address(), folder.path().join("socket"));
        let (hidden, named) = (UnixDatagram::bind_addr(&address)?, UnixDatagram::bind(&path)?);
        hidden.send_to(b"a", &path)?;
        let (_, sender) = named.recv_from(&mut [0])?;
        assert_eq!(sender.as_abstract_name(), address.as_abstract_name());
        named.send_to_addr(b"b", &sender)?;
        assert_eq!(hidden.recv_from(&mut [0])?.1.as_pathname(), Some(&*path));

        let unbound = UnixDatagram::unbound()?;
        assert_eq!(kind(unbound.send(b"c")), NotConnected);
        assert_eq!(kind(unbound.send_to(b"c", folder.path().join("missing"))), NotFound);
        unbound.connect_addr(&address)?;
        unbound.send(b"c")?;
        assert!(hidden.recv_from(&mut [0])?.1.is_unnamed());
    }

    fn a_unix_datagram_waits_for_room_in_the_peers_queue() {
        for connected in [false, true] {
            let address = abstract_address();
            let (receiver, sender) = (UnixDatagram::bind_addr(&address)?, UnixDatagram::unbound()?);
            if connected {
                sender.connect_addr(&address)?;
            }
            sender.set_write_timeout(Some(millis(10)))?;
            let clone = sender.try_clone()?;
            let send = move |n: u32| {
                if connected {
                    clone.send(&n.to_ne_bytes())
                } else {
                    clone.send_to_addr(&n.to_ne_bytes(), &address)
                }
            };
            let (queued, error) = (0..).find_map(|n| Some((n, send(n).err()?))).unwrap();
            assert_eq!(error.kind(), WouldBlock);
            sender.set_write_timeout(None)?;
            let rest = thread::spawn(move || (queued..queued + 50).try_for_each(|n| send(n).map(drop)));
            thread::sleep(millis(5));
            for n in 0..queued + 50 {
                let mut buffer = [0; 4];
                receiver.recv(&mut buffer)?;
                assert_eq!(u32::from_ne_bytes(buffer), n);
            }
            rest.join().unwrap()?;
        }
    }

    fn shutting_down_a_unix_datagram_ends_its_receives() {
        let (socket, _peer) = UnixDatagram::pair()?;
        let clone = socket.try_clone()?;
        let waiting = thread::spawn(move || clone.recv(&mut [0]));
        thread::sleep(millis(5));
        socket.shutdown(Shutdown::Read)?;
        assert_eq!((waiting.join().unwrap()?, socket.recv_from(&mut [0])?.0), (0, 0));
        socket.set_nonblocking(true)?;
        assert_eq!(kind(socket.recv(&mut [0])), WouldBlock);
    }
);
