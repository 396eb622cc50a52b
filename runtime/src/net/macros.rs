//! The methods and traits that the socket types have in common.

/// The methods and traits that every socket type has. `$name` wraps an `Arc<Socket<$std>>`.
macro_rules! socket_basics {
    ($name:ident, $std:ty) => {
        impl $name {
            /// Another handle to the same socket. It shares the descriptor, so this cannot fail.
            pub fn try_clone(&self) -> std::io::Result<Self> {
                Ok(Self(std::sync::Arc::clone(&self.0)))
            }

            /// Closes the socket for all its handles. Calls that wait on it, and later ones, fail
            /// with [`NotConnected`](std::io::ErrorKind::NotConnected).
            ///
            /// It is shut down in the kernel, and so for duplicates of its descriptor too. The
            /// descriptor itself is released with the last handle.
            pub fn close(&self) {
                self.0.close();
            }

            /// Makes calls fail with [`WouldBlock`](std::io::ErrorKind::WouldBlock) where they would park.
            pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
                self.0.set_nonblocking(nonblocking)
            }

            /// A receiver for [`select!`](crate::select) that has a message whenever reading or
            /// accepting would not wait, as [`io::readable`](crate::io::readable). It counts as one
            /// of the socket's handles.
            #[must_use]
            pub fn readable(&self) -> $crate::channel::Receiver<()> {
                $crate::io::readable_part(std::sync::Arc::clone(&self.0), |socket| &socket.io)
            }

            /// Takes the socket's pending error (`SO_ERROR`).
            pub fn take_error(&self) -> std::io::Result<Option<std::io::Error>> {
                self.0.take_error()
            }

            /// Converts to std's type, with the same mode and timeouts. While other handles exist
            /// that takes a new descriptor, which can fail. It also fails if a reset cut a write short
            /// and no call has reported it yet, since std's type would not.
            pub fn into_std(self) -> std::io::Result<$std> {
                self.0.into_std()
            }
        }

        /// Keeps the socket's mode and timeouts.
        impl From<$std> for $name {
            #[track_caller]
            fn from(socket: $std) -> Self {
                Self($crate::net::socket::Socket::adopt(socket, std::panic::Location::caller()))
            }
        }

        /// While other handles exist this takes a new descriptor. If none is free it parks until one is, or
        /// until they are gone, where `into_std` returns the error.
        impl From<$name> for $std {
            fn from(socket: $name) -> Self {
                socket.0.into_std_eventually()
            }
        }

        $crate::io::macros::descriptor_traits!($name, $std, |socket| std::os::fd::AsFd::as_fd(
            socket.0.io.expose()
        ));

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.io.get().fmt(f)
            }
        }
    };
}

/// The timeout methods of a socket type that reads and writes.
macro_rules! socket_timeouts {
    ($name:ident) => {
        impl $name {
            /// Limits how long each read waits. One that times out fails with
            /// [`WouldBlock`](std::io::ErrorKind::WouldBlock), as std's does. Zero is an error.
            pub fn set_read_timeout(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
                self.0.io.get().set_read_timeout(timeout)?;
                self.0.note_timeout(greenroom_netpoll::Direction::Read, timeout);
                Ok(())
            }

            /// As [`set_read_timeout`](Self::set_read_timeout), for writes.
            pub fn set_write_timeout(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
                self.0.io.get().set_write_timeout(timeout)?;
                self.0.note_timeout(greenroom_netpoll::Direction::Write, timeout);
                Ok(())
            }

            $crate::net::macros::forward! {
                /// The read timeout.
                fn read_timeout() -> Option<std::time::Duration>;
                /// The write timeout.
                fn write_timeout() -> Option<std::time::Duration>;
            }
        }
    };
}

/// Reading and writing, for a stream type with a `read_with` that retries a read of some capacity.
macro_rules! stream_io {
    ($name:ident) => {
        $crate::io::macros::reads_through_reference!($name);
        $crate::io::macros::writes_through_reference!($name);

        impl std::io::Read for &$name {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                self.read_with(buffer.len(), |fd| $crate::sys::socket::receive(fd, buffer, 0))
            }

            fn read_vectored(&mut self, buffers: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                match buffers
                    .iter()
                    .take($crate::sys::descriptor::MAX_SLICES)
                    .map(|buffer| buffer.len())
                    .sum()
                {
                    // As `readv`, which unlike `recvmsg` does not wait when there is no room.
                    0 => self.0.io.check_open().map(|()| 0),
                    capacity => {
                        self.read_with(capacity, |fd| $crate::sys::socket::receive_vectored(fd, buffers))
                    }
                }
            }
        }

        impl std::io::Write for &$name {
            #[inline]
            fn write(&mut self, buffer: &[u8]) -> std::io::Result<usize> {
                self.0.write(buffer)
            }

            fn write_vectored(&mut self, buffers: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                self.0.write_vectored(buffers)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }

        impl $crate::io::Duplex for &$name {
            fn shutdown_write(self) -> std::io::Result<()> {
                self.shutdown(std::net::Shutdown::Write)
            }
        }
    };
}

/// `accept` and `incoming`, for a listener whose connections are a `$stream` from an `$address`.
macro_rules! accepting {
    ($name:ident, $stream:ident, $address:ty) => {
        impl $name {
            /// Parks until a client connects.
            ///
            /// When the process is out of descriptors this returns the OS error after a pause of
            /// 10 ms, so that a loop which logs it and carries on does not spin.
            #[track_caller]
            pub fn accept(&self) -> std::io::Result<($stream, $address)> {
                self.accept_for(std::panic::Location::caller())
            }

            /// Accepts again and again. It ends only after it has yielded the error for a
            /// cancellation, a deadline or [`close`](Self::close).
            #[track_caller]
            pub fn incoming(&self) -> Incoming<'_> {
                Incoming { listener: Some(self), site: std::panic::Location::caller() }
            }

            fn accept_for(&self, site: $crate::io::Site) -> std::io::Result<($stream, $address)> {
                let (stream, peer) = self.0.accept(|listener| listener.accept())?;
                Ok(($stream($crate::net::socket::Socket::accepted(stream, &self.0, site)), peer))
            }
        }

        #[doc = concat!("The connections that a [`", stringify!($name), "`] accepts.")]
        #[derive(Debug)]
        #[must_use = "iterators are lazy and do nothing unless consumed"]
        pub struct Incoming<'a> {
            listener: Option<&'a $name>,
            site: $crate::io::Site,
        }

        impl Iterator for Incoming<'_> {
            type Item = std::io::Result<$stream>;

            fn next(&mut self) -> Option<Self::Item> {
                let listener = self.listener?;
                let accepted = listener.accept_for(self.site).map(|(stream, _)| stream);
                let is_last =
                    |error| $crate::Cancelled::of(error).is_some() || listener.0.io.check_open().is_err();
                if accepted.as_ref().is_err_and(is_last) {
                    self.listener = None;
                }
                Some(accepted)
            }
        }

        impl std::iter::FusedIterator for Incoming<'_> {}
    };
}

/// Methods that never wait, and so are std's own.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $method:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        pub fn $method(&self $(, $argument: $type)*) -> std::io::Result<$output> {
            self.0.io.get().$method($($argument),*)
        }
    )*};
}

pub(super) use {accepting, forward, socket_basics, socket_timeouts, stream_io};
