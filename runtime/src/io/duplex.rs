//! Joining two connections.

use crate::sys::Defer;
use crate::task::{Builder, ShutDown};
use crate::{CancelToken, Cancelled};
use std::io::{self, ErrorKind, Read, Write};
use std::panic;
use std::sync::OnceLock;

/// A reference to a connection that one task can read while another writes, and whose sending half
/// can be closed alone. Its waits must be cancellable.
pub trait Duplex: Read + Write + Copy + Send {
    /// Tells the peer that nothing more will be sent.
    fn shutdown_write(self) -> io::Result<()>;
}

/// Copies from each connection to the other until both have ended, and returns how many bytes went
/// from `a` to `b` and from `b` to `a`. It parks, and runs one direction in a second task.
///
/// When one side stops sending, the other is told so and can still answer. The first error, a
/// deadline or cancellation ends both directions.
///
/// ```no_run
/// use greenroom::net::{TcpListener, TcpStream};
///
/// for client in TcpListener::bind("127.0.0.1:8080")?.incoming().flatten() {
///     greenroom::spawn(move || {
///         greenroom::io::copy_bidirectional(&client, &TcpStream::connect("127.0.0.1:8081")?)
///     });
/// }
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn copy_bidirectional(a: impl Duplex, b: impl Duplex) -> io::Result<(u64, u64)> {
    both(move || relay(a, b), move || relay(b, a))
}

fn relay(mut from: impl Duplex, mut to: impl Duplex) -> io::Result<u64> {
    let count = io::copy(&mut from, &mut to)?;
    to.flush()?;
    match to.shutdown_write() {
        // The peer has gone already, which the other direction will find.
        Err(error) if error.kind() == ErrorKind::NotConnected => Ok(count),
        outcome => outcome.map(|()| count),
    }
}

/// Runs two transfers at once. The first to fail cancels the other, and its error is the result.
#[track_caller]
pub(crate) fn both<A: Send, B: Send>(
    here: impl FnOnce() -> io::Result<A>,
    beside: impl FnOnce() -> io::Result<B> + Send,
) -> io::Result<(A, B)> {
    #[derive(Default)]
    struct Race {
        token: CancelToken,
        error: OnceLock<io::Error>,
    }
    impl Race {
        fn run<T>(&self, transfer: impl FnOnce() -> io::Result<T>) -> Option<T> {
            let unless_done = Defer(|| self.token.cancel());
            let value = self.token.run(transfer).map_err(|error| self.error.set(error)).ok()?;
            std::mem::forget(unless_done);
            Some(value)
        }
    }

    crate::check_cancelled()?;
    let race = Race::default();
    let values = crate::scope(|scope| {
        let beside = Builder::new().spawn_scoped(scope, || race.run(beside))?;
        let here = race.run(here);
        match beside.join() {
            Ok(beside) => io::Result::Ok(here.zip(beside)),
            Err(payload) if payload.is::<ShutDown>() => Err(Cancelled::Shutdown.into()),
            Err(payload) => panic::resume_unwind(payload),
        }
    })?;
    values.ok_or_else(|| race.error.into_inner().expect("a transfer without a value has left its error"))
}
