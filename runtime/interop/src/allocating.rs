//! The workload of the programs in `src/bin`, which differ only in their allocator.

use greenroom::Runtime;
use greenroom::sync::Barrier;
use greenroom_examples::process::memory;
use std::hint::black_box;
use std::num::NonZeroUsize;

/// The blocks that each task holds, in bytes: those of a small request.
const BLOCKS: [usize; 6] = [24, 64, 100, 256, 700, 2048];

/// Prints how many bytes the process grows by for each task, while all of them hold their blocks.
/// The program's argument is the number of tasks.
pub fn print_bytes_per_task() -> greenroom_examples::Result<()> {
    let tasks: NonZeroUsize = std::env::args().nth(1).ok_or("give the number of tasks")?.parse()?;
    // Each worker has a cache, and a busy machine would otherwise make their number vary widely.
    let runtime = Runtime::builder().processors(2).max_threads(16).build()?;
    let (before, barrier) = (memory()?, Barrier::new(tasks.get() + 1));
    let during = runtime.block_on(|| {
        greenroom::scope(|scope| {
            for task in 0..tasks.get() {
                let barrier = &barrier;
                scope.spawn(move || hold_blocks(task as u8, barrier));
            }
            barrier.wait();
            let during = memory();
            barrier.wait();
            during
        })
    })?;
    println!("{}", (during - before) / tasks);
    Ok(())
}

/// Makes each of the four calls of an allocator, with parks between them.
fn hold_blocks(mark: u8, barrier: &Barrier) {
    let mut blocks = BLOCKS.map(|size| black_box(vec![0_u8; size / 2]));
    assert!(blocks.iter().flatten().all(|&byte| byte == 0));
    greenroom::yield_now();
    for block in &mut blocks {
        block.fill(mark);
        block.extend_from_slice(&black_box(block.clone()));
    }
    barrier.wait();
    barrier.wait();
    assert!(blocks.iter().zip(BLOCKS).all(|(block, size)| *block == vec![mark; size]));
}
