//! Checks that this run may write to a table.

use pipeline_api::{Claim, RunError};
use pipeline_data::Value;
use pipeline_table::{
    load::{Load, ResolvedTable},
    schema::{ColumnSchema, TableSchema},
    store::TableProbe,
    strategy::Strategy,
};

use crate::sql::{
    core::{Database, SqlResult},
    write::ledger::Ledger,
};

/// Finds the load's table, and refuses it if this run must not write there. `None` if it is yet to be created.
pub(crate) fn resolve_table(
    database: &mut dyn Database,
    load: &Load,
    claim: &Claim,
) -> SqlResult<Option<ResolvedTable>> {
    if load.ledger && !database.properties().can_create {
        return Err(RunError::new(
            "this database cannot hold a ledger, so rows cannot be written exactly once",
        )
        .advise("set \"ledger\": false, and use a strategy such as `upsert` that can take a record twice")
        .into());
    }
    let Some(table) = database.describe_table(&load.table)? else {
        if load.create && database.properties().can_create {
            return Ok(None);
        }
        let error = RunError::new(database.no_table(&load.table));
        return Err(error.advise("create it, or set \"create\": true").into());
    };
    if !table.transactional {
        let refuse = |what| RunError::new(format!("the table {} has no transactions, so {what}", table.name));
        if matches!(load.strategy, Strategy::Replace { .. } | Strategy::Scd { .. }) {
            let error = refuse(format!("`{}` could leave it half written", load.strategy.name()));
            return Err(error.advise("use `diff`; or, in MySQL, change its engine to InnoDB").into());
        } else if load.ledger {
            let error = refuse("rows cannot be written exactly once".into());
            return Err(error.advise("change its engine to InnoDB, or set \"ledger\": false").into());
        }
    }
    if claim.releases_input && !table.is_durable {
        let message = format!(
            "the table {} is unlogged, so a crash of the server would lose its rows after their files have gone",
            table.name
        );
        let advice = format!(
            "run ALTER TABLE {} SET LOGGED, or let the origin keep its files",
            database.table_sql(&table.name)
        );
        return Err(RunError::new(message).advise(advice).into());
    }
    if load.strategy.reads_rows() || claim.overwrite {
        check_rows_are_visible(database, &table)?;
    }
    let entries = Ledger::for_load(load, &table.name, claim).entries(database)?;
    load.check_earlier_loads(database, &table, &entries, claim)?;
    let key = load.resolve_key(&table)?;
    let mut compared = None;
    if let Strategy::Diff { compare_with: Some(name), .. } = &load.strategy {
        let no_table = || RunError::new(format!("`compare_with` names {name}, and there is no such table"));
        let other = compared.insert(database.describe_table(name)?.ok_or_else(no_table)?);
        check_rows_are_visible(database, other)?;
    }
    Ok(Some(load.resolve(table, key, compared, entries)?))
}

/// A row that is hidden would be taken for missing: it would be left as it is, and a second one inserted.
fn check_rows_are_visible(database: &dyn Database, table: &TableSchema) -> SqlResult<()> {
    if !table.may_hide_rows || database.is_visible_only() {
        return Ok(());
    }
    Err(RunError::new(format!("row-level security may hide rows of {} that this load depends on", table.name))
        .advise("use a role with BYPASSRLS, or give it a policy USING (true); to work on the visible rows alone, add visible_only=true to the connection")
        .into())
}

/// Refuses a table whose key holds times as text in another spelling than ours. No record would match such a key, so
/// its row would be inserted again.
pub(crate) fn check_key_spelling(
    database: &mut dyn Database,
    load: &Load,
    resolved: &ResolvedTable,
) -> SqlResult<()> {
    if !load.strategy.is_keyed() {
        return Ok(());
    }
    let table = &resolved.table;
    let is_at_risk =
        |column: &&ColumnSchema| column.bounds.compares_as_text && resolved.key.contains(&column.name);
    for column in table.columns.iter().filter(is_at_risk) {
        let (name, mut is_our_spelling) = (database.quote(&column.name), true);
        let sql = format!(
            "SELECT {name}, CAST({name} AS TEXT) FROM {} WHERE {name} IS NOT NULL",
            database.table_sql(&table.name)
        );
        database.query(&sql, &[], &mut |row| {
            let is_utc = !matches!(row[0], Value::Zoned(moment) if moment.offset() != 0);
            is_our_spelling = is_utc
                && row[0].scalar_type() == column.kind
                && row[1].as_str() == Some(&row[0].borrowed().into_text());
            is_our_spelling
        })?;
        if !is_our_spelling {
            let message = format!(
                "the key `{}` of {} holds times in a spelling that no record would match",
                column.name, table.name
            );
            return Err(RunError::new(message)
                .advise("rewrite them in the form 2024-01-31 09:05:00, or declare the column TEXT")
                .into());
        }
    }
    Ok(())
}

/// Refuses a table whose ledger is behind `delivered`, the last commit that the state store saw it take. The table has
/// then been restored or replaced, and would lack the input that this run leaves out.
pub(crate) fn check_nothing_is_lost(
    database: &mut dyn Database,
    load: &Load,
    claim: &Claim,
    delivered: u64,
) -> SqlResult<()> {
    if let Some(table) = database.describe_table(&load.table)? {
        let entries = Ledger::of(&table.name, claim).entries(database)?;
        if entries.iter().any(|entry| {
            claim.has_same_state(&entry.state_id) && entry.stage == load.stage && entry.sequence >= delivered
        }) {
            // An empty table is only a warning, since a staging table is emptied on purpose. A copy has its own check.
            if !load.is_copy && !database.is_filled(&table)? {
                tracing::warn!(
                    "the table {} is empty; if something else has removed its rows, --full loads everything again",
                    table.name
                );
            }
            return Ok(());
        }
    } else if load.is_routed() {
        // The user may have dropped a routed table on purpose. It is checked again if more records come for it.
        return Ok(());
    }
    let error = RunError::new(format!(
        "the table {} lacks rows that were delivered to it: it has been dropped, replaced, or restored from a backup",
        load.table
    ));
    Err(error
        .in_stage(&load.stage)
        .advise(
            "load what it lacks with --restart; or empty it, and load everything again with --restart --full",
        )
        .into())
}
