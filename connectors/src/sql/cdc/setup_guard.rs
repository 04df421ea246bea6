//! Remembers whether this run created the subscription on the server, so that a first run that fails can remove it
//! again.

use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{RunError, Stop};

use crate::sql::core::SqlResult;

/// The run shares this with its worker thread, which may outlive a run that has failed.
#[derive(Default)]
pub(super) struct SetupGuard {
    /// False while the server has nothing for the pipeline, or only what an earlier run may still need.
    is_ours: Mutex<bool>,
    abandoned: Stop,
}

impl SetupGuard {
    /// An error once the run has been abandoned.
    pub(super) fn check_wanted(&self) -> SqlResult<()> {
        if self.abandoned.is_requested() { Err(RunError::stopped().into()) } else { Ok(()) }
    }

    /// Hold this lock while creating anything on the server. The flag says whether this run created all that is there.
    pub(super) fn lock(&self) -> SqlResult<MutexGuard<'_, bool>> {
        let is_ours = self.is_ours.lock();
        self.check_wanted().map(|()| is_ours)
    }

    /// Once this returns, the worker creates nothing more. Returns true if this run created all that the server has.
    pub(super) fn abandon(&self) -> bool {
        self.abandoned.request();
        *self.is_ours.lock()
    }
}
