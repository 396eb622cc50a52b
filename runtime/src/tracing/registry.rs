//! The stock registry, with its spans made by the OS thread.

use super::forward;
use super::verdicts::Verdicts;
use crate::as_os_thread;
use crate::identity::Carrier;
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Event, Interest, Metadata, Subscriber};
use tracing_subscriber::filter::FilterId;
use tracing_subscriber::registry::{Data, LookupSpan};

/// What [`subscriber`](super::subscriber) hands out to put layers on.
#[derive(Debug)]
pub struct Registry {
    stock: tracing_subscriber::Registry,
    verdicts: Verdicts,
}

impl Registry {
    pub(super) fn new() -> Self {
        Self { stock: tracing_subscriber::registry(), verdicts: Verdicts::default() }
    }
}

impl Subscriber for Registry {
    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        if Carrier::beneath().is_none() {
            return self.stock.new_span(attributes);
        }
        let parent = if attributes.is_contextual() {
            self.stock.current_span().id().cloned()
        } else {
            attributes.parent().cloned()
        };
        let metadata = attributes.metadata();
        let rejections = self.verdicts.rejections(metadata);
        as_os_thread(|| {
            // The values need not be `Sync`, and only the layers read them.
            let no_values = metadata.fields().value_set(&[]);
            let attributes = match parent {
                Some(parent) => Attributes::child_of(parent, metadata, &no_values),
                None => Attributes::new_root(metadata, &no_values),
            };
            self.verdicts.replay(rejections, metadata, || self.stock.new_span(&attributes))
        })
    }

    /// The stock registry says "never" when all per-layer filters do. A first layer that has no
    /// filter overrules that, but only if it sits on the stock type.
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        let interest = self.stock.register_callsite(metadata);
        if interest.is_never() { Interest::sometimes() } else { interest }
    }

    forward! { stock:
        fn enabled(metadata: &Metadata<'_>) -> bool;
        fn clone_span(span: &Id) -> Id;
        fn try_close(span: Id) -> bool;
        fn record(span: &Id, values: &Record<'_>);
        fn record_follows_from(span: &Id, follows: &Id);
        fn enter(span: &Id);
        fn exit(span: &Id);
        fn current_span() -> Current;
        fn event_enabled(event: &Event<'_>) -> bool;
        fn event(event: &Event<'_>);
    }
}

impl<'a> LookupSpan<'a> for Registry {
    type Data = Data<'a>;

    fn span_data(&'a self, span: &Id) -> Option<Data<'a>> {
        self.stock.span_data(span)
    }

    fn register_filter(&mut self) -> FilterId {
        self.verdicts.add_filter();
        self.stock.register_filter()
    }
}
