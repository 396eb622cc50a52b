//! Where the C library is linked in, or is not glibc, nothing is captured: each task has a thread.

pub(crate) fn prepare() -> std::io::Result<()> {
    Ok(())
}
