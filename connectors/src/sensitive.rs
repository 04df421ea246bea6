//! The `sensitive` setting of origins and lookups: tags the columns that it names.

use std::sync::Arc;

use pipeline_engine::{Builder, OneOrMany, Result, RunError, Source};
use pipeline_expression::{Column, Declared, FieldPath, wildcard_match};

use crate::classify::{Classifier, advice_on_missing};

#[derive(Clone, Default)]
pub(crate) struct Sensitive {
    entries: Vec<Entry>,
    pub policy: Classifier,
}

#[derive(Clone)]
struct Entry {
    path: FieldPath,
    optional: bool,
}

/// Nested parts are remembered, as long as the whole is not sensitive too.
fn tag(column: &mut Column, path: &FieldPath) {
    let parts = match (column.declared.as_deref(), &column.tag) {
        (Some(Declared::Parts(parts)), _) => Some(&parts[..]),
        (_, tag) => tag.is_none().then_some(&[][..]),
    };
    let parts = parts.filter(|_| path.is_nested()).map(|parts| [parts, std::slice::from_ref(path)].concat());
    (column.tag, column.declared) =
        (Some(column.name.clone()), parts.map(|parts| Arc::new(Declared::Parts(parts))));
}

impl Sensitive {
    pub(crate) fn build(names: &OneOrMany<String>, builder: &mut Builder<'_>) -> Self {
        let entries = names.items().iter().filter_map(|entry| {
            let path = builder.field(&["sensitive"], entry.strip_suffix('?').unwrap_or(entry))?;
            Some(Entry { path, optional: entry.ends_with('?') })
        });
        Self { entries: entries.collect(), policy: Classifier::build(builder) }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(|entry| entry.path.name())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && !self.policy.has_policy()
    }

    /// By this setting and by the policy, for an origin that reads no table.
    pub(crate) fn admit(&self, columns: &mut [Column], source: &Source) -> Result<()> {
        let tagged = self.tag(columns, &source.name, (!source.is_file).then_some(""));
        tagged.and(self.policy.admit(source.is_file.then_some(&source.name), columns))
    }

    /// Every column that an entry could mean is tagged, even if another entry is missing.
    /// `table` allows the form `table.column`.
    pub(crate) fn tag(&self, columns: &mut [Column], source: &str, table: Option<&str>) -> Result<()> {
        self.tag_several(&mut [(table, columns)], source)
    }

    /// An entry need only name a column of one of the tables.
    pub(crate) fn tag_several(
        &self,
        tables: &mut [(Option<&str>, &mut [Column])],
        source: &str,
    ) -> Result<()> {
        let mut result = Ok(());
        for Entry { path, optional } in &self.entries {
            let (name, mut tagged) = (path.name(), 0);
            for (table, columns) in tables.iter_mut() {
                let qualified = name.rsplit_once('.').filter(|(prefix, _)| {
                    table.is_some_and(|table| {
                        table.is_empty() || wildcard_match(prefix.rsplit('.').next().unwrap_or(prefix), table)
                    })
                });
                let means = |column: &&mut Column| {
                    wildcard_match(name, &column.name)
                        || qualified.is_some_and(|(_, name)| wildcard_match(name, &column.name))
                };
                tagged += columns.iter_mut().filter(means).map(|column| tag(column, path)).count();
            }
            if tagged == 0 && !optional && result.is_ok() {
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
