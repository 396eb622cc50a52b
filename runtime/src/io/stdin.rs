//! Standard input.

use super::input::{self, Held};
use super::macros::{descriptor_traits, reads_through_reference};
use crate::Cancelled;
use crate::sync::{Mutex, MutexGuard};
use std::fmt;
use std::io::{self, BufRead, ErrorKind, IoSliceMut, IsTerminal, Lines, Read};
use std::sync::PoisonError;

/// Standard input, as [`std::io::stdin`], whose buffer it shares.
///
/// Reads park, and obey deadlines and cancellation. One that ends so loses nothing: the part of a line
/// that had come is kept for the next. The descriptor's flags, which other processes share, are left alone.
///
/// ```no_run
/// use std::time::Duration;
///
/// let mut answer = String::new();
/// greenroom::with_timeout(Duration::from_secs(10), || greenroom::io::stdin().read_line(&mut answer))?;
/// # std::io::Result::Ok(())
/// ```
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
    held: MutexGuard<'a, Held>,
}

/// Tasks park for this, so that only one at a time waits for std's lock.
static TURN: Mutex<Held> = Mutex::new(Held::NOTHING);

impl Stdin {
    /// Parks until no other task has the lock, which is not cancellable. It may be held across any wait.
    pub fn lock(&self) -> StdinLock<'static> {
        let held = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        StdinLock { inner: crate::blocking(|| self.0.lock()), held }
    }

    fn lock_cancellable(&self) -> Result<StdinLock<'static>, Cancelled> {
        let held = TURN.lock_cancellable()?.unwrap_or_else(PoisonError::into_inner);
        Ok(StdinLock { inner: input::call(|| self.0.lock())?, held })
    }

    /// Locks it and appends a line to `buffer`.
    pub fn read_line(&self, buffer: &mut String) -> io::Result<usize> {
        self.lock_cancellable()?.read_line(buffer)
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
            self.lock_cancellable()?.$method(buffer)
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

impl StdinLock<'_> {
    /// Runs a read whose caller would not learn of the bytes if it were cancelled, and then keeps them.
    fn gather(
        &mut self,
        read: impl FnOnce(&mut Self, &mut Vec<u8>) -> io::Result<usize>,
    ) -> (Vec<u8>, io::Result<usize>) {
        let mut bytes = Vec::new();
        let outcome = read(self, &mut bytes);
        if outcome.as_ref().is_err_and(|error| Cancelled::of(error).is_some()) {
            self.held.give_back(&std::mem::take(&mut bytes));
        }
        (bytes, outcome)
    }
}

/// As std does, this keeps the text that came before an error.
fn append(text: &mut String, (bytes, outcome): (Vec<u8>, io::Result<usize>)) -> io::Result<usize> {
    let Ok(more) = str::from_utf8(&bytes) else { return outcome.and_then(|_| Err(not_utf8())) };
    text.push_str(more);
    outcome
}

pub(crate) fn not_utf8() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "stream did not contain valid UTF-8")
}

impl Read for StdinLock<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.held.read(&mut self.inner, buffer)
    }

    fn read_vectored(&mut self, buffers: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let count = self.fill_buf()?.read_vectored(buffers)?;
        self.consume(count);
        Ok(count)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        let length = buffer.len() as u64;
        let (bytes, outcome) = self.gather(|this, bytes| this.take(length).read_to_end(bytes));
        outcome.and_then(|_| (&bytes[..]).read_exact(buffer))
    }

    fn read_to_string(&mut self, text: &mut String) -> io::Result<usize> {
        append(text, self.gather(Self::read_to_end))
    }
}

impl BufRead for StdinLock<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.held.fill_buf(&mut self.inner)
    }

    fn consume(&mut self, count: usize) {
        self.held.consume(&mut self.inner, count);
    }

    fn read_line(&mut self, text: &mut String) -> io::Result<usize> {
        append(text, self.gather(|this, bytes| this.read_until(b'\n', bytes)))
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
