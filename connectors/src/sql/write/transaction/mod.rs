//! One delivery's transaction: tables, ledgers and rows, for all the destinations on a connection.

mod plan;
mod provenance;
mod restrictions;
mod set_up;

use std::cell::Cell;

use pipeline_api::{Chunk, Claim, Delivery, Outcome, PendingChunk, Refusal, RunError};
use pipeline_platform::crash_point;
use pipeline_table::{
    guards::OldRows, load::Load, rows::numbered_batches, schema::TableName, strategy::Strategy,
};

use self::{
    plan::{TablePart, in_stage},
    provenance::{ProvenanceUpdates, note_if_emptied, tracks_emptiness},
    set_up::{ReadyPart, set_up_all},
};
use super::{
    apply::{DeferredReferences, PartWriter, RetryState, WritePlan},
    guards::DeleteScope,
    ledger::Ledger,
    statements::Statements,
};
use crate::sql::core::{Database, ForeignKeys, SqlError, SqlResult};

pub(super) use self::{plan::DeliveryPlan, restrictions::transact_past_restrictions};

/// Does all of a delivery but its `COMMIT`. Sets `in_doubt` before any write that a rollback would not undo.
pub(super) fn transact(
    database: &mut dyn Database,
    plan: &DeliveryPlan<'_>,
    claim: &Claim,
    delivery: &Delivery<'_>,
    in_doubt: &mut bool,
) -> SqlResult<Vec<Outcome>> {
    let mut retries = vec![RetryState::default(); plan.parts.len()];
    loop {
        match attempt(database, plan, claim, delivery, in_doubt, &mut retries) {
            Err(SqlError::Restart) => tracing::debug!("starting the transaction again"),
            settled => return settled,
        }
    }
}

fn attempt(
    database: &mut dyn Database,
    plan: &DeliveryPlan<'_>,
    claim: &Claim,
    delivery: &Delivery<'_>,
    in_doubt: &mut bool,
    retries: &mut [RetryState],
) -> SqlResult<Vec<Outcome>> {
    let has_transactional_ddl = database.properties().transactional_ddl;
    if has_transactional_ddl {
        database.begin()?;
    }
    let parts = set_up_all(database, plan, claim, delivery.sequence)?;
    crash_point("tables_made");
    if !has_transactional_ddl {
        database.begin()?;
    }
    if let Some(outcomes) = advance_ledgers(database, &parts, claim, delivery.sequence)? {
        return Ok(outcomes);
    }

    let mut provenance = ProvenanceUpdates::default();
    let mut scope = DeleteScope::new(plan.loaded.clone());
    let mut old_rows = Vec::new();
    for ready in &parts {
        let fate = provenance.judge(database, ready, claim).map_err(in_stage(&ready.part.load))?;
        if fate.are_all_gone() {
            scope.emptied.push(ready.resolved.table.name.clone());
        }
        old_rows.push(fate);
    }
    let deferred = defer_references(database, &parts, &old_rows)?;

    *in_doubt |= parts.iter().any(|ready| !ready.resolved.table.transactional);
    let refused = Cell::new(0);
    let tolerate = |chunk: &Chunk, refusals: &[Refusal]| {
        refused.set(refused.get() + 1);
        (delivery.tolerate)(chunk, refusals, refused.get())
    };
    let mut writers = Vec::new();
    for (index, retry) in retries.iter_mut().enumerate() {
        let Some(place) = place_of(&parts, index) else { continue };
        let ReadyPart { part, resolved, removal, .. } = &parts[place];
        let write_plan = WritePlan {
            removal: *removal,
            summary: &part.summary,
            old_rows: old_rows[place],
            deferred: &deferred[place],
            scope: &scope,
        };
        let pending = PendingChunk { chunk: &part.chunk, ..part.pending };
        writers.push(PartWriter::new(
            &part.load,
            resolved,
            pending,
            delivery.spool,
            &tolerate,
            retry,
            write_plan,
        ));
    }
    let written = write_rows(database, plan, &parts, writers)?;
    for ((ReadyPart { part, resolved, .. }, outcome), deferred) in parts.iter().zip(&written).zip(&deferred) {
        let sql = &mut Statements::of(database, &part.load);
        deferred.fill_in(sql, &part.load, resolved, &part.chunk, outcome).map_err(in_stage(&part.load))?;
    }

    provenance.save(database, claim)?;
    if plan.parts.iter().any(|part| tracks_emptiness(&part.load)) {
        scope.reached.take().iter().try_for_each(|table| note_if_emptied(database, table, claim))?;
    }
    let outcomes = outcomes_by_stage(&parts, written);
    ledgers(&parts, claim).try_for_each(|(load, ledger)| ledger.record(database, &load.stage, &outcomes))?;
    Ok(outcomes)
}

