//! Delivers to a replica whose tables a whole copy has made, with the constraints that their source had at the time.

use std::cell::RefCell;

use pipeline_api::{Chunk, Claim, Delivery, Outcome, Refusal, RunError};
use pipeline_table::schema::TableName;

use super::{DeliveryPlan, provenance::tracks_emptiness, transact};
use crate::sql::{
    core::{Database, SqlResult},
    write::ledger::SchemaRecord,
};

/// Bounds how often one delivery starts again.
const MAX_TRIES: usize = 50;

/// Like [`transact`]. At the first refusal for each table and cause, it lifts that restriction and starts again. A refusal
/// that comes back is treated as any other.
pub(in crate::sql::write) fn transact_past_restrictions(
    database: &mut dyn Database,
    plan: &DeliveryPlan<'_>,
    claim: &Claim,
    delivery: &Delivery<'_>,
    in_doubt: &mut bool,
    copied: &mut SchemaRecord,
) -> SqlResult<Vec<Outcome>> {
    let mut tried: Vec<(TableName, String)> = Vec::new();
    loop {
        let obstacle = RefCell::new(None);
        let tolerate = |chunk: &Chunk, refusals: &[Refusal], count| {
            let load = plan.parts.iter().find(|part| std::ptr::eq(&part.chunk, chunk)).map(|part| &part.load);
            let table = load
                .filter(|load| tracks_emptiness(load) && copied.has_made(&load.table))
                .map(|load| &load.table);
            let met =
                table.zip(refusals.last()).map(|(table, refusal)| (table.clone(), refusal.cause.clone()));
            match met.filter(|met| tried.len() < MAX_TRIES && !tried.contains(met)) {
                Some(met) => {
                    obstacle.replace(Some(met));
                    Err(RunError::stopped())
                }
                None => (delivery.tolerate)(chunk, refusals, count),
            }
        };
        let watched = Delivery { tolerate: &tolerate, chunks: delivery.chunks.clone(), ..*delivery };
        let outcomes = transact(database, plan, claim, &watched, in_doubt);
        let Some((table, cause)) = obstacle.take() else { return outcomes };
        database.roll_back()?;
        copied.lift_restriction(database, claim, &table, &cause)?;
        tried.push((table, cause));
    }
}
