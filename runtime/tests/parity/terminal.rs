//! A pseudo-terminal for tests.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

/// Its master, and the path of the other end.
pub fn open() -> (File, PathBuf) {
    let master =
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open("/dev/ptmx").unwrap();
    let mut number: libc::c_uint = 0;
    // SAFETY: `number` is a live local.
    let unlocked = unsafe {
        libc::unlockpt(master.as_raw_fd()) == 0
            && libc::ioctl(master.as_raw_fd(), libc::TIOCGPTN, &mut number) == 0
    };
    assert!(unlocked);
    (master, format!("/dev/pts/{number}").into())
}
