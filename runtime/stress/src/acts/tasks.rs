//! Spawning, joining, scopes, groups, panics, locals and futures.

use super::Act;
use crate::actor::Actor;
use crate::invariants::Tracked;
use crate::watchdog::Planned;
use greenroom::task::{self, Group};
use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

pub const ACTS: &[Act] = &[tree, detach, scope, group, unwind, locals, futures, park, dump];

fn tree(actor: &mut Actor) {
    fn leaves(actor: &mut Actor, depth: u32) -> usize {
        actor.pause();
        if depth == 0 { 1 } else { actor.together(2, move |actor, _| leaves(actor, depth - 1)).iter().sum() }
    }
    let depth = actor.rng.u32(..5);
    assert_eq!(leaves(actor, depth), 1 << depth);
}

/// The end of the task races with the drop of its handle.
fn detach(actor: &mut Actor) {
    for _ in 0..actor.rng.usize(..8) {
        let builder = task::Builder::new().stack_size((128 << 10) << actor.rng.u8(..3));
        let _handle = builder.spawn(actor.cast(|_| Tracked::new(0))).unwrap();
        actor.pause();
    }
}

fn scope(actor: &mut Actor) {
    let (mut slots, parent_panics) = (vec![0; actor.rng.usize(..10)], actor.one_in(4));
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
        greenroom::scope(|scope| {
            for slot in &mut slots {
                scope.spawn(actor.cast(move |actor| {
                    actor.pause();
                    *slot += 1;
                    Tracked::new(0)
                }));
            }
            if parent_panics {
                panic::panic_any(Planned);
            }
        });
    }));
    assert_eq!(outcome.is_err(), parent_panics);
    assert!(slots.iter().all(|&slot| slot == 1), "a scope ended before its children: {slots:?}");
}

/// The last member's error is all that can end the first.
fn group(actor: &mut Actor) {
    let (group, members) = (Group::with_limit(actor.rng.usize(2..5)), actor.rng.usize(..8));
    group.spawn(actor.cast(|_| task::sleep_cancellable(Duration::MAX).map_err(|_| usize::MAX)));
    for index in 0..=members {
        group.spawn(actor.cast(move |actor| {
            actor.pause();
            if index == members { Err(index) } else { Ok(()) }
        }));
    }
    assert_eq!(group.wait(), Err(members));
}

/// A destructor pauses during a panic, which no other task may see.
fn unwind(actor: &mut Actor) {
    struct PauseOnDrop<'a>(&'a mut Actor);
    impl Drop for PauseOnDrop<'_> {
        fn drop(&mut self) {
            self.0.pause();
        }
    }
    let mut doomed = actor.spawn_task(|actor| {
        let (in_blocking, _pause) = (actor.one_in(3), PauseOnDrop(actor));
        if in_blocking {
            greenroom::blocking(|| panic::panic_any(Planned))
        } else {
            panic::panic_any(Planned)
        }
    });
    while !doomed.wait_timeout(actor.moment()) {
        assert!(!task::panicking(), "another task's panic shows here");
    }
    assert!(doomed.join().is_err_and(|payload| payload.is::<Planned>()));
}

/// A task-local is dropped with its task, and a thread-local when its identity is retired.
fn locals(actor: &mut Actor) {
    greenroom::task_local!(static OF_TASK: RefCell<Option<Tracked>> = RefCell::new(None));
    thread_local!(static OF_THREAD: RefCell<Option<Tracked>> = const { RefCell::new(None) });
    let keep = |actor: &mut Actor| {
        let number = actor.rng.usize(..);
        assert!(OF_TASK.replace(Some(Tracked::new(number))).is_none(), "a task-local was inherited");
        OF_THREAD.set(Some(Tracked::new(number)));
        actor.pause();
        let read = |value: &Option<Tracked>| value.as_ref().map(|value| value.0);
        assert_eq!([OF_TASK.with_borrow(read), OF_THREAD.with_borrow(read)], [Some(number); 2]);
    };
    [(); 6].map(|()| actor.spawn_task(keep)).into_iter().for_each(|task| task.join().unwrap());
}

fn futures(actor: &mut Actor) {
    actor.together(3, |actor, index| {
        let mut task = actor.spawn_task(move |actor| {
            actor.pause();
            Tracked::new(index)
        });
        let hasty = greenroom::with_timeout(actor.moment(), || greenroom::wait_cancellable(&mut task));
        assert_eq!(hasty.unwrap_or_else(|_| greenroom::wait(task)).unwrap().0, index);
    });
}

fn park(actor: &mut Actor) {
    let (parked, is_ready) = (task::current(), Arc::new(AtomicBool::new(false)));
    let flag = Arc::clone(&is_ready);
    let waker = actor.spawn(move |actor| {
        actor.pause();
        flag.store(true, SeqCst);
        parked.unpark();
    });
    while !is_ready.load(SeqCst) {
        task::park();
    }
    waker.join();
}

fn dump(actor: &mut Actor) {
    let own = task::current().id().to_string();
    let dump = greenroom::dump();
    assert!(dump.tasks.iter().any(|task| task.id.to_string() == own), "task {own} is not in {dump}");
    actor.pause();
}
