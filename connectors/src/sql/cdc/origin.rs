//! The origin itself, which emits what its worker thread sends, and the parts that act on the server beside it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, RecvTimeoutError, sync_channel},
    },
    time::Duration,
};

use pipeline_api::{
    Boundedness, CommitListener, Content, Flow, Lag, OpenContext, Origin, OriginProperties, Output,
    ReadProgress, Result, Resumable, RunContext, RunError, ServerResources, StageState, StateEntry, Stop,
};

use super::{
    sender::{MessageSender, WorkerMessage},
    setup_guard::SetupGuard,
    state::CdcState,
    worker::CdcWorker,
};
use crate::{
    sql::{
        connection::LazyConnection,
        core::{ChangeLog, Purpose, SqlError},
        read::TableSelection,
    },
    tagging::sensitive::Sensitive,
};

/// The key of the origin's only state entry.
const STATE_KEY: &str = "log";
/// How soon a signal is noticed while the database is silent.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct CdcOrigin {
    connection: LazyConnection,
    selection: TableSelection,
    sensitive: Sensitive,
    stop: Stop,
    follows: bool,
    truncates_first: bool,
    delivered: Arc<AtomicU64>,
    setup_guard: Arc<SetupGuard>,
    messages: Option<Receiver<Result<WorkerMessage>>>,
    /// Set while the records emitted so far end at a transaction's boundary, where a checkpoint is possible.
    saved: Option<CdcState>,
    lag: Option<Lag>,
}

impl CdcOrigin {
    pub(super) fn new(
        connection: LazyConnection,
        selection: TableSelection,
        sensitive: Sensitive,
        truncates_first: bool,
        stop: Stop,
    ) -> Self {
        Self {
            connection,
            selection,
            sensitive,
            stop,
            follows: false,
            truncates_first,
            delivered: Arc::default(),
            setup_guard: Arc::default(),
            messages: None,
            saved: None,
            lag: None,
        }
    }
}

impl Origin for CdcOrigin {
    fn properties(&self) -> OriginProperties {
        let guarantee =
            "every committed change, once, after a snapshot; the server must keep its log between runs";
        OriginProperties {
            boundedness: Boundedness::Unbounded,
            content: Content::Changes,
            is_incremental: true,
            input: self.connection.address.identity(),
            guarantee: Some(guarantee.into()),
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.saved = context.restored_state().get(STATE_KEY).map(|text| CdcState::parse(text)).transpose()?;
        self.follows = context.run.follow;
        let mut worker = CdcWorker {
            log: self
                .connection
                .change_log(context.run)
                .ok_or_else(|| RunError::internal("there is no change log"))?,
            selection: self.selection.clone(),
            sensitive: self.sensitive.clone(),
            server: self.connection.address.identity(),
            truncates_first: self.truncates_first || (context.run.full && self.saved.is_none()),
            run: context.run.clone(),
            limits: context.limits,
            saved: self.saved.clone(),
            delivered: self.delivered.clone(),
            setup_guard: self.setup_guard.clone(),
        };
        let (channel, messages) = sync_channel(1);
        let mut connection = self.connection.clone();
        let work = move || {
            let mut sender = MessageSender::new(channel);
            let ended = connection.with(Purpose::Read, |database| match worker.run(database, &mut sender) {
                // A retry would repeat what has been sent, so this error is hidden from `with`.
                Err(SqlError::Transient(cause)) if sender.has_sent => {
                    let error =
                        RunError::transient(format!("{}: the read broke off: {cause}", worker.server));
                    Ok(Err(error.advise("nothing is lost: run the pipeline again")))
                }
                other => other.map(Ok),
            });
            // The log's reader must be closed before the last commit can be acknowledged.
            drop(worker);
            sender.finish(ended.flatten());
        };
        std::thread::Builder::new().spawn(work).map_err(RunError::internal)?;
        self.messages = Some(messages);
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let messages = self.messages.as_ref().ok_or_else(|| RunError::internal("the origin is not open"))?;
        let flow = match messages.recv_timeout(POLL_INTERVAL) {
            Err(RecvTimeoutError::Timeout) => Flow::More,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(RunError::internal("the log's thread ended early"));
            }
            Ok(message) => {
                let WorkerMessage { batch, saved, flow, lag } = message?;
                self.saved = saved;
                self.lag = lag.or(self.lag);
                if let Some(batch) = batch {
                    output.bytes(batch.byte_size());
                    output.emit(batch);
                }
                flow
            }
        };
        output.report_progress(ReadProgress { fraction: None, lag: self.lag });
        // A log has no end, so a run that follows it is complete wherever it stops.
        Ok(if self.follows && self.stop.is_requested() && self.saved.is_some() { Flow::End } else { flow })
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        Some(vec![StateEntry {
            key: STATE_KEY.into(),
            value: serde_json::json!(self.saved.as_ref()?).to_string(),
        }])
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }

    fn commit_listener(&self) -> Option<Box<dyn CommitListener>> {
        Some(Box::new(Acknowledger {
            connection: self.connection.clone(),
            delivered: self.delivered.clone(),
        }))
    }

    fn server_resources(&self, run: &RunContext) -> Option<Box<dyn ServerResources>> {
        let mut log = self.connection.change_log(run)?;
        log.as_subscription()?;
        Some(Box::new(LogResources {
            connection: self.connection.clone(),
            log,
            setup_guard: self.setup_guard.clone(),
        }))
    }
}

impl Resumable for CdcOrigin {
    fn describe(&self, entry: &StateEntry) -> Option<String> {
        let CdcState { server, position, tables } = CdcState::parse(&entry.value).ok()?;
        let tables: Vec<String> =
            tables.into_iter().filter_map(|(name, table)| table.token.and(Some(name))).collect();
        Some(format!("{server}: {}, for {}", position.label, tables.join(", ")))
    }
}

struct Acknowledger {
    connection: LazyConnection,
    /// The worker passes this offset on to the server for as long as it runs.
    delivered: Arc<AtomicU64>,
}

impl CommitListener for Acknowledger {
    fn committed(&self, run: &RunContext, state: &StageState, is_last: bool) -> Result<()> {
        let Some(saved) = state.this_run.get(STATE_KEY) else { return Ok(()) };
        let offset = CdcState::parse(saved)?.position.offset;
        self.delivered.store(offset, Ordering::Relaxed);
        if is_last
            && let Some(mut log) = self.connection.change_log(run)
            && let Some(subscription) = log.as_subscription()
        {
            self.connection
                .clone()
                .with(Purpose::Read, |database| subscription.acknowledge(database, offset))?;
        }
        Ok(())
    }
}

struct LogResources {
    connection: LazyConnection,
    log: Box<dyn ChangeLog>,
    setup_guard: Arc<SetupGuard>,
}

impl ServerResources for LogResources {
    fn watch(&mut self) -> Result<()> {
        let Some(subscription) = self.log.as_subscription() else { return Ok(()) };
        self.connection.once(Purpose::Read, |database| subscription.unblock_writes(database))
    }

    fn roll_back(&mut self, had_position: bool) -> Result<()> {
        let is_unused = self.setup_guard.abandon() || had_position;
        if is_unused && let Some(subscription) = self.log.as_subscription() {
            self.connection.once(Purpose::Read, |database| subscription.remove(database))?;
        }
        Ok(())
    }

    fn remove(&mut self) -> Result<()> {
        let Some(subscription) = self.log.as_subscription() else { return Ok(()) };
        self.connection.with(Purpose::Read, |database| subscription.remove(database))
    }
}
