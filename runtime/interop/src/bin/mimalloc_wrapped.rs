//! The allocating tasks under mimalloc, in the wrapper.

#[global_allocator]
static ALLOCATOR: greenroom::PerWorker<mimalloc::MiMalloc> = greenroom::PerWorker(mimalloc::MiMalloc);

fn main() -> greenroom_examples::Result<()> {
    greenroom_interop::allocating::print_bytes_per_task()
}
