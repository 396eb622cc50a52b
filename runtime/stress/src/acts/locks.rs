//! Every lock of greenroom's, held across pauses.

use super::Act;
use crate::actor::Actor;
use greenroom::sync::{Barrier, Condvar, Mutex, OnceLock, RwLock, RwLockWriteGuard, Semaphore, WaitGroup};
use greenroom::with_timeout;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub const ACTS: &[Act] = &[mutex, rw_lock, condvar, semaphore, barrier, once, wait_group];

pub const TURNS: usize = 8;

/// Loses an update unless the caller has `count` to itself. Returns the value that it found.
fn increment_slowly(actor: &mut Actor, count: &mut usize) -> usize {
    let before = std::hint::black_box(*count);
    actor.pause();
    *count = before + 1;
    before
}

/// Has a few contenders each take several turns, which must return the numbers from zero, once each.
fn count_in_turns(actor: &mut Actor, turn: impl Fn(&mut Actor) -> usize + Send + Sync + 'static) {
    let contenders = actor.rng.usize(2..6);
    let mut seen = actor.together(contenders, move |actor, _| [(); TURNS].map(|()| turn(actor))).concat();
    seen.sort_unstable();
    assert!(seen.iter().copied().eq(0..contenders * TURNS), "a lock let two in: {seen:?}");
}

fn mutex(actor: &mut Actor) {
    let count = Mutex::new(0);
    count_in_turns(actor, move |actor| {
        let hasty = match actor.rng.u8(..3) {
            0 => count.try_lock().ok(),
            1 => with_timeout(actor.moment(), || count.lock_cancellable()).ok().map(|lock| lock.unwrap()),
            _ => None,
        };
        increment_slowly(actor, &mut hasty.unwrap_or_else(|| count.lock().unwrap()))
    });
}

fn rw_lock(actor: &mut Actor) {
    let count = RwLock::new(0);
    count_in_turns(actor, move |actor| {
        let hasty = with_timeout(actor.moment(), || count.read_cancellable());
        let reading = hasty.unwrap_or_else(|_| count.read()).unwrap();
        let seen = *reading;
        actor.pause();
        assert_eq!(*std::hint::black_box(&*reading), seen, "a writer got in beside a reader");
        drop(reading);

        let hasty = with_timeout(actor.moment(), || count.write_cancellable());
        let mut writing = hasty.unwrap_or_else(|_| count.write()).unwrap();
        increment_slowly(actor, &mut writing);
        *RwLockWriteGuard::downgrade(writing) - 1
    });
}

/// A lock made of a flag, so that each `notify_one` is needed.
fn condvar(actor: &mut Actor) {
    let (is_taken, freed, count) = (Mutex::new(false), Condvar::new(), Mutex::new(0));
    count_in_turns(actor, move |actor| {
        let mut taken = is_taken.lock().unwrap();
        while *taken {
            taken = match actor.one_in(3) {
                true => freed.wait_timeout(taken, actor.moment()).unwrap().0,
                false => freed.wait(taken).unwrap(),
            };
        }
        *taken = true;
        drop(taken);
        let before = increment_slowly(actor, &mut count.try_lock().expect("the flag is ours"));
        *is_taken.lock().unwrap() = false;
        if actor.one_in(4) {
            freed.notify_all()
        } else {
            freed.notify_one()
        }
        before
    });
}

fn semaphore(actor: &mut Actor) {
    let permits = actor.rng.usize(1..4);
    let (semaphore, inside) = (Arc::new(Semaphore::new(permits)), AtomicUsize::new(0));
    let shared = Arc::clone(&semaphore);
    actor.together(6, move |actor, _| {
        for _ in 0..TURNS {
            let wanted = actor.rng.usize(1..=permits);
            let hasty = (wanted == 1).then(|| shared.acquire_timeout(actor.moment())).flatten();
            let _permit = hasty.unwrap_or_else(|| shared.acquire_many(wanted));
            assert!(inside.fetch_add(wanted, SeqCst) + wanted <= permits, "too many permits are out");
            actor.pause();
            inside.fetch_sub(wanted, SeqCst);
        }
    });
    assert_eq!(semaphore.available_permits(), permits);
}

fn barrier(actor: &mut Actor) {
    let parties = actor.rng.usize(1..6);
    let barrier = Barrier::new(parties);
    meet_in_turns(actor, parties, move || barrier.wait().is_leader());
}

/// `wait` is a barrier's, and says whether its caller is the leader.
pub fn meet_in_turns(actor: &mut Actor, parties: usize, wait: impl Fn() -> bool + Send + Sync + 'static) {
    let arrivals = AtomicUsize::new(0);
    let leads = actor.together(parties, move |actor, _| {
        let meet = |turn: &usize| {
            actor.pause();
            arrivals.fetch_add(1, SeqCst);
            let is_leader = wait();
            assert!(arrivals.load(SeqCst) >= turn * parties, "the barrier opened early");
            is_leader
        };
        (1..=TURNS).filter(meet).count()
    });
    assert_eq!(leads.iter().sum::<usize>(), TURNS);
}

fn once(actor: &mut Actor) {
    let cell = OnceLock::new();
    let winners = actor.together(5, move |actor, index| match index {
        0 => *cell.wait(),
        _ => *cell.get_or_init(|| {
            actor.pause();
            index
        }),
    });
    assert!(winners.iter().all(|&winner| winner == winners[0]), "initialised twice: {winners:?}");
}

fn wait_group(actor: &mut Actor) {
    let (group, done, members) = (WaitGroup::new(), Arc::new(AtomicUsize::new(0)), actor.rng.usize(..8));
    for done in std::iter::repeat_n(Arc::clone(&done), members) {
        group.spawn(actor.cast(move |actor| {
            actor.pause();
            done.fetch_add(1, SeqCst)
        }));
    }
    if !group.wait_timeout(actor.moment()) {
        group.wait();
    }
    assert_eq!(done.load(SeqCst), members);
}
