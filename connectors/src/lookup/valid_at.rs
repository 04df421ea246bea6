//! The settings by which a lookup picks the version that held at a record's time.

use std::sync::Arc;

use pipeline_api::{Builder, OneOrMany};
use pipeline_data::{DatePattern, FieldPath, find_zone, same_name};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::finder::Validity;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ValidAtSettings {
    /// The field that has the record's time. A date is its midnight, and a null matches nothing.
    field: String,
    /// The column that says when a version begins. Null means that it has always held.
    effective: String,
    /// The column that says when it ends. Null, or any time in the year 9999, means that it is open.
    expiration: String,
    /// Whether a version still holds on the day, or in the second, of its expiration. By default it does not, and the
    /// run stops to ask if a version ends on the day before the next begins.
    inclusive: Option<bool>,
    /// The time zone of the dates and times that have no offset, on both sides. The default is UTC.
    zone: Option<String>,
    /// Patterns such as `dd/MM/yyyy`, for times that are text and not in ISO 8601.
    #[serde(default)]
    format: OneOrMany<String>,
}

#[derive(Clone)]
pub(crate) struct ValidAt {
    pub field: FieldPath,
    pub validity: Arc<Validity>,
}

impl ValidAtSettings {
    pub(super) fn build(self, builder: &mut Builder<'_>) -> Option<ValidAt> {
        let at = |key| ["valid_at", key];
        if same_name(&self.effective, &self.expiration) {
            builder.report_error(&at("expiration"), "`effective` and `expiration` name the same column");
        }
        let field = builder.field(&at("field"), &self.field);
        let zone = builder.check(&at("zone"), self.zone.as_deref().map(find_zone).transpose());
        let formats = self.format.items().iter().map(|format| DatePattern::for_reading(format));
        let formats = builder.check(&at("format"), formats.collect::<Result<Vec<_>, _>>());
        let validity = Validity::new([self.effective, self.expiration], self.inclusive, formats?, zone?);
        Some(ValidAt { field: field?, validity: Arc::new(validity) })
    }
}
