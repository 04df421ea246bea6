//! Spools records for a table.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;
use pipeline_api::{
    Action, Batch, Builder, Chunk, ChunkWriter, Clearance, Comparison, Destination, DestinationProperties,
    Difference, Distribution, Guarantee, OpenContext, Output, Prepared, Rejects, Result, RunError,
    SafeRepeats, Spool, StateEntry, Target, Verifiable, WriteMode,
};
use pipeline_data::{Column, column_type, same_name};
use pipeline_table::schema::TableName;

use super::{
    admit::Admitted,
    conform::{count_emptied, reject_null_keys},
    inspector::Inspector,
    load::{Load, NewFields, Strategy},
    target::DatabaseTarget,
};
use crate::sql::{layout::Layout, link::Link};

/// The mark of a `replace` that found its table empty, so that the rows in it are this run's own.
const STREAMING: &str = "streaming";

/// The tables that the pipeline's destinations may create in one database, for lookups to count as empty.
#[derive(Default)]
pub(in crate::sql) struct TablesToCreate(Mutex<Vec<TableName>>);

/// Whether this is a real run, and not a later look for input under `--follow`.
pub(super) fn is_first_look(context: &OpenContext<'_>) -> bool {
    !context.run.is_repeat && !context.run.is_dry_run
}

impl TablesToCreate {
    pub(in crate::sql) fn any(&self, test: impl Fn(&TableName) -> bool) -> bool {
        self.0.lock().iter().any(test)
    }
}

pub(super) struct SqlDestination {
    pub load: Arc<Load>,
    pub target: Arc<Mutex<DatabaseTarget>>,
    pub takes_tagged: bool,
    distribution: Distribution,
    has_lane_readers: bool,
    /// It has delivered records in an earlier run, or before this one was interrupted.
    has_delivered: bool,
    /// The run has `--overwrite`, so it replaces any old rows in one transaction at its end.
    overwrites: bool,
    /// An origin archives or deletes its files.
    releases_input: bool,
    /// Unset until the first record, so that a lane which stays empty never reaches its database.
    /// Then `None` if the table is yet to be created.
    table: Option<Option<Admitted>>,
    writer: Option<ChunkWriter>,
    /// What has been sealed so far, if the run's records are delivered together.
    held: Option<Vec<Chunk>>,
    /// It may yet find its table empty, and hold nothing back.
    pub may_stream: bool,
    /// The fields, if no record ever comes.
    empty: Option<Batch>,
    has_written: bool,
    ignored_fields: HashSet<Arc<str>>,
    inspector: Inspector,
}

impl SqlDestination {
    pub(super) fn new(load: Arc<Load>, link: Link, builder: &mut Builder<'_>) -> Self {
        if load.create && !load.has_many_tables {
            builder
                .shared(&link.address.identity(), TablesToCreate::default)
                .0
                .lock()
                .push(load.table.clone());
        }
        let takes_tagged = builder.environment().is_production() && !link.is_non_production;
        let target = builder.shared(link.session.clone().expose(), || Mutex::new(DatabaseTarget::new(link)));
        target.lock().loads.push(load.clone());
        Self::of(load, target, takes_tagged)
    }

    fn of(load: Arc<Load>, target: Arc<Mutex<DatabaseTarget>>, takes_tagged: bool) -> Self {
        let distribution = super::spread::of(&load, &target.lock().link);
        Self {
            distribution,
            load,
            target,
            takes_tagged,
            has_lane_readers: false,
            has_delivered: false,
            overwrites: false,
            releases_input: false,
            table: None,
            writer: None,
            held: None,
            may_stream: false,
            empty: None,
            has_written: false,
            ignored_fields: HashSet::new(),
            inspector: Inspector::default(),
        }
    }

