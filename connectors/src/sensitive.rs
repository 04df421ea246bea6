//! The `sensitive` setting of origins and lookups: tags the columns that it names.

use std::sync::Arc;

use pipeline_api::{Builder, OneOrMany, Result, RunError, Source};
use pipeline_data::{Column, Declared, FieldPath, Tag, same_name, wildcard_match};

use crate::{
    classify::{Classifier, advice_on_missing},
    formats::Format,
};

#[derive(Clone, Default)]
pub(crate) struct Sensitive {
    entries: Vec<Entry>,
    pub policy: Classifier,
    /// The stage's `format`, if it reads files and has one.
    format: Option<Format>,
    /// No setting says whether a file's first line names its fields, so the reader takes it to.
    assumes_header: bool,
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
    let path = path.under(&column.name);
    let parts = parts.filter(|_| path.is_nested()).map(|parts| [parts, std::slice::from_ref(&path)].concat());
    column.declared = parts.map(|parts| Arc::new(Declared::Parts(parts)));
    Tag::from(&*path.to_string()).add_to(&mut column.tag);
}

impl Sensitive {
    pub(crate) fn build(names: &OneOrMany<String>, builder: &mut Builder<'_>) -> Self {
        let entries = names.items().iter().filter_map(|entry| {
            let path = builder.field(&["sensitive"], entry.strip_suffix('?').unwrap_or(entry))?;
            Some(Entry { path, optional: entry.ends_with('?') })
        });
        Self {
            entries: entries.collect(),
            policy: Classifier::build(builder),
            format: builder.setting("format"),
            assumes_header: !builder.is_case()
                && builder.setting::<bool>("header").is_none()
                && builder.setting::<Vec<String>>("columns").is_none(),
        }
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
        let path_is_safe = self.check_folders(columns, source);
        let classified = self.policy.admit(source.is_file.then_some(&source.name), columns);
        path_is_safe.and(tagged).and(classified).and_then(|()| self.check_header(columns, source))
    }

    /// The format that a run reads this file in, if its name or the stage's `format` tells.
    pub(crate) fn format_of(&self, location: &str) -> Option<Format> {
        self.format.or_else(|| Format::of_path(location))
    }

    /// A file that has lost its header has none of the declared names, so it would pass untagged, with its first
    /// record as the names of its fields. Such a file is told from one that merely lacks those fields by a setting.
    fn check_header(&self, columns: &[Column], source: &Source) -> Result<()> {
        let has_header_line =
            matches!(self.format_of(&source.name), None | Some(Format::Csv | Format::Tsv | Format::Excel));
        if !(source.is_file && self.assumes_header && has_header_line) || columns.is_empty() {
            return Ok(());
        }
        let mut patterns = self.policy.column_patterns(&self.policy.pedigree(Some(&source.name)));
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
                .advise("give the file a header, or name its fields under `columns`; if that line is the header, set \"header\": true"));
        }
        Ok(())
    }

    /// A file's path is shown in logs, error records and the state store, so outside PROD it may not have a folder
    /// such as `ssn=901-22-3333` for a declared field.
    fn check_folders(&self, columns: &[Column], source: &Source) -> Result<()> {
        let folders = source.name.split('/').rev().skip(1).filter_map(|folder| folder.split_once('='));
        let mut declared =
            folders.filter(|_| source.is_file && !self.policy.is_production).filter_map(|(name, _)| {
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
