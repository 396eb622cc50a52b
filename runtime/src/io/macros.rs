//! Forwarding that the std-shaped types share.

/// Implements `Read` for a type whose shared reference has it.
macro_rules! reads_through_reference {
    ($name:ty) => {
        impl std::io::Read for $name {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
                (&*self).read(buffer)
            }

            fn read_vectored(&mut self, buffers: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                (&*self).read_vectored(buffers)
            }

            fn read_exact(&mut self, buffer: &mut [u8]) -> std::io::Result<()> {
                (&*self).read_exact(buffer)
            }

            fn read_to_end(&mut self, buffer: &mut Vec<u8>) -> std::io::Result<usize> {
                (&*self).read_to_end(buffer)
            }

            fn read_to_string(&mut self, buffer: &mut String) -> std::io::Result<usize> {
                (&*self).read_to_string(buffer)
            }
        }
    };
}

/// Implements `Write` for a type whose shared reference has it.
macro_rules! writes_through_reference {
    ($name:ty) => {
        impl std::io::Write for $name {
            #[inline]
            fn write(&mut self, buffer: &[u8]) -> std::io::Result<usize> {
                (&*self).write(buffer)
            }

            fn write_vectored(&mut self, buffers: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                (&*self).write_vectored(buffers)
            }

            #[inline]
            fn write_all(&mut self, buffer: &[u8]) -> std::io::Result<()> {
                (&*self).write_all(buffer)
            }

            fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> std::io::Result<()> {
                (&*self).write_fmt(text)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                (&*self).flush()
            }
        }
    };
}

/// Implements `AsFd` and `AsRawFd`. Given the std type that `$name` converts to and from, it also
/// implements the conversions of owned descriptors.
macro_rules! descriptor_traits {
    ($name:ty, |$this:ident| $borrow:expr) => {
        impl std::os::fd::AsFd for $name {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                let $this = self;
                $borrow
            }
        }

        impl std::os::fd::AsRawFd for $name {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                std::os::fd::AsFd::as_fd(self).as_raw_fd()
            }
        }
    };
    ($name:ty, $std:ty, |$this:ident| $borrow:expr) => {
        $crate::io::macros::descriptor_traits!($name, |$this| $borrow);

        impl From<std::os::fd::OwnedFd> for $name {
            #[track_caller]
            fn from(fd: std::os::fd::OwnedFd) -> Self {
                Self::from(<$std>::from(fd))
            }
        }

        impl From<$name> for std::os::fd::OwnedFd {
            fn from(owner: $name) -> Self {
                <$std>::from(owner).into()
            }
        }

        impl std::os::fd::IntoRawFd for $name {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                <$std>::from(self).into_raw_fd()
            }
        }
    };
}

/// Builder methods that are those of the std builder in the field `inner`.
macro_rules! setters {
    ($(
        $(#[$doc:meta])*
        $visibility:vis fn $method:ident $(<$($generic:ident: $bound:path),*>)? ($($argument:ident: $type:ty),*);
    )*) => {$(
        $(#[$doc])*
        $visibility fn $method $(<$($generic: $bound),*>)? (&mut self $(, $argument: $type)*) -> &mut Self {
            self.inner.$method($($argument),*);
            self
        }
    )*};
}

pub(crate) use {descriptor_traits, reads_through_reference, setters, writes_through_reference};