/// Where the plan's part with this index is among those that are ready, which keep the plan's order.
fn place_of(parts: &[ReadyPart<'_>], index: usize) -> Option<usize> {
    parts.binary_search_by_key(&index, |ready| ready.index).ok()
}

fn ledgers<'a>(parts: &'a [ReadyPart<'_>], claim: &'a Claim) -> impl Iterator<Item = (&'a Load, Ledger<'a>)> {
    let kept = parts.iter().filter(|ready| ready.part.load.ledger);
    kept.map(move |ready| (&*ready.part.load, Ledger::of(&ready.resolved.table.name, claim)))
}

/// Locks the tables and moves their ledgers to this commit. If the commit was taken before, returns its outcomes.
fn advance_ledgers(
    database: &mut dyn Database,
    parts: &[ReadyPart<'_>],
    claim: &Claim,
    sequence: u64,
) -> SqlResult<Option<Vec<Outcome>>> {
    // The locks come before any read, because in MySQL the first read fixes what the transaction sees.
    for (load, ledger) in ledgers(parts, claim) {
        let reads_table = !matches!(load.strategy, Strategy::Insert) || claim.overwrite;
        if reads_table {
            ledger.lock_table(database)?;
        }
    }
    for (load, ledger) in ledgers(parts, claim) {
        if let Some(outcomes) = ledger.advance(database, &load.stage, sequence)? {
            return Ok(Some(outcomes));
        }
    }
    Ok(None)
}

/// For each part, the references that must be written last. Sets them to null in the old rows.
fn defer_references(
    database: &mut dyn Database,
    parts: &[ReadyPart<'_>],
    old_rows: &[OldRows],
) -> SqlResult<Vec<DeferredReferences>> {
    let is_replaced = |place: &usize| {
        let TablePart { load, chunk, .. } = parts[*place].part;
        let is_cleared = load.strategy.is_replace() || old_rows[*place] == OldRows::Overwritten;
        load.is_routed() && chunk.is_whole && is_cleared
    };
    let replaced: Vec<usize> = (0..parts.len()).filter(is_replaced).collect();
    let names: Vec<&TableName> = replaced.iter().map(|place| &parts[*place].resolved.table.name).collect();
    let keys = ForeignKeys::around(database, names.iter().copied())?;
    let mut deferred: Vec<_> = parts.iter().map(|_| DeferredReferences::default()).collect();
    for (written, place) in replaced.into_iter().enumerate() {
        let ReadyPart { part, resolved, .. } = &parts[place];
        deferred[place] = DeferredReferences::find(&resolved.table, &names[written..], &keys);
        deferred[place].clear_old_references(&mut Statements::of(database, &part.load), &resolved.table)?;
    }
    Ok(deferred)
}

/// Writes all the rows in the plan's order. There is a writer for each part, and the result has an outcome for each.
fn write_rows(
    database: &mut dyn Database,
    plan: &DeliveryPlan<'_>,
    parts: &[ReadyPart<'_>],
    mut writers: Vec<PartWriter<'_>>,
) -> SqlResult<Vec<Outcome>> {
    // A table may refer to those before it, so the old rows go in reverse order.
    for writer in writers.iter_mut().rev() {
        writer.clear(&mut Statements::of(database, writer.load)).map_err(in_stage(writer.load))?;
    }
    let start = |(writer, ready): (_, &ReadyPart<'_>)| {
        Some((writer, numbered_batches(&ready.part.chunk), ready.part.chunk.rows))
    };
    let mut unfinished: Vec<Option<(PartWriter<'_>, _, u64)>> =
        writers.into_iter().zip(parts).map(start).collect();
    let mut finished = vec![None; parts.len()];
    for &(index, rows) in &plan.write_order {
        let Some(place) = place_of(parts, index) else { continue };
        let Some((mut writer, mut batches, left)) = unfinished[place].take() else { continue };
        let load = writer.load;
        let sql = &mut Statements::of(database, load);
        writer.write(sql, &mut batches, rows).map_err(in_stage(load))?;
        match left - rows {
            0 => finished[place] = Some(writer.finish(sql).map_err(in_stage(load))?),
            left => unfinished[place] = Some((writer, batches, left)),
        }
    }
    let all: Option<Vec<Outcome>> = finished.into_iter().collect();
    Ok(all.ok_or_else(|| RunError::internal("a chunk's manifest leaves some of its rows out"))?)
}

/// Joins the outcomes of each destination's parts, which follow one another.
fn outcomes_by_stage(parts: &[ReadyPart<'_>], written: Vec<Outcome>) -> Vec<Outcome> {
    let mut outcomes: Vec<Outcome> = Vec::new();
    for (ready, outcome) in parts.iter().zip(written) {
        let whole = match outcomes.last_mut() {
            Some(whole) if whole.stage == outcome.stage => whole,
            _ => outcomes.push_mut(Outcome {
                stage: outcome.stage.clone(),
                location: outcome.location.clone(),
                ..Outcome::default()
            }),
        };
        whole.append(outcome, ready.part.first_row);
    }
    outcomes
}
