//! One copy's work in its target, in order: set aside what would stand in the rows' way, drop what is stale, make the
//! tables, load them, and make the rest.

mod completion;
mod preparation;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;
use pipeline_api::{Batch, Claim, Result, RunError, Stop};
use pipeline_platform::crash_point;
use pipeline_table::{guards::SourceDatabase, load::Load};

use super::{
    CopyOptions,
    blueprint::Blueprint,
    loaders::Loaders,
    plan::{Standing, digests},
    rows::TableWriter,
    scheduler::{Jobs, run_side_by_side},
    steps::{Maker, Steps, definitions_of, failed},
    summary::Summary,
    tables::TargetTables,
};
use crate::sql::{
    connection::LazyConnection,
    core::{Database, Definitions, ForeignKey, ObjectKind, Purpose, SchemaObject, SqlResult},
    write::ledger::SchemaRecord,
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
    /// The indexes of the objects to make again in place.
    to_replace: Vec<usize>,
    /// The keys of the objects that the target had, and that no copy made.
    own_objects: HashSet<String>,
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

    /// Undoes any edits of the views and the routines of one phase.
    fn replace_all(
        &self,
        database: &mut dyn Database,
        definitions: &dyn Definitions,
        is_after_rows: bool,
    ) -> SqlResult<()> {
        let (steps, objects) = (self.steps(definitions), &self.context.blueprint.objects);
        for object in self
            .to_replace
            .iter()
            .map(|index| &objects[*index])
            .filter(|object| object.is_after_rows == is_after_rows)
        {
            if let Some(error) = steps.attempt(database, &object.replace)?.filter(|_| !object.is_optional) {
                let action = format!("give the {} the source's definition again", object.label);
                return Err(failed(action, "it was edited in the target; drop it there")(error));
            }
        }
        Ok(())
    }

    fn save_record(&self, database: &mut dyn Database, definitions: &dyn Definitions) -> SqlResult<()> {
        self.steps(definitions).run(database, |database| self.record.save(database, &self.context.claim))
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
            to_replace: Vec::new(),
            own_objects: HashSet::new(),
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
            work.replace_all(database, definitions, false)?;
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
        // A foreign key that is not checked takes no time, and MySQL's lock so many tables that two of them can deadlock.
        let is_quick = |object: &SchemaObject| {
            object.kind == ObjectKind::ForeignKey && !definitions.checks_new_foreign_keys()
        };
        self.make_keys(definitions, |object| is_key(object) && !is_quick(object))?;
        let work = &mut self.work;
        self.connection.once(Purpose::Write, |database| {
            work.make_all(database, definitions, |object| is_key(object) && is_quick(object))?;
            work.restore(database, definitions, false)?;
            work.check_references(database, definitions, tables, source)?;
            work.make_all(database, definitions, |object| object.is_after_rows && !is_key(object))?;
            work.replace_all(database, definitions, true)?;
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
