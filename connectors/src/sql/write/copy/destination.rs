//! The stage, and its target.
//!
//! Where the target has no rows to lose, its own open transactions are the spool: the tables are made at the first batch,
//! and loaded as the records come. Otherwise the records wait in a file, and nothing changes until all have been read.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::{
    Batch, Builder, Chunk, ChunkReader, ChunkWriter, Claim, Clearance, Comparison, Delivery, Destination,
    DestinationProperties, Difference, Distribution, Guarantee, OpenContext, Outcome, Prepared, Result,
    RunError, Spool, Stop, Suspects, Target, Verifiable,
};
use pipeline_masking::LeakSearch;
use pipeline_table::{load::Load, schema::TableName};

use super::{
    CopyOptions,
    blueprint::{Blueprint, Naming, with_ends},
    rebuild::{CopyContext, Rebuild, lock},
    rows::untyped_like,
    tables::TargetTables,
};
use crate::sql::{
    connection::LazyConnection,
    core::{Need, Purpose},
    write::{guards::CopyOf, verify::Expectations},
};

pub(super) struct CopyDestination {
    properties: DestinationProperties,
    target: Arc<Mutex<CopyTarget>>,
}

struct CopyTarget {
    load: Load,
    copy_of: CopyOf,
    options: Arc<CopyOptions>,
    connection: LazyConnection,
    claim: Claim,
    stop: Stop,
    leaks: Arc<LeakSearch>,
    naming: Option<Naming>,
    /// Set by `open` in a real run, and taken by the delivery.
    run: Option<CopyRun>,
    expected: Expectations,
}

struct CopyRun {
    context: Arc<CopyContext>,
    tables: TargetTables,
    /// The lock, until the rebuild takes it.
    lock: Option<LazyConnection>,
    rebuild: Option<Rebuild>,
    spooled: Option<ChunkWriter>,
    rows: u64,
}

fn source_of(records: &Batch) -> Result<TableName> {
    let table = records
        .source
        .attribute("table")
        .ok_or_else(|| RunError::new("the records do not all come from one table"))?;
    Ok(TableName { schema: records.source.attribute("schema").map(str::to_owned), table: table.into() })
}

fn read_blueprint(
    copy_of: &CopyOf,
    target: &mut LazyConnection,
    naming: &Naming,
    options: &CopyOptions,
) -> Result<Blueprint> {
    let selection = copy_of.selection()?;
    with_ends(&mut copy_of.connection()?, target, |ends| Blueprint::read(ends, selection, naming, options))
}

impl CopyRun {
    fn index_of(&self, records: &Batch) -> Result<usize> {
        let name = source_of(records)?;
        self.tables.index_of(&name).ok_or_else(|| {
            RunError::new(format!("the table {name} was not among the source's when its schema was read"))
                .advise("copy again")
        })
    }

    fn rebuild(&mut self, connection: &LazyConnection) -> Result<&mut Rebuild> {
        if let Some(lock) = self.lock.take() {
            self.rebuild =
                Some(Rebuild::begin(self.context.clone(), connection.clone(), lock, &self.tables)?);
        }
        self.rebuild.as_mut().ok_or_else(|| RunError::internal("the copy has failed"))
    }
}

impl CopyTarget {
    fn naming(&mut self) -> Result<&Naming> {
        let naming = match self.naming.take() {
            Some(naming) => naming,
            None => {
                let mut source = self.copy_of.connection()?;
                let tables = self.copy_of.tables(&mut source)?;
                let has_schemas =
                    [&source, &self.connection].iter().all(|end| end.address.properties().has_schemas);
                with_ends(&mut source, &mut self.connection, |mut ends| {
                    ends.naming(&tables, has_schemas, &self.options)
                })?
            }
        };
        Ok(self.naming.insert(naming))
    }

