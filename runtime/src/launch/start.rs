//! From settings to a runtime.

use super::settings::Settings;
use crate::executor::{self, Executor};
use crate::identity::as_os_thread;
use std::io;
use std::sync::Arc;

pub(crate) fn start(settings: Settings) -> io::Result<Arc<dyn Executor>> {
    let config = settings.check()?;
    as_os_thread(|| {
        crate::capture::prepare()?;
        let observer = crate::inspect::observer(&config, settings.on_stall)?;
        executor::start(config, observer)
    })
}
