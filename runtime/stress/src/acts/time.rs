//! Timers, deadlines and cancellation.

use super::Act;
use crate::actor::Actor;
use greenroom::channel::{self, select};
use greenroom::net::unix::UnixStream;
use greenroom::sync::Semaphore;
use greenroom::{CancelToken, Cancelled, task, with_timeout};
use std::io::Read;
use std::time::{Duration, Instant};

pub const ACTS: &[Act] = &[timers, deadline, token, cancel];

/// A wait that `began` with a timeout of `moment` may report that only once it has passed.
#[track_caller]
pub fn check_not_early(timed_out: bool, began: Instant, moment: Duration) {
    assert!(!timed_out || began.elapsed() >= moment, "a timeout of {moment:?} passed early");
}

fn timers(actor: &mut Actor) {
    actor.together(6, |actor, way| {
        let (moment, began) = (actor.moment(), Instant::now());
        match way {
            0 => _ = channel::after(moment).recv().unwrap(),
            1 => _ = channel::at(began + moment).recv().unwrap(),
            2 => _ = channel::tick(moment / 2 + Duration::from_nanos(1)).iter().nth(1).unwrap(),
            3 => task::sleep_until(began + moment),
            _ => task::sleep(moment),
        }
        assert!(began.elapsed() >= moment, "timer {way} fired early");
    });
}

/// Waits for something that never comes.
fn until_cancelled(actor: &mut Actor) -> Cancelled {
    match actor.rng.u8(..5) {
        0 => task::sleep_cancellable(Duration::MAX).unwrap_err(),
        1 => Semaphore::new(0).acquire_cancellable().map(drop).unwrap_err(),
        2 => greenroom::wait_cancellable(std::future::pending::<()>()).unwrap_err(),
        3 => {
            let (mut silent, _peer) = UnixStream::pair().unwrap();
            Cancelled::of(&silent.read(&mut [0]).unwrap_err()).expect("the read was cancelled")
        }
        _ => {
            let (_sender, silent) = channel::bounded::<()>(0);
            select! {
                recv(silent) -> _ => unreachable!("nothing was sent"),
                cancelled -> cause => cause,
            }
        }
    }
}

fn deadline(actor: &mut Actor) {
    let (moment, began) = (actor.moment(), Instant::now());
    with_timeout(moment, || {
        greenroom::scope(|scope| [(); 3].map(|()| drop(scope.spawn(actor.cast(until_cancelled)))));
    });
    assert!(began.elapsed() >= moment, "a deadline passed early");
}

fn token(actor: &mut Actor) {
    let root = CancelToken::new();
    actor.together(5, move |actor, role| {
        actor.pause();
        match role {
            0 => _ = root.child().done().recv(),
            4 => root.cancel(),
            _ => assert_eq!(root.child().run(|| until_cancelled(actor)), Cancelled::Requested),
        }
        assert!(root.is_cancelled());
    });
}

fn cancel(actor: &mut Actor) {
    for task in [(); 4].map(|()| actor.spawn_task(until_cancelled)) {
        actor.pause();
        task.cancel();
        assert_eq!(task.join().unwrap(), Cancelled::Requested);
    }
}
