//! Seeded races of timeouts, cancels, disconnects and selects, between tasks of two runtimes and
//! plain threads. Each message must be received once, handed back, or dropped with its buffer.

use crate::support;

use fastrand::Rng;
use greenroom::channel::{self, Receiver, Select, Sender, select};
use greenroom::{CancelToken, with_timeout};
use std::collections::{HashMap, HashSet};
use std::time::Duration;
use support::mix::{Mix, Started};
use support::{DropGuard, Drops, bounded};

const SEEDS: u64 = 40;
const PARTIES: usize = 4;
const STEPS: usize = 40;

/// The sender's number, and its step.
type Id = (usize, usize);

struct Message(Id, #[expect(dead_code, reason = "kept for its destructor")] DropGuard);

fn brief(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..200))
}

/// Tries to send in some way. Returns the channel that took the message, if one did.
fn send_somehow(rng: &mut Rng, ends: &[Sender<Message>; 2], message: Message) -> Option<usize> {
    let (id, timeout, pick) = (message.0, brief(rng), rng.usize(..2));
    let (end, other) = (&ends[pick], &ends[1 - pick]);
    let outcome = match rng.u8(..8) {
        0 => end.try_send(message).map(|()| pick).map_err(|error| error.into_inner()),
        1 => end.send_timeout(message, timeout).map(|()| pick).map_err(|error| error.into_inner()),
        2 => with_timeout(timeout, || end.send_cancellable(message))
            .map(|()| pick)
            .map_err(|error| error.into_inner()),
        3 => select! {
            send(end, message) -> sent => sent.map(|()| pick).map_err(|error| error.0),
            send(other, message) -> sent => sent.map(|()| 1 - pick).map_err(|error| error.0),
            default(timeout) => Err(message),
        },
        4 | 5 => select! {
            send(end, { greenroom::yield_now(); message }) -> sent => sent.map(|()| pick).map_err(|error| error.0),
            send(other, message) -> sent => sent.map(|()| 1 - pick).map_err(|error| error.0),
            cancelled => Err(message),
        },
        6 => select! {
            send(end, message) -> sent => sent.map(|()| pick).map_err(|error| error.0),
            recv(channel::after(timeout)) -> _ => Err(message),
        },
        _ => {
            let mut select = Select::new();
            ends.iter().for_each(|end| _ = select.send(end));
            match select.ready_timeout(timeout) {
                Ok(index) => {
                    ends[index].try_send(message).map(|()| index).map_err(|error| error.into_inner())
                }
                Err(_) => Err(message),
            }
        }
    };
    outcome.inspect_err(|returned| assert_eq!(returned.0, id, "another's message came back")).ok()
}

/// Tries to receive in some way. Returns the message and its channel.
fn receive_somehow(rng: &mut Rng, ends: &[Receiver<Message>; 2]) -> Option<(usize, Message)> {
    let (timeout, pick) = (brief(rng), rng.usize(..2));
    let (end, other) = (&ends[pick], &ends[1 - pick]);
    let mut select = Select::new();
    ends.iter().for_each(|end| _ = select.recv(end));
    match rng.u8(..8) {
        0 => Some((pick, end.try_recv().ok()?)),
        1 => Some((pick, end.recv_timeout(timeout).ok()?)),
        2 => Some((pick, with_timeout(timeout, || end.recv_cancellable()).ok()?)),
        3 => select! {
            recv(end) -> message => Some((pick, message.ok()?)),
            recv(other) -> message => Some((1 - pick, message.ok()?)),
            default(timeout) => None,
        },
        4..=6 => {
            let operation = select.select_cancellable().ok()?;
            let index = operation.index();
            if rng.bool() {
                greenroom::yield_now();
            }
            Some((index, operation.recv(&ends[index]).ok()?))
        }
        _ => select.ready_timeout(timeout).ok().and_then(|index| Some((index, ends[index].try_recv().ok()?))),
    }
}

fn open<T>(capacity: Option<usize>) -> (Sender<T>, Receiver<T>) {
    capacity.map_or_else(channel::unbounded, channel::bounded)
}

