//! `cdc_origin`: a snapshot of some tables, and then their changes from the database's log.

mod changes;
mod feed;
pub(super) mod log;
mod set_up;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::{Receiver, RecvTimeoutError, sync_channel},
    },
    time::Duration,
};

use pipeline_api::{
    Boundedness, Builder, CommitListener, ConnectionRef, Content, Flow, Lag, OneOrMany, OpenContext, Origin,
    OriginProperties, Output, ReadProgress, Result, Resumable, Role, RunContext, RunError, ServerResources,
    Stage, StageSettings, StageState, StateEntry, Stop, selects_input,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use self::{
    changes::{Outlet, Parcel},
    feed::Feed,
    log::{ChangeLog, Place},
    set_up::SetUp,
};
use super::{
    address::Address,
    database::SqlError,
    link::{Link, Purpose},
    mysql::Binlog,
    postgres::Slot,
    read::{selection::Selection, shape::Shape},
};
use crate::{sensitive::Sensitive, simulators::RowSimulator};

/// The attribute that says when a change was committed in its source.
pub(super) const COMMIT_TIME: &str = "commit_time";
const MARK: &str = "log";
/// How soon a signal is noticed while the database is silent.
const WAKE: Duration = Duration::from_millis(100);

/// Reads a snapshot of PostgreSQL, MySQL or MariaDB tables, and then every change to them. Each record has the
/// attributes `table`, `schema` and `operation`: `insert`, `update`, `delete` or `truncate`. A change also has
/// `commit_time`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CdcOriginSettings {
    /// A name under `connections`, or a URL.
    connection: ConnectionRef,
    /// Each is `table` or `schema.table`, and may hold `*`. A table that joins them later gets a snapshot of its own.
    #[schemars(transform = selects_input)]
    tables: OneOrMany<String>,
    /// Names or patterns to leave out.
    #[serde(default)]
    #[schemars(transform = selects_input)]
    exclude: OneOrMany<String>,
    /// The columns that hold personal data, each `column` or `table.column`.
    #[serde(default)]
    sensitive: OneOrMany<String>,
    /// Begins a table's first snapshot with a `truncate`, as any later one begins, so that the target keeps no older row.
    #[serde(default)]
    truncate_first: bool,
}

