//! Scopes and groups: tasks that are waited for together.

use crate::support;

use greenroom::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use greenroom::task::{self, Group};
use greenroom::{Cancelled, channel, scope, sleep, with_timeout};
use std::sync::Arc;
use std::time::Duration;
use support::mix::Mix;
use support::parking::{fail, panic_message, spawn_parked};
use support::{Drops, bounded, in_task, millis};

fn until_cancelled() -> Result<(), Cancelled> {
    task::sleep_cancellable(Duration::MAX)
}

#[test]
fn scoped_tasks_borrow_and_spawn_siblings_from_every_place() {
    bounded(|| {
        Mix::new().run(Mix::PLACES, |_| {
            let mut numbers = [0; 20];
            let answer = scope(|scope| {
                for (n, slot) in numbers.iter_mut().enumerate() {
                    scope.spawn(move || {
                        sleep(millis(1));
                        scope.spawn(move || *slot = n);
                    });
                }
                scope.spawn(|| 42).join().unwrap()
            });
            assert_eq!((answer, numbers), (42, std::array::from_fn(|n| n)));
        });
    });
}

#[test]
fn borrows_outlive_the_children_if_the_parent_panics_or_forgets_them() {
    in_task(2, || {
        let mut written = [false; 2];
        let message = panic_message(|| {
            scope(|scope| {
                let [dropped, _] = written.each_mut().map(|slot| {
                    scope.spawn(|| {
                        sleep(millis(10));
                        *slot = true
                    })
                });
                std::mem::forget(dropped);
                fail("the parent")
            })
        });
        assert_eq!((&*message, written), ("the parent", [true; 2]));
    });
}

#[test]
fn an_unjoined_result_is_dropped_before_the_scope_ends() {
    struct SetsLate<'a>(&'a mut bool);
    impl Drop for SetsLate<'_> {
        fn drop(&mut self) {
            sleep(millis(5));
            *self.0 = true;
        }
    }
    in_task(2, || {
        let mut dropped = false;
        scope(|scope| drop(scope.spawn(|| SetsLate(&mut dropped))));
        assert!(dropped);
    });
}

