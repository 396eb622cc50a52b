//! The stacks of parked tasks. Walking one is cheap and naming its frames is not, so each distinct
//! stack is named once.

use crate::record::TASK_CALLER;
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
    /// Returns an index for the calling stack.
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

/// One frame of std's rendering. Depending on the debug information, its name may lack its module,
/// or it may have no place; so each question is put to both.
struct Frame<'a> {
    name: &'a str,
    place: &'a str,
}

impl Frame<'_> {
    /// `path` is a file or a folder as `file!` gives it, and `module` the same as `module_path!` does.
    fn is_in(&self, (path, module): (&str, &str)) -> bool {
        // Either may be relative, so only the package's folder and what follows it are compared.
        let package = path.rfind("/src/").and_then(|end| path[..end].rfind('/')).map_or(0, |slash| slash + 1);
        let place = std::path::absolute(self.place).unwrap_or_default();
        place.to_string_lossy().contains(&path[package..])
            || self.name.trim_start_matches('<').starts_with(module)
    }

    fn is_ours(&self) -> bool {
        let folder = file!().rfind("src/").map_or(file!(), |start| &file!()[..start + "src/".len()]);
        self.is_in((folder, concat!(env!("CARGO_CRATE_NAME"), "::")))
    }

    fn is_glue(&self) -> bool {
        let name = self.name.trim_start_matches('<');
        ["/library/core/", "/std/src/panic", "/std/src/thread/local"]
            .iter()
            .any(|path| self.place.contains(path))
            || ["core::", "std::panic", "std::thread::local", "__rust_try"]
                .iter()
                .any(|path| name.starts_with(path))
    }
}

/// Keeps the task's own frames and the greenroom call that it waits in, one to a line, innermost first.
fn task_frames(rendered: &str) -> String {
    let mut frames: Vec<Frame<'_>> = Vec::new();
    for line in rendered.lines().map(str::trim) {
        match (line.strip_prefix("at "), frames.last_mut()) {
            (Some(place), Some(frame)) => frame.place = place,
            _ => frames.push(Frame { name: line.split_once(": ").map_or(line, |(_, name)| name), place: "" }),
        }
    }
    frames.retain(|frame| !frame.is_glue());
    // From the inside: std's backtrace, our frames as far as the call that waits, the task's, and ours again.
    let frames = &frames[frames.iter().position(Frame::is_ours).unwrap_or(0)..];
    let frames = &frames[..frames.iter().rposition(|frame| frame.is_in(TASK_CALLER)).unwrap_or(frames.len())];
    let frames =
        &frames[..frames.len() - frames.iter().rev().take_while(|frame| frame.is_in(TASK_CALLER)).count()];
    let inside = frames.iter().take_while(|frame| frame.is_ours()).count();
    let frames = &frames[inside.saturating_sub(1)..];

    let show = |Frame { name, place }: &Frame<'_>| {
        // Type arguments can run to thousands of characters.
        let name = if name.ends_with('>') { name.split('<').next().unwrap_or(name) } else { name };
        if place.is_empty() { name.to_owned() } else { format!("{name} at {place}") }
    };
    let mut lines: Vec<_> = frames.iter().take(SHOWN_FRAMES).map(show).collect();
    if frames.len() > SHOWN_FRAMES {
        lines.push(format!("and {} more frames", frames.len() - SHOWN_FRAMES));
    }
    lines.join("\n")
}
