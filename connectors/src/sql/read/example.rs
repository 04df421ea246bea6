//! Makes a read's statements for the golden files.

use std::sync::Arc;

use parking_lot::Mutex;
use pipeline_api::Source;

use super::{
    cursor::Cursor,
    cursor_value::CursorValue,
    projection::Projection,
    scan::Scanner,
    seen_filter::{RowHashes, SeenRowFilter},
    state::{KeyBound, KeyRange},
};
use crate::{
    sql::core::{Database, SqlResult},
    tagging::sensitive::Sensitive,
};

/// A scan of a table whose first two columns are its key, and whose ninth and tenth are times.
pub(in crate::sql) fn example(
    database: &mut dyn Database,
    table: &pipeline_table::schema::TableSchema,
) -> SqlResult<()> {
    let mut projection =
        Projection::of_tables(database, vec![table.clone()], &Sensitive::default(), &Source::default())?
            .remove(0);
    projection.columns.clone_from(&table.columns);
    let (cursor, now) = (Cursor { columns: vec![8, 9], is_time: true }, jiff::civil::DateTime::default());
    cursor.highest(database, &projection, now)?;
    let floor = Some(CursorValue::Time(now));
    let seen_filter = SeenRowFilter {
        ignores_changes: false,
        cursor,
        last_floor: floor,
        next_floor: floor,
        unmatched: Mutex::default(),
        last: RowHashes::default(),
        next: RowHashes::default(),
    };
    let scanner = Scanner {
        projection: Arc::new(projection),
        key: vec![0, 1],
        is_key_given: false,
        seen_filter: Some(seen_filter),
        subset_rows: None,
        needs_its_transaction: false,
        limits: Default::default(),
    };
    scanner.ranges(database, 2)?;
    let range = KeyRange {
        after: Some(KeyBound(vec![1.into(), "EU".into()])),
        until: Some(KeyBound(vec![9.into()])),
    };
    let (sql, parameters) = scanner.statement(database, &range);
    database.rows(&sql, &parameters).map(drop)
}
