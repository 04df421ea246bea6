//! The destination for one table.

mod conform;
mod replica;
mod sources;

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{
    Batch, Chunk, ChunkWriter, Comparison, Destination, DestinationProperties, Difference, Distribution,
    OpenContext, Output, Prepared, Prerequisite, ReplicaStep, Result, RunError, Spool, StateEntry, Suspects,
    Target, Verifiable,
};
use pipeline_data::{Column, column_type};
use pipeline_table::{
    guards::Reading,
    load::{Load, ResolvedTable},
    mapping::DeclaredColumns,
    schema::TableName,
    scope::{FileNotices, FilesRead},
};

use self::{replica::ReplicaInput, sources::SourceFiles};
use super::{
    inspector::ChunkInspector,
    properties::{distribution_of, properties_of},
    timing::Timing,
};
use crate::sql::{
    read::Mirrors,
    write::{
        guards::{CopyOf, DeleteScope},
        rights::check_load,
        target::DatabaseTarget,
    },
};

/// The state entry of a `replace` that found its table empty, so that the rows in the table are this run's own.
const STREAMING: &str = "streaming";

/// Whether this is neither a dry run, nor a later look for input under `--follow`.
pub(super) fn is_first_real_run(context: &OpenContext<'_>) -> bool {
    !context.run.is_repeat && !context.run.is_dry_run
}

pub(super) struct TableDestination {
    pub load: Arc<Load>,
    pub target: Arc<Mutex<DatabaseTarget>>,
    pub timing: Timing,
    copy_of: Option<Arc<CopyOf>>,
    /// The database may be sent sensitive values.
    takes_tagged: bool,
    distribution: Distribution,
    run: RunFacts,
    table: TableState,
    received: Received,
    /// Open from a commit's first record until its checkpoint.
    writer: Option<ChunkWriter>,
    /// The fields without a column that have been warned of.
    ignored_fields: HashSet<Arc<str>>,
    inspector: ChunkInspector,
    sources: SourceFiles,
    mirrors: Arc<Mirrors>,
    replica: ReplicaInput,
}

/// What `open` learns of the run.
#[derive(Clone, Copy, Default)]
struct RunFacts {
    has_lane_readers: bool,
    /// The stage has delivered records in an earlier run, or before this one was interrupted.
    has_delivered: bool,
    /// The run has `--overwrite`, so it replaces any old rows in one transaction at its end.
    overwrites: bool,
    /// An origin archives or deletes its files.
    releases_input: bool,
    /// See [`OpenContext::incremental`].
    is_incremental: bool,
    /// See [`pipeline_api::Claim::can_hold_back`].
    can_hold_back: bool,
}

enum TableState {
    /// The table is not looked for until the first record, so that a lane which stays empty never reaches its database.
    Unknown,
    ToCreate,
    Exists(Box<ResolvedTable>),
}

impl TableState {
    fn resolved(&self) -> Option<&ResolvedTable> {
        if let Self::Exists(resolved) = self { Some(resolved) } else { None }
    }
}

/// What the destination has been given in this run.
enum Received {
    Nothing,
    /// Only empty batches, of which this is the first. A table can be created from its fields.
    Fields(Batch),
    Records,
}

impl Received {
    fn has_records(&self) -> bool {
        matches!(self, Self::Records)
    }
}

impl TableDestination {
    pub(super) fn new(
        load: Arc<Load>,
        copy_of: Option<Arc<CopyOf>>,
        target: Arc<Mutex<DatabaseTarget>>,
        takes_tagged: bool,
        notices: Arc<FileNotices>,
        mirrors: Arc<Mirrors>,
    ) -> Self {
        let distribution = distribution_of(&load, &target.lock().connection);
        Self {
            load,
            target,
            timing: Timing::EachCommit,
            copy_of,
            takes_tagged,
            distribution,
            run: RunFacts::default(),
            table: TableState::Unknown,
            received: Received::Nothing,
            writer: None,
            ignored_fields: HashSet::new(),
            inspector: ChunkInspector::default(),
            sources: SourceFiles::new(notices),
            mirrors,
            replica: ReplicaInput::default(),
        }
    }

