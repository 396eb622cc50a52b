use super::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use super::unix_fs::{
    self, DirBuilderExt, DirEntryExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt,
};
use super::{io, thread};
use crate::kind;
use crate::support::{fifo, millis, pattern};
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
);
