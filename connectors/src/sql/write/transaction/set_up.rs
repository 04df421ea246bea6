//! Makes a part's table ready: creates it, adds columns, and creates the ledger and the strategy's own tables.

use pipeline_api::{Chunk, ChunkReader, Claim, Keeps, ReplicaStep, RunError};
use pipeline_platform::crash_point;
use pipeline_table::{
    guards::{Provenance, Removal, ReplicaRecord},
    load::{Load, NewFields, ResolvedTable},
    schema::TableName,
    strategy::Strategy,
};

use super::{
    plan::{DeliveryPlan, TablePart, in_stage},
    provenance::relies_on_rows,
};
use crate::sql::{
    core::{Database, SqlError, SqlResult},
    write::{
        ddl::{
            add_new_fields, create_hash_table, create_table, create_times_table, find_hash_table,
            find_times_table, migrate, note_layout,
        },
        guards::{adopt_conventions, emptied, resolve_table},
        ledger::{Ledger, lost_race},
    },
};

/// A part whose table is ready for its rows.
pub(super) struct ReadyPart<'a> {
    /// Among the parts of the [`DeliveryPlan`].
    pub index: usize,
    pub part: &'a TablePart<'a>,
    pub resolved: ResolvedTable,
    /// This delivery has created the table.
    pub is_new: bool,
    /// For a replica, what its provenance is to say of its source, and which of its rows go.
    pub replica: Option<ReplicaRecord>,
    pub removal: Removal,
}

/// Sets up each part's table. A part that only asks for its table to be created is left out of the result.
pub(super) fn set_up_all<'a>(
    database: &mut dyn Database,
    plan: &'a DeliveryPlan<'a>,
    claim: &Claim,
    sequence: u64,
) -> SqlResult<Vec<ReadyPart<'a>>> {
    let mut ready = Vec::new();
    for (index, part) in plan.parts.iter().enumerate() {
        let load = &part.load;
        let is_new = create_if_missing(database, part, claim).map_err(in_stage(load))?;
        let (replica, removal) =
            follow_source(database, part, claim, sequence).map_err(in_stage(load))?.unzip();
        if let Some(resolved) = set_up(database, part, claim, is_new).map_err(in_stage(load))? {
            ready.push(ReadyPart {
                index,
                part,
                resolved,
                is_new,
                replica,
                removal: removal.unwrap_or_default(),
            });
        }
    }
    Ok(ready)
}

/// Returns whether it made the table.
fn create_if_missing(database: &mut dyn Database, part: &TablePart<'_>, claim: &Claim) -> SqlResult<bool> {
    let TablePart { load, chunk, .. } = part;
    if !load.create || !database.properties().can_create || database.describe_table(&load.table)?.is_some() {
        return Ok(false);
    }
    let first = ChunkReader::open(chunk).next().transpose()?;
    let may_be_replica = load.ledger && load.strategy.keeps() != Keeps::Log;
    let Some(records) = first.filter(|records| may_be_replica && records.source.layout.is_some()) else {
        return create_table(database, load, chunk).map_err(lost_race).map(|()| true);
    };
    let fold = |name: &String| database.dialect().fold(name);
    let planned = TableName { schema: load.table.schema.as_ref().map(fold), table: fold(&load.table.table) };
    let ledger = Ledger::of(&planned, claim);
    let (entries, stored) = ledger.read(database)?;
    if relies_on_rows(part, &entries, stored.as_ref(), claim) {
        return Err(emptied(&planned.to_string()).into());
    }
    // That we made the table must be known for as long as it exists, and it may outlast a crash or a failed delivery.
    ledger.while_creating(database, |database| {
        create_table(database, load, chunk).map_err(lost_race)?;
        crash_point("table_created");
        let Some(table) = database.describe_table(&load.table)? else { return Ok(()) };
        let mut record = ReplicaRecord { is_made: true, ..ReplicaRecord::default() };
        note_layout(&mut record, load, &records);
        let ledger = Ledger::of(&table.name, claim);
        ledger.create(database)?;
        ledger.save_provenance(database, &Provenance { replica: Some(record), ..Provenance::default() })
    })?;
    Ok(true)
}