#[test]
fn a_childs_panic_fails_the_scope_unless_it_was_joined() {
    in_task(2, || {
        assert!(scope(|scope| scope.spawn(|| fail("joined")).join().is_err()));
        let message = panic_message(|| scope(|scope| drop(scope.spawn(|| fail("not joined")))));
        assert_eq!(message, "a scoped task panicked");
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_tree_of_scopes_needs_stacks_for_its_depth_and_not_its_size() {
    fn leaves(depth: u32, joins: bool, count: &AtomicUsize) {
        if depth == 0 {
            count.fetch_add(1, SeqCst);
            return;
        }
        scope(|scope| {
            let children = [(); 6].map(|()| scope.spawn(|| leaves(depth - 1, joins, count)));
            children.into_iter().filter(|_| joins).for_each(|child| child.join().unwrap());
        });
    }
    for (processors, joins) in [(1, false), (1, true), (2, false), (2, true)] {
        let (count, stacks) = in_task(processors, move || {
            let count = AtomicUsize::new(0);
            leaves(6, joins, &count);
            (count.into_inner(), greenroom::stats().stacks)
        });
        // Breadth first, the 9,331 inner tasks would all be parked at once.
        assert!(count == 46_656 && stacks < 933, "{stacks} stacks, {processors} processors, joins: {joins}");
    }
}

#[test]
fn scoped_tasks_inherit_the_deadline_and_spawned_ones_do_not() {
    in_task(1, || {
        with_timeout(millis(5), || {
            let nested = || scope(|scope| scope.spawn(until_cancelled).join().unwrap());
            assert_eq!(scope(|scope| scope.spawn(nested).join().unwrap()), Err(Cancelled::Deadline));
            assert_eq!(greenroom::spawn(greenroom::current_deadline).join().unwrap(), None);
        });
    });
}

#[test]
fn cancelling_a_task_reaches_down_through_its_scopes_but_not_a_shield() {
    in_task(1, || {
        let parent = spawn_parked(|| {
            let nested = || scope(|scope| scope.spawn(until_cancelled).join().unwrap());
            let cause = scope(|scope| scope.spawn(nested).join().unwrap());
            let late = || scope(|scope| scope.spawn(greenroom::check_cancelled).join().unwrap());
            [cause, late(), greenroom::shield(late)]
        });
        parent.cancel();
        assert_eq!(parent.join().unwrap(), [Err(Cancelled::Requested), Err(Cancelled::Requested), Ok(())]);
    });
}

#[test]
fn cancelling_a_scope_or_one_child_leaves_the_others_alone() {
    in_task(1, || {
        scope(|scope| {
            let [first, mut second] = [(); 2].map(|()| scope.spawn(until_cancelled));
            first.cancel();
            assert_eq!(first.join().unwrap(), Err(Cancelled::Requested));
            assert!(!second.wait_timeout(millis(2)));
            scope.cancel();
            assert_eq!(second.join().unwrap(), Err(Cancelled::Requested));
            assert_eq!(greenroom::check_cancelled(), Ok(()));
        });
    });
}

#[test]
fn a_group_keeps_to_its_limit_from_every_place() {
    bounded(|| {
        Mix::new().run(Mix::PLACES, |_| {
            let (group, running, ended) =
                (Group::with_limit(3), Arc::new(AtomicUsize::new(0)), Drops::default());
            for running in vec![running; 30] {
                let guard = ended.guard();
                group.spawn(move || {
                    let (_guard, others) = (guard, running.fetch_add(1, SeqCst));
                    sleep(millis(1));
                    running.fetch_sub(1, SeqCst);
                    if others < 3 { Ok(()) } else { Err(others) }
                });
            }
            assert_eq!((group.wait(), ended.count()), (Ok(()), 30));
        });
    });
    assert!(panic_message(|| Group::<()>::with_limit(0)).contains("at least 1"));
}

#[test]
fn the_first_error_cancels_the_rest_and_is_the_one_returned() {
    in_task(2, || {
        let group = Group::new();
        (0..10).for_each(|_| group.spawn(|| until_cancelled().map_err(|_| "a later one")));
        group.spawn(|| Err("the first"));
        assert_eq!(group.wait(), Err("the first"));
        assert_eq!(greenroom::check_cancelled(), Ok(()));
    });
}

#[test]
fn a_panic_cancels_the_group_and_goes_on_from_wait() {
    in_task(2, || {
        let group = Group::new();
        group.spawn(until_cancelled);
        group.spawn(|| fail("a member"));
        assert_eq!(panic_message(|| group.wait()), "a member");
    });
}

#[test]
fn a_wait_that_times_out_says_who_is_left() {
    in_task(1, || {
        let group = Group::with_limit(2);
        group.spawn_named("straggler", until_cancelled);
        group.spawn_named("prompt", || Ok(()));
        // Parks until the prompt one has ended.
        group.spawn(until_cancelled);
        let left = group.wait_timeout(millis(2)).unwrap_err();
        assert_eq!(Vec::from_iter(left.tasks.iter().map(|task| task.name())), [Some("straggler"), None]);
        assert!(left.tasks.iter().all(|task| task.spawn_site().file() == file!()));
        assert!(left.to_string().starts_with("2 unfinished") && left.to_string().contains("straggler"));
        group.cancel();
        assert_eq!(group.wait(), Err(Cancelled::Requested));
    });
}

#[test]
fn a_group_ends_with_its_makers_deadline_or_cancellation() {
    fn run(members: usize) -> Result<(), Cancelled> {
        let group = Group::with_limit(1);
        (0..members).for_each(|_| group.spawn(until_cancelled));
        group.wait()
    }
    in_task(1, || {
        // One member leaves the maker parked in `wait`, and two in `spawn`.
        for members in [1, 2] {
            assert_eq!(with_timeout(millis(2), || run(members)), Err(Cancelled::Deadline));
            let maker = spawn_parked(move || run(members));
            maker.cancel();
            assert_eq!(maker.join().unwrap(), Err(Cancelled::Requested));
        }
    });
}

#[test]
fn dropping_a_group_cancels_it() {
    in_task(1, || {
        let (group, (sender, causes)) = (Group::new(), channel::bounded(0));
        group.spawn(move || sender.send(until_cancelled()));
        drop(group);
        assert_eq!(causes.recv(), Ok(Err(Cancelled::Requested)));
    });
}

#[test]
fn a_task_spawned_under_a_shield_can_still_be_cancelled_itself() {
    fn cancel_a_child() -> Result<(), Cancelled> {
        scope(|scope| {
            let child = scope.spawn(until_cancelled);
            child.cancel();
            child.join().unwrap()
        })
    }
    in_task(2, || {
        assert_eq!(greenroom::shield(cancel_a_child), Err(Cancelled::Requested));
        assert_eq!(greenroom::blocking(cancel_a_child), Err(Cancelled::Requested));
    });
}
