//! Sending and receiving that has to wait, and the receivers that a clock feeds.

use crate::support;

use greenroom::channel::{self, Receiver, RecvError, RecvTimeoutError, SendError, SendTimeoutError, Sender};
use greenroom::sync::mpsc;
use std::time::{Duration, Instant};
use support::mix::Mix;
use support::parking::spawn_parked;
use support::{Drops, bounded, in_task, millis};

fn flavors<T>() -> [(Sender<T>, Receiver<T>); 4] {
    [channel::bounded(0), channel::bounded(1), channel::bounded(16), channel::unbounded()]
}

/// A bounded channel with no room left.
fn full(capacity: usize) -> (Sender<usize>, Receiver<usize>) {
    let (sender, receiver) = channel::bounded(capacity);
    (0..capacity).for_each(|n| sender.send(n).unwrap());
    (sender, receiver)
}

#[test]
fn messages_arrive_in_order_between_any_two_places() {
    bounded(|| {
        let mix = Mix::new();
        for (from, to) in (0..Mix::PLACES).flat_map(|from| (0..Mix::PLACES).map(move |to| (from, to))) {
            for (sender, receiver) in flavors() {
                let received = mix.spawn(to, move || receiver.into_iter().collect::<Vec<_>>());
                mix.spawn(from, move || (0..50).for_each(|n| sender.send(n).unwrap())).join();
                assert_eq!(received.join(), Vec::from_iter(0..50));
            }
        }
    });
}

#[test]
// The order holds because each woken sender runs before the next is woken.
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_send_parks_until_there_is_room_and_senders_are_served_in_order() {
    in_task(1, || {
        for capacity in [0, 1, 3] {
            let (sender, receiver) = full(capacity);
            for n in capacity..20 {
                let sender = sender.clone();
                spawn_parked(move || sender.send(n).unwrap());
            }
            drop(sender);
            assert_eq!(receiver.len(), capacity);
            let one_at_a_time = receiver.iter().inspect(|_| greenroom::yield_now());
            assert_eq!(Vec::from_iter(one_at_a_time), Vec::from_iter(0..20));
        }
    });
}

#[test]
fn parked_receivers_are_served_in_order() {
    in_task(1, || {
        for (sender, receiver) in flavors() {
            let waiting =
                Vec::from_iter(vec![receiver; 20].into_iter().map(|end| spawn_parked(move || end.recv())));
            for (n, task) in waiting.into_iter().enumerate() {
                sender.send(n).unwrap();
                assert_eq!(task.join().unwrap(), Ok(n));
            }
        }
    });
}

#[test]
fn a_busy_sender_does_not_starve_a_parked_one() {
    in_task(1, || {
        for capacity in [0, 1, 8] {
            let (sender, receiver) = full(capacity);
            for _ in 0..3 {
                let busy = sender.clone();
                spawn_parked(move || while busy.send(0).is_ok() {});
            }
            spawn_parked(move || sender.send(usize::MAX));
            assert!(receiver.iter().take(100_000).any(|n| n == usize::MAX), "capacity {capacity}");
            drop(receiver);
            support::eventually("the senders end", || greenroom::stats().tasks.alive == 1);
        }
    });
}

#[test]
fn a_task_whose_channel_is_always_ready_lets_others_run() {
    in_task(1, || {
        let (sender, receiver) = channel::unbounded();
        let other = greenroom::spawn(|| ());
        for _ in 0..1000 {
            sender.send(()).unwrap();
            receiver.recv().unwrap();
        }
        assert!(other.is_finished());
    });
}

#[test]
fn the_last_sender_wakes_every_receiver() {
    in_task(1, || {
        for (sender, receiver) in flavors::<()>() {
            let waiting = [receiver.clone(), receiver].map(|end| spawn_parked(move || end.recv()));
            drop(sender.clone());
            greenroom::yield_now();
            assert!(!waiting.iter().any(|task| task.is_finished()));
            drop(sender);
            assert_eq!(waiting.map(|task| task.join().unwrap()), [Err(RecvError); 2]);
        }
    });
}

#[test]
fn the_last_receiver_hands_parked_senders_their_messages_back() {
    in_task(1, || {
        for (sender, receiver) in [full(0), full(2)] {
            let waiting =
                [(sender.clone(), 7), (sender, 8)].map(|(end, n)| spawn_parked(move || end.send(n)));
            drop(receiver);
            assert_eq!(waiting.map(|task| task.join().unwrap()), [Err(SendError(7)), Err(SendError(8))]);
        }
    });
}

