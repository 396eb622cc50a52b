//! The allocating tasks under jemalloc.

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> greenroom_examples::Result<()> {
    greenroom_interop::allocating::print_bytes_per_task()
}