/// Returns how many messages were received.
fn race(mix: &Mix, capacities: [Option<usize>; 2], seed: u64) -> usize {
    let (mut rng, drops) = (Rng::with_seed(seed), Drops::default());
    let [(first, first_out), (second, second_out)] = capacities.map(open);
    let (inputs, outputs) = ([first, second], [first_out, second_out]);
    let tokens: [_; 2 * PARTIES] = std::array::from_fn(|_| CancelToken::new());

    let senders: [_; PARTIES] = std::array::from_fn(|party| {
        let (mut rng, ends, drops, token) =
            (rng.fork(), inputs.clone(), drops.clone(), tokens[party].clone());
        mix.spawn(rng.usize(..), move || {
            let send = |step| {
                Some((send_somehow(&mut rng, &ends, Message((party, step), drops.guard()))?, (party, step)))
            };
            token.run(|| Vec::from_iter((0..STEPS).filter_map(send)))
        })
    });
    let receivers: [_; PARTIES] = std::array::from_fn(|party| {
        let (mut rng, ends, token) = (rng.fork(), outputs.clone(), tokens[PARTIES + party].clone());
        mix.spawn(rng.usize(..), move || {
            let steps = 0..rng.usize(..2 * STEPS);
            let receive = |_| receive_somehow(&mut rng, &ends).map(|(index, message)| (index, message.0));
            token.run(|| Vec::from_iter(steps.filter_map(receive)))
        })
    });
    // Without a witness the receivers' leaving is a disconnect, which races with the sends.
    let witness = rng.bool().then_some(outputs);
    drop(inputs);
    for _ in 0..3 {
        std::thread::sleep(brief(&mut rng));
        tokens[rng.usize(..tokens.len())].cancel();
    }

    let received = receivers.map(Started::join);
    if witness.is_some() {
        tokens.iter().for_each(CancelToken::cancel);
    }
    let mut undelivered: HashSet<_> = senders.into_iter().flat_map(Started::join).collect();
    let left_over = witness
        .iter()
        .flatten()
        .enumerate()
        .flat_map(|(index, end)| end.iter().map(move |message| (index, message.0)));
    for messages in received.iter().chain([&left_over.collect()]) {
        let mut latest = HashMap::new();
        for &(index, (party, step)) in messages {
            assert!(
                undelivered.remove(&(index, (party, step))),
                "seed {seed}: received twice, or also handed back"
            );
            assert!(latest.insert((index, party), step) < Some(step), "seed {seed}: out of order");
        }
    }
    for (index, capacity) in capacities.into_iter().enumerate() {
        let room = if witness.is_some() { 0 } else { capacity.unwrap_or(usize::MAX) };
        assert!(
            undelivered.iter().filter(|(channel, _)| *channel == index).count() <= room,
            "seed {seed}: lost"
        );
    }
    assert_eq!(drops.count(), PARTIES * STEPS, "seed {seed}: leaked, or dropped twice");
    received.iter().map(Vec::len).sum()
}

fn races(capacities: [Option<usize>; 2]) {
    bounded(move || {
        let mix = Mix::new();
        let received: usize = (0..SEEDS).map(|seed| race(&mix, capacities, seed)).sum();
        assert!(received > 0, "the parties never met");
    });
}

#[test]
fn rendezvous_channels_deliver_once_or_hand_back() {
    races([Some(0), Some(0)]);
}

#[test]
fn bounded_channels_deliver_once_or_hand_back() {
    races([Some(1), Some(3)]);
}

#[test]
fn unbounded_channels_deliver_once_or_hand_back() {
    races([None, None]);
}

#[test]
fn a_select_over_two_flavors_delivers_once_or_hands_back() {
    races([Some(0), Some(1)]);
    races([Some(0), None]);
}

/// Nothing times out here, so a lost wake is a hang.
#[test]
fn selects_that_both_send_and_receive_pair_up_exactly() {
    bounded(|| {
        let mix = Mix::new();
        for capacity in [0, 1] {
            let ((input, output), done) = (channel::bounded(capacity), CancelToken::new());
            let rest = output.clone();
            let sums = mix.run(6, move |party| {
                let (mut balance, stop) = (0_i64, done.done());
                for step in 0..300 {
                    let message = (party * 1000 + step + 1) as i64;
                    select! {
                        send(input, message) -> sent => balance += sent.map(|()| message).unwrap(),
                        recv(output) -> message => balance -= message.unwrap(),
                        recv(stop) -> _ => break,
                    }
                }
                done.cancel();
                balance
            });
            assert_eq!(sums.iter().sum::<i64>(), rest.iter().sum::<i64>());
        }
    });
}

/// A waiter that is woken for a message, and leaves without it, must pass the wake on.
#[test]
fn impatient_receivers_never_strand_a_patient_one() {
    bounded(|| {
        let mix = Mix::new();
        for capacity in [Some(0), Some(1), None] {
            let ((input, output), (reply, replies)) = (open(capacity), channel::unbounded());
            let receivers = Vec::from_iter((0..5).map(|party| {
                let (output, reply, mut rng) = (output.clone(), reply.clone(), Rng::with_seed(party));
                mix.spawn(party as usize, move || {
                    if party == 0 {
                        return output.iter().for_each(|n| reply.send(n).unwrap());
                    }
                    let mut watch = Select::new();
                    watch.recv(&output);
                    for _ in 0..200 {
                        _ = watch.ready_timeout(brief(&mut rng));
                        greenroom::sleep(brief(&mut rng));
                    }
                })
            }));
            for n in 0..1000 {
                input.send(n).unwrap();
                assert_eq!(replies.recv(), Ok(n));
            }
            drop(input);
            receivers.into_iter().for_each(Started::join);
        }
    });
}
