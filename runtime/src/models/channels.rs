//! Channels and select, through their public API.

use super::{TIMEOUT, check, spawn};
use crate::channel::{Receiver, Select, Sender, bounded};

/// Runs each model with and without a buffer.
macro_rules! for_each_flavor {
    ($($model:ident: $preemptions:expr,)*) => {$(
        mod $model {
            #[test]
            fn rendezvous() {
                super::check($preemptions, || super::$model(0));
            }

            #[test]
            fn buffered() {
                super::check($preemptions, || super::$model(1));
            }
        }
    )*};
}

for_each_flavor! {
    messages_arrive_in_order_and_then_the_disconnect: 4,
    a_send_that_times_out_is_delivered_or_handed_back: 4,
    a_receiver_that_times_out_strands_no_message: 3,
    a_select_takes_one_message_and_leaves_the_other: 2,
    a_select_passes_on_the_turn_that_it_does_not_use: 2,
}

fn messages_arrive_in_order_and_then_the_disconnect(capacity: usize) {
    let (sender, receiver) = bounded(capacity);
    let receiving = spawn(&receiver, |receiver| receiver.iter().collect::<Vec<_>>());
    (1..=2).for_each(|n| sender.send(n).unwrap());
    drop(sender);
    assert_eq!(receiving.join(), [1, 2]);
}

fn a_send_that_times_out_is_delivered_or_handed_back(capacity: usize) {
    let (sender, receiver) = bounded(capacity);
    (0..capacity).for_each(|_| sender.send(0).unwrap());
    let receiving = spawn(&receiver, |receiver| receiver.iter().sum::<usize>());
    let handed_back = sender.send_timeout(1, TIMEOUT).map_or_else(|error| error.into_inner(), |()| 0);
    drop(sender);
    assert_eq!(receiving.join() + handed_back, 1);
}

fn a_receiver_that_times_out_strands_no_message(capacity: usize) {
    let (sender, receiver) = bounded(capacity);
    let hasty = spawn(&(sender.clone(), receiver.clone()), |(sender, receiver)| {
        receiver.recv_timeout(TIMEOUT).into_iter().for_each(|message| sender.send(message).unwrap());
    });
    let sending = spawn(&sender, |sender| sender.send(1).unwrap());
    assert_eq!(receiver.recv(), Ok(1));
    hasty.join();
    sending.join();
    assert!(receiver.try_recv().is_err());
}

/// Returns the index of the channel that it received from, which is also the message.
fn receive_any(receivers: &[Receiver<usize>]) -> usize {
    let mut select = Select::new_biased();
    receivers.iter().for_each(|receiver| _ = select.recv(receiver));
    let operation = select.select();
    let index = operation.index();
    assert_eq!(operation.recv(&receivers[index]), Ok(index));
    index
}

fn a_select_takes_one_message_and_leaves_the_other(capacity: usize) {
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..2).map(|_| bounded(capacity)).unzip();
    let sending = [0, 1].map(|n| spawn(&senders[n], move |sender| sender.send(n).unwrap()));
    let other = 1 - receive_any(&receivers);
    assert_eq!(receivers[other].recv(), Ok(other));
    sending.into_iter().for_each(|thread| thread.join());
}

fn a_select_passes_on_the_turn_that_it_does_not_use(capacity: usize) {
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..2).map(|_| bounded(capacity)).unzip();
    let selecting = spawn(&(senders[1].clone(), receivers.clone()), |(sender, receivers)| {
        if receive_any(&receivers) == 1 {
            sender.send(1).unwrap();
        }
    });
    let sending = spawn(&senders, |senders| {
        senders[1].send(1).unwrap();
        // The select may be over by now.
        _ = senders[0].try_send(0);
    });
    assert_eq!(receivers[1].recv(), Ok(1));
    sending.join();
    // In case the select still waits.
    loom::skip_branch();
    let closing = spawn(&senders[0], |sender| _ = sender.send(0));
    selecting.join();
    drop(receivers);
    closing.join();
}

/// Sends on one channel or receives on the other. Returns whether it sent.
fn send_or_receive((sender, receiver): (Sender<()>, Receiver<()>)) -> bool {
    let mut select = Select::new_biased();
    let send = select.send(&sender);
    select.recv(&receiver);
    let operation = select.select();
    let sent = operation.index() == send;
    if sent {
        operation.send(&sender, ()).unwrap()
    } else {
        operation.recv(&receiver).unwrap()
    }
    sent
}

#[test]
fn two_selects_agree_on_one_rendezvous() {
    check(3, || {
        let ((to_left, at_left), (to_right, at_right)) = (bounded(0), bounded(0));
        let (left, right) = ((to_right, at_left), (to_left, at_right));
        let other = spawn(&right, send_or_receive);
        assert_ne!(send_or_receive(left.clone()), other.join());
    });
}

#[test]
fn a_receiver_that_a_select_has_chosen_no_longer_times_out() {
    check(4, || {
        let (sender, receiver) = bounded(0);
        let receiving = spawn(&receiver, |receiver| receiver.recv_timeout(TIMEOUT).is_ok());
        let mut select = Select::new_biased();
        select.send(&sender);
        let sent = select.select_timeout(TIMEOUT).map(|operation| operation.send(&sender, ()).unwrap());
        assert_eq!(sent.is_ok(), receiving.join());
    });
}
