//! The allocating tasks under glibc's malloc.

#[global_allocator]
static ALLOCATOR: std::alloc::System = std::alloc::System;

fn main() -> greenroom_examples::Result<()> {
    greenroom_interop::allocating::print_bytes_per_task()
}
