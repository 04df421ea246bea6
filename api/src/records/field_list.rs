//! A setting that lists fields.

use pipeline_data::{FieldPath, wildcard_match};

use crate::{Batch, Output, Result};

#[derive(Clone, Debug, Default)]
pub struct FieldList(pub(crate) Vec<FieldPath>);

impl FieldList {
    pub(crate) fn everything() -> Self {
        Self(vec![FieldPath::named("*").optional()])
    }

    /// The paths that the batch has, each under its top-level field's own name.
    /// A plain name that is missing is an error, or in sparse records a warning.
    pub fn resolve(&self, batch: &Batch, output: &mut Output) -> Result<Vec<FieldPath>> {
        self.resolve_with(batch, |path| match path.name().contains('*') || batch.may_lack(path) {
            true => Ok(()),
            false if batch.is_sparse => {
                output.warn_if_missing(path, batch);
                Ok(())
            }
            false => batch.require(path).map(drop),
        })
    }

    /// Like [`Self::resolve`], but a path that matches nothing is always an error, unless it is optional.
    pub fn resolve_strictly(&self, batch: &Batch) -> Result<Vec<FieldPath>> {
        self.resolve_with(batch, |path| match batch.require(path) {
            Err(_) if batch.source.excuses(path) => Ok(()),
            Err(error) if batch.is_sparse => {
                Err(error.advise(format!("write `{path}?` if the field is missing at times")))
            }
            other => other.map(drop),
        })
    }

    fn resolve_with(
        &self,
        batch: &Batch,
        mut missing: impl FnMut(&FieldPath) -> Result<()>,
    ) -> Result<Vec<FieldPath>> {
        let mut found = Vec::new();
        for path in &self.0 {
            let names: Vec<&str> = match path.column(&batch.columns) {
                Some(column) => vec![&column.name],
                None => batch.field_names().filter(|name| is_meant(path.name(), name, batch)).collect(),
            };
            if names.is_empty() && !path.is_optional() && !batch.source.may_lack(path) {
                missing(path)?;
            }
            let earlier = found.len();
            for path in names.into_iter().map(|name| path.under(name)) {
                if !found[..earlier].contains(&path) {
                    found.push(path);
                }
            }
        }
        Ok(found)
    }

    /// The paths that are not marked as optional.
    pub fn required(&self) -> impl Iterator<Item = &FieldPath> {
        self.0.iter().filter(|path| !path.is_optional())
    }

    pub fn paths(&self) -> impl Iterator<Item = &FieldPath> {
        self.0.iter()
    }
}

/// Whether a name in the list covers this field, as a pattern or as `table.column`.
fn is_meant(pattern: &str, field: &str, batch: &Batch) -> bool {
    let table = batch.source.attribute("table").filter(|_| pattern.contains('.'));
    (pattern.contains('*') && wildcard_match(pattern, field))
        || table.is_some_and(|table| wildcard_match(pattern, &format!("{table}.{field}")))
}
