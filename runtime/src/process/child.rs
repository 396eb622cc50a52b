//! A running program.

use super::{ExitStatus, Output};
use crate::io::pipe::{End, pipe_end};
use crate::io::{Evented, Patience, Site, both, retry_with_pauses};
use crate::sys::descriptor;
use greenroom_netpoll::Direction;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::panic::Location;
use std::{fmt, process};

pipe_end! {
    /// The pipe to a child's standard input. Writes park, and dropping it ends the input.
    ChildStdin, process::ChildStdin, writes
}

pipe_end! {
    /// The pipe from a child's standard output. Reads park.
    ChildStdout, process::ChildStdout, reads
}

pipe_end! {
    /// The pipe from a child's standard error. Reads park.
    ChildStderr, process::ChildStderr, reads
}

/// A child process, as [`std::process::Child`]. Dropping it neither kills it nor waits for it.
pub struct Child {
    inner: process::Child,
    /// Its standard input, if that is piped.
    pub stdin: Option<ChildStdin>,
    /// Its standard output, if that is piped.
    pub stdout: Option<ChildStdout>,
    /// Its standard error, if that is piped.
    pub stderr: Option<ChildStderr>,
}

impl Child {
    pub(super) fn new(mut inner: process::Child, wrap: fn(OwnedFd, Site) -> End, site: Site) -> Self {
        Self {
            stdin: inner.stdin.take().map(|pipe| ChildStdin(wrap(pipe.into(), site))),
            stdout: inner.stdout.take().map(|pipe| ChildStdout(wrap(pipe.into(), site))),
            stderr: inner.stderr.take().map(|pipe| ChildStderr(wrap(pipe.into(), site))),
            inner,
        }
    }

    /// Its process id.
    #[must_use]
    pub fn id(&self) -> u32 {
        self.inner.id()
    }

    /// Sends it `SIGKILL`, unless it has been waited for.
    pub fn kill(&mut self) -> io::Result<()> {
        self.inner.kill()
    }

    /// Its status, if it has ended.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.inner.try_wait()
    }

    /// Closes its input, and parks until it ends. A deadline or cancellation leaves it running.
    ///
    /// The wait takes a descriptor. If there is none to be had, or the kernel has no pidfd, this looks
    /// again after pauses of up to 10 ms.
    #[track_caller]
    pub fn wait(&mut self) -> io::Result<ExitStatus> {
        self.wait_for(Location::caller())
    }

    pub(super) fn wait_for(&mut self, site: Site) -> io::Result<ExitStatus> {
        self.stdin = None;
        if let Some(status) = self.try_wait()? {
            return Ok(status);
        }
        // It has not been reaped, so its id is still its own.
        let pidfd = descriptor::pidfd(self.id());
        let mut reap = || self.try_wait()?.ok_or_else(|| ErrorKind::WouldBlock.into());
        match pidfd {
            Ok(pidfd) => Evented::new(pidfd, site).retry(Direction::Read, Patience::Unlimited, |_| reap()),
            Err(_) => retry_with_pauses(|| None, reap),
        }
    }

    /// Closes its input, collects whichever outputs are piped, and parks until it ends. A deadline or
    /// cancellation kills it, since the caller no longer could.
    #[track_caller]
    pub fn wait_with_output(mut self) -> io::Result<Output> {
        self.stdin = None;
        let site = Location::caller();
        let pipes = (self.stdout.take(), self.stderr.take());
        self.finish(|child| {
            let (stdout, stderr) = match pipes {
                // It may fill either pipe while we read the other.
                (stdout @ Some(_), stderr @ Some(_)) => both(|| drain(stdout), || drain(stderr))?,
                (stdout, stderr) => (drain(stdout)?, drain(stderr)?),
            };
            Ok(Output { status: child.wait_for(site)?, stdout, stderr })
        })
    }

    /// Leaves no process behind, however `wait` ends.
    pub(super) fn finish<R>(self, wait: impl FnOnce(&mut Self) -> R) -> R {
        struct Reaper(Child);
        impl Drop for Reaper {
            fn drop(&mut self) {
                // After an error, as when `SIGCHLD` is ignored, the id may be another process's.
                if matches!(self.0.try_wait(), Ok(None)) && self.0.kill().is_ok() {
                    _ = crate::shield(|| self.0.wait());
                }
            }
        }
        wait(&mut Reaper(self).0)
    }
}

fn drain(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.map(|mut pipe| pipe.read_to_end(&mut bytes)).transpose()?;
    Ok(bytes)
}

impl From<process::Child> for Child {
    #[track_caller]
    fn from(inner: process::Child) -> Self {
        Self::new(inner, End::adopt, Location::caller())
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stdin, stdout, stderr, .. } = self;
        f.debug_struct("Child")
            .field("stdin", stdin)
            .field("stdout", stdout)
            .field("stderr", stderr)
            .finish_non_exhaustive()
    }
}
