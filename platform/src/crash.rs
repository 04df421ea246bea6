//! The steps of the commit protocol by name, so that a test can kill or pause the process at any of them.

/// In a test build, `PIPELINE_CRASH_AT=name:3` sends the process SIGKILL the third time that it passes this point,
/// and `PIPELINE_PAUSE_AT` sends SIGSTOP in the same way. In any other build the function does nothing.
#[inline]
pub fn crash_point(name: &str) {
    #[cfg(feature = "crash-points")]
    {
        use std::sync::atomic::{AtomicU32, Ordering};

        use crate::unix::{kill_self, pause_self};

        static PASSES: AtomicU32 = AtomicU32::new(0);
        tracing::debug!("passing the crash point {name}");
        for (variable, interrupt) in
            [("PIPELINE_CRASH_AT", kill_self as fn()), ("PIPELINE_PAUSE_AT", pause_self)]
        {
            let setting = std::env::var(variable).unwrap_or_default();
            if let Some((point, pass)) = setting.split_once(':')
                && point == name
                && pass.parse() == Ok(PASSES.fetch_add(1, Ordering::SeqCst) + 1)
            {
                interrupt();
            }
        }
    }
    _ = name;
}
