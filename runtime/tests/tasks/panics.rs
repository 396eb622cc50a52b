//! Panics in awkward places. Each case runs in a child process, since getting it wrong is an abort.

use crate::support;

use greenroom::task::{self, Group, ShutDown};
use greenroom::{JoinHandle, Runtime, blocking, channel, compute, scope, shield, sleep, spawn};
use std::cell::Cell;
use std::pin::Pin;
use std::process::Command;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use support::parking::{fail, panic_message, spawn_parked};
use support::{DropGuard, Drops, eventually, isolated, millis, runtime};

/// Panics when it is dropped, and counts the drop.
#[derive(Debug)]
struct Bomb(#[expect(dead_code, reason = "only dropped")] DropGuard);

impl Drop for Bomb {
    fn drop(&mut self) {
        fail("boom");
    }
}

/// Runs `test` as a task. Then each of its bombs must have gone off once, and the runtime must be whole.
fn survives(bombs: usize, test: fn(&Drops)) {
    isolated(|| {
        let (runtime, drops) = (runtime(1), Drops::default());
        runtime.block_on(|| test(&drops));
        eventually("every task ends", || runtime.stats().tasks.alive == 0);
        assert!(!runtime.block_on(|| spawn(task::panicking).join().unwrap()));
        assert!(runtime.shutdown_timeout(Duration::MAX).left.is_empty());
        assert_eq!(drops.count(), bombs);
    });
}

#[track_caller]
fn assert_blew_up<T>(task: JoinHandle<T>) {
    assert_eq!(task.join().err().expect("it panicked").downcast_ref(), Some(&"boom"));
}

#[test]
fn a_captured_value_that_panics_when_dropped_fails_only_its_task() {
    survives(2, |drops| {
        let (bomb, bystander) = (Bomb(drops.guard()), drops.guard());
        assert_blew_up(spawn(move || _ = std::hint::black_box((&bomb, &bystander))));
    });
}

#[test]
fn a_result_that_panics_when_dropped_does_not_end_its_scope_early() {
    survives(2, |drops| {
        let mut sibling_ended = false;
        scope(|scope| {
            let (release, released) = channel::bounded::<()>(0);
            drop(scope.spawn(move || (released.recv(), Bomb(drops.guard()))));
            drop(release);
            scope.spawn(|| {
                sleep(millis(10));
                sibling_ended = true;
            });
        });
        assert!(sibling_ended);

        let finished = spawn({
            let bomb = Bomb(drops.guard());
            || bomb
        });
        eventually("the task ends", || finished.is_finished());
        assert_eq!(panic_message(|| drop(finished)), "boom");
    });
}

#[test]
fn a_groups_second_error_may_panic_when_dropped() {
    survives(2, |drops| {
        let group = Group::with_limit(1);
        for bomb in [Bomb(drops.guard()), Bomb(drops.guard())] {
            group.spawn(|| Err(bomb));
        }
        let first = group.wait().unwrap_err();
        assert_eq!(panic_message(|| drop(first)), "boom");
    });
}

#[test]
fn a_task_local_that_panics_when_dropped_costs_neither_the_result_nor_the_other_locals() {
    greenroom::task_local!(static FIRST: Cell<Option<Bomb>> = Cell::new(None); static SECOND: Cell<Option<Bomb>> = Cell::new(None));
    survives(2, |drops| {
        let (first, second) = (Bomb(drops.guard()), Bomb(drops.guard()));
        let task = spawn(|| {
            FIRST.set(Some(first));
            SECOND.set(Some(second));
            7
        });
        assert_eq!((task.join().unwrap(), drops.count()), (7, 2));
    });
}

#[test]
fn a_message_that_panics_when_its_channel_drops_it_leaves_the_sender_usable() {
    survives(1, |drops| {
        let (sender, receiver) = channel::bounded(1);
        sender.send(Some(Bomb(drops.guard()))).unwrap();
        let waiting = spawn_parked(move || sender.send(None).is_err());
        assert_eq!(panic_message(|| drop(receiver)), "boom");
        assert!(waiting.join().unwrap());
    });
}

#[test]
fn closures_that_a_shutdown_drops_unstarted_may_panic() {
    survives(3, |drops| {
        let doomed = runtime(1);
        let handle = doomed.handle().clone();
        drop(doomed);
        for bomb in [(); 3].map(|()| Bomb(drops.guard())) {
            assert_blew_up(handle.spawn(move || drop(bomb)));
        }
    });
}

/// A destructor that panics on the stack of a task that is being unwound aborts, as on any thread.
#[test]
fn locals_and_results_that_panic_during_a_shutdown_do_not_stop_it() {
    greenroom::task_local!(static LOCAL: Cell<Option<Bomb>> = Cell::new(None));
    survives(2, |drops| {
        let (doomed, local, result) = (runtime(1), Bomb(drops.guard()), Bomb(drops.guard()));
        let unwound = doomed.spawn(|| {
            LOCAL.set(Some(local));
            sleep(Duration::MAX);
        });
        drop(doomed.spawn(|| (task::sleep_cancellable(Duration::MAX), result)));
        eventually("both park", || doomed.stats().tasks.parked == 2);
        assert!(doomed.shutdown_timeout(millis(10)).left.is_empty());
        assert!(unwound.join().unwrap_err().is::<ShutDown>());
    });
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_panic_in_a_blocking_call_gives_back_its_place_and_its_processor() {
    survives(20, |drops| {
        let narrow = Runtime::builder().processors(1).max_threads(7).max_blocking_calls(1).build().unwrap();
        let fail = |index: u64, bomb| {
            let call = || {
                std::thread::sleep(millis(index % 4));
                drop::<Bomb>(bomb);
            };
            if index.is_multiple_of(3) { compute(call) } else { blocking(call) }
        };
        narrow.block_on(|| {
            for batch in [0..4, 4..8, 8..12, 12..16, 16..20] {
                let start = |(index, bomb)| spawn(move || fail(index, bomb));
                let bombs = batch.map(|index| (index, Bomb(drops.guard())));
                bombs.map(start).collect::<Vec<_>>().into_iter().for_each(assert_blew_up);
            }
            assert_eq!((blocking(|| 1), compute(|| 2), greenroom::stats().tasks.blocking), (1, 2, 0));
        });
    });
}

/// Waking it drops it.
impl Wake for Bomb {
    fn wake(self: Arc<Self>) {}
}

fn await_with_a_bomb<T>(task: &mut JoinHandle<T>, drops: &Drops) {
    let waker = Waker::from(Arc::new(Bomb(drops.guard())));
    assert!(Pin::new(task).poll(&mut Context::from_waker(&waker)).is_pending());
}

#[test]
fn a_foreign_waker_that_panics_does_not_cost_the_result() {
    survives(1, |drops| {
        let (sender, receiver) = channel::bounded(1);
        let mut task = spawn(move || receiver.recv());
        await_with_a_bomb(&mut task, drops);
        sender.send(7).unwrap();
        eventually("the waker is woken", || drops.count() == 1);
        assert_eq!(task.join().unwrap(), Ok(7));
    });
}

#[test]
fn a_foreign_waker_that_panics_does_not_keep_other_joiners_from_hearing_of_a_shutdown() {
    survives(2, |drops| {
        let doomed = runtime(1);
        let mut stuck = [(); 2].map(|()| doomed.spawn(|| shield(|| sleep(Duration::MAX))));
        stuck.iter_mut().for_each(|task| await_with_a_bomb(task, drops));
        eventually("both park", || doomed.stats().tasks.parked == 2);
        assert_eq!(doomed.shutdown_timeout(Duration::ZERO).left.len(), 2);
        eventually("both wakers are woken", || drops.count() == 2);
        assert!(stuck.into_iter().all(|task| task.join().unwrap_err().is::<ShutDown>()));
    });
}

#[test]
#[ignore = "builds the crate a second time"]
fn a_program_built_with_panic_abort_runs_shuts_down_and_counts_what_is_left() {
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--example", "panic_abort", "--config", "profile.dev.panic='abort'"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    let expected = "returned 10, left 20, told 20, dropped 10, then ran again\n";
    assert!(output.status.success() && output.stdout == expected.as_bytes(), "{output:?}");
}
