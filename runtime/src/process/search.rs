//! Starting a program that is to be found on the child's own `PATH`, without a `fork`.
//!
//! std forks for that, and a `fork` stops every thread while it copies the page tables of every stack.
//! Given a path it uses `posix_spawn`, which copies nothing. So the search is made here, as `execvp`
//! makes it, and each candidate is started from a copy of the command.

use super::streams::Streams;
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command};

const IS_GLIBC: bool = cfg!(target_env = "gnu");
/// Where the C library looks when there is no `PATH`.
const DEFAULT_PATH: &str = if IS_GLIBC { "/bin:/usr/bin" } else { "/usr/local/bin:/bin:/usr/bin" };
/// What std keeps in place of a string that has a zero byte. It refuses such a command without forking.
const MALFORMED: &str = "<string-with-nul>";

/// The settings that a copy needs, and that std's `Command` has no method to tell.
#[derive(Default)]
pub(super) struct Untold {
    pub arg0: Option<OsString>,
    pub process_group: Option<i32>,
    pub env_is_cleared: bool,
}

pub(super) fn spawn(command: &mut Command, untold: &Untold) -> io::Result<Child> {
    let found = own_path(command, untold).and_then(|path| Some((path, Streams::of(command)?)));
    match found {
        Some((path, streams)) => Search { command, untold, streams }.along(path),
        None => command.spawn(),
    }
}

/// The `PATH` to search, if std would fork to do so.
fn own_path<'a>(command: &'a Command, untold: &Untold) -> Option<&'a OsStr> {
    let (program, directory) = (command.get_program(), command.get_current_dir().map(Path::as_os_str));
    let is_malformed = command.get_args().chain([program]).chain(directory).any(|text| text == MALFORMED);
    if is_malformed || program.is_empty() || program.as_bytes().contains(&b'/') {
        return None;
    }
    let set = command.get_envs().find_map(|(key, value)| (key == "PATH").then_some(value));
    set.or(untold.env_is_cleared.then_some(None)).map(|path| path.unwrap_or(DEFAULT_PATH.as_ref()))
}

struct Search<'a> {
    command: &'a Command,
    untold: &'a Untold,
    streams: Streams<'a>,
}

impl Search<'_> {
    fn along(&self, path: &OsStr) -> io::Result<Child> {
        use libc::{EACCES, ENODEV, ENOENT, ENOTDIR, ESTALE, ETIMEDOUT};
        let mut folders = path.as_bytes().split(|&byte| byte == b':').peekable();
        let mut failure = ENOENT;
        while let Some(folder) = folders.next() {
            let folder = if folder.is_empty() { b"." } else { folder };
            let candidate = [folder, b"/", self.command.get_program().as_bytes()].concat();
            let candidate = OsStr::from_bytes(&candidate);
            // The last is always tried, so that a fault in the rest of the command shows.
            if folders.peek().is_some() && self.is_missing(candidate) {
                continue;
            }
            let started = self.start(candidate);
            match started.as_ref().err().and_then(io::Error::raw_os_error) {
                Some(code @ (EACCES | ENOENT | ENOTDIR | ESTALE | ENODEV | ETIMEDOUT)) => {
                    failure = if failure == EACCES { EACCES } else { code };
                }
                _ => return started,
            }
        }
        Err(io::Error::from_raw_os_error(failure))
    }

    fn is_missing(&self, candidate: &OsStr) -> bool {
        let path = self.command.get_current_dir().unwrap_or("".as_ref()).join(candidate);
        path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    fn start(&self, candidate: &OsStr) -> io::Result<Child> {
        let name = self.untold.arg0.as_deref().unwrap_or(self.command.get_program());
        match self.start_copy(Command::new(candidate).arg0(name)) {
            // glibc takes what the kernel cannot run for a script.
            Err(error) if IS_GLIBC && error.raw_os_error() == Some(libc::ENOEXEC) => {
                self.start_copy(Command::new("/bin/sh").arg(candidate))
            }
            started => started,
        }
    }

    fn start_copy(&self, copy: &mut Command) -> io::Result<Child> {
        copy.args(self.command.get_args());
        if self.untold.env_is_cleared {
            copy.env_clear();
        }
        for (key, value) in self.command.get_envs() {
            match value {
                Some(value) => copy.env(key, value),
                None => copy.env_remove(key),
            };
        }
        if let Some(directory) = self.command.get_current_dir() {
            copy.current_dir(directory);
        }
        if let Some(group) = self.untold.process_group {
            copy.process_group(group);
        }
        self.streams.copy_to(copy)?;
        copy.spawn()
    }
}
