//! Keeps a load from mixing its own conventions with those of a dimension's rows.

use jiff::SignedDuration;
use pipeline_api::Claim;
use pipeline_table::{
    load::{LedgerEntry, Load, ResolvedTable},
    strategy::EndStep,
};

use crate::sql::{
    core::{Database, SqlResult},
    write::{ledger::Ledger, statements::Statements},
};

/// Makes the load's dimension, if it has one, follow the rows that the table has.
pub(crate) fn adopt_conventions(
    database: &mut dyn Database,
    load: &Load,
    resolved: &mut ResolvedTable,
    claim: &Claim,
) -> SqlResult<()> {
    let ResolvedTable { table, key, entries, dimension, .. } = resolved;
    let Some((dimension, roles)) = dimension.as_mut().zip(load.strategy.roles()) else { return Ok(()) };
    let provenance = if load.ledger { Ledger::of(&table.name, claim).read(database)?.1 } else { None };
    let is_own = |entry: &LedgerEntry| entry.pipeline == claim.pipeline && entry.stage == load.stage;
    let known_step = match provenance.and_then(|provenance| provenance.end_step) {
        Some(EndStep { layout, microseconds }) => {
            (layout == dimension.layout_id(table)).then(|| SignedDuration::from_micros(microseconds))
        }
        // A load that saved no step wrote no inclusive end.
        None => entries.iter().any(is_own).then_some(SignedDuration::ZERO),
    };
    dimension.adopt(&mut Statements::of(database, load), roles, table, key, known_step, load.ledger)
}
