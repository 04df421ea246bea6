//! The setting `key`.

use pipeline_api::{Batch, Builder, Output, Rejects, Result, RunError, Verbatim};
use pipeline_data::{Column, FieldPath};
use pipeline_expression::Template;

#[derive(Clone)]
pub(super) enum Key {
    /// The primary key of a table's changes. Other records have no key.
    OfTable,
    Fields(Vec<FieldPath>),
    Expression(Template),
}

impl Key {
    pub(super) fn build(given: &[Verbatim], builder: &mut Builder<'_>) -> Option<Self> {
        let field = |Verbatim(source): &Verbatim| Template::evaluate_once(source, builder.scope()).ok();
        let names: Option<Vec<String>> =
            given.iter().map(field).map(|name| Some(name?.into_text().into_owned())).collect();
        match (given, names) {
            ([], _) => Some(Self::OfTable),
            (_, Some(names)) => {
                builder.depends_on("key", &format!("{names:?}"));
                names
                    .iter()
                    .map(|name| builder.field(&["key"], name))
                    .collect::<Option<_>>()
                    .map(Self::Fields)
            }
            ([only], None) => builder.template(&["key"], &only.0).map(Self::Expression),
            _ => builder.error(&["key"], "`key` is a list of fields, or one expression"),
        }
    }

    /// The key's parts, of which there are none if the messages have no key.
    pub(super) fn columns(
        &self,
        batch: &Batch,
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Column>> {
        match self {
            Self::Fields(paths) => paths.iter().map(|path| batch.field(path)).collect(),
            Self::Expression(template) => Ok(vec![rejects.evaluate(template, "key", batch, output)]),
            Self::OfTable => {
                let layout = batch.source.layout.as_ref().filter(|_| batch.source.is_changes);
                let column = |name: &String| {
                    FieldPath::named(name).column(&batch.columns).cloned().ok_or_else(|| {
                        RunError::new(format!(
                            "the changes no longer have `{name}`, which is in their table's key"
                        ))
                        .advise("set `key`")
                    })
                };
                layout.iter().flat_map(|layout| &layout.key).map(column).collect()
            }
        }
    }

    pub(super) fn for_shuffle(&self, batch: &Batch) -> Result<Vec<Column>> {
        self.columns(batch, &mut Rejects::default(), &mut Output::default())
    }
}
