//! Iterating over a receiver.

use super::Receiver;
use std::fmt;
use std::iter::FusedIterator;

/// A receiver's messages, until it is disconnected and empty. Parks between them.
pub struct Iter<'a, T>(pub(super) &'a Receiver<T>);

/// A receiver's messages that need no wait.
pub struct TryIter<'a, T>(pub(super) &'a Receiver<T>);

/// As [`Iter`], owning the receiver.
pub struct IntoIter<T>(Receiver<T>);

macro_rules! iterators {
    ($($name:ident $(<$lifetime:lifetime>)?: $receive:ident),*) => {$(
        impl<T> Iterator for $name<$($lifetime,)? T> {
            type Item = T;

            #[cfg_attr(not(debug_assertions), inline(always))]
            fn next(&mut self) -> Option<T> {
                self.0.$receive().ok()
            }
        }

        impl<T> fmt::Debug for $name<$($lifetime,)? T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    )*};
}
iterators!(Iter<'_>: recv, TryIter<'_>: try_recv, IntoIter: recv);

impl<T> FusedIterator for Iter<'_, T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter(self)
    }
}