    /// Reads the source's schema, and refuses a target that the copy must not change. It changes nothing itself.
    fn survey(&mut self) -> Result<CopyRun> {
        self.naming()?;
        let Self { load, copy_of, options, connection, claim, stop, naming: Some(naming), .. } = self else {
            return Err(RunError::internal("the tables have no names"));
        };
        let lock = lock(connection)?;
        copy_of.check(load, connection, claim, &|table| Some(naming.target_of(table)))?;
        let blueprint = read_blueprint(copy_of, connection, naming, options)?;
        let sources = blueprint.tables.iter().map(|table| copy_of.source(table.source.name.clone(), load));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let tables = connection.with(Purpose::Inspect, |database| {
            TargetTables::survey(database, &blueprint, &sources, load, claim)
        })?;
        let context = CopyContext {
            blueprint,
            load: load.clone(),
            options: options.clone(),
            claim: claim.clone(),
            source: copy_of.database()?,
            stop: stop.clone(),
        };
        Ok(CopyRun {
            context: Arc::new(context),
            tables,
            lock: Some(lock),
            rebuild: None,
            spooled: None,
            rows: 0,
        })
    }

    /// Tells the search for leaks what else is written, and which fields are not.
    fn announce(&self, blueprint: &Blueprint) {
        for object in blueprint.objects.iter().filter(|object| object.left_out.is_none()) {
            if object.table.as_ref().is_none_or(|table| !blueprint.other_tables.contains(table)) {
                object.create.iter().for_each(|sql| self.leaks.add_definition(&object.label, sql));
            }
        }
        for table in &blueprint.tables {
            table
                .computed
                .iter()
                .for_each(|(column, _)| self.leaks.pass_over(&table.source.name.in_policy()[0], column));
        }
    }
}

impl CopyDestination {
    pub(super) fn new(
        load: Load,
        copy_of: CopyOf,
        options: CopyOptions,
        connection: LazyConnection,
        builder: &mut Builder<'_>,
    ) -> Self {
        let takes_tagged = builder.environment().is_production() && !connection.is_non_production;
        let guarantee =
            Guarantee::ExactlyOnce("every table's rows are replaced, and an interrupted copy starts again");
        let properties = DestinationProperties {
            clearance: if takes_tagged { Clearance::InProduction } else { Clearance::Never },
            write_mode: load.strategy.write_mode(),
            distribution: Distribution::Never("it makes a whole database, in one process"),
            is_one_commit: true,
            ..DestinationProperties::new(load.location.clone(), guarantee, load.safe_repeats())
        };
        let stop = builder.network().stop;
        let target = CopyTarget {
            load,
            copy_of,
            options: Arc::new(options),
            connection: connection.limited(&stop, None),
            claim: Claim::default(),
            stop,
            leaks: builder.shared("", LeakSearch::default),
            naming: None,
            run: None,
            expected: Expectations::default(),
        };
        Self { properties, target: Arc::new(Mutex::new(target)) }
    }
}

impl Destination for CopyDestination {
    fn properties(&self) -> DestinationProperties {
        self.properties.clone()
    }

    fn target(&self) -> Option<Arc<Mutex<dyn Target>>> {
        Some(self.target.clone())
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        let target = &mut *self.target.lock();
        target.copy_of.open(context.run);
        if !context.run.is_dry_run {
            let run = target.survey()?;
            target.announce(&run.context.blueprint);
            target.run = Some(run);
        }
        Ok(())
    }

    fn unmet_prerequisites(&mut self) -> Result<Vec<pipeline_api::Prerequisite>> {
        let target = &mut *self.target.lock();
        // A source that cannot be read is the origin's to report.
        let blueprint = target.naming().map(drop).ok().and_then(|()| {
            read_blueprint(&target.copy_of, &mut target.connection, target.naming.as_ref()?, &target.options)
                .ok()
        });
        let objects = blueprint.iter().flat_map(|blueprint| &blueprint.objects);
        let mut kinds = Vec::new();
        for object in objects.filter(|object| object.left_out.is_none()) {
            if !kinds.contains(&object.kind) {
                kinds.push(object.kind);
            }
        }
        target
            .connection
            .unmet(|list| list.need(Need::Rebuild(&kinds), "a copy makes the schema, and fills it"))
    }

    fn probe(&mut self) -> Result<()> {
        self.target.lock().survey().map(drop)
    }

