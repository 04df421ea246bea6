//! Makes a part's table ready: creates it, adds columns, and creates the ledger and the strategy's own tables.

use pipeline_api::{Chunk, ChunkReader, Claim, RunError};
use pipeline_table::{
    load::{Load, NewFields, ResolvedTable},
    strategy::Strategy,
};

use super::plan::{DeliveryPlan, TablePart, in_stage};
use crate::sql::{
    core::{Database, SqlError, SqlResult},
    write::{
        ddl::{
            add_new_fields, create_hash_table, create_table, create_times_table, find_hash_table,
            find_times_table,
        },
        guards::{adopt_conventions, resolve_table},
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
}

/// Sets up each part's table. A part that only asks for its table to be created is left out of the result.
pub(super) fn set_up_all<'a>(
    database: &mut dyn Database,
    plan: &'a DeliveryPlan<'a>,
    claim: &Claim,
) -> SqlResult<Vec<ReadyPart<'a>>> {
    let mut ready = Vec::new();
    for (index, part) in plan.parts.iter().enumerate() {
        let TablePart { load, chunk, .. } = part;
        let is_new = create_if_missing(database, load, chunk).map_err(in_stage(load))?;
        if let Some(resolved) = set_up(database, load, chunk, claim, is_new).map_err(in_stage(load))? {
            ready.push(ReadyPart { index, part, resolved, is_new });
        }
    }
    Ok(ready)
}

/// Returns whether it made the table.
fn create_if_missing(database: &mut dyn Database, load: &Load, chunk: &Chunk) -> SqlResult<bool> {
    let is_needed =
        load.create && database.properties().can_create && database.describe_table(&load.table)?.is_none();
    if is_needed {
        create_table(database, load, chunk).map_err(lost_race)?;
    }
    Ok(is_needed)
}

/// Adds the new fields' columns, and creates the ledger and the tables of hashes and times where they are needed. Returns `None`
/// for a chunk that only asks for the table to be created.
fn set_up(
    database: &mut dyn Database,
    load: &Load,
    chunk: &Chunk,
    claim: &Claim,
    is_new: bool,
) -> SqlResult<Option<ResolvedTable>> {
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
    if chunk.rows == 0 && !removes_rows && !claims_table {
        return Ok(None);
    }
    let mut resolved = resolve_table(database, load, claim)?;
    if let Some(found) = &resolved
        && load.new_fields == NewFields::Add
        && add_new_fields(database, load, found, chunk)?
    {
        resolved = resolve_table(database, load, claim)?;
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
