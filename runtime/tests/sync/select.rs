//! `select!` and `Select`: one operation, fairly chosen, with its arm inline.

use crate::support;

use greenroom::channel::{self, RecvError, Select, select, select_biased};
use std::time::Instant;
use support::parking::{fail, panic_message, spawn_parked};
use support::{Drops, bounded, in_task, millis};

#[test]
fn with_two_arms_ready_exactly_one_message_is_taken() {
    in_task(1, || {
        for capacity in [0, 1] {
            let [(left_in, left), (right_in, right)] = [(); 2].map(|()| channel::bounded(capacity));
            greenroom::spawn(move || left_in.send(1));
            greenroom::spawn(move || right_in.send(2));
            greenroom::yield_now();
            let taken = select! { recv(left) -> n => n, recv(right) -> n => n }.unwrap();
            assert_eq!(Vec::from_iter(left.iter().chain(&right)), [3 - taken]);
        }
    });
}

#[test]
fn break_continue_return_and_question_mark_work_in_arms() {
    fn sum_until_zero(numbers: &[i32]) -> Result<i32, RecvError> {
        let (mut sum, (sender, receiver)) = (0, channel::unbounded());
        numbers.iter().for_each(|&n| sender.send(n).unwrap());
        drop(sender);
        loop {
            select! {
                recv(receiver) -> n => match n? {
                    0 => break,
                    ..0 => continue,
                    99 => return Ok(-1),
                    n => sum += n,
                },
            }
        }
        Ok(sum)
    }
    assert_eq!([&[1, -5, 2, 0, 4][..], &[1, 99], &[1]].map(sum_until_zero), [Ok(3), Ok(-1), Err(RecvError)]);
}

/// Each count is 1,000 ± 26 by chance, so the bounds are more than seven deviations away.
#[test]
fn ready_arms_are_chosen_evenly_whatever_lies_between_them() {
    in_task(1, || {
        let (closed, (roomy, _kept), idle) =
            (channel::bounded::<()>(0).1, channel::unbounded(), channel::never::<()>());
        let (ticker, mut counts) = (channel::tick(millis(0)), [0; 3]);
        for _ in 0..3000 {
            select! {
                recv(closed) -> _ => counts[0] += 1,
                recv(idle) -> _ => unreachable!(),
                recv(idle) -> _ => unreachable!(),
                send(roomy, ()) -> _ => counts[1] += 1,
                recv(ticker) -> _ => counts[2] += 1,
            }
        }
        assert!(counts.iter().all(|count| (800..1200).contains(count)), "{counts:?}");
    });
}

#[test]
fn a_biased_select_takes_the_first_ready_arm() {
    let (closed, idle) = (channel::bounded::<()>(0).1, channel::never::<()>());
    let mut list = Select::new_biased();
    let indices = [&idle, &closed, &closed].map(|end| list.recv(end));
    for _ in 0..100 {
        assert_eq!(
            select_biased! { recv(idle) -> _ => 0, recv(closed) -> _ => 1, recv(closed) -> _ => 2 },
            1
        );
        assert_eq!(list.ready(), indices[1]);
    }
    list.remove(indices[1]);
    assert_eq!(list.ready(), indices[2]);
}

#[test]
fn a_message_is_made_only_for_the_chosen_arm() {
    let (drops, (blocked, _kept), (roomy, output)) =
        (Drops::default(), channel::bounded(0), channel::unbounded());
    select! {
        send(blocked, drops.guard()) -> _ => unreachable!(),
        send(roomy, drops.guard()) -> sent => sent.unwrap(),
    }
    assert_eq!((drops.count(), output.len()), (0, 1));
}

#[test]
fn a_select_does_not_meet_itself_and_times_out_no_earlier_than_asked() {
    in_task(1, || {
        let ((sender, receiver), began) = (channel::bounded(0), Instant::now());
        select! {
            send(sender, ()) -> _ => panic!("it met itself"),
            recv(receiver) -> _ => panic!("it met itself"),
            default(millis(5)) => assert!(began.elapsed() >= millis(5)),
        }
        assert!(Select::new().select_timeout(millis(5)).is_err());
        assert!(Select::new().ready_deadline(Instant::now() + millis(5)).is_err());
        assert!(began.elapsed() >= millis(15));
    });
}

