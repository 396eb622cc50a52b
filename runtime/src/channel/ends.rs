//! What the two ends of a channel do alike: take part in a select, and count their clones.

use super::selection::{Bid, Place, Reservation, Selectable};
use super::{Channel, End, Flavor, Sender, on_flavor};
use crate::wait::queue::Key;
use std::sync::Arc;
use std::sync::atomic::Ordering::*;

/// Implements `Selectable` for a wrapper of an `Arc<Channel<T>>`, and counts its clones in `$count`.
macro_rules! channel_end {
    ($name:ident, $end:expr, $count:ident) => {
        impl<T> Selectable for $name<T> {
            fn is_ready(&self) -> bool {
                on_flavor!(self.0, is_ready($end))
            }

            #[inline]
            fn reserve(&self) -> Option<Reservation> {
                on_flavor!(self.0, reserve($end))
            }

            fn confirm(&self, reservation: Reservation) -> bool {
                match (&self.0.flavor, $end, reservation) {
                    (Flavor::Rendezvous(flavor), End::Receive, Reservation::Mailbox(mailbox)) => {
                        flavor.await_message(mailbox)
                    }
                    _ => true,
                }
            }

            fn release(&self, reservation: Reservation) {
                if !matches!(reservation, Reservation::Disconnected) {
                    on_flavor!(self.0, release($end, reservation));
                }
            }

            fn enlist(&self, bid: &Bid<'_>) -> Place<'_> {
                on_flavor!(self.0, enlist($end, bid))
            }

            fn delist(&self, key: Key, chosen: bool) -> Option<Reservation> {
                on_flavor!(self.0, delist($end, key, chosen))
            }

            #[inline]
            fn identity(&self) -> usize {
                std::ptr::from_ref(&self.0.$count).addr()
            }
        }

        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                self.0.$count.fetch_add(1, Relaxed);
                Self(Arc::clone(&self.0))
            }
        }

        impl<T> Drop for $name<T> {
            fn drop(&mut self) {
                if self.0.$count.fetch_sub(1, AcqRel) == 1 {
                    on_flavor!(self.0, disconnect($end));
                }
            }
        }
    };
}

/// A `Receiver` that belongs to a channel, and not to a clock or a token.
pub(super) struct ReceivingEnd<T>(pub Arc<Channel<T>>);

channel_end!(Sender, End::Send, senders);
channel_end!(ReceivingEnd, End::Receive, receivers);
