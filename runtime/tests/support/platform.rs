//! Where the tests are running, and how one says that it does not apply there.

use std::io::{self, Write};
use std::process::Command;
use std::{env, thread};

/// Marks the lines that [`does_not_apply`] prints.
pub const DOES_NOT_APPLY: &str = " does not apply: ";

/// Says why the calling test is about to return without testing anything. Call it from the test's own
/// thread, and only for what cannot be known at build time: `cfg_attr(.., ignore)` serves the rest.
pub fn does_not_apply(reason: &str) {
    print_uncaptured(&format!("test {}{DOES_NOT_APPLY}{reason}", thread::current().name().unwrap()));
}

/// libtest captures only what the printing macros write.
pub fn print_uncaptured(line: &str) {
    io::stderr().write_all(format!("{line}\n").as_bytes()).unwrap();
}

/// Such as "x86_64, glibc 2.36", from the C library that is loaded.
pub fn name() -> String {
    #[cfg(target_env = "gnu")]
    let library = {
        // SAFETY: the call returns a static string.
        let version = unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) };
        let linkage = if cfg!(target_feature = "crt-static") { "static " } else { "" };
        format!("{linkage}glibc {}", version.to_string_lossy())
    };
    #[cfg(not(target_env = "gnu"))]
    let library = "musl";
    format!("{}, {library}", env::consts::ARCH)
}

/// As documented. It does not ask the runtime, so a fallback that is taken wrongly fails tests.
pub fn supports_identities() -> bool {
    ["x86_64, glibc 2.", "aarch64, glibc 2."]
        .iter()
        .find_map(|prefix| name().strip_prefix(prefix)?.split('.').next()?.parse::<u32>().ok())
        .is_some_and(|minor| minor >= 34)
}

pub fn has_thread_per_task() -> bool {
    !supports_identities() || env::var_os("GREENROOM_THREAD_PER_TASK").is_some_and(|value| value == "1")
}

/// The running test program, under the emulator that runs it, if there is one.
pub fn this_program() -> Command {
    let program = env::current_exe().unwrap();
    let Some(emulator) = env::var_os("GREENROOM_TEST_EMULATOR") else { return Command::new(program) };
    let mut command = Command::new(emulator);
    command.arg(program);
    command
}

/// The threads of an idle runtime, the monitor among them.
pub fn idle_threads(processors: usize) -> usize {
    1 + if has_thread_per_task() { 1 } else { processors }
}
