//! The setting `mappings`.

use indexmap::IndexMap;
use pipeline_api::{Action, Builder, Mappings};
use pipeline_data::{FieldPath, same_name};
use schemars::JsonSchema;
use serde::Deserialize;

type Fields = Option<IndexMap<String, String>>;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MappingSettings {
    /// For records that become a new row.
    insert: Fields,
    /// For records that change a row.
    update: Fields,
    /// For records that delete a row.
    delete: Fields,
    /// For records that change nothing.
    skip: Fields,
    /// For records that are refused.
    error: Fields,
}

impl MappingSettings {
    pub fn build(self, key: &[String], builder: &mut Builder<'_>) -> Mappings {
        let given =
            Action::ALL.into_iter().zip([self.insert, self.update, self.delete, self.skip, self.error]);
        let mapping = |(action, fields): (Action, Fields)| {
            let field = |(target, source): (String, String)| {
                let at = ["mappings", action.name(), &target];
                builder.field_name(&at, &target).zip(builder.field(&at, &source))
            };
            Some((action, fields?.into_iter().filter_map(field).collect()))
        };
        let mappings = Mappings(given.filter_map(mapping).collect());
        check_key_sources(key, &mappings, builder);
        mappings
    }
}

/// A record has one key, whatever its action turns out to be.
fn check_key_sources(key: &[String], mappings: &Mappings, builder: &mut Builder<'_>) {
    for name in key {
        let entries = mappings.0.range(..=Action::Delete).flat_map(|(_, fields)| fields);
        let sources: Vec<&FieldPath> =
            entries.filter(|(target, _)| same_name(target, name)).map(|(_, from)| from).collect();
        if sources.iter().any(|source| !same_name(&source.to_string(), &sources[0].to_string())) {
            builder.report_error(
                &["mappings"],
                format!("the mappings take the key `{name}` from different fields"),
            );
        }
    }
}