    /// One like this, which has been opened, for one of many tables. `held` is what it has sealed so far,
    /// unless it has been delivering as it goes.
    pub(super) fn for_table(&self, table: TableName, held: Option<Vec<Chunk>>) -> Self {
        let load = Arc::new(self.load.for_table(table, &self.target.lock().link));
        let held = held.filter(|_| self.holds_back());
        Self {
            has_lane_readers: self.has_lane_readers,
            has_delivered: self.has_delivered,
            overwrites: self.overwrites,
            releases_input: self.releases_input,
            held,
            ..Self::of(load, self.target.clone(), self.takes_tagged)
        }
    }

    pub(super) fn holds_back(&self) -> bool {
        self.held.is_some()
    }

    /// Takes the rest of the run's records in one delivery at the end.
    pub(super) fn hold_back(&mut self) {
        self.held.get_or_insert_default();
    }

    /// See [`super::copy_of::CopyOf::check`].
    pub(super) fn check_copy(&self, route: &dyn Fn(&TableName) -> Option<TableName>) -> Result<()> {
        let (DatabaseTarget { link, claim, .. }, load) = (&mut *self.target.lock(), &self.load);
        load.copy_of.iter().try_for_each(|copy| copy.check(load, link, claim, route))
    }

    /// A lane with unmasked fields is meant for PROD, and is not to be touched from elsewhere.
    fn is_for_production(&self, fields: &[Column]) -> bool {
        !self.takes_tagged && fields.iter().any(|column| column.tag.is_some())
    }

    /// An empty batch is checked too, since a run with no new records must not pass over a changed mask. But a lane
    /// that has never had a record must not reach its database for that.
    fn inspect(&mut self, batch: &Batch) -> Result<()> {
        if self.is_for_production(&batch.columns) {
            return Ok(());
        }
        let load = &self.load;
        let is_to_be_deleted = batch.source.has_no_records && self.releases_input;
        let reaches_database =
            load.replaces() || load.copy_of.is_some() || self.has_delivered || is_to_be_deleted;
        if batch.is_empty() && !reaches_database {
            return Ok(());
        }
        let news = self.inspector.observe(load, batch)?;
        news.iter().try_for_each(|news| self.inspector.check(load, &mut self.target.lock(), news))
    }

    /// Whether its table is yet to be replaced.
    pub(super) fn is_holding(&self) -> bool {
        self.holds_back() && !self.may_stream
    }

    fn admit(&mut self, records: Option<&Batch>) -> Result<()> {
        let load = &self.load;
        let fields =
            records.map(|batch| load.written_fields(Action::Insert, batch, &load.key)).transpose()?;
        let admitted = self.target.lock().admit(load, fields.as_ref())?;
        let lacks_key = records.is_some_and(|records| load.key_to_create(records).is_empty());
        if admitted.is_none() && load.is_keyed() && lacks_key {
            let message = format!(
                "the table {} is to be created, and this strategy needs it to have a key",
                load.table
            );
            return Err(RunError::new(message).advise(if load.has_many_tables {
                "name it under `exclude`, or copy it with `replace`"
            } else {
                "set `key`"
            }));
        }
        self.table = Some(admitted);
        Ok(())
    }

    /// Comes before the first record is spooled.
    fn stream_if_empty(&mut self) -> Result<()> {
        let can_stream = match &self.table {
            _ if !std::mem::take(&mut self.may_stream) => false,
            Some(Some(Admitted { table, .. })) => self.target.lock().can_stream_into(table)?,
            _ => true,
        };
        self.held.take_if(|held| can_stream && held.is_empty());
        Ok(())
    }

