//! Labels a test case's records as an origin of rows would.

use std::sync::Arc;

use pipeline_api::{Batch, Result, Simulator, Source};

use super::{classify::PolicySubject, sensitive::Sensitive};

/// The text of an attribute that the case has given its record.
pub(crate) fn attribute(record: &Batch, name: &str) -> Option<String> {
    let value = record.attributes.iter().find(|column| *column.name == *name)?.cells().get(0);
    (!value.is_null()).then(|| value.into_text().into_owned())
}

/// For an origin of rows, which may or may not come from tables.
pub(crate) struct RowSimulator {
    /// The `table` setting, for the records that have no attribute of that name.
    pub table: Option<String>,
    pub has_many_tables: bool,
    pub sensitive: Sensitive,
}

impl RowSimulator {
    pub(crate) fn without_tables(sensitive: Sensitive) -> Self {
        Self { table: None, has_many_tables: false, sensitive }
    }
}

impl Simulator for RowSimulator {
    fn label(&self, record: &mut Batch, fields: &[String]) -> Result<()> {
        let unqualified = self.table.as_ref().and_then(|name| name.rsplit('.').next());
        let table = attribute(record, "table").or(unqualified.map(str::to_owned));
        let source = Arc::make_mut(&mut record.source);
        if let Some(table) = &table {
            *source = Source { attributes: vec![("table".into(), table.clone())], ..Source::rows(table) };
        }
        if self.has_many_tables {
            source.all_fields = fields.into();
            record.columns.retain(|column| !column.is_absent(0));
        }
        let Some(table) = table else { return self.sensitive.tag_and_check(&mut record.columns, source) };
        let tagged = self.sensitive.tag(&mut record.columns, &table, Some(&table));
        // Among several tables, a field that this table lacks may belong to another.
        if source.all_fields.is_empty() {
            tagged?;
        }
        let policy_subject = PolicySubject { names: vec![table.clone()], ancestors: Vec::new() };
        let unclassified = self.sensitive.policy.tag(&policy_subject, &mut record.columns)?;
        self.sensitive
            .policy
            .refuse(&unclassified.iter().map(|name| format!("`{table}.{name}`")).collect::<Vec<_>>())
    }
}