    /// An opened destination like this one, for one of the tables that records are routed to.
    pub(super) fn for_table(&self, table: TableName, timing: Timing) -> Self {
        let location = self.target.lock().connection.location_of(&table);
        let load = Arc::new(self.load.for_table(table, location));
        Self {
            run: self.run,
            timing,
            ..Self::new(
                load,
                self.copy_of.clone(),
                self.target.clone(),
                self.takes_tagged,
                self.sources.notices.clone(),
                self.mirrors.clone(),
            )
        }
    }

    /// See [`CopyOf::check`].
    pub(super) fn check_copy(&self, route: &dyn Fn(&TableName) -> Option<TableName>) -> Result<()> {
        let Some(copy) = &self.copy_of else { return Ok(()) };
        let DatabaseTarget { connection, claim, .. } = &mut *self.target.lock();
        copy.check(&self.load, connection, claim, route)
    }

    /// Chooses the timing, and restores the pieces that an interrupted run has held back.
    fn restore(&mut self, context: &OpenContext<'_>) -> Result<()> {
        // A table may refer to one that comes before it on the connection, and must then not be written first.
        let loads = self.target.lock().loads.clone();
        // Changes to several tables must keep their order, even where they are all read again.
        let reads_again = |load: &Load| context.run.full && self.run.can_hold_back && !load.is_routed();
        let first_held =
            loads.iter().position(|load| load.strategy.holds_back(context.incremental && !reads_again(load)));
        let from_first_held = first_held.map_or(&[][..], |first| &loads[first..]);
        let place = from_first_held.iter().position(|load| Arc::ptr_eq(load, &self.load));
        let entries = &context.state.this_run;
        if entries.contains_key(STREAMING) {
            self.received = Received::Records;
        } else if !entries.is_empty() {
            // An interrupted run that has held pieces back goes on doing so, with or without `--overwrite`.
            let pieces = entries.values().map(|entry| serde_json::from_str(entry));
            self.timing = Timing::AtEnd(pieces.collect::<Result<_, _>>().map_err(RunError::internal)?);
        } else if place == Some(0) && self.load.strategy.streams_if_empty() {
            self.timing = Timing::AtEndUnlessEmpty(Vec::new());
        } else if place.is_some() || self.run.overwrites {
            self.timing = Timing::AtEnd(Vec::new());
        }
        Ok(())
    }

    /// Whether the records have sensitive fields that this database may not be sent. Such a lane is meant for PROD, and
    /// a run in another environment must leave its table alone.
    fn is_for_production(&self, fields: &[Column]) -> bool {
        !self.takes_tagged && fields.iter().any(|column| column.tag.is_some())
    }

    fn path(&self, spool: &dyn Spool) -> PathBuf {
        if self.timing.holds_back() { spool.lasting_path(None) } else { spool.chunk_path(None) }
    }

