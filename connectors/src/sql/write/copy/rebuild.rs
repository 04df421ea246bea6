//! One copy's work in its target, in order: set aside what would stand in the rows' way, drop what is stale, make the
//! tables, load them, and make the rest.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::Ordering},
};

use parking_lot::Mutex;
use pipeline_api::{Batch, Claim, Result, RunError, Stop};
use pipeline_data::Type;
use pipeline_platform::crash_point;
use pipeline_table::{
    guards::SourceDatabase,
    load::{Load, NewFields},
    schema::{Filling, TableName, TableSchema, find_column},
};

use super::{
    CopyOptions,
    blueprint::Blueprint,
    loaders::Loaders,
    plan::{Planner, Standing, digests},
    references::ReferenceCheck,
    rows::TableWriter,
    scheduler::{Jobs, run_side_by_side},
    steps::{Maker, Steps, definitions_of, failed},
    summary::Summary,
    tables::TargetTables,
};
use crate::sql::{
    connection::LazyConnection,
    core::{
        Database, Definitions, ForeignKey, ObjectKind, Purpose, SchemaObject, SqlError, SqlResult, Suspension,
    },
    write::ledger::{Ledger, MadeObject, SchemaRecord},
};

/// What a failure undoes by itself.
#[derive(Clone, Copy, PartialEq)]
enum Atomicity {
    /// The whole copy is one transaction.
    Everything,
    /// The rows are replaced in one transaction, in a database where each change of the schema commits.
    Rows,
    /// Each loader has a transaction of its own.
    Loaders,
}

/// What stays the same throughout a copy.
pub(super) struct CopyContext {
    pub blueprint: Blueprint,
    pub load: Load,
    pub options: Arc<CopyOptions>,
    pub claim: Claim,
    pub source: SourceDatabase,
    pub stop: Stop,
}

/// `begin`, `write` for each batch, and then `finish`. If it is dropped before that has succeeded, it undoes what it can.
pub(super) struct Rebuild {
    pub connection: LazyConnection,
    /// It holds the lock that keeps other copies out.
    _lock: LazyConnection,
    loaders: Loaders,
    work: Work,
    is_finished: bool,
}

/// All of a rebuild but its connections.
struct Work {
    context: Arc<CopyContext>,
    atomicity: Atomicity,
    had_rows: bool,
    record: SchemaRecord,
    /// The index of the source in the record.
    source: usize,
    /// Each of these has an item for each table.
    standings: Vec<Standing>,
    writers: Vec<Arc<TableWriter>>,
    /// Each of these has an item for each object.
    digests: Vec<String>,
    to_make: Vec<bool>,
    failures: Mutex<HashMap<usize, String>>,
    /// The statements that give the objects which are made again their rights back.
    grants: Vec<String>,
    checked_keys: Vec<ForeignKey>,
    summary: Summary,
}