    /// Rows whose keys a mask has merged would overwrite one another.
    fn check_masks(&self, records: &Batch, output: &mut Output) -> Result<()> {
        let can_merge = |field: &&Column| field.masking.as_ref().is_some_and(|masking| masking.can_merge);
        if !records.columns.iter().any(|field| can_merge(&field)) {
            return Ok(());
        }
        let (load, admitted) = (&self.load, self.table.as_ref().and_then(Option::as_ref));
        let fields = load.written_fields(
            Action::Insert,
            records,
            admitted.map_or(&load.key, |admitted| &admitted.key),
        )?;
        let key = match admitted {
            Some(Admitted { key, table, .. }) => {
                if key.is_empty() { &table.primary_key } else { key }.clone()
            }
            None => load.key_to_create(records),
        };
        for Column { name, .. } in fields.columns.iter().filter(can_merge) {
            let is_in = |columns: &[String]| columns.iter().any(|column| same_name(column, name));
            let remedy = "use `fpe`, a `hash` of text with its full length or a `fake` that is `unique`, with `except` rather than `when`";
            if is_in(&key) {
                let message = format!(
                    "`{name}` is in the key of {}, and its mask can merge two values into one",
                    load.table
                );
                return Err(RunError::new(message).advise(remedy));
            } else if admitted
                .is_some_and(|admitted| admitted.table.unique_keys.iter().any(|unique| is_in(unique)))
            {
                let column = format!("`{name}` of {}", load.table);
                output.warn(
                    &column,
                    format!(
                        "{column} is unique, and its mask can merge values, so rows may be refused; {remedy}"
                    ),
                );
            }
        }
        Ok(())
    }

    /// Whether a record can be spooled as its row, so that converting it doesn't hold up the database.
    fn spools_rows(&self) -> bool {
        let load = &self.load;
        !self.has_lane_readers
            && load.mappings.0.is_empty()
            && load.chooser.is_none()
            && load.strategy != Strategy::Delete
    }

    fn path(&self, spool: &dyn Spool) -> std::path::PathBuf {
        if self.held.is_some() { spool.lasting_path(None) } else { spool.chunk_path(None) }
    }

    /// What stands for an input without records: its fields for `create`, and nothing to replace the rows with.
    fn without_records(&self, spool: &dyn Spool) -> Result<Option<Chunk>> {
        let fields = self.empty.as_ref().map_or(&[][..], |empty| &empty.columns);
        if self.is_for_production(fields) {
            return Ok(None);
        }
        let is_typed = |empty: &&Batch| {
            let layout = Layout::of(empty);
            let is_declared =
                |column| layout.as_ref().is_some_and(|layout| layout.source_of(column).is_some());
            empty.columns.iter().all(|column| column_type(&column.values).is_some() || is_declared(column))
        };
        let Some(empty) = self.empty.as_ref().filter(is_typed).filter(|_| self.load.create) else {
            let may_delete = self.load.replaces() || (self.overwrites && self.has_delivered);
            return Ok(may_delete.then(|| Chunk { stage: self.load.stage.clone(), ..Chunk::default() }));
        };
        let emptied =
            |column: &Column| column.with_values(arrow_array::new_empty_array(column.values.data_type()));
        let mut writer = ChunkWriter::new(self.path(spool));
        writer.write(&Batch::new(fields.iter().map(emptied).collect(), empty.source.clone(), Vec::new()))?;
        writer.finish(&self.load.stage).map(Some)
    }
}

