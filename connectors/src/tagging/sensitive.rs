//! The `sensitive` setting of origins and lookups: tags the columns that it names.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use pipeline_api::{Batch, Builder, OneOrMany, Result, RunError, Source};
use pipeline_data::{Classification, Column, FieldPath, Tag, same_name, wildcard_match};

use super::classify::{Classifier, advice_on_missing};

/// What one stage knows of which fields are sensitive: its own setting, and the pipeline's policy.
#[derive(Clone, Default)]
pub(crate) struct Sensitive {
    fields: Vec<SensitiveField>,
    pub policy: Classifier,
}

#[derive(Clone)]
struct SensitiveField {
    path: FieldPath,
    /// The name ends in `?`, so the records may lack the field.
    is_optional: bool,
}

/// Tags the column that `path` starts with. The column also remembers which nested parts were declared, unless the
/// whole of it is sensitive.
fn tag_column(column: &mut Column, path: &FieldPath) {
    let earlier_parts = match (column.declared.as_deref(), &column.tag) {
        (Some(Classification::Parts(parts)), _) => Some(parts.clone()),
        (_, None) => Some(Vec::new()),
        (_, Some(_)) => None,
    };
    let path = path.under(&column.name);
    Tag::from(&*path.to_string()).add_to(&mut column.tag);
    column.declared = match earlier_parts {
        Some(mut parts) if path.is_nested() => {
            parts.push(path);
            Some(Arc::new(Classification::Parts(parts)))
        }
        _ => None,
    };
}

impl Sensitive {
    pub(crate) fn build(names: &OneOrMany<String>, builder: &mut Builder<'_>) -> Self {
        let fields = names.items().iter().filter_map(|name| {
            let path = builder.literal_field(&["sensitive"], name.strip_suffix('?').unwrap_or(name))?;
            Some(SensitiveField { path, is_optional: name.ends_with('?') })
        });
        Self { fields: fields.collect(), policy: Classifier::build(builder) }
    }