impl Work {
    fn steps<'a>(&self, definitions: &'a dyn Definitions) -> Steps<'a> {
        Steps { definitions, is_in_transaction: self.atomicity == Atomicity::Everything }
    }

    fn maker<'a>(&'a self, definitions: &'a dyn Definitions) -> Maker<'a> {
        let blueprint = &self.context.blueprint;
        let is_exact = blueprint.other_tables.is_empty() && !self.standings.contains(&Standing::Foreign);
        Maker {
            objects: &blueprint.objects,
            steps: self.steps(definitions),
            is_exact,
            failures: &self.failures,
        }
    }

    /// The indexes of the objects to make that pass the test.
    fn due(&self, test: impl Fn(&SchemaObject) -> bool) -> impl Iterator<Item = usize> {
        let objects = self.context.blueprint.objects.iter().zip(&self.to_make).enumerate();
        objects.filter(move |(_, (object, is_due))| **is_due && test(object)).map(|(index, _)| index)
    }

    fn make_all(
        &self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        test: impl Fn(&SchemaObject) -> bool,
    ) -> SqlResult<()> {
        let maker = self.maker(definitions);
        self.due(test).try_for_each(|index| {
            self.context.check_stop()?;
            maker.make(database, index)
        })
    }

    fn save_record(&self, database: &mut dyn Database, definitions: &dyn Definitions) -> SqlResult<()> {
        self.steps(definitions).run(database, |database| self.record.save(database, &self.context.claim))
    }

    fn note_standings(&mut self, tables: &TargetTables) {
        let blueprint = &self.context.blueprint;
        let made = self.record.made.values().filter(|made| made.kind == ObjectKind::Table);
        let made: HashSet<_> =
            made.filter_map(|made| made.table.as_ref().zip(made.target.as_ref())).collect();
        let keys: HashMap<&TableName, &str> = (blueprint.objects.iter().rev())
            .filter(|object| object.kind == ObjectKind::Table)
            .filter_map(|object| Some((object.table.as_ref()?, object.key.as_str())))
            .collect();
        for (copied, table) in blueprint.tables.iter().zip(&tables.all) {
            let name = &copied.source.name;
            let is_ours = made.contains(&(name, &copied.target.table))
                || keys.get(name).is_some_and(|key| self.record.made.contains_key(*key));
            self.standings.push(match &table.found {
                None => Standing::Missing,
                Some(found) if !is_ours => {
                    self.summary.foreign.push(found.table.name.to_string());
                    Standing::Foreign
                }
                Some(found) if found.is_like(&copied.source, blueprint.is_native) => Standing::Made,
                Some(_) => Standing::Altered,
            });
        }
    }

    /// Takes away the triggers, the foreign keys and the indexes of the tables that are there.
    fn suspend(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        tables: &TargetTables,
    ) -> SqlResult<()> {
        let names: Vec<TableName> =
            tables.all.iter().flat_map(|table| &table.found).map(|found| found.table.name.clone()).collect();
        let fresh = definitions.suspensions(database, &names)?;
        self.record.suspended.retain(|earlier| fresh.iter().all(|own| own.key != earlier.key));
        self.record.suspended.extend(fresh.iter().cloned());
        self.save_record(database, definitions)?;
        for Suspension { key, suspend, .. } in fresh.iter().rev() {
            let advice = "give the target's user the right to do so; or add --rows-only, under which it stays in force";
            self.steps(definitions)
                .execute(database, suspend)
                .map_err(failed(format!("set the {key} aside"), advice))?;
        }
        Ok(())
    }

    /// Drops the stale objects, and decides which to make.
    fn plan(&mut self, database: &mut dyn Database, definitions: &dyn Definitions) -> SqlResult<()> {
        let context = self.context.clone();
        let CopyContext { blueprint, .. } = &*context;
        let standings = blueprint
            .tables
            .iter()
            .map(|table| table.source.name.clone())
            .zip(self.standings.clone())
            .collect();
        let planner = Planner { blueprint, standings: &standings, record: &self.record, source: self.source };
        let mut inventory = definitions.inventory(database)?;
        let stale = planner.stale(&inventory, &self.digests);
        if !stale.is_empty() {
            let grants = definitions.grants(database)?;
            for key in &stale {
                let advice = "it differs from the source's. Drop whatever else in the target depends on it, or copy that too";
                self.steps(definitions)
                    .execute(database, &self.record.made[key].drop)
                    .map_err(failed(format!("drop the {key}"), advice))?;
            }
            inventory = definitions.inventory(database)?;
            self.grants =
                grants.into_iter().filter(|[key, _]| !inventory.contains(key)).map(|[_, sql]| sql).collect();
        }
        let (to_make, left_out) = planner.missing(&inventory)?;
        self.to_make = to_make;
        left_out.into_iter().for_each(|[what, reason]| self.summary.leave_out(what, &reason));
        let keys: HashSet<&String> = blueprint.objects.iter().map(|object| &object.key).collect();
        self.summary.removed = stale.into_iter().filter(|key| !keys.contains(key)).collect();

        let targets: HashMap<_, _> =
            blueprint.tables.iter().map(|table| (&table.source.name, &table.target.table)).collect();
        for index in self.due(|object| !object.key.is_empty()).collect::<Vec<_>>() {
            let SchemaObject { key, kind, drop, schema, table, .. } = blueprint.objects[index].clone();
            let target = table.as_ref().and_then(|table| Some((*targets.get(table)?).clone()));
            self.record.made.insert(
                key,
                MadeObject { kind, digest: String::new(), drop, source: self.source, schema, table, target },
            );
        }
        // An object that is not made in this run keeps its place before the others.
        let places: HashMap<&String, _> = blueprint
            .objects
            .iter()
            .enumerate()
            .map(|(index, object)| (&object.key, (object.is_after_rows, index)))
            .collect();
        self.record.made.sort_by_cached_key(|key, _| places.get(key).copied());
        self.save_record(database, definitions)
    }

    /// Gives a table that was there before a column for each of the source's that it lacks.
    fn add_columns(
        &self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        source: &TableSchema,
        table: &TableSchema,
    ) -> SqlResult<()> {
        for column in
            source.columns.iter().filter(|column| find_column(&table.columns, &column.name).is_none())
        {
            let dialect = database.dialect();
            let declared = Some(column.declaration.clone())
                .filter(|sql| self.context.blueprint.is_native && !sql.is_empty());
            let kind =
                declared.unwrap_or_else(|| dialect.column_sql(column.kind.unwrap_or(Type::String), false));
            let definition = format!("{} {kind}", dialect.quote(&column.name));
            tracing::info!(
                "stage `{}`: adding the column {definition} to {}",
                self.context.load.stage,
                table.name
            );
            let statement = dialect.add_column(&database.table_sql(&table.name), &definition);
            self.steps(definitions).execute(database, &[statement])?;
        }
        Ok(())
    }

    fn prepare_writers(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        location_of: impl Fn(&TableName) -> String,
    ) -> SqlResult<()> {
        let context = self.context.clone();
        let CopyContext { blueprint, load, options, claim, .. } = &*context;
        let mut ledgers = HashSet::new();
        for (copied, standing) in blueprint.tables.iter().zip(&self.standings) {
            let mut table = database.existing_table(&copied.target)?;
            if *standing == Standing::Foreign && load.new_fields == NewFields::Add {
                self.add_columns(database, definitions, &copied.source, &table)?;
                table = database.existing_table(&copied.target)?;
            }
            if ledgers.insert(table.name.schema.clone()) {
                self.steps(definitions)
                    .run(database, |database| Ledger::of(&table.name, claim).create(database))?;
            }
            let advice = match standing {
                Standing::Foreign => {
                    "change the target's table; or drop it, so that the copy makes it like the source's"
                }
                _ if blueprint.is_native => "correct the row in the source",
                _ => "give the column another type, as in --type 'table.column=text'",
            };
            let load = load.for_table(table.name.clone(), location_of(&table.name));
            let resolved = load.resolve(table, Vec::new(), None, Vec::new())?;
            let (zero_dates, zero_dates_replaced) = (options.zero_dates, 0.into());
            self.writers.push(Arc::new(TableWriter {
                load,
                resolved,
                zero_dates,
                zero_dates_replaced,
                advice,
            }));
        }
        Ok(())
    }

    /// Puts back what was suspended, but for what this copy makes anew from the source's definition.
    fn restore(
        &self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        is_undoing: bool,
    ) -> SqlResult<()> {
        let (inventory, steps) = (definitions.inventory(database)?, self.steps(definitions));
        let loaded: HashSet<&TableName> =
            self.context.blueprint.tables.iter().map(|table| &table.source.name).collect();
        let is_remade = |key: &String| {
            let table = self.record.made.get(key).and_then(|made| made.table.as_ref());
            !is_undoing && table.is_some_and(|table| loaded.contains(table))
        };
        for Suspension { key, restore, .. } in &self.record.suspended {
            if inventory.contains(key) || is_remade(key) {
                continue;
            }
            match steps.attempt(database, restore)? {
                Some(error) if !is_undoing && !matches!(error, SqlError::MissingTable(_)) => {
                    return Err(failed(
                        format!("put the target's {key} back"),
                        "drop it in the target, and copy again",
                    )(error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn check_references(
        &mut self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        tables: &TargetTables,
        source: &mut LazyConnection,
    ) -> SqlResult<()> {
        if definitions.checks_new_foreign_keys() {
            return Ok(());
        }
        let Self { context, standings, writers, checked_keys: checked, .. } = self;
        ReferenceCheck { blueprint: &context.blueprint, tables, standings, writers, source, checked }
            .run(database)
    }

    /// A masked key may lie beyond the position of the source's sequence.
    fn advance_sequences(&self, database: &mut dyn Database) -> SqlResult<()> {
        for table in self.writers.iter().map(|writer| &writer.resolved.table) {
            let is_whole = |kind| matches!(kind, Some(Type::Integer | Type::Long));
            for column in table
                .columns
                .iter()
                .filter(|column| column.filling == Filling::Sequence && is_whole(column.kind))
            {
                if !database.dialect().advance_sequence(database, &table.name, &column.name)? {
                    tracing::warn!(
                        "the sequence of `{}` in {} may be behind its rows, and the target's user may not move it",
                        column.name,
                        table.name
                    );
                }
            }
        }
        Ok(())
    }

    /// Saves the record as it is to stay, and completes the summary.
    fn conclude(&mut self, database: &mut dyn Database, definitions: &dyn Definitions) -> SqlResult<()> {
        let (context, failures) = (self.context.clone(), std::mem::take(self.failures.get_mut()));
        let blueprint = &context.blueprint;
        for index in self.due(|_| true).collect::<Vec<_>>() {
            let object = &blueprint.objects[index];
            match failures.get(&index) {
                Some(_) if object.kind == ObjectKind::Comment => {}
                Some(reason) => self.summary.leave_out(object.label.clone(), reason),
                None => {
                    if let Some(made) = self.record.made.get_mut(&object.key) {
                        made.digest.clone_from(&self.digests[index]);
                    }
                    let figure =
                        if object.kind == ObjectKind::Table { "tables made" } else { "other objects made" };
                    *self.summary.made.entry(figure).or_default() += u64::from(!object.key.is_empty());
                }
            }
        }
        let mut others: Vec<String> =
            blueprint.other_tables.iter().map(|table| format!("table {table}")).collect();
        others.sort();
        if !blueprint.whole_schemas.is_empty() {
            others
                .into_iter()
                .for_each(|table| self.summary.leave_out(table, "not among the tables to copy"));
        }
        blueprint.left_out.iter().for_each(|(what, reason)| self.summary.leave_out(what.clone(), reason));
        self.summary.zero_dates =
            self.writers.iter().map(|writer| writer.zero_dates_replaced.load(Ordering::Relaxed)).sum();
        let inventory = definitions.inventory(database)?;
        self.record.made.retain(|key, _| inventory.contains(key));
        self.record.suspended.clear();
        self.save_record(database, definitions)
    }

    /// Leaves a target that had no rows without any, and any target with what was suspended.
    fn undo(&mut self, database: &mut dyn Database, definitions: &dyn Definitions) -> SqlResult<()> {
        let (steps, context) = (self.steps(definitions), self.context.clone());
        if !self.had_rows {
            let mut made: Vec<&SchemaObject> =
                self.due(|_| true).map(|index| &context.blueprint.objects[index]).collect();
            made.sort_by_key(|object| object.is_after_rows);
            for object in made.iter().rev().filter(|object| !object.drop.is_empty()) {
                steps.attempt(database, &object.drop)?;
            }
            for writer in &self.writers {
                if let Some(table) = database.describe_table(&writer.resolved.table.name)? {
                    steps.run(database, |database| definitions.empty(database, &table))?;
                }
            }
        }
        self.restore(database, definitions, true)?;
        let inventory = definitions.inventory(database)?;
        self.record.suspended.retain(|suspension| !inventory.contains(&suspension.key));
        self.record.made.retain(|key, _| inventory.contains(key));
        self.save_record(database, definitions)
    }
}

impl CopyContext {
    fn check_stop(&self) -> Result<()> {
        if self.stop.is_requested() { Err(RunError::stopped()) } else { Ok(()) }
    }
}

fn atomicity(
    database: &mut dyn Database,
    definitions: &dyn Definitions,
    has_rows: bool,
) -> SqlResult<Atomicity> {
    let properties = database.properties();
    Ok(if properties.readers_block_writers {
        Atomicity::Everything
    } else if !has_rows {
        Atomicity::Loaders
    } else if !properties.transactional_ddl {
        Atomicity::Rows
    } else if definitions.fits_one_transaction(database)? {
        Atomicity::Everything
    } else {
        tracing::warn!(
            "the target has too many objects for one transaction, so a failure now would leave it incomplete; raise its max_locks_per_transaction"
        );
        Atomicity::Loaders
    })
}

/// Takes the lock that keeps other copies out of the database. It lasts as long as the connection that is returned.
pub(super) fn lock(connection: &LazyConnection) -> Result<LazyConnection> {
    let (mut lock, address) = (connection.clone(), connection.address.clone());
    if lock.with(Purpose::Inspect, |database| definitions_of(&*address)?.lock(database))? {
        return Ok(lock);
    }
    Err(RunError::new(format!("another copy is writing to {}", address.identity()))
        .advise("wait until it has ended"))
}

impl Rebuild {
    /// Makes the tables ready for their rows.
    pub(super) fn begin(
        context: Arc<CopyContext>,
        mut connection: LazyConnection,
        lock: LazyConnection,
        tables: &TargetTables,
    ) -> Result<Self> {
        let (address, names) = (connection.address.clone(), connection.clone());
        let (definitions, had_rows) = (definitions_of(&*address)?, tables.has_rows());
        let (atomicity, mut record) = connection.with(Purpose::Write, |database| {
            let default_schema = definitions.default_schema(database)?;
            Ok((
                atomicity(database, definitions, had_rows)?,
                SchemaRecord::read(database, &context.claim, default_schema)?,
            ))
        })?;
        let source = record
            .sources
            .iter()
            .position(|known| known.is_same(&context.source))
            .unwrap_or(record.sources.len());
        record.sources.extend((source == record.sources.len()).then(|| context.source.clone()));
        let loaders = Loaders::new(connection.clone(), context.options.jobs);
        let work = Work {
            digests: digests(&context.blueprint.objects),
            context,
            atomicity,
            had_rows,
            record,
            source,
            standings: Vec::new(),
            writers: Vec::new(),
            to_make: Vec::new(),
            failures: Mutex::default(),
            grants: Vec::new(),
            checked_keys: Vec::new(),
            summary: Summary::default(),
        };
        let mut this = Self { connection, _lock: lock, loaders, work, is_finished: false };
        let work = &mut this.work;
        work.note_standings(tables);
        this.connection.once(Purpose::Write, |database| {
            if atomicity == Atomicity::Everything {
                definitions.begin_copy(database)?;
            }
            work.suspend(database, definitions, tables)?;
            crash_point("suspended");
            work.plan(database, definitions)?;
            work.make_all(database, definitions, |object| !object.is_after_rows)?;
            work.prepare_writers(database, definitions, |table| names.location_of(table))?;
            crash_point("tables_made");
            if atomicity == Atomicity::Rows {
                definitions.begin_copy(database)?;
            }
            let steps = Steps { definitions, is_in_transaction: atomicity != Atomicity::Loaders };
            let was_filled =
                tables.all.iter().map(|table| table.found.as_ref().is_some_and(|found| found.is_filled));
            for (writer, _) in work.writers.iter().zip(was_filled).filter(|(_, was_filled)| *was_filled) {
                let table = &writer.resolved.table;
                let explain =
                    failed(format!("empty {}", table.name), "give the target's user the right to do so");
                steps.run(database, |database| definitions.empty(database, table)).map_err(explain)?;
            }
            Ok(())
        })?;
        Ok(this)
    }

    pub(super) fn write(&mut self, table: usize, records: Batch) -> Result<()> {
        self.work.context.check_stop()?;
        let writer = &self.work.writers[table];
        if self.work.atomicity == Atomicity::Loaders {
            return self.loaders.write(table, writer.clone(), records);
        }
        self.connection.once(Purpose::Write, |database| writer.write(database, records))
    }

    /// Makes the indexes and the foreign keys, side by side where the copy is not one transaction.
    fn make_keys(
        &mut self,
        definitions: &dyn Definitions,
        is_key: impl Fn(&SchemaObject) -> bool,
    ) -> Result<()> {
        let work = &self.work;
        if work.atomicity == Atomicity::Everything {
            return self
                .connection
                .once(Purpose::Write, |database| work.make_all(database, definitions, is_key));
        }
        let objects = &work.context.blueprint.objects;
        let locks = |index: usize| {
            objects[index]
                .needs
                .iter()
                .chain([&index])
                .filter_map(|own| objects[*own].table.as_ref())
                .collect()
        };
        let jobs: Jobs<'_> = work.due(is_key).map(|index| (index, locks(index))).collect();
        let maker = work.maker(definitions);
        run_side_by_side(jobs, &self.connection, work.context.options.jobs, |connection, index| {
            work.context.check_stop()?;
            connection.once(Purpose::Write, |database| maker.make(database, index))
        })
    }

    /// Commits the rows as the run's commit `sequence`, and makes all that comes after them.
    pub(super) fn finish(
        &mut self,
        tables: &TargetTables,
        sequence: u64,
        source: &mut LazyConnection,
    ) -> Result<&Summary> {
        let (address, context) = (self.connection.address.clone(), self.work.context.clone());
        let (definitions, atomicity) = (definitions_of(&*address)?, self.work.atomicity);
        self.loaders.wait()?;
        let work = &mut self.work;
        self.connection.once(Purpose::Write, |database| {
            // The ledger comes first, so that the next copy knows any rows that a crash leaves.
            Steps { definitions, is_in_transaction: atomicity != Atomicity::Loaders }.run(
                database,
                |database| {
                    let mut writers = work.writers.iter().enumerate();
                    writers.try_for_each(|(index, writer)| {
                        tables.claim(
                            database,
                            index,
                            &writer.resolved.table,
                            (&context.load.stage, sequence),
                            &context.claim,
                        )
                    })
                },
            )?;
            crash_point("written");
            if atomicity == Atomicity::Rows {
                work.check_references(database, definitions, tables, source)?;
                database.commit()?;
            }
            Ok(())
        })?;
        self.loaders.commit()?;
        crash_point("rows_committed");
        let is_key = |object: &SchemaObject| {
            let is_index = object.kind == ObjectKind::Index
                || (object.kind == ObjectKind::Other && object.key.is_empty());
            object.is_after_rows
                && object.table.is_some()
                && (is_index || object.kind == ObjectKind::ForeignKey)
        };
        self.make_keys(definitions, is_key)?;
        let work = &mut self.work;
        self.connection.once(Purpose::Write, |database| {
            work.restore(database, definitions, false)?;
            work.check_references(database, definitions, tables, source)?;
            work.make_all(database, definitions, |object| object.is_after_rows && !is_key(object))?;
            work.advance_sequences(database)?;
            for grant in &work.grants {
                // The object may have gone for good.
                work.steps(definitions).attempt(database, std::slice::from_ref(grant))?;
            }
            work.conclude(database, definitions)?;
            if atomicity == Atomicity::Everything { database.commit() } else { Ok(()) }
        })?;
        self.is_finished = true;
        Ok(&self.work.summary)
    }
}

impl Drop for Rebuild {
    fn drop(&mut self) {
        self.loaders.roll_back();
        if self.is_finished || self.work.atomicity == Atomicity::Everything {
            return;
        }
        // A new connection takes the place of one that may be in a transaction.
        self.connection = self.connection.clone();
        let address = self.connection.address.clone();
        let undone = self
            .connection
            .once(Purpose::Write, |database| self.work.undo(database, definitions_of(&*address)?));
        if let Err(error) = undone {
            tracing::warn!(
                "the target is incomplete until a copy succeeds, since this one could not be undone: {}",
                error.message
            );
        }
    }
}
