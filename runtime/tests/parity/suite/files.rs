use super::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use super::unix_fs::{
    self, DirBuilderExt, DirEntryExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt,
};
use super::{io, thread};
use crate::kind;
use crate::support::{fifo, is_nonblocking, millis, pattern};
use io::ErrorKind::*;
use io::{Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::time::SystemTime;
use tempfile::{tempdir, tempdir_in};

cases!(
    fn a_file_of_any_size_is_read_whole_into_one_allocation() {
        // File systems differ in whether they take a read that must not wait.
        for folder in [tempdir(), tempdir_in("/dev/shm")].into_iter().flatten() {
            let path = folder.path().join("file");
            for length in [0, 1, 1024, 4095, 4096, 4097, 8192, 1_000_003] {
                fs::write(&path, pattern(length))?;
                let bytes = fs::read(&path)?;
                assert!(bytes == pattern(length), "{length}");
                assert_eq!(bytes.capacity(), length);
            }
        }
    }

    fn a_file_that_is_not_cached_is_read_whole() {
        let folder = tempdir()?;
        let path = folder.path().join("file");
        for (length, evicted_from) in [(100, 0), (20_000, 0), (20_000, 4096)] {
            fs::write(&path, pattern(length))?;
            let file = File::open(&path)?;
            file.sync_all()?;
            // SAFETY: the call takes no pointers.
            unsafe { libc::posix_fadvise(file.as_raw_fd(), evicted_from, 0, libc::POSIX_FADV_DONTNEED) };
            assert!(fs::read(&path)? == pattern(length));
        }
    }

    fn a_short_read_of_a_generated_file_is_not_its_end() {
        // It comes in pieces of whole records, each a little under a page.
        let smaps = fs::read_to_string("/proc/self/smaps")?;
        assert!(smaps.len() > 8192 && smaps.contains("[stack]"));
        assert_eq!(fs::read("/proc/sys/kernel/ostype")?, b"Linux\n");
    }

    fn a_short_read_of_a_named_pipe_is_not_its_end() {
        let folder = tempdir()?;
        let path = fifo(folder.path());
        let writer = thread::spawn({
            let path = path.clone();
            move || {
                let mut pipe = File::create(path)?;
                ["one ", "two ", "three"].iter().try_for_each(|word| {
                    thread::sleep(millis(3));
                    pipe.write_all(word.as_bytes())
                })
            }
        });
        assert_eq!(fs::read_to_string(&path)?, "one two three");
        writer.join().unwrap()?;
    }

    fn failures_have_their_kinds() {
        let folder = tempdir()?;
        let (file, missing) = (folder.path().join("file"), folder.path().join("missing"));
        fs::write(&file, [0xff])?;
        assert_eq!(kind(fs::read_to_string(&file)), InvalidData);
        assert_eq!(kind(fs::read(&missing)), NotFound);
        assert_eq!(kind(fs::read(&folder)), IsADirectory);
        assert_eq!(kind(fs::read("a\0b")), InvalidInput);
        assert_eq!(kind(fs::read_dir(&file)), NotADirectory);
        assert_eq!(kind(fs::remove_dir(&folder)), DirectoryNotEmpty);
        assert_eq!(kind(File::create_new(&file)), AlreadyExists);
        assert_eq!(kind(OpenOptions::new().open(&file)), InvalidInput);
        assert_eq!(File::open(&file)?.write(b"x").unwrap_err().raw_os_error(), Some(libc::EBADF));
    }

    fn an_open_file_seeks_appends_and_changes() {
        let folder = tempdir()?;
        let path = folder.path().join("file");
        let mut file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        write!(file, "{}", 123_456)?;
        file.write_all_at(b"__", 2)?;
        OpenOptions::new().append(true).open(&path)?.write_all(b"78")?;
        assert_eq!(file.try_clone()?.seek(SeekFrom::End(-7))?, 1);
        let mut buffer = [0; 4];
        file.read_exact(&mut buffer)?;
        assert_eq!((&buffer, file.stream_position()?), (b"2__5", 5));
        file.read_exact_at(&mut buffer, 4)?;
        assert_eq!(&buffer, b"5678");
        file.set_len(3)?;
        file.set_modified(SystemTime::UNIX_EPOCH)?;
        let metadata = file.metadata()?;
        assert_eq!((metadata.len(), metadata.mtime(), metadata.mode() & 0o777), (3, 0, 0o600));
        unix_fs::fchown(&file, Some(metadata.uid()), None)?;
    }

    fn files_are_linked_copied_moved_and_removed() {
        let folder = tempdir()?;
        let [original, hard, soft, copy, moved] =
            ["original", "hard", "soft", "copy", "moved"].map(|name| folder.path().join(name));
        fs::write(&original, "text")?;
        fs::set_permissions(&original, Permissions::from_mode(0o640))?;
        fs::hard_link(&original, &hard)?;
        unix_fs::symlink("original", &soft)?;
        assert_eq!(fs::read_link(&soft)?.as_os_str(), "original");
        assert_eq!(fs::canonicalize(&soft)?, fs::canonicalize(&original)?);
        assert_eq!(fs::metadata(&soft)?.nlink(), 2);
        assert!(OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW).open(&soft).is_err());
        assert_eq!(fs::copy(&soft, &copy)?, 4);
        fs::rename(&copy, &moved)?;
        assert_eq!((fs::exists(&copy)?, fs::metadata(&moved)?.mode() & 0o777), (false, 0o640));
        fs::remove_file(&original)?;
        assert!(!fs::exists(&soft)? && fs::symlink_metadata(&soft)?.is_symlink());
        unix_fs::lchown(&soft, None, None)?;
        assert_eq!(kind(unix_fs::chown(&soft, None, None)), NotFound);
    }

    fn directories_are_made_listed_and_removed() {
        let folder = tempdir()?;
        let top = folder.path().join("top");
        assert_eq!(kind(fs::create_dir(top.join("a"))), NotFound);
        fs::create_dir_all(top.join("a/deep"))?;
        DirBuilder::new().recursive(true).mode(0o700).create(top.join("b/deep"))?;
        assert_eq!(fs::metadata(top.join("b"))?.mode() & 0o777, 0o700);
        fs::write(top.join("c"), "")?;
        let mut listed = Vec::new();
        for entry in fs::read_dir(&top)? {
            let entry = entry?;
            assert_eq!((entry.path(), entry.ino()), (top.join(entry.file_name()), entry.metadata()?.ino()));
            listed.push((entry.file_name(), entry.file_type()?.is_dir()));
        }
        listed.sort();
        assert_eq!(listed, [("a".into(), true), ("b".into(), true), ("c".into(), false)]);
        fs::remove_dir_all(&top)?;
        assert_eq!(fs::read_dir(&folder)?.count(), 0);
    }

    fn a_file_lock_waits_for_its_holder() {
        let folder = tempdir()?;
        let path = folder.path().join("file");
        let (mut holder, other) = (File::create(&path)?, File::open(&path)?);
        holder.lock()?;
        assert!(matches!(other.try_lock_shared(), Err(TryLockError::WouldBlock)));
        let waiter = thread::spawn(move || other.lock_shared().and_then(|()| io::read_to_string(other)));
        thread::sleep(millis(5));
        holder.write_all(b"under the lock")?;
        holder.unlock()?;
        assert_eq!(waiter.join().unwrap()?, "under the lock");
    }

    fn opening_a_named_pipe_waits_for_the_other_end_and_not_for_its_bytes() {
        for reader_is_first in [true, false] {
            let folder = tempdir()?;
            let path = fifo(folder.path());
            let open = move |reads: bool| File::options().read(reads).write(!reads).open(&path);
            let first = thread::spawn({
                let open = open.clone();
                move || open(reader_is_first)
            });
            thread::sleep(millis(20));
            assert!(!first.is_finished());
            let mut ends = [open(!reader_is_first)?, first.join().unwrap()?];
            ends.rotate_left(usize::from(reader_is_first));
            let [reader, mut writer] = ends;
            writer.write_all(b"met")?;
            assert!(!is_nonblocking(&writer) && !is_nonblocking(&reader));
            drop(writer);
            assert_eq!(io::read_to_string(reader)?, "met");
        }
    }

    fn a_whole_file_passes_through_a_named_pipe_even_if_it_is_empty() {
        for length in [0, 300_000] {
            let folder = tempdir()?;
            let (path, same_path) = (fifo(folder.path()), folder.path().join("fifo"));
            let writer = thread::spawn(move || fs::write(same_path, pattern(length)));
            assert!(fs::read(path)? == pattern(length));
            writer.join().unwrap()?;
        }
    }

    fn a_named_pipe_that_is_opened_not_to_block_never_waits() {
        let folder = tempdir()?;
        let path = fifo(folder.path());
        let mut reader = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path)?;
        assert_eq!(reader.read(&mut [0])?, 0);
        let _writer = File::create(&path)?;
        assert_eq!(kind(reader.read(&mut [0])), WouldBlock);
        assert_eq!(kind(reader.read_at(&mut [0], 0)), NotSeekable);
    }

    fn a_pipe_whose_writer_has_gone_opens_by_its_path() {
        let (reader, _) = io::pipe()?;
        let path = format!("/proc/self/fd/{}", reader.as_raw_fd());
        assert_eq!((fs::read(&path)?.len(), File::open(&path)?.read(&mut [0])?), (0, 0));
    }

    fn a_terminal_gives_lines_or_keeps_to_its_timer() {
        let (mut master, path) = crate::terminal::open();
        let mut terminal = File::options().read(true).custom_flags(libc::O_NOCTTY).open(path)?;
        master.write_all(b"one\ntwo\n")?;
        assert_eq!([terminal.read(&mut [0; 16])?, terminal.read(&mut [0; 16])?], [4, 4]);
        // SAFETY: all zeroes is a valid `termios`, and it is a live local.
        unsafe {
            let mut mode = std::mem::zeroed();
            assert_eq!(libc::tcgetattr(master.as_raw_fd(), &mut mode), 0);
            mode.c_lflag &= !libc::ICANON;
            (mode.c_cc[libc::VMIN], mode.c_cc[libc::VTIME]) = (0, 1);
            assert_eq!(libc::tcsetattr(master.as_raw_fd(), libc::TCSANOW, &mode), 0);
        }
        assert_eq!(terminal.read(&mut [0])?, 0);
    }
);
