use super::io::{self, IoSlice, PipeReader, PipeWriter, Read, Write};
use super::thread;
use crate::kind;
use crate::support::{fifo, is_nonblocking, millis, pattern};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};

/// An unnamed pipe and a named one, which the kernel treats differently.
fn pipes() -> io::Result<[(PipeReader, PipeWriter); 2]> {
    let folder = tempfile::tempdir()?;
    let path = fifo(folder.path());
    let _keeps_the_opens_from_waiting = File::options().read(true).write(true).open(&path)?;
    let [reader, writer] = [File::open(&path)?, File::create(&path)?].map(OwnedFd::from);
    Ok([io::pipe()?, (reader.into(), writer.into())])
}

cases!(
    fn a_write_larger_than_the_pipe_arrives_whole_and_changes_no_flag() {
        for (mut reader, mut writer) in pipes()? {
            let writer = thread::spawn(move || {
                let sent = pattern(400_000);
                assert_eq!(writer.write(&sent[..200_000])?, 200_000);
                assert_eq!(
                    writer.write_vectored(&Vec::from_iter(sent[200_000..].chunks(7000).map(IoSlice::new)))?,
                    200_000
                );
                io::Result::Ok(is_nonblocking(&writer))
            });
            let mut received = Vec::new();
            reader.read_to_end(&mut received)?;
            assert!(received == pattern(400_000));
            assert!(!writer.join().unwrap()? && !is_nonblocking(&reader));
        }
    }

    fn the_end_comes_when_the_last_writer_goes() {
        for (mut reader, mut writer) in pipes()? {
            assert_eq!((reader.read(&mut [])?, writer.write(&[])?), (0, 0));
            let mut clone = writer.try_clone()?;
            drop(writer);
            thread::spawn(move || {
                thread::sleep(millis(5));
                clone.write_all(b"late")
            });
            assert_eq!(io::read_to_string(reader.try_clone()?)?, "late");
        }
    }

    fn a_waiting_writer_learns_that_the_reader_has_gone() {
        for (reader, mut writer) in pipes()? {
            let writer = thread::spawn(move || io::copy(&mut io::repeat(0), &mut writer));
            thread::sleep(millis(5));
            drop(reader);
            assert_eq!(kind(writer.join().unwrap()), io::ErrorKind::BrokenPipe);
        }
    }

    fn every_packet_of_a_packet_mode_pipe_arrives() {
        for (mut reader, mut writer) in pipes()? {
            // SAFETY: the call takes no pointers.
            assert_eq!(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETFL, libc::O_DIRECT) }, 0);
            let writer = thread::spawn(move || {
                thread::sleep(millis(5));
                (1..=5).try_for_each(|length| writer.write_all(&pattern(length))).map(|()| writer)
            });
            for length in 1..=5 {
                assert_eq!(reader.read(&mut [0; 100])?, length);
            }
            writer.join().unwrap()?;
        }
    }

    fn small_writes_from_several_writers_stay_whole() {
        for (reader, writer) in pipes()? {
            for letter in b'a'..=b'd' {
                let mut writer = writer.try_clone()?;
                thread::spawn(move || (0..30).try_for_each(|_| writer.write_all(&[letter; 3000])));
            }
            drop(writer);
            let text = io::read_to_string(reader)?;
            assert_eq!(text.len(), 4 * 30 * 3000);
            assert!(text.as_bytes().chunks(3000).all(|write| write == [write[0]; 3000]));
        }
    }

    fn a_pipe_in_non_blocking_mode_fails_where_it_would_wait() {
        for (mut reader, mut writer) in pipes()? {
            for fd in [reader.as_raw_fd(), writer.as_raw_fd()] {
                // SAFETY: the call takes no pointers.
                assert_eq!(unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) }, 0);
            }
            assert_eq!(kind(reader.read(&mut [0])), io::ErrorKind::WouldBlock);
            assert_eq!(kind(io::copy(&mut io::repeat(0), &mut writer)), io::ErrorKind::WouldBlock);
        }
    }
);
