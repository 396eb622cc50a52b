//! `select!`, and the little that it needs at run time.

/// Waits until one of several channel operations is ready, completes it, and runs its arm.
///
/// | Arm | Runs when |
/// |---|---|
/// | `recv(receiver) -> result => body` | a message arrives, or the channel is disconnected |
/// | `send(sender, message) -> result => body` | there is room, or the channel is disconnected |
/// | `default => body` | no operation is ready now |
/// | `default(timeout) => body` | none is ready within `timeout` |
/// | `cancelled -> cause => body` | the task is cancelled or its deadline passes |
///
/// Exactly one operation happens, chosen at random among those that are ready. A `message` is
/// evaluated only if its arm is chosen. Bodies run inline, so `break`, `return` and `?` work.
///
/// ```
/// use greenroom::channel::{self, select};
/// use std::time::Duration;
///
/// let (requests, _inbox) = channel::bounded(1);
/// let (_outbox, replies) = channel::bounded::<u32>(1);
/// let outcome = select! {
///     send(requests, "ping") -> sent => if sent.is_ok() { "sent" } else { "closed" },
///     recv(replies) -> _ => "a reply",
///     default(Duration::from_secs(1)) => "timed out",
/// };
/// assert_eq!(outcome, "sent");
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => { $crate::__select!(@split Fair [] [] [] (0) $($arms)*) };
}

/// As [`select!`], but of several operations that are ready, the first one listed wins.
#[macro_export]
macro_rules! select_biased {
    ($($arms:tt)*) => { $crate::__select!(@split Biased [] [] [] (0) $($arms)*) };
}

/// Takes one arm at a time. Its state is the order, the operations, the default arm, the cancelled
/// arm, and the next index.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    (@split $order:ident [$(($kind:ident $handle:ident $index:tt $end:expr, [$($message:expr)?] $result:pat => $body:expr))*]
        [$($timeout:expr => $default:expr)?] [$($cause:pat => $cancelled:expr)?] $next:tt
    ) => { match ($(&$end,)*) { ($($handle,)*) => {
        // The match keeps temporaries alive, as in `recv(maybe.unwrap_or(&never()))`.
        $(let $handle: &$crate::channel::__support::$kind::End<_> = $handle;)*
        let (timeout, cancellable) = (::core::option::Option::None $(.or($timeout))?, false $(|| { stringify!($cause); true })?);
        let arms = &mut [$($crate::channel::__support::$kind::arm($handle, $index)),*];
        match $crate::channel::__support::select(arms, $crate::channel::__support::Order::$order, timeout, cancellable) {
            $(::core::result::Result::Ok(chosen) if chosen.index == $index => {
                let $result = $crate::channel::__support::$kind::resume($handle, chosen).$kind($handle $(, $message)?);
                $body
            })*
            $(::core::result::Result::Err(::core::option::Option::None) => $default,)?
            $(::core::result::Result::Err(::core::option::Option::Some($cause)) => $cancelled,)?
            _ => ::core::unreachable!(),
        }
    }}};

    (@split $order:ident $operations:tt $default:tt $cancelled:tt $next:tt
        $kind:ident $(($($arguments:tt)*))? $(-> $result:pat)? => $body:block, $($rest:tt)*
    ) => {
        $crate::__select!(@add $order $operations $default $cancelled $next $kind ($($($arguments)*)?) [$($result)?] $body; $($rest)*)
    };
    (@split $order:ident $operations:tt $default:tt $cancelled:tt $next:tt
        $kind:ident $(($($arguments:tt)*))? $(-> $result:pat)? => $body:expr $(, $($rest:tt)*)?
    ) => {
        $crate::__select!(@add $order $operations $default $cancelled $next $kind ($($($arguments)*)?) [$($result)?] $body; $($($rest)*)?)
    };
    (@split $order:ident $operations:tt $default:tt $cancelled:tt $next:tt
        $kind:ident $(($($arguments:tt)*))? $(-> $result:pat)? => $body:block $($rest:tt)*
    ) => {
        $crate::__select!(@add $order $operations $default $cancelled $next $kind ($($($arguments)*)?) [$($result)?] $body; $($rest)*)
    };

    (@add $order:ident [$($operations:tt)*] $default:tt $cancelled:tt $next:tt
        recv ($end:expr $(,)?) [$result:pat] $body:expr; $($rest:tt)*
    ) => {
        $crate::__select!(@split $order [$($operations)* (recv handle $next $end, [] $result => $body)] $default $cancelled ($next + 1) $($rest)*)
    };
    (@add $order:ident [$($operations:tt)*] $default:tt $cancelled:tt $next:tt
        send ($end:expr, $message:expr $(,)?) [$result:pat] $body:expr; $($rest:tt)*
    ) => {
        $crate::__select!(@split $order [$($operations)* (send handle $next $end, [$message] $result => $body)] $default $cancelled ($next + 1) $($rest)*)
    };
    (@add $order:ident $operations:tt [] $cancelled:tt $next:tt default () [] $body:expr; $($rest:tt)*) => {
        $crate::__select!(@add $order $operations [] $cancelled $next default (::core::time::Duration::ZERO) [] $body; $($rest)*)
    };
    (@add $order:ident $operations:tt [] $cancelled:tt $next:tt default ($timeout:expr $(,)?) [] $body:expr; $($rest:tt)*) => {
        $crate::__select!(@split $order $operations [::core::option::Option::Some($timeout) => $body] $cancelled $next $($rest)*)
    };
    (@add $order:ident $operations:tt $default:tt [] $next:tt cancelled () [] $body:expr; $($rest:tt)*) => {
        $crate::__select!(@split $order $operations $default [_ => $body] $next $($rest)*)
    };
    (@add $order:ident $operations:tt $default:tt [] $next:tt cancelled () [$cause:pat] $body:expr; $($rest:tt)*) => {
        $crate::__select!(@split $order $operations $default [$cause => $body] $next $($rest)*)
    };

    ($($unparsed:tt)*) => {
        ::core::compile_error!(
            "an arm of select! is `recv(receiver) -> result => body,` or `send(sender, message) -> result => body,`; \
             there may also be one `default => body,` or `default(timeout) => body,` and one `cancelled -> cause => body,`"
        )
    };
}

