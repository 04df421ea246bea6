//! Entries to the parsers for the targets in `fuzz/`. Each panics if its parser breaks a promise.

use jiff::Timestamp;
use pipeline_table::schema::ColumnSchema;

use super::core::{ChangeListener, Gap, RowImage, ScriptSyntax, SqlResult, script};
pub use super::drivers::{mysql::binlog::fuzzing as binlog, postgres::change_log::fuzzing::pgoutput};

/// Statements come in order, and none is empty.
pub fn script(text: &str) {
    let nested = ScriptSyntax { has_nested_comments: true, ..ScriptSyntax::PLAIN };
    let syntaxes = [
        nested,
        ScriptSyntax { batch_lines: &["go"], has_only_batches: true, ..nested },
        ScriptSyntax { is_mysql: true, ..ScriptSyntax::PLAIN },
        ScriptSyntax { batch_lines: &["go", "/"], ..ScriptSyntax::PLAIN },
    ];
    for syntax in syntaxes {
        let statements = script::split(text, syntax);
        assert!(statements.is_sorted_by_key(|(line, _)| line));
        assert!(statements.iter().all(|(_, sql)| !sql.is_empty()));
    }
}

/// Checks that each row has a place for each of its table's columns.
#[derive(Default)]
pub(super) struct WidthCheck(pub usize);

impl ChangeListener for WidthCheck {
    fn begin(&mut self, _offset: u64, _committed: Option<Timestamp>) {}

    fn columns(&mut self, _table: usize, columns: &[ColumnSchema]) -> SqlResult<()> {
        self.0 = columns.len();
        Ok(())
    }

    fn row(
        &mut self,
        _table: usize,
        old: Option<&RowImage<'_>>,
        new: Option<&RowImage<'_>>,
    ) -> SqlResult<()> {
        assert!(old.or(new).is_some());
        assert!(old.into_iter().chain(new).all(|image| image.len() == self.0));
        Ok(())
    }

    fn truncate(&mut self, _table: usize) -> SqlResult<()> {
        Ok(())
    }

    fn lose(&mut self, _table: usize, _gap: Gap, _cause: &str) -> SqlResult<()> {
        Ok(())
    }
}
