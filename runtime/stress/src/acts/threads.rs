//! Work that holds a thread, announced or not.

use super::Act;
use super::time::check_not_early;
use crate::actor::{Actor, spin};
use crate::invariants::{Tracked, check_cap};
use greenroom::{as_os_thread, blocking, blocking_cancellable, compute, compute_cancellable, with_timeout};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

pub const ACTS: &[Act] =
    &[flood, block_on_a_task, give_up_on_admission, hold_what_callers_wait_for, hog, os_thread];

fn flood(actor: &mut Actor) {
    let callers = actor.rng.usize(..24);
    actor.together(callers, |actor, _| {
        let moment = actor.moment();
        match actor.rng.u8(..8) {
            0 => compute(|| spin(moment)),
            1 => thread::sleep(moment * 4),
            _ => blocking(|| {
                thread::sleep(moment * 2);
                blocking(check_cap);
            }),
        }
    });
}

/// The processors must keep their threads, or the task that is waited for never runs.
fn block_on_a_task(actor: &mut Actor) {
    actor.together(4, |actor, index| {
        let ((sender, receiver), moment) = (std::sync::mpsc::channel(), actor.moment());
        let task = actor.spawn_task(move |_| {
            greenroom::sleep(moment);
            sender.send(index).unwrap();
        });
        assert_eq!(blocking(|| receiver.recv()), Ok(index));
        task.join().unwrap();
    });
}

/// A call either runs and returns its value, or is dropped unrun once its deadline has passed.
fn give_up_on_admission(actor: &mut Actor) {
    let callers = actor.rng.usize(..24);
    actor.together(callers, |actor, index| {
        let (moment, duration, is_heavy) = (actor.moment(), actor.moment(), actor.one_in(4));
        let (mut has_run, value, began) = (false, Tracked::new(index), Instant::now());
        let call = || {
            has_run = true;
            thread::sleep(duration);
            value
        };
        let outcome = with_timeout(moment, || {
            if is_heavy { compute_cancellable(call) } else { blocking_cancellable(call) }
        });
        check_not_early(outcome.is_err(), began, moment);
        assert_eq!(outcome.ok().map(|value| value.0), has_run.then_some(index));
    });
}

/// As with a connection pool, callers that wait for the holder can take every place. Only its deadline
/// then lets the holder go on.
fn hold_what_callers_wait_for(actor: &mut Actor) {
    let pool = Arc::new(Mutex::new(()));
    let held = pool.lock().unwrap();
    let callers = [(); 6].map(|()| {
        let pool = Arc::clone(&pool);
        actor.spawn_task(move |_| blocking(|| drop(pool.lock())))
    });
    greenroom::sleep(actor.moment());
    _ = with_timeout(actor.moment(), || blocking_cancellable(check_cap));
    drop(held);
    callers.into_iter().for_each(|caller| caller.join().unwrap());
}

/// Long enough, now and then, for the monitor to take the processor.
fn hog(actor: &mut Actor) {
    actor.together(2, |actor, _| {
        let duration = actor.moment() * 16;
        if actor.one_in(3) {
            spin(duration)
        } else {
            thread::sleep(duration)
        }
        actor.pause();
    });
}

fn os_thread(actor: &mut Actor) {
    let moment = actor.moment();
    as_os_thread(|| {
        let carrier = thread::current().id();
        greenroom::sleep(moment);
        assert_eq!(thread::current().id(), carrier);
    });
}
