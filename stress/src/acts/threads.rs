//! Work that holds a thread, announced or not.

use super::Act;
use crate::actor::{Actor, spin};
use crate::invariants::check_cap;
use greenroom::{as_os_thread, blocking, compute};
use std::thread;

pub const ACTS: &[Act] = &[flood, block_on_a_task, hog, os_thread];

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
