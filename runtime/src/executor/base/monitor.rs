//! The monitor's loop. It ticks while a runtime is busy, and sleeps when it is not.
//!
//! It waits on nothing that a task can hold, and runs no user code, so it goes on whatever tasks do.

use super::interface::Executor;
use super::shared::Phase;
pub(crate) use super::shutdown::Stop;
use super::shutdown::Teardown;
use crate::futex_table::Courier;
use crate::policy::tuning::MONITOR_TICK;
use crate::sys::thread::{self, KernelThread};
use crate::time::{self, earlier};
use greenroom_netpoll::Poller;
use std::io;
use std::sync::Arc;
use std::time::Instant;

/// What an executor has the monitor do.
pub(crate) trait Duties: Stop {
    fn look(&mut self, now: Instant) -> Outlook;

    /// Whether a stopped executor has given back all that it will.
    fn is_done(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub(crate) struct Outlook {
    /// When to look again, if the runtime is busy.
    pub next_tick: Option<Instant>,
    /// When to look again even if it is not.
    pub next_chore: Option<Instant>,
    /// If tasks wait for a thread that the cap refuses: a count that moves whenever one runs.
    pub starved_at: Option<u64>,
}

/// The diagnostics' share of each look. The runtime decides nothing from it.
pub(crate) trait Observer: Send {
    /// Returns when it must be called again, even if the runtime stays idle.
    fn look(
        &mut self,
        executor: &Arc<dyn Executor>,
        starved_at: Option<u64>,
        now: Instant,
    ) -> Option<Instant>;
}

pub(crate) fn open_poller() -> io::Result<Arc<Poller>> {
    Poller::new().map_err(|error| io::Error::new(error.kind(), format!("cannot open the netpoller: {error}")))
}

/// `duties` is called on the new thread.
pub(crate) fn start<D: Duties>(
    executor: Arc<dyn Executor>,
    duties: impl FnOnce() -> D + Send + 'static,
    observer: Box<dyn Observer>,
) -> io::Result<()> {
    thread::spawn(c"greenroom-mon", move || {
        thread::disable_timer_slack();
        thread::prefer_short_turns();
        crate::identity::reset_float_modes();
        executor.shared().monitor.get_or_init(KernelThread::current);
        Courier::during(&executor.shared().bell.parker, |deliver| {
            run(&executor, duties(), observer, deliver)
        });
    })
}

fn run(
    executor: &Arc<dyn Executor>,
    mut duties: impl Duties,
    mut observer: Box<dyn Observer>,
    deliver_wakes: &dyn Fn(),
) {
    let (shared, mut teardown) = (executor.shared(), Teardown::new());
    loop {
        shared.bell.begin_look();
        deliver_wakes();
        let now = time::now();
        teardown.advance(&**executor, &duties, now);
        let phase = shared.phase();
        let threads_leaving = shared.threads.reap();
        let Outlook { next_tick, mut next_chore, starved_at } = duties.look(now);
        let may_sleep = match phase {
            Phase::Running => {
                next_chore = earlier(next_chore, observer.look(executor, starved_at, now));
                next_tick.is_none() && shared.bell.try_sleep()
            }
            Phase::Cancelling | Phase::Unwinding => false,
            Phase::Stopped => {
                let deserted = shared.threads.census().workers == 0 && duties.is_done();
                if deserted && teardown.finish(&**executor, &duties) {
                    return;
                }
                true
            }
        };
        let next_tick = next_tick.unwrap_or(now + MONITOR_TICK);
        shared.bell.parker.park(if may_sleep && !threads_leaving { next_chore } else { Some(next_tick) });
    }
}
