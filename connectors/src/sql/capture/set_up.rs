//! Remembers whether this run has set the log up on the server, so that a first run that fails can remove that again.

use parking_lot::{Mutex, MutexGuard};
use pipeline_api::{RunError, Stop};

use crate::sql::database::SqlResult;

/// Shared by the run and the log's thread, which may outlive a run that has failed.
#[derive(Default)]
pub(super) struct SetUp {
    /// False while the server has nothing for the pipeline, or only what an earlier run may still need.
    is_ours: Mutex<bool>,
    abandoned: Stop,
}

impl SetUp {
    /// An error once the run has been abandoned.
    pub(super) fn check_wanted(&self) -> SqlResult<()> {
        if self.abandoned.is_requested() { Err(RunError::stopped().into()) } else { Ok(()) }
    }

    /// To be held while anything is made on the server. The flag says whether all that is there is this run's.
    pub(super) fn lock(&self) -> SqlResult<MutexGuard<'_, bool>> {
        let is_ours = self.is_ours.lock();
        self.check_wanted().map(|()| is_ours)
    }

    /// Nothing more is made once this has returned. True if what the server has is this run's.
    pub(super) fn abandon(&self) -> bool {
        self.abandoned.request();
        *self.is_ours.lock()
    }
}
