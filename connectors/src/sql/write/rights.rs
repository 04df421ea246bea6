//! The rights that a load needs.

use pipeline_api::Keeps;
use pipeline_table::{
    apply::{hash_table_name, times_table_name},
    load::{Load, NewFields},
    schema::TableName,
    strategy::Strategy,
};

use super::{guards::DeleteScope, ledger::Ledger};
use crate::sql::core::{
    Checklist, Need, SqlResult,
    rights::{READ, READ_AND_WRITE},
};

/// Every strategy reads its table, if only to see whether it is empty.
fn privileges(strategy: &Strategy) -> &'static [&'static str] {
    match strategy {
        Strategy::Insert | Strategy::InsertMissing => &["SELECT", "INSERT"],
        Strategy::DataDriven { .. } if !strategy.is_keyed() => &["SELECT", "INSERT"],
        Strategy::Replace { .. } => &["SELECT", "INSERT", "DELETE"],
        Strategy::Update | Strategy::Delete { soft_delete: Some(_) } => &["SELECT", "UPDATE"],
        Strategy::Delete { .. } => &["SELECT", "DELETE"],
        Strategy::Changes { soft_delete: None, .. }
        | Strategy::DataDriven { soft_delete: None, .. }
        | Strategy::Diff { delete_missing: Some(_), soft_delete: None, .. } => READ_AND_WRITE,
        _ => &["SELECT", "INSERT", "UPDATE"],
    }
}

/// One of our own tables, which the load makes if it is missing.
fn keeps(list: &mut Checklist<'_>, table: &TableName, reason: &str) -> SqlResult<()> {
    match list.describe(table)? {
        Some(_) => list.need(Need::Table(table, READ_AND_WRITE), reason),
        None => list.need(Need::Create(table, READ_AND_WRITE), reason),
    }
}

/// `takes_deletes` says that the origin deletes the rows which have gone from its source.
pub(super) fn check_load(
    list: &mut Checklist<'_>,
    load: &Load,
    scope: &DeleteScope,
    takes_deletes: bool,
) -> SqlResult<()> {
    let strategy = &load.strategy;
    // A copy sets the references of a cycle by an update.
    let does_everything = load.is_copy || (takes_deletes && strategy.keeps() == Keeps::Rows);
    let privileges = if does_everything { READ_AND_WRITE } else { privileges(strategy) };
    let found = if load.is_routed() { None } else { list.describe(&load.table)? };
    let table = found.as_ref().map_or(&load.table, |found| &found.name);
    let reason = format!(
        "`{}` loads {}",
        strategy.name(),
        if load.is_routed() { "its tables".into() } else { table.to_string() }
    );
    let schema = table.schema.as_deref();
    if load.create && found.is_none() {
        list.need(Need::CreateAny(schema), "it creates the tables that are missing")?;
    }
    if load.is_routed() {
        list.need(Need::AnyTable(schema, privileges), &reason)?;
    } else if load.create && found.is_none() {
        let widening = if load.new_fields == NewFields::Add { &["ALTER"][..] } else { &[] };
        list.need(Need::Create(table, &[privileges, widening].concat()), &reason)?;
    } else {
        list.need(Need::Table(table, privileges), &reason)?;
        if load.new_fields == NewFields::Add {
            list.need(Need::Alter(table), &format!("it adds columns to {table}"))?;
        }
    }
    if strategy.reads_rows() {
        list.need_all_rows(table, &format!("it changes the rows of {table}"))?;
    }
    if privileges.contains(&"DELETE") && !load.is_routed() {
        scope.list_needs(list, table, matches!(strategy, Strategy::Replace { .. }))?;
    }
    if strategy.is_keyed() || strategy.scope().is_some() || load.is_copy {
        list.need(Need::TemporaryTables, "it matches rows through a temporary table")?;
    }
    if let Strategy::Diff { compare_with: Some(other), .. } = strategy {
        list.need(Need::Table(other, READ), &format!("it compares records with {other}"))?;
    }
    if load.ledger {
        keeps(list, &Ledger::name_beside(table), "it keeps a ledger beside its table")?;
        let (hashes, times) = (hash_table_name(table), times_table_name(table));
        let makes_hashes = matches!(strategy, Strategy::CdcHash { .. });
        for (own, is_made) in [(hashes, makes_hashes), (times, strategy.roles().is_some())] {
            if (is_made && !load.is_routed()) || list.describe(&own)?.is_some() {
                keeps(list, &own, &format!("it keeps {own} beside its table"))?;
            }
        }
    }
    Ok(())
}