/// For a replica's part: applies a migration of its source, and decides which rows go.
fn follow_source(
    database: &mut dyn Database,
    part: &TablePart<'_>,
    claim: &Claim,
    sequence: u64,
) -> SqlResult<Option<(ReplicaRecord, Removal)>> {
    let TablePart { load, chunk, summary, .. } = part;
    let steps = &summary.steps;
    if steps.is_empty() || (chunk.rows == 0 && !steps.need_delivery()) {
        return Ok(None);
    }
    let Some(resolved) = resolve_table(database, load, claim)? else { return Ok(None) };
    let entries = &resolved.entries;
    if entries.iter().any(|entry| {
        entry.state_id == claim.state_id && entry.stage == load.stage && entry.sequence >= sequence
    }) {
        return Ok(None);
    }
    let ledger = Ledger::for_load(load, &resolved.table.name, claim);
    let stored = ledger.read(database)?.1.and_then(|provenance| provenance.replica);
    // A table that was loaded before there were such records counts as ours if the pipeline could have made it.
    let is_made =
        stored.is_none() && load.create && (!entries.is_empty() || ledger.was_being_created(database)?);
    let mut record = stored.unwrap_or_else(|| ReplicaRecord { is_made, ..ReplicaRecord::default() });
    let removal = steps.removal(load, &mut record, entries, claim)?;
    // With a key, changes that the table has had already do no harm.
    if record.is_ahead_of_log && load.strategy.accepts_change_log() && resolved.key.is_empty() {
        let cause = format!(
            "{} has no key, and has been loaded by a watermark since the log's position, so its changes would be made twice",
            load.table
        );
        return Err(RunError::new(cause).advise("load everything again with --restart --full").into());
    }
    let is_snapshot = steps.has(ReplicaStep::Snapshot);
    if is_snapshot || steps.has(ReplicaStep::Migrating) {
        migrate(database, load, &resolved, chunk, is_snapshot, &mut record)?;
    } else if record.columns.is_empty()
        && steps.has(ReplicaStep::Rows)
        && let Some(records) = ChunkReader::open(chunk).next().transpose()?
    {
        note_layout(&mut record, load, &records);
    }
    Ok(Some((record, removal)))
}

/// Adds the new fields' columns, and creates the ledger and the tables of hashes and times where they are needed. Returns `None`
/// for a chunk that only asks for the table to be created.
fn set_up(
    database: &mut dyn Database,
    part: &TablePart<'_>,
    claim: &Claim,
    is_new: bool,
) -> SqlResult<Option<ResolvedTable>> {
    let TablePart { load, chunk, summary, .. } = part;
    let removes_rows = load.strategy.loss_limits().is_some();
    if removes_rows && !chunk.is_whole && !load.strategy.streams_if_empty() {
        return Err(RunError::new(
            "an interrupted run has part of its input waiting, which cannot stand for the whole table",
        )
        .advise("change the strategy back to let it finish, or give it up with --restart")
        .into());
    }
    // A table that a copy creates gets its provenance at once, even if it stays empty.
    let claims_table = claim.overwrite || (is_new && load.is_copy);
    if chunk.rows == 0 && !removes_rows && !claims_table && !summary.steps.need_delivery() {
        return Ok(None);
    }
    let mut resolved = resolve_table(database, load, claim)?;
    if let Some(found) = &resolved
        && load.new_fields == NewFields::Add
        && add_new_fields(database, load, found, chunk)?
    {
        resolved = resolve_table(database, load, claim)?;
    }
    if let Some(found) = resolved.as_ref().filter(|found| found.key.is_empty())
        && let Some(records) = ChunkReader::open(chunk).next().transpose()?
    {
        load.check_key(found, &records.source, true)?;
    }
    resolved.iter_mut().try_for_each(|resolved| adopt_conventions(database, load, resolved, claim))?;
    match &mut resolved {
        Some(ResolvedTable { table, hashes, dimension, .. }) if load.ledger => {
            Ledger::of(&table.name, claim).create(database)?;
            *hashes = find_hash_table(database, &table.name)?;
            if matches!(load.strategy, Strategy::CdcHash { .. }) && hashes.is_none() {
                create_hash_table(database, &table.name).map_err(lost_race)?;
                *hashes = find_hash_table(database, &table.name)?;
            }
            if let Some(dimension) = dimension {
                dimension.times_table = find_times_table(database, &table.name)?;
                if dimension.times_table.is_none() && has_effective_times(load, chunk)? {
                    create_times_table(database, &table.name).map_err(lost_race)?;
                    dimension.times_table = find_times_table(database, &table.name)?;
                }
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
    Ok(resolved)
}

/// Whether a dimension's records say when they took effect.
fn has_effective_times(load: &Load, chunk: &Chunk) -> SqlResult<bool> {
    let first = ChunkReader::open(chunk).next().transpose()?;
    let Some((roles, records)) = load.strategy.roles().zip(first) else { return Ok(false) };
    Ok(roles.effective_source(&records)?.is_some())
}
