//! The locks of std and parking_lot, held across pauses.

use super::Act;
use super::locks::{TURNS, meet_in_turns};
use super::time::check_not_early;
use crate::actor::Actor;
use crate::invariants::Section;
use scopeguard::guard;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Condvar, Mutex, Once, OnceLock, RwLock};
use std::time::Instant;

pub const ACTS: &[Act] = &[
    mutex,
    rw_lock,
    condvar,
    once,
    once_lock,
    barrier,
    crowd,
    parking_lot_mutex,
    parking_lot_rw_lock,
    parking_lot_condvar,
    parking_lot_once,
];

/// Has a few contenders each take several turns at one section.
fn contend(actor: &mut Actor, turn: impl Fn(&mut Actor, &Section) + Send + Sync + 'static) {
    let (contenders, section) = (actor.rng.usize(2..6), Section::default());
    actor.mixed().together(contenders, move |actor, _| (0..TURNS).for_each(|_| turn(actor, &section)));
}

fn mutex(actor: &mut Actor) {
    let lock = Mutex::new(());
    contend(actor, move |actor, section| {
        let _held = lock.lock().unwrap();
        section.write(|| actor.pause());
    });
}

fn parking_lot_mutex(actor: &mut Actor) {
    let lock = parking_lot::Mutex::new(());
    contend(actor, move |actor, section| {
        let held = lock.try_lock_for(actor.moment()).unwrap_or_else(|| lock.lock());
        section.write(|| actor.pause());
        if actor.one_in(3) {
            parking_lot::MutexGuard::unlock_fair(held);
        }
    });
}

fn rw_lock(actor: &mut Actor) {
    let lock = RwLock::new(());
    contend(actor, move |actor, section| {
        if actor.one_in(3) {
            let _held = lock.write().unwrap();
            section.write(|| actor.pause());
        } else {
            let _held = lock.read().unwrap();
            section.read(|| actor.pause());
        }
    });
}

fn parking_lot_rw_lock(actor: &mut Actor) {
    let lock = parking_lot::RwLock::new(());
    contend(actor, move |actor, section| {
        let _reading = if actor.one_in(3) {
            let held = lock.try_write_for(actor.moment()).unwrap_or_else(|| lock.write());
            section.write(|| actor.pause());
            parking_lot::RwLockWriteGuard::downgrade(held)
        } else {
            lock.try_read_for(actor.moment()).unwrap_or_else(|| lock.read())
        };
        section.read(|| actor.pause());
    });
}

/// A lock made of a flag, so that each `notify_one` is needed.
fn condvar(actor: &mut Actor) {
    let (is_taken, freed) = (Mutex::new(false), Condvar::new());
    contend(actor, move |actor, section| {
        let mut taken = is_taken.lock().unwrap();
        if actor.one_in(3) {
            let (moment, began) = (actor.moment(), Instant::now());
            let outcome;
            (taken, outcome) = freed.wait_timeout(taken, moment).unwrap();
            check_not_early(outcome.timed_out(), began, moment);
        }
        *freed.wait_while(taken, |taken| *taken).unwrap() = true;
        let notify = if actor.one_in(4) { Condvar::notify_all } else { Condvar::notify_one };
        let _held = guard((), |()| {
            *is_taken.lock().unwrap() = false;
            notify(&freed);
        });
        section.write(|| actor.pause());
    });
}

fn parking_lot_condvar(actor: &mut Actor) {
    let (is_taken, freed) = (parking_lot::Mutex::new(false), parking_lot::Condvar::new());
    contend(actor, move |actor, section| {
        let mut taken = is_taken.lock();
        if actor.one_in(3) {
            let (moment, began) = (actor.moment(), Instant::now());
            check_not_early(freed.wait_for(&mut taken, moment).timed_out(), began, moment);
        }
        freed.wait_while(&mut taken, |taken| *taken);
        *taken = true;
        drop(taken);
        let _held = guard(actor.one_in(4), |wakes_all| {
            *is_taken.lock() = false;
            if wakes_all { _ = freed.notify_all() } else { _ = freed.notify_one() }
        });
        section.write(|| actor.pause());
    });
}

/// `call_once` must run its closure for one caller, and keep the others until that has returned.
fn initialise(actor: &mut Actor, call_once: impl Fn(&mut dyn FnMut()) + Send + Sync + 'static) {
    let runs = AtomicUsize::new(0);
    contend(actor, move |actor, section| {
        call_once(&mut || {
            section.write(|| actor.pause());
            runs.fetch_add(1, SeqCst);
        });
        assert_eq!(runs.load(SeqCst), 1, "not initialised exactly once");
    });
}

fn once(actor: &mut Actor) {
    let once = Once::new();
    initialise(actor, move |f| once.call_once_force(|_| f()));
}

fn parking_lot_once(actor: &mut Actor) {
    let once = parking_lot::Once::new();
    initialise(actor, move |f| once.call_once_force(|_| f()));
}

fn once_lock(actor: &mut Actor) {
    let cell = Arc::new(OnceLock::new());
    let (awaited, filled) = (Arc::clone(&cell), guard(Arc::clone(&cell), |cell| _ = cell.set(false)));
    // Not mixed: inside `blocking` it could hold the place that an initialiser waits for.
    let waiter = actor.spawn(move |_| *awaited.wait());
    let fill = move |f: &mut dyn FnMut()| {
        cell.get_or_init(|| {
            f();
            true
        });
    };
    initialise(actor, fill);
    drop(filled);
    assert!(waiter.join(), "the waiter saw another value");
}

fn barrier(actor: &mut Actor) {
    // Nothing opens a barrier whose party has gone.
    if !actor.stage.is_cut_short {
        let parties = actor.rng.usize(1..6);
        let barrier = Barrier::new(parties);
        meet_in_turns(&mut actor.mixed(), parties, move || barrier.wait().is_leader());
    }
}

/// More tasks wait than a tight cap has threads, so the holder never runs again if each takes one.
fn crowd(actor: &mut Actor) {
    const WAITERS: usize = 32;
    let (shared, actor) = (Arc::new((Mutex::new(()), AtomicUsize::new(0))), &mut actor.mixed());
    let held = shared.0.lock().unwrap();
    let waiters = [(); WAITERS].map(|()| {
        let shared = Arc::clone(&shared);
        actor.spawn(move |_| {
            shared.1.fetch_add(1, SeqCst);
            drop(shared.0.lock());
        })
    });
    while shared.1.load(SeqCst) < WAITERS {
        greenroom::sleep(actor.moment());
    }
    drop(held);
    waiters.into_iter().for_each(|waiter| waiter.join());
}
