//! The channels of std and crossbeam, and the `thread::park` that they are built on.

use super::Act;
use super::channels::exchange;
use super::time::check_not_early;
use crate::actor::Actor;
use crate::invariants::Tracked;
use crossbeam_channel as crossbeam;
use scopeguard::guard;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

pub const ACTS: &[Act] = &[unbounded, bounded, crossbeam_channel, park];

fn receive(actor: &mut Actor, receiver: &mpsc::Receiver<Tracked>) -> Option<Tracked> {
    while actor.one_in(2) {
        let (moment, began) = (actor.moment(), Instant::now());
        match receiver.recv_timeout(moment) {
            Ok(message) => return Some(message),
            Err(error) => check_not_early(error == mpsc::RecvTimeoutError::Timeout, began, moment),
        }
    }
    receiver.recv().ok()
}

fn unbounded(actor: &mut Actor) {
    let (sender, receiver) = mpsc::channel();
    exchange(&mut actor.mixed(), move |_, message| sender.send(message).unwrap(), vec![receiver], receive);
}

fn bounded(actor: &mut Actor) {
    let (sender, receiver) = mpsc::sync_channel(actor.rng.usize(..3));
    exchange(&mut actor.mixed(), move |_, message| sender.send(message).unwrap(), vec![receiver], receive);
}

fn crossbeam_channel(actor: &mut Actor) {
    let (sender, receiver) =
        if actor.one_in(4) { crossbeam::unbounded() } else { crossbeam::bounded(actor.rng.usize(..3)) };
    let send = move |actor: &mut Actor, message| {
        if let Err(unsent) = sender.send_timeout(message, actor.moment()) {
            sender.send(unsent.into_inner()).unwrap();
        }
    };
    let receivers = vec![receiver; actor.rng.usize(1..5)];
    exchange(&mut actor.mixed(), send, receivers, |actor, receiver| {
        crossbeam::select! {
            recv(receiver) -> message => message.ok(),
            recv(crossbeam::after(actor.moment())) -> _ => receiver.recv().ok(),
        }
    });
}

/// The sleeper hands its waker an alarm, which rings when it is dropped, whatever becomes of the waker.
fn park(actor: &mut Actor) {
    let (actor, (sender, alarms)) = (&mut actor.mixed(), mpsc::channel());
    let waker = actor.spawn(move |actor| alarms.iter().for_each(|_alarm| actor.pause()));
    actor.together(3, move |actor, _| {
        let (has_rung, sleeper) = (Arc::new(AtomicBool::new(false)), thread::current());
        let ring = move |has_rung: Arc<AtomicBool>| {
            has_rung.store(true, SeqCst);
            sleeper.unpark();
        };
        sender.send(guard(Arc::clone(&has_rung), ring)).unwrap();
        while !has_rung.load(SeqCst) {
            if actor.one_in(3) { thread::park_timeout(actor.moment()) } else { thread::park() }
        }
    });
    waker.join();
}
