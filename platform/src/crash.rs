//! The steps of the commit protocol by name, so that a test can kill or pause the process at any of them.

/// In a test build, `PIPELINE_CRASH_AT=name:3` sends the process SIGKILL the third time that it comes here,
/// and `PIPELINE_PAUSE_AT` SIGSTOP. In any other build this is nothing.
#[inline]
pub fn crash_point(name: &str) {
    #[cfg(feature = "crash-points")]
    {
        use std::sync::atomic::{AtomicU32, Ordering};

        static PASSES: AtomicU32 = AtomicU32::new(0);
        tracing::debug!("passing the crash point {name}");
        for (variable, kills) in [("PIPELINE_CRASH_AT", true), ("PIPELINE_PAUSE_AT", false)] {
            let setting = std::env::var(variable).unwrap_or_default();
            if let Some((point, pass)) = setting.split_once(':')
                && point == name
                && pass.parse() == Ok(PASSES.fetch_add(1, Ordering::SeqCst) + 1)
            {
                crate::unix::strike(kills);
            }
        }
    }
    _ = name;
}
