//! A tree of cancellation flags.

use crate::sys::Lock;
use slab::Slab;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::sync::{Arc, Weak};
use std::task::Waker;
use std::{fmt, mem};

/// A request to stop, shared by any number of tasks. Clones are the same token.
///
/// Cancelling a token cancels its descendants and leaves its parent alone. Code obeys it inside
/// [`run`](Self::run).
#[derive(Clone, Default)]
pub struct CancelToken(Arc<Node>);

#[derive(Default)]
struct Node {
    /// Written under `dependents`, which stays empty from then on.
    cancelled: AtomicBool,
    dependents: Lock<Slab<Dependent>>,
    parents: Lock<Vec<Subscription>>,
}

enum Dependent {
    Waiter(Waker),
    Child(Weak<Node>),
}

/// A place among a token's dependents, given up when dropped.
pub(crate) struct Subscription {
    node: Arc<Node>,
    /// `None` if the token was cancelled already.
    key: Option<usize>,
}

impl CancelToken {
    /// A token with no parent.
    pub fn new() -> Self {
        Self::default()
    }

    /// A token that is cancelled with this one, and can also be cancelled alone.
    pub fn child(&self) -> Self {
        Self::below([self.clone()])
    }

    /// A token that is cancelled with any of `parents`.
    pub(crate) fn below(parents: impl IntoIterator<Item = Self>) -> Self {
        let child = Self::new();
        for parent in parents {
            let subscription = parent.add(Dependent::Child(Arc::downgrade(&child.0)));
            if subscription.key.is_none() {
                child.cancel();
            }
            child.0.parents.lock().push(subscription);
        }
        child
    }

    /// Cancels this token and its descendants, and wakes whoever waits under them.
    pub fn cancel(&self) {
        // A work list, since a tree can be deeper than the stack. Wakes come last, so that whoever
        // is woken finds the whole tree cancelled.
        let (mut nodes, mut wakers) = (vec![Arc::clone(&self.0)], Vec::new());
        while let Some(node) = nodes.pop() {
            let mut locked = node.dependents.lock();
            node.cancelled.store(true, Release);
            let dependents = mem::take(&mut *locked);
            drop(locked);
            for (_, dependent) in dependents {
                match dependent {
                    Dependent::Waiter(waker) => wakers.push(waker),
                    Dependent::Child(child) => nodes.extend(child.upgrade()),
                }
            }
        }
        wakers.into_iter().for_each(Waker::wake);
    }

    /// Whether this token or an ancestor has been cancelled.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Acquire)
    }

    /// Has `waker` woken on cancellation. Look at the token afterwards.
    pub(crate) fn subscribe(&self, waker: Waker) -> Subscription {
        self.add(Dependent::Waiter(waker))
    }

    fn add(&self, dependent: Dependent) -> Subscription {
        let mut dependents = self.0.dependents.lock();
        let key = (!self.is_cancelled()).then(|| dependents.insert(dependent));
        Subscription { node: Arc::clone(&self.0), key }
    }
}

impl fmt::Debug for CancelToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CancelToken").field("cancelled", &self.is_cancelled()).finish()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let _dependent = self.key.and_then(|key| self.node.dependents.lock().try_remove(key));
    }
}

impl Drop for Node {
    /// Drops a chain of ancestors in a loop, where the default would recurse.
    fn drop(&mut self) {
        let mut parents = mem::take(&mut *self.parents.lock());
        while let Some(subscription) = parents.pop() {
            let parent = Arc::clone(&subscription.node);
            drop(subscription);
            if let Some(parent) = Arc::into_inner(parent) {
                parents.append(&mut parent.parents.lock());
            }
        }
    }
}
