//! For the golden files: each kind of statement that a load makes.

use pipeline_api::{Batch, Chunk, Claim, Spool};
use pipeline_table::schema::{TableName, TableSchema};

use super::{
    admit::{Admitted, Marker, has_rows},
    create, hashes,
    ledger::Ledger,
    load::Load,
    missing::Missing,
    slices::{only, without},
    statements::Statements,
};
use crate::sql::database::{Database, SqlResult};

/// The table's first two columns are its key: a number and a text.
pub(in crate::sql) fn run_every_statement(
    database: &mut dyn Database,
    table: &TableSchema,
    rows: &Batch,
    chunk: &Chunk,
    spool: &dyn Spool,
    claim: &Claim,
) -> SqlResult<()> {
    let key: Vec<String> = table.columns[..2].iter().map(|column| column.name.clone()).collect();
    let admit = |table: TableSchema| Admitted {
        entries: Vec::new(),
        marker: Some(Marker {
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
    let admitted = admit(table.clone());
    let load =
        Load { table: TableName { schema: None, table: "copy".into() }, key: key.clone(), ..Load::default() };
    if database.limits().can_create {
        create::create_table(database, &load, chunk)?;
        let narrow = TableSchema { columns: table.columns[..10].to_vec(), ..table.clone() };
        create::add_columns(database, &load, &admit(narrow), chunk)?;
        let dialect = database.dialect();
        database.execute(
            &dialect.create_index(
                &dialect.quote("by_key"),
                &database.table_sql(&table.name),
                &dialect.quote(&key[0]),
            ),
            &[],
        )?;
        hashes::create(database, &table.name)?;
        let ledger = Ledger::of(&table.name, claim);
        ledger.create(database)?;
        ledger.entries(database)?;
        ledger.tables(database)?;
        ledger.lock_table(database)?;
        ledger.advance(database, "load", 1)?;
        ledger.record(database, "load", &[])?;
        ledger.clear(database)?;
        has_rows(database, table)?;
    }
    let mut sql = Statements { database, is_exact: false };
    sql.lock_for_many(table)?;
    sql.delete_all(table)?;
    sql.insert(table, rows)?;
    sql.as_stored(table, rows, &[])?;
    sql.scan(table, &[&key[1]], &mut |_| ())?;
    sql.find(table, &only(rows, &key[..1]), &[], &mut |_, _| ())?;
    sql.highest(table, &key[0])?;
    for is_exact in [false, true] {
        sql.is_exact = is_exact;
        for rows in [rows.slice(0, 1)?, rows.clone()] {
            let (keys, values) = (only(&rows, &key), without(&rows, &key));
            sql.are_distinct(table, &keys)?;
            sql.find(table, &keys, &[&table.columns[2].name, &table.columns[9].name], &mut |_, _| ())?;
            sql.update(table, &keys, &values, is_exact.then_some(&table.columns[8].name))?;
            sql.delete(table, &keys)?;
        }
        let mut missing = Missing::begin(&mut sql, &admitted)?;
        missing.saw(&mut sql, &only(rows, &key))?;
        missing.list(&mut sql, &load, &admitted, spool, 0)?;
    }
    Ok(())
}
