//! Finds the rows whose keys a complete input lacks.

use std::{collections::HashSet, sync::Arc};

use pipeline_api::{Batch, Chunk, ChunkWriter, Result, Source, Spool};
use pipeline_data::{Column, ColumnBuilder, Value};
use pipeline_table::{
    load::{Load, ResolvedTable},
    operation::Operation,
    rows::{RowBatch, cells_of, encoded_key},
    schema::{ColumnSchema, TableSchema},
    strategy::CurrentRows,
};

use crate::sql::{
    core::{SqlResult, list, owned},
    write::statements::{Staging, StagingExtra, Statements, read_typed},
};

const KEYS_PER_BATCH: usize = 1 << 14;

/// The keys that the input has had so far.
enum SeenKeys {
    Staged(Staging),
    /// The encoded keys, where the database has no staging tables.
    InMemory(HashSet<Vec<u8>>),
}

pub(crate) struct MissingKeys {
    seen: SeenKeys,
    /// How many rows could be deleted, counted before the load.
    pub live_rows: u64,
}

/// The table to look in, and a `FROM` clause with its parameters for the rows there that can be deleted.
fn live<'a>(
    sql: &Statements<'_>,
    resolved: &'a ResolvedTable,
) -> Result<(&'a TableSchema, String, Vec<Value<'static>>)> {
    let (database, table) = (&*sql.database, resolved.compared.as_ref().unwrap_or(&resolved.table));
    let mut conditions: Vec<String> =
        resolved.key.iter().map(|name| format!("{} IS NOT NULL", database.quote(name))).collect();
    let (mut parameters, place) = (Vec::new(), database.placeholder(1));
    let marker = resolved.marker.as_ref().filter(|marker| table.column("", &marker.column).is_ok());
    if let Some(marker) = marker {
        let name = database.quote(&marker.column);
        conditions.push(if marker.is_time {
            format!("{name} IS NULL")
        } else {
            format!("({name} IS NULL OR {name} <> {place})")
        });
        parameters.extend((!marker.is_time).then(|| marker.deleted.clone()));
    } else if let Some(dimension) = &resolved.dimension {
        let current = dimension.current_rows()?.map(|current| match current {
            CurrentRows::NullOrFrom(column, value) => (sql.is_null_or_from(column), value),
            CurrentRows::Equal(column, value) => {
                (format!("{} = {place}", database.quote(&column.name)), value)
            }
        });
        if let Some((condition, value)) = current {
            conditions.push(condition);
            parameters.push(value);
        }
        // An unknown member is in no input.
        if let Some(column) = dimension.numbered_surrogate() {
            let name = database.quote(&column.name);
            let mut is_member = format!("{name} > 0");
            for number in &dimension.unknown_members {
                parameters.push(Value::Long(*number));
                is_member += &format!(" AND {name} <> {}", sql.comparand(parameters.len(), column));
            }
            conditions.push(format!("({name} IS NULL OR {is_member})"));
        }
    }
    Ok((
        table,
        format!("FROM {} WHERE {}", database.table_sql(&table.name), conditions.join(" AND ")),
        parameters,
    ))
}

impl MissingKeys {
    /// Called before the part's first row is written.
    pub(crate) fn begin(sql: &mut Statements<'_>, resolved: &ResolvedTable) -> SqlResult<Self> {
        let (_, from, parameters) = live(sql, resolved)?;
        let key = resolved.table.columns_named(resolved.key.iter())?;
        let seen = if sql.database.properties().has_staging {
            SeenKeys::Staged(sql.staging("_pipeline_seen", &resolved.table, &key, StagingExtra::Nothing)?)
        } else {
            SeenKeys::InMemory(HashSet::new())
        };
        Ok(Self {
            seen,
            live_rows: sql.database.number(&format!("SELECT count(*) {from}"), &parameters)?.unsigned_abs(),
        })
    }

    pub(crate) fn add_seen(&mut self, sql: &mut Statements<'_>, keys: &Batch) -> SqlResult<()> {
        let cells = cells_of(keys);
        match &mut self.seen {
            SeenKeys::Staged(staging) => sql.fill(staging, keys)?,
            SeenKeys::InMemory(seen) => seen.extend(
                (0..keys.len()).map(|row| encoded_key(cells.iter().map(|cells| cells.get(row)), false)),
            ),
        }
        Ok(())
    }

    /// Writes the keys that the input lacked to a chunk, since there may be any number. Their positions follow those of
    /// the part's `records`.
    pub(crate) fn list(
        &self,
        sql: &mut Statements<'_>,
        load: &Load,
        resolved: &ResolvedTable,
        spool: &dyn Spool,
        records: u64,
    ) -> SqlResult<Chunk> {
        let (table, from, parameters) = live(sql, resolved)?;
        let key = resolved.table.columns_named(resolved.key.iter())?;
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
        if let SeenKeys::Staged(staging) = &self.seen {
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
        read_typed(sql.database, &query, &parameters, &key, &mut |row| {
            let row = &row[..key.len()];
            if let SeenKeys::InMemory(seen) = &self.seen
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

    pub(super) fn deletes(keys: Batch) -> RowBatch {
        RowBatch { operations: vec![Operation::Delete; keys.len()], inserts: keys, updates: None }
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
