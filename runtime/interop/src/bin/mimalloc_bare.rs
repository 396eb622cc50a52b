//! The allocating tasks under mimalloc.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> greenroom_examples::Result<()> {
    greenroom_interop::allocating::print_bytes_per_task()
}
