//! The allocating tasks under jemalloc, in the wrapper.

#[global_allocator]
static ALLOCATOR: greenroom::PerWorker<tikv_jemallocator::Jemalloc> =
    greenroom::PerWorker(tikv_jemallocator::Jemalloc);

fn main() -> greenroom_examples::Result<()> {
    greenroom_interop::allocating::print_bytes_per_task()
}
