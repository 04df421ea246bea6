//! Counts and deletes the rows of a slice.

use std::collections::BTreeMap;

use pipeline_data::Value;
use pipeline_table::{
    schema::TableSchema,
    scope::{FilesRead, Slice, Test},
};

use super::Statements;
use crate::sql::core::{SqlError, SqlResult, list};

/// Keeps a statement within every database's limit on parameters, although it may bind each name four times.
const FILES_PER_STATEMENT: usize = 100;

/// Some of a slice's rows: those of these files, or all if the slice has no file column.
#[derive(Clone, Copy)]
pub(crate) struct SlicePiece<'a> {
    pub slice: &'a Slice,
    pub files: &'a [&'a str],
}

/// Calls `each` with pieces that together are these files' rows in the slice.
pub(crate) fn for_each_piece<'a>(
    slice: &Slice,
    files: impl Iterator<Item = &'a String>,
    mut each: impl FnMut(SlicePiece<'_>) -> SqlResult<()>,
) -> SqlResult<()> {
    if slice.file.is_none() {
        return each(SlicePiece { slice, files: &[] });
    }
    let names: Vec<&str> = files.map(String::as_str).collect();
    names.chunks(FILES_PER_STATEMENT).try_for_each(|files| each(SlicePiece { slice, files }))
}

impl Statements<'_> {
    /// The condition that a row is in the piece, with its columns unqualified. Adds its values to `parameters`.
    /// A piece without files, of a slice that has a file column, is the rows that name no file.
    pub(crate) fn is_in(&self, piece: SlicePiece<'_>, parameters: &mut Vec<Value<'static>>) -> String {
        let mut bind = |value, column| {
            parameters.push(value);
            self.comparand(parameters.len(), column)
        };
        let mut conditions = Vec::new();
        for (column, test) in &piece.slice.tests {
            let name = self.database.quote(&column.name);
            if let Test::OneOf(values) = test {
                let bound: Vec<_> =
                    values.iter().map(|value| bind(column.to_bind(value.clone()), column)).collect();
                conditions.push(format!("{name} IN ({})", bound.join(", ")));
            }
            for (operator, limit) in test.limits(column) {
                conditions.push(format!("{name} {operator} {}", bind(column.to_bind(limit), column)));
            }
        }
        if let Some(column) = &piece.slice.file {
            let (name, dialect) = (self.database.quote(&column.name), self.database.dialect());
            if piece.files.is_empty() {
                conditions.push(format!("{name} IS NULL"));
            } else {
                // The first form can use an index, and the second tells apart names that differ only in case.
                let [plain, exact] = [(); 2].map(|()| {
                    piece.files.iter().map(|file| bind((*file).to_owned().into(), column)).collect::<Vec<_>>()
                });
                let exact = list(&exact, |file| dialect.exact_text(file));
                conditions.push(format!("{name} IN ({})", plain.join(", ")));
                conditions.push(format!("{} IN ({exact})", dialect.exact_text(&name)));
            }
        }
        conditions.join(" AND ")
    }

    /// Whether a query has a row. `from` is all that follows `FROM`.
    pub(crate) fn finds_any(&mut self, from: &str, parameters: &[Value<'_>]) -> SqlResult<bool> {
        let sql = self.database.dialect().first_rows("1", from, 1);
        Ok(!self.database.rows(&sql, parameters)?.is_empty())
    }

    pub(crate) fn has_rows_in(&mut self, table: &TableSchema, piece: SlicePiece<'_>) -> SqlResult<bool> {
        let mut parameters = Vec::new();
        let from = format!("{} WHERE {}", self.name(table), self.is_in(piece, &mut parameters));
        self.finds_any(&from, &parameters)
    }

    /// How many rows each of the files has in the slice, if any. Without a file column they are under the empty name.
    pub(crate) fn count_slice(
        &mut self,
        table: &TableSchema,
        slice: &Slice,
        files: &FilesRead,
    ) -> SqlResult<BTreeMap<String, u64>> {
        let mut counts = BTreeMap::new();
        for_each_piece(slice, files.keys(), |piece| {
            let mut parameters = Vec::new();
            let from = format!("FROM {} WHERE {}", self.name(table), self.is_in(piece, &mut parameters));
            let Some(name) = slice.file.as_ref().map(|column| self.database.quote(&column.name)) else {
                let rows = self.database.number(&format!("SELECT count(*) {from}"), &parameters)?;
                counts.extend((rows > 0).then(|| (String::new(), rows.unsigned_abs())));
                return Ok(());
            };
            let exact = self.database.dialect().exact_text(&name);
            let sql = format!("SELECT min({name}), count(*) {from} GROUP BY {exact}");
            for [file, rows] in self.database.texts(&sql, &parameters)? {
                let rows = rows
                    .parse()
                    .map_err(|_| SqlError::Failed("a count was expected of the database".into()))?;
                // A column of fixed length pads the name.
                counts
                    .insert(if files.contains_key(&file) { file } else { file.trim_end().to_owned() }, rows);
            }
            Ok(())
        })?;
        Ok(counts)
    }

    pub(crate) fn delete_piece(&mut self, table: &TableSchema, piece: SlicePiece<'_>) -> SqlResult<u64> {
        let mut parameters = Vec::new();
        let sql = format!("DELETE FROM {} WHERE {}", self.name(table), self.is_in(piece, &mut parameters));
        let columns: Vec<_> = piece.slice.tests.iter().map(|(column, _)| column).collect();
        self.change_where(table, &columns, &sql, &parameters)
    }
}
