//! The keys by which a sort or a window puts records in order.

use pipeline_api::{Batch, Builder, OneOrMany, Output, Rejects, Result};
use pipeline_data::{Cells, Column};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{operand::Operand, spill::sort_key::SortOrder};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum SortKey {
    Field(String),
    Detailed(KeySettings),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct KeySettings {
    /// The field.
    field: String,
    /// Puts the greatest value first.
    #[serde(default)]
    descending: bool,
    /// Where nulls go, whatever the direction. The default is `first`.
    nulls: Option<Nulls>,
    /// Compares the values as this type, such as `decimal` or `date`, and leaves the field as it is.
    #[serde(rename = "as")]
    read_as: Option<String>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Nulls {
    First,
    Last,
}

/// The most significant key comes first.
pub(super) struct Order(Vec<(Operand, SortOrder)>);

impl Order {
    pub(super) fn build(setting: &str, keys: &OneOrMany<SortKey>, builder: &mut Builder<'_>) -> Option<Self> {
        let keys = keys.items().iter().map(|key| {
            let (field, read_as, descending, nulls_last) = match key {
                SortKey::Field(field) => (field, None, false, false),
                SortKey::Detailed(KeySettings { field, descending, nulls, read_as }) => {
                    (field, read_as.as_deref(), *descending, *nulls == Some(Nulls::Last))
                }
            };
            Some((Operand::build(&[setting], field, read_as, builder)?, SortOrder { descending, nulls_last }))
        });
        crate::collect_all(keys).map(Self)
    }

    /// A column for each key.
    pub(super) fn read(
        &self,
        batch: &Batch,
        rejects: &mut Rejects,
        output: &mut Output,
    ) -> Result<Vec<Column>> {
        let read = |(operand, _): &(Operand, _)| {
            let column = operand.read(batch, rejects, output)?;
            operand.check_order(&column)?;
            Ok(column)
        };
        self.0.iter().map(read).collect()
    }

    /// Appends a row's sort key. `cells` are those of the columns that [`Self::read`] gave.
    #[inline]
    pub(super) fn encode(&self, cells: &[Cells<'_>], row: usize, key: &mut Vec<u8>) {
        for (cells, (_, order)) in cells.iter().zip(&self.0) {
            order.encode(&cells.get(row), key);
        }
    }

    /// Call this once the input has ended, if it matters which records tie.
    pub(super) fn check_ties(&self) -> Result<()> {
        self.0.iter().try_for_each(|(operand, _)| operand.check_ties())
    }
}
