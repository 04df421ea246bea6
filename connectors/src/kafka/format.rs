//! The settings that say how messages are encoded, which both stages have.

use std::sync::Arc;

use pipeline_api::Builder;
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::{Registry, RegistrySettings};

/// What Debezium puts in the place of a large value that an update has not changed.
pub(super) const UNAVAILABLE: &str = "__debezium_unavailable_value";

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    /// An object in each message.
    Json,
    /// A record in Confluent's framing, whose schema is in the `registry`.
    Avro,
    /// UTF-8, in the field `text`.
    Text,
    /// Anything, in the field `bytes`.
    Bytes,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Envelope {
    /// Kafka Connect's: JSON has a `schema` and a `payload`, and dates and decimals have Connect's types.
    Connect,
    /// The same around a change, with `before`, `after`, `source` and `op`.
    Debezium,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct EncodingSettings {
    /// How a message's value is encoded. The default is `json`.
    format: Option<Format>,
    /// How a message's key is encoded. The default is `format` with an `envelope`, and otherwise `text`.
    key_format: Option<Format>,
    /// What stands around the record, in JSON or Avro.
    envelope: Option<Envelope>,
    /// The schema registry, for Avro.
    registry: Option<RegistrySettings>,
}

#[derive(Clone)]
pub(super) struct Encoding {
    pub value: Format,
    pub key: Format,
    pub is_key_format_given: bool,
    pub envelope: Option<Envelope>,
    pub registry: Option<Arc<Registry>>,
}

impl EncodingSettings {
    pub(super) fn build(self, builder: &mut Builder<'_>) -> Option<Encoding> {
        let Self { format, key_format, envelope, registry } = self;
        let value = format.unwrap_or(Format::Json);
        let key = key_format.unwrap_or(if envelope.is_some() { value } else { Format::Text });
        if envelope.is_some() && matches!(value, Format::Text | Format::Bytes) {
            return builder.error(&["envelope"], "an envelope needs the `format` json or avro");
        }
        let registry = match (registry, [value, key].contains(&Format::Avro)) {
            (Some(settings), true) => Some(Arc::new(settings.build(builder)?)),
            (None, false) => None,
            (None, true) => return builder.error(&["format"], "Avro needs a `registry`"),
            (Some(_), false) => {
                return builder.error(&["registry"], "a registry is only for the `format` avro");
            }
        };
        Some(Encoding { value, key, is_key_format_given: key_format.is_some(), envelope, registry })
    }
}
