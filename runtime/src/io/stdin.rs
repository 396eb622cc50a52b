//! Standard input.

use super::macros::{descriptor_traits, reads_through_reference};
use crate::blocking;
use crate::scheduler::{Kind, Pace};
use crate::sync::{Mutex, MutexGuard};
use std::fmt;
use std::io::{self, BufRead, IoSliceMut, IsTerminal, Lines, Read};
use std::sync::PoisonError;

/// Standard input, as [`std::io::stdin`], whose buffer it shares.
///
/// Other processes use the same descriptor, so its flags are left alone: a read that has to wait hands
/// off, and is not cancellable. Tasks that wait for their turn park. To wait for input with a limit,
/// use [`readable`](super::readable).
#[must_use]
pub fn stdin() -> Stdin {
    Stdin(io::stdin())
}

/// The handle that [`stdin`] returns.
pub struct Stdin(io::Stdin);

/// The sole use of standard input, until it is dropped.
#[must_use = "the lock is released at once if it is not kept"]
pub struct StdinLock<'a> {
    inner: io::StdinLock<'a>,
    _turn: MutexGuard<'a, ()>,
}

/// It may last for ever, and so takes no file call's place.
fn call<R>(f: impl FnOnce() -> R) -> R {
    static PACE: Pace = Pace::unknown();
    blocking::call(Kind::Blocking, &PACE, f)
}

impl Stdin {
    /// Parks until no other task has the lock. It may be held across any wait.
    pub fn lock(&self) -> StdinLock<'static> {
        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        StdinLock { inner: call(|| self.0.lock()), _turn }
    }

    /// Locks it and appends a line to `buffer`.
    pub fn read_line(&self, buffer: &mut String) -> io::Result<usize> {
        self.lock().read_line(buffer)
    }

    /// Locks it and yields its lines.
    #[must_use = "iterators are lazy and do nothing unless consumed"]
    pub fn lines(self) -> Lines<StdinLock<'static>> {
        self.lock().lines()
    }

    /// Whether it is a terminal. This stands in for [`IsTerminal`], which only std can implement.
    pub fn is_terminal(&self) -> bool {
        self.0.is_terminal()
    }
}

/// Each of these holds the lock throughout, as std's does.
macro_rules! locked {
    ($($method:ident($buffer:ty) -> $output:ty;)*) => {$(
        fn $method(&mut self, buffer: $buffer) -> io::Result<$output> {
            self.lock().$method(buffer)
        }
    )*};
}

impl Read for &Stdin {
    locked! {
        read(&mut [u8]) -> usize;
        read_vectored(&mut [IoSliceMut<'_>]) -> usize;
        read_exact(&mut [u8]) -> ();
        read_to_end(&mut Vec<u8>) -> usize;
        read_to_string(&mut String) -> usize;
    }
}

impl Read for StdinLock<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        call(|| self.inner.read(buffer))
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        call(|| self.inner.read_vectored(buffers))
    }
}

impl BufRead for StdinLock<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        call(|| self.inner.fill_buf())
    }

    fn consume(&mut self, count: usize) {
        self.inner.consume(count);
    }
}

reads_through_reference!(Stdin);
descriptor_traits!(Stdin, |stdin| stdin.0.as_fd());
descriptor_traits!(StdinLock<'_>, |lock| lock.inner.as_fd());

impl fmt::Debug for Stdin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for StdinLock<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
