//! The option `soft_delete`: a column marks a row as deleted, and the row stays.

use jiff::civil::DateTime;
use pipeline_api::{Builder, Result};
use pipeline_data::{Type, Value};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value as Json;

use crate::{
    conversion::{convert_setting, time_for_column},
    schema::TableSchema,
};

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum SoftDeleteSettings {
    Column(String),
    Detailed(DetailedSoftDelete),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DetailedSoftDelete {
    /// The column. Named alone, a date or time column gets a change log's commit time or else the run's start, and any other true.
    column: String,
    /// The value that marks a deleted row.
    deleted: Json,
    /// The value of the other rows. The default is null.
    #[serde(default)]
    live: Json,
}

impl SoftDeleteSettings {
    pub fn build(self, builder: &mut Builder<'_>) -> SoftDelete {
        match self {
            Self::Column(column) => SoftDelete { column, values: None },
            Self::Detailed(DetailedSoftDelete { column, deleted, live }) => {
                if deleted.is_null() || deleted == live {
                    builder.report_error(
                        &["soft_delete", "deleted"],
                        "`deleted` must be a value, and differ from `live`",
                    );
                }
                SoftDelete { column, values: Some([deleted, live].map(Value::from_json)) }
            }
        }
    }
}

#[derive(Clone)]
pub struct SoftDelete {
    pub column: String,
    /// The values for a deleted row and for a live row. With `None`, the column's type decides.
    pub values: Option<[Value<'static>; 2]>,
}

/// The column that marks a row as deleted, with its two values in the column's type.
pub struct DeleteMarker {
    pub column: String,
    pub deleted: Value<'static>,
    pub live: Value<'static>,
    /// The column holds the time of deletion, so any value but null marks a row.
    pub is_time: bool,
}

impl DeleteMarker {
    pub fn resolve(settings: &SoftDelete, table: &TableSchema, started: DateTime) -> Result<Self> {
        let column = table.column("soft_delete", &settings.column)?;
        let is_time = settings.values.is_none() && column.kind.is_some_and(Type::is_temporal);
        let [deleted, live] = match &settings.values {
            Some(values) => values.clone(),
            None if is_time => [time_for_column(column, started), Value::Null],
            None => [true.into(), false.into()],
        };
        let [deleted, live] = [deleted, live].map(|value| convert_setting("soft_delete", value, column));
        Ok(Self { column: column.name.clone(), deleted: deleted?, live: live?, is_time })
    }
}