impl Destination for SqlDestination {
    fn properties(&self) -> DestinationProperties {
        let load = &self.load;
        let guarantee = match (load.ledger, load.is_idempotent()) {
            (true, _) if load.stream_if_empty => Guarantee::ExactlyOnce(
                "an empty table is filled as records arrive, and any other changes in one transaction",
            ),
            (true, _) if load.replaces() => {
                Guarantee::ExactlyOnce("the table changes in one transaction, after a complete read")
            }
            (true, _) => Guarantee::ExactlyOnce("rows and ledger change in one transaction"),
            (false, true) => Guarantee::AtLeastOnce(
                "with no ledger, a crash may repeat writes, which this strategy absorbs",
            ),
            (false, false) => Guarantee::AtLeastOnce("with no ledger, a crash may insert rows twice"),
        };
        let safe_repeats = match (load.ledger, load.is_idempotent()) {
            (_, true) => SafeRepeats::SameInput,
            (true, false) => SafeRepeats::SameCommit,
            (false, false) => SafeRepeats::None,
        };
        let incremental_advice =
            if load.delete_missing { "turn `delete_missing` off" } else { "use `upsert`" };
        DestinationProperties {
            clearance: if self.takes_tagged { Clearance::InProduction } else { Clearance::Never },
            write_mode: if load.replaces() {
                WriteMode::Replace { incremental_advice }
            } else {
                WriteMode::Update
            },
            distribution: self.distribution.clone(),
            actions: Some(load.mappings.clone()),
            remaps_refusals: !load.mappings.0.is_empty() || load.chooser.is_some(),
            ..DestinationProperties::new(load.location.clone(), guarantee, safe_repeats)
        }
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.target.clone())
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.has_lane_readers = context.has_lane_readers;
        let claim = self.target.lock().claim.clone();
        (self.has_delivered, self.releases_input) =
            (claim.delivered.contains_key(&self.load.stage), claim.releases_input);
        // Changes to several tables must keep their order, which a held chunk does not.
        let keeps_order = !(self.load.has_many_tables && self.load.chooser.is_some());
        self.overwrites = claim.overwrite && claim.can_hold_back && keeps_order;
        self.load.copy_of.iter().for_each(|copy| copy.open(context.run));
        if !self.load.has_many_tables && is_first_look(context) {
            self.check_copy(&|_| Some(self.load.table.clone()))?;
        }
        // A table may refer to one that comes before it on the connection, and must then not be written first.
        let loads = self.target.lock().loads.clone();
        let first_held = loads.iter().position(|load| load.holds_back(context.incremental));
        let is_behind_held =
            first_held.is_some_and(|first| loads[first..].iter().any(|load| Arc::ptr_eq(load, &self.load)));
        // An interrupted run that has held parts back goes on doing so, with or without `--overwrite`.
        let marks = &context.state.this_run;
        if is_behind_held || self.overwrites || !marks.is_empty() {
            self.has_written = marks.contains_key(STREAMING);
            if !self.has_written {
                let parts = marks.values().map(|mark| serde_json::from_str(mark));
                self.held = Some(parts.collect::<Result<_, _>>().map_err(RunError::internal)?);
            }
            self.may_stream = self.load.stream_if_empty
                && marks.is_empty()
                && first_held.is_some_and(|first| Arc::ptr_eq(&loads[first], &self.load));
        }
        Ok(())
    }

    fn probe(&mut self) -> Result<()> {
        self.check_copy(&|_| Some(self.load.table.clone()))?;
        self.admit(None)
    }

    fn conform(&mut self, mut batch: Batch, output: &mut Output) -> Result<()> {
        if batch.source.is_changes
            && !matches!(
                self.load.strategy,
                Strategy::Changes | Strategy::Scd | Strategy::DataDriven | Strategy::Insert
            )
        {
            let message =
                format!("the strategy `{}` would take a change log's deletes for rows", self.load.strategy);
            return Err(RunError::new(message).advise("use `changes` or `scd`"));
        }
        if !batch.is_empty() {
            if self.table.is_none() || (!self.has_written && matches!(self.table, Some(None))) {
                self.admit(Some(&batch))?;
            }
            self.stream_if_empty()?;
            self.check_masks(&batch, output)?;
        }
        // Attributes may be sensitive, and only lanes read them.
        let keeps = |column: &Column| {
            *column.name == *Batch::ORIGIN
                || (self.has_lane_readers && (self.takes_tagged || column.tag.is_none()))
        };
        let choice = self.load.chooser.as_ref().map(|chooser| chooser.choose(&batch, output));
        batch.attributes.retain(keeps);
        choice.into_iter().flatten().for_each(|attribute| batch.set_attribute(attribute));

        // A mapping that names no field must not wait until the table has been written.
        self.load
            .mappings
            .0
            .keys()
            .try_for_each(|action| self.load.mappings.apply(*action, &batch).map(drop))?;

        self.inspect(&batch)?;

        let (mut result, mut rejects) = (batch.clone(), Rejects::default());
        if let Some(Some(admitted)) = &self.table {
            output.note("empty values stored as null", count_emptied(&batch, &admitted.table));
            let new = self.load.new_fields_in(&batch, admitted)?;
            for column in new.iter().filter(|column| self.load.leaves_out(&column.name)) {
                if self.ignored_fields.insert(column.name.clone()) {
                    let (stage, table) = (&self.load.stage, &admitted.table.name);
                    tracing::warn!(
                        "stage `{stage}`: the field `{}` is left out, since {table} has no column for it",
                        column.name
                    );
                }
            }
            if new.is_empty() && self.spools_rows() {
                (result, rejects) = self.load.row(Action::Insert, &batch, admitted)?;
            } else if self.load.new_fields != NewFields::Add {
                // Faults of the pipeline, as against those of a record, show before anything is sealed.
                self.load.slice(&batch.slice(0, batch.len().min(1))?, admitted)?;
            }
        } else if self.spools_rows() {
            reject_null_keys(&batch, &self.load.key, &mut rejects)?;
        }
        output.emit_survivors(&batch, &result, rejects)
    }

    fn as_verifiable(&mut self) -> Option<&mut dyn Verifiable> {
        Some(self)
    }

    fn write(&mut self, batch: &Batch, spool: &dyn Spool) -> Result<usize> {
        if batch.is_empty() {
            self.empty.get_or_insert_with(|| batch.clone());
            return Ok(0);
        }
        self.has_written = true;
        let mut writer = self.writer.take().unwrap_or_else(|| ChunkWriter::new(self.path(spool)));
        writer.write(batch)?;
        self.writer = Some(writer);
        Ok(batch.byte_size())
    }

    fn prepare(&mut self, last: bool, spool: &dyn Spool) -> Result<Prepared> {
        let mut chunk = self.writer.take().map(|writer| writer.finish(&self.load.stage)).transpose()?;
        // A table that was read empty is not read again if the run resumes, and a change log has no last commit.
        if !self.has_written
            && self.empty.as_ref().is_some_and(|empty| empty.source.is_changes || self.load.has_many_tables)
        {
            chunk = self.without_records(spool)?;
            self.empty = None;
        }
        if let Some(chunk) = &mut chunk {
            let note = self.inspector.note();
            let is_known = self.held.iter().flatten().any(|part| part.notes.contains(&note));
            chunk.notes.extend((!is_known).then_some(note));
        }
        if let Some(held) = &mut self.held {
            let mark = |part| StateEntry {
                key: format!("part {:09}", held.len()),
                value: serde_json::json!(part).to_string(),
            };
            let (marks, also_sync) = (
                chunk.iter().map(mark).collect(),
                chunk.iter().flat_map(|part| part.files.clone()).collect(),
            );
            held.extend(chunk);
            if !last {
                return Ok(Prepared { chunk: None, state: marks, also_sync });
            }
            chunk = held.drain(..).reduce(Chunk::followed_by);
        }
        if last && chunk.is_none() && !self.has_written && !self.load.has_many_tables {
            chunk = self
                .without_records(spool)?
                .map(|chunk| Chunk { notes: [self.inspector.note()].into(), ..chunk });
        }
        let chunk = chunk.map(|chunk| Chunk { is_whole: self.held.is_some(), ..chunk });
        let streams = self.load.stream_if_empty && self.held.is_none() && !self.load.has_many_tables;
        let marks =
            streams.then(|| StateEntry { key: STREAMING.into(), value: String::new() }).into_iter().collect();
        Ok(Prepared { chunk, state: marks, ..Prepared::default() })
    }
}

impl Verifiable for SqlDestination {
    fn expect(&mut self, records: &Batch, volatile: &[&str]) -> Result<()> {
        if self.table.is_none() {
            self.admit(None)?;
        }
        let admitted = self.table.as_ref().and_then(Option::as_ref);
        self.target.lock().expect(&self.load, admitted, records, volatile)
    }

    fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>> {
        self.target.lock().compare(report)
    }
}
