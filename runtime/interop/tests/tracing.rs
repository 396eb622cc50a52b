//! Stock tracing-subscriber layers on `greenroom::tracing`, with more tasks than its 4,096 threads.

mod support;

use greenroom::sync::Barrier;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use support::{in_task, in_tasks, isolated, migrate};
use tracing::{Dispatch, Subscriber, debug, debug_span, dispatcher, info, info_span, trace};
use tracing_subscriber::filter::{EnvFilter, LevelFilter};
use tracing_subscriber::fmt::{self, format::FmtSpan};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const TASKS: usize = 10_000;

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        spans: FmtSpan,
    ) -> impl tracing_subscriber::Layer<S> + use<S> {
        let log = self.clone();
        let layer = fmt::layer().with_writer(move || log.clone()).with_span_events(spans);
        layer.without_time().with_level(false).with_target(false)
    }

    fn lines(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.0.lock().unwrap()).lines().map(str::to_owned).collect()
    }

    /// Each task has written `lines`, with its index for `#`, and nothing else has been written.
    #[track_caller]
    fn assert_each_task_wrote(&self, lines: &[&str]) {
        let of_task = |task: usize| lines.iter().map(move |line| line.replace('#', &task.to_string()));
        let (expected, written): (BTreeSet<_>, _) = ((0..TASKS).flat_map(of_task).collect(), self.lines());
        assert_eq!(written.len(), expected.len());
        assert_eq!(expected.symmetric_difference(&written.into_iter().collect()).next(), None);
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// All tasks are inside both spans at once. The outer span is closed by the inner one.
fn hold_spans_across_parks(scoped: Option<Dispatch>) {
    let barrier = Barrier::new(TASKS);
    let task = move |task| {
        let _default = scoped.as_ref().map(dispatcher::set_default);
        let request = info_span!("request", task).entered();
        greenroom::yield_now();
        let query = debug_span!("query", task).entered();
        barrier.wait();
        info!(task, "inside");
        debug!(task, "detail");
        let query = query.exit();
        greenroom::yield_now();
        info!(task, "after");
        drop((request, query));
    };
    in_task(2, move || in_tasks(TASKS, task));
}

fn assert_events_and_closes(install: fn(Dispatch) -> Option<Dispatch>) {
    let log = Log::default();
    let subscriber = greenroom::tracing::subscriber(|registry| registry.with(log.layer(FmtSpan::CLOSE)));
    hold_spans_across_parks(install(subscriber.into()));
    log.assert_each_task_wrote(&[
        "request{task=#}:query{task=#}: inside task=#",
        "request{task=#}:query{task=#}: detail task=#",
        "request{task=#}: after task=#",
        "request{task=#}:query{task=#}: close",
        "request{task=#}: close",
    ]);
}

#[test]
fn each_event_is_under_its_own_tasks_spans() {
    isolated(|| {
        assert_events_and_closes(|dispatch| {
            dispatcher::set_global_default(dispatch).unwrap();
            None
        });
    });
}

#[test]
fn a_subscriber_that_only_the_tasks_know_closes_parents_too() {
    isolated(|| assert_events_and_closes(Some));
}

#[test]
fn per_layer_filters_hide_spans_and_events_from_their_own_layers() {
    isolated(|| {
        let [brief, by_span, full] = [(); 3].map(|()| Log::default());
        let layers = |registry: greenroom::tracing::Registry| {
            registry
                .with(full.layer(FmtSpan::NONE).with_filter(LevelFilter::DEBUG))
                .with(brief.layer(FmtSpan::CLOSE).with_filter(LevelFilter::INFO))
                .with(by_span.layer(FmtSpan::NONE).with_filter(EnvFilter::new("[query]=debug")))
        };
        greenroom::tracing::subscriber(layers).init();
        hold_spans_across_parks(None);
        brief.assert_each_task_wrote(&[
            "request{task=#}: inside task=#",
            "request{task=#}: after task=#",
            "request{task=#}: close",
        ]);
        by_span.assert_each_task_wrote(&["query{task=#}: inside task=#", "query{task=#}: detail task=#"]);
        full.assert_each_task_wrote(&[
            "request{task=#}:query{task=#}: inside task=#",
            "request{task=#}:query{task=#}: detail task=#",
            "request{task=#}: after task=#",
        ]);
    });
}

#[test]
fn a_layer_without_a_filter_gets_what_every_filter_rejects() {
    isolated(|| {
        let (all, brief) = (Log::default(), Log::default());
        let filtered = brief.layer(FmtSpan::NONE).with_filter(LevelFilter::INFO);
        greenroom::tracing::subscriber(|registry| registry.with(all.layer(FmtSpan::NONE)).with(filtered))
            .init();
        let work = |pause: fn()| {
            // The task changes threads between the filters' verdicts and the making of the span.
            let _span = debug_span!("outer", paused = (pause(), true).1).entered();
            trace!("fine");
            info_span!(parent: None, "root").in_scope(|| info!("coarse"));
        };
        in_task(2, move || work(migrate));
        work(|| ());
        assert_eq!(all.lines(), ["outer{paused=true}: fine", "root: coarse"].repeat(2));
        assert_eq!(brief.lines(), ["root: coarse"; 2]);
    });
}

#[test]
fn the_stock_registry_alone_serves_fewer_tasks_than_its_limit() {
    isolated(|| {
        let log = Log::default();
        tracing_subscriber::registry().with(log.layer(FmtSpan::NONE)).init();
        let task = |task| info_span!("request", task).in_scope(|| (migrate(), info!(task)));
        in_task(2, move || in_tasks(50, task));
        let expected: BTreeSet<_> =
            (0..50).map(|task| format!("request{{task={task}}}: task={task}")).collect();
        assert_eq!(BTreeSet::from_iter(log.lines()), expected);
    });
}

#[test]
fn the_stock_registrys_panic_names_the_cure() {
    let stderr = isolated(|| {
        tracing_subscriber::registry().init();
        let (runtime, all_here) = (support::runtime(2), Arc::new(Barrier::new(4200)));
        let open_a_span =
            move |_| (std::panic::catch_unwind(|| drop(info_span!("request"))).is_err(), all_here.wait()).0;
        assert!(
            support::crowd::join_all(support::crowd::spawn_many(&runtime, 4200, open_a_span)).contains(&true)
        );
    });
    assert!(stderr.is_none_or(|stderr| stderr.contains("greenroom::tracing::subscriber")));
}
