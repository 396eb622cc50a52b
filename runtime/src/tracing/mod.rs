//! tracing-subscriber for any number of tasks. Needs the `tracing` feature.
//!
//! The stock registry keeps a shard for each thread that opens or closes a span, and panics past
//! 4,096 of them. To it every task is a thread. [`subscriber`] has the OS threads own the shards,
//! while each task keeps its own stack of entered spans.

mod registry;
mod verdicts;

pub use registry::Registry;

use crate::as_os_thread;
use std::any::TypeId;
use std::ptr;
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Interest, LevelFilter, Metadata, Subscriber, dispatcher};

/// Makes a subscriber from the layers that `add_layers` puts on a registry. It stands in for
/// `tracing_subscriber::registry()`, and works on plain threads too.
///
/// ```
/// use tracing_subscriber::{filter::LevelFilter, prelude::*};
///
/// greenroom::tracing::subscriber(|registry| registry.with(LevelFilter::INFO)).init();
/// ```
///
/// Add every layer inside `add_layers`: one that is added to the result brings the limit back.
/// Layers run in the task, but for `on_close`, which runs [as the OS thread](as_os_thread).
pub fn subscriber<S: Subscriber + Sync>(add_layers: impl FnOnce(Registry) -> S) -> TaskSubscriber<S> {
    TaskSubscriber(add_layers(Registry::new()))
}

/// What [`subscriber`] makes.
#[derive(Debug)]
pub struct TaskSubscriber<S>(S);

/// Passes the listed methods on to the subscriber in `$field`.
macro_rules! forward {
    ($field:tt: $(fn $method:ident($($name:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        $(fn $method(&self, $($name: $type),*) $(-> $result)? {
            self.$field.$method($($name),*)
        })*

        unsafe fn downcast_raw(&self, id: std::any::TypeId) -> Option<*const ()> {
            // SAFETY: the caller's promise.
            $crate::tracing::downcast(self, id).or_else(|| unsafe { self.$field.downcast_raw(id) })
        }
    };
}
use forward;

fn downcast<T: 'static>(value: &T, id: TypeId) -> Option<*const ()> {
    (id == TypeId::of::<T>()).then(|| ptr::from_ref(value).cast())
}

impl<S: Subscriber + Sync> Subscriber for TaskSubscriber<S> {
    /// The span leaves its shard after the outermost layer's `on_close`, so all of this moves.
    fn try_close(&self, span: Id) -> bool {
        // The registry closes the parent through the thread's default, which may be the task's alone.
        let tasks_default = dispatcher::get_default(Dispatch::clone);
        let is_us = |default: &Dispatch| default.downcast_ref().is_some_and(|other| ptr::eq(self, other));
        as_os_thread(|| {
            let _default = (!dispatcher::get_default(is_us)).then(|| dispatcher::set_default(&tasks_default));
            self.0.try_close(span)
        })
    }

    forward! { 0:
        fn on_register_dispatch(dispatch: &Dispatch);
        fn register_callsite(metadata: &'static Metadata<'static>) -> Interest;
        fn max_level_hint() -> Option<LevelFilter>;
        fn enabled(metadata: &Metadata<'_>) -> bool;
        fn new_span(attributes: &Attributes<'_>) -> Id;
        fn clone_span(span: &Id) -> Id;
        fn record(span: &Id, values: &Record<'_>);
        fn record_follows_from(span: &Id, follows: &Id);
        fn enter(span: &Id);
        fn exit(span: &Id);
        fn current_span() -> Current;
        fn event_enabled(event: &Event<'_>) -> bool;
        fn event(event: &Event<'_>);
    }
}