#[doc(hidden)]
pub mod support {
    pub use super::super::selection::{Arm, Order};

    use super::super::SelectedOperation;
    use super::super::selection::{self, Reservation};
    use crate::Cancelled;
    use crate::wait::{Limit, Stop};
    use std::time::Duration;

    /// Borrows nothing and has no destructor, so that an arm's body may assign to its channel.
    pub struct Chosen {
        pub index: usize,
        reservation: Reservation,
    }

    /// Fails with `None` when the time is up.
    #[inline]
    pub fn select(
        arms: &mut [Arm<'_>],
        order: Order,
        timeout: Option<Duration>,
        cancellable: bool,
    ) -> Result<Chosen, Option<Cancelled>> {
        let waits = cancellable || timeout != Some(Duration::ZERO);
        let limit = waits.then(|| Limit { cancellable, ..timeout.map_or(Limit::NONE, Limit::after) });
        loop {
            match selection::reserve_one(arms, order, limit) {
                Ok((arm, reservation)) if !arm.end.confirm(reservation) => {}
                Ok((arm, reservation)) => return Ok(Chosen { index: arm.index, reservation }),
                Err(Stop::TimedOut) => return Err(None),
                Err(Stop::Cancelled(cause)) => return Err(Some(cause)),
            }
        }
    }

    macro_rules! kinds {
        ($($kind:ident: $end:ident, |$handle:ident| $selectable:expr;)*) => {$(
            pub mod $kind {
                pub use crate::channel::$end as End;
                use super::{Arm, Chosen, SelectedOperation};

                #[inline]
                pub fn arm<T>($handle: &End<T>, index: usize) -> Arm<'_> {
                    Arm { end: $selectable, index }
                }

                #[inline]
                pub fn resume<T>(handle: &End<T>, Chosen { index, reservation }: Chosen) -> SelectedOperation<'_> {
                    SelectedOperation { arm: arm(handle, index), reservation }
                }
            }
        )*};
    }
    kinds! {
        send: Sender, |sender| sender;
        recv: Receiver, |receiver| receiver.end();
    }
}