    /// The top-level names or patterns that the setting has.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|field| field.path.name())
    }

    /// The same, but the names that `is_elsewhere` picks may be missing.
    pub(super) fn excusing(&self, is_elsewhere: impl Fn(&str) -> bool) -> Self {
        let mut own = self.clone();
        own.fields.iter_mut().for_each(|field| field.is_optional |= is_elsewhere(field.path.name()));
        own
    }

    /// Which rows have every field that is not optional.
    pub(super) fn rows_with_all(&self, batch: &Batch, table: Option<&str>) -> BooleanBuffer {
        let rows_with = |field: &SensitiveField| {
            let mut columns: Vec<Column> =
                batch.columns.iter().map(|column| column.clone().with_tag(None)).collect();
            _ = Self { fields: vec![field.clone()], ..Self::default() }.tag(&mut columns, "", table);
            columns.retain(|column| column.tag.is_some());
            BooleanBuffer::collect_bool(batch.len(), |row| {
                columns.iter().any(|column| !column.is_absent(row))
            })
        };
        let required = self.fields.iter().filter(|field| !field.is_optional);
        required.map(rows_with).fold(BooleanBuffer::new_set(batch.len()), |some, more| &some & &more)
    }

    /// Whether nothing can be tagged, by the setting or by a policy.
    pub(crate) fn is_empty(&self) -> bool {
        self.fields.is_empty() && !self.policy.has_policy()
    }

    /// Tags the columns of a file or a query, by the setting and by the policy, and checks them against both.
    /// The columns are tagged even after an error.
    pub(crate) fn tag_and_check(&self, columns: &mut [Column], source: &Source) -> Result<()> {
        let tagged = self.tag(columns, &source.name, (!source.is_file).then_some(""));
        let path_is_safe = self.check_folders(columns, source);
        let classified = self.policy.tag_and_check(source.is_file.then_some(&source.name), columns);
        path_is_safe.and(tagged).and(classified)
    }

    /// For a file whose first line was taken for a header although no setting says that it is one. A file that has lost
    /// its header has none of the declared names, so it would pass untagged, with its first record as the names of its
    /// fields. Only a setting can tell such a file from one that merely lacks the declared fields, so both are refused.
    pub(crate) fn check_assumed_header(&self, columns: &[Column], source: &Source) -> Result<()> {
        if columns.is_empty() {
            return Ok(());
        }
        let mut patterns = self.policy.column_patterns(&self.policy.policy_subject(Some(&source.name)));
        patterns.extend(self.names().map(|name| (name, true)));
        // A bare `*` matches a value as well as it does a name.
        let is_in_header = |pattern: &str| {
            pattern.contains(|own| own != '*')
                && columns.iter().any(|column| wildcard_match(pattern, &column.name))
        };
        if patterns.iter().any(|(_, is_sensitive)| *is_sensitive)
            && !patterns.iter().any(|(pattern, _)| is_in_header(pattern))
        {
            let message = format!(
                "the first line of {} has none of the names that `sensitive` or the policy spells out, so it may be a record and no header",
                source.name
            );
            return Err(RunError::new(message)
                .advise("if a sensitive column has been renamed, declare its new name; or give the file a header, or name its fields under `columns`; if that line is the header, set \"header\": true"));
        }
        Ok(())
    }

    /// A file's path is shown in logs, error records and the state store, so outside PROD it may not have a folder
    /// such as `ssn=901-22-3333` for a declared field.
    fn check_folders(&self, columns: &[Column], source: &Source) -> Result<()> {
        if !source.is_file || self.policy.is_production {
            return Ok(());
        }
        let folders = source.name.split('/').rev().skip(1).filter_map(|folder| folder.split_once('='));
        let mut declared = folders.filter_map(|(name, _)| {
            columns.iter().find(|column| column.tag.is_some() && same_name(&column.name, name))
        });
        declared.next().map_or(Ok(()), |column| {
            let message = format!(
                "the sensitive field `{}` is in the names of the files' folders, which logs and error records show",
                column.name
            );
            Err(RunError::new(message).advise("if those may show it, leave it out of `sensitive` and keep its mask rule"))
        })
    }

    /// Tags by the setting alone. Every column that a name could mean is tagged, even if another name matches nothing,
    /// which is an error. Giving `table` allows the form `table.column`, and an empty `table` matches any table.
    pub(crate) fn tag(&self, columns: &mut [Column], source: &str, table: Option<&str>) -> Result<()> {
        self.tag_several(&mut [(table, columns)], source)
    }

    /// Like [`Self::tag`] for several tables. Each name need only match a column of one of them.
    pub(crate) fn tag_several(
        &self,
        tables: &mut [(Option<&str>, &mut [Column])],
        source: &str,
    ) -> Result<()> {
        let mut result = Ok(());
        for SensitiveField { path, is_optional } in &self.fields {
            let name = path.name();
            let mut tagged = 0;
            for (table, columns) in tables.iter_mut() {
                let qualified = name.rsplit_once('.').filter(|(prefix, _)| {
                    table.is_some_and(|table| {
                        table.is_empty() || wildcard_match(prefix.rsplit('.').next().unwrap_or(prefix), table)
                    })
                });
                let is_named = |column: &&mut Column| {
                    wildcard_match(name, &column.name)
                        || qualified.is_some_and(|(_, name)| wildcard_match(name, &column.name))
                };
                tagged += columns.iter_mut().filter(is_named).map(|column| tag_column(column, path)).count();
            }
            if tagged == 0 && !is_optional && result.is_ok() {
                let columns = tables.iter().flat_map(|(_, columns)| columns.iter());
                let advice = advice_on_missing("field", name, name, columns.map(|column| &*column.name));
                result =
                    Err(RunError::new(format!("`sensitive` names `{name}`, but {source} has no such field"))
                        .advise(advice));
            }
        }
        result
    }
}