#[test]
fn unreachable_messages_are_dropped_at_once_and_may_use_their_channel() {
    struct Message(#[expect(dead_code)] Sender<Message>, #[expect(dead_code)] support::DropGuard);
    bounded(|| {
        let (drops, (sender, receiver)) = (Drops::default(), channel::unbounded());
        (0..5).for_each(|_| sender.send(Message(sender.clone(), drops.guard())).unwrap());
        drop((sender, receiver));
        assert_eq!(drops.count(), 5);
    });
}

#[test]
fn timeouts_are_never_early_and_hand_the_message_back() {
    bounded(|| {
        Mix::new().run(Mix::PLACES, |_| {
            for timeout in [Duration::ZERO, Duration::from_nanos(1), millis(5)] {
                for ((sender, _receiver), (_sender, receiver)) in
                    [0, 1].map(|n| (full(n), channel::bounded::<()>(n)))
                {
                    let began = Instant::now();
                    assert_eq!(sender.send_timeout(7, timeout), Err(SendTimeoutError::Timeout(7)));
                    assert_eq!(
                        sender.send_deadline(8, Instant::now() + timeout),
                        Err(SendTimeoutError::Timeout(8))
                    );
                    assert_eq!(receiver.recv_timeout(timeout), Err(RecvTimeoutError::Timeout));
                    assert_eq!(
                        receiver.recv_deadline(Instant::now() + timeout),
                        Err(RecvTimeoutError::Timeout)
                    );
                    assert!(began.elapsed() >= 4 * timeout);
                }
            }
        });
    });
}

#[test]
fn the_longest_timeout_does_not_overflow() {
    in_task(1, || {
        let (sender, receiver) = channel::bounded(0);
        let waiting = spawn_parked(move || [(); 2].map(|()| receiver.recv_timeout(Duration::MAX)));
        [1, 2].into_iter().for_each(|n| sender.send_timeout(n, Duration::MAX).unwrap());
        assert_eq!(waiting.join().unwrap(), [Ok(1), Ok(2)]);
        assert!(channel::after(Duration::MAX).try_recv().is_err() && channel::tick(Duration::MAX).is_empty());
    });
}

#[test]
fn after_gives_one_message_to_one_of_its_clones() {
    bounded(|| {
        let due = Instant::now() + millis(10);
        let timer = channel::after(millis(10));
        let fired = Mix::new()
            .run(8, move |_| timer.recv_timeout(millis(30)).ok().map(|sent| (sent, Instant::now())));
        let [(sent, received)] = Vec::from_iter(fired.into_iter().flatten())[..] else { panic!("not once") };
        assert!(due <= sent && sent <= received);
    });
}

#[test]
fn at_gives_its_time_and_never_gives_nothing() {
    in_task(1, || {
        let due = Instant::now() + millis(5);
        assert_eq!(channel::at(due).recv(), Ok(due));
        assert!(Instant::now() >= due);
        assert_eq!(channel::never::<()>().recv_timeout(millis(1)), Err(RecvTimeoutError::Timeout));
    });
}

#[test]
fn ticks_are_a_period_apart_even_for_a_slow_reader() {
    in_task(1, || {
        let ticker = channel::tick(millis(3));
        greenroom::sleep(millis(20));
        let woke = Instant::now();
        let ticks = Vec::from_iter(ticker.iter().take(4));
        assert!(ticks[0] < woke && woke < ticks[1], "the missed ticks came in a burst");
        assert!(ticks.windows(2).all(|pair| pair[1] - pair[0] >= millis(3)));
    });
}

#[test]
fn mpsc_parks_and_fails_with_the_errors_of_std() {
    use std::sync::mpsc as standard;
    in_task(1, || {
        let (sender, receiver) = mpsc::sync_channel(1);
        assert_eq!(receiver.try_recv(), Err(standard::TryRecvError::Empty));
        assert_eq!(receiver.recv_timeout(millis(1)), Err(standard::RecvTimeoutError::Timeout));
        sender.try_send(1).unwrap();
        assert_eq!(sender.try_send(2), Err(standard::TrySendError::Full(2)));
        spawn_parked(move || sender.send(3));
        assert_eq!(Vec::from_iter(&receiver), [1, 3]);
        assert_eq!(receiver.recv(), Err(standard::RecvError));
        assert_eq!(receiver.try_recv(), Err(standard::TryRecvError::Disconnected));
        assert_eq!(receiver.recv_timeout(millis(1)), Err(standard::RecvTimeoutError::Disconnected));

        let (sender, receiver) = mpsc::channel();
        (0..3).for_each(|n| sender.clone().send(n).unwrap());
        assert_eq!(Vec::from_iter(receiver.try_iter()), [0, 1, 2]);
        drop(receiver);
        assert_eq!(sender.send(4), Err(standard::SendError(4)));
    });
}

/// Go's semaphore idiom. Each task would take the slot back before the one that it woke has run.
#[test]
fn a_waiter_that_is_overtaken_gets_the_next_turn() {
    for selecting in [false, true] {
        let turns = in_task(1, move || {
            let ((sender, receiver), turns) = (channel::bounded(1), std::sync::Mutex::new(Vec::new()));
            let take_turns = |task| {
                for _ in 0..20 {
                    if selecting {
                        channel::select! { send(sender, ()) -> sent => sent.unwrap() }
                    } else {
                        sender.send(()).unwrap();
                    }
                    turns.lock().unwrap().push(task);
                    greenroom::sleep(millis(1));
                    receiver.recv().unwrap();
                }
            };
            greenroom::scope(|scope| (0..4).for_each(|task| _ = scope.spawn(move || take_turns(task))));
            turns.into_inner().unwrap()
        });
        assert!((0..4).all(|task| turns[..20].contains(&task)), "{turns:?}");
    }
}

#[test]
fn many_receives_in_one_function_fit_a_small_stack() {
    macro_rules! four_times {
        ($($code:tt)*) => { { $($code)* } + { $($code)* } + { $($code)* } + { $($code)* } };
    }
    let (sender, receiver) = channel::bounded(1);
    let sum = move || four_times!(four_times!(four_times!(receiver.recv().unwrap())));
    let sum = greenroom::task::Builder::new().stack_size(64 << 10).spawn(sum).unwrap();
    bounded(move || (0..64).for_each(|n| sender.send(n).unwrap()));
    assert_eq!(sum.join().unwrap(), (0..64).sum::<i32>());
}

#[test]
fn a_channel_for_large_messages_is_small_until_it_is_used() {
    let make = || flavors::<[u8; 1 << 20]>().map(|(sender, _)| sender.capacity());
    let capacities =
        greenroom::task::Builder::new().stack_size(64 << 10).spawn(make).unwrap().join().unwrap();
    assert_eq!(capacities, [Some(0), Some(1), Some(16), None]);
}

/// A message whose destructor counts itself, and then panics.
struct Explosive(#[expect(dead_code, reason = "kept for its destructor")] support::DropGuard);

impl Drop for Explosive {
    fn drop(&mut self) {
        support::parking::fail("on purpose");
    }
}

#[test]
fn queued_messages_behind_one_that_panics_when_dropped_are_leaked() {
    support::isolated(|| {
        for (sender, receiver) in [channel::unbounded(), channel::bounded(3)] {
            let drops = support::Drops::default();
            (0..3).for_each(|_| sender.send(Explosive(drops.guard())).unwrap());
            assert_eq!(support::parking::panic_message(|| drop(receiver)), "on purpose");
            drop(sender);
            assert_eq!(drops.count(), 1);
        }
    });
}

#[test]
fn stranded_messages_behind_one_that_panics_when_dropped_are_leaked() {
    support::isolated(|| {
        let ((sender, receiver), drops) = (channel::bounded(0), support::Drops::default());
        for (sender, message) in [(); 2].map(|()| (sender.clone(), Explosive(drops.guard()))) {
            std::thread::spawn(move || sender.send(message).unwrap());
        }
        let mut selects = [(); 2].map(|()| channel::Select::new());
        let operations = selects.each_mut().map(|select| {
            select.recv(&receiver);
            select.select()
        });
        for operation in operations {
            support::parking::panic_message(|| drop(operation));
        }
        assert_eq!(support::parking::panic_message(|| drop(receiver)), "on purpose");
        assert_eq!(drops.count(), 1);
    });
}
