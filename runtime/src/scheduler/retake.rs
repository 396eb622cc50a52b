//! Taking a processor from a worker that is stuck in task code. This is greenroom's preemption:
//! the task keeps its thread, and the kernel shares out the cores.

use super::Scheduler;
use super::convoy::Escort;
use super::idle::{Seat, Stray};
use super::job::Site;
use super::processor::Activity;
use super::throttle::Governor;
use crate::sys::thread::KernelThread;
use greenroom_netpoll::Poller;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// An announced call that lasts this long is worth a hand-off.
pub(super) const SLOW_CALL: Duration = Duration::from_micros(40);
/// How long unannounced code may block, unless other code has just been caught at it.
const BLOCKED_GRACE: Duration = Duration::from_micros(800);
/// CPU time that a task may use without stopping; and the same if its spawn site is known for it.
const TIME_SLICE: Duration = Duration::from_millis(2);
const SHORT_TIME_SLICE: Duration = Duration::from_micros(100);
/// The time slice when a hand-off would start a thread. The kernel can charge any task a few
/// milliseconds of its own work, such as freeing sockets.
const FIRST_TIME_SLICE: Duration = Duration::from_millis(6);
/// How long a block is put down to the netpoller's locks, or to one whose holder waits for a core.
const CONVOY_GRACE: Duration = Duration::from_millis(100);
/// A blocked worker loses its processor after this even if nothing waits, so the monitor can sleep.
const LONG_BLOCK: Duration = Duration::from_millis(10);
/// How long after catching a blocked worker the monitor expects another.
const ALERT_SPAN: Duration = Duration::from_millis(2);
/// How long after that a task from the same site is taken to be blocked whenever it is off its core.
const FLOOD_SPAN: Duration = Duration::from_millis(1);
/// Asking the kernel about a thread costs as much as starting one, so quick looks do not all ask.
const REVIEW_INTERVAL: Duration = Duration::from_micros(500);
/// Tasks that run longer than this on average should not keep a woken one waiting.
const LONG_SLICE: Duration = Duration::from_micros(25);
const EAGERNESS: u8 = 64;

/// What the monitor remembers between looks.
pub(super) struct Watch {
    sightings: Vec<Sighting>,
    strays: VecDeque<Arc<Seat>>,
    governor: Governor,
    escort: Escort,
    last_look: Instant,
    alert_until: Instant,
    next_review: Instant,
    /// A spawn site whose tasks are blocking one after another, and until when that is taken on trust.
    flood: Option<(Site, Instant)>,
}

#[derive(Clone, Copy)]
struct Sighting {
    slices: u64,
    slice_since: Instant,
    /// The worker's CPU time when the slice was seen for the second time.
    cpu_baseline: Option<Duration>,
    /// Whether the slice has been counted against its spawn site.
    counted: bool,
    calls: u64,
    call_since: Instant,
}

/// A processor that has been in one slice since an earlier look.
struct Suspect {
    seat: Arc<Seat>,
    site: Site,
    in_slow_call: bool,
    has_next: bool,
}

impl Watch {
    pub(super) fn new(processors: usize) -> Self {
        let now = Instant::now();
        let sighting = Sighting {
            slices: 0,
            slice_since: now,
            cpu_baseline: None,
            counted: false,
            calls: 0,
            call_since: now,
        };
        Self {
            sightings: vec![sighting; processors],
            strays: VecDeque::new(),
            governor: Governor::new(processors),
            escort: Escort::default(),
            last_look: now,
            alert_until: now,
            next_review: now,
            flood: None,
        }
    }

    /// Whether to look again as soon as possible.
    pub(super) fn is_alert(&self, now: Instant) -> bool {
        now < self.alert_until
    }

    pub(super) fn look(&mut self, scheduler: &Arc<Scheduler>, poller: &Poller, now: Instant) {
        let computing = self.review_strays(now);
        self.governor.update(&scheduler.throttle, computing, now);
        self.escort.update(scheduler, self.strays.len() - computing, now);
        for index in 0..self.sightings.len() {
            if let Some(suspect) = self.observe(scheduler, index, now) {
                self.judge(scheduler, poller, index, suspect, now);
            }
        }
        self.last_look = now;
        scheduler.strays.store(self.strays.len(), Relaxed);
    }

    /// Returns how many are computing. They are examined afresh in turn, since a task that blocked may
    /// go on to compute, and the other way round.
    fn review_strays(&mut self, now: Instant) -> usize {
        self.strays.retain(|seat| seat.stray.load().is_some());
        if now >= self.next_review
            && let Some(seat) = self.strays.pop_front()
        {
            self.next_review = now + REVIEW_INTERVAL;
            if let (Some(was), Ok(runnable)) = (seat.stray.load(), seat.thread.is_runnable()) {
                let is = if runnable { Stray::Computing } else { Stray::Blocked };
                _ = seat.stray.compare_exchange(Some(was), Some(is));
            }
            self.strays.push_back(seat);
        }
        self.strays.iter().filter(|seat| seat.stray.load() == Some(Stray::Computing)).count()
    }

