//! The channel from the worker thread to the origin.

use std::sync::mpsc::SyncSender;

use pipeline_api::{Batch, Flow, Lag, Result, RunError};

use super::state::CdcState;
use crate::sql::core::SqlResult;

pub(super) struct WorkerMessage {
    pub batch: Option<Batch>,
    /// Set if reading can resume just after this message.
    pub saved: Option<CdcState>,
    pub flow: Flow,
    pub lag: Option<Lag>,
}

/// Numbers the records as it sends them. Sending fails once the origin has been dropped.
pub(super) struct MessageSender {
    channel: SyncSender<Result<WorkerMessage>>,
    pub records: u64,
    pub has_sent: bool,
}

impl MessageSender {
    pub(super) fn new(channel: SyncSender<Result<WorkerMessage>>) -> Self {
        Self { channel, records: 0, has_sent: false }
    }

    fn send(&mut self, message: WorkerMessage) -> SqlResult<()> {
        self.has_sent = true;
        self.channel.send(Ok(message)).map_err(|_| RunError::stopped().into())
    }

    pub(super) fn send_batch(&mut self, batch: Batch) -> SqlResult<()> {
        let first = self.records + 1;
        self.records += batch.len() as u64;
        self.send(WorkerMessage {
            batch: Some(batch.renumbered(first)),
            saved: None,
            flow: Flow::More,
            lag: None,
        })
    }

    /// Tells the origin that it may checkpoint here.
    pub(super) fn send_state(&mut self, saved: &CdcState, flow: Flow, lag: Option<Lag>) -> SqlResult<()> {
        self.send(WorkerMessage { batch: None, saved: Some(saved.clone()), flow, lag })
    }

    pub(super) fn finish(self, outcome: Result<CdcState>) {
        let last = outcome.map(|saved| WorkerMessage {
            batch: None,
            saved: Some(saved),
            flow: Flow::End,
            lag: None,
        });
        _ = self.channel.send(last);
    }
}
