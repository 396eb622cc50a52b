//! A plugin with a greenroom of its own inside, as a Python extension would have.

use greenroom::Runtime;
use std::cell::RefCell;
use std::time::Duration;

thread_local! {
    /// In a loaded library it is allocated on first use, and its destructor is the library's code.
    static NAME: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `tasks` tasks that each call `visit`, and returns how many kept their thread-local.
fn run(tasks: usize, visit: extern "C" fn()) -> usize {
    let task = move |name: String| {
        NAME.set(name.clone());
        visit();
        greenroom::sleep(Duration::from_millis(2));
        NAME.with_borrow(|kept| *kept == name)
    };
    let handles: Vec<_> = (0..tasks).map(|index| greenroom::spawn(move || task(index.to_string()))).collect();
    handles.into_iter().map(|handle| usize::from(handle.join().unwrap())).sum()
}

/// Runs the tasks on the default runtime, whose threads stay.
#[unsafe(no_mangle)]
extern "C" fn run_on_default_runtime(tasks: usize, visit: extern "C" fn()) -> usize {
    run(tasks, visit)
}

/// Runs the tasks on a runtime that is gone when this returns.
#[unsafe(no_mangle)]
extern "C" fn run_on_own_runtime(tasks: usize, visit: extern "C" fn()) -> usize {
    Runtime::builder().processors(2).build().unwrap().block_on(|| run(tasks, visit))
}

/// Has the tasks wait for a std mutex, and returns how many of them were parked at once.
#[unsafe(no_mangle)]
extern "C" fn park_on_a_std_lock(tasks: usize, visit: extern "C" fn()) -> usize {
    static GATE: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let (runtime, closed) = (Runtime::builder().processors(2).build().unwrap(), GATE.lock());
    let handles: Vec<_> =
        (0..tasks).map(|_| runtime.spawn(move || GATE.lock().map(|_| visit()).is_ok())).collect();
    let parked = loop {
        match runtime.stats().tasks {
            settled if settled.parked + settled.unannounced == tasks => break settled.parked,
            _ => std::thread::sleep(Duration::from_millis(1)),
        }
    };
    drop(closed);
    assert!(handles.into_iter().all(|handle| handle.join().unwrap()));
    parked
}
