//! Looking a name up, in a way that a deadline can end.
//!
//! Nothing interrupts the C library's resolver. So a helper makes the call, and a caller that gives up
//! leaves it to finish. The helper keeps its place under `max_lookups` until then.

use crate::executor::CallKind;
use crate::io::can_only_block;
use crate::policy::CallSpeed;
use crate::sys::Defer;
use crate::wait::{Limit, Waiter};
use crate::{CancelToken, blocking, channel, task};
use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;
use std::{io, thread, vec};

/// A helper that takes longer to start may be waiting for the stack of a task that waits for it.
const START_LIMIT: Duration = Duration::from_secs(1);

type Found = io::Result<vec::IntoIter<SocketAddr>>;

pub(super) fn look_up(
    name: impl ToSocketAddrs<Iter = vec::IntoIter<SocketAddr>> + Clone + Send + 'static,
) -> Found {
    static SPEED: CallSpeed = CallSpeed::unknown();
    let resolve = move || {
        crate::check_cancelled()?;
        blocking::call_within(Limit::CANCEL, CallKind::Lookup, &SPEED, || name.to_socket_addrs())
    };
    if !can_only_block()
        && let Some(found) = in_helper(resolve.clone())
    {
        return found;
    }
    resolve()?
}

/// `None` if the helper gave no answer: it could not start, or someone has been cancelled.
fn in_helper(resolve: impl FnOnce() -> Result<Found, crate::Cancelled> + Send + 'static) -> Option<Found> {
    crate::check_cancelled().ok()?;
    let (token, (starting, started), (answer, answered)) =
        (CancelToken::new(), channel::bounded::<()>(0), channel::bounded(1));
    let _unwanted = Defer(|| token.cancel());
    let helper = {
        let token = token.clone();
        move || {
            drop(starting);
            _ = token.run(resolve).map(|found| answer.send(found));
        }
    };
    let name = "look-up".to_owned();
    match Waiter::current() {
        Waiter::Task => drop(task::Builder::new().name(name).spawn(helper).ok()?),
        _ => drop(thread::Builder::new().name(name).spawn(helper).ok()?),
    }
    match crate::with_timeout(START_LIMIT, || started.recv_cancellable()) {
        Err(channel::RecvCancelError::Disconnected) => answered.recv_cancellable().ok(),
        _ => None,
    }
}
