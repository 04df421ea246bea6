//! One delivery's transaction: tables, ledgers and rows, for all the destinations on a connection.

use std::{cell::Cell, sync::Arc};

use pipeline_api::{Chunk, Claim, Delivery, Outcome, PendingChunk, Refusal, Result, RunError};
use pipeline_platform::crash_point;
use pipeline_table::schema::{TableName, TableSchema};

use super::{
    admit::{Admitted, has_rows},
    create,
    dependents::Reach,
    hashes,
    ledger::{Ledger, lost_race},
    load::{Load, NewFields, Strategy},
    manifest::Manifest,
    overwrite::{ExistingTable, OldRows},
    postponed::Postponed,
    provenance::Provenance,
    slices::numbered,
    statements::Statements,
    summary::ChunkSummary,
    windows::Setbacks,
    writer::{WritePlan, Writer},
};
use crate::sql::{
    database::{Database, SqlError, SqlResult},
    foreign_key::ForeignKeys,
    link::Link,
};

/// One table's share of a destination's chunk.
struct Job<'a> {
    load: Arc<Load>,
    chunk: Chunk,
    summary: ChunkSummary,
    /// The whole that it is part of, and where in that it begins.
    parcel: PendingChunk<'a>,
    first_row: u64,
}

/// A delivery's jobs, and the order of their rows: so many of this job's, then so many of that one's.
#[derive(Default)]
pub(super) struct Work<'a> {
    jobs: Vec<Job<'a>>,
    turns: Vec<(usize, u64)>,
    /// The tables on the connection that the run loads, whether or not this delivery has rows for them.
    loaded: Vec<TableName>,
}

impl<'a> Work<'a> {
    /// `loads` are those of all the destinations on the connection.
    pub(super) fn new(loads: &[Arc<Load>]) -> Self {
        let named = loads.iter().filter(|load| !load.has_many_tables);
        Self { loaded: named.map(|load| load.table.clone()).collect(), ..Self::default() }
    }

    pub(super) fn add(&mut self, load: &Arc<Load>, parcel: PendingChunk<'a>, link: &Link) -> Result<()> {
        let (first_job, mut first_row) = (self.jobs.len(), 0);
        let (parts, turns) = match Manifest::of(parcel.chunk)? {
            Some(manifest) => {
                let parts = manifest
                    .split(parcel.chunk)
                    .map(|(table, chunk)| (Arc::new(load.for_table(table, link)), chunk));
                let parts = parts.collect();
                self.loaded.extend(manifest.idle);
                (parts, manifest.turns)
            }
            None if load.has_many_tables => {
                let error = RunError::new(
                    "an interrupted run has records waiting for one table, and `table` now names many",
                );
                return Err(error.advise("undo the change, or give that run up with --restart"));
            }
            None => (vec![(load.clone(), parcel.chunk.clone())], vec![(0, parcel.chunk.rows)]),
        };
        for (load, chunk) in parts {
            let summary = ChunkSummary::of(&chunk)?;
            self.loaded.push(load.table.clone());
            first_row += self.jobs.push_mut(Job { load, chunk, summary, parcel, first_row }).chunk.rows;
        }
        self.turns.extend(turns.into_iter().map(|(job, rows)| (first_job + job, rows)));
        Ok(())
    }
}

/// All of a delivery but its `COMMIT`. Sets `in_doubt` before any write that a rollback would not undo.
pub(super) fn transact(
    database: &mut dyn Database,
    work: &Work<'_>,
    claim: &Claim,
    delivery: &Delivery<'_>,
    in_doubt: &mut bool,
) -> SqlResult<Vec<Outcome>> {
    let mut setbacks = vec![Setbacks::default(); work.jobs.len()];
    loop {
        match attempt(database, work, claim, delivery, in_doubt, &mut setbacks) {
            Err(SqlError::Restart) => tracing::debug!("starting the transaction again"),
            settled => return settled,
        }
    }
}

