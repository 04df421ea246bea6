//! For the golden files: each kind of statement that a load makes.

use std::sync::Arc;

use jiff::civil::DateTime;
use pipeline_api::{Batch, Chunk, Claim, Mappings, Spool};
use pipeline_table::{
    load::{KeyCase, Load, NewFields, ResolvedTable},
    routing::Routing,
    rows::{select_columns, without_columns},
    schema::{TableName, TableSchema},
    scope::{FileInput, FileNames, Slice, Test},
    store::{DimensionProbe, RowReader, RowWriter, TableProbe},
    strategy::{DeleteMarker, Strategy},
};

use super::{
    apply::MissingKeys,
    ddl::{add_new_fields, create_hash_table, create_table, create_times_table},
    ledger::Ledger,
    statements::{SlicePiece, Statements},
};
use crate::sql::core::{Database, SqlResult};

/// Sends each kind of statement. The table's first two columns must be its key: a number and a text.
pub(in crate::sql) fn run_every_statement(
    database: &mut dyn Database,
    table: &TableSchema,
    rows: &Batch,
    chunk: &Chunk,
    spool: &dyn Spool,
    claim: &Claim,
) -> SqlResult<()> {
    let key: Vec<String> = table.columns[..2].iter().map(|column| column.name.clone()).collect();
    let resolve = |table: TableSchema| ResolvedTable {
        entries: Vec::new(),
        marker: Some(DeleteMarker {
            column: table.columns[3].name.clone(),
            deleted: true.into(),
            live: false.into(),
            is_time: false,
        }),
        key: key.clone(),
        ignore_changes: Vec::new(),
        compared: None,
        hashes: None,
        dimension: None,
        table,
    };
    let resolved = resolve(table.clone());
    let load = Load {
        stage: String::new(),
        location: String::new(),
        started: DateTime::default(),
        table: TableName { schema: None, table: "copy".into() },
        routing: Routing::Fixed,
        create: true,
        key: key.clone(),
        key_case: KeyCase::Column,
        strategy: Strategy::Insert,
        new_fields: NewFields::Add,
        mappings: Mappings::default(),
        ledger: true,
        is_copy: false,
        mask_setup: Arc::default(),
        file_names: FileNames::default(),
    };
    if database.properties().can_create {
        create_table(database, &load, chunk)?;
        let narrow = TableSchema { columns: table.columns[..10].to_vec(), ..table.clone() };
        add_new_fields(database, &load, &resolve(narrow), chunk)?;
        let dialect = database.dialect();
        database.execute(
            &dialect.create_index(
                &dialect.quote("by_key"),
                &database.table_sql(&table.name),
                &dialect.quote(&key[0]),
            ),
            &[],
        )?;
        create_hash_table(database, &table.name)?;
        create_times_table(database, &table.name)?;
        let ledger = Ledger::of(&table.name, claim);
        ledger.create(database)?;
        ledger.entries(database)?;
        ledger.tables(database)?;
        ledger.lock_table(database)?;
        ledger.advance(database, "load", 1)?;
        ledger.record(database, "load", &[])?;
        ledger.clear(database)?;
        database.is_filled(table)?;
    }
    let mut sql = Statements { database, is_exact: false, is_copy: false, read_budget: None };
    sql.lock_for_many(table)?;
    sql.delete_all(table)?;
    sql.insert(table, rows)?;
    sql.as_stored(table, rows, &[])?;
    sql.scan(table, &[&key[1]], &mut |_| ())?;
    sql.find(table, &select_columns(rows, &key[..1]), &[], &mut |_, _| ())?;
    sql.highest(table, &key[0])?;
    let [number, text] = [&table.columns[0], &table.columns[1]];
    let range = Test::Range([Some(1i64.into()), Some(9i64.into())]);
    let slice = Slice { file: Some(text.clone()), tests: vec![(number.clone(), range)] };
    sql.count_slice(table, &slice, &[("a.csv".into(), FileInput::Records)].into())?;
    sql.delete_piece(table, SlicePiece { slice: &slice, files: &["a.csv"] })?;
    sql.sample(table, &[number, text], Some(&1i64.into()))?;
    sql.joints(table, &key[1..], [number, number], &9i64.into())?;
    for is_exact in [false, true] {
        sql.is_exact = is_exact;
        for rows in [rows.slice(0, 1)?, rows.clone()] {
            let (keys, values) = (select_columns(&rows, &key), without_columns(&rows, &key));
            sql.are_distinct(table, &keys)?;
            sql.find(table, &keys, &[&table.columns[2].name, &table.columns[9].name], &mut |_, _| ())?;
            sql.update(table, &keys, &values, is_exact.then_some(&table.columns[8].name))?;
            sql.delete(table, &keys)?;
        }
        let mut missing = MissingKeys::begin(&mut sql, &resolved)?;
        missing.add_seen(&mut sql, &select_columns(rows, &key))?;
        missing.list(&mut sql, &load, &resolved, spool, 0)?;
    }
    Ok(())
}