    fn write(&mut self, records: &Batch, spool: &dyn Spool) -> Result<usize> {
        let CopyTarget { run, connection, copy_of, .. } = &mut *self.target.lock();
        let run = run.as_mut().ok_or_else(|| RunError::internal("the copy was not opened"))?;
        let (index, context) = (run.index_of(records)?, run.context.clone());
        let table = &context.blueprint.tables[index];
        if run.tables.observe(index, table, records)? {
            let load = context.load.for_table(table.target.clone(), connection.location_of(&table.target));
            let open = run.rebuild.as_mut().map_or(&mut *connection, |rebuild| &mut rebuild.connection);
            open.once(Purpose::Inspect, |database| {
                run.tables.judge(database, index, &load, copy_of, &context.claim)
            })?;
        }
        run.rows += records.len() as u64;
        if records.is_empty() {
            return Ok(0);
        } else if run.tables.has_rows() {
            run.spooled.get_or_insert_with(|| ChunkWriter::new(spool.chunk_path(None))).write(records)?;
        } else {
            run.rebuild(connection)?.write(index, records.clone())?;
        }
        Ok(records.byte_size())
    }

    fn prepare(&mut self, last: bool, _spool: &dyn Spool) -> Result<Prepared> {
        let CopyTarget { run: Some(run), load, .. } = &mut *self.target.lock() else {
            return Ok(Prepared::default());
        };
        if !last {
            return Err(RunError::stopped());
        }
        let spooled =
            run.spooled.take().map(|writer| writer.finish(&load.stage)).transpose()?.unwrap_or_default();
        let chunk = Chunk { stage: load.stage.clone(), rows: run.rows, is_whole: true, ..spooled };
        Ok(Prepared { chunk: Some(chunk), ..Prepared::default() })
    }

    fn as_verifiable(&mut self) -> Option<&mut dyn Verifiable> {
        Some(self)
    }
}

impl Target for CopyTarget {
    fn claim(&mut self, claim: &Claim) -> Result<()> {
        self.claim = claim.clone();
        Ok(())
    }

    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        let mut run =
            self.run.take().ok_or_else(|| RunError::internal("a copy is delivered by another process"))?;
        run.rebuild(&self.connection)?;
        let mut rebuild = run.rebuild.take().ok_or_else(|| RunError::internal("the copy has failed"))?;
        let spooled = delivery.chunks.iter().filter(|pending| !pending.chunk.files.is_empty());
        for records in spooled.flat_map(|pending| ChunkReader::open(pending.chunk)) {
            let records = records?;
            rebuild.write(run.index_of(&records)?, records)?;
        }
        let last =
            run.context.blueprint.tables.last().map(|table| self.connection.location_of(&table.target));
        let mut outcome = Outcome {
            stage: self.load.stage.clone(),
            location: last.unwrap_or_default(),
            ..Outcome::default()
        };
        outcome.note("inserted", run.rows);
        rebuild.finish(&run.tables, delivery.sequence, &mut self.copy_of.connection()?)?.report(&mut outcome);
        Ok(vec![outcome])
    }
}

impl Verifiable for CopyDestination {
    fn suspect(&mut self, suspects: Arc<Suspects>) {
        self.target.lock().expected.suspects = Some(suspects);
    }

    fn expect(&mut self, records: &Batch, volatile: &[&str]) -> Result<()> {
        let target = &mut *self.target.lock();
        let name = target.naming()?.target_of(&source_of(records)?);
        let load = Arc::new(target.load.for_table(name.clone(), target.connection.location_of(&name)));
        let table = match target.expected.table(&name) {
            Some(table) => Some(table.clone()),
            None => target.connection.with(Purpose::Inspect, |database| {
                let (table, family) = (database.describe_table(&name)?, database.dialect().family());
                Ok(table.map(|table| untyped_like(&table, records, family).unwrap_or(table)))
            })?,
        };
        let Some(table) = table else {
            return Err(RunError::new(format!("the target has no table {name}"))
                .advise("copy it, or leave it out with --exclude"));
        };
        let mut records = records.clone();
        target.options.zero_dates.replace(&mut records, &table);
        let resolved = load.resolve(table, Vec::new(), None, Vec::new())?;
        target.expected.add(&mut target.connection, &load, Some(&resolved), &records, volatile)
    }

    fn compare(&mut self, report: &mut dyn FnMut(Difference<'_>)) -> Result<Vec<Comparison>> {
        let target = &mut *self.target.lock();
        target.expected.compare(&mut target.connection, report)
    }
}
