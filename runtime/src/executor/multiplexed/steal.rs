//! Moving tasks from another processor's queue.

use super::run_queue::{Queued, RunQueue, Stolen, View};
use crate::policy::Line;
use crate::sys::facade::Deque;
use std::ops::DerefMut;

/// A worker's room for the tasks that it is moving. See `View::steal` for where it may be used.
pub(super) struct Thief<T> {
    scratch: Deque<T>,
    pub stolen: Stolen<T>,
}

impl<T: Queued> Thief<T> {
    pub(super) fn new() -> Self {
        Self { scratch: Deque::new_fifo(), stolen: Vec::new() }
    }

    /// Takes from each line that is served what `share` makes of its length. `lock` leads to the victim's queue.
    pub(super) fn take<Q: DerefMut<Target: AsMut<RunQueue<T>>>>(
        &mut self,
        victim: &View<T>,
        hold: bool,
        share: impl Fn(Line, usize) -> usize,
        lock: impl Fn() -> Q,
    ) {
        for line in Line::ALL.into_iter().filter(|line| line.is_served(hold)) {
            let wanted = share(line, victim.len(line));
            let taken =
                if wanted > 0 { victim.steal(line, wanted, &self.scratch, &mut self.stolen) } else { 0 };
            if taken < wanted && victim.has_overflow(line) {
                lock().as_mut().give_overflow(line, wanted - taken, &mut self.stolen);
            }
        }
    }

    /// The first step of `RunQueue::pop_oldest`.
    pub(super) fn take_oldest(&mut self, own: &View<T>) {
        own.steal(Line::Spawned, 1, &self.scratch, &mut self.stolen);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use std::cell::RefCell;

    impl Queued for usize {
        fn parent(&self) -> Option<u16> {
            None
        }
    }

    impl AsMut<Self> for RunQueue<usize> {
        fn as_mut(&mut self) -> &mut Self {
            self
        }
    }

    #[test]
    fn a_theft_loses_nothing_and_both_sides_keep_their_order() {
        for (line, count) in
            Line::ALL.into_iter().flat_map(|line| [1, 2, 9, 64, 65, 500].map(|count| (line, count)))
        {
            let [victim, own] = [(); 2].map(|()| RefCell::new(RunQueue::new(crate::time::now())));
            (0..count).for_each(|task| victim.borrow_mut().push(line, task));
            let (view, mut thief) = (victim.borrow().view().clone(), Thief::new());
            thief.take(&view, false, |_, theirs| crate::policy::steal::half(theirs), || victim.borrow_mut());
            own.borrow_mut().accept(&mut thief.stolen);
            let [left, stolen] = [victim, own].map(|queue| {
                let mut tasks = Vec::from_iter(std::iter::from_fn(|| queue.borrow_mut().pop(false)));
                if line == Line::Spawned {
                    tasks.reverse();
                }
                tasks
            });
            assert!(left.is_sorted() && stolen.is_sorted(), "{line:?}: {left:?} and {stolen:?}");
            assert_eq!((stolen[0], stolen.len(), left.len()), (0, count.div_ceil(2), count / 2));
        }
    }
}
