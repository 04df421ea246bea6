//! The origin itself, which emits what its worker thread sends, and the parts that act on the server beside it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, RecvTimeoutError, sync_channel},
    },
    time::Duration,
};

use pipeline_api::{
    Boundedness, CommitListener, Content, ErrorKind, Flow, Lag, OpenContext, Origin, OriginProperties,
    Output, Prerequisite, ReadProgress, Result, Resumable, RunContext, RunError, ServerResources, StageState,
    StateEntries, StateEntry,
};

use super::{
    context::{CdcContext, CdcSettings},
    sender::{MessageSender, WorkerMessage},
    setup_guard::SetupGuard,
    state::{CapturedTable, CdcState, LOG_KEY},
    worker::CdcWorker,
};
use crate::sql::{
    connection::LazyConnection,
    core::{ChangeLog, Purpose, SqlError},
    read::{Hold, Shape},
};

/// How soon a signal is noticed while the database is silent.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct CdcOrigin {
    settings: CdcSettings,
    delivered: Arc<AtomicU64>,
    setup_guard: Arc<SetupGuard>,
    messages: Option<Receiver<Result<WorkerMessage>>>,
    /// Set while the records emitted so far end where a checkpoint is possible.
    saved: Option<CdcState>,
    /// The shapes of the last checkpoint.
    saved_shapes: Arc<BTreeMap<String, Shape>>,
    lag: Option<Lag>,
}

impl CdcOrigin {
    pub(super) fn new(settings: CdcSettings) -> Self {
        Self {
            settings,
            delivered: Arc::default(),
            setup_guard: Arc::default(),
            messages: None,
            saved: None,
            saved_shapes: Arc::default(),
            lag: None,
        }
    }

    /// The state before a first snapshot. Under `--full` it lists the tables that the targets have with the same masks,
    /// whose rows can then stay in place while they are written again. A dry run only looks for renamed columns.
    fn first_state(&self, context: &OpenContext<'_>) -> CdcState {
        let masks = Some(self.settings.mask_setup.digest());
        let earlier = CdcState::restore(|key| context.state.before_full.get(key).map(String::as_str));
        let earlier = earlier.ok().flatten().unwrap_or_default();
        if context.run.is_dry_run {
            return CdcState { shapes: earlier.shapes, ..CdcState::default() };
        }
        let earlier = if earlier.masks == masks { earlier } else { CdcState::default() };
        let mut shapes = Arc::unwrap_or_clone(earlier.shapes);
        shapes.values_mut().for_each(Shape::accept_renames);
        CdcState {
            server: self.settings.connection.address.identity(),
            tables: earlier.tables.into_keys().map(|name| (name, CapturedTable::default())).collect(),
            shapes: Arc::new(shapes),
            masks,
            ..CdcState::default()
        }
    }
}

impl Origin for CdcOrigin {
    fn properties(&self) -> OriginProperties {
        let guarantee =
            "every committed change, once, after a snapshot; the server must keep its log between runs";
        OriginProperties {
            boundedness: Boundedness::Unbounded,
            content: Content::ChangeLog,
            is_incremental: true,
            input: self.settings.connection.address.identity(),
            guarantee: Some(guarantee.into()),
            ..OriginProperties::default()
        }
    }

    fn unmet_prerequisites(&mut self, run: &RunContext) -> Result<Vec<Prerequisite>> {
        let CdcSettings { connection, selection, .. } = &self.settings;
        let mut log =
            connection.change_log(run).ok_or_else(|| RunError::internal("there is no change log"))?;
        connection.unmet(|list| {
            let checked = log.check(list);
            list.note(checked)?;
            selection.check_rights(list, false)?;
            let mut fit = Vec::new();
            for name in selection.names(list.database)? {
                let Some(mut table) = list.describe(&name)? else { continue };
                let checked = log.check_table(list.database, &mut table);
                fit.extend(checked.is_ok().then_some(table));
                list.note(checked)?;
            }
            log.check_set_up(list, &fit)
        })
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let entries = context.restored_state();
        self.saved = CdcState::restore(|key| entries.get(key).copied())?;
        self.saved_shapes = self.saved.as_ref().map(|saved| saved.shapes.clone()).unwrap_or_default();
        let log = self.settings.connection.change_log(context.run);
        let mut worker = CdcWorker {
            log: log.ok_or_else(|| RunError::internal("there is no change log"))?,
            context: CdcContext {
                settings: self.settings.clone(),
                run: context.run.clone(),
                limits: context.limits,
                repeats: context.repeats,
                setup_guard: self.setup_guard.clone(),
            },
            saved: self.saved.clone().unwrap_or_else(|| self.first_state(context)),
            delivered: self.delivered.clone(),
        };
        let server = self.settings.connection.address.identity();
        let (channel, messages) = sync_channel(1);
        let mut connection = self.settings.connection.clone();
        let work = move || {
            let mut sender = MessageSender::new(channel);
            let ended = connection.with(Purpose::Read, |database| match worker.run(database, &mut sender) {
                // A retry would repeat what has been sent, so this error is hidden from `with`.
                Err(SqlError::Transient(cause)) if sender.has_sent => {
                    let error = RunError::transient(format!("{server}: the read broke off: {cause}"));
                    Ok(Err(error.advise("nothing is lost: run the pipeline again")))
                }
                Err(SqlError::Run(error)) if sender.has_sent && error.kind == ErrorKind::Transient => {
                    Ok(Err(error))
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
        Ok(flow)
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        Some(self.saved.as_ref()?.entries(&mut self.saved_shapes))
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }

    fn commit_listener(&self) -> Option<Box<dyn CommitListener>> {
        Some(Box::new(Acknowledger {
            connection: self.settings.connection.clone(),
            delivered: self.delivered.clone(),
        }))
    }

    fn server_resources(&self, run: &RunContext) -> Option<Box<dyn ServerResources>> {
        let mut log = self.settings.connection.change_log(run)?;
        log.as_subscription()?;
        Some(Box::new(LogResources {
            connection: self.settings.connection.clone(),
            log,
            setup_guard: self.setup_guard.clone(),
        }))
    }
}

impl Resumable for CdcOrigin {
    fn left_waiting(&self, entries: &StateEntries) -> Option<RunError> {
        Hold::error_of(&CdcState::parse(entries.get(LOG_KEY)?).ok()?.holds)
    }

    fn complete_until(&self, entries: &StateEntries) -> Option<i64> {
        Some(CdcState::parse(entries.get(LOG_KEY)?).ok()?.complete_until)
    }

    fn describe(&self, entry: &StateEntry) -> Option<String> {
        Some(CdcState::parse(&entry.value).ok()?.describe())
    }
}

struct Acknowledger {
    connection: LazyConnection,
    /// The worker passes this offset on to the server for as long as it runs.
    delivered: Arc<AtomicU64>,
}

impl CommitListener for Acknowledger {
    fn committed(&self, run: &RunContext, state: &StageState, is_last: bool) -> Result<()> {
        let Some(saved) = state.this_run.get(LOG_KEY) else { return Ok(()) };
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
