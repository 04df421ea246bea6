//! What the worker thread is given, and never changes.

use std::sync::Arc;

use pipeline_api::{Keeps, Limits, MaskSetup, Repeats, RunContext};

use super::setup_guard::SetupGuard;
use crate::{
    sql::{
        connection::LazyConnection,
        read::{Mirrors, TableSelection},
    },
    tagging::sensitive::Sensitive,
};

/// The origin's settings.
#[derive(Clone)]
pub(super) struct CdcSettings {
    /// It is never opened, only cloned.
    pub connection: LazyConnection,
    pub selection: TableSelection,
    pub sensitive: Sensitive,
    pub truncate_first: Option<bool>,
    pub readers: usize,
    pub mask_setup: Arc<MaskSetup>,
    pub mirrors: Arc<Mirrors>,
}

pub(super) struct CdcContext {
    pub settings: CdcSettings,
    pub run: RunContext,
    pub limits: Limits,
    pub repeats: Repeats,
    pub setup_guard: Arc<SetupGuard>,
}

impl CdcContext {
    /// Whether the changes of a table that waits for a snapshot can be passed over.
    pub(super) fn may_skip_changes(&self) -> bool {
        self.repeats.replicas.keeps == Keeps::Rows
    }

    /// Whether a migration or a cascade calls for a snapshot. A pipeline that only keeps the log would get every row again.
    pub(super) fn keeps_state(&self) -> bool {
        self.repeats.replicas.has_mirror || self.repeats.is_idempotent()
    }
}