fn attempt(
    database: &mut dyn Database,
    work: &Work<'_>,
    claim: &Claim,
    delivery: &Delivery<'_>,
    in_doubt: &mut bool,
    setbacks: &mut [Setbacks],
) -> SqlResult<Vec<Outcome>> {
    let blame = |load: &Load| {
        let stage = load.stage.clone();
        move |error| if let SqlError::Run(error) = error { error.in_stage(&stage).into() } else { error }
    };
    let early = database.limits().transactional_ddl;
    if early {
        database.begin()?;
    }
    let (mut tables, mut are_new) = (Vec::new(), Vec::new());
    for Job { load, chunk, .. } in &work.jobs {
        let is_new = create_if_missing(database, load, chunk).map_err(blame(load))?;
        tables.push(set_up(database, load, chunk, claim, is_new).map_err(blame(load))?);
        are_new.push(is_new);
    }
    crash_point("tables_made");
    if !early {
        database.begin()?;
    }
    let ledgers = || {
        let kept = work.jobs.iter().zip(&tables).filter(|(job, _)| job.load.ledger);
        kept.filter_map(|(job, admitted)| {
            Some((&job.load, Ledger::of(&admitted.as_ref()?.table.name, claim)))
        })
    };
    // Before any read, which in MySQL fixes what the transaction sees.
    let mut readers = ledgers().filter(|(load, _)| load.strategy != Strategy::Insert || claim.overwrite);
    readers.try_for_each(|(_, ledger)| ledger.lock_table(database))?;
    for (load, ledger) in ledgers() {
        if let Some(outcomes) = ledger.advance(database, &load.stage, delivery.sequence)? {
            return Ok(outcomes);
        }
    }
    let refused = Cell::new(0);
    let tolerate = |chunk: &Chunk, refusals: &[Refusal]| {
        (delivery.tolerate)(chunk, refusals, refused.replace(refused.get() + 1) + 1)
    };
    let (mut old_rows, mut updates, mut reach) =
        (Vec::new(), Vec::<ProvenanceUpdate<'_>>::new(), Reach::new(work.loaded.clone()));
    for ((job, admitted), is_new) in work.jobs.iter().zip(&tables).zip(are_new) {
        let judged = admitted.as_ref().map(|admitted| judge(database, job, admitted, claim, is_new));
        let (fate, update) = judged.transpose().map_err(blame(&job.load))?.unwrap_or((OldRows::Stay, None));
        old_rows.push(fate);
        // Two destinations may write one table.
        match update {
            Some(later)
                if let Some(first) =
                    updates.iter_mut().find(|first| first.table.name == later.table.name) =>
            {
                first.provenance.add(later.provenance)
            }
            other => updates.extend(other),
        }
        let emptied = admitted.iter().filter(|_| fate != OldRows::Stay);
        reach.emptied.extend(emptied.map(|admitted| admitted.table.name.clone()));
    }
    let postponed = postpone(database, work, &tables, &old_rows)?;
    let mut writers: Vec<Option<(Writer<'_>, _, u64)>> = Vec::new();
    for (index, ((job, admitted), setbacks)) in work.jobs.iter().zip(&tables).zip(setbacks).enumerate() {
        let plan = WritePlan {
            summary: &job.summary,
            old_rows: old_rows[index],
            postponed: &postponed[index],
            reach: &reach,
        };
        *in_doubt |= admitted.as_ref().is_some_and(|admitted| !admitted.table.transactional);
        let parcel = PendingChunk { chunk: &job.chunk, ..job.parcel };
        let writer = admitted.as_ref().map(|admitted| {
            Writer::new(&job.load, admitted, parcel, delivery.spool, &tolerate, setbacks, plan)
        });
        writers.push(writer.map(|writer| (writer, numbered(&job.chunk), job.chunk.rows)));
    }
    // A table may refer to those before it.
    for (writer, ..) in writers.iter_mut().flatten().rev() {
        writer.clear(&mut Statements::of(database, writer.load)).map_err(blame(writer.load))?;
    }
    let mut finished = vec![None; writers.len()];
    for &(job, rows) in &work.turns {
        let Some((mut writer, mut batches, left)) = writers[job].take() else { continue };
        let (load, sql) = (writer.load, &mut Statements::of(database, writer.load));
        writer.write(sql, &mut batches, rows).map_err(blame(load))?;
        match left - rows {
            0 => finished[job] = Some(writer.finish(sql).map_err(blame(load))?),
            left => writers[job] = Some((writer, batches, left)),
        }
    }
    for (((job, admitted), outcome), postponed) in
        work.jobs.iter().zip(&tables).zip(&finished).zip(&postponed)
    {
        if let Some((admitted, outcome)) = admitted.as_ref().zip(outcome.as_ref()) {
            let sql = &mut Statements::of(database, &job.load);
            postponed.fill_in(sql, &job.load, admitted, &job.chunk, outcome).map_err(blame(&job.load))?;
        }
    }
    updates.into_iter().try_for_each(|update| update.save(database, claim))?;
    if work.jobs.iter().any(|job| job.load.copy_of.is_some() && !job.load.replaces()) {
        reach.reached.take().iter().try_for_each(|table| note_if_emptied(database, table, claim))?;
    }
    let mut outcomes: Vec<Outcome> = Vec::new();
    for (job, outcome) in work.jobs.iter().zip(finished).filter_map(|(job, outcome)| Some((job, outcome?))) {
        if outcomes.last().is_none_or(|whole| whole.stage != outcome.stage) {
            outcomes.push(Outcome {
                stage: outcome.stage.clone(),
                location: outcome.location.clone(),
                ..Outcome::default()
            });
        }
        if let Some(whole) = outcomes.last_mut() {
            whole.append(outcome, job.first_row);
        }
    }
    ledgers().try_for_each(|(load, ledger)| ledger.record(database, &load.stage, &outcomes))?;
    Ok(outcomes)
}

/// What a table is to remember once its chunk has been written.
struct ProvenanceUpdate<'a> {
    load: &'a Load,
    table: &'a TableSchema,
    stored: Option<Provenance>,
    provenance: Provenance,
}

impl ProvenanceUpdate<'_> {
    fn save(mut self, database: &mut dyn Database, claim: &Claim) -> SqlResult<()> {
        if self.load.copy_of.is_some() && !self.load.replaces() {
            self.provenance.is_filled = has_rows(database, self.table)?;
        }
        if self.stored.as_ref() == Some(&self.provenance) {
            return Ok(());
        }
        Ledger::of(&self.table.name, claim).save_provenance(database, &self.provenance)
    }
}