impl StageSettings for CdcOriginSettings {
    const TYPE: &'static str = "cdc_origin";
    const ROLE: Role = Role::Origin;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        ["tables", "exclude"].into_iter().for_each(|setting| builder.may_change(setting));
        let sensitive = Sensitive::build(&self.sensitive, builder);
        builder.simulate_with(RowSimulator {
            table: None,
            has_many_tables: true,
            sensitive: sensitive.clone(),
        });
        let selection = Selection::build(self.tables.items(), self.exclude.items(), builder);
        let (link, selection) = Link::build(&self.connection, builder).zip(selection)?;
        if !matches!(link.address, Address::Postgres(_) | Address::MySql(_)) {
            let advice = "for any other, use a sql_origin with `incremental`";
            return builder.error(
                &["connection"],
                format!("a change log is read from postgres:// or mysql://; {advice}"),
            );
        }
        super::source_tables::SourceTables::announce(&link, &selection, true, builder);
        Some(Stage::Origin(Box::new(CdcOrigin {
            stop: builder.network().stop,
            delivered: Arc::default(),
            set_up: Arc::default(),
            parcels: None,
            saved: None,
            lag: None,
            follows: false,
            truncates_first: self.truncate_first,
            link,
            selection,
            sensitive,
        })))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Saved {
    server: String,
    place: Place,
    tables: BTreeMap<String, Covered>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Covered {
    /// The offset of its snapshot.
    since: u64,
    /// See [`ChangeLog::tokens`]. `None` once the table has left `tables`, so that it is emptied if it comes back.
    token: Option<String>,
    /// The columns that were ever sensitive. The log may hold one that the table and the setting no longer have.
    sensitive: BTreeSet<String>,
}

impl Saved {
    fn parse(mark: &str) -> Result<Self> {
        serde_json::from_str(mark).map_err(|_| {
            RunError::new("the saved position cannot be read")
                .advise("take a new snapshot with --restart --full")
        })
    }

    /// Forgets the tokens that no longer hold, and returns the places of the tables that need a snapshot.
    fn find_stale(&mut self, shapes: &[Arc<Shape>], tokens: &[String]) -> Vec<usize> {
        let names: Vec<String> = shapes.iter().map(|shape| shape.name()).collect();
        for (name, known) in &mut self.tables {
            let token = names.iter().position(|other| other == name).map(|index| &tokens[index]);
            known.token.take_if(|known| Some(&*known) != token);
        }
        (0..names.len())
            .filter(|index| self.tables.get(&names[*index]).is_none_or(|known| known.token.is_none()))
            .collect()
    }

    /// The stale tables have had their snapshot, at the offset `since`.
    fn cover(&mut self, shapes: &[Arc<Shape>], tokens: &[String], since: u64) {
        for (shape, token) in shapes.iter().zip(tokens) {
            let known = self.tables.entry(shape.name()).or_default();
            if known.token.replace(token.clone()).is_none() {
                known.since = since;
            }
            let tagged = shape.fields.iter().filter(|field| field.tag.is_some());
            known.sensitive.extend(tagged.map(|field| field.name.to_string()));
        }
    }
}

/// The same pipeline, environment and targets always have the same slot, so that a lost state folder leaves none behind.
pub(super) fn slot_name(link: &Link, run: &RunContext) -> Option<String> {
    let Address::Postgres(server) = &link.address else { return None };
    let reader = format!("{} {}", run.identity, server.database.as_deref().unwrap_or_default());
    Some(format!("pipeline_{:016x}", XxHash3_64::oneshot(reader.as_bytes())))
}

fn log_of(link: &Link, run: &RunContext) -> Box<dyn ChangeLog> {
    match slot_name(link, run) {
        Some(name) => Box::new(Slot::new(link.clone(), name)),
        None => Box::new(Binlog::new(link.clone())),
    }
}

struct CdcOrigin {
    link: Link,
    selection: Selection,
    sensitive: Sensitive,
    stop: Stop,
    follows: bool,
    truncates_first: bool,
    delivered: Arc<AtomicU64>,
    set_up: Arc<SetUp>,
    parcels: Option<Receiver<Result<Parcel>>>,
    /// Set while all that was emitted ends with a transaction.
    saved: Option<Saved>,
    lag: Option<Lag>,
}

impl Origin for CdcOrigin {
    fn properties(&self) -> OriginProperties {
        let guarantee =
            "every committed change, once, after a snapshot; the server must keep its log between runs";
        OriginProperties {
            boundedness: Boundedness::Unbounded,
            content: Content::Changes,
            is_incremental: true,
            guarantee: Some(guarantee.into()),
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.saved = context.restored_state().get(MARK).map(|mark| Saved::parse(mark)).transpose()?;
        self.follows = context.run.follow;
        let mut feed = Feed {
            log: log_of(&self.link, context.run),
            selection: self.selection.clone(),
            sensitive: self.sensitive.clone(),
            server: self.link.address.identity(),
            truncates_first: self.truncates_first || (context.run.full && self.saved.is_none()),
            run: context.run.clone(),
            limits: context.limits,
            saved: self.saved.clone(),
            delivered: self.delivered.clone(),
            set_up: self.set_up.clone(),
        };
        let ((sender, parcels), mut link) = (sync_channel(1), self.link.clone());
        let work = move || {
            let mut outlet = Outlet { sender, records: 0, has_sent: false };
            let ended = link.with(Purpose::Read, |database| match feed.run(database, &mut outlet) {
                // Starting again would repeat what has been passed on.
                Err(SqlError::Transient(cause)) if outlet.has_sent => {
                    let error = RunError::transient(format!("{}: the read broke off: {cause}", feed.server));
                    Ok(Err(error.advise("nothing is lost: run the pipeline again")))
                }
                other => other.map(Ok),
            });
            // The slot must be free before the last commit is acknowledged.
            drop(feed);
            _ = outlet.sender.send(ended.flatten().map(|saved| Parcel {
                batch: None,
                saved: Some(saved),
                flow: Flow::End,
                lag: None,
            }));
        };
        std::thread::Builder::new().spawn(work).map_err(RunError::internal)?;
        self.parcels = Some(parcels);
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let flow = match self
            .parcels
            .as_ref()
            .map_or(Err(RecvTimeoutError::Disconnected), |parcels| parcels.recv_timeout(WAKE))
        {
            Err(RecvTimeoutError::Timeout) => Flow::More,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(RunError::internal("the log's thread ended early"));
            }
            Ok(parcel) => {
                let Parcel { batch, saved, flow, lag } = parcel?;
                (self.saved, self.lag) = (saved, lag.or(self.lag));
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
            key: MARK.into(),
            value: serde_json::json!(self.saved.as_ref()?).to_string(),
        }])
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }

    fn commit_listener(&self) -> Option<Box<dyn CommitListener>> {
        Some(Box::new(Acknowledger { link: self.link.clone(), delivered: self.delivered.clone() }))
    }

    /// A binary log keeps nothing for its readers.
    fn server_resources(&self, run: &RunContext) -> Option<Box<dyn ServerResources>> {
        let Address::Postgres(_) = self.link.address else { return None };
        let (link, log, set_up) = (self.link.clone(), log_of(&self.link, run), self.set_up.clone());
        Some(Box::new(LogResources { link, log, set_up }))
    }
}

impl Resumable for CdcOrigin {
    fn describe(&self, entry: &StateEntry) -> Option<String> {
        let Saved { server, place, tables } = Saved::parse(&entry.value).ok()?;
        let tables: Vec<String> =
            tables.into_iter().filter_map(|(name, table)| table.token.and(Some(name))).collect();
        Some(format!("{server}: {}, for {}", place.label, tables.join(", ")))
    }
}

struct Acknowledger {
    link: Link,
    /// The log's own thread passes this offset on to the server for as long as it runs.
    delivered: Arc<AtomicU64>,
}

impl CommitListener for Acknowledger {
    fn committed(&self, run: &RunContext, state: &StageState, is_last: bool) -> Result<()> {
        let Some(saved) = state.this_run.get(MARK) else { return Ok(()) };
        let offset = Saved::parse(saved)?.place.offset;
        self.delivered.store(offset, Ordering::Relaxed);
        if !is_last {
            return Ok(());
        }
        let mut log = log_of(&self.link, run);
        self.link.clone().with(Purpose::Read, |database| log.acknowledge(database, offset))
    }
}

struct LogResources {
    link: Link,
    log: Box<dyn ChangeLog>,
    set_up: Arc<SetUp>,
}

impl ServerResources for LogResources {
    fn watch(&mut self) -> Result<()> {
        self.link.once(Purpose::Read, |database| self.log.unblock_writes(database))
    }

    fn roll_back(&mut self, had_position: bool) -> Result<()> {
        if self.set_up.abandon() || had_position {
            self.link.once(Purpose::Read, |database| self.log.forget(database))?;
        }
        Ok(())
    }

    fn remove(&mut self) -> Result<()> {
        self.link.with(Purpose::Read, |database| self.log.forget(database))
    }
}
