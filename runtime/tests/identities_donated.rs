//! The identity tests again, where identities cannot be copied and each comes from a real thread.

#[path = "platform/identities.rs"]
mod identities;
mod support;

use std::cell::Cell;

/// A copy keeps only a page's alignment, so this rules copying out for the whole program.
// Static glibc crashes before `main` on such a thread-local, and has no identities anyway.
#[cfg_attr(not(target_feature = "crt-static"), repr(align(8192)))]
struct Aligned(Cell<u8>);

thread_local! {
    static ALIGNED: Aligned = const { Aligned(Cell::new(0)) };
}

#[test]
#[cfg_attr(thread_per_task, ignore = "needs the M:N scheduler")]
fn a_thread_local_aligned_above_a_page_is_aligned_in_every_task() {
    let runtime = greenroom::Runtime::builder().processors(1).build().unwrap();
    let address = || {
        greenroom::sleep(std::time::Duration::from_millis(5));
        ALIGNED.with(|aligned| std::hint::black_box(aligned.0.as_ptr()).addr())
    };
    for task in [(); 20].map(|()| runtime.spawn(address)) {
        assert_eq!(task.join().unwrap() % 8192, 0);
    }
    assert!(runtime.stats().threads.peak > 2, "no thread donated an identity");
}