#[test]
fn a_parked_select_over_many_channels_is_woken_by_any() {
    in_task(1, || {
        let (senders, receivers): (Vec<_>, Vec<_>) = (0..100).map(|n| channel::bounded(n % 2)).unzip();
        for woken in [0, 1, 98, 99] {
            let receivers = receivers.clone();
            let waiting = spawn_parked(move || {
                let mut select = Select::new();
                receivers.iter().for_each(|end| _ = select.recv(end));
                let operation = select.select();
                let index = operation.index();
                (index, operation.recv(&receivers[index]))
            });
            senders[woken].send(woken).unwrap();
            assert_eq!(waiting.join().unwrap(), (woken, Ok(woken)));
        }
    });
}

#[test]
fn watching_for_readiness_takes_nothing_and_keeps_nothing_from_others() {
    in_task(1, || {
        for capacity in [0, 1] {
            let (sender, receiver) = channel::bounded(capacity);
            let watchers = [receiver.clone(), receiver.clone()].map(|end| {
                spawn_parked(move || {
                    let mut select = Select::new();
                    select.recv(&end) == select.ready()
                })
            });
            greenroom::spawn(move || sender.send(7));
            assert_eq!(watchers.map(|watcher| watcher.join().unwrap()), [true; 2]);
            assert_eq!(receiver.recv(), Ok(7));
        }
    });
}

#[test]
fn a_panic_while_making_the_message_leaves_the_receiver_waiting() {
    in_task(1, || {
        for capacity in [0, 1] {
            let (sender, receiver) = channel::bounded(capacity);
            let waiting = spawn_parked(move || select! { recv(receiver) -> message => message });
            let make = || -> i32 { fail("no message") };
            assert_eq!(panic_message(|| select! { send(sender, make()) -> _ => () }), "no message");
            sender.send(7).unwrap();
            assert_eq!(waiting.join().unwrap(), Ok(7));
        }
    });
}

#[test]
fn a_receiver_whose_sender_panics_while_making_the_message_still_times_out() {
    in_task(1, || {
        let (sender, receiver) = channel::bounded::<i32>(0);
        let kept = sender.clone();
        let make = || -> i32 { fail("no message") };
        spawn_parked(move || select! { send(sender, make()) -> _ => () });
        assert_eq!(select! { recv(receiver) -> message => message.ok(), default(millis(5)) => None }, None);
        drop(kept);
    });
}

#[test]
fn a_message_that_was_selected_and_not_taken_goes_to_the_next_receiver() {
    in_task(1, || {
        for capacity in [0, 1] {
            let (sender, receiver) = channel::bounded(capacity);
            greenroom::spawn(move || sender.send(7).unwrap());
            let mut select = Select::new();
            select.recv(&receiver);
            assert!(panic_message(|| drop(select.select())).contains("without completing"));
            assert_eq!(Vec::from_iter(&receiver), [7]);
        }
    });
}

#[test]
fn misuse_of_a_select_is_named() {
    bounded(|| {
        let [closed, other] = [(); 2].map(|()| channel::unbounded::<()>().1);
        let mut select = Select::new();
        assert!(panic_message(|| select.ready()).contains("no operations"));
        assert!(panic_message(|| select.remove(3)).contains("no operation with this index"));
        select.recv(&closed);
        assert!(panic_message(|| select.select().recv(&other)).contains("not selected"));
    });
}

#[test]
fn a_select_that_was_overtaken_gets_the_last_message_before_the_disconnect() {
    support::in_task(1, || {
        let (sender, receiver) = channel::unbounded();
        let own = receiver.clone();
        let selector = support::parking::spawn_parked(move || select! { recv(own) -> message => message });
        sender.send(1).unwrap();
        let overtook = receiver.try_recv().is_ok();
        support::eventually("it waits again", || {
            selector.is_finished() || greenroom::stats().tasks.parked == 1
        });
        sender.send(2).unwrap();
        drop(sender);
        let mut received: Vec<_> =
            [receiver.recv(), selector.join().unwrap()].into_iter().flatten().collect();
        received.extend(overtook.then_some(1));
        received.sort();
        assert_eq!(received, [1, 2]);
    });
}
