//! Carries what per-layer filters said of a span from the task to the OS thread.
//!
//! Each filter leaves its verdict in one bit of a private thread-local, where the registry finds
//! it when it makes the span. The only way to that bit is through a filtered layer with the same
//! filter id. So each filter gets such a twin, which rejects everything.

use tracing_core::{Event, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::filter::Filtered;
use tracing_subscriber::layer::{Context, Layer, Layered};
use tracing_subscriber::registry::{LookupSpan, Registry};

type Twin = Layered<Filtered<Veto, LevelFilter, Registry>, Registry>;

/// Disables each event that reaches it, which shows that its filter's bit let the event through.
#[derive(Debug)]
struct Veto;

impl Layer<Registry> for Veto {
    fn event_enabled(&self, _: &Event<'_>, _: Context<'_, Registry>) -> bool {
        false
    }
}

/// The twins, in order of filter id. There are at most 64.
#[derive(Debug, Default)]
pub(super) struct Verdicts(Vec<Twin>);

impl Verdicts {
    pub(super) fn add_filter(&mut self) {
        // Every registry hands out the same ids in the same order.
        let mut registry = Registry::default();
        for _earlier in &self.0 {
            registry.register_filter();
        }
        self.0.push(Veto.with_filter(LevelFilter::OFF).with_subscriber(registry));
    }

    /// A bit for each filter that has just rejected the span, on this thread. Changes nothing.
    pub(super) fn rejections(&self, span: &'static Metadata<'static>) -> u64 {
        let no_values = span.fields().value_set(&[]);
        let event = Event::new(span, &no_values);
        self.0.iter().enumerate().map(|(id, twin)| u64::from(twin.event_enabled(&event)) << id).sum()
    }

    /// Runs `f` as if those filters had just rejected the span on this thread.
    pub(super) fn replay<R>(
        &self,
        rejections: u64,
        span: &'static Metadata<'static>,
        f: impl FnOnce() -> R,
    ) -> R {
        let rejecting = self.0.iter().enumerate().filter(|(id, _)| rejections >> id & 1 == 1);
        rejecting.clone().for_each(|(_, twin)| _ = twin.enabled(span));
        let result = f();
        // An event uses the verdict up.
        let no_values = span.fields().value_set(&[]);
        rejecting.for_each(|(_, twin)| twin.event(&Event::new(span, &no_values)));
        result
    }
}