/// For a table that a cascade may have emptied, which its next copy must not take for someone else's doing.
fn note_if_emptied(database: &mut dyn Database, table: &TableName, claim: &Claim) -> SqlResult<()> {
    if database.has_rows(&database.table_sql(table))? {
        return Ok(());
    }
    let ledger = Ledger::of(table, claim);
    let filled = ledger.read(database)?.1.filter(|provenance| provenance.is_filled);
    filled.map_or(Ok(()), |provenance| {
        ledger.save_provenance(database, &Provenance { is_filled: false, ..provenance })
    })
}

/// Refuses a chunk that conflicts with the table's provenance.
fn judge<'a>(
    database: &mut dyn Database,
    job: &'a Job<'_>,
    admitted: &'a Admitted,
    claim: &Claim,
    is_new: bool,
) -> SqlResult<(OldRows, Option<ProvenanceUpdate<'a>>)> {
    let (Job { load, chunk, summary, .. }, Admitted { table, entries, .. }) = (job, admitted);
    let is_emptied = (load.strategy == Strategy::Replace && chunk.is_whole)
        || (summary.truncates && !load.keeps_deleted_rows());
    if !load.ledger {
        return Ok((if is_emptied { OldRows::Go } else { OldRows::Stay }, None));
    }
    let stored = Ledger::of(&table.name, claim).provenance(database)?;
    let existing = ExistingTable { table, entries, provenance: stored.as_ref().filter(|_| !is_new) };
    let old_rows =
        existing.judge(database, load, claim, &summary.provenance, [is_emptied, chunk.is_whole])?;
    let (mut provenance, incoming) =
        (existing.provenance.cloned().unwrap_or_default(), existing.in_own_names(&summary.provenance));
    if old_rows != OldRows::Stay {
        // An input with no fields says nothing of masks, so the table goes on remembering its own.
        let masks = if incoming.masks.is_empty() { provenance.masks } else { Default::default() };
        provenance = Provenance { masks, ..Provenance::default() };
        if !claim.is_shard()
            && entries.iter().any(|entry| !claim.has_same_state(&entry.state_id) && entry.sequence > 0)
        {
            Ledger::of(&table.name, claim).forget_other_progress(database)?;
        }
    }
    if incoming.source.is_some() {
        provenance.table_id.clone_from(&table.id);
    }
    provenance.add(incoming);
    // A chunk with no notes says nothing of where its rows came from.
    Ok((old_rows, (!chunk.notes.is_empty()).then(|| ProvenanceUpdate { load, table, stored, provenance })))
}

