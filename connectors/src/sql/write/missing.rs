//! Finds the rows whose keys a complete input lacks.

use std::{collections::HashSet, sync::Arc};

use pipeline_api::{Batch, Chunk, ChunkWriter, Result, Source, Spool};
use pipeline_data::{Column, ColumnBuilder, Value};
use pipeline_table::schema::{ColumnSchema, TableSchema};

use super::{
    admit::Admitted,
    keys::{cells, encoded_key},
    load::Load,
    operation::Operation,
    slices::Slice,
    statements::{Extra, Staging, Statements, columns_named, read},
};
use crate::sql::database::{SqlResult, list, owned};

const KEYS_PER_BATCH: usize = 1 << 14;

/// The input's keys so far.
enum Seen {
    Staged(Staging),
    /// Encoded, where the database has no staging tables.
    Held(HashSet<Vec<u8>>),
}

pub(super) struct Missing {
    seen: Seen,
    /// Before the load.
    pub live_rows: u64,
}

/// The table to look in, and a `FROM` clause with its parameters for the rows there that can be deleted.
fn live<'a>(sql: &Statements<'_>, admitted: &'a Admitted) -> (&'a TableSchema, String, Vec<Value<'static>>) {
    let (database, table) = (&*sql.database, admitted.compared.as_ref().unwrap_or(&admitted.table));
    let mut conditions: Vec<String> =
        admitted.key.iter().map(|name| format!("{} IS NOT NULL", database.quote(name))).collect();
    let (mut parameters, place) = (Vec::new(), database.placeholder(1));
    let marker = admitted.marker.as_ref().filter(|marker| table.column("", &marker.column).is_ok());
    if let Some(marker) = marker {
        let name = database.quote(&marker.column);
        conditions.push(if marker.is_time {
            format!("{name} IS NULL")
        } else {
            format!("({name} IS NULL OR {name} <> {place})")
        });
        parameters.extend((!marker.is_time).then(|| marker.deleted.clone()));
    } else if let Some((name, value)) =
        admitted.dimension.as_ref().and_then(|dimension| dimension.current_sign())
    {
        let name = database.quote(name);
        conditions.push(if value.is_null() {
            format!("{name} IS NULL")
        } else {
            format!("{name} = {place}")
        });
        parameters.extend(Some(value).filter(|value| !value.is_null()));
    }
    (
        table,
        format!("FROM {} WHERE {}", database.table_sql(&table.name), conditions.join(" AND ")),
        parameters,
    )
}

impl Missing {
    pub(super) fn begin(sql: &mut Statements<'_>, admitted: &Admitted) -> SqlResult<Self> {
        let (_, from, parameters) = live(sql, admitted);
        let key = columns_named(&admitted.table, admitted.key.iter())?;
        let seen = match sql.database.limits().has_staging {
            true => Seen::Staged(sql.staging("_pipeline_seen", &admitted.table, &key, Extra::Nothing)?),
            false => Seen::Held(HashSet::new()),
        };
        Ok(Self {
            seen,
            live_rows: sql.database.number(&format!("SELECT count(*) {from}"), &parameters)?.unsigned_abs(),
        })
    }

    pub(super) fn saw(&mut self, sql: &mut Statements<'_>, keys: &Batch) -> SqlResult<()> {
        let cells = cells(keys);
        match &mut self.seen {
            Seen::Staged(staging) => sql.fill(staging, keys)?,
            Seen::Held(seen) => seen.extend(
                (0..keys.len()).map(|row| encoded_key(cells.iter().map(|cells| cells.get(row)), false)),
            ),
        }
        Ok(())
    }

    /// The keys to delete, in a file since there may be any number. Their positions follow those of the `records`.
    pub(super) fn list(
        &self,
        sql: &mut Statements<'_>,
        load: &Load,
        admitted: &Admitted,
        spool: &dyn Spool,
        records: u64,
    ) -> SqlResult<Chunk> {
        let (table, from, parameters) = live(sql, admitted);
        let key = columns_named(&admitted.table, admitted.key.iter())?;
        // The key's own columns come first, and any other forms that it is compared in after them.
        let select = |name: &dyn Fn(usize) -> String| {
            let forms: Vec<Vec<String>> =
                key.iter().enumerate().map(|(index, column)| sql.comparands(column, &name(index))).collect();
            list(
                forms.iter().map(|forms| &forms[0]).chain(forms.iter().flat_map(|forms| &forms[1..])),
                Clone::clone,
            )
        };
        let (ours, seen) = (
            select(&|index| sql.database.quote(&key[index].name)),
            select(&|index| format!("c{}", index + 1)),
        );
        let mut query = format!("SELECT {ours} {from}");
        if let Seen::Staged(staging) = &self.seen {
            query.push_str(&format!(
                " {} SELECT {seen} FROM {}",
                sql.database.dialect().except(),
                staging.name
            ));
        }
        let source = Arc::new(Source::rows(&format!("table {}", table.name)));
        let mut keys = KeyFile {
            writer: ChunkWriter::new(spool.chunk_path(None)),
            key: &key,
            source,
            rows: Vec::new(),
            first: records + 1,
            count: 0,
        };
        let mut written = Ok(());
        sql.prefer_key_lookups(false)?;
        read(sql.database, &query, &parameters, &key, &mut |row| {
            let row = &row[..key.len()];
            if let Seen::Held(seen) = &self.seen
                && seen.contains(&encoded_key(row.iter().map(Value::borrowed), false))
            {
                return;
            }
            keys.rows.push(owned(row));
            if keys.rows.len() == KEYS_PER_BATCH && written.is_ok() {
                written = keys.flush();
            }
        })?;
        written.and_then(|()| keys.flush())?;
        Ok(keys.writer.finish(&load.stage)?)
    }

    pub(super) fn deletes(keys: Batch) -> Slice {
        Slice { operations: vec![Operation::Delete; keys.len()], inserts: keys, updates: None }
    }
}

struct KeyFile<'a> {
    writer: ChunkWriter,
    key: &'a [&'a ColumnSchema],
    source: Arc<Source>,
    rows: Vec<Vec<Value<'static>>>,
    first: u64,
    count: u64,
}

impl KeyFile<'_> {
    fn flush(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let column = |(index, column): (usize, &&ColumnSchema)| {
            Column::new(
                column.name.as_str(),
                ColumnBuilder::collect(column.kind, rows.iter().map(|row| row[index].borrowed())),
            )
        };
        let positions: Vec<u64> = (self.first + self.count..).take(rows.len()).collect();
        self.count += rows.len() as u64;
        self.writer.write(&Batch::new(
            self.key.iter().enumerate().map(column).collect(),
            self.source.clone(),
            positions,
        ))
    }
}