    /// The chunk for an input without records. It has the fields if the table can be created from them. Otherwise it is
    /// empty, and is needed only if the table's old rows may have to go.
    fn without_records(&self, spool: &dyn Spool) -> Result<Option<Chunk>> {
        let empty = if let Received::Fields(empty) = &self.received { Some(empty) } else { None };
        let fields = empty.map_or(&[][..], |empty| &empty.columns);
        if self.is_for_production(fields) {
            return Ok(None);
        }
        let is_typed = |empty: &Batch| {
            let declared = empty
                .source
                .layout
                .as_deref()
                .map(|layout| DeclaredColumns { layout, is_same_family: false });
            let is_declared = |column| declared.is_some_and(|declared| declared.source_of(column).is_some());
            empty.columns.iter().all(|column| column_type(&column.values).is_some() || is_declared(column))
        };
        let Some(empty) = empty.filter(|empty| self.load.create && is_typed(empty)) else {
            let has_condition_alone = self.load.strategy.scope().is_some_and(|scope| scope.file.is_none());
            let may_delete = self.load.strategy.removes_other_rows()
                || (has_condition_alone && self.sources.reading == Reading::Everything)
                || (self.run.overwrites && self.run.has_delivered);
            return Ok(may_delete.then(|| Chunk { stage: self.load.stage.clone(), ..Chunk::default() }));
        };
        let emptied =
            |column: &Column| column.with_values(arrow_array::new_empty_array(column.values.data_type()));
        let mut writer = ChunkWriter::new(self.path(spool));
        writer.write(&Batch::new(fields.iter().map(emptied).collect(), empty.source.clone(), Vec::new()))?;
        writer.finish(&self.load.stage).map(Some)
    }
}

