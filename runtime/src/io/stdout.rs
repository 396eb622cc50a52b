//! Standard output and standard error.
//!
//! std's lock is held only during a write, never across a park, so `println!` never waits for a parked
//! task. Exclusion among this crate's handles comes from a second lock, for which tasks park.

use super::macros::{descriptor_traits, writes_through_reference};
use crate::blocking;
use crate::executor::CallKind;
use crate::policy::CallSpeed;
use crate::record::Awaited;
use crate::wait::permits::Permits;
use std::cell::Cell;
use std::fmt;
use std::io::{self, IoSlice, IsTerminal, Write};
use std::marker::PhantomData;
use std::thread::LocalKey;

struct Stream {
    turn: Permits,
    /// How many locks the caller holds, since they nest. A task has its thread-locals to itself.
    depth: &'static LocalKey<Cell<usize>>,
    speed: CallSpeed,
}

struct Turn {
    stream: &'static Stream,
    not_send: PhantomData<*const ()>,
}

impl Stream {
    fn take_turn(&'static self) -> Turn {
        if self.depth.get() == 0 {
            self.turn.acquire(1, Awaited::Mutex);
        }
        self.depth.set(self.depth.get() + 1);
        Turn { stream: self, not_send: PhantomData }
    }

    fn call<R>(&'static self, f: impl FnOnce() -> R) -> R {
        let _turn = self.take_turn();
        blocking::call(CallKind::File, &self.speed, f)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.stream.depth.replace(self.stream.depth.get() - 1) == 1 {
            self.stream.turn.release(1);
        }
    }
}

macro_rules! output {
    ($(#[$doc:meta])* $function:ident, $handle:ident, $lock:ident) => {
        $(#[$doc])*
        #[must_use]
        pub fn $function() -> $handle {
            $handle(io::$function())
        }

        #[doc = concat!("The handle that [`", stringify!($function), "`] returns.")]
        pub struct $handle(io::$handle);

        #[doc = concat!("The lock of a [`", stringify!($handle), "`], until it is dropped.")]
        #[must_use = "the lock is released at once if it is not kept"]
        pub struct $lock<'a> {
            handle: $handle,
            _turn: Turn,
            lifetime: PhantomData<&'a ()>,
        }

        impl $handle {
            /// Parks until no other task has the lock. It may be held across any wait, and its holder
            /// may lock again. It keeps out this crate's handles, but not std's or the print macros.
            pub fn lock(&self) -> $lock<'static> {
                $lock { handle: $function(), _turn: Self::stream().take_turn(), lifetime: PhantomData }
            }

            /// Whether it is a terminal. This stands in for [`IsTerminal`], which only std can implement.
            pub fn is_terminal(&self) -> bool {
                self.0.is_terminal()
            }

            fn stream() -> &'static Stream {
                thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });
                static STREAM: Stream = Stream { turn: Permits::new(1), depth: &DEPTH, speed: CallSpeed::unknown() };
                &STREAM
            }
        }

        output!(writes &$handle, $handle, |handle| &handle.0);
        output!(writes $lock<'_>, $handle, |lock| &lock.handle.0);
        writes_through_reference!($handle);
        descriptor_traits!($handle, |handle| handle.0.as_fd());
        descriptor_traits!($lock<'_>, |lock| lock.handle.0.as_fd());

        impl From<$handle> for std::process::Stdio {
            fn from(handle: $handle) -> Self {
                handle.0.into()
            }
        }

        impl fmt::Debug for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $lock<'_> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($lock)).finish_non_exhaustive()
            }
        }
    };
    (writes $name:ty, $handle:ident, |$this:ident| $inner:expr) => {
        impl Write for $name {
            output!(calls $handle, |$this| $inner;
                write(bytes: &[u8]) -> usize,
                write_vectored(buffers: &[IoSlice<'_>]) -> usize,
                write_all(bytes: &[u8]) -> (),
                flush() -> ()
            );

            /// The text is made first, since that may park, and then goes out in one piece.
            fn write_fmt(&mut self, text: fmt::Arguments<'_>) -> io::Result<()> {
                self.write_all(fmt::format(text).as_bytes())
            }
        }
    };
    (calls $handle:ident, |$this:ident| $inner:expr; $($method:ident($($argument:ident: $type:ty)?) -> $output:ty),*) => {$(
        fn $method(&mut self $(, $argument: $type)?) -> io::Result<$output> {
            let $this = &*self;
            $handle::stream().call(|| Write::$method(&mut $inner $(, $argument)?))
        }
    )*};
}

output! {
    /// Standard output, as [`std::io::stdout`], whose buffer it shares.
    ///
    /// Other processes use the same descriptor, so its flags are left alone: a write that has to wait
    /// hands off, and is not cancellable. Tasks that wait for their turn park, so a stalled reader costs
    /// one thread however many tasks write.
    stdout, Stdout, StdoutLock
}

output! {
    /// Standard error, as [`std::io::stderr`]. It waits as [`stdout`] does.
    stderr, Stderr, StderrLock
}
