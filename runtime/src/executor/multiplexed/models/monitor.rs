//! The monitor going to sleep, against a change that it must see. Its loop is the model's.

use super::Rig;
use crate::executor::multiplexed::handoff::take_idle_processor;
use crate::models::{UNBOUNDED, check, spawn};
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::panic::Location;
use std::sync::Arc;

fn look_until(rig: &Rig, sees_it: impl Fn() -> bool) {
    let bell = &rig.scheduler.shared.bell;
    loop {
        bell.begin_look();
        if sees_it() {
            return;
        }
        if bell.try_sleep() {
            bell.parker.park(None);
        }
    }
}

#[test]
fn the_monitor_does_not_sleep_through_a_change() {
    check(UNBOUNDED, || {
        let shared = (Rig::new(1), Arc::new(AtomicBool::new(false)));
        // After an earlier change, the next may find that it need not write.
        shared.0.scheduler.shared.bell.note_change();
        let changer = spawn(&shared, |(rig, has_changed)| {
            has_changed.store(true, Relaxed);
            rig.scheduler.shared.bell.note_change();
        });
        look_until(&shared.0, || shared.1.load(Relaxed));
        changer.join();
    });
}

#[test]
fn the_monitor_does_not_sleep_while_a_processor_is_in_use() {
    check(UNBOUNDED, || {
        let rig = Rig::new(1);
        rig.make_idle(0);
        let user = spawn(&rig, |rig| assert!(take_idle_processor(&rig.worker(), Location::caller())));
        look_until(&rig, || rig.scheduler.idle.processors() == 0);
        user.join();
    });
}
