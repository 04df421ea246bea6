//! Adds fields that depend on a record's neighbours. One sort puts each partition together and in order, and one pass
//! over the sorted records works out every field.

mod calculator;
mod operator;

use indexmap::IndexMap;
use pipeline_api::{Builder, OneOrMany, Role, Stage, StageSettings};
use pipeline_data::same_name;
use schemars::JsonSchema;
use serde::Deserialize;

use self::operator::Window;
use super::{
    operand::Operand,
    order::{Order, SortKey},
};

/// Adds ranks, running sums and the values of neighbouring records, as SQL's window functions do, on disk if the input is
/// larger than `--memory`. The records come out by partition, and in order within each. Those that tie keep their order.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WindowSettings {
    /// The fields that a partition's records share; nulls make a partition too. Without any, the whole input is one.
    #[serde(default)]
    partition_by: OneOrMany<String>,
    /// The order within a partition: keys as in a `sort`. The default is the input's order.
    #[serde(default)]
    order_by: OneOrMany<SortKey>,
    /// The fields to set, by name.
    fields: IndexMap<String, FieldSettings>,
    /// After an incremental origin: says that a result for each run's new records alone is what is wanted.
    #[serde(default)]
    per_run: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FieldSettings {
    /// What to work out.
    function: WindowFunction,
    /// The field that `lag`, `lead` or `running_sum` reads.
    field: Option<String>,
    /// Reads the field as this type, such as `decimal` or `date`.
    #[serde(rename = "as")]
    read_as: Option<String>,
    /// How many records away `lag` or `lead` looks. The default is 1.
    #[schemars(range(min = 1, max = 10_000))]
    offset: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum WindowFunction {
    /// The record's number in its partition, from 1.
    RowNumber,
    /// The same for records that tie, with a gap after them: 1, 1, 3.
    Rank,
    /// Likewise, with no gap: 1, 1, 2.
    DenseRank,
    /// The value in an earlier record of the partition, or null if there is none.
    Lag,
    /// The value in a later one.
    Lead,
    /// The exact sum of the partition's values up to and including this record's. Text is read as a number.
    RunningSum,
}

impl WindowFunction {
    fn tells_ties(self) -> bool {
        matches!(self, Self::Rank | Self::DenseRank)
    }
}

/// A field that the window sets.
struct WindowField {
    name: String,
    function: WindowFunction,
    operand: Option<Operand>,
    offset: usize,
}

impl StageSettings for WindowSettings {
    const TYPE: &'static str = "window";
    const ROLE: Role = Role::Processor;

    fn build(self, builder: &mut Builder<'_>) -> Option<Stage> {
        builder.may_change("per_run");
        let partition = self.partition_by.items().iter().map(|field| builder.field(&["partition_by"], field));
        let partition = crate::collect_all(partition);
        let order = Order::build("order_by", &self.order_by, builder);
        let fields =
            crate::collect_all(self.fields.iter().map(|(name, settings)| settings.build(name, builder)))?;
        if fields.is_empty() {
            return builder.error(&["fields"], "no field is named");
        }
        for (index, WindowField { name, function, .. }) in fields.iter().enumerate() {
            if fields[..index].iter().any(|earlier| same_name(&earlier.name, name)) {
                builder.report_error(&["fields"], format!("two fields would be named `{name}`"));
            }
            if function.tells_ties() && self.order_by.items().is_empty() {
                builder
                    .report_error(&["fields", name], format!("`{name}` is a rank, which needs `order_by`"));
            }
        }
        let window = Window { is_per_run: self.per_run, partition: partition?, order: order?, fields };
        Some(Stage::BlockingOperator(Box::new(window)))
    }
}

impl FieldSettings {
    fn build(&self, name: &str, builder: &mut Builder<'_>) -> Option<WindowField> {
        let at = ["fields", name];
        let has_offset = matches!(self.function, WindowFunction::Lag | WindowFunction::Lead);
        if self.offset.is_some() && !has_offset {
            builder.report_error(&at, "`offset` is for `lag` and `lead`");
        }
        let operand = match (&self.field, has_offset || self.function == WindowFunction::RunningSum) {
            (Some(field), true) => Some(Operand::build(&at, field, self.read_as.as_deref(), builder)?),
            (None, true) => return builder.error(&at, format!("`{name}` needs a `field` to read")),
            (None, false) if self.read_as.is_none() => None,
            (_, false) => {
                return builder
                    .error(&at, format!("`{name}` goes by `order_by`, and takes no `field` or `as`"));
            }
        };
        let offset = self.offset.map_or(1, usize::from);
        Some(WindowField { name: builder.field_name(&at, name)?, function: self.function, operand, offset })
    }
}