impl Destination for TableDestination {
    fn properties(&self) -> DestinationProperties {
        properties_of(
            &self.load,
            self.takes_tagged,
            self.distribution.clone(),
            self.mirrors.keeps(&self.load.stage),
        )
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.target.clone())
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let claim = self.target.lock().claim.clone();
        // Changes to several tables must keep their order, which a chunk that is held back does not.
        let needs_order = self.load.is_routed() && self.load.strategy.chooser().is_some();
        self.run = RunFacts {
            has_lane_readers: context.has_lane_readers,
            has_delivered: claim.delivered.contains_key(&self.load.stage),
            overwrites: claim.overwrite && claim.can_hold_back && !needs_order,
            releases_input: claim.releases_input,
            is_incremental: context.incremental,
            can_hold_back: claim.can_hold_back,
        };
        if let Some(copy) = &self.copy_of {
            copy.open(context.run);
        }
        if !self.load.is_routed() && is_first_real_run(context) {
            self.check_copy(&|_| Some(self.load.table.clone()))?;
        }
        self.restore(context)?;
        self.sources.open(context, &claim, self.timing.held().map_or(&[], |held| held))
    }

    fn unmet_prerequisites(&mut self) -> Result<Vec<Prerequisite>> {
        let target = self.target.lock();
        let scope = DeleteScope::new(target.loads.iter().map(|load| load.table.clone()).collect());
        target.connection.unmet(|list| check_load(list, &self.load, &scope, self.mirrors.takes_deletes()))
    }

    fn probe(&mut self) -> Result<()> {
        self.check_copy(&|_| Some(self.load.table.clone()))?;
        self.look_for_table(None)
    }

    fn conform(&mut self, mut batch: Batch, output: &mut Output) -> Result<()> {
        match self.note_step(&batch) {
            Some(ReplicaStep::Empty | ReplicaStep::TakeOver) => return self.conform_emptying(batch, output),
            Some(ReplicaStep::Keys) => return self.conform_keys(&batch, output),
            _ => {}
        }
        self.check_table(&batch, output)?;
        batch = self.without_keyless_retractions(batch, output)?;
        self.choose_operations(&mut batch, output);
        // A mapping that names no field must fail before the table has been written.
        for action in self.load.mappings.0.keys() {
            self.load.mappings.apply(*action, &batch)?;
        }
        self.inspect(&batch)?;
        self.note_files(&mut batch)?;
        let mut named = batch.clone();
        self.load.name_files(&mut named, self.sources.reading == Reading::Rejects)?;
        let (spooled, mut rejects) = self.map_records(&named, output)?;
        self.load.check_scope(&named, self.table.resolved().map(|resolved| &resolved.table), &mut rejects)?;
        output.emit_survivors(&batch, &spooled, rejects)
    }

    fn as_verifiable(&mut self) -> Option<&mut dyn Verifiable> {
        Some(self)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        if batch.is_empty() {
            let shows_fields = match batch.source.replica_step {
                // The table must take the layout of a snapshot that has no rows.
                Some(ReplicaStep::Snapshot) => self.writer.is_none(),
                Some(ReplicaStep::Empty | ReplicaStep::TakeOver | ReplicaStep::Keys) => false,
                _ => matches!(self.received, Received::Nothing),
            };
            if shows_fields {
                self.received = Received::Fields(batch.clone());
            }
            return Ok(0);
        }
        self.received = Received::Records;
        let mut writer = self.writer.take().unwrap_or_else(|| ChunkWriter::new(self.path(spool)));
        writer.write(batch)?;
        self.writer = Some(writer);
        Ok(batch.byte_size())
    }

    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared> {
        let mut chunk = self.writer.take().map(|writer| writer.finish(&self.load.stage)).transpose()?;
        // An empty source table is not read again if the run resumes, and a change log has no last commit, so in both
        // cases the chunk that creates the table cannot wait.
        if let Received::Fields(empty) = &self.received
            && (empty.source.is_changes
                || self.load.is_routed()
                || empty.source.replica_step == Some(ReplicaStep::Snapshot))
        {
            chunk = self.without_records(spool)?;
            self.received = Received::Nothing;
        }
        let files = self.sources.take(&self.load);
        let reading = self.load.strategy.scope().map(|_| self.sources.reading);
        // A file that has given no record must be checkpointed too, since its old rows go.
        let steps = self.take_steps(chunk.as_ref());
        if chunk.is_none() && ((reading.is_some() && !files.is_empty()) || steps.need_delivery()) {
            chunk = Some(Chunk { stage: self.load.stage.clone(), ..Chunk::default() });
        }
        if let Some(chunk) = &mut chunk {
            let note = self.inspector.note(files, reading, steps);
            let is_known =
                self.timing.held().is_some_and(|held| held.iter().any(|piece| piece.notes.contains(&note)));
            if !is_known {
                chunk.notes.insert(note);
            }
        }
        if let Some(held) = self.timing.held() {
            let mut prepared = Prepared::default();
            if let Some(piece) = chunk {
                prepared.state.push(StateEntry {
                    key: format!("part {:09}", held.len()),
                    value: serde_json::json!(piece).to_string(),
                });
                prepared.also_sync.clone_from(&piece.files);
                held.push(piece);
            }
            if !last {
                return Ok(prepared);
            }
            chunk = held.drain(..).reduce(Chunk::followed_by);
        }
        if last && chunk.is_none() && !self.received.has_records() && !self.load.is_routed() {
            chunk = self.without_records(spool)?.map(|chunk| Chunk {
                notes: [self.inspector.note(FilesRead::new(), reading, Default::default())].into(),
                ..chunk
            });
        }
        let is_whole = self.timing.holds_back();
        let mut prepared =
            Prepared { chunk: chunk.map(|chunk| Chunk { is_whole, ..chunk }), ..Prepared::default() };
        if self.load.strategy.streams_if_empty() && !is_whole && !self.load.is_routed() {
            prepared.state.push(StateEntry { key: STREAMING.into(), value: String::new() });
        }
        Ok(prepared)
    }
}

impl Verifiable for TableDestination {
    fn suspect(&mut self, suspects: Arc<Suspects>) {
        self.target.lock().expected.suspects = Some(suspects);
    }

    fn repair(&mut self) -> Result<u64> {
        let DatabaseTarget { expected, connection, claim, .. } = &mut *self.target.lock();
        expected.repair(connection, claim)
    }

    fn expect(&mut self, records: &Batch, volatile: &[&str]) -> Result<()> {
        if let TableState::Unknown = self.table {
            self.look_for_table(None)?;
        }
        let resolved = self.table.resolved();
        let mut target = self.target.lock();
        target.expect(&self.load, resolved, records, volatile)?;
        resolved.inspect(|resolved| target.expected.note(&resolved.table.name, self.inspector.provenance()));
        Ok(())
    }

    fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>> {
        self.target.lock().compare(report)
    }
}
