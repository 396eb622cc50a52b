//! Every flavor of greenroom's channels, and every way to send and receive.

use super::Act;
use crate::actor::{Actor, Started};
use crate::invariants::{Tracked, check_delivery};
use greenroom::channel::{self, Receiver, Select, Sender, select, select_biased};
use greenroom::sync::mpsc;
use greenroom::with_timeout;

pub const ACTS: &[Act] = &[many_to_many, select_on_both_sides, ping_pong, hang_up, many_to_one];

fn any_channel<T>(actor: &mut Actor) -> (Sender<T>, Receiver<T>) {
    match actor.rng.usize(..5) {
        4 => channel::unbounded(),
        size => channel::bounded([0, 0, 1, 7][size]),
    }
}

/// A way that gives up is followed by another, until one has sent the message.
fn send(actor: &mut Actor, sender: &Sender<Tracked>, mut message: Tracked) {
    loop {
        let moment = actor.moment();
        let unsent = match actor.rng.u8(..5) {
            0 => sender.try_send(message).err().map(|error| error.into_inner()),
            1 => sender.send_timeout(message, moment).err().map(|error| error.into_inner()),
            2 => with_timeout(moment, || sender.send_cancellable(message))
                .err()
                .map(|error| error.into_inner()),
            _ => return sender.send(message).expect("a receiver is left"),
        };
        let Some(unsent) = unsent else { return };
        message = unsent;
    }
}

/// `None` once the channel is disconnected.
fn receive(actor: &mut Actor, receiver: &Receiver<Tracked>) -> Option<Tracked> {
    loop {
        let moment = actor.moment();
        let message = match actor.rng.u8(..8) {
            0 => receiver.try_recv().ok(),
            1 => receiver.recv_timeout(moment).ok(),
            2 => with_timeout(moment, || receiver.recv_cancellable()).ok(),
            3 => select! {
                recv(receiver) -> message => message.ok(),
                recv(channel::after(moment)) -> _ => None,
                recv(channel::never::<()>()) -> _ => unreachable!("`never` delivered"),
            },
            4 => select_biased! {
                recv(receiver) -> message => message.ok(),
                default(moment) => None,
            },
            _ => return receiver.recv().ok(),
        };
        if message.is_some() {
            return message;
        }
    }
}

fn gather(consumers: Vec<Started<Vec<usize>>>) -> Vec<usize> {
    consumers.into_iter().flat_map(Started::join).collect()
}

fn many_to_many(actor: &mut Actor) {
    let (sender, receiver) = any_channel(actor);
    let receivers = vec![receiver; actor.rng.usize(1..5)];
    exchange(actor, move |actor, message| send(actor, &sender, message), receivers, receive);
}

/// A few producers send to a consumer for each of `receivers`, which `receive` gives `None` for once the
/// channel is disconnected. Every message must arrive once, and in its producer's order.
pub fn exchange<R: Send + 'static>(
    actor: &mut Actor,
    send: impl Fn(&mut Actor, Tracked) + Send + Sync + 'static,
    receivers: Vec<R>,
    receive: fn(&mut Actor, &R) -> Option<Tracked>,
) {
    let (producers, each) = (actor.rng.usize(1..5), actor.rng.usize(..40));
    let consume = move |actor: &mut Actor, receiver| {
        let seen: Vec<_> =
            std::iter::from_fn(|| receive(actor, &receiver)).map(|message| message.0).collect();
        let is_in_order = |producer| seen.iter().filter(|&&number| number / each == producer).is_sorted();
        assert!((0..producers).all(is_in_order), "messages overtook each other: {seen:?}");
        seen
    };
    let consumers = receivers.into_iter().map(|end| actor.spawn(move |actor| consume(actor, end))).collect();
    actor.together(producers, move |actor, producer| {
        for number in producer * each..(producer + 1) * each {
            send(actor, Tracked::new(number));
            actor.pause();
        }
    });
    check_delivery(producers * each, gather(consumers));
}

fn select_on_both_sides(actor: &mut Actor) {
    let ((left, from_left), (right, from_right)) = (any_channel(actor), any_channel(actor));
    let consume = move |actor: &mut Actor| {
        let (ends, mut select, mut seen) = ([&from_left, &from_right], Select::new(), Vec::new());
        let mut open = ends.map(|end| select.recv::<Tracked>(end)).len();
        while open > 0 {
            let operation = select.select();
            let index = operation.index();
            match operation.recv(ends[index]) {
                Ok(message) => seen.push(message.0),
                Err(_) => {
                    select.remove(index);
                    open -= 1;
                }
            }
            actor.pause();
        }
        seen
    };
    let consumers = std::iter::repeat_n(consume, actor.rng.usize(1..4)).map(|f| actor.spawn(f)).collect();
    let (producers, each) = (actor.rng.usize(1..4), actor.rng.usize(..30));
    actor.together(producers, move |_, producer| {
        for number in producer * each..(producer + 1) * each {
            select! {
                send(left, Tracked::new(number)) -> sent => sent.unwrap(),
                send(right, Tracked::new(number)) -> sent => sent.unwrap(),
            }
        }
    });
    check_delivery(producers * each, gather(consumers));
}

fn ping_pong(actor: &mut Actor) {
    let ((ping, pings), (pong, pongs)) = (any_channel(actor), any_channel(actor));
    let echo = actor.spawn(move |_| pings.iter().for_each(|message: Tracked| pong.send(message).unwrap()));
    let count = actor.rng.usize(..300);
    let echoed = (0..count).map(move |number| {
        ping.send(Tracked::new(number)).unwrap();
        pongs.recv().unwrap().0
    });
    check_delivery(count, echoed.collect());
    echo.join();
}

/// The receiver leaves while senders wait, and what it never took must still be dropped.
fn hang_up(actor: &mut Actor) {
    let ((sender, receiver), wanted) = (any_channel(actor), actor.rng.usize(..10));
    let leaver = actor.spawn(move |_| receiver.iter().take(wanted).count());
    actor.together(3, move |_, _| (0..20).try_for_each(|number| sender.send(Tracked::new(number))));
    assert_eq!(leaver.join(), wanted);
}

fn many_to_one(actor: &mut Actor) {
    let ((sender, receiver), count) = (mpsc::sync_channel(actor.rng.usize(..3)), actor.rng.usize(..12));
    let consumer = actor.spawn(move |_| receiver.iter().map(|message: Tracked| message.0).collect());
    actor.together(count, move |_, number| sender.send(Tracked::new(number)).unwrap());
    check_delivery(count, consumer.join());
}
