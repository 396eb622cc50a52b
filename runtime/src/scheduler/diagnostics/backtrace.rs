//! The stacks of parked tasks. Walking one is cheap and naming its frames is not, so each distinct
//! stack is named once.

use std::backtrace::Backtrace;
use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::Arc;

/// Stacks that agree in this many innermost frames count as one.
const COMPARED_FRAMES: usize = 200;
const SHOWN_FRAMES: usize = 48;

// The unwinder that std links for panics. std offers no stable way to the addresses themselves.
unsafe extern "C" {
    fn _Unwind_Backtrace(step: extern "C" fn(*mut c_void, *mut c_void) -> c_int, state: *mut c_void)
    -> c_int;
    fn _Unwind_GetIP(context: *mut c_void) -> usize;
}

/// The distinct stacks seen so far, by their return addresses.
#[derive(Default)]
pub(super) struct Stacks {
    indices: HashMap<Vec<usize>, usize>,
    captured: Vec<Backtrace>,
    scratch: Vec<usize>,
}

impl Stacks {
    /// Returns an index for the calling stack. Allocates only for one that it has not seen, so the
    /// identities that it runs under do not each grow a `malloc` cache.
    pub(super) fn identify_caller(&mut self) -> usize {
        extern "C" fn step(context: *mut c_void, state: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes a live context, and the vector that we gave it.
            let (address, addresses) = unsafe { (_Unwind_GetIP(context), &mut *state.cast::<Vec<usize>>()) };
            addresses.push(address);
            c_int::from(addresses.len() == COMPARED_FRAMES)
        }
        self.scratch.clear();
        // SAFETY: `step` has the type that the unwinder expects, and does not unwind.
        unsafe { _Unwind_Backtrace(step, (&raw mut self.scratch).cast()) };
        self.indices.get(&self.scratch).copied().unwrap_or_else(|| {
            self.indices.insert(self.scratch.clone(), self.captured.len());
            self.captured.push(Backtrace::force_capture());
            self.captured.len() - 1
        })
    }

    /// The text of each stack, by index.
    pub(super) fn symbolise(self) -> Vec<Arc<str>> {
        self.captured.iter().map(|backtrace| task_frames(&backtrace.to_string()).into()).collect()
    }
}

/// Keeps the task's own frames of std's rendering, one to a line, innermost first.
fn task_frames(rendered: &str) -> String {
    let mut frames: Vec<(&str, Option<&str>)> = Vec::new();
    for line in rendered.lines().map(str::trim) {
        match (line.strip_prefix("at "), frames.last_mut()) {
            (Some(place), Some(frame)) => frame.1 = Some(place),
            _ => frames.push((line.split_once(": ").map_or(line, |(_, name)| name), None)),
        }
    }
    let position = |frames: &[(&str, _)], part| frames.iter().position(|(name, _)| name.contains(part));
    let frames = &frames[position(&frames, "greenroom::scheduler::fiber::Active").unwrap_or(0)..];
    let frames = &frames[..position(frames, "greenroom::scheduler::job::").unwrap_or(frames.len())];

    let is_from = |name: &str, modules: &[&str]| {
        modules.iter().any(|module| name.trim_start_matches('<').starts_with(module))
    };
    let is_plumbing = |(name, _): &(&str, _)| {
        is_from(
            name,
            &[
                "greenroom::scheduler",
                "greenroom::wait",
                "corosensei",
                "std::thread::local",
                "core::",
                "__rust_try",
            ],
        )
    };
    let frames = &frames[frames.iter().position(|frame| !is_plumbing(frame)).unwrap_or(0)..];
    let shown = frames.iter().filter(|frame| !is_plumbing(frame));
    let mut lines: Vec<_> = shown
        .map(|(name, place)| place.map_or((*name).to_owned(), |place| format!("{name} at {place}")))
        .collect();
    if lines.len() > SHOWN_FRAMES {
        lines[SHOWN_FRAMES] = format!("and {} more frames", lines.len() - SHOWN_FRAMES);
        lines.truncate(SHOWN_FRAMES + 1);
    }
    lines.join("\n")
}