/// For each job, the references that must wait. Those of the old rows are emptied.
fn postpone(
    database: &mut dyn Database,
    work: &Work<'_>,
    tables: &[Option<Admitted>],
    old_rows: &[OldRows],
) -> SqlResult<Vec<Postponed>> {
    let is_replaced = |index: usize| {
        let Job { load, chunk, .. } = &work.jobs[index];
        let is_cleared = load.strategy == Strategy::Replace || old_rows[index] == OldRows::AreOverwritten;
        load.has_many_tables && chunk.is_whole && is_cleared
    };
    let replaced: Vec<Option<&TableSchema>> = (tables.iter().enumerate())
        .map(|(index, admitted)| Some(&admitted.as_ref().filter(|_| is_replaced(index))?.table))
        .collect();
    let names_from =
        |first: usize| replaced[first..].iter().flatten().map(|table| &table.name).collect::<Vec<_>>();
    let keys = ForeignKeys::around(database, names_from(0))?;
    let untied = |(index, job): (usize, &Job<'_>)| {
        let Some(table) = replaced[index] else { return Ok(Postponed::default()) };
        let postponed = Postponed::find(table, &names_from(index), &keys);
        postponed.untie(&mut Statements::of(database, &job.load), table).map(|()| postponed)
    };
    work.jobs.iter().enumerate().map(untied).collect()
}

/// Returns whether it made the table.
fn create_if_missing(database: &mut dyn Database, load: &Load, chunk: &Chunk) -> SqlResult<bool> {
    let is_needed =
        load.create && database.limits().can_create && database.describe_table(&load.table)?.is_none();
    if is_needed {
        create::create_table(database, load, chunk).map_err(lost_race)?;
    }
    Ok(is_needed)
}

/// Makes the columns and our own tables that are needed. `None` for a chunk that only asks for the table.
fn set_up(
    database: &mut dyn Database,
    load: &Load,
    chunk: &Chunk,
    claim: &Claim,
    is_new: bool,
) -> SqlResult<Option<Admitted>> {
    if load.replaces() && !chunk.is_whole && !load.stream_if_empty {
        return Err(RunError::new(
            "an interrupted run has part of its input waiting, which cannot stand for the whole table",
        )
        .advise("change the strategy back to let it finish, or give it up with --restart")
        .into());
    }
    // A table that a copy makes is the copy's own from the start, even if it stays empty.
    let claims_table = claim.overwrite || (is_new && load.copy_of.is_some());
    if chunk.rows == 0 && !load.replaces() && !claims_table {
        return Ok(None);
    }
    let mut admitted = load.admit(database, claim)?;
    if let Some(found) = &admitted
        && load.new_fields == NewFields::Add
        && create::add_columns(database, load, found, chunk)?
    {
        admitted = load.admit(database, claim)?;
    }
    match &mut admitted {
        Some(Admitted { table, hashes, .. }) if load.ledger => {
            Ledger::of(&table.name, claim).create(database)?;
            *hashes = hashes::find(database, &table.name)?;
            if load.strategy == Strategy::CdcHash && hashes.is_none() {
                hashes::create(database, &table.name).map_err(lost_race)?;
                *hashes = hashes::find(database, &table.name)?;
            }
        }
        None if chunk.rows > 0 => {
            return Err(SqlError::Failed(format!(
                "the table {} cannot be found after creating it",
                load.table
            )));
        }
        _ => {}
    }
    Ok(admitted)
}
