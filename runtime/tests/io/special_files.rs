//! Files whose waits can last for ever: named pipes, terminals and locks. They park, and end early.

use crate::{support, terminal};

use greenroom::fs::{self, File};
use greenroom::io::{self, Read, Write};
use greenroom::{Cancelled, spawn, stats, with_timeout};
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use support::{bounded, eventually, fifo, in_task, is_nonblocking, millis};

fn as_task_and_thread(test: fn()) {
    in_task(1, test);
    bounded(test);
}

#[track_caller]
fn assert_times_out<T>(wait: impl FnOnce() -> io::Result<T>) {
    let error = with_timeout(millis(20), wait).err().expect("it succeeded");
    assert_eq!(Cancelled::of(&error), Some(Cancelled::Deadline), "{error}");
}

/// A deadline ends a read, and a write for which there is no room. Nothing that `peer` sends is lost.
#[track_caller]
fn assert_obeys_deadlines(mut reader: &File, mut writer: &File, mut peer: impl Write) {
    assert_times_out(|| reader.read(&mut [0]));
    assert_times_out(|| reader.read_to_end(&mut Vec::new()));
    peer.write_all(b"late\n").unwrap();
    let mut line = [0; 5];
    reader.read_exact(&mut line).unwrap();
    assert_eq!(&line, b"late\n");
    assert_times_out(|| writer.write_all(&vec![b'x'; 4 << 20]));
}

#[test]
fn a_deadline_ends_the_opening_of_a_named_pipe_and_leaves_no_end_open() {
    // Not beside other tests, whose children hold every open end for a moment as they start.
    support::isolated(|| {
        as_task_and_thread(|| {
            let folder = tempfile::tempdir().unwrap();
            let path = fifo(folder.path());
            assert_times_out(|| File::open(&path));
            assert_times_out(|| fs::read(&path));
            assert_times_out(|| File::create(&path));
            assert_times_out(|| fs::write(&path, "unheard"));
            let without_waiting = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&path);
            assert_eq!(without_waiting.unwrap_err().raw_os_error(), Some(libc::ENXIO));
        });
    });
}

#[test]
fn a_deadline_ends_a_read_or_write_of_a_named_pipe() {
    as_task_and_thread(|| {
        for is_lent in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let file = File::options().read(true).write(true).open(fifo(folder.path())).unwrap();
            assert!(!is_lent || !is_nonblocking(&file));
            assert_obeys_deadlines(&file, &file, &file);
            assert!(!is_nonblocking(&file));
        }
    });
}

#[test]
fn a_deadline_ends_a_read_or_write_of_a_terminal() {
    as_task_and_thread(|| {
        let (master, path) = terminal::open();
        let file = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).unwrap();
        assert_obeys_deadlines(&file, &file, &master);
        assert!(!is_nonblocking(&file));
        assert_times_out(|| (&file).read(&mut [0]));
    });
}

#[test]
fn a_deadline_ends_a_read_or_write_of_a_pipe_that_was_converted() {
    as_task_and_thread(|| {
        let (reader, writer) = std::io::pipe().unwrap();
        let [reader, writer] = [OwnedFd::from(reader), writer.into()].map(File::from);
        assert_obeys_deadlines(&reader, &writer, &writer);
    });
}

#[test]
fn tasks_that_open_and_read_a_named_pipe_hold_no_threads_and_can_all_be_cancelled() {
    in_task(2, || {
        let folder = tempfile::tempdir().unwrap();
        let path = fifo(folder.path());
        let (opened, openings) = greenroom::channel::unbounded();
        let readers = [(); 20].map(|()| {
            let (path, opened) = (path.clone(), opened.clone());
            spawn(move || File::open(path).inspect(|_| opened.send(()).unwrap())?.read(&mut [0]))
        });
        eventually("they park", || stats().tasks.parked == 20);
        let mut writer = File::create(&path).unwrap();
        assert_eq!(openings.iter().take(20).count(), 20);
        eventually("they park again", || (stats().tasks.parked, stats().files.running) == (20, 0));
        writer.write_all(&[0; 7]).unwrap();
        eventually("seven read", || readers.iter().filter(|reader| reader.is_finished()).count() == 7);
        readers.iter().for_each(|reader| reader.cancel());
        assert_eq!(readers.into_iter().flat_map(|reader| reader.join().unwrap()).sum::<usize>(), 7);
    });
}

#[test]
fn a_deadline_ends_the_wait_for_a_file_lock() {
    as_task_and_thread(|| {
        let path = tempfile::NamedTempFile::new().unwrap();
        let [holder, other] = [(); 2].map(|()| File::open(&path).unwrap());
        holder.lock().unwrap();
        assert_times_out(|| other.lock());
        assert_times_out(|| other.lock_shared());
        spawn(move || holder.unlock());
        with_timeout(support::TIME_LIMIT, || other.lock()).unwrap();
    });
}
