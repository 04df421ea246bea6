//! Label a test case's records as the origins of files and of tables would.

use std::sync::Arc;

use pipeline_api::{Batch, Result, Simulator, Source};
use pipeline_data::Notation;

use crate::{classify::Pedigree, formats::Format, sensitive::Sensitive};

/// The text of an attribute that the case has given its record.
fn attribute(record: &Batch, name: &str) -> Option<String> {
    let value = record.attributes.iter().find(|column| *column.name == *name)?.cells().get(0);
    (!value.is_null()).then(|| value.into_text().into_owned())
}

pub(crate) struct FileSimulator {
    pub path: String,
    pub sensitive: Sensitive,
}

impl Simulator for FileSimulator {
    fn label(&self, record: &mut Batch, _fields: &[String]) -> Result<()> {
        let name = attribute(record, "file").or(attribute(record, "filename"));
        let source = Source::file(name.as_deref().unwrap_or(&self.path));
        if matches!(self.sensitive.format_of(&source.name), Some(Format::Json | Format::Jsonl)) {
            record.columns.iter_mut().for_each(|column| column.notation = Notation::JsonValue);
            record.is_sparse = true;
        }
        record.source = Arc::new(source);
        self.sensitive.admit(&mut record.columns, &record.source)
    }
}

/// For an origin of rows, which may or may not come from tables.
pub(crate) struct RowSimulator {
    /// The `table` setting, for the records that have no attribute of that name.
    pub table: Option<String>,
    pub has_many_tables: bool,
    pub sensitive: Sensitive,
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
        let Some(table) = table else { return self.sensitive.admit(&mut record.columns, source) };
        let tagged = self.sensitive.tag(&mut record.columns, &table, Some(&table));
        // Among several tables, a sensitive field may be another's.
        if source.all_fields.is_empty() {
            tagged?;
        }
        let pedigree = Pedigree { names: vec![table.clone()], ancestors: Vec::new() };
        let unclassified = self.sensitive.policy.tag(&pedigree, &mut record.columns)?;
        self.sensitive
            .policy
            .refuse(&unclassified.iter().map(|name| format!("`{table}.{name}`")).collect::<Vec<_>>())
    }
}