    fn observe(&mut self, scheduler: &Scheduler, index: usize, now: Instant) -> Option<Suspect> {
        let seen = &mut self.sightings[index];
        let mut core = scheduler.processors[index].core.lock();
        core.tick();
        let new_slices = core.slices - seen.slices;
        if new_slices > 0 {
            *seen = Sighting {
                slices: core.slices,
                slice_since: now,
                cpu_baseline: None,
                counted: false,
                ..*seen
            };
        }
        if core.calls != seen.calls {
            (seen.calls, seen.call_since) = (core.calls, now);
        }
        if core.activity == Activity::Scheduling {
            return None;
        }
        if u128::from(new_slices) * LONG_SLICE.as_nanos() < (now - self.last_look).as_nanos() {
            core.eagerness = EAGERNESS;
        }
        let in_slow_call = core.activity == Activity::Blocking && now - seen.call_since >= SLOW_CALL;
        core.call_overdue |= in_slow_call;
        let has_next = core.waiting() > core.queued();
        (new_slices == 0).then_some(Suspect {
            seat: core.owner.clone()?,
            site: core.site?,
            in_slow_call,
            has_next,
        })
    }

    fn judge(
        &mut self,
        scheduler: &Arc<Scheduler>,
        poller: &Poller,
        index: usize,
        suspect: Suspect,
        now: Instant,
    ) {
        let any_idle = scheduler.idle.processors() > 0;
        if any_idle && suspect.has_next {
            scheduler.notify();
        }
        if any_idle && let Some(deadline) = scheduler.processors[index].timers.earliest() {
            // The owner was to fire its own timers, and has not told the netpoller of them.
            poller.wake_by(deadline);
        }
        let needed = !any_idle
            && (suspect.has_next
                || scheduler.has_work()
                || scheduler.earliest_timer().is_some_and(|deadline| deadline <= now)
                || poller.has_sources() && poller.has_events());
        if !needed && now - self.sightings[index].slice_since < LONG_BLOCK {
            return;
        }
        let stray = if suspect.in_slow_call {
            None
        } else {
            let diagnosis = self.diagnose(scheduler, poller, index, &suspect, now);
            if let Some(caught) = diagnosis
                && !std::mem::replace(&mut self.sightings[index].counted, true)
            {
                scheduler.notes.note_culprit(suspect.site, caught);
            }
            match diagnosis {
                Some(Stray::Computing) if !needed => return,
                None => return,
                stray => stray,
            }
        };

        let mut core = scheduler.processors[index].core.lock();
        let unchanged = core.slices == self.sightings[index].slices && core.is_owned_by(&suspect.seat);
        if !unchanged || core.activity == Activity::Scheduling {
            return;
        }
        // A thread inside `blocking` is accounted for by its permit.
        let stray = stray.filter(|_| core.activity == Activity::Running);
        if stray.is_none() && core.activity == Activity::Running {
            return;
        }
        suspect.seat.stray.store(stray);
        core.counts.handoffs += 1;
        core.disown();
        drop(core);

        if stray == Some(Stray::Computing) {
            self.governor.caught_computing(&scheduler.throttle, suspect.site, now);
        } else if needed {
            self.alert_until = now + ALERT_SPAN;
        }
        if stray == Some(Stray::Blocked) {
            self.escort.caught_blocked(scheduler, index, now);
        }
        self.strays.extend(stray.map(|_| suspect.seat));
        scheduler.hand_off(index, poller);
    }

    /// `None` if it is too soon to say, or if the thread is only waiting for a core.
    fn diagnose(
        &mut self,
        scheduler: &Scheduler,
        poller: &Poller,
        index: usize,
        suspect: &Suspect,
        now: Instant,
    ) -> Option<Stray> {
        let in_flood =
            self.flood.is_some_and(|(site, until)| std::ptr::eq(site, suspect.site) && now < until);
        if in_flood && !scheduler.throttle.is_burning(suspect.site) && !suspect.seat.thread.is_on_core() {
            return Some(Stray::Blocked);
        }
        let alert = self.is_alert(now);
        let grace = if alert { Duration::ZERO } else { BLOCKED_GRACE };
        let (seen, thread) = (&mut self.sightings[index], suspect.seat.thread);
        let (age, cpu_time) = (now - seen.slice_since, thread.cpu_time());
        let used = cpu_time.saturating_sub(*seen.cpu_baseline.get_or_insert(cpu_time));
        let slice = if scheduler.throttle.is_burning(suspect.site) {
            SHORT_TIME_SLICE
        } else if scheduler.idle.roster().has_spare_worker() {
            TIME_SLICE
        } else {
            FIRST_TIME_SLICE
        };
        // Without `/proc`, or a descriptor to read it with, time alone has to tell.
        if age >= grace && !thread.is_runnable().unwrap_or(age < LONG_BLOCK || used >= slice) {
            let in_convoy = !alert
                && age < CONVOY_GRACE
                && (poller.is_changing() || may_wait_for_preempted(scheduler, thread));
            self.flood = alert.then_some((suspect.site, now + FLOOD_SPAN));
            return (!in_convoy).then_some(Stray::Blocked);
        }
        (used >= slice).then_some(Stray::Computing)
    }
}

/// A worker that waits for a core may hold a lock in `malloc`, the netpoller or the kernel. Each new
/// thread would block behind it too, and be replaced in its turn.
fn may_wait_for_preempted(scheduler: &Scheduler, blocked: KernelThread) -> bool {
    let poller = scheduler.idle.roster().poller();
    let owners = scheduler.processors.iter().filter_map(|processor| processor.core.lock().owner.clone());
    // The holder may have had its turn, and let go, while the others were looked at.
    owners.chain(poller).any(|seat| seat.thread.waits_for_core()) || blocked.is_runnable().unwrap_or(false)
}
